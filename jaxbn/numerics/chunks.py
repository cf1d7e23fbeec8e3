"""Cutting rows into chunks, so that memory is bounded and work stays in the cache."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

Progress = Callable[[int], object]
"""A function that long work calls now and then, with the number of items just finished."""


@cache
def _budget() -> int:
    """Numbers in a chunk: what a CPU's cache holds, or a 512th of an accelerator's memory."""
    if jax.default_backend() == "cpu":
        return 2**18
    return max(2**20, (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33) // 4 // 512)


def chunk_size(rows: int, cells_per_row: int) -> int:
    """How many rows to work on at once when each needs `cells_per_row` numbers."""
    fits = max(1, _budget() // max(1, cells_per_row))
    return max(1, min(rows, 1 << (fits.bit_length() - 1)))


def bucket(size: int, least: int, steps: int = 1) -> int:
    """`size` rounded up to one of `steps` sizes in each doubling, so that near sizes share a compiled kernel."""
    unit = max(least, (1 << max(0, size - 1).bit_length()) // (2 * steps))
    return max(1, -(-size // unit)) * unit


def split(x: Array, size: int, fill: int = 0) -> Array:
    """`x` as `[chunks, size, ...]`, the last chunk padded with `fill`."""
    chunks = -(-x.shape[0] // size)
    padding = [(0, chunks * size - x.shape[0])] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding, constant_values=fill).reshape(chunks, size, *x.shape[1:])


def join(x: Array, rows: int) -> Array:
    """The inverse of `split`."""
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])[:rows]


def starts(rows: int, size: int) -> Array:
    """Where chunks of `size` start, the last moved back to end with the rows. This spares `split`'s copy."""
    return jnp.minimum(jnp.arange(0, rows, size, dtype=jnp.int32), rows - size)


def in_place(work: Callable[[Array], Any], x: Array, size: int) -> Any:
    """`work` on each chunk of rows, joined. A small `x` is padded, but a large one and its result are never copied."""
    if len(x) < 16 * size or len(x) % size == 0:
        return jax.tree.map(lambda part: join(part, len(x)), lax.map(work, split(x, size)))

    def step(results: Any, start: Array) -> tuple[Any, None]:
        parts = work(lax.dynamic_slice_in_dim(x, start, size))
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0), results, parts
        ), None

    empty = jax.tree.map(lambda part: jnp.zeros((len(x), *part.shape[1:]), part.dtype), jax.eval_shape(work, x[:size]))
    return lax.scan(step, empty, starts(len(x), size))[0]
