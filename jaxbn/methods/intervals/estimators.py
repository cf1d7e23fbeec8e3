"""An estimator turns training rows into class probabilities. These are the counted ones, and a user's own.

Each is a pure function of weighted rows, so a study can run it on every training set inside one compiled program. Each
also knows its limit: what it gives with unlimited rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.inference.blanket import blanket
from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.inference.scoring import map_scores, predict_log_proba, rows_of, score
from jaxbn.core.learning.counts import count_quietly, estimate
from jaxbn.core.learning.em import em
from jaxbn.core.model.network import Network, single
from jaxbn.core.model.structure import MAX_N, Structure
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.spread import ByItem, Normal, Spread
from jaxbn.errors import JaxbnError
from jaxbn.methods.intervals.normal import normal_ends
from jaxbn.methods.intervals.protocol import Cases, Function, Plausible, Training, traceable
from jaxbn.methods.loglinear import settings

CaseScores = Float[Array, "cases classes"]
"""The logs of the class probabilities, up to a constant for each case."""


@dataclass(frozen=True, eq=False)
class Task:
    """What an estimator is to fit."""

    structure: Structure
    target: str
    data: Int[Any, "rows variables"]
    weights: Float[Any, "rows"]
    """How many cases each row stands for. The rows that only pad the array are wholly missing, and have 0."""
    complete: bool
    """Whether it is known that no row with some weight has a gap."""
    prior: float

    @classmethod
    def of(cls, training: Training, target: str) -> "Task":
        rows = training.rows("Fitting a model")
        xp = tracing.array_module(training.n)
        weights = (xp.arange(len(rows)) < training.n).astype(np.float32)
        return cls(training.structure, target, rows, weights, complete=training.complete, prior=training.prior)

    def unlimited(self) -> "Task":
        """The same rows, with weights that add up to `MAX_N` cases, so that no prior or penalty matters."""
        return replace(self, weights=self.weights * (MAX_N / self.weights.sum()))


class StudyEstimator:
    """A way of fitting a graph, as `study_estimator` returns it.

    Pass it to `coverage_study` or `learning_curve` as their `estimator`. They call its methods, which may change
    between releases.

    Attributes:
        name: Its name in a study's result.
        method: The name of its own interval method.

    Examples:
        >>> import jaxbn
        >>> estimator = jaxbn.study_estimator("tuned", objective=jaxbn.Blend(0.2), penalty=3)
        >>> isinstance(estimator, jaxbn.StudyEstimator), estimator.name, estimator.method
        (True, 'blend', 'refits')
    """

    name: str
    method: ClassVar[str] = "refits"

    @property
    def traceable(self) -> bool:
        """Whether it works under `jit` and `vmap`."""
        return True

    @property
    def identity(self) -> Any:
        """A value by which a checkpoint recognises it, or None if it runs a function of the user's."""
        return self.name

    def prepared(self, pilot: Callable[[], Task]) -> "StudyEstimator":
        """Makes the decisions that cannot be traced, from rows like those that the estimator will be given.

        Args:
            pilot: A function that gives a task with such rows. It is called only if they are needed.

        Returns:
            The estimator with those decisions made.
        """
        return self

    def with_terms(self, terms: Any) -> "StudyEstimator":
        """Puts in other terms of the default model, such as traced ones.

        Args:
            terms: The other terms.

        Returns:
            The estimator with those terms, or itself if it has none.
        """
        estimator: Any = self
        return self if getattr(self, "terms", None) is None else replace(estimator, terms=terms)

    def takes_padding(self, structure: Structure, complete: bool) -> bool:
        """Says whether training sets of all sizes can be padded, and so share one program.

        Args:
            structure: The graph to fit.
            complete: Whether no training row has a gap.

        Returns:
            Whether rows of no weight change nothing.
        """
        return True

    def network(self, key: PRNGKeyArray, task: Task) -> Network:
        """Fits the rows.

        Args:
            key: A random key.
            task: The graph, the target, and the training rows with their weights.

        Returns:
            The fitted network.
        """
        raise NotImplementedError

    def scores(self, key: PRNGKeyArray, task: Task, cases: Int[ArrayLike, "cases variables"]) -> CaseScores:
        """Fits the rows, and scores the cases. Traced cases must be complete.

        Args:
            key: A random key.
            task: The graph, the target, and the training rows with their weights.
            cases: The encoded rows to score.

        Returns:
            Each case's log probability of each class, up to a constant.
        """
        return scores_under(self.network(key, task), task, cases)

    def limit_network(self, key: PRNGKeyArray, task: Task) -> Network:
        """Fits unlimited rows, distributed as the task's are. It runs on the host.

        Args:
            key: A random key.
            task: The graph, the target, and the training rows with their weights.

        Returns:
            The fitted network.
        """
        return self.network(key, task.unlimited())

    def limit(self, key: PRNGKeyArray, task: Task, cases: Cases) -> CaseScores:
        """Scores the cases under the fit to unlimited rows.

        Args:
            key: A random key.
            task: The graph, the target, and the training rows with their weights.
            cases: The encoded rows to score.

        Returns:
            Each case's log probability of each class, up to a constant.
        """
        return scores_under(self.limit_network(key, task), task, cases)

    def refits(self, key: PRNGKeyArray, training: Training, target: str, remainder: bool) -> Plausible:
        """Runs the interval method "refits" for this estimator.

        Args:
            key: A random key.
            training: The training set.
            target: The name of the class variable.
            remainder: Whether to allow for what the model leaves out, if the estimator can.

        Returns:
            The uncertainty of the fit, from which intervals are read.
        """
        return Reweighted(key, self, Task.of(training, target), training.draws)


