"""Delimited text tables."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import IO, NamedTuple

import pandas as pd

from jaxbn.errors import JaxbnError, plural
from jaxbn.io.cells import Cells, ReadOptions, frame_of
from jaxbn.io.headers import FIRST_LINES, check_header, find_header

DELIMITERS = "\t;|,"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    line: int
    """The header's last line, from 1."""


def parse(text: str, reading: ReadOptions) -> pd.DataFrame:
    header = _header(text)
    cells = _cells(text, header, 0)
    check_header(header.line, header.names, cells)
    return frame_of(header.names, cells, header.delimiter, reading)


def batches(stream: IO[str], reading: ReadOptions, characters: int) -> Iterator[pd.DataFrame]:
    """`parse`, about so many characters at a time. Each part is read under a copy of the header."""
    text = _whole_records(stream, characters).lstrip("\ufeff")
    header = _header(text)
    skipped = 0
    top = text[: _end_of(text, header)]
    while text[len(top) :].strip() or not skipped:
        cells = _cells(text, header, skipped)
        if not skipped:
            check_header(header.line, header.names, cells)
        yield frame_of(header.names, cells, header.delimiter, reading)
        skipped += max(1, (text.count("\n") or text.count("\r")) - header.line)
        text = top + _whole_records(stream, characters)


def _whole_records(stream: IO[str], characters: int) -> str:
    """So many characters, and then lines until one ends outside quotes."""
    parts = [stream.read(characters) + stream.readline(2**24)]
    quotes = parts[0].count('"')
    while len(parts) < 1000 and (quotes % 2 or not parts[-1].strip()) and (line := stream.readline(2**24)):
        parts.append(line)
        quotes += line.count('"')
    return "".join(parts)


def _end_of(text: str, header: _Header) -> int:
    return next(itertools.islice(_LINE.finditer(text), header.line - 1, None)).end()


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
    for delimiter in DELIMITERS:
        try:
            records = list(itertools.islice(_records(head, delimiter), FIRST_LINES))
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
    line, names = find_header(records, width)
    return _Header(delimiter, names, line)


def _cells(text: str, header: _Header, skipped: int) -> list[Cells]:
    """`skipped` lines lay between the header and these rows."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    body = text[_end_of(text, header) :].rstrip("\x1a").encode()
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
                ignore_empty_lines=len(names) > 1,  # with one column, such a line is a row with an empty cell
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))),
        )
    except pa.ArrowInvalid as error:
        raise _fault(text, header, skipped) or JaxbnError(f"the rows cannot be read ({error}).") from None
    arrays = [column.combine_chunks() for column in table.columns]
    raw = [array.dictionary.to_pylist() for array in arrays]
    cells = [(array.indices.to_numpy(), list(map(_tidy, texts))) for array, texts in zip(arrays, raw, strict=True)]
    # A stray quote swallows the rows after it, and a second table repeats the header.
    spans_lines = any("\n" in cell or "\r" in cell for texts in raw for cell in texts)
    repeats = len(names) > 1 and all(name in texts for name, (_, texts) in zip(header.names, cells, strict=True))
    if (spans_lines or repeats) and (fault := _fault(text, header, skipped)):
        raise fault
    return cells


def _fault(text: str, header: _Header, skipped: int) -> JaxbnError | None:
    """Find the line at fault, which Arrow does not report."""
    line = header.line
    try:
        for line, record in _records(text, header.delimiter, strict=True):
            if line > header.line and record == header.names:
                return JaxbnError(f"line {line + skipped} repeats the header; keep one table in a file.")
            if line > header.line and len(record) != len(header.names):
                return JaxbnError(
                    f"line {line + skipped} has {plural(len(record), 'field')} but the header has {len(header.names)}; "
                    "correct or remove that line."
                )
    except csv.Error:
        return JaxbnError(f"a quote on line {line + skipped + 1} is not closed at the end of its field; correct it.")
    return None
