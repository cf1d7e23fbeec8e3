"""Plots that compare interval methods."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray
from matplotlib.axes import Axes

from jaxbn.core.inference.percentile import check_enough_draws
from jaxbn.core.inference.scoring import predict_proba
from jaxbn.core.learning.counts import Counts
from jaxbn.core.model.encoding import state_index
from jaxbn.errors import not_found
from jaxbn.evaluation.report.drawing import axes_or_new, literal
from jaxbn.evaluation.report.plots import GRAPHS
from jaxbn.methods.bayes import conjugate
from jaxbn.methods.distribution.cases import read_case
from jaxbn.methods.intervals.bootstrap import bootstrap_networks, training_rows

BAND_EDGES = (0, 1e-4, 0.01, 0.1, 0.3, 0.7, 0.9, 0.99, 0.9999, 1)
"""The bands of true probability. They narrow towards 0 and 1, so that coverage at the extremes shows on its own."""
MARKERS = "osD^vP*X"
"""Matplotlib's codes for the methods' markers, so that lines can be told apart without their colours."""
TRUTHS = {"network": "the real probability", "limit": "the estimator's limit"}
"""These are the words for the values of a study's column `truth`."""


def plot_coverage(study: pd.DataFrame, ax: Axes | None = None, *, by: str = "n") -> Axes:
    """Plots how often each method's intervals covered the truth, with a dashed line at their nominal level.

    Each point is a mean over cases and classes. Its bar is the mean of their standard errors, which bounds its own.
    The vertical axis says what the intervals were judged against. Studies that differ in that or in their graph can be
    concatenated, and the legend then tells them apart, as it does networks and priors.

    Args:
        study: The result of `coverage_study`.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        by: What is on the horizontal axis: "n", the number of training rows, or bands of the true "probability".

    Returns:
        The axes.

    Raises:
        JaxbnError: If `by` is neither of those.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> study = jaxbn.coverage_study(jax.random.key(0), network, "Payment", n=100, methods="delta")
        >>> jaxbn.plot_coverage(study, by="probability").get_xlabel()
        'True probability'
    """
    choices = [name for name in ("n", "probability") if name in study]  # A study of an estimand has no probabilities.
    if by not in choices:
        raise not_found("axis", by, choices)
    ax = axes_or_new(ax)
    if by == "n":
        study = study.assign(x=study.n)
    else:
        # The bands' edges are drawn evenly spaced, at 0, 1, 2 and so on, with each band's point between two of them.
        bands = np.searchsorted(BAND_EDGES[1:-1], study.probability, side="right")
        study = study.assign(x=bands + 0.5)
    truths = list(study.truth.unique()) if "truth" in study else []
    ax.axhline(100 * study.level.iloc[0], color="0.4", linewidth=1, linestyle="--")
    lines = []
    labels = _line_labels(study)
    for k, (_, results) in enumerate(study.groupby(labels, sort=False)):
        means = 100 * results.groupby("x")[["coverage", "coverage_error"]].mean()
        style: dict[str, Any] = {"marker": MARKERS[k % len(MARKERS)], "markersize": 4, "elinewidth": 0.8}
        lines.append(ax.errorbar(means.index, means.coverage, yerr=means.coverage_error, **style))
    if by == "n":
        size_axis(ax, study.n)
    else:
        ticks = [f"{edge:g}".removeprefix("0") or "0" for edge in BAND_EDGES]
        ax.set(xlabel="Probability in the limit" if truths == ["limit"] else "True probability")
        ax.set_xticks(range(len(ticks)), ticks, fontsize="small")
    covered = f" of {TRUTHS[truths[0]]}" if len(truths) == 1 else ""
    ax.set(ylabel=f"Coverage{covered}, %", ylim=(max(-2, ax.get_ylim()[0]), 101))
    ax.legend(lines, [literal(label) for label in pd.unique(labels)], frameon=False, fontsize="small")
    return ax


def size_axis(ax: Axes, sizes: Iterable[int]) -> None:
    """Makes the horizontal axis that of a study's numbers of training rows."""
    ticks = sorted(set(sizes))
    ax.set(xscale="log", xlabel="Training rows, N")
    ax.set_xticks(ticks, [f"{size:,}" for size in ticks])
    ax.minorticks_off()


