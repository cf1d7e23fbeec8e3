"""This module decides a column's states from its training values."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.frames import LARGEST_EXACT
from jaxbn.core.model.precision import as_written, snapped
from jaxbn.core.model.values import commonest_spellings, distinct, loose_key, match, read_numbers, recode, storable
from jaxbn.errors import JaxbnError, listing, notify
from jaxbn.tables.columns import binning, dates, identifiers
from jaxbn.tables.columns.account import Account
from jaxbn.tables.columns.column import FEW_VALUES, Column, not_a_number
from jaxbn.tables.columns.numerals import listed_options

_LEADING_ZERO = re.compile(r"0\d+")
"""Matches digits that start with a zero. Postcodes and product codes are written so, and amounts seldom are."""
FEWEST_PEOPLE = 5
"""A category is named only if this many different people have it. A rarer one could be somebody's name or words."""
COMMON_SHARE = 0.05
"""In a small table this share of the people is enough, if that is at least two."""
TOY_ROWS = 10
"""A table with fewer rows is a worked example, of which pooling would leave nothing."""
LONGEST_SCALE = 30
"""Ordered categories are a scale that the user wrote out, and are all kept, if there are at most this many."""


class ColumnRequest(NamedTuple):
    """What the settings ask of one column."""

    bins: int | None
    """The most bins. Without it, their number depends on the number of cases."""
    tuned: bool
    """A tuned model shrinks its effects, so it can afford finer bins and more categories than a counted one."""
    codes: Sequence[float] | None = None
    """The special codes that the user declared. Without them, a tuned model finds its own."""
    single: bool = False
    """Whether the column's numbers are in single precision."""


def categories(name: str, values: pd.Series) -> Column:
    """Makes a column with a state for each of `all_categories`."""
    return Column(name, all_categories(values))


def all_categories(values: pd.Series) -> tuple[Any, ...]:
    """Each declared category, or else each value that occurs."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        declared = distinct(pd.Series(values.cat.categories))[1]
        return tuple(dict.fromkeys(map(storable, declared)))
    states = set(map(storable, distinct(values)[1]))
    return tuple(sorted(states, key=lambda state: (isinstance(state, str), state)))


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


def with_codes(column: Column, values: pd.Series, account: Account, wanted: ColumnRequest) -> Column:
    """Gives a column that has the user's cut points a further state for each special code."""
    if column.dated and wanted.codes:
        raise JaxbnError(f"Column {column.name!r} holds dates, so it cannot have special codes, which are numbers.")
    if column.dated:
        return column
    levels, _, codes = _scale_and_codes(column.numbers(values), account.cases, wanted)
    return replace(column, states=(*column.states, *map(storable, codes)), seen=_finite_range(levels), codes=codes)


