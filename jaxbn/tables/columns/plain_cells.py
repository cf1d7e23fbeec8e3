"""This module encodes a few rows a cell at a time, if every cell is plain: it needs no respelling, notice or error.

The general way, by `spelling.as_trained` and `Column.encode`, makes several calls to pandas for each column. On one row
those calls take far longer than the prediction. Any other table is left to the general way, which gives the same codes.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.core.model.precision import is_single
from jaxbn.core.model.values import is_marker, python_value
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.numerals import SIMPLE, numeral
from jaxbn.tables.columns.spelling import Dialect, Known, Spelling, dialect_of

MOST_ROWS = 64
"""On more rows, whole columns are soon quicker than single cells."""

CellReader = Callable[[Any], int | None]
"""A function that gives the state of a cell that is not empty, or None if the cell is not plain."""


class PlainCells:
    """Encodes the plain cells of a model's columns."""

    def __init__(self, columns: Sequence[Column], dialect: Dialect) -> None:
        self._columns = {column.name: column for column in columns}
        self._dialect = dialect

    @cached_property
    def _readers(self) -> dict[str, CellReader]:
        known = Known(states={}, dialect=self._dialect)
        return {name: _reader(column, known.spelling(name)) for name, column in self._columns.items()}

    def encode(self, frame: pd.DataFrame) -> dict[str, list[int]] | None:
        """Returns the states in each of the model's columns that the frame has, or None if the frame is not plain."""
        # The user's own markers of a missing value could be any cell.
        if not 0 < len(frame) <= MOST_ROWS or self._dialect.get("missing"):
            return None
        if any(Spelling(*verdict).unit for verdict in dialect_of(frame).get("columns", {}).values()):
            return None
        names = frame.columns.tolist()
        present = self._columns.keys() & names
        # Where a column seems absent, another one may be it under another spelling.
        if len(present) < min(len(self._columns), len(names)) or not present:
            return None
        encoded = {}
        for name, dtype, cells in zip(names, frame.dtypes.tolist(), frame.to_numpy(object).T.tolist(), strict=True):
            if name in present:
                if is_single(dtype):
                    if self._columns[name].cuts is None or not isinstance(dtype, np.dtype):
                        return None
                    cells = self._columns[name].snapped(np.array(cells, float)).tolist()
                states = [self._state(name, cell) for cell in cells]
                if None in states:
                    return None
                encoded[name] = states
        return encoded  # type: ignore[return-value]

    def _state(self, name: str, cell: Any) -> int | None:
        cell = cell if type(cell) in (str, int, float) else python_value(cell)
        if cell is None or cell is pd.NA or (type(cell) is float and cell != cell):  # Only NaN differs from itself.
            return self._columns[name].empty_state
        return self._readers[name](cell) if type(cell) in (str, int, float, bool) else None


def _reader(column: Column, spelling: Spelling) -> CellReader:
    """Makes the function that reads this column's cells."""
    if column.cuts is None:
        return {state: code for code, state in enumerate(column.ordinary) if _is_plain_category(state)}.get
    if column.dated or spelling.unit == "%":
        return lambda _: None

    cuts = column.cuts
    lowest, highest = column.usual_range()
    lowest = max(lowest, 0) if column.was_never_negative else lowest
    special = {code: state for state, code in enumerate(column.codes, len(column.ordinary))}
    only_values = set(column.ordinary) if column.has_a_state_for_each_value() else None

    def read_number(cell: Any) -> int | None:
        # A whole number that a float cannot hold is rounded by pandas, and not by Python's comparisons.
        if type(cell) is bool or (type(cell) is int and abs(cell) > 2**53):
            return None
        if type(cell) is str and not SIMPLE.fullmatch(cell):
            return None
        number = float(cell)
        if number in special:
            return special[number]
        is_usual = lowest <= number <= highest and (only_values is None or number in only_values)
        return bisect_left(cuts, number) if is_usual else None

    return read_number


def _is_plain_category(state: Any) -> bool:
    """Says whether a cell that is exactly this category stays as it is, however its table spells numbers."""
    if not isinstance(state, str):
        return True
    return not is_marker(state) and (numeral(state) is None or SIMPLE.fullmatch(state) is not None)
