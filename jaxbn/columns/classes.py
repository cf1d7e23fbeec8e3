"""From the cells of a target to its classes."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from jaxbn.columns.weights import Weighting, cases_of, read_weights
from jaxbn.errors import JaxbnError, TableError, TooLargeError, listing, notify, plural
from jaxbn.model.structure import MAX_STATES
from jaxbn.model.values import commonest_spellings, distinct, fold, match, recode, storable, to_number

_SYNONYMS = ({"y", "yes", "true", "t", "1"}, {"n", "no", "false", "f", "0"}, {"m", "male"}, {"f", "female"})
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,14})(\.0+)?")


class Labels(NamedTuple):
    name: str | None
    classes: np.ndarray
    """Sorted, as scikit-learn's metrics assume."""
    codes: np.ndarray
    """Each row's position in `classes`, or -1."""
    declared: tuple[Any, ...] = ()
    """The categories of a categorical y, in its own order."""
    cases: np.ndarray | None = None
    """How many cases each row counts as, unless all count as one. A row of no weight has no class."""

    @property
    def weights(self) -> np.ndarray:
        return np.ones(len(self.codes)) if self.cases is None else self.cases

    def weighted(self, sample_weight: Any, weighting: Weighting, batch: bool = False) -> "Labels":
        """A `batch` among others may be left with one class, or none."""
        weights = cases_of(read_weights(sample_weight, self.codes >= 0), weighting)
        codes = np.where(weights > 0, self.codes, -1)
        left = self.classes[np.unique(codes[codes >= 0])].tolist()
        if not left and not batch:
            raise TableError("Every weight is zero, so there is no row to learn from.")
        if len(left) == 1 and not batch:
            raise TableError(f"Only one class, {left[0]!r}, has weights above zero; a classifier needs at least two.")
        return self._replace(codes=codes, cases=None if np.isin(weights, (0, 1)).all() else weights)


def target_cells(y: Any) -> pd.Series:
    if y is None:
        raise JaxbnError("BNClassifier requires y to be passed, but the target y is None.")
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series | pd.Categorical):
        y = column_or_1d(np.array(y, object) if isinstance(y, list) else np.asarray(y), warn=True)
    return y if isinstance(y, pd.Series) else pd.Series(y)


def labels_of(column: pd.Series, batch: bool = False, from_file: bool = False) -> Labels:
    """The classes that occur. A `batch` among others may have a single class, and keeps any that are declared.

    A file has no types, so text `from_file` becomes whole numbers or booleans if all of it is, as in pandas.
    """
    codes, seen = distinct(column)
    if not seen and batch:
        return Labels(None, np.zeros(0, object), codes)
    if not seen:
        raise TableError("No row has a class: every value of the target y is empty or NaN.")
    _check_classes(seen, len(codes))
    is_declared = column.dtype == "category"
    if from_file and not is_declared:
        seen = _typed(seen)
    for kept, others in commonest_spellings(codes, seen).items():
        notify(f"The class {listing(others)} is read as {kept!r}.")
        seen = [kept if cell in others else cell for cell in seen]

    declared = tuple(map(storable, distinct(pd.Series(column.cat.categories))[1])) if is_declared else ()
    try:
        names = sorted({*map(storable, seen), *(declared if batch else ())})
    except TypeError:
        raise TableError(f"The classes mix text and numbers ({listing(seen)}); make them one type.") from None
    if len(names) == 1 and not batch:
        raise TableError(f"The target has only one class, {names[0]!r}; a classifier needs rows of at least two.")
    numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    classes = np.array(names, column.dtype) if numeric else class_array(names)
    if all(type(cell) is float for cell in seen) and from_file:
        classes = classes.astype(float)
    name = column.name if isinstance(column.name, str) and column.name else None
    return Labels(name, classes, recode(codes, match(seen, names)), tuple(each for each in declared if each in names))


def _typed(cells: Sequence[Any]) -> list[Any]:
    """Codes with leading zeros stay text."""
    if not all(isinstance(cell, str) for cell in cells):
        return list(cells)
    if all(_WHOLE.fullmatch(cell) for cell in cells):
        return [float(cell) if all("." in each for each in cells) else int(float(cell)) for cell in cells]
    if all(fold(cell) in ("true", "false") for cell in cells):
        return [fold(cell) == "true" for cell in cells]
    return list(cells)


def class_array(names: Sequence[Any]) -> np.ndarray:
    return np.array(names, object if isinstance(names[0], str) else None)


def _check_classes(seen: Sequence[Any], rows: int) -> None:
    if any(isinstance(value, float) and np.isinf(value) for value in seen):
        raise TableError("Input y contains infinity; every class must be a label or a whole number.")
    amounts = [value for value in seen if (number := to_number(value)) is not None and number % 1 > 0]
    if any(isinstance(value, float) for value in amounts) or len(amounts) > 20:
        raise TableError(
            f"Unknown label type: the target holds continuous values such as {amounts[0]}; "
            "group them into classes first."
        )
    if len(seen) > min(MAX_STATES, max(100, rows // 2)):
        raise TooLargeError(
            f"The target has {len(seen):,} different values in {plural(rows, 'row')}, too many for classes; "
            "check that it is the right column, or group them."
        )


def notice_odd_classes(found: Labels) -> None:
    names = found.classes.tolist()
    rows = np.bincount(found.codes[found.codes >= 0], minlength=len(found.classes))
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
        if len(alike) > 1 and max(map(len, alike)) > 1:  # single letters may be an alphabet's
            notify(f"The classes {listing(alike)} are kept apart; if they mean the same, spell them one way.")
