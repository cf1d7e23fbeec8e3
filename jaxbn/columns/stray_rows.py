"""This module finds the rows of a training table that are not cases: totals, and units under the header.

Its helpers take the table as a list of `columns`, of which the last is the target.
"""

import re

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxbn.columns.numerals import MARKS, is_number, numeral
from jaxbn.errors import notify, plural
from jaxbn.model.values import distinct, is_marker, match, to_number

_TOTAL = re.compile(
    r"(.*\s)?((sub-?)?total(s|e|es)?|totaal|sum(me|a|ma)?|somme|gesamt(summe|ergebnis)?|average|mean|count|итого|合計|合计)"
    r"\s?:?\s*",
    re.IGNORECASE,
)
"""Matches a label that ends in a word such as "Total", "Sum" or "Average", in several languages."""
LAST_ROWS = 3
"""Totals usually stand at an end, so the full test is applied to the first row and this many last ones."""
MOST_TOTALS = 0.2
"""A label that more than this share of the rows have is a category."""
FEWEST_ROWS = 10
"""In a smaller table, a number may be the sum of the others by chance."""


def stray_rows(frame: pd.DataFrame, y: pd.Series) -> Int[np.ndarray, "strays"]:
    """Returns the positions of the rows that are not cases, and gives a notice for each kind."""
    if len(frame) < 3:
        return np.zeros(0, int)
    columns = [*(column for _, column in frame.items()), y]
    kinds = dict.fromkeys(_subtotals(columns), "totals")
    for row in sorted({0, *range(max(0, len(frame) - LAST_ROWS), len(frame))}):
        if _is_total(columns, row):
            kinds[row] = "totals"
    if _is_units(columns):
        kinds[0] = "units"
    for kind in ("units", "totals"):
        if rows := [f"{row + 1:,}" for row in sorted(kinds) if kinds[row] == kind]:
            named = f"row {rows[0]}" if len(rows) == 1 else f"{plural(len(rows), 'row')}, from row {rows[0]} on"
            notify(f"Left out {named}, for holding {kind} and not a case.", kind=f"{kind}_row")
    return np.array(sorted(kinds), int)


def _is_blank(cell: object) -> bool:
    return pd.isna(cell) is True or is_marker(cell)


def _is_unique(column: pd.Series, row: int) -> bool:
    """Says whether no other row has this row's value."""
    return bool(column.isin([column.iloc[row]]).sum() == 1)


def _is_numeric(column: pd.Series) -> bool:
    """Says whether a column is mostly numbers, judging by its top rows but the first, where units would stand."""
    cells = [cell for cell in column.iloc[1:50].tolist() if not _is_blank(cell)]
    return 2 * sum(map(is_number, cells)) > len(cells)


def _subtotals(columns: list[pd.Series]) -> list[int]:
    """Finds rows anywhere that have a label such as "Total", and as their class a number that no other row has."""
    *features, y = columns
    labelled = np.zeros(len(y), bool)
    for column in features:
        if column.dtype.kind == "O":
            codes, cells = distinct(column)
            labelled |= np.isin(codes, [code for code, cell in enumerate(cells) if _is_total_label(cell)])
    if not labelled.any() or labelled.mean() > MOST_TOTALS:
        return []
    classes = distinct(y[~labelled])[1]
    rows = np.flatnonzero(labelled)
    targets = y.iloc[rows].tolist()
    candidates = zip(rows.tolist(), targets, match(targets, classes), strict=True)
    return [row for row, cell, position in candidates if position < 0 and _is_amount(cell)]


def _is_amount(cell: object) -> bool:
    return not _is_blank(cell) and is_number(cell)


def _is_total_label(cell: object) -> bool:
    # A long text is prose and not a label, and would be slow to match.
    return isinstance(cell, str) and len(cell) < 100 and bool(_TOTAL.fullmatch(cell))


def _is_total(columns: list[pd.Series], row: int) -> bool:
    """Says whether a row holds totals. A label such as "Total" needs one further sign; or else two columns add up."""
    y = columns[-1]
    labelled = [column for column in columns if _is_total_label(column.iloc[row]) and _is_unique(column, row)]
    if not labelled and (len(y) < FEWEST_ROWS or _is_blank(y.iloc[row]) or not _is_unique(y, row)):
        return False
    columns_adding_up = sum(_adds_up(column, row) for column in columns if _is_numeric(column))
    if not labelled:
        return columns_adding_up >= 2
    lacks_class = _is_blank(y.iloc[row]) or (_is_unique(y, row) and labelled[0] is not y)
    return columns_adding_up > 0 or lacks_class or any(map(_is_numeric, labelled))


def _adds_up(column: pd.Series, row: int) -> bool:
    """Says whether the row's number is the sum of all the others, with either decimal mark."""
    codes, cells = distinct(column)
    numerals = {cell: numeral(cell) for cell in cells if isinstance(cell, str)}
    for mark in MARKS:
        plain = {text: reading.plain(mark) for text, reading in numerals.items() if reading}
        parsed = [to_number(plain.get(cell, cell)) for cell in cells]
        # Words, infinities and missing cells, whose code -1 picks the last entry, count as zero.
        numbers = np.nan_to_num(np.array([*parsed, None], float), posinf=0, neginf=0)[codes]
        # A total is half of the column's sum. The tolerance allows for figures that were rounded.
        if np.count_nonzero(numbers) > 2 and np.isclose(2 * numbers[row], numbers.sum(), rtol=1e-4, atol=0):
            return True
    return False


def _is_units(columns: list[pd.Series]) -> bool:
    """Says whether the first row has words and no numbers in the numeric columns, and no class of another row."""
    if not _is_blank(columns[-1].iloc[0]) and not _is_unique(columns[-1], 0):
        return False
    cells = [column.iloc[0] for column in columns if _is_numeric(column)]
    words = [cell for cell in cells if isinstance(cell, str) and not is_marker(cell) and to_number(cell) is None]
    return bool(words) and not any(map(_is_amount, cells))
