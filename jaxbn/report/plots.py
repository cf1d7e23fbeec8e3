"""Plots. Each draws on the axes it is given, or on new ones, and returns them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from jaxbn.distribution.result import SamplingDistribution
from jaxbn.errors import JaxbnError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_or_new(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: object, longest: int = 60) -> str:
    """One line that Matplotlib shows as it is, and not as mathematics. A long one loses its middle."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(line) > longest:
        line = line[: 2 * longest // 3] + "…" + line[-(longest // 3 - 1) :]
    return line.replace("$", r"\$")


def plot_distribution(
    distribution: SamplingDistribution,
    ax: "Axes | None" = None,
    *,
    bins: int = 40,
    level: float = 0.95,
    truth: float | None = None,
) -> "Axes":
    """The histogram of one sampling distribution, with its interval and any 0/0 mass."""
    if distribution.values.ndim != 1:
        raise JaxbnError("Only one case and class can be plotted at once.")
    lower, upper = map(float, distribution.interval(level))
    ax = axes_or_new(ax)
    ax.stairs(np.nan_to_num(distribution.histogram(bins)), np.linspace(0, 1, bins + 1), fill=True, color="C0")
    if np.isfinite(lower):
        ax.axvspan(lower, upper, color="0.9", zorder=0, label=f"middle {100 * level:g}%: {lower:.4g} to {upper:.4g}")
    if truth is not None:
        ax.axvline(truth, color="C1", label=f"true value: {truth:.4g}")
    if distribution.undefined > 5e-5:
        ax.plot([], [], " ", label=f"0/0 in {100 * float(distribution.undefined):.3g}% of training sets")
    ax.set(xlim=(-0.01, 1.01), xlabel="Estimated probability", ylabel="Share of training sets")
    ax.margins(y=0.3)
    ax.legend(frameon=False, loc="upper right" if distribution.mean() < 0.5 else "upper left")
    return ax


def plot_learning_curve(curve: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """The result of `learning_curve`."""
    ax = axes_or_new(ax)
    curve = curve.sort_values("n")
    ax.fill_between(curve.n, curve.low, curve.high, color="C0", alpha=0.2, linewidth=0, label="middle 90% of refits")
    ax.plot(curve.n, curve.error, "o-", color="C0", label="expected error")
    ax.axhline(curve.bayes_error.iloc[0], color="C1", label="Bayes error")
    ax.set(xscale="log", xlabel="Training rows, N", ylabel="Error rate")
    ax.legend(frameon=False)
    return ax


def plot_losses(losses: ArrayLike, ax: "Axes | None" = None) -> "Axes":
    """The `losses` of a tuning run."""
    ax = axes_or_new(ax)
    ax.plot(np.asarray(losses))
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="Step", ylabel="Training loss")
    return ax
