"""Cut points for numeric columns. They never look at the target."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

TAIL_SHARES = (0.025, 0.01, 0.005, 0.0025, 0.001, 0.0005, 0.00025, 0.0001)
TAIL_ROWS = 6
"""A bin in a tail has at least this many rows."""
CODE_ROWS = 5
"""A special code is repeated at least so often."""
CODE_GAP = 10
"""A special code lies this many times further from the nearest value than the values there do from one another."""
SPACED_VALUES = 6
"""That spacing is measured over so many of the nearest values."""


def default_bins(rows: int) -> int:
    """Five bins for most tables, more past 1,300 rows and fewer below 25."""
    return max(2, min(12, math.isqrt(rows), max(5, round(rows ** (1 / 3) / 2))))


def fine_bins(rows: int) -> int:
    """For a model that keeps the effects of neighbouring bins alike, and so loses little by having many."""
    return max(2, min(20, math.isqrt(rows)))


def special_codes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the sorted distinct `values` are codes, such as -999: repeated, and far beyond the rest."""
    special = np.zeros(len(values), bool)
    for inward in (np.arange(len(values)), np.arange(len(values))[::-1]):
        inward = inward[~special[inward]]
        for codes in range(1, min(5, len(inward) - 1)):
            if counts[inward[codes - 1]] < CODE_ROWS:
                break
            rest = values[inward[codes:]] / 2  # halved, so that no difference overflows
            gap = abs(rest[0] - values[inward[codes - 1]] / 2)
            near = rest[:SPACED_VALUES]
            # A few values do not show how they are spaced, so a code must then be far beyond their whole range.
            spacing = np.ptp(rest) if len(rest) < SPACED_VALUES else abs(near[-1] - near[0]) / (len(near) - 1)
            bulk = np.ptp(np.quantile(rest, [0.1, 0.9]))
            if gap / CODE_GAP > spacing and gap > bulk / 2 and len(rest) > codes:
                special[inward[:codes]] = True
    return special


def with_tails(values: np.ndarray, counts: np.ndarray, cuts: Sequence[float]) -> list[float]:
    """`cuts`, and further ones that split each end bin at the `TAIL_SHARES` of the rows, while it has enough."""
    if not cuts:
        return []
    below = np.cumsum(counts)[:-1]
    low, high = np.searchsorted(values, [cuts[0], cuts[-1]], side="right") - 1
    added = []
    for after, beyond in (
        (np.arange(low), below[:low]),
        (np.arange(high + 1, len(below)), counts.sum() - below[high + 1 :]),
    ):
        remaining = beyond.max(initial=0) + TAIL_ROWS
        for share in TAIL_SHARES:
            able = np.flatnonzero(
                (beyond >= TAIL_ROWS) & (beyond <= min(remaining - TAIL_ROWS, 1.5 * share * counts.sum()))
            )
            if len(able):
                best = able[np.abs(beyond[able] - share * counts.sum()).argmin()]
                added.append(_between(float(values[after[best]]), float(values[after[best] + 1])))
                remaining = beyond[best]
    return sorted([*cuts, *added])


def equal_frequency(values: np.ndarray, counts: np.ndarray, bins: int) -> list[float]:
    """Cuts that share the rows of sorted distinct `values` as evenly as ties allow.

    A value that fills a bin alone, such as the zeros among amounts, uses up only that one bin.
    """
    if len(values) <= bins:
        after = np.arange(len(values) - 1)
    else:
        largest = np.sort(counts)[::-1][:bins]
        share = ((counts.sum() - np.cumsum(largest) + largest) / np.arange(bins, 0, -1)).min()
        weights = np.minimum(counts, share)
        centres = np.cumsum(weights) - weights / 2
        after = np.flatnonzero(np.diff(np.floor(centres / share)))
    return [_between(float(values[i]), float(values[i + 1])) for i in after]


def _between(low: float, high: float) -> float:
    """A short decimal near the middle of a gap, so that rounding moves no value across it."""
    middle = low / 2 + high / 2
    for digits in range(17):
        cut = float(f"{middle:.{digits}e}")
        if abs(cut - middle) <= high / 4 - low / 4 and cut < high:
            return cut
    return low


def _plainly(cut: float) -> str:
    return repr(float(cut)).removesuffix(".0")


def labels(cuts: Sequence[float], spelt: Callable[[float], str] = _plainly) -> tuple[str, ...]:
    """The bins' names. Each bin includes its upper end."""
    ends = [spelt(cut) for cut in cuts]
    inner = [f"({low}, {high}]" for low, high in itertools.pairwise(ends)]
    return (f"<= {ends[0]}", *inner, f"> {ends[-1]}") if ends else ("any",)
