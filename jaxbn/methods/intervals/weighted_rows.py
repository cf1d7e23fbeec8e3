"""Draws a counted model's plausible networks: a Bayesian bootstrap of the training rows, under a range of priors.

Giving each row an Exp(1) weight makes a cell of n rows Gamma(n), and so each table Dirichlet. Unlike
independent Dirichlets, it keeps the correlation between tables that a wrong graph leaves.
"""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray, Shaped

from jaxbn.core.inference.percentile import LogOdds, ends_over
from jaxbn.core.inference.scoring import map_scores, predict_log_proba
from jaxbn.core.learning.counts import Counts, add_rows, check_draws, estimate
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import Lookup, TableRows, layout
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import random, safe
from jaxbn.core.numerics.chunks import chunk_size, split
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.core.numerics.spread import ByItem, Holding, Ranked, Spread, p_values
from jaxbn.methods.intervals.drawn import values_over
from jaxbn.methods.intervals.priors import FAMILIES, JEFFREYS, CellPools, groups, pull, second_priors, spanning
from jaxbn.methods.intervals.protocol import Cases, Function

NEAR = 0.01
"""An interval's end this close to 0 or 1 is moved there if the unsmoothed counts allow it, since no draw is ever 0."""
MANY_ROWS = 2**16
"""With more rows than this, random groups of rows share a weight, so that a row's cost does not grow with the draws."""
GROUPS = 2048
"""The number of those groups. More would follow the rows' own weights more closely, and take more memory."""
MOST_GROUP_COUNTS = 2**27
"""Rows are grouped only if the counts of every cell in every group are no more than this, which is 512 MB."""
CHUNK_ROWS = 512
"""Rows get their weights this many at a time, which bounds the memory. Changing it changes the draws."""
UNSHARED = 3
"""The number of rows' worth of each cell's weight that is drawn independently of all other cells.

The rest of the weight is the shared part, which a model file holds. If all of it were shared, a cell of one row would
show that row's weights, and through them the row's other cells.
"""

CellWeights = Float[Array, "draws cells"]


def gammas(raw_key: Array, shapes: Float[Array, "..."]) -> Float[Array, "..."]:
    """A Gamma draw for each shape, or 0 where that is not above 0."""
    is_positive = shapes > 0
    return jnp.where(is_positive, random.in_blocks(random.gamma, raw_key, jnp.where(is_positive, shapes, 1)), 0)


def independent_networks(key: PRNGKeyArray, counts: Counts, target: str | None, draws: int) -> Network:
    """Plausible networks from counts alone. Their tables are independent, which is right if the graph is."""
    check_draws(counts.structure, draws)
    for_shared, for_cells = jax.random.split(key)
    shapes = jnp.tile(counts.cells.astype(float) - UNSHARED, (draws, 1))
    return complete(for_cells, counts, target, added_weights(for_shared, shapes))


def shared_weights(
    key: PRNGKeyArray,
    counts: Counts,
    data: Int[ArrayLike, "rows variables"],
    draws: int,
    n: ArrayLike | None = None,
    unshared: ArrayLike = UNSHARED,
    cases: Float[ArrayLike, "rows"] | None = None,
) -> CellWeights:
    """Each cell's sum of its rows' weights, less `unshared` rows' worth. Rows after the first `n` are empty.

    `cases` is the number of cases that each row stands for. A row gets the sum of their weights, which is a Gamma draw.
    """
    structure = counts.structure
    check_draws(structure, draws)
    rows = checked(structure, data)
    used_rows = len(rows) if n is None else n
    return _shared_weights(key, layout(structure).lookup, counts.cells, rows, used_rows, unshared, cases, int(draws))


def complete(
    key: PRNGKeyArray,
    counts: Counts,
    target: str | None,
    shared: Float[ArrayLike, "draws cells"],
    prior: ArrayLike = JEFFREYS,
    families: int = FAMILIES,
) -> Network:
    """Turns `shared_weights` into networks, by adding the unshared weight and the priors. Each family has all draws."""
    tables = _complete(key, groups(counts.structure, target), counts.cells, shared, prior, families)
    return Network(counts.structure, tables)


