"""The audit's yardsticks: the logistic regression that a statistician would fit to a design, and two peers in R."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression

from benchmarks.processes import in_r

INVERSE_PENALTY = 100
"""The ridge is just enough to keep the weights finite where a category has one class."""


def design_matrices(training, cases):
    """Standardised numbers and indicators. A gap is filled in by regression on the rest, and gets an indicator too."""
    numbers = pd.get_dummies(pd.concat([training, cases], ignore_index=True), drop_first=True).astype(float)
    is_training = np.arange(len(numbers)) < len(training)
    complete = numbers.dropna(axis=1)
    for name in numbers.columns.difference(complete.columns):
        is_gap = numbers[name].isna()
        filler = LinearRegression().fit(complete[is_training & ~is_gap], numbers[name][is_training & ~is_gap])
        numbers[name] = np.where(is_gap, filler.predict(complete), numbers[name])
        numbers[f"{name} is blank"] = is_gap.astype(float)
    numbers = numbers.loc[:, numbers[is_training].std() > 0]
    numbers = ((numbers - numbers[is_training].mean()) / numbers[is_training].std()).to_numpy()
    return numbers[is_training], numbers[~is_training]


def regression(rows, cases, are_counts):
    """The probabilities of the `cases`, and their 95% intervals by the delta method in the log-odds."""
    training, fresh = design_matrices(rows.X, cases)
    weights = np.ones(len(training)) if rows.weights is None else rows.weights / rows.weights.mean()
    model = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000).fit(training, rows.y, weights)
    fitted, proba = model.predict_proba(training), model.predict_proba(fresh)
    training, fresh = (np.column_stack([np.ones(len(matrix)), matrix]) for matrix in (training, fresh))
    identity = np.eye(proba.shape[1])

    # The weights' covariance is the inverse of the curvature on either side of the variance of the groups' slopes.
    by_row = weights[:, None, None] * fitted[:, :, None] * (identity - fitted[:, None])
    curvature = np.einsum("rjk,ra,rb->jakb", by_row, training, training, optimize=True)
    size = len(identity) * training.shape[1]
    inverse = np.linalg.inv(curvature.reshape(size, size) + np.eye(size) / INVERSE_PENALTY)
    slopes = ((weights[:, None] * (identity[rows.y] - fitted))[:, :, None] * training[:, None]).reshape(-1, size)
    if are_counts:
        slopes /= np.sqrt(rows.weights)[:, None]
    groups = next((part for part in (rows.groups, rows.origins) if part is not None), np.arange(len(slopes)))
    influences = pd.DataFrame(slopes).groupby(groups).sum().to_numpy() @ inverse

    proba = np.clip(proba, 1e-12, 1 - 1e-12)
    in_scores = (identity - proba[:, None]) / (1 - proba[:, :, None])
    gradients = (in_scores[..., None] * fresh[:, None, None]).reshape(*proba.shape, size)
    errors = np.sqrt((gradients @ (influences.T @ influences) * gradients).sum(-1))
    return proba, expit(logit(proba) - 1.96 * errors), expit(logit(proba) + 1.96 * errors)


def peer_in_r(peer, rows, cases):
    """The same from "mgcv" or "BART", for independent rows of two classes. Rscript needs mgcv and dbarts."""
    numbers = pd.DataFrame(np.vstack(design_matrices(rows.X, cases))).add_prefix("x")
    with tempfile.TemporaryDirectory() as folder:
        numbers.assign(y=pd.Series(rows.y)).to_csv(Path(folder, "rows.csv"), index=False)
        printed = in_r(Path(__file__).with_suffix(".R"), peer, Path(folder, "rows.csv"))
    proba, lower, upper = np.loadtxt(io.StringIO(printed)).T
    return tuple(np.column_stack([1 - other, own]) for other, own in [(proba, proba), (upper, lower), (lower, upper)])
