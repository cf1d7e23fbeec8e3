"""Packs tables of numbers into strings of digits, from which SQL cuts the number that a row needs.

A string is one token, so an engine reads it far sooner than a CASE or a VALUES list of the same numbers. It also needs
no join, of which SQLite allows 64.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbn.classifier.sql.syntax import Sql, fill, total
from jaxbn.errors import TooLargeError

MOST_NUMBERS = 2**22
"""The most numbers in a model's tables, or in their draws. At about eight digits each, they fill 32 MB."""


def check_numbers(count: int, what: str, remedy: str) -> None:
    if count > MOST_NUMBERS:
        raise TooLargeError(f"In SQL, {what} would take {count:,} numbers and the limit is {MOST_NUMBERS:,}; {remedy}.")


class Digits(NamedTuple):
    """A way to write whole numbers: each less the `lowest`, and padded with zeros to the same `width`."""

    lowest: int
    width: int

    @classmethod
    def fitting(cls, numbers: Int[np.ndarray, "..."]) -> "Digits":
        return cls(int(numbers.min()), len(str(numbers.max() - numbers.min())))

    def written(self, numbers: Int[np.ndarray, "..."]) -> str:
        places = 10 ** np.arange(self.width - 1, -1, -1, dtype=np.int64)
        digits = (numbers.reshape(-1, 1) - self.lowest) // places % 10
        return (digits + ord("0")).astype(np.uint8).tobytes().decode()

    def read(self, text: Sql | str, states: list[Sql], shape: tuple[int, ...]) -> Sql:
        """The number at these `states` of an array of this `shape`, which was `written` as the `text`."""
        return fill(
            "CAST(SUBSTRING(:text, :start, :width) AS DOUBLE) + :lowest",
            text=text,
            start=offset(1, states, shape, self.width),
            width=self.width,
            lowest=self.lowest,
        )


def offset(start: int, states: list[Sql], shape: tuple[int, ...], width: int = 1) -> Sql:
    """Where the entry at these `states` lies, in a flattened array of this `shape` whose entries have this `width`."""
    strides = [width * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    moves = [fill(":state * :stride", state=s, stride=stride) for s, stride in zip(states, strides, strict=True)]
    return total([start, *moves])


def in_units(values: Float[np.ndarray, "..."], unit: float) -> Int[np.ndarray, "..."]:
    return np.round(np.asarray(values, float) / unit).astype(np.int64)


def looked_up(numbers: Int[np.ndarray, "..."], states: list[Sql]) -> Sql | float:
    """The entry of `numbers` at these `states`, of which there is one for each axis."""
    if numbers.min() == numbers.max():
        return float(numbers.min())
    digits = Digits.fitting(numbers)
    return digits.read(digits.written(numbers), states, numbers.shape)
