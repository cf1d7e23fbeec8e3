"""The result of `sampling_distribution`, with its summaries."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.distribution.bivariate import check_probabilities
from jaxbn.errors import check_count, check_level
from jaxbn.numerics import safe

ROUNDING = 1e-6
"""Estimates such as 3/4 fall exactly on a bin's edge. This relative margin keeps rounding from moving them off it."""
QUANTILE_BAND = 0.1
"""A quantile's gradient is averaged over this share of its tail, to either side. More is smoother, but less local."""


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

    def mean(self) -> Float[Array, "..."]:
        """Computes the estimate's mean.

        Returns:
            The mean for each case and class.
        """
        values, masses = self._atoms()
        return (values * masses).sum(-1) / masses.sum(-1)

    def std(self) -> Float[Array, "..."]:
        """Computes the estimate's standard deviation.

        Returns:
            The standard deviation for each case and class.
        """
        values, masses = self._atoms()
        return jnp.sqrt(((values - self.mean()[..., None]) ** 2 * masses).sum(-1) / masses.sum(-1))

    def cdf(self, x: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
        """Computes P(estimate <= x).

        Args:
            x: A number, or an array of them.

        Returns:
            The probabilities. The axes of `x` come last.
        """
        points = jnp.asarray(x, self.values.dtype)
        nudged = points + ROUNDING * jnp.minimum(points, 1 - points)
        return _cdf(*self._flat_atoms(), nudged.ravel()).reshape(self.values.shape[:-1] + points.shape)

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
        shares = jnp.asarray(q, self.values.dtype)
        quantiles = _quantile(*self._flat_atoms(), shares.ravel())
        if isinstance(self.masses, jax.core.Tracer):
            smooth = _mean_of_near_quantiles(*self._flat_atoms(), shares.ravel())
            quantiles = jax.lax.stop_gradient(quantiles) + (smooth - jax.lax.stop_gradient(smooth))
        return quantiles.reshape(self.values.shape[:-1] + shares.shape)

    def interval(self, level: float = 0.95) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
        """Finds the equal-tailed interval: eq. 30 of Egmont-Petersen, Feelders and Baesens (2005).

        Args:
            level: The probability that the interval holds.

        Returns:
            The lower and the upper ends.
        """
        check_level(level)
        ends = self.quantile(np.array([1 - level, 1 + level]) / 2)
        return ends[..., 0], ends[..., 1]

    def histogram(self, bins: int = 40) -> Float[Array, "... bins"]:
        """Sums the distribution into equal bins on [0, 1], closed on the left, and the last on both sides.

        Args:
            bins: The number of bins.

        Returns:
            Each bin's probability, along the last axis.
        """
        bins = check_count(bins, "bins")
        values, masses = self._flat_atoms()
        sums = jax.vmap(lambda mass, value: jax.ops.segment_sum(mass, bin_of(value, bins), bins))(masses, values)
        return (sums / sums.sum(1, keepdims=True)).reshape(*self.values.shape[:-1], bins)

    def _repr_html_(self) -> str:
        lower, upper = self.interval()
        columns = {"mean": self.mean(), "std": self.std(), "2.5%": lower, "97.5%": upper, "undefined": self.undefined}
        table = pd.DataFrame({name: np.ravel(column) for name, column in columns.items()})
        return f"<p>A sampling distribution, by {self.method}</p>{table.to_html(max_rows=20, index=len(table) > 1)}"

    def _atoms(self) -> tuple[Float[Array, "... atoms"], Float[Array, "... atoms"]]:
        """Returns the values and their masses, not normalised. An undefined value becomes a 1 with no mass."""
        defined = ~jnp.isnan(self.values)
        masses = jnp.where(defined, 1 if self.masses is None else self.masses, 0).astype(self.values.dtype)
        return jnp.where(defined, self.values, 1), masses

    def _flat_atoms(self) -> tuple[Float[Array, "distributions atoms"], Float[Array, "distributions atoms"]]:
        values, masses = self._atoms()
        return values.reshape(-1, values.shape[-1]), masses.reshape(-1, values.shape[-1])


def bin_of(values: Float[Array, "..."], bins: int) -> Int[Array, "..."]:
    """Returns each value's bin, among equal bins on [0, 1]."""
    return jnp.minimum((values * (bins * (1 + ROUNDING))).astype(jnp.int32), bins - 1)


def _sorted(values: Float[Array, "atoms"], masses: Float[Array, "atoms"]) -> tuple[Array, Array]:
    """Returns the values in order, and their cumulative mass, which rises only at atoms that have some."""
    values, masses = jax.lax.sort((values, masses), num_keys=1)
    return values, jax.lax.cummax(jnp.where(masses > 0, jnp.cumsum(masses), 0))


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, None))
def _cdf(values: Float[Array, "atoms"], masses: Float[Array, "atoms"], points: Array) -> Float[Array, "points"]:
    values, cumulative = _sorted(values, masses)
    return jnp.pad(cumulative, (1, 0))[jnp.searchsorted(values, points, side="right")] / cumulative[-1]


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, None))
def _quantile(values: Float[Array, "atoms"], masses: Float[Array, "atoms"], shares: Array) -> Float[Array, "shares"]:
    values, cumulative = _sorted(values, masses)
    # The floor makes quantile 0 the least value that has some mass.
    wanted = jnp.maximum(shares * cumulative[-1], jnp.finfo(cumulative.dtype).tiny)
    return jnp.where(cumulative[-1] > 0, values[jnp.searchsorted(cumulative, wanted)], jnp.nan)


@partial(jax.vmap, in_axes=(0, 0, None))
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
