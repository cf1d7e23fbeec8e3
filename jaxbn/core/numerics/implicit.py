r"""The derivatives of an optimum in whatever its loss depends on, by the implicit function theorem.

At the optimum $s$ of a loss $F(s, p)$, the slope $\nabla_s F$ is zero for every value of the parameters $p$. So a
change $\dot p$ moves the optimum by the $\dot s$ that solves

$$H \dot s = -\partial_p (\nabla_s F) \, \dot p$$

where $H$ is the Hessian in $s$. JAX transposes this rule for gradients, and applies it again for higher derivatives.
Conjugate gradients need only products with $H$, so neither a large $H$ nor any step is stored. The formula holds
only at a smooth optimum that settles the answer. Where the checks here find otherwise, the derivative is NaN, and a
notice says why.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Bool, Float

from jaxbn.core.numerics import random, safe
from jaxbn.core.numerics.linear import dot
from jaxbn.errors import notify

NEWTON_STEPS = 30
"""A few steps refine a smooth optimum. The rest are for the long, curved valleys that a weak penalty leaves."""
CG_STEPS = 1000
"""The most conjugate-gradient steps. A system that has a solution takes tens of steps, or a few hundred."""
ACCURACY = 0.01
"""A derivative is given only if the checks put its error below this share."""
SHORTFALL = 0.01
"""A descent that converged may fall short by this share of the drop from the start's loss to the optimum's."""
UNCONVERGED_SHORTFALL = 1e-5
"""The same share for a descent that ran out of steps. It is smaller, since the user may have stopped on purpose."""
MOST_WRITTEN_OUT = 64
"""The most shifts whose Hessian is formed as a matrix. That costs about one solve, and serves a whole `vmap`."""
PROBES = 4
"""The number of random directions that show how large a derivative in some parameters usually is."""

Vector = Float[Array, "size"]
Flag = Bool[Array, ""]


class Reasons(NamedTuple):
    """The notice for each way in which the formula can fail."""

    stopped_short: str
    not_smooth: str
    undetermined: str
    earlier_loss: str


class _Loss(NamedTuple):
    at: Callable[[Vector, list[Any]], Float[Array, ""]]
    """A function of the shifts, and of a list of every array that the loss depends on."""
    reasons: Reasons


class _RefinedOptimum(NamedTuple):
    """A descent's result, once it is refined and checked. Nothing here has a derivative."""

    shifts: Vector
    value: Float[Array, ""]
    scale: Vector
    is_near: Flag
    """Whether the descent had ended near this optimum."""
    is_stationary: Flag
    probes: Float[Array, "1+probes size"]
    """Random directions, in units of `scale`. The first is the part of the second along which the loss is flat."""


