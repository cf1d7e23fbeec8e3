"""Plots the held-out predictions of an `Evaluation`."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from jaxbn.classifier.decisions import decisions
from jaxbn.errors import JaxbnError
from jaxbn.evaluation.report.drawing import axes_or_new, draw_dots_and_bars, literal, percent_ticks
from jaxbn.evaluation.report.thresholds import is_rare
from jaxbn.evaluation.report.wording import subject_label
from jaxbn.evaluation.result import Evaluation

FEW_CLASSES = 8
"""With more classes, a legend of them, or a 0 in every empty cell of the confusion matrix, would crowd a plot."""


def plot_roc(evaluation: Evaluation, ax: Axes | None = None, *, others: bool = True) -> Axes:
    """Plots the held-out ROC curve of the evaluation's `positive` class against the rest.

    Args:
        evaluation: The result of `evaluate` or `validate`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        others: Among more than two classes, whether each of the others gets a thinner curve.

    Returns:
        The axes.

    Raises:
        JaxbnError: If the rows all have one class, or none has the only class to plot.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2, peers=False)
        >>> [text.get_text() for text in jaxbn.plot_roc(evaluation).get_legend().get_texts()]
        ['0', '1', '2']
    """
    classes = evaluation.model.classes_
    present = np.unique(evaluation.truth)
    plotted = present if others and len(classes) > 2 else present[present == evaluation.positive_index]
    if len(present) < 2 or not len(plotted):
        raise JaxbnError(f"A ROC curve needs rows with the class {evaluation.positive!r} and rows without it.")
    ax = axes_or_new(ax)
    are_few = len(plotted) <= FEW_CLASSES
    legend = {}
    for k in plotted:
        proba = np.nan_to_num(evaluation.proba[:, k])
        false_rate, true_rate, _ = roc_curve(evaluation.truth == k, proba, sample_weight=evaluation.weights)
        # A point is kept for each 1/200 along the curve, so that the picture does not grow with the rows.
        kept = np.unique(np.round(200 * (false_rate + true_rate)), return_index=True)[1]
        is_positive = k == evaluation.positive_index
        is_named = are_few or is_positive
        style: dict[str, Any] = {"color": None if is_named else ("0.5", 0.4), "linewidth": 1.8 if is_positive else 0.8}
        name = subject_label(evaluation) if len(plotted) == 1 else literal(classes[k], longest=24)
        label = name if is_named else "each other class"
        [curve] = ax.plot([*false_rate[kept], 1], [*true_rate[kept], 1], **style)
        legend[k if is_named else None] = (curve, label)  # The unnamed classes share one entry.
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8, linestyle="--")
    curves, labels = zip(*legend.values(), strict=True)
    ax.legend(curves, labels, edgecolor="none", fontsize="small", loc="lower right")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(percent_ticks())
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    return ax


def plot_calibration(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plots the held-out rate against the predicted probability, with a point for each of `Evaluation.bands`.

    Both are of the evaluation's `positive` class. A point's vertical bar is the interval of the rate, and is orange if
    the band does not agree. For a rare class both axes have a square-root scale, which spreads out the small
    probabilities that most rows have.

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
        >>> jaxbn.plot_calibration(evaluation).get_xlabel()
        'Predicted for target = 2'
    """
    bands = evaluation.bands
    ax = axes_or_new(ax)
    top = max([*bands.rate_high, *bands.predicted], default=1)
    ax.plot([0, top], [0, top], color="0.6", linewidth=0.8, linestyle="--")
    for agrees, lines in bands.groupby("agrees"):
        color, marker, label = ("C0", "o", "within chance") if agrees else ("C1", "D", "off by more than chance")
        draw_dots_and_bars(
            ax,
            lines.predicted,
            lines.rate,
            lines.rate_low,
            lines.rate_high,
            vertical=True,
            color=color,
            marker=marker,
            label=label,
        )
    ax.legend(frameon=False, fontsize="small", loc="best")
    ax.set(xlabel=f"Predicted for {subject_label(evaluation)}", ylabel="Observed rate")
    if is_rare(evaluation):
        _root_scales(ax, top)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(percent_ticks())
    return ax


