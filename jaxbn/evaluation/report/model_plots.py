"""Plots a model's graph, its evidence, and its reasons for a case."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxbn.classifier.explanation.reason_words import label
from jaxbn.classifier.explanation.reasons import is_prior
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import match
from jaxbn.errors import JaxbnError, not_found
from jaxbn.evaluation.report.drawing import axes_or_new, draw_crosses, draw_interval_rows, literal

MOST_VALUES = 20
"""The largest number of values that `plot_evidence` shows, so that their labels stay legible."""
MOST_REASONS = 8
"""The number of reasons that `plot_reasons` shows beside the prior. It adds up the rest, to keep the picture short."""
SMALL_RING = 12
"""With more variables on the ring, horizontal names would overlap, so they point outwards like spokes."""


def plot_graph(structure: Structure, target: str | None = None, ax: Axes | None = None) -> Axes:
    """Plots a network's variables on a ring, with an arrow from each parent to its child.

    Args:
        structure: The graph, such as a classifier's `network_.structure`.
        target: A variable to pick out in colour. If it is a parent of all others, it goes in the middle, with faint
            lines in place of its arrows.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxbn
        >>> ax = jaxbn.plot_graph(jaxbn.example_network("fig1").structure, "Payment")
        >>> sorted(text.get_text() for text in ax.texts if text.get_text())
        ['Deposit', 'Housing', 'Income', 'Payment', 'Security']
    """
    ax = axes_or_new(ax)
    is_parent_of_all = target and len(structure.children[target]) == len(structure.variables) - 1
    hub = target if is_parent_of_all else None
    ring = _ring_order(structure, hub)
    # The ring runs clockwise from a quarter of a step past the top, so that no name is exactly above or below the hub.
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(ring)) + 0.25) / max(1, len(ring))
    points = {name: (np.cos(angle), np.sin(angle)) for name, angle in zip(ring, angles, strict=True)}
    arrow = {"arrowstyle": "-|>", "color": "C0", "linewidth": 0.8, "shrinkB": 3}
    for parent, child in structure.edges:
        x, y = points[child]
        if parent == hub:
            ax.plot([0, x], [0, y], color="0.9", linewidth=0.6, zorder=0)
            continue
        # An arrow bends towards the middle, most between neighbours and not at all between opposite points.
        parent_x, parent_y = points[parent]
        side = np.sign(parent_x * y - parent_y * x)
        nearness = (1 + parent_x * x + parent_y * y) / 2
        bend = -side * 0.3 * nearness
        ax.annotate("", xy=(x, y), xytext=points[parent], arrowprops=arrow | {"connectionstyle": f"arc3,rad={bend}"})
    for name, (x, y) in points.items():
        rotation = np.degrees(np.arctan(y / x)) if len(ring) > SMALL_RING else 0
        font_size = float(np.clip(450 / len(ring), 3, 9))
        ax.plot(x, y, "o", color="C1" if name == target else "0.25", markersize=4)
        text = ax.text(1.05 * x, 1.05 * y, literal(name, longest=26), rotation=rotation, fontsize=font_size)
        text.set(rotation_mode="anchor", va="center", ha="left" if x > 0 else "right")
    if hub:
        box = {"boxstyle": "round", "fc": "white", "ec": "C1"}
        ax.text(0, 0, literal(hub, longest=26), ha="center", va="center", bbox=box)
    half_width = 1.1 + 0.035 * min(26, max(map(len, ring), default=0))  # This leaves room for the longest name.
    half_height = half_width if len(ring) > SMALL_RING else 1.15
    ax.set(xlim=(-half_width, half_width), ylim=(-half_height, half_height), aspect="equal")
    ax.set_axis_off()
    return ax


def _ring_order(structure: Structure, hub: str | None) -> list[str]:
    """The variables other than the hub, depth first from the roots, so that joined ones tend to be neighbours."""
    roots = [name for name in structure.order if name != hub and set(structure.parents[name]) <= {hub}]
    ring: list[str] = []
    stack = roots[::-1]
    while stack:
        name = stack.pop()
        if name not in ring:
            ring.append(name)
            stack += structure.children[name]
    return ring


def plot_evidence(evidence: pd.DataFrame, column: str, ax: Axes | None = None, *, state: Any = None) -> Axes:
    """Plots a class's probability, with its interval, for each value of one column when nothing else is known.

    This is unadjusted: a value also gets the credit for whatever goes with it, and may point the other way from its
    effect in `plot_effects`. The dashed line is the class's overall share. At most the 20 commonest values are shown.

    Args:
        evidence: The result of `BNClassifier.evidence`; or of `Evaluation.evidence`, whose observed rates are drawn as
            crosses.
        column: The column's name.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        state: The class. By default it is an evaluation's `positive` class. For a model's evidence, it is the rarer of
            two, or else the one that the column tells most about.

    Returns:
        The axes.

    Raises:
        JaxbnError: If the column or the class is not in `evidence`.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
        >>> jaxbn.plot_evidence(model.evidence(), "petal width (cm)", state=2).get_xlabel()
        'Probability of 2'
    """
    lines = evidence[evidence.column == column]
    classes = evidence.state.unique()
    if not len(lines):
        raise not_found("column", column, evidence.column.unique())
    if state is None and evidence.attrs.get("positive") in list(classes):
        state = evidence.attrs["positive"]
    if state is None:
        # A column tells most about the class whose probability it moves furthest, summed over the training rows.
        shift = ((lines.probability - lines.share).abs() * lines.cases).groupby(lines.state).sum()
        state = lines.state[lines.share.idxmin()] if len(classes) == 2 else shift.idxmax()
    position = match([state], classes)[0]
    if position < 0:
        raise not_found("class", state, classes)
    lines = lines[lines.state == classes[position]]
    ax = axes_or_new(ax)
    title_suffix = f", the commonest {MOST_VALUES} values" if len(lines) > MOST_VALUES else ""
    lines = lines.loc[lines.cases.nlargest(MOST_VALUES).index.sort_values()]
    labels = [f"{literal(line.value, longest=24)} · n={line.cases:,}" for line in lines.itertuples()]
    draw_interval_rows(ax, labels, lines.probability, lines.lower, lines.upper)
    if "observed" in lines:
        draw_crosses(ax, lines.observed)
    ax.locator_params(axis="x", nbins=4)
    ax.axvline(lines.share.iloc[0], color="0.5", linewidth=0.8, linestyle="--")
    ax.set_xlabel(f"Probability of {literal(state, longest=30)}", loc="right")
    ax.set_title(f"{literal(column, longest=36)} alone, unadjusted{title_suffix}", fontsize="medium", loc="right")
    return ax


def plot_reasons(reasons: pd.DataFrame, ax: Axes | None = None, *, row: int = 0) -> Axes:
    """Plots one row's prior and its eight largest contributions to the log-odds, with their intervals.

    Any further contributions are added up in a last line.

    Args:
        reasons: The result of `BNClassifier.explain`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        row: Which of the explained rows to plot, counting from 0.

    Returns:
        The axes.

    Raises:
        JaxbnError: If there is no such row.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
        >>> jaxbn.plot_reasons(model.explain(X, state=2, against=1), row=100).get_xlabel()
        'Log-odds of 2 against 1'
    """
    lines = reasons[(reasons.row == row) & reasons.information.isna()]  # Only missing values have an `information`.
    if not len(lines):
        raise JaxbnError(f"There are no reasons for row {row!r}; rows count from 0.")
    size = lines.contribution.abs().mask(is_prior(lines), np.inf)  # The prior always comes first.
    shown = lines.loc[size.nlargest(MOST_REASONS + 1).index]
    rest = lines.drop(shown.index)
    ax = axes_or_new(ax)
    counts = ["" if pd.isna(cases) else f" · n={cases:,}" for cases in shown.cases]
    labels = [literal(label(line), longest=52) + count for line, count in zip(shown.itertuples(), counts, strict=True)]
    if len(rest):
        shown = pd.concat([shown, pd.DataFrame({"contribution": [rest.contribution.sum()]})])
        labels.append(f"the other {len(rest)} together")
    draw_interval_rows(ax, labels, shown.contribution, shown.lower, shown.upper)
    ax.axvline(0, color="0.5", linewidth=0.8)
    contrast = f"{literal(lines.state.iloc[0], longest=28)} against {literal(lines.against.iloc[0], longest=28)}"
    ax.set_xlabel(f"Log-odds of {contrast}", loc="right")
    return ax
