"""Rows are drawn from a network by ancestral sampling: each variable after its parents."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray, UInt32

from jaxbn.core.inference.completion import sample_given
from jaxbn.core.inference.drawing_order import GroupFactors, GroupLookups, Order, in_groups, one_by_one
from jaxbn.core.inference.soft import SoftEvidence
from jaxbn.core.model.layout import TableRows, layout
from jaxbn.core.model.network import Network, single
from jaxbn.core.numerics import alias, hardware, random
from jaxbn.core.numerics.chunks import is_wide, join, map_blocks
from jaxbn.core.numerics.selection import take
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.errors import check_count

BLOCK = 4160
"""The number of rows that each random stream gives. It is fixed, so that a key gives the same rows on a CPU and on an
accelerator. It is not a power of two, which would make the variables of one row collide in the cache."""
MANY_VALUES = 2**21
"""The fewest values for which variables are drawn in groups. That runs faster, but takes longer to compile."""
VALUES_PER_CELL = 32
"""The fewest values to draw for each cell of the groups' tables. With fewer, the tables cost more than they save."""
MOST_GROUP_CELLS = 2**22
"""This bounds the memory of the groups' tables, at 16 MB."""


def sample(
    key: PRNGKeyArray,
    network: Network,
    n: int,
    *,
    given: Any = None,
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
) -> Int[Array, "rows variables"]:
    """Draws rows of data from a network, or from its distribution given some evidence.

    The draws are exact and independent, however unlikely the evidence is. A state of probability zero is never drawn.
    A table's row that no data reached, which is all zeros, is taken as uniform.

    Args:
        key: A JAX random key.
        network: One network. Use `jax.vmap` for a batch.
        n: How many rows to draw. Under `jit` it is static.
        given: A case that every draw agrees with: one encoded row, with -1 for the values to draw, or a mapping from
            names to states. With `n` rows, each row gets one draw, which fills its gaps.
        soft: Soft evidence, as in `marginals`. It has as many rows as `given`, or one row if there is no `given`.
        missing: The only variables that `given` may lack. See `marginals` for when it is needed.

    Returns:
        Encoded rows, with a column for each variable. `decode` gives the states' names. An impossible row of
        `given` keeps its gaps, and outside `jit` a notice names it.

    Raises:
        JaxbnError: If `n` is not a whole number of 0 or more, the network is a batch, the evidence is malformed, or
            outside `jit` the only case given is impossible.
        TooLargeError: If drawing given evidence needs too much memory.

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

        Given the other four, the third variable has its first state with probability 0.8:

        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> data = jaxbn.sample(jax.random.key(0), network, 500, given=case)
        >>> round(float((data[:, 2] == 0).mean()), 1)
        0.8
    """
    n = check_count(n, "rows", 0)
    if given is not None or soft is not None:
        return sample_given(key, network, n, given, soft, missing)
    structure = network.structure
    values = n * len(structure.variables)
    grouped = None
    if values >= MANY_VALUES:
        grouped = in_groups(structure, min(values // VALUES_PER_CELL, MOST_GROUP_CELLS))
    order, factors = grouped or (one_by_one(structure), None)
    widest = max(map(len, structure.states.values()))
    return _sample(key, single(network), layout(structure).rows, order, factors, n, widest)


@partial(job_jit, static_argnames=("n", "widest"))
def _sample(
    key: PRNGKeyArray, probs: Array, rows: TableRows, order: Order, factors: GroupFactors | None, n: int, widest: int
) -> Int[Array, "rows variables"]:
    """Draws groups by the alias method, or single variables by inversion. No variable has over `widest` states."""
    probs = rows.filled(lax.stop_gradient(probs))
    cumulative, totals = _cumulative(probs, rows, widest)
    size = max(1, min(n, BLOCK))
    shape = (len(order.draws.offsets), size)
    raw_key = random.raw_key_of(key)
    if factors is None:
        pick = partial(_invert, cumulative, widest)
        noise = partial(random.uniform, raw_key, shape=shape, dtype=probs.dtype)
    else:
        table = _alias_table(raw_key, probs / totals, factors)
        pick = partial(_look_up, table)
        noise = partial(random.words, raw_key, shape=shape)
    no_codes = jnp.zeros(shape, jnp.uint8 if widest <= 256 else jnp.int32)

    def draw_block(first_row: Array) -> Int[Array, "groups size"]:
        return _draw_groups(pick, order, noise(first_row), no_codes)

    # Blocks keep their narrow type, and are unpacked in one step at the end, which runs on every core.
    blocks = map_blocks(draw_block, jnp.arange(0, n, size, dtype=jnp.int32), numbers_per_block=no_codes.size)
    groups, shifts, masks = order.variables
    codes = blocks.at[:, groups].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return (join(codes.swapaxes(1, 2), n).astype(jnp.int32) >> shifts[None]) & masks[None]


def _cumulative(probs: Float[Array, "cells"], rows: TableRows, widest: int) -> tuple[Array, Array]:
    """Each table row's distribution function, and its total. The function ends at exactly 1, above any uniform draw."""
    # Each row's cells are added in order, so that a zero adds exactly nothing, and every run adds alike.
    state = jnp.arange(len(probs), dtype=jnp.int32) - rows.starts[rows.of_cell]
    sums = lax.fori_loop(1, widest, lambda k, sums: jnp.where(state == k, jnp.roll(sums, 1) + sums, sums), probs)
    totals = sums[rows.starts + rows.widths - 1][rows.of_cell]
    return jnp.where(sums == totals, 1, sums / totals), totals


def row_sampler(network: Network, streams: Int[np.ndarray, "variables"]) -> Callable[[random.RawKey, Array], Array]:
    """Returns a function that draws rows by a raw key and their numbers. Each variable has its own random stream.

    So a row is the same however many others are drawn, and whichever of its variables' descendants are left out.
    """
    structure = network.structure
    rows = layout(structure).rows
    order = one_by_one(structure)
    widest = max(map(len, structure.states.values()))
    pick = partial(_invert, _cumulative(rows.filled(network.probs), rows, widest)[0], widest)
    ordered_streams = jnp.asarray(streams[[structure.index(name) for name in structure.order]])

    def draw(raw_key: random.RawKey, numbers: UInt32[Array, "rows"]) -> Int[Array, "rows variables"]:
        noise, _ = random.uniform_at(raw_key, ordered_streams[:, None], numbers[None], network.probs.dtype)
        codes = _draw_groups(pick, order, noise, jnp.zeros(noise.shape, jnp.int32))
        return take(codes, order.variables.groups).T

    return draw


def _draw_groups(
    pick: Callable[..., Array], order: Order, noise: Array, no_codes: Int[Array, "groups size"]
) -> Int[Array, "groups size"]:
    """Draws the codes of one block of rows. `pick(place, width, noise)` draws from the distributions at some places."""

    def draw_group(codes: Int[Array, "groups size"], draw: GroupLookups, noise: Array) -> Int[Array, "size"]:
        unfused = partial(hardware.unfused, always_true=draw.widths > 0)
        place = jnp.asarray(draw.offsets)
        for group, shift, mask, stride in zip(*draw.parents, draw.strides, strict=True):
            code = lax.dynamic_index_in_dim(codes, group, keepdims=False).astype(jnp.int32)
            place += stride * ((code >> shift) & mask)
        return unfused(pick(unfused(place), draw.widths, noise).astype(codes.dtype))

    def draw_stage(codes: Int[Array, "groups size"], stage: Int[Array, "width"]) -> tuple[Array, None]:
        inputs = jax.tree.map(lambda values: take(values, stage), (order.draws, noise))
        return codes.at[stage].set(jax.vmap(partial(draw_group, codes))(*inputs)), None

    def draw_next(codes: Int[Array, "groups size"], inputs: tuple[Array, GroupLookups, Array]) -> tuple[Array, None]:
        group, draw, noise = inputs
        return lax.dynamic_update_index_in_dim(codes, draw_group(codes, draw, noise), group, 0), None

    if is_wide():
        return lax.scan(draw_stage, no_codes, jnp.asarray(order.stages))[0]
    return lax.scan(draw_next, no_codes, (jnp.arange(len(noise)), order.draws, noise))[0]


def _invert(
    cumulative: Float[Array, "cells"], widest: int, row_start: Array, width: Array, uniform: Float[Array, "size"]
) -> Int[Array, "size"]:
    """Finds, by a binary search, the first state whose cumulative probability is above the uniform draw."""
    state = jnp.zeros(len(uniform), jnp.int32)
    for bit in reversed(range((widest - 1).bit_length())):
        probe = row_start + jnp.minimum(state + (1 << bit), width) - 1
        state = jnp.where(take(cumulative, probe) <= uniform, state + (1 << bit), state)
    return state


def _look_up(table: UInt32[Array, "configurations codes"], row: Array, _: Array, words: UInt32[Array, "size"]) -> Array:
    return alias.draw(table, row, words)


def _alias_table(
    raw_key: random.RawKey, probs: Float[Array, "cells"], factors: GroupFactors
) -> UInt32[Array, "configurations codes"]:
    """Returns the alias table of each group's codes, for each configuration of its outside parents."""
    padded = jnp.append(probs, jnp.array([1, 0], probs.dtype))
    joint = jnp.ones((), probs.dtype)
    for by_configuration, by_code in zip(factors.by_configuration, factors.by_code, strict=True):
        cells = by_configuration[:, None] + take(by_code, factors.group_of_configuration)
        joint *= take(padded, jnp.minimum(cells, len(padded) - 1))
    # A block's stream is the number of its first row, so no block has stream 1.
    return alias.table_of(alias.masses_of(joint, random.uniform(raw_key, 1, joint.shape, probs.dtype)))