def infer(name: str, values: pd.Series, account: Account, wanted: ColumnRequest, find_ids: bool) -> Column | None:
    """Makes a column of categories or of bins, according to what the values hold.

    Returns None for contact details, and with `find_ids` also for an identifier.
    """
    if wanted.codes:
        numbers, is_word = read_numbers(values)
        if is_word.any():
            raise JaxbnError(
                f"Column {name!r} holds text, such as {values[is_word].iloc[0]!r}, so it cannot have special codes, "
                "which are numbers; each of its categories has a state already."
            )
        return _binned(name, numbers, account.cases, wanted)
    if isinstance(values.dtype, pd.CategoricalDtype):
        declared = all_categories(values)
        if identifiers.are_contact_details(name, declared):
            return None
        if values.cat.ordered and len(declared) <= LONGEST_SCALE:
            return Column(name, declared)
        return _shared_categories(name, declared, values, account, wanted, find_ids)

    # In a column of numeric type, a few cells are enough to see whether they are telephone numbers.
    is_numeric = values.dtype.kind in "iuf" and np.isfinite(values).any()
    codes, found = distinct(values.nlargest(100) if is_numeric else values)
    numbers, is_word = read_numbers(values)
    levels, level_counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    has_stray_words = is_word.any() and _mostly_numbers(level_counts, codes[is_word]) and not _are_lists(found)
    # An email address among numbers is a stray word like any other.
    suspects = [cell for cell in found if not identifiers.is_email(cell)] if has_stray_words else found
    if identifiers.are_contact_details(name, suspects):
        return None

    are_integers = (levels == np.round(levels)).all()
    is_numeric_id = find_ids and are_integers and _is_numeric_identifier(name, numbers, values, account)
    has_leading_zeros = any(isinstance(cell, str) and _LEADING_ZERO.fullmatch(cell) for cell in found)
    are_codes = (has_leading_zeros and are_integers) or _are_long_codes(values, levels)
    if len(levels) and not is_word.any() and not are_codes:
        return None if is_numeric_id else _binned(name, numbers, account.cases, wanted)

    # What remains are words or codes, which become categories.
    if has_stray_words and not are_codes and not is_numeric_id:
        raise not_a_number(name, values, is_word, ", or call the column categorical")
    if any(map(identifiers.is_email, found)):
        return None
    respelt = commonest_spellings(codes, found)
    dropped = {other for others in respelt.values() for other in others}
    states = [state for state in all_categories(values) if state not in dropped]
    shared = _shared_categories(name, states, values, account, wanted, find_ids)
    if shared is None:
        return None
    if has_leading_zeros and are_codes and len(found) > FEW_VALUES:
        notify(f"Column {name!r} has leading zeros, so it is read as codes; if it holds amounts, give cut points.")
    for kept, others in respelt.items():  # Encoding matches the other spellings to the commonest.
        if kept in shared.ordinary:
            notify(
                f"In column {name!r}, {listing(others)} is read as {kept!r}; call it categorical to keep them apart."
            )
    return shared


def _are_lists(cells: Sequence[Any]) -> bool:
    """Says whether cells with commas list options, most of which also occur alone, and so are not mistyped numbers."""
    answers = listed_options(cells)
    listed = {option for answer in answers if len(answer) > 1 for option in answer}
    return 2 * sum([option] in answers for option in listed) > len(listed)


def _are_long_codes(values: pd.Series, levels: binning.PerValue) -> bool:
    """Says whether the column has whole numbers that recur, and that floats cannot tell apart."""
    if not len(levels) or np.abs(levels).max() < LARGEST_EXACT:
        return False
    numbers = {key for key in map(loose_key, distinct(values)[1]) if isinstance(key, Decimal) and key.is_finite()}
    return len(levels) < len(numbers) <= len(values) / 2


def _is_numeric_identifier(name: str, numbers: Float[np.ndarray, "rows"], values: pd.Series, account: Account) -> bool:
    """Says whether whole numbers are an identifier, going by one row for each person and number."""
    rows = account.one_row_each(pd.factorize(numbers)[0])
    return identifiers.numbers_are_identifier(name, numbers[rows], values.index[rows])


def _shared_categories(
    name: str, states: Sequence[Any], values: pd.Series, account: Account, wanted: ColumnRequest, find_ids: bool
) -> Column | None:
    """The column with only the categories that enough people share, and a pool for the rest.

    It is None if no category is left, and with `find_ids` also if the column is an identifier.
    """
    codes, cells = distinct(values)
    people = account.people_by_value(recode(codes, match(cells, states)), len(states))
    # A few large groups can share very many categories. So with groups, rows are counted here and not people. Any
    # names among the categories are still pooled below.
    rows = float(np.count_nonzero(codes >= 0) if account.is_grouped else people.sum())
    is_thin = identifiers.text_is_identifier(name, int(np.count_nonzero(people)), rows, shrunk=wanted.tuned)
    if find_ids and (is_thin or identifiers.not_categories(cells)):
        return None
    everyone = account.n_people
    if max(len(values), everyone) < TOY_ROWS:
        return Column(name, tuple(states))
    is_named = are_shared(states, people, everyone)
    if people.any() and not is_named.any():
        return None
    named = [state for state, keep in zip(states, is_named, strict=True) if keep]
    return Column(name, ()).with_categories(named, pooled=bool(people[~is_named].any()))


