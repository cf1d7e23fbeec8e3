"""Numbers that carry their own power of two, so that a product of any length keeps its digits.

Logarithms would not underflow either. But they lose digits as they grow, and have no derivative at a probability of
zero. Here the mantissas are only multiplied and added, so derivatives are right at zeros too.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from jaxbn.core.numerics import safe
from jaxbn.core.numerics.selection import take

LOWEST = -(2**29)
"""The exponent of a zero that has no derivative. No other number comes near it, and twice it still fits in int32."""
HEADROOM = 40
"""The number of doublings that a scale stays below the largest float. Only the derivative at a zero can need a larger
scale. It is then capped, which keeps it finite when many rows' derivatives are added."""


class Scaled(NamedTuple):
    """The numbers `mantissa * 2**exponent`, which are 0 or more. A zero's exponent is the scale of its derivative."""

    mantissa: Float[Array, "..."]
    exponent: Int[Array, "..."]

    @classmethod
    def of(cls, values: Float[Array, "..."]) -> "Scaled":
        """Splits floats exactly, into mantissas from 1 to 2 and their exponents."""
        floats = jnp.finfo(values.dtype)
        bits = lax.bitcast_convert_type(jnp.abs(lax.stop_gradient(values)), f"int{floats.bits}")
        exponent = (bits >> floats.nmant).astype(jnp.int32) - (floats.maxexp - 1)
        exponent = jnp.where(values == 0, 0, jnp.minimum(exponent, -floats.minexp))
        return cls(values * _power_of_two(-exponent, values.dtype), exponent)

    def take(self, where: Int[Any, "..."]) -> "Scaled":
        return Scaled(take(self.mantissa, where), take(self.exponent, where))

    def times(self, other: "Scaled") -> "Scaled":
        return Scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def only(self, kept: Bool[Array, "..."]) -> "Scaled":
        """Puts a zero without a derivative wherever `kept` is false."""
        return Scaled(jnp.where(kept, self.mantissa, 0), jnp.where(kept, self.exponent, LOWEST))

    def in_units(self, exponent: Int[Array, "..."]) -> Float[Array, "..."]:
        """Returns plain floats, divided by `2**exponent`."""
        dtype = self.mantissa.dtype
        doublings = jnp.minimum(self.exponent - exponent, jnp.finfo(dtype).maxexp - HEADROOM)
        return self.mantissa * _power_of_two(doublings, dtype)

    def top(self, axis: int) -> Int[Array, "..."]:
        """Returns the largest exponent of the numbers above zero, and keeps the axis."""
        return self.only(self.mantissa != 0).exponent.max(axis, keepdims=True)

    def relative(self, axis: int) -> Float[Array, "..."]:
        """Returns plain floats in the same ratios along an axis, of which the largest is near 1."""
        return self.in_units(self.top(axis))

    def log(self, unit: Int[Array, "..."] | int = 0) -> Float[Array, "..."]:
        """Returns the logarithms of the numbers divided by `2**unit`."""
        return safe.log(self.mantissa) + (self.exponent - unit).astype(self.mantissa.dtype) * math.log(2)


def total(terms: Sequence[Scaled], maximum: bool = False, axes: tuple[int, ...] = ()) -> Scaled:
    """Returns the sum of a few terms, or their `maximum`. It is taken over their `axes` too."""

    def largest(values: list[Array]) -> Array:
        return functools.reduce(jnp.maximum, values).max(axes, keepdims=True)

    top = largest([term.only(term.mantissa != 0).exponent for term in terms])
    # A zero must not set the scale of other terms. Where all are zero, the scale is that of their derivatives.
    top_of_zeros = largest([term.exponent for term in terms])
    top = jnp.where(top > LOWEST, top, jnp.maximum(top_of_zeros, LOWEST))
    values = [term.in_units(top) for term in terms]
    result = Scaled.of(largest(values) if maximum else functools.reduce(jnp.add, values).sum(axes, keepdims=True))
    return Scaled(result.mantissa.squeeze(axes), (result.exponent + top).squeeze(axes))


def _power_of_two(exponent: Int[Array, "..."], dtype: DTypeLike) -> Float[Array, "..."]:
    """Writes the exponent straight into a float's bits, which is exact and quick. Too low an exponent gives 0."""
    floats = jnp.finfo(dtype)
    biased = jnp.maximum(exponent + (floats.maxexp - 1), 0).astype(f"int{floats.bits}")
    return lax.bitcast_convert_type(biased << floats.nmant, dtype)
