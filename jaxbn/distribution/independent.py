"""The three methods that take the terms as independent (eq. 25)."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.distribution.bivariate import ratio_histogram, window
from jaxbn.distribution.result import SamplingDistribution, bin_of
from jaxbn.distribution.terms import OrderedTerms
from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.model.layout import strides_of
from jaxbn.numerics import random, safe
from jaxbn.numerics.chunks import chunk_size

MAX_COMBINATIONS = 2**27
SLICES = 128
"""Enumeration merges the combinations that fall in the same one of this many slices of a bin."""
GRID = 2**15
WINDOW = 128


def by_enumeration(terms: OrderedTerms, n: int, bins: int) -> SamplingDistribution:
    """Eqs. 26-28: every combination of the terms' bin centres."""
    if bins ** len(terms.labels) > MAX_COMBINATIONS:
        raise TooLargeError(
            f"Enumerating {len(terms.labels):,} terms in {bins} bins is past the limit of {MAX_COMBINATIONS:,} "
            f"combinations; use method={'convolution' if terms.classes == 2 else 'simulation'!r}."
        )
    values, masses = _enumerate(terms, ratio_histogram(terms.r, terms.p, n, bins))
    return SamplingDistribution("enumeration", values, masses, _zeros(terms, n)[2])


@jax.jit
def _enumerate(terms: OrderedTerms, matrix: Array) -> tuple[Array, Array]:
    rows, bins = matrix.shape
    total = bins**rows
    steps = np.array(strides_of([bins] * rows), np.int32)
    size = chunk_size(total, rows)

    def add(sums: Array, start: Array) -> tuple[Array, None]:
        number = start + jnp.arange(size, dtype=jnp.int32)
        chosen = jnp.stack([lax.rem(lax.div(number, step), np.int32(bins)) for step in steps])
        value = terms.posterior((chosen.astype(matrix.dtype) + 0.5) / bins)
        mass = jnp.where(number < total, jnp.take_along_axis(matrix, chosen, 1).prod(0), 0)
        part = jax.ops.segment_sum(jnp.stack([mass, mass * value], 1), bin_of(value, bins * SLICES), bins * SLICES)
        return sums + part, None

    starts = jnp.arange(0, total, size, dtype=jnp.int32)
    masses, moments = lax.scan(add, jnp.zeros((bins * SLICES, 2), matrix.dtype), starts)[0].T
    edges = jnp.arange(bins * SLICES + 1, dtype=matrix.dtype) / (bins * SLICES)
    return jnp.clip(safe.divide(moments, masses), edges[:-1], edges[1:] * (1 - 2e-6)), masses


def by_p_matrix(key: Array, terms: OrderedTerms, n: int, bins: int, draws: int) -> SamplingDistribution:
    """The paper's simulation: a bin centre drawn from each row of P."""
    values = _draw(key, terms, ratio_histogram(terms.r, terms.p, n, bins), draws)
    return SamplingDistribution("p_matrix", values, None, _zeros(terms, n)[2])


