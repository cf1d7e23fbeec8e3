"""Rows of a training table that are not cases: totals, and units under the header."""

import re

import numpy as np
import pandas as pd

from jaxbn.columns.numerals import MARKS, is_number, numeral
from jaxbn.errors import notify, plural
from jaxbn.model.values import distinct, is_marker, match, to_number

_TOTAL = re.compile(
    r"(.*\s)?((sub-?)?total(s|e|es)?|totaal|sum(me|a|ma)?|somme|gesamt(summe|ergebnis)?|average|mean|count|итого|合計|合计)"
    r"\s?:?\s*",
    re.IGNORECASE,
)
LAST_ROWS = 3
"""Most rows of totals are looked for among so many at the end, and in the first row."""
MOST_TOTALS = 0.2
"""A label that more than this share of the rows have is a category."""
FEWEST_ROWS = 10
"""In a smaller table, a number may be the sum of the others by chance."""


def stray_rows(frame: pd.DataFrame, y: pd.Series) -> np.ndarray:
    """The positions of such rows, each of which gets a notice."""
    if len(frame) < 3:
        return np.zeros(0, int)
    columns = [*(column for _, column in frame.items()), y]
    found = dict.fromkeys(_subtotals(columns), "totals")
    for row in sorted({0, *range(max(0, len(frame) - LAST_ROWS), len(frame))}):
        if _is_total(columns, row):
            found[row] = "totals"
    if _is_units(columns):
        found[0] = "units"
    for kind in ("units", "totals"):
        if rows := [f"{row + 1:,}" for row in sorted(found) if found[row] == kind]:
            named = f"row {rows[0]}" if len(rows) == 1 else f"{plural(len(rows), 'row')}, from row {rows[0]} on"
            notify(f"Left out {named}, for holding {kind} and not a case.")
    return np.array(sorted(found), int)


def _is_blank(cell: object) -> bool:
    return pd.isna(cell) is True or is_marker(cell)


def _is_lone(column: pd.Series, row: int) -> bool:
    """Whether no other row has this row's value."""
    return bool(column.isin([column.iloc[row]]).sum() == 1)


def _is_numeric(column: pd.Series) -> bool:
    """Judged on rows below the first, where units would stand."""
    cells = [cell for cell in column.iloc[1:50].tolist() if not _is_blank(cell)]
    return 2 * sum(map(is_number, cells)) > len(cells)


def _subtotals(columns: list[pd.Series]) -> list[int]:
    """Rows with a label such as "Total", wherever they stand, whose class is a number that no other row has."""
    *features, y = columns
    labelled = np.zeros(len(y), bool)
    for column in features:
        if column.dtype.kind == "O":
            codes, cells = distinct(column)
            labelled |= np.isin(codes, [code for code, cell in enumerate(cells) if _is_label(cell)])
    if not labelled.any() or labelled.mean() > MOST_TOTALS:
        return []
    classes = distinct(y[~labelled])[1]
    rows = np.flatnonzero(labelled)
    own = y.iloc[rows].tolist()
    foreign = np.array(match(own, classes)) < 0
    return [row for row, cell in zip(rows[foreign], np.array(own, object)[foreign], strict=True) if _is_amount(cell)]


def _is_amount(cell: object) -> bool:
    return not _is_blank(cell) and is_number(cell)


def _is_label(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) < 100 and bool(_TOTAL.fullmatch(cell))


def _is_total(columns: list[pd.Series], row: int) -> bool:
    """A label such as "Total" needs one further sign. Without a label, two columns must add up."""
    cells = [column.iloc[row] for column in columns]
    labelled = [
        column for column, cell in zip(columns, cells, strict=True) if _is_label(cell) and _is_lone(column, row)
    ]
    if not labelled and (len(columns[0]) < FEWEST_ROWS or _is_blank(cells[-1]) or not _is_lone(columns[-1], row)):
        return False
    numeric = [column for column in columns if _is_numeric(column)]
    sums = sum(_adds_up(column, row) for column in numeric)
    if not labelled:
        return sums >= 2
    lacks_class = _is_blank(cells[-1]) or (_is_lone(columns[-1], row) and labelled[0] is not columns[-1])
    return sums > 0 or lacks_class or any(map(_is_numeric, labelled))


def _adds_up(column: pd.Series, row: int) -> bool:
    """Whether the row's number is the sum of all others, with either decimal mark."""
    codes, cells = distinct(column)
    for mark in MARKS:
        plain = (found.plain(mark) if isinstance(cell, str) and (found := numeral(cell)) else cell for cell in cells)
        numbers = np.nan_to_num(np.array([*map(to_number, plain), None], float), posinf=0, neginf=0)[codes]
        if np.count_nonzero(numbers) > 2 and np.isclose(2 * numbers[row], numbers.sum(), rtol=1e-4, atol=0):
            return True
    return False


def _is_units(columns: list[pd.Series]) -> bool:
    """Whether the first row has words where the others have numbers, no number there, and no class of theirs."""
    if not _is_blank(columns[-1].iloc[0]) and not _is_lone(columns[-1], 0):
        return False
    cells = [column.iloc[0] for column in columns if _is_numeric(column)]
    words = [cell for cell in cells if isinstance(cell, str) and not is_marker(cell) and to_number(cell) is None]
    return bool(words) and not any(map(_is_amount, cells))