@dataclass(frozen=True, eq=False)
class WeightedNetworks:
    """The plausible networks of the default method. Its intervals hold the fitted network's answer too.

    No draw has a cell of exactly 0, but a cell that no row has reached may truly be 0. So the intervals also hold the
    answer of the unsmoothed counts. A class's probability may rest on many sparse tables, so its interval is widened
    less: an end moves to 0 or 1 only if it is within `NEAR` of that, and the unsmoothed counts allow it.
    """

    networks: Network
    fitted: Network
    counts: Counts
    families: int = FAMILIES
    factors: ArrayLike = 1
    """What the cells of `networks` have already been multiplied by. Those of `fitted` and `counts` have not."""

    def spread(self, function: Function) -> tuple[ByItem, Spread]:
        # A table row that no training row reached has no unsmoothed estimate, and keeps the fitted one.
        structure = self.counts.structure
        is_reached = layout(structure).rows.total(jnp.asarray(self.counts.cells)) > 0
        unsmoothed = jnp.where(is_reached, estimate(self.counts, 0).probs, self.fitted.probs)
        estimates = values_over(function, Network(structure, jnp.stack([self.fitted.probs, unsmoothed])))
        return estimates[:, 0], Holding(Ranked(values_over(function, self.networks), self.families), estimates)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        networks = self.networks
        lower, upper, _ = ends_over(networks.structure, networks.probs, target, cases, level, families=self.families)
        return _widened(lower, upper, self._counted_log_odds(target, cases))

    def class_scores(self, target: str, cases: Cases) -> Float[Array, "cases classes"]:
        return predict_log_proba(self.fitted, target, cases)

    def exceeds(self, target: str, cases: Cases, threshold: float) -> Float[Array, "cases classes"]:
        """The tail at which the lower end of `class_ends` is the threshold: a one-sided p-value."""
        drawn = map_scores(Partial(_log_odds), self.counts.structure, self.networks.probs, target, cases)
        smoothed, unsmoothed = self._counted_log_odds(target, cases).reshape(-1, 2).T
        spread = Holding(Ranked(drawn.reshape(len(smoothed), -1), self.families), smoothed[:, None])
        at_threshold, at_near = (
            p_values(spread, jnp.full_like(smoothed, logit(value)), "greater") for value in (threshold, NEAR)
        )
        # Where the truth may be 0, an end that is not past `NEAR` is moved there, and so is above no threshold.
        least = jnp.where(unsmoothed > -jnp.inf, 0, jnp.minimum(at_near, 0.5))
        return jnp.maximum(at_threshold, least).reshape(drawn.shape[:2])

    def _counted_log_odds(self, target: str, cases: Cases) -> Float[Array, "cases classes 2"]:
        """The log-odds under the fitted tables, and under the unsmoothed ones."""
        counted = jnp.stack([self.fitted.probs, estimate(self.counts, 0).probs]) * self.factors
        return map_scores(Partial(_log_odds), self.counts.structure, counted, target, cases)


def _log_odds(scores: Float[Array, "rows classes networks"]) -> Float[Array, "rows classes networks"]:
    return safe.log_odds(scores, 1)


@job_jit
def _widened(lower: Array, upper: Array, counted_log_odds: Float[Array, "rows classes 2"]) -> LogOdds:
    near = math.log(NEAR / (1 - NEAR))
    smoothed, unsmoothed = jnp.moveaxis(counted_log_odds, -1, 0)
    lower = jnp.minimum(lower, smoothed)
    upper = jnp.maximum(upper, smoothed)
    # The comparisons are negated so that NaN, where the unsmoothed counts give 0/0, allows both ends to move.
    lower = jnp.where((lower < near) & ~(unsmoothed > -jnp.inf), -jnp.inf, lower)
    upper = jnp.where((upper > -near) & ~(unsmoothed < jnp.inf), jnp.inf, upper)
    return LogOdds(lower, upper)


