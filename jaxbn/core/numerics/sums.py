"""Sums by group, which come out the same in whatever order their terms arrive.

A CPU adds scattered floats in the order given. An accelerator adds them as its threads finish, so their rounding
differs from run to run. On an accelerator, these functions therefore scatter integers, whose sums are exact.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.core.numerics.chunks import is_wide
from jaxbn.core.numerics.selection import take

SPARE_BITS = 8
"""The number of bits that terms keep beyond those of their float type, counted from their group's largest term."""


def sum_by_group(terms: Float[Array, "terms ..."], groups: Int[ArrayLike, "terms"], count: int) -> Float[Array, "..."]:
    """Returns `jax.ops.segment_sum(terms, groups, count)`, for groups from 0 to `count - 1`."""
    if _order_matters(terms):
        return _sum_in_integers(terms, jnp.asarray(groups), count)
    return jax.ops.segment_sum(terms, groups, count)


def add_by_group(totals: Float[Array, "groups ..."], terms: Float[Array, "..."], groups: Int[Array, "..."]) -> Array:
    """Returns `totals.at[groups].add(terms)`, for groups from 0 to `len(totals) - 1`."""
    if _order_matters(terms):
        flat = terms.reshape(groups.size, *totals.shape[1:])
        return totals + _sum_in_integers(flat, groups.ravel(), len(totals))
    return totals.at[groups].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def look_up(values: Float[Array, "items ..."], where: Int[ArrayLike, "..."]) -> Float[Array, "..."]:
    """Returns `take(values, where)`, with a gradient that is added up by `sum_by_group`."""
    return _look_up(values, jnp.asarray(where), len(values)) if is_wide() else take(values, where)


def _order_matters(terms: Array) -> bool:
    return is_wide() and jnp.issubdtype(terms.dtype, jnp.floating)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def _sum_in_integers(terms: Float[Array, "terms ..."], groups: Int[Array, "terms"], count: int) -> Float[Array, "..."]:
    """Writes each term as a few digits of a fraction of its group's largest, and adds up each digit by itself."""
    floats = jnp.finfo(terms.dtype)
    largest = jnp.maximum(jax.ops.segment_max(jnp.abs(terms), groups, count), floats.tiny)
    # The nearest power of two divides without rounding, so sums of whole numbers stay exact.
    scale = lax.reduce_precision(largest, floats.nexp, mantissa_bits=0)
    fractions = terms / take(scale, groups)
    bits = max(1, 30 - len(terms).bit_length())  # Digits of this width cannot overflow a sum in int32.
    total = jnp.zeros_like(largest)
    for place in range(bits, floats.nmant + SPARE_BITS + bits, bits):
        fractions *= 2.0**bits
        digits = jnp.round(fractions)
        fractions -= digits
        total += jax.ops.segment_sum(digits.astype(jnp.int32), groups, count).astype(terms.dtype) * 2.0**-place
    return total * scale


@_sum_in_integers.defjvp
def _sum_jvp(count: int, primals: tuple[Array, Array], tangents: tuple[Array, Any]) -> tuple[Array, Array]:
    """A gradient turns this plain sum of the tangents into a look-up, in which there is no order to matter."""
    terms, groups = primals
    return _sum_in_integers(terms, groups, count), jax.ops.segment_sum(tangents[0], groups, count)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _look_up(values: Float[Array, "items ..."], where: Int[Array, "..."], count: int) -> Float[Array, "..."]:
    return take(values, where)


def _look_up_backward(count: int, where: Array, slopes: Array) -> tuple[Array, Any]:
    return _sum_in_integers(slopes.reshape(where.size, *slopes.shape[where.ndim :]), where.ravel(), count), None


_look_up.defvjp(lambda values, where, count: (take(values, where), where), _look_up_backward)
