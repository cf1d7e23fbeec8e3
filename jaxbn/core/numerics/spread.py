"""A spread says how far some estimates may be from the truth. Every interval and every test is read from one.

A spread is a pytree with two methods, each of which is the other's inverse. `ends` gives the values that leave a chance
of `tail` on each side. `tails` gives the chances on each side of a value, which are its one-sided p-values. So an
interval excludes a value just when the test rejects it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri
from jaxtyping import ArrayLike, Float

from jaxbn.core.numerics import random
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import largest
from jaxbn.errors import not_found

HUGE = 1e30
"""This stands for an infinite draw. Infinity itself would give NaN when it is interpolated."""
JOINT_DRAWS = 2000
"""The number of times that simultaneous intervals simulate the largest error. It gives their width to about 1%."""
ALTERNATIVES = ("two_sided", "greater", "less")

ByItem = Float[Array, "items"]
ByFamily = Float[Array, "families items size"]
Sides = tuple[ByItem, ByItem]


class Spread(Protocol):
    def ends(self, tail: float, reduced: Array | None = None) -> Sides:
        """The lower and upper ends. The `tail` is static. `reduced` is a smaller tail to use, and may be traced."""

    def tails(self, null: ByItem) -> Sides:
        """The p-values for the alternatives that the truth is greater than `null`, and that it is less."""

    @property
    def errors(self) -> Float[Array, "items k"]:
        """Numbers that are correlated between the items as their errors are."""

    @property
    def undefined(self) -> ByItem:
        """The share of the draws that are not finite."""


def tail_of(level: float) -> float:
    """The chance that an interval of this level leaves on each side."""
    return (1 - level) / 2


def p_values(spread: Spread, null: ByItem, alternative: str = "two_sided") -> ByItem:
    if alternative not in ALTERNATIVES:
        raise not_found("alternative", alternative, ALTERNATIVES)
    greater, less = spread.tails(null)
    if alternative == "two_sided":
        return jnp.minimum(2 * jnp.minimum(greater, less), 1)
    return greater if alternative == "greater" else less


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ranked:
    """A spread whose ends are ranks among draws. Draws that are NaN are left out.

    Of n draws, the one of rank r leaves the tail r / (n + 1), and ranks between whole ones are interpolated. Past the
    last draw, the tail is that of a normal distribution through the draws' mean and that last draw.
    """

    draws: Float[Array, "items draws"]
    families: int = field(default=1, metadata={"static": True})
    """The number of equal runs of draws, each made under different assumptions. The interval holds each run's own."""

    def ends(self, tail: float, reduced: Array | None = None) -> Sides:
        draws = self._by_family
        return -_upper_end(-draws, tail, reduced), _upper_end(draws, tail, reduced)

    def tails(self, null: ByItem) -> Sides:
        draws = self._by_family
        return _upper_tail(-draws, -null), _upper_tail(draws, null)

    @property
    def errors(self) -> Float[Array, "items k"]:
        draws = jnp.where(jnp.abs(self._by_family) < HUGE, self._by_family, jnp.nan)
        return jnp.hstack(list(jnp.nan_to_num(draws - jnp.nanmean(draws, -1, keepdims=True))))

    @property
    def undefined(self) -> ByItem:
        return (~jnp.isfinite(self.draws)).mean(1, dtype=self.draws.dtype)

    @property
    def _by_family(self) -> ByFamily:
        runs = self.draws.reshape(len(self.draws), self.families, -1)
        return jnp.clip(runs, -HUGE, HUGE).swapaxes(0, 1)


@cache
def ranked_in(families: int) -> Callable[[Array], Ranked]:
    """The function from draws to their spread. It is the same object each time, so `jit` finds its kernel again."""
    return partial(Ranked, families=families)


def rank_of(tail: float, draws: int) -> float:
    """The rank, from 1, of the draw that leaves this tail."""
    return round((draws + 1) * tail, 9)  # Rounding keeps a whole number whole, although 0.05 has no exact float.


