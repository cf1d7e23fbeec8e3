"""This module builds a frame from the cells of delimited text or a worksheet. It does not read their numbers."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxbn.core.model.values import is_marker, match
from jaxbn.errors import listing, notify
from jaxbn.tables.columns.numerals import holds_numbers
from jaxbn.tables.columns.spelling import GAPS, Dialect, Known
from jaxbn.tables.columns.stray_rows import heading_rows


class Cells(NamedTuple):
    """One column of a file, with each distinct cell held once so that it is examined once."""

    codes: Int[np.ndarray, "rows"]
    """Each row's position in `values`."""
    values: list[Any]
    """The distinct cells, where an empty cell is the empty string."""


EMPTY_ROWS = "empty_rows"
"""This key of a frame's `attrs` lists the rows that had nothing in any cell, not even a question mark."""


class ReadOptions(NamedTuple):
    """The options of `read_table`, which describes them. Make one with `tables.read_options`."""

    decimal: str | None = None
    missing: Collection[str] = ()
    known: Known = Known(states={}, dialect={})
    verbatim: Collection[str] = ()
    sheet: str | None = None
    encoding: str | None = None

    def verbatim_among(self, names: Collection[str]) -> set[str]:
        """Returns the columns to leave as they are. A column that the model reads is never among them."""
        requested = {list(names)[position] for position in match(self.verbatim, names) if position >= 0}
        return {name for name in requested if match([name], self.known.states)[0] < 0}


def frame_of(names: Sequence[str], cells: Sequence[Cells], delimiter: str | None, options: ReadOptions) -> pd.DataFrame:
    """Builds a frame with None for each missing cell. A column with neither a name nor any cell is left out."""
    columns = {
        name or f"Unnamed: {position}": column
        for position, (name, column) in enumerate(zip(names, cells, strict=True))
        if name or any(column.values)
    }
    verbatim = options.verbatim_among(columns)
    # `spelling` blanks these too, but only in features. Here it is done for a file's other columns, such as the target.
    gaps = GAPS.difference(*options.known.states.values())
    series = {}
    for name, (codes, values) in columns.items():
        missing = set() if name in verbatim else gaps | set(filter(is_marker, values))
        blanked = [None if not cell or cell in missing else cell for cell in values]
        series[name] = pd.Series(np.array(blanked, object)[codes], dtype=object, copy=False)
    frame = pd.DataFrame(series, copy=False)
    is_empty = np.all([np.array([not cell for cell in values])[codes] for codes, values in cells], axis=0)
    frame.attrs = {"dialect": Dialect(delimiter=delimiter), EMPTY_ROWS: np.flatnonzero(is_empty).tolist()}

    # "NA" is missing among numbers but a category among words, which may surprise a user whose file has both.
    with_na = [name for name, column in columns.items() if "NA" in column.values and name not in verbatim]
    worded = [name for name in with_na if not holds_numbers(columns[name].values)]
    if 0 < len(worded) < len(with_na) and not options.known.states and "NA" not in options.missing:
        notify(f"NA is missing among numbers, but a category in {listing(worded)}; --missing NA makes it a gap.")
    return frame


def without_headings(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Drops the rows at the top of a table that continue its header, such as a survey's questions."""
    for first in itertools.islice(batches, 1):
        count = heading_rows([column for _, column in first.items()]) if first.size else 0
        rows = first.iloc[count:].reset_index(drop=True) if count else first
        rows.attrs[EMPTY_ROWS] = [row - count for row in first.attrs.get(EMPTY_ROWS, []) if row >= count]
        del first
        yield rows
        del rows  # A large file's first batch must not stay in memory.
    yield from batches


def without_trailing_rows(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Drops the empty rows at the end of a table.

    Empty rows at the end of a batch are held back, and put before the next batch that has any cell filled.
    """
    held_back = 0
    for batch in batches:
        filled = np.ones(len(batch), bool)
        filled[batch.attrs.get(EMPTY_ROWS, [])] = False
        if not filled.any():
            held_back += len(batch)
            continue
        end = len(batch) - int(filled[::-1].argmax())
        # Reindexing from a negative label adds that many empty rows at the top.
        rows = batch.reindex(range(-held_back, end)).reset_index(drop=True) if held_back or end < len(batch) else batch
        rows.attrs[EMPTY_ROWS] = [*range(held_back), *(held_back + np.flatnonzero(~filled[:end])).tolist()]
        held_back = len(batch) - end
        yield rows
