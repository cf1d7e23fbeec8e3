"""A simulated distribution as a fine histogram, so that any number of replicates takes the same memory.

Bins are even in asinh of the log-odds, centred and scaled by the first replicates: narrow in the bulk and wide in the
tails. Each keeps the sum of its values as well as their number, and becomes one atom at their mean.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from scipy.special import expit

from jaxbn.distribution.result import SamplingDistribution
from jaxbn.distribution.training_sets import Drawer
from jaxbn.numerics import devices
from jaxbn.numerics.chunks import Progress

BINS = 4096
REACH = 8.0
ZERO, ONE, UNDEFINED = range(BINS, BINS + 3)
SEGMENT = 2**20
"""Replicates for each device in one call, between which float32 sums move to the host."""


def summarise(
    key: Array, source: Drawer, answer: Any, draws: int, mesh: Mesh | None, progress: Progress | None
) -> SamplingDistribution:
    """Of `answer(counts)[replicates, cases, classes]`, over the replicates that `over_training_sets` would give."""
    first = np.asarray(_block(key, source, answer, 0), float)
    shape = first.shape[1:]
    first = first.reshape(len(first), -1)
    with np.errstate(all="ignore"):
        odds = np.ma.masked_invalid(np.log(first) - np.log1p(-first))
    centre = np.ma.filled(odds.mean(0), 0)
    dtype = jnp.result_type(float)
    scale = np.where(odds.count(0) > 8, np.maximum(np.ma.filled(odds.std(0), 1), 1e-6), 1)
    middles = centre[:, None] + scale[:, None] * np.sinh(((np.arange(BINS) + 0.5) / BINS * 2 - 1) * REACH)
    anchors = np.pad(expit(middles), ((0, 0), (0, 3))).astype(dtype)
    anchors[:, ONE] = 1
    grid = centre.astype(dtype), scale.astype(dtype), anchors

    numbers = np.zeros(anchors.shape, np.int64)
    offsets = np.zeros(anchors.shape)
    segment = max(1, SEGMENT // source.batch) * source.batch * devices.size_of(mesh)
    for start in range(0, draws, segment):
        wanted = min(segment, draws - start)
        counted, summed = _segment(key, source, answer, grid, np.uint32(start // source.batch), wanted, mesh)
        numbers += np.asarray(counted)
        offsets += np.asarray(summed)
        if progress:
            progress(wanted)
    values = np.clip(anchors + offsets / np.maximum(numbers, 1), 0, 1).reshape(*shape, -1)
    masses = (numbers / draws).reshape(*shape, -1)
    return SamplingDistribution("simulation", *map(jnp.asarray, (values[..., :-1], masses[..., :-1], masses[..., -1])))


@jax.jit
def _block(key: Array, source: Drawer, answer: Any, number: Array) -> Array:
    return answer(source.draw(jax.random.fold_in(key, number)))


@partial(jax.jit, static_argnames="mesh")
def _segment(key: Array, source: Drawer, answer: Any, grid: Any, first: Array, wanted: Array, mesh: Mesh | None) -> Any:
    (centre, scale, anchors) = grid
    hands = devices.size_of(mesh)
    each = jnp.arange(len(centre))[None]
    blocks = -(-wanted // source.batch)

    def work(hand: Array) -> Any:
        def add(turn: Array, totals: Any) -> Any:
            block = turn * hands + hand[0]
            p = _block(key, source, answer, first + block.astype(jnp.uint32)).reshape(source.batch, -1)
            place = jnp.arcsinh((jnp.log(p / (1 - p)) - centre[None]) / scale[None]) * (BINS / 2 / REACH) + BINS / 2
            bins = jnp.clip(place, 0, BINS - 1).astype(jnp.int32)
            bins = jnp.select([jnp.isnan(p), p <= 0, p >= 1], [UNDEFINED, ZERO, ONE], bins)
            real = (block * source.batch + jnp.arange(source.batch) < wanted)[:, None]
            offset = jnp.where(real & ~jnp.isnan(p), p - anchors[each, bins], 0)
            return totals[0].at[each, bins].add(real.astype(jnp.int32)), totals[1].at[each, bins].add(offset)

        zeros = jnp.zeros(anchors.shape, jnp.int32), jnp.zeros_like(anchors)
        return lax.fori_loop(0, -(-blocks // hands), add, zeros)

    return devices.over_parts(work, mesh, jnp.arange(hands, dtype=jnp.int32), result="sum")
