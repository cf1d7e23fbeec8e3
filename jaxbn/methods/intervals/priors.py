"""Gives the range of priors that a counted model's interval spans.

Where a target has many sparse tables, any one prior biases each of them a little, and the biases add up. A pull toward
a simpler table lessens that on average, but takes the interval away from any table row that really is unusual. So the
draws come in two families, and an interval holds the interval of each.

The first family has Jeffreys' prior in every table row. Where a question sums over many rows, those priors add up too.
So the second has the same draws with the estimator's prior spread over each table's rows, and with more or less of a
pull toward a simpler table that the same counts estimate better. Where the prior matters little, the two agree.
"""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jaxtyping import ArrayLike, Bool, Float, Int

from jaxbn.core.model.layout import TableRows, layout, table_of
from jaxbn.core.model.shapes import ByCell
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.sums import sum_by_group

JEFFREYS = 0.5
"""Jeffreys' prior adds this to every cell."""
FAMILIES = 2
"""The number of families of draws. An old model file has only the family with the pull."""
TO_OVERALL = 2 ** np.arange(-1, 6.5, 0.5)
"""The strengths that are considered for the pull on a table that is no child of the target, in training rows for
each row of the table. They are evenly spaced in logs, so that averaging over them favours no scale."""
TO_POOLED = 2 ** np.arange(-1, 8.5, 0.5)
"""The same for the pull toward a table pooled over the classes."""
STIRLING_FROM = 300
"""Above this count, the difference of two log-gamma values cancels in float32, and Stirling's series is used."""


class CellPools(NamedTuple):
    """How cells are pooled. A state is one state of one variable, numbered through all variables."""

    rows: TableRows
    table_of_cell: Int[np.ndarray, "cells"]
    state_of_cell: Int[np.ndarray, "cells"]
    table_of_state: Int[np.ndarray, "states"]
    first_class_cell: Int[np.ndarray, "cells"]
    """In a child of the target, the cell that differs at most in having the first class. Elsewhere, the cell itself."""
    margin_of_cell: Int[np.ndarray, "most_parents cells"]
    """For each parent of a cell's variable, the first cell with the same state of that parent and of the variable.
    It is -1 past the variable's last parent."""
    has_parents: Bool[np.ndarray, "variables"]
    is_child: Bool[np.ndarray, "variables"]
    """Whether the target is among each variable's parents."""


@lru_cache(maxsize=64)
def groups(structure: Structure, target: str | None) -> CellPools:
    """Works out which cells are pooled with which, for the pulls toward simpler tables."""
    if target is not None:
        structure.index(target)  # This refuses an unknown target.
    _, rows, table_of_cell = layout(structure)
    names = structure.variables
    widths = np.array([len(structure.states[name]) for name in names])
    first_state = np.cumsum(widths, dtype=np.int32) - widths
    cells = np.arange(structure.cells, dtype=np.int32)
    first_class_cell = cells.copy()
    for name in () if target is None else structure.children[target]:
        table = table_of(structure, first_class_cell, name)  # This is a view.
        table[...] = table.take([0], structure.parents[name].index(target))
    margin_of_cell = np.full((max(map(len, structure.parents.values())), len(cells)), -1, np.int32)
    for name in names:
        parents = range(len(structure.parents[name]))
        for parent in parents:
            first_of_others = tuple(slice(None if other == parent else 1) for other in parents)
            table_of(structure, margin_of_cell[parent], name)[...] = table_of(structure, cells, name)[first_of_others]
    return CellPools(
        rows=rows,
        table_of_cell=table_of_cell,
        state_of_cell=cells - rows.starts[rows.of_cell] + first_state[table_of_cell],
        table_of_state=np.repeat(np.arange(len(names), dtype=np.int32), widths),
        first_class_cell=first_class_cell,
        margin_of_cell=margin_of_cell,
        has_parents=np.array([structure.size(name) for name in names]) > widths,
        is_child=np.array([target in structure.parents[name] for name in names]),
    )


def second_priors(groups: CellPools, counts: ByCell, prior: ArrayLike, draws: int) -> Float[Array, "draws cells"]:
    """The pseudo-counts of each draw of the second family."""
    prior = jnp.broadcast_to(jnp.asarray(prior, counts.dtype), counts.shape)
    return _spread_over_rows(groups, prior)[None] + spanning(pull(groups, counts), draws)


def pull(groups: CellPools, counts: ByCell, by_parents: bool = True) -> ByCell:
    """The pseudo-counts that pull each table toward a simpler one, as strongly as the counts suggest.

    A child of the target is pulled toward its table pooled over the classes. Any other table is pulled toward the main
    effects of its parents, or if not `by_parents`, toward its variable's overall distribution.
    """
    overall = _overall(groups, counts)
    strength = _strength(groups, counts, overall)
    simpler = _main_effects(groups, counts, overall) if by_parents else overall
    is_child = groups.is_child[groups.table_of_cell]
    return jnp.where(is_child, _to_pooled(groups, counts, strength * overall), strength * simpler)