@dataclass(frozen=True, eq=False)
class Reweighted:
    """Normal errors around the fit, from refits with an Exp(1) weight on each row: a Bayesian bootstrap."""

    key: PRNGKeyArray
    estimator: StudyEstimator
    task: Task
    draws: int

    def spread(self, function: Function) -> tuple[ByItem, Spread]:
        value, refits = self._refitted(lambda key, task: function(self.estimator.network(key, task)))
        return value, replace(Normal.of_draws(refits), centre=value)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        scores, refits = self._refitted(lambda key, task: self.estimator.scores(key, task, rows_of(cases)))
        errors = refits - refits.mean(-1, keepdims=True)
        return normal_ends(scores, errors, jnp.zeros(len(cases), errors.dtype), None, level, self.draws)

    def class_scores(self, target: str, cases: Cases) -> CaseScores:
        return self.estimator.scores(jax.random.split(self.key)[0], self.task, rows_of(cases))

    def _refitted(self, answer: Callable[[PRNGKeyArray, Task], Array]) -> tuple[Array, Float[Array, "... refits"]]:
        """The answer from the rows as they are, and from each reweighting of them."""
        task = self.task
        fit_key, weights_key = jax.random.split(self.key)
        factors = jax.random.exponential(weights_key, (1 + settings.current.fewest_draws, len(task.data)))
        factors = factors.at[0].set(1)  # The first fit is to the rows as they are.

        def refit(factors: Float[Array, "rows"]) -> Array:
            return answer(fit_key, replace(task, weights=task.weights * factors))

        answers = jax.lax.map(refit, factors) if self.estimator.traceable else jnp.stack(list(map(refit, factors)))
        return answers[0], jnp.moveaxis(answers[1:], 0, -1)


def scores_under(network: Network, task: Task, cases: Int[ArrayLike, "cases variables"]) -> CaseScores:
    """Scores cases of the task's variables under a network, which may lack some of those and may have hidden ones."""
    given = task.structure
    names = network.structure.variables
    if names != given.variables:
        xp = tracing.array_module(cases)
        columns = np.array([given.index(name) if name in given.states else -1 for name in names])
        cases = xp.where(columns[None] >= 0, xp.asarray(cases)[:, columns], -1)
    if hidden := [name for name in names if name not in given.states]:
        return predict_log_proba(network, task.target, cases, missing=hidden)
    return scores_by_network(network.structure, single(network)[None], task.target, cases)[..., 0]


def scores_by_network(
    structure: Structure, probs: Float[Array, "networks cells"], target: str, cases: Int[ArrayLike, "cases variables"]
) -> Float[Array, "cases classes networks"]:
    """Scores the cases under each network. Traced cases must be complete, so that look-ups suffice."""
    if not tracing.is_concrete(cases):
        return score(Partial(jnp.asarray), probs, cases, blanket(structure, target), None)
    return map_scores(Partial(jnp.asarray), structure, probs, target, cases)


class Counted(StudyEstimator):
    """Counts each table from the rows that have all its variables."""

    name = "counted"
    method = "weighted_rows"

    def network(self, key: PRNGKeyArray, task: Task) -> Network:
        return estimate(count_quietly(task.structure, task.data, task.weights), task.prior)

    def limit_network(self, key: PRNGKeyArray, task: Task) -> Network:
        return self.network(key, replace(task, prior=0.0))


class ExpectationMaximisation(Counted):
    """Runs EM from the counted tables. On complete rows those are its result."""

    name = "em"

    def network(self, key: PRNGKeyArray, task: Task) -> Network:
        if task.complete:
            return super().network(key, task)
        start = estimate(count_quietly(task.structure, task.data, task.weights))
        return em(start, task.data, prior=task.prior, weights=task.weights).network


@dataclass(frozen=True, eq=False)
class Own(StudyEstimator):
    """A user's function `(key, structure, target, data, weights)`, which returns a `Network`."""

    function: Callable[..., Network]
    name: str

    @property
    def traceable(self) -> bool:
        return traceable(self.function)

    @property
    def identity(self) -> None:
        return None

    def network(self, key: PRNGKeyArray, task: Task) -> Network:
        network = self.function(key, task.structure, task.target, task.data, task.weights)
        if not isinstance(network, Network):
            raise JaxbnError(f"The estimator {self.name!r} must return a Network, not {type(network).__name__}.")
        for name, states in network.structure.states.items():
            if task.structure.states.get(name, states) != states:
                raise JaxbnError(f"The estimator {self.name!r} must keep the states of {name!r}, in their order.")
        return network
