"""What all plots share: their axes, their text, and the dot with a bar that shows an estimate and its interval."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter
from numpy.typing import ArrayLike


def axes_or_new(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure, without their top and right borders."""
    if ax is None:
        from matplotlib import pyplot  # Only a new figure needs pyplot, with its global state and its backend.

        ax = pyplot.subplots(layout="constrained")[1]
    hide_borders(ax)
    return ax


def hide_borders(ax: Axes) -> None:
    """Hides the top and right borders."""
    ax.spines[["top", "right"]].set_visible(False)


def percent_ticks() -> FuncFormatter:
    """Labels an axis of shares with percentages that have no needless zeros."""
    return FuncFormatter(lambda share, _: f"{100 * share:zg}%")


def literal(text: object, *, longest: int = 60) -> str:
    """The text as one line that Matplotlib shows as it is, and not as mathematics. A long one loses its middle."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(line) > longest:
        head = 2 * longest // 3
        tail = longest // 3 - 1
        line = line[:head] + "…" + line[-tail:]
    return line.replace("$", r"\$")


def draw_dots_and_bars(
    ax: Axes,
    places: ArrayLike,
    estimates: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    vertical: bool,
    color: str = "C0",
    marker: str = "o",
    label: str | None = None,
) -> None:
    """Draws each estimate as a dot, on a bar from its lower to its upper end.

    The `places` are on the horizontal axis if the bars are `vertical`, and otherwise on the vertical one.
    """
    draw_bars = ax.vlines if vertical else ax.hlines
    draw_bars(places, lower, upper, color=color, linewidth=1.4)
    x, y = (places, estimates) if vertical else (estimates, places)
    ax.plot(x, y, marker, color=color, markersize=4, label=label)


def draw_interval_rows(
    ax: Axes,
    names: Sequence[str],
    estimates: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    label: str | None = None,
) -> None:
    """Draws a row for each name, with its estimate as a dot on a bar. The first row is at the top."""
    heights = np.arange(len(names))
    draw_dots_and_bars(ax, heights, estimates, lower, upper, vertical=False, label=label)
    ax.set_yticks(heights, names, fontsize="small" if len(names) <= 20 else "x-small")
    last_row = max(0, len(names) - 1)
    ax.set_ylim(bottom=last_row + 0.6, top=-0.6)


def draw_crosses(ax: Axes, values: ArrayLike, *, label: str | None = None) -> None:
    """Marks a second value in each of the rows of `draw_interval_rows`."""
    heights = np.arange(np.size(values))
    ax.plot(values, heights, "x", color="C1", markersize=5, markeredgewidth=1.3, label=label)
