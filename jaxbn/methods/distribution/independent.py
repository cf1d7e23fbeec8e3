"""The three methods that take the terms' estimates as independent (eq. 25).

Enumeration and `p_matrix` are the paper's, and work from the binned terms of the P matrix. Convolution needs no bins.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.core.model.layout import strides_of
from jaxbn.core.numerics import random, safe
from jaxbn.core.numerics.chunks import chunk_size, split
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.methods.distribution.bivariate import ratio_histogram, window
from jaxbn.methods.distribution.result import ROUNDING, SamplingDistribution, bin_of
from jaxbn.methods.distribution.splitting import VALUES_PER_SPLIT
from jaxbn.methods.distribution.terms import OrderedTerms

MAX_COMBINATIONS = 2**27
"""Enumeration visits bins**terms combinations, so this bounds its time. It admits five terms in 40 bins."""
SLICES = 128
"""Enumeration merges the combinations that fall in the same one of this many slices of a bin, to bound its memory."""
GRID = 2**15
"""The number of points on convolution's grid of log-odds. More would be finer, but each term costs an FFT this long."""
WINDOW = 128
"""The number of values that stand for a count's distribution in convolution. A term costs the square of this number,
whatever N is."""


def work_of(method: str, terms: OrderedTerms, n: int, bins: int, draws: int) -> int:
    """About how much work one of these methods is. A binomial probability costs about as much as a draw."""
    if method == "convolution":
        return len(terms.labels) * VALUES_PER_SPLIT * (WINDOW**2 + GRID)
    combinations = draws if method == "p_matrix" else bins ** len(terms.labels)
    return len(terms.labels) * (VALUES_PER_SPLIT * 36 * n + combinations)  # See `MAX_BINNED` for the 36.


def by_enumeration(terms: OrderedTerms, n: int, bins: int) -> SamplingDistribution:
    """Visits every combination of the terms' bin centres, as in eqs. 26-28."""
    if bins ** len(terms.labels) > MAX_COMBINATIONS:
        raise TooLargeError(
            f"Enumerating {len(terms.labels):,} terms in {bins} bins is past the limit of {MAX_COMBINATIONS:,} "
            f"combinations; use method={'convolution' if terms.classes == 2 else 'simulation'!r}."
        )
    values, masses = _enumerate(terms, ratio_histogram(terms.r, terms.p, n, bins))
    return SamplingDistribution("enumeration", values, masses, undefined=_degenerate_chances(terms, n)[-1])


@job_jit
def _enumerate(terms: OrderedTerms, p_matrix: Float[Array, "terms bins"]) -> tuple[Array, Array]:
    """Returns the mean estimate and the mass of the combinations in each slice of [0, 1]."""
    n_terms, bins = p_matrix.shape
    combinations = bins**n_terms
    slices = bins * SLICES
    strides = np.array(strides_of([bins] * n_terms), np.int32)
    size = chunk_size(combinations, n_terms)

    def add_chunk(sums: Float[Array, "slices 2"], start: Int[Array, ""]) -> tuple[Array, None]:
        # The digits of a combination's number, in base `bins`, are the bins of its terms.
        number = start + jnp.arange(size, dtype=jnp.int32)
        chosen = jnp.stack([lax.rem(lax.div(number, stride), np.int32(bins)) for stride in strides])
        value = terms.posterior((chosen.astype(p_matrix.dtype) + 0.5) / bins)
        mass = jnp.where(number < combinations, jnp.take_along_axis(p_matrix, chosen, 1).prod(0), 0)
        return sums + jax.ops.segment_sum(jnp.stack([mass, mass * value], 1), bin_of(value, slices), slices), None

    starts = jnp.arange(0, combinations, size, dtype=jnp.int32)
    masses, moments = lax.scan(add_chunk, jnp.zeros((slices, 2), p_matrix.dtype), starts)[0].T
    edges = jnp.arange(slices + 1, dtype=p_matrix.dtype) / slices
    # A quotient's gradient squares its divisor, which would underflow for the least masses.
    divisors = jnp.where(masses**2 > jnp.finfo(masses.dtype).tiny, masses, lax.stop_gradient(masses))
    # Each mean is kept far enough below its slice's upper edge that `bin_of` leaves it in that slice.
    return jnp.clip(safe.divide(moments, divisors), edges[:-1], edges[1:] * (1 - 2 * ROUNDING)), masses


