"""Measures what a threshold on one class's probability achieves, as its net benefit."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbn.evaluation.outcomes import Outcomes

HIGHEST_ODDS = 10
"""The decision curve ends at this many times the odds of the class's rate. Past that, few rows are left to treat."""
MOST_THRESHOLDS = 100
"""The curve's step is the smallest power of ten that gives at most this many thresholds."""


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
        share_treated = outcomes.mean(treated).value
        treat_none = 0.0
        # Each estimate unpacks into its value and its error.
        lines.append((threshold, share_treated, *outcomes.mean(benefit), *treat_all, treat_none, *gain))
    columns = ["threshold", "treated", "net_benefit", "net_benefit_error", "treat_all", "treat_all_error"]
    return pd.DataFrame(lines, columns=[*columns, "treat_none", "gain", "gain_error"])
