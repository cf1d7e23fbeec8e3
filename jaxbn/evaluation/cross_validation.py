"""Cross-validation of a classifier."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from jaxbn.classifier import class_settings
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.classifier.training_set import directions_of
from jaxbn.columns import inputs
from jaxbn.columns.column import Column
from jaxbn.columns.inputs import column_names
from jaxbn.columns.weights import read_weights
from jaxbn.errors import JaxbnError, Notice, notify, plural, recorded
from jaxbn.evaluation import scores
from jaxbn.evaluation.result import MODELS, Evaluation
from jaxbn.model.encoding import encode_states
from jaxbn.model.values import WEIGHTS, distinct, find_columns, match
from jaxbn.numerics.chunks import Progress
from jaxbn.tuning.guarded import folds_of

INTERVAL_ROWS = 10_000
"""At most so many held-out rows, drawn at random, get intervals."""
MOST_CASES = 2**21
"""The cases of a table of frequencies are dealt into folds one by one, or past so many in small lots."""


def evaluate(
    model: BNClassifier,
    X: Any,
    y: Any,
    folds: int = 5,
    seed: int = 0,
    progress: Progress | None = None,
    *,
    groups: Any = None,
    sample_weight: Any = None,
) -> Evaluation:
    """Stratified cross-validation. Bins, graph and tables are learned anew in each fold.

    `groups` is a value for each row, or the name of a column that is then no feature. A group's rows stay in one fold.
    `sample_weight` is likewise a weight for each row or a column's name, and counts in both fitting and scoring.
    A class with fewer rows than folds is allowed. `progress` is called with 1 after each fold.
    """
    X, groups = _taken_out(X, groups)
    X, sample_weight = _taken_out(X, sample_weight)
    with warnings.catch_warnings(action="ignore", category=Notice):  # the fit below gives them
        _, _, labels, sample_weight = inputs.training_table(X, y, sample_weight)
    given = read_weights(sample_weight, labels.codes >= 0)
    rows = np.flatnonzero(given > 0)
    if model.weighting == "frequency" and sample_weight is not None:
        copies = np.maximum(np.round(given * min(1, MOST_CASES / max(1, given[rows].sum()))), 1).astype(int)
        rows = rows.repeat(copies[rows])
        given = given / copies
    units = _units(groups, len(labels.codes), rows)
    given = given[rows]
    if len(rows) and (not isinstance(folds, Integral) or not 2 <= folds <= len(np.unique(units))):
        what = "rows" if groups is None else "groups"
        raise JaxbnError(f"The number of folds must be from 2 to the {len(np.unique(units)):,} {what}, not {folds!r}.")
    with recorded() as notices:
        whole = clone(model).fit(X, y, sample_weight)  # gives each notice and error once, with the user's row numbers
    classes = whole.classes_
    columns = whole._model.columns
    truth = np.array(match(labels.classes.tolist(), classes.tolist()))[labels.codes[rows]]
    units = np.unique(units, return_inverse=True)[1]
    fold_of = folds_of(truth[np.unique(units, return_index=True)[1]], folds, seed)[units]
    if any(len(set(truth[fold_of != fold])) < 2 for fold in range(folds)):
        raise JaxbnError("A fold would be trained on one class, since the others have too few rows to cross-validate.")

    # Every fold has the whole table's categories, so that a rare one cannot change a column's kind or shape.
    with warnings.catch_warnings(action="ignore", category=Notice):
        cells = inputs.features(X)[0].iloc[rows].drop(columns=WEIGHTS, errors="ignore")
        frame = whole._values(cells.set_axis(whole._source.inputs, axis=1))
    cuts = dict(zip(column_names(frame, model.cuts or {}), (model.cuts or {}).values(), strict=True))
    directions = directions_of(frame, model.monotonic_cst)
    found = find_columns(frame, [column.name for column in columns])
    frame = pd.DataFrame({column.name: _declared(column, found[column.name]) for column in columns})
    target = pd.Series(pd.Categorical.from_codes(truth, classes), name=whole.target_)
    own = clone(model).set_params(
        categorical=None, cuts=cuts, monotonic_cst={name: directions[name] for name in frame if name in directions}
    )
    naive = BNClassifier(
        "naive", objective="likelihood", cuts=cuts, weighting=model.weighting, class_shares=model.class_shares, draws=0
    )

    shares = np.bincount(truth, given, len(classes)) / given.sum()
    wanted = shares if model.class_shares is None else class_settings.shares_for(model.class_shares, classes)
    proba = np.empty((3, len(truth), len(classes)))
    ends = np.full((2, len(truth), len(classes)), np.nan)
    proba[2] = wanted
    with_interval = np.random.default_rng(seed).permutation(len(truth)) < INTERVAL_ROWS * bool(model.draws)
    for fold in range(folds):
        held = fold_of == fold
        with warnings.catch_warnings(action="ignore", category=Notice):
            # As a batch, a fold keeps the classes that it has no row of.
            training = inputs.training_table(frame[~held], target[~held], given[~held], batch=True)
            for k, each in enumerate((own, naive)):
                proba[k, held] = each._fit(training, batch=True).predict_proba(frame[held])
            if (held & with_interval).any():
                ends[:, held & with_interval] = own.predict_interval(frame[held & with_interval])
        if progress:
            progress(1)
    if impossible := int(np.isnan(proba[0, :, 0]).sum()):
        notify(f"{plural(impossible, 'held-out row')} had probability zero, and count as errors.")
    weights = given / given.mean() * wanted[truth] / shares[truth]
    costs = class_settings.costs_for(model.costs, classes)
    table = pd.DataFrame([scores.scores(truth, each, costs, weights, units) for each in proba], index=MODELS)
    return Evaluation(
        whole, frame, truth, proba[0], ends[0], ends[1], weights, units, int(folds), table, tuple(notices)
    )


def _taken_out(X: Any, values: Any) -> tuple[Any, Any]:
    """If `values` names a column: X without it, and that column."""
    if not isinstance(values, str):
        return X, values
    frame = inputs.features(X)[0]
    name = column_names(frame, [values])[0]
    return frame.drop(columns=name), frame[name]


def _units(groups: Any, size: int, rows: np.ndarray) -> np.ndarray:
    """A number for the group of each of these `rows`, in a table of this `size`. A row without one stands alone."""
    codes = np.full(size, -1) if groups is None else distinct(pd.Series(groups))[0]
    if len(codes) != size:
        raise JaxbnError(f"There are {len(codes):,} groups for {plural(size, 'row')}; give one for each row.")
    return np.where(codes[rows] < 0, size + np.arange(len(rows)), codes[rows])


def _declared(column: Column, values: pd.Series) -> Any:
    if column.cuts is not None:
        numbers = column.numbers(values)
        return pd.to_datetime(np.round(numbers * 86400), unit="s") if column.dated else numbers
    codes = encode_states(column.name, values, column.ordinary, "error")
    return pd.Categorical.from_codes(codes, list(column.ordinary), values.dtype == "category" and values.cat.ordered)
