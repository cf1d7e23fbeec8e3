"""From the cells of delimited text or of a worksheet to a frame. Nothing here decides what a cell means."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbn.columns.numerals import holds_numbers
from jaxbn.columns.spelling import GAPS, Known
from jaxbn.errors import listing, notify
from jaxbn.model.values import is_marker, match

Cells = tuple[np.ndarray, list[Any]]
"""A column: each row's position among its distinct cells, and those cells. An empty one is ""."""

EMPTY_ROWS = "empty_rows"
"""In a frame's `attrs`, the positions of the rows that had nothing in any cell, not even a question mark."""


class ReadOptions(NamedTuple):
    """The options of `read_table`."""

    decimal: str | None
    missing: Collection[str]
    known: Known
    verbatim: Collection[str]
    sheet: str | None
    encoding: str | None

    def verbatim_among(self, names: Collection[str]) -> set[str]:
        """The columns to leave as they are. One that the model reads is never among them."""
        found = {list(names)[position] for position in match(self.verbatim, names) if position >= 0}
        return {name for name in found if match([name], self.known.states)[0] < 0}


def frame_of(names: Sequence[str], cells: Sequence[Cells], delimiter: str | None, reading: ReadOptions) -> pd.DataFrame:
    """A column without a name and without cells is left out."""
    columns = {
        name or f"Unnamed: {k}": column
        for k, (name, column) in enumerate(zip(names, cells, strict=True))
        if name or any(column[1])
    }
    kept = reading.verbatim_among(columns)
    gaps = GAPS.difference(*reading.known.states.values())
    frame = {}
    for name, (codes, own) in columns.items():
        values = [
            None if not cell or (name not in kept and (is_marker(cell) or cell in gaps)) else cell for cell in own
        ]
        frame[name] = pd.Series(np.array(values, object)[codes], dtype=object, copy=False)
    table = pd.DataFrame(frame, copy=False)
    empty = np.all([np.array([not cell for cell in own])[codes] for codes, own in cells], 0)
    table.attrs = {"dialect": {"delimiter": delimiter}, EMPTY_ROWS: np.flatnonzero(empty).tolist()}

    numeric = {name: holds_numbers(own) for name, (_, own) in columns.items() if "NA" in own and name not in kept}
    worded = [name for name in numeric if not numeric[name]]
    if worded and any(numeric.values()) and not reading.known.states and "NA" not in reading.missing:
        notify(f"NA is missing among numbers, but a category in {listing(worded)}; --missing NA makes it a gap.")
    return table


def without_trailing_rows(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Empty rows at the end of a table are no rows. Those at the end of a batch wait for the next one."""
    waiting = 0
    for batch in batches:
        filled = np.ones(len(batch), bool)
        filled[batch.attrs.get(EMPTY_ROWS, [])] = False
        if not filled.any():
            waiting += len(batch)
            continue
        end = len(batch) - int(filled[::-1].argmax())
        rows = batch.reindex(range(-waiting, end)).reset_index(drop=True) if waiting or end < len(batch) else batch
        rows.attrs[EMPTY_ROWS] = [*range(waiting), *(waiting + np.flatnonzero(~filled[:end])).tolist()]
        waiting = len(batch) - end
        yield rows