def _line_labels(study: pd.DataFrame) -> np.ndarray:
    """Each row's method, with its network, prior, graph and truth if those are not the same throughout."""
    labels = study.method.astype(str)
    for column in ("network", "prior"):
        if column in study and study[column].nunique() > 1:
            labels = labels + f", {column} " + study[column].astype(str)
    for column, words in [("structure", GRAPHS), ("truth", TRUTHS)]:
        if column in study and study[column].nunique() > 1:
            labels = labels + ", " + study[column].replace(words)
    return labels.to_numpy()


def plot_bootstrap_and_posterior(
    key: PRNGKeyArray,
    counts: Counts,
    target: str,
    state: Any,
    case: Any,
    ax: Axes | None = None,
    *,
    prior: Any = "jeffreys",
    level: float = 0.95,
    truth: float | None = None,
    draws: int = 4000,
) -> Axes:
    """Plots the bootstrap distribution of one case's probability over its posterior, given one training set.

    The bootstrap is that of Egmont-Petersen et al. (2005), whose refits are not smoothed. Those that give 0/0 are left
    out, and the legend gives their share.

    Args:
        key: A JAX random key.
        counts: The training set's counts, from `count`.
        target: The class variable.
        state: The class whose probability is meant.
        case: The observed values, as a mapping from variable to state.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        prior: The posterior's prior, as for `bayes.posterior`.
        level: The level of the two equal-tailed intervals that the legend gives.
        truth: The true probability, to mark with a line.
        draws: The number of draws from each distribution.

    Returns:
        The axes.

    Raises:
        JaxbnError: If there are too few draws for the level.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> counts = jaxbn.count(network.structure, jaxbn.sample(jax.random.key(0), network, 500))
        >>> case = {"Income": "a", "Deposit": "not_b", "Housing": "e", "Security": "not_d"}
        >>> jaxbn.plot_bootstrap_and_posterior(jax.random.key(1), counts, "Payment", "c", case).get_xlabel()
        'P(Payment=c | case)'

    References:
        Egmont-Petersen, Feelders and Baesens (2005).
    """
    check_enough_draws(level, draws)
    posterior = conjugate.posterior(counts.structure, counts, prior)
    bootstrap_key, posterior_key = jax.random.split(key)
    data = read_case(posterior.mean(), target, case)[None]
    position = state_index(counts.structure, target, state)
    probabilities = jax.vmap(lambda network: predict_proba(network, target, data)[0, position])
    complete = np.ptp(np.asarray(training_rows(counts))) == 0  # No table lost rows to missing values.
    refits = bootstrap_networks(bootstrap_key, counts, prior=0.0, draws=draws, complete=complete)
    bootstrap_draws = np.asarray(probabilities(refits))
    bootstrap_draws = bootstrap_draws[~np.isnan(bootstrap_draws)]
    posterior_draws = np.asarray(probabilities(posterior.sample(posterior_key, draws)))

    # The 40 bins span the truth and all but the most extreme draws, and have some width even if all draws are equal.
    low, high = np.quantile(np.concatenate([posterior_draws, bootstrap_draws]), [0.002, 0.998])
    marks = [] if truth is None else [truth]
    edges = np.linspace(min([low, *marks]), max([high, low + 1e-6, *marks]), 41)
    undefined = 1 - len(bootstrap_draws) / draws
    is_visible = len(bootstrap_draws) < 0.995 * draws  # A smaller share would be printed as 0%.
    bootstrap_label = f"bootstrap, {undefined:.0%} undefined" if is_visible else "bootstrap"
    ax = axes_or_new(ax)
    for label, values, style in [
        ("posterior", posterior_draws, {"color": "C0", "alpha": 0.45}),
        (bootstrap_label, bootstrap_draws, {"color": "C1", "histtype": "step", "linewidth": 1.6}),
    ]:
        if len(values):
            lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2])
            label += f": {100 * level:g}% from {lower:.3g} to {upper:.3g}"
        ax.hist(values, edges, weights=np.full(len(values), 1 / draws), label=label, **style)  # type: ignore[arg-type]
    if truth is not None:
        ax.axvline(truth, color="0.2", linewidth=1, label=f"truth: {truth:.3g}")
    ax.set(xlabel=literal(f"P({target}={state} | case)"), ylabel="Share of draws")
    ax.margins(y=0.35)
    ax.legend(frameon=False, fontsize="small")
    return ax
