"""Predicts the held-out cases with the models that a classifier is compared with."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbn.classifier import fitting
from jaxbn.classifier.estimator import BNClassifier, adopt, params_for_fitting
from jaxbn.classifier.fitted.model import ByClass
from jaxbn.errors import JaxbnError, notify, quietly
from jaxbn.evaluation.cases import LabelledRows, Split
from jaxbn.evaluation.peers import peer_predictions
from jaxbn.tables.columns.classes import Labels
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.inputs import TrainingRows

THIS_MODEL = "This model"
NAIVE_BAYES = "Counted naive Bayes"
CLASS_SHARES = "Class shares alone"


def baseline_predictions(
    model: BNClassifier,
    columns: Sequence[Column],
    cases: LabelledRows,
    splits: Sequence[Split] | None,
    shares: Float[np.ndarray, " classes"],
    *,
    adjust: bool,
    cuts: dict[str, Any],
    peers: Sequence[str],
    seed: int,
) -> dict[str, ByClass | None]:
    """Each baseline's probabilities for the cases that the `splits` hold out, or None if it cannot be fitted.

    Args:
        model: The fitted classifier, whose classes the baselines use.
        columns: The columns that the baselines use.
        cases: The cases to fit to and to predict.
        splits: The training and held-out cases of each fold, or None if there are too few cases to fit to.
        shares: The class shares that the model expects.
        adjust: Whether the model was adjusted to those shares, so that the baselines must be too.
        cuts: The user's cut points, by column name.
        peers: The names of the built-in peers to include.
        seed: Seeds the peers.
    """
    predictions: dict[str, ByClass | None] = {NAIVE_BAYES: None, CLASS_SHARES: np.tile(shares, (len(cases.truth), 1))}
    if splits is None:
        return predictions | dict.fromkeys(peers)
    naive = BNClassifier("naive", objective="likelihood", cuts=cuts, draws=0, **column_settings(columns))
    naive.set_params(class_shares=shares if adjust else None)
    proba = np.full((len(cases.truth), len(shares)), np.nan)
    try:
        with quietly():
            for training, held_out in splits:
                fit_fold(naive, model, cases, training)
                proba[held_out] = naive.predict_proba(cases.X.iloc[held_out])
        predictions[NAIVE_BAYES] = proba
    except JaxbnError as error:
        notify(f"{NAIVE_BAYES} could not be fitted, so it has no scores: {error}")
    if not peers:
        return predictions

    new_shares = shares if adjust else None
    for name, of_peer in peer_predictions(peers, cases, columns, splits, len(shares), seed).items():
        predictions[name] = None if of_peer is None else for_shares(of_peer, new_shares, cases, splits)
    return predictions


def for_shares(
    proba: ByClass, shares: Float[np.ndarray, " classes"] | None, cases: LabelledRows, splits: Sequence[Split]
) -> ByClass:
    """Moves probabilities from the class shares of the cases that they were fitted to, to any other `shares`."""
    if shares is None:
        return proba
    fitted_to = np.unique(np.concatenate([split.training for split in splits]))
    fitted_weights = np.bincount(cases.truth[fitted_to], cases.weights[fitted_to], len(shares))
    factors = shares / np.where(fitted_weights > 0, fitted_weights, fitted_weights.sum())
    return np.asarray(proba * factors / (proba @ factors)[:, None])


def column_settings(columns: Sequence[Column]) -> dict[str, Any]:
    """The settings under which a fold has the categories and the special codes of the whole table's `columns`."""
    return {
        "categorical": [column.name for column in columns if column.cuts is None],
        "special_codes": {
            column.name: [*filter(np.isfinite, column.codes)] for column in columns if column.cuts is not None
        },
    }


def fit_fold(fold_model: BNClassifier, model: BNClassifier, cases: LabelledRows, rows: np.ndarray) -> None:
    """Fits `fold_model` to some of the cases. It has all of `model`'s classes, even any that these rows lack."""
    labels = Labels(model.target_, model.classes_, cases.truth[rows])
    account = cases.account.among(rows)._replace(group_columns=())
    table = TrainingRows(cases.X.iloc[rows], named=True, labels=labels, account=account)
    adopt(fold_model, fitting.fit_rows(params_for_fitting(fold_model), table))