def _upper_end(draws: ByFamily, tail: float, reduced: Array | None) -> ByItem:
    size = draws.shape[-1]
    rank: Any = rank_of(tail, size)
    top = largest(jnp.moveaxis(jnp.where(jnp.isnan(draws), -HUGE, draws), -1, 0), math.ceil(rank))
    if reduced is not None:
        rank = (size + 1) * reduced
    undefined = jnp.isnan(draws).astype(draws.dtype).sum(-1)
    # This is the rank among the draws that are defined, counted from 0. The weights interpolate on either side of it.
    position = jnp.maximum(rank * (1 - undefined / (size + 1)) - 1, 0)
    weights = jnp.maximum(1 - jnp.abs(jnp.arange(len(top), dtype=top.dtype)[:, None, None] - position[None]), 0)
    end = (top * weights).sum(0)
    if reduced is not None or rank < 1:
        # An end past the last draw is this many times as far from the mean as that draw.
        stretch = jnp.maximum(ndtri(tail if reduced is None else reduced) / ndtri(1 / (size + 1)), 1).astype(end.dtype)
        end += (stretch - 1) * (end - jnp.nanmean(draws, -1))
    # An end that gives any weight to an infinite draw is far beyond the others, and becomes infinite again.
    end = jnp.where(jnp.abs(end) > HUGE * 1e-8, jax.lax.stop_gradient(end * jnp.inf), end)
    return jnp.nanmax(jnp.where(undefined < size, end, jnp.nan), 0)


