"""Turns a table into the cases that an evaluation scores, deals them into folds, and picks the positive class."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.classifier.class_settings import class_position
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.core.model.shapes import ByRow
from jaxbn.core.model.values import distinct, find_columns, match, recode
from jaxbn.errors import JaxbnError, Notice, quietly
from jaxbn.evaluation.outcomes import GroupNumbers
from jaxbn.methods.tuning.guarded import grouped_folds
from jaxbn.tables.columns.account import Account
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.inputs import column_names, features
from jaxbn.tables.columns.learning import are_shared

MOST_INTERVALS = 10_000
"""At most this many held-out rows, drawn at random, get intervals, which take far longer than probabilities."""
MOST_CASES = 2**21
"""A table of frequencies is expanded to a row for each case. Past this many, a row holds several, to bound memory."""
THIN_CLASS = 30
"""Among more than two classes, one with fewer training rows than this is not made the positive class by default."""
TIE = 0.01
"""Class shares within this fraction of each other are a tie, so that rounding does not choose the class."""


class Split(NamedTuple):
    """The positions of the cases to fit to, and of those to predict."""

    training: Int[np.ndarray, " training"]
    held_out: Int[np.ndarray, " held_out"]


class LabelledRows(NamedTuple):
    """The rows of a table that have a class and a weight. A row with a frequency is repeated."""

    rows: Int[np.ndarray, " rows"]
    """Each case's row in the table."""
    X: pd.DataFrame
    """The model's columns, as numbers, dates and declared categories."""
    truth: Int[np.ndarray, " rows"]
    """Each case's class, as a position in the model's classes."""
    account: Account

    @property
    def weights(self) -> ByRow:
        return self.account.weights

    @property
    def groups(self) -> GroupNumbers:
        """A number that is the same for the cases whose errors are not independent."""
        return np.arange(len(self.truth)) if self.account.counts_cases else self.account.people

    def followed_by(self, others: Self) -> Self:
        """These cases and then the `others`, which are from another table."""
        X = pd.concat([self.X, others.X], ignore_index=True)
        # Pandas makes plain values of a column whose categories differ between the two.
        X = X.astype(dict.fromkeys(self.X.select_dtypes("category"), "category"))
        rows, truth = np.append(self.rows, others.rows), np.append(self.truth, others.truth)
        return self._replace(rows=rows, X=X, truth=truth, account=self.account.followed_by(others.account))

    def shares(self, n_classes: int) -> Float[np.ndarray, " classes"]:
        """Each class's share of the weight."""
        return np.asarray(np.bincount(self.truth, self.weights, n_classes) / self.weights.sum())


def take_column(X: Any, values: Any, keep: bool = False) -> tuple[Any, Any]:
    """Returns X and the `values`. If `values` is a column's name, that column takes its place and leaves X.

    With `keep`, X keeps the column.
    """
    if not isinstance(values, str):
        return X, values
    frame = features(X)[0]
    name = column_names(frame, [values])[0]
    rest = X if keep else frame.drop(columns=name)
    return rest, frame[name]


def expanded(account: Account) -> tuple[Int[np.ndarray, " cases"], Account]:
    """The table's row for each case, and the account of those cases.

    Rows without a class or without weight are left out. A row with a frequency is repeated, and its copies share its
    weight. If it stands for several people, they can fall in different folds.
    """
    copies = (account.cases > 0).astype(int)
    if account.counts_cases:
        copies_per_case = min(1, MOST_CASES / max(1, account.cases.sum()))
        copies *= np.maximum(np.round(account.cases * copies_per_case), 1).astype(int)
    rows = np.arange(len(copies)).repeat(copies)
    repeated = account.among(rows)
    people = np.where(repeated.heads > 1, len(copies) + np.arange(len(rows)), repeated.people)
    shared = {name: getattr(repeated, name) / copies[rows] for name in ("cases", "weights")}
    return rows, repeated._replace(people=pd.factorize(people)[0], heads=np.ones(len(rows)), **shared)


