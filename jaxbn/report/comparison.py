"""Plots that compare error bars."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxbn import bayes
from jaxbn.distribution.cases import read_case, state_index
from jaxbn.errors import not_found
from jaxbn.inference.percentile import tail_rank
from jaxbn.inference.scoring import predict_proba
from jaxbn.intervals.bootstrap import bootstrap_networks, training_rows
from jaxbn.learning.counts import Counts
from jaxbn.report.plots import axes_or_new, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BANDS = (0, 1e-4, 0.01, 0.1, 0.3, 0.7, 0.9, 0.99, 0.9999, 1)
MARKERS = "osD^vP*X"


def plot_coverage(study: pd.DataFrame, ax: "Axes | None" = None, *, by: str = "n") -> "Axes":
    """The result of `coverage_study`, against `by`: "n", or bands of the true "probability".

    Each point is a mean over cases and classes. Its bar is the mean of their standard errors, which bounds its own.
    """
    if by not in ("n", "probability"):
        raise not_found("axis", by, ["n", "probability"])
    ax = axes_or_new(ax)
    bands = np.searchsorted(BANDS[1:-1], study.probability, side="right") + 0.5
    ax.axhline(100 * study.level.iloc[0], color="0.4", linewidth=1, linestyle="--")
    lines = []
    names = []
    for k, (name, part) in enumerate(study.assign(x=study.n if by == "n" else bands).groupby("method", sort=False)):
        means = 100 * part.groupby("x")[["coverage", "coverage_error"]].mean()
        lines.append(
            ax.errorbar(
                means.index, means.coverage, means.coverage_error, marker=MARKERS[k % 8], markersize=4, elinewidth=0.8
            )
        )
        names.append(literal(name))
    if by == "n":
        sizes = sorted(set(study.n))
        ax.set(xscale="log", xlabel="Training rows, N")
        ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
        ax.minorticks_off()
    else:
        ax.set(xlabel="True probability")
        ax.set_xticks(range(len(BANDS)), [f"{edge:g}".removeprefix("0") or "0" for edge in BANDS], fontsize="small")
    ax.set(ylabel="Coverage, %", ylim=(max(-2, ax.get_ylim()[0]), 101))
    ax.legend(lines, names, frameon=False, fontsize="small")
    return ax


def plot_bootstrap_and_posterior(
    key: Array,
    counts: Counts,
    target: str,
    state: Any,
    case: Any,
    ax: "Axes | None" = None,
    *,
    prior: Any = "jeffreys",
    level: float = 0.95,
    truth: float | None = None,
    draws: int = 4000,
) -> "Axes":
    """For one case and one training set: the 2005 paper's bootstrap distribution, drawn over the posterior."""
    tail_rank(level, draws)
    belief = bayes.posterior(counts.structure, counts, prior)
    (first, second) = jax.random.split(key)
    row = read_case(belief.mean(), target, case)[None]
    which = state_index(counts.structure, target, state)
    refits = bootstrap_networks(first, counts, 0.0, draws, np.ptp(np.asarray(training_rows(counts))) == 0)
    believed, refitted = (
        np.asarray(jax.vmap(lambda network: predict_proba(network, target, row)[0, which])(networks))
        for networks in (belief.sample(second, draws), refits)
    )
    defined = refitted[~np.isnan(refitted)]
    ax = axes_or_new(ax)
    low, high = np.quantile(np.concatenate([believed, defined]), [0.002, 0.998])
    edges = np.linspace(min(low, truth if truth is not None else 1), max(high, truth or 0, low + 1e-6), 41)
    lost = f", {1 - len(defined) / draws:.0%} undefined" * (len(defined) < 0.995 * draws)
    for name, values, style in [
        ("posterior", believed, {"color": "C0", "alpha": 0.45}),
        (f"bootstrap{lost}", defined, {"color": "C1", "histtype": "step", "linewidth": 1.6}),
    ]:
        ends: Any = np.quantile(values, [(1 - level) / 2, (1 + level) / 2]) if len(values) else []
        label = name + f": {100 * level:g}% from {ends[0]:.3g} to {ends[1]:.3g}" if len(ends) else name
        ax.hist(values, edges, weights=np.full(len(values), 1 / draws), label=label, **style)  # type: ignore[arg-type]
    if truth is not None:
        ax.axvline(truth, color="0.2", linewidth=1, label=f"truth: {truth:.3g}")
    ax.set(xlabel=literal(f"P({target}={state} | case)"), ylabel="Share of draws")
    ax.margins(y=0.35)
    ax.legend(frameon=False, fontsize="small")
    return ax
