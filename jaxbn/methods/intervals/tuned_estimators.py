"""The classifier's two tuned models, with their intervals, as pure functions of the training rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.inference.plan import cells_of, possible_rows
from jaxbn.core.inference.scoring import Complete, rows_of
from jaxbn.core.learning.counts import count_quietly, estimate
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.distinct import traced_distinct_rows
from jaxbn.core.numerics.spread import ByItem, Holding, Normal, Ranked, Spread
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.errors import JaxbnError, notify, quietly
from jaxbn.methods.intervals.drawn import values_over
from jaxbn.methods.intervals.estimators import CaseScores, StudyEstimator, Task, scores_by_network, scores_under
from jaxbn.methods.intervals.normal import MarkovBound, ends_around_first, normal_ends
from jaxbn.methods.intervals.protocol import Cases, Function, Plausible, Training
from jaxbn.methods.intervals.refit_starts import counted_starts
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.features import Checks
from jaxbn.methods.loglinear.fit import Fit, WeightErrors, remainder_of, scores_of
from jaxbn.methods.loglinear.held import held_terms
from jaxbn.methods.loglinear.laplace import Remainder
from jaxbn.methods.loglinear.limit import unlimited_fit
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import all_classes
from jaxbn.methods.loglinear.terms import Terms
from jaxbn.methods.tuning import guarded
from jaxbn.methods.tuning.gradient import tune
from jaxbn.methods.tuning.objectives import member
from jaxbn.methods.tuning.problem import Problem

MOST_MERGED_ROWS = 2048
"""Tuning takes minibatches from more rows than this, which would be noisy if the rows had very unequal weights."""
LIMIT_STEPS = 3000
"""The most steps of L-BFGS toward a tuned estimator's limit."""
LIMIT_TOLERANCE = 1e-11
"""It stops once a step gains less than this, which leaves the log-odds of common cases within about 1e-4."""


class StudyFit(NamedTuple):
    """A fit of the default model to one of a study's training sets."""

    regression: Fit
    network: Network | None
    """None unless it was asked for. Complete cases need only the regression, which is far quicker to fit."""
    checks: Checks | None
    """Those of the network's fit."""

    @classmethod
    def to(cls, terms: Terms, task: Task, rows: Array, weights: Array, with_network: bool) -> "StudyFit":
        """`rows` and `weights` are the task's, merged."""
        classes = len(terms.structure.states[terms.target])
        fit = Fit.to(terms, Sample.build(terms.states, classes, rows, weights, Sweep(), task.complete))
        if not with_network:
            return cls(fit, network=None, checks=None)
        distribution = fit.distribution(terms)
        return cls(fit, distribution.network(terms, fit.weights), distribution.checks)

    @property
    def weights(self) -> Array:
        return self.regression.weights

    def errors(self, key: PRNGKeyArray, terms: Terms, draws: Any) -> tuple[WeightErrors, Remainder]:
        """`Fit.errors`, and what the model leaves out."""
        estimates = self.regression.estimates(terms)
        return self.regression.errors(key, terms, estimates, draws).errors, remainder_of(terms, estimates, self.checks)

    def drawn_tables(self, key: PRNGKeyArray, terms: Terms, errors: WeightErrors) -> Float[Array, "draws cells"]:
        assert self.network is not None
        return self.regression.drawn_tables(key, terms, self.network, errors)


@dataclass(frozen=True, eq=False)
class DefaultModel(StudyEstimator):
    """The default model on a fixed graph."""

    terms: Terms | None = None
    """By default, all that the graph holds."""
    name = "default"
    method = "laplace"

    @property
    def identity(self) -> Any:
        return [
            self.name,
            self.terms and [self.terms.structure, jax.tree.leaves((self.terms.columns, self.terms.prior))],
        ]

    def prepared(self, pilot: Callable[[], Task]) -> "DefaultModel":
        return DefaultModel(_terms_for(self.terms, pilot()))

    def network(self, key: PRNGKeyArray, task: Task) -> Network:
        return cast(Network, fit_distinct_rows(_terms_for(self.terms, task), task, with_network=True).network)

    def limit_network(self, key: PRNGKeyArray, task: Task) -> Network:
        return cast(Network, unlimited_fit(_terms_for(self.terms, task), task.data, task.unlimited().weights, True)[1])

    def scores(self, key: PRNGKeyArray, task: Task, cases: Int[ArrayLike, "cases variables"]) -> CaseScores:
        terms = _terms_for(self.terms, task)
        fit = fit_distinct_rows(terms, task, with_network=bool(_has_gaps(task, cases).any()))
        return _scores(terms, fit.weights, fit.network, task, cases)

    def limit(self, key: PRNGKeyArray, task: Task, cases: Cases) -> CaseScores:
        terms = _terms_for(self.terms, task)
        with_network = bool(_has_gaps(task, cases).any())
        return _scores(terms, *unlimited_fit(terms, task.data, task.unlimited().weights, with_network), task, cases)

    def laplace(self, key: PRNGKeyArray, training: Training, target: str, remainder: bool) -> Plausible:
        """What the method "laplace" leaves plausible."""
        task = Task.of(training, target)
        return LaplaceErrors(key, _terms_for(self.terms, task), task, int(training.draws), remainder)


