"""Holds the functions of single features that a fitted model keeps, to turn draws of its weights into scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from jaxbn.core.model.layout import span
from jaxbn.core.model.structure import Structure
from jaxbn.methods.loglinear.shapes import Factors

HostValues = Int[np.ndarray, "variables rows"]
WeightDraws = Float[np.ndarray, "columns classes draws"]


@dataclass(frozen=True, eq=False)
class Functions:
    """The part of a `Basis` that a model's columns use. Function 0 is the constant, which pads columns."""

    values: list[np.ndarray]
    """For each function, in float32: its value where the feature is missing, then at each state."""
    variable: Int[np.ndarray, "functions"]
    """The feature's column in the data; -1 for the constant."""

    @cached_property
    def _joined(self) -> tuple[Float[np.ndarray, "values"], Int[np.ndarray, "functions"]]:
        """All values end to end, and where each function's value at state 0 is. The constant has one for a gap too."""
        values = [np.ones(2, np.float32), *self.values[1:]]
        return np.concatenate(values), np.cumsum([1, *map(len, values[:-1])], dtype=np.int32)

    def at(self, functions: Int[np.ndarray, "chosen"], data: HostValues) -> Float[np.ndarray, "chosen rows"]:
        """The values of these functions on each row."""
        values, starts = self._joined
        states = data[self.variable[functions]]
        states[functions == 0] = 0
        return values.take(starts[functions, None] + states)

    def on_grid(
        self, variables: Sequence[int], shape: Sequence[int], columns: Factors, weights: WeightDraws
    ) -> Float[np.ndarray, "*shape classes draws"]:
        """The scores that these columns give each combination of states of the `variables`, which hold their terms."""
        grid = np.zeros((max(variables, default=0) + 1, math.prod(shape)), np.int16)
        grid[list(variables)] = np.indices(shape).reshape(len(shape), math.prod(shape))
        used, factors = np.unique(columns, return_inverse=True)
        values = self.at(used, grid)[factors.reshape(-1, columns.shape[1])].prod(1)
        return np.tensordot(values, weights, (0, 0)).reshape(*shape, *weights.shape[1:])

    def potentials(
        self, structure: Structure, target: str, columns: Factors, weights: WeightDraws
    ) -> Float[np.ndarray, "cells draws"]:
        """The weights as a number for each of a network's cells, whose sum over a case's cells is its class's score."""
        weights = for_all_classes(weights)
        terms = self.variable[columns]
        unplaced = np.ones(len(columns), bool)
        result = np.zeros((structure.cells, *weights.shape[2:]), weights.dtype)
        for name in structure.order:
            # A column goes to the first table that holds all of its term.
            family = structure.family(name)
            members = [structure.index(member) for member in family if member != target]
            held = unplaced & np.isin(terms, [-1, *members]).all(1)
            unplaced &= ~held

            shape = [len(structure.states[member]) for member in family if member != target]
            scores = self.on_grid(members, shape, columns[held], weights[held])
            table = np.moveaxis(scores, len(shape), family.index(target))
            result[span(structure, name)] = table.reshape(-1, *weights.shape[2:])
        return result


def for_all_classes(weights: WeightDraws) -> WeightDraws:
    """`shapes.all_classes`, on the host."""
    return np.concatenate([-weights, weights], 1) / 2 if weights.shape[1] == 1 else weights
