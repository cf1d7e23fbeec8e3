"""The classifier's guard against overfitting: a penalty chosen on held-out rows, and refits for the intervals.

Both map the one run of gradient steps, over the penalties or over resamples, inside a compiled program.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.model.network import Network
from jaxbn.core.numerics import random, tracing
from jaxbn.core.numerics.chunks import Progress
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.errors import notify
from jaxbn.methods.tuning.problem import Problem, finite_at_start
from jaxbn.methods.tuning.steps import run_steps

PENALTIES = np.array([300, 30, 3, 0.3], np.float32)
"""The penalties to try, strongest first. They are a factor of ten apart, since each costs a run on every fold."""
FOLDS = 5
"""More folds would judge a penalty on more nearly all the rows, at the cost of a run for each."""
STEPS = 100
"""The number of steps in a run. It is the same for every run, so that runs can be mapped."""
_ADAM = optax.adam(optax.cosine_decay_schedule(0.15, STEPS))
"""The rate decays to zero, so that the last network, which is the one kept, has settled."""


def folds_of(labels: Int[Any, "rows"], folds: int, seed: int) -> Int[Any, "rows"]:
    """Assigns each row a fold at random, with every class spread evenly."""
    xp = tracing.array_module(labels)
    shuffled_within_class = xp.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    return xp.argsort(shuffled_within_class) % folds


def grouped_folds(
    labels: Int[np.ndarray, "rows"], groups: Int[np.ndarray, "rows"], folds: int, seed: int
) -> Int[np.ndarray, "rows"]:
    """`folds_of`, with all rows of a group in one fold. A group is spread by its first row's class."""
    _, first_of_group, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    return folds_of(labels[first_of_group], folds, seed)[group_of_row]


def choose_penalty(
    problem: Problem,
    groups: Int[np.ndarray, "rows"],
    start_without: Callable[[np.ndarray], np.ndarray],
    progress: Progress,
) -> np.float32:
    """`best_penalty`, on folds of these groups.

    `start_without` takes row numbers, and gives the starting tables as they would be without those rows.
    """
    finite_at_start(float(_merit(problem, problem.free.start.probs, problem.batch.weights)))
    fold_of_row = grouped_folds(np.asarray(problem.batch.labels), groups, FOLDS, seed=0)
    held_out = np.asarray(problem.batch.weights) * (fold_of_row == np.unique(fold_of_row)[:, None])
    starts = np.array([start_without(np.flatnonzero(weights)) for weights in held_out], np.float32)
    penalty = np.float32(best_penalty(problem, starts, held_out))
    progress(len(starts) * len(PENALTIES) * STEPS)
    return penalty


def best_penalty(problem: Problem, starts: Float[Any, "folds cells"], held_out: Float[Any, "folds rows"]) -> Any:
    """Returns the strongest penalty whose held-out objective is within a standard error of the best.

    Each fold has its starting tables, and the weights that it holds out.
    """

    def merits_of(fold: tuple[Array, Array]) -> Float[Array, "penalties"]:
        start, left_out = fold
        kept = jax.device_get(problem.batch.all_weights) - left_out
        return _run_each_penalty(problem, start, kept, left_out, PENALTIES)[-1]

    if isinstance(starts, np.ndarray):  # A loop on the host compiles the one program that `tuned` uses too.
        xp: Any = np
        merits = np.array([merits_of(fold) for fold in zip(starts, held_out, strict=True)])
    else:
        xp = jnp
        merits = jax.lax.map(merits_of, (starts, held_out))
    merits = xp.nan_to_num(merits, nan=1e15, posinf=1e15)  # A run that failed loses, but leaves the variances finite.
    excess = merits - merits[:, merits.mean(0).argmin(), None]
    standard_errors = excess.std(0, ddof=1) / len(excess) ** 0.5
    is_near_best = excess.mean(0) <= standard_errors
    return xp.asarray(PENALTIES)[is_near_best.argmax()]  # The first of them is the strongest.


def tuned(problem: Problem) -> tuple[Float[np.ndarray, "cells"], Float[np.ndarray, "steps"]]:
    """Returns `tables` on the host, with the loss at each step, and gives a notice if that was not finite."""
    start = np.asarray(problem.free.start.probs)
    weights = np.asarray(problem.batch.weights)
    # Repeating the penalty reuses the program of `best_penalty`, and the spare runs cost less than compiling.
    repeats = _run_each_penalty(problem, start, weights, weights, np.full_like(PENALTIES, problem.penalty))
    probs, losses, _ = (np.asarray(result)[0] for result in repeats)
    if not (np.isfinite(losses).all() and np.isfinite(probs).all()):
        notify("The loss stopped being finite, so the starting tables are kept; check the objective.")
        return start, losses[np.isfinite(losses)]
    return np.asarray(_no_worse(problem, probs)), losses