@dataclass(frozen=True, eq=False)
class LaplaceErrors:
    """The default model's errors. A function gets those of the classifier's effects, and a class its predictions'."""

    key: PRNGKeyArray
    terms: Terms
    task: Task
    draws: int
    remainder: bool
    fits: dict[bool, StudyFit] = field(default_factory=dict)
    """The fit with its network or without, kept so that estimates and intervals share it."""

    def _fit(self, with_network: bool) -> StudyFit:
        if with_network not in self.fits:
            self.fits[with_network] = fit_distinct_rows(self.terms, self.task, with_network)
        return self.fits[with_network]

    def spread(self, function: Function) -> tuple[ByItem, Spread]:
        fit = self._fit(with_network=True)
        assert fit.network is not None
        weights_key, tables_key = jax.random.split(self.key)
        errors, _ = fit.regression.unshrunk_errors(weights_key, self.terms, self.draws)
        drawn = fit.drawn_tables(tables_key, self.terms, errors)
        value = function(fit.network)
        return value, Holding(Ranked(values_over(function, Network(fit.network.structure, drawn))), value[:, None])

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        """Only cases with gaps need whole networks for their errors."""
        task = self.task
        terms = self.terms
        cases = _planned(cases)
        has_gaps = _has_gaps(task, cases)
        fit = self._fit(with_network=bool(has_gaps.any()))
        weights_key, tables_key = jax.random.split(self.key)
        errors, left_out = fit.errors(weights_key, terms, self.draws)
        variances = _variances(left_out if self.remainder else None, cases)
        rest = variances, MarkovBound(left_out.surprises), level, self.draws
        scores = all_classes(scores_of(terms, fit.weights, cases))
        ends = normal_ends(scores, scores_of(terms, errors, cases), *rest)
        if fit.network is None:
            return ends
        drawn = fit.drawn_tables(tables_key, terms, errors[..., : settings.current.fewest_draws])
        by_networks = ends_around_first(_scores_with_draws(fit.network, drawn, target, cases), *rest)
        return LogOdds(*(jnp.where(has_gaps[:, None], *pair) for pair in zip(by_networks[:2], ends[:2], strict=True)))

    def class_scores(self, target: str, cases: Cases) -> CaseScores:
        cases = _planned(cases)
        fit = self._fit(with_network=bool(_has_gaps(self.task, cases).any()))
        return _scores(self.terms, fit.weights, fit.network, self.task, cases)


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
        cases = rows_of(cases) if self.remainder is None else _planned(cases)
        scores = _scores_with_draws(self.network, self.refits, target, cases)
        return ends_around_first(scores, _variances(self.remainder, cases), None, level, self.draws)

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
        start = (
            unlimited_fit(terms, task.data, task.weights, True)[1]
            if terms
            else counted_start(task.structure, task.data, task.weights)
        )
        assert start is not None
        frozen = [task.target] if terms else []
        if member(self.objective, "hard", None):
            problem = Problem.build(start, task.target, task.data, self.objective, task.weights, frozen, 0.0)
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
            errors, left_out = start.errors(
                errors_key, terms, row_weights if is_merged else merged_rows(task, row_weights)[1]
            )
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
        return _terms_for(self.terms, task) if self.terms or (suits and self.start == "auto") else None

    def _problem(self, task: Task, terms: Terms | None) -> tuple[Problem, StudyFit | None]:
        """The problem, with its start and its penalty, and the default model's fit if that is the start."""
        labels = jnp.asarray(task.data)[:, task.structure.index(task.target)]
        weights = jnp.asarray(task.weights)[None]
        if self.penalty is None:
            # Rows without a class are dealt last, so that padding moves no row to another fold.
            fold_of_row = guarded.folds_of(jnp.where(labels < 0, labels.max() + 1, labels), guarded.FOLDS, seed=0)
            weights = jnp.concatenate([weights, weights * (fold_of_row[None] != np.arange(guarded.FOLDS)[:, None])])

        # The first of these weights are those of all rows, and each of the others lacks a fold.
        distinct, merged_weights = merged_rows(task, weights)
        fit = None
        if terms:
            fits = jax.lax.map(lambda some: StudyFit.to(terms, task, distinct, some, True), merged_weights)
            fit = jax.tree.map(lambda leaf: leaf[0], fits)
            starts = fits.network
        else:
            starts = jax.lax.map(lambda some: counted_start(task.structure, distinct, some), merged_weights)
        data = jnp.maximum(task.data, 0) if task.complete else task.data
        if self.takes_padding(task.structure, task.complete):
            data, weights = distinct, merged_weights

        frozen = [task.target] if terms else []  # An empty row then keeps getting the class shares.
        start = Network(starts.structure, starts.probs[0])
        problem = Problem.build(start, task.target, data, self.objective, weights[0], frozen, 0.0)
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


