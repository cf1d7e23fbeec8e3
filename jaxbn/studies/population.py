"""Where a study's training sets come from, and the truth that their intervals should cover."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.distribution.cases import read_cases
from jaxbn.distribution.needed_counts import needed_counts
from jaxbn.errors import JaxbnError, TooLargeError, check_count
from jaxbn.inference.evidence import expected_cases
from jaxbn.inference.sampling import sample
from jaxbn.inference.scoring import predict_log_proba
from jaxbn.learning.counts import count, estimate
from jaxbn.model.encoding import checked
from jaxbn.model.layout import span
from jaxbn.model.network import Network, single_on_host
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe


@dataclass(frozen=True, eq=False)
class Population:
    """A network or a table to draw from, cut down to the variables that bear on the cases, and their ancestors."""

    network: Network
    table: Int[np.ndarray, "rows variables"] | None
    """The rows to resample, or None to draw from the network."""
    target: str
    cases: Int[np.ndarray, "cases variables"]
    truth: Float[np.ndarray, "cases classes"]
    """The true log-odds of each class."""
    case_probs: Float[np.ndarray, "cases"]
    """P(x) of each case. It is NaN where the network is too tangled to know it."""

    @classmethod
    def build(cls, key: PRNGKeyArray, source: Network | Structure, target: str, cases: Any, table: Any) -> "Population":
        """Takes the arguments of `coverage_study`. The key is used only if the cases are to be drawn."""
        if isinstance(source, Structure) != (table is not None):
            raise JaxbnError("A study takes either a Network to draw from, or a Structure with a table to resample.")
        if isinstance(source, Structure):
            table = np.asarray(checked(source, table), np.int32)
            if not len(table):
                raise JaxbnError("The table has no rows to resample.")
            source = estimate(count(source, table), 0)
        if isinstance(cases, Integral):
            number = check_count(cases, "cases")
            cases = sample(key, source, number) if table is None else _draw_cases(key, source, target, table, number)
        data, _ = read_cases(source, target, cases)
        truth = np.asarray(safe.log_odds(predict_log_proba(source, target, data), 1))
        try:
            case_probs = np.asarray(expected_cases(source, target, data, 1), float)
        except TooLargeError:
            case_probs = np.full(len(data), np.nan)

        # If every case has the whole Markov blanket, nothing else that it has matters.
        full = source.structure
        names = np.array(full.variables, object)
        blanket = full.markov_blanket(target)
        has_blanket = (data[:, np.isin(names, blanket)] >= 0).all()
        evidence = blanket if has_blanket else names[(data >= 0).any(0)]
        kept = needed_counts(full, full.ancestors([target, *evidence])).structure
        probs = single_on_host(source)
        network = Network(kept, jnp.asarray(np.concatenate([probs[span(full, name)] for name in kept.variables])))
        columns = [full.index(name) for name in kept.variables]
        table = None if table is None else table[:, columns]
        return cls(network, table, target, cases=data[:, columns], truth=truth, case_probs=case_probs)

    @property
    def structure(self) -> Structure:
        return self.network.structure

    @property
    def complete(self) -> bool:
        """Whether the training rows have no missing values."""
        return self.table is None or bool(self.table.min() >= 0)

    def draw(self, key: Array, n: Array, number: Array, rows: int) -> tuple[Array, Int[Array, "rows variables"], Array]:
        """Draws training set `number` of size `n`, and returns a key for its intervals, its rows, and their counts.

        It is padded to `rows` with wholly missing ones, so that every size shares one compiled program.
        """
        rows_key, methods_key = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, n), number))
        if self.table is None:
            data = sample(rows_key, self.network, rows)
        else:
            data = jnp.asarray(self.table)[jax.random.randint(rows_key, (rows,), 0, len(self.table))]
        data = jnp.where(jnp.arange(rows)[:, None] < n, data, -1)
        return methods_key, data, count(self.structure, data).cells


def _draw_cases(key: PRNGKeyArray, network: Network, target: str, table: np.ndarray, number: int) -> np.ndarray:
    """Picks up to `number` rows of the table as cases.

    A row with gaps can be impossible under tables counted without it, so twice as many are drawn to choose from.
    """
    drawn = table[np.asarray(jax.random.permutation(key, len(table)))[: 2 * number]]
    possible = ~np.isnan(predict_log_proba(network, target, drawn)[:, 0])
    return drawn[possible][:number]
