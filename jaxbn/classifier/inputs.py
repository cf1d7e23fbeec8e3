"""The X and y that users pass to the estimator, as a frame and as class codes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d

from jaxbn.classifier.weights import Weighting, cases_of, read_weights
from jaxbn.errors import JaxbnError, TableError, TooLargeError, listing, not_found, notify, plural
from jaxbn.model.costs import cost_matrix, in_words
from jaxbn.model.structure import MAX_STATES
from jaxbn.model.values import as_frame, distinct, match, recode, respellings, storable, to_number


def features(X: Any) -> tuple[pd.DataFrame, bool]:
    """X as a frame, and whether it came with names. Unnamed columns are x0, x1, ..."""
    if isinstance(X, pd.Series) and X.index.inferred_type == "string":  # one row of a frame
        X = [X.to_dict()]
    cases = isinstance(X, list) and len(X) > 0 and isinstance(X[0], dict)
    if hasattr(X, "columns") or (isinstance(X, dict) and not issparse(X)) or cases:
        frame = as_frame(X)
    else:
        rows = np.array(X, object) if isinstance(X, list) else X  # or numbers beside text would become text
        frame = pd.DataFrame(check_array(rows, dtype=None, ensure_all_finite=False, input_name="X"))
    if set(frame.columns) != set(range(frame.shape[1])):
        return as_frame(frame.set_axis([str(name) for name in frame.columns], axis=1)), True
    return frame.sort_index(axis=1).set_axis([f"x{k}" for k in range(frame.shape[1])], axis=1), False


class Source(NamedTuple):
    """What a model remembers of its training table, to read later ones alike."""

    inputs: list[str]
    """Every column, used or not, in order."""
    named: bool
    dialect: dict[str, Any]

    def aligned(self, frame: pd.DataFrame, named: bool) -> pd.DataFrame:
        """The frame under these names: by position, unless it has names of its own to match."""
        if named and (self.named or frame.columns.isin(self.inputs).any()):
            return frame
        if frame.shape[1] != len(self.inputs):
            raise JaxbnError(
                f"X has {frame.shape[1]} features, but BNClassifier is expecting {len(self.inputs)} features as input."
            )
        return frame.set_axis(self.inputs, axis=1)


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
        weights = cases_of(read_weights(sample_weight, len(self.codes)) * (self.codes >= 0), weighting)
        codes = np.where(weights > 0, self.codes, -1)
        left = self.classes[np.unique(codes[codes >= 0])].tolist()
        if not left and not batch:
            raise TableError("Every weight is zero, so there is no row to learn from.")
        if len(left) == 1 and not batch:
            raise TableError(f"Only one class, {left[0]!r}, has weights above zero; a classifier needs at least two.")
        return self._replace(codes=codes, cases=None if np.isin(weights, (0, 1)).all() else weights)


def training_table(X: Any, y: Any, batch: bool = False) -> tuple[pd.DataFrame, bool, Labels]:
    frame, named = features(X)
    if not len(frame):
        raise JaxbnError("The table has no rows to learn from.")
    found = labels(y, batch)
    if len(found.codes) != len(frame):
        raise JaxbnError(f"X has {plural(len(frame), 'row')} but y has {len(found.codes):,}.")
    if unlabelled := int((found.codes < 0).sum()):
        notify(f"Left out {plural(unlabelled, 'row')} without a class.")
    if not batch:
        _notice_odd_classes(found)
    return frame, named, found


def _notice_odd_classes(found: Labels) -> None:
    names, rows = found.classes.tolist(), np.bincount(found.codes[found.codes >= 0], minlength=len(found.classes))
    for name, size in zip(names, rows, strict=True):
        if isinstance(name, str) and name.upper() in ("NA", "N/A", "#N/A", "NULL") and size:
            notify(f"{name!r} is read as a class, of {plural(size, 'row')}; if it marks a gap, use --missing {name}.")
    if len(names) > max(20, rows.sum() / 10) and all(to_number(name) is not None for name in names):
        notify(
            f"The target has {len(names)} different numbers in {plural(rows.sum(), 'row')}, and each is read as a "
            "class; if it is a measurement, group it first."
        )


def labels(y: Any, batch: bool = False) -> Labels:
    """A `batch` among others may have a single class."""
    if y is None:
        raise JaxbnError("BNClassifier requires y to be passed, but the target y is None.")
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series | pd.Categorical):
        y = column_or_1d(np.array(y, object) if isinstance(y, list) else np.asarray(y), warn=True)
    column = pd.Series(y)
    codes, seen = distinct(column)
    if not seen and batch:
        return Labels(None, np.zeros(0, object), codes)
    if not seen:
        raise TableError("No row has a class: every value of the target y is empty or NaN.")
    _check_classes(seen, len(codes))
    if len(seen) == 1 and not batch:
        raise TableError(f"The target has only one class, {seen[0]!r}; a classifier needs rows of at least two.")
    declared = distinct(pd.Series(column.cat.categories))[1] if column.dtype == "category" else seen
    try:
        names = sorted(set(map(storable, declared)))
    except TypeError:
        raise TableError(f"The classes mix text and numbers ({listing(seen)}); make them one type.") from None
    numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
    classes = np.array(names, column.dtype) if numeric else class_array(names)
    name = column.name if isinstance(column.name, str) and column.name else None
    return Labels(
        name, classes, recode(codes, match(seen, names)), tuple(map(storable, declared)) * (column.dtype == "category")
    )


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
    if groups := respellings(seen):
        raise TableError(f"The classes {listing(groups[0])} differ only in case or spacing; spell them one way.")


def costs_for(costs: Any, classes: np.ndarray) -> np.ndarray | None:
    return None if costs is None else cost_matrix(costs, classes.tolist())


def check_costs(costs: Any, classes: np.ndarray, declared: Sequence[Any]) -> None:
    """Refuse costs that do not fit, and give notice of those that are likely to be meant another way."""
    if (matrix := costs_for(costs, classes)) is None:
        return
    names = classes.tolist()
    if np.trace(matrix) > matrix.sum() / len(matrix):
        notify("Right decisions cost more than wrong ones. If these are gains, give them with a minus sign.")
    if not isinstance(costs, pd.DataFrame) and declared and list(declared) != names:
        notify(
            f"The costs are read in the sorted order {listing(names)}, not in y's declared order. "
            f"{in_words(matrix, names)} A frame of costs is matched by its labels."
        )


def shares_for(shares: Any, classes: np.ndarray) -> np.ndarray:
    """The population's class shares in the order of `classes`, from a sequence in that order or a mapping."""
    if isinstance(shares, Mapping | pd.Series):
        names, values = zip(*shares.items(), strict=True) if len(shares) else ((), ())
        order = match(classes.tolist(), names)
        shares = [values[k] for k in order] if sorted(order) == list(range(len(names))) else []
    found = pd.to_numeric(np.array(shares, object).ravel(), errors="coerce").astype(float)
    if found.shape != classes.shape or not (found > 0).all() or abs(found.sum() - 1) > 0.011:
        raise JaxbnError(f"The class shares must be above 0 and sum to 1, one for each of {listing(classes.tolist())}.")
    return np.asarray(found / found.sum())


def class_position(name: Any, classes: np.ndarray) -> int:
    if (position := match([name], classes.tolist())[0]) < 0:
        raise not_found("class", name, classes.tolist())
    return position
