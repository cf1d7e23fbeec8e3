"""This module chooses cut points for numeric columns, without looking at the target.

A column is given as its sorted distinct `values`, and the `counts` of rows that have each.
"""

import itertools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float

PerValue = Float[np.ndarray, "values"]
"""An array with an entry for each of a column's distinct values."""

TAIL_SHARES = (0.025, 0.01, 0.005, 0.0025, 0.001, 0.0005, 0.00025, 0.0001)
"""Each end bin is split at these shares of the rows, so that rare extreme values get bins of their own."""
TAIL_ROWS = 6
"""A bin in a tail has at least this many rows, so that its effect does not rest on one or two."""
CODE_ROWS = 5
"""A special code, such as -999, occurs at least this often. A rarer value may be a mere outlier."""
CODE_GAP = 10
"""A special code lies this many times further from the nearest value than the values there do from each other."""
SPACED_VALUES = 6
"""That spacing is averaged over this many of the nearest values, so that no single gap decides it."""
CODE_STANDS_OUT = 3
"""A number that looks like a code is one if it is this many times as far off, or as frequent, as the values nearby."""
MOST_CODES = 4
"""Each end of a column may have this many special codes."""
_NINES = re.compile(r"9+[6-9]|[89]")
"""Matches the usual codes at the top of a scale, such as 9, 98, 99 and 997."""


def default_bins(rows: int) -> int:
    """Returns a counted model's number of bins: five for most tables, more past 1,300 rows, and fewer below 25."""
    return max(2, min(12, math.isqrt(rows), max(5, round(rows ** (1 / 3) / 2))))


def fine_bins(rows: int) -> int:
    """Returns a tuned model's number of bins. It keeps neighbouring bins alike, so it loses little by having many."""
    return max(2, min(20, math.isqrt(rows)))


def special_codes(values: PerValue, counts: PerValue) -> Bool[np.ndarray, "values"]:
    """Marks the values that are codes, such as -999 or -1, because they are repeated and stand apart from the rest."""
    special = np.zeros(len(values), bool)
    ascending = np.arange(len(values))
    for inward in (ascending, ascending[::-1]):
        inward = inward[~special[inward]]
        for code_count in range(1, min(MOST_CODES + 1, len(inward) - 1)):
            tried, rest = inward[:code_count], inward[code_count:]
            if counts[tried[-1]] < CODE_ROWS:
                break
            if len(rest) > code_count and _stand_apart(values[tried], counts[tried], values[rest], counts[rest]):
                special[tried] = True
    return special


def _stand_apart(codes: PerValue, code_counts: PerValue, rest: PerValue, rest_counts: PerValue) -> bool:
    """Says whether the outermost values are off the scale of the `rest`. Both run inward from the end of the column."""
    halves = rest / 2  # Values are halved, so that no difference overflows.
    gap = abs(halves[0] - codes[-1] / 2)
    near = halves[:SPACED_VALUES]
    spacing = abs(near[-1] - near[0]) / (len(near) - 1)
    # A few values do not show how they are spaced, so any other number must then be far beyond their whole range.
    far_spacing = np.ptp(halves) if len(rest) < SPACED_VALUES else spacing
    if gap / CODE_GAP > far_spacing and gap > np.ptp(np.quantile(halves, [0.1, 0.9])) / 2:
        return True
    # Nearer to the scale, only the numbers that people use as codes count.
    is_detached = gap / CODE_STANDS_OUT > spacing
    if (codes < 0).all() and (rest >= 0).all() and not (codes % 1).any():
        skips_zero = rest[0] > 0 and gap > spacing
        is_heap = code_counts.max() > CODE_STANDS_OUT * np.median(rest_counts[:SPACED_VALUES])
        return bool(is_detached or skips_zero or (is_heap and len(rest) >= SPACED_VALUES))
    return bool(is_detached and codes[-1] > rest[0] and all(_NINES.fullmatch(_plainly(code)) for code in codes))


