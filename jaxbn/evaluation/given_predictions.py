"""Reads the probabilities that another model gave, as an array with the rows and classes of an evaluation."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxbn.classifier.fitted.model import ByClass
from jaxbn.core.model.values import match
from jaxbn.errors import JaxbnError, listing, plural

PREFIX = "p_"
"""`predict_table` writes this before the name of each class."""
SUM_TOLERANCE = 0.011
"""A row's probabilities may miss a sum of 1 by this much, so that rounded ones are accepted."""
FLOAT_ERROR = 1e-5
"""A smaller miss is only that of float32, and is left as it is."""


def as_table(predictions: Any, n_rows: int, index: pd.Index | None) -> pd.DataFrame:
    """The predictions as a frame with a line for each row of X, whose `index` is given if X is from pandas."""
    is_indexed = isinstance(predictions, pd.Series | pd.DataFrame)
    if hasattr(predictions, "to_pandas"):
        predictions = predictions.to_pandas()
    try:
        is_labelled = isinstance(predictions, pd.Series | pd.DataFrame | dict)
        table = pd.DataFrame(predictions if is_labelled else np.asarray(predictions))
    except ValueError:
        raise JaxbnError(
            "It must be a classifier with predict_proba, probabilities for each row, or the name of a column of X. "
            f"This {type(predictions).__name__} is none of those."
        ) from None
    if len(table) != n_rows:
        raise JaxbnError(f"It has {plural(len(table), 'prediction')} for {plural(n_rows, 'row')}; give one for each.")
    if is_indexed and index is not None and not table.index.equals(index):
        # An index that only counts the rows says nothing of their order, unless X has those numbers in another order.
        only_counts = table.index.equals(pd.RangeIndex(n_rows))
        if not only_counts or table.index.isin(index).all():
            raise JaxbnError(
                "Its index is not that of X, so its rows may be in another order. Use .loc[X.index] to match them by "
                "label, or .set_axis(X.index) if they are in the same order."
            )
    return table


def with_classes(table: pd.DataFrame, classes: list[Any], positive: Any) -> pd.DataFrame:
    """The table's columns of probabilities, each labelled with its class.

    A single column that names no class is that of the `positive` one. Several unnamed ones are in the classes' order.
    """
    labels = table.columns.tolist()
    if isinstance(table.columns, pd.RangeIndex) and labels == list(range(len(labels))):
        if len(labels) not in (1, len(classes)):
            raise JaxbnError(f"It has {plural(len(labels), 'column')}, but the classes are {listing(classes)}.")
        return table.set_axis([positive] if len(labels) == 1 else classes, axis=1)
    has_prefix = [str(label).startswith(PREFIX) for label in labels]
    if -1 in match(labels, classes) and any(has_prefix):
        table = table.loc[:, has_prefix]
        labels = [label.removeprefix(PREFIX) for label in table.columns]
    positions = match(labels, classes)
    if positions == [-1]:
        return table.set_axis([positive], axis=1)
    if unknown := [label for label, position in zip(labels, positions, strict=True) if position < 0]:
        raise JaxbnError(
            f"It has the unknown class {listing(unknown)}. Give its probabilities as a frame whose columns are "
            f"{listing(classes)}."
        )
    return table.set_axis([classes[position] for position in positions], axis=1)


def probabilities(table: pd.DataFrame, classes: list[Any], rows: Int[np.ndarray, " rows"]) -> ByClass:
    """The checked probabilities of all classes, from a result of `with_classes` whose lines are these `rows` of X."""
    labels = table.columns.tolist()
    is_one_of_two = len(labels) == 1 and len(classes) == 2
    if not is_one_of_two and sorted(match(labels, classes)) != list(range(len(classes))):
        raise JaxbnError(f"It must give one probability for each of {listing(classes)}, not for {listing(labels)}.")
    proba = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    is_wrong = ~((proba >= 0) & (proba <= 1 + FLOAT_ERROR))
    if is_wrong.any():
        line, column = np.argwhere(is_wrong)[0]
        value = table.iloc[:, column].tolist()[line]
        raise JaxbnError(f"Row {rows[line] + 1:,} has {value!r}, which is not a probability from 0 to 1.")
    if is_one_of_two:
        if table.dtypes.iloc[0].kind in "biu":
            raise JaxbnError("It has decisions, 0 or 1, and not probabilities; use predict_proba.")
        return np.where([name == labels[0] for name in classes], proba, 1 - proba).clip(0, 1)
    totals = proba.sum(1, keepdims=True)
    misses = np.abs(totals - 1)
    if misses.max() > SUM_TOLERANCE:
        line = misses.argmax()
        raise JaxbnError(f"The probabilities of row {rows[line] + 1:,} sum to {totals[line, 0]:.3g}, and not to 1.")
    return np.where(misses > FLOAT_ERROR, proba / totals, proba)[:, match(classes, labels)]