def positive_class(named: Any, model: BNClassifier, shares: Float[np.ndarray, " classes"]) -> Any:
    """The class that the user `named`, or else the rarest by the model's `shares`. A tie goes to the later class."""
    position = class_position(named, model.classes_)
    if position is None:
        is_thin = shares * model.n_rows_ < THIN_CLASS
        if len(shares) > 2 and not is_thin.all():
            shares = np.where(is_thin, np.inf, shares)
        position = int(np.flatnonzero(shares <= shares.min() * (1 + TIE))[-1])
    return model.classes_.tolist()[position]


def notice_texts(notices: Iterable[Notice]) -> tuple[str, ...]:
    """The notices as an evaluation keeps them. A report prints them, so they quote no value that may be somebody's."""
    treatments = {"pooled_value": "are pooled", "unknown_value": "are treated as missing"}
    return tuple(
        f"Column {notice.column!r} has unknown values, which {treatments[notice.kind]}."
        if notice.kind in treatments
        else str(notice)
        for notice in notices
    )


def check_model(model: Any) -> None:
    """Refuses any other estimator, such as a pipeline, since an evaluation reads the model's own columns and bins."""
    if not isinstance(model, BNClassifier):
        raise JaxbnError(
            f"The model must be a BNClassifier, not a {type(model).__name__}. "
            "For a pipeline, transform the table with its earlier steps, and give its last step."
        )


def check_folds(folds: Any, most: float, limit: str) -> None:
    """Refuses a number of folds that is not from 2 to `most`. `limit` states that range in the error."""
    if not isinstance(folds, Integral) or not 2 <= int(folds) <= most:
        raise JaxbnError(f"The number of folds must be {limit}, not {folds!r}.")


def splits_of(cases: LabelledRows, folds: int, seed: int) -> list[Split] | None:
    """Stratified folds that keep each group whole, or None if one would be trained on fewer than two classes."""
    fold_of = grouped_folds(cases.truth, cases.account.people, folds, seed)
    splits = [Split(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in np.unique(fold_of)]
    return splits if all(len(np.unique(cases.truth[split.training])) > 1 for split in splits) else None


def typed_features(columns: Sequence[Column], frame: pd.DataFrame, account: Account) -> pd.DataFrame:
    """These columns of a frame whose cells a model has respelt. An absent column is all gaps."""
    values = find_columns(frame, [column.name for column in columns])
    gaps = pd.Series(np.full(len(frame), np.nan))
    with quietly():
        return pd.DataFrame({column.name: _typed(column, values.get(column.name, gaps), account) for column in columns})


def _typed(column: Column, values: pd.Series, account: Account) -> Any:
    """The values as numbers, dates or declared categories, so that a fold need not infer which they are.

    Categories that training never saw follow the model's own, unless it has a pool for them. The rare ones are
    pooled in any case, since a report may print them.
    """
    if column.cuts is not None:
        numbers = column.numbers(values)
        # A date's number counts days since 1970, and a day has 86,400 seconds.
        return pd.to_datetime(np.round(numbers * 86_400), unit="s") if column.dated else numbers
    codes, cells = distinct(values)
    named = [*column.filled]
    positions = np.array(match(cells, named), int)
    if not column.pooled:
        is_new = (positions < 0) & are_shared(cells, account.people_by_value(codes, len(cells)), account.n_people)
        positions[is_new] = len(named) + np.arange(is_new.sum())
        named += [cell for cell, keep in zip(cells, is_new, strict=True) if keep]
        needs_pool = (positions < 0).any()
        with_pool = column.with_categories(named, pooled=True).states
        named = [*with_pool[: len(named) + needs_pool]]
    positions[positions < 0] = len(named) - 1
    ordered = values.dtype == "category" and values.cat.ordered and not column.pooled
    return pd.Categorical.from_codes(recode(codes, positions), named, ordered)
