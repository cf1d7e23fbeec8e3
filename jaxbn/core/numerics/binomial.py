"""The binomial distribution, accurate in float32 for millions of trials, where JAX's own is not.

Throughout, `k` is the number of successes in `n` trials, each of which succeeds with probability `p`.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbn.core.numerics import hardware, random, safe
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.random import Floats

Ints = Int[Array, "*shape"]


def log_pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike) -> Floats:
    """Returns log P(k of n), by the saddle-point form of Loader (2000). It is differentiable in `p`."""
    return _log_pmf(*_broadcast_floats(k, n, p))


def pmf(k: ArrayLike, n: ArrayLike, p: ArrayLike) -> Floats:
    """Returns P(k of n). It is differentiable in `p`, at 0 and 1 too."""
    return _pmf(*_broadcast_floats(k, n, p))


def _broadcast_floats(k: ArrayLike, n: ArrayLike, p: ArrayLike) -> list[Floats]:
    dtype = jnp.result_type(p, float)
    return jnp.broadcast_arrays(*(jnp.asarray(x).astype(dtype) for x in (k, n, p)))


def _excess(k: Floats, n: Floats, p: Floats) -> Floats:
    """Returns k - n p, without the rounding error of the product, which could swamp the difference.

    Each factor is cut into the high and the low half of its digits, so that the partial products lose next to none.
    """
    info = jnp.finfo(p.dtype)
    n_high = lax.reduce_precision(n, info.nexp, info.nmant // 2)
    n_low = n - n_high
    p_high = lax.reduce_precision(p, info.nexp, info.nmant // 2)
    p_low = p - p_high
    return ((k - n_high * p_high) - n_high * p_low - n_low * p_high) - n_low * p_low


def _stirling_error(n: Floats) -> Floats:
    """Returns log n! less Stirling's approximation to it, for n of 1 or more."""
    x = 1 / n
    square = x * x
    error = x * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188))))
    # That series is asymptotic, so the smallest n get exact values. The finer the floats, the more n need them.
    for k in range(1, 10 if n.dtype == jnp.float64 else 4):
        exact = math.lgamma(k + 1) - (k + 0.5) * math.log(k) + k - math.log(2 * math.pi) / 2
        error = jnp.where(n == k, exact, error)
    return error


def _deviance(x: Floats, mean: Floats, gap: Floats) -> Floats:
    """Returns x log(x / mean) - gap, where `gap` is an accurate x - mean."""
    # The two terms cancel near the mean, so a series in v takes over there. Below |v| = 0.2, each of its terms is under
    # 1/25 of the one before, so a few terms reach the precision of the floats.
    v = gap / (x + mean)
    series = jnp.zeros_like(v)
    for j in range(11 if x.dtype == jnp.float64 else 5, 0, -1):
        series = v * v * (series + 1 / (2 * j + 1))
    return jnp.where(jnp.abs(v) < 0.2, v * (gap + 2 * x * series), x * jnp.log(x / mean) - gap)


@jax.custom_jvp
def _log_pmf(k: Floats, n: Floats, p: Floats) -> Floats:
    failures = n - k
    gap = _excess(k, n, p)
    # The saddle-point form holds for 0 < k < n. At the two ends, the probability is a plain power.
    interior = _stirling_error(n) - _stirling_error(k) - _stirling_error(failures)
    interior += jnp.log(n / (2 * math.pi * k * failures)) / 2
    interior -= _deviance(k, n * p, gap) + _deviance(failures, n * (1 - p), -gap)
    value = jnp.where(k == 0, n * jnp.log1p(-p), jnp.where(failures == 0, n * jnp.log(p), interior))
    is_impossible = (k < 0) | (failures < 0)
    return jnp.where(is_impossible, -jnp.inf, jnp.where(n == 0, 0, value))


@_log_pmf.defjvp
def _log_pmf_jvp(primals: tuple[Floats, ...], tangents: tuple[Floats, ...]) -> tuple[Floats, Floats]:
    """The slope in p is (k - n p) / (p (1 - p)). At p = 0 it is -n, and at p = 1 it is n. Counts have no slope."""
    k, n, p = primals
    value = _log_pmf(k, n, p)
    slope = safe.divide(_excess(k, n, p), p * (1 - p), n * (2 * p - 1))
    return value, jnp.where(value == -jnp.inf, 0, slope) * tangents[-1]


@jax.custom_jvp
def _pmf(k: Floats, n: Floats, p: Floats) -> Floats:
    return jnp.exp(_log_pmf(k, n, p))


@_pmf.defjvp
def _pmf_jvp(primals: tuple[Floats, ...], tangents: tuple[Floats, ...]) -> tuple[Floats, Floats]:
    k, n, p = primals
    value = _pmf(k, n, p)
    # At p = 0 or 1, one count is certain. As p moves inward, mass flows at the rate n from that count to its neighbour.
    from_certain = jnp.where(p == 0, k, n - k)
    slope_at_end = n * (2 * p - 1) * jnp.where(from_certain == 0, 1, jnp.where(from_certain == 1, -1, 0))
    return value, safe.divide(value * _excess(k, n, p), p * (1 - p), slope_at_end) * tangents[-1]


@kept_jit
def draw_binomial(key: PRNGKeyArray, n: Ints, p: Float[Array, "..."]) -> Ints:
    """Returns draws in the shape of `n`, which may be of any size. `p` is broadcast to it."""
    p = jnp.broadcast_to(p, n.shape).astype(jnp.result_type(p, float))

    def draw_block(raw_key: random.RawKey, number: Array, n: Ints, p: Floats) -> Ints:
        return sample(random.derive(raw_key, number), n, p, 1 - p)

    return random.in_blocks(draw_block, random.raw_key_of(key), n, p, size=4096)


