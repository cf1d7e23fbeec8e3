"""Delimited text tables."""

import csv
import io
import itertools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbn.errors import JaxbnError, not_found, notify, plural
from jaxbn.io.files import PathLike, extension, read_text
from jaxbn.io.numerals import holds_numbers, is_label, plain_numbers
from jaxbn.model.values import is_marker, match, recode, to_number

OTHER_FORMATS = {".xlsx", ".xls", ".ods", ".parquet", ".arff", ".json", ".zip"}
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    line: int
    """The header's last line, from 1."""


class Known(NamedTuple):
    """What a model knows of its tables, so that one row reads as it did among many."""

    states: Mapping[str, Sequence[Any]]
    dialect: Mapping[str, str | None]
    """The training file's `delimiter` and `decimal` mark, as `read_table` leaves them in the frame's `attrs`."""


def read_table(path: PathLike, *, decimal: str | None = None, known: Known | None = None) -> pd.DataFrame:
    """Read a CSV or TSV file, gzipped or not, as the command line does.

    Every cell is text, or missing if it is empty or "?". Numbers are respelt plainly, for `BNClassifier` to
    bin. `decimal` is "." or ",", for files whose numbers leave it open.
    """
    if decimal not in (None, ".", ","):
        raise not_found("decimal mark", decimal, [".", ","])
    if extension(path) in OTHER_FORMATS:
        raise JaxbnError(f"{path} is not a CSV or TSV file; save it as one.")
    text = read_text(path)
    try:
        header = _header(text)
        cells = _cells(text, header)
        del text
        return _frame(cells, header, decimal, known or Known({}, {}))
    except (JaxbnError, csv.Error) as error:
        raise JaxbnError(f"In {path}, {error}") from None


def _records(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """The records that are not blank, each with its last line."""
    reader = csv.reader((line[0] for line in _LINE.finditer(text)), delimiter=delimiter, strict=strict)
    for record in reader:
        if len(record) > 1 or "".join(record).strip():
            yield reader.line_num, [_tidy(field) for field in record]


def _tidy(field: str) -> str:
    field = field.strip()
    if len(field) > 1 and field[0] == field[-1] == '"':  # quotes after a space are not quotes to a parser
        field = field[1:-1].strip()
    return unicodedata.normalize("NFC", field)


def _header(text: str) -> _Header:
    """The delimiter that splits the first lines most evenly, and the first line that is not a title."""
    head = text[: 2**20]
    if "\0" in head:
        raise JaxbnError("the content is not text; save the table as CSV.")
    options = []
    for delimiter in "\t;|,":
        try:
            records = list(itertools.islice(_records(head, delimiter), 60))
        except csv.Error:
            continue
        widths = Counter(len(record) for _, record in records if len(record) > 1)
        width, rows = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        options.append((rows if 2 * rows >= len(records) or width > 2 else 0, width, delimiter, records))
    if not options:
        raise JaxbnError("a quote near the top is never closed; close it.")
    rows, width, delimiter, records = max(options, key=lambda option: option[0])
    if not rows:
        _, _, delimiter, records = options[-1]
        width = 1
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
    return _Header(delimiter, names, line)


def _cells(text: str, header: _Header) -> list[tuple[np.ndarray, list[str]]]:
    """For each column, each row's position among its distinct texts, and those texts."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    start = next(itertools.islice(_LINE.finditer(text), header.line - 1, None)).end()
    body = text[start:].rstrip("\x1a").encode()
    if not body or body.isspace():
        raise JaxbnError("there is a header but no rows.")
    names = [str(k) for k in range(len(header.names))]
    try:
        table = arrow.read_csv(
            io.BytesIO(body),
            arrow.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            arrow.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))),
        )
    except pa.ArrowInvalid as error:
        raise _fault(text, header) or JaxbnError(f"the rows cannot be read ({error}).") from None
    arrays = [column.combine_chunks() for column in table.columns]
    raw = [array.dictionary.to_pylist() for array in arrays]
    cells = [(array.indices.to_numpy(), list(map(_tidy, texts))) for array, texts in zip(arrays, raw, strict=True)]
    # A stray quote swallows the rows after it, and a second table repeats the header.
    spans_lines = any("\n" in cell or "\r" in cell for texts in raw for cell in texts)
    repeats = len(names) > 1 and all(name in texts for name, (_, texts) in zip(header.names, cells, strict=True))
    if (spans_lines or repeats) and (fault := _fault(text, header)):
        raise fault
    return cells


def _fault(text: str, header: _Header) -> JaxbnError | None:
    """Find the line at fault, which Arrow does not report."""
    line = header.line
    try:
        for line, record in _records(text, header.delimiter, strict=True):
            if line > header.line and record == header.names:
                return JaxbnError(f"line {line} repeats the header; keep one table in a file.")
            if line > header.line and len(record) != len(header.names):
                return JaxbnError(
                    f"line {line} has {plural(len(record), 'field')} but the header has {len(header.names)}; "
                    "correct or remove that line."
                )
    except csv.Error:
        return JaxbnError(f"a quote on line {line + 1} is not closed at the end of its field; correct it.")
    return None


def _frame(
    cells: list[tuple[np.ndarray, list[str]]], header: _Header, decimal: str | None, known: Known
) -> pd.DataFrame:
    columns = {
        name or f"Unnamed: {k}": (codes, texts)
        for k, (name, (codes, texts)) in enumerate(zip(header.names, cells, strict=True))
        if name or any(texts)
    }
    numeric = {name: holds_numbers(texts) for name, (_, texts) in columns.items()}
    for states, position in zip(known.states.values(), match(known.states, columns), strict=True):
        if position >= 0:
            numeric[list(columns)[position]] = not any(map(is_label, states))
    usual = known.dialect.get("decimal") if known.dialect.get("delimiter") == header.delimiter else None
    chosen = {name: texts for name, (_, texts) in columns.items() if numeric[name]}
    respelt, mark = plain_numbers(chosen, decimal, header.delimiter, usual)
    frame = {}
    for name, (codes, texts) in columns.items():
        values = np.array([None if is_marker(text) else text for text in respelt.get(name, texts)], object)
        frame[name] = pd.Series(values[codes], dtype=object, copy=False)
    table = pd.DataFrame(frame, copy=False)
    table.attrs["dialect"] = {"delimiter": header.delimiter, "decimal": mark}
    return table


def write_table(frame: pd.DataFrame, file: IO[str], delimiter: str = ",", header: bool = True) -> None:
    """Write delimited text, with an apostrophe before text that a spreadsheet would run as a formula."""
    safe = frame.rename(columns=_inert)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        codes, values = pd.factorize(safe[name])
        safe[name] = np.array([*map(_inert, values), None], object)[recode(codes, range(len(values)))]
    safe.to_csv(file, sep=delimiter, header=header, index=False, lineterminator="\n")


def _inert(value: Any) -> Any:
    formula = isinstance(value, str) and len(value) > 1 and value[0] in "=+-@\t\r" and to_number(value) is None
    return f"'{value}" if formula else value
