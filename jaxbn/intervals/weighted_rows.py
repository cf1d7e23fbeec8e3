"""Draws a counted model's plausible networks: a Bayesian bootstrap of the training rows, under a range of priors.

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
from jaxtyping import Float, Int, PRNGKeyArray, Shaped

from jaxbn.inference.percentile import LogOdds, ends_over
from jaxbn.inference.scoring import map_scores
from jaxbn.intervals.priors import Groups, groups, prior_of_draw, pull
from jaxbn.learning.counts import Counts, add_rows, check_draws, estimate
from jaxbn.model.encoding import checked
from jaxbn.model.layout import Lookup, layout
from jaxbn.model.network import Network
from jaxbn.numerics import random, safe
from jaxbn.numerics.chunks import chunk_size, split
from jaxbn.numerics.linear import dot

DEFAULT_DRAWS = 400
"""With this many networks, an end's Monte Carlo error is about 3% of the width in log-odds, and levels reach 0.995."""
NEAR = 0.01
"""An interval's end this close to 0 or 1 is moved there if the unsmoothed counts allow it, since no draw is ever 0."""
MANY_ROWS = 2**16
"""Past so many rows, random groups of them share a weight, so that the cost of a row does not grow with the draws."""
GROUPS = 2048
"""The number of those groups. More would follow the rows' own weights more closely, and take more memory."""
MOST_GROUP_COUNTS = 2**27
"""Rows are grouped only if the counts of every cell in every group are no more than this, which is 512 MB."""
CHUNK_ROWS = 512
"""Rows get their weights this many at a time, which bounds the memory. Changing it changes the draws."""
UNSHARED = 3
"""This many rows' worth of each cell's weight is drawn apart from all other cells.

A model file holds the shared part. Without this, a cell of one row would show that row's weights, and
through them its other cells.
"""

Weights = Float[Array, "draws cells"]

gammas = partial(random.in_blocks, random.gamma)


def independent_networks(key: PRNGKeyArray, counts: Counts, target: str | None, draws: int) -> Network:
    """Plausible networks from counts alone. Their tables are independent, which is right if the graph is."""
    check_draws(counts.structure, draws)
    for_shared, for_cells = jax.random.split(key)
    shapes = jnp.tile(jnp.maximum(counts.cells.astype(float) - UNSHARED, 0), (draws, 1))
    drawn = gammas(random.raw_key_of(for_shared), jnp.where(shapes > 0, shapes, 1))
    return complete(for_cells, counts, target, jnp.where(shapes > 0, drawn, 0))


def shared_weights(
    key: PRNGKeyArray,
    counts: Counts,
    data: Int[ArrayLike, "rows variables"],
    draws: int,
    n: ArrayLike | None = None,
    unshared: ArrayLike = UNSHARED,
    cases: Float[ArrayLike, "rows"] | None = None,
) -> Weights:
    """Each cell's sum of its rows' weights, less `unshared` rows' worth. Rows after the first `n` are empty.

    A row that stands for so many `cases` gets the sum of their weights, which is a Gamma draw.
    """
    structure = counts.structure
    check_draws(structure, draws)
    rows = checked(structure, data)
    used_rows = len(rows) if n is None else n
    return _shared_weights(key, layout(structure).lookup, counts.cells, rows, used_rows, unshared, cases, int(draws))


def complete(key: PRNGKeyArray, counts: Counts, target: str | None, shared: Float[ArrayLike, "draws cells"]) -> Network:
    """Makes networks of `shared_weights`, by adding the unshared weight and each draw's prior."""
    return Network(counts.structure, _complete(key, groups(counts.structure, target), counts.cells, shared))


def ends(
    networks: Network,
    fitted: Network,
    counts: Counts,
    target: str,
    data: ArrayLike,
    level: float,
    factors: ArrayLike = 1,
) -> LogOdds:
    """The central interval of the networks' predictions, widened to hold that of the `fitted` network.

    No draw has a cell of exactly 0, but a cell that no row has reached may truly be 0. So an end goes to 0 or 1 if it
    is `NEAR`. The networks' cells have been multiplied by `factors`.
    """
    lower, upper, _ = ends_over(networks.structure, networks.probs, target, data, level)
    counted = jnp.stack([fitted.probs, estimate(counts, 0).probs]) * factors
    return _widened(lower, upper, map_scores(Partial(_log_odds), counts.structure, counted, target, data))