def by_p_matrix(key: PRNGKeyArray, terms: OrderedTerms, n: int, bins: int, draws: int) -> SamplingDistribution:
    """Simulates as the paper does, by drawing a bin centre from each row of the P matrix."""
    values = _draw(key, terms, ratio_histogram(terms.r, terms.p, n, bins), draws)
    return SamplingDistribution("p_matrix", values, masses=None, undefined=_degenerate_chances(terms, n)[-1])


@partial(job_jit, static_argnames="draws")
def _draw(key: Array, terms: OrderedTerms, p_matrix: Float[Array, "terms bins"], draws: int) -> Float[Array, "draws"]:
    n_terms, bins = p_matrix.shape
    cumulative = jnp.cumsum(p_matrix, 1)
    raw_key = random.raw_key_of(key)
    size = chunk_size(draws, n_terms)

    def draw_chunk(number: Int[Array, ""]) -> Float[Array, "size"]:
        uniforms = random.uniform(raw_key, number, (n_terms, size), p_matrix.dtype)
        chosen = jax.vmap(jnp.searchsorted)(cumulative, uniforms * cumulative[:, -1:])
        return terms.posterior((chosen.astype(p_matrix.dtype) + 0.5) / bins)

    return lax.map(draw_chunk, jnp.arange(-(-draws // size))).ravel()[:draws]


@job_jit
def _degenerate_chances(terms: OrderedTerms, n: Int[Array, ""]) -> Float[Array, "3"]:
    """Returns the chances that an unsmoothed estimate is 0, 1 and 0/0.

    A class is ruled out if no row has it with the target's parents, or if one of its children's terms is 0. The
    class counts are multinomial, and the children independent of them. With more than two classes, the class
    counts are taken as independent too.
    """

    def in_no_row(chance: Array) -> Array:
        return jnp.exp(n * safe.log1p(-chance))

    class_terms = terms.classes - 1
    joint = terms.r * terms.p
    last_class = terms.p[class_terms - 1] * (1 - terms.r[class_terms - 1])
    class_unseen = in_no_row(jnp.append(joint[:class_terms], last_class))
    log_child_seen = safe.log1p(-in_no_row(joint[class_terms:]))
    child_unseen = -jnp.expm1(log_child_seen.reshape(terms.classes, len(log_child_seen) // terms.classes).sum(1))
    ruled_out = class_unseen + (1 - class_unseen) * child_unseen
    if terms.classes > 2:
        all_out = ruled_out.prod()
        return jnp.stack([ruled_out[0] - all_out, (1 - ruled_out[0]) * ruled_out[1:].prod(), all_out])
    # Both are ruled out if neither class is seen, or if each class that is seen has a child that is not.
    neither = in_no_row(terms.p[0])
    all_out = neither + (class_unseen[0] - neither) * child_unseen[1] + (class_unseen[1] - neither) * child_unseen[0]
    all_out += jnp.maximum(1 - class_unseen.sum() + neither, 0) * child_unseen.prod()
    return jnp.maximum(jnp.stack([ruled_out[0] - all_out, ruled_out[1] - all_out, all_out]), 0)


def by_convolution(terms: OrderedTerms, n: int, prior: float) -> SamplingDistribution:
    """Takes the log-odds as a sum of unbinned independent terms, and convolves them by FFT."""
    if terms.classes != 2:
        raise JaxbnError(f"Convolution needs two classes, and the target has {terms.classes}; use method='simulation'.")
    return SamplingDistribution("convolution", *_convolve(terms, n, prior))


@job_jit
def _convolve(terms: OrderedTerms, n: Int[Array, ""], prior: Float[Array, ""]) -> tuple[Array, Array, Array]:
    """Returns the values, which are 0, the grid and 1; their masses; and the chance of 0/0."""
    dtype = terms.r.dtype
    children = len(terms.labels) // 2
    # A child's term adds to the log-odds or takes from it, by the class that it is given. 0 marks the class term.
    signs = np.repeat([0, 1, -1], [1, children, children])
    # One term is too little work for a step, so each step takes a chunk of them. The last chunk is padded.
    size = chunk_size(len(signs), GRID)
    chunks = tuple(split(jnp.asarray(column, dtype), size) for column in (terms.r, terms.p, signs, terms.states))
    is_term = split(jnp.ones(len(signs), bool), size)

    def atoms(term: tuple[Array, ...]) -> tuple[Float[Array, "atoms"], Float[Array, "atoms"]]:
        """Returns the values and masses of what a term adds to the log-odds, given that it is finite."""
        r, p, sign, states = term
        k, k_mass = window(n, p, WINDOW)
        m, m_mass = window(k, r, WINDOW)
        k = k.astype(dtype)[:, None]
        # The window may run past k. Those counts have no mass, and are capped so that their gradient stays finite.
        m = jnp.minimum(m.astype(dtype), k)
        value = jnp.log((m + prior) / jnp.where(sign == 0, k - m + prior, k + states * prior))
        mass = jnp.where(jnp.isfinite(value), k_mass[:, None] * m_mass, 0).ravel()
        value = jnp.where(mass > 0, value.ravel() * jnp.where(sign == 0, 1, sign), 0)
        return value, safe.divide(mass, mass.sum())

    def moments(term: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        """Returns a term's mean, its variance, and how far from the mean its mass is not negligible."""
        value, mass = atoms(term)
        mean = (value * mass).sum()
        return mean, ((value - mean) ** 2 * mass).sum(), jnp.where(mass > 1e-9, jnp.abs(value - mean), 0).max()

    # The grid stays where it is under a gradient, so that the masses carry all of it, as a cdf's gradient needs.
    all_moments = lax.stop_gradient(lax.map(jax.vmap(moments), chunks))
    means, variances, reaches = (jnp.where(is_term, moment, 0) for moment in all_moments)
    # An FFT wraps around, so each half of the grid spans seven standard deviations and the longest tail of any term.
    step = jnp.maximum(2 * (7 * jnp.sqrt(variances.sum()) + reaches.max()) / GRID, 1e-12)

    def on_grid(term: tuple[Array, ...], mean: Float[Array, ""]) -> Float[Array, "grid"]:
        """Returns a term's masses on the grid, with its mean at the first point."""
        value, mass = atoms(term)
        # Each atom is shared between its two neighbours on the grid, which keeps the mean.
        position = (value - mean) / step
        below = jnp.floor(position).astype(jnp.int32)
        share = position - jnp.floor(position)
        return jnp.zeros(GRID, dtype).at[below % GRID].add(mass * (1 - share)).at[(below + 1) % GRID].add(mass * share)

    def multiply(spectrum: Array, inputs: tuple[tuple[Array, ...], Array, Array]) -> tuple[Array, None]:
        chunk, chunk_means, chunk_is_term = inputs
        spectra = jnp.fft.rfft(jax.vmap(on_grid)(chunk, chunk_means))
        return spectrum * jnp.where(chunk_is_term[:, None], spectra, 1).prod(0), None

    ones = jnp.ones(GRID // 2 + 1, jnp.result_type(dtype, jnp.complex64))
    spectrum, _ = lax.scan(multiply, ones, (chunks, means, is_term))
    masses = jnp.fft.fftshift(jnp.fft.irfft(spectrum))
    masses = jnp.where(masses > -2 * masses.min(), masses, 0)  # The negative values show the size of rounding noise.
    values = jax.nn.sigmoid(means.sum() + step * (jnp.arange(GRID, dtype=dtype) - GRID // 2))
    degenerate = jnp.where(prior == 0, _degenerate_chances(terms, n), 0).astype(dtype)
    masses = safe.divide(masses, masses.sum()) * jnp.maximum(1 - degenerate.sum(), 0)
    at_zero, at_one, undefined = degenerate
    return jnp.pad(values, 1, constant_values=(0, 1)), jnp.hstack([at_zero, masses, at_one]), undefined
