"""This module finds the rows of a training table that are not cases: totals, and units or questions under the header.

Its helpers take the table as a list of `columns`, of which the last is the target.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxbn.core.model.values import distinct, is_marker, match, to_number
from jaxbn.errors import notify
from jaxbn.tables.columns.numerals import MARKS, holds_numbers, is_number, numeral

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
MOST_HEADINGS = 2
"""The largest number of rows under the header that may continue it, with units or a survey's questions."""
TOP_ROWS = 100
"""The number of rows at the top of the table with which a possible heading is compared."""
SENTENCE_WORDS = 4
"""A text of at least this many words is more like a survey's question than like a category."""
_ENDS_OF_HEADINGS = ("?", "Response")
"""A question ends in the first, and SurveyMonkey heads an answer with the second."""
IMPORT_ID = '{"ImportId":'
"""The cells in the last row of a Qualtrics export's header start with this."""


def stray_rows(frame: pd.DataFrame, y: pd.Series) -> Int[np.ndarray, "strays"]:
    """Returns the positions of the rows that are not cases, and gives a notice for each kind."""
    if len(frame) < 3:
        return np.zeros(0, int)
    columns = [*(column for _, column in frame.items()), y]
    totals = set(_subtotals(columns))
    for row in sorted({0, *range(max(0, len(frame) - LAST_ROWS), len(frame))}):
        if _is_total(columns, row):
            totals.add(row)
    has_no_class = [_is_blank(y.iloc[row]) or _is_unique(y, row) for row in range(MOST_HEADINGS)]
    rows_before_a_class = [*has_no_class, False].index(False)
    headings = heading_rows(columns, most=rows_before_a_class, least_signs=1, ends_in_target=True)
    totals -= set(range(headings))
    _notice_left_out(sorted(totals), holding="totals", kind="totals_row")
    return np.array([*range(headings), *sorted(totals)], int)


def heading_rows(
    columns: list[pd.Series], most: int = MOST_HEADINGS, least_signs: int = 2, ends_in_target: bool = False
) -> int:
    """Counts the rows at the top that continue the header, such as units or a survey's questions, with a notice.

    Such a row has no number in any column of numbers. Each word in a column of numbers is a sign of a heading. So is
    each question or sentence that no other row has in a column of categories. A heading needs `least_signs` signs, and
    more signs than it has ordinary categories.
    """
    tops = [column.iloc[:TOP_ROWS].tolist() for column in columns]
    count = 0
    for row in range(min(most, len(tops[0]) - 1)):
        if any(isinstance(top[row], str) and top[row].startswith(IMPORT_ID) for top in tops):
            count = row + 1
        elif count == row and _is_heading(columns, tops, row, least_signs, ends_in_target):
            count += 1
    _notice_left_out(range(count), holding="units or headings", kind="units_row")
    return count


def _notice_left_out(rows: Sequence[int], holding: str, kind: str) -> None:
    numbers = [f"{row + 1:,}" for row in rows]
    if len(rows) > 2:
        notify(
            f"Left out {len(rows):,} rows, from row {numbers[0]} on, for holding {holding} and not a case.", kind=kind
        )
    elif rows:
        named = f"{'rows' if len(rows) > 1 else 'row'} {' and '.join(numbers)}"
        notify(f"Left out {named}, for holding {holding} and not a case.", kind=kind)


def _is_heading(
    columns: list[pd.Series], tops: list[list[Any]], row: int, least_signs: int, ends_in_target: bool
) -> bool:
    """Says whether one row is a heading. `tops` has the first cells of each column."""
    signs = 0
    rare = 0
    ordinary = 0
    for column, top in zip(columns, tops, strict=True):
        cell = top[row]
        if _is_blank(cell):
            continue
        if not isinstance(cell, str):  # A heading is text.
            return False
        below = [other for other in top[row + 1 :] if not _is_blank(other)]
        # A second heading may stand below this one.
        cases = [other for other in top[MOST_HEADINGS:] if not _is_blank(other)] or below
        if holds_numbers(cases):
            if is_number(cell):
                return False
            signs += to_number(cell) is None
        elif cell in below:
            # Under a box to tick, the heading is the one value that the column has.
            ordinary += len(set(below)) > 1
        elif cell.endswith(_ENDS_OF_HEADINGS):
            signs += 1
        elif len(cases) >= FEWEST_ROWS and 2 * len(set(cases)) <= len(cases) and _is_unique(column, row):
            if len(cell.split()) >= SENTENCE_WORDS or (ends_in_target and column is columns[-1]):
                signs += 1
            else:
                rare += 1
    # Rare categories count only beside another sign, since a case may well have two.
    return signs > 0 and signs + rare >= least_signs and signs + rare > ordinary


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
