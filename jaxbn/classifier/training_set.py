"""The encoded rows and the graph that a fit starts from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbn.core.model.structure import Structure
from jaxbn.core.model.weights import row_weights
from jaxbn.tables.columns.column import Column


class TrainingSet(NamedTuple):
    """All that fitting needs: the graph, and the rows that have a class, encoded for it."""

    structure: Structure
    target: str
    classes: np.ndarray
    columns: tuple[Column, ...]
    data: Int[np.ndarray, "rows variables"]
    weights: Float[np.ndarray, "rows"] | None
    """How many cases each row counts as, unless all count as one."""
    positions: dict[str, Float[np.ndarray, "states"]]
    """For a tuned model, where each state of an ordered column lies on its scale: see `Column.positions`."""
    monotone: dict[str, int]
    """The direction in which the probability of the target's second state moves with each constrained column."""
    people: Int[np.ndarray, "rows"]
    """A number that is the same for the rows of one person, which must stay together in any fold."""
    balanced_weights: Float[np.ndarray, "rows"] | None = None
    """What the default model uses in place of `weights`, where blanks follow the class but may not be evidence."""
    interacting: list[list[str]] | None = None
    """If these groups of columns are given, only the columns of one group may interact."""
    candidates: tuple[Column, ...] = ()
    """The columns that `max_features` chose among, which are the `columns` if it left none out."""

    @property
    def weights_or_ones(self) -> Float[np.ndarray, "rows"]:
        return row_weights(self.weights, len(self.data))

    def values_of(self, name: str) -> Int[np.ndarray, "rows"]:
        return self.data[:, self.structure.index(name)]
