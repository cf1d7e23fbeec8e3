"""Finds the number that many training rows share in a column, such as 0 among amounts.

Where values are heaped, a shift can leave every row in its bin. It then shows only in the rows that leave the heap.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxbn.core.model.values import find_columns
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.weights import effective_cases

SAMPLE_ROWS = 2**12
"""The most rows that are searched for a heap. They are plenty, and quick to read."""
LEAST_SHARE = 0.1
"""The least share of a column's numbers in a heap. Where none is this large, a shift moves rows between the bins."""
LEAST_CASES = 20
"""The fewest cases in a heap. Its value goes into the model file, and must not be that of a few people."""


class Heap(NamedTuple):
    """A column's commonest number, as counted in a sample of the training rows."""

    value: float
    cases: float
    cases_in_bin: float
    """The cases in the bin that holds the value, including those at the value."""


def find_heaps(
    columns: Iterable[Column], frame: pd.DataFrame, weights: Float[np.ndarray, "rows"], sampling: bool
) -> dict[str, Heap]:
    """The heap of each binned column that has one. The `frame` has the training cells, already respelt."""
    binned = {column.name: column for column in columns if is_binned(column)}
    chosen = np.flatnonzero(weights)
    if len(chosen) > SAMPLE_ROWS:
        chosen = np.random.default_rng(0).choice(chosen, SAMPLE_ROWS, replace=False)
        sampling = True  # A sample's weights are no longer frequencies.
    cases = effective_cases(weights[chosen]) if sampling else weights[chosen]
    heaps = {}
    for name, cells in find_columns(frame, binned).items():
        column = binned[name]
        numbers = column.numbers(cells.iloc[chosen])
        is_measured = are_measured(column, numbers)
        levels, level_of_row = np.unique(numbers[is_measured], return_inverse=True)
        counts = np.bincount(level_of_row, cases[is_measured])
        if counts.max(initial=0) >= max(LEAST_CASES, LEAST_SHARE * counts.sum()):
            commonest = counts.argmax()
            bins = np.searchsorted(column.cuts or (), levels)
            in_bin = counts[bins == bins[commonest]].sum()
            heaps[name] = Heap(float(levels[commonest]), float(counts[commonest]), float(in_bin))
    return heaps


def is_binned(column: Column) -> bool:
    """Says whether the column's states are ranges of numbers, and not categories or a few whole numbers."""
    return column.cuts is not None and not column.has_a_state_for_each_value()


def are_measured(column: Column, numbers: Float[np.ndarray, "rows"]) -> Bool[np.ndarray, "rows"]:
    """Marks the numbers that are on the column's scale: those that are finite, and no special code."""
    return np.isfinite(numbers) & ~np.isin(numbers, column.codes)


def are_at(numbers: Float[np.ndarray, "rows"], value: float) -> Bool[np.ndarray, "rows"]:
    """Marks the numbers that equal the value, allowing for either having been stored in float32."""
    return np.isclose(numbers, value, rtol=float(np.finfo(np.float32).eps), atol=0)
