"""Carries the Bayesian bootstrap of `weighted_rows` over to rows whose gaps must be summed out.

The tables are fitted by EM, and fitted again for each draw of the rows' weights. So the draws carry the
information that the gaps took, whether or not the graph is right. Two limits bound the cost on large tables: the refits
may be fewer than the draws, and may read a sample of the rows.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbn.core.inference.plan import possible_rows, query_plan
from jaxbn.core.learning.counts import Counts, count_quietly
from jaxbn.core.learning.em import DEFAULT_STEPS, DEFAULT_TOLERANCE, SummedRows, maximise, with_gaps
from jaxbn.core.learning.gaps import Dependence, biasing_gaps, needs_summing, notice_bias
from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network
from jaxbn.core.model.shapes import ByCell
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import random, safe, tracing
from jaxbn.core.numerics.chunks import bucket
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.errors import notify
from jaxbn.methods.intervals.priors import FAMILIES, JEFFREYS, groups, second_priors
from jaxbn.methods.intervals.weighted_rows import UNSHARED, CellWeights, added_weights, gammas, tables_of, thinned

REFIT_WORK = 2**23
"""The number of clique cells that one EM pass of all refits may sum over. It sets the number of refits, which then take
a CPU a few seconds in all."""
FEWEST_REFITS = 40
"""The least number of refits. A width then has a Monte Carlo error of 11%, and Student's t adds 3% to allow for it."""
SAMPLED_ROWS = 2048
"""Past `REFIT_WORK`, the refits read only a sample of the rows that need summing. Its size is this number times those
rows' share of the training set, since a larger share carries more of the information."""
FEWEST_SAMPLED_ROWS = 128
"""The least size of that sample."""
REFIT_TOLERANCE = 0.1
"""A refit stops this many standard errors from its limit, which changes the draws' variance by about 1%."""
FEWEST_STEPS, MOST_STEPS = 8, 100
"""The range of the limit on a refit's EM steps. The limit is lowest if a pass of all refits costs `REFIT_WORK`, and
rises as that cost falls. Most refits need about five steps, and they all start with about the right spread."""
MOST_CELLS_PER_ROW = 2**18
"""A graph whose cliques hold more cells than this is too tangled for EM by default: refits would take hours."""
COSTLY_PASS = 2**24
"""If one pass sums over more clique cells than this, EM takes many times longer than counting."""


def _cells_per_row(structure: Structure, missing: tuple[str, ...] | None) -> int:
    everything = frozenset(structure.variables)
    always_known = frozenset() if missing is None else everything.difference(missing)
    return query_plan(structure, (), always_known, everything).cells


def can_sum(structure: Structure, missing: tuple[str, ...] | None = None) -> bool:
    """Whether the graph has edges, so that gaps may need summing out, and is simple enough to sum out the `missing`."""
    return bool(structure.edges) and _cells_per_row(structure, missing) <= MOST_CELLS_PER_ROW


def uses_em(
    structure: Structure,
    data: Int[Any, "rows variables"],
    missing: tuple[str, ...] | None = None,
    find_bias: Callable[[], Dependence | None] | None = None,
) -> bool:
    """Whether the rows are fitted by EM, and not by counting. Traced rows are if their gaps could need summing out.

    If `missing` is given, it names the only variables that a row may lack. If `find_bias` is given, it is called in
    place of testing whether these rows' gaps bias the counts.
    """
    if missing is not None and not any(structure.children[name] for name in missing):
        return False  # Only a gap in a parent needs summing out.
    rows = tracing.concrete(data)
    if rows is None:
        return can_sum(structure, missing)
    if rows.min(initial=0) >= 0:
        return False
    summed_rows = rows[needs_summing(structure, rows)]
    return _is_worthwhile(structure, summed_rows, find_bias or partial(biasing_gaps, structure, rows))


def _is_worthwhile(
    structure: Structure, summed_rows: Int[np.ndarray, "rows variables"], find_bias: Callable[[], Dependence | None]
) -> bool:
    """Whether to fit by EM, given the rows that need summing. Costly EM is used only if counting would be biased."""
    if not len(summed_rows):
        return False
    missing = with_gaps(structure, summed_rows)
    if not can_sum(structure, missing):
        notice_bias(find_bias(), "on a graph too tangled for EM, the fit", "use a simpler graph")
        return False
    distinct_rows = min(len(summed_rows), possible_rows(structure, complete=False))
    return distinct_rows * _cells_per_row(structure, missing) <= COSTLY_PASS or find_bias() is not None


