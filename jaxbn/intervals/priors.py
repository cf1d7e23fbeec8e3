"""The range of priors that the default interval spans.

Where a target has many sparse tables, any one prior biases each of them a little, and the biases add up.
So each draw has its own prior, the same for all tables: Jeffreys', plus more or less of a pull toward the
variable's overall distribution.
"""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from jaxbn.model.layout import Rows, layout
from jaxbn.model.structure import Structure

JEFFREYS = 0.5
STRENGTHS = 2 ** np.arange(-1, 6.5, 0.5)
"""The weights of the pull that are considered, in training rows for each row of a table."""


class Groups(NamedTuple):
    """How cells pool. A state is one state of one variable, numbered through all variables."""

    rows: Rows
    table_of_cell: np.ndarray
    state_of_cell: np.ndarray
    table_of_state: np.ndarray
    has_parents: np.ndarray


@lru_cache(maxsize=64)
def groups(structure: Structure) -> Groups:
    rows, names = layout(structure).rows, structure.variables
    widths = np.array([len(structure.states[name]) for name in names])
    tables = np.arange(len(names), dtype=np.int32)
    table_of_cell = np.repeat(tables, [structure.size(name) for name in names])
    state = np.arange(structure.cells) - rows.starts[rows.of_cell] + (np.cumsum(widths) - widths)[table_of_cell]
    has_parents = np.array([structure.size(name) for name in names]) > widths
    return Groups(rows, table_of_cell, state.astype(np.int32), np.repeat(tables, widths), has_parents)


def pull(groups: Groups, counts: Array) -> Array:
    """Pseudo-counts `[cells]` in the proportions of each variable's overall distribution.

    A table's strength is the mean, in logs, of `STRENGTHS` weighted by their Dirichlet-multinomial
    likelihood: high where its rows look alike, low where they differ.
    """
    rows, tables = groups.rows, len(groups.has_parents)
    overall = jax.ops.segment_sum(counts, groups.state_of_cell, len(groups.table_of_state)) + JEFFREYS
    overall /= jax.ops.segment_sum(overall, groups.table_of_state, tables)[groups.table_of_state]
    share = overall[groups.state_of_cell]
    strengths = jnp.asarray(STRENGTHS, counts.dtype)[None]
    by_cell = _log_rise(share[:, None] * strengths, counts[:, None])
    by_row = _log_rise(strengths, rows.total(counts)[:, None]) / rows.widths[rows.of_cell, None].astype(counts.dtype)
    weights = jax.nn.softmax(jax.ops.segment_sum(by_cell - by_row, groups.table_of_cell, tables), 1)
    strength = jnp.where(groups.has_parents, jnp.exp((weights * jnp.log(strengths)).sum(1)), 0)
    return strength[groups.table_of_cell] * share


def _log_rise(a: Array, n: Array) -> Array:
    """log Γ(a + n) - log Γ(a) - log Γ(n + 1), by Stirling's series where float32 would cancel."""
    large = (a + n - 0.5) * jnp.log1p((a - 1) / (n + 1)) + (a - 1) * (jnp.log1p(n) - 1)
    return jnp.where(n > 300, large, gammaln(a + n) - gammaln(n + 1)) - gammaln(a)


def prior_of_draw(pull: Array, position: Array) -> Array:
    """The prior of the draw at `position` in (0, 1): from no pull up to twice the fitted one."""
    return JEFFREYS + 2 * position**2 * pull
