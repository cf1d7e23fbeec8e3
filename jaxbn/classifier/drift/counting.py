"""Counts new rows in the model's own bins, a batch at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jaxbn.classifier.drift.chance import Histogram
from jaxbn.classifier.fitted.heaps import Heap, are_at, are_measured
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.profile import ScoreBins, are_strays, has_few_values
from jaxbn.classifier.fitted.score_bins import rounded_log_odds
from jaxbn.core.model.shapes import ByRow, Data
from jaxbn.core.model.values import distinct, find_columns
from jaxbn.errors import TableError, listing, silenced
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.spelling import Known, as_trained

GAP, UNSEEN, BELOW, ABOVE = range(-4, 0)
"""The bins that follow a column's states: gaps, values that have no state, and numbers beyond the training range."""
KEPT_VALUES = 1000
"""The most unseen values of a column that are kept between batches. It bounds the memory that identifiers take."""
REPORTED = ("unknown_value", "pooled_value", "unseen_number", "out_of_range", "new_negative", "impossible_rows")
"""The kinds of notice that the result makes needless."""


@dataclass
class NewColumn:
    """What the new rows hold in one column."""

    histogram: Histogram
    heap: Histogram = field(default_factory=lambda: Histogram.empty(2))
    """Of the cases in the bin of training's heap, those at its value and the others."""
    unseen: Counter[str] = field(default_factory=Counter)
    present: bool = False
    fault: str | None = None
    """Why the column's cells could not be read, if so."""


class NewRows:
    """The histograms of all batches so far."""

    def __init__(
        self, model: Model, scores: tuple[ScoreBins, ...], heaps: Mapping[str, Heap], known: Known, sampling: bool
    ) -> None:
        self.model = model
        self.bins = scores
        self.heaps = heaps
        self.known = known
        self.sampling = sampling
        self.rows = 0
        self.has_cases = False
        self.columns = {c.name: NewColumn(Histogram.empty(len(c.states) - GAP)) for c in model.columns}
        self.scores = [Histogram.empty(len(bins.cuts) + 1) for bins in scores]

    def add(self, frame: pd.DataFrame, weights: ByRow) -> None:
        """Counts a batch, whose columns have the training table's names and are not yet respelt."""
        present = find_columns(frame, self.columns)
        if not present:
            raise TableError(
                f"None of the model's columns ({listing(self.columns)}) is in this table, which has "
                f"{listing(frame.columns)}."
            )
        data = np.full((len(frame), len(self.model.structure.variables)), -1, np.int16, order="F")
        with silenced(*REPORTED):
            respelt = self._respelt(frame, present)
            for column in self.model.columns:
                counts = self.columns[column.name]
                counts.present |= column.name in present
                if column.name not in respelt:
                    self._count(counts.histogram, np.full(len(frame), GAP), weights)
                    continue
                with self._noting_fault(column.name):
                    states = column.encode(respelt[column.name], "missing")
                    data[:, self.model.structure.index(column.name)] = states
                    self._count_column(column, respelt[column.name], states, weights)
            if self.bins and len(frame) and self.are_readable:
                self._count_scores(data, weights)
        self.rows += len(frame)
        self.has_cases |= bool(weights.any())

    @property
    def are_readable(self) -> bool:
        """Whether the model would score these rows, which it refuses to do if it cannot read a cell."""
        return not any(counts.fault for counts in self.columns.values())

    def _respelt(self, frame: pd.DataFrame, present: dict[str, pd.Series]) -> dict[str, pd.Series]:
        """The `present` columns as training would spell them, without any that cannot be read."""
        with suppress(TableError):
            return find_columns(as_trained(frame, self.known), present)
        # One at a time is slower, but finds every column at fault and keeps the others.
        respelt = {}
        for name, cells in present.items():
            with self._noting_fault(name):
                known = self.known._replace(states={name: self.known.states[name]})
                respelt[name] = as_trained(frame[[cells.name]], known).iloc[:, 0]
        return respelt

    @contextmanager
    def _noting_fault(self, name: str) -> Iterator[None]:
        """Turns an error about a column's cells into its `fault`. The first one is kept."""
        try:
            yield
        except TableError as error:
            place = f" (counting rows after the first {self.rows:,})" if self.rows else ""
            self.columns[name].fault = self.columns[name].fault or str(error).rstrip(".") + place

    def _count_column(self, column: Column, cells: pd.Series, states: np.ndarray, weights: ByRow) -> None:
        """A blank is counted as a gap, even if it is evidence and so has a state."""
        counts = self.columns[column.name]
        if column.cuts is None:
            places = np.select([distinct(cells)[0] < 0, states < 0], [GAP, UNSEEN], states)
        else:
            numbers = column.numbers(cells)
            places = _places_of_numbers(column, numbers, states)
            if heap := self.heaps.get(column.name):
                is_in_bin = states == np.searchsorted(column.cuts, heap.value)
                is_elsewhere = ~are_at(numbers[is_in_bin], heap.value)
                self._count(counts.heap, is_elsewhere.astype(int), weights[is_in_bin])
        self._count(counts.histogram, places, weights)
        _count_unseen(counts, cells, np.where(places == UNSEEN, weights, 0))

    def _count_scores(self, data: Data, weights: ByRow) -> None:
        log_odds = rounded_log_odds(self.model.proba(data))
        is_scored = ~np.isnan(log_odds[:, 0])
        for bins, histogram in zip(self.bins, self.scores, strict=True):
            places = np.searchsorted(bins.cuts, log_odds[is_scored, bins.position])
            self._count(histogram, places, weights[is_scored])

    def _count(self, histogram: Histogram, places: np.ndarray, weights: ByRow) -> None:
        size = len(histogram.cases)
        histogram.cases[:] += np.bincount(places % size, weights, size)
        histogram.squares[:] += np.bincount(places % size, weights**2 if self.sampling else weights, size)


def _places_of_numbers(column: Column, numbers: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Each number's bin: its state, or one of those that follow the states."""
    places = np.where(np.isnan(numbers), GAP, states)
    if has_few_values(column):
        return np.where(are_strays(column, numbers), UNSEEN, places)
    lowest, highest = column.seen or (-np.inf, np.inf)
    # Training left infinities out of its range, and counted those without a state of their own in the end bins.
    is_measured = are_measured(column, numbers)
    is_below = is_measured & (numbers < lowest) & ~are_at(numbers, lowest)
    is_above = is_measured & (numbers > highest) & ~are_at(numbers, highest)
    return np.select([is_below, is_above], [BELOW, ABOVE], places)


def _count_unseen(counts: NewColumn, cells: pd.Series, weights: ByRow) -> None:
    """Adds up the `weights` of each value. Those of the values that training saw are 0."""
    is_unseen = weights > 0
    if not is_unseen.any():
        return
    codes, values = distinct(cells[is_unseen])
    for value, cases in zip(values, np.bincount(codes, weights[is_unseen]).tolist(), strict=True):
        counts.unseen[f"{value:.15g}" if isinstance(value, float) else str(value)] += cases
    counts.unseen = Counter(dict(counts.unseen.most_common(KEPT_VALUES)))
