"""This module turns the X and y that users pass to the estimator into a frame and class codes."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.sparse import issparse
from sklearn.utils.validation import check_array

from jaxbn.core.model.frames import as_frame, notice_other_order, with_usual_types
from jaxbn.core.model.precision import is_single
from jaxbn.core.model.values import WEIGHTS, match
from jaxbn.errors import JaxbnError, not_found, notify, plural
from jaxbn.tables.columns.account import Account, Rules, account_of
from jaxbn.tables.columns.classes import Labels, labels_of, notice_odd_classes, target_cells
from jaxbn.tables.columns.stray_rows import stray_rows
from jaxbn.tables.columns.weights import read_weights

NUMBERED = "numbered"
"""This key of a frame's `attrs` says that the user labelled the columns 0, 1, ..., perhaps in another order.

Such columns are matched by label, whereas an array's are matched by position.
"""
FROM_FILE = "from_file"
"""This key of a target's `attrs` says that the user never saw its cells as Python values, so we choose their type."""
RESPELT = "respelt"
"""This key of a frame's `attrs` says that it comes unchanged from the model's own reader, which has respelt it."""


def features(X: Any) -> tuple[pd.DataFrame, bool]:
    """Returns X as a frame, and whether it came with column names. Unnamed columns become x0, x1, ..."""
    if isinstance(X, pd.Series) and X.index.inferred_type == "string":  # This is one row of a frame.
        X = X.to_frame().T if is_single(X.dtype) else [dict(zip(X.index, X.array, strict=True))]
    is_list_of_cases = isinstance(X, list) and len(X) > 0 and isinstance(X[0], dict)
    labelled = hasattr(X, "columns") or (isinstance(X, dict) and not issparse(X)) or is_list_of_cases
    if labelled:
        frame = as_frame(X)
    else:
        # A list is kept as objects, or NumPy would turn numbers beside text into text.
        rows = np.array(X, object) if isinstance(X, list) else X
        frame = with_usual_types(pd.DataFrame(check_array(rows, dtype=None, ensure_all_finite=False, input_name="X")))
    names = frame.columns.tolist()
    if set(names) != set(range(len(names))):
        are_text = all(type(name) is str for name in names)
        if not are_text:
            frame = as_frame(frame.set_axis([str(name) for name in names], axis=1))
        return frame, True
    frame = frame.set_axis([f"x{int(number)}" for number in frame.columns], axis=1)
    frame.attrs[NUMBERED] = labelled
    return frame, False


class Source(NamedTuple):
    """What a model remembers of its training table, to read later ones alike."""

    inputs: list[str]
    """Every column, used or not, in order."""
    named: bool
    """Whether the columns came with names."""
    dialect: Any
    """The table's `spelling.Dialect`, or the plain dict that a model file gave back for it."""

    def aligned(self, frame: pd.DataFrame, named: bool) -> pd.DataFrame:
        """Gives a later frame the training table's names by position, unless it has names of its own to match."""
        if named and (self.named or frame.columns.isin(self.inputs).any()):
            return frame
        if frame.attrs.get(NUMBERED) and set(frame.columns) == set(self.inputs):
            return frame
        if frame.shape[1] != len(self.inputs):
            raise JaxbnError(
                f"X has {frame.shape[1]} features, but BNClassifier is expecting {len(self.inputs)} features as input."
            )
        return frame.set_axis(self.inputs, axis=1)


class TrainingRows(NamedTuple):
    """A table to learn from, with its numbers respelt and its evidence weighed."""

    frame: pd.DataFrame
    named: bool
    """Whether the columns came with names."""
    labels: Labels
    account: Account

    @property
    def cases(self) -> Float[np.ndarray, "labelled"] | None:
        """How many cases each row with a class counts as, unless all count as one."""
        return unless_ones(self.account.cases[self.labels.codes >= 0])


def unless_ones(weights: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "rows"] | None:
    """The weights, or None if all of them are 1."""
    return None if (weights == 1).all() else weights


