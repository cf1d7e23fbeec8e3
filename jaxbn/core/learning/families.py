"""Counts and scores a family, which is a child with its parents, together with every family one parent away from it.

One pass over the rows serves all these families. The candidate parents are packed into a few joint variables, and
the family is counted against each. A single variable's table is then a margin of such a count.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.ops import segment_sum
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, Int

from jaxbn.core.model.layout import strides_of
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.selection import take
from jaxbn.core.numerics.sums import sum_by_group

ROWS_PER_JOINT_STATE = 256
"""The fewest rows for each state of a joint variable. Larger joint variables are fewer to count, but their margins cost
more, so their size grows with the rows."""
MOST_JOINT_STATES = 256
"""The most states of a joint variable. With more, its counts would not stay in a CPU's cache."""
BLOCK_CELLS = 32
"""The number of table cells that are scored at a time. So padding costs little, and few sizes need compiling."""
STIRLING_FROM = 20
"""Above this argument, the first terms of Stirling's series give log Γ to within 4e-7."""


class Candidates(NamedTuple):
    """The variables that may become parents, packed into joint variables. All states lie end to end."""

    joint_states: Int[Array, "replicates joint_variables rows"]
    """Each row's state of each joint variable. A gap is a state there, which no margin takes."""
    sources: Int[Array, "terms"]
    """The joint states whose counts are added to `targets`."""
    targets: Int[Array, "terms"]
    """States of the variables themselves."""
    variable_of_state: Int[Array, "states"]
    widths: Int[Array, "variables"]

    @classmethod
    def none(cls, rows: int) -> "Candidates":
        empty = jnp.zeros(0, jnp.int32)
        return cls(jnp.zeros((1, 0, rows), jnp.int32), empty, empty, variable_of_state=empty, widths=empty)


class ReplicateRows(NamedTuple):
    """The distinct rows of each replicate, with their weights."""

    columns: Int[Array, "replicates variables rows"]
    widths: Int[Array, "variables"]
    """Each variable's number of states."""
    weights: Int[Array, "replicates rows"]
    """These are whole numbers of `unit`. So counts are exact, whatever their size and the order of their terms."""
    unit: Float[Array, ""]


class Requests(NamedTuple):
    """The families to score. All but the first `used` are padding."""

    replicates: Int[Array | np.ndarray, "requests"]
    members: Int[Array | np.ndarray, "requests members"]
    """The child, then its parents, then -1 as padding."""
    used: Int[Array | np.int32, ""]


class FamilyScores(NamedTuple):
    """Gains in score over a child with no parents. With gaps, each is counted on the rows that have its family."""

    added: Float[Array | np.ndarray, "... variables"]
    """With each variable as one more parent."""
    removed: Float[Array | np.ndarray, "... members"]
    """Without each parent. The child's place holds the gain of the family as it is."""
    alone: Float[Array | np.ndarray, "..."]
    """The score itself of the child with no parents, on the rows that have the family."""