def at_optimum(
    loss: Callable[[Vector], Array], scale: Vector, shifts: Vector, losses: Array, converged: Flag, reasons: Reasons
) -> tuple[Vector, Float[Array, "steps"]]:
    """Returns the shifts and losses of a descent from 0. If they are differentiated, they are the optimum's.

    The derivatives are in all that the `loss` closes over. The `scale` is a unit for each shift, in which the loss has
    a curvature of about 1.
    """
    # Tracing turns all that the loss reads into a list of arrays, also what a user's function closes over.
    # `jax.closure_convert` would leave traced integers behind, such as the rows.
    traced = jax.make_jaxpr(loss)(shifts)
    jaxpr = traced.jaxpr
    explicit = _Loss(lambda shifts, parameters: jax.core.eval_jaxpr(jaxpr, parameters, shifts)[0], reasons)
    return _unchanged(explicit, list(traced.consts), *lax.stop_gradient((scale, shifts, losses, converged)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _unchanged(
    loss: _Loss, parameters: list[Any], scale: Vector, shifts: Vector, losses: Array, converged: Flag
) -> Any:
    return shifts, losses


@partial(_unchanged.defjvp, symbolic_zeros=True)
def _refined_with_change(loss: _Loss, primals: Any, tangents: Any) -> Any:
    parameters, scale, found, losses, converged = primals
    constant = lax.stop_gradient(parameters)
    optimum = _checked(lambda shifts: loss.at(shifts, constant), scale, found, losses[-1], converged)
    (shifts, value), (in_shifts, in_value) = _root_with_change(loss, (parameters, optimum), (tangents[0], None))
    earlier = _only_if_unused(jnp.full(len(losses) - 1, in_value), loss.reasons.earlier_loss)
    return (shifts, jnp.append(losses[:-1], value)), (in_shifts, jnp.append(earlier, in_value))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(loss: _Loss, parameters: list[Any], optimum: _RefinedOptimum) -> tuple[Vector, Float[Array, ""]]:
    """The optimum's shifts and loss, as functions of the parameters."""
    return optimum.shifts, optimum.value


def _root_with_change(loss: _Loss, primals: Any, tangents: Any) -> Any:
    parameters, optimum = primals
    changes = {k: change for k, change in enumerate(tangents[0]) if not isinstance(change, SymbolicZero)}
    varied = {k: parameters[k] for k in changes}
    shifts, value = _root(loss, parameters, optimum)
    scale = optimum.scale

    def value_and_slope(shifts: Vector, varied: dict[int, Any]) -> tuple[Array, Vector]:
        value, slope = jax.value_and_grad(loss.at)(shifts, [varied.get(k, old) for k, old in enumerate(parameters)])
        return value, scale * slope

    _, in_parameters = jax.linearize(partial(value_and_slope, shifts), varied)
    is_determined = _is_determined(lambda changes: in_parameters(changes)[1], varied, optimum.probes)
    all_determined = jnp.array([flags.all() for flags in is_determined.values()], bool).all()
    passed = _reported(loss.reasons[:3], optimum.is_near, optimum.is_stationary, all_determined)
    is_optimum = passed[0] & passed[1]
    changes = {k: change * _one_if(is_optimum & is_determined[k], change) for k, change in changes.items()}
    in_value, in_slope = in_parameters(changes)

    slope, curvature = jax.linearize(lambda move: value_and_slope(shifts + scale * move, varied)[1], 0 * scale)

    def solve(curvature: Callable[[Vector], Vector], right_side: Vector) -> Vector:
        if len(right_side) <= MOST_WRITTEN_OUT:
            curvature = partial(dot, lax.map(curvature, jnp.eye(len(right_side), dtype=right_side.dtype)))
        size = jnp.linalg.norm(right_side)
        unit = safe.divide(right_side, size)
        solution = _conjugate_gradients(curvature, unit, _precision(unit))
        product = curvature(solution)
        is_solved = jnp.linalg.norm(product - unit) <= ACCURACY / 10
        # Where classes are separable the slope and the curvature fade together, and Newton's steps stay long for ever.
        next_step = safe.divide(dot(solution, slope), dot(solution, product)) * scale * solution
        is_settled = jnp.abs(next_step).max() <= ACCURACY
        # A failure that was reported above gets no second notice.
        [is_valid] = _reported(loss.reasons[2:3], (is_solved & is_settled) | ~is_optimum)
        return jnp.where(is_valid, size * solution, jnp.nan)

    in_shifts = -scale * lax.custom_linear_solve(curvature, in_slope, solve, symmetric=True)
    return (shifts, value), (in_shifts, in_value.astype(value.dtype))


_root.defjvp(_root_with_change, symbolic_zeros=True)


def _is_determined(in_slope: Callable[[Any], Vector], varied: dict[int, Any], probes: Array) -> dict[int, Array]:
    """Whether each parameter has a derivative. One that tilts the loss where it is flat would move the optimum far."""
    [tilts] = lax.stop_gradient(lax.map(jax.linear_transpose(in_slope, varied), probes))
    return {k: jnp.abs(tilt[0]) <= ACCURACY * jnp.abs(tilt[1:]).max(initial=0) for k, tilt in tilts.items()}


def _one_if(flags: Array, like: Array) -> Array:
    return jnp.where(flags, 1, jnp.nan).astype(like.dtype)


def _only_if_unused(changes: Vector, reason: str) -> Vector:
    """A derivative that does not exist. It is NaN, but adds nothing to a gradient that gives it no weight."""

    def transposed(_: Any, weights: Vector) -> Vector:
        [is_unused] = _reported((reason,), (weights == 0).all())
        return weights * _one_if(is_unused, weights)

    # A linear solve is the one linear operation of JAX whose two directions can be any functions.
    return lax.custom_linear_solve(lambda x: x, changes, lambda _, changes: changes * jnp.nan, transposed)


def _checked(
    loss: Callable[[Vector], Array], scale: Vector, found: Vector, last: Array, converged: Flag
) -> _RefinedOptimum:
    """Takes Newton steps from what a descent found, and keeps the shifts with the least slope if they are an optimum.

    A descent stops when the loss is level, and rare cells can then be far from their optimum. These steps look only at
    slopes, which keep many more of their digits there.
    """
    dtype = found.dtype
    at_start, at_found = lax.map(loss, jnp.stack([jnp.zeros_like(found), found]))
    # A loss that is a sum and not a mean has larger slopes and rounding errors.
    scale = scale / jnp.sqrt(jnp.maximum(jnp.abs(at_start), 1)).astype(dtype)
    noise = jnp.maximum(2 * jnp.finfo(dtype).eps, 1e-12)
    fixed_key = jnp.zeros(2, jnp.uint32)
    probes = random.normal(fixed_key, stream=0, shape=(PROBES, len(found)), dtype=dtype) / len(found) ** 0.5

    def step(before: _Refining) -> _Refining:
        """A Newton step, or at the end a search for the flat part of a probe. So one Hessian is compiled for both."""
        is_last = (before.number >= NEWTON_STEPS) | (before.least_slope <= noise)
        shifts = jnp.where(is_last, before.best, before.shifts)
        (value, slope), change_in = jax.linearize(
            lambda move: jax.value_and_grad(loss)(shifts + scale * move), 0 * scale
        )
        length = jnp.linalg.norm(scale * slope)
        # Damping by the slope's length makes a singular Hessian regular, and keeps the convergence quadratic.
        damping = jnp.where(is_last, 0, length)
        move = _conjugate_gradients(
            lambda direction: scale * change_in(direction)[1] + damping * direction,
            right_side=jnp.where(is_last, 0, -scale * slope),
            tolerance=jnp.where(is_last, _precision(found) / 10, jnp.maximum(0.01 * length, noise)),
            guess=jnp.where(is_last, probes[0], 0),
        )
        is_best = is_last | (length < before.least_slope)
        best = jnp.where(is_best, shifts, before.best)
        least_slope = jnp.fmin(length, before.least_slope)
        return _Refining(
            number=before.number + 1,
            shifts=shifts + scale * move,
            best=best,
            least_slope=least_slope,
            value=value,
            move=move,
            is_done=is_last,
        )

    first = _Refining(
        number=jnp.int32(0),
        shifts=found,
        best=found,
        least_slope=jnp.array(jnp.inf, dtype),
        value=at_found,
        move=found,
        is_done=jnp.array(False),
    )
    end = lax.while_loop(lambda state: ~state.is_done, step, first)
    allowed = jnp.where(converged, SHORTFALL, UNCONVERGED_SHORTFALL) * (at_start - end.value)
    rounding = 16 * jnp.finfo(dtype).eps * jnp.abs(end.value)
    is_near = jnp.abs(at_found - end.value) <= allowed + rounding
    is_stationary = end.least_slope <= _precision(found)
    is_valid = is_near & is_stationary
    return _RefinedOptimum(
        shifts=jnp.where(is_valid, end.best, found),
        value=jnp.where(is_valid, end.value.astype(last.dtype), last),
        scale=scale,
        is_near=is_near,
        is_stationary=is_stationary,
        probes=jnp.concatenate([end.move[None], probes]),
    )


class _Refining(NamedTuple):
    number: Array
    shifts: Vector
    best: Vector
    least_slope: Float[Array, ""]
    value: Float[Array, ""]
    """The loss before the latest step."""
    move: Vector
    """The latest step's move, in units of the scale."""
    is_done: Flag


def _conjugate_gradients(
    product: Callable[[Vector], Vector], right_side: Vector, tolerance: Any, guess: Vector | None = None
) -> Vector:
    """Solves a symmetric system to a residual of this length. JAX's own solver would compile the product twice."""

    def step(carry: Any) -> Any:
        number, solution, residual, direction = carry
        moved = product(direction)
        squared = dot(residual, residual)
        # The first step goes to the guess, and the search starts afresh from there.
        length = jnp.where(number == 0, 1, safe.divide(squared, dot(direction, moved)))
        residual = residual - length * moved
        kept = jnp.where(number == 0, 0, safe.divide(dot(residual, residual), squared))
        return number + 1, solution + length * direction, residual, residual + kept * direction

    def goes_on(carry: Any) -> Flag:
        number, _, residual, _ = carry
        return (number == 0) | ((number <= CG_STEPS) & (jnp.linalg.norm(residual) > tolerance))

    zeros = jnp.zeros_like(right_side)
    return lax.while_loop(goes_on, step, (0, zeros, right_side, zeros if guess is None else guess))[1]


def _precision(shifts: Vector) -> float:
    """Returns the least slope, and the least share of a residual, that rounding lets a solver be sure to reach."""
    return max(100 * float(jnp.finfo(shifts.dtype).eps), 1e-8)


def _reported(reasons: tuple[str, ...], *checks: Flag) -> Bool[Array, "checks"]:
    """Returns the checks, once the host has given a notice for the first that failed."""

    def on_host(passed: Bool[np.ndarray, "... checks"]) -> np.ndarray:
        failed = ~np.asarray(passed).reshape(-1, len(reasons)).all(0)
        if failed.any():
            notify(reasons[failed.argmax()])
        return passed

    flags = jnp.stack(checks)
    return jax.pure_callback(on_host, jax.ShapeDtypeStruct(flags.shape, bool), flags, vmap_method="broadcast_all")
