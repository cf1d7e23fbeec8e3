"""This module reads a table from a file, whole or in batches."""

import io
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from jaxbn.errors import JaxbnError, not_found
from jaxbn.tables.columns.numerals import MARKS, unmistakable
from jaxbn.tables.columns.spelling import Known, Spelling, as_trained, dialect_of, judged, without_markers
from jaxbn.tables.io import arff, delimited, parquet, workbooks
from jaxbn.tables.io.cells import ReadOptions, without_headings, without_trailing_rows
from jaxbn.tables.io.files import PathLike, extension, is_gzip, name_of, read_bytes, read_text, text_stream

OTHER_FORMATS = {".xls", ".ods", ".json", ".zip", ".sav", ".dta", ".feather"}
"""These formats are refused by name, since reading them as delimited text would give a confusing error."""
WORKBOOKS = (".xlsx", ".xlsm")
"""These are the extensions of Excel workbooks that openpyxl reads."""
PARQUET = (".parquet", ".pq")
"""These are the usual extensions of Parquet files."""
LARGE = 2**25
"""Past this many bytes on disk, `read_batches` streams text. A gzipped file counts as eight times its size."""
BATCH_CELLS = 2**21
"""A batch has about this many cells. Larger ones take more memory, and smaller ones more overhead for each row."""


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
    r"""Reads a CSV, TSV, XLSX, Parquet or ARFF file, as the command line does.

    The delimiter and the header are found automatically. Cells of text files and workbooks are text, or missing if they
    are empty, "?" or one of `missing`. Numbers are respelt plainly for `BNClassifier` to bin, so that "€1.234,50"
    becomes "1234.50" and "75%" becomes "0.75". Parquet and ARFF columns keep their types.

    In a worksheet, cells that are merged down a column all get the merged value, and a formula without a saved value is
    refused. The Parquet files of a folder are read in the order of their names, with 2 before 10. In ARFF, a date with
    a zone is converted to UTC, and a year of two digits lies from 80 years back to 20 years ahead.

    Delta Lake and Hudi tables are refused, since their files include deleted rows.

    Args:
        path: The file, which may be gzipped, or a folder of Parquet files. "-" is standard input.
        decimal: The decimal mark, "." or ",", for a file whose numbers leave it open.
        missing: Further texts that mark a missing value, such as "NA" or "-999".
        sheet: The worksheet to read from a workbook. The default is the first visible one that has cells.
        encoding: The code page of text that is not UTF-8 or UTF-16, such as "windows-1251".
        known: What a model knows of its training table, so that this one is read alike. `BNClassifier.read_table`
            supplies it.
        verbatim: The names of columns whose cells are left as they are.

    Returns:
        A pandas frame. Its `attrs["dialect"]` records how the file was written, which a classifier fitted on it keeps.

    Raises:
        JaxbnError: If the file is malformed or of another format, or its decimal mark is unclear.
        TooLargeError: If it unpacks to more than 1 GiB. Use `read_batches` then.

    Examples:
        >>> import jaxbn
        >>> from pathlib import Path
        >>> _ = Path("loans.csv").write_text("amount;repaid\n1.250,50;yes\n980,25;no\n?;yes\n")
        >>> jaxbn.read_table("loans.csv").to_dict("list")
        {'amount': ['1250.50', '980.25', None], 'repaid': ['yes', 'no', 'yes']}
    """
    options = read_options(
        decimal=decimal, missing=missing, sheet=sheet, encoding=encoding, known=known, verbatim=verbatim
    )
    return next(_read_respelt(path, options, whole=True))


def read_batches(path: PathLike, **options: Any) -> Iterator[pd.DataFrame]:
    r"""Reads a table a batch of rows at a time, so that it need not fit in memory.

    Parquet and delimited text may be of any size. Other formats, and text under 32 MB (4 MB if gzipped), come as one
    batch.

    Args:
        path: The file, or a folder of Parquet files.
        **options: Any keyword of `read_table`: `decimal`, `missing`, `sheet`, `encoding`, `known` or `verbatim`.

    Returns:
        An iterator over pandas frames like those of `read_table`, in the order of the file's rows.

    Raises:
        JaxbnError: During iteration, if the file is malformed or a column changes its decimal mark part-way.

    Examples:
        >>> import jaxbn
        >>> from pathlib import Path
        >>> _ = Path("loans.csv").write_text("amount,repaid\n1250,yes\n980,no\n400,yes\n")
        >>> sum(len(batch) for batch in jaxbn.read_batches("loans.csv"))
        3
    """
    return _read_respelt(path, read_options(**options), whole=False)


