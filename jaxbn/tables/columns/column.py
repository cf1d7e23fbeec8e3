"""This module defines `Column`, which encodes one column of a user's table as a discrete variable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.encoding import Unknown, encode_states
from jaxbn.core.model.precision import is_single, snapped
from jaxbn.core.model.structure import MAX_STATES
from jaxbn.core.model.values import distinct, loose_key, match, read_numbers, to_number
from jaxbn.errors import TableError, TooLargeError, listing, notify, plural
from jaxbn.tables.columns import dates

FEW_VALUES = 10
"""By default, whole numbers with at most this many different values, such as ratings, keep a state each."""
BLANK = "(blank)"
"""This names the state that stands for an empty cell. It gets more brackets if a category has the same name."""
POOL = "(other)"
"""This names the state of the categories that too few people share, and likewise gets more brackets if need be."""


@dataclass(frozen=True)
class Column:
    """The states of one column, and the rule that assigns a state to each value.

    Attributes:
        name: The column's name.
        states: The categories or bins, then a state for each of the `codes`, then any pool, and then any blank.
        cuts: The cut points between the bins, or None for a column of categories.
        seen: The smallest and largest number that training saw.
        codes: Special numbers, such as -999, that have states of their own.
        blank: Whether the last state stands for an empty cell.
        pooled: Whether there is a state for all other categories. Training's rare ones went into it, unnamed.
        dated: Whether the cells are dates, and the numbers therefore days since 1970.
        day_first: Whether training wrote the day before the month, or None if its dates did not show it.
    """

    name: str
    states: tuple[Any, ...]
    cuts: tuple[float, ...] | None = None
    seen: tuple[float, float] | None = None
    codes: tuple[float, ...] = ()
    blank: bool = False
    pooled: bool = False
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
        """The categories or bins: the states that are not a special code, the pool or the blank."""
        return self.states[: len(self.states) - len(self.codes) - self.pooled - self.blank]

    @property
    def filled(self) -> tuple[Any, ...]:
        """The states of a cell that holds a value: all but the blank."""
        return self.states[: len(self.states) - self.blank]

    @property
    def empty_state(self) -> int:
        """The state of an empty cell, or -1 if that is a missing value."""
        return len(self.states) - 1 if self.blank else -1

    def with_blank(self) -> "Column":
        """Returns the column with one more state, which stands for an empty cell."""
        return replace(self, states=(*self.states, self._unused(BLANK)), blank=True)

    def with_categories(self, categories: Sequence[Any], pooled: bool) -> "Column":
        """Returns the column with these categories in place of its own, and with a pool if it is to be `pooled`."""
        column = replace(self, states=tuple(categories), pooled=False, blank=False)
        if pooled:
            column = replace(column, states=(*categories, column._unused(POOL)), pooled=True)
        return column.with_blank() if self.blank else column

    def _unused(self, label: str) -> str:
        """Adds brackets to the label until no state has that name."""
        while match([label], self.states) != [-1]:
            label = f"({label})"
        return label

    def encode(self, values: pd.Series, unknown: Unknown) -> Int[np.ndarray, "rows"]:
        """Returns each value's state, or -1. An unknown category is not a blank, so without a pool it is -1."""
        if self.cuts is None:
            encoded = encode_states(self.name, values, self.filled, unknown, self.pooled)
            return np.where(distinct(values)[0] < 0, self.empty_state, encoded) if self.blank else encoded
        numbers = self.numbers(values)
        encoded = np.where(np.isnan(numbers), self.empty_state, np.searchsorted(self.cuts, numbers))
        for state, code in enumerate(self.codes, len(self.ordinary)):
            encoded[numbers == code] = state
        self._notice_unseen(numbers[~np.isin(numbers, self.codes)], unknown)
        return encoded

    def numbers(self, values: pd.Series) -> Float[np.ndarray, "rows"]:
        """Reads the values of a column with `cuts` as numbers, with NaN for a missing one."""
        if self.dated:
            return dates.read_days(self.name, values, self.day_first)
        numbers, is_word = read_numbers(values)
        if is_single(values.dtype):
            return self.snapped(numbers)
        # Where training had only 0 and 1, False and True stand for those.
        if is_word.any() and self.seen is not None and set(self.seen) <= {0, 1}:
            codes, cells = distinct(values)
            as_bits = np.array([key if key in (0, 1) else np.nan for key in map(loose_key, cells)], float)[codes]
            numbers = np.where(is_word, as_bits, numbers)
            is_word = is_word & np.isnan(as_bits)
        if is_word.any():
            raise not_a_number(self.name, values, is_word)
        return numbers

    def snapped(self, singles: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "rows"]:
        """Where a float32 number is a rounded code, cut or end of the range, puts the exact value in its place."""
        return snapped(singles, [*self.codes, *(self.cuts or ()), *(self.seen or ())])

    def example(self, state: int) -> Any:
        """Returns a value that is encoded as this state. For a bin it is an end of the bin, not a row's value."""
        if state < 0 or (self.blank and state == len(self.states) - 1):
            return None
        if self.cuts is None or self.has_a_state_for_each_value():
            return self.states[state]
        if state < len(self.ordinary) and self.is_named_by_its_values():
            return float(self.states[state])
        # The last bin has no upper cut, so it takes training's maximum, or else a number or day past every cut.
        past_cuts = [np.nextafter(cut, np.inf) + (1 if self.dated else 0) for cut in self.cuts]
        last_end = max([self.seen[1] if self.seen else 0, *past_cuts])
        ends = (*self.cuts, last_end, *self.codes)
        return dates.spelt(ends[state]) if self.dated else ends[state]

    def usual_range(self) -> tuple[float, float]:
        """Returns training's range, widened on each side by its own width. Without a width, every number is usual."""
        lowest, highest = self.seen or (0, 0)
        width = highest - lowest or np.inf
        return lowest - width, highest + width

    @property
    def was_never_negative(self) -> bool:
        """Whether training had no number below 0. A negative whole number is then likely to be a new special code."""
        return self.seen is not None and self.seen[0] >= 0 and not self.dated

    def _notice_unseen(self, numbers: Float[np.ndarray, "rows"], unknown: Unknown) -> None:
        """Reports whole numbers that training never saw, numbers outside the `usual_range`, and new codes."""
        lowest, highest = self.usual_range()
        far = (numbers < lowest) | (numbers > highest)
        if self.has_a_state_for_each_value():
            new = ~np.isin(numbers, self.ordinary) & ~np.isnan(numbers)
            found = f"Column {self.name!r} has {plural(new.sum(), 'value')} that training never saw"
            if new.any() and unknown == "error":
                raise TableError(f"{found}, such as {numbers[new][0]:g}; its states are {listing(self.states)}.")
            if (new & ~far).any():
                notify(
                    f"{found}, such as {numbers[new][0]:g}, scored as the nearest; for codes, call it categorical.",
                    kind="unseen_number",
                    column=self.name,
                )
        if self.seen and far.any():
            low, high, stray = map(dates.spelt if self.dated else "{:g}".format, (*self.seen, numbers[far][0]))
            notify(
                f"Column {self.name!r} has {plural(far.sum(), 'value')} far outside the training range of "
                f"{low} to {high}, such as {stray}, scored in the end bin.",
                kind="out_of_range",
                column=self.name,
            )
        negative = numbers[(numbers < 0) & (numbers == np.floor(numbers)) & ~far]
        if len(negative) and self.was_never_negative and not self.has_a_state_for_each_value():
            notify(
                f"Column {self.name!r} has {plural(len(negative), 'negative value')}, such as {negative[0]:g}, where "
                "training had none, scored in the lowest bin; if that is a code, fit with it in special_codes.",
                kind="new_negative",
                column=self.name,
            )

    def has_a_state_for_each_value(self) -> bool:
        """Says whether the states are the few whole numbers that training saw.

        That is not so where whole numbers merely name the bins, as they may in a user's `Structure`.
        """
        states = self.ordinary
        are_integers = all(type(state) is int for state in states)
        return len(states) <= FEW_VALUES and are_integers and self.seen == (states[0], states[-1])

    def is_named_by_its_values(self) -> bool:
        """Says whether each bin is named by a number that lies in it, as when training had only a few."""
        numbers = np.array([to_number(state) for state in self.ordinary], float)
        if self.cuts is None or self.dated or np.isnan(numbers).any():
            return False
        return np.searchsorted(self.cuts, numbers).tolist() == list(range(len(numbers)))

    def positions(
        self, values: pd.Series, data: Int[np.ndarray, "rows"], weights: Float[np.ndarray, "rows"]
    ) -> Float[np.ndarray, "states"] | None:
        """Places the states on a rising scale, with NaN for those off the scale. Returns None if they have no order.

        A bin stands at the weighted mean of its training `values`, whose states are `data`.
        """
        size = len(self.ordinary)
        off_scale = [code if np.isinf(code) else np.nan for code in self.codes] + ([np.nan] if self.blank else [])
        if self.cuts is None:
            declared = values.cat.categories if values.dtype == "category" and values.cat.ordered else []
            # A user's `Structure` may list the states in another order than the column does.
            ordered = len(declared) and (np.diff(match(self.ordinary, declared)) > 0).all()
            return np.append(np.arange(size), off_scale) if ordered else None
        numbers = self.numbers(values)
        in_bin = (data >= 0) & (data < size) & np.isfinite(numbers)
        bin_weights = np.bincount(data[in_bin], weights[in_bin], size)
        # Dividing by the largest magnitude keeps the sums from overflowing. Each 1e-300 prevents a division by zero.
        scale = max(np.abs(numbers[in_bin]).max(initial=1e-300), np.abs(self.cuts).max(initial=0))
        sums = np.bincount(data[in_bin], weights[in_bin] * (numbers[in_bin] / scale), size)
        # The means are rounded to float32, so that the order in which the rows were added does not show.
        means = (sums / np.maximum(bin_weights, 1e-300)).astype(np.float32).astype(float)
        # An empty bin stands at its midpoint, or at its only cut if it is an end bin.
        ends = np.array([*self.cuts[:1], *self.cuts, *self.cuts[-1:]] or [0, 0]) / scale
        means = np.where(bin_weights > 0, means, (ends[1:] + ends[:-1]) / 2)
        return np.append(means if (np.diff(means) > 0).all() else np.arange(size), off_scale)


def not_a_number(name: str, values: pd.Series, is_word: Bool[np.ndarray, "rows"], other_remedy: str = "") -> TableError:
    """Returns the error for the first word in a column of numbers."""
    row = int(is_word.argmax())
    fault = f"Column {name!r} holds numbers, but its row {row + 1} has {values.iloc[row]!r}"
    return TableError(f"{fault}; correct or empty that cell{other_remedy}.")
