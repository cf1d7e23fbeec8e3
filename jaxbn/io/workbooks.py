"""Excel workbooks."""

import datetime
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbn.columns.numerals import is_number
from jaxbn.errors import JaxbnError, TooLargeError, listing, not_found, notify
from jaxbn.io.cells import ReadOptions, frame_of
from jaxbn.io.files import MAX_BYTES
from jaxbn.io.headers import FIRST_LINES, check_header, find_header

MAX_SHEET_CELLS = 2**26


class Merged(NamedTuple):
    """A range of cells that all show the value of the first."""

    rows: slice
    columns: slice


def parse(content: bytes, reading: ReadOptions) -> pd.DataFrame:
    """A worksheet's cells: floats for numbers with decimals, which no spelling can then change, and otherwise text."""
    rows, merged = _sheet(content, reading.sheet)
    width = max(map(len, rows), default=0)
    _check_size(width * len(rows))
    grid = np.full((len(rows), width), "", object)
    for number, row in enumerate(rows):
        grid[number, : len(row)] = row
    _unmerge(grid, merged)

    records = ((number, [str(cell) for cell in row]) for number, row in enumerate(grid, 1) if any(row))
    first = list(itertools.islice(records, FIRST_LINES))
    line, names = find_header(first, width)
    body = grid[line:]
    if not len(body):
        raise JaxbnError("there is a header but no rows.")
    if width > 1 and len(repeats := np.flatnonzero((body == np.array(names, object)).all(1))):
        raise JaxbnError(f"line {line + repeats[0] + 1} repeats the header; keep one table in a sheet.")
    cells = [(codes, own.tolist()) for codes, own in map(pd.factorize, body.T)]
    check_header(line, names, cells)
    return frame_of(names, cells, None, reading)


def _unmerge(grid: np.ndarray, merged: list[Merged]) -> None:
    """Repeat each merged value down its rows. Across columns it is a title or a note, except in a header."""
    merged = [area for area in merged if area.rows.start < len(grid) and area.columns.start < grid.shape[1]]
    if not merged:
        return
    _check_size(sum(grid[area].size for area in merged))
    top = int(((grid != "").sum(1) > 1).argmax())
    _join_header(grid, top, [area for area in merged if area.rows.start == top])
    for rows, columns in merged:
        if rows.start > top:
            grid[rows, columns.start] = grid[rows.start, columns.start]


def _join_header(grid: np.ndarray, top: int, merged: list[Merged]) -> None:
    """If the cells that are `merged` in the row `top` make it the first of two rows of names, join it to the second."""
    if not merged or top + 1 == len(grid):
        return
    upper = grid[top].copy()
    lower = grid[top + 1]
    alone = upper != ""
    for _, columns in merged:
        upper[columns] = upper[columns.start]
        alone[columns] = False
    spans_both = any(area.rows.stop > top + 1 for area in merged)
    if spans_both or not (any(map(is_number, lower)) or any(lower[alone])):
        pairs = zip(upper, lower, strict=True)
        grid[top + 1] = [" ".join(str(part) for part in pair if part) for pair in pairs]
        grid[top] = ""
        notify(f"Lines {top + 1} and {top + 2} have merged cells, and are joined into one header.")


def _sheet(content: bytes, sheet: str | None) -> tuple[list[list[Any]], list[Merged]]:
    """The named sheet, or the first visible one that has cells."""
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_BYTES:
            raise TooLargeError(f"the workbook unpacks to more than the limit of {MAX_BYTES:,} bytes.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which do not matter here
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            shown = {page.title: page for page in book.worksheets if sheet or page.sheet_state == "visible"}
            if sheet is not None and sheet not in shown:
                raise not_found("sheet", sheet, shown)
            filled = [name for name in ([sheet] if sheet else shown) if any(map(any, _rows(shown[name])))]
            if not filled:
                return [], []
            page = shown[filled[0]]
            rows = list(_rows(page))
            merged = _merged(page)
            if len(rows) * max(map(len, rows)) > sum(sum(map(bool, row)) for row in rows):
                _check_formulas(openpyxl.load_workbook(io.BytesIO(content), read_only=True)[filled[0]], page)
    except JaxbnError:
        raise
    except Exception as error:  # a damaged workbook raises all kinds
        raise JaxbnError(f"the workbook cannot be read ({str(error)[:80]}); save it again as .xlsx.") from None
    if len(filled) > 1:
        notify(f"Read the sheet {filled[0]!r} and not {listing(filled[1:])}; choose with --sheet or sheet=.")
    return rows, merged


def _merged(page: Any) -> list[Merged]:
    """From the sheet's XML. openpyxl reports them only in its editing mode, which makes an object of every cell."""
    from openpyxl.utils import range_boundaries

    with page._get_source() as source:
        ranges = re.findall(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""", source.read())
    corners = (range_boundaries(text.decode()) for text in ranges)
    return [Merged(slice(top - 1, bottom), slice(left - 1, right)) for left, top, right, bottom in corners]


def _check_formulas(written: Any, computed: Any) -> None:
    """A program other than a spreadsheet saves formulas without their values, which would read as gaps."""
    written.reset_dimensions()
    for formulas, values in zip(written.iter_rows(), computed.iter_rows(), strict=False):
        for formula, value in zip(formulas, values, strict=False):
            if formula.data_type == "f" and value.value is None and value.data_type == "n":
                raise JaxbnError(
                    f"cell {formula.coordinate} has a formula with no saved value; open and save the workbook."
                )


def _check_size(cells: int) -> None:
    if cells > MAX_SHEET_CELLS:
        raise TooLargeError(f"the sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells.")


def _rows(page: Any) -> Iterator[list[Any]]:
    page.reset_dimensions()  # some programs record them wrongly
    cells = 0
    for row in page.iter_rows(values_only=True):
        cells += 1 + len(row)
        _check_size(cells)
        yield [_cell(value) for value in row]


def _cell(value: Any) -> str | float:
    if isinstance(value, float):
        shown = f"{value:.15g}"  # the digits that a spreadsheet keeps
        return float(shown) if "." in shown else shown
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, str):
        from openpyxl.utils.escape import unescape

        return unicodedata.normalize("NFC", (unescape(value) if "_x00" in value else value).strip())
    return "" if value is None else str(value)
