"""The default interval's networks: a Bayesian bootstrap of the training rows, under a range of priors.

Giving each row an Exp(1) weight makes a cell of n rows Gamma(n), and so each table Dirichlet. Unlike
independent Dirichlets, it keeps the correlation between tables that a wrong graph leaves.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxbn.inference.percentile import LogOdds, ends_over
from jaxbn.inference.scoring import map_scores
from jaxbn.intervals.priors import Groups, groups, prior_of_draw, pull
from jaxbn.learning.counts import Counts, add_rows, check_draws, count, estimate
from jaxbn.model.encoding import checked
from jaxbn.model.layout import Lookup, layout
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import random, safe
from jaxbn.numerics.chunks import split
from jaxbn.numerics.linear import dot

DEFAULT_DRAWS = 400
NEAR = 0.01
"""An interval's end this close to 0 or 1 is moved there if the unsmoothed counts allow it."""
MANY_ROWS = 2**16
GROUPS = 2048
"""Past so many rows, random groups of them share a weight, so that the cost does not grow with the draws."""
UNSHARED = 3
"""This many rows' worth of each cell's weight is drawn apart from all other cells.

A model file holds the shared part. Without this, a cell of one row would show that row's weights, and
through them its other cells.
"""


def plausible_networks(
    key: Array, structure: Structure, target: str, data: ArrayLike, draws: int = DEFAULT_DRAWS
) -> Network:
    """A batch of networks that the training `data` leaves plausible, for intervals on `target`."""
    first, second = jax.random.split(key)
    counts = count(structure, data)
    return complete(second, counts, target, shared_weights(first, counts, data, draws))


def independent_networks(key: Array, counts: Counts, target: str, draws: int) -> Network:
    """Plausible networks from counts alone, with the tables independent: right if the graph is."""
    check_draws(counts.structure, draws)
    first, second = jax.random.split(key)
    shapes = jnp.tile(jnp.maximum(counts.cells.astype(float) - UNSHARED, 0), (draws, 1))
    shared = jnp.where(shapes > 0, _gammas(random.raw_key_of(first), jnp.where(shapes > 0, shapes, 1)), 0)
    return complete(second, counts, target, shared)


def shared_weights(
    key: Array,
    counts: Counts,
    data: ArrayLike,
    draws: int,
    n: ArrayLike | None = None,
    unshared: ArrayLike = UNSHARED,
    cases: ArrayLike | None = None,
) -> Array:
    """`[draws, cells]`: each cell's sum of row weights, thinned by `unshared`. Rows after the first `n` are empty.

    A row that stands for so many `cases` gets the sum of their weights, which is a Gamma draw.
    """
    structure = counts.structure
    check_draws(structure, draws)
    rows = checked(structure, data)
    return _shared_weights(
        key, layout(structure).lookup, counts.cells, rows, len(rows) if n is None else n, unshared, cases, int(draws)
    )


def complete(key: Array, counts: Counts, target: str, shared: ArrayLike) -> Network:
    """Networks from `shared_weights`, by adding the unshared weight and each draw's prior."""
    return Network(counts.structure, _complete(key, groups(counts.structure, target), counts.cells, shared))


def ends(
    networks: Network, counts: Counts, prior: float, target: str, data: ArrayLike, level: float, factors: ArrayLike = 1
) -> LogOdds:
    """The middle of the networks' predictions, widened to hold that of the counted tables.

    No draw is exactly 0, but a cell that no row has reached may never be. So an end goes to 0 or 1 if it is near.
    The networks' cells have been multiplied by `factors`.
    """
    lower, upper, _ = ends_over(networks.structure, networks.probs, target, data, level)
    both = jnp.stack([estimate(counts, prior).probs, estimate(counts, 0).probs]) * factors
    return _settled(lower, upper, map_scores(Partial(_log_odds), counts.structure, both, target, data))


def _log_odds(scores: Array) -> Array:
    return safe.log_odds(scores, 1)


@jax.jit
def _settled(lower: Array, upper: Array, odds: Array) -> LogOdds:
    near = math.log(NEAR / (1 - NEAR))
    (own, plain) = jnp.moveaxis(odds, -1, 0)
    lower = jnp.minimum(lower, own)
    upper = jnp.maximum(upper, own)
    return LogOdds(
        jnp.where((lower < near) & ~(plain > -jnp.inf), -jnp.inf, lower),
        jnp.where((upper > -near) & ~(plain < jnp.inf), jnp.inf, upper),
    )


@partial(jax.jit, static_argnames="draws")
def _shared_weights(
    key: Array,
    lookup: Lookup,
    counts: Array,
    data: Array,
    rows: Array,
    unshared: Array,
    cases: Array | None,
    draws: int,
) -> Array:
    dtype = jnp.result_type(float)
    for_rows, for_cells = jax.random.bits(key, (2, 2), jnp.uint32)
    n = counts.astype(dtype)
    chunks = split(data, max(1, min(len(data), 512)), fill=-1)

    def excess(stream: Array | int, members: int) -> Array:
        """Weights less their mean, so that float32 sums stay accurate however many rows there are."""
        if cases is not None:
            shapes = jnp.broadcast_to(split(cases.astype(dtype), members)[stream, :, None], (members, draws))
            drawn = _gammas(random.derive(for_rows, jnp.asarray(stream)), jnp.where(shapes > 0, shapes, 1))
            return jnp.where(shapes > 0, drawn - shapes, 0)
        return -jnp.log(random.uniform(for_rows, stream, (members, draws), dtype)) - 1

    if cases is None and len(data) > MANY_ROWS and GROUPS * len(n) <= 2**27:
        groups = (random.uniform(for_rows, 1, chunks.shape[:2], dtype) * GROUPS).astype(jnp.int32)

        def tally(totals: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
            return totals.at[lookup.find(step[0].T, len(n)), step[1][None]].add(1, mode="drop"), None

        by_group = lax.scan(tally, jnp.zeros((len(n), GROUPS), dtype), (chunks, groups))[0]
        sums = dot(by_group - n[:, None] / GROUPS, excess(0, GROUPS))
    else:
        sums = lax.fori_loop(
            0,
            -(-rows // chunks.shape[1]) if len(data) else 0,
            lambda number, totals: add_rows(totals, lookup, chunks[number], excess(number, chunks.shape[1])),
            jnp.zeros((len(n), draws), dtype),
        )
    apart = jnp.broadcast_to(unshared, n.shape).astype(dtype)
    shapes = jnp.stack([n - apart, apart])
    shapes = jnp.where(shapes > 0, shapes, 1)
    kept, dropped = _gammas(for_cells, jnp.broadcast_to(shapes[:, None], (2, draws, len(n))))
    share = jnp.where(apart[None] > 0, kept / (kept + dropped), 1)
    return jnp.where((n > apart)[None], jnp.maximum(n[None] + sums.T, 0) * share, 0)


@jax.jit
def _complete(key: Array, groups: Groups, counts: Array, shared: Array) -> Array:
    n = counts.astype(shared.dtype)
    draws = len(shared)
    positions = (jnp.arange(draws, dtype=n.dtype)[:, None] + 0.5) / draws
    shapes = jnp.minimum(n, UNSHARED)[None] + prior_of_draw(pull(groups, n)[None], positions)
    weights = (shared + _gammas(random.raw_key_of(key), shapes)).T
    return (weights / groups.rows.total(weights)).T


_gammas = partial(random.in_blocks, random.gamma)
