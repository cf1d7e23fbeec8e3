"""The default model, with its intervals, as pure functions of the training rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.inference.plan import possible_rows
from jaxbn.core.inference.scoring import Complete
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.distinct import traced_distinct_rows
from jaxbn.core.numerics.spread import ByItem, Holding, Ranked, Spread
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.errors import JaxbnError
from jaxbn.methods.intervals.drawn import values_over
from jaxbn.methods.intervals.estimators import CaseScores, StudyEstimator, Task, scores_by_network, scores_under
from jaxbn.methods.intervals.normal import MarkovBound, ends_around_first, normal_ends
from jaxbn.methods.intervals.protocol import Cases, Function, Plausible, Training
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.features import Checks
from jaxbn.methods.loglinear.fit import Fit, WeightErrors, remainder_of, scores_of
from jaxbn.methods.loglinear.held import held_terms
from jaxbn.methods.loglinear.laplace import Remainder, remainder_of_rows
from jaxbn.methods.loglinear.limit import unlimited_fit
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import all_classes
from jaxbn.methods.loglinear.terms import Terms


class StudyFit(NamedTuple):
    """A fit of the default model to one of a study's training sets."""

    regression: Fit
    network: Network | None
    """None unless it was asked for. Complete cases need only the regression, which is far quicker to fit."""
    checks: Checks | None
    """The checks of the network's fit, or None if there is no network."""

    @classmethod
    def to(cls, terms: Terms, task: Task, rows: Array, weights: Array, with_network: bool) -> "StudyFit":
        """Fits the terms. The `rows` and `weights` are the task's, as `merged_rows` returns them."""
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
        return DefaultModel(terms_for(self.terms, pilot()))

    def network(self, key: PRNGKeyArray, task: Task) -> Network:
        return cast(Network, fit_distinct_rows(terms_for(self.terms, task), task, with_network=True).network)

    def limit_network(self, key: PRNGKeyArray, task: Task) -> Network:
        _, network = unlimited_fit(terms_for(self.terms, task), task.data, task.unlimited().weights, with_network=True)
        return cast(Network, network)

    def scores(self, key: PRNGKeyArray, task: Task, cases: Int[ArrayLike, "cases variables"]) -> CaseScores:
        terms = terms_for(self.terms, task)
        fit = fit_distinct_rows(terms, task, with_network=bool(_has_gaps(task, cases).any()))
        return _scores(terms, fit.weights, fit.network, task, cases)

    def limit(self, key: PRNGKeyArray, task: Task, cases: Cases) -> CaseScores:
        terms = terms_for(self.terms, task)
        with_network = bool(_has_gaps(task, cases).any())
        weights, network = unlimited_fit(terms, task.data, task.unlimited().weights, with_network)
        return _scores(terms, weights, network, task, cases)

    def laplace(self, key: PRNGKeyArray, training: Training, target: str, remainder: bool) -> Plausible:
        """Runs the interval method "laplace"."""
        task = Task.of(training, target)
        return LaplaceErrors(key, terms_for(self.terms, task), task, int(training.draws), remainder)


@dataclass(frozen=True, eq=False)
class LaplaceErrors:
    """The default model's errors.

    A function of the network gets the errors that the classifier uses for its effects. A class probability gets the
    errors that the classifier uses for its predictions.
    """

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
        cases = planned_cases(cases)
        has_gaps = _has_gaps(task, cases)
        fit = self._fit(with_network=bool(has_gaps.any()))
        weights_key, tables_key = jax.random.split(self.key)
        errors, left_out = fit.errors(weights_key, terms, self.draws)
        variances, overconfidences = remainder_of_rows(left_out if self.remainder else None, cases)
        bound = MarkovBound(left_out.surprises)
        scores = all_classes(scores_of(terms, fit.weights, cases))
        ends = normal_ends(scores, scores_of(terms, errors, cases), variances, bound, level, self.draws)
        if fit.network is None:
            return ends
        drawn = fit.drawn_tables(tables_key, terms, errors[..., : settings.current.fewest_draws])
        network_scores = scores_with_draws(fit.network, drawn, target, cases)
        by_networks = ends_around_first(network_scores, variances, overconfidences, bound, level, self.draws)
        lower = jnp.where(has_gaps[:, None], by_networks.lower, ends.lower)
        upper = jnp.where(has_gaps[:, None], by_networks.upper, ends.upper)
        return LogOdds(lower, upper)

    def class_scores(self, target: str, cases: Cases) -> CaseScores:
        cases = planned_cases(cases)
        fit = self._fit(with_network=bool(_has_gaps(self.task, cases).any()))
        return _scores(self.terms, fit.weights, fit.network, self.task, cases)


def terms_for(terms: Terms | None, task: Task) -> Terms:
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


def planned_cases(cases: Cases) -> Cases:
    """The cases on the host, where their gaps can be seen, unless they are known to have none."""
    if isinstance(cases, Complete):
        return cases.rows
    message = "The default model's intervals are planned for the cases, so close over them; do not trace them."
    return tracing.require_concrete(cases, message)


def _has_gaps(task: Task, cases: Any) -> np.ndarray:
    """Whether each case lacks a feature. Traced cases are complete."""
    host = tracing.concrete(cases)
    if host is None:
        return np.zeros(len(cases), bool)
    return np.asarray((np.delete(host, task.structure.index(task.target), 1) < 0).any(1))


def _scores(terms: Terms, weights: Array, network: Network | None, task: Task, cases: Any) -> CaseScores:
    return all_classes(scores_of(terms, weights, cases)) if network is None else scores_under(network, task, cases)


def scores_with_draws(
    network: Network, drawn: Float[Array, "draws cells"], target: str, cases: Cases
) -> Float[Array, "cases classes networks"]:
    """The scores under the fitted network, and then under each drawn one."""
    tables = jnp.concatenate([network.probs[None], drawn])
    return scores_by_network(network.structure, tables, target, cases)
