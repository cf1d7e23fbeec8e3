"""Reading a table from a file, whole or in batches."""

import io
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from jaxbn.columns.numerals import MARKS, unmistakable
from jaxbn.columns.spelling import Known, as_trained, dialect_of, judged, without_markers
from jaxbn.errors import JaxbnError, not_found
from jaxbn.io import arff, delimited, parquet, workbooks
from jaxbn.io.cells import ReadOptions, without_trailing_rows
from jaxbn.io.files import PathLike, extension, is_gzip, name_of, read_bytes, read_text, text_stream

OTHER_FORMATS = {".xls", ".ods", ".json", ".zip", ".sav", ".dta", ".feather"}
WORKBOOKS = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
LARGE = 2**25
"""Bytes on disk past which `read_batches` does not read text whole; an eighth of that if it is gzipped."""
BATCH_CELLS = 2**21


def read_table(
    path: PathLike,
    *,
    decimal: str | None = None,
    missing: Collection[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    known: Known | None = None,
    verbatim: Collection[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, XLSX, Parquet or ARFF file, gzipped or not, as the command line does. "-" is standard input.

    Cells of text and of workbooks are text, or missing if empty, "?" or one of `missing`. Numbers are respelt plainly,
    for `BNClassifier` to bin, except in the columns named in `verbatim`. `decimal` is "." or ",", for files whose
    numbers leave it open. `encoding` names the code page of text that is not UTF-8 or UTF-16, such as "windows-1251".
    """
    reading = read_options(decimal, missing, sheet, encoding, known, verbatim)
    return next(_respelt(path, reading, read_cells(path, reading, whole=True)))


def read_batches(path: PathLike, **options: Any) -> Iterator[pd.DataFrame]:
    """`read_table` a part at a time, for Parquet and delimited text of any size. Other files come as one batch."""
    reading = read_options(**options)
    return _respelt(path, reading, read_cells(path, reading, whole=False))


def read_options(
    decimal: str | None = None,
    missing: Collection[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
    known: Known | None = None,
    verbatim: Collection[str] = (),
) -> ReadOptions:
    if decimal not in (None, *MARKS):
        raise not_found("decimal mark", decimal, MARKS)
    known = known or Known({}, {})
    markers = [*([missing] if isinstance(missing, str) else missing), *known.dialect.get("missing", ())]
    return ReadOptions(decimal, sorted({str(marker).strip() for marker in markers}), known, verbatim, sheet, encoding)


def read_cells(path: PathLike, reading: ReadOptions, whole: bool) -> Iterator[pd.DataFrame]:
    """The cells as the file has them, typed where the format types them. If `whole`, they come in one frame."""
    given = {name: getattr(reading, name) for name in ("decimal", "missing", "encoding") if getattr(reading, name)}
    rows = 0
    for frame in without_trailing_rows(_parsed(path, reading, whole)):
        if reading.missing:
            for name in frame.columns.difference(list(reading.verbatim_among(list(frame)))):
                frame[name] = without_markers(frame[name], reading.missing)
        frame.attrs["dialect"] = dialect_of(frame) | given
        rows += len(frame)
        yield frame
    if not rows:
        raise JaxbnError(f"In {name_of(path)}, there is a header but no rows.")


def _parsed(path: PathLike, reading: ReadOptions, whole: bool) -> Iterator[pd.DataFrame]:
    kind = extension(path)
    cells = None if whole else BATCH_CELLS
    if kind in OTHER_FORMATS:
        raise JaxbnError(f"{path} is not CSV, TSV, XLSX, Parquet or ARFF; save it as one of those.")
    if reading.sheet is not None and kind not in WORKBOOKS:
        raise JaxbnError(f"{name_of(path)} is not a workbook, so it has no sheets.")
    encodings = reading.encoding, reading.known.dialect.get("encoding")
    large = not whole and os.path.isfile(path) and os.path.getsize(path) > LARGE // (8 if is_gzip(path) else 1)

    if os.path.isdir(path):
        with _in(path):
            yield from parquet.batches(path, cells)
    elif kind in PARQUET:
        with io.BytesIO(read_bytes(path)) if is_gzip(path) else open(path, "rb") as file, _in(path):
            yield from parquet.batches(file, cells)
    elif kind in WORKBOOKS:
        content = read_bytes(path)
        with _in(path):
            yield workbooks.parse(content, reading)
    elif large and kind != ".arff":
        with text_stream(path, *encodings) as stream, _in(path):
            yield from delimited.batches(stream, reading, 4 * BATCH_CELLS)
    else:
        text = read_text(path, *encodings)
        with _in(path):
            yield arff.parse(text) if kind == ".arff" else delimited.parse(text, reading)


def _respelt(path: PathLike, reading: ReadOptions, batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """By the model's verdicts, or without a model by each column's own."""
    verdicts: dict[str, Any] = {}
    for cells in batches:
        with _in(path):
            if reading.known.states:
                frame = as_trained(cells, reading.known)
            else:
                frame = judged(cells, reading.verbatim_among(list(cells)), verdicts)
        verdicts |= dialect_of(frame)["columns"]
        if extension(path) in WORKBOOKS:
            for name, column in frame.items():
                frame[name] = _as_text(column, verdicts.get(name, [None])[0])
        yield frame


def _as_text(column: pd.Series, mark: str | None) -> pd.Series:
    """A worksheet's numbers are returned as text, like all its other cells."""
    cells = [
        unmistakable(f"{cell:.15g}", mark) if isinstance(cell, float) else cell
        for cell in column.where(column.notna(), None)
    ]
    return pd.Series(cells, column.index, object)


@contextmanager
def _in(path: PathLike) -> Iterator[None]:
    try:
        yield
    except JaxbnError as error:
        message = re.sub(r"^[A-Z](?=[a-z])", lambda first: first[0].lower(), str(error))
        raise type(error)(f"In {name_of(path)}, {message}") from None
