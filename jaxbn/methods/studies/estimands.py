"""What a study's intervals are for: the class probabilities of some cases, or the values of any function."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import expit

from jaxbn.core.inference.percentile import check_enough_draws
from jaxbn.core.inference.plan import cells_of, full_plan
from jaxbn.core.inference.scoring import Complete
from jaxbn.core.learning.counts import estimate
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import hardware, safe
from jaxbn.core.numerics.distinct import distinct_rows
from jaxbn.core.numerics.spread import tail_of
from jaxbn.errors import JaxbnError
from jaxbn.methods.intervals.estimators import Counted, Task, scores_by_network
from jaxbn.methods.intervals.functions import FlatFunction, plausible_by
from jaxbn.methods.intervals.protocol import Cases, NamedMethod, Training, run
from jaxbn.methods.studies.entrants import Entrant
from jaxbn.methods.studies.limits import EXACT, Limits
from jaxbn.methods.studies.population import DrawnSet, Population
from jaxbn.methods.studies.tally import ScoringScale
from jaxbn.methods.studies.truths import StudyCases, Truth, limit_of


@dataclass(frozen=True, eq=False)
class ClassProbabilities:
    """The class probabilities of some cases, as a study's estimand.

    Coverage is judged in log-odds, where ends very near 0 and 1 can still be told from the truth.
    """

    population: Population
    source_cases: StudyCases
    cases: Cases
    """The same cases, in the variables of the graph that is fitted."""

    traced: Any = None
    """The distinct complete cases and each case's place among them, if a method takes them as a program's arguments."""

    scale = ScoringScale(jax.nn.sigmoid, worst_width=1.0)
    is_users = False

    @classmethod
    def read(cls, key: PRNGKeyArray, whole: Population, cases: Any) -> "ClassProbabilities":
        source_cases = StudyCases.read(key, whole, cases)
        return cls(whole, source_cases, source_cases.data[:, whole.columns])

    def for_entrant(self, entrant: Entrant) -> "ClassProbabilities":
        """The same question, with no more variables or cases than this method needs."""
        population = _smallest(self.population, self.cases, entrant)
        graph = population.graph
        cases = self.cases[:, list(map(self.population.graph.index, graph.variables))]
        features = [name for name in graph.variables if name != population.target]
        has_gaps = (cases[:, list(map(graph.index, features))] < 0).any()
        if entrant.is_own or not entrant.traceable or has_gaps:
            return replace(self, population=population, cases=cases)
        first, places = distinct_rows(cases, rising=True)
        # The distinct cases are padded to the most that there could be, so all networks of a graph have as many.
        spare = min(len(cases), cells_of(graph, features)) - len(first)
        traced = np.pad(cases[first], ((0, spare), (0, 0)), mode="edge"), places.astype(np.int32)
        return replace(self, population=population, cases=cases, traced=traced)

    @property
    def real(self) -> Truth:
        return self.source_cases.real

    @property
    def identity(self) -> Any:
        return self.source_cases.data

    @property
    def program_identity(self) -> Hashable:
        return self.population.identity, self.cases.tobytes() if self.traced is None else None

    @property
    def numbers_per_draw(self) -> int:
        """About how many numbers one drawn network needs. An accelerator sums over all gaps at once."""
        graph = self.population.graph
        has_gaps = (np.delete(self.cases, graph.index(self.population.target), 1) < 0).any()
        summed_cells = full_plan(graph, self.population.target).cells if has_gaps else 0
        return self.real.values.size * hardware.choose(cpu=1, accelerator=1 + summed_cells)

    def limit(self, label: str, entrant: Entrant, limits: Limits, pilot: Callable[[], Task]) -> Truth:
        return limit_of(label, entrant, limits, self.cases, pilot)

    def answers(
        self, entrant: Entrant, training_set: DrawnSet, training: Training, level: float
    ) -> Float[Array, "3 items"]:
        """The method's estimates, lower ends and upper ends."""
        method = entrant.method
        target = self.population.target
        cases = self.population.for_tree(training_set.tree, self.cases if self.traced is None else self.traced[0])
        if isinstance(method, NamedMethod):
            cases = cases if self.traced is None else Complete(cases)
            plausible = method.plausible(training_set.key, training, target)
            ends = plausible.class_ends(target, cases, level)
            estimates = safe.log_odds(plausible.class_scores(target, cases), 1)
        else:
            ends, given = run(method, training_set.key, training, target, cases, level)
            estimates = _counted_estimates(entrant, training, target, cases) if given is None else given
        answers = jnp.stack([estimates, ends.lower, ends.upper], dtype=float)
        return (answers if self.traced is None else answers[:, self.traced[1]]).reshape(3, -1)

    def columns(self, truth: Truth, n: int) -> dict[str, np.ndarray]:
        """The columns of a study's result that say what each item is."""
        states = np.fromiter(self.population.graph.states[self.population.target], object)
        return {
            "case": np.arange(len(self.cases)).repeat(len(states)),
            "state": np.tile(states, len(self.cases)),
            "probability": expit(truth.values.astype(float)).ravel(),
            "expected_cases": n * self.source_cases.probs.repeat(len(states)),
        }


