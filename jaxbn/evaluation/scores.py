"""Scores of held-out predictions, with standard errors."""

import numpy as np
import pandas as pd

from jaxbn.classifier.decisions import decisions, or_unit

NAMES = {"accuracy": "Accuracy", "log_loss": "Log loss", "brier": "Brier score", "auc": "AUC", "cost": "Cost"}
EDGES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])


def scores(
    truth: np.ndarray, proba: np.ndarray, costs: np.ndarray | None, weights: np.ndarray, groups: np.ndarray
) -> dict[str, float]:
    """Each of `NAMES`, and with "_error" its standard error, in which the rows of a group are one unit."""
    impossible = np.isnan(proba[:, 0])
    classes = proba.shape[1]
    proba = np.nan_to_num(proba)
    own = np.eye(classes, dtype=bool)[truth]
    weights = weights / weights.sum()
    chosen = decisions(proba, costs)
    matrix = or_unit(costs, classes)
    each = {
        "accuracy": (chosen == truth) & ~impossible,
        "log_loss": -np.log(np.maximum(proba[own], 1e-15)),
        "brier": ((proba - own) ** 2).sum(1) / (2 if classes == 2 else 1),
        "auc": np.mean([_auc_parts(own[:, k], proba[:, k], weights) for k in np.unique(truth)], 0),
        "cost": np.where(impossible, matrix.max(1)[truth], matrix[truth, chosen]),
    }
    found = {}
    for name, values in each.items():
        found[name] = float(weights @ values)
        found[f"{name}_error"] = _error(weights * (values - found[name]), groups)
    return found


def _error(deviations: np.ndarray, groups: np.ndarray) -> float:
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], deviations)
    return float(np.sqrt((sums**2).sum() * len(sums) / max(1, len(sums) - 1)))


def _auc_parts(positive: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A value for each row, whose weighted mean is the AUC and whose spread gives its error: DeLong's method."""
    rank = np.unique(score, return_inverse=True)[1]
    above, below = (np.bincount(rank, weights * side) for side in (positive, ~positive))
    beats = ((below.cumsum() - below / 2) / below.sum())[rank]
    beaten = (1 - (above.cumsum() - above / 2) / above.sum())[rank]
    auc = (weights * positive) @ beats / above.sum()
    return np.asarray(auc + np.where(positive, (beats - auc) / above.sum(), (beaten - auc) / below.sum()))


def bands(hit: np.ndarray, ends: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Outcomes by band of predicted probability. `ends[3, rows]` has the predictions, lower ends and upper ends.

    A band agrees if its mean interval meets the 95% Wilson interval of its rate, for the rows' effective number.
    """
    lines = []
    band = np.searchsorted(EDGES, ends[0], side="right")
    for k in np.unique(band[~np.isnan(ends[0])]):
        rows = (band == k) & ~np.isnan(ends[0])
        share = weights[rows] / weights[rows].sum()
        rate = share @ hit[rows]
        (predicted, lower, upper) = ends[:, rows] @ share
        error = _error(share * (hit[rows] - rate), groups[rows])
        n = 1 / (share**2).sum()
        n = min(n, rate * (1 - rate) / error**2) if error > 1e-9 else n
        middle = (n * rate + 1.92) / (n + 3.84)
        half = 1.96 * np.sqrt(max(0, n * rate * (1 - rate)) + 0.96) / (n + 3.84)
        low = max(0, middle - half)
        high = min(1, middle + half)
        name = f"{[0, *EDGES][k]:g} to {[*EDGES, 1][k]:g}"
        lines.append(
            (name, int(rows.sum()), predicted, lower, upper, rate, low, high, bool(low <= upper and lower <= high))
        )
    return pd.DataFrame(
        lines, columns=["band", "rows", "predicted", "lower", "upper", "rate", "rate_low", "rate_high", "agrees"]
    )
