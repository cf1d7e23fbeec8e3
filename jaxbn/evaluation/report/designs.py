"""Plots of a simulation study: all its cells at once, and the replicates of one."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbn.errors import JaxbnError, listing, not_found
from jaxbn.evaluation.report.comparison import MARKERS, size_axis
from jaxbn.evaluation.report.drawing import axes_or_new, hide_borders, literal

MEASURES = {
    "coverage": "Coverage",
    "truth_below": "Share with the truth below",
    "truth_above": "Share with the truth above",
    "undefined": "Share undefined",
    "width": "Mean width",
    "interval_score": "Interval score",
    "bias": "Bias",
    "rmse": "RMSE",
}
"""The measures of a study, with their words on an axis."""
MOST_PANELS = 100
"""A figure of more panels could not be read."""
SUBJECT_COLUMNS = ("network", "prior", "method", "n", "case", "state", "item")
"""These columns say what an interval is about."""


def plot_design(study: pd.DataFrame, measure: str = "coverage", figure: Figure | None = None) -> Figure:
    """Plots one measure over a whole design, with a column of panels for each network and a row for each prior.

    Each panel has a line for each method, against the number of training rows. A point is a mean over the cases and
    classes. Its bar is the mean of their Monte Carlo errors, which bounds its own. Of two classes, only the first is
    used, since the second's bias and misses mirror it.

    Args:
        study: The result of `coverage_study`, or some of its rows.
        measure: A column that has a Monte Carlo error, such as "width", "rmse" or "coverage_difference".
        figure: The Matplotlib figure to draw in. By default, a new pyplot one.

    Returns:
        The figure.

    Raises:
        JaxbnError: If the study has no such measure, or would need more than 100 panels.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> study = jaxbn.coverage_study(jax.random.key(0), network, "Payment", methods="delta", prior=[0.5, 2])
        >>> [ax.get_title() for ax in jaxbn.plot_design(study, "width").axes]
        ['Prior 0.5', 'Prior 2']
    """
    if "replicate" in study:
        raise JaxbnError("This plots a study's means; leave out per_replicate, or use plot_replicates.")
    if f"{measure}_error" not in study:
        raise not_found("measure", measure, [name for name in study if f"{name}_error" in study])
    networks, priors, methods = (study[column].unique().tolist() for column in ("network", "prior", "method"))
    if not 0 < len(networks) * len(priors) <= MOST_PANELS:
        raise JaxbnError(f"The plot takes 1 to {MOST_PANELS} pairs of a network and a prior; select some of the rows.")
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=inches_for(study), layout="constrained")
    axes = figure.subplots(len(priors), len(networks), sharex=True, sharey=True, squeeze=False)
    reference = study.level.iloc[0] if measure == "coverage" else 0
    is_difference = measure.endswith("_difference")
    lines = {}
    for (network, prior), panel in without_mirrored_class(study).groupby(["network", "prior"], sort=False):
        ax = axes[priors.index(prior), networks.index(network)]
        if measure in ("coverage", "bias") or is_difference:
            ax.axhline(reference, color="0.4", linewidth=1, linestyle="--")
        for method, results in panel.groupby("method", sort=False):
            means = results.groupby("n")[[measure, f"{measure}_error"]].mean()
            k = methods.index(method)
            style = {"color": f"C{k}", "marker": MARKERS[k % len(MARKERS)], "markersize": 4, "elinewidth": 0.8}
            lines[method] = ax.errorbar(means.index, means[measure], yerr=means[f"{measure}_error"], **style)
        name = network if isinstance(network, str) else f"Network {network}"
        title = f"{name}, prior {prior:g}" if len(networks) > 1 else f"Prior {prior:g}"
        ax.set_title(literal(title), fontsize="medium")
    for ax in axes[-1]:
        size_axis(ax, study.n)
    for ax in axes.ravel():
        hide_borders(ax)
    words = MEASURES.get(measure.removesuffix("_difference"), measure)
    if is_difference:
        words += ", less the baseline's"
    figure.supylabel(literal(words), fontsize="medium")
    figure.legend(lines.values(), map(literal, lines), loc="outside right upper", frameon=False, fontsize="small")
    return figure


def inches_for(study: pd.DataFrame) -> tuple[float, float]:
    """The width and height that suit a design's figure."""
    return 2.5 + 2.8 * study.network.nunique(), 1 + 2.2 * study.prior.nunique()


