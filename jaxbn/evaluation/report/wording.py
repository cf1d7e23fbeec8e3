"""Writes numbers and the class as the report shows them, so that its sentences, tables and plots agree."""

import numpy as np

from jaxbn.evaluation.report.drawing import literal
from jaxbn.evaluation.result import Evaluation

DASH = "\N{EN DASH}"
"""This stands for a figure that the rows cannot give."""
NO_ERROR = 1e-12
"""A smaller standard error only means that the rows show no variation, so it gives no interval."""
LARGEST_RATIO = 100_000
"""Past this, or its inverse, an odds ratio's digits would say only that the value all but decides the class."""


def percent(share: float, digits: int = 1) -> str:
    """A share as a percentage, which is never rounded to 0 or 100 unless it is exactly that."""
    if np.isnan(share):
        return DASH
    step = 10**-digits
    half_step = step / 200  # This is half of the last digit, as a share.
    if 0 < share < half_step:
        return f"<{step:g}%"
    if 1 - half_step <= share < 1 - 1e-12:
        return f">{100 - step:g}%"
    return f"{100 * share:z.{digits}f}%"


def round_percent(share: float) -> str:
    """A threshold or the edge of a band, with no more digits than it has."""
    return f"{np.format_float_positional(100 * share, precision=8, trim='-')}%"


def number(value: float, digits: int = 2) -> str:
    """A number with a true minus sign."""
    if np.isnan(value):
        return DASH
    return f"{value:z,.{digits}f}".replace("-", "\N{MINUS SIGN}").replace("inf", "\N{INFINITY}")


def significant(value: float, digits: int = 3) -> str:
    """A number rounded to its first `digits` significant digits, without an exponent."""
    if value == 0 or not np.isfinite(value):
        return number(value, digits=0)
    decimals = digits - 1 - int(np.floor(np.log10(abs(value))))
    return number(round(value, decimals), digits=max(0, decimals))


def ratio(value: float) -> str:
    """An odds ratio. Those just above 1 get a third digit, to be as exact as those just below it."""
    if LARGEST_RATIO < value < np.inf:
        return f">{number(LARGEST_RATIO, digits=0)}"
    if 0 < value < 1 / LARGEST_RATIO:
        return f"<{significant(1 / LARGEST_RATIO, digits=1)}"
    return significant(value, digits=3 if 1 <= value < 2 else 2)


def with_interval(evaluation: Evaluation, value: float, error: float, digits: int = 2, is_share: bool = False) -> str:
    """An estimate with its 95% interval, if it has one. The ends for a share stay within 0 and 1."""
    limits = (0, 1) if is_share else (-np.inf, np.inf)
    return _between(evaluation, value, error, digits, limits)


def gini(evaluation: Evaluation, auc: float, error: float) -> str:
    """The Gini coefficient of this AUC, with its 95% interval."""
    return _between(evaluation, 2 * auc - 1, 2 * error, digits=3, limits=(-1, 1))


def _between(evaluation: Evaluation, value: float, error: float, digits: int, limits: tuple[float, float]) -> str:
    if np.isnan(value) or not error > NO_ERROR:
        return number(value, digits)
    margin = evaluation.errors_in_95 * error
    lower, upper = np.clip([value - margin, value + margin], *limits)
    return f"{number(value, digits)} ({number(lower, digits)} to {number(upper, digits)})"


def subject(evaluation: Evaluation) -> str:
    """The class that the report speaks of. The target is named too, since a class may be just "1" or "Yes"."""
    return f"{evaluation.model.target_} = {evaluation.judged}"


def subject_label(evaluation: Evaluation) -> str:
    """The `subject`, short enough for an axis, and safe from Matplotlib's mathematics."""
    return f"{literal(evaluation.model.target_, longest=15)} = {literal(evaluation.judged, longest=18)}"
