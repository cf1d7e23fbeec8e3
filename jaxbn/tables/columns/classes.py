"""This module turns the cells of a target into classes."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from sklearn.utils.validation import column_or_1d

from jaxbn.core.model.structure import MAX_STATES
from jaxbn.core.model.values import commonest_spellings, distinct, fold, match, recode, storable, to_number
from jaxbn.errors import JaxbnError, TableError, TooLargeError, listing, notify, plural

_SYNONYMS = ({"y", "yes", "true", "t", "1"}, {"n", "no", "false", "f", "0"}, {"m", "male"}, {"f", "female"})
"""Two classes in one of these sets probably mean the same. They get a notice, but are not merged."""
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,14})(\.0+)?")
"""Matches a whole number, such as 12 or 12.0, with no leading zero and at most 15 digits, which a float holds."""


class Labels(NamedTuple):
    """A target's classes, and the class of each row."""

    name: str | None
    """The target's name, if y had one."""
    classes: Shaped[np.ndarray, "classes"]
    """The classes are sorted, as scikit-learn's metrics assume."""
    codes: Int[np.ndarray, "rows"]
    """Each row's position in `classes`, or -1."""
    declared: tuple[Any, ...] = ()
    """The categories of a categorical y, in its own order."""
    is_ordered: bool = False
    """Whether that order is declared to mean something, as that of a disease's stages does."""

    def weighted(self, weights: Float[np.ndarray, "rows"], batch: bool = False) -> "Labels":
        """Removes the class of each row whose weight is 0. At least two classes must remain, except in a `batch`."""
        codes = np.where(weights > 0, self.codes, -1)
        kept = self.classes[np.unique(codes[codes >= 0])].tolist()
        if not kept and not batch:
            raise TableError("Every weight is zero, so there is no row to learn from.")
        if len(kept) == 1 and not batch:
            raise TableError(f"Only one class, {kept[0]!r}, has weights above zero; a classifier needs at least two.")
        return self._replace(codes=codes)


def target_cells(y: Any) -> pd.Series:
    """Converts the y that the user passed to a Series."""
    if y is None:
        raise JaxbnError("BNClassifier requires y to be passed, but the target y is None.")
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series | pd.Categorical):
        # A list is kept as objects, or NumPy would turn numbers beside text into text.
        y = column_or_1d(np.array(y, object) if isinstance(y, list) else np.asarray(y), warn=True)
    return y if isinstance(y, pd.Series) else pd.Series(y)


def labels_of(column: pd.Series, batch: bool = False, from_file: bool = False) -> Labels:
    """Finds the classes that occur. A `batch` of a larger table may have a single class, and keeps all declared ones.

    A file has no types, so text `from_file` becomes whole numbers or booleans if all of it can, as in pandas.
    """
    codes, values = distinct(column)
    if not values and batch:
        return Labels(name=None, classes=np.zeros(0, object), codes=codes)
    if not values:
        raise TableError("No row has a class: every value of the target y is empty or NaN.")
    _check_classes(values, len(codes))
    is_declared = column.dtype == "category"
    if from_file and not is_declared:
        values = _typed(values)
    for kept, others in commonest_spellings(codes, values).items():
        notify(f"The class {listing(others)} is read as {kept!r}.")
        values = [kept if cell in others else cell for cell in values]

    declared: tuple[Any, ...] = ()
    if is_declared:
        _, categories = distinct(pd.Series(column.cat.categories))
        declared = tuple(map(storable, categories))
    try:
        names = sorted({*map(storable, values), *(declared if batch else ())})
    except TypeError:
        raise TableError(f"The classes mix text and numbers ({listing(values)}); make them one type.") from None
    if len(names) == 1 and not batch:
        raise TableError(f"The target has only one class, {names[0]!r}; a classifier needs rows of at least two.")
    numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    classes = np.array(names, column.dtype) if numeric else class_array(names)
    if all(type(cell) is float for cell in values) and from_file:
        classes = classes.astype(float)
    name = column.name if isinstance(column.name, str) and column.name else None
    declared = tuple(category for category in declared if category in names)
    codes = recode(codes, match(values, names))
    return Labels(name, classes, codes, declared, is_ordered=bool(is_declared and column.cat.ordered))


def _typed(cells: Sequence[Any]) -> list[Any]:
    """Converts texts that are all whole numbers, or all booleans. Codes with leading zeros stay text."""
    if all(isinstance(cell, str) and _WHOLE_NUMBER.fullmatch(cell) for cell in cells):
        are_floats = all("." in cell for cell in cells)
        return [float(cell) if are_floats else int(float(cell)) for cell in cells]
    if all(isinstance(cell, str) and fold(cell) in ("true", "false") for cell in cells):
        return [fold(cell) == "true" for cell in cells]
    return list(cells)


def class_array(names: Sequence[Any]) -> Shaped[np.ndarray, "classes"]:
    """Returns the classes as an array, in which any texts stay Python strings."""
    return np.array(names, object if isinstance(names[0], str) else None)


def _check_classes(distinct_values: Sequence[Any], rows: int) -> None:
    """Refuses a target that looks like a measurement or an identifier."""
    if any(isinstance(value, float) and np.isinf(value) for value in distinct_values):
        raise TableError("Input y contains infinity; every class must be a label or a whole number.")
    fractions = [value for value in distinct_values if (to_number(value) or 0) % 1 > 0]
    # A few texts such as "2.5" can be labels, but floats with decimals cannot.
    if any(isinstance(value, float) for value in fractions) or len(fractions) > 20:
        raise TableError(
            f"Unknown label type: the target holds continuous values such as {fractions[0]}; "
            "group them into classes first."
        )
    # Past 100 classes, there must be two rows to a class on average.
    if len(distinct_values) > min(MAX_STATES, max(100, rows // 2)):
        raise TooLargeError(
            f"The target has {len(distinct_values):,} different values in {plural(rows, 'row')}, too many for classes; "
            "check that it is the right column, or group them."
        )


def notice_odd_classes(labels: Labels) -> None:
    """Gives a notice for classes that look like missing values, measurements, or synonyms of each other."""
    names = labels.classes.tolist()
    rows = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.classes))
    for name, size in zip(names, rows, strict=True):
        if isinstance(name, str) and name.upper() in ("NA", "N/A", "#N/A", "NULL") and size:
            notify(f"{name!r} is read as a class, of {plural(size, 'row')}; if it marks a gap, use --missing {name}.")
    if len(names) > max(20, rows.sum() / 10) and all(to_number(name) is not None for name in names):
        notify(
            f"The target has {len(names)} different numbers in {plural(rows.sum(), 'row')}, and each is read as a "
            "class; if it is a measurement, group it first."
        )
    for synonyms in _SYNONYMS:
        alike = [name for name in names if isinstance(name, str) and fold(name) in synonyms]
        if len(alike) > 1 and max(map(len, alike)) > 1:  # Single letters may be those of an alphabet.
            notify(f"The classes {listing(alike)} are kept apart; if they mean the same, spell them one way.")
