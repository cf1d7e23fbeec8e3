r"""The gradient of the tuned network in whatever the loss depends on, by the implicit function theorem.

At the optimum $s$ of a loss $F(s, p)$, the slope $\nabla_s F$ is zero for every value of the parameters $p$. So a
function of the optimum, with gradient $g$ in $s$, has the gradient

$$-\nabla_p (v \cdot \nabla_s F), \quad H v = g$$

in $p$, where $H$ is the Hessian in $s$. Conjugate gradients find $v$ from products with $H$, so neither $H$ nor any
step of the descent is stored. The formula holds only at a smooth optimum that settles the function's value. Where the
checks here find otherwise, the gradient is NaN, and a notice says why.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float

from jaxbn.errors import notify
from jaxbn.numerics import safe
from jaxbn.numerics.derivatives import refusing_derivatives
from jaxbn.numerics.linear import dot
from jaxbn.tuning.objectives import member
from jaxbn.tuning.problem import Problem

NEWTON_STEPS = 30
"""A few steps refine a smooth optimum. The rest are for the long, curved valleys that a weak penalty leaves."""
CG_STEPS = 1000
"""This bounds the time spent on a system that has no solution. One that has takes tens of steps, or a few hundred."""
ACCURACY = 0.01
"""A gradient is given only if the checks put its error below this share."""
SHORTFALL = 0.01
"""A descent that converged may lack this share of the fall from the start's loss to the optimum's."""
UNCONVERGED_SHORTFALL = 1e-5
"""One that ran out of steps may lack only this share, since its user may have stopped it early on purpose."""

Vector = Float[Array, "cells"]
Loss = Callable[[Vector, list[Any]], Float[Array, ""]]
"""A function of the shifts, and of a list of every array that the loss depends on."""


class Checks(NamedTuple):
    """What must hold for the formula to be right: a flag for each, or the words for its failure."""

    is_near: Any
    is_stationary: Any
    is_determined: Any
    skips_path: Any


_FAILURES = Checks(
    is_near="tuning stopped short of an optimum; allow more steps, add a penalty, or let the learning rate decay",
    is_stationary="the loss has no smooth minimum there; raise the penalty, use float64, or smooth the objective",
    is_determined="the training rows leave the result undetermined, or nearly so; raise the penalty, or use float64",
    skips_path="only the last of its losses has a gradient",
)
_FIRST_ONLY = "tune has first derivatives only; use tune_fixed for higher ones."


def with_implicit_gradient(
    problem: Problem, shifts: Vector, losses: Float[Array, "steps"], converged: Bool[Array, ""]
) -> tuple[Vector, Float[Array, "steps"]]:
    """Returns the shifts and losses of a descent. Under `grad`, they are refined and get the optimum's gradient."""
    if member(problem.objective, "hard", None) is None:
        return _at_optimum(problem, shifts, losses, converged)
    # The loss depends on all that the result does, so it carries any derivative to the guard.
    shifts, losses, _ = refusing_derivatives(
        "tune chooses this result by the objective's hard form, so it is no optimum and has no gradient; use "
        "tune_fixed, or give tune a smooth objective such as WeightedError(...).smooth().",
        (shifts, losses, problem.loss(shifts, problem.batch.progress)),
    )
    return shifts, losses


@jax.jit
def _at_optimum(problem: Problem, shifts: Vector, losses: Array, converged: Array) -> tuple[Vector, Array]:
    # Tracing turns all that the loss reads into a list of arrays, also what a user's function closes over.
    # `jax.closure_convert` would leave traced integers behind, such as the rows.
    traced = jax.make_jaxpr(lambda shifts: problem.loss(shifts, problem.batch.progress))(shifts)
    jaxpr = traced.jaxpr

    def loss(shifts: Vector, parameters: list[Any]) -> Float[Array, ""]:
        return jax.core.eval_jaxpr(jaxpr, parameters, shifts)[0]

    scale = lax.stop_gradient(problem).preconditioner()
    return _unchanged(loss, list(traced.consts), scale, shifts, losses, converged)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unchanged(
    loss: Loss, parameters: list[Any], scale: Vector, shifts: Vector, losses: Array, converged: Array
) -> Any:
    return shifts, losses


