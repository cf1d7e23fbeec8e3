"""This module finds a table's header among its first lines, in text and in worksheets."""

import statistics
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxbn.core.model.values import to_number
from jaxbn.errors import JaxbnError, notify
from jaxbn.tables.columns.numerals import holds_numbers, is_number
from jaxbn.tables.io.cells import Cells

FIRST_LINES = 60
"""The header is sought among this many lines that are not blank, so that rows of data outnumber any title."""


def find_header(records: Sequence[tuple[int, list[str]]], width: int) -> tuple[int, list[str]]:
    """Returns the first of the `records` that is not a title. Each is a line's number and its fields."""
    filled = {line: fields for line, fields in records if any(fields)}
    if not filled:
        raise JaxbnError("there is no header.")
    first_line = min(filled)
    usual_width = min(width, statistics.median_high(sum(map(bool, fields)) for fields in filled.values()))

    def is_header(line: int) -> bool:
        """Rules out a title, which fills at most half of a line, or is a short line above a blank one."""
        name_count = 1 + sum(map(bool, filled[line][1:]))  # The first counts even if empty, as an index's name is.
        return 2 * name_count > usual_width and (len(filled[line]) >= width or line + 1 in filled)

    line = next(filter(is_header, filled), first_line)
    if holds_numbers(filled[line]):  # That line is data, so what stands above it is no title.
        line = first_line
    elif _is_under_sparse_header(filled, line):
        line = max(earlier for earlier in filled if earlier < line)
    if line != first_line:
        notify(f"Line {line} is taken as the header, and the text above it as a title.")
    if repeated := [name for name, times in Counter(filled[line]).items() if name and times > 1]:
        remedy = "rename one, or add a header if this is data"
        raise JaxbnError(f"line {line} has the column name {repeated[0]!r} twice; {remedy}.")
    return line, filled[line]


def _is_under_sparse_header(filled: dict[int, list[str]], line: int) -> bool:
    """Says whether the line above this one is the header, though it names few columns, as a survey's export may.

    The line above must have several names. And this line must be like the data, or be empty in a column that has data
    and that the line above names.
    """
    above = [fields for number, fields in filled.items() if number < line][-1:]
    fields = filled[line]
    if not above or len(above[0]) != len(fields) or sum(map(bool, above[0])) < 2:
        return False
    rows = [row for number, row in filled.items() if number > line and len(row) == len(fields) and row != fields]
    for position, (name, cell) in enumerate(zip(above[0], fields, strict=True)):
        cells = [row[position] for row in rows if row[position]]
        is_like_data = cell in cells or (is_number(cell) and holds_numbers(cells))
        lacks_name = name and cells and position > 0 and not cell  # The first column may be an index without a name.
        if is_like_data or lacks_name:
            return True
    return False


def check_header(line: int, names: Sequence[str], cells: Sequence[Cells]) -> None:
    """Refuses a header in which at least two thirds of the names are like the cells below them.

    The header stands all the same if a word heads a column of numbers, or if its numbers count up, as years do.
    """
    columns = [(name, column.values) for name, column in zip(names, cells, strict=True) if name]
    like_data = [name in values or (is_number(name) and holds_numbers(values)) for name, values in columns]
    above_numbers = [name for name, values in columns if holds_numbers(values) and name not in values]
    has_word = any(to_number(name) is None and not is_number(name) and name != "?" for name in above_numbers)
    steps = np.diff([int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 9])
    counts_up = len(steps) > 0 and (steps == 1).all()
    if 3 * sum(like_data) >= 2 * len(like_data) and not has_word and not counts_up:
        raise JaxbnError(f"line {line} looks like data, not a header; add a line of column names above it.")