def with_tails(values: PerValue, counts: PerValue, cuts: Sequence[float]) -> list[float]:
    """Adds cuts that split each end bin at the `TAIL_SHARES` of the rows, for as long as it has enough rows."""
    if not cuts:
        return []
    total = counts.sum()
    # Gap i lies between values i and i + 1. A tail is described by its gaps, the number of rows beyond each gap, and
    # the number of rows in its end bin.
    rows_below = np.cumsum(counts)[:-1]
    first_gap, last_gap = np.searchsorted(values, [cuts[0], cuts[-1]], side="right") - 1
    lower_tail = np.arange(first_gap), rows_below[:first_gap], counts[: first_gap + 1].sum()
    upper_tail = (
        np.arange(last_gap + 1, len(rows_below)),
        total - rows_below[last_gap + 1 :],
        counts[last_gap + 1 :].sum(),
    )
    added = []
    for gaps, rows_beyond, end_bin_rows in (lower_tail, upper_tail):
        for share in TAIL_SHARES:
            most_rows = min(end_bin_rows - TAIL_ROWS, 1.5 * share * total)  # Ties may overshoot the share by half.
            allowed = np.flatnonzero((rows_beyond >= TAIL_ROWS) & (rows_beyond <= most_rows))
            if len(allowed):
                best = allowed[np.abs(rows_beyond[allowed] - share * total).argmin()]
                added.append(_between(float(values[gaps[best]]), float(values[gaps[best] + 1])))
                end_bin_rows = rows_beyond[best]
    return sorted([*cuts, *added])


def supported_bins(counts: PerValue, bins: int) -> int:
    """Returns `bins`, or fewer if common values take so many rows that the remaining bins would be too small.

    If there are no more values than bins, each value keeps its own bin, provided that the rows can fill half that many.
    """
    least_rows = min(TAIL_ROWS, counts.sum() / bins)
    supported = max(2, int(np.minimum(counts / least_rows, 1).sum() + 1e-6))
    return bins if len(counts) <= min(bins, 2 * supported) else min(bins, supported)


def equal_frequency(values: PerValue, counts: PerValue, bins: int) -> list[float]:
    """Returns cuts that share the rows among the bins as evenly as ties allow.

    A value that fills a bin alone, such as the zeros among amounts, uses up only that one bin.
    """
    gaps = np.arange(len(values) - 1)
    if len(values) > bins:
        # Entry k of `rows_left` counts the rows for the other bins, once the k commonest values have a bin each.
        largest = np.sort(counts)[::-1][:bins]
        rows_left = counts.sum() - np.cumsum(largest) + largest
        rows_per_bin = (rows_left / np.arange(bins, 0, -1)).min()
        # Each value goes to the bin that holds the middle of its rows.
        capped = np.minimum(counts, rows_per_bin)
        centres = np.cumsum(capped) - capped / 2
        gaps = np.flatnonzero(np.diff(np.floor(centres / rows_per_bin)))
    return [_between(float(values[gap]), float(values[gap + 1])) for gap in gaps]


def _between(low: float, high: float) -> float:
    """Returns the shortest decimal in the middle half of a gap, so that rounding moves no value across it."""
    middle = low / 2 + high / 2
    for digits in range(17):  # Seventeen significant digits identify any float64.
        cut = float(f"{middle:.{digits}e}")
        if abs(cut - middle) <= high / 4 - low / 4 and cut < high:
            return cut
    return low


def _plainly(cut: float) -> str:
    """Spells a cut point in full, without the ".0" of a whole number."""
    return repr(float(cut)).removesuffix(".0")


def labels(cuts: Sequence[float], spelt: Callable[[float], str] = _plainly) -> tuple[str, ...]:
    """Names the bins, each of which includes its upper end. `spelt` turns a cut point into text."""
    ends = [spelt(cut) for cut in cuts]
    inner = [f"({low}, {high}]" for low, high in itertools.pairwise(ends)]
    return (f"<= {ends[0]}", *inner, f"> {ends[-1]}") if ends else ("any",)


def own_labels(values: PerValue, cuts: Sequence[float]) -> tuple[str, ...]:
    """Names bins that hold one of the `values` each by those values, as far as seven digits tell them apart."""
    rounded = [float(f"{value:.7g}") for value in values]  # Further digits may be only a float32's rounding.
    are_in_their_bins = np.searchsorted(cuts, rounded).tolist() == list(range(len(values)))
    return tuple(map(_plainly, rounded if are_in_their_bins else values))
