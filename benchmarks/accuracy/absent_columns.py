"""Predictions with absent columns summed out: their log loss beside a refit's, and their calibration."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import ndtr, xlogy

import jaxbn
from benchmarks.accuracy.folds import calibration_slope, halves, log_loss
from benchmarks.accuracy.parts import GAPS, measured
from benchmarks.corpus import typed_table
from benchmarks.registry import published
from jaxbn.methods.loglinear.laplace import Remainder

TABLES = ["breast_cancer", "satimage", "segment", "vehicle", "kr_vs_kp", "caravan", "spam7", "telco_churn"]
SHARES = [0.15, 0.33, 0.66]
"""The shares of the columns that are kept."""
CHOICES = 3
HELD_OUT_ROWS = 1500
SHARPLY_SEPARATED = ["breast_cancer", "segment", "vehicle"]
SEEDS = range(10, 14)
RULE_TABLES = ["car", "nursery", "tic_tac_toe"]
"""Their classes follow from exact rules, so the scores are large, which is hardest for the features' distribution."""
NEARLY = 0.02
"""Most of their true probabilities are exactly 0 or 1, which an interval's end can only come near."""


def split_and_choose(name):
    """Returns the training rows, the held-out rows, and the random choices of columns for each share."""
    X, y = typed_table(name)
    rng = np.random.default_rng(0)
    train, test = halves(y)[0]
    test = rng.permutation(test)[:HELD_OUT_ROWS]
    sizes = [max(1, round(share * X.shape[1])) for share in SHARES]
    kept = [[rng.choice(X.columns, size, replace=False).tolist() for _ in range(CHOICES)] for size in sizes]
    return (X.iloc[train], y[train]), (X.iloc[test], y[test]), kept


def ratios(name):
    """Yields the ratio of log losses for each share."""
    (X, y), (cases, truth), kept = split_and_choose(name)
    with_all_columns = jaxbn.BNClassifier(draws=0).fit(X, y)
    for choices in kept:
        summed_out_loss = refit_loss = 0
        for columns in choices:
            refit = jaxbn.BNClassifier(draws=0).fit(X[columns], y)
            refit_loss += log_loss(refit.predict_proba(cases), truth)
            summed_out_loss += log_loss(with_all_columns.predict_proba(cases[columns]), truth)
        yield summed_out_loss / refit_loss


@published("absent-columns", 8)
def absent_columns(quick):
    """The models are fitted to half of a table. Each figure pools three random choices of columns."""
    yield "Columns kept", *(f"{share:.0%}" for share in SHARES)
    for name in ["titanic"] if quick else TABLES:
        yield name, *(f"{ratio:.2f}" for ratio in ratios(name))


def from_a_third(X, y, seed):
    """The probabilities and classes of the held-out rows of one split, under four choices of a third of the columns."""
    rng = np.random.default_rng(seed)
    train, test = np.split(rng.permutation(len(y)), [round(0.703 * len(y))])
    choices = [list(rng.choice(X.columns, round(X.shape[1] / 3), replace=False)) for _ in range(4)]
    model = jaxbn.BNClassifier(draws=0).fit(X.iloc[train], y[train])
    proba = [model.predict_proba(X.iloc[test][kept]) for kept in choices]
    return np.concatenate(proba), np.tile(y[test], len(choices))


def share_of_each_class(X, y, cases):
    """The class shares among the rows that match each case. They are its true probabilities if X is a population."""
    matches = ((cases.to_numpy()[:, None] == X.to_numpy()[None]) | cases.isna().to_numpy()[:, None]).all(2)
    return matches @ np.eye(y.max() + 1)[y] / matches.sum(1, keepdims=True)


def blanked(cases):
    return cases.mask(np.random.default_rng(0).random(cases.shape) < 0.2)


def of_rule_table(name):
    """The training rows, and the held-out rows that have gaps, with their true probabilities."""
    training, (cases, _), _ = split_and_choose(name)
    cases = blanked(cases)
    cases = cases[cases.isna().any(axis=1)]
    return training, cases, share_of_each_class(*typed_table(name), cases)


def of_total_and_parts(rows=2000):
    """The same for six normal columns. The fourth is the sum of the first three, plus what tells the class."""
    mixing = np.eye(6)
    mixing[3, :3] = 1
    weights = 4 * np.array([-1, -1, -1, 1, 0, 0])
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows + 1000, 6)) @ mixing.T).add_prefix("x")
    y = (X @ weights + rng.normal(size=len(X)) > 0).to_numpy(int)
    cases = blanked(X[rows:])
    cases = cases[cases.isna().any(axis=1)]

    # The score X @ weights is normal given a row's known values. An identity stands in for the others' covariance.
    covariance = mixing @ mixing.T
    is_known = cases.notna().to_numpy()
    of_known = np.where(is_known[:, None] & is_known[..., None], covariance, np.eye(6))
    with_score = is_known * (covariance @ weights)
    slopes = np.linalg.solve(of_known, with_score[..., None])[..., 0]
    variances = weights @ covariance @ weights - (slopes * with_score).sum(1)
    truth = ndtr((slopes * cases.fillna(0).to_numpy()).sum(1) / np.sqrt(1 + variances))
    return (X[:rows], y[:rows]), cases, np.column_stack([1 - truth, truth])


def coverage_and_width(model, cases, truth):
    lower, upper = model.predict_interval(cases)
    is_covered = (lower - NEARLY <= truth) & (truth <= upper + NEARLY)
    return f"{100 * is_covered.mean():.0f}/{np.mean(upper - lower):.2f}"


@published("scattered-gaps", 2)
def scattered_gaps(quick):
    sources = {name: partial(of_rule_table, name) for name in RULE_TABLES} | {"A total": of_total_and_parts}
    yield "Table", "Counted", "Default", "Interval", "Not widened"
    for name in ["car"] if quick else sources:
        training, cases, truth = sources[name]()
        counted = jaxbn.BNClassifier(objective="likelihood", draws=0).fit(*training)
        default = jaxbn.BNClassifier().fit(*training)
        truth = truth[:, default.classes_]
        losses = [f"{-xlogy(truth, model.predict_proba(cases)).sum(1).mean():.2f}" for model in (counted, default)]
        if not default.fitted_.model.sums_out_gaps:
            yield name, losses[0], "refused", "", ""
            continue
        widened = coverage_and_width(default, cases, truth)
        with patch.object(Remainder, "overconfidences", lambda _, data: np.zeros(len(data), np.float32)):
            yield name, *losses, widened, coverage_and_width(default, cases, truth)


def loss_and_slope(name, seeds):
    X, y = typed_table(name)
    splits = [from_a_third(X, y, seed) for seed in seeds]
    proba, truth = map(np.concatenate, zip(*splits, strict=True))
    return log_loss(proba, truth), calibration_slope(proba, truth)


@published("absent-calibration", 6)
def absent_calibration(quick):
    tables = [("titanic", SEEDS[:1])] if quick else [(name, SEEDS) for name in SHARPLY_SEPARATED]
    with_all_parts = measured(loss_and_slope, tables)
    unsmoothed = measured(loss_and_slope, tables, GAPS["Smoothing the rows for links"])
    yield "Table", "Log loss", "Calibration slope", "Slope without smoothing"
    for (name, _), (loss, slope), (_, unsmoothed_slope) in zip(tables, with_all_parts, unsmoothed, strict=True):
        yield name, f"{loss:.3f}", f"{slope:.2f}", f"{unsmoothed_slope:.2f}"
