"""MCCL with regularisation that needs no setting."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, check_count
from jaxbn.learning.counts import count
from jaxbn.loglinear import fitting, regression
from jaxbn.loglinear.basis import Functions
from jaxbn.loglinear.chain import decomposable
from jaxbn.loglinear.laplace import Laplace
from jaxbn.loglinear.search import Graph
from jaxbn.loglinear.state import Regression
from jaxbn.loglinear.tables import to_tables
from jaxbn.model.encoding import checked
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics.packing import Packed

FEWEST_DRAWS = 50
WIDENING = 3.2
"""The draws' prior has this many times the fitted variance, for the error in that and for the terms left out."""


@dataclass(frozen=True, eq=False)
class Fitted:
    structure: Structure
    target: str
    data: np.ndarray
    state: Regression
    sharpness: float

    @classmethod
    def to(
        cls,
        structure: Structure,
        target: str,
        data: ArrayLike,
        positions: Mapping[str, ArrayLike],
        grow: int,
        progress: Callable[[int], object] | None,
    ) -> "Fitted":
        rows = np.asarray(checked(structure, data))
        rows = rows[rows[:, structure.index(target)] >= 0]
        if not len(rows):
            raise JaxbnError(f"No row has a value of {target!r}, so there is nothing to tune on.")
        if not decomposable(structure, target) or len(structure.variables) < 2:
            raise JaxbnError(
                f"This needs {target!r} as a parent of every other variable, and each one's parents joined to one "
                "another, as in naive Bayes and TAN; use tune for other graphs."
            )
        graph = Graph(structure, target, check_count(grow, "parents to grow to", 0))
        state = fitting.fit(graph, rows, positions, progress)
        return cls(
            graph.structure, target, rows, state, float(regression.sharpness(state.rows, state.weights, state.white))
        )

    def tables(self, left_out: np.ndarray | None = None) -> np.ndarray:
        """`[cells]`; those of a refit, given the numbers of rows to leave out."""
        state, data = self.state, self.data
        if left_out is not None:
            state, data = state.without(left_out), np.delete(data, left_out, 0)
        weights = self.sharpness * np.asarray(state.weights)[: len(state.columns)]
        potentials = state.basis.potentials(self.structure, self.target, state.columns, weights)
        return to_tables(self.structure, self.target, potentials, np.asarray(count(self.structure, data).cells))

    def laplace(self, key: Array, draws: int) -> Laplace:
        """At most `draws` draws: fewer for a large regression."""
        state, basis = self.state, self.state.basis
        affordable = 2**31 // (len(self.data) * state.weights.size) // FEWEST_DRAWS * FEWEST_DRAWS
        deviations = (
            state.deviations(key, self.data, min(draws, max(FEWEST_DRAWS, affordable)), WIDENING) * self.sharpness**0.5
        )
        used, columns = np.unique(state.columns, return_inverse=True)
        functions = Functions([basis.values[function] for function in used], basis.variable[used])
        return Laplace(functions, columns.reshape(state.columns.shape), Packed.of(deviations))


def fit_mccl(
    structure: Structure,
    target: str,
    data: ArrayLike,
    *,
    positions: Mapping[str, ArrayLike] | None = None,
    grow: int = 0,
) -> Network:
    """The default classifier's network: MCCL (eq. 7 of Wijayatunga), regularised from the training data alone.

    The target must be a parent of every other variable, and each one's parents joined to one another. `positions`
    gives a rising number for each state of an ordered feature, whose effect is then kept smooth. With `grow`, the graph
    gains the edges that the data supports, until a feature has that many others as parents. Not for use under `jit`.
    """
    with jax.enable_x64(False):
        fitted = Fitted.to(structure, target, data, positions or {}, grow, None)
        probs = fitted.tables()
    return Network(fitted.structure, jnp.asarray(probs))
