"""Finds the slices of a table, each defined by one column, in which predictions and outcomes disagree."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy.special import expit, log_expit, logit

from jaxbn.core.model.shapes import ByRow
from jaxbn.evaluation import calibration
from jaxbn.evaluation.outcomes import Outcomes
from jaxbn.tables.columns import dates
from jaxbn.tables.columns.column import FEW_VALUES, Column

RowPositions = Int[np.ndarray, " chosen"]

MISSING = "(missing)"
"""This names the rows that have no value in a column."""
FEWEST_ROWS = 20
"""A smaller slice is not tested. It could show little, and would raise the bar for all others."""
TAILS = (0.01, 0.025, 0.1)
"""These shares of the rows at each end of a numeric column are slices, since a model's end bins can hide them."""
RANGES = 5
"""A numeric column is also cut into this many ranges of equal size."""
SMALLEST_GAP = 0.05
"""A slice is listed only if its rate is this far from its mean prediction, or it passes `SMALLEST_RATIO`."""
SMALLEST_RATIO = 1.5
"""The odds ratio between rate and prediction that is also enough, so that a miss can count for a rare class.

With many rows, misses below both limits are real but of no practical size.
"""


def disagreeing_slices(X: pd.DataFrame, columns: Sequence[Column], outcomes: Outcomes) -> pd.DataFrame:
    """The slices that disagree by more than chance allows among all that were tried.

    Of the slices of one column that overlap, only the strongest is kept.
    """
    names = ["column", "slice", "rows", "predicted", "rate", "rate_low", "rate_high", "z", "specific"]
    if not len(X):
        return pd.DataFrame(columns=names).astype({"specific": bool})
    intercept = calibration.shift(outcomes, outcomes.rate)
    recalibrated = outcomes._replace(predicted=expit(outcomes.log_odds + intercept))
    tested = {
        column.name: [(_z(outcomes.among(rows)), label, rows) for label, rows in _slices(column, X[column.name])]
        for column in columns
    }
    n_tests = sum(map(len, tested.values()))
    critical_value = outcomes.critical_value(max(1, n_tests))
    lines = []
    for name, tests in tested.items():
        listed = np.zeros(len(X), bool)
        for z, label, rows in sorted(tests, key=lambda test: -abs(test[0])):
            if abs(z) > critical_value and not listed[rows].any():
                listed[rows] = True
                line = {"column": name, "slice": label, "rows": len(rows), "z": z}
                line["specific"] = _z(recalibrated.among(rows)) * np.sign(z) > critical_value
                lines.append(line | outcomes.among(rows).against_rate(n_lines=1))
    table = pd.DataFrame(lines, columns=names).astype({"z": float, "specific": bool})
    return table.sort_values(["specific", "z"], key=abs, ascending=False, ignore_index=True)


def _z(outcomes: Outcomes) -> float:
    """How many standard errors the outcomes are above the predictions, or 0 if the miss is of no practical size.

    It is the signed root of the likelihood ratio for a shift of the log-odds, corrected for weights and groups (Rao and
    Scott, 1984). That stays close to normal where few events are expected, as observed minus expected does not.
    """
    rate = outcomes.rate
    predicted = outcomes.mean_prediction
    gap = rate - predicted
    if not gap or (abs(gap) < SMALLEST_GAP and abs(logit(rate) - logit(predicted)) < np.log(SMALLEST_RATIO)):
        return 0.0
    log_odds = outcomes.log_odds
    dispersion = outcomes.dispersion(expit(log_odds + calibration.shift(outcomes, rate)))
    effective_rows = outcomes.weights.sum() / dispersion
    # This is a continuity correction of half an event. Without it, a slice with no event would be listed too often.
    rate -= np.sign(gap) * min(abs(gap), 0.5 / effective_rows)
    shift = calibration.shift(outcomes, rate)
    normaliser = np.average(log_expit(-log_odds) - log_expit(-log_odds - shift), weights=outcomes.weights)
    deviance = 2 * effective_rows * (shift * rate - normaliser)
    return float(np.sign(gap) * np.sqrt(max(0, deviance)))


def _slices(column: Column, values: pd.Series) -> Iterator[tuple[str, RowPositions]]:
    """The label and the rows of each of a column's slices that is large enough to test, and is not the whole table."""
    if column.cuts is None:
        found = [(str(level), rows) for level, rows in values.groupby(values, observed=True).indices.items()]
    else:
        found = list(_numeric_slices(column, column.numbers(values)))
    found.append((MISSING, np.flatnonzero(values.isna())))
    return ((label, rows) for label, rows in found if FEWEST_ROWS <= len(rows) < len(values))


def _numeric_slices(column: Column, numbers: ByRow) -> Iterator[tuple[str, RowPositions]]:
    """Each special code, and then each value if there are few, or else the tails and the ranges."""
    ordinary = ~np.isnan(numbers) & ~np.isin(numbers, column.codes)
    values = np.unique(numbers[ordinary])
    ends = {(code, code) for code in column.codes}
    if len(values) <= FEW_VALUES:
        ends |= {(value, value) for value in values}
    else:
        ordered = np.sort(numbers[ordinary])
        sizes = np.ceil(np.multiply(TAILS, len(ordered))).astype(int)
        # A tail takes in its ties, unless they are most of it, as the zeros of an amount can be.
        for size in sizes:
            low, high = np.searchsorted(values, ordered[[size - 1, -size]])
            if low > 0 and (ordered <= values[low]).sum() > 2 * size:
                low -= 1
            if high < len(values) - 1 and (ordered >= values[high]).sum() > 2 * size:
                high += 1
            ends |= {(values[0], values[low]), (values[high], values[-1])}
        ends |= set(ranges(ordered))
    for low, high in sorted(ends):
        rows = (low <= numbers) & (numbers <= high) & (ordinary | (low == high))
        yield range_label(low, high, column.dated), np.flatnonzero(rows)


def ranges(numbers: ByRow) -> list[tuple[float, float]]:
    """The least and the greatest number in each of up to `RANGES` parts of about equal size. Ties stay together."""
    values = np.unique(numbers)
    cuts = np.quantile(numbers, np.arange(1, RANGES + 1) / RANGES, method="inverted_cdf")
    starts = np.unique([0, *np.searchsorted(values, cuts, side="right")])
    return [(values[start], values[stop - 1]) for start, stop in pairwise(starts)]


def range_label(low: float, high: float, dated: bool) -> str:
    """Names the numbers or dates from `low` to `high`, both included."""
    first, last = (dates.spelt(end) if dated else f"{end:.7g}" for end in (low, high))
    return first if low == high else f"{first} to {last}"
