"""The result of `sampling_distribution`, with its summaries."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.errors import JaxbnError, check_count, check_level, check_share
from jaxbn.methods.distribution.bivariate import check_probabilities
from jaxbn.methods.distribution.error_bound import ErrorBound, bounds_from_band
from jaxbn.methods.distribution.question import DistributionQuestion

ROUNDING = 1e-6
"""Estimates such as 3/4 fall exactly on a bin's edge. This relative margin keeps rounding from moving them off it."""
QUANTILE_BAND = 0.1
"""A quantile's gradient is averaged over this share of its tail, to either side. More is smoother, but less local."""
SORTING_WORK = 2**8
"""The work that a summary is taken to do for each value. Most summaries sort the values."""
BOUND_DRAWS = 200_000
"""The default number of training sets for an error bound. At 95% confidence, it gives a margin of 0.0033."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SamplingDistribution:
    """The distribution of an estimated probability over training sets, as point masses along the last axis.

    Leading axes, if any, are cases and then classes. Summaries are conditional on the estimate being defined, and
    are NaN if it never is. It is a pytree.

    Attributes:
        method: The name of the method that gave it.
        values: The estimates. From simulation there is one for each training set, NaN where it is 0/0.
        masses: The probability of each value, or None if they are equally likely.
        undefined: The probability that the estimate is 0/0.
        question: What an approximate method was asked, which `error_bound` needs. The other methods leave it None.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> result = jaxbn.sampling_distribution(network, "Payment", "c", case, n=100, key=jax.random.key(0))
        >>> round(float(result.mean()), 1), round(float(result.std()), 1)
        (0.8, 0.1)
        >>> lower, upper = result.interval(0.95)
        >>> bool(lower < 0.7984 < upper)
        True
    """

    method: str = field(metadata={"static": True})
    values: Float[Array, "... atoms"]
    masses: Float[Array, "... atoms"] | None
    undefined: Float[Array, "..."]
    question: DistributionQuestion | None = field(default=None, repr=False)

    def mean(self) -> Float[Array, "..."]:
        """Computes the estimate's mean.

        Returns:
            The mean for each case and class.
        """
        return self._summary(_mean)

    def std(self) -> Float[Array, "..."]:
        """Computes the estimate's standard deviation.

        Returns:
            The standard deviation for each case and class.
        """
        return self._summary(_std)

    def cdf(self, x: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
        """Computes P(estimate <= x).

        Args:
            x: A number, or an array of them.

        Returns:
            The probabilities. The axes of `x` come last.
        """
        return self._summary(_cdf, jnp.asarray(x, self.values.dtype))

    def quantile(self, q: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
        """Finds the least value whose `cdf` reaches `q`.

        As the masses change, a quantile moves in jumps. So its gradient is that of the mean of the quantiles near it.
        That is still rough where there are few distinct values, as under "enumeration".

        Args:
            q: A probability, or an array of them.

        Returns:
            The quantiles. The axes of `q` come last.

        Raises:
            JaxbnError: If `q` does not lie from 0 to 1.
        """
        check_probabilities("A quantile", q)
        quantile = _smooth_quantile if tracing.is_traced(self.masses) else _quantile
        return self._summary(quantile, jnp.asarray(q, self.values.dtype))

    def interval(self, level: float = 0.95) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
        """Finds the equal-tailed interval: eq. 30 of Egmont-Petersen, Feelders and Baesens (2005).

        Args:
            level: The probability that the interval holds.

        Returns:
            The lower and the upper ends.
        """
        check_level(level)
        ends = self.quantile(np.array([1 - level, 1 + level]) / 2)
        lower, upper = jnp.unstack(ends, axis=-1)
        return lower, upper

    def histogram(self, bins: int = 40) -> Float[Array, "... bins"]:
        """Sums the distribution into equal bins on [0, 1], closed on the left, and the last on both sides.

        Args:
            bins: The number of bins.

        Returns:
            Each bin's probability, along the last axis.
        """
        return self._summary(_histogram_of(check_count(bins, "bins")))

    def error_bound(self, key: PRNGKeyArray, confidence: float = 0.95, draws: int = BOUND_DRAWS) -> ErrorBound:
        r"""Bounds how far a result of "convolution", "p_matrix" or "enumeration" is from the exact distribution.

        It simulates whole training sets, of which $m$ give an estimate that is not 0/0. By the
        Dvoretzky-Kiefer-Wolfowitz-Massart inequality, the exact distribution function is everywhere within

        $$\sqrt{\frac{1}{2 m} \log \frac{4}{1 - \text{confidence}}}$$

        of theirs, except with half of the risk that `confidence` allows. The other half is for the chance of 0/0. The
        paper's two methods put the 0/0 cases into bins, and that counts as part of their error.

        It works under `jit` and `vmap`. It is a constant to `grad`, since drawn counts are whole numbers.

        Args:
            key: A JAX random key.
            confidence: The least probability that all the bounds hold. Under `jit` it is static.
            draws: The number of training sets. Four times as many halve the bounds' width. Under `jit` it is static.

        Returns:
            An `ErrorBound`, with lower and upper bounds on the largest `gap` between the distribution functions, the
            mean `shift` of the estimates, and the error of `undefined`. Each has any leading axes of the result.

        Raises:
            JaxbnError: If the result is itself a simulation, or the confidence is not between 0 and 1.
            TooLargeError: If the simulation is past its limits.

        Examples:
            >>> import jax
            >>> import jaxbn
            >>> network = jaxbn.example_network("fig1")
            >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
            >>> result = jaxbn.sampling_distribution(network, "Payment", "c", case, 500, "convolution")
            >>> lower, upper = result.error_bound(jax.random.key(0)).gap
            >>> bool(upper < 0.01)
            True
        """
        if self.question is None:
            raise JaxbnError(
                f"An error bound is for the methods convolution, p_matrix and enumeration; {self.method!r} draws from "
                "the exact distribution, so more draws make it as close as you need."
            )
        check_share(confidence, "confidence", 0.95)
        if key is None or isinstance(key, int):
            raise JaxbnError("An error bound draws at random, so it needs a key, such as jax.random.key(0).")
        if self.values.ndim > 1:  # These are the results of a `vmap`.
            return jax.lax.map(lambda result: result.error_bound(key, confidence, draws), self)
        estimates = self.question.simulate(key, draws).astype(self.values.dtype)
        is_defined = ~jnp.isnan(estimates)
        exact = SamplingDistribution("simulation", estimates, masses=None, undefined=jnp.isnan(estimates).mean())
        fixed = jax.lax.stop_gradient(self)
        steps = jnp.nan_to_num(jnp.concatenate([fixed.values, estimates]), nan=1)  # Where either cdf steps up.
        points = jnp.sort(jnp.pad(steps, 1, constant_values=(0, 1)))
        return bounds_from_band(points, (fixed.cdf(points), exact.cdf(points)), fixed.undefined, is_defined, confidence)

    def _repr_html_(self) -> str:
        lower, upper = self.interval()
        columns = {"mean": self.mean(), "std": self.std(), "2.5%": lower, "97.5%": upper, "undefined": self.undefined}
        table = pd.DataFrame({name: np.ravel(column) for name, column in columns.items()})
        return f"<p>A sampling distribution, by {self.method}</p>{table.to_html(max_rows=20, index=len(table) > 1)}"

    def _summary(self, summarise: Callable[..., Array], *arguments: Array) -> Array:
        with job_of(SORTING_WORK * self.values.size + sum(argument.size for argument in arguments)):
            return _summarised(summarise, self.values, self.masses, arguments)


@partial(job_jit, static_argnames="summarise")
def _summarised(
    summarise: Callable[..., Array], values: Array, masses: Array | None, arguments: tuple[Array, ...]
) -> Array:
    """Applies `summarise` to each distribution's values and their masses, which are not normalised.

    An undefined value becomes a 1 with no mass.
    """
    defined = ~jnp.isnan(values)
    masses = jnp.where(defined, 1 if masses is None else masses, 0).astype(values.dtype)
    atoms = (array.reshape(-1, values.shape[-1]) for array in (jnp.where(defined, values, 1), masses))
    summaries = jax.vmap(lambda values, masses: summarise(values, masses, *arguments))(*atoms)
    return summaries.reshape(values.shape[:-1] + summaries.shape[1:])


def _mean(values: Float[Array, "atoms"], masses: Float[Array, "atoms"]) -> Float[Array, ""]:
    # A long sum in float32 can be off by more than a narrow distribution's spread, so a second pass corrects it.
    rough = (values * masses).sum() / masses.sum()
    return rough + ((values - rough) * masses).sum() / masses.sum()


def _std(values: Float[Array, "atoms"], masses: Float[Array, "atoms"]) -> Float[Array, ""]:
    return jnp.sqrt(_mean((values - _mean(values, masses)) ** 2, masses))


@cache
def _histogram_of(bins: int) -> Callable[[Array, Array], Float[Array, "bins"]]:
    """The function from atoms to their histogram. It is the same object each time, so `jit` finds its kernel again."""

    def histogram(values: Float[Array, "atoms"], masses: Float[Array, "atoms"]) -> Float[Array, "bins"]:
        sums = jax.ops.segment_sum(masses, bin_of(values, bins), bins)
        return sums / sums.sum()

    return histogram


def bin_of(values: Float[Array, "..."], bins: int) -> Int[Array, "..."]:
    """Returns each value's bin, among equal bins on [0, 1]."""
    return jnp.minimum((values * (bins * (1 + ROUNDING))).astype(jnp.int32), bins - 1)


