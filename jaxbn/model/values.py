"""What a cell of a user's table means: missing, a number or a category."""

import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.errors import JaxbnError, TableError
from jaxbn.model.structure import plain

MISSING = ("", "?")
MISSING_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "-", "."})
"""Missing among numbers only: as categories these are words like any other."""
WEIGHTS = "(weight)"
"""The column that holds the row weights of a file that has its own. It is never a feature."""

_INITIALS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
"""Single letters that stand for a word, whatever their case."""
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)")


def fold(text: str) -> str:
    """Text with case, spacing and Unicode form levelled."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\N{MINUS SIGN}", "-").split())


def to_number(value: Any) -> float | None:
    """The value as a number, NaN if it marks a missing number, or None if it is neither."""
    if isinstance(value, str):
        text = value if _NUMBER.fullmatch(value) else fold(value)  # most need no folding, which is slow
        if text in MISSING_NUMBER:
            return math.nan
        return float(text) if _NUMBER.fullmatch(text) else None
    return float(value) if isinstance(value, Real | Decimal) and not isinstance(value, bool) else None


def loose_key(value: Any) -> Hashable:
    """A key shared by the spellings of one value: 1, 1.0 and "1"; True, "TRUE" and 1; "Own " and "own"."""
    text = _FULL_STOP.sub("", fold(str(value))).removesuffix(" 00:00:00")
    text = {"false": "0", "true": "1"}.get(text, text)
    return Decimal(text) if len(text) < 100 and _NUMBER.fullmatch(text) and "e" not in text else text


def respellings(values: Iterable[Any]) -> list[list[str]]:
    """Groups of texts that differ only in case, spacing, Unicode form or a full stop, or as 1 and 1.0 do.

    Codes such as Aa and aa are no such group, and nor are single letters other than initials such as Y and N.
    """
    groups: dict[str, list[str]] = {}
    for value in values:
        if isinstance(value, str):
            groups.setdefault(re.sub(r"^(-?\d+)\.0+$", r"\1", _FULL_STOP.sub("", fold(value))), []).append(value)
    letters = {key for key in groups if len(key) == 1 and key.isalpha()}
    initials = letters if any(letters <= pair for pair in _INITIALS) else ()
    return [
        group
        for key, group in groups.items()
        if len(group) > 1 and (len(set(key)) > 1 or not key.isalpha() or key in initials)
    ]


def commonest_spellings(codes: np.ndarray, values: Sequence[Any]) -> dict[str, list[str]]:
    """From the result of `distinct`: the commonest of each group of `respellings`, and the others of its group."""
    rows = dict(zip(values, np.bincount(codes[codes >= 0], minlength=len(values)).tolist(), strict=True))
    groups = (sorted(group, key=lambda text: (-rows[text], text)) for group in respellings(values))
    return {kept: others for kept, *others in groups}


def match(values: Iterable[Any], known: Iterable[Any]) -> list[int]:
    """Each value's position in `known`: exact if possible, else by `loose_key` if unique, else -1."""
    exact: dict[Any, int] = {}
    loose: dict[Hashable, int] = {}
    for position, item in enumerate(known):
        exact[item] = position
        key = loose_key(item)
        loose[key] = -1 if key in loose else position
    return [exact[value] if value in exact else loose.get(loose_key(value), -1) for value in values]


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Each row's position among the column's distinct values, -1 if missing, and those values."""
    try:
        codes, uniques = pd.factorize(column)
    except TypeError:
        raise TypeError(
            f"Column {column.name!r} holds lists or other containers; "
            "each cell of the argument must be a string or a number."
        ) from None
    values = [value if type(value) is str else plain(value) for value in uniques.tolist()]
    present = [not is_marker(value) for value in values]
    kept = [value for value, keep in zip(values, present, strict=True) if keep]
    return recode(codes, np.where(present, np.cumsum(present) - 1, -1)), kept


def is_marker(value: Any) -> bool:
    """Whether this is text that stands for a missing value."""
    return isinstance(value, str) and value.strip() in MISSING


def recode(codes: np.ndarray, new: Any) -> np.ndarray:
    """`new[codes]`, with -1 staying -1."""
    return np.append(np.asarray(new, np.int32), np.int32(-1))[codes]


def as_frame(table: Any) -> pd.DataFrame:
    """A pandas or Polars frame, an Arrow table, a mapping of columns or a list of cases, as pandas."""
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    elif isinstance(table, Mapping):
        one_case = not any(map(pd.api.types.is_list_like, table.values()))
        if len({len(column) for column in table.values() if isinstance(column, list | tuple | np.ndarray)}) > 1:
            raise JaxbnError("The columns differ in length; give each one value for every row.")
        table = pd.DataFrame([table] if one_case else table)
    elif isinstance(table, list) and table and all(isinstance(case, Mapping) for case in table):
        table = pd.DataFrame(table)
    if not isinstance(table, pd.DataFrame):
        raise JaxbnError(f"Expected a data frame with named columns, not {type(table).__name__}.")
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise TableError(f"Two columns are named {name!r}; rename one.")
    return table


def find_columns(frame: pd.DataFrame, names: Iterable[str]) -> dict[str, pd.Series]:
    """The frame's columns for those of `names` that it has, matched as `match` does."""
    names = list(names)
    taken = set(names)
    found = {}
    for name, position in zip(names, match(names, frame.columns), strict=True):
        # A column that is exactly one variable's never stands in for another.
        if position >= 0 and (frame.columns[position] == name or frame.columns[position] not in taken):
            found[name] = frame.iloc[:, position]
    return found


def read_numbers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The column as floats, NaN where it has no number, and a mask of the cells that hold something else."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(float, na_value=np.nan), np.zeros(len(column), bool)
    if column.dtype.kind == "m":  # durations, in days
        return read_numbers(column / pd.Timedelta(days=1))
    codes, values = distinct(column)
    parsed = [*map(to_number, values), math.nan]
    return np.array(parsed, float)[codes], np.array([number is None for number in parsed])[codes]


def storable(value: Any) -> bool | int | float | str:
    """A category as a type that a model file holds. Whole floats are integers that met a missing value."""
    value = plain(value)
    if isinstance(value, float) and math.isfinite(value):
        return int(value) if value.is_integer() else value
    return value if type(value) in (bool, int, str) else str(value)
