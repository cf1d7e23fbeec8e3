"""Tuning by gradient, with any Optax optimiser.

`run_steps` is the one run of gradient steps. `tune` calls it in strides, and looks at the loss between them.
`tune_fixed` calls it once, and `guarded` maps it over penalties and over resamples.
"""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.errors import JaxbnError, check_count, notify
from jaxbn.learning.counts import count_quietly
from jaxbn.model.network import Network
from jaxbn.numerics.chunks import Progress
from jaxbn.tuning.objectives import Objective, member
from jaxbn.tuning.problem import Problem, Tuned

STRIDE = 10
"""`tune` makes this many steps between two looks at the loss. Fewer would stop sooner, but wait for the host more."""
PATIENCE = 3
"""The loss must stay level for this many strides, so that one flat stride is not taken for convergence."""
_ADAM = optax.adam(0.05, eps_root=1e-12)
"""This is one object, so that compiled steps are found again. `eps_root` keeps Adam's own gradient finite."""
_LBFGS = optax.lbfgs()
"""This too is one object, so that compiled steps are found again."""


def tune(
    network: Network,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    objective: str | Objective = "mccl",
    optimizer: optax.GradientTransformation | None = None,
    *,
    steps: int = 500,
    penalty: float = 0.0,
    weights: Float[ArrayLike, "rows"] | None = None,
    frozen: Collection[str] = (),
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    mesh: Mesh | None = None,
    tolerance: float = 1e-6,
    progress: Progress | None = None,
) -> Tuned:
    r"""Tunes a network's tables for classifying, by gradient steps until the loss stops falling.

    The loss is

    $$L(s) + \frac{\lambda}{2W} \sum_i s_i^2$$

    where $s_i$ is the shift of cell $i$'s log probability from the start (see `FreeTables`), $L$ is the objective,
    $\lambda$ the penalty and $W$ the rows' total weight. For `jit`, `vmap` and `grad`, use `tune_fixed`.

    Args:
        network: The network to start from, usually a counted one.
        target: The name of the class variable.
        data: The encoded training rows. A missing value is -1, and is summed out.
        objective: "mccl", "weighted_error", "blend", "margin", or any function of a network and a `Batch`.
        optimizer: An Optax optimiser. The default is L-BFGS, or Adam for minibatches and for annealed objectives
            such as `WeightedError`.
        steps: The most steps to make. An annealed objective always runs them all; any other gives a notice if it
            has not converged by then.
        penalty: $\lambda$, the precision of a normal prior on each shift.
        weights: How many cases each row stands for.
        frozen: The variables whose tables must not change.
        batch_size: The rows in a random minibatch. By default every step uses all rows.
        key: A JAX random key, which minibatches need.
        mesh: The devices to spread the rows over.
        tolerance: Tuning stops once the loss falls by less than this a step.
        progress: A function that is called with the number of steps just made.

    Returns:
        A named tuple. `network` is the best one seen, so never worse on the training rows than the start. `losses`
        has the loss at each step, and `converged` says whether it had stopped falling.

    Raises:
        JaxbnError: If the start gives a row probability zero, the objective is not finite there, or the call is
            traced.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> result = jaxbn.tune(network, "Payment", data, penalty=10)
        >>> result.converged, bool(result.losses[-1] < result.losses[0])
        (True, True)

    References:
        Wijayatunga, *Bayesian networks for classification*, eqs. 7-9.
    """
    problem = Problem.build(network, target, data, objective, weights, frozen, penalty, mesh)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(problem)):
        raise JaxbnError("tune looks at the loss to know when to stop, so it cannot be traced; use tune_fixed.")
    steps = check_count(steps, "steps")
    batch_size = _checked_batch_size(batch_size, key)
    annealed = member(problem.objective, "hard", None) is not None
    use_lbfgs = optimizer is None and not annealed and batch_size is None
    optimizer = _LBFGS if use_lbfgs else optimizer or _ADAM
    scale = _preconditioner(problem) if use_lbfgs else jnp.ones_like(network.probs)

    position = problem.free.zeros()
    carry = position, optimizer.init(position)
    best = network
    merits = [finite_at_start(float(_merit(problem, position)))]
    losses = []
    converged = False
    for done in range(0, steps, STRIDE):
        stride = jnp.arange(done, min(done + STRIDE, steps))
        shifts, stride_losses, carry = _run_stride(problem, optimizer, steps, key, batch_size, (stride, carry, scale))
        losses.append(np.asarray(stride_losses))
        merits.append(float(_merit(problem, shifts)))
        if progress:
            progress(len(stride))
        if not np.isfinite([*losses[-1], merits[-1]]).all() or not np.isfinite(shifts).all():
            notify(
                f"The loss stopped being finite by step {done + len(stride)}, so the best network before that is "
                "kept; lower the learning rate, or check the objective."
            )
            return Tuned(best, jnp.asarray(np.concatenate(losses)), converged=False)
        if merits[-1] < min(merits[:-1]):
            best = problem.free.network(shifts)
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
    data: Int[ArrayLike, "rows variables"],
    objective: str | Objective = "mccl",
    optimizer: optax.GradientTransformation | None = None,
    *,
    steps: int = 200,
    penalty: Float[ArrayLike, ""] = 0.0,
    weights: Float[ArrayLike, "rows"] | None = None,
    frozen: Collection[str] = (),
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    mesh: Mesh | None = None,
) -> Tuned:
    """Tunes as `tune` does, but for a fixed number of steps, as a pure function.

    It works under `jit` and `vmap`, and is differentiable through the whole run: in the start, the penalty, the
    weights, the objective's settings and the optimiser's.

    Args:
        network: The network to start from, usually a counted one.
        target: The name of the class variable.
        data: The encoded training rows. A missing value is -1, and is summed out.
        objective: "mccl", "weighted_error", "blend", "margin", or any function of a network and a `Batch`.
        optimizer: An Optax optimiser. The default is Adam.
        steps: The exact number of steps to make.
        penalty: The precision of a normal prior on each log probability's shift from the start.
        weights: How many cases each row stands for. Folds and resamples can be given in this way.
        frozen: The variables whose tables must not change.
        batch_size: The rows in a random minibatch. By default every step uses all rows.
        key: A JAX random key, which minibatches need.
        mesh: The devices to spread the rows over.

    Returns:
        A named tuple. `network` is the last one, `losses` has the loss at each step, and `converged` says whether
        the last ten steps changed it by less than 1e-4.

    Examples:
        Three penalties at once. The weakest ends with the lowest training loss.

        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> def last_loss(penalty):
        ...     return jaxbn.tune_fixed(network, "Payment", data, penalty=penalty).losses[-1]
        >>> int(jax.vmap(last_loss)(jax.numpy.array([100.0, 10.0, 1.0])).argmin())
        2
    """
    problem = Problem.build(network, target, data, objective, weights, frozen, penalty, mesh)
    steps = check_count(steps, "steps")
    shifts, losses, _ = run_steps(problem, optimizer or _ADAM, steps, key, _checked_batch_size(batch_size, key))
    return Tuned(problem.free.network(shifts), losses, converged=(steps > 1) & (jnp.ptp(losses[-STRIDE:]) < 1e-4))


