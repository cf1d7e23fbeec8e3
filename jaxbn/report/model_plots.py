"""Plots of a model and its reasons. Each draws on the axes it is given, or on new ones, and returns them."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxbn.errors import JaxbnError, not_found
from jaxbn.explanation.reason_words import label
from jaxbn.explanation.reasons import PRIOR
from jaxbn.model.structure import Structure
from jaxbn.model.values import match
from jaxbn.report.plots import axes_or_new, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_VALUES = 20
MOST_REASONS = 8


def plot_graph(structure: Structure, target: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """The variables on a ring, with arrows from parents. A `target` that is a parent of all is in the middle."""
    ax = axes_or_new(ax)
    hub = target if target and len(structure.children[target]) == len(structure.variables) - 1 else None
    names: list[str] = []
    waiting = [name for name in reversed(structure.order) if name != hub and set(structure.parents[name]) <= {hub}]
    while waiting:  # depth first, so that joined variables tend to be neighbours
        if (name := waiting.pop()) not in names:
            names.append(name)
            waiting += structure.children[name]
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(names)) + 0.25) / max(1, len(names))
    spot = dict(zip(names, np.stack([np.cos(angles), np.sin(angles)], 1), strict=True))
    for parent, child in structure.edges:
        if parent == hub:
            ax.plot(*np.stack([0 * spot[child], spot[child]], 1), color="0.9", linewidth=0.6, zorder=0)
            continue
        (a, b) = spot[parent]
        (c, d) = spot[child]
        bend = -np.sign(a * d - b * c) * 0.3 * (1 + a * c + b * d) / 2
        style = {
            "arrowstyle": "-|>",
            "color": "C0",
            "linewidth": 0.8,
            "shrinkB": 3,
            "connectionstyle": f"arc3,rad={bend}",
        }
        ax.annotate("", (c, d), (a, b), arrowprops=style)
    for name, (x, y) in spot.items():
        turn = np.degrees(np.arctan(y / x)) if len(names) > 12 else 0
        ax.plot(x, y, "o", color="C1" if name == target else "0.25", markersize=4)
        ax.text(
            1.05 * x, 1.05 * y, literal(name, 26), rotation=turn, rotation_mode="anchor", va="center",
            ha="left" if x > 0 else "right", fontsize=float(np.clip(450 / len(names), 3, 9)),
        )  # fmt: skip
    if hub:
        ax.text(0, 0, literal(hub, 26), ha="center", va="center", bbox={"boxstyle": "round", "fc": "white", "ec": "C1"})
    reach = 1.1 + 0.035 * min(26, max(map(len, names), default=0))
    height = reach if len(names) > 12 else 1.15
    ax.set(xlim=(-reach, reach), ylim=(-height, height), aspect="equal")
    ax.set_axis_off()
    return ax


def plot_evidence(evidence: pd.DataFrame, column: str, ax: "Axes | None" = None, *, state: Any = None) -> "Axes":
    """A class's probability for each value of one column, when nothing else is known.

    `evidence` is a classifier's, or an `Evaluation`'s, whose observed rates are drawn as crosses. By default the class
    is the rarer of two, or else the one that the column tells most about.
    """
    part = evidence[evidence.column == column]
    states = evidence.state.unique()
    if not len(part):
        raise not_found("column", column, evidence.column.unique())
    if state is None:
        moved = ((part.probability - part.share).abs() * part.cases).groupby(part.state).sum()
        state = part.state[part.share.idxmin()] if len(states) == 2 else moved.idxmax()
    if (position := match([state], states)[0]) < 0:
        raise not_found("class", state, states)
    part = part[part.state == states[position]]
    ax = axes_or_new(ax)
    more = f", the commonest {MOST_VALUES} values" * (len(part) > MOST_VALUES)
    part = part.loc[part.cases.nlargest(MOST_VALUES).index.sort_values()]
    _bars(
        ax, part.probability, part, [f"{literal(v, 24)} · n={n:,}" for v, n in zip(part.value, part.cases, strict=True)]
    )
    if "observed" in part:
        ax.plot(part.observed, np.arange(len(part)), "x", color="C1", markersize=5, markeredgewidth=1.3)
    ax.locator_params(axis="x", nbins=4)
    ax.axvline(part.share.iloc[0], color="0.5", linewidth=0.8, linestyle="--")
    ax.set_xlabel(f"Probability of {literal(state, 30)}", loc="right")
    ax.set_title(literal(column, 36) + more, fontsize="medium", loc="right")
    return ax


def plot_reasons(reasons: pd.DataFrame, ax: "Axes | None" = None, *, row: int = 0) -> "Axes":
    """From `BNClassifier.explain`: one row's prior and largest contributions, with their intervals."""
    part = reasons[(reasons.row == row) & reasons.information.isna()]
    if not len(part):
        raise JaxbnError(f"There are no reasons for row {row!r}; rows count from 0.")
    size = part.contribution.abs().mask(part.column == PRIOR, np.inf)
    shown = part.loc[size.nlargest(MOST_REASONS + 1).index]
    ax = axes_or_new(ax)
    labels = [f"{literal(label(line), 52)} · n={line.cases:,}" for line in shown.itertuples()]
    if len(rest := part.drop(shown.index)):
        shown = pd.concat([shown, pd.DataFrame({"contribution": [rest.contribution.sum()]})])
        labels.append(f"the other {len(rest)} together")
    _bars(ax, shown.contribution, shown, labels)
    ax.axvline(0, color="0.5", linewidth=0.8)
    ax.set_xlabel(
        f"Log-odds of {literal(part.state.iloc[0], 28)} against {literal(part.against.iloc[0], 28)}", loc="right"
    )
    return ax


def _bars(ax: "Axes", values: pd.Series, ends: pd.DataFrame, labels: list[str]) -> None:
    places = np.arange(len(values))
    ax.hlines(places, ends.lower, ends.upper, color="C0", linewidth=1.4)
    ax.plot(values, places, "o", color="C0", markersize=4)
    ax.set_yticks(places, labels, fontsize="small")
    ax.set_ylim(len(values) - 0.4, -0.6)
