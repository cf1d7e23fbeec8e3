"""Holds a fitted regression's errors, as draws from Laplace's approximation to the posterior of its weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbn.loglinear.drawn_networks import shifted_tables
from jaxbn.loglinear.functions import Functions, WeightDraws, for_all_classes
from jaxbn.loglinear.shapes import Data, Factors, padded
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.linear import dot
from jaxbn.numerics.packing import Packed


@dataclass(frozen=True, eq=False)
class Laplace:
    """Draws of the weights' errors, with the columns that they belong to."""

    method: ClassVar[str] = "laplace"
    functions: Functions
    columns: Factors
    deviations: Packed
    """Each draw less the fitted weights: `[columns, classes or 1, draws]`."""

    @cached_property
    def _padded(self) -> WeightDraws:
        """The deviations for every class, with the columns padded so that models share a compiled kernel."""
        weights = for_all_classes(self.deviations.unpack())
        return padded(weights, bucket(len(weights), 128, 2))

    def shifts(self, data: Data) -> Float[Array, "rows classes draws"]:
        """How each draw moves the scores of rows that lack no feature."""
        weights = self._padded
        matrix = self.functions.features(self.columns, data.T.astype(np.int16), len(weights))
        return dot(matrix, weights.reshape(len(weights), -1)).reshape(len(data), *weights.shape[1:])

    def networks(
        self,
        key: PRNGKeyArray,
        structure: Structure,
        target: str,
        probs: Float[np.ndarray, "cells"],
        counted: Float[np.ndarray, "tables"],
        most: int,
        steps: int,
    ) -> Float[np.ndarray, "draws cells"]:
        """The first `most` draws as whole networks around the fitted one, `probs`. See `shifted_tables`."""
        shifts = self.functions.potentials(structure, target, self.columns, self.deviations.unpack()[..., :most])
        return shifted_tables(key, structure, target, probs, shifts, counted, steps)
