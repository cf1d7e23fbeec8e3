"""Cross-validates a classifier, beside two baselines."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.base import clone

from jaxbn.classifier import class_settings
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.classifier.training_set import directions_of
from jaxbn.columns.column import Column
from jaxbn.columns.inputs import TrainingTable, column_names, features, training_table
from jaxbn.columns.weights import read_weights
from jaxbn.errors import JaxbnError, Notice, notify, plural, recorded
from jaxbn.evaluation.result import Evaluation
from jaxbn.evaluation.scores import scores
from jaxbn.model.encoding import encode_states
from jaxbn.model.values import distinct, find_columns, match
from jaxbn.numerics.chunks import Progress
from jaxbn.tuning.guarded import folds_of

MOST_INTERVALS = 10_000
"""At most this many held-out rows, drawn at random, get intervals, which take far longer than probabilities."""
MOST_CASES = 2**21
"""A table of frequencies is expanded to a row for each case. Past this many, a row holds several, to bound memory."""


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
    """Scores a classifier by stratified cross-validation.

    Bins, graph and tables are learned anew in each fold. Only the list of columns and their categories is the whole
    table's. Counted naive Bayes and the class shares alone are scored on the same rows, for comparison.

    Args:
        model: The classifier whose settings to use. It is cloned, and not changed.
        X: The features, as for `BNClassifier.fit`.
        y: Each row's class. A class with fewer rows than folds is allowed.
        folds: The number of folds.
        seed: Seeds the split into folds, and the choice of the 10,000 rows that get intervals if there are more.
        progress: A function that is called with 1 after each fold.
        groups: A value for each row, or the name of a column, which is then not a feature. The rows of a group stay
            in one fold.
        sample_weight: Likewise a weight for each row, or a column's name. Weights count in both fitting and scoring.
            Frequencies are dealt into folds case by case.

    Returns:
        An `Evaluation`, with the held-out predictions, their scores, and the model fitted to all rows.

    Raises:
        JaxbnError: If `folds` is not from 2 to the number of rows or groups, or a fold would be trained on one class.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2)
        >>> print(f"{evaluation.accuracy:.1f} ± {evaluation.accuracy_error:.2f}")
        0.9 ± 0.02
    """
    X, groups = _take_column(X, groups)
    X, sample_weight = _take_column(X, sample_weight)
    # The fit to all rows gives each notice and error once, with the user's row numbers. The folds then keep quiet.
    with recorded() as notices:
        table = training_table(X, y, sample_weight)
        rows, weights = _cases(table, model.weighting)
        group_of = _group_numbers(groups, len(table.frame), rows)
        _, first_of_group, group_of = np.unique(group_of, return_index=True, return_inverse=True)
        if len(rows) and (not isinstance(folds, Integral) or not 2 <= folds <= len(first_of_group)):
            limit = f"{len(first_of_group):,} {'rows' if groups is None else 'groups'}"
            raise JaxbnError(f"The number of folds must be from 2 to the {limit}, not {folds!r}.")
        fitted = clone(model)._fit(table)
    classes = fitted.classes_
    truth = np.array(match(table.labels.classes.tolist(), classes.tolist()))[table.labels.codes[rows]]
    fold_of = folds_of(truth[first_of_group], folds, seed)[group_of]  # A group is stratified by its first row's class.
    if any(len(set(truth[fold_of != fold])) < 2 for fold in range(folds)):
        raise JaxbnError("A fold would be trained on one class, since the others have too few rows to cross-validate.")

    X, fold_model, naive = _prepare_folds(model, fitted, table.frame.iloc[rows])
    y = pd.Series(pd.Categorical.from_codes(truth, classes), name=fitted.target_)
    proba, naive_proba, lower, upper = np.full((4, len(rows), len(classes)), np.nan)
    gets_interval = np.random.default_rng(seed).permutation(len(rows)) < (MOST_INTERVALS if model.draws else 0)
    for fold in range(folds):
        held_out = fold_of == fold
        chosen = held_out & gets_interval
        with warnings.catch_warnings(action="ignore", category=Notice):
            # As a batch, a fold keeps the classes that it has no row of.
            training = training_table(X[~held_out], y[~held_out], weights[~held_out], batch=True)
            proba[held_out] = fold_model._fit(training, batch=True).predict_proba(X[held_out])
            naive_proba[held_out] = naive._fit(training, batch=True).predict_proba(X[held_out])
            if chosen.any():
                lower[chosen], upper[chosen] = fold_model.predict_interval(X[chosen])
        if progress:
            progress(1)
    if impossible := int(np.isnan(proba[:, 0]).sum()):
        notify(f"{plural(impossible, 'held-out row')} had probability zero, and count as errors.")

    # The rows are reweighted to stand for the population's class shares, if the model was given any.
    table_shares = np.bincount(truth, weights, len(classes)) / weights.sum()
    shares = table_shares if model.class_shares is None else class_settings.shares_for(model.class_shares, classes)
    weights = weights / weights.mean() * shares[truth] / table_shares[truth]
    costs = class_settings.costs_for(model.costs, classes)
    shares_proba = np.tile(shares, (len(rows), 1))
    predictions = {"This model": proba, "Counted naive Bayes": naive_proba, "Class shares alone": shares_proba}
    lines = [scores(truth, predicted, costs, weights, group_of) for predicted in predictions.values()]
    return Evaluation(
        model=fitted,
        X=X,
        truth=truth,
        proba=proba,
        lower=lower,
        upper=upper,
        weights=weights,
        groups=group_of,
        folds=int(folds),
        scores=pd.DataFrame(lines, index=list(predictions)),
        notices=tuple(map(str, notices)),
    )


def _take_column(X: Any, values: Any) -> tuple[Any, Any]:
    """If `values` names a column, gives X without it, and that column. Otherwise gives both as they are."""
    if not isinstance(values, str):
        return X, values
    frame = features(X)[0]
    name = column_names(frame, [values])[0]
    return frame.drop(columns=name), frame[name]


def _cases(table: TrainingTable, weighting: str) -> tuple[Int[np.ndarray, " cases"], Float[np.ndarray, " cases"]]:
    """The table's row for each case to deal into folds, and the case's weight.

    Rows without a class or without weight are left out. A row with a frequency is repeated, and its copies share its
    weight, so that they can fall in different folds.
    """
    weights = read_weights(table.weights, table.labels.codes >= 0)
    rows = np.flatnonzero(weights > 0)
    if weighting == "frequency" and table.weights is not None:
        copies_per_case = min(1, MOST_CASES / max(1, weights[rows].sum()))
        copies = np.maximum(np.round(weights * copies_per_case), 1).astype(int)
        rows = rows.repeat(copies[rows])
        weights = weights / copies
    return rows, weights[rows]


def _group_numbers(groups: Any, n_rows: int, rows: Int[np.ndarray, " cases"]) -> Int[np.ndarray, " cases"]:
    """A number for the group of each of these `rows` of a table. A case without a group gets a number of its own."""
    codes = np.full(n_rows, -1) if groups is None else distinct(pd.Series(groups))[0]
    if len(codes) != n_rows:
        raise JaxbnError(f"There are {len(codes):,} groups for {plural(n_rows, 'row')}; give one for each row.")
    return np.where(codes[rows] < 0, n_rows + np.arange(len(rows)), codes[rows])


def _prepare_folds(
    model: BNClassifier, fitted: BNClassifier, cells: pd.DataFrame
) -> tuple[pd.DataFrame, BNClassifier, BNClassifier]:
    """The features to split into folds, and a clone of `model` and the naive baseline to fit to each fold.

    The features are the columns that the `fitted` model kept, read as it read them. So every fold has the whole table's
    categories, and a rare one cannot change a column's kind or shape.
    """
    with warnings.catch_warnings(action="ignore", category=Notice):
        frame = fitted._values(cells.set_axis(fitted._source.inputs, axis=1))
    columns = fitted._model.columns
    values = find_columns(frame, [column.name for column in columns])
    X = pd.DataFrame({column.name: _typed(column, values[column.name]) for column in columns})

    # Settings may give a column by its position, which is another in X. So they are restated by name.
    given_cuts = model.cuts or {}
    cuts = dict(zip(column_names(frame, given_cuts), given_cuts.values(), strict=True))
    directions = directions_of(frame, model.monotonic_cst)
    directions = {name: directions[name] for name in X if name in directions}
    fold_model = clone(model).set_params(categorical=None, cuts=cuts, monotonic_cst=directions)
    naive = BNClassifier("naive", objective="likelihood", cuts=cuts, draws=0)
    return X, fold_model, naive.set_params(weighting=model.weighting, class_shares=model.class_shares)


def _typed(column: Column, values: pd.Series) -> Any:
    """The values as numbers, dates or declared categories, so that a fold need not infer which they are."""
    if column.cuts is not None:
        numbers = column.numbers(values)
        # A date's number counts days since 1970, and a day has 86,400 seconds.
        return pd.to_datetime(np.round(numbers * 86_400), unit="s") if column.dated else numbers
    codes = encode_states(column.name, values, column.ordinary, "error")
    ordered = values.dtype == "category" and values.cat.ordered
    return pd.Categorical.from_codes(codes, list(column.ordinary), ordered)
