"""The bivariate binomial (eq. 19): of n rows, k have the parents' states, and m of those the child's."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, TooLargeError, check_count
from jaxbn.learning.counts import check_n
from jaxbn.numerics import binomial, safe
from jaxbn.numerics.binomial import draw_binomial
from jaxbn.numerics.chunks import chunk_size, split

MAX_TABLE_N = 8000
MAX_BINNED = 10**8


def _check_chances(r: ArrayLike, p: ArrayLike) -> None:
    for name, value in (("r", r), ("p", p)):
        host = safe.concrete(value)
        if host is not None and not ((host >= 0) & (host <= 1)).all():
            raise JaxbnError(f"The probability {name} must lie from 0 to 1, not {value!r}.")


def bivariate_binomial(r: ArrayLike, p: ArrayLike, n: int) -> Array:
    """The joint pmf `[k, m]`, where k ~ Binomial(n, p) and m ~ Binomial(k, r). Differentiable in r and p.

    >>> round(float(bivariate_binomial(0.7984, 0.05859, 2)[1, 1]), 4)
    0.0881
    """
    n = check_n(n)
    _check_chances(r, p)
    if n > MAX_TABLE_N:
        raise TooLargeError(
            f"The whole table is limited to n = {MAX_TABLE_N:,}; use bivariate_binomial_logpmf for chosen cells, "
            "or ratio_histogram for the distribution of m/k."
        )
    return _table(r, p, n)


@partial(jax.jit, static_argnames="n")
def _table(r: Array, p: Array, n: int) -> Array:
    k = jnp.arange(n + 1)
    return binomial.pmf(k, n, p)[:, None] * binomial.pmf(k[None], k[:, None], r)


def bivariate_binomial_logpmf(k: ArrayLike, m: ArrayLike, r: ArrayLike, p: ArrayLike, n: int) -> Array:
    """log P(k, m), for arguments that broadcast. Differentiable in r and p."""
    _check_chances(r, p)
    return _log_pmf(k, m, r, p, check_n(n))


@jax.jit
def _log_pmf(k: Array, m: Array, r: Array, p: Array, n: Array) -> Array:
    k, m, r, p = jnp.broadcast_arrays(k, m, r, p)
    return binomial.log_pmf(k, n, p) + binomial.log_pmf(m, k, r)


def sample_bivariate_binomial(
    key: Array, r: ArrayLike, p: ArrayLike, n: int, shape: Sequence[int] = ()
) -> tuple[Array, Array]:
    """Integer draws `k, m` of the given shape, with which r and p broadcast."""
    _check_chances(r, p)
    shape = np.broadcast_shapes(np.shape(r), np.shape(p), shape)
    first, second = jax.random.split(key)
    k = draw_binomial(first, jnp.full(shape, check_n(n), jnp.int32), p)
    return k, draw_binomial(second, k, r)


def window(n: Array, p: Array, points: int) -> tuple[Array, Array]:
    """`points` counts that span Binomial(n, p) to six standard deviations and more, and their masses.

    They are consecutive if that is enough. Otherwise they are evenly spaced, and stand for their neighbours.
    """
    n = jnp.asarray(n, jnp.int32)[..., None]
    chance = lax.stop_gradient(p)
    reach = 6 * jnp.sqrt(n * chance * (1 - chance)) + 8
    first = jnp.maximum(n * chance - reach, 0).astype(jnp.int32)
    last = jnp.minimum((n * chance + reach).astype(jnp.int32), n)
    step = (last - first) // points + 1
    counts = first + step * jnp.arange(points, dtype=jnp.int32).reshape(*[1] * (n.ndim - 1), -1)
    mass = binomial.pmf(counts, n, p)
    return counts, safe.divide(mass, mass.sum(-1, keepdims=True))


def ratio_histogram(r: ArrayLike, p: ArrayLike, n: int, bins: int) -> Array:
    """The distribution of m/k over equal bins on [0, 1] (eq. 23), `[..., bins]` for arrays r and p.

    Bins are closed on the left, the last on both sides. As in the paper, k = 0 counts as 0. Only the
    window that holds the mass is visited, a few of its rows at a time.
    """
    n = check_n(n)
    bins = check_count(bins, "bins")
    _check_chances(r, p)
    terms = math.prod(np.broadcast_shapes(np.shape(r), np.shape(p)))
    if n * terms > MAX_BINNED or n * bins >= 2**31:
        raise TooLargeError(
            f"Binning m/k is limited to N x terms of {MAX_BINNED:,} and N x bins below 2**31; "
            "use method='convolution' or 'simulation'."
        )
    r, p = jnp.broadcast_arrays(*(jnp.asarray(x, jnp.result_type(r, p, float)) for x in (r, p)))
    return _histograms(r.ravel(), p.ravel(), n, bins).reshape(*r.shape, bins)


@partial(jax.jit, static_argnames=("n", "bins"))
def _histograms(r: Array, p: Array, n: int, bins: int) -> Array:
    points = min(n + 1, 6 * math.isqrt(n) + 26)  # enough for `window` to miss no count
    size = chunk_size(points, points)

    def one(term: tuple[Array, Array]) -> Array:
        def part(chunk: tuple[Array, Array]) -> Array:
            k, weight = chunk
            m, mass = window(k, term[0], points)
            where = jnp.minimum(jnp.minimum(m, k[:, None]) * bins // jnp.maximum(k, 1)[:, None], bins - 1)
            each = jax.vmap(partial(jax.ops.segment_sum, num_segments=bins))(mass, where)
            return (weight[:, None] * each).sum(0)

        k, weight = window(jnp.int32(n), term[1], points)
        return lax.map(part, (split(jnp.minimum(k, n), size), split(weight, size))).sum(0)

    return lax.map(one, (r, p))