def read_options(*, known: Known | None = None, **keywords: Any) -> ReadOptions:
    """Checks the keywords of `read_table`, and adds the model's markers of a missing value to the user's."""
    options = ReadOptions(**keywords) if known is None else ReadOptions(known=known, **keywords)
    if options.decimal not in (None, *MARKS):
        raise not_found("decimal mark", options.decimal, MARKS)
    given = [options.missing] if isinstance(options.missing, str) else options.missing
    markers = [*given, *options.known.dialect.get("missing", ())]
    return options._replace(missing=sorted({str(marker).strip() for marker in markers}))


def read_cells(path: PathLike, options: ReadOptions, whole: bool) -> Iterator[pd.DataFrame]:
    """Yields frames whose numbers are not yet respelt, typed where the format types them; just one if `whole`."""
    given = {name: getattr(options, name) for name in ("decimal", "missing", "encoding") if getattr(options, name)}
    rows = 0
    for frame in without_trailing_rows(without_headings(_parsed(path, options, whole))):
        if options.missing:
            for name in frame.columns.difference(list(options.verbatim_among(list(frame)))):
                frame[name] = without_markers(frame[name], options.missing)
        frame.attrs["dialect"] = {**dialect_of(frame), **given}
        rows += len(frame)
        yield frame
    if not rows:
        raise JaxbnError(f"In {name_of(path)}, there is a header but no rows.")


def _parsed(path: PathLike, options: ReadOptions, whole: bool) -> Iterator[pd.DataFrame]:
    """Yields the frames of the reader that suits the file."""
    kind = extension(path)
    cells = None if whole else BATCH_CELLS
    if kind in OTHER_FORMATS:
        raise JaxbnError(f"{path} is not CSV, TSV, XLSX, Parquet or ARFF; save it as one of those.")
    if options.sheet is not None and kind not in WORKBOOKS:
        raise JaxbnError(f"{name_of(path)} is not a workbook, so it has no sheets.")
    usual_encoding = options.known.dialect.get("encoding")
    largest_whole = LARGE // 8 if is_gzip(path) else LARGE
    large = not whole and os.path.isfile(path) and os.path.getsize(path) > largest_whole

    if os.path.isdir(path):
        with _naming_file(path):
            yield from parquet.batches(path, cells)
    elif kind in PARQUET:
        with io.BytesIO(read_bytes(path)) if is_gzip(path) else open(path, "rb") as file, _naming_file(path):
            yield from parquet.batches(file, cells)
    elif kind in WORKBOOKS:
        content = read_bytes(path)
        with _naming_file(path):
            yield workbooks.parse(content, options)
    elif large and kind != ".arff":
        with text_stream(path, options.encoding, usual_encoding) as stream, _naming_file(path):
            # A cell has about four characters.
            yield from delimited.batches(stream, options, characters=4 * BATCH_CELLS)
    else:
        text = read_text(path, options.encoding, usual_encoding)
        with _naming_file(path):
            yield arff.parse(text) if kind == ".arff" else delimited.parse(text, options)


def _read_respelt(path: PathLike, options: ReadOptions, whole: bool) -> Iterator[pd.DataFrame]:
    """Yields frames with their numbers respelt, by the model's verdicts or else by each column's own."""
    verdicts: dict[str, Any] = {}
    for cells in read_cells(path, options, whole):
        with _naming_file(path):
            if options.known.states:
                frame = as_trained(cells, options.known)
            else:
                frame = judged(cells, skip=options.verbatim_among(list(cells)), earlier=verdicts)
        verdicts |= dialect_of(frame)["columns"]
        if extension(path) in WORKBOOKS:
            for name, column in frame.items():
                frame[name] = _as_text(column, Spelling(*verdicts[name]).mark if name in verdicts else None)
        yield frame


def _as_text(column: pd.Series, mark: str | None) -> pd.Series:
    """Makes a worksheet's floats text like its other cells, with the 15 digits that a spreadsheet keeps."""
    cells = column.where(column.notna(), None)
    texts = [unmistakable(f"{cell:.15g}", mark) if isinstance(cell, float) else cell for cell in cells]
    return pd.Series(texts, column.index, dtype=object)


@contextmanager
def _naming_file(path: PathLike) -> Iterator[None]:
    """Starts the message of any error with the file's name."""
    try:
        yield
    except JaxbnError as error:
        # The message's first letter becomes lower case, unless it starts an acronym.
        message = re.sub(r"^[A-Z](?=[a-z])", lambda first: first[0].lower(), str(error))
        raise type(error)(f"In {name_of(path)}, {message}") from None
