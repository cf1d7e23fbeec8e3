"""Measures what a threshold on one class's probability achieves: the KS statistic, and net benefit."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbn.evaluation.outcomes import Estimate, Outcomes, standard_error

HIGHEST_ODDS = 10
"""The decision curve ends at this many times the odds of the class's rate. Past that, few rows are left to treat."""
MOST_THRESHOLDS = 100
"""The curve's step is the smallest power of ten that gives at most this many thresholds."""


def ks(outcomes: Outcomes) -> Estimate:
    """The largest gap between the distributions of the predictions for rows with the class and for the rest.

    The error is that of the gap at the threshold where it is largest.
    """
    if not outcomes.has_both:
        return Estimate()
    rank = np.unique(outcomes.predicted, return_inverse=True)[1]
    events = outcomes.weights * outcomes.happened
    others = outcomes.weights * ~outcomes.happened
    events, others = events / events.sum(), others / others.sum()
    gaps = np.abs(np.bincount(rank, others - events).cumsum())
    below = rank <= gaps.argmax()
    influence = others * (below - others @ below) - events * (below - events @ below)
    return Estimate(min(1.0, float(gaps.max())), standard_error(influence, outcomes.groups))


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
