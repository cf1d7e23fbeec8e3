"""This module recognises columns that name a row or a person, and so say nothing about the case."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbn.core.model.structure import MAX_STATES
from jaxbn.core.model.values import distinct, read_numbers, storable

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
"""Matches each word of a column's name, such as "customer" and "ID" in customerID."""
_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b|\d\d?[- ][^\W\d]{3,9}[- ,]+\d{2,4}|[^\W\d]{3,9} \d\d?, \d{4}|\d\d?:\d\d"
)
"""Matches a date such as 2020-01-31, 31 Jan 2020 or January 31, 2020, or a time such as 9:30."""
_EMAIL = re.compile(r"[^@\s]@([\w-]+\.)+[^\W\d]{2,}\b")
"""Matches the core of an email address: a character, an @ and a domain with a dot."""
_PHONE = re.compile(
    r"\+\d[\d ()-]{8,}\d|\(\d{2,5}\) ?\d{3,4}[ -]?\d{3,4}|\b\d{3}[.-]\d{3}[.-]\d{4}\b|\b\d{3}-\d\d-\d{4}\b"
)
"""Matches numbers such as +44 20 7946 0000, (020) 794 6000 and 555-010-0000, or a US social security number."""
_NATIONAL_PHONE = re.compile(r"^0(?:[ ./-]?\d){8,11}$")
"""Matches nine to twelve digits that start with a zero, perhaps with separators, such as 020 7946 0000."""
_DECIMAL = re.compile(r"-?[1-9]\d*|[-+]?\d*\.\d*([eE][-+]?\d+)?")
"""Matches an ordinary integer or decimal number, whose digits must not be taken for a telephone number."""
_SEVEN_DIGITS = re.compile(r"(?:\d[ ()./-]{0,2}){7}")
"""Matches seven digits in a row, perhaps with separators, as even a local telephone number has."""
_STREET = re.compile(
    r"\d\w? .{1,40} (street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|close)\b"
    r"|\w(straße|strasse|str\.|straat|weg|gatan|vej) \d|\d,? (rue|avenue) |\b(calle|rua|via|ul\.) .{1,40} \d",
    re.IGNORECASE,
)
"""Matches a house number together with a word for a street, in English and some other European languages."""
_NUMBER_AND_WORD = re.compile(r"\d,? [^\W\d]{3}|[^\W\d]{3},? \d")
"""Matches a number beside a word, which is sign enough of an address in a column that is named as one."""
_PHONE_NAME = re.compile(
    r"[a-z]*(phone|telefon[eo]?)(number|nummer|no|nr)?|(tel|mobile|cell|fax|msisdn|contact)(number|no|nr)?"
)
"""Matches the joined words of a name for a telephone number, such as "homephone" or "mobileno"."""
_ADDRESS_NAME = re.compile(r"[a-z]*(address|addr|street)(line)?")
"""Matches the joined words of a name for an address, such as "billingaddress" or "addressline"."""
_ID_WORDS = {"id", "uuid", "identifier"}
"""A column is named as an identifier if any word of its name is one of these."""
_PERSON = (
    "(patient|subject|subj|participant|respondent|person|applicant|customer|cust|client|borrower|member|employee"
    "|student|user|account|household)"
)
_PERSON_NAME = re.compile(rf"{_PERSON}(name|id)|(first|last|full|sur)name|pid|usubjid|mrn")
"""Matches the joined words of a name that can only mean a person, such as "patientid" or "customername"."""
_MAYBE_PERSON_NAME = re.compile(rf"{_PERSON}(number|num|no|nr|key)?|name")
"""Matches a name such as "customer", which may also head a few kinds of customer, or a count."""
_FULL_NAME = re.compile(r"[A-Z][\w'-]+,?( [A-Z][\w.'-]*){1,2}")
"""Matches two or three capitalised words, as in "Jane Doe" or "DOE, Jane M."."""
_EXPORTED_INDEX = {"rownames", "row number", "unnamed"}
"""Programs such as R and pandas give these names to the row index when a table passes through a file."""
_MAYBE_ROW_NUMBER = {"index", "row", "no", "nr"}
"""These names only suggest a row number. Measurements have them too, as nitric oxide has NO."""

MANY_CONTACTS = 6
"""It takes this many values that look like addresses. Fewer may be categories, such as "4 wheel drive"."""
COUNTER_ROWS = 100
"""Past this many rows, whole numbers that all differ may be row numbers, whatever the column's name."""
DENSE = 0.6
"""Row numbers fill more than this share of their range. It is below 1 because a fold has only some of the rows."""
SPARSE = 0.4
"""This lower share is enough if the numbers start near 1, or the column's name suggests a row number."""


def _words(name: str) -> list[str]:
    """Splits a column's name into words in lower case."""
    return [word.lower() for word in _WORDS.findall(name)]


