"""Works out what the report says of decisions: whether the class is rare, and what each threshold achieves."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logit

from jaxbn.evaluation.result import Evaluation

RARE = 0.4
"""A class is rare below this fraction of an even share. Of two classes, that is a fifth of the rows."""
ODDS_RANGE = (1 / 5, 8)
"""The thresholds in the table lie between these multiples of the class's usual odds."""


def is_rare(evaluation: Evaluation) -> bool:
    """Whether the class has far less than an even share of the rows."""
    return evaluation.usual_rate < RARE / len(evaluation.model.classes_)


def accuracy_misleads(evaluation: Evaluation) -> bool:
    """Whether the class, or all the rest together, is rare, and no costs say what a mistake is worth."""
    rest_is_rare = 1 - evaluation.usual_rate < RARE / 2
    return evaluation.model.costs is None and (is_rare(evaluation) or rest_is_rare)


def cost_threshold(evaluation: Evaluation) -> float | None:
    """The probability above which the given costs decide for the class. There is none for more than two classes."""
    if evaluation.model.costs is None or len(evaluation.costs) > 2:
        return None
    costs = evaluation.costs
    positive = evaluation.positive_index
    other = 1 - positive
    false_alarm = costs[other, positive] - costs[other, other]
    miss = costs[positive, other] - costs[positive, positive]
    return float(false_alarm / (false_alarm + miss)) if min(false_alarm, miss) > 0 else None


def useful_thresholds(evaluation: Evaluation) -> pd.Series:
    """The longest run of the decision curve's thresholds at which the model clearly beats flagging all or none."""
    curve = evaluation.decision_curve
    is_useful = curve.gain > evaluation.errors_in_95 * curve.gain_error
    run_numbers = (~is_useful).cumsum()[is_useful]  # Each threshold that is not useful starts a new run.
    longest_run = run_numbers.mode().min()
    return curve.threshold[is_useful][run_numbers == longest_run]


def table(evaluation: Evaluation) -> pd.DataFrame:
    """`Evaluation.net_benefit` at round thresholds that suit the class's rate, and at any that the costs imply.

    `sensitivity` is the share of the class that is flagged, `specificity` the share of the rest that is not, and
    `precision` the share of the flagged that has the class.
    """
    thresholds = _round_thresholds(evaluation.usual_rate)
    implied = cost_threshold(evaluation)
    if implied is not None:
        thresholds = np.sort([*thresholds[~np.isclose(thresholds, implied)], implied])
    lines = evaluation.net_benefit(thresholds)
    outcomes = evaluation.outcomes
    flagged = outcomes.predicted >= thresholds[:, None]
    event_weights = outcomes.weights * outcomes.happened
    other_weights = outcomes.weights * ~outcomes.happened
    with np.errstate(invalid="ignore"):  # A share of no rows is NaN.
        return lines.assign(
            sensitivity=flagged @ event_weights / event_weights.sum(),
            specificity=~flagged @ other_weights / other_weights.sum(),
            precision=flagged @ event_weights / (flagged @ outcomes.weights),
            implied=thresholds == implied,
        )


def _round_thresholds(rate: float) -> Float[np.ndarray, " thresholds"]:
    """Such thresholds as 1%, 2%, 3%, 5%, 10% and 95% that are within `ODDS_RANGE` of the rate."""
    small = np.outer(10.0 ** np.arange(-9, -1), [1, 2, 3, 5]).ravel()
    ladder = np.unique(np.concatenate([small, np.arange(1, 10) / 10, 1 - small]).round(10))
    multiples = np.exp(logit(ladder) - logit(rate))
    return np.asarray(ladder[(ODDS_RANGE[0] <= multiples) & (multiples <= ODDS_RANGE[1])])
