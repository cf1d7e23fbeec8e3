"""Moves draws of the weights' errors inside the monotone constraints.

Laplace's approximation is a normal distribution, which knows nothing of the signs that some weights must have. So each
of its draws is replaced by the nearest one that has those signs. Distance is measured in the curvature, so a weight
that must move takes its correlated neighbours with it, and the draw still fits the data. In that measure no draw ends
further from the fitted weights than it began, since the fitted weights have the signs too.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular
from jaxtyping import Bool, Float, Int

from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.regression import Signs, within_signs
from jaxbn.methods.loglinear.shapes import Roots, Scalar, Weights

ColumnDraws = Float[Array, "columns draws"]


@light_jit
def projected(
    deviations: Float[Array, "columns 1 draws"], weights: Weights, signs: Signs, roots: Roots
) -> tuple[Float[Array, "columns 1 draws"], Bool[Array, ""]]:
    """The nearest deviations that leave the `weights` their `signs`, and whether the solver converged.

    The curvature is the inverse of L'L, for the `roots` L. The solver is the alternating direction method of
    multipliers (Boyd et al. 2011), on all draws at once. It takes turns to pull each draw toward a copy that has the
    signs, and to clip the result for the next copy. The copy is returned, so the signs hold even without convergence.
    """
    drawn = deviations[:, 0]
    identity = jnp.eye(len(drawn), dtype=drawn.dtype)
    covariance = dot(roots[0].T, roots[0])
    curvatures = (solve_triangular(roots[0], identity, lower=True) ** 2).sum(1)
    # A constrained weight is pulled with a precision between its marginal one and the one it would have if all others
    # were known. That sets only the solver's speed. The free weights are not pulled, and follow the others.
    stiffness = jnp.abs(signs) * (curvatures / jnp.diag(covariance))[:, None] ** 0.25
    # The precision P is the stiffness squared. With covariance C, a draw goes C (C + 1 / P)⁻¹ of the way to its goal.
    system = stiffness * covariance * stiffness.T + identity
    pull = (stiffness * cho_solve(cho_factor(system), stiffness * covariance)).T

    def clipped(draws: ColumnDraws) -> ColumnDraws:
        return jnp.where(signs == 0, draws, within_signs(weights + draws, signs) - weights)

    def step(carry: tuple[Int[Array, ""], ColumnDraws, Scalar]) -> tuple[Int[Array, ""], ColumnDraws, Scalar]:
        taken, unclipped, _ = carry
        copy = clipped(unclipped)
        # What the clip took off is the multiplier, which puts the goal that far inside the bound.
        goal = 2 * copy - unclipped
        change = drawn + dot(pull, goal - drawn) - copy
        return taken + 1, unclipped + change, jnp.abs(change * stiffness).max()

    def unfinished(carry: tuple[Int[Array, ""], ColumnDraws, Scalar]) -> Bool[Array, ""]:
        taken, _, change = carry
        return (taken < settings.current.projection_steps) & (change > settings.current.projection_tolerance)

    _, unclipped, change = lax.while_loop(unfinished, step, (jnp.int32(0), drawn, jnp.array(jnp.inf, drawn.dtype)))
    return clipped(unclipped)[:, None], change <= settings.current.projection_tolerance