def _upper_tail(draws: ByFamily, null: ByItem) -> ByItem:
    """The tail at which `_upper_end` is `null`."""
    null = null[None]
    defined = (~jnp.isnan(draws)).astype(draws.dtype).sum(-1)
    is_above = draws >= null[..., None]
    above = is_above.astype(draws.dtype).sum(-1)
    next_above = jnp.where(is_above, draws, HUGE).min(-1)
    next_below = jnp.where(draws < null[..., None], draws, -HUGE).max(-1)
    among_draws = (above + (next_above - null) / (next_above - next_below)) / (defined + 1)

    mean = jnp.nansum(draws, -1) / defined
    stretch = (null - mean) / jnp.maximum(next_below - mean, 0)
    past_draws = ndtr(stretch * ndtri(1 / (draws.shape[-1] + 1)).astype(draws.dtype))
    tails = jnp.where(above > 0, among_draws, past_draws)
    return jnp.nanmax(jnp.where(defined > 0, tails, jnp.nan), 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Normal:
    """A normal spread, or Student's t if its variance is estimated from a few draws."""

    centre: ByItem
    errors: Float[Array, "items k"]
    """Their squares sum to the variance."""
    freedom: float = field(default=math.inf, metadata={"static": True})
    """The variance's degrees of freedom."""

    @classmethod
    def of_draws(cls, draws: Float[Array, "items draws"]) -> "Normal":
        """The spread with the draws' mean and variance."""
        mean = draws.mean(1)
        freedom = max(1, draws.shape[1] - 1)
        return cls(mean, (draws - mean[:, None]) / freedom**0.5, freedom)

    def half_width(self, tail: ArrayLike) -> ByItem:
        deviation = self._deviation
        return student_of(-ndtri(tail), self.freedom).astype(deviation.dtype) * deviation

    def ends(self, tail: float, reduced: Array | None = None) -> Sides:
        half_width = self.half_width(tail if reduced is None else reduced)
        return self.centre - half_width, self.centre + half_width

    def tails(self, null: ByItem) -> Sides:
        distance = self.centre - null
        z = _normal_of(jnp.where(distance == 0, 0, distance / self._deviation), self.freedom)
        return ndtr(-z), ndtr(z)

    @property
    def undefined(self) -> ByItem:
        return (~jnp.isfinite(self.centre + self._deviation)).astype(self.centre.dtype)

    @property
    def _deviation(self) -> ByItem:
        return _lengths(self.errors)


def _lengths(errors: Float[Array, "items k"]) -> ByItem:
    """The root of each item's sum of squares. The squares themselves would underflow for a tiny probability."""
    unit = jnp.maximum(jnp.abs(errors).max(1), jnp.finfo(errors.dtype).tiny)
    return unit * jnp.sqrt(((errors / unit[:, None]) ** 2).sum(1))


def student_of(z: ArrayLike, freedom: float) -> Array:
    """The quantile of Student's t that has the tail of the normal quantile z, by the formula of Wallace (1959).

    JAX lacks the exact one. At 95%, this is within 0.3% of it for 5 degrees of freedom, and 0.001% for 50.
    """
    if math.isinf(freedom):
        return jnp.asarray(z)
    return jnp.sqrt(freedom * jnp.expm1((z * (8 * freedom + 3) / (8 * freedom + 1)) ** 2 / freedom))


def _normal_of(t: ByItem, freedom: float) -> ByItem:
    """The inverse of `student_of`."""
    if math.isinf(freedom):
        return t
    return jnp.sign(t) * jnp.sqrt(freedom * jnp.log1p(t**2 / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)


@dataclass(frozen=True, eq=False)
class Widened:
    """A spread that moves the ends of another, and keeps its errors."""

    spread: Spread

    @property
    def errors(self) -> Float[Array, "items k"]:
        return self.spread.errors

    @property
    def undefined(self) -> ByItem:
        return self.spread.undefined


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Holding(Widened):
    """Another spread, whose every interval is widened to hold some estimates. Those that are NaN are left out."""

    estimates: Float[Array, "items k"]

    def ends(self, tail: float, reduced: Array | None = None) -> Sides:
        lower, upper = self.spread.ends(tail, reduced)
        least = jnp.nanmin(self.estimates, 1)
        most = jnp.nanmax(self.estimates, 1)
        return jnp.where(least < lower, least, lower), jnp.where(most > upper, most, upper)

    def tails(self, null: ByItem) -> Sides:
        greater, less = self.spread.tails(null)
        # An interval leaves less than a half on each side. So with that tail, a value is inside at every level.
        return (
            jnp.where((self.estimates <= null[:, None]).any(1), jnp.maximum(greater, 0.5), greater),
            jnp.where((self.estimates >= null[:, None]).any(1), jnp.maximum(less, 0.5), less),
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Simultaneous(Widened):
    """Another spread, whose tails are the chances that any one of its items is missed on that side.

    The items' errors are taken as jointly normal, but only to find how much smaller each item's own tail must be. This
    is the single-step method of Hothorn, Bretz and Westfall (2008). It is never wider than Bonferroni's.
    """

    def ends(self, tail: float, reduced: Array | None = None) -> Sides:
        _, [critical] = self._largest_errors().ends(tail)
        return self.spread.ends(tail, jnp.clip(ndtr(-critical), tail / self._tests, tail))

    def tails(self, null: ByItem) -> Sides:
        largest_errors = self._largest_errors()
        tests = self._tests

        def of_any(tail: Float[Array, ""]) -> Float[Array, ""]:
            _, [chance] = largest_errors.tails(jnp.clip(-ndtri(tail), -HUGE, HUGE)[None])
            return jnp.clip(chance, tail, tail * tests)

        greater, less = self.spread.tails(null)
        return jax.vmap(of_any)(greater), jax.vmap(of_any)(less)

    @property
    def _tests(self) -> Float[Array, ""]:
        """The number of items that have an error at all, or 1 if none has."""
        return jnp.maximum(self.errors.any(1).sum(), 1).astype(self.errors.dtype)

    def _largest_errors(self) -> Ranked:
        """Draws of the largest of the items' errors, each in its own standard deviations."""
        errors = self.errors
        standardised = jnp.nan_to_num(errors / _lengths(errors)[:, None], posinf=0, neginf=0)
        fixed_key = jnp.zeros(2, jnp.uint32)
        mixing = random.normal(fixed_key, stream=0, shape=(errors.shape[1], JOINT_DRAWS), dtype=errors.dtype)
        drawn = dot(standardised, mixing)
        return Ranked(jnp.concatenate([drawn.max(0), -drawn.min(0)])[None])
