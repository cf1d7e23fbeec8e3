"""A fitted regression's errors, by Laplace's approximation."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from jax import Array

from jaxbn.loglinear.drawn_networks import shifted_tables
from jaxbn.loglinear.functions import Functions, for_all_classes
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.linear import dot
from jaxbn.numerics.packing import Packed


@dataclass(frozen=True, eq=False)
class Laplace:
    method: ClassVar[str] = "laplace"
    functions: Functions
    columns: np.ndarray
    deviations: Packed
    """Of the weights: `[columns, classes or 1, draws]`."""

    @cached_property
    def _padded(self) -> np.ndarray:
        weights = for_all_classes(self.deviations.unpack())
        return np.pad(weights, ((0, bucket(len(weights), 128, 2) - len(weights)), (0, 0), (0, 0)))

    def shifts(self, data: np.ndarray) -> Array:
        """`[rows, classes, draws]`: how each draw moves the scores of rows that lack no feature."""
        weights = self._padded
        features = self.functions.features(self.columns, data.T.astype(np.int16), len(weights))
        return dot(features, weights.reshape(len(weights), -1)).reshape(len(data), *weights.shape[1:])

    def networks(
        self,
        key: Array,
        structure: Structure,
        target: str,
        probs: np.ndarray,
        counted: np.ndarray,
        most: int,
        steps: int,
    ) -> np.ndarray:
        """`[draws, cells]`: the first draws as whole networks around the fitted one, `probs`."""
        shifts = self.functions.potentials(structure, target, self.columns, self.deviations.unpack()[..., :most])
        return shifted_tables(key, structure, target, probs, shifts, counted, steps)
