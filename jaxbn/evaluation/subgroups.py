"""Reads the column that results are broken down by, and chooses the class that they speak of."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.classifier.class_settings import class_position
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.columns import dates
from jaxbn.columns.spelling import dialect_of, judged
from jaxbn.errors import JaxbnError, TooLargeError, notify, plural
from jaxbn.evaluation.slices import MISSING, range_label, ranges
from jaxbn.model.values import commonest_spellings, distinct, read_numbers, recode, storable, to_number

MOST_NUMBERS = 50
"""A column with more different numbers or dates than this is a measurement, and is cut into ranges."""
MOST_SUBGROUPS = 1000
"""A column with more different values than this is refused, as it is likely to be an identifier."""
THIN_CLASS = 30
"""Among more than two classes, one with fewer training rows is too thin to be spoken of by default."""
TIE = 0.01
"""Class shares within this fraction of each other are a tie, so that rounding does not choose the class."""


def positive_class(named: Any, model: BNClassifier, shares: Float[np.ndarray, " classes"]) -> Any:
    """The class that the user `named`, or else the rarest by the model's `shares`. A tie goes to the later class."""
    position = class_position(named, model.classes_)
    if position is None:
        is_thin = shares * model.n_rows_ < THIN_CLASS
        if len(shares) > 2 and not is_thin.all():
            shares = np.where(is_thin, np.inf, shares)
        position = int(np.flatnonzero(shares <= shares.min() * (1 + TIE))[-1])
    return model.classes_.tolist()[position]


def subgroups_of(by: Any, n_rows: int, rows: Int[np.ndarray, " cases"]) -> pd.Series | None:
    """The subgroup of each of these `rows` of a table, as a named categorical of text, whose order is for showing."""
    if by is None:
        return None
    column = by if isinstance(by, pd.Series) else pd.Series(by.to_pandas() if hasattr(by, "to_pandas") else by)
    if len(column) != n_rows:
        raise JaxbnError(f"`by` has {plural(len(column), 'value')} for {plural(n_rows, 'row')}; give one for each row.")
    name = "group" if column.name is None else str(column.name)
    cells = column.iloc[rows].to_frame(name)
    cells.attrs["dialect"] = dialect_of(column)
    column = judged(cells)[name]
    codes, values = distinct(column)
    is_dated = column.dtype.kind == "M"
    is_numeric = column.dtype != "category" and all(to_number(value) is not None for value in values)
    if len(values) > MOST_NUMBERS and (is_dated or is_numeric):
        numbers = dates.read_days(name, column, None) if is_dated else read_numbers(column)[0]
        ends = ranges(numbers[~np.isnan(numbers)])
        codes = np.where(np.isnan(numbers), -1, np.searchsorted([high for _, high in ends], numbers))
        labels = order = [range_label(low, high, is_dated) for low, high in ends]
        notify(f"{name!r} has {len(values):,} different values, so results are given for {plural(len(ends), 'range')}.")
    elif len(values) > MOST_SUBGROUPS:
        raise TooLargeError(
            f"{name!r} has {len(values):,} different values, and results are given for at most {MOST_SUBGROUPS:,}; "
            "group them. To keep a customer's rows together, use `groups` or --groups."
        )
    else:
        usual = {other: kept for kept, others in commonest_spellings(codes, values).items() for other in others}
        labels = [str(storable(usual.get(value, value))).removesuffix(" 00:00:00") for value in values]
        order = sorted(labels, key=lambda label: (is_numeric and to_number(label), label))
        if column.dtype == "category":
            order = [*(str(storable(category)) for category in column.cat.categories), *order]
    categories = pd.Index([*order, MISSING]).unique()
    codes = recode(np.where(codes < 0, len(labels), codes), categories.get_indexer([*labels, MISSING]))
    return pd.Series(pd.Categorical.from_codes(codes, categories).remove_unused_categories(), name=name)
