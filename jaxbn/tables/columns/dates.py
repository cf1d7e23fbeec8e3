"""This module reads dates as numbers, so that they can be binned."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbn.core.model.values import distinct, to_number
from jaxbn.errors import TableError

EPOCH = pd.Timestamp(0, unit="s")
"""Dates are counted in days from the start of 1970, as NumPy's are."""
_USE_ISO = "write it like 2020-01-31"
"""This is the remedy for a date that cannot be read, since a date in this form has only one reading."""
_YEAR_FIRST = re.compile(r"\s*\d{4}[-/.]\d")
"""Matches the start of a date whose year comes first, such as 2020-01-31."""
_YEAR_LAST = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.]\d{4}")
"""Matches a date such as 31/01/2020, and captures the two numbers before the year."""
_HAS_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")
"""Matches a run of exactly four digits. Without one, the year would have to be guessed."""


def are_dates(cuts: Sequence[Any]) -> bool:
    """Says whether any of the cut points is a date, or text such as 2020-01-31."""
    texts = [cut for cut in cuts if isinstance(cut, str) and to_number(cut) is None]
    return any(isinstance(cut, datetime.date | np.datetime64) for cut in cuts) or any(map(_YEAR_FIRST.match, texts))


def day_comes_first(column: pd.Series) -> bool | None:
    """Says whether dates such as 31/01/2020 have the day first. Returns None if they show neither order, or both."""
    matches = (_YEAR_LAST.match(cell) for cell in distinct(column)[1] if isinstance(cell, str))
    # Only a number above 12 shows the order, since it cannot be a month.
    orders = {int(date[1]) > 12 for date in matches if date and max(int(date[1]), int(date[2])) > 12}
    return orders.pop() if len(orders) == 1 else None


def read_days(name: str, column: pd.Series, day_first: bool | None = None) -> Float[np.ndarray, "rows"]:
    """Reads dates as days since `EPOCH`, with NaN for a missing one. A time with a zone counts as its clock shows."""
    if column.dtype.kind == "M":
        return np.asarray((column.dt.tz_localize(None) - EPOCH) / pd.Timedelta(days=1), float)
    codes, cells = distinct(column)
    return np.array([*(_day(name, cell, day_first) for cell in cells), np.nan])[codes]


def _day(name: str, cell: Any, day_first: bool | None) -> float:
    """Reads one date. If `day_first` is None, both orders are tried and must agree."""
    text = str(cell)
    number = to_number(text)
    if isinstance(cell, str) and number is not None and np.isnan(number):
        return np.nan
    try:
        if not _HAS_YEAR.search(text) or number is not None:
            raise ValueError
        if _YEAR_FIRST.match(text):
            readings = {pd.Timestamp(text)}
        else:
            date = _YEAR_LAST.match(text)
            if date and day_first is not None and int(date[2 if day_first else 1]) > 12:
                raise ValueError  # There is no such month, and pandas would silently swap it with the day.
            orders = (True, False) if day_first is None else (day_first,)
            readings = {pd.to_datetime(text, dayfirst=order, format="mixed") for order in orders}
    except (ValueError, OverflowError):
        raise TableError(f"Column {name!r} holds dates, but has {text!r}; {_USE_ISO}.") from None
    if len(readings) > 1:
        raise TableError(f"{text!r} in column {name!r} could have its day or its month first; {_USE_ISO}.")
    return float((readings.pop().tz_localize(None) - EPOCH) / pd.Timedelta(days=1))


def spelt(days: float) -> str:
    """Writes a number of days as an ISO date, with the time to the second unless it is midnight."""
    return str(np.datetime64(round(days * (24 * 60 * 60)), "s")).replace("T", " ").removesuffix(" 00:00:00")
