"""Scores a fitted classifier on other rows, such as those of a later period or another site."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.utils.validation import check_is_fitted

from jaxbn.classifier import class_settings
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.values import find_columns, match
from jaxbn.errors import JaxbnError, TableError, listing, notify, plural, quietly, recorded
from jaxbn.evaluation.baselines import THIS_MODEL, baseline_predictions
from jaxbn.evaluation.cases import (
    MOST_INTERVALS,
    LabelledRows,
    Split,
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
from jaxbn.tables.columns.classes import Labels, target_cells
from jaxbn.tables.columns.inputs import features, training_table
from jaxbn.tables.columns.spelling import without_markers
from jaxbn.tables.columns.weights import Weighting


def validate(
    model: BNClassifier,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    weighting: Weighting | None = None,
    groups: Any = None,
    positive: Any = None,
    by: Any = None,
    peers: bool | Mapping[str, Any] = True,
    training: tuple[Any, ...] | None = None,
    folds: int = 5,
    seed: int = 0,
) -> Evaluation:
    """Scores a fitted classifier on rows that it was not fitted to.

    The rows count as they are, even if the model has `class_shares`, so a change in a class's rate shows. A model does
    not hold its training rows. So unless `training` gives them, the models that it is compared with are cross-validated
    on these rows.

    A row that has probability zero under unsmoothed tables counts as a mistake in the scores, and is left out of the
    figures about one class.

    A fitted peer is scored on the columns of X that it was fitted to. A frame of probabilities is matched to the
    classes by name, and an array's columns are in the order of `classes_`. An unfitted peer is fitted with the weights
    and moved to the model's `class_shares`, as the built-in peers are. Fitted peers and probabilities are never moved.
    Every peer's decisions are taken at the model's `costs`.

    Args:
        model: The fitted classifier. It is not changed.
        X: The features, as for `BNClassifier.predict`.
        y: Each row's class, or the name of the column of X that has it. By default that is the model's target. Rows
            without a class are left out, with a notice.
        sample_weight: A weight for each row, or the name of a column.
        weighting: What the weights mean, as for the classifier. By default it is the model's own setting.
        groups: Each row's group, such as a customer, or the name of a column. Standard errors allow for a group's rows
            being alike.
        positive: The class that calibration, KS, net benefit and slices speak of. By default it is the rarer in
            training. Among more than two it is the rarest, passing over those that had under 30 rows.
        by: A value for each row, or the name of a column, to give results for each of its values.
        peers: Whether to fit the built-in peers, logistic regression and boosting. Or else a mapping from names to the
            models to compare with in their place, such as `{"Champion": model, "Boosting": True}`, where True keeps a
            built-in peer. An unfitted classifier is cloned and fitted to the same rows as a built-in peer. It gets X
            without the columns of the target, the weights, the groups and other peers' predictions. A fitted classifier
            is scored as it is. So are probabilities, as an array, a frame or the name of a column. They have a line for
            each row of X, which may be NaN for a row that is left out. A single column is of the `positive` class,
            unless it is named for the other class. docs/validation.md has the rules.
        training: The model's training table, as `(X, y)` or `(X, y, sample_weight)`, to fit the other models to.
        folds: Without `training`, the number of folds for the other models.
        seed: Seeds those folds, and the choice of the 10,000 rows that get intervals if there are more.

    Returns:
        An `Evaluation`, as from `evaluate`, except that its `folds` is None. What the rows cannot give, such as the AUC
        of rows that all have one class, is NaN.

    Raises:
        JaxbnError: If the target is absent or holds a class that the model does not know, or a peer gives no
            probabilities for these rows and classes.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X[::2], y[::2])
        >>> evaluation = jaxbn.validate(model, X[1::2], y[1::2], peers=False)
        >>> evaluation.rows, round(evaluation.accuracy, 1)
        (75, 0.9)
    """
    check_model(model)
    check_is_fitted(model)
    check_folds(folds, most=np.inf, limit="2 or more")
    if training is not None and not (isinstance(training, tuple) and len(training) in (2, 3)):
        raise JaxbnError("Give the training table as a tuple, (X, y) or (X, y, sample_weight).")
    others = Peers.of(peers)
    model = copy.copy(model)  # The result must not follow later changes to the caller's model.
    weighting = weighting or model.weighting
    costs = class_settings.costs_for(model.costs, model.classes_)
    shares = _expected_shares(model)
    positive = positive_class(positive, model, shares)
    with recorded() as notices:
        reserved = [model.target_, groups, *others.columns]
        inputs = training_inputs = Inputs.of(X, [y, sample_weight, *reserved])
        by = take_column(X, by, keep=True)[1]
        X = others.without_predictions(X, keep=model.fitted_.source.inputs)
        cases, data = _read_cases(model, weighting, X, y, sample_weight, groups)
        subgroups = subgroups_of(by, len(data), cases.rows)
        given, caveat = given_challengers(others, model, inputs, cases, positive)
        proba, lower, upper = _predictions(model, data, cases.rows, seed)

        if len(np.unique(cases.truth)) == 1:
            only = model.classes_.tolist()[cases.truth[0]]
            notify(f"Every row has the class {only!r}, so there is no AUC, KS, calibration slope or intercept.")

        if training is None:
            pool = cases
            splits = splits_of(cases, folds, seed)
            comparison = "These rows are too few, or too alike in class, to cross-validate other models on."
            if splits:
                comparison = (
                    f"The other models were cross-validated on these rows, in {len(splits)} folds. So they learned "
                    "from this population, but perhaps from fewer rows than this model did."
                )
        else:
            pool = cases.followed_by(_training_cases(model, training, groups, cases.X))
            training_inputs = Inputs.of(training[0], [*training[1:], *reserved])
            positions = np.arange(len(pool.truth))
            splits = [Split(training=positions[len(proba) :], held_out=positions[: len(proba)])]
            comparison = f"The other models were fitted to the {len(splits[0].training):,} training rows given."
        adjust = training is not None and model.class_shares is not None
        refitted = refitted_challengers(
            others, model, training_inputs, inputs, pool, splits, shares if adjust else None
        )
        baselines = baseline_predictions(
            model,
            model.fitted_.model.columns,
            pool,
            splits,
            shares,
            adjust=adjust,
            cuts={},
            peers=others.built_in,
            seed=seed,
        )
    of_pool = {THIS_MODEL: proba, **others.in_order({**given, **refitted}), **baselines}
    predictions = {name: None if pooled is None else pooled[: len(proba)] for name, pooled in of_pool.items()}
    weights = cases.weights / cases.weights.mean()
    return Evaluation(
        model=model,
        X=cases.X,
        truth=cases.truth,
        proba=proba,
        lower=lower,
        upper=upper,
        weights=weights,
        groups=cases.groups,
        folds=None,
        scores=compared_scores(cases.truth, predictions, costs, weights, cases.groups),
        notices=notice_texts(notices),
        positive=positive,
        by=subgroups,
        comparison=caveat + comparison,
        challengers=tuple(others.challengers),
    )


def _expected_shares(model: BNClassifier) -> Float[np.ndarray, " classes"]:
    """The class shares that the model expects: its prediction for a case of which nothing is known."""
    nothing_known = np.full((1, len(model.fitted_.model.structure.variables)), -1, np.int16)
    return np.asarray(model.predictor_.proba(nothing_known)[0])


def _read_cases(
    model: BNClassifier, weighting: Weighting, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> tuple[LabelledRows, Data]:
    """A table's cases, read as the model's training table was, and each of the table's rows encoded."""
    if y is None or isinstance(y, str):
        frame = features(X)[0]
        target = model.target_ if y is None else y
        if target not in find_columns(frame, [target]):
            raise TableError(f"There is no column {target!r} with the true classes, among {listing(frame.columns)}.")
        X, y = take_column(X, target)
    used = [column.name for column in model.fitted_.model.columns]
    groups_are_a_feature = isinstance(groups, str) and match([groups], used) != [-1]
    X, groups = take_column(X, groups, keep=groups_are_a_feature)
    X, sample_weight = take_column(X, sample_weight)
    if not len(features(X)[0]):
        raise TableError("The table has no rows to score.")
    cells = without_markers(target_cells(y), model.fitted_.source.dialect.get("missing", ()))
    table = training_table(X, cells, sample_weight, groups, batch=True)
    frame, _, labels, of_table = model.fitted_.later_rows(table, weighting)
    rows, account = expanded(of_table)
    if not len(rows):
        raise TableError(f"No row has both a class in {labels.name or model.target_!r} and a weight above zero.")
    truth = _class_positions(model, labels)[labels.codes[rows]]
    data = model.fitted_.model.encode(frame, model.unknown)
    X = typed_features(model.fitted_.model.columns, frame, of_table).iloc[rows].reset_index(drop=True)
    return LabelledRows(rows=rows, X=X, truth=truth, account=account), data