def sample(raw_key: random.RawKey, n: Ints, p: Floats, q: Floats) -> Ints:
    """Returns a draw for each `n` and `p`. `q` is 1 - p, which is given apart so that it keeps its digits.

    The arguments have one shape. Rounds repeat until the whole array is done, so keep it to a few thousand.
    """
    # The rarer of success and failure is the one that is counted.
    counts_failures = q < p
    rarer = jnp.maximum(jnp.minimum(p, q), 0)
    # The rejection method needs a mean of 10 or more. Below that, inversion takes only a few rounds.
    small_mean = n.astype(rarer.dtype) * rarer < 10
    invert = partial(_by_inversion, raw_key, jnp.where(small_mean, n, 0), rarer)
    reject = partial(_by_rejection, raw_key, n, rarer, skip=small_mean)

    def if_any(needed: Bool[Array, "*shape"], method: Callable[[], Ints]) -> Ints:
        """A CPU skips a method that no draw needs. An accelerator would lose more by waiting for the host to decide."""
        return hardware.skip_unless(needed.any(), method, lambda: jnp.zeros_like(n))

    k = jnp.where(small_mean, if_any(small_mean, invert), if_any(~small_mean, reject))
    return jnp.where(counts_failures, n - k, k)


def _by_inversion(raw_key: random.RawKey, n: Ints, p: Floats) -> Ints:
    """Draws by inverting the upper tail, whose small values the uniform draws resolve best.

    The draw is the number of j for which u < P(K > j). The mean must be below 10.
    """
    trials = n.astype(p.dtype)
    u = random.uniform(raw_key, 0, n.shape, p.dtype)
    log_p_zero = trials * jnp.log1p(-p)
    odds = p / (1 - p)
    p_positive = -jnp.expm1(log_p_zero)
    negligible = p_positive * jnp.finfo(p.dtype).eps  # A smaller mass no longer changes the tail.

    k = (u < p_positive).astype(n.dtype)
    mass = jnp.exp(log_p_zero)
    tail = p_positive
    # Every mass beyond these counts is negligible. The loop is unrolled, so that it becomes one pass over the array.
    for j in range(1, 48 if p.dtype == jnp.float64 else 32):
        mass = mass * (odds * (trials - (j - 1)) * (1 / j))
        tail = tail - mass
        k += ((u < tail) & (mass > negligible)).astype(k.dtype)
    return jnp.minimum(k, n)


def _by_rejection(raw_key: random.RawKey, n: Ints, p: Floats, skip: Bool[Array, "*shape"]) -> Ints:
    """Draws by the transformed rejection of Hörmann (1993), whose fitted constants and letters these are.

    Proposals are whole steps from the mode, which float32 holds exactly, and they are tested against the exact pmf.
    """

    def propose(stream: Array, places: Array, trials: Floats, p: Floats) -> Ints:
        mode = jnp.floor((trials + 1) * p)
        centre = 0.5 - _excess(mode, trials, p)
        deviation = jnp.sqrt(trials * p * (1 - p))
        b = 1.15 + 2.53 * deviation
        a = -0.0873 + 0.0248 * b + 0.01 * p
        alpha = (2.83 + 5.1 / b) * deviation
        # Hörmann scales the hat by the mode's probability. Stirling's bound on that is cheaper, and nearly as tight.
        peak = lax.rsqrt(2 * math.pi * mode * (1 - mode / trials))
        u, v = random.uniform_at(raw_key, stream, places, p.dtype)
        u -= 0.5
        to_edge = 0.5 - jnp.abs(u)
        # This ends in a division, whose result XLA keeps. Otherwise it would draw u again for each term of the pmf.
        steps = jnp.floor((2 * a * u + (b * u + centre) * to_edge) / to_edge)
        height = v * peak * alpha / (a / to_edge**2 + b)
        accepted = _is_below_pmf(height, mode + steps, trials, p)
        return jnp.where(accepted, mode.astype(n.dtype) + steps.astype(n.dtype), -1)

    # The limit of 250 rounds only ends the loop where nothing can be accepted, as with a p of NaN.
    pending = jnp.where(skip, 0, jnp.full_like(n, -1))
    return random.until_accepted(propose, pending, (n.astype(p.dtype), p), streams=500)


def _is_below_pmf(height: Floats, k: Floats, n: Floats, p: Floats) -> Bool[Array, "*shape"]:
    """Says whether the height is below P(k of n), for 0 < p < 1, with fewer logarithms than `_log_pmf` takes.

    With one more success and one more failure, the saddle-point form holds at k = 0 and k = n too, and

        P(k of n) = P(k + 1 of n + 2) (k + 1) (n - k + 1) / ((n + 1) (n + 2) p (1 - p)).
    """
    successes = k + 1
    failures = n - k + 1
    trials = n + 2
    gap = _excess(k, n, p) + (1 - 2 * p)
    exponent = _stirling_error(trials) - _stirling_error(successes) - _stirling_error(failures)
    exponent -= _deviance(successes, trials * p, gap) + _deviance(failures, trials * (1 - p), -gap)
    scaled_pmf = jnp.exp(exponent) * jnp.sqrt(successes * failures * trials * (1 / (2 * math.pi)))
    return (k >= 0) & (k <= n) & (height * ((n + 1) * trials * p * (1 - p)) < scaled_pmf)
