"""Drawing rows from a network."""

from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.errors import check_count
from jaxbn.model.layout import Lookup, TableRows, layout
from jaxbn.model.network import Network, single
from jaxbn.model.structure import Structure
from jaxbn.numerics import random
from jaxbn.numerics.chunks import join
from jaxbn.numerics.selection import take

BLOCK = 4160
"""Rows for each random stream. Fixed, so that a key gives the same rows on every device. A power of two would make
the variables of one row collide in the cache."""


def sample(key: Array, network: Network, n: int) -> Array:
    """Draw `n` rows of `data`, each variable after its parents. Under `jit`, `n` is static.

    A state of probability zero is never drawn. A row that no data reached is taken as uniform.
    """
    check_count(n, "rows", 0)
    structure = network.structure
    widest = max(map(len, structure.states.values()))
    return _sample(key, single(network), layout(structure).rows, *_steps(structure), int(n), widest)


@lru_cache(maxsize=64)
def _steps(structure: Structure) -> tuple[Lookup, np.ndarray, np.ndarray]:
    """For each variable in drawing order: where its row starts, its column and its number of states."""
    order = np.array([structure.index(name) for name in structure.order], np.int32)
    offsets, columns, strides = layout(structure).lookup.select(order)
    widths = np.array([len(structure.states[name]) for name in structure.order], np.int32)
    parents = slice(max(1, columns.shape[1] - 1))  # the last member is at most the variable itself
    return (
        Lookup(offsets, columns[:, parents], np.where(columns == order[:, None], 0, strides)[:, parents]),
        order,
        widths,
    )


def _cumulative(probs: Array, rows: TableRows, widest: int) -> Array:
    """Running sums along each row, added in order so that a zero adds exactly nothing."""
    place = jnp.arange(len(probs), dtype=jnp.int32) - rows.starts[rows.of_cell]
    sums = lax.fori_loop(1, widest, lambda k, s: jnp.where(place == k, jnp.roll(s, 1) + s, s), probs)
    total = sums[rows.starts + rows.widths - 1][rows.of_cell]
    return jnp.where(sums == total, 1, sums / total)


@partial(jax.jit, static_argnames=("n", "widest"))
def _sample(
    key: Array, probs: Array, rows: TableRows, lookup: Lookup, order: Array, widths: Array, n: int, widest: int
) -> Array:
    cumulative = _cumulative(rows.filled(lax.stop_gradient(probs)), rows, widest)
    size = max(1, min(n, BLOCK))
    raw_key = random.raw_key_of(key)

    narrow = jnp.int8 if widest <= 128 else jnp.int32

    def draw(columns: Array, step: tuple[Lookup, Array, Array, Array]) -> tuple[Array, None]:
        parents, column, width, uniform = step
        start = parents.offsets
        for parent, stride in zip(parents.columns, parents.strides, strict=True):
            start += stride * lax.dynamic_index_in_dim(columns, parent, keepdims=False).astype(jnp.int32)
        state = jnp.zeros(size, jnp.int32)
        for bit in reversed(range((widest - 1).bit_length())):  # binary search for the first sum above it
            probe = start + jnp.minimum(state + (1 << bit), width) - 1
            passed = take(cumulative, probe) <= uniform
            state = jnp.where(passed, state + (1 << bit), state)
        # The branch stops XLA fusing the search into the slice update, which it would not vectorise.
        state = lax.cond(width > 1, jnp.asarray, jnp.zeros_like, state.astype(narrow))
        return lax.dynamic_update_index_in_dim(columns, state, column, 0), None

    def block(start: Array) -> Array:
        uniforms = random.uniform(raw_key, start, (len(order), size), probs.dtype)
        return lax.scan(draw, jnp.zeros((len(order), size), narrow), (lookup, order, widths, uniforms))[0]

    # Blocks are kept narrow and turned in one step at the end, which runs on every core.
    blocks = lax.map(block, jnp.arange(0, n, size, dtype=jnp.int32))
    return join(blocks.swapaxes(1, 2), n).astype(jnp.int32)