def _terms_for(terms: Terms | None, task: Task) -> Terms:
    """The given terms, checked; or else those that the graph holds, which the host builds from the task's rows."""
    if terms is None:
        if not decomposable(task.structure, task.target):
            raise JaxbnError(
                f"The default model needs a fixed graph with {task.target!r} as a parent of every other variable, and "
                "each one's parents joined to one another; give structure='naive' or a graph from tan, or use 'refits'."
            )
        if not tracing.is_concrete(task.data):
            raise JaxbnError(
                "The default model's terms cannot be built from traced rows; give them as an option, such as "
                "interval_method('laplace', terms=choose_terms(structure, target, some_rows))."
            )
        return held_terms(task.structure, task.target, np.asarray(task.data), tracing.concrete(task.weights))
    if not isinstance(terms, Terms):
        raise JaxbnError(f"The terms must come from choose_terms, and not be {terms!r}.")
    if terms.target != task.target or list(terms.structure.states.items()) != list(task.structure.states.items()):
        raise JaxbnError("The terms must have this target and these variables, and no hidden one; choose them again.")
    return terms


def merged_rows(task: Task, weights: Float[Array, "sets rows"]) -> tuple[Int[Array, "distinct variables"], Array]:
    """The distinct rows and each set of `weights` summed over equal rows, as the classifier's table has them."""
    most = min(len(task.data), possible_rows(task.structure, task.complete))
    # The padding joins the rows that have state 0 throughout, to which it adds no weight.
    data = jnp.maximum(task.data, 0) if task.complete else task.data
    distinct, position = traced_distinct_rows(data, most, fill=0)
    return distinct, jax.ops.segment_sum(weights.T, position, most).T


def fit_distinct_rows(terms: Terms, task: Task, with_network: bool) -> StudyFit:
    """Fits the default model's terms to a task."""
    distinct, weights = merged_rows(task, jnp.asarray(task.weights)[None])
    return StudyFit.to(terms, task, distinct, weights[0], with_network)


def counted_start(structure: Structure, rows: Any, weights: Float[ArrayLike, "rows"]) -> Network:
    """The counted tables that tuning starts from."""
    return estimate(count_quietly(structure, rows, weights))


def _planned(cases: Cases) -> Cases:
    """The cases on the host, where their gaps can be seen, unless they are known to have none."""
    if isinstance(cases, Complete):
        return cases.rows
    message = "The default model's intervals are planned for the cases, so close over them; do not trace them."
    return tracing.require_concrete(cases, message)


def _variances(remainder: Remainder | None, cases: Cases) -> Float[Any, "cases"]:
    return np.zeros(len(cases), np.float32) if remainder is None else remainder.variances(cases)


def _has_gaps(task: Task, cases: Any) -> np.ndarray:
    """Whether each case lacks a feature. Traced cases are complete."""
    host = tracing.concrete(cases)
    if host is None:
        return np.zeros(len(cases), bool)
    return np.asarray((np.delete(host, task.structure.index(task.target), 1) < 0).any(1))


def _scores(terms: Terms, weights: Array, network: Network | None, task: Task, cases: Any) -> CaseScores:
    return all_classes(scores_of(terms, weights, cases)) if network is None else scores_under(network, task, cases)


def _scores_with_draws(
    network: Network, drawn: Float[Array, "draws cells"], target: str, cases: Cases
) -> Float[Array, "cases classes networks"]:
    """The scores under the fitted network, and then under each drawn one."""
    tables = jnp.concatenate([network.probs[None], drawn])
    return scores_by_network(network.structure, tables, target, cases)
