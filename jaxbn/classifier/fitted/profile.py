"""What a model keeps of its training rows, so that new rows can be compared with them: counts, and no row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.classifier.fitted.heaps import Heap
from jaxbn.classifier.fitted.model import Model
from jaxbn.core.model.shapes import ByRow, Data
from jaxbn.core.model.values import find_columns, match
from jaxbn.core.model.weights import row_weights
from jaxbn.tables.columns.column import Column


class StateCounts(NamedTuple):
    """The training cases in each state of a column, or in each bin of a score."""

    cases: Float[np.ndarray, "classes_and_1 states_and_1"]
    """By the target's states. The last row has the cases whose class is not kept, and the last column the gaps."""
    squares: Float[np.ndarray, "states_and_1"] | None = None
    """Under sampling weights, the sum of each state's squared weights, which its variance follows."""

    @classmethod
    def of(
        cls,
        labels: Int[np.ndarray, "rows"],
        states: Int[np.ndarray, "rows"],
        shape: tuple[int, int],
        weights: ByRow | None,
        sampling: bool,
    ) -> "StateCounts":
        """Counts rows, given the `shape` as the numbers of classes and states. A label or state may be -1."""
        height, width = np.add(shape, 1)
        places = states.astype(int) % width
        cases = np.bincount(labels.astype(int) % height * width + places, weights, height * width).astype(float)
        if weights is None or not sampling:
            return cls(cases.reshape(height, width))
        # Two digits serve a variance, and are too few to work out the weights of single rows from.
        squares = [float(f"{total:.1e}") for total in np.bincount(places, weights**2, width)]
        return cls(cases.reshape(height, width), np.array(squares))


class ScoreBins(NamedTuple):
    """The histogram of one class's log-odds over the training rows."""

    position: int
    """The class's position in `classes`."""
    cuts: tuple[float, ...]
    fitted: StateCounts
    """From the scores that the model gives its own training rows, which are optimistic."""
    held_out: StateCounts
    """From each row's score had it been left out of the fit."""


class ScoreRows(NamedTuple):
    """Some training rows, from which the `ScoreBins` are made when they are first needed. They are never saved."""

    data: Data
    weights: ByRow | None
    sampling: bool
    start: Model | None
    """The fit from which the model was tuned further, if it was. Rows are left out of that fit."""
    left_out: Float[np.ndarray, "rows states"] | None
    """Each row's scores had it been left out, by the target's states. A row that was never in the fit has NaN.
    Counted tables need none."""


@dataclass(frozen=True, eq=False)
class Profile:
    """The training rows in aggregate."""

    columns: Mapping[str, StateCounts]
    scores: tuple[ScoreBins, ...] | ScoreRows
    """The histograms of the scores. There are none if the tables changed after the rows were gone."""
    heaps: Mapping[str, Heap] = field(default_factory=dict)
    strays: Mapping[str, float] = field(default_factory=dict)
    """For a column with a state for each of a few whole numbers, the cases in later batches that had another number.
    They are not among its counts."""
    incomplete: float | None = None
    """The cases that have a gap in any column, where a blank with a state is no gap. A file of format 3 lacks this."""

    def emptied(self) -> "Profile":
        """The profile before any row is counted."""
        return Profile({name: StateCounts(0 * counts.cases) for name, counts in self.columns.items()}, (), incomplete=0)

    def with_batch(self, old: Model, new: Model, frame: pd.DataFrame, data: Data, weights: ByRow | None) -> "Profile":
        """The profile after a batch, which may have given the `old` model further states and classes.

        The `frame` has the cells of the rows in `data`. The batch changes every score, and may change the heaps, so
        both are dropped.
        """
        cases = row_weights(weights, len(data))
        columns = column_counts(new, data, cases, sampling=False)
        strays = dict(self.strays)
        few_valued = {column.name: column for column in new.columns if has_few_values(column)}
        for name, values in find_columns(frame, few_valued).items():
            is_stray = are_strays(few_valued[name], few_valued[name].numbers(values))
            if is_stray.any():
                strays[name] = strays.get(name, 0) + float(cases @ is_stray)
                columns[name] = _counts_of(new, few_valued[name], data, cases * ~is_stray, sampling=False)
        classes = [*match(old.structure.states[old.target], new.structure.states[new.target]), -1]
        for name, counts in self.columns.items():
            states = [*match(old.structure.states[name], new.structure.states[name]), -1]
            columns[name].cases[np.ix_(classes, states)] += counts.cases
        incomplete = None if self.incomplete is None else self.incomplete + incomplete_cases(new, data, cases)
        return Profile(columns, (), strays=strays, incomplete=incomplete)


def incomplete_cases(model: Model, data: Data, weights: ByRow | None) -> float:
    """The `Profile.incomplete` of these rows."""
    has_gap = ~model.complete(data)
    return float(has_gap.sum() if weights is None else weights @ has_gap)


def column_counts(model: Model, data: Data, weights: ByRow | None, sampling: bool) -> dict[str, StateCounts]:
    """The `Profile.columns` of these rows."""
    return {column.name: _counts_of(model, column, data, weights, sampling) for column in model.columns}


def _counts_of(model: Model, column: Column, data: Data, weights: ByRow | None, sampling: bool) -> StateCounts:
    """A tuned model's file has no column's counts by class, so its profile has none either."""
    labels = np.full(len(data), -1) if model.is_tuned else data[:, model.structure.index(model.target)]
    states = data[:, model.structure.index(column.name)]
    return StateCounts.of(labels, states, (len(model.classes), len(column.states)), weights, sampling)


def has_few_values(column: Column) -> bool:
    """Says whether the column is one of numbers that has a state for each of them."""
    return column.cuts is not None and column.has_a_state_for_each_value()


def are_strays(column: Column, numbers: Float[np.ndarray, "rows"]) -> np.ndarray:
    """Marks the numbers that are none of the states of a column with few values."""
    return ~np.isin(numbers, [*column.ordinary, *column.codes]) & ~np.isnan(numbers)