@partial(job_jit, static_argnames="draws")
def _shared_weights(
    key: PRNGKeyArray,
    lookup: Lookup,
    counts: Shaped[Array, "cells"],
    data: Int[Array, "rows variables"],
    used_rows: Int[Array, ""],
    unshared: Shaped[Array, "#cells"],
    cases: Float[Array, "rows"] | None,
    draws: int,
) -> CellWeights:
    dtype = jnp.result_type(float)
    for_rows, for_cells = jax.random.bits(key, (2, 2), jnp.uint32)
    n = counts.astype(dtype)
    grouped = cases is None and len(data) > MANY_ROWS and GROUPS * len(n) <= MOST_GROUP_COUNTS
    # A row's group depends on its number alone, so with groups the chunks' size may depend on the device.
    chunk_rows = chunk_size(*data.shape) if grouped else max(1, min(len(data), CHUNK_ROWS))
    chunks = split(data, chunk_rows, fill=-1)

    def centred_weights(stream: Array | int, size: int) -> Float[Array, "size draws"]:
        """Weights less their mean, so that float32 sums stay accurate however many rows there are."""
        if cases is not None:
            shapes = jnp.broadcast_to(split(cases.astype(dtype), size)[stream, :, None], (size, draws))
            return gammas(random.derive(for_rows, jnp.asarray(stream)), shapes) - shapes
        return -jnp.log(random.uniform(for_rows, stream, (size, draws), dtype)) - 1

    def count_chunk(totals: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        chunk, group_of_row = step
        return totals.at[lookup.find(chunk.T, len(n)), group_of_row[None]].add(1, mode="drop"), None

    def weigh_chunk(number: Array, totals: Array) -> Array:
        return add_rows(totals, lookup, chunks[number], centred_weights(number, chunk_rows))

    if grouped:
        group_of_row = (random.uniform(for_rows, 1, chunks.shape[:2], dtype) * GROUPS).astype(jnp.int32)
        by_group, _ = lax.scan(count_chunk, jnp.zeros((len(n), GROUPS), dtype), (chunks, group_of_row))
        deviations = dot(by_group - n[:, None] / GROUPS, centred_weights(0, GROUPS))
    else:
        used_chunks = -(-used_rows // chunk_rows) if len(data) else 0
        deviations = lax.fori_loop(0, used_chunks, weigh_chunk, jnp.zeros((len(n), draws), dtype))
    sums = jnp.maximum(n[None] + deviations.T, 0)
    return thinned(for_cells, sums, n, jnp.broadcast_to(unshared, n.shape).astype(dtype))


def thinned(
    raw_key: Array, weights: CellWeights, shapes: Float[Array, "cells"], less: Float[Array, "cells"]
) -> CellWeights:
    """Turns draws of Gamma(`shapes`) into draws of Gamma(`shapes - less`), by multiplying them by Beta draws."""
    parts = jnp.stack([shapes - less, less])
    kept, dropped = gammas(raw_key, jnp.broadcast_to(parts[:, None], (2, *weights.shape)))
    return weights * jnp.where(less[None] > 0, safe.divide(kept, kept + dropped), 1)


@partial(job_jit, static_argnames="families")
def _complete(
    key: PRNGKeyArray,
    groups: CellPools,
    counts: Shaped[Array, "cells"],
    shared: CellWeights,
    prior: Array,
    families: int,
) -> CellWeights:
    n = counts.astype(shared.dtype)
    draws = len(shared)
    if families == 1:
        priors = (JEFFREYS + spanning(pull(groups, n, by_parents=False), draws))[None]
    else:
        priors = jnp.stack([jnp.full_like(shared, JEFFREYS), second_priors(groups, n, prior, draws)])
    weights = shared[None] + added_weights(key, jnp.minimum(n, UNSHARED)[None, None] + priors)
    return tables_of(groups.rows, weights.reshape(families * draws, -1))


def added_weights(key: PRNGKeyArray, pseudo_counts: CellWeights) -> CellWeights:
    """A Gamma draw for each pseudo-count, or 0 where that is not above 0."""
    return gammas(random.raw_key_of(key), pseudo_counts)


def tables_of(rows: TableRows, weights: CellWeights) -> CellWeights:
    """The weights as shares of their table rows. None is 0, though the draws of a tiny prior underflow."""
    by_cell = jnp.maximum(weights.T, math.sqrt(jnp.finfo(weights.dtype).tiny))
    return (by_cell / rows.total(by_cell)).T
