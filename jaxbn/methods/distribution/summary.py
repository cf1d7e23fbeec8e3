"""A simulated distribution as a fine histogram, so that any number of replicates takes the same memory.

Bins are even in asinh of the log-odds, centred and scaled by the first replicates: narrow in the bulk and wide in the
tails. Each keeps the sum of its values as well as their number, and becomes one atom at their mean. The values are
summed as offsets from the bin's middle, which keeps a float32 sum accurate.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy.special import expit

from jaxbn.core.numerics import devices
from jaxbn.core.numerics.chunks import Progress
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.methods.distribution.result import SamplingDistribution
from jaxbn.methods.distribution.training_sets import CountSampler

BINS = 4096
"""The number of bins for each case and class. A central bin is then 1/256 of a standard deviation wide."""
REACH = 8.0
"""The bins span sinh(REACH), or about 1,500, standard deviations each way, so a scale that is far off does no harm."""
ZERO, ONE, UNDEFINED = range(BINS, BINS + 3)
"""Estimates of 0, 1 and 0/0 have no finite log-odds, so they get three bins of their own after the others."""
SEGMENT = 2**20
"""Each device draws this many replicates in one call. Then the float32 sums move to the host, before they lose much."""


def summarise(
    key: PRNGKeyArray, sampler: CountSampler, estimator: Any, draws: int, mesh: Mesh | None, progress: Progress | None
) -> SamplingDistribution:
    """Makes a histogram of the same estimates that `simulate` would give, for each case and class."""
    pilot = np.asarray(_estimate_batch(key, sampler, estimator, 0), float)
    shape = pilot.shape[1:]
    pilot = pilot.reshape(len(pilot), -1)
    with np.errstate(all="ignore"):
        log_odds = np.ma.masked_invalid(np.log(pilot) - np.log1p(-pilot))
    centre = np.ma.filled(log_odds.mean(0), 0)
    # A handful of finite log-odds says too little about their scale, which is then taken as 1.
    scale = np.where(log_odds.count(0) > 8, np.maximum(np.ma.filled(log_odds.std(0), 1), 1e-6), 1)
    standard_middles = np.sinh(((np.arange(BINS) + 0.5) / BINS * 2 - 1) * REACH)
    dtype = jnp.result_type(float)
    middles = np.pad(expit(centre[:, None] + scale[:, None] * standard_middles), ((0, 0), (0, 3))).astype(dtype)
    middles[:, ONE] = 1
    grid = centre.astype(dtype), scale.astype(dtype), middles

    counts = np.zeros(middles.shape, np.int64)
    offsets = np.zeros(middles.shape)
    segment = max(1, SEGMENT // sampler.batch) * sampler.batch * devices.size_of(mesh)
    for start in range(0, draws, segment):
        wanted = min(segment, draws - start)
        first_batch = np.uint32(start // sampler.batch)
        new_counts, new_offsets = _bin_segment(key, sampler, estimator, grid, first_batch, wanted, mesh)
        counts += np.asarray(new_counts)
        offsets += np.asarray(new_offsets)
        if progress:
            progress(wanted)
    values = np.clip(middles + offsets / np.maximum(counts, 1), 0, 1).reshape(*shape, -1)
    masses = (counts / draws).reshape(*shape, -1)
    atoms = jnp.asarray(values[..., :UNDEFINED]), jnp.asarray(masses[..., :UNDEFINED])
    return SamplingDistribution("simulation", *atoms, jnp.asarray(masses[..., UNDEFINED]))


@kept_jit
def _estimate_batch(key: Array, sampler: CountSampler, estimator: Any, number: Array) -> Float[Array, "batch ..."]:
    return estimator(sampler.draw(jax.random.fold_in(key, number)))


@partial(kept_jit, static_argnames="mesh")
def _bin_segment(
    key: Array, sampler: CountSampler, estimator: Any, grid: Any, first_batch: Array, wanted: Array, mesh: Mesh | None
) -> tuple[Int[Array, "histograms bins"], Float[Array, "histograms bins"]]:
    """Bins `wanted` replicates, and returns each bin's count and its sum of offsets. Devices take batches in turn."""
    centre, scale, middles = grid
    n_devices = devices.size_of(mesh)
    histogram = jnp.arange(len(centre))[None]
    batches = -(-wanted // sampler.batch)

    def on_device(device: Int[Array, "1"]) -> tuple[Array, Array]:
        def add_batch(turn: Int[Array, ""], totals: tuple[Array, Array]) -> tuple[Array, Array]:
            counts, offsets = totals
            batch = turn * n_devices + device[0]
            p = _estimate_batch(key, sampler, estimator, first_batch + batch.astype(jnp.uint32))
            p = p.reshape(sampler.batch, -1)
            position = jnp.arcsinh((jnp.log(p / (1 - p)) - centre[None]) / scale[None]) * (BINS / 2 / REACH) + BINS / 2
            bins = jnp.clip(position, 0, BINS - 1).astype(jnp.int32)
            bins = jnp.select([jnp.isnan(p), p <= 0, p >= 1], [UNDEFINED, ZERO, ONE], bins)
            is_wanted = (batch * sampler.batch + jnp.arange(sampler.batch) < wanted)[:, None]
            offset = jnp.where(is_wanted & ~jnp.isnan(p), p - middles[histogram, bins], 0)
            return counts.at[histogram, bins].add(is_wanted.astype(jnp.int32)), offsets.at[histogram, bins].add(offset)

        zeros = jnp.zeros(middles.shape, jnp.int32), jnp.zeros_like(middles)
        return jax.lax.fori_loop(0, -(-batches // n_devices), add_batch, zeros)

    return devices.over_parts(on_device, mesh, jnp.arange(n_devices, dtype=jnp.int32), result="sum")
