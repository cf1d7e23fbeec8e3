"""The folds of a corpus table that every classifier is given."""

import warnings

import numpy as np
import pandas as pd
from common import table
from peers import Fold
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

import jaxbn
from jaxbn.core.model.values import read_numbers


def counted(structure="tan"):
    """A classifier with counted tables and no intervals."""
    return jaxbn.BNClassifier(structure, objective="likelihood", draws=0)


def typed_table(name):
    """X as numbers and declared categories, without its identifier columns, and y as whole numbers from 0."""
    X, y = table(name)
    whole = counted("naive").fit(X, y)
    kept = [column for column in X if column in whole.network_.structure.states]
    X = pd.DataFrame({c: read_numbers(X[c])[0] if c in whole.cuts_ else X[c].astype("category") for c in kept})
    return X, pd.factorize(y, sort=True)[0]


def halves(y):
    """The training and held-out rows of two stratified folds."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # one table has a class of one row
        return list(StratifiedKFold(2, shuffle=True, random_state=0).split(y, y))


def log_loss(proba, truth):
    """The mean log loss, with probabilities floored at 1e-6."""
    return -np.log(np.maximum(proba[np.arange(len(truth)), truth], 1e-6)).mean()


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


def calibration_slope(proba, truth):
    """The slope of the outcomes on the predicted log-odds, over each class against the rest."""
    log_odds = logit(np.clip(proba, 1e-9, 1 - 1e-9)).reshape(-1, 1)
    outcomes = np.eye(proba.shape[1])[truth].ravel()
    return LogisticRegression(C=1e6).fit(log_odds, outcomes).coef_[0, 0]
