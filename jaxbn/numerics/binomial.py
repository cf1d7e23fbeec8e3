"""The binomial distribution, accurate in float32 for millions of trials, where JAX's own is not."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbn.numerics import random, safe
from jaxbn.numerics.chunks import split


def excess(k: Array, n: Array, p: Array) -> Array:
    """k - n p, with the product split into exact parts so that the difference keeps its digits."""

    def halves(x: Array) -> tuple[Array, Array]:
        info = jnp.finfo(x.dtype)
        high = lax.reduce_precision(x, info.nexp, info.nmant // 2)
        return high, x - high

    (n_high, n_low) = halves(n)
    (p_high, p_low) = halves(p)
    return ((k - n_high * p_high) - n_high * p_low - n_low * p_high) - n_low * p_low


def _stirling_error(n: Array) -> Array:
    """log n! less Stirling's approximation, for n of 1 or more."""
    x = 1 / n
    square = x * x
    error = x * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))
    for k in range(1, 10 if n.dtype == jnp.float64 else 4):
        exact = math.lgamma(k + 1) - (k + 0.5) * math.log(k) + k - math.log(2 * math.pi) / 2
        error = jnp.where(n == k, exact, error)
    return error


def _deviance(x: Array, mean: Array, gap: Array) -> Array:
    """x log(x / mean) - gap, where gap is x - mean."""
    v = gap / (x + mean)
    series = jnp.zeros_like(v)
    for j in range(11 if x.dtype == jnp.float64 else 5, 0, -1):
        series = v * v * (series + 1 / (2 * j + 1))
    return jnp.where(jnp.abs(v) < 0.2, v * (gap + 2 * x * series), x * jnp.log(x / mean) - gap)


def _floats(k: Any, n: Any, p: Any) -> list[Array]:
    dtype = jnp.result_type(p, float)
    return jnp.broadcast_arrays(*(jnp.asarray(x).astype(dtype) for x in (k, n, p)))


def log_pmf(k: Any, n: Any, p: Any) -> Array:
    """log P(k of n), by the saddle-point form of Loader (2000). Differentiable in `p`."""
    return _log_pmf(*_floats(k, n, p))


def pmf(k: Any, n: Any, p: Any) -> Array:
    """P(k of n). Differentiable in `p`, at 0 and 1 too."""
    return _pmf(*_floats(k, n, p))


@jax.custom_jvp
def _log_pmf(k: Array, n: Array, p: Array) -> Array:
    rest = n - k
    gap = excess(k, n, p)
    inside = _stirling_error(n) - _stirling_error(k) - _stirling_error(rest)
    inside += jnp.log(n / (2 * math.pi * k * rest)) / 2
    inside -= _deviance(k, n * p, gap) + _deviance(rest, n * (1 - p), -gap)
    value = jnp.where(k == 0, n * jnp.log1p(-p), jnp.where(rest == 0, n * jnp.log(p), inside))
    return jnp.where((k < 0) | (rest < 0), -jnp.inf, jnp.where(n == 0, 0, value))


@_log_pmf.defjvp
def _log_pmf_slope(values: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    k, n, p = values
    value = _log_pmf(k, n, p)
    slope = safe.divide(excess(k, n, p), p * (1 - p), n * (2 * p - 1))
    return value, jnp.where(value == -jnp.inf, 0, slope) * tangents[2]


@jax.custom_jvp
def _pmf(k: Array, n: Array, p: Array) -> Array:
    return jnp.exp(_log_pmf(k, n, p))


@_pmf.defjvp
def _pmf_slope(values: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    k, n, p = values
    value = _pmf(k, n, p)
    distance = jnp.where(p == 0, k, n - k)
    at_end = n * (2 * p - 1) * jnp.where(distance == 0, 1, jnp.where(distance == 1, -1, 0))
    return value, safe.divide(value * excess(k, n, p), p * (1 - p), at_end) * tangents[2]


def sample(raw_key: Array, n: Array, p: Array, q: Array) -> Array:
    """Integer draws of `n` trials at chance `p`. `q` is 1 - p, given apart so that it keeps its digits.

    The arguments have one shape. Rounds repeat until the whole array is done, so keep it to a few thousand.
    """
    flipped = q < p
    rarer = jnp.maximum(jnp.minimum(p, q), 0)
    small = n * rarer < 10
    k = jnp.where(small, _invert(raw_key, jnp.where(small, n, 0), rarer), _reject(raw_key, n, rarer, small))
    return jnp.where(flipped, n - k, k)


@jax.jit
def draw_binomial(key: Array, n: Array, p: Array) -> Array:
    """Draws in the shape of `n`, of any size."""
    p = jnp.broadcast_to(p, n.shape).astype(jnp.result_type(p, float))
    size = max(1, min(n.size, 4096))
    raw_key = random.raw_key_of(key)
    trials = split(n.ravel(), size)
    chances = split(p.ravel(), size)

    def block(step: tuple[Array, Array, Array]) -> Array:
        return sample(random.derive(raw_key, step[0]), step[1], step[2], 1 - step[2])

    return lax.map(block, (jnp.arange(len(trials)), trials, chances)).ravel()[: n.size].reshape(n.shape)


def _invert(raw_key: Array, n: Array, p: Array) -> Array:
    """Inversion of the upper tail, whose small values the uniform draws resolve best."""
    trials = n.astype(p.dtype)
    u = random.uniform(raw_key, 0, n.shape, p.dtype)
    log_none = trials * jnp.log1p(-p)
    odds = p / (1 - p)
    any_at_all = -jnp.expm1(log_none)
    negligible = any_at_all * jnp.finfo(p.dtype).eps

    def step(state: Any) -> Any:
        j, going, k, mass, tail = state
        mass = mass * odds * (trials - j) / (j + 1)
        tail = tail - mass
        return j + 1, going & (u < tail) & (mass > negligible) & (j + 1 < trials), k + going, mass, tail

    start = jnp.zeros((), p.dtype), u < any_at_all, jnp.zeros_like(n), jnp.exp(log_none), any_at_all
    return lax.while_loop(lambda state: state[1].any(), step, start)[2]


def _reject(raw_key: Array, n: Array, p: Array, skip: Array) -> Array:
    """Transformed rejection (Hörmann 1993), in whole steps from the mode, against the exact pmf."""
    trials = n.astype(p.dtype)
    mode = jnp.floor((trials + 1) * p)
    centre = 0.5 - excess(mode, trials, p)
    at_mode = _log_pmf(mode, trials, p)
    spread = jnp.sqrt(trials * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p
    scale = (2.83 + 5.1 / b) * spread

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        turn, k = state
        u = random.uniform(raw_key, turn, n.shape, p.dtype) - 0.5
        v = random.uniform(raw_key, turn + 1, n.shape, p.dtype)
        edge = 0.5 - jnp.abs(u)
        steps = jnp.floor((2 * a / edge + b) * u + centre)
        fits = jnp.log(v * scale / (a / edge**2 + b)) <= _log_pmf(mode + steps, trials, p) - at_mode
        return turn + 2, jnp.where((k < 0) & fits, mode.astype(n.dtype) + steps.astype(n.dtype), k)

    start = jnp.uint32(1), jnp.where(skip, 0, jnp.full_like(n, -1))
    return lax.while_loop(lambda state: (state[0] < 500) & (state[1] < 0).any(), propose, start)[1]
