"""How each column of a user's table becomes a discrete variable."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.columns import binning, dates
from jaxbn.columns.identifiers import (
    are_contact_details,
    is_email,
    not_categories,
    numbers_are_identifier,
    text_is_identifier,
)
from jaxbn.errors import JaxbnError, TableError, TooLargeError, listing, notify, plural
from jaxbn.model.encoding import Unknown, encode_states
from jaxbn.model.structure import MAX_STATES
from jaxbn.model.values import commonest_spellings, distinct, loose_key, match, read_numbers, storable

FEW_VALUES = 10
"""By default, whole numbers with at most this many different values keep a state each."""
BLANK = "(blank)"
_LEADING_ZERO = re.compile(r"0\d+")


@dataclass(frozen=True)
class Column:
    """Categories, or with `cuts` the bins of numbers, of which training saw the range `seen`.

    The states of any special `codes` follow the bins. With `blank`, a last state stands for an empty cell.
    If it is `dated`, the numbers are days, and `day_first` is the order in which training wrote them.
    """

    name: str
    states: tuple[Any, ...]
    cuts: tuple[float, ...] | None = None
    seen: tuple[float, float] | None = None
    codes: tuple[float, ...] = ()
    blank: bool = False
    dated: bool = False
    day_first: bool | None = None

    def __post_init__(self) -> None:
        if len(self.states) > MAX_STATES:
            raise TooLargeError(
                f"Column {self.name!r} has {len(self.states):,} different values and the limit is "
                f"{MAX_STATES:,}; group them or leave the column out."
            )
        if self.cuts is not None and len(self.cuts) + 1 + len(self.codes) + self.blank != len(self.states):
            raise TableError(
                f"Column {self.name!r} has {plural(len(self.states), 'state')}, so it needs "
                f"{plural(len(self.states) - 1, 'cut point')}, not {len(self.cuts)}."
            )

    @property
    def ordinary(self) -> tuple[Any, ...]:
        """The categories or bins: the states that are neither a special code nor the blank."""
        return self.states[: len(self.states) - len(self.codes) - self.blank]

    def with_blank(self) -> "Column":
        label = BLANK
        while match([label], self.states) != [-1]:
            label = f"({label})"
        return replace(self, states=(*self.states, label), blank=True)

    def encode(self, values: pd.Series, unknown: Unknown) -> np.ndarray:
        """Each value's state, or -1. An unknown category is not a blank, so it is -1 in any case."""
        if self.cuts is None:
            found = encode_states(self.name, values, self.ordinary, unknown)
            return np.where(distinct(values)[0] < 0, len(self.states) - 1, found) if self.blank else found
        numbers = self.numbers(values)
        found = np.where(
            np.isnan(numbers), len(self.states) - 1 if self.blank else -1, np.searchsorted(self.cuts, numbers)
        )
        for state, code in enumerate(self.codes, len(self.ordinary)):
            found[numbers == code] = state
        self._notice_strays(numbers[~np.isin(numbers, self.codes)], unknown)
        return found

    def numbers(self, values: pd.Series) -> np.ndarray:
        """The values of a column with `cuts`, and NaN for a gap. Where training had 0 and 1, so are False and True."""
        if self.dated:
            return dates.read_days(self.name, values, self.day_first)
        numbers, text = read_numbers(values)
        if text.any() and self.seen is not None and set(self.seen) <= {0, 1}:
            codes, cells = distinct(values)
            truths = np.array([{0: 0, 1: 1}.get(loose_key(cell), np.nan) for cell in cells])[codes]  # type: ignore[call-overload]
            numbers = np.where(text, truths, numbers)
            text = text & np.isnan(truths)
        if text.any():
            raise _not_a_number(self.name, values, text, "")
        return numbers

    def example(self, state: int) -> Any:
        """A value that is encoded as this state. For a bin it is an end of the bin, and no row's own value."""
        if state < 0 or (self.blank and state == len(self.states) - 1):
            return None
        if self.cuts is None or self.has_a_state_for_each_value():
            return self.states[state]
        last = self.seen[1] if self.seen else 0
        ends = (*self.cuts, max([last, *(np.nextafter(cut, np.inf) + self.dated for cut in self.cuts)]), *self.codes)
        return dates.spelt(ends[state]) if self.dated else ends[state]

    def _notice_strays(self, numbers: np.ndarray, unknown: Unknown) -> None:
        far = np.zeros(len(numbers), bool)
        if self.seen is not None and (reach := self.seen[1] - self.seen[0]):
            far = (numbers < self.seen[0] - reach) | (numbers > self.seen[1] + reach)
        if self.has_a_state_for_each_value():
            new = ~np.isin(numbers, self.ordinary) & ~np.isnan(numbers)
            found = f"Column {self.name!r} has {plural(new.sum(), 'value')} that training never saw"
            if new.any() and unknown == "error":
                raise TableError(f"{found}, such as {numbers[new][0]:g}; its states are {listing(self.states)}.")
            if (new & ~far).any():
                notify(f"{found}, such as {numbers[new][0]:g}, scored as the nearest; for codes, call it categorical.")
        if self.seen is not None and far.any():
            low, high, stray = map(dates.spelt if self.dated else "{:g}".format, (*self.seen, numbers[far][0]))
            notify(
                f"Column {self.name!r} has {plural(far.sum(), 'value')} far outside the training range of "
                f"{low} to {high}, such as {stray}, scored in the end bin."
            )

    def has_a_state_for_each_value(self) -> bool:
        """Not so where whole numbers merely name the bins, as a user's `Structure` may have it."""
        states = self.ordinary
        whole = all(type(state) is int for state in states)
        return len(states) <= FEW_VALUES and whole and self.seen == (states[0], states[-1])

    def positions(self, values: pd.Series, data: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
        """A rising number for each state, and NaN for those off the scale; None if the states have no order.

        A bin stands for the mean of its training `values`, whose states are `data`.
        """
        size = len(self.ordinary)
        off_scale = [code if np.isinf(code) else np.nan for code in self.codes] + [np.nan] * self.blank
        if self.cuts is None:
            declared = values.cat.categories if values.dtype == "category" and values.cat.ordered else []
            # A user's `Structure` may list the states in another order than the column does.
            ordered = len(declared) and (np.diff(match(self.ordinary, declared)) > 0).all()
            return np.append(np.arange(size), off_scale) if ordered else None
        numbers = self.numbers(values)
        inside = (data >= 0) & (data < size) & np.isfinite(numbers)
        rows = np.bincount(data[inside], weights[inside], size)
        unit = max(np.abs(numbers[inside]).max(initial=1e-300), np.abs(self.cuts).max(initial=0))
        sums = np.bincount(data[inside], weights[inside] * (numbers[inside] / unit), size)
        # In float32, so that the order in which the rows were added does not show.
        means = (sums / np.maximum(rows, 1e-300)).astype(np.float32).astype(float)
        ends = np.array([*self.cuts[:1], *self.cuts, *self.cuts[-1:]] or [0, 0]) / unit
        means = np.where(rows > 0, means, (ends[1:] + ends[:-1]) / 2)
        return np.append(means if (np.diff(means) > 0).all() else np.arange(size), off_scale)


def _not_a_number(name: str, values: pd.Series, text: np.ndarray, remedy: str) -> TableError:
    row = int(text.argmax())
    return TableError(
        f"Column {name!r} holds numbers, but its row {row + 1} has {values.iloc[row]!r}; correct or empty "
        f"that cell{remedy}."
    )


def _range(numbers: np.ndarray) -> tuple[float, float] | None:
    finite = numbers[np.isfinite(numbers)]
    return (float(finite.min()), float(finite.max())) if len(finite) else None


def categories(name: str, values: pd.Series) -> Column:
    """A state for each declared category, or else for each value that occurs."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        found = distinct(pd.Series(values.cat.categories))[1]
        return Column(name, tuple(dict.fromkeys(map(storable, found))))
    states = set(map(storable, distinct(values)[1]))
    return Column(name, tuple(sorted(states, key=lambda state: (isinstance(state, str), state))))


def with_cuts(name: str, values: pd.Series, cuts: Any, states: Sequence[Any] | None = None) -> Column:
    """Bins at the user's cut points, named by `states` if given."""
    given = pd.Series(
        cuts if pd.api.types.is_list_like(cuts) and np.ndim(cuts) == 1 else np.ravel(np.array(cuts, object))
    )
    dated = dates.are_dates(given.tolist())
    points = dates.read_days(name, given) if dated else pd.to_numeric(given, errors="coerce").to_numpy(float)
    if not len(points) or not np.isfinite(points).all() or (np.diff(points) <= 0).any():
        raise JaxbnError(f"The cut points of {name!r} must be finite numbers or dates, in rising order, not {cuts!r}.")
    ends = tuple(points.tolist())
    labels = binning.labels(ends, dates.spelt) if dated else binning.labels(ends)
    column = Column(
        name, tuple(states or labels), ends, dated=dated, day_first=dates.day_comes_first(values) if dated else None
    )
    return replace(column, seen=_range(column.numbers(values)))


def infer(
    name: str, values: pd.Series, weights: np.ndarray, bins: int | None, tuned: bool, may_be_identifier: bool
) -> Column | None:
    """Categories or bins, by what the column holds; None for an identifier. With no `bins`, they go by the rows.

    A `tuned` model shrinks its effects, so it can afford finer bins and more categories than a counted one.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        column = categories(name, values)
        unfit = are_contact_details(name, column.states) or (may_be_identifier and not_categories(column.states))
        return None if unfit else column
    # Of typed numbers a few are enough, to see whether they are telephone numbers.
    typed = values.dtype.kind in "iuf" and np.isfinite(values).any()
    codes, found = distinct(values.nlargest(100) if typed else values)
    numbers, text = read_numbers(values)
    present = ~np.isnan(numbers)
    finite = np.isfinite(numbers)
    known = numbers[present]
    levels, level_of_row = np.unique(numbers[finite], return_inverse=True)
    has_strays = text.any() and _mostly_numbers(np.bincount(level_of_row), codes[text])
    # An email address among numbers is a stray word like any other.
    if are_contact_details(name, [cell for cell in found if not is_email(cell)] if has_strays else found):
        return None
    counts_rows = may_be_identifier and numbers_are_identifier(name, known, values.index[present])
    are_codes = (levels == np.round(levels)).all() and _have_leading_zeros(found)
    if text.any() or not len(levels) or are_codes:
        if not are_codes and not counts_rows and has_strays:
            raise _not_a_number(name, values, text, ", or call the column categorical")
        rows = max(int((codes >= 0).sum()), round(weights[codes >= 0].sum()))
        if may_be_identifier and (text_is_identifier(name, len(found), rows, tuned) or not_categories(found)):
            return None
        if any(map(is_email, found)):
            return None
        if are_codes and len(found) > FEW_VALUES:
            notify(f"Column {name!r} has leading zeros, so it is read as codes; if it holds amounts, give cut points.")
        return _merged(name, values, codes, found)
    if counts_rows:
        return None
    counts = np.bincount(level_of_row, weights[finite])
    if not tuned:
        return _binned(
            name, levels, counts, bins, binning.default_bins(round(weights[~np.isnan(numbers)].sum())), False
        )
    special = binning.special_codes(levels, counts)
    column = _binned(name, levels[~special], counts[~special], bins, binning.fine_bins(round(counts.sum())), True)
    codes_found = np.union1d(levels[special], known[np.isinf(known)]).tolist()
    return replace(column, states=(*column.states, *map(storable, codes_found)), codes=tuple(codes_found))


def _have_leading_zeros(cells: Sequence[Any]) -> bool:
    """Postcodes and product codes are written so, and amounts seldom are."""
    return any(isinstance(cell, str) and _LEADING_ZERO.fullmatch(cell) for cell in cells)


def _binned(name: str, levels: np.ndarray, counts: np.ndarray, bins: int | None, by_size: int, tails: bool) -> Column:
    """From the distinct `levels` and their rows. `by_size` and `tails` apply if the user gave no `bins`."""
    whole = (levels == np.round(levels)).all()
    most = bins or (len(levels) if whole and len(levels) <= FEW_VALUES else by_size)
    cuts = binning.equal_frequency(levels, counts, most)
    if tails and not bins:
        cuts = binning.with_tails(levels, counts, cuts)
    states = tuple(map(int, levels)) if whole and len(levels) <= most else binning.labels(cuts)
    return Column(name, states, tuple(cuts), _range(levels))


def _merged(name: str, values: pd.Series, codes: np.ndarray, found: list[Any]) -> Column:
    """Categories, with only the commonest spelling of each. Encoding matches the others to it."""
    dropped = set()
    for kept, others in commonest_spellings(codes, found).items():
        dropped.update(others)
        notify(f"In column {name!r}, {listing(others)} is read as {kept!r}; call it categorical to keep them apart.")
    return Column(name, tuple(state for state in categories(name, values).states if state not in dropped))


def _mostly_numbers(counts: np.ndarray, words: np.ndarray) -> bool:
    """Whether the words are strays among numbers, and not categories such as "2", "3", "4", "5more"."""
    if len(counts) > FEW_VALUES:
        return len(words) <= counts.sum() / 4 or len(np.unique(words)) <= len(counts) / 10
    return len(counts) > 2 and len(words) == 1
