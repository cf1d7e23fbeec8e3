"""Absent columns on the breast cancer table, over random splits on which no default was chosen.

Each split has 400 training rows, and four random choices of 10 of the 30 columns.
"""

import numpy as np
from common import header, row, table
from folds import log_loss
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

import jaxbn

SEEDS = range(10, 14)
TRAINING_ROWS = 400


def predictions(X, y, seed):
    """The held-out classes, and their probabilities by summing out and by refitting, over all choices of columns."""
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(y)), [TRAINING_ROWS])
    choices = [list(rng.choice(X.columns, 10, replace=False)) for _ in range(4)]
    model = jaxbn.BNClassifier(draws=0).fit(X.iloc[train], y.iloc[train])
    summed_out = [model.predict_proba(X.iloc[test][kept]) for kept in choices]
    refitted = [
        jaxbn.BNClassifier(draws=0).fit(X.iloc[train][kept], y.iloc[train]).predict_proba(X.iloc[test])
        for kept in choices
    ]
    return np.tile(y.iloc[test], len(choices)), np.concatenate(summed_out), np.concatenate(refitted)


def calibration_slope(proba, truth):
    log_odds = logit(np.clip(proba[:, 1:], 1e-9, 1 - 1e-9))
    return LogisticRegression(C=1e6).fit(log_odds, truth).coef_[0, 0]


if __name__ == "__main__":
    X, y = table("breast_cancer")
    splits = {f"Seed {seed}": predictions(X, y, seed) for seed in SEEDS}
    splits["All"] = tuple(map(np.concatenate, zip(*splits.values(), strict=True)))
    header("Split", "Log loss over the refits'", "Calibration slope", "The refits' calibration slope")
    for name, (truth, summed_out, refitted) in splits.items():
        ratio = log_loss(summed_out, truth) / log_loss(refitted, truth)
        row(name, f"{ratio:.2f}", *(f"{calibration_slope(proba, truth):.2f}" for proba in (summed_out, refitted)))
