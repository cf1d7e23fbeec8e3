"""These functions spread work over the devices of a mesh, on one host or many."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.chunks import padded_to_multiple
from jaxbn.errors import JaxbnError, check_count

AXIS = "jaxbn"
"""This names a mesh's only axis. Work is only ever split one way, so a user's axes are flattened into it."""


def cluster_mesh(coordinator: str, processes: int, process: int, *, timeout: int = 60) -> Mesh:
    """Joins a cluster, and returns a mesh of all its devices.

    Every process calls this before anything else in JAX, and then runs the same program on the same inputs. It
    takes all the devices that it can see, or those that the variable `JAX_LOCAL_DEVICE_IDS` lists.

    Args:
        coordinator: Process 0's `"host:port"`. It listens on that address alone, with no authentication, so keep it
            on a private network.
        processes: How many processes the cluster has.
        process: The number of this process, from 0.
        timeout: The number of seconds that a process may be silent before the others end with an error.

    Returns:
        A mesh with one axis, to pass as `mesh=` to functions such as `count` and `coverage_study`.

    Raises:
        JaxbnError: If `processes` is not a count of 1 or more, or `process` is not below it.

    Examples:
        On the first of two hosts, each with one device. The second host passes `process=1`.

        >>> import jaxbn
        >>> mesh = jaxbn.cluster_mesh("node0:29500", processes=2, process=0)  # doctest: +SKIP
        >>> mesh.size  # doctest: +SKIP
        2
    """
    if not 0 <= process < check_count(processes, "processes"):
        raise JaxbnError(f"The process must be numbered from 0 to {processes - 1}, not {process!r}.")
    # The preemption service would catch SIGTERM, and wait for the program to ask about it.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        coordinator_bind_address=coordinator,
        heartbeat_timeout_seconds=timeout,
        cluster_detection_method="deactivate",  # Under Slurm or MPI, JAX would give each process only one GPU.
    )
    return Mesh(np.array(jax.devices()), (AXIS,))


def flat(mesh: Mesh | None) -> Mesh | None:
    """Returns the user's mesh with one automatic axis, whatever axes it had."""
    if not isinstance(mesh, Mesh | None):
        raise JaxbnError(f"Expected a mesh, such as jax.make_mesh((jax.device_count(),), ('all',)), not {mesh!r}.")
    return None if mesh is None else Mesh(mesh.devices.ravel(), (AXIS,))


def size_of(mesh: Mesh | None) -> int:
    """Returns the number of devices that share the work."""
    return 1 if mesh is None else mesh.size


def spread(mesh: Mesh | None, array: ArrayLike, axis: int = 0, fill: int = 0) -> Array:
    """Gives each device only its own rows, which lie along `axis`. They are padded with `fill` to divide evenly."""
    if mesh is None:
        return jax.device_put(array)
    array = padded_to_multiple(array, mesh.size, fill, axis)
    sharding = NamedSharding(mesh, PartitionSpec(*[None] * axis, AXIS))
    if tracing.is_traced(array):
        return lax.with_sharding_constraint(array, sharding)
    if isinstance(array, Array) and array.committed:
        return jax.device_put(array, sharding)
    # On a cluster, `device_put` would gather every host's copy of the whole array, to check that they agree.
    return jax.make_array_from_callback(np.shape(array), sharding, np.asarray(array).__getitem__)


def over_parts(work: Callable[..., Any], mesh: Mesh | None, *arrays: Any, result: str, fill: int = 0) -> Any:
    """Runs `work` on each device's shard of the arrays' first axis, which is padded with `fill` to divide evenly.

    `result` says what becomes of the devices' outputs:

    - "sum" adds them up.
    - "gathered" puts them end to end, with a copy on every device.
    - "apart" puts them end to end, and leaves each on its own device.
    """
    if mesh is None:
        return work(*arrays)
    rows = len(arrays[0])
    arrays = tuple(padded_to_multiple(array, mesh.size, fill) for array in arrays)

    def on_one_device(*shards: Array) -> Any:
        output = work(*shards)
        if result == "apart":
            return output
        return lax.psum(output, AXIS) if result == "sum" else lax.all_gather(output, AXIS, tiled=True)

    sharded = PartitionSpec(AXIS)
    out_specs = sharded if result == "apart" else PartitionSpec()
    output = jax.shard_map(on_one_device, mesh=mesh, in_specs=sharded, out_specs=out_specs, check_vma=False)(*arrays)
    return output if result == "sum" or rows == len(arrays[0]) else jax.tree.map(lambda x: x[:rows], output)


def on_each_device(work: Callable[..., Any], mesh: Mesh, *arrays: Any) -> Any:
    """Runs `work` on each device's rows, which must divide evenly. The results have a first axis for the devices.

    Here `work` may close over arrays that lie on the mesh, which the `shard_map` of `over_parts` would refuse.
    """
    shards = jax.tree.map(lambda array: spread(mesh, array.reshape(mesh.size, -1, *array.shape[1:])), arrays)
    return jax.vmap(work)(*shards)