def run_steps(
    problem: Problem, optimizer: Any, steps: int, key: Any, batch_size: int | None, resume: Any = None
) -> tuple[Float[Array, "cells"], Float[Array, "steps"], Any]:
    """Makes `steps` gradient steps from shifts of zero, as a pure function.

    It returns the last shifts, the loss before each step, and the carry: the optimiser's position and state.

    To make only some of the steps, `resume` gives their numbers, the carry to go on from, and a scale for each cell.
    The optimiser then moves a position whose product with that scale is the shifts.
    """
    zeros = problem.free.zeros()
    step_numbers, carry, scale = resume or (jnp.arange(steps), (zeros, optimizer.init(zeros)), 1.0)
    update = optax.with_extra_args_support(optimizer).update

    @jax.checkpoint  # A gradient through the whole run then stores only each step's carry.
    def step(carry: Any, number: Int[Array, ""]) -> tuple[Any, Float[Array, ""]]:
        position, optimizer_state = carry
        progress = (number / jnp.maximum(steps - 1, 1)).astype(position.dtype)
        rows = None
        if batch_size is not None:
            rows = jax.random.randint(jax.random.fold_in(key, number), (batch_size,), 0, len(problem.batch.data))

        def loss_at(position: Float[Array, "cells"]) -> Float[Array, ""]:
            return problem.loss(scale * position, progress, rows)

        loss, grad = jax.value_and_grad(loss_at)(position)
        change, optimizer_state = update(grad, optimizer_state, position, value=loss, grad=grad, value_fn=loss_at)
        return (position + change, optimizer_state), loss

    (position, optimizer_state), losses = jax.lax.scan(step, carry, step_numbers)
    return scale * position, losses, (position, optimizer_state)


_run_stride = jax.jit(run_steps, static_argnames=("optimizer", "batch_size"))
_merit = jax.jit(Problem.merit)


def finite_at_start(merit: float) -> float:
    """Returns the objective's value at the start, or raises if tuning cannot begin from it."""
    if not np.isfinite(merit):
        raise JaxbnError(f"The objective is {merit} at the start; it must be finite.")
    return merit


def _checked_batch_size(batch_size: int | None, key: PRNGKeyArray | None) -> int | None:
    if batch_size is not None and key is None:
        raise JaxbnError("Minibatches are drawn at random, so they need a key, such as key=jax.random.key(0).")
    return None if batch_size is None else check_count(batch_size, "rows in a minibatch")


def _preconditioner(problem: Problem) -> Float[Array, "cells"]:
    """Returns a scale for each shift that evens out the loss's curvature, which grows with the rows in its cell."""
    batch = problem.batch
    counts = count_quietly(problem.free.start.structure, batch.data, batch.weights, mesh=batch.mesh).cells
    # A row adds at most 1/4 to the log loss's curvature, so the penalty counts as 4 rows for each unit. One more row
    # of mean weight keeps an empty cell's scale finite.
    return jnp.sqrt(batch.weights.sum() / (counts + 4 * problem.penalty + batch.weights.mean()))