def _counted_estimates(
    entrant: Entrant, training: Training, target: str, cases: Cases
) -> Float[Array, "cases classes"]:
    """The estimates of a user's method that gives none. They are known only if it describes counted tables."""
    if entrant.estimator.name != "counted" or entrant.limit is not None:
        return jnp.full((len(cases), len(training.structure.states[target])), jnp.nan)
    tables = estimate(training.counts, training.prior).probs
    return safe.log_odds(scores_by_network(training.structure, tables[None], target, cases)[..., 0], 1)


@dataclass(frozen=True, eq=False)
class FunctionValues:
    """The values of a user's function, as a study's estimand.

    It has the same members as `ClassProbabilities`. The width of an undefined interval is NaN.
    """

    population: Population
    function: FlatFunction
    target: str | None
    real: Truth

    traced: None = None

    scale = ScoringScale(jnp.asarray, worst_width=np.nan)
    is_users = True
    identity = None

    @classmethod
    def read(cls, whole: Population, function: Callable[[Network], Any], target: str | None) -> "FunctionValues":
        if whole.learns_tree:
            raise JaxbnError("An estimand needs one fixed graph; learn a tree with tan, and give it as the structure.")
        flat = FlatFunction(function)
        source = Network(whole.network.structure, jnp.asarray(whole.network.probs))
        return cls(whole, flat, target, Truth(np.asarray(flat(source)), EXACT))

    def for_entrant(self, entrant: Entrant) -> "FunctionValues":
        return self

    @property
    def program_identity(self) -> Hashable:
        return self.population.identity

    @property
    def numbers_per_draw(self) -> int:
        return self.real.values.size

    def limit(self, label: str, entrant: Entrant, limits: Limits, pilot: Callable[[], Task]) -> Truth:
        if entrant.limit is None:
            network, basis = limits.network_of(entrant.estimator.prepared(pilot))
            return Truth(np.asarray(self.function(network)), basis)
        if not isinstance(entrant.limit, Network):
            raise JaxbnError(f"For an estimand, the limit of {label!r} must be a Network.")
        return Truth(np.asarray(self.function(entrant.limit)), "given")

    def answers(
        self, entrant: Entrant, training_set: DrawnSet, training: Training, level: float
    ) -> Float[Array, "3 items"]:
        check_enough_draws(level, training.draws)
        estimates, spread = plausible_by(entrant.method, training_set.key, training, self.target).spread(self.function)
        return jnp.stack([estimates, *spread.ends(tail_of(level))], dtype=float)

    def columns(self, truth: Truth, n: int) -> dict[str, np.ndarray]:
        return {"item": np.arange(len(truth.values)), "true_value": truth.values.astype(float)}


Estimand = ClassProbabilities | FunctionValues


def _smallest(population: Population, cases: Cases, entrant: Entrant) -> Population:
    """The population, cut down to the variables that bear on the cases if the method cannot tell the difference.

    That needs the source's own graph, complete rows, and one of our methods that reads only the tables that matter.
    """
    if population.graph_name != "source" or not population.complete:
        return population
    if entrant.is_own or entrant.fits_rows:
        return population
    names = np.array(population.graph.variables, object)
    blanket = population.graph.markov_blanket(population.target)
    # If every case has the whole Markov blanket, nothing else that it has matters.
    if (cases[:, np.isin(names, blanket)] >= 0).all():
        return population.cut_to(blanket)
    # Tuned tables depend on all the rows' features, even those that the cases lack.
    is_counted = isinstance(entrant.estimator, Counted)
    return population.cut_to(names[(cases >= 0).any(0)].tolist()) if is_counted else population
