"""Measures what a threshold on one class's probability achieves: the KS statistic, and net benefit."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from jaxbn.evaluation.outcomes import Estimate, Outcomes

KS_POINTS = 100
"""The error of the KS statistic is simulated at up to this many thresholds, evenly spaced in both distributions."""
KS_DRAWS = 2000
"""It takes this many draws, which give it to within about 2%."""
HIGHEST_ODDS = 10
"""The decision curve ends at this many times the odds of the class's rate. Past that, few rows are left to treat."""
MOST_THRESHOLDS = 100
"""The curve's step is the smallest power of ten that gives at most this many thresholds."""


def ks(outcomes: Outcomes) -> Estimate:
    """The largest gap between the distributions of the predictions for rows with the class and for the rest.

    The largest of many noisy gaps tends to be too large. So the error is the root mean square change in the statistic
    when the gaps at all thresholds get their sampling noise, which takes in that bias.
    """
    if not outcomes.has_both:
        return Estimate()
    rank = np.unique(outcomes.predicted, return_inverse=True)[1]
    # The first line has each row's share of the weight without the class, and the second of the weight with it.
    shares = outcomes.weights * np.array([~outcomes.happened, outcomes.happened])
    shares /= shares.sum(1, keepdims=True)
    below = np.array([np.bincount(rank, side).cumsum() for side in shares])
    gaps = below[0] - below[1]
    largest = min(1.0, float(np.abs(gaps).max()))
    n_groups = np.count_nonzero(np.bincount(outcomes.groups))
    if n_groups < 2 or np.isclose(largest, 1):  # Outcomes that do not overlap show no variance.
        return Estimate(largest)

    spaced = np.searchsorted(below.mean(0), np.arange(1, KS_POINTS) / KS_POINTS)
    points = np.unique([*spaced, np.abs(gaps).argmax(), len(gaps) - 1])
    # A cell is one outcome between two points. Each group's weight in the cells is the noise that moves all gaps.
    cell = outcomes.happened * len(points) + np.searchsorted(points, rank)
    by_group = sparse.csr_array((shares.sum(0), (outcomes.groups, cell)), (outcomes.groups.max() + 1, 2 * len(points)))
    is_below = np.triu(np.ones((len(points), len(points))))
    influence = np.concatenate([is_below - below[0, points], below[1, points] - is_below])
    covariance = influence.T @ (by_group.T @ by_group @ influence) * n_groups / (n_groups - 1)
    variances, axes = np.linalg.eigh(covariance)
    root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    noise = np.random.default_rng(0).normal(size=(KS_DRAWS, len(points))) @ root
    noise *= np.where(gaps[points] < 0, -1, 1)
    # Noise has also sharpened the peak. So each other gap is raised by the error of its distance from the peak.
    heights = np.abs(gaps[points])
    heights = np.minimum(largest, heights + (noise - noise[:, [heights.argmax()]]).std(0))
    changes = (heights + noise).max(1) - largest
    return Estimate(largest, float(np.sqrt(np.mean(changes**2))))


def thresholds_for(rate: float) -> Float[np.ndarray, " thresholds"]:
    """Round, evenly spaced thresholds that suit a class of this rate, which is strictly between 0 and 1."""
    highest = HIGHEST_ODDS * rate / (HIGHEST_ODDS * rate + 1 - rate)
    steps_in_one = 10 ** np.floor(np.log10(MOST_THRESHOLDS / highest))
    return np.asarray(np.arange(1, np.ceil(highest * steps_in_one)) / steps_in_one)


def decision_curve(outcomes: Outcomes, thresholds: Float[np.ndarray, " thresholds"]) -> pd.DataFrame:
    """The net benefit of treating the rows at or above each threshold (Vickers and Elkin, 2006)."""
    lines = []
    for threshold in thresholds:
        treated = outcomes.predicted >= threshold
        if_treated = np.where(outcomes.happened, 1, -threshold / (1 - threshold))
        benefit = treated * if_treated
        treat_all = outcomes.mean(if_treated)
        gain = outcomes.mean(benefit - if_treated if treat_all.value > 0 else benefit)
        lines.append((threshold, outcomes.mean(treated).value, *outcomes.mean(benefit), *treat_all, 0.0, *gain))
    columns = ["threshold", "treated", "net_benefit", "net_benefit_error", "treat_all", "treat_all_error"]
    return pd.DataFrame(lines, columns=[*columns, "treat_none", "gain", "gain_error"])
