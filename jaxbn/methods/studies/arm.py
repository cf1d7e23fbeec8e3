"""The part of a study that is about one network: its methods, their truths, and its rows of the result."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from jaxbn.core.learning.counts import check_draws
from jaxbn.methods.studies import results
from jaxbn.methods.studies.checkpoint import Tallies
from jaxbn.methods.studies.design import Cell
from jaxbn.methods.studies.entrants import Entrant
from jaxbn.methods.studies.estimands import Estimand
from jaxbn.methods.studies.limits import EXACT, FEWEST_SAMPLED, Limits
from jaxbn.methods.studies.scoring import MethodScorer
from jaxbn.methods.studies.truths import Truth

LIMIT_SAMPLE_FACTOR = 100
"""The size of the sample for a limit, as a multiple of the cell's N. The limit then has a hundredth of an estimate's
variance, which lowers the coverage of a 95% interval by about 0.1 points."""


@dataclass(eq=False)
class Arm:
    """One network's question and methods. The `truth` is "network" or "limit", as in `coverage_study`."""

    limits_key: PRNGKeyArray
    question: Estimand
    entrants: dict[str, Entrant]
    truth: str
    _limits: dict[Hashable, Limits] = field(default_factory=dict)
    _truths: dict[tuple[str, int | None], Truth] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._pilot = cache(self.question.population.pilot)
        self._questions = {label: self.question.for_entrant(entrant) for label, entrant in self.entrants.items()}

    def check(self, priors: list[float], sizes: list[int], draws: int) -> None:
        for label, entrant in self.entrants.items():
            population = self._questions[label].population
            check_draws(population.structure, draws)
            population.check_size(max(sizes))
            entrant.check_prior(population.structure, min(priors))

    def scorers(self, level: float, draws: int, mesh: Mesh | None) -> dict[str, MethodScorer]:
        return {
            label: MethodScorer(
                label=label,
                entrant=entrant.prepared(self._pilot, self.truth),
                estimand=self._questions[label],
                level=level,
                draws=draws,
                mesh=mesh,
            )
            for label, entrant in self.entrants.items()
        }

    def truth_of(self, scorer: MethodScorer, n: int) -> Truth:
        """What a method should cover at this size. Only a limit that has to be sampled differs between sizes."""
        if self.truth == "network":
            return self.question.real
        rows = max(FEWEST_SAMPLED, LIMIT_SAMPLE_FACTOR * n)
        truth = self._truths.get((scorer.label, None)) or self._truths.get((scorer.label, rows))
        if truth is None:
            population = scorer.estimand.population
            limits = self._limits.setdefault((population.identity, rows), Limits(self.limits_key, population, rows))
            pilot = self._pilot if population is self.question.population else population.pilot
            truth = scorer.estimand.limit(scorer.label, scorer.entrant, limits, pilot)
            self._truths[scorer.label, None if truth.basis == EXACT else rows] = truth
        return truth

    def block(self, cell: Cell, scorer: MethodScorer, tallies: Tallies) -> dict[str, Any]:
        """The result's rows for one method in one cell."""
        tally = tallies.on_host(cell, scorer.label)
        truth = self.truth_of(scorer, cell.n)
        numbers = {} if tally.records is None else {"replicate": np.arange(tally.done)[:, None]}
        return {
            "network": cell.network,
            "prior": cell.prior,
            "method": scorer.label,
            "n": cell.n,
            **numbers,
            **self.question.columns(truth, cell.n),
            **results.measures(tally),
            "seconds": tally.seconds / tally.timed,
            "level": scorer.level,
            "structure": self.question.population.graph_name,
            "estimator": scorer.entrant.estimator.name,
            "truth": self.truth,
            "truth_from": truth.basis,
        }
