"""The bivariate binomial (eq. 19): of n rows, k have the parents' states, and m of those the child's.

The ratio m/k is the estimate of one table cell, so this gives that estimate's distribution.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.learning.counts import check_n
from jaxbn.core.numerics import binomial, safe, tracing
from jaxbn.core.numerics.chunks import chunk_size, split
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.errors import JaxbnError, TooLargeError, check_count

MAX_TABLE_N = 8000
"""The largest n for the whole table. It has (n + 1)**2 entries, which then take 256 MB in float32."""
MAX_BINNED = 10**8
"""This limits n times the terms, and so the time: binning one term visits about 36 n pairs of k and m."""


def check_probabilities(what: str, values: ArrayLike) -> None:
    """Raises unless the values lie from 0 to 1. Traced values pass."""
    if tracing.fails_check(values, lambda value: (value >= 0) & (value <= 1)):
        raise JaxbnError(f"{what} must lie from 0 to 1, not {values!r}.")


def _check_r_and_p(r: ArrayLike, p: ArrayLike) -> None:
    check_probabilities("The probability r", r)
    check_probabilities("The probability p", p)


def bivariate_binomial(r: Float[ArrayLike, ""], p: Float[ArrayLike, ""], n: int) -> Float[Array, "n+1 n+1"]:
    r"""Computes the joint distribution of the two counts behind one cell's estimate.

    $$P(k, m) = \binom{n}{k} p^k (1 - p)^{n - k} \binom{k}{m} r^m (1 - r)^{k - m}$$

    where $k$ of the $n$ rows have the parents' states, and $m$ of those have the child's. It is differentiable in
    `r` and `p`.

    Args:
        r: The probability of the child's state, given the parents' states.
        p: The probability of the parents' states.
        n: The number of rows.

    Returns:
        The probabilities, indexed `[k, m]`.

    Raises:
        JaxbnError: If `r` or `p` is not a probability.
        TooLargeError: If `n` is above 8,000.

    Examples:
        >>> import jaxbn
        >>> round(float(jaxbn.bivariate_binomial(0.7984, 0.05859, 2)[1, 1]), 4)
        0.0881

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eq. 19.
    """
    n = check_n(n)
    _check_r_and_p(r, p)
    if n > MAX_TABLE_N:
        raise TooLargeError(
            f"The whole table is limited to n = {MAX_TABLE_N:,}; use bivariate_binomial_logpmf for chosen cells, "
            "or ratio_histogram for the distribution of m/k."
        )
    return _table(r, p, n)


@partial(kept_jit, static_argnames="n")
def _table(r: Float[Array, ""], p: Float[Array, ""], n: int) -> Float[Array, "n+1 n+1"]:
    counts = jnp.arange(n + 1)
    return binomial.pmf(counts, n, p)[:, None] * binomial.pmf(counts[None], counts[:, None], r)


def bivariate_binomial_logpmf(k: ArrayLike, m: ArrayLike, r: ArrayLike, p: ArrayLike, n: int) -> Float[Array, "..."]:
    """Computes log P(k, m) under `bivariate_binomial`, for chosen cells only. It is differentiable in `r` and `p`.

    Args:
        k: The number of rows with the parents' states.
        m: The number of those with the child's state.
        r: The probability of the child's state, given the parents' states.
        p: The probability of the parents' states.
        n: The number of rows.

    Returns:
        The log probabilities, in the shape to which `k`, `m`, `r` and `p` broadcast.

    Raises:
        JaxbnError: If `r` or `p` is not a probability.

    Examples:
        >>> import jaxbn
        >>> round(float(jaxbn.bivariate_binomial_logpmf(k=1, m=1, r=0.5, p=0.5, n=2)), 3)  # log(1/4)
        -1.386

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eq. 19.
    """
    _check_r_and_p(r, p)
    return _log_pmf(k, m, r, p, check_n(n))


@kept_jit
def _log_pmf(k: Array, m: Array, r: Array, p: Array, n: Int[Array, ""]) -> Float[Array, "..."]:
    k, m, r, p = jnp.broadcast_arrays(k, m, r, p)
    return binomial.log_pmf(k, n, p) + binomial.log_pmf(m, k, r)


def sample_bivariate_binomial(
    key: PRNGKeyArray, r: Float[ArrayLike, "..."], p: Float[ArrayLike, "..."], n: int, shape: Sequence[int] = ()
) -> tuple[Int[Array, "..."], Int[Array, "..."]]:
    """Draws from `bivariate_binomial`: k from Binomial(n, p), and then m from Binomial(k, r).

    Args:
        key: A JAX random key.
        r: The probability of the child's state, given the parents' states.
        p: The probability of the parents' states.
        n: The number of rows.
        shape: The shape of the draws, with which `r` and `p` broadcast.

    Returns:
        The integer arrays `k` and `m`.

    Raises:
        JaxbnError: If `r` or `p` is not a probability.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> k, m = jaxbn.sample_bivariate_binomial(jax.random.key(0), r=0.8, p=0.3, n=100, shape=(1000,))
        >>> round(float(k.mean())), round(float(m.mean()))
        (30, 24)
    """
    _check_r_and_p(r, p)
    shape = np.broadcast_shapes(np.shape(r), np.shape(p), shape)
    k_key, m_key = jax.random.split(key)
    k = binomial.draw_binomial(k_key, jnp.full(shape, check_n(n), jnp.int32), p)
    return k, binomial.draw_binomial(m_key, k, r)


def window(n: Int[ArrayLike, "..."], p: Array, points: int) -> tuple[Int[Array, "... points"], Array]:
    """Returns `points` counts that span Binomial(n, p) to six standard deviations and more, and their masses.

    They are consecutive if that is enough. Otherwise they are evenly spaced, and stand for their neighbours.
    """
    n = jnp.asarray(n, jnp.int32)[..., None]
    fixed_p = lax.stop_gradient(p)
    mean = n.astype(fixed_p.dtype) * fixed_p
    reach = 6 * jnp.sqrt(mean * (1 - fixed_p)) + 8  # The 8 covers the long tail of a small mean.
    first = jnp.maximum(mean - reach, 0).astype(jnp.int32)
    last = jnp.minimum((mean + reach).astype(jnp.int32), n)
    step = (last - first) // points + 1
    counts = first + step * jnp.arange(points, dtype=jnp.int32).reshape(*[1] * (n.ndim - 1), -1)
    mass = binomial.pmf(counts, n, p)
    return counts, safe.divide(mass, mass.sum(-1, keepdims=True))


def ratio_histogram(r: ArrayLike, p: ArrayLike, n: int, bins: int) -> Float[Array, "... bins"]:
    """Computes the distribution of a cell's estimate m/k under `bivariate_binomial`, over equal bins on [0, 1].

    Bins are closed on the left, the last on both sides. As in the paper, k = 0 counts as an estimate of 0. Only the
    window of counts that holds the mass is visited, a few of its rows at a time.

    Args:
        r: The probability of the child's state, given the parents' states: a number or an array.
        p: The probability of the parents' states, which broadcasts with `r`.
        n: The number of rows.
        bins: The number of bins.

    Returns:
        Each bin's probability, along a last axis after those of `r` and `p`.

    Raises:
        JaxbnError: If `r` or `p` is not a probability.
        TooLargeError: If `n` times the number of histograms is above 10**8, or `n` times `bins` reaches 2**31.

    Examples:
        >>> import jaxbn
        >>> [round(mass, 2) for mass in jaxbn.ratio_histogram(r=0.5, p=0.27, n=100, bins=3).tolist()]
        [0.04, 0.91, 0.05]

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eq. 23.
    """
    n = check_n(n)
    bins = check_count(bins, "bins")
    _check_r_and_p(r, p)
    terms = math.prod(np.broadcast_shapes(np.shape(r), np.shape(p)))
    if n * terms > MAX_BINNED or n * bins >= 2**31:
        raise TooLargeError(
            f"Binning m/k is limited to N x terms of {MAX_BINNED:,} and N x bins below 2**31; "
            "use method='convolution' or 'simulation'."
        )
    dtype = jnp.result_type(r, p, float)
    r, p = jnp.broadcast_arrays(jnp.asarray(r, dtype), jnp.asarray(p, dtype))
    return _histograms(r.ravel(), p.ravel(), n, bins).reshape(*r.shape, bins)


@partial(job_jit, static_argnames=("n", "bins"))
def _histograms(r: Float[Array, "terms"], p: Float[Array, "terms"], n: int, bins: int) -> Float[Array, "terms bins"]:
    points = min(n + 1, 6 * math.isqrt(n) + 26)  # This is enough for `window` to miss no count.
    size = chunk_size(points, points)

    def of_term(term: tuple[Array, Array]) -> Float[Array, "bins"]:
        r, p = term

        def of_chunk(chunk: tuple[Array, Array]) -> Float[Array, "bins"]:
            k, k_mass = chunk
            m, m_mass = window(k, r, points)
            # Dividing integers puts a ratio that lies exactly on an edge in the right bin.
            ratio_bin = jnp.minimum(jnp.minimum(m, k[:, None]) * bins // jnp.maximum(k, 1)[:, None], bins - 1)
            given_k = jax.vmap(partial(jax.ops.segment_sum, num_segments=bins))(m_mass, ratio_bin)
            return (k_mass[:, None] * given_k).sum(0)

        k, k_mass = window(jnp.int32(n), p, points)
        return lax.map(of_chunk, (split(jnp.minimum(k, n), size), split(k_mass, size))).sum(0)

    return lax.map(of_term, (r, p))