def spanning(pull: ByCell, draws: int) -> Float[Array, "draws cells"]:
    """Each draw's share of the `pull`. They span it evenly, from none up to twice the fitted one."""
    positions = (jnp.arange(draws, dtype=pull.dtype)[:, None] + 0.5) / draws
    return 2 * positions**2 * pull[None]


def _spread_over_rows(groups: CellPools, prior: ByCell) -> ByCell:
    """The prior, divided by the number of rows in each cell's table."""
    rows = sum_by_group(1 / _row_widths(groups.rows, prior), groups.table_of_cell, len(groups.is_child))
    return prior / jnp.round(rows)[groups.table_of_cell]


def _overall(groups: CellPools, counts: ByCell) -> ByCell:
    """The share of each cell's own state among all rows."""
    overall = sum_by_group(counts, groups.state_of_cell, len(groups.table_of_state)) + JEFFREYS
    overall /= sum_by_group(overall, groups.table_of_state, len(groups.is_child))[groups.table_of_state]
    return overall[groups.state_of_cell]


def _strength(groups: CellPools, counts: ByCell, overall: ByCell) -> ByCell:
    """How many training rows the pull on each table row is worth. That is few if the table's rows differ much."""
    log_likelihood = _log_likelihood(groups, counts, overall, jnp.asarray(TO_OVERALL, counts.dtype)[None])
    return jnp.where(groups.has_parents, _mean_strength(log_likelihood, TO_OVERALL), 0)[groups.table_of_cell]


def _main_effects(groups: CellPools, counts: ByCell, overall: ByCell) -> ByCell:
    """Predicts each table row from its parents one at a time, as naive Bayes does.

    So a sparse row follows the rows that share a parent's state with it, and a sum over such rows is hardly moved.
    """

    def log_ratio(margin: Int[Array, "cells"]) -> ByCell:
        place = jnp.maximum(margin, 0)
        smoothed = sum_by_group(jnp.where(margin < 0, 0, counts), place, len(counts))[place] + overall  # One more row.
        return jnp.where(margin < 0, 0, jnp.log(smoothed / groups.rows.total(smoothed) / overall))

    logs = jnp.log(overall) + jax.vmap(log_ratio)(jnp.asarray(groups.margin_of_cell)).sum(0)
    largest = jax.ops.segment_max(logs, groups.rows.of_cell, len(groups.rows.starts))[groups.rows.of_cell]
    odds = jnp.exp(logs - largest)
    return odds / groups.rows.total(odds)


def _to_pooled(groups: CellPools, counts: ByCell, to_overall: ByCell) -> ByCell:
    # The pooled table is itself smoothed, by the pull to the overall distribution and one row spread evenly.
    smoothing = to_overall + 1 / _row_widths(groups.rows, counts)
    pooled = sum_by_group(counts, groups.first_class_cell, len(counts))[groups.first_class_cell]
    # Each class is judged against the others alone. That compares every pair twice, hence the half.
    others = (pooled - counts) + smoothing
    others_total = groups.rows.total(others)
    strengths = _effective_strength(jnp.asarray(TO_POOLED, counts.dtype)[None], others_total[:, None])
    strength = _mean_strength(_log_likelihood(groups, counts, others / others_total, strengths) / 2, TO_POOLED)
    total = groups.rows.total(pooled + smoothing)
    return _effective_strength(strength[groups.table_of_cell], total) * (pooled + smoothing) / total


def _effective_strength(strength: Array, rows: Array) -> Array:
    """The strength of a pull toward a distribution that is itself estimated, from a number of training `rows`."""
    return strength * rows / (strength + rows)


def _row_widths(rows: TableRows, like: ByCell) -> ByCell:
    """The number of cells in each cell's table row, in the dtype of `like`."""
    return rows.widths[rows.of_cell].astype(like.dtype)


def _log_likelihood(
    groups: CellPools, counts: ByCell, mean: ByCell, strengths: Float[Array, "#cells strengths"]
) -> Float[Array, "variables strengths"]:
    """Each table's Dirichlet-multinomial log likelihood, under a prior of this `mean` and each of the `strengths`."""
    by_cell = _log_rise(mean[:, None] * strengths, counts[:, None])
    # A table row's term is shared out among its cells.
    by_row = _log_rise(strengths, groups.rows.total(counts)[:, None]) / _row_widths(groups.rows, counts)[:, None]
    return sum_by_group(by_cell - by_row, groups.table_of_cell, len(groups.is_child))


def _mean_strength(log_likelihood: Float[Array, "variables strengths"], strengths: np.ndarray) -> Array:
    """For each table, the geometric mean of the `strengths`, weighted by their likelihood."""
    logs = jnp.asarray(np.log(strengths), log_likelihood.dtype)
    return jnp.exp((jax.nn.softmax(log_likelihood, 1) * logs[None]).sum(1))


def _log_rise(a: Array, n: Array) -> Array:
    """The log of a rising factorial over n!, which is log Γ(a + n) - log Γ(a) - log Γ(n + 1)."""
    stirling = (a + n - 0.5) * jnp.log1p((a - 1) / (n + 1)) + (a - 1) * (jnp.log1p(n) - 1)
    return jnp.where(n > STIRLING_FROM, stirling, gammaln(a + n) - gammaln(n + 1)) - gammaln(a)
