"""This module turns the tables that users pass into pandas frames, and finds what they name in them."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.core.model.precision import as_written, float_bits
from jaxbn.core.model.values import find_columns, match
from jaxbn.errors import JaxbnError, TableError, listing, notify

LARGEST_EXACT = 2**53
"""A float holds every whole number up to this one."""
MOST_SUSPECTS = 20
"""A table with more unused columns than this is not searched for misspelt names, as some would be alike by chance."""


def as_frame(table: Any) -> pd.DataFrame:
    """Converts a pandas or Polars frame, an Arrow table, a mapping of columns or a list of cases to pandas."""
    if isinstance(table, Mapping) and not any(map(pd.api.types.is_list_like, table.values())):
        table = [table]
    frame = table if isinstance(table, pd.DataFrame) else _converted(table)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise TableError(f"Two columns are named {name!r}; rename one.")
    if frame is not table and len(frame) > 1:
        _restore_whole_numbers(frame, table)
    return with_usual_types(frame)


def _converted(table: Any) -> pd.DataFrame:
    frame = None
    if hasattr(table, "to_pandas"):
        frame = table.to_pandas()
    elif isinstance(table, Mapping):
        lengths = {len(column) for column in table.values() if isinstance(column, list | tuple | np.ndarray)}
        if len(lengths) > 1:
            raise JaxbnError("The columns differ in length; give each one value for every row.")
        frame = pd.DataFrame(table)
    elif isinstance(table, list) and table and all(isinstance(case, Mapping) for case in table):
        frame = pd.DataFrame(table)
    if not isinstance(frame, pd.DataFrame):
        raise JaxbnError(f"Expected a data frame with named columns, not {type(table).__name__}.")
    return frame


def _restore_whole_numbers(frame: pd.DataFrame, table: Any) -> None:
    """Beside a missing value, pandas makes floats of whole numbers. Any that this rounds are put back, in place."""
    for name in frame.columns[frame.dtypes == np.float64]:
        numbers = frame[name].to_numpy()
        if (np.abs(numbers) >= LARGEST_EXACT).any() and np.isnan(numbers).any():
            cells = [case.get(name) for case in table] if isinstance(table, list) else table[name]
            values = cells.to_pylist() if hasattr(cells, "to_pylist") else list(cells)
            frame[name] = pd.Series(values, index=frame.index, dtype=object)


def with_usual_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Converts the two types that pandas holds but cannot work on: half precision, and Arrow's dictionaries."""
    changed = {}
    for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True):
        if float_bits(dtype) == 16:
            halves, codes = np.unique(frame[name].to_numpy(np.float16, na_value=np.nan), return_inverse=True)
            changed[name] = np.array([*map(as_written, halves)], np.float32)[codes]
        elif isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
            changed[name] = frame[name].array.__arrow_array__().to_pandas().array
    if changed:
        frame = frame.copy(deep=False)
        for name, column in changed.items():
            frame[name] = column
    return frame


def in_order(values: Any, states: Sequence[Any], what: str) -> Any:
    """Puts the columns of a frame, or the entries of a Series or a mapping, in the order of the states they name.

    Anything without names is returned as it is. The numbers that pandas gives by default are not names.
    """
    if hasattr(values, "columns") and hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if not isinstance(values, pd.DataFrame | pd.Series | Mapping):
        return values
    labels = values.keys()
    order = match(states, labels)
    names_each_once = sorted(order) == list(range(len(labels)))
    if isinstance(labels, pd.RangeIndex):
        if names_each_once and order != sorted(order):
            raise JaxbnError(
                f"{what} has the labels {listing(labels)}, which could be its states or mere positions, and the "
                f"states are in the order {listing(states)}; give an array in that order."
            )
        return values
    if not names_each_once:
        raise JaxbnError(
            f"{what} has the labels {listing(labels)}, but the states are {listing(states)}; "
            "name each state once, or give an array in their order."
        )
    if isinstance(values, Mapping):
        return [list(values.values())[position] for position in order]
    return values.take(order, axis=values.ndim - 1)


def notice_other_order(X: Any, **by_row: Any) -> None:
    """Gives a notice for each of `by_row` whose index is that of `X` in another order.

    Rows are paired by position, as in scikit-learn. That is likely a mistake if their labels pair them otherwise.
    """
    if not isinstance(X, pd.DataFrame):
        return
    for name, values in by_row.items():
        if not isinstance(values, pd.Series | pd.DataFrame) or len(values) != len(X) or values.index.equals(X.index):
            continue
        if X.index.is_unique and values.index.is_unique and values.index.isin(X.index).all():
            notify(
                f"The index of {name} is that of X in another order, and rows are paired by position. "
                f"To pair them by their labels, pass {name}.loc[X.index].",
                kind="other_order",
                column=name,
            )


def notice_misspelt(frame: pd.DataFrame, names: Collection[str]) -> None:
    """Gives a notice for an unused column that is spelt like one of the `names`, and fills only that one's gaps."""
    found = find_columns(frame, names)
    used = {column.name for column in found.values()}
    unused = [label for label in frame.columns if label not in used]
    if len(unused) > MOST_SUSPECTS:
        return
    for label in unused:
        is_filled = frame[label].notna()
        for name in difflib.get_close_matches(str(label), names, cutoff=0.7):
            if is_filled.any() and (name not in found or found[name][is_filled].isna().all()):
                notify(
                    f"{label!r} is ignored, and {name!r} is missing there; is it misspelt?",
                    kind="misspelt",
                    column=name,
                )
                break
