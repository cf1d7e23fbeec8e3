"""These functions cut rows into chunks, so that memory is bounded and work stays in the cache."""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, Shaped

from jaxbn.core.numerics import tracing
from jaxbn.errors import JaxbnError

Progress = Callable[[int], object]
"""A function that long work calls now and then, with the number of items just finished."""
CACHE_NUMBERS = 2**18
"""The number of four-byte values that fit in the cache of a CPU's core."""


@cache
def numbers_per_chunk() -> int:
    """Returns JAXBN_CHUNK_ELEMENTS if it is set, or what a CPU's cache holds, or a 512th of an accelerator's memory."""
    if setting := os.environ.get("JAXBN_CHUNK_ELEMENTS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise JaxbnError(f"JAXBN_CHUNK_ELEMENTS must be a whole number such as 33554432, not {setting!r}.")
        return int(setting)
    if jax.default_backend() == "cpu":
        return CACHE_NUMBERS
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33)  # Assume 8 GiB if it is not told.
    return max(2**20, memory // 4 // 512)


def is_wide() -> bool:
    """Whether chunks exceed a CPU's cache, so that kernels take the few, large steps that suit an accelerator."""
    return numbers_per_chunk() > CACHE_NUMBERS


def chunk_size(rows: int, cells_per_row: int) -> int:
    """Returns how many rows to work on at once, if each needs `cells_per_row` numbers: all, or a power of two."""
    rows_that_fit = max(1, numbers_per_chunk() // max(1, cells_per_row))
    return max(1, min(rows, 1 << (rows_that_fit.bit_length() - 1)))


def bucket(size: int, least: int, steps: int = 1) -> int:
    """Rounds `size` up to one of `steps` sizes in each doubling, so that near sizes share a compiled kernel.

    The sizes are at least `least` apart, and that is also the smallest.
    """
    next_power_of_two = 1 << max(0, size - 1).bit_length()
    unit = max(least, next_power_of_two // (2 * steps))
    return max(1, -(-size // unit)) * unit


def padded(array: Any, size: int, fill: float = 0, axis: int = 0) -> Any:
    """Lengthens an axis to `size`, with `fill` at its end. An array on the host stays there."""
    widths = [(0, 0)] * np.ndim(array)
    widths[axis] = (0, size - np.shape(array)[axis])
    return tracing.array_module(array).pad(array, widths, constant_values=fill)


def padded_to_multiple(array: Any, parts: int, fill: float = 0, axis: int = 0) -> Any:
    """Pads an axis so that its length divides by `parts`. If it does already, the array is not copied."""
    length = np.shape(array)[axis]
    spare = -length % parts
    return padded(array, length + spare, fill, axis) if spare else array


def slices(rows: int, size: int) -> Iterator[slice]:
    """Yields the rows of each chunk, for a loop on the host. The last chunk may be shorter."""
    for start in range(0, rows, size):
        yield slice(start, start + size)


def split(x: Shaped[Array, "rows ..."], size: int, fill: int = 0) -> Shaped[Array, "chunks size ..."]:
    """Cuts the rows into chunks of `size`, and pads the last chunk with `fill`."""
    whole = padded_to_multiple(jnp.asarray(x), size, fill)
    return whole.reshape(len(whole) // size, size, *x.shape[1:])


def join(x: Shaped[Array, "chunks size ..."], rows: int) -> Shaped[Array, "rows ..."]:
    """Undoes `split`."""
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])[:rows]


def starts(rows: int, size: int) -> Int[Array, "chunks"]:
    """Returns where each chunk starts. The last is moved back to end with the rows, which spares `split`'s copy."""
    return jnp.minimum(jnp.arange(0, rows, size, dtype=jnp.int32), rows - size)


def map_blocks(work: Callable[..., Array], *blocks: Array, numbers_per_block: int) -> Array:
    """Applies `work` to each block of the arrays. A CPU takes them in turn, and an accelerator many side by side.

    Blocks keep their size either way, so random draws that go by the block are the same on every device.
    """
    count = len(blocks[0])
    if not is_wide() or count < 2:
        return lax.map(lambda block: work(*block), blocks)
    steps = -(-count // chunk_size(count, numbers_per_block))
    # The last step is filled up with the first blocks again, since a rejection sampler might never accept padding.
    numbers = jnp.arange(steps * -(-count // steps)).reshape(steps, -1) % count
    return join(lax.map(lambda step: jax.vmap(work)(*(array[step] for array in blocks)), numbers), count)


def map_padded_chunks(work: Callable[[Array], Any], x: Shaped[Array, "rows ..."], size: int) -> Any:
    """Applies `work` to each chunk that `split` gives, and joins the results, which may be pytrees."""
    return jax.tree.map(partial(join, rows=len(x)), lax.map(work, split(x, size)))


def map_chunks(work: Callable[[Array], Any], x: Shaped[Array, "rows ..."], size: int) -> Any:
    """Gives the result of `map_padded_chunks`, without its loop for one chunk or its copy of many."""
    if size == len(x):  # A loop takes far longer to differentiate than its body.
        return work(x)
    # Padding makes a copy. That costs little for a few chunks, and none is made if the chunks come out even.
    if len(x) < 16 * size or len(x) % size == 0:
        return map_padded_chunks(work, x, size)

    # Otherwise each chunk is read from `x` and written into the results in place. The last two chunks overlap.
    def write_chunk(results: Any, start: Array) -> tuple[Any, None]:
        write = partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, results, work(lax.dynamic_slice_in_dim(x, start, size))), None

    empty = jax.tree.map(lambda leaf: jnp.zeros((len(x), *leaf.shape[1:]), leaf.dtype), jax.eval_shape(work, x[:size]))
    return lax.scan(write_chunk, empty, starts(len(x), size))[0]
