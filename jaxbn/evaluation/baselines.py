"""Predicts the held-out cases with the models that a classifier is compared with."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbn.classifier.estimator import BNClassifier
from jaxbn.columns.inputs import TrainingTable, training_table
from jaxbn.errors import JaxbnError, Notice, notify
from jaxbn.evaluation.cases import Cases, Split
from jaxbn.evaluation.peers import PEERS, peer_predictions
from jaxbn.fitted.model import ByClass

NAIVE_BAYES = "Counted naive Bayes"
CLASS_SHARES = "Class shares alone"


def baseline_predictions(
    model: BNClassifier,
    cases: Cases,
    splits: Sequence[Split] | None,
    shares: Float[np.ndarray, " classes"],
    *,
    adjust: bool,
    weighting: Any,
    cuts: dict[str, Any],
    peers: bool,
    seed: int,
) -> dict[str, ByClass | None]:
    """Each baseline's probabilities for the cases that the `splits` hold out, or None if it cannot be fitted.

    Args:
        model: The fitted classifier, whose columns and classes the baselines use.
        cases: The cases to fit to and to predict.
        splits: Which cases are which, or None if there are too few to fit to.
        shares: The class shares that the model expects.
        adjust: Whether the model was adjusted to those shares, so that the baselines must be too.
        weighting: What the cases' weights mean.
        cuts: The user's cut points, by column name.
        peers: Whether to include logistic regression and boosting.
        seed: Seeds the peers.
    """
    predictions: dict[str, ByClass | None] = {NAIVE_BAYES: None, CLASS_SHARES: np.tile(shares, (len(cases.truth), 1))}
    if splits is None:
        return predictions | dict.fromkeys(PEERS if peers else ())
    naive = BNClassifier("naive", objective="likelihood", cuts=cuts, draws=0, weighting=weighting)
    naive.set_params(class_shares=shares if adjust else None)
    proba = np.full((len(cases.truth), len(shares)), np.nan)
    try:
        with warnings.catch_warnings(action="ignore", category=Notice):
            for training, held_out in splits:
                naive._fit(fold_table(model, cases, training), batch=True)
                proba[held_out] = naive.predict_proba(cases.X.iloc[held_out])
        predictions[NAIVE_BAYES] = proba
    except JaxbnError as error:
        notify(f"{NAIVE_BAYES} could not be fitted, so it has no scores: {error}")
    if not peers:
        return predictions

    factors = np.ones(len(shares))
    if adjust:
        fitted_to = np.unique(np.concatenate([split.training for split in splits]))
        fitted_weights = np.bincount(cases.truth[fitted_to], cases.weights[fitted_to], len(shares))
        factors = shares / np.where(fitted_weights > 0, fitted_weights, fitted_weights.sum())
    for name, fitted in peer_predictions(cases, model._model.columns, splits, len(shares), seed).items():
        predictions[name] = None if fitted is None else fitted * factors / (fitted @ factors)[:, None]
    return predictions


def fold_table(model: BNClassifier, cases: Cases, rows: np.ndarray) -> TrainingTable:
    """Some of the cases, as a table to fit to. As a batch, it keeps the classes that it has no row of."""
    y = pd.Series(pd.Categorical.from_codes(cases.truth[rows], model.classes_), name=model.target_)
    return training_table(cases.X.iloc[rows], y, cases.weights[rows], batch=True)
