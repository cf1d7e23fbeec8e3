"""Recognising columns that name a row and say nothing about it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.model.structure import MAX_STATES

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d\d?[- ][^\W\d]{3,9}[- ,]+\d{2,4}|[^\W\d]{3,9} \d\d?, \d{4}|\d\d?:\d\d"
)
_EMAIL = re.compile(r"[^@\s]+@[^@\s.]+\.[^@\s]+")
_ROW_NAMES = {"index", "row", "rownames", "row number", "unnamed", "no", "nr"}


def _named_as_one(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    return bool({"id", "uuid", "identifier"}.intersection(words)) or " ".join(words) in _ROW_NAMES


def text_is_identifier(name: str, distinct: int, rows: int, shrunk: bool = False) -> bool:
    """Whether text, or dates, have too many different values to be categories.

    If their effects are `shrunk`, fewer rows will do for each.
    """
    named = _named_as_one(name)
    fewest_rows = 4 if shrunk and not named and distinct < MAX_STATES else 10
    return (
        (distinct == rows >= 10)
        or (distinct >= 20 and 2 * distinct > rows)
        or (distinct > (10 if named else 100) and fewest_rows * distinct > rows)
    )


def not_categories(values: Sequence[Any]) -> bool:
    """Whether these distinct values are email addresses, over 50 dates or over 100 phrases, however they repeat."""
    texts = list(map(str, values[:1000]))
    if 2 * sum(bool(_EMAIL.fullmatch(text)) for text in texts) > len(texts):
        return True
    dates, phrases = sum(bool(_DATE.match(text)) for text in texts), sum(text.count(" ") >= 2 for text in texts)
    return (len(texts) > 50 and 2 * dates > len(texts)) or (len(texts) > 100 and 2 * phrases > len(texts))


def numbers_are_identifier(name: str, numbers: np.ndarray, index: pd.Index) -> bool:
    """Whether numbers are named as an identifier or count the rows. Distinct amounts are not enough."""
    if (numbers != np.round(numbers)).any() or np.isinf(numbers).any():
        return False
    if _named_as_one(name):
        return text_is_identifier(name, len(np.unique(numbers)), len(numbers))
    # Gaps are allowed, so that a fold is judged like the whole table; more, if the index shows a sample's.
    rows = index[-1] - index[0] if len(index) and index.dtype.kind == "i" and index.is_monotonic_increasing else 0
    rising = len(numbers) > 100 and (np.diff(numbers) > 0).all()
    return bool(rising and numbers[-1] - numbers[0] < max(2.5 * len(numbers), rows + 1))
