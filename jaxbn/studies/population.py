"""Where a study's training sets come from, and the truth that their intervals should cover."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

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
    """Cut down to the variables that bear on the cases, and their ancestors."""

    network: Network
    table: np.ndarray | None
    target: str
    cases: np.ndarray
    truth: np.ndarray
    """`[cases, classes]`, in log-odds."""
    chance: np.ndarray
    """P(x) of each case; NaN where the network is too tangled to know it."""

    @classmethod
    def build(
        cls, key: Array, source: Network | Structure, target: str, cases: Any, table: ArrayLike | None
    ) -> "Population":
        if isinstance(source, Structure) != (table is not None):
            raise JaxbnError("A study takes either a Network to draw from, or a Structure with a table to resample.")
        rows = None
        if isinstance(source, Structure):
            rows = np.asarray(checked(source, table), np.int32)  # type: ignore[arg-type]
            if not len(rows):
                raise JaxbnError("The table has no rows to resample.")
            source = estimate(count(source, rows), 0)
        if isinstance(cases, Integral):
            number = check_count(cases, "cases")
            cases = sample(key, source, number) if rows is None else _some(key, source, target, rows, number)
        data = read_cases(source, target, cases)[0]
        whole = source.structure
        truth = np.asarray(safe.log_odds(predict_log_proba(source, target, data), 1))
        try:
            chance = np.asarray(expected_cases(source, target, data, 1), float)
        except TooLargeError:
            chance = np.full(len(data), np.nan)

        names = np.array(whole.variables, object)
        blanket = whole.markov_blanket(target)
        shielded = (data[:, np.isin(names, blanket)] >= 0).all()
        part = needed_counts(
            whole, whole.ancestors([target, *(blanket if shielded else names[(data >= 0).any(0)])])
        ).structure
        probs = single_on_host(source)
        kept = list(map(whole.index, part.variables))
        network = Network(part, jnp.asarray(np.concatenate([probs[span(whole, name)] for name in part.variables])))
        return cls(network, None if rows is None else rows[:, kept], target, data[:, kept], truth, chance)

    @property
    def structure(self) -> Structure:
        return self.network.structure

    @property
    def complete(self) -> bool:
        return self.table is None or bool(self.table.min() >= 0)

    def draw(self, key: Array, n: Array, number: Array, rows: int) -> tuple[Array, Array, Array]:
        """Training set `number` of size `n`: a key for its intervals, its rows padded to `rows`, and their counts."""
        own, for_methods = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, n), number))
        if self.table is None:
            data = sample(own, self.network, rows)
        else:
            data = jnp.asarray(self.table)[jax.random.randint(own, (rows,), 0, len(self.table))]
        data = jnp.where(jnp.arange(rows)[:, None] < n, data, -1)
        return for_methods, data, count(self.structure, data).cells


def _some(key: Array, network: Network, target: str, rows: np.ndarray, number: int) -> np.ndarray:
    """Rows of the table as cases. One with gaps can be impossible under tables counted without it."""
    drawn = rows[np.asarray(jax.random.permutation(key, len(rows)))[: 2 * number]]
    return drawn[~np.isnan(predict_log_proba(network, target, drawn)[:, 0])][:number]
