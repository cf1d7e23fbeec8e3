"""Intervals from a normal approximation to the class scores, whose covariance is given by a few draws."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit, ndtri
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxbn.core.inference.percentile import LogOdds, check_enough_draws, ranked_ends
from jaxbn.core.numerics import random, safe
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.spread import Normal, student_of, tail_of


class MarkovBound(NamedTuple):
    """A limit on how far an interval reaches back from a confident prediction, where a normal one goes too far.

    A calibrated prediction p is the mean of the true probability, give or take the surprises s that training saw. By
    Markov's inequality, the true probability is above (p + s) / tail with a chance of at most `tail`.
    """

    surprises: Float[np.ndarray, "classes"]
    slack: float = 1.0
    """The calibration is trusted only to within this factor."""

    def applied(self, ends: LogOdds, odds: Float[Array, "rows classes"], level: float) -> LogOdds:
        tail = tail_of(level) / self.slack
        most = (jax.nn.sigmoid(odds) + self.surprises[None]) / tail
        most_for_others = (jax.nn.sigmoid(-odds) + self.surprises.sum() - self.surprises[None]) / tail
        lower = jnp.maximum(ends.lower, -logit(jnp.clip(most_for_others, 0, 1)))
        return LogOdds(lower, jnp.minimum(ends.upper, logit(jnp.minimum(most, 1))))


@partial(light_jit, static_argnames=("level", "draws"))
def normal_ends(
    scores: Float[Array, "rows classes"],
    errors: Float[Array, "rows #classes few"],
    remainder: Float[ArrayLike, "rows"],
    bound: MarkovBound | None,
    level: float,
    draws: int,
) -> LogOdds:
    """The interval around the `scores`, from a few draws of their `errors`. Student's t allows for how few they are.

    The `remainder` is a further variance of the log-odds between any two classes. With two classes, the errors may be
    those of the second class against the first. With more, the log-odds are not normal. The ends are then quantiles of
    random mixtures of the errors, and `draws` is the number of those mixtures.
    """
    classes = scores.shape[1]
    few = errors.shape[2]
    tail = tail_of(level)
    z = -ndtri(tail).astype(errors.dtype)
    remainder = jnp.asarray(remainder)[:, None]
    odds = safe.log_odds(scores, 1)
    if classes == 2:
        in_log_odds = errors[:, 0] if errors.shape[1] == 1 else errors[:, 1] - errors[:, 0]
        sampling = Normal(odds[:, 1], in_log_odds / few**0.5, few).half_width(tail)
        half_width = jnp.sqrt(sampling[:, None] ** 2 + z**2 * remainder)
        ends = LogOdds(odds - half_width, odds + half_width)
    else:
        check_enough_draws(level, draws)
        raw_key = jnp.zeros(2, jnp.uint32)
        mixing = random.normal(raw_key, 0, (few, draws), errors.dtype)
        drawn = dot(errors - errors.mean(1, keepdims=True), mixing * (student_of(z, few) / z / few**0.5))
        drawn += jnp.sqrt(remainder / 2)[..., None] * random.normal(raw_key, 1, (1, classes, draws), errors.dtype)
        ends = ranked_ends(scores[..., None] + drawn, level)
    return ends if bound is None else bound.applied(ends, odds, level)


@partial(light_jit, static_argnames=("level", "draws"))
def ends_around_first(
    scores: Float[Array, "rows classes networks"],
    remainder: Float[ArrayLike, "rows"],
    overconfidence: Float[ArrayLike, "rows"],
    bound: MarkovBound | None,
    level: float,
    draws: int,
) -> LogOdds:
    """`normal_ends`, where the first network is the fitted one, and the others differ from it by their errors.

    The `overconfidence` is the share by which a row's log-odds are too large. That excess counts as one standard
    deviation of an error toward even odds, so the end on that side moves further out.
    """
    fitted = scores[..., 0]
    ends = normal_ends(fitted, scores[..., 1:] - scores[..., :1], remainder, bound, level, draws)
    z = -ndtri(tail_of(level)).astype(fitted.dtype)
    share = jnp.asarray(overconfidence)[:, None]
    shift = -z * share * jnp.where(share > 0, safe.log_odds(fitted, 1), 0)  # Log-odds can be infinite.
    return LogOdds(ends.lower + jnp.minimum(shift, 0), ends.upper + jnp.maximum(shift, 0))
