"""Tuning any objective on any graph, with the penalty chosen on held-out rows, and refits for its errors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbn.errors import JaxbnError, notify
from jaxbn.model.network import Network
from jaxbn.numerics import random
from jaxbn.numerics.chunks import Progress
from jaxbn.tuning.gradient import run_steps
from jaxbn.tuning.problem import Problem

PENALTIES = np.array([300, 30, 3, 0.3], np.float32)
FOLDS = 5
STEPS = 100
_ADAM = optax.adam(optax.cosine_decay_schedule(0.15, STEPS))


def folds_of(labels: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, with every class spread evenly."""
    return np.argsort(np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))) % folds


def choose_penalty(problem: Problem, start_without: Callable[[np.ndarray], np.ndarray], progress: Progress) -> float:
    """The strongest penalty whose held-out objective is within a standard error of the best.

    `start_without` gives the starting tables when the rows of those numbers are left out.
    """
    if not np.isfinite(start := float(_merit(problem, problem.free.start.probs, problem.batch.weights))):
        raise JaxbnError(f"The objective is {start} at the start; it must be finite.")
    fold_of = folds_of(np.asarray(problem.batch.labels), FOLDS, 0)
    merits = []
    weights = np.asarray(problem.batch.weights)
    for fold in np.unique(fold_of):
        held = weights * (fold_of == fold)
        tables = start_without(np.flatnonzero(held)).astype(np.float32)
        merits.append(
            [_merit(problem, _run(problem, tables, weights - held, penalty)[0], held) for penalty in PENALTIES]
        )
        progress(len(PENALTIES) * STEPS)
    found = np.nan_to_num(np.array(merits, float), nan=1e30, posinf=1e30)
    excess = found - found[:, found.mean(0).argmin(), None]
    return float(PENALTIES[(excess.mean(0) <= excess.std(0, ddof=1) / np.sqrt(len(excess))).argmax()])


def tuned(problem: Problem, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Tables that are never worse on the training rows than the start, and the loss at each step."""
    start = problem.free.start.probs
    weights = problem.batch.weights
    probs, losses = _run(problem, start, weights, np.float32(penalty))
    if not (np.isfinite(losses).all() and np.isfinite(probs).all()):
        notify("The loss stopped being finite, so the starting tables are kept; check the objective.")
        return np.asarray(start), np.asarray(losses)[np.isfinite(losses)]
    return np.asarray(
        probs if _merit(problem, probs, weights) <= _merit(problem, start, weights) else start
    ), np.asarray(losses)


def refits(key: Array, problem: Problem, penalty: float, starts: np.ndarray, progress: Progress) -> np.ndarray:
    """`[draws, cells]`: each of `starts` tuned with its own Exp(1) weight on every case that a row stands for."""
    parts = []
    keys = jax.random.split(key, len(starts))
    for first in range(0, len(starts), 10):
        chosen = np.arange(first, first + 10) % len(starts)
        parts.append(np.asarray(_refit(keys[chosen], problem, starts[chosen].astype(np.float32), np.float32(penalty))))
        progress(10 * STEPS)
    found = np.concatenate(parts)[: len(starts)]
    return np.where(np.isfinite(found).all(1, keepdims=True), found, starts)


def _posed(problem: Problem, probs: Any, weights: Any, penalty: Any) -> Problem:
    free = replace(problem.free, start=Network(problem.free.start.structure, probs))
    return replace(problem, free=free, batch=replace(problem.batch, weights=weights), penalty=penalty)


@jax.jit
def _run(problem: Problem, probs: Array, weights: Array, penalty: Array) -> tuple[Array, Array]:
    problem, size = _posed(problem, probs, weights, penalty), 1024 if problem.batch.route is None else 256
    zeros = problem.free.zeros()
    minibatch = size if len(weights) > 2 * size else None
    run = partial(run_steps, problem, zeros, _ADAM.init(zeros), 1.0, jnp.arange(STEPS), STEPS)
    shifts, _, losses = run(jax.random.key(0), _ADAM, minibatch)
    return problem.free.network(shifts).probs, losses


@jax.jit
def _merit(problem: Problem, probs: Array, weights: Array) -> Array:
    return _posed(problem, probs, weights, 0.0).merit(jnp.zeros_like(probs))


@jax.jit
def _refit(keys: Array, problem: Problem, starts: Array, penalty: Array) -> Array:
    def one(draw: tuple[Array, Array]) -> Array:
        weights = random.in_blocks(random.gamma, random.raw_key_of(draw[0]), problem.batch.weights)
        return _run(problem, draw[1], weights, penalty)[0]

    return lax.map(one, (keys, starts))