def without_mirrored_class(study: pd.DataFrame) -> pd.DataFrame:
    """Leaves out the second class of each network that has two."""
    if "state" not in study:
        return study
    states = study.groupby("network", sort=False).state
    has_two = states.transform("nunique") == 2
    is_first = study.state == states.transform("first")
    return study[~has_two | is_first]


def plot_replicates(replicates: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plots each replicate's interval for one truth, sorted by how far it is from missing: a zip plot.

    The intervals that missed are at the top, the worst first. If the method is right, they fill just the part above the
    dashed line, and as many are on each side. Those that are undefined leave a gap at the very top.

    Args:
        replicates: Rows of `coverage_study(..., per_replicate=True)` for one cell, method, case and class.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes.

    Raises:
        JaxbnError: If the rows are not replicates, or are about more than one thing.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> study = jaxbn.coverage_study(jax.random.key(0), network, "Payment", 1, 100, "delta", per_replicate=True)
        >>> jaxbn.plot_replicates(study[study.state == "c"]).get_title()
        'delta, N = 100'

    References:
        Morris, White and Crowther (2019).
    """
    if "replicate" not in replicates or not len(replicates):
        raise JaxbnError("This plots replicates; give it rows of a study with per_replicate=True.")
    if mixed := [name for name in SUBJECT_COLUMNS if name in replicates and replicates[name].nunique() > 1]:
        raise JaxbnError(f"The rows differ in {listing(mixed)}; select those of one, as in study[study.case == 0].")
    first = replicates.iloc[0]
    truth = first["probability" if "probability" in replicates else "true_value"]
    lower, upper = replicates.lower.to_numpy(), replicates.upper.to_numpy()
    is_covered = replicates.coverage.to_numpy() == 1
    is_defined = lower <= upper
    # This is how far the truth is outside the nearer end. It is negative for an interval that covers.
    miss = np.where(is_defined, np.maximum(lower - truth, truth - upper), np.inf)
    ranks = np.lexsort((miss, ~is_covered)).argsort()  # Those that cover come first, and then the misses by size.
    heights = 100 * (ranks + 0.5) / len(miss)
    # An infinite end is drawn at the furthest finite one.
    finite = np.concatenate([lower, upper, [truth]])
    finite = finite[np.isfinite(finite)]
    lower, upper = (np.clip(ends, finite.min(initial=np.inf), finite.max(initial=-np.inf)) for ends in (lower, upper))
    ax = axes_or_new(ax)
    for chosen, colour, word in [(is_covered, "C0", "covered"), (~is_covered & is_defined, "C3", "missed")]:
        label = f"{word}: {chosen.mean():.1%}"
        ax.hlines(heights[chosen], lower[chosen], upper[chosen], colors=colour, linewidth=0.8, label=label)
        is_point = chosen & (lower == upper)
        ax.plot(lower[is_point], heights[is_point], ".", color=colour, markersize=2)
    ax.axvline(truth, color="0.1", linewidth=1, label=f"truth: {truth:.3g}")
    ax.axhline(100 * first.level, color="0.4", linewidth=1, linestyle="--")
    ax.set(xlabel=f"{100 * first.level:g}% interval", ylabel="Replicates by their miss, %", ylim=(0, 101))
    ax.set_title(literal(f"{first.method}, N = {first.n:,}"))
    ax.legend(edgecolor="none", fontsize="small", loc="lower right")
    return ax