@partial(jax.jit, static_argnames="draws")
def _draw(key: Array, terms: OrderedTerms, matrix: Array, draws: int) -> Array:
    running = jnp.cumsum(matrix, 1)
    raw_key = random.raw_key_of(key)
    size = chunk_size(draws, len(matrix))

    def block(number: Array) -> Array:
        uniforms = random.uniform(raw_key, number, (len(matrix), size), matrix.dtype)
        chosen = jax.vmap(jnp.searchsorted)(running, uniforms * running[:, -1:])
        return terms.posterior((chosen.astype(matrix.dtype) + 0.5) / matrix.shape[1])

    return lax.map(block, jnp.arange(-(-draws // size))).ravel()[:draws]


@jax.jit
def _zeros(terms: OrderedTerms, n: Array) -> Array:
    """The chances that an unsmoothed estimate is 0, 1 and 0/0.

    A class is out if no row has it with the target's parents, or if one of its children's terms is 0. The
    class counts are multinomial, and the children independent of them. With more than two classes, the class
    counts are taken as independent too.
    """

    def never(chance: Array) -> Array:
        return jnp.exp(n * jnp.log1p(-chance))

    first = terms.classes - 1
    seen = terms.r * terms.p
    unseen = never(jnp.append(seen[:first], terms.p[first - 1] * (1 - terms.r[first - 1])))
    spoilt = -jnp.expm1(jnp.log1p(-never(seen[first:])).reshape(terms.classes, -1 if len(seen) > first else 0).sum(1))
    out = unseen + (1 - unseen) * spoilt
    if terms.classes > 2:
        return jnp.stack([out[0] - out.prod(), (1 - out[0]) * out[1:].prod(), out.prod()])
    neither = never(terms.p[0])
    both = neither + (unseen[0] - neither) * spoilt[1] + (unseen[1] - neither) * spoilt[0]
    both += jnp.maximum(1 - unseen.sum() + neither, 0) * spoilt.prod()
    return jnp.maximum(jnp.stack([out[0] - both, out[1] - both, both]), 0)


def by_convolution(terms: OrderedTerms, n: int, prior: float) -> SamplingDistribution:
    """The log-odds as a sum of unbinned independent terms, convolved by FFT."""
    if terms.classes != 2:
        raise JaxbnError(f"Convolution needs two classes, and the target has {terms.classes}; use method='simulation'.")
    return SamplingDistribution("convolution", *_convolve(terms, n, prior))


@jax.jit
def _convolve(terms: OrderedTerms, n: Array, prior: Array) -> tuple[Array, Array, Array]:
    dtype = terms.r.dtype
    children = len(terms.labels) // 2
    signs = np.repeat([0, 1, -1], [1, children, children])  # 0 marks the class term
    each = tuple(jnp.asarray(part, dtype) for part in (terms.r, terms.p, signs, terms.states))

    def atoms(term: tuple[Array, ...]) -> tuple[Array, Array]:
        """A term's share of the log-odds, given that it is finite."""
        r, p, sign, states = term
        k, weight = window(n, p, WINDOW)
        m, mass = window(k, r, WINDOW)
        m = m.astype(dtype)
        k = k.astype(dtype)[:, None]
        value = jnp.log((m + prior) / jnp.where(sign == 0, k - m + prior, k + states * prior))
        mass = jnp.where(jnp.isfinite(value) & (m <= k), weight[:, None] * mass, 0).ravel()
        value = jnp.where(mass > 0, value.ravel() * jnp.where(sign == 0, 1, sign), 0)
        return value, safe.divide(mass, mass.sum())

    def moments(term: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        value, mass = atoms(term)
        mean = (value * mass).sum()
        return mean, ((value - mean) ** 2 * mass).sum(), jnp.where(mass > 1e-9, jnp.abs(value - mean), 0).max()

    means, variances, reaches = lax.map(moments, each)
    step = jnp.maximum(2 * (7 * jnp.sqrt(variances.sum()) + reaches.max()) / GRID, 1e-12)

    def multiply(spectrum: Array, term: tuple[tuple[Array, ...], Array]) -> tuple[Array, None]:
        # Each atom is shared between its two neighbours on the grid, which keeps the mean.
        value, mass = atoms(term[0])
        position = (value - term[1]) / step
        below = jnp.floor(position).astype(jnp.int32)
        share = position - jnp.floor(position)
        grid = jnp.zeros(GRID, dtype).at[below % GRID].add(mass * (1 - share)).at[(below + 1) % GRID].add(mass * share)
        return spectrum * jnp.fft.rfft(grid), None

    spectrum = lax.scan(multiply, jnp.ones(GRID // 2 + 1, jnp.result_type(dtype, jnp.complex64)), (each, means))[0]
    masses = jnp.fft.fftshift(jnp.fft.irfft(spectrum))
    masses = jnp.where(masses > -2 * masses.min(), masses, 0)  # the negative values show the rounding noise
    values = jax.nn.sigmoid(means.sum() + step * (jnp.arange(GRID, dtype=dtype) - GRID // 2))
    ends = jnp.where(prior == 0, _zeros(terms, n), 0).astype(dtype)
    masses = safe.divide(masses, masses.sum()) * jnp.maximum(1 - ends.sum(), 0)
    return jnp.pad(values, 1, constant_values=(0, 1)), jnp.concatenate([ends[:1], masses, ends[1:2]]), ends[2]