def _root_scales(ax: Axes, top: float) -> None:
    """Gives both axes a square-root scale up to `top`. It goes on below zero, so that a rate of 0 has a margin."""
    functions = (lambda share: np.sign(share) * np.sqrt(np.abs(share)), lambda root: root * np.abs(root))
    ax.set_xscale("function", functions=functions)
    ax.set_yscale("function", functions=functions)
    ticks = [0.0]
    label_room = 0.095 * np.sqrt(top)  # A label takes about a tenth of the axis.
    round_numbers = np.outer(10.0 ** np.arange(-6, 0), [2.5, 5, 10]).ravel()
    for tick in round_numbers:
        has_room = np.sqrt(tick) - np.sqrt(ticks[-1]) >= label_room
        if has_room and tick <= top:
            ticks.append(tick)
    limits = (-top / 2000, 1.04 * top)
    ax.set(xticks=ticks, yticks=ticks, ylabel="Observed rate (square-root scales)")
    ax.set(xlim=limits, ylim=limits)


def plot_confusion(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plots the number of held-out rows by true class and decision, shaded by their share of the true class.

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
        >>> sum(int(cell.get_text()) for cell in jaxbn.plot_confusion(evaluation).texts)
        150
    """
    ax = axes_or_new(ax)
    names = [literal(name, longest=18) for name in evaluation.model.classes_]
    n_classes = len(names)
    possible = ~np.isnan(evaluation.proba[:, 0])
    counts = np.zeros((n_classes, n_classes), int)
    decided = decisions(evaluation.proba[possible], evaluation.costs)
    np.add.at(counts, (evaluation.truth[possible], decided), 1)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    font_size = float(np.clip(170 / n_classes, 2, 10))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
    if n_classes <= 40:  # With more, the numbers would be too small to read.
        for row, column in np.argwhere((counts > 0) | (n_classes <= FEW_CLASSES)):
            color = "white" if shares[row, column] > 0.6 else "black"
            ax.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", fontsize=font_size, color=color)
    longest = max(map(len, names))
    crowded = longest > 2 and n_classes * longest > 30  # About 30 letters fit side by side under the plot.
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(n_classes), names, fontsize=font_size, **slant)
    ax.set_yticks(range(n_classes), names, fontsize=font_size)
    ax.set(xlabel="Decision", ylabel="True class")
    return ax


def plot_referrals(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """Plots the mean cost of the decisions that are kept, as more and more cases are referred to a person.

    The unsettled cases are referred first, and those of highest expected cost before the others. A dot marks where all
    unsettled cases have been referred.

    Args:
        evaluation: The result of `evaluate` or `validate`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Raises:
        JaxbnError: If the model was evaluated without intervals, with `draws=0`.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2, peers=False)
        >>> jaxbn.plot_referrals(evaluation).get_xlabel()
        'Cases referred, %'
    """
    if not len(evaluation.decisions):
        raise JaxbnError("This needs intervals, and the model was evaluated with draws=0.")
    # In this order, the cases that are kept come first, and referring takes cases off the end.
    cases = evaluation.decisions.sort_values(["settled", "expected_cost"], ascending=[False, True])
    ax = axes_or_new(ax)
    kept_weight = cases.weight.cumsum().to_numpy()
    referred = 100 * (1 - kept_weight / kept_weight[-1])
    mean_cost = (cases.cost * cases.weight).cumsum().to_numpy() / kept_weight
    # The curve has at most 200 points. It stops where a twentieth of the cases are left, since a mean of few is noisy.
    shown = np.unique(np.linspace(len(cases) // 20, len(cases) - 1, 200).astype(int))
    ax.plot(referred[shown], mean_cost[shown], color="C0")
    last_settled = int(cases.settled.sum()) - 1
    if last_settled >= shown[0]:
        ax.plot(referred[last_settled], mean_cost[last_settled], "o", color="C1", label="all unsettled cases referred")
        ax.legend(frameon=False, fontsize="small", loc="best")
    ax.set(xlabel="Cases referred, %", ylabel="Mean cost of the rest", ylim=(min(0, mean_cost[shown].min()), None))
    return ax