def pack(columns: Int[np.ndarray, "variables rows"], widths: Int[np.ndarray, "variables"]) -> tuple[Candidates, int]:
    """Packs the variables, widest first, each into the first joint variable with room.

    Returns the candidates, and the number of states of all joint variables together.
    """
    has_gaps = columns.min(1) < 0
    sizes = widths + has_gaps
    room = min(columns.shape[1] // ROWS_PER_JOINT_STATE, MOST_JOINT_STATES)
    groups: list[list[int]] = []
    for variable in np.argsort(-sizes, kind="stable"):
        group = next((group for group in groups if math.prod(sizes[group]) * sizes[variable] <= room), None)
        if group is None:
            groups.append([variable])
        else:
            group.append(variable)

    first_states = np.cumsum(widths) - widths
    joint_states = np.empty((len(groups), columns.shape[1]), np.int32)
    sources = []
    targets = []
    offset = 0
    for number, group in enumerate(groups):
        joint_states[number] = offset + np.array(strides_of(sizes[group])) @ (columns[group] + has_gaps[group, None])
        codes = np.indices(sizes[group]).reshape(len(group), -1) - has_gaps[group, None]
        member, joint_state = np.nonzero(codes >= 0)
        sources.append(offset + joint_state)
        targets.append(first_states[group][member] + codes[member, joint_state])
        offset += codes.shape[1]
    candidates = Candidates(
        joint_states=jnp.asarray(joint_states[None]),
        sources=jnp.asarray(np.concatenate(sources, dtype=np.int32)),
        targets=jnp.asarray(np.concatenate(targets, dtype=np.int32)),
        variable_of_state=jnp.asarray(np.repeat(np.arange(len(widths), dtype=np.int32), widths)),
        widths=jnp.asarray(widths),
    )
    return candidates, offset


@partial(kept_jit, static_argnames=("cells", "widest", "joint_states", "complete", "lanes"))
def score_families(
    rows: ReplicateRows,
    candidates: Candidates,
    requests: Requests,
    sample_size: Float[Array, ""] | None,
    *,
    cells: int,
    widest: int,
    joint_states: int,
    complete: bool,
    lanes: int,
) -> FamilyScores:
    """Scores each request, `lanes` at a time. The loop skips the padding, so batches of any size share the kernel.

    Args:
        rows: The rows and their weights.
        candidates: What may be added.
        requests: The families.
        sample_size: BDeu's equivalent sample size, or None for BIC.
        cells: No family's table has more cells.
        widest: No variable has more states.
        joint_states: The number of states of all joint variables together.
        complete: Whether the rows have no gaps.
        lanes: How many requests are scored side by side. It divides the padded number of requests.
    """
    variables = len(candidates.widths)
    states = len(candidates.variable_of_state)
    block = max(BLOCK_CELLS, widest)
    # A family with an added parent has one table for each state of that parent. One table for each member follows.
    slots = jnp.arange(requests.members.shape[1], dtype=jnp.int32)
    sources = jnp.concatenate([candidates.sources, joint_states + slots])
    targets = jnp.concatenate([candidates.targets, states + slots])
    family_of_table = jnp.concatenate([candidates.variable_of_state, variables + slots])

    def score_one(replicate: Int[Array, ""], members: Int[Array, "members"]) -> FamilyScores:
        weights = rows.weights[replicate]
        widths = jnp.where(members < 0, 1, rows.widths[members])
        counts = _count(
            rows.columns,
            candidates.joint_states,
            replicate,
            weights,
            widths,
            members,
            shape=(cells + block, joint_states + len(members)),
            complete=complete,
        )

        def tables_from(cell: Int[Array, ""]) -> Int[Array, "block tables"]:
            joint = lax.dynamic_slice_in_dim(counts, cell, block)
            return segment_sum(take(joint.T, sources), targets, len(family_of_table)).T

        parent_states = jnp.prod(widths[1:], dtype=jnp.int32)
        table_rows = jnp.concatenate([parent_states * candidates.widths, parent_states // widths.at[0].set(1)])
        shapes = _Shapes(family_of_table, table_rows, width=widths[0], cells=parent_states * widths[0])
        gains, alone = _score(tables_from, shapes, block, weights.sum(dtype=jnp.int32), rows.unit, sample_size)
        return FamilyScores(added=gains[:variables], removed=gains[variables:], alone=alone[variables])

    replicates = requests.replicates.reshape(-1, lanes)
    members = requests.members.reshape(len(replicates), lanes, -1)

    def score_step(step: Int[Array, ""], results: FamilyScores) -> FamilyScores:
        if lanes == 1:  # Under vmap, even of one lane, the loops over members would copy their tables at each turn.
            scores = score_one(replicates[step, 0], members[step, 0])
        else:
            scores = jax.vmap(score_one)(replicates[step], members[step])
        return jax.tree.map(lambda result, new: result.at[step].set(new), results, scores)

    shapes = (variables,), members.shape[2:], ()
    empty = FamilyScores(*(jnp.zeros((*replicates.shape, *shape), rows.unit.dtype) for shape in shapes))
    results = lax.fori_loop(0, (requests.used + lanes - 1) // lanes, score_step, empty)
    return jax.tree.map(lambda result: result.reshape(replicates.size, *result.shape[2:]), results)


def _count(
    columns: Int[Array, "replicates variables rows"],
    joint_columns: Int[Array, "replicates joint_variables rows"],
    replicate: Int[Array, ""],
    weights: Int[Array, "rows"],
    widths: Int[Array, "members"],
    members: Int[Array, "members"],
    shape: tuple[int, int],
    complete: bool,
) -> Int[Array, "cells joint_states+members"]:
    """Counts the family's table among the rows with each joint state, then among all, then without each parent.

    The child's state moves fastest along a table. A parent that is left out stays in its first state.
    """
    cells, tables = shape
    present = (members >= 0).sum(dtype=jnp.int32)
    own_table = tables - len(widths)
    strides = tables * (jnp.cumprod(widths, dtype=jnp.int32) // widths)

    def add(counts: Array, where: Array, weights: Array) -> Array:
        return counts.at[where].add(weights, mode="promise_in_bounds", wrap_negative_indices=False)

    def place(member: Array) -> tuple[Int[Array, "rows"], Int[Array, "rows"]]:
        """What the member adds to each row's position in the counts, and to its number of gaps."""
        states = columns[replicate, members[member]].astype(jnp.int32)
        return jnp.maximum(states, 0) * strides[member], (states < 0).astype(jnp.int32)

    def include(member: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        return jax.tree.map(jnp.add, sums, place(member))

    position, gaps = lax.fori_loop(0, present, include, (jnp.zeros_like(weights), jnp.zeros_like(weights)))
    known_weights = weights if complete else jnp.where(gaps == 0, weights, 0)
    counts = add(jnp.zeros(cells * tables, jnp.int32), position + own_table, known_weights)

    # Taking the joint variables in turn spares a copy of the weights for each, which would cost more than counting.
    def count_with(joint_variable: Array, counts: Array) -> Array:
        return add(counts, position + joint_columns[replicate, joint_variable], known_weights)

    if joint_columns.size:
        counts = lax.fori_loop(0, joint_columns.shape[1], count_with, counts)
    own_counts = counts.reshape(shape)[:, own_table]

    def count_without(parent: Array, counts: Array) -> Array:
        if complete:  # The smaller table is then a margin of the family's.
            positions = jnp.arange(cells, dtype=jnp.int32) * tables
            steps = positions // strides[parent] % widths[parent] * strides[parent]
            return add(counts, positions - steps + own_table + parent, own_counts)
        step, gap = place(parent)
        return add(counts, position - step + own_table + parent, jnp.where(gaps == gap, weights, 0))

    return lax.fori_loop(jnp.int32(1), present, count_without, counts).reshape(shape)


class _Shapes(NamedTuple):
    """How the counted tables make up the families of one child."""

    family_of_table: Int[Array, "tables"]
    table_rows: Int[Array, "families"]
    """Each family's number of combinations of its parents' states."""
    width: Int[Array, ""]
    """The child's number of states."""
    cells: Int[Array, ""]
    """The number of cells of each counted table, without its padding."""


def _score(
    tables_from: Callable[[Array], Int[Array, "block tables"]],
    shapes: _Shapes,
    block: int,
    total: Int[Array, ""],
    unit: Float[Array, ""],
    sample_size: Float[Array, ""] | None,
) -> tuple[Float[Array, "families"], Float[Array, "families"]]:
    """Returns each family's gain, and its child's score with no parents. Both are scaled up to the `total` of rows.

    The log likelihood is summed as n log(n / row total). As a difference of two sums of n log n, it would lose a digit
    more. BDeu is written as that log likelihood plus small terms, for the same reason.
    """
    table_row, state = jnp.divmod(jnp.arange(block, dtype=jnp.int32)[:, None], shapes.width)
    step = block // shapes.width * shapes.width  # A block holds whole table rows.
    table_rows = shapes.table_rows.astype(unit.dtype)
    states = shapes.width.astype(unit.dtype)

    def cases(counts: Int[Array, "..."]) -> Float[Array, "..."]:
        return counts.astype(unit.dtype) * unit

    def fit(counts: Array, row_totals: Array, table_rows: Array) -> Float[Array, "tables"]:
        """The score of a block of each table, without BIC's penalty."""
        terms = _times_log(counts, safe.divide(counts, row_totals))
        if sample_size is not None:
            row_prior = sample_size / table_rows[None]
            terms += _excess(row_prior / states, counts) - _excess(row_prior, jnp.where(state == 0, row_totals, 0))
        return terms.sum(0)

    def add_block(number: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        fits, by_child = sums
        counts = jnp.where(table_row * shapes.width < step, tables_from(number * step), 0)
        row_totals = take(segment_sum(counts, table_row[:, 0], block), table_row[:, 0])
        fits += fit(cases(counts), cases(row_totals), table_rows[shapes.family_of_table])
        return fits, by_child.at[state[:, 0]].add(counts)

    tables = len(shapes.family_of_table)
    zeros = jnp.zeros(tables, unit.dtype), jnp.zeros((block, tables), jnp.int32)
    fits, by_child = lax.fori_loop(0, (shapes.cells + step - 1) // step, add_block, zeros)
    by_child = segment_sum(by_child.T, shapes.family_of_table, len(table_rows)).T
    known = cases(by_child.sum(0, dtype=jnp.int32))
    # Only the first table row of this block has counts.
    alone = fit(cases(by_child), jnp.where(table_row == 0, known[None], 0), jnp.ones_like(table_rows))
    gains = sum_by_group(fits, shapes.family_of_table, len(table_rows)) - alone
    if sample_size is None:
        per_table_row = (states - 1) * jnp.log(jnp.maximum(cases(total), 1)) / 2
        gains -= (table_rows - 1) * per_table_row
        alone -= per_table_row
    scale = safe.divide(cases(total), known, 1.0)
    return scale * gains, scale * alone


def _times_log(counts: Float[Array, "..."], ratios: Float[Array, "..."]) -> Float[Array, "..."]:
    return counts * jnp.log(jnp.where(counts > 0, ratios, 1))


def _excess(prior: Float[Array, "..."], n: Float[Array, "..."]) -> Float[Array, "..."]:
    """Returns log Γ(prior + n) - log Γ(prior) - (n log n - n), without forming the large terms that cancel."""
    both = prior + n
    log_both = jnp.log(both)
    by_stirling = n * jnp.log1p(prior / n) + (prior - 0.5) * log_both - prior + math.log(math.tau) / 2 + 1 / (12 * both)
    directly = gammaln(both) - _times_log(n, n) + n
    return jnp.where(n > 0, jnp.where(both > STIRLING_FROM, by_stirling, directly) - gammaln(prior), 0)