def tables(problem: Problem, minibatches: bool = True) -> Float[Array, "cells"]:
    """Returns the tables that are tuned under the problem's penalty."""
    if minibatches:
        probs, _ = _run(problem)
    else:
        shifts, _ = run_steps(problem, _ADAM, STEPS, key=None, batch_size=None)
        probs = problem.free.network(shifts).probs
    return _no_worse(problem, probs)


def _no_worse(problem: Problem, probs: Float[Any, "cells"]) -> Float[Array, "cells"]:
    """Returns these tables, or the starting tables if they are better on the training rows."""
    start = problem.free.start.probs
    weights = problem.batch.all_weights
    is_better = jnp.isfinite(probs).all() & (_merit(problem, probs, weights) <= _merit(problem, start, weights))
    return jnp.where(is_better, probs, start)


@kept_jit
def refits(key: PRNGKeyArray, problem: Problem, starts: Float[ArrayLike, "draws cells"]) -> Float[Array, "draws cells"]:
    """Tunes each of `starts` with its own Exp(1) weight on every case that a row stands for: a Bayesian bootstrap.

    A refit that does not stay finite is replaced by its start.
    """

    def run(draw: tuple[Float[Array, "cells"], PRNGKeyArray]) -> Float[Array, "cells"]:
        start, key = draw
        return _run(_restated(problem, start, _resampled(problem, key), problem.penalty))[0]

    # This is `vmap` over ten at a time, to bound the memory.
    probs = jax.lax.map(run, (starts, jax.random.split(key, np.shape(starts)[0])), batch_size=10)
    return jnp.where(jnp.isfinite(probs).all(1, keepdims=True), probs, starts)


@partial(kept_jit, static_argnames="draws")
def refit_weights(key: PRNGKeyArray, problem: Problem, draws: int) -> Float[Array, "draws rows"]:
    """The row weights of `refits` under this key, from which each refit's start should be drawn too.

    A penalised fit lies between its start and the objective's optimum, and the same rows move both. Were the starts
    drawn apart from the weights, their errors would partly cancel, and leave the spread up to 30% too small.
    """
    return jax.lax.map(partial(_resampled, problem), jax.random.split(key, draws))


def _resampled(problem: Problem, key: PRNGKeyArray) -> Float[Array, "rows"]:
    """A row that stands for w cases gets the sum of w Exp(1) weights, which is Gamma(w)."""
    return random.in_blocks(random.gamma, random.raw_key_of(key), problem.batch.all_weights)


def _restated(problem: Problem, start: Float[Array, "cells"], weights: Float[Array, "rows"], penalty: Any) -> Problem:
    """Returns the problem with other starting tables, row weights and penalty."""
    free = replace(problem.free, start=Network(problem.free.start.structure, start))
    return replace(problem, free=free, batch=problem.batch.reweighted(weights), penalty=penalty)


def _run(problem: Problem) -> tuple[Float[Array, "cells"], Float[Array, "steps"]]:
    """Returns the tuned tables and the loss at each step. Minibatches bound the cost of a step on many rows."""
    size = 1024 if problem.batch.route is None else 256  # A row with gaps to sum out costs more.
    batch_size = size if len(problem.batch.data) > 2 * size else None
    shifts, losses = run_steps(problem, _ADAM, STEPS, jax.random.key(0), batch_size)
    return problem.free.network(shifts).probs, losses


@kept_jit
def _merit(problem: Problem, probs: Float[Array, "cells"], weights: Float[Array, "rows"]) -> Float[Array, ""]:
    """Judges tables on the weighted rows, with no penalty."""
    return _restated(problem, probs, weights, penalty=0.0).merit(jnp.zeros_like(probs))


@kept_jit
def _run_each_penalty(problem: Problem, start: Array, weights: Array, held_out: Array, penalties: Array) -> Any:
    """Returns for each penalty the tables tuned under `weights`, their losses, and their merit under `held_out`."""

    def run(penalty: Float[Array, ""]) -> Any:
        probs, losses = _run(_restated(problem, start, weights, penalty))
        return probs, losses, _merit(problem, probs, held_out)

    return jax.vmap(run)(penalties)
