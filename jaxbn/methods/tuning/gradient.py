"""The two ways to tune by gradient, with any Optax optimiser.

`tune` descends until the loss is level, and is differentiated at the optimum. `tune_fixed` makes a fixed number of
steps, and is differentiated through them.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.model.network import Network
from jaxbn.core.numerics.chunks import Progress
from jaxbn.core.numerics.derivatives import refusing_derivatives
from jaxbn.core.numerics.implicit import Reasons, at_optimum
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.errors import JaxbnError, check_count
from jaxbn.methods.tuning.batch import work_of
from jaxbn.methods.tuning.descent import STRIDE, Descent
from jaxbn.methods.tuning.objectives import Objective, member
from jaxbn.methods.tuning.problem import Problem, Tuned
from jaxbn.methods.tuning.steps import LBFGS, run_steps
from jaxbn.methods.tuning.unrolled import differentiable

_ADAM = optax.adam(0.05, eps_root=1e-12)
"""This is one object, so that compiled steps are found again. `eps_root` damps steps on gradients below 1e-6."""
_HARD_FORM = (
    "tune chooses this result by the objective's hard form, so it is no optimum and has no gradient; use tune_fixed, "
    "or give tune a smooth objective such as WeightedError(...).smooth()."
)
_NO_DERIVATIVE = Reasons._make(
    f"The gradient through tune is NaN, because {reason}. tune_fixed differentiates the steps instead."
    for reason in (
        "tuning stopped short of an optimum; allow more steps, add a penalty, or let the learning rate decay",
        "the loss has no smooth minimum there; raise the penalty, use float64, or smooth the objective",
        "the training rows leave the result undetermined, or nearly so; raise the penalty, or use float64",
        "only the last of its losses has a gradient",
    )
)


def tune(
    network: Any,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    objective: str | Objective = "mccl",
    optimizer: optax.GradientTransformation | None = None,
    *,
    build: Callable[[Any], Network] | None = None,
    steps: int = 500,
    penalty: Any = 0.0,
    weights: Float[ArrayLike, "rows"] | None = None,
    frozen: Collection[str] = (),
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    mesh: Mesh | None = None,
    missing: Collection[str] | None = None,
    tolerance: float = 1e-6,
    progress: Progress | None = None,
) -> Tuned:
    r"""Tunes a network's tables for classifying, by gradient steps until the loss stops falling.

    The loss is

    $$L(s) + \frac{1}{2W} \sum_i \lambda_i s_i^2$$

    where $s_i$ is the shift of cell $i$'s log probability from the start (see `FreeTables`), $L$ is the objective and
    $\lambda_i$ the penalty. $W$ is the total weight of the rows with a class, or what the objective's method
    `cases(batch)` returns, if it has one. With `build`, $s_i$ is the shift of one float among the parameters.

    It works under `jit`, `vmap`, `grad`, `jvp` and `hessian`. The derivatives are those of the optimum, by the implicit
    function theorem, and their memory does not grow with the steps. They can be taken in the start, the penalty, the
    weights, the objective's fields, and the values that it or `build` closes over. Newton's method then first refines
    the result. A derivative is NaN, with a notice that says why, if the run ended away from a smooth optimum or the
    rows leave it undetermined.

    Without a penalty, many networks have the same log loss, so their tables have no gradient. Their predictions for
    complete rows do have one in the weights. Forward mode gives no NaN for such tables, but follows one of the equally
    good paths.

    Args:
        network: The network to start from, usually a counted one. With `build`, it is the parameters: any pytree.
        target: The name of the class variable.
        data: The encoded training rows. A missing value is -1, and is summed out.
        objective: "mccl", "weighted_error", "blend", "margin", or any function of a network and a `Batch`.
        optimizer: An Optax optimiser. The default is L-BFGS, or Adam for minibatches and for annealed objectives
            such as `WeightedError`.
        build: A JAX function from the parameters to a `Network`. Their floats are then tuned, in place of the tables.
        steps: The most steps to make. An annealed objective always runs them all; any other gives a notice if it
            has not converged by then.
        penalty: $\lambda$, the precision of a normal prior on each shift: one number, or one for each cell. With
            `build`, it may be a pytree like the parameters.
        weights: How many cases each row stands for.
        frozen: The variables whose tables must not change. With `build`, a frozen table stays at what the start
            builds, whatever the parameters then say, so it is no longer tied to any other.
        batch_size: The rows in a random minibatch. By default every step uses all rows.
        key: A JAX random key, which minibatches need.
        mesh: The devices to spread the rows over.
        missing: The only variables that traced rows may lack, as in `predict_proba`. `()` declares them complete, so
            that no step sums over gaps. Any other gap raises an error when the program runs.
        tolerance: Tuning stops once the loss falls by less than this in each step.
        progress: A function that is called with the number of steps just made. A traced run does not call it.

    Returns:
        A named tuple. `network` is the best one seen, so never worse on the training rows than the start. `losses`
        has the loss at each step, and `converged` says whether it had stopped falling. A traced run gives no notice
        of that, and repeats the last loss to give `steps` of them. The attribute `params` has the tuned parameters.

    Raises:
        JaxbnError: If the start gives a row probability zero or the objective is not finite there, unless the run is
            traced. Also if it is differentiated with an objective that has a `hard` form, such as `WeightedError`,
            or if `build` gives tables that are not probabilities.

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
    problem = Problem.build(network, target, data, objective, weights, frozen, penalty, mesh, missing, build)
    steps = check_count(steps, "steps")
    batch_size = _checked_batch_size(batch_size, key)
    annealed = member(problem.objective, "hard", None) is not None
    use_lbfgs = optimizer is None and not annealed and batch_size is None
    with job_of(work_of(problem.batch)):
        if use_lbfgs:
            optimizer = LBFGS
            scale = jax.lax.stop_gradient(problem).preconditioner()
        else:
            optimizer = optimizer or _ADAM
            scale = problem.free.zeros() + 1
        descent = Descent(
            problem=problem,
            optimizer=optimizer,
            scale=scale,
            steps=steps,
            key=key,
            batch_size=batch_size,
            tolerance=tolerance,
            stops_early=not annealed,
        )
        return descent.on_host(progress) or _traced_result(descent, annealed)


