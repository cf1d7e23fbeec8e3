"""The calibration of predictions from a third of the columns, where the classes hardly overlap.

Each table is split at random four times, with 70% of its rows for training. Each split has four random choices of
columns. With "refits", the same figures are given for models that are fitted to those columns alone.
Other arguments name the tables to run.
"""

import sys

import numpy as np
from common import header, row
from folds import calibration_slope, log_loss, typed_table

import jaxbn

TABLES = ["breast_cancer", "segment", "vehicle"]
SEEDS = range(10, 14)


def predictions(X, y, seed, refits):
    """The held-out classes and their probabilities, over all choices of columns."""
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(y)), [round(0.703 * len(y))])
    choices = [list(rng.choice(X.columns, round(X.shape[1] / 3), replace=False)) for _ in range(4)]

    def fitted(columns):
        return jaxbn.BNClassifier(draws=0).fit(X.iloc[train][columns], y[train])

    models = map(fitted, choices) if refits else [fitted(X.columns)] * len(choices)
    proba = [model.predict_proba(X.iloc[test][kept]) for model, kept in zip(models, choices, strict=True)]
    return np.concatenate(proba), np.tile(np.searchsorted(np.unique(y), y[test]), len(choices))


def figures(name, refits=False):
    """The log loss and the calibration slope, over all splits."""
    X, y = typed_table(name)
    proba, truth = map(np.concatenate, zip(*(predictions(X, y, seed, refits) for seed in SEEDS), strict=True))
    return f"{log_loss(proba, truth):.3f}", f"{calibration_slope(proba, truth):.2f}"


if __name__ == "__main__":
    header("Table", "Log loss", "Calibration slope")
    for name in [name for name in TABLES if name in sys.argv] or TABLES:
        row(name, *figures(name, refits="refits" in sys.argv))
