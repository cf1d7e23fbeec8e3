"""Tables tuned for an objective, with their intervals, as pure functions of the training rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.inference.plan import cells_of
from jaxbn.core.inference.scoring import rows_of
from jaxbn.core.learning.counts import count_quietly, estimate
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.spread import ByItem, Normal, Spread
from jaxbn.errors import notify, quietly
from jaxbn.methods.intervals.default_model import (
    DefaultModel,
    StudyFit,
    merged_rows,
    planned_cases,
    scores_with_draws,
    terms_for,
)
from jaxbn.methods.intervals.drawn import values_over
from jaxbn.methods.intervals.estimators import CaseScores, StudyEstimator, Task, scores_by_network
from jaxbn.methods.intervals.normal import ends_around_first
from jaxbn.methods.intervals.protocol import Cases, Function, Plausible, Training
from jaxbn.methods.intervals.refit_starts import counted_starts
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.laplace import Remainder, remainder_of_rows
from jaxbn.methods.loglinear.limit import unlimited_fit
from jaxbn.methods.loglinear.terms import Terms
from jaxbn.methods.tuning import guarded
from jaxbn.methods.tuning.gradient import tune
from jaxbn.methods.tuning.objectives import member
from jaxbn.methods.tuning.problem import Problem

MOST_MERGED_ROWS = 2048
"""Equal rows are merged only if there can be at most this many distinct ones. With more, tuning takes minibatches,
which the unequal weights of merged rows would make noisy."""
LIMIT_STEPS = 3000
"""The most steps of L-BFGS toward a tuned estimator's limit."""
LIMIT_TOLERANCE = 1e-11
"""L-BFGS stops once a step gains less than this, which leaves the log-odds of common cases within about 1e-4."""


@dataclass(frozen=True, eq=False)
class TunedRefits:
    """Normal errors around tuned tables, from their refits."""

    network: Network
    refits: Float[Array, "refits cells"]
    remainder: Remainder | None
    draws: int

    def spread(self, function: Function) -> tuple[ByItem, Spread]:
        value = function(self.network)
        refits = values_over(function, Network(self.network.structure, self.refits))
        return value, replace(Normal.of_draws(refits), centre=value)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        cases = rows_of(cases) if self.remainder is None else planned_cases(cases)
        scores = scores_with_draws(self.network, self.refits, target, cases)
        return ends_around_first(scores, *remainder_of_rows(self.remainder, cases), None, level, self.draws)

    def class_scores(self, target: str, cases: Cases) -> CaseScores:
        return scores_by_network(self.network.structure, self.network.probs[None], target, rows_of(cases))[..., 0]


@dataclass(frozen=True, eq=False)
class Afresh:
    """A user's function as a new object. JAX then traces it again, in case a value that it reads has changed."""

    objective: Any

    def __call__(self, *arguments: Any) -> Array:
        return self.objective(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.objective, name)


