"""Works out what evidence a network's tables hold, when only the number of their training rows is known."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbn.core.inference.marginals import family_marginals, joined, tables_of
from jaxbn.core.learning.counts import DEFAULT_PRIOR, Counts, estimate
from jaxbn.core.model.layout import TableRows, layout, span, table_of
from jaxbn.core.model.network import Network, single_on_host
from jaxbn.core.model.shapes import ByCell
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.methods.distribution.cases import relevant_tables
from jaxbn.methods.studies.planning import log_odds_of_case, relevant_network

USUAL_PRIORS = (DEFAULT_PRIOR, 0.0, 1.0)
"""The priors that are tried, in this order, for tables whose prior is not given."""
UNSMOOTHING_PASSES = 3
"""Each pass corrects the rows behind one more generation of tables. Past a few, the corrections are far below a row."""


def independent_counts(
    network: Network, target: str, state: int, row: Int[np.ndarray, "variables"], n: int, prior: float | None
) -> tuple[Counts, Network, Int[np.ndarray, "1 kept"]]:
    """The counts of the tables that bear on a case, those tables, and the case encoded for them.

    The counts are divided by the worst design effect, so the tables can be drawn independently whatever the true graph.
    """
    names = relevant_tables(network.structure, target, row)
    unsmoothed = _unsmoothed(network, names, n, _prior_of(network, n) if prior is None else prior)
    relevant, joint, cases = relevant_network(network, unsmoothed, target, row)
    structure = joint.structure
    counts = n * joint.probs

    fitted = estimate(Counts(structure, counts))
    _, rows, table_of_cell = layout(structure)
    is_relevant = np.isin(structure.variables, names)[table_of_cell]
    slopes = jnp.where(is_relevant, jax.grad(log_odds_of_case)(fitted, target, state, cases).probs, 0)
    # Tables that all hold the class agree on each row's class, which limits how far their errors can go together.
    strata = np.zeros(structure.cells, np.int32)
    if all(target in structure.family(name) for name in names):
        _mark_classes(structure, target, names, strata)
    effect = _worst_design_effect(slopes, counts, rows, table_of_cell, strata)
    return Counts(structure, counts / effect), relevant, cases


def _prior_of(network: Network, n: int) -> Float[Array, ""]:
    """The first of the `USUAL_PRIORS` that gives whole counts, or else 0.

    The number of training rows behind a table row is known exactly only for a root, or for a variable whose one parent
    is a root. So only those tables are tested.
    """
    structure = network.structure
    probs = jnp.asarray(network.probs)
    roots = [name for name in structure.variables if not structure.parents[name]]
    is_known = np.zeros(structure.cells, bool)
    parent_cells = np.full(structure.cells, -1)
    for name, parents in structure.parents.items():
        if len(parents) == 1 and parents[0] in roots:
            table_of(structure, parent_cells, name)[...] = np.r_[span(structure, parents[0])][:, None]
        table_of(structure, is_known, name)[...] = len(parents) < 2 and set(parents) <= set(roots)

    priors = jnp.array(USUAL_PRIORS, probs.dtype)
    rows = layout(structure).rows
    widths = rows.widths[rows.of_cell].astype(probs.dtype)

    def counts_among(totals: Any) -> Float[Array, "priors cells"]:
        return probs[None] * (totals + widths[None] * priors[:, None]) - priors[:, None]

    counts = counts_among(jnp.where(parent_cells[None] < 0, n, jnp.round(counts_among(n))[:, parent_cells]))
    is_whole = jnp.abs(counts - jnp.round(counts)) < 1e-3 + 8 * jnp.finfo(probs.dtype).eps * counts
    # A prior leaves no cell at zero.
    fits = (is_whole | ~is_known[None]).all(1) & ((priors == 0) | (probs > 0).all())
    return jnp.where(fits.any(), priors[fits.argmax()], 0)


def _unsmoothed(network: Network, names: tuple[str, ...], n: int, prior: float | Array) -> Network:
    """The network with the prior taken out of the named tables, and out of their ancestors'."""
    structure = network.structure
    ancestors = sorted(structure.ancestors(names), key=structure.index)
    tables = {name: table_of(structure, single_on_host(network), name) for name in structure.variables}
    smoothed = {factor.scope[-1]: factor.values for factor in tables_of(network, ancestors)}
    added = prior if not tracing.is_concrete(prior) else float(prior)
    for _ in range(UNSMOOTHING_PASSES):
        for name, joint in family_marginals(network, ancestors).items():
            table = smoothed[name]
            smoothed_rows = n * joint.sum(-1, keepdims=True) + table.shape[-1] * added
            counts = table * smoothed_rows - added
            # The rows are only estimated, so a count of zero may leave a trace of the prior, below half a row.
            counts = counts * (counts > added / (1 + 2 * added))
            totals = counts.sum(-1, keepdims=True)
            tables[name] = counts / (totals + (totals == 0))
        network = Network(structure, jnp.asarray(joined(list(tables.values()))))
    return network


def _mark_classes(structure: Structure, target: str, names: tuple[str, ...], strata: Int[np.ndarray, "cells"]) -> None:
    """Writes each cell's class into the named tables of `strata`."""
    for name in names:
        table = table_of(structure, strata, name)  # This is a view.
        table[...] = np.indices(table.shape)[structure.family(name).index(target)]


@kept_jit
def _worst_design_effect(
    slopes: ByCell, counts: ByCell, rows: TableRows, table_of_cell: Int[Array, "cells"], strata: Int[Array, "cells"]
) -> Float[Array, ""]:
    """The largest variance that an estimate with these slopes can have, over its variance if the graph is right.

    A training row moves the estimate by the sum of the influences of its cells, one in each table. That sum varies most
    if the rows fall in the same order of influence in every table, within each stratum (Hoeffding 1940).
    """
    smoothed = counts + DEFAULT_PRIOR
    row_totals = rows.total(smoothed)
    influences = (slopes - rows.total(slopes * smoothed) / row_totals) / row_totals
    shares = counts / jax.ops.segment_sum(counts, table_of_cell, len(counts))[table_of_cell]

    # Lay each table's cells along a line from 0 to 1, in that order. The sum then changes at each end of each cell.
    order = jnp.lexsort((influences, strata, table_of_cell))
    ends = jnp.cumsum(shares[order]) - table_of_cell[order].astype(shares.dtype)
    places = jnp.concatenate([ends - shares[order], ends])
    changes = jnp.concatenate([influences[order], -influences[order]])
    places, changes = jax.lax.sort((places, changes), num_keys=1)
    worst = (jnp.cumsum(changes)[:-1] ** 2 * jnp.diff(places)).sum()
    return jnp.maximum(safe.divide(worst, (shares * influences**2).sum()), 1)