def fitted_counts(plain: Counts, summed: SummedRows, prior: float) -> ByCell:
    """The `summed` rows' expected counts at the end of EM. `plain` counts all other rows."""
    expected, converged = _fitted_counts(plain, summed, prior)
    if tracing.fails_check(converged, bool):
        notify(
            f"EM had not converged after {DEFAULT_STEPS:,} steps, since the rows with gaps say very little about some "
            "table; use a larger prior or a simpler graph."
        )
    return expected


@job_jit
def _fitted_counts(plain: Counts, summed: SummedRows, prior: Array) -> tuple[ByCell, Bool[Array, ""]]:
    structure = plain.structure
    counts = plain.cells.astype(float)
    observed = counts + count_quietly(structure, summed.data, summed.cases).cells
    # Counting table by table gives the start. It cannot tell a hidden variable's states apart, but any fixed noise can.
    noise = random.uniform(jnp.zeros(2, jnp.uint32), 0, counts.shape, counts.dtype)
    positive_prior = jnp.where(prior > 0, prior, JEFFREYS)
    smoothing = jnp.where(_has_hidden(structure, observed, summed), 1 + 2 * noise, positive_prior)
    start = Network(structure, observed + smoothing)
    result, expected = maximise(start, counts + prior, summed, DEFAULT_TOLERANCE, DEFAULT_STEPS, summed.cases.any())
    return expected, result.converged


def _has_hidden(structure: Structure, observed: ByCell, summed: SummedRows) -> Bool[Array, "cells"]:
    """Marks the cells of each table that counted no row, although its variable or a descendant is observed."""
    names = structure.variables
    table_of_cell = layout(structure).table_of_cell
    is_ancestor = np.array([np.isin(names, list(structure.ancestors([name]))) for name in names])
    is_seen = ((summed.data >= 0) & (summed.cases > 0)[:, None]).any(0)
    is_uncounted = jax.ops.segment_sum(observed, table_of_cell, len(names)) == 0
    return (is_uncounted & (is_ancestor & is_seen[:, None]).any(0))[table_of_cell]