def _class_positions(model: BNClassifier, labels: Labels) -> Int[np.ndarray, " classes"]:
    """The position of each of a table's classes among the model's. One that is unknown must have no row."""
    names = labels.classes.tolist()
    positions = np.array(match(names, model.classes_.tolist()))
    # A file with decimal commas may write the class 1 as "1,0".
    with_points = pd.Series(names, dtype=str).str.replace(r"^(-?\d+),(0{1,2})$", r"\1.\2", regex=True)
    positions = np.where(positions < 0, match(with_points, model.classes_.tolist()), positions)
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(names))
    unknown = np.flatnonzero((positions < 0) & (counts > 0))
    if len(unknown):
        raise TableError(
            f"The target {labels.name or model.target_!r} has the unknown class {listing(names[k] for k in unknown)} "
            f"({plural(counts[unknown].sum(), 'row')}); the model's classes are {listing(model.classes_.tolist())}. "
            "Correct those cells, or empty them to leave the rows out."
        )
    return positions


def _training_cases(model: BNClassifier, training: tuple[Any, ...], groups: Any, scored: pd.DataFrame) -> LabelledRows:
    """The cases of the training table, without the columns in which the `scored` rows have no value.

    The model sums such a column out, whereas the other models must be fitted without it. If `groups` names a column
    that training has too, those models keep each group whole when they choose their settings.
    """
    X, y, sample_weight = (*training, None)[:3]
    try:
        with quietly():  # The notices were given when the model was fitted.
            has_groups = isinstance(groups, str) and find_columns(features(X)[0], [groups])
            cases = _read_cases(model, model.weighting, X, y, sample_weight, groups if has_groups else None)[0]
    except JaxbnError as error:
        raise JaxbnError(f"In the training table: {error}") from None
    n_cases = round(cases.account.cases.sum())
    if model.n_rows_ and not np.isclose(n_cases, model.n_rows_, rtol=0.01):
        notify(
            f"The training table has {plural(n_cases, 'case')} and the model was fitted to {model.n_rows_:,}, so the "
            "other models did not learn from the same rows and weights."
        )
    is_unknown = np.broadcast_to(scored.isna().all(), cases.X.shape)
    return cases._replace(X=cases.X.mask(is_unknown))


def _predictions(
    model: BNClassifier, data: Data, rows: Int[np.ndarray, " cases"], seed: int
) -> Float[np.ndarray, "3 cases classes"]:
    """The probabilities of these `rows` of the data, and the lower and upper ends for those that get an interval."""
    predictions = np.full((3, len(data), len(model.classes_)), np.nan)
    distinct_rows = np.unique(rows)
    with quietly():
        predictions[0, distinct_rows] = model.predictor_.proba(data[distinct_rows])
        if model.draws and model.n_rows_:
            chosen = np.sort(np.random.default_rng(seed).permutation(distinct_rows)[:MOST_INTERVALS])
            predictions[1:, chosen] = model.predictor_.interval(data[chosen], level=0.95)[1:]
    notice_unpredicted(predictions[0, distinct_rows])
    return predictions[:, rows]
