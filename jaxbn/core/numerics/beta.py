"""Quantiles of the Beta distribution, which JAX lacks. They stay on the device, and have derivatives.

They are found in log-odds, where the density is smooth and log-concave whatever the parameters, and where its mode is
the log-odds of the mean. So a tail is one Gauss-Legendre sum, and Newton's method on its logarithm converges.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbn.core.numerics.small_jobs import job_jit

MOST_LOG_ODDS = 50
"""Quantiles are found at log-odds no further from 0 than this, and then shifted by the rest."""
NODES = 24
"""The number of points in the sum over a tail."""
NEGLIGIBLE = 14
"""A sum ends where the log of the density has fallen by this much more than the log of the wanted tail."""
NEWTON_STEPS = 4
BISECTIONS = 14
"""The number of bisections. They find a distance to within 1%, enough to start Newton's method or to end a sum."""


@job_jit
def beta_ends(log_odds: Array, concentration: Array, tail: ArrayLike) -> tuple[Array, Array]:
    """The ends, in log-odds, of the Beta whose mean has these log-odds, and whose two parameters have this sum.

    Where the sum is not above 0, no Beta is so wide, and the interval is everything. Where it is not finite, the
    interval is the mean alone.
    """
    is_beta = (concentration > 0) & jnp.isfinite(concentration)
    total = jnp.where(is_beta, concentration, 1)[None]
    log_tail = jnp.log(tail).astype(log_odds.dtype)
    # The first axis is for the lower and the upper side. The lower side is the upper side of the mirrored Beta.
    mode = jnp.clip(jnp.stack([-log_odds, log_odds]), -MOST_LOG_ODDS, MOST_LOG_ODDS)
    far = _distance_at(mode, total, log_tail - NEGLIGIBLE)
    log_mass = _log_mass_between(mode, total, jnp.zeros_like(far), far)
    log_whole = jnp.logaddexp(log_mass, log_mass[::-1])

    # A very skewed Beta has less than the tail on one side of its mode. That end is then on the other side.
    is_across = log_mass < log_whole + log_tail
    mode, far, log_mass = (jnp.where(is_across, values[::-1], values) for values in (mode, far, log_mass))
    log_wanted = log_whole + jnp.where(is_across, jnp.log1p(-jnp.exp(log_tail)), log_tail)

    def newton_step(_: Array, distance: Array) -> Array:
        log_beyond = _log_mass_between(mode, total, distance, far)
        return distance + (log_beyond - log_wanted) * jnp.exp(log_beyond - _log_density(mode, total, distance))

    # A log-concave tail falls faster than its density. So this start is past the end, and no step overshoots.
    start = _distance_at(mode, total, log_wanted - log_mass)
    distance = lax.fori_loop(0, NEWTON_STEPS, newton_step, start)
    without_beta = jnp.where(jnp.isfinite(concentration), jnp.inf, 0)
    signed_distance = jnp.where(is_across, -distance, distance)
    below, above = jnp.where(is_beta[None], signed_distance, without_beta[None])
    is_everything = concentration <= 0
    return jnp.where(is_everything, -jnp.inf, log_odds - below), jnp.where(is_everything, jnp.inf, log_odds + above)


def concentration_of(log_odds: Array, variance: Array) -> Array:
    """The sum of a Beta's parameters, from the log-odds of its mean and their variance to first order."""
    magnitude = jnp.minimum(jnp.abs(log_odds), MOST_LOG_ODDS)
    return 1 / (variance * jax.nn.sigmoid(magnitude) * jax.nn.sigmoid(-magnitude)) - 1


def _log_density(mode: Array, total: Array, distance: Array) -> Array:
    """The log of the density at this distance above the mode, relative to that at the mode."""
    p = jax.nn.sigmoid(mode)
    q = jax.nn.sigmoid(-mode)
    plain = jnp.logaddexp(jax.nn.log_sigmoid(-mode) - p * distance, jax.nn.log_sigmoid(mode) + q * distance)
    # Near the mode those terms cancel, and their series takes over. Its coefficients are a Bernoulli's cumulants.
    t = jnp.minimum(distance, 0.1)
    series = p * q * t**2 * (1 / 2 + (q - p) * t / 6 + (1 - 6 * p * q) * t**2 / 24)
    return -total * jnp.where(distance < 0.1, series, plain)


def _log_mass_between(mode: Array, total: Array, start: Array, end: Array) -> Array:
    nodes, weights = (
        values.astype(mode.dtype).reshape(-1, *[1] * mode.ndim) for values in np.polynomial.legendre.leggauss(NODES)
    )
    half = (end - start) / 2
    density = jnp.exp(_log_density(mode[None], total[None], start[None] + half[None] * (nodes + 1)))
    return jnp.log(half * (weights * density).sum(0))


def _distance_at(mode: Array, total: Array, log_density: Array) -> Array:
    """A distance above the mode at which `_log_density` has just fallen below this value."""
    mode, total, log_density = lax.stop_gradient((mode, total, log_density))
    span = 80.0  # The log of the distance is sought from -span / 2 to span / 2.

    def halve(number: Array, log_distance: Array) -> Array:
        nearer = log_distance - span * 0.5 ** (number + 1).astype(mode.dtype)
        return jnp.where(_log_density(mode, total, jnp.exp(nearer)) < log_density, nearer, log_distance)

    return jnp.exp(lax.fori_loop(0, BISECTIONS, halve, jnp.full_like(mode, span / 2)))
