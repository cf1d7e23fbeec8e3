"""Cross-validates a classifier, beside the baselines."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from jaxbn.classifier import class_settings, fitting
from jaxbn.classifier.estimator import BNClassifier, adopt, params_for_fitting
from jaxbn.classifier.settings import directions_of
from jaxbn.classifier.small_model import interacting_groups
from jaxbn.core.model.values import match
from jaxbn.core.numerics.chunks import Progress
from jaxbn.errors import JaxbnError, quietly, recorded
from jaxbn.evaluation.baselines import THIS_MODEL, baseline_predictions, column_settings, fit_fold
from jaxbn.evaluation.cases import (
    MOST_INTERVALS,
    LabelledRows,
    check_folds,
    check_model,
    expanded,
    notice_texts,
    positive_class,
    splits_of,
    take_column,
    typed_features,
)
from jaxbn.evaluation.challengers import Inputs, Peers, given_challengers, refitted_challengers
from jaxbn.evaluation.result import Evaluation
from jaxbn.evaluation.scores import compared_scores, notice_unpredicted
from jaxbn.evaluation.subgroups import subgroups_of
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.inputs import by_column_name, training_table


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
    positive: Any = None,
    by: Any = None,
    peers: bool | Mapping[str, Any] = True,
) -> Evaluation:
    """Scores a classifier by stratified cross-validation.

    Bins, graph, tables and any choice of `max_features` are learned anew in each fold. Only the columns' kinds,
    categories and special codes, and the weighing of the rows are decided on the whole table. For comparison, counted
    naive Bayes, the class shares alone, logistic regression and boosting are scored on the same folds.

    Args:
        model: The classifier whose settings to use. It is cloned, and not changed.
        X: The features, as for `BNClassifier.fit`.
        y: Each row's class. A class with fewer rows than folds is allowed.
        folds: The number of folds.
        seed: Seeds the split into folds, and the choice of the 10,000 rows that get intervals if there are more.
        progress: A function that is called with 1 after each fold.
        groups: A value for each row, or the name of a column, which is then not a feature. The rows of a group stay
            in one fold, and are fitted as a group. The same holds for any groups that `fit` finds for itself.
        sample_weight: Likewise a weight for each row, or a column's name. Weights count in both fitting and scoring.
            A table of counts is dealt into folds case by case, but the copies of a detailed row stay together.
        positive: The class that calibration, KS, net benefit and slices speak of. By default it is the rarer. Among
            more than two it is the rarest, passing over those with under 30 rows.
        by: A value for each row, or the name of a column, to give results for each of its values. A named column stays
            a feature.
        peers: Whether to fit the built-in peers, logistic regression and boosting. Or else a mapping from names to the
            models to compare with in their place, such as `{"Champion": model, "Boosting": True}`, where True keeps a
            built-in peer. An unfitted classifier is cloned and fitted in each fold. It gets X without the columns of
            the weights, the groups and other peers' predictions. A fitted classifier is scored as it is. So are
            probabilities, as an array, a frame or the name of a column. They have a line for each row of X, which may
            be NaN for a row that is left out. A single column is of the `positive` class, unless it is named for the
            other class. docs/validation.md has the rules.

    Returns:
        An `Evaluation`, with the held-out predictions, their scores, and the model fitted to all rows.

    Raises:
        JaxbnError: If `folds` is not from 2 to the number of rows or groups, a fold would be trained on one class,
            or a peer gives no probabilities for these rows and classes.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2)
        >>> print(f"{evaluation.accuracy:.1f} ± {evaluation.accuracy_error:.2f}")
        0.9 ± 0.02
    """
    check_model(model)
    others = Peers.of(peers)
    inputs = Inputs.of(X, reserved=[sample_weight, groups, *others.columns])
    by = take_column(X, by, keep=True)[1]
    X, sample_weight = take_column(X, sample_weight)
    X = others.without_predictions(X)
    # The fit to all rows gives each notice and error once, with the user's row numbers. The folds then keep quiet.
    with recorded() as notices:
        table = training_table(X, y, sample_weight, groups)
        class_settings.class_position(positive, table.labels.classes)  # A wrong name is refused before any fitting.
        fitted = clone(model)
        params = params_for_fitting(fitted)
        training_rows = fitting.training_rows(params, table)
        rows, account = expanded(training_rows.account)
        n_groups = int(account.people.max()) + 1
        check_folds(folds, n_groups, f"from 2 to the {n_groups:,} {'groups' if account.is_grouped else 'rows'}")
        subgroups = subgroups_of(by, len(table.frame), rows)
        adopt(fitted, fitting.fit_rows(params, training_rows))
    classes = fitted.classes_
    class_positions = np.array(match(table.labels.classes.tolist(), classes.tolist()))
    truth = class_positions[table.labels.codes[rows]]
    frame = training_rows.frame.iloc[rows]
    # Every fold has the whole table's categories, so a rare one cannot change a column's kind or shape. It also has the
    # columns that `max_features` left out, since it must choose for itself.
    columns = fitted.fitted_.candidates
    cases = LabelledRows(rows=rows, X=typed_features(columns, frame, account), truth=truth, account=account)
    splits = splits_of(cases, folds, seed)
    if splits is None:
        raise JaxbnError("A fold would be trained on one class, since the others have too few rows to cross-validate.")

    # The rows are reweighted to stand for the population's class shares, if the model was given any.
    adjust = model.class_shares is not None
    table_shares = cases.shares(len(classes))
    shares = class_settings.shares_for(model.class_shares, classes) if adjust else table_shares
    weights = cases.weights / cases.weights.mean() * shares[truth] / table_shares[truth]
    positive = positive_class(positive, fitted, shares)
    # The challengers come first, so that a mistake in one does not wait for the folds.
    with recorded() as peer_notices:
        given, caveat = given_challengers(others, fitted, inputs, cases, positive)
        refitted = refitted_challengers(
            others,
            fitted,
            training_inputs=inputs,
            inputs=inputs,
            cases=cases,
            splits=splits,
            shares=shares if adjust else None,
        )

    fold_model = _fold_model(fitted, frame, columns)
    proba, lower, upper = np.full((3, len(rows), len(classes)), np.nan)
    most_intervals = MOST_INTERVALS if model.draws else 0
    gets_interval = np.random.default_rng(seed).permutation(len(rows)) < most_intervals
    for training, held_out in splits:
        chosen = held_out[gets_interval[held_out]]
        with quietly():
            fit_fold(fold_model, fitted, cases, training)
            proba[held_out] = fold_model.predict_proba(cases.X.iloc[held_out])
            if len(chosen):
                lower[chosen], upper[chosen] = fold_model.predict_interval(cases.X.iloc[chosen])
        if progress:
            progress(1)

    with recorded() as later_notices:
        notice_unpredicted(proba)
        baselines = baseline_predictions(
            fitted,
            columns,
            cases,
            splits,
            shares,
            adjust=adjust,
            cuts=dict(fold_model.cuts or {}),
            peers=others.built_in,
            seed=seed,
        )
    predictions = {THIS_MODEL: proba, **others.in_order({**given, **refitted}), **baselines}
    costs = class_settings.costs_for(model.costs, classes)
    return Evaluation(
        model=fitted,
        X=cases.X[[column.name for column in fitted.fitted_.model.columns]],
        truth=truth,
        proba=proba,
        lower=lower,
        upper=upper,
        weights=weights,
        groups=cases.groups,
        folds=int(folds),
        scores=compared_scores(truth, predictions, costs, weights, cases.groups),
        notices=notice_texts([*notices, *peer_notices, *later_notices]),
        positive=positive,
        by=subgroups,
        comparison=f"{caveat}The other models were fitted to the same folds as this one.",
        challengers=tuple(others.challengers),
    )


def _fold_model(model: BNClassifier, frame: pd.DataFrame, columns: Sequence[Column]) -> BNClassifier:
    """A clone of the fitted `model` for the folds, which have only these `columns` of the user's `frame`."""
    # Settings may give a column by its position, which differs in the folds. So they are restated by name.
    names = [column.name for column in columns]
    directions = directions_of(frame, model.monotonic_cst)
    settings = column_settings(columns) | {
        "cuts": by_column_name(frame, model.cuts or {}),
        "monotonic_cst": {name: directions[name] for name in names if name in directions},
    }
    if groups := interacting_groups(frame, model.interactions):
        settings["interactions"] = [[name for name in group if name in names] for group in groups]
    fold_model: BNClassifier = clone(model).set_params(**settings)
    return fold_model