def are_shared(
    states: Sequence[Any], people: Float[np.ndarray, "states"], everyone: float
) -> Bool[np.ndarray, "states"]:
    """Marks the categories that have enough `people` to be named. True and False are always named."""
    least = np.clip(COMMON_SHARE * everyone, 2, FEWEST_PEOPLE)
    return (people >= least) | np.array([type(state) is bool for state in states], bool)


def _scale_and_codes(
    numbers: Float[np.ndarray, "rows"], cases: Float[np.ndarray, "rows"], wanted: ColumnRequest
) -> tuple[binning.PerValue, binning.PerValue, tuple[float, ...]]:
    """The distinct numbers that are on the column's scale, the cases of each, and the special codes."""
    finite = np.isfinite(numbers)
    levels, level_of_row = np.unique(numbers[finite], return_inverse=True)
    counts = np.bincount(level_of_row, cases[finite], len(levels)).round(9)  # Ten tenths must make one case.
    codes = np.array(wanted.codes or (), float)
    if wanted.tuned and wanted.codes is None:
        codes = levels[binning.special_codes(levels, counts)]
    if wanted.tuned:
        codes = np.append(codes, numbers[np.isinf(numbers)])
    if wanted.single and wanted.codes is None:
        codes = np.array([*map(as_written, codes.astype(np.float32))])
    on_scale = ~np.isin(snapped(levels, codes.tolist()) if wanted.single else levels, codes)
    return levels[on_scale], counts[on_scale], tuple(np.unique(codes).tolist())


def _binned(
    name: str, numbers: Float[np.ndarray, "rows"], cases: Float[np.ndarray, "rows"], wanted: ColumnRequest
) -> Column:
    """Makes equal-frequency bins, and a state for each special code. A tuned model gets finer bins in the tails."""
    bins = wanted.bins
    tuned = wanted.tuned
    levels, counts, codes = _scale_and_codes(numbers, cases, wanted)
    if not len(levels):  # The column has only codes, which are then its categories.
        return Column(name, tuple(map(storable, codes)) if np.isfinite(numbers).any() else ())
    n_cases = round(cases[np.isfinite(numbers) if tuned else ~np.isnan(numbers)].sum())
    default_bins = binning.fine_bins(n_cases) if tuned else binning.default_bins(n_cases)

    are_integers = (levels == np.round(levels)).all()
    are_few = are_integers and len(levels) <= FEW_VALUES
    most_bins = bins or (len(levels) if are_few else binning.supported_bins(counts, default_bins))
    cuts = binning.equal_frequency(levels, counts, most_bins)
    if tuned and not bins:
        cuts = binning.with_tails(levels, counts, cuts)
    names: Iterable[Any] = binning.labels(cuts)
    if len(levels) <= most_bins and are_integers:
        names = map(int, levels)
    elif len(levels) <= most_bins and counts.sum() >= 2 * len(levels):  # Values that do not repeat are measurements.
        names = binning.own_labels(levels, cuts)
    states = (*names, *map(storable, codes))
    return Column(name, states, cuts=tuple(cuts), seen=_finite_range(levels), codes=codes)


def _finite_range(numbers: Float[np.ndarray, "numbers"]) -> tuple[float, float] | None:
    finite = numbers[np.isfinite(numbers)]
    return (float(finite.min()), float(finite.max())) if len(finite) else None


def _mostly_numbers(level_counts: Int[np.ndarray, "levels"], word_codes: Int[np.ndarray, "word_rows"]) -> bool:
    """Says whether a column's words are strays among numbers, and not categories as in "2", "3", "4", "5more".

    `level_counts` counts the rows of each distinct number, and `word_codes` says which word each other row holds.
    """
    if len(level_counts) > FEW_VALUES:
        # The words are strays if they fill at most a fifth of the rows, or there are ten numbers to each word.
        return len(word_codes) <= level_counts.sum() / 4 or len(np.unique(word_codes)) <= len(level_counts) / 10
    return len(level_counts) > 2 and len(word_codes) == 1
