"""This module decides a column's states from its training values."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.columns import binning, dates, identifiers
from jaxbn.columns.column import FEW_VALUES, Column, not_a_number
from jaxbn.errors import JaxbnError, listing, notify
from jaxbn.model.values import commonest_spellings, distinct, read_numbers, storable

_LEADING_ZERO = re.compile(r"0\d+")
"""Matches digits that start with a zero. Postcodes and product codes are written so, and amounts seldom are."""


def categories(name: str, values: pd.Series) -> Column:
    """Makes a column with a state for each declared category, or else for each value that occurs."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        declared = distinct(pd.Series(values.cat.categories))[1]
        return Column(name, tuple(dict.fromkeys(map(storable, declared))))
    states = set(map(storable, distinct(values)[1]))
    return Column(name, tuple(sorted(states, key=lambda state: (isinstance(state, str), state))))


def with_cuts(name: str, values: pd.Series, cuts: Any, states: Sequence[Any] | None = None) -> Column:
    """Makes a column with bins at the user's cut points. The bins are named by `states`, if those are given."""
    is_flat = pd.api.types.is_list_like(cuts) and np.ndim(cuts) == 1
    given = pd.Series(cuts if is_flat else np.ravel(np.array(cuts, object)))
    dated = dates.are_dates(given.tolist())
    points = dates.read_days(name, given) if dated else pd.to_numeric(given, errors="coerce").to_numpy(float)
    if not len(points) or not np.isfinite(points).all() or (np.diff(points) <= 0).any():
        raise JaxbnError(f"The cut points of {name!r} must be finite numbers or dates, in rising order, not {cuts!r}.")
    ends = tuple(points.tolist())
    labels = binning.labels(ends, dates.spelt) if dated else binning.labels(ends)
    day_first = dates.day_comes_first(values) if dated else None
    column = Column(name, tuple(states or labels), cuts=ends, dated=dated, day_first=day_first)
    return replace(column, seen=_finite_range(column.numbers(values)))


def infer(
    name: str, values: pd.Series, weights: Float[np.ndarray, "rows"], bins: int | None, tuned: bool, find_ids: bool
) -> Column | None:
    """Makes a column of categories or of bins, according to what the values hold.

    Returns None for contact details, and with `find_ids` also for an identifier. Without `bins`, their number depends
    on the number of rows. A `tuned` model shrinks its effects, so it can afford finer bins and more categories than a
    counted one.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        column = categories(name, values)
        is_private = identifiers.are_contact_details(name, column.states)
        return None if is_private or (find_ids and identifiers.not_categories(column.states)) else column

    # In a column of numeric type, a few cells are enough to see whether they are telephone numbers.
    is_numeric = values.dtype.kind in "iuf" and np.isfinite(values).any()
    codes, found = distinct(values.nlargest(100) if is_numeric else values)
    numbers, is_word = read_numbers(values)
    levels, level_counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    has_stray_words = is_word.any() and _mostly_numbers(level_counts, codes[is_word])
    # An email address among numbers is a stray word like any other.
    suspects = [cell for cell in found if not identifiers.is_email(cell)] if has_stray_words else found
    if identifiers.are_contact_details(name, suspects):
        return None

    present = ~np.isnan(numbers)
    is_numeric_id = find_ids and identifiers.numbers_are_identifier(name, numbers[present], values.index[present])
    has_leading_zeros = any(isinstance(cell, str) and _LEADING_ZERO.fullmatch(cell) for cell in found)
    are_codes = has_leading_zeros and (levels == np.round(levels)).all()
    if len(levels) and not is_word.any() and not are_codes:
        return None if is_numeric_id else _binned(name, numbers, weights, bins, tuned)

    # What remains are words or codes, which become categories.
    if has_stray_words and not are_codes and not is_numeric_id:
        raise not_a_number(name, values, is_word, ", or call the column categorical")
    rows = max(int((codes >= 0).sum()), round(weights[codes >= 0].sum()))
    too_varied = identifiers.text_is_identifier(name, len(found), rows, tuned) or identifiers.not_categories(found)
    if (find_ids and too_varied) or any(map(identifiers.is_email, found)):
        return None
    if are_codes and len(found) > FEW_VALUES:
        notify(f"Column {name!r} has leading zeros, so it is read as codes; if it holds amounts, give cut points.")
    return _merged_spellings(name, values, codes, found)


def _binned(
    name: str, numbers: Float[np.ndarray, "rows"], weights: Float[np.ndarray, "rows"], bins: int | None, tuned: bool
) -> Column:
    """Makes equal-frequency bins. A tuned model also gets finer bins in the tails, and states for special codes."""
    finite = np.isfinite(numbers)
    levels, level_of_row = np.unique(numbers[finite], return_inverse=True)
    counts = np.bincount(level_of_row, weights[finite])
    default_bins = binning.default_bins(round(weights[~np.isnan(numbers)].sum()))
    codes = []
    if tuned:
        default_bins = binning.fine_bins(round(counts.sum()))
        special = binning.special_codes(levels, counts)
        codes = np.union1d(levels[special], numbers[np.isinf(numbers)]).tolist()
        levels = levels[~special]
        counts = counts[~special]

    are_integers = (levels == np.round(levels)).all()
    most_bins = bins or (len(levels) if are_integers and len(levels) <= FEW_VALUES else default_bins)
    cuts = binning.equal_frequency(levels, counts, most_bins)
    if tuned and not bins:
        cuts = binning.with_tails(levels, counts, cuts)
    names: Iterable[Any] = binning.labels(cuts)
    if len(levels) <= most_bins and are_integers:
        names = map(int, levels)
    elif len(levels) <= most_bins and counts.sum() >= 2 * len(levels):  # Values that do not repeat are measurements.
        names = binning.own_labels(levels, cuts)
    states = (*names, *map(storable, codes))
    return Column(name, states, cuts=tuple(cuts), seen=_finite_range(levels), codes=tuple(codes))


def _finite_range(numbers: Float[np.ndarray, "numbers"]) -> tuple[float, float] | None:
    finite = numbers[np.isfinite(numbers)]
    return (float(finite.min()), float(finite.max())) if len(finite) else None


def _merged_spellings(name: str, values: pd.Series, codes: Int[np.ndarray, "rows"], cells: list[Any]) -> Column:
    """Makes categories with only the commonest spelling of each. Encoding matches the other spellings to it."""
    dropped = set()
    for kept, others in commonest_spellings(codes, cells).items():
        dropped.update(others)
        notify(f"In column {name!r}, {listing(others)} is read as {kept!r}; call it categorical to keep them apart.")
    return Column(name, tuple(state for state in categories(name, values).states if state not in dropped))


def _mostly_numbers(level_counts: Int[np.ndarray, "levels"], word_codes: Int[np.ndarray, "word_rows"]) -> bool:
    """Says whether a column's words are strays among numbers, and not categories as in "2", "3", "4", "5more".

    `level_counts` has the rows of each distinct number, and `word_codes` says which word each other row holds.
    """
    if len(level_counts) > FEW_VALUES:
        # The words are strays if they fill at most a fifth of the rows, or there are ten numbers to each word.
        return len(word_codes) <= level_counts.sum() / 4 or len(np.unique(word_codes)) <= len(level_counts) / 10
    return len(level_counts) > 2 and len(word_codes) == 1
