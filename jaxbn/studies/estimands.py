"""What a study's intervals are for: the class probabilities of some cases, or the values of any function."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from scipy.special import expit

from jaxbn.errors import JaxbnError
from jaxbn.inference.percentile import check_enough_draws
from jaxbn.intervals.estimators import Counted, Task
from jaxbn.intervals.functions import FlatFunction, plausible_by
from jaxbn.intervals.protocol import Cases, Method, Training, run
from jaxbn.model.network import Network
from jaxbn.numerics.spread import tail_of
from jaxbn.studies.entrants import Entrant
from jaxbn.studies.limits import EXACT, Limits
from jaxbn.studies.population import Population
from jaxbn.studies.truths import StudyCases, Truth, limit_of


@dataclass(frozen=True, eq=False)
class ClassProbabilities:
    """Coverage is judged in log-odds, where ends very near 0 and 1 can still be told from the truth."""

    population: Population
    """It is cut down to the variables that bear on the cases, if no method could tell the difference."""
    source_cases: StudyCases
    cases: Cases
    """The same cases, in the variables of the graph that is fitted."""

    on_scale = staticmethod(jax.nn.sigmoid)
    """It gives the scale on which widths and scores are measured."""
    worst_width = 1.0

    @classmethod
    def read(
        cls, key: PRNGKeyArray, whole: Population, cases: Any, methods: Collection[Entrant]
    ) -> "ClassProbabilities":
        source_cases = StudyCases.read(key, whole, cases)
        population = _smallest(whole, source_cases.data, methods)
        columns = [whole.network.structure.index(name) for name in population.graph.variables]
        return cls(population, source_cases, source_cases.data[:, columns])

    @property
    def real(self) -> Truth:
        return self.source_cases.real

    @property
    def identity(self) -> Any:
        return self.source_cases.data

    def limit(self, label: str, entrant: Entrant, limits: Limits, pilot: Callable[[], Task]) -> Truth:
        return limit_of(label, entrant, limits, self.cases, pilot)

    def ends(
        self, method: Method, key: PRNGKeyArray, training: Training, tree: Array | None, level: float
    ) -> tuple[Array, Array]:
        cases = self.population.for_tree(tree, self.cases)
        return run(method, key, training, self.population.target, cases, level)[:2]

    def axes(self) -> dict[str, Any]:
        """The columns of a study's result that say what each line is about, with their values."""
        return {"case": range(len(self.cases)), "state": self.population.graph.states[self.population.target]}

    def columns(self, truths: np.ndarray, sizes: list[int]) -> dict[str, np.ndarray]:
        """The columns that describe the truth, with axes for the methods and the sizes before its own."""
        expected_cases = np.array(sizes)[:, None, None] * self.source_cases.probs[:, None]
        return {"probability": expit(truths)[:, None], "expected_cases": expected_cases}


@dataclass(frozen=True, eq=False)
class FunctionValues:
    """It has the members of `ClassProbabilities`. An undefined interval has no width."""

    population: Population
    function: FlatFunction
    target: str | None

    on_scale = staticmethod(lambda values: values)
    worst_width = np.nan
    identity = None

    def __post_init__(self) -> None:
        if self.population.learns_tree:
            raise JaxbnError("An estimand needs one fixed graph; learn a tree with tan, and give it as the structure.")

    @cached_property
    def real(self) -> Truth:
        return Truth(np.asarray(self.function(self.population.network)), EXACT)

    def limit(self, label: str, entrant: Entrant, limits: Limits, pilot: Callable[[], Task]) -> Truth:
        if entrant.limit is None:
            network, basis = limits.network_of(entrant.estimator.prepared(pilot))
            return Truth(np.asarray(self.function(network)), basis)
        if not isinstance(entrant.limit, Network):
            raise JaxbnError(f"For an estimand, the limit of {label!r} must be a Network.")
        return Truth(np.asarray(self.function(entrant.limit)), "given")

    def ends(
        self, method: Method, key: PRNGKeyArray, training: Training, tree: Array | None, level: float
    ) -> tuple[Array, Array]:
        check_enough_draws(level, training.draws)
        _, spread = plausible_by(method, key, training, self.target).spread(self.function)
        return spread.ends(tail_of(level))

    def axes(self) -> dict[str, Any]:
        return {"item": range(len(self.real.values))}

    def columns(self, truths: np.ndarray, sizes: list[int]) -> dict[str, np.ndarray]:
        return {"true_value": truths[:, None]}


Estimand = ClassProbabilities | FunctionValues


def _smallest(population: Population, cases: Cases, methods: Collection[Entrant]) -> Population:
    """The population, cut down to the variables that bear on the cases if no method could tell the difference.

    That needs the source's own graph, complete rows, and methods of this package that read only the tables that matter.
    """
    if population.graph_name != "source" or not population.complete:
        return population
    if any(entrant.is_own or entrant.fits_rows for entrant in methods):
        return population
    names = np.array(population.graph.variables, object)
    blanket = population.graph.markov_blanket(population.target)
    # If every case has the whole Markov blanket, nothing else that it has matters.
    if (cases[:, np.isin(names, blanket)] >= 0).all():
        return population.cut_to(blanket)
    # Tuned tables depend on all the rows' features, even those that the cases lack.
    all_counted = all(isinstance(entrant.estimator, Counted) for entrant in methods)
    return population.cut_to(names[(cases >= 0).any(0)].tolist()) if all_counted else population
