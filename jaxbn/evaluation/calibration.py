"""Measures whether the probabilities of one class can be taken at face value."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_expit

from jaxbn.core.model.shapes import ByRow
from jaxbn.evaluation.band_edges import band_edges
from jaxbn.evaluation.outcomes import Estimate, Outcomes, standard_error

LARGEST_SHIFT = 100.0
"""A shift of the log-odds by this much takes any prediction to 0 or 1, so the intercept is sought within it."""
ROUNDING = 1e-5
"""Log-odds that differ by less than this are the same but for the rounding of float32."""
FALSE_TRENDS = 0.01
"""The chance of reporting a trend in calibrated predictions. It is small, as it adds to the bands' false alarms."""


def shift(outcomes: Outcomes, rate: float) -> float:
    """What to add to all log-odds for the mean prediction to equal this `rate`. For 0 or 1, it is the largest shift."""
    log_odds = outcomes.log_odds

    def excess(added: float) -> float:
        return rate - float(np.average(expit(log_odds + added), weights=outcomes.weights))

    if excess(-LARGEST_SHIFT) <= 0:
        return -LARGEST_SHIFT
    if excess(LARGEST_SHIFT) >= 0:
        return LARGEST_SHIFT
    return float(brentq(excess, -LARGEST_SHIFT, LARGEST_SHIFT))


def intercept(outcomes: Outcomes) -> Estimate:
    """Calibration in the large (Van Calster et al., 2019): the intercept when the slope is fixed at 1."""
    if not outcomes.has_both:
        return Estimate()
    added = shift(outcomes, outcomes.rate)
    fitted = expit(outcomes.log_odds + added)
    information = outcomes.weights @ (fitted * (1 - fitted))
    if information < ROUNDING * outcomes.weights.min():  # All predictions are 0 or 1, and a shift moves none of them.
        return Estimate()
    influence = outcomes.weights * (outcomes.happened - fitted) / information
    return Estimate(added, standard_error(influence, outcomes.groups))


def slope(outcomes: Outcomes) -> Estimate:
    """The slope of a logistic regression of the outcomes on the predicted log-odds, with its sandwich error.

    There is none unless the log-odds of the two outcomes overlap, which constant ones do not.
    """
    if not outcomes.has_both:
        return Estimate()
    log_odds = outcomes.log_odds
    of_events = log_odds[outcomes.happened]
    of_others = log_odds[~outcomes.happened]
    if min(of_others.max() - of_events.min(), of_events.max() - of_others.min()) < ROUNDING:
        return Estimate()
    scale = log_odds.std()
    design = np.column_stack([np.ones(len(log_odds)), (log_odds - log_odds.mean()) / scale])
    shares = outcomes.weights / outcomes.weights.sum()
    signs = np.where(outcomes.happened, 1, -1)

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (design @ coefficients)
        return -shares @ log_expit(margins), -(shares * signs * expit(-margins)) @ design

    def hessian(coefficients: np.ndarray) -> np.ndarray:
        fitted = expit(design @ coefficients)
        return np.asarray(design.T * (shares * fitted * (1 - fitted)) @ design)

    best = minimize(loss_and_gradient, np.zeros(2), jac=True, hess=hessian, method="trust-exact", tol=1e-10).x
    residuals = shares * (outcomes.happened - expit(design @ best))
    influence = residuals * (design @ np.linalg.pinv(hessian(best))[1])
    return Estimate(float(best[1] / scale), standard_error(influence / scale, outcomes.groups))


def bands(outcomes: Outcomes, lower: ByRow, upper: ByRow) -> pd.DataFrame:
    """The rate in each band of predicted probability. `lower` and `upper` are NaN for a row without an interval."""
    edges = band_edges(outcomes.predicted, outcomes.weights)
    band_of_row = np.digitize(outcomes.predicted, edges[1:-1])
    names = [np.format_float_positional(edge, trim="-") for edge in edges]
    occupied = np.unique(band_of_row)
    lines = []
    for band in occupied:
        rows = band_of_row == band
        line = {"band": f"{names[band]} to {names[band + 1]}", "rows": int(rows.sum())}
        bounded = rows & ~np.isnan(lower)
        line["lower"] = outcomes.among(bounded).mean(lower[bounded]).value
        line["upper"] = outcomes.among(bounded).mean(upper[bounded]).value
        lines.append(line | outcomes.among(rows).against_rate(n_lines=len(occupied)))
    columns = ["band", "rows", "predicted", "lower", "upper", "rate", "rate_low", "rate_high", "agrees"]
    return pd.DataFrame(lines, columns=columns).astype({"agrees": bool})


def verdict(outcomes: Outcomes, table: pd.DataFrame, judged: str) -> str:
    """Says what the `table` of bands shows. If all agree, it adds any trend that only the bands together reveal."""
    if not len(table):
        return "No row has a probability, so calibration cannot be judged."
    astray = table[~table.agrees]
    if len(astray):
        worst = astray.loc[((astray.predicted - astray.rate).abs() * astray.rows).idxmax()]
        digits = 1 if 0.01 <= worst.predicted <= 0.99 else 2
        return (
            f"The probabilities are off by more than chance in {len(astray)} of {len(table)} bands: where {judged} "
            f"was given {worst.predicted:.{digits}%} on average, its rate was {worst.rate:.{digits}%}."
        )
    sentence = f"In every band, the mean probability of {judged} is within chance of its rate."
    leanings = trends(outcomes)
    return f"{sentence} Taken together, the probabilities lean {' and '.join(leanings)}." if leanings else sentence


def trends(outcomes: Outcomes) -> list[str]:
    """The ways in which the intercept and the slope are clearly off, such as "too high" and "too extreme"."""
    critical_value = outcomes.critical_value(n_tests=2, false_alarms=FALSE_TRENDS)
    found = []
    level = intercept(outcomes)
    if abs(level.value) > critical_value * level.error:
        found.append("too high" if level.value < 0 else "too low")
    spread = slope(outcomes)
    if abs(spread.value - 1) > critical_value * spread.error:
        found.append("too extreme" if spread.value < 1 else "too cautious")
    return found
