"""Recognising columns that name a row and say nothing about it."""

import re

import numpy as np

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ROW_NAMES = {"index", "row", "rownames", "row number", "unnamed", "no", "nr"}


def _named_as_one(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    return bool({"id", "uuid", "identifier"}.intersection(words)) or " ".join(words) in _ROW_NAMES


def text_is_identifier(name: str, distinct: int, rows: int) -> bool:
    """Whether text, or dates, have too many different values to be categories."""
    return (
        (distinct == rows >= 10)
        or (distinct >= 20 and 2 * distinct > rows)
        or (distinct > (10 if _named_as_one(name) else 100) and 10 * distinct > rows)
    )


def numbers_are_identifier(name: str, numbers: np.ndarray) -> bool:
    """Whether numbers are named as an identifier or count the rows. Distinct amounts are not enough."""
    if (numbers != np.round(numbers)).any():
        return False
    if _named_as_one(name):
        return text_is_identifier(name, len(np.unique(numbers)), len(numbers))
    # Gaps are allowed, so that a fold of the table is judged like the whole.
    rising = len(numbers) > 100 and (np.diff(numbers) > 0).all()
    return bool(rising and numbers[-1] - numbers[0] < 2.5 * len(numbers))
