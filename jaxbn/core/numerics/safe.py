"""These logarithms and quotients keep exact zeros, and have finite gradients there.

Masking only a result with `where` would still let a NaN into its gradient. So they mask the argument as well.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from jaxtyping import Float

FloatArray = Float[Array, "..."]


def log(x: FloatArray) -> FloatArray:
    """Returns log(x). At 0 it is -inf, with a gradient of zero."""
    is_zero = x == 0
    return jnp.where(is_zero, -jnp.inf, jnp.log(jnp.where(is_zero, 1, x)))


def log1p(x: FloatArray) -> FloatArray:
    """Returns log(1 + x). At -1 it is -inf, with a gradient of zero."""
    is_minus_one = x == -1
    return jnp.where(is_minus_one, -jnp.inf, jnp.log1p(jnp.where(is_minus_one, 0, x)))


def divide(a: FloatArray, b: FloatArray, otherwise: FloatArray | float = 0.0) -> FloatArray:
    """Returns a / b, or `otherwise` where b is 0."""
    is_zero = b == 0
    return jnp.where(is_zero, otherwise, a / jnp.where(is_zero, 1, b))


def finite(x: FloatArray) -> FloatArray:
    """Returns `x`, with 0 in place of -inf."""
    return jnp.where(x == -jnp.inf, 0, x)


def peak(x: FloatArray, axis: int | tuple[int, ...] | None) -> FloatArray:
    """Returns the largest of `x`, to subtract before `exp`. It keeps the axis, is never -inf, and has no gradient."""
    return finite(jnp.max(jax.lax.stop_gradient(x), axis=axis, keepdims=True))


def logsumexp(x: FloatArray, axis: int | tuple[int, ...] | None) -> FloatArray:
    """Returns log(sum(exp(x))), with a gradient of zero where every term is -inf."""
    shift = peak(x, axis)
    return log(jnp.sum(jnp.exp(x - shift), axis=axis)) + jnp.squeeze(shift, axis)


def softmax(x: FloatArray, axis: int) -> FloatArray:
    """Returns exp(x), normalised. It is NaN where every term is -inf, which does not spoil other gradients."""
    weight = jnp.exp(x - peak(x, axis))
    return divide(weight, weight.sum(axis, keepdims=True), jnp.nan)


def log_softmax(x: FloatArray, axis: int) -> FloatArray:
    """Returns the logarithm of `softmax`, without its underflow."""
    x = x - peak(x, axis)
    log_total = jnp.expand_dims(logsumexp(x, axis), axis)
    impossible = jnp.isneginf(log_total)
    return jnp.where(impossible, jnp.nan, x - jnp.where(impossible, 0, log_total))


def log_odds(x: FloatArray, axis: int) -> FloatArray:
    """Returns each term of `x` less the logsumexp of the others. It is accurate however far one term leads."""
    if x.shape[axis] == 2:
        return x - jnp.flip(x, axis)
    x = x - peak(x, axis)
    # The sum of the others is the total less the term itself. That would cancel for a term that leads alone, so its
    # others are summed directly.
    leads_alone = (x == 0) & (jnp.sum(x == 0, axis, keepdims=True) == 1)
    behind_leader = jnp.expand_dims(logsumexp(jnp.where(leads_alone, -jnp.inf, x), axis), axis)
    total = jnp.sum(jnp.exp(x), axis, keepdims=True)
    return x - jnp.where(leads_alone, behind_leader, log(total - jnp.exp(x)))


def log_rising(a: FloatArray, n: FloatArray) -> FloatArray:
    """Returns log Γ(a + n) - log Γ(a), the log of the rising factorial."""
    # The two terms cancel for a large a. Above 20, Stirling's series to this order is as accurate as float32.
    by_stirling = (a - 0.5) * jnp.log1p(n / a) + n * (jnp.log(a + n) - 1) - n / (12 * a * (a + n))
    return jnp.where(a > 20, by_stirling, gammaln(a + n) - gammaln(a))
