"""Plots the strengths of a learned graph's edges."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from scipy.sparse.csgraph import shortest_path

from jaxbn.core.learning.equivalence import CLEAR_DIRECTION
from jaxbn.core.learning.strengths import check_strengths
from jaxbn.errors import check_count, check_share
from jaxbn.evaluation.report.drawing import axes_or_new, draw_crosses, draw_interval_rows, literal

LAYOUT_STEPS = 200
"""The number of steps that a layout takes. After them, it no longer moves visibly."""


def plot_strength_graph(strengths: pd.DataFrame, ax: Axes | None = None, *, least: float = 0.2) -> Axes:
    """Plots the variables, joined by lines that are wider for stronger edges.

    An edge is dashed unless most replicates have it. It has an arrow only if two thirds of those point it the same way.

    Args:
        strengths: The result of `edge_strengths`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        least: Weaker edges are left out.

    Returns:
        The axes.

    Examples:
        >>> import jaxbn
        >>> import pandas as pd
        >>> strengths = pd.DataFrame({"from": ["rain"], "to": ["wet"], "strength": [0.9], "direction": [0.8]})
        >>> [text.get_text() for text in jaxbn.plot_strength_graph(strengths).texts[:2]]
        ['rain', 'wet']
    """
    check_strengths(strengths)
    edges = _edges(strengths, least)
    names = pd.Index(pd.unique(strengths[["from", "to"]].to_numpy().ravel()))
    parents, children = (names.get_indexer(edges[end]) for end in ("from", "to"))
    is_linked = np.zeros((len(names), len(names)), bool)
    is_linked[parents, children] = True
    points = _layout(is_linked) if len(names) else np.zeros((0, 2))
    ax = axes_or_new(ax)
    box = {"boxstyle": "round,pad=0.2", "fc": "white", "ec": "0.7", "lw": 0.5}
    font_size = float(np.clip(42 / np.sqrt(max(1, len(names))), 3, 9))
    labels = [
        ax.text(x, y, literal(name, longest=20), ha="center", va="center", fontsize=font_size, bbox=box, zorder=4)
        for name, (x, y) in zip(names, points, strict=True)
    ]
    for parent, child, strength, direction in zip(parents, children, edges.strength, edges.direction, strict=True):
        line = {
            "arrowstyle": "-|>" if direction >= CLEAR_DIRECTION else "-",
            "color": "C0" if strength > 0.5 else "0.55",
            "linestyle": "-" if strength > 0.5 else "--",
            "linewidth": 1.8 * strength,
            # The line stops at the boxes of the names.
            "patchA": labels[parent].get_bbox_patch(),
            "patchB": labels[child].get_bbox_patch(),
        }
        ax.annotate("", xy=points[child], xytext=points[parent], arrowprops=line, zorder=5)
    ax.update_datalim(points)
    ax.margins(x=0.1, y=0.05)
    ax.autoscale_view()
    ax.set_axis_off()
    return ax


def plot_edge_strengths(strengths: pd.DataFrame, ax: Axes | None = None, *, least: float = 0.2, most: int = 30) -> Axes:
    """Plots each edge's strength with its 95% Monte Carlo interval, and the support for its direction.

    Args:
        strengths: The result of `edge_strengths`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        least: Weaker edges are left out.
        most: The most edges to show. If there are more, those whose strength is nearest to one half are shown.

    Returns:
        The axes.

    Examples:
        >>> import jaxbn
        >>> import pandas as pd
        >>> line = {"from": "rain", "to": "wet", "strength": 0.9, "direction": 0.8, "lower": 0.85, "upper": 0.93}
        >>> jaxbn.plot_edge_strengths(pd.DataFrame([line])).get_yticklabels()[0].get_text()
        'rain → wet'
    """
    check_strengths(strengths, "lower", "upper")
    edges = _edges(strengths, least)
    certainty = (edges.strength - 0.5).abs()
    least_certain = certainty.nsmallest(check_count(most, "edges")).index
    shown = edges.loc[least_certain.sort_values()]
    labels = [
        f"{literal(parent, longest=20)} {'→' if direction >= CLEAR_DIRECTION else '—'} {literal(child, longest=20)}"
        for parent, child, direction in zip(shown["from"], shown["to"], shown.direction, strict=True)
    ]
    ax = axes_or_new(ax)
    draw_interval_rows(ax, labels, shown.strength, shown.lower, shown.upper, label="strength")
    draw_crosses(ax, shown.direction, label="direction")
    ax.axvline(0.5, color="0.5", linewidth=0.8, linestyle="--")
    ax.set(xlim=(0, 1.03), xlabel="Share of replicates")
    ax.legend(loc="upper left", frameon=False, fontsize="small")
    if len(shown) < len(edges):
        ax.set_title(f"The {len(shown)} least certain of {len(edges)} edges", fontsize="medium", loc="right")
    return ax


def _edges(strengths: pd.DataFrame, least: float) -> pd.DataFrame:
    """One line for each linked pair, in its commoner direction, strongest first."""
    check_share(least, "least strength", example=0.2)
    lines = strengths[strengths.strength >= least].sort_values(["strength", "direction"], ascending=False)
    pairs = pd.Series(map(frozenset, zip(lines["from"], lines["to"], strict=True)), dtype=object)
    return lines[~pairs.duplicated().to_numpy()].reset_index(drop=True)


def _layout(is_linked: Bool[np.ndarray, "variables variables"]) -> Float[np.ndarray, "variables 2"]:
    """Places the variables so that their distances follow those in the graph, by stress majorisation."""
    steps = shortest_path(is_linked, directed=False, unweighted=True)
    is_connected = np.isfinite(steps)
    # Separate parts of the graph are kept at a moderate distance. The power gives crowded neighbours more room.
    wanted = np.where(is_connected, steps, steps[is_connected].max() / 2 + 1) ** 0.8
    weights = np.divide(1, wanted**2, out=np.zeros_like(wanted), where=wanted > 0)
    inverse = np.linalg.pinv(np.diag(weights.sum(1)) - weights)

    # Classical scaling gives the start. The noise separates variables that have the same neighbours.
    centring = np.eye(len(wanted)) - 1 / len(wanted)
    _, eigenvectors = np.linalg.eigh(-centring @ wanted**2 @ centring)
    two_largest = [-1, -min(2, len(wanted))]  # A single variable has only one eigenvector.
    start = eigenvectors[:, two_largest]
    points = start + np.random.default_rng(0).normal(scale=0.01, size=start.shape)
    for _ in range(LAYOUT_STEPS):
        distances = np.linalg.norm(points[:, None] - points, axis=2)
        pulls = weights * wanted / np.maximum(distances, 1e-9)
        points = inverse @ (np.diag(pulls.sum(1)) - pulls) @ points
    return points
