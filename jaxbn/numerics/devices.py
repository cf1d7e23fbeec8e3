"""Spreading work over the devices of a mesh, on one host or many."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxbn.errors import JaxbnError, check_count

AXIS = "jaxbn"


def cluster_mesh(coordinator: str, processes: int, process: int, *, timeout: int = 60) -> Mesh:
    """Join a cluster, and return a mesh of all its devices. Every process calls this before anything else in JAX.

    `coordinator` is process 0's "host:port", and it listens on that address alone. If a process is silent for
    `timeout` seconds, the others end with an error.
    """
    if not 0 <= process < check_count(processes, "processes"):
        raise JaxbnError(f"The process must be numbered from 0 to {processes - 1}, not {process!r}.")
    # That service would catch SIGTERM, and wait for the program to ask about it.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator, processes, process, coordinator_bind_address=coordinator, heartbeat_timeout_seconds=timeout
    )
    return Mesh(np.array(jax.devices()), (AXIS,))


def flat(mesh: Mesh | None) -> Mesh | None:
    """The user's mesh with one automatic axis, whatever axes it had."""
    if not isinstance(mesh, Mesh | None):
        raise JaxbnError(f"Expected a mesh, such as jax.make_mesh((jax.device_count(),), ('all',)), not {mesh!r}.")
    return None if mesh is None else Mesh(mesh.devices.ravel(), (AXIS,))


def size_of(mesh: Mesh | None) -> int:
    return 1 if mesh is None else mesh.size


def over_parts(work: Callable[..., Any], mesh: Mesh | None, *arrays: Any, result: str, fill: int = 0) -> Any:
    """`work` on each device's part of the arrays' first axis, which is padded with `fill` to divide evenly.

    The `result` is the parts' "sum", or they are put end to end: "gathered" on every device, or left "apart".
    """
    if mesh is None:
        return work(*arrays)
    length = len(arrays[0])
    if spare := -length % mesh.size:
        arrays = tuple(jnp.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1), constant_values=fill) for x in arrays)

    def local(*parts: Array) -> Any:
        found = work(*parts)
        if result == "apart":
            return found
        return lax.psum(found, AXIS) if result == "sum" else lax.all_gather(found, AXIS, tiled=True)

    split = PartitionSpec(AXIS)
    out = split if result == "apart" else PartitionSpec()
    found = jax.shard_map(local, mesh=mesh, in_specs=split, out_specs=out, check_vma=False)(*arrays)
    return found if result == "sum" or not spare else jax.tree.map(lambda x: x[:length], found)