def refits(
    key: PRNGKeyArray,
    plain: Counts,
    shared: CellWeights | np.ndarray,
    summed: SummedRows,
    expected: ByCell,
) -> Float[Array, "refits cells"]:
    """Each refit's counts, with Jeffreys' prior. `shared` holds the draws of `shared_weights` for the `plain` rows."""
    cells_per_row = _cells_per_row(plain.structure, summed.missing)
    work = len(summed.cases) * cells_per_row + plain.structure.cells
    number = min(len(shared), max(FEWEST_REFITS, REFIT_WORK // work))
    sampled_rows = bucket(math.ceil(SAMPLED_ROWS * _share_of(summed, plain)), FEWEST_SAMPLED_ROWS)
    most_rows = max(sampled_rows, REFIT_WORK // (FEWEST_REFITS * cells_per_row))
    return _refits(key, plain, shared[:number], summed, expected, most_rows)


def _share_of(summed: SummedRows, plain: Counts) -> float:
    """The summed rows' share of all cases, or 1 if they are traced."""
    cases = tracing.concrete(summed.cases)
    counts = tracing.concrete(plain.cells)
    if cases is None or counts is None:
        return 1
    return float(cases.sum() / (cases.sum() + np.add.reduceat(counts, plain.structure.offsets).max()))


@partial(job_jit, static_argnames="most_rows")
def _refits(
    key: PRNGKeyArray,
    plain: Counts,
    shared: CellWeights,
    summed: SummedRows,
    expected: ByCell,
    most_rows: int,
) -> Float[Array, "refits cells"]:
    structure = plain.structure
    rows = layout(structure).rows
    number = len(shared)
    for_sample, for_draws = jax.random.split(key)
    is_sampled = len(summed.cases) > most_rows
    summed = _sample(for_sample, summed, most_rows) if is_sampled else summed
    work = number * len(summed.cases) * _cells_per_row(structure, summed.missing)
    steps = int(np.clip(FEWEST_STEPS * REFIT_WORK // work, FEWEST_STEPS, MOST_STEPS))

    counts = plain.cells.astype(shared.dtype)
    fitted = counts + expected
    summed_observed = count_quietly(structure, summed.data, summed.cases).cells
    observed = counts + summed_observed
    has_hidden = _has_hidden(structure, observed, summed)
    unshared = jnp.minimum(observed, UNSHARED)
    summed_unshared = unshared - jnp.minimum(counts, UNSHARED)
    tolerance = REFIT_TOLERANCE / (2 * jnp.sqrt(rows.total(fitted + JEFFREYS)))

    def refit(draw: tuple[Array, ByCell]) -> ByCell:
        raw_key, shared = draw
        parts = [unshared + JEFFREYS, summed_observed - summed_unshared, summed_unshared, summed.cases]
        drawn = gammas(raw_key, jnp.concatenate(parts))
        apart, kept, dropped, weights = jnp.split(drawn, len(counts) * np.arange(1, 4))
        # As in `shared_weights`, some of each cell's observed weight is drawn apart, so that no row's weights show.
        weighted = count_quietly(structure, summed.data, weights).cells
        added = shared + apart + weighted * safe.divide(kept, kept + dropped)
        # EM is slowest where the rows say least. So it starts as far from the fit as counting table by table would be.
        start = (fitted + JEFFREYS) * jnp.where(has_hidden, 1, added / (observed + JEFFREYS))
        weighted_rows = replace(summed, cases=weights)
        _, refitted = maximise(
            Network(structure, start), added, weighted_rows, tolerance, steps, summed.cases.any(), weighted
        )
        return added + refitted

    raw_keys = jax.random.bits(for_draws, (number, 2), jnp.uint32)
    drawn = lax.map(refit, (raw_keys, shared))
    if not is_sampled:
        return drawn
    # A sample's refits have the right spread about the wrong centre. They are moved as square roots, because the spread
    # of a count's square root is the same at any centre.
    roots = jnp.sqrt(drawn)
    return (roots - roots.mean(0, keepdims=True) + jnp.sqrt(fitted + JEFFREYS)[None]) ** 2


def _sample(key: PRNGKeyArray, summed: SummedRows, size: int) -> SummedRows:
    """An even sample that stands for all the cases, as in the bag of little bootstraps of Kleiner et al. (2014)."""
    totals = jnp.cumsum(summed.cases)
    cases = totals[-1] / size
    marks = (jnp.arange(size, dtype=totals.dtype) + jax.random.uniform(key, (size,), totals.dtype)) * cases
    return replace(summed, data=summed.data[jnp.searchsorted(totals, marks)], cases=jnp.full(size, cases))


def mixed(key: PRNGKeyArray, refits: Float[ArrayLike, "refits cells"], draws: int) -> CellWeights:
    """The `refits`, or if they are fewer than the `draws`, draws from a Student's t that is fitted to them.

    That is done on cube roots, since the cube root of a Gamma variable is nearly normal even if its count is small.
    """
    weights = jnp.asarray(refits)
    if len(weights) == draws:
        return weights
    roots = jnp.cbrt(weights)
    mean = roots.mean(0, keepdims=True)
    mixing, scaling = random.normal(random.raw_key_of(key), 0, (2, draws, len(roots)), roots.dtype)
    chi = jnp.linalg.norm(scaling[:, 1:], axis=1, keepdims=True)
    return jnp.abs(mean + dot(mixing, roots - mean) / chi) ** 3


@partial(job_jit, static_argnames=("target", "draws", "families"))
def networks_of(
    key: PRNGKeyArray,
    refits: Float[ArrayLike, "refits cells"],
    expected: Counts,
    target: str | None,
    prior: ArrayLike,
    draws: int,
    families: int = FAMILIES,
) -> Network:
    """Makes this many networks of the `refits`, for each family of priors.

    Refits of a single family come from an old model file, and have their whole priors already.
    """
    structure = expected.structure
    weights = mixed(key, refits, draws)
    if families > 1:
        # The refits have Jeffreys' prior. The second family's takes its place.
        counts = expected.cells.astype(weights.dtype)
        for_thinning, for_adding = jax.random.split(jax.random.fold_in(key, 1))
        bare = thinned(random.raw_key_of(for_thinning), weights, counts + JEFFREYS, jnp.full_like(counts, JEFFREYS))
        added = added_weights(for_adding, second_priors(groups(structure, target), counts, prior, draws))
        weights = jnp.concatenate([weights, bare + added])
    return Network(structure, tables_of(layout(structure).rows, weights))
