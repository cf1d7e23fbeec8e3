"""Dates as numbers: the days since the start of 1970."""

import datetime
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.errors import TableError
from jaxbn.model.values import distinct, to_number

EPOCH = pd.Timestamp(0, unit="s")
_YEAR_FIRST = re.compile(r"\s*\d{4}[-/.]\d")
_YEAR_LAST = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.]\d{4}")
_HAS_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")


def are_dates(cuts: Sequence[Any]) -> bool:
    """Whether cut points are dates, or text such as 2020-01-31."""
    return any(
        isinstance(cut, datetime.date | np.datetime64)
        or (isinstance(cut, str) and to_number(cut) is None and _YEAR_FIRST.match(cut))
        for cut in cuts
    )


def day_comes_first(column: pd.Series) -> bool | None:
    """The order that dates such as 31/01/2020 show. None if they show neither order, or both."""
    found = (_YEAR_LAST.match(cell) for cell in distinct(column)[1] if isinstance(cell, str))
    orders = {int(date[1]) > 12 for date in found if date and max(int(date[1]), int(date[2])) > 12}
    return orders.pop() if len(orders) == 1 else None


def read_days(name: str, column: pd.Series, day_first: bool | None = None) -> np.ndarray:
    """NaN for a gap. A time with a zone counts as its clock shows it."""
    if column.dtype.kind == "M":
        return np.asarray((column.dt.tz_localize(None) - EPOCH) / pd.Timedelta(days=1), float)
    codes, cells = distinct(column)
    return np.array([*(_day(name, cell, day_first) for cell in cells), np.nan])[codes]


def _day(name: str, cell: Any, day_first: bool | None) -> float:
    text = str(cell)
    if isinstance(cell, str) and (number := to_number(text)) is not None and np.isnan(number):
        return np.nan
    try:
        if not _HAS_YEAR.search(text) or to_number(text) is not None:
            raise ValueError
        if _YEAR_FIRST.match(text):
            readings = {pd.Timestamp(text)}
        else:
            orders = (True, False) if day_first is None else (day_first,)
            if day_first is not None and (date := _YEAR_LAST.match(text)) and int(date[2 if day_first else 1]) > 12:
                raise ValueError  # pandas would swap the two
            with warnings.catch_warnings(action="ignore"):  # that only the other order fits
                readings = {pd.to_datetime(text, dayfirst=order) for order in orders}
    except (ValueError, OverflowError):
        raise TableError(f"Column {name!r} holds dates, but has {text!r}; write it like 2020-01-31.") from None
    if len(readings) > 1:
        raise TableError(
            f"{text!r} in column {name!r} could have its day or its month first; write it like 2020-01-31."
        )
    return float((readings.pop().tz_localize(None) - EPOCH) / pd.Timedelta(days=1))


def spelt(days: float) -> str:
    """In ISO form, to the second."""
    return str(np.datetime64(round(days * 86400), "s")).replace("T", " ").removesuffix(" 00:00:00")
