"""Scores intervals against the truth, and adds the scores up on the device."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbn.core.numerics import safe
from jaxbn.core.numerics.small_jobs import job_jit

SCORES = ("coverage", "truth_below", "truth_above", "undefined", "width", "interval_score", "bias", "squared_error")
"""Each interval gets these scores, in this order."""
PAIRED = ("coverage", "width", "interval_score", "bias", "squared_error")
"""The scores whose paired differences from a baseline are kept."""
BESIDE_BASELINE = (*(f"{name}_difference" for name in PAIRED), "own_squares", "baselines_squares")
"""The scores that follow `SCORES` if a study has a baseline. The last two are the method's and the baseline's squared
errors, where both estimates are defined."""
RECORDED = ("estimate", "lower", "upper", "coverage", "width", "interval_score")
"""What is kept of each replicate in a study with `per_replicate`."""

Answers = Float[Array, "3 sets items"]
"""A method's estimates, lower ends and upper ends."""


class ScoringScale(NamedTuple):
    """How an estimand's intervals are scored."""

    of: Callable[[Array], Array]
    """Converts an answer to the scale on which widths and errors are measured."""
    worst_width: float
    """The width and the score of an undefined interval."""


class Judged(NamedTuple):
    """A method's answers, with the truth that they are judged against."""

    answers: Answers
    truth: Float[Array, "items"]


class Tally(NamedTuple):
    """What one method has given so far in one cell."""

    done: int = 0
    """The number of replicates."""
    seconds: float = 0.0
    timed: int = 0
    """The number of training sets that those seconds are for."""
    sums: Any = None
    """For each score and item: the number of values, their sum, what that sum has lost to rounding, and the sum of the
    squared deviations from their mean. NaN values are left out."""
    records: list[Any] | None = None
    """In place of the sums, each batch's `[recorded, sets, items]`, with its number of replicates."""

    def on_host(self) -> "Tally":
        """This tally in NumPy arrays, with all records in one batch."""
        if self.records is None:
            return self._replace(sums=np.asarray(self.sums))
        batches = [batch[:, :wanted] for batch, wanted in jax.device_get(self.records)]
        return self._replace(records=[(np.concatenate(batches, 1)[:, : self.done], self.done)])

    @property
    def values(self) -> np.ndarray:
        """The sums or the records of a tally that is on the host."""
        return self.sums if self.records is None else self.records[0][0]


def _scores(judged: Judged, scale: ScoringScale, level: float) -> dict[str, Float[Array, "sets items"]]:
    _, lower, upper = judged.answers
    truth = judged.truth[None]
    undefined = ~(lower <= upper)
    below = ~undefined & (truth < lower)
    above = ~undefined & (truth > upper)
    estimate, lower, upper = scale.of(judged.answers)
    truth = scale.of(truth)
    miss = jnp.maximum(lower - truth, 0) + jnp.maximum(truth - upper, 0)
    scores = {
        "coverage": ~(below | above | undefined),
        "truth_below": below,
        "truth_above": above,
        "undefined": undefined,
        "width": jnp.where(undefined, scale.worst_width, upper - lower),
        "interval_score": jnp.where(undefined, scale.worst_width, upper - lower + 2 / (1 - level) * miss),
        "bias": estimate - truth,
        "squared_error": (estimate - truth) ** 2,
    }
    # A limit can be 0/0, and then nothing is judged.
    scores = {name: jnp.where(jnp.isnan(truth), jnp.nan, values.astype(truth.dtype)) for name, values in scores.items()}
    return scores | {"estimate": estimate, "lower": lower, "upper": upper}


@partial(job_jit, static_argnames=("scale", "level"))
def recorded(judged: Judged, scale: ScoringScale, level: float) -> Float[Array, "recorded sets items"]:
    scores = _scores(judged, scale, level)
    return jnp.stack([scores[name] for name in RECORDED])


def no_sums(judged: Judged, has_baseline: bool) -> np.ndarray:
    """The `Tally.sums` of no replicates."""
    return np.zeros((4, len(SCORES) + has_baseline * len(BESIDE_BASELINE), len(judged.truth)), judged.answers.dtype)


@partial(job_jit, static_argnames=("scale", "level", "batch_size"))
def added(
    sums: Array,
    judged: Judged,
    baseline: Judged | None,
    wanted: Array,
    scale: ScoringScale,
    level: float,
    batch_size: int,
) -> Array:
    """Adds the first `wanted` sets a batch at a time, so that the sums do not depend on the number of devices."""
    scores = _scores(judged, scale, level)
    listed = [scores[name] for name in SCORES]
    if baseline is not None:
        other = _scores(baseline, scale, level)
        listed += [scores[name] - other[name] for name in PAIRED]
        listed += [jnp.where(jnp.isnan(listed[-1]), jnp.nan, each["squared_error"]) for each in (scores, other)]
    values = jnp.stack(listed, 1)
    values = jnp.where(jnp.arange(len(values))[:, None, None] < wanted, values, jnp.nan)
    batches = values.reshape(-1, batch_size, *values.shape[1:])
    return jax.lax.scan(lambda sums, batch: (_with_batch(sums, batch), None), sums, batches)[0]


def _with_batch(sums: Array, values: Float[Array, "sets scores items"]) -> Array:
    """The sum is compensated as by Kahan (1965), and the deviations are pooled as by Chan et al. (1979)."""
    count, total, lost, squares = sums
    new_count = (~jnp.isnan(values)).sum(0, dtype=values.dtype)
    new_total = jnp.nansum(values, 0)
    new_mean = safe.divide(new_total, new_count)
    between = (new_mean - safe.divide(total, count)) ** 2 * safe.divide(count * new_count, count + new_count)
    squares += jnp.nansum((values - new_mean[None]) ** 2, 0) + between
    addend = new_total + lost
    next_total = total + addend
    still_lost = jnp.where(jnp.isfinite(next_total), addend - (next_total - total), 0)
    merged = jnp.stack([count + new_count, next_total, still_lost, squares])
    return jnp.where(new_count[None] > 0, merged, sums)
