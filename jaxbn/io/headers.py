"""Finding a table's header among its first lines, in text and in worksheets."""

import statistics
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxbn.columns.numerals import holds_numbers, is_number
from jaxbn.errors import JaxbnError, notify
from jaxbn.io.cells import Cells
from jaxbn.model.values import to_number

FIRST_LINES = 60
"""The header is looked for among so many lines that are not blank."""


def find_header(records: Sequence[tuple[int, list[str]]], width: int) -> tuple[int, list[str]]:
    """The first of the `records`, each a line's number and its fields, that is not a title."""
    records = [(line, record) for line, record in records if any(record)]
    if not records:
        raise JaxbnError("there is no header.")
    # A title fills at most half of a line, or is a short line above a gap. A header fills more than half,
    # counting an index column's empty name.
    filled = statistics.median_high(sum(map(bool, record)) for _, record in records)
    lines = {line for line, _ in records}
    headers = (
        (line, record)
        for line, record in records
        if 2 * (1 + sum(map(bool, record[1:]))) > min(width, filled) and (len(record) >= width or line + 1 in lines)
    )
    line, names = next(headers, records[0])
    if holds_numbers(names):  # that is data, so what stands above it is no title
        line, names = records[0]
    if line != records[0][0]:
        notify(f"Line {line} is taken as the header, and the text above it as a title.")
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise JaxbnError(
            f"line {line} has the column name {repeated[0]!r} twice; rename one, or add a header if this is data."
        )
    return line, names


def check_header(line: int, names: Sequence[str], cells: Sequence[Cells]) -> None:
    """Refuse a first line that is like those below it. Numbers that count up, as years do, are names."""
    columns = [(name, own) for name, (_, own) in zip(names, cells, strict=True) if name]
    alike = [name in own or (is_number(name) and holds_numbers(own)) for name, own in columns]
    named = any(
        holds_numbers(own) and to_number(name) is None and not is_number(name) and name not in own and name != "?"
        for name, own in columns
    )
    steps = np.diff([int(name) for name in names if name.isascii() and name.isdigit() and len(name) < 9])
    if 3 * sum(alike) >= 2 * len(alike) and not named and not (len(steps) and (steps == 1).all()):
        raise JaxbnError(f"line {line} looks like data, not a header; add a line of column names above it.")
