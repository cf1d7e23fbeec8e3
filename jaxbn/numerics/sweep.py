"""Goes once through the rows of several arrays, in chunks if they are many, with each device on its own rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, ArrayLike

from jaxbn.numerics import devices
from jaxbn.numerics.chunks import chunk_size, join, split

NUMBERS_AT_ONCE = 2**25
"""Work on up to so many numbers is not cut into chunks, since a loop takes longer to compile. They take 128 MB."""
LEAST_CHUNK_ROWS = 2048
"""With fewer rows in a chunk, adding up the chunks' results would take as long as computing them."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Sweep:
    """The devices that share the rows. `mesh` comes from `devices.flat`, and is None for a single device.

    The methods call `work` with the same rows of each of the `arrays`, of which any may be None. It may be given
    further rows of zeros. `width` is about how many numbers it needs for each row.
    """

    mesh: Mesh | None = None

    def put(self, array: ArrayLike, axis: int = 0) -> Array:
        """Gives each device its own rows, which lie along `axis` and must divide evenly."""
        if self.mesh is None:
            return jax.device_put(array)
        return jax.device_put(array, NamedSharding(self.mesh, PartitionSpec(*[None] * axis, devices.AXIS)))

    def map(self, work: Callable[..., Array], *arrays: Array | None, width: int) -> Array:
        """Joins the results of `work`, which has one for each row."""

        def on_one_device(*shards: Array) -> Array:
            rows = len(shards[0])
            size = rows_at_once(rows, width)
            if size == rows:
                return work(*shards)
            return join(lax.map(lambda chunks: work(*chunks), _chunks(shards, size)), rows)

        return devices.over_parts(on_one_device, self.mesh, *arrays, result="apart")

    def sum(self, work: Callable[..., Any], *arrays: Array | None, width: int) -> Any:
        """Adds up the results of `work`, which may be pytrees. Rows of zeros must add nothing."""

        def add(carry: tuple[Any, Any], chunks: tuple[Array, ...]) -> tuple[tuple[Any, Any], None]:
            # What rounding took from one addition is put into the next (Kahan 1965), so many chunks lose no accuracy.
            total, lost = carry
            term = jax.tree.map(jnp.add, work(*chunks), lost)
            new_total = jax.tree.map(jnp.add, total, term)
            return (new_total, jax.tree.map(lambda old, new, term: term - (new - old), total, new_total, term)), None

        def on_one_device(*shards: Array) -> Any:
            rows = len(shards[0])
            size = rows_at_once(rows, width)
            if size == rows:
                return work(*shards)
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(work, *shards))
            (total, _), _ = lax.scan(add, (zeros, zeros), _chunks(shards, size))
            return total

        return devices.over_parts(on_one_device, self.mesh, *arrays, result="sum")


def rows_at_once(rows: int, width: int) -> int:
    """Returns how many of a device's rows a `Sweep` gives to its work in one call."""
    if rows * width <= NUMBERS_AT_ONCE:
        return rows
    return min(rows, max(LEAST_CHUNK_ROWS, chunk_size(rows, width)))


def _chunks(arrays: tuple[Array, ...], size: int) -> tuple[Array, ...]:
    return jax.tree.map(lambda array: split(array, size), arrays)
