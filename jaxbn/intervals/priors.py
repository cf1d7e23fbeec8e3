"""The range of priors that the default interval spans.

Where a target has many sparse tables, any one prior biases each of them a little, and the biases add up.
So each draw has its own prior, the same for all tables: Jeffreys', plus more or less of a pull toward a
simpler table that the same counts estimate better.
"""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jaxbn.model.layout import TableRows, layout, span
from jaxbn.model.structure import Structure

JEFFREYS = 0.5
TO_OVERALL = 2 ** np.arange(-1, 6.5, 0.5)
TO_POOLED = 2 ** np.arange(-1, 8.5, 0.5)
"""The strengths that are considered for each pull, in training rows for each row of a table."""


class Groups(NamedTuple):
    """How cells pool. A state is one state of one variable, numbered through all variables."""

    rows: TableRows
    table_of_cell: np.ndarray
    state_of_cell: np.ndarray
    table_of_state: np.ndarray
    twin_of_cell: np.ndarray
    """In a child of the target, the cell that differs at most in having the first class."""
    has_parents: np.ndarray
    is_child: np.ndarray


@lru_cache(maxsize=64)
def groups(structure: Structure, target: str) -> Groups:
    structure.index(target)
    (_, rows, table_of_cell) = layout(structure)
    names = structure.variables
    widths = np.array([len(structure.states[name]) for name in names])
    sizes = np.array([structure.size(name) for name in names])
    tables = np.arange(len(names), dtype=np.int32)
    cells = np.arange(structure.cells, dtype=np.int32)
    state = cells - rows.starts[rows.of_cell] + (np.cumsum(widths, dtype=np.int32) - widths)[table_of_cell]
    for name in structure.children[target]:
        grid = cells[span(structure, name)].reshape(structure.shape(name))
        grid[...] = grid.take([0], structure.parents[name].index(target))
    is_child = np.array([target in structure.parents[name] for name in names])
    return Groups(rows, table_of_cell, state, np.repeat(tables, widths), cells, sizes > widths, is_child)


def pull(groups: Groups, counts: Array) -> Array:
    """Pseudo-counts `[cells]`.

    A child of the target is pulled toward its table pooled over the classes, any other table toward its
    variable's overall distribution, each as strongly as the counts suggest that they are alike.
    """
    overall = _to_overall(groups, counts)
    return jnp.where(groups.is_child[groups.table_of_cell], _to_pooled(groups, counts, overall), overall)


def prior_of_draw(pull: Array, position: Array) -> Array:
    """The prior of the draw at `position` in (0, 1): from no pull up to twice the fitted one."""
    return JEFFREYS + 2 * position**2 * pull


def _to_overall(groups: Groups, counts: Array) -> Array:
    overall = jax.ops.segment_sum(counts, groups.state_of_cell, len(groups.table_of_state)) + JEFFREYS
    overall /= jax.ops.segment_sum(overall, groups.table_of_state, len(groups.is_child))[groups.table_of_state]
    share = overall[groups.state_of_cell]
    fit = _log_likelihood(groups, counts, share, jnp.asarray(TO_OVERALL, counts.dtype)[None])
    return jnp.where(groups.has_parents, _mean_strength(fit, TO_OVERALL), 0)[groups.table_of_cell] * share


def _to_pooled(groups: Groups, counts: Array, overall: Array) -> Array:
    rows = groups.rows
    base = overall + 1 / _widths(groups.rows, counts)
    pooled = jax.ops.segment_sum(counts, groups.twin_of_cell, len(counts))[groups.twin_of_cell]
    # Each class is judged against the others alone. That compares every pair twice, hence the half.
    others = (pooled - counts) + base
    total = rows.total(others)
    strengths = _within(jnp.asarray(TO_POOLED, counts.dtype)[None], total[:, None])
    strength = _mean_strength(_log_likelihood(groups, counts, others / total, strengths) / 2, TO_POOLED)
    total = rows.total(pooled + base)
    return _within(strength[groups.table_of_cell], total) * (pooled + base) / total


def _within(strength: Array, rows: Array) -> Array:
    """The strength of a pull toward a distribution that is itself estimated from so many rows."""
    return strength * rows / (strength + rows)


def _widths(rows: TableRows, like: Array) -> Array:
    return rows.widths[rows.of_cell].astype(like.dtype)


def _log_likelihood(groups: Groups, counts: Array, share: Array, strengths: Array) -> Array:
    """`[tables, strengths]`: the Dirichlet-multinomial log likelihood of each table."""
    by_cell = _log_rise(share[:, None] * strengths, counts[:, None])
    by_row = _log_rise(strengths, groups.rows.total(counts)[:, None]) / _widths(groups.rows, counts)[:, None]
    return jax.ops.segment_sum(by_cell - by_row, groups.table_of_cell, len(groups.is_child))


def _mean_strength(log_likelihood: Array, strengths: np.ndarray) -> Array:
    """The mean in logs, weighted by likelihood."""
    logs = jnp.asarray(np.log(strengths), log_likelihood.dtype)
    return jnp.exp((jax.nn.softmax(log_likelihood, 1) * logs[None]).sum(1))


def _log_rise(a: Array, n: Array) -> Array:
    """log Γ(a + n) - log Γ(a) - log Γ(n + 1), by Stirling's series where float32 would cancel."""
    large = (a + n - 0.5) * jnp.log1p((a - 1) / (n + 1)) + (a - 1) * (jnp.log1p(n) - 1)
    return jnp.where(n > 300, large, gammaln(a + n) - gammaln(n + 1)) - gammaln(a)
