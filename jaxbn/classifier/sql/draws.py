"""Rounds a model's draws to whole numbers, from which SQL computes how each draw moves a row's log-odds.

A draw's value for a row is a sum, over the model's tables or over the columns of its regression. The modules `joins`
and `arrays` write those sums.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbn.classifier.sql.dialects import SMALLER
from jaxbn.classifier.sql.digits import check_numbers, in_units
from jaxbn.classifier.sql.tables import Tables
from jaxbn.methods.loglinear.laplace import Laplace

DRAW_UNIT = 1e-6
"""A drawn table's log-odds are rounded to multiples of this, which is near the rounding of their sum in float32."""
FUNCTION_STEPS, ROOT_STEPS = 4e7, 4e6
"""The number of units in the largest value of a function, and of a column of the covariance's root: 8 and 7 digits."""

DrawnTables = dict[str, Int[np.ndarray, "draws ..."]]
"""Each table's log-odds of the second class under each draw, in multiples of `DRAW_UNIT`."""
Rank = dict[int, float]
"""A rank that need not be whole, as the weights of the places beside it. The lowest draw has the place 1."""


def check_drawn_tables(tables: Tables, draws: int) -> None:
    states = tables.model.structure.states
    entries = sum(math.prod(len(states[feature]) for feature in tables.features(name)) for name in tables.names)
    check_numbers(entries * draws, "the interval", SMALLER)


def drawn_tables(tables: Tables, logs: Float[np.ndarray, "draws cells"]) -> DrawnTables:
    by_class = {name: tables.by_class(logs, name) for name in tables.names}
    return {name: in_units(second - first, DRAW_UNIT) for name, (first, second) in by_class.items()}


class FeatureFunction(NamedTuple):
    """A function of one feature, by the feature's position in the network and a value for each of its states."""

    variable: int
    values: Int[np.ndarray, "states"]


class Regression(NamedTuple):
    """A row's columns are multiplied by each of the `lines`. The squares sum to those of `Laplace.shifts`."""

    lines: list[Int[np.ndarray, "_"]]
    """A weight for each column, without the zeros at the end."""
    scales: Float[np.ndarray, "columns"]
    factors: Int[np.ndarray, "columns factors"]
    """A column is its scale times these `functions`. Function 0 is the constant 1."""
    functions: dict[int, FeatureFunction]

    @classmethod
    def of(cls, laplace: Laplace) -> "Regression":
        root, scales = _covariance_root(laplace)
        check_numbers(root.size, "the interval", SMALLER)
        factors = np.asarray(laplace.columns)
        functions = {}
        units = np.ones(factors.max() + 1)
        for number in np.unique(factors[factors > 0]).tolist():
            values = laplace.functions.values[number][1:]  # The first is its value at a gap.
            units[number] = (float(np.abs(values).max()) or 1) / FUNCTION_STEPS
            functions[number] = FeatureFunction(
                int(laplace.functions.variable[number]), in_units(values, units[number])
            )
        lines = [line[: np.flatnonzero(line).max(initial=0) + 1] for line in root]
        return cls(lines, scales * units[factors].prod(1), factors, functions)


def _covariance_root(laplace: Laplace) -> tuple[Int[np.ndarray, "lines columns"], Float[np.ndarray, "columns"]]:
    """Whole numbers and each column's unit, for a matrix with the same Gram matrix as the draws of the weights.

    A triangular one is quicker than the draws themselves, but has longer numbers. With twice as many columns as draws,
    it would spare only a quarter of the work.
    """
    deviations = laplace.deviations
    columns, _, draws = deviations.steps.shape
    stored = deviations.steps[:, 0].T.astype(np.int64)
    scales = deviations.scale[:, 0].astype(float)
    if columns >= 2 * draws:
        return stored, scales
    triangle = np.fliplr(np.linalg.qr(np.fliplr(stored).astype(float), mode="r"))  # Its lines end in its zeros.
    units = np.abs(triangle).max(0, initial=1) / ROOT_STEPS
    return in_units(triangle / units, 1), scales * units
