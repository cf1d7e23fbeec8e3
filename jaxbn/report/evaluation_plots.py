"""Plots of an `Evaluation`. Each draws on the axes it is given, or on new ones, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics import roc_curve

from jaxbn.classifier.decisions import decisions
from jaxbn.errors import JaxbnError
from jaxbn.evaluation.result import Evaluation
from jaxbn.report.plots import axes_or_new, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_roc(evaluation: Evaluation, ax: "Axes | None" = None) -> "Axes":
    """The held-out ROC curve: of the second of two classes, or else of each against the rest."""
    ax = axes_or_new(ax)
    classes = evaluation.model.classes_
    judged = np.unique(evaluation.truth)[len(classes) == 2 :]
    lines = []
    for k in judged:
        false, true, _ = roc_curve(
            evaluation.truth == k, np.nan_to_num(evaluation.proba[:, k]), sample_weight=evaluation.weights
        )
        kept = np.unique(np.round(200 * (false + true)), return_index=True)[1]
        lines += ax.plot([*false[kept], 1], [*true[kept], 1], color=("C0", 0.4) if len(judged) > 8 else None)
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8, linestyle="--")
    labels = [literal(classes[k], 24) for k in judged] if len(judged) <= 8 else ["each class"]
    ax.legend(lines[: len(labels)], labels, edgecolor="none", fontsize="small", loc="lower right")
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    return ax


def plot_calibration(evaluation: Evaluation, ax: "Axes | None" = None) -> "Axes":
    """For each band of predicted probability: its mean interval across, and the held-out rate's upward."""
    bands = _with_intervals(evaluation).bands
    ax = axes_or_new(ax)
    ax.plot([0, 1], [0, 1], color="0.6", linewidth=0.8, linestyle="--")
    ax.hlines(bands.rate, bands.lower, bands.upper, color="C0", label="mean interval")
    ax.vlines(bands.predicted, bands.rate_low, bands.rate_high, color="C1", label="95% interval of the rate")
    ax.plot(bands.predicted, bands.rate, "o", color="0.2", markersize=4)
    ax.legend(edgecolor="none", fontsize="small", loc="best")
    ax.set(xlabel=f"Predicted for {literal(evaluation.judged, 26)}", ylabel="Held-out rate")
    return ax


def plot_confusion(evaluation: Evaluation, ax: "Axes | None" = None) -> "Axes":
    """Held-out rows by true class and decision, shaded by their share of the true class."""
    ax = axes_or_new(ax)
    names = [literal(name, 18) for name in evaluation.model.classes_]
    rows = np.zeros((len(names),) * 2, int)
    known = ~np.isnan(evaluation.proba[:, 0])
    np.add.at(rows, (evaluation.truth[known], decisions(evaluation.proba[known], evaluation.costs)), 1)
    shares = rows / np.maximum(rows.sum(1, keepdims=True), 1)
    size = float(np.clip(170 / len(names), 2, 10))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none", aspect="auto")
    for i, j in np.argwhere((rows > 0) | (len(names) <= 8)) if len(names) <= 40 else ():
        ax.text(
            j,
            i,
            f"{rows[i, j]:,}",
            ha="center",
            va="center",
            fontsize=size,
            color="white" if shares[i, j] > 0.6 else "black",
        )
    crowded = len(names) * max(map(len, names)) > 30 and max(map(len, names)) > 2
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    ax.set_xticks(range(len(names)), names, fontsize=size, **slanted)
    ax.set_yticks(range(len(names)), names, fontsize=size)
    ax.set(xlabel="Decision", ylabel="True class")
    return ax


def plot_referrals(evaluation: Evaluation, ax: "Axes | None" = None) -> "Axes":
    """The mean cost of the decisions that are kept, as cases are referred: unsettled first, then the riskiest."""
    made = _with_intervals(evaluation).decisions.sort_values(["settled", "expected_cost"], ascending=[False, True])
    ax = axes_or_new(ax)
    kept = made.weight.cumsum().to_numpy()
    referred = 100 * (1 - kept / kept[-1])
    cost = (made.cost * made.weight).cumsum().to_numpy() / kept
    shown = np.unique(np.linspace(len(made) // 20, len(made) - 1, 200).astype(int))
    ax.plot(referred[shown], cost[shown], color="C0")
    if (settled := int(made.settled.sum())) > shown[0]:
        ax.plot(referred[settled - 1], cost[settled - 1], "o", color="C1", label="all unsettled cases referred")
        ax.legend(frameon=False, fontsize="small", loc="best")
    ax.set(xlabel="Cases referred, %", ylabel="Mean cost of the rest", ylim=(min(0, cost[shown].min()), None))
    return ax


def _with_intervals(evaluation: Evaluation) -> Evaluation:
    if not len(evaluation.decisions):
        raise JaxbnError("This needs intervals, and the model was evaluated with draws=0.")
    return evaluation
