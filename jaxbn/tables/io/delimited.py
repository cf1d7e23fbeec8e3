"""This module reads delimited text, such as CSV.

Python's `csv` finds the header and the line of any fault. Arrow, which is faster, reads the rows.
"""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple

import pandas as pd

from jaxbn.errors import JaxbnError, plural
from jaxbn.tables.io.cells import Cells, ReadOptions, frame_of
from jaxbn.tables.io.headers import FIRST_LINES, check_header, find_header

DELIMITERS = "\t;|,"
"""These are tried in order, and the earlier wins a tie. The comma is last, since cells often hold commas too."""
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
"""Matches one line with its ending, which may be that of Unix, Windows or the old Mac OS, or be absent."""


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    line: int
    """The number of the header's last line, counting from 1."""


def parse(text: str, options: ReadOptions) -> pd.DataFrame:
    """Reads a whole table."""
    header = _header(text)
    cells = _cells(text, header, skipped=0)
    check_header(header.line, header.names, cells)
    return frame_of(header.names, cells, header.delimiter, options)


def batches(stream: IO[str], options: ReadOptions, characters: int) -> Iterator[pd.DataFrame]:
    """Reads a table about this many `characters` at a time. Each batch is parsed under a copy of the header."""
    text = _whole_records(stream, characters).lstrip("\ufeff")
    header = _header(text)
    skipped = 0  # This counts the lines of earlier batches, so that errors can give the line in the file.
    header_text = text[: _body_start(text, header)]
    while text[len(header_text) :].strip() or not skipped:
        cells = _cells(text, header, skipped)
        if not skipped:
            check_header(header.line, header.names, cells)
        yield frame_of(header.names, cells, header.delimiter, options)
        skipped += max(1, (text.count("\n") or text.count("\r")) - header.line)
        text = header_text + _whole_records(stream, characters)


def _whole_records(stream: IO[str], characters: int) -> str:
    """Reads this many characters, and then further lines until one is not blank and ends outside quotes.

    The limits on a line's length and on the number of lines keep a stray quote from pulling the whole file into memory.
    """
    parts = [stream.read(characters) + stream.readline(2**24)]
    quotes = parts[0].count('"')
    while len(parts) < 1000 and (quotes % 2 or not parts[-1].strip()) and (line := stream.readline(2**24)):
        parts.append(line)
        quotes += line.count('"')
    return "".join(parts)


def _body_start(text: str, header: _Header) -> int:
    """Returns the position of the first character after the header."""
    return next(itertools.islice(_LINE.finditer(text), header.line - 1, None)).end()


def _records(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Yields the records that are not blank, each with the number of its last line."""
    reader = csv.reader((line[0] for line in _LINE.finditer(text)), delimiter=delimiter, strict=strict)
    for record in reader:
        if len(record) > 1 or "".join(record).strip():
            yield reader.line_num, [_tidy(field) for field in record]


def _tidy(field: str) -> str:
    """Strips a field's spaces and leftover quotes, and gives it one Unicode form."""
    field = field.strip()
    if len(field) > 1 and field[0] == field[-1] == '"':  # A parser leaves quotes that follow a space.
        field = field[1:-1].strip()
    return unicodedata.normalize("NFC", field)


def _header(text: str) -> _Header:
    """Finds the delimiter that splits the first lines most evenly, and the first line that is not a title."""
    head = text[: 2**20]  # Only the first lines matter, so a large file is not scanned.
    if "\0" in head:
        raise JaxbnError("the content is not text; save the table as CSV.")
    records = {}
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            records[delimiter] = list(itertools.islice(_records(head, delimiter), FIRST_LINES))
    if not records:
        raise JaxbnError("a quote near the top is never closed; close it.")
    splits = {delimiter: _commonest_width(lines) for delimiter, lines in records.items()}
    delimiter = max(splits, key=lambda delimiter: splits[delimiter][0])
    agreeing, width = splits[delimiter]
    if not agreeing:  # The table has one column. The last delimiter that parsed is taken, which is usually the comma.
        delimiter = list(records)[-1]
    line, names = find_header(records[delimiter], width)
    return _Header(delimiter, names, line)


def _commonest_width(records: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """Returns how many records have the commonest number of fields, and that number; or (0, 1) if they do not split."""
    widths = Counter(len(fields) for _, fields in records if len(fields) > 1)
    agreeing, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
    # If only a minority of lines split in two, the delimiter is just a character in some cells.
    return (agreeing, width) if 2 * agreeing >= len(records) or width > 2 else (0, 1)


def _cells(text: str, header: _Header, skipped: int) -> list[Cells]:
    """Reads the rows under the header as text. In the file, `skipped` lines lay between the header and these rows."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    body = text[_body_start(text, header) :].rstrip("\x1a").encode()  # DOS programs end a file with Ctrl-Z.
    if not body or body.isspace():
        raise JaxbnError("there is a header but no rows.")
    names = [str(k) for k in range(len(header.names))]
    try:
        # A record must fit within one block, so blocks are large.
        table = arrow.read_csv(
            io.BytesIO(body),
            arrow.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            arrow.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=len(names) > 1,  # With one column, such a line is a row with an empty cell.
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
            ),
            arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))),
        )
    except pa.ArrowInvalid as error:
        raise _fault(text, header, skipped) or JaxbnError(f"the rows cannot be read ({error}).") from None
    arrays = [column.combine_chunks() for column in table.columns]
    raw = [array.dictionary.to_pylist() for array in arrays]
    cells = [Cells(array.indices.to_numpy(), list(map(_tidy, texts))) for array, texts in zip(arrays, raw, strict=True)]
    # A stray quote swallows the rows after it, and a second table repeats the header.
    spans_lines = any("\n" in cell or "\r" in cell for texts in raw for cell in texts)
    repeats = len(names) > 1 and all(name in column.values for name, column in zip(header.names, cells, strict=True))
    fault = _fault(text, header, skipped) if spans_lines or repeats else None
    if fault:
        raise fault
    return cells


def _fault(text: str, header: _Header, skipped: int) -> JaxbnError | None:
    """Finds the first line at fault, which Arrow does not report, and returns its error."""
    line = header.line
    try:
        for line, record in _records(text, header.delimiter, strict=True):
            if line > header.line and record == header.names:
                return JaxbnError(f"line {line + skipped} repeats the header; keep one table in a file.")
            if line > header.line and len(record) != len(header.names):
                mismatch = f"{plural(len(record), 'field')} but the header has {len(header.names)}"
                return JaxbnError(f"line {line + skipped} has {mismatch}; correct or remove that line.")
    except csv.Error:
        return JaxbnError(f"a quote on line {line + skipped + 1} is not closed at the end of its field; correct it.")
    return None
