"""Rows are drawn from a network by ancestral sampling: each variable after its parents."""

from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from jaxbn.errors import check_count
from jaxbn.model.layout import Lookup, TableRows, layout
from jaxbn.model.network import Network, single
from jaxbn.model.structure import Structure
from jaxbn.numerics import random
from jaxbn.numerics.chunks import is_wide, join, map_blocks
from jaxbn.numerics.selection import take

BLOCK = 4160
"""Each random stream gives so many rows. The number is fixed, so that a key gives the same rows on every device. It is
not a power of two, which would make the variables of one row collide in the cache."""


def sample(key: PRNGKeyArray, network: Network, n: int) -> Int[Array, "rows variables"]:
    """Draws rows of data from a network, each variable after its parents.

    A state of probability zero is never drawn. A table's row that no data reached, which is all zeros, is taken as
    uniform.

    Args:
        key: A JAX random key.
        network: One network. Use `jax.vmap` for a batch.
        n: How many rows to draw. Under `jit` it is static.

    Returns:
        Encoded rows, with a column for each variable. `decode` gives the states' names.

    Raises:
        JaxbnError: If `n` is not a whole number of 0 or more, or the network is a batch.

    Examples:
        The first variable has its first state with probability 0.3:

        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> data.shape
        (500, 5)
        >>> round(float((data[:, 0] == 0).mean()), 1)
        0.3
    """
    check_count(n, "rows", 0)
    structure = network.structure
    widest = max(map(len, structure.states.values()))
    return _sample(key, single(network), layout(structure).rows, *_drawing_order(structure), int(n), widest)


@lru_cache(maxsize=64)
def _drawing_order(structure: Structure) -> tuple[Lookup, Int[np.ndarray, "variables"], Int[np.ndarray, "variables"]]:
    """Returns, for each variable in turn, a look-up for its table row's start, its column and its number of states."""
    order = np.array([structure.index(name) for name in structure.order], np.int32)
    widths = np.array([len(structure.states[name]) for name in structure.order], np.int32)
    offsets, columns, strides = layout(structure).lookup.select(order)
    # Only the parents choose the row. A look-up's last member is the variable itself or padding, so it is dropped.
    strides = np.where(columns == order[:, None], 0, strides)
    most_parents = max(1, columns.shape[1] - 1)
    return Lookup(offsets, columns[:, :most_parents], strides[:, :most_parents]), order, widths


def _cumulative(probs: Float[Array, "cells"], rows: TableRows, widest: int) -> Float[Array, "cells"]:
    """Returns each table row's distribution function. Cells are added in order, so that a zero adds exactly nothing."""
    state = jnp.arange(len(probs), dtype=jnp.int32) - rows.starts[rows.of_cell]
    sums = lax.fori_loop(1, widest, lambda k, sums: jnp.where(state == k, jnp.roll(sums, 1) + sums, sums), probs)
    total = sums[rows.starts + rows.widths - 1][rows.of_cell]
    # It ends at exactly 1, above every uniform draw.
    return jnp.where(sums == total, 1, sums / total)


@partial(jax.jit, static_argnames=("n", "widest"))
def _sample(
    key: PRNGKeyArray, probs: Array, rows: TableRows, lookup: Lookup, order: Array, widths: Array, n: int, widest: int
) -> Int[Array, "rows variables"]:
    """Draws by inverting distribution functions. `widest` is the most states that any variable has."""
    cumulative = _cumulative(rows.filled(lax.stop_gradient(probs)), rows, widest)
    size = max(1, min(n, BLOCK))
    raw_key = random.raw_key_of(key)
    code_type = jnp.int8 if widest <= 128 else jnp.int32

    def draw_variable(columns: Int[Array, "variables size"], variable: tuple) -> tuple[Array, None]:
        parents, column, width, uniform = variable
        row_start = parents.offsets
        for parent, stride in zip(parents.columns, parents.strides, strict=True):
            row_start += stride * lax.dynamic_index_in_dim(columns, parent, keepdims=False).astype(jnp.int32)
        # A binary search finds the first state whose cumulative probability is above the uniform draw.
        state = jnp.zeros(size, jnp.int32)
        for bit in reversed(range((widest - 1).bit_length())):
            probe = row_start + jnp.minimum(state + (1 << bit), width) - 1
            state = jnp.where(take(cumulative, probe) <= uniform, state + (1 << bit), state)
        state = state.astype(code_type)
        if not is_wide():  # The branch stops XLA fusing the search into the slice update, which a CPU cannot vectorise.
            state = lax.cond(width > 1, jnp.asarray, jnp.zeros_like, state)
        return lax.dynamic_update_index_in_dim(columns, state, column, 0), None

    def draw_block(first_row: Array) -> Int[Array, "variables size"]:
        uniforms = random.uniform(raw_key, first_row, (len(order), size), probs.dtype)
        return lax.scan(draw_variable, jnp.zeros((len(order), size), code_type), (lookup, order, widths, uniforms))[0]

    # Blocks keep their narrow type, and are transposed in one step at the end, which runs on every core.
    blocks = map_blocks(draw_block, jnp.arange(0, n, size, dtype=jnp.int32), numbers_per_block=len(order) * size)
    return join(blocks.swapaxes(1, 2), n).astype(jnp.int32)
