"""This module reads Excel workbooks."""

import datetime
import io
import itertools
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Shaped

from jaxbn.errors import JaxbnError, TooLargeError, ignoring_warnings, listing, not_found, notify
from jaxbn.tables.columns.numerals import is_number
from jaxbn.tables.io.cells import Cells, ReadOptions, frame_of
from jaxbn.tables.io.files import MAX_BYTES
from jaxbn.tables.io.headers import FIRST_LINES, check_header, find_header

MAX_SHEET_CELLS = 2**26
"""A sheet may span at most this many cells. Empty ones count, since one far cell makes the whole grid large."""


class Merged(NamedTuple):
    """A range of cells that all show the value of the first."""

    rows: slice
    columns: slice


def parse(content: bytes, options: ReadOptions) -> pd.DataFrame:
    """Reads a worksheet. Numbers with decimals stay floats, so that no respelling changes them; all else is text."""
    rows, merged = _sheet(content, options.sheet)
    width = max(map(len, rows), default=0)
    _check_size(width * len(rows))
    grid = np.full((len(rows), width), "", object)
    for number, row in enumerate(rows):
        grid[number, : len(row)] = row
    _unmerge(grid, merged)

    records = ((number, [str(cell) for cell in row]) for number, row in enumerate(grid, 1) if any(row))
    line, names = find_header(list(itertools.islice(records, FIRST_LINES)), width)
    body = grid[line:]
    if not len(body):
        raise JaxbnError("there is a header but no rows.")
    repeats = np.flatnonzero((body == np.array(names, object)).all(axis=1))
    if width > 1 and len(repeats):
        raise JaxbnError(f"line {line + repeats[0] + 1} repeats the header; keep one table in a sheet.")
    cells = [Cells(codes, values.tolist()) for codes, values in map(pd.factorize, body.T)]
    check_header(line, names, cells)
    return frame_of(names, cells, delimiter=None, options=options)


def _unmerge(grid: Shaped[np.ndarray, "rows columns"], merged: list[Merged]) -> None:
    """Repeats each merged value down its rows, in place.

    It is not repeated across columns, where it is a title or a note, except in a header.
    """
    merged = [area for area in merged if area.rows.start < len(grid) and area.columns.start < grid.shape[1]]
    if not merged:
        return
    _check_size(sum(grid[area].size for area in merged))
    top = int(((grid != "").sum(axis=1) > 1).argmax())  # The first row with two cells filled is the header's top.
    _join_header(grid, top, [area for area in merged if area.rows.start == top])
    for rows, columns in merged:
        if rows.start > top:
            grid[rows, columns.start] = grid[rows.start, columns.start]


def _join_header(grid: Shaped[np.ndarray, "rows columns"], top: int, merged: list[Merged]) -> None:
    """Joins the row `top` to the next, in place, if its `merged` cells make it the first of two rows of names."""
    if not merged or top + 1 == len(grid):
        return
    upper = grid[top].copy()
    lower = grid[top + 1]
    unmerged = upper != ""
    for _, columns in merged:
        upper[columns] = upper[columns.start]
        unmerged[columns] = False
    spans_both = any(area.rows.stop > top + 1 for area in merged)
    # The lower row is data if it has a number, or has a cell under a name that is not merged.
    if spans_both or not (any(map(is_number, lower)) or any(lower[unmerged])):
        pairs = zip(upper, lower, strict=True)
        grid[top + 1] = [" ".join(str(name) for name in pair if name) for pair in pairs]
        grid[top] = ""
        notify(f"Lines {top + 1} and {top + 2} have merged cells, and are joined into one header.")


def _sheet(content: bytes, sheet: str | None) -> tuple[list[list[Any]], list[Merged]]:
    """Returns the rows and merged ranges of the named sheet, or else of the first visible one that has cells."""
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_BYTES:
            raise TooLargeError(f"the workbook unpacks to more than the limit of {MAX_BYTES:,} bytes.")
        with ignoring_warnings(module="openpyxl"):  # It warns of styles, which do not matter here.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            candidates = {page.title: page for page in book.worksheets if sheet or page.sheet_state == "visible"}
            if sheet is not None and sheet not in candidates:
                raise not_found("sheet", sheet, candidates)
            wanted = [sheet] if sheet else list(candidates)
            filled = [name for name in wanted if any(map(any, _rows(candidates[name])))]
            if not filled:
                return [], []
            worksheet = candidates[filled[0]]
            rows = list(_rows(worksheet))
            merged = _merged(worksheet)
            # Formulas without values look like empty cells, so a sheet with no empty cell needs no second reading.
            filled_cells = sum(sum(map(bool, row)) for row in rows)
            if len(rows) * max(map(len, rows)) > filled_cells:
                _check_formulas(openpyxl.load_workbook(io.BytesIO(content), read_only=True)[filled[0]], worksheet)
    except JaxbnError:
        raise
    except Exception as error:  # A damaged workbook can raise any kind of error.
        raise JaxbnError(f"the workbook cannot be read ({str(error)[:80]}); save it again as .xlsx.") from None
    if len(filled) > 1:
        notify(f"Read the sheet {filled[0]!r} and not {listing(filled[1:])}; choose with --sheet or sheet=.")
    return rows, merged


def _merged(worksheet: Any) -> list[Merged]:
    """Finds the merged ranges in the sheet's XML.

    openpyxl reports them only in its editing mode, which makes an object of every cell.
    """
    from openpyxl.utils import range_boundaries

    with worksheet._get_source() as source:
        # This matches a tag such as <mergeCell ref="A1:B2">, with any namespace prefix, and captures its range.
        ranges = re.findall(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""", source.read())
    corners = (range_boundaries(text.decode()) for text in ranges)
    return [Merged(slice(top - 1, bottom), slice(left - 1, right)) for left, top, right, bottom in corners]


def _check_formulas(written: Any, computed: Any) -> None:
    """Refuses formulas that were saved without values, as programs other than spreadsheets save them.

    They would be read as missing. `written` is the sheet with its formulas, and `computed` the same with their values.
    """
    written.reset_dimensions()
    for formulas, values in zip(written.iter_rows(), computed.iter_rows(), strict=False):
        for formula, value in zip(formulas, values, strict=False):
            if formula.data_type == "f" and value.value is None and value.data_type == "n":
                cell = formula.coordinate
                raise JaxbnError(f"cell {cell} has a formula with no saved value; open and save the workbook.")


def _check_size(cells: int) -> None:
    if cells > MAX_SHEET_CELLS:
        raise TooLargeError(f"the sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells.")


def _rows(worksheet: Any) -> Iterator[list[Any]]:
    worksheet.reset_dimensions()  # Some programs record a sheet's size wrongly.
    cells = 0
    for row in worksheet.iter_rows(values_only=True):
        cells += 1 + len(row)  # An empty row counts too.
        _check_size(cells)
        yield [_cell(value) for value in row]


def _cell(value: Any) -> str | float:
    """Converts a cell to text, unless it is a number with decimals."""
    if isinstance(value, float):
        shown = f"{value:.15g}"  # A spreadsheet keeps 15 digits.
        return float(shown) if "." in shown else shown
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, str):
        from openpyxl.utils.escape import unescape

        # Excel writes a control character as an escape such as _x000D_.
        return unicodedata.normalize("NFC", (unescape(value) if "_x00" in value else value).strip())
    return "" if value is None else str(value)
