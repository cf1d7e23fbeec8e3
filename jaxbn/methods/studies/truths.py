"""A study's cases, and the truth that each method's intervals for them should cover."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jaxbn.core.inference.evidence import expected_cases
from jaxbn.core.inference.sampling import sample
from jaxbn.core.inference.scoring import predict_log_proba, work_to_score
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.errors import JaxbnError, TooLargeError, check_count, not_found
from jaxbn.methods.distribution.cases import read_cases
from jaxbn.methods.intervals.estimators import Task, scores_under
from jaxbn.methods.intervals.protocol import Cases
from jaxbn.methods.studies.entrants import Entrant
from jaxbn.methods.studies.limits import EXACT, Limits
from jaxbn.methods.studies.population import Population


class Truth(NamedTuple):
    values: Float[np.ndarray, "..."]
    """The log-odds of each case and class, or the values of a function."""
    basis: str
    """How it was found: `EXACT`, the size of a sample in words, or "given" if the method stated it."""


class StudyCases(NamedTuple):
    """The cases, in all of the source's variables, with what the source says of them."""

    data: Cases
    real: Truth
    probs: Float[np.ndarray, "cases"]
    """P(x) of each case. It is NaN where the network is too tangled to know it."""

    @classmethod
    def read(cls, key: PRNGKeyArray, population: Population, cases: Any) -> "StudyCases":
        """Takes this argument of `coverage_study`. The key is used only if the cases are to be drawn."""
        source = population.network
        target = population.target
        if isinstance(cases, Integral):
            cases = _draw_cases(key, population, check_count(cases, "cases"))
        data, _ = read_cases(source, target, cases)
        features = [source.structure.index(name) for name in population.graph.variables if name != target]
        if population.learns_tree and (data[:, features] < 0).any():
            raise JaxbnError(
                "A tree that is learned from each training set needs cases with every feature; complete them, or "
                "learn one tree with tan, and give it as the structure."
            )
        try:
            probs = np.asarray(expected_cases(source, target, data, 1), float)
        except TooLargeError:
            probs = np.full(len(data), np.nan)
        with job_of(work_to_score(source.structure, target, data)):
            scores = predict_log_proba(source, target, data)
        return cls(data, Truth(_log_odds(scores), EXACT), probs)


def kind_of_truth(truth: str | None, population: Population) -> str:
    """Checks this argument of `coverage_study`, and decides its default."""
    if truth is None:
        return "network" if population.table is None else "limit"
    if truth not in ("network", "limit"):
        raise not_found("truth", truth, ["network", "limit"])
    if truth == "network" and population.table is not None:
        raise JaxbnError("A table's real probabilities are not known; use truth='limit', or draw from a Network.")
    return truth


def limit_of(label: str, entrant: Entrant, limits: Limits, cases: Cases, pilot: Callable[[], Task]) -> Truth:
    """The limit that a method states, or else its estimator's. The cases have the graph's variables."""
    stated = entrant.limit
    if stated is None:
        scores, basis = limits.of(entrant.estimator.prepared(pilot), cases)
        return Truth(_log_odds(scores), basis)
    population = limits.population
    if isinstance(stated, Network):
        task = Task(population.graph, population.target, cases[:0], np.zeros(0), complete=True, prior=0.0)
        return Truth(_log_odds(scores_under(stated, task, cases)), "given")
    shape = len(cases), len(population.graph.states[population.target])
    probs = np.asarray(stated)
    if (
        probs.shape != shape
        or probs.dtype.kind not in "iuf"
        or not (probs.min() >= 0 and np.allclose(probs.sum(1), 1, atol=1e-3))
    ):
        raise JaxbnError(
            f"The limit of {label!r} must be a Network, or probabilities of shape {shape} whose rows sum to 1."
        )
    return Truth(_log_odds(safe.log(jnp.asarray(probs, float))), "given")


def _log_odds(scores: Float[Any, "cases classes"]) -> Float[np.ndarray, "cases classes"]:
    with job_of(np.size(scores)):
        return np.asarray(_traced_log_odds(scores))


@job_jit
def _traced_log_odds(scores: Float[Any, "cases classes"]) -> Float[Any, "cases classes"]:
    return safe.log_odds(scores.astype(float), 1)


def _draw_cases(key: PRNGKeyArray, population: Population, number: int) -> Any:
    """Draws cases from the network, or picks at most `number` rows of the table.

    A row with gaps can be impossible under tables counted without it, so twice as many are drawn to choose from.
    """
    if population.table is None:
        with job_of(number * len(population.network.structure.variables)):
            return sample(key, population.network, number)
    drawn = population.table[np.asarray(jax.random.permutation(key, len(population.table)))[: 2 * number]]
    possible = ~np.isnan(predict_log_proba(population.network, population.target, drawn)[:, 0])
    return drawn[possible][:number]
