"""How each column of a user's table becomes a discrete variable."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.errors import JaxbnError, TableError, TooLargeError, listing, notify, plural
from jaxbn.learning import binning
from jaxbn.learning.identifiers import dates_or_prose, numbers_are_identifier, text_is_identifier
from jaxbn.model.encoding import Unknown, encode_states
from jaxbn.model.structure import MAX_STATES
from jaxbn.model.values import distinct, read_numbers, respellings, storable

FEW_VALUES = 10
"""By default, whole numbers with at most this many different values keep a state each."""


@dataclass(frozen=True)
class Column:
    """Categories, or with `cuts` the bins of numbers, of which training saw the range `seen`."""

    name: str
    states: tuple[Any, ...]
    cuts: tuple[float, ...] | None = None
    seen: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if len(self.states) > MAX_STATES:
            raise TooLargeError(
                f"Column {self.name!r} has {len(self.states):,} different values and the limit is "
                f"{MAX_STATES:,}; group them or leave the column out."
            )
        if self.cuts is not None and len(self.cuts) + 1 != len(self.states):
            raise TableError(
                f"Column {self.name!r} has {plural(len(self.states), 'state')}, so it needs "
                f"{plural(len(self.states) - 1, 'cut point')}, not {len(self.cuts)}."
            )

    def encode(self, values: pd.Series, unknown: Unknown) -> np.ndarray:
        if self.cuts is None:
            return encode_states(self.name, values, self.states, unknown)
        numbers = _only_numbers(self.name, values)
        far = np.zeros(len(numbers), bool)
        if self.seen is not None and (reach := self.seen[1] - self.seen[0]):
            far = (numbers < self.seen[0] - reach) | (numbers > self.seen[1] + reach)
        if self.has_a_state_for_each_value():
            new = ~np.isin(numbers, self.states) & ~np.isnan(numbers)
            found = f"Column {self.name!r} has {plural(new.sum(), 'value')} that training never saw"
            if new.any() and unknown == "error":
                raise TableError(f"{found}, such as {numbers[new][0]:g}; its states are {listing(self.states)}.")
            if (new & ~far).any():
                notify(f"{found}, such as {numbers[new][0]:g}, scored as the nearest; for codes, call it categorical.")
        if self.seen is not None and far.any():
            notify(
                f"Column {self.name!r} has {plural(far.sum(), 'value')} far outside the training range of "
                f"{self.seen[0]:g} to {self.seen[1]:g}, such as {numbers[far][0]:g}, scored in the end bin."
            )
        return np.where(np.isnan(numbers), -1, np.searchsorted(self.cuts, numbers))

    def has_a_state_for_each_value(self) -> bool:
        """Not so where whole numbers merely name the bins, as a user's `Structure` may have it."""
        few = len(self.states) <= FEW_VALUES
        return (
            few and all(type(state) is int for state in self.states) and self.seen == (self.states[0], self.states[-1])
        )


def _not_a_number(name: str, values: pd.Series, text: np.ndarray, remedy: str) -> TableError:
    row = int(text.argmax())
    return TableError(
        f"Column {name!r} holds numbers, but its row {row + 1} has {values.iloc[row]!r}; correct or empty "
        f"that cell{remedy}."
    )


def _only_numbers(name: str, values: pd.Series) -> np.ndarray:
    numbers, text = read_numbers(values)
    if text.any():
        raise _not_a_number(name, values, text, "")
    return numbers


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
    points = np.atleast_1d(pd.to_numeric(np.array(cuts, object).ravel(), errors="coerce")).astype(float)
    if not len(points) or not np.isfinite(points).all() or (np.diff(points) <= 0).any():
        raise JaxbnError(f"The cut points of {name!r} must be finite numbers in rising order, not {cuts!r}.")
    ends = tuple(points.tolist())
    return Column(name, tuple(states or binning.labels(ends)), ends, _range(_only_numbers(name, values)))


def infer(name: str, values: pd.Series, bins: int | Callable[[int], int], may_be_identifier: bool) -> Column | None:
    """Categories or bins, by what the column holds; None for an identifier. `bins` may go by the known values."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        column = categories(name, values)
        return None if may_be_identifier and dates_or_prose(column.states) else column
    numbers, text = read_numbers(values)
    known = numbers[~np.isnan(numbers)]
    levels, counts = np.unique(known[np.isfinite(known)], return_counts=True)
    if text.any() or not len(levels):
        codes, found = distinct(values)
        if _mostly_numbers(counts, codes[text]) and not (
            may_be_identifier and numbers_are_identifier(name, known, values.index)
        ):
            raise _not_a_number(name, values, text, ", or call the column categorical")
        if may_be_identifier and (
            text_is_identifier(name, len(found), int((codes >= 0).sum())) or dates_or_prose(found)
        ):
            return None
        return _merged(name, values, codes, found)
    if may_be_identifier and numbers_are_identifier(name, known, values.index):
        return None
    whole = (levels == np.round(levels)).all()
    if callable(bins):
        bins = len(levels) if whole and len(levels) <= FEW_VALUES else bins(len(known))
    cuts = tuple(binning.equal_frequency(levels, counts, bins))
    states = tuple(map(int, levels)) if whole and len(levels) <= bins else binning.labels(cuts)
    return Column(name, states, cuts, _range(known))


def _merged(name: str, values: pd.Series, codes: np.ndarray, found: list[Any]) -> Column:
    """Categories, with only the commonest spelling of each. Encoding matches the others to it."""
    rows = dict(zip(found, np.bincount(codes[codes >= 0]).tolist(), strict=True))
    dropped = set()
    for group in respellings(found):
        kept, *others = sorted(group, key=lambda text: (-rows[text], text))
        dropped.update(others)
        notify(f"In column {name!r}, {listing(others)} is read as {kept!r}; call it categorical to keep them apart.")
    return Column(name, tuple(state for state in categories(name, values).states if state not in dropped))


def _mostly_numbers(counts: np.ndarray, words: np.ndarray) -> bool:
    """Whether the words are strays among numbers, and not categories such as "2", "3", "4", "5more"."""
    if len(counts) > FEW_VALUES:
        return len(words) <= counts.sum() / 4 or len(np.unique(words)) <= len(counts) / 10
    return len(counts) > 2 and len(words) == 1