@dataclass(frozen=True, eq=False)
class TunedTables(StudyEstimator):
    """Tables that are tuned by gradient, under a penalty that is chosen on held-out rows unless it is given."""

    objective: Any
    name: str
    is_own: bool
    """Whether the objective is the user's."""
    penalty: float | None = None
    start: str = "auto"
    """With "auto", tuning starts from the default model if the graph suits it. With "counted" it never does."""
    terms: Terms | None = None

    @property
    def identity(self) -> Any:
        if self.is_own:
            return None
        return [self.name, vars(self.objective), self.penalty, self.start, DefaultModel(self.terms).identity]

    def prepared(self, pilot: Callable[[], Task]) -> "TunedTables":
        terms = self._start_terms(pilot())
        objective = Afresh(self.objective) if self.is_own else self.objective
        return replace(self, objective=objective, terms=terms, start=self.start if terms else "counted")

    def takes_padding(self, structure: Structure, complete: bool) -> bool:
        return complete and cells_of(structure, structure.variables) <= MOST_MERGED_ROWS

    def network(self, key: PRNGKeyArray, task: Task) -> Network:
        problem, _ = self._problem(task, self._start_terms(task))
        return Network(problem.free.start.structure, guarded.tables(problem))

    def limit_network(self, key: PRNGKeyArray, task: Task) -> Network:
        """The objective's optimum. An annealed objective has no single one, so there it is where the steps end."""
        task = task.unlimited()
        terms = self._start_terms(task)
        if terms:
            _, start = unlimited_fit(terms, task.data, task.weights, with_network=True)
        else:
            start = counted_start(task.structure, task.data, task.weights)
        assert start is not None
        frozen = [task.target] if terms else []
        if member(self.objective, "hard", None):
            problem = Problem.build(start, task.target, task.data, self.objective, task.weights, frozen, penalty=0.0)
            return Network(start.structure, guarded.tables(problem, minibatches=False))
        return tuned_to_limit(start, task, self.objective, self.name, frozen=frozen)

    def refits(self, key: PRNGKeyArray, training: Training, target: str, remainder: bool) -> Plausible:
        """Each refit starts from a draw of the starting model's own errors, as the classifier's do."""
        task = Task.of(training, target)
        terms = self._start_terms(task)
        problem, start = self._problem(task, terms)
        errors_key, starts_key, refits_key = jax.random.split(key, 3)
        batch = problem.batch
        row_weights = guarded.refit_weights(refits_key, problem, settings.current.fewest_draws)
        left_out = None
        if terms is None or start is None:
            starts = counted_starts(starts_key, task.structure, target, batch.data, batch.all_weights, row_weights)
        else:
            is_merged = self.takes_padding(task.structure, task.complete)
            merged_weights = row_weights if is_merged else merged_rows(task, row_weights)[1]
            errors, left_out = start.errors(errors_key, terms, merged_weights)
            starts = start.drawn_tables(starts_key, terms, errors)
        network = Network(problem.free.start.structure, guarded.tables(problem))
        logs = jnp.log(jnp.maximum(guarded.refits(refits_key, problem, starts), 1e-35))
        # The refits are centred on the fit, as `Refits` keeps them.
        around_fit = replace(problem.free, start=network, movable=np.ones_like(problem.free.movable))
        refits = jax.vmap(around_fit.network)(logs - logs.mean(0, keepdims=True)).probs
        return TunedRefits(network, refits, left_out if remainder else None, training.draws)

    def _start_terms(self, task: Task) -> Terms | None:
        """The terms of the default model that tuning starts from, or None if it starts from counts."""
        suits = decomposable(task.structure, task.target) and len(task.structure.variables) > 1
        return terms_for(self.terms, task) if self.terms or (suits and self.start == "auto") else None

    def _problem(self, task: Task, terms: Terms | None) -> tuple[Problem, StudyFit | None]:
        """The problem, with its start and its penalty, and the default model's fit if that is the start."""
        labels = jnp.asarray(task.data)[:, task.structure.index(task.target)]
        weights = jnp.asarray(task.weights)[None]
        if self.penalty is None:
            # Rows without a class are dealt last, so that padding moves no row to another fold.
            fold_of_row = guarded.folds_of(jnp.where(labels < 0, labels.max() + 1, labels), guarded.FOLDS, seed=0)
            is_outside_fold = fold_of_row[None] != np.arange(guarded.FOLDS)[:, None]
            weights = jnp.concatenate([weights, weights * is_outside_fold])

        # The first of these weights are those of all rows, and each of the others lacks a fold.
        distinct, merged_weights = merged_rows(task, weights)
        fit = None
        if terms:
            fits = jax.lax.map(lambda some: StudyFit.to(terms, task, distinct, some, with_network=True), merged_weights)
            fit = jax.tree.map(lambda leaf: leaf[0], fits)
            starts = fits.network
        else:
            starts = jax.lax.map(lambda some: counted_start(task.structure, distinct, some), merged_weights)
        data = jnp.maximum(task.data, 0) if task.complete else task.data
        if self.takes_padding(task.structure, task.complete):
            data, weights = distinct, merged_weights

        frozen = [task.target] if terms else []  # An empty row then keeps getting the class shares.
        start = Network(starts.structure, starts.probs[0])
        problem = Problem.build(start, task.target, data, self.objective, weights[0], frozen, penalty=0.0)
        if task.complete:  # Traced rows are otherwise taken to have gaps, which cost far more to score.
            problem = replace(problem, batch=replace(problem.batch, route=None, gaps=frozenset(), countable=True))
        penalty: Any = self.penalty
        if penalty is None:
            penalty = guarded.best_penalty(problem, starts.probs[1:], weights[:1] - weights[1:])
        return replace(problem, penalty=penalty), fit


def tuned_to_limit(start: Any, task: Task, objective: Any, name: str, **options: Any) -> Network:
    """Tunes a network, or the parameters of a `build`, with no penalty and in float64."""
    with jax.enable_x64(True), quietly():
        start = jax.tree.map(lambda leaf: jnp.asarray(leaf, float) if _is_float32(leaf) else leaf, start)
        options |= {"weights": task.weights, "steps": LIMIT_STEPS, "tolerance": LIMIT_TOLERANCE}
        result = tune(start, task.target, task.data, objective, **options)
        probs = np.asarray(result.network.probs)
    if not result.converged:
        notify(f"Tuning toward the limit of {name!r} had not converged, so that limit is only approximate.")
    return Network(result.network.structure, jnp.asarray(probs))


def _is_float32(leaf: Any) -> bool:
    return getattr(leaf, "dtype", None) == np.float32


def counted_start(structure: Structure, rows: Any, weights: Float[ArrayLike, "rows"]) -> Network:
    """The counted tables that tuning starts from."""
    return estimate(count_quietly(structure, rows, weights))
