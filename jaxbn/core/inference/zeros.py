"""Gives a prediction its derivative at a table cell of 0, which is lost when it is computed as a sum of logarithms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxbn.core.model.layout import TableRows
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.batches import in_any_of_batch


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def right_at_zeros(answer: Callable[..., Array], probs: Float[Array, "cells"], rows: TableRows, others: Any) -> Array:
    """Returns `answer(probs, *others)`. Its derivative in a cell of 0 is taken where that cell is tiny instead."""
    return answer(probs, *others)


@right_at_zeros.defjvp
def _with_change(answer: Callable[..., Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    probs, rows, others = primals

    def change_at(probs: Array, change: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda probs: answer(probs, *others), (probs,), (change,))

    # A row of zeros stands for one that no data reached, and stays as it is.
    is_zero = (probs == 0) & (rows.total(lax.stop_gradient(probs)) > 0)
    value, change = change_at(probs, tangents[0])
    any_zero = in_any_of_batch(is_zero.any())
    if tracing.is_concrete(any_zero) and not any_zero:
        return value, change

    def from_zeros(change: Array) -> Array:
        # The tiny number's square still fits in a float, so a second derivative in other cells stays finite.
        lifted = jnp.where(is_zero, jnp.finfo(probs.dtype).tiny ** 0.5, probs)
        return jnp.where(jnp.isfinite(value), change_at(lifted, jnp.where(is_zero, change, 0))[1], 0)

    return value, change + lax.cond(any_zero, from_zeros, lambda _: jnp.zeros_like(value), tangents[0])
