"""Turns a table into the cases that an evaluation scores, deals them into folds, and picks the class to speak of."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.classifier.class_settings import class_position
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.columns.column import Column
from jaxbn.columns.inputs import TrainingTable, column_names, features
from jaxbn.columns.weights import read_weights
from jaxbn.errors import JaxbnError, Notice, plural
from jaxbn.evaluation.outcomes import ByRow, Groups
from jaxbn.model.values import distinct, find_columns, match, recode
from jaxbn.tuning.guarded import folds_of

MOST_INTERVALS = 10_000
"""At most this many held-out rows, drawn at random, get intervals, which take far longer than probabilities."""
MOST_CASES = 2**21
"""A table of frequencies is expanded to a row for each case. Past this many, a row holds several, to bound memory."""
THIN_CLASS = 30
"""Among more than two classes, one with fewer training rows is too thin to be spoken of by default."""
TIE = 0.01
"""Class shares within this fraction of each other are a tie, so that rounding does not choose the class."""


class Split(NamedTuple):
    """The positions of the cases to fit to, and of those to predict."""

    training: Int[np.ndarray, " training"]
    held_out: Int[np.ndarray, " held_out"]


class Cases(NamedTuple):
    """The rows of a table that have a class and a weight. A row with a frequency is repeated."""

    rows: Int[np.ndarray, " rows"]
    """Each case's row in the table."""
    X: pd.DataFrame
    """The model's columns, as numbers, dates and declared categories."""
    truth: Int[np.ndarray, " rows"]
    weights: ByRow
    groups: Groups

    def followed_by(self, others: Self) -> Self:
        """These cases and then the `others`, which are from another table."""
        X = pd.concat([self.X, others.X], ignore_index=True)
        # Pandas makes plain values of a column whose categories differ between the two.
        X = X.astype(dict.fromkeys(self.X.select_dtypes("category"), "category"))
        others = others._replace(groups=others.groups + self.groups.max() + 1)
        arrays = {name: np.append(getattr(self, name), getattr(others, name)) for name in self._fields if name != "X"}
        return self._replace(X=X, **arrays)

    def shares(self, n_classes: int) -> Float[np.ndarray, " classes"]:
        """Each class's share of the weight."""
        return np.asarray(np.bincount(self.truth, self.weights, n_classes) / self.weights.sum())


def take_column(X: Any, values: Any, keep: bool = False) -> tuple[Any, Any]:
    """If `values` names a column, gives X without it, unless it is to `keep` it, and that column."""
    if not isinstance(values, str):
        return X, values
    frame = features(X)[0]
    name = column_names(frame, [values])[0]
    return X if keep else frame.drop(columns=name), frame[name]


def expanded(table: TrainingTable, weighting: str) -> tuple[Int[np.ndarray, " cases"], Float[np.ndarray, " cases"]]:
    """The table's row for each case, and the case's weight.

    Rows without a class or without weight are left out. A row with a frequency is repeated, and its copies share its
    weight, so that they count as independent and can fall in different folds.
    """
    weights = read_weights(table.weights, table.labels.codes >= 0)
    rows = np.flatnonzero(weights > 0)
    if weighting == "frequency" and table.weights is not None:
        copies_per_case = min(1, MOST_CASES / max(1, weights[rows].sum()))
        copies = np.maximum(np.round(weights * copies_per_case), 1).astype(int)
        rows = rows.repeat(copies[rows])
        weights = weights / copies
    return rows, weights[rows]


def group_numbers(groups: Any, n_rows: int, rows: Int[np.ndarray, " cases"]) -> Int[np.ndarray, " cases"]:
    """Numbers the groups of these `rows` of a table from 0. A case without a group gets a number of its own."""
    codes = np.full(n_rows, -1) if groups is None else distinct(pd.Series(groups))[0]
    if len(codes) != n_rows:
        raise JaxbnError(f"There are {len(codes):,} groups for {plural(n_rows, 'row')}; give one for each row.")
    return np.unique(np.where(codes[rows] < 0, n_rows + np.arange(len(rows)), codes[rows]), return_inverse=True)[1]


def positive_class(named: Any, model: BNClassifier, shares: Float[np.ndarray, " classes"]) -> Any:
    """The class that the user `named`, or else the rarest by the model's `shares`. A tie goes to the later class."""
    position = class_position(named, model.classes_)
    if position is None:
        is_thin = shares * model.n_rows_ < THIN_CLASS
        if len(shares) > 2 and not is_thin.all():
            shares = np.where(is_thin, np.inf, shares)
        position = int(np.flatnonzero(shares <= shares.min() * (1 + TIE))[-1])
    return model.classes_.tolist()[position]


def check_model(model: Any) -> None:
    """Refuses any other estimator, such as a pipeline, since an evaluation reads the model's own columns and bins."""
    if not isinstance(model, BNClassifier):
        raise JaxbnError(
            f"The model must be a BNClassifier, not a {type(model).__name__}. "
            "For a pipeline, transform the table with its earlier steps, and give its last step."
        )


def check_folds(folds: Any, most: float, limit: str) -> None:
    if not isinstance(folds, Integral) or not 2 <= int(folds) <= most:
        raise JaxbnError(f"The number of folds must be {limit}, not {folds!r}.")


def splits_of(cases: Cases, folds: int, seed: int) -> list[Split] | None:
    """Stratified folds that keep each group whole, or None if one would be trained on fewer than two classes."""
    first_of_group = np.unique(cases.groups, return_index=True)[1]
    # A group is stratified by its first row's class.
    fold_of = folds_of(cases.truth[first_of_group], folds, seed)[cases.groups]
    splits = [Split(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in np.unique(fold_of)]
    return splits if all(len(np.unique(cases.truth[split.training])) > 1 for split in splits) else None


def typed_features(model: BNClassifier, frame: pd.DataFrame) -> pd.DataFrame:
    """The columns that a fitted model uses, from a frame whose cells it has respelt. An absent column is all gaps."""
    columns = model._model.columns
    values = find_columns(frame, [column.name for column in columns])
    gaps = pd.Series(np.full(len(frame), np.nan))
    with warnings.catch_warnings(action="ignore", category=Notice):
        return pd.DataFrame({column.name: _typed(column, values.get(column.name, gaps)) for column in columns})


def _typed(column: Column, values: pd.Series) -> Any:
    """The values as numbers, dates or declared categories, so that a fold need not infer which they are.

    Categories that training never saw follow the model's own.
    """
    if column.cuts is not None:
        numbers = column.numbers(values)
        # A date's number counts days since 1970, and a day has 86,400 seconds.
        return pd.to_datetime(np.round(numbers * 86_400), unit="s") if column.dated else numbers
    codes, cells = distinct(values)
    positions = np.array(match(cells, column.ordinary), int)
    unseen = np.flatnonzero(positions < 0)
    positions[unseen] = len(column.ordinary) + np.arange(len(unseen))
    ordered = values.dtype == "category" and values.cat.ordered
    return pd.Categorical.from_codes(recode(codes, positions), [*column.ordinary, *(cells[k] for k in unseen)], ordered)
