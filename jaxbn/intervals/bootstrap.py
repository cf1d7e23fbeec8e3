"""The parametric bootstrap of Egmont-Petersen et al. (2005), eq. 30."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbn.distribution.training_sets import simulate_counts
from jaxbn.learning.counts import Counts, estimate
from jaxbn.model.layout import layout
from jaxbn.model.network import Network
from jaxbn.numerics.binomial import draw_binomial


def training_rows(counts: Counts) -> Array:
    """For each table, the rows that it was counted from."""
    structure = counts.structure
    return jax.ops.segment_sum(jnp.asarray(counts.cells), layout(structure).table_of_cell, len(structure.variables))


def bootstrap_networks(key: Array, counts: Counts, prior: float, draws: int, complete: bool) -> Network:
    """Refits on training sets drawn from the fitted network. A table that lost rows to gaps loses as many."""
    structure = counts.structure
    rows = training_rows(counts)
    first, second = jax.random.split(key)
    size = jnp.round(rows.max()).astype(jnp.int32)  # weighted rows need not add up to a whole number
    cells = simulate_counts(first, estimate(counts, prior), size, draws).cells  # type: ignore[arg-type]
    if not complete:
        cells = draw_binomial(second, cells, (rows / rows.max())[layout(structure).table_of_cell][None])
    return estimate(Counts(structure, cells), prior)