class Optimum(NamedTuple):
    """What the backward pass needs. Each parameter is in one of the two lists, and is None in the other."""

    varied: list[Any]
    fixed: list[Any]
    scale: Vector
    shifts: Vector
    is_near: Bool[Array, ""]
    """Whether the descent had ended near this optimum."""
    is_stationary: Bool[Array, ""]


def _forward(loss: Loss, parameters: list[Any], *others: Any) -> tuple[tuple[Vector, Array], Optimum]:
    varied = [parameter.value if parameter.perturbed else None for parameter in parameters]
    fixed = [None if parameter.perturbed else parameter.value for parameter in parameters]
    varied, fixed = refusing_derivatives(_FIRST_ONLY, (varied, fixed))
    scale, found, losses, converged = custom_vjp_primal_tree_values(others)

    def loss_at(shifts: Vector) -> Float[Array, ""]:
        return loss(shifts, _merged(varied, fixed))

    at_start = loss_at(jnp.zeros_like(found))
    # A loss that is a sum and not a mean has larger slopes and rounding errors.
    scale = scale / jnp.sqrt(jnp.maximum(jnp.abs(at_start), 1)).astype(scale.dtype)
    shifts, slope = _refined(loss_at, scale, found)
    at_found, at_optimum = lax.map(loss_at, jnp.stack([found, shifts]))
    allowed = jnp.where(converged, SHORTFALL, UNCONVERGED_SHORTFALL) * (at_start - at_optimum)
    rounding = 16 * jnp.finfo(found.dtype).eps * jnp.abs(at_optimum)
    is_near = jnp.abs(at_found - at_optimum) <= allowed + rounding
    is_stationary = slope <= _precision(found)
    is_valid = is_near & is_stationary
    shifts = jnp.where(is_valid, shifts, found)
    losses = losses.at[-1].set(jnp.where(is_valid, at_optimum.astype(losses.dtype), losses[-1]))
    return (shifts, losses), Optimum(varied, fixed, scale, shifts, is_near, is_stationary)


def _refined(loss: Callable[[Vector], Array], scale: Vector, shifts: Vector) -> tuple[Vector, Float[Array, ""]]:
    """Takes Newton steps, and returns the shifts with the least slope, and that slope's length.

    A descent stops when the loss is level, and rare cells can then be far from their optimum. These steps look only at
    slopes, which keep many more of their digits there.
    """
    noise = jnp.maximum(2 * jnp.finfo(shifts.dtype).eps, 1e-12)

    def step(carry: Any) -> Any:
        number, shifts, best_shifts, least_slope = carry
        slope, curvature = _derivatives(loss, scale, shifts)
        length = jnp.linalg.norm(slope)
        # Damping by the slope's length makes a singular Hessian regular, and keeps the convergence quadratic.
        change, _ = cg(lambda v: curvature(v) + length * v, -slope, tol=0.01, atol=noise, maxiter=CG_STEPS)
        best_shifts = jnp.where(length < least_slope, shifts, best_shifts)
        return number + 1, shifts + scale * change, best_shifts, jnp.fmin(length, least_slope)

    def goes_on(carry: Any) -> Bool[Array, ""]:
        number, *_, least_slope = carry
        return (number < NEWTON_STEPS) & (least_slope > noise)

    *_, best_shifts, least_slope = lax.while_loop(goes_on, step, (0, shifts, shifts, jnp.array(jnp.inf, shifts.dtype)))
    return best_shifts, least_slope