def named_as_person(name: str) -> bool:
    """Says whether the name can only mean a person, as "patient_id" does."""
    return bool(_PERSON_NAME.fullmatch("".join(_words(name))))


def are_full_names(values: Sequence[Any]) -> bool:
    """Says whether these are over 100 distinct values that nearly all look like people's names."""
    return len(values) > 100 and sum(bool(_FULL_NAME.fullmatch(str(value))) for value in values) > 0.9 * len(values)


def named_as_identifier(name: str) -> bool:
    """Says whether the name suggests a person, an identifier or an exported row index."""
    words = _words(name)
    is_person = named_as_person(name) or _MAYBE_PERSON_NAME.fullmatch("".join(words))
    return bool(is_person or _ID_WORDS.intersection(words) or " ".join(words) in _EXPORTED_INDEX)


def is_key(name: str, values: pd.Series) -> bool:
    """Says whether the column is an identifier that has a different value in every row."""
    start = values.iloc[:1000]  # Most columns are ruled out by their first rows, which is quicker.
    if not len(values) or (start.dtype.kind == "f" and (start % 1).any()) or len(distinct(start)[1]) < len(start):
        return False
    if values.duplicated().any():
        return False
    numbers, is_word = read_numbers(values)
    if is_word.any():
        return text_is_identifier(name, n_values=len(values), rows=len(values))
    return not np.isnan(numbers).any() and numbers_are_identifier(name, numbers, values.index)


def text_is_identifier(name: str, n_values: int, rows: float, shrunk: bool = False) -> bool:
    """Says whether a column has too many different values for them to be categories.

    `rows` leaves out copies. If the model's effects are `shrunk`, a category needs fewer rows.
    """
    named = named_as_identifier(name)
    rows_per_value = 4 if shrunk and not named and n_values < MAX_STATES else 10
    # The more values there are, the more rows each must have. Small tables get the benefit of the doubt.
    all_differ = n_values == rows and rows >= 10
    most_differ = n_values >= 20 and 2 * n_values > rows
    too_thin = n_values > (10 if named else 100) and rows_per_value * n_values > rows
    return all_differ or most_differ or too_thin


def is_email(value: Any) -> bool:
    """Says whether there is an email address anywhere in the value."""
    return isinstance(value, str) and "@" in value and bool(_EMAIL.search(value))


def are_contact_details(name: str, values: Sequence[Any]) -> bool:
    """Says whether these distinct values include an email address or a telephone number, or many street addresses."""
    joined_name = "".join(_words(name))
    if _PHONE_NAME.fullmatch(joined_name) and any(_SEVEN_DIGITS.search(str(storable(value))) for value in values):
        return True
    texts = [value for value in values if isinstance(value, str) and not _DECIMAL.fullmatch(value)]
    if any(map(is_email, texts)) or any(map(_PHONE.search, texts)):
        return True
    # A name such as "time at address" is not that of an address.
    named_as_address = _ADDRESS_NAME.fullmatch(joined_name) and "at" not in _words(name)
    street = _NUMBER_AND_WORD if named_as_address else _STREET
    return sum(bool(street.search(text) or _NATIONAL_PHONE.match(text)) for text in texts) >= MANY_CONTACTS


def not_categories(values: Sequence[Any]) -> bool:
    """Says whether these are over 50 distinct values that are mostly dates, or over 100 that are mostly phrases.

    A phrase has three words or more. How often the values repeat plays no part.
    """
    texts = list(map(str, values))
    dates = sum(bool(_DATE.match(text)) for text in texts)
    phrases = sum(text.count(" ") >= 2 for text in texts)
    return (len(texts) > 50 and 2 * dates > len(texts)) or (len(texts) > 100 and 2 * phrases > len(texts))


def numbers_are_identifier(name: str, numbers: Float[np.ndarray, "rows"], index: pd.Index) -> bool:
    """Says whether whole numbers are named as an identifier or number the rows. Their order plays no part.

    `index` has the label of each number's row.
    """
    if not len(numbers) or (numbers != np.round(numbers)).any() or np.isinf(numbers).any():
        return False
    n_values = len(np.unique(numbers))
    if named_as_identifier(name):
        return text_is_identifier(name, n_values, len(numbers))
    # With a name that suggests row numbers, ten rows are enough.
    suggestive_name = " ".join(_words(name)) in _MAYBE_ROW_NUMBER
    if n_values < len(numbers) or n_values <= (9 if suggestive_name else COUNTER_ROWS):
        return False
    # In a small sample of a table's rows the numbers are sparse, but they still keep step with the index.
    follows_index = index.dtype.kind == "i" and np.ptp(numbers - index.to_numpy()) == 0
    least_share = SPARSE if suggestive_name or 0 <= numbers.min() <= 10 else DENSE
    return bool(follows_index or n_values > least_share * (np.ptp(numbers) + 1))