class TrainingTable(NamedTuple):
    """A table to learn from. Its numbers are not yet respelt."""

    frame: pd.DataFrame
    named: bool
    """Whether the columns came with names."""
    labels: Labels
    weights: Any
    """The row weights, as the user or the table's own column gave them."""
    unlabelled: Bool[np.ndarray, "rows"]
    """Marks the cases that have no class. A stray row, such as a line of totals, is not a case."""
    groups: Any = None
    """Each row's group, as the user gave it."""

    def rows(self, respell: Callable[[pd.DataFrame], pd.DataFrame], rules: Rules, batch: bool) -> TrainingRows:
        """Applies the weights and the groups.

        Rows without a class or a weight are blanked, not dropped, so that messages keep the user's row numbers.
        """
        weights = read_weights(self.weights, self.labels.codes >= 0)
        labels = self.labels.weighted(weights, batch)
        frame = self.frame
        if (labels.codes < 0).any():
            frame = self.frame.copy(deep=False)
            for name, column in self.frame.items():
                frame[name] = column.where(labels.codes >= 0)
        frame = respell(frame)
        return TrainingRows(frame, self.named, labels, account_of(frame, labels.codes, weights, self.groups, rules))


def training_table(
    X: Any, y: Any, sample_weight: Any = None, groups: Any = None, batch: bool = False, quiet: bool = False
) -> TrainingTable:
    """Checks the arguments of `fit`, and finds the classes. A `batch` of a larger table may have a single class.

    If `quiet`, the notice about rows without a class is left to the caller.
    """
    frame, named = features(X)
    if not len(frame):
        raise JaxbnError("The table has no rows to learn from.")
    cells = target_cells(y)
    if len(cells) != len(frame):
        raise JaxbnError(f"X has {plural(len(frame), 'row')} but y has {len(cells):,}.")
    notice_other_order(X, y=y, sample_weight=sample_weight, groups=groups)
    if WEIGHTS in frame:
        sample_weight = frame[WEIGHTS] if sample_weight is None else sample_weight
        frame = frame.drop(columns=WEIGHTS)

    if isinstance(groups, str):
        [name] = column_names(frame, [groups])
        groups = frame[name]
        frame = frame.drop(columns=name)

    is_case = np.ones(len(frame), bool)
    is_case[stray_rows(frame, cells)] = False
    labels = labels_of(cells[is_case], batch, from_file=bool(cells.attrs.get(FROM_FILE)))
    codes = np.full(len(frame), -1, np.int32)
    codes[is_case] = labels.codes
    unlabelled = is_case & (codes < 0)
    table = TrainingTable(frame, named, labels._replace(codes=codes), sample_weight, unlabelled, groups)
    if not quiet:
        notice_unlabelled(table)
    if not batch:
        notice_odd_classes(labels)
    return table


def notice_unlabelled(table: TrainingTable) -> None:
    if table.unlabelled.any():
        notify(f"Left out {plural(int(table.unlabelled.sum()), 'row')} without a class.", kind="unlabelled_rows")


def column_names(frame: pd.DataFrame, chosen: Iterable[Any]) -> list[str]:
    """Returns the names of the columns that the user chose, by name or by position."""
    names = []
    for item in [chosen] if isinstance(chosen, str) else chosen:
        label = f"x{item}" if frame.attrs.get(NUMBERED) and isinstance(item, Integral) else item
        position = match([label], frame.columns)[0]
        if position < 0 and isinstance(item, Integral):
            position = int(item)
        if isinstance(item, bool) or not 0 <= position < frame.shape[1]:
            raise not_found("column", item, frame.columns)
        names.append(frame.columns[position])
    return names


def by_column_name(frame: pd.DataFrame, by_column: Mapping[Any, Any]) -> dict[str, Any]:
    """Replaces the mapping's keys, which may be positions or other spellings, by the frame's own column names."""
    return dict(zip(column_names(frame, by_column), by_column.values(), strict=True))