def _backward(loss: Loss, optimum: Optimum, cotangents: Any) -> tuple[Any, ...]:
    varied, fixed, scale, shifts, is_near, is_stationary = optimum
    in_shifts, in_losses = cotangents
    in_shifts = jnp.zeros_like(shifts) if isinstance(in_shifts, SymbolicZero) else in_shifts
    in_losses = jnp.zeros(1, shifts.dtype) if isinstance(in_losses, SymbolicZero) else in_losses
    in_shifts = refusing_derivatives(_FIRST_ONLY, in_shifts)

    # The system is solved twice, from zero and from a random guess. Whatever a singular Hessian leaves open, and
    # whatever the solver leaves unfinished, differs between the two.
    slope, curvature = _derivatives(lambda shifts: loss(shifts, _merged(varied, fixed)), scale, shifts)
    size = jnp.linalg.norm(scale * in_shifts)
    right_side = safe.divide(scale * in_shifts, size)
    guess = jax.random.normal(jax.random.key(0), shifts.shape, shifts.dtype) / len(shifts) ** 0.5
    guess = jnp.where(size > 0, guess, 0)

    def solve(first: Vector) -> tuple[Vector, Vector]:
        solution, _ = cg(curvature, right_side, first, tol=_precision(shifts), maxiter=CG_STEPS)
        return solution, curvature(solution)

    (solution, other), (product, _) = lax.map(solve, jnp.stack([jnp.zeros_like(guess), guess]))
    # JAX's solver gives no status, so the residual is computed.
    is_solved = jnp.linalg.norm(product - right_side) <= ACCURACY / 10
    # Where classes are separable the slope and the curvature fade together, and Newton's steps stay long for ever.
    next_step = safe.divide(dot(solution, slope), dot(solution, product)) * scale * solution
    is_settled = jnp.abs(next_step).max() <= ACCURACY

    def gradient_for(direction: Vector) -> list[Any]:
        def change_in_result(varied: list[Any]) -> Float[Array, ""]:
            parameters = _merged(varied, fixed)
            value, along = jax.jvp(lambda shifts: loss(shifts, parameters), (shifts,), (size * scale * direction,))
            return in_losses[-1] * value - along

        return jax.grad(change_in_result)(varied)

    gradients = lax.map(gradient_for, jnp.stack([solution, other, solution + guess]))
    agree = jax.tree.map(_agree, gradients)
    checks = Checks(
        is_stationary=is_stationary,
        is_near=is_near,
        is_determined=is_solved & is_settled,
        skips_path=(in_losses[:-1] == 0).all(),
    )
    all_agree = jnp.array([leaf.all() for leaf in jax.tree.leaves(agree)], bool).all()
    is_valid = jax.pure_callback(
        _verdict, jax.ShapeDtypeStruct((), bool), checks, all_agree, vmap_method="broadcast_all"
    )
    gradient = jax.tree.map(lambda three, agree: jnp.where(is_valid & agree, three[0], jnp.nan), gradients, agree)
    return gradient, None, None, None, None


_unchanged.defvjp(_forward, _backward, symbolic_zeros=True)


def _agree(gradients: Float[Array, "3 ..."]) -> Bool[Array, "..."]:
    """Returns whether the gradients from the two solves agree.

    The third is from the solution plus the random guess. That shows how large a gradient in these parameters usually
    is, so that one which happens to be near zero is not refused.
    """
    first, second, disturbed = gradients
    usual_size = jnp.abs(first).max(initial=0) + jnp.abs(disturbed - first).max(initial=0)
    return jnp.abs(second - first) <= ACCURACY * usual_size


def _derivatives(loss: Callable[[Vector], Array], scale: Vector, shifts: Vector) -> tuple[Vector, Any]:
    """Returns the slope, and a function that multiplies by the Hessian, both in units of `scale`."""

    def slope_at(move: Vector) -> Vector:
        return scale * jax.grad(loss)(shifts + scale * move)

    return jax.linearize(slope_at, jnp.zeros_like(shifts))


def _precision(shifts: Vector) -> float:
    """Returns the least slope, and the least share of a residual, that rounding lets a solver be sure to reach."""
    return max(100 * float(jnp.finfo(shifts.dtype).eps), 1e-8)


def _merged(varied: list[Any], fixed: list[Any]) -> list[Any]:
    return [other if parameter is None else parameter for parameter, other in zip(varied, fixed, strict=True)]


def _verdict(checks: Checks, all_agree: Bool[np.ndarray, "..."]) -> Bool[np.ndarray, "..."]:
    """Returns whether all checks passed, and gives a notice for the first that did not. It runs on the host."""
    checks = jax.tree.map(np.asarray, checks)
    reported = checks._replace(is_determined=checks.is_determined & np.asarray(all_agree))
    reasons = [reason for reason, passed in zip(_FAILURES, reported, strict=True) if not passed.all()]
    if reasons:
        notify(f"The gradient through tune is NaN, because {reasons[0]}. tune_fixed differentiates the steps instead.")
    return np.all(checks, 0)
