"""Scores held-out predictions, with standard errors, and compares their intervals with the outcomes."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.classifier.decisions import decisions, or_unit
from jaxbn.numerics.wilson import wilson_interval

SCORE_LABELS = {"accuracy": "Accuracy", "log_loss": "Log loss", "brier": "Brier score", "auc": "AUC", "cost": "Cost"}
"""Each score's name in code and in JSON, with its label in printed tables."""
BAND_EDGES = (0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1)
"""The bands of predicted probability. They narrow towards 0 and 1, where a small error changes the odds most."""


def scores(
    truth: Int[np.ndarray, " rows"],
    proba: Float[np.ndarray, "rows classes"],
    costs: Float[np.ndarray, "classes classes"] | None,
    weights: Float[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"],
) -> dict[str, float]:
    """Each score of `SCORE_LABELS`, and under its name with "_error" its standard error.

    Every score is the weighted mean of a value for each row. A row that the model held to be impossible has NaN
    probabilities, and counts as a mistake of the highest cost.
    """
    impossible = np.isnan(proba[:, 0])
    n_classes = proba.shape[1]
    proba = np.nan_to_num(proba)
    is_true_class = np.eye(n_classes, dtype=bool)[truth]
    weights = weights / weights.sum()
    chosen = decisions(proba, costs)
    cost_matrix = or_unit(costs, n_classes)
    by_row = {
        "accuracy": (chosen == truth) & ~impossible,
        # The floor keeps the mean finite when a true class was given probability 0.
        "log_loss": -np.log(np.maximum(proba[is_true_class], 1e-15)),
        # With two classes, the usual Brier score counts only one of the two equal squares.
        "brier": ((proba - is_true_class) ** 2).sum(1) / (2 if n_classes == 2 else 1),
        "auc": np.mean([_auc_by_row(is_true_class[:, k], proba[:, k], weights) for k in np.unique(truth)], 0),
        "cost": np.where(impossible, cost_matrix.max(1)[truth], cost_matrix[truth, chosen]),
    }
    result = {}
    for name, values in by_row.items():
        result[name] = float(weights @ values)
        result[f"{name}_error"] = _standard_error(weights * (values - result[name]), groups)
    return result


def _standard_error(deviations: Float[np.ndarray, " rows"], groups: Int[np.ndarray, " rows"]) -> float:
    """The cluster-robust standard error of a weighted mean, from each row's weighted deviation from that mean."""
    group_sums = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    return float(np.sqrt((group_sums**2).sum() * len(group_sums) / max(1, len(group_sums) - 1)))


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


def outcomes_by_band(
    outcomes: Bool[np.ndarray, " rows"],
    predictions: Float[np.ndarray, "3 rows"],
    weights: Float[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"],
) -> pd.DataFrame:
    """How often an event happened, in each band of its predicted probability.

    `predictions` stacks the probabilities, their lower ends and their upper ends. A band agrees if its mean interval
    meets the 95% Wilson interval of its observed rate.
    """
    lines = []
    defined = ~np.isnan(predictions[0])
    band_of_row = np.searchsorted(BAND_EDGES[1:-1], predictions[0], side="right")
    for band in np.unique(band_of_row[defined]):
        rows = (band_of_row == band) & defined
        shares = weights[rows] / weights[rows].sum()
        predicted, lower, upper = predictions[:, rows] @ shares
        rate = shares @ outcomes[rows]
        # The effective number of rows is Kish's, or fewer if the rows of a group tend to have the same outcome.
        effective_n = 1 / (shares**2).sum()
        error = _standard_error(shares * (outcomes[rows] - rate), groups[rows])
        if error > 1e-9:  # Otherwise it is 0 but for rounding, as when all outcomes are alike.
            effective_n = min(effective_n, rate * (1 - rate) / error**2)
        rate_low, rate_high = wilson_interval(rate, effective_n)
        agrees = bool(rate_low <= upper and lower <= rate_high)
        label = f"{BAND_EDGES[band]:g} to {BAND_EDGES[band + 1]:g}"
        lines.append((label, int(rows.sum()), predicted, lower, upper, rate, rate_low, rate_high, agrees))
    columns = ["band", "rows", "predicted", "lower", "upper", "rate", "rate_low", "rate_high", "agrees"]
    return pd.DataFrame(lines, columns=columns)