def _log_odds(scores: Float[Array, "rows classes networks"]) -> Float[Array, "rows classes networks"]:
    return safe.log_odds(scores, 1)


@jax.jit
def _widened(lower: Array, upper: Array, counted_log_odds: Float[Array, "rows classes 2"]) -> LogOdds:
    near = math.log(NEAR / (1 - NEAR))
    smoothed, unsmoothed = jnp.moveaxis(counted_log_odds, -1, 0)
    lower = jnp.minimum(lower, smoothed)
    upper = jnp.maximum(upper, smoothed)
    # The comparisons are negated so that NaN, where the unsmoothed counts give 0/0, allows both ends to move.
    lower = jnp.where((lower < near) & ~(unsmoothed > -jnp.inf), -jnp.inf, lower)
    upper = jnp.where((upper > -near) & ~(unsmoothed < jnp.inf), jnp.inf, upper)
    return LogOdds(lower, upper)


@partial(jax.jit, static_argnames="draws")
def _shared_weights(
    key: PRNGKeyArray,
    lookup: Lookup,
    counts: Shaped[Array, "cells"],
    data: Int[Array, "rows variables"],
    used_rows: Int[Array, ""],
    unshared: Shaped[Array, "#cells"],
    cases: Float[Array, "rows"] | None,
    draws: int,
) -> Weights:
    dtype = jnp.result_type(float)
    for_rows, for_cells = jax.random.bits(key, (2, 2), jnp.uint32)
    n = counts.astype(dtype)
    grouped = cases is None and len(data) > MANY_ROWS and GROUPS * len(n) <= MOST_GROUP_COUNTS
    # A row's group goes by its number alone, so there the chunks may follow the device.
    chunk_rows = chunk_size(*data.shape) if grouped else max(1, min(len(data), CHUNK_ROWS))
    chunks = split(data, chunk_rows, fill=-1)

    def centred_weights(stream: Array | int, size: int) -> Float[Array, "size draws"]:
        """Weights less their mean, so that float32 sums stay accurate however many rows there are."""
        if cases is not None:
            shapes = jnp.broadcast_to(split(cases.astype(dtype), size)[stream, :, None], (size, draws))
            drawn = gammas(random.derive(for_rows, jnp.asarray(stream)), jnp.where(shapes > 0, shapes, 1))
            return jnp.where(shapes > 0, drawn - shapes, 0)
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
    # A cell's sum is Gamma(n). Multiplying it by a Beta(n - unshared, unshared) draw leaves Gamma(n - unshared).
    unshared = jnp.broadcast_to(unshared, n.shape).astype(dtype)
    shapes = jnp.stack([n - unshared, unshared])
    shapes = jnp.where(shapes > 0, shapes, 1)
    kept, dropped = gammas(for_cells, jnp.broadcast_to(shapes[:, None], (2, draws, len(n))))
    share_kept = jnp.where(unshared[None] > 0, kept / (kept + dropped), 1)
    return jnp.where((n > unshared)[None], jnp.maximum(n[None] + deviations.T, 0) * share_kept, 0)


@jax.jit
def _complete(key: PRNGKeyArray, groups: Groups, counts: Shaped[Array, "cells"], shared: Weights) -> Weights:
    n = counts.astype(shared.dtype)
    draws = len(shared)
    positions = (jnp.arange(draws, dtype=n.dtype)[:, None] + 0.5) / draws  # The draws span the priors evenly.
    shapes = jnp.minimum(n, UNSHARED)[None] + prior_of_draw(pull(groups, n)[None], positions)
    weights = (shared + gammas(random.raw_key_of(key), shapes)).T
    return (weights / groups.rows.total(weights)).T
