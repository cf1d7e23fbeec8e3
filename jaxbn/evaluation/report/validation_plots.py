"""Plots what a validator asks of an `Evaluation`: its peers, its decision curve and its groups."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxbn.errors import JaxbnError, not_found
from jaxbn.evaluation.baselines import CLASS_SHARES, NAIVE_BAYES
from jaxbn.evaluation.report.drawing import axes_or_new, draw_crosses, draw_interval_rows, literal, percent_ticks
from jaxbn.evaluation.report.wording import subject_label
from jaxbn.evaluation.result import Evaluation
from jaxbn.evaluation.scores import SCORE_LABELS

MOST_GROUPS = 20
"""The largest number of groups that are shown, so that their labels stay legible."""
HIGHER_IS_BETTER = ("accuracy", "auc")
"""The other scores are losses."""
LEGEND_ON_TOP: dict[str, Any] = {
    "loc": "lower right",
    "bbox_to_anchor": (1, 1),
    "borderaxespad": 0,
    "ncols": 3,
    "columnspacing": 1,
    "frameon": False,
    "fontsize": "small",
}
"""A legend in one row above the plot can hide nothing in it."""


def plot_peers(evaluation: Evaluation, ax: Axes | None = None, *, score: str = "log_loss") -> Axes:
    """Plots how far the model is ahead of each of its peers, with each paired 95% interval.

    A point to the right of zero favours the model, whichever way the score runs. Counted naive Bayes is shown only if
    there is no peer, since its distance would hide theirs.

    Args:
        evaluation: The result of `evaluate` or `validate`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        score: "log_loss", "brier", "auc", "accuracy" or "cost".

    Returns:
        The axes.

    Raises:
        JaxbnError: If the score is not one of those, or no other model has it.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2)
        >>> [label.get_text() for label in jaxbn.plot_peers(evaluation).get_yticklabels()]
        ['Logistic regression', 'Boosting']
    """
    if score not in SCORE_LABELS:
        raise not_found("score", score, SCORE_LABELS)
    rivals = rivals_of(evaluation, score)
    if not len(rivals):
        raise JaxbnError(f"No other model has the score {score!r} on these rows.")
    lead, error = lead_on(rivals, score)
    margin = evaluation.errors_in_95 * error
    ax = axes_or_new(ax)
    ax.axvline(0, color="0.5", linewidth=0.8)
    names = [literal(name, longest=28) for name in rivals.index]
    draw_interval_rows(ax, names, lead, lead - margin, lead + margin)
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel(f"{SCORE_LABELS[score]}: this model's lead")
    return ax


def rivals_of(evaluation: Evaluation, score: str) -> pd.DataFrame:
    """The lines of `Evaluation.scores` for the peers that have this score, or failing those for naive Bayes."""
    others = evaluation.scores[1:]  # The first line is the model's own.
    fitted = others.drop(CLASS_SHARES).dropna(subset=score)
    peers = fitted.drop(NAIVE_BAYES, errors="ignore")
    return peers if len(peers) else fitted


def lead_on(lines: pd.DataFrame | pd.Series, score: str) -> tuple[Any, Any]:
    """How far the model is ahead of one or more lines of `Evaluation.scores`, and the standard error of that."""
    sign = -1 if score in HIGHER_IS_BETTER else 1
    return sign * lines[f"{score}_difference"], lines[f"{score}_difference_error"]


def plot_decision_curve(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plots the net benefit of flagging cases as the `positive` class from each threshold up, with its 95% band.

    The model is of use at the thresholds where it is above both flagging every case and flagging none.

    Args:
        evaluation: The result of `evaluate` or `validate`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2, peers=False)
        >>> jaxbn.plot_decision_curve(evaluation.about(1)).get_xlabel()
        'Threshold for target = 1'

    References:
        Vickers and Elkin (2006).
    """
    curve = evaluation.decision_curve
    margin = evaluation.errors_in_95 * curve.net_benefit_error
    ax = axes_or_new(ax)
    ax.fill_between(curve.threshold, curve.net_benefit - margin, curve.net_benefit + margin, color=("C0", 0.2), lw=0)
    ax.plot(curve.threshold, curve.net_benefit, color="C0", label="this model")
    ax.plot(curve.threshold, curve.treat_all, color="0.4", linewidth=1, linestyle="--", label="flag every case")
    ax.plot(curve.threshold, curve.treat_none, color="0.4", linewidth=1, label="flag none")
    # Flagging every case falls without limit, so the view ends a little below zero, or below the model's own curve.
    top = np.nanmax([*(curve.net_benefit + margin), *curve.treat_all, 1 / evaluation.rows])
    ax.set_ylim(1.1 * np.nanmin([-0.15 * top, *curve.net_benefit]), 1.1 * top)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(percent_ticks())
    ax.legend(**LEGEND_ON_TOP)
    ax.set(xlabel=f"Threshold for {subject_label(evaluation)}", ylabel="Net benefit per case")
    return ax


def plot_groups(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plots each group's rate of the `positive` class, with its interval, beside the group's mean prediction.

    At most 20 groups are shown: those that disagree, and then the largest.

    Args:
        evaluation: The result of `evaluate` or `validate`, which was given `by`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Raises:
        JaxbnError: If the evaluation has no groups.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = jaxbn.BNClassifier(objective="likelihood")
        >>> evaluation = jaxbn.evaluate(model, X, y, folds=2, by=["odd", "even"] * 75, peers=False)
        >>> [label.get_text() for label in jaxbn.plot_groups(evaluation).get_yticklabels()]
        ['even · n=75', 'odd · n=75']
    """
    if not len(evaluation.by_group):
        raise JaxbnError("There are no groups to plot; give `by` to `evaluate` or `validate`.")
    return draw_groups(evaluation, main_groups(evaluation.by_group), ax)


def main_groups(groups: pd.DataFrame) -> pd.DataFrame:
    """Up to `MOST_GROUPS` lines of `Evaluation.by_group`, in their own order: those that disagree, then the largest."""
    kept = groups.sort_values(["agrees", "rows"], ascending=[True, False]).index[:MOST_GROUPS]
    return groups[groups.index.isin(kept)]


def draw_groups(evaluation: Evaluation, groups: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draws these lines of `Evaluation.by_group`."""
    ax = axes_or_new(ax)
    names = [f"{literal(name, longest=24)} · n={rows:,}" for name, rows in groups.rows.items()]
    draw_interval_rows(ax, names, groups.rate, groups.rate_low, groups.rate_high, label="observed rate")
    draw_crosses(ax, groups.predicted, label="mean prediction")
    ax.xaxis.set_major_formatter(percent_ticks())
    ax.legend(**LEGEND_ON_TOP)
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(f"Rate of {subject_label(evaluation)}")
    ax.set_ylabel(literal(groups.index.name, longest=18))
    return ax
