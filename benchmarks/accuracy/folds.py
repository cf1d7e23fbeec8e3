"""Splits a table of the corpus in the same way for every classifier, and scores their predictions."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from benchmarks.accuracy.peers import Fold
from benchmarks.corpus import counted, typed_table

LEAST_LOSS = 0.01
"""Losses are floored at this in a ratio, so that a table on which both are near 0 cannot dominate the mean."""
FEW_LEVELS = 10
"""A numeric column with at most this many values has a slice for each."""


def halves(y):
    """The training and held-out rows of two stratified folds."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # one table has a class of one row
        return list(StratifiedKFold(2, shuffle=True, random_state=0).split(y, y))


def folds(name):
    """Yields each of five stratified folds, with the classes of its held-out rows."""
    X, y = typed_table(name)
    # Sort the rows by class, at random within each class, and deal them out in turn.
    fold_of = np.argsort(np.lexsort((np.random.default_rng(0).random(len(y)), y))) % 5
    for fold in range(5):
        held = fold_of == fold
        ordered = pd.concat([X[~held], X[held]], ignore_index=True)
        model = counted("naive").fit(X[~held], y[~held])
        codes = model.encode(ordered)[:, :-1].astype(int)
        codes = np.where(codes < 0, codes.max(0) + 1, codes)  # a gap becomes a state of its own
        yield Fold(ordered, codes, y[~held], y.max() + 1), y[held]


def log_loss(proba, truth):
    """The mean log loss, with probabilities floored at 1e-6."""
    return -np.log(np.maximum(proba[np.arange(len(truth)), truth], 1e-6)).mean()


def calibration_slope(proba, truth):
    """The slope of the outcomes on the predicted log-odds, over each class against the rest."""
    log_odds = logit(np.clip(proba, 1e-9, 1 - 1e-9)).reshape(-1, 1)
    outcomes = np.eye(proba.shape[1])[truth].ravel()
    return LogisticRegression(C=1e6).fit(log_odds, outcomes).coef_[0, 0]


def loss_ratios(losses, others):
    return np.maximum(losses, LEAST_LOSS) / np.maximum(others, LEAST_LOSS)


def slices(X):
    """Yields each slice's name, and a mask of its rows."""
    for name, values in X.items():
        yield f"{name} is blank", values.isna()
        if values.dtype == "category" or values.nunique() <= FEW_LEVELS:
            for level in values.dropna().unique():
                yield f"{name} = {level}", values == level
        else:
            for share in (0.01, 0.025):
                yield f"bottom {share:.1%} of {name}", values <= values.quantile(share)
                yield f"top {share:.1%} of {name}", values >= values.quantile(1 - share)


def is_wrong(outcomes, proba):
    """Whether a slice has 20 rows or more, and some class's count is far from its expected count.

    The difference must exceed both about four standard deviations and 0.05 for each row.
    """
    difference = np.abs((outcomes - proba).sum(0))
    variance = (proba * (1 - proba)).sum(0)
    tolerance = np.maximum(4 * np.sqrt(1 + variance), 0.05 * len(proba))
    return len(proba) >= 20 and (difference > tolerance).any()


def wrong_slices(X, y, proba):
    outcomes = np.eye(proba.shape[1])[y]
    return [name for name, rows in slices(X) if is_wrong(outcomes[rows.to_numpy()], proba[rows.to_numpy()])]
