"""Makes an Optax optimiser safe to differentiate through, step by step, without changing its steps."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from jaxbn.core.numerics.derivatives import refusing_derivatives

NUDGE = 1e-15
"""This stands for a gradient of zero. It is far below Adam's `eps`, and a thousandth of its square fits in float32."""
STEEP = 1e3
"""A step this many times the gradient comes from dividing by an `eps`, and is far above any plain learning rate."""
_SEARCHING_STATES = (
    optax.ScaleByLBFGSState,
    optax.ScaleByZoomLinesearchState,
    optax.ScaleByBacktrackingLinesearchState,
)
"""An optimiser with one of these in its state loops until a condition holds, or divides by vanishing differences."""


def differentiable(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """Returns an optimiser with the same steps, whose derivative is finite where a cell's gradient is exactly zero.

    That is so for frozen tables, and for cells that no row bears on. Adam and its kin take the square root of a second
    moment that is then zero, and the root's infinite slope would turn every derivative into NaN.
    """
    optimizer = optax.with_extra_args_support(optimizer)

    def update(gradient: Float[Array, "cells"], state: Any, position: Float[Array, "cells"], **extra: Any) -> Any:
        exact = optimizer.update(gradient, state, position, **extra)
        if any(map(_is_searching, jax.tree.leaves(state, is_leaf=_is_searching))):
            return refusing_derivatives(
                "The steps of L-BFGS or of a line search cannot be differentiated; give tune_fixed optax.adam or "
                "optax.sgd, or use tune, whose gradient does not depend on the optimiser.",
                exact,
            )
        is_zero = jnp.abs(gradient) < NUDGE
        nudged_gradient = gradient + stop_gradient(jnp.where(is_zero, NUDGE - gradient, 0))
        nudged = optimizer.update(nudged_gradient, state, position, **extra)
        change, state = jax.tree.map(_with_derivative_of, exact, nudged)
        # At a cell that has never moved, Adam multiplies any perturbation by 1/eps at each step. The perturbation is
        # zero, but that factor would overflow, and infinity times zero is NaN. So such a cell is held where it is.
        is_held = is_zero & (position == 0) & (jnp.abs(nudged[0]) > STEEP * NUDGE)
        return jnp.where(is_held, stop_gradient(change), change), state

    return optax.GradientTransformationExtraArgs(optimizer.init, update)


def _is_searching(state: Any) -> bool:
    return isinstance(state, _SEARCHING_STATES)


def _with_derivative_of(value: Array, other: Array) -> Array:
    """Returns `value`, with the derivative of `other`."""
    if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
        return value
    return stop_gradient(value) + jnp.where(jnp.isfinite(other), other - stop_gradient(other), 0)
