"""Goes once through the rows of several arrays, in chunks if they are many, with each device on its own rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array

from jaxbn.core.numerics import devices, hardware
from jaxbn.core.numerics.chunks import chunk_size, join, split

LEAST_CHUNK_ROWS = 1024
"""With fewer rows in a chunk, adding up the chunks' results would take as long as computing them."""
BLOCK_ROWS = 512
"""The number of rows that are taken at a time, where only the first rows are in use."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sweep:
    """The devices that share the rows. `mesh` comes from `devices.flat`, and is None for a single device.

    The methods call `work` with the same rows of each of the `arrays`, of which any but the first may be None.
    It may be given further rows of zeros. `width` is about how many numbers it needs for each row. The rows must
    divide evenly among the devices.
    """

    mesh: Mesh | None = field(default=None, metadata={"static": True})
    used: Any = None
    """The number of rows in use, or None for all. Later rows are padding, and most of them are skipped. It is traced,
    so one kernel serves any number of rows that the arrays have room for. `map` gives zeros for the rows that it
    skips."""

    @classmethod
    def of_first(cls, rows: int) -> "Sweep":
        """The sweep on one device, where all after the first `rows` are padding. Only a CPU gains by skipping it."""
        return cls(used=hardware.choose(cpu=np.int32(rows), accelerator=None))

    def map(self, work: Callable[..., Array], *arrays: Array | None, width: int) -> Array:
        """Joins the results of `work`, which has one for each row."""

        def on_one_device(*shards: Any) -> Array:
            rows = len(shards[0])
            size = rows_at_once(rows, width)
            if size == rows:
                return work(*shards)
            return join(lax.map(lambda chunks: work(*chunks), _chunks(shards, size)), rows)

        def write_block(number: Array, results: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(results, work(*_block(arrays, number)), number * BLOCK_ROWS, 0)

        if self.used is not None:
            work = jax.jit(work, inline=True)  # It is then traced once, and not again for its result's shape.
            shape = jax.eval_shape(work, *_block(arrays, 0))
            rows = len(jax.tree.leaves(arrays)[0])
            return lax.fori_loop(0, self._blocks, write_block, jnp.zeros((rows, *shape.shape[1:]), shape.dtype))
        if self.mesh is None:
            return on_one_device(*arrays)
        results = devices.on_each_device(on_one_device, self.mesh, *arrays)
        return devices.spread(self.mesh, results.reshape(-1, *results.shape[2:]))

    def sum(self, work: Callable[..., Any], *arrays: Array | None, width: int) -> Any:
        """Adds up the results of `work`, which may be pytrees. Rows of zeros must add nothing."""

        def add(carry: tuple[Any, Any], chunks: tuple[Array, ...]) -> tuple[tuple[Any, Any], None]:
            # What rounding took from one addition is put into the next (Kahan 1965), so many chunks lose no accuracy.
            total, lost = carry
            term = jax.tree.map(jnp.add, work(*chunks), lost)
            new_total = jax.tree.map(jnp.add, total, term)
            return (new_total, jax.tree.map(lambda old, new, term: term - (new - old), total, new_total, term)), None

        def on_one_device(*shards: Any) -> Any:
            rows = len(shards[0])
            size = rows_at_once(rows, width)
            if size == rows:
                return work(*shards)
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(work, *shards))
            (total, _), _ = lax.scan(add, (zeros, zeros), _chunks(shards, size))
            return total

        def add_block(number: Array, total: Any) -> Any:
            return jax.tree.map(jnp.add, total, work(*_block(arrays, number)))

        if self.used is not None:
            work = jax.jit(work, inline=True)
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(work, *_block(arrays, 0)))
            return lax.fori_loop(0, self._blocks, add_block, zeros)
        if self.mesh is None:
            return on_one_device(*arrays)
        return jax.tree.map(lambda totals: totals.sum(0), devices.on_each_device(on_one_device, self.mesh, *arrays))

    @property
    def _blocks(self) -> Array:
        return lax.div(self.used + (BLOCK_ROWS - 1), np.int32(BLOCK_ROWS))


def rows_at_once(rows: int, width: int) -> int:
    """Returns how many of a device's rows a `Sweep` gives to its work in one call."""
    return min(rows, max(LEAST_CHUNK_ROWS, chunk_size(rows, width)))


def _block(arrays: tuple[Array | None, ...], number: Any) -> tuple[Array, ...]:
    def cut(array: Array) -> Array:
        return lax.dynamic_slice_in_dim(array, number * BLOCK_ROWS, BLOCK_ROWS, allow_negative_indices=False)

    return jax.tree.map(cut, arrays)


def _chunks(arrays: tuple[Array, ...], size: int) -> tuple[Array, ...]:
    return jax.tree.map(lambda array: split(array, size), arrays)