def _sorted(values: Float[Array, "atoms"], masses: Float[Array, "atoms"]) -> tuple[Array, Array]:
    """Returns the values in order, and their cumulative mass, which rises only at atoms that have some."""
    values, masses = jax.lax.sort((values, masses), num_keys=1)
    return values, jax.lax.cummax(jnp.where(masses > 0, jnp.cumsum(masses), 0))


def _cdf(values: Float[Array, "atoms"], masses: Float[Array, "atoms"], points: Array) -> Float[Array, "points"]:
    values, cumulative = _sorted(values, masses)
    nudged = points + ROUNDING * jnp.minimum(points, 1 - points)
    return jnp.pad(cumulative, (1, 0))[jnp.searchsorted(values, nudged, side="right")] / cumulative[-1]


def _quantile(values: Float[Array, "atoms"], masses: Float[Array, "atoms"], shares: Array) -> Float[Array, "shares"]:
    values, cumulative = _sorted(values, masses)
    # The floor makes quantile 0 the least value that has some mass.
    wanted = jnp.maximum(shares * cumulative[-1], jnp.finfo(cumulative.dtype).tiny)
    return jnp.where(cumulative[-1] > 0, values[jnp.searchsorted(cumulative, wanted)], jnp.nan)


def _smooth_quantile(values: Float[Array, "atoms"], masses: Float[Array, "atoms"], shares: Array) -> Array:
    """The quantiles, with the gradient of the mean of those near them."""
    smooth = _mean_of_near_quantiles(values, masses, shares)
    return _quantile(*jax.lax.stop_gradient((values, masses, shares))) + (smooth - jax.lax.stop_gradient(smooth))


def _mean_of_near_quantiles(values: Float[Array, "atoms"], masses: Float[Array, "atoms"], shares: Array) -> Array:
    """Averages the quantile function over a band around each share. That is continuous in the masses."""
    values, masses = jax.lax.sort((values, masses / masses.sum()), num_keys=1)
    cumulative = jnp.cumsum(masses)
    moments = jnp.cumsum(values * masses)

    def integral_to(share: Array) -> Array:
        atom = jnp.minimum(jnp.searchsorted(cumulative, share), len(values) - 1)
        return moments[atom] - (cumulative[atom] - share) * values[atom]

    half_width = QUANTILE_BAND * jnp.minimum(shares, 1 - shares)
    return safe.divide(integral_to(shares + half_width) - integral_to(shares - half_width), 2 * half_width)
