"""Recognising columns that name a row or a person, and say nothing about the case."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.model.structure import MAX_STATES
from jaxbn.model.values import storable

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d\d?[- ][^\W\d]{3,9}[- ,]+\d{2,4}|[^\W\d]{3,9} \d\d?, \d{4}|\d\d?:\d\d"
)
_EMAIL = re.compile(r"[^@\s]@([\w-]+\.)+[^\W\d]{2,}\b")
_PHONE = re.compile(
    r"\+\d[\d ()-]{8,}\d|\(\d{2,5}\) ?\d{3,4}[ -]?\d{3,4}|\b\d{3}[.-]\d{3}[.-]\d{4}\b|\b\d{3}-\d\d-\d{4}\b"
)
_NATIONAL_PHONE = re.compile(r"^0(?:[ ./-]?\d){8,11}$")
_DECIMAL = re.compile(r"-?[1-9]\d*|[-+]?\d*\.\d*([eE][-+]?\d+)?")
_SEVEN_DIGITS = re.compile(r"(?:\d[ ()./-]{0,2}){7}")
_STREET = re.compile(
    r"\d\w? .{1,40} (street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|close)\b"
    r"|\w(straße|strasse|str\.|straat|weg|gatan|vej) \d|\d,? (rue|avenue) |\b(calle|rua|via|ul\.) .{1,40} \d",
    re.IGNORECASE,
)
_NUMBER_AND_WORD = re.compile(r"\d,? [^\W\d]{3}|[^\W\d]{3},? \d")
_PHONE_NAME = re.compile(
    r"[a-z]*(phone|telefon[eo]?)(number|nummer|no|nr)?|(tel|mobile|cell|fax|msisdn|contact)(number|no|nr)?"
)
_ADDRESS_NAME = re.compile(r"[a-z]*(address|addr|street)(line)?")
_ID_WORDS = {"id", "uuid", "identifier"}
_EXPORTED_INDEX = {"rownames", "row number", "unnamed"}
_MAYBE_ROW_NUMBER = {"index", "row", "no", "nr"}
"""Measurements have these names too, as nitric oxide has NO."""

MANY_CONTACTS = 6
"""A few values that look like addresses may be categories, such as "4 wheel drive". So many are not."""
COUNTER_ROWS = 100
"""So many different whole numbers may count the rows, whatever their name."""
DENSE = 0.6
SPARSE = 0.4
"""The least share of its range that a counter fills; and that it fills if it starts near 1, or is named as one.

A fold of the table has only some of its numbers.
"""


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]


def _named_as_one(name: str) -> bool:
    return bool(_ID_WORDS.intersection(_words(name))) or " ".join(_words(name)) in _EXPORTED_INDEX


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


def is_email(value: Any) -> bool:
    """Whether there is an email address anywhere in the value."""
    return isinstance(value, str) and "@" in value and bool(_EMAIL.search(value))


def are_contact_details(name: str, values: Sequence[Any]) -> bool:
    """Whether these distinct values include an email address or a telephone number, or many street addresses."""
    texts = [value for value in values if isinstance(value, str)]
    letters = "".join(_words(name))
    if _PHONE_NAME.fullmatch(letters) and any(_SEVEN_DIGITS.search(str(storable(value))) for value in values):
        return True
    texts = [text for text in texts if not _DECIMAL.fullmatch(text)]
    if any(map(is_email, texts)) or any(map(_PHONE.search, texts)):
        return True
    is_named_so = _ADDRESS_NAME.fullmatch(letters) and "at" not in _words(name)  # as "time at address" has
    street = _NUMBER_AND_WORD if is_named_so else _STREET
    return sum(bool(street.search(text) or _NATIONAL_PHONE.match(text)) for text in texts) >= MANY_CONTACTS


def not_categories(values: Sequence[Any]) -> bool:
    """Whether these distinct values are over 50 dates or over 100 phrases, however they repeat."""
    texts = list(map(str, values))
    dates = sum(bool(_DATE.match(text)) for text in texts)
    phrases = sum(text.count(" ") >= 2 for text in texts)
    return (len(texts) > 50 and 2 * dates > len(texts)) or (len(texts) > 100 and 2 * phrases > len(texts))


def numbers_are_identifier(name: str, numbers: np.ndarray, index: pd.Index) -> bool:
    """Whether numbers are named as an identifier or count the rows. Their order plays no part.

    `index` has the label of each number's row.
    """
    if not len(numbers) or (numbers != np.round(numbers)).any() or np.isinf(numbers).any():
        return False
    different = len(np.unique(numbers))
    if _named_as_one(name):
        return text_is_identifier(name, different, len(numbers))
    named = " ".join(_words(name)) in _MAYBE_ROW_NUMBER
    if different < len(numbers) or different <= (9 if named else COUNTER_ROWS):
        return False
    follows_index = index.dtype.kind == "i" and np.ptp(numbers - index.to_numpy()) == 0  # as in a sample of the rows
    least = SPARSE if named or 0 <= numbers.min() <= 10 else DENSE
    return bool(follows_index or different > least * (np.ptp(numbers) + 1))