def _traced_result(descent: Descent, annealed: bool) -> Tuned:
    """Descends on the device, and gives the result the derivatives of an optimum, if it is one."""
    problem = descent.problem
    shifts, losses, converged = descent.on_device()
    if annealed:
        # The loss depends on all that the result does, so it carries any derivative to the guard.
        last_loss = problem.loss(shifts, problem.batch.progress)
        shifts, losses, _ = refusing_derivatives(_HARD_FORM, (shifts, losses, last_loss))
    else:
        shifts, losses = _at_optimum(problem, shifts, losses, converged)
    return problem.result(shifts, losses, converged)


@job_jit
def _at_optimum(problem: Problem, shifts: Array, losses: Array, converged: Array) -> tuple[Array, Array]:
    scale = jax.lax.stop_gradient(problem).preconditioner()
    loss = partial(problem.loss, progress=problem.batch.progress)
    return at_optimum(loss, scale, shifts, losses, converged, _NO_DERIVATIVE)


def tune_fixed(
    network: Any,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    objective: str | Objective = "mccl",
    optimizer: optax.GradientTransformation | None = None,
    *,
    build: Callable[[Any], Network] | None = None,
    steps: int = 200,
    penalty: Any = 0.0,
    weights: Float[ArrayLike, "rows"] | None = None,
    frozen: Collection[str] = (),
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    mesh: Mesh | None = None,
    missing: Collection[str] | None = None,
) -> Tuned:
    """Tunes as `tune` does, but for a fixed number of steps, as a pure function.

    It works under `jit` and `vmap`, and is differentiable through the whole run: in the start, the penalty, the
    weights, the objective's settings and the optimiser's. So the run need not reach an optimum, but a gradient's memory
    grows with the steps.

    Adam jumps when a cell that no row bore on gets its first row, however small that row's weight. There is no
    derivative at that jump, and the gradient holds such a cell at its start.

    Args:
        network: The network to start from, usually a counted one. With `build`, it is the parameters: any pytree.
        target: The name of the class variable.
        data: The encoded training rows. A missing value is -1, and is summed out.
        objective: "mccl", "weighted_error", "blend", "margin", or any function of a network and a `Batch`.
        optimizer: An Optax optimiser. The default is Adam.
        build: A JAX function from the parameters to a `Network`. Their floats are then tuned, in place of the tables.
        steps: The exact number of steps to make.
        penalty: The precision of a normal prior on each log probability's shift from the start: one number, or one
            for each cell.
        weights: How many cases each row stands for. Folds and resamples can be given in this way.
        frozen: The variables whose tables must not change.
        batch_size: The rows in a random minibatch. By default every step uses all rows.
        key: A JAX random key, which minibatches need.
        mesh: The devices to spread the rows over.
        missing: The only variables that traced rows may lack, as in `predict_proba`. `()` declares them complete, so
            that no step sums over gaps. Any other gap raises an error when the program runs.

    Returns:
        A named tuple. `network` is the last one, `losses` has the loss at each step, and `converged` says whether
        the last ten steps changed it by less than 1e-4.

    Raises:
        JaxbnError: If it is differentiated with L-BFGS or a line search as the optimiser.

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
    problem = Problem.build(network, target, data, objective, weights, frozen, penalty, mesh, missing, build)
    steps = check_count(steps, "steps")
    batch_size = _checked_batch_size(batch_size, key)
    shifts, losses = run_steps(problem, differentiable(optimizer or _ADAM), steps, key, batch_size)
    return problem.result(shifts, losses, converged=(steps > 1) & (jnp.ptp(losses[-STRIDE:]) < 1e-4))


def _checked_batch_size(batch_size: int | None, key: PRNGKeyArray | None) -> int | None:
    if batch_size is not None and key is None:
        raise JaxbnError("Minibatches are drawn at random, so they need a key, such as key=jax.random.key(0).")
    return None if batch_size is None else check_count(batch_size, "rows in a minibatch")
