"""Tuning by gradient, with any optax optimiser."""

from collections.abc import Collection
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, check_count, notify
from jaxbn.learning.counts import count
from jaxbn.model.network import Network
from jaxbn.numerics.chunks import Progress
from jaxbn.tuning.objectives import Objective, member
from jaxbn.tuning.problem import Problem, Tuned

STRIDE = 10
"""Steps between two looks at the loss."""
PATIENCE = 3


def tune(
    network: Network,
    target: str,
    data: ArrayLike,
    objective: str | Objective = "mccl",
    optimizer: optax.GradientTransformation | None = None,
    *,
    steps: int = 500,
    penalty: float = 0.0,
    weights: ArrayLike | None = None,
    frozen: Collection[str] = (),
    batch_size: int | None = None,
    key: Array | None = None,
    mesh: Mesh | None = None,
    tolerance: float = 1e-6,
    progress: Progress | None = None,
) -> Tuned:
    """Tune the tables of `network`, usually counted ones, for classifying `data`.

    The result is the best network seen, so never worse on the training rows than the start. It stops once the
    loss falls by less than `tolerance` a step, or else after `steps`, with a notice; an annealed objective
    always runs them all. `penalty` is the precision of a normal prior on each log probability's shift from the
    start. The default optimiser is L-BFGS, or Adam for minibatches (which need a `key`) and annealed
    objectives. `progress` is called with the number of steps just made. For `jit`, `vmap` and `grad`, use
    `tune_fixed`.
    """
    problem = Problem.build(network, target, data, objective, weights, frozen, penalty, mesh)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(problem)):
        raise JaxbnError("tune looks at the loss to know when to stop, so it cannot be traced; use tune_fixed.")
    steps = check_count(steps, "steps")
    batch_size = _checked_size(batch_size, key)
    annealed = member(problem.objective, "hard", None) is not None
    scale = jnp.ones_like(network.probs)
    if optimizer is None and not annealed and batch_size is None:
        optimizer = _default("lbfgs")
        scale = _even_curvature(problem)
    optimizer = optimizer or _default("adam")

    position = problem.free.zeros()
    state = optimizer.init(position)
    best = network
    merits = [float(_merit(problem, position))]
    losses = []
    if not np.isfinite(merits[0]):
        raise JaxbnError(f"The objective is {merits[0]} at the start; it must be finite.")
    converged = False
    for done in range(0, steps, STRIDE):
        numbers = jnp.arange(done, min(done + STRIDE, steps))
        position, state, part = _advance(problem, position, state, scale, numbers, steps, key, optimizer, batch_size)
        losses.append(np.asarray(part))
        merits.append(float(_merit(problem, scale * position)))
        if progress:
            progress(len(numbers))
        if not np.isfinite([*losses[-1], merits[-1]]).all() or not np.isfinite(position).all():
            notify(
                f"The loss stopped being finite by step {done + len(numbers)}, so the best network before that is "
                "kept; lower the learning rate, or check the objective."
            )
            return Tuned(best, jnp.asarray(np.concatenate(losses)), False)
        if merits[-1] < min(merits[:-1]):
            best = problem.free.network(scale * position)
        recent = merits[-PATIENCE - 1 :]
        converged = len(recent) > PATIENCE and max(recent) - min(recent) <= tolerance * STRIDE * PATIENCE
        if converged and not annealed:
            break
    if not converged and not annealed:
        notify(
            f"Tuning had not converged after {steps:,} steps, so the best network so far is kept; allow more steps, "
            "or add a penalty, without which separable classes have no best network."
        )
    return Tuned(best, jnp.asarray(np.concatenate(losses)), converged)


def tune_fixed(
    network: Network,
    target: str,
    data: ArrayLike,
    objective: str | Objective = "mccl",
    optimizer: optax.GradientTransformation | None = None,
    *,
    steps: int = 200,
    penalty: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    frozen: Collection[str] = (),
    batch_size: int | None = None,
    key: Array | None = None,
    mesh: Mesh | None = None,
) -> Tuned:
    """`tune` for exactly `steps` steps, returning the last network, as a pure function.

    It works under `jit` and `vmap`, and is differentiable through the whole run: in the start, the penalty, the
    weights, the objective's settings and the optimiser's. The default optimiser is Adam. `converged` says
    whether the last ten steps changed the loss by less than 1e-4.
    """
    problem = Problem.build(network, target, data, objective, weights, frozen, penalty, mesh)
    steps = check_count(steps, "steps")
    batch_size = _checked_size(batch_size, key)
    optimizer = optimizer or _default("adam")
    start = problem.free.zeros()
    shifts, _, losses = run_steps(
        problem, start, optimizer.init(start), 1.0, jnp.arange(steps), steps, key, optimizer, batch_size
    )
    return Tuned(problem.free.network(shifts), losses, (steps > 1) & (jnp.ptp(losses[-STRIDE:]) < 1e-4))


@cache
def _default(name: str) -> optax.GradientTransformation:
    """One object for each, so that compiled steps are found again. `eps_root` keeps Adam's own gradient finite."""
    return optax.lbfgs() if name == "lbfgs" else optax.adam(0.05, eps_root=1e-12)


def _checked_size(batch_size: int | None, key: Array | None) -> int | None:
    if batch_size is not None and key is None:
        raise JaxbnError("Minibatches are drawn at random, so they need a key, such as key=jax.random.key(0).")
    return None if batch_size is None else check_count(batch_size, "rows in a minibatch")


def _even_curvature(problem: Problem) -> Array:
    """A scale for each shift that evens out the loss's curvature, which grows with the rows in its cell."""
    batch = problem.batch
    rows = count(problem.free.start.structure, batch.data, batch.weights, mesh=batch.mesh).cells
    return jnp.sqrt(batch.weights.sum() / (rows + 4 * problem.penalty + batch.weights.mean()))


def run_steps(
    problem: Problem,
    position: Array,
    state: Any,
    scale: Any,
    numbers: Array,
    steps: int,
    key: Any,
    optimizer: optax.GradientTransformation,
    batch_size: int | None,
) -> tuple[Array, Any, Array]:
    update = optax.with_extra_args_support(optimizer).update

    @jax.checkpoint
    def step(carry: tuple[Array, Any], number: Array) -> tuple[tuple[Array, Any], Array]:
        position, state = carry
        rows = None
        share = (number / jnp.maximum(steps - 1, 1)).astype(position.dtype)
        if batch_size is not None:
            rows = jax.random.randint(jax.random.fold_in(key, number), (batch_size,), 0, len(problem.batch.data))

        def loss(at: Array) -> Array:
            return problem.loss(scale * at, share, rows)

        value, slope = jax.value_and_grad(loss)(position)
        change, state = update(slope, state, position, value=value, grad=slope, value_fn=loss)
        return (position + change, state), value

    (position, state), losses = lax.scan(step, (position, state), numbers)
    return position, state, losses


_advance = partial(jax.jit, static_argnames=("optimizer", "batch_size"))(run_steps)
_merit = jax.jit(Problem.merit)
