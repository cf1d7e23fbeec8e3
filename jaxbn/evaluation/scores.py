"""Scores held-out predictions, with standard errors."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.classifier.class_settings import Costs
from jaxbn.classifier.decisions import decisions, or_unit
from jaxbn.classifier.fitted.model import ByClass
from jaxbn.core.model.shapes import ByRow
from jaxbn.errors import notify, plural
from jaxbn.evaluation import calibration
from jaxbn.evaluation.ks import ks
from jaxbn.evaluation.outcomes import SMALLEST_PROBABILITY, Estimate, GroupNumbers, Outcomes, weighted_mean

SCORE_LABELS = {"accuracy": "Accuracy", "log_loss": "Log loss", "brier": "Brier score", "auc": "AUC", "cost": "Cost"}
"""Each score's name in code and in JSON, with its label in printed tables."""
STATISTIC_LABELS = {
    "mean_prediction": "Mean prediction",
    "rate": "Observed rate",
    "calibration_intercept": "Calibration intercept (ideally 0)",
    "calibration_slope": "Calibration slope (ideally 1)",
    "ks": "KS statistic",
}
"""Likewise for the figures that are about one class."""


def scores(
    truth: Int[np.ndarray, " rows"], proba: ByClass, costs: Costs | None, weights: ByRow, groups: GroupNumbers
) -> dict[str, float]:
    """Each score of `SCORE_LABELS`, and under its name with "_error" its standard error."""
    by_row = _by_row(truth, proba, costs, weights)
    return with_errors({name: weighted_mean(values, weights, groups) for name, values in by_row.items()})


def compared_scores(
    truth: Int[np.ndarray, " rows"],
    predictions: Mapping[str, ByClass | None],
    costs: Costs | None,
    weights: ByRow,
    groups: GroupNumbers,
) -> pd.DataFrame:
    """A line of `scores` for each model, with its paired differences from the first. Without predictions, it is NaN."""
    by_model = {name: _by_row(truth, proba, costs, weights) for name, proba in predictions.items() if proba is not None}
    first = next(iter(by_model.values()))
    lines = []
    for by_row in by_model.values():
        columns = by_row | {f"{name}_difference": values - first[name] for name, values in by_row.items()}
        lines.append(with_errors({name: weighted_mean(values, weights, groups) for name, values in columns.items()}))
    return pd.DataFrame(lines, index=list(by_model)).reindex(list(predictions))


def class_statistics(outcomes: Outcomes) -> dict[str, Estimate]:
    """Each figure of `STATISTIC_LABELS`."""
    rate = outcomes.mean(outcomes.happened)
    if not outcomes.has_both:  # Outcomes that are all alike show no variance, though their rate is uncertain.
        rate = rate._replace(error=np.nan)
    return {
        "mean_prediction": outcomes.mean(outcomes.predicted),
        "rate": rate,
        "calibration_intercept": calibration.intercept(outcomes),
        "calibration_slope": calibration.slope(outcomes),
        "ks": ks(outcomes),
    }


def with_errors(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    """Each value under its name, and its standard error under that name with "_error"."""
    flat: dict[str, float] = {}
    for name, estimate in estimates.items():
        flat |= {name: estimate.value, f"{name}_error": estimate.error}
    return flat


def notice_unpredicted(proba: ByClass) -> None:
    """Says how many rows have no prediction, since `_by_row` counts them as mistakes."""
    if rows := int(np.isnan(proba[:, 0]).sum()):
        notify(
            f"The model has no prediction for {plural(rows, 'row')}, which it finds impossible or whose missing values "
            "it cannot sum out. The scores count each such row as a confident mistake, and calibration leaves it out."
        )


def _by_row(truth: Int[np.ndarray, " rows"], proba: ByClass, costs: Costs | None, weights: ByRow) -> dict[str, ByRow]:
    """For each score, a value for each row. The score is the weighted mean of those values.

    A row with no prediction has NaN probabilities, and counts as a mistake of the highest cost.
    """
    impossible = np.isnan(proba[:, 0])
    n_classes = proba.shape[1]
    proba = np.nan_to_num(proba)
    is_true_class = np.eye(n_classes, dtype=bool)[truth]
    weights = weights / weights.sum()
    chosen = decisions(proba, costs)
    cost_matrix = or_unit(costs, n_classes)
    present = np.unique(truth)
    aucs = [_auc_by_row(is_true_class[:, k], proba[:, k], weights) for k in present if len(present) > 1]
    return {
        "accuracy": ((chosen == truth) & ~impossible).astype(float),
        "log_loss": -np.log(np.maximum(proba[is_true_class], SMALLEST_PROBABILITY)),
        # With two classes, the usual Brier score counts only one of the two equal squares.
        "brier": ((proba - is_true_class) ** 2).sum(1) / (2 if n_classes == 2 else 1),
        "auc": np.mean(aucs, 0) if aucs else np.full(len(truth), np.nan),
        "cost": np.where(impossible, cost_matrix.max(1)[truth], cost_matrix[truth, chosen]),
    }


def _auc_by_row(
    positive: Bool[np.ndarray, " rows"], score: Float[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " rows"]:
    """A value for each row, whose weighted mean is the AUC and whose variance gives its error: DeLong's method."""
    rank = np.unique(score, return_inverse=True)[1]
    positives = np.bincount(rank, weights * positive)
    negatives = np.bincount(rank, weights * ~positive)
    # These are the shares of each side that a row outranks, or is outranked by. A tie counts as half.
    negatives_below = ((negatives.cumsum() - negatives / 2) / negatives.sum())[rank]
    positives_above = (1 - (positives.cumsum() - positives / 2) / positives.sum())[rank]
    auc = (weights * positive) @ negatives_below / positives.sum()
    influence = np.where(positive, (negatives_below - auc) / positives.sum(), (positives_above - auc) / negatives.sum())
    return np.asarray(auc + influence)
