"""Plots a sampling distribution, a learning curve and a tuning run."""

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes

from jaxbn.errors import JaxbnError
from jaxbn.evaluation.report.drawing import axes_or_new, literal
from jaxbn.methods.distribution.result import SamplingDistribution

GRAPHS = {"source": "source's graph", "given": "given graph", "naive": "naive Bayes", "tan": "learned TAN"}
"""These are the words for the values of a study's column `structure`."""


def plot_distribution(
    distribution: SamplingDistribution,
    ax: Axes | None = None,
    *,
    bins: int = 40,
    level: float = 0.95,
    truth: float | None = None,
) -> Axes:
    """Plots the histogram of a sampling distribution, with its interval.

    The legend also gives the share of training sets in which the estimate is 0/0, unless that is negligible.

    Args:
        distribution: The result of `sampling_distribution`, for one case and one class.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        bins: The number of equal bins from 0 to 1.
        level: The share of the distribution within the shaded interval.
        truth: The true probability, to mark with a line.

    Returns:
        The axes.

    Raises:
        JaxbnError: If the distribution is of several cases or classes.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> case = {"Income": "a", "Deposit": "not_b", "Housing": "e", "Security": "not_d"}
        >>> estimates = jaxbn.sampling_distribution(network, "Payment", "c", case, 100, key=jax.random.key(0))
        >>> jaxbn.plot_distribution(estimates).get_xlabel()
        'Estimated probability'
    """
    if distribution.values.ndim != 1:
        raise JaxbnError("Only one case and class can be plotted at once.")
    lower, upper = map(float, distribution.interval(level))
    ax = axes_or_new(ax)
    ax.stairs(np.nan_to_num(distribution.histogram(bins)), np.linspace(0, 1, bins + 1), fill=True, color="C0")
    if np.isfinite(lower):
        ax.axvspan(lower, upper, color="0.9", zorder=0, label=f"middle {100 * level:g}%: {lower:.4g} to {upper:.4g}")
    if truth is not None:
        ax.axvline(truth, color="C1", label=f"true value: {truth:.4g}")
    if distribution.undefined > 5e-5:  # Less would round to 0.00%. The empty line only adds words to the legend.
        ax.plot([], [], " ", label=f"0/0 in {100 * float(distribution.undefined):.3g}% of training sets")
    ax.set(xlim=(-0.01, 1.01), xlabel="Estimated probability", ylabel="Share of training sets")
    ax.margins(y=0.3)
    ax.legend(frameon=False, loc="upper right" if distribution.mean() < 0.5 else "upper left")
    return ax


def plot_learning_curve(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plots the expected error against the number of training rows, with the middle 90% of refits and the Bayes error.

    A dashed line shows the error with unlimited rows, where that is above the Bayes error.

    Args:
        curve: The result of `learning_curve`, or several for one network, concatenated.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> curve = jaxbn.learning_curve(jax.random.key(0), network, "Payment", [100, 1000])
        >>> jaxbn.plot_learning_curve(curve).get_legend_handles_labels()[1]
        ['middle 90% of refits', 'expected error', 'Bayes error']
    """
    ax = axes_or_new(ax)
    # A curve that was saved without these columns is of counted tables on the network's own graph.
    defaults = {"estimator": "counted", "structure": "source", "limit_error": curve.bayes_error, "prior": 0}
    curve = curve.assign(**{name: curve.get(name, value) for name, value in defaults.items()})
    if "network" in curve and curve.network.nunique() > 1:
        raise JaxbnError("A plot has one network's Bayes error; select its rows, as in curve[curve.network == 0].")
    bayes_error = curve.bayes_error.iloc[0]
    fits = curve.groupby(["estimator", "structure", "prior"], sort=False)
    limit_label: str | None = "with unlimited rows"
    for k, ((estimator, graph, prior), points) in enumerate(fits):
        points = points.sort_values("n")
        colour = "C0" if k == 0 else f"C{k + 1}"  # C1 is the Bayes error's.
        is_plain = fits.ngroups == 1 and (estimator, graph) == ("counted", "source")
        name = f"{estimator}, {GRAPHS.get(graph, graph)}"
        if curve.prior.nunique() > 1:
            name += f", prior {prior:g}"
        band_label = "middle 90% of refits" if k == 0 else None
        ax.fill_between(points.n, points.low, points.high, color=colour, alpha=0.2, linewidth=0, label=band_label)
        ax.plot(points.n, points.error, "o-", color=colour, label="expected error" if is_plain else literal(name))
        limit = points.limit_error.iloc[0]
        if not np.isclose(limit, bayes_error, atol=1e-5):
            ax.axhline(limit, color=colour, linestyle="--", linewidth=1, label=limit_label)
            limit_label = None
    ax.axhline(bayes_error, color="C1", label="Bayes error")
    ax.set(xscale="log", xlabel="Training rows, N", ylabel="Error rate")
    ax.legend(edgecolor="none", fontsize="small")
    return ax


def plot_losses(losses: Float[ArrayLike, " steps"], ax: Axes | None = None) -> Axes:
    """Plots the training loss at each step of tuning.

    Args:
        losses: The `losses` of a tuning run such as `tune`, or a tuned classifier's `losses_`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Examples:
        >>> import jaxbn
        >>> jaxbn.plot_losses([0.69, 0.52, 0.47, 0.46]).get_ylabel()
        'Training loss'
    """
    ax = axes_or_new(ax)
    ax.plot(np.asarray(losses))
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="Step", ylabel="Training loss")
    return ax
