"""This module decides what a cell of a user's table means: a missing value, a number or a category."""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.precision import as_written, is_single
from jaxbn.core.model.structure import plain

MISSING = ("", "?")
"""These texts mean a missing value in any column. The question mark is how ARFF writes one."""
MISSING_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "."})
"""These texts mean a missing value only among numbers. As categories they are words like any other."""
WEIGHTS = "(weight)"
"""This column holds the row weights of a file that has its own. It is never a feature."""

_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
"""These pairs of letters stand for words, such as yes and no, so their case does not matter."""
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
"""Matches a full stop that follows a letter and ends the text, as in "yes."."""
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)")
"""Matches a plain number in lower case, such as -1, .5, 2e-3 or inf."""


def fold(text: str) -> str:
    """Returns the text in lower case, with single spaces, plain minus signs and one Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-").split())


def to_number(value: Any) -> float | None:
    """Returns the value as a number, NaN if it marks a missing number, or None if it is neither."""
    if isinstance(value, str):
        text = value if _NUMBER.fullmatch(value) else fold(value)  # Folding is slow, and most numbers need none.
        if text in MISSING_NUMBER:
            return math.nan
        return float(text) if _NUMBER.fullmatch(text) else None
    return float(value) if isinstance(value, Real | Decimal) and not isinstance(value, bool) else None


def loose_key(value: Any) -> Hashable:
    """Returns a key that the spellings of one value share: 1, 1.0, "1", True and "TRUE", or "Own " and "own"."""
    text = _FULL_STOP.sub("", fold(str(value))).removesuffix(" 00:00:00")  # A time at midnight matches its date.
    text = {"false": "0", "true": "1"}.get(text, text)
    # A Decimal keeps every digit of a long code. Very long texts, and codes such as "1e5", stay text.
    return Decimal(text) if len(text) < 100 and _NUMBER.fullmatch(text) and "e" not in text else text


def respellings(values: Iterable[Any]) -> list[list[str]]:
    """Groups the texts that differ only in case, spacing, Unicode form or a full stop, or as "1" and "1.0" do.

    Case carries meaning in codes that repeat one letter, such as Aa and aa, so those are not grouped. Nor are single
    letters, unless they are initials such as Y and N.
    """
    groups: dict[str, list[str]] = {}
    for value in values:
        if isinstance(value, str):
            key = _FULL_STOP.sub("", fold(value))
            key = re.sub(r"^(-?\d+)\.0+$", r"\1", key)  # This drops the ".0" of a whole number.
            groups.setdefault(key, []).append(value)
    letters = {key for key in groups if len(key) == 1 and key.isalpha()}
    initials = letters if any(letters <= pair for pair in _INITIALS) else set()
    case_matters = {key for key in groups if key.isalpha() and len(set(key)) == 1} - initials
    return [group for key, group in groups.items() if len(group) > 1 and key not in case_matters]


def commonest_spellings(codes: Int[np.ndarray, "rows"], values: Sequence[Any]) -> dict[str, list[str]]:
    """Maps the commonest spelling in each group of `respellings` to the others, given the result of `distinct`."""
    row_counts = dict(zip(values, np.bincount(codes[codes >= 0], minlength=len(values)).tolist(), strict=True))
    groups = (sorted(group, key=lambda text: (-row_counts[text], text)) for group in respellings(values))
    return {kept: others for kept, *others in groups}


def match(values: Iterable[Any], known: Iterable[Any]) -> list[int]:
    """Finds each value's position in `known`: its exact match, or else its only match by `loose_key`, or else -1."""
    exact: dict[Any, int] = {}
    loose: dict[Hashable, int] = {}
    for position, item in enumerate(known):
        exact[item] = position
        key = loose_key(item)
        loose[key] = -1 if key in loose else position
    return [exact[value] if value in exact else loose.get(loose_key(value), -1) for value in values]


def factorized(column: pd.Series) -> tuple[Int[np.ndarray, "rows"], pd.Index]:
    """Returns the result of `pd.factorize`, or an error that names the column."""
    try:
        codes, uniques = pd.factorize(column)
    except TypeError:
        raise TypeError(
            f"Column {column.name!r} holds lists or other containers; "
            "each cell of the argument must be a string or a number."
        ) from None
    return codes, uniques


def distinct(column: pd.Series) -> tuple[Int[np.ndarray, "rows"], list[Any]]:
    """Returns each row's position among the column's distinct values, or -1 if it is missing, and those values."""
    codes, uniques = factorized(column)
    cells = uniques.to_numpy(np.float32) if is_single(uniques.dtype) else uniques.tolist()
    values = [cell if type(cell) is str else python_value(cell) for cell in cells]
    present = [not is_marker(value) for value in values]
    kept = [value for value, keep in zip(values, present, strict=True) if keep]
    return recode(codes, np.where(present, np.cumsum(present) - 1, -1)), kept


def python_value(cell: Any) -> Any:
    """Converts a NumPy scalar to Python's. A number in single precision becomes the decimal that it stands for."""
    return as_written(cell) if isinstance(cell, np.float32 | np.float16) else plain(cell)


def is_marker(value: Any) -> bool:
    """Says whether this is text that stands for a missing value."""
    return isinstance(value, str) and value.strip() in MISSING


def recode(codes: Int[np.ndarray, "..."], new: Any) -> Int[np.ndarray, "..."]:
    """Returns `new[codes]`, except that the code -1 stays -1."""
    return np.append(np.asarray(new, np.int32), np.int32(-1))[codes]


def find_columns(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, pd.Series]:
    """Returns the frame's column for each of the `names` that it has, matched as `match` does."""
    names = list(names)
    exact_names = set(names)
    columns = {}
    for name, position in zip(names, match(names, frame.columns), strict=True):
        # A column that is exactly one variable's never stands in for another.
        if position >= 0 and (frame.columns[position] == name or frame.columns[position] not in exact_names):
            columns[name] = frame.iloc[:, position]
    return columns


def read_numbers(column: pd.Series) -> tuple[Float[np.ndarray, "rows"], Bool[np.ndarray, "rows"]]:
    """Returns the column as floats, with NaN where it has no number, and a mask of the cells that hold words."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)
    if column.dtype.kind == "m":  # Durations are counted in days.
        return read_numbers(column / pd.Timedelta(days=1))
    codes, values = distinct(column)
    parsed = [*map(to_number, values), math.nan]  # The code -1 picks the last entry.
    return np.array(parsed, float)[codes], np.array([number is None for number in parsed])[codes]


def storable(value: Any) -> bool | int | float | str:
    """Converts a category to a type that a model file can hold.

    A whole float becomes an integer, since pandas makes floats of the integers in a column with a missing value.
    """
    value = plain(value)
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    return value if type(value) in (bool, int, str) else str(value)
