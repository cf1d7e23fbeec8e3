"""This module tells copies of one case from different cases that happen to agree.

Rows that agree by chance have near twins too: rows that agree with them in all columns but one. A row without such
neighbours is too detailed to recur, so its whole weight belongs to one case. Everything here is worked out from the
distinct rows, so a weight of 3 gives the same result as three copies.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, UInt64
from pandas.util import hash_array

from jaxbn.core.model.structure import MAX_N
from jaxbn.core.model.values import factorized

RARE_TWIN = 0.05
"""A row is too detailed to recur if it is expected to have fewer twins than this by chance."""
MANY_COPIES = 0.25
"""A class's detailed rows are copied or weighted if their weights differ from 1 by this share of their total."""
FEW_ROWS = 10
"""Fewer distinct rows than this are too few to show that rows were copied."""
MANY_ROWS = 100
"""It takes this many distinct rows to show that all were multiplied, since a short table of counts may be rounded."""
MIXED_SHARE = 0.1
"""Detailed rows stand for many cases each, as districts do, if this share of them occur with more than one class."""


class DistinctRows(NamedTuple):
    """A table's distinct rows, where the class counts as a column."""

    of_row: Int[np.ndarray, "rows"]
    """Each of the table's rows, as a position among the distinct ones."""
    classes: Int[np.ndarray, "distinct"]
    is_detailed: Bool[np.ndarray, "distinct"]
    """Marks the rows that are too detailed to recur by chance."""

    @classmethod
    def of(cls, frame: pd.DataFrame, classes: Int[np.ndarray, "rows"], weighted: bool) -> "DistinctRows":
        """Finds a table's distinct rows.

        Unless the rows are `weighted` or some repeat, it does not matter which are detailed, so all are marked.
        """
        of_row = row_numbers(frame, classes)
        if not weighted and of_row.max(initial=-1) + 1 == len(of_row):
            return cls(of_row, classes, is_detailed=np.ones(len(of_row), bool))
        examples = np.empty(of_row.max(initial=-1) + 1, int)
        examples[of_row] = np.arange(len(of_row))
        return cls(of_row, classes[examples], _are_detailed(frame.iloc[examples], classes[examples]))

    @property
    def is_copy(self) -> Bool[np.ndarray, "rows"]:
        """Marks the table's rows that are detailed, so that any equal row is a copy of the same case."""
        return self.is_detailed[self.of_row]

    def totals(self, weights: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "distinct"]:
        """The total weight of each distinct row."""
        return np.bincount(self.of_row, weights)

    def are_relative(self, weights: Float[np.ndarray, "rows"]) -> bool:
        """Says whether the detailed rows of some class weigh too much, or too little, for weights to count cases."""
        totals = self.totals(weights)[self.is_detailed]
        classes = self.classes[self.is_detailed]
        odd_rows = np.bincount(classes, totals != 1)
        excess = np.bincount(classes, np.abs(totals - 1))
        class_totals = np.bincount(classes, totals)
        return bool(((odd_rows >= FEW_ROWS) & (excess >= MANY_COPIES * class_totals)).any())

    def class_multiples(self, weights: Float[np.ndarray, "rows"]) -> Int[np.ndarray, "classes"]:
        """The number by which all of each class's whole weights seem to have been multiplied."""
        totals = self.totals(weights)
        sizes = np.bincount(self.classes)
        if (totals % 1).any() or totals.max() > MAX_N:
            return np.ones(len(sizes), int)
        divisors = np.zeros(len(sizes), int)
        np.gcd.at(divisors, self.classes, totals.astype(int))
        common = np.gcd.reduce(divisors)
        divisors[sizes < FEW_ROWS] = common
        return divisors if len(totals) >= MANY_ROWS else divisors // common

    def repeat_unevenly(self) -> bool:
        """Says whether some rows are listed more often than most, as people's are.

        A table of counts lists each row once. If a column was dropped, each row is listed once for each of its values.
        """
        listings = np.bincount(self.of_row)
        return bool(len(self.of_row) >= MANY_ROWS and np.bincount(listings).argmax() < listings.max())


def row_numbers(frame: pd.DataFrame, classes: Int[np.ndarray, "rows"] | None = None) -> Int[np.ndarray, "rows"]:
    """A number for each row, counting up from 0, that is the same for rows with the same cells and class."""
    hashes = sum(_cell_hashes(values, position) for position, values in enumerate(_columns(frame, classes)))
    return pd.factorize(np.broadcast_to(hashes, len(frame)))[0]


def _columns(frame: pd.DataFrame, classes: Int[np.ndarray, "rows"] | None) -> list[pd.Series]:
    return [values for _, values in frame.items()] + ([] if classes is None else [pd.Series(classes)])


def _cell_hashes(values: pd.Series, position: int) -> UInt64[np.ndarray, "rows"]:
    """Hashes that differ between columns, so that their sum tells rows apart, and a column can be taken out of it."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.codes
    is_numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    cells = values.to_numpy() if is_numeric else factorized(values)[0]
    multiplier = hash_array(np.array([position + 1])) | np.uint64(1)
    return (hash_array(cells) + np.uint64(1)) * multiplier


def _are_detailed(frame: pd.DataFrame, classes: Int[np.ndarray, "distinct"]) -> Bool[np.ndarray, "distinct"]:
    """Marks the distinct rows that other cases would hardly ever equal."""
    if len(frame) < FEW_ROWS:
        return np.zeros(len(frame), bool)
    by_column = [_cell_hashes(values, position) for position, values in enumerate(_columns(frame, classes))]
    row_hashes = np.sum(by_column, 0)
    is_detailed = np.ones(len(frame), bool)
    for hashes in by_column[:-1]:
        is_detailed &= _twins_by_chance(row_hashes, hashes) < RARE_TWIN
    # One person has one class. So features that occur with several classes do recur, however detailed they look.
    is_mixed = _others_alike(row_hashes - by_column[-1]) > 0
    # The share is doubled, since features that occur with two classes make two distinct rows.
    many_are_mixed = (is_detailed & is_mixed).sum() > max(FEW_ROWS, 2 * MIXED_SHARE * is_detailed.sum())
    return is_detailed & ~is_mixed & ~many_are_mixed


def _twins_by_chance(
    row_hashes: UInt64[np.ndarray, "distinct"], hashes: UInt64[np.ndarray, "distinct"]
) -> Float[np.ndarray, "distinct"]:
    """About how many other cases would equal each distinct row, as the column with these `hashes` shows it.

    The estimate is the number of rows that differ only in that column, times the odds that another row has this row's
    value there. Unlike a product of the columns' shares, it holds where columns depend on one another.
    """
    with_value = _others_alike(hashes)
    odds = with_value / np.maximum(len(hashes) - 1 - with_value, 1)
    # A value that no other row has could still recur, unless the column has very many values and nearly all are unique.
    recurring_share = 1 - np.count_nonzero(with_value == 0) / (len(hashes) + 2 * FEW_ROWS)
    n_values = (1 / (with_value + 1)).sum()
    return _others_alike(row_hashes - hashes) * np.where(with_value > 0, odds, recurring_share / n_values)


def _others_alike(hashes: UInt64[np.ndarray, "rows"]) -> Int[np.ndarray, "rows"]:
    """For each row, the number of other rows with the same hash."""
    codes = pd.factorize(hashes)[0]
    return np.bincount(codes)[codes] - 1
