"""Finds an estimator's limit: what it gives with unlimited rows from a population."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jaxbn.core.inference.evidence import log_joint
from jaxbn.core.inference.plan import cells_of
from jaxbn.core.learning.counts import DEFAULT_PRIOR, Counts, estimate
from jaxbn.core.learning.graphs import tan
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.distinct import distinct_rows
from jaxbn.errors import TooLargeError
from jaxbn.methods.intervals.estimators import Counted, StudyEstimator, Task, scores_under
from jaxbn.methods.intervals.protocol import Cases
from jaxbn.methods.studies.population import MAX_VALUES, Population

MOST_CONFIGURATIONS = 2**16
"""The most configurations for which a population is enumerated. Each is a row in every step of a fit."""
FEWEST_SAMPLED = 100_000
"""The least number of rows in the sample of any other population, so that rare states are in it even if N is small."""
EXACT = "exact"
"""A study's result says this of a truth that has only rounding errors."""


class Limit(NamedTuple):
    scores: Float[np.ndarray, "cases classes"]
    basis: str
    """Either `EXACT`, or the size of the sample in words."""


@dataclass(frozen=True, eq=False)
class Limits:
    """The limits of any estimators on one population, whose rows are enumerated or sampled once for them all."""

    key: PRNGKeyArray
    population: Population
    sample_rows: int
    """How many rows stand for unlimited ones, if they must be sampled."""

    def of(self, estimator: StudyEstimator, cases: Cases) -> Limit:
        """The limit for cases of the graph's variables. A learned tree is learned from the unlimited rows too."""
        if isinstance(estimator, Counted) and self._expected_counts is not None:
            task = self._task(self.population.graph, cases[:0], np.zeros(0))
            return Limit(np.asarray(scores_under(estimate(self._expected_counts, 0), task, cases)), EXACT)
        task, basis = self._unlimited
        return Limit(np.asarray(estimator.limit(jax.random.fold_in(self.key, 1), task, cases)), basis)

    def network_of(self, estimator: StudyEstimator) -> tuple[Network, str]:
        """The limit as a whole network, and how it was found."""
        if isinstance(estimator, Counted) and self._expected_counts is not None:
            return estimate(self._expected_counts, 0), EXACT
        task, basis = self._unlimited
        return estimator.limit_network(jax.random.fold_in(self.key, 1), task), basis

    @cached_property
    def _expected_counts(self) -> Counts | None:
        """Each cell's probability under the source, if the rows are a network's own and its marginals can be had."""
        population = self.population
        graph = population.graph
        if population.table is not None or not population.complete or population.learns_tree:
            return None
        if population.graph_name == "source":
            return Counts(graph, population.network.probs)
        if graph.cells * len(population.network.structure.variables) > MAX_VALUES:
            return None
        cells = np.concatenate([configurations(population, graph.family(name)) for name in graph.variables])
        probs = probabilities(population, cells)
        return None if probs is None else Counts(graph, jnp.asarray(probs))

    @cached_property
    def _unlimited(self) -> tuple[Task, str]:
        """Distinct rows with their shares of the population, and how those were found."""
        population = self.population
        graph = population.graph
        rows, shares, basis = self._rows()
        if population.learns_tree:
            unlimited = self._task(graph, rows, shares).unlimited()
            graph = tan(graph.states, population.target, rows, weights=unlimited.weights)
        return self._task(graph, rows, shares), basis

    def _rows(self) -> tuple[Int[np.ndarray, "distinct variables"], Float[np.ndarray, "distinct"], str]:
        population = self.population
        if population.hide is None and population.table is not None:
            return *_distinct(population.table[:, population.columns]), EXACT
        if population.hide is None and (exact := enumerated(population)):
            return *exact, EXACT
        size = max(FEWEST_SAMPLED, self.sample_rows)
        most = MAX_VALUES // len(population.network.structure.variables)
        if size > most:
            raise TooLargeError(
                f"The limit needs a sample of {size:,} rows here, and at most {most:,} can be held; use smaller "
                "training sets, or judge against the network's own probabilities."
            )
        return *_distinct(np.asarray(population.rows(jax.random.fold_in(self.key, 0), size))), f"{size:,} rows"

    def _task(self, graph: Structure, rows: np.ndarray, shares: np.ndarray) -> Task:
        population = self.population
        return Task(graph, population.target, rows, shares, complete=population.complete, prior=DEFAULT_PRIOR)


def enumerated(population: Population) -> tuple[Int[np.ndarray, "rows variables"], Float[np.ndarray, "rows"]] | None:
    """Each possible configuration of the graph's variables and its probability, or None if that is too much work."""
    names = population.graph.variables
    if cells_of(population.graph, names) > MOST_CONFIGURATIONS:
        return None
    rows = configurations(population, names)
    probs = probabilities(population, rows)
    return None if probs is None else (rows[probs > 0][:, population.columns], probs[probs > 0])


def configurations(population: Population, names: tuple[str, ...]) -> Int[np.ndarray, "rows source_variables"]:
    """Every configuration of these variables in the order of a table's cells, with all other variables missing."""
    source = population.network.structure
    grid = np.indices([len(source.states[name]) for name in names], np.int32).reshape(len(names), -1)
    rows = np.full((grid.shape[1], len(source.variables)), -1, np.int32)
    rows[:, [source.index(name) for name in names]] = grid.T
    return rows


def probabilities(population: Population, rows: Int[np.ndarray, "rows variables"]) -> Float[np.ndarray, "rows"] | None:
    """The probability of each row's known values, or None if the network is too tangled to sum the others out."""
    try:
        by_class = np.exp(np.asarray(log_joint(population.network, population.target, rows), float))
    except TooLargeError:
        return None
    labels = rows[:, population.network.structure.index(population.target)]
    return np.where(labels < 0, by_class.sum(1), by_class[np.arange(len(rows)), labels])


def _distinct(rows: Int[np.ndarray, "rows variables"]) -> tuple[np.ndarray, Float[np.ndarray, "distinct"]]:
    first, of_row = distinct_rows(rows, rising=True)
    return rows[first], np.bincount(of_row) / len(rows)
