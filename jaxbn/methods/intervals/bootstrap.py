"""Draws networks by the parametric bootstrap of Egmont-Petersen et al. (2005), eq. 30."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray, Shaped

from jaxbn.core.learning.counts import Counts, estimate
from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network
from jaxbn.core.numerics.binomial import draw_binomial
from jaxbn.methods.distribution.training_sets import simulate_counts


def training_rows(counts: Counts) -> Shaped[Array, "variables"]:
    """For each table, the number of rows that it was counted from."""
    structure = counts.structure
    return jax.ops.segment_sum(jnp.asarray(counts.cells), layout(structure).table_of_cell, len(structure.variables))


def bootstrap_networks(key: PRNGKeyArray, counts: Counts, prior: float, draws: int, complete: bool) -> Network:
    """Refits on training sets drawn from the fitted network.

    Unless the training rows were `complete`, each table loses the share of its rows that it lost to gaps in training.
    """
    structure = counts.structure
    rows = training_rows(counts)
    for_rows, for_gaps = jax.random.split(key)
    size = jnp.round(rows.max()).astype(jnp.int32)  # Weighted rows need not add up to a whole number.
    cells = simulate_counts(for_rows, estimate(counts, prior), size, draws).cells  # type: ignore[arg-type]
    if not complete:
        share_kept = (rows / rows.max())[layout(structure).table_of_cell]
        cells = draw_binomial(for_gaps, cells, share_kept[None])
    return estimate(Counts(structure, cells), prior)
