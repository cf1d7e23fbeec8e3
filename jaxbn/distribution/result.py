"""A sampling distribution, and its summaries."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, check_count, check_level
from jaxbn.numerics import safe

ROUNDING = 1e-6
"""Estimates such as 3/4 fall exactly on a bin's edge. Rounding must not move them off it."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SamplingDistribution:
    """The distribution of an estimated probability over training sets, as atoms along the last axis.

    Leading axes, if any, are cases and then classes. Summaries are given that the estimate is defined, and
    NaN if it never is.
    """

    method: str = field(metadata={"static": True})
    values: Array
    """From simulation, one estimate for each training set, NaN where it is 0/0."""
    masses: Array | None
    """None if the values are equally likely."""
    undefined: Array
    """The probability that the estimate is 0/0."""

    def _atoms(self) -> tuple[Array, Array]:
        defined = ~jnp.isnan(self.values)
        masses = jnp.where(defined, 1 if self.masses is None else self.masses, 0).astype(self.values.dtype)
        return jnp.where(defined, self.values, 1), masses

    def mean(self) -> Array:
        values, masses = self._atoms()
        return (values * masses).sum(-1) / masses.sum(-1)

    def std(self) -> Array:
        values, masses = self._atoms()
        return jnp.sqrt(((values - self.mean()[..., None]) ** 2 * masses).sum(-1) / masses.sum(-1))

    def cdf(self, x: ArrayLike) -> Array:
        """P(estimate <= x). The axes of `x` come last."""
        points = jnp.asarray(x, self.values.dtype)
        found = _cdf(*self._flat(), points.ravel() + ROUNDING * jnp.minimum(points, 1 - points).ravel())
        return found.reshape(self.values.shape[:-1] + points.shape)

    def quantile(self, q: ArrayLike) -> Array:
        """The least value whose `cdf` reaches q. The axes of `q` come last."""
        host = safe.concrete(q)
        if host is not None and not ((host >= 0) & (host <= 1)).all():
            raise JaxbnError(f"A quantile must lie from 0 to 1, not {q!r}.")
        shares = jnp.asarray(q, self.values.dtype)
        return _quantile(*self._flat(), shares.ravel()).reshape(self.values.shape[:-1] + shares.shape)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The equal-tailed interval of eq. 30."""
        check_level(level)
        ends = self.quantile(np.array([1 - level, 1 + level]) / 2)
        return ends[..., 0], ends[..., 1]

    def histogram(self, bins: int = 40) -> Array:
        """The probability of each equal bin on [0, 1]. Bins are closed on the left, the last on both sides."""
        bins = check_count(bins, "bins")
        (values, masses) = self._flat()
        sums = jax.vmap(lambda v, w: jax.ops.segment_sum(w, bin_of(v, bins), bins))(values, masses)
        return (sums / sums.sum(1, keepdims=True)).reshape(*self.values.shape[:-1], bins)

    def _repr_html_(self) -> str:
        numbers = self.mean(), self.std(), *self.interval(), self.undefined
        table = pd.DataFrame(
            dict(zip(["mean", "std", "2.5%", "97.5%", "undefined"], map(np.ravel, numbers), strict=True))
        )
        return f"<p>A sampling distribution, by {self.method}</p>{table.to_html(max_rows=20, index=len(table) > 1)}"

    def _flat(self) -> tuple[Array, Array]:
        values, masses = self._atoms()
        return values.reshape(-1, values.shape[-1]), masses.reshape(-1, values.shape[-1])


def bin_of(values: Array, bins: int) -> Array:
    return jnp.minimum((values * (bins * (1 + ROUNDING))).astype(jnp.int32), bins - 1)


@jax.vmap
def _sorted(values: Array, masses: Array) -> tuple[Array, Array]:
    """The values in order, and their running mass, which rises only at atoms that have some."""
    values, masses = jax.lax.sort((values, masses), num_keys=1)
    return values, jax.lax.cummax(jnp.where(masses > 0, jnp.cumsum(masses), 0))


@jax.jit
def _cdf(values: Array, masses: Array, points: Array) -> Array:
    def one(values: Array, running: Array) -> Array:
        return jnp.pad(running, (1, 0))[jnp.searchsorted(values, points, side="right")] / running[-1]

    return jax.vmap(one)(*_sorted(values, masses))


@jax.jit
def _quantile(values: Array, masses: Array, shares: Array) -> Array:
    def one(values: Array, running: Array) -> Array:
        wanted = jnp.maximum(shares * running[-1], jnp.finfo(running.dtype).tiny)
        return jnp.where(running[-1] > 0, values[jnp.searchsorted(running, wanted)], jnp.nan)

    return jax.vmap(one)(*_sorted(values, masses))
