"""Exact sampling distributions, by visiting every training set of a tiny network, for the tests and for a benchmark."""

import itertools

import numpy as np
from scipy import stats

from jaxbn import Network, Structure
from tests.support.oracles import joint

CHAIN = Network.from_tables(
    Structure({"x": ["x0", "x1"], "y": ["y0", "y1"], "z": ["z0", "z1"]}, {"y": ["x"], "z": ["y"]}),
    {"x": [0.4, 0.6], "y": [[0.7, 0.3], [0.45, 0.55]], "z": [[0.8, 0.2], [0.35, 0.65]]},
)
CASE = {"x": "x1", "z": "z1"}


def every_estimate(n, prior=0.0, x=1, y=1, z=1):
    """The distinct estimates of P(y | x, z) in `CHAIN`, their masses among defined ones, and the chance of 0/0."""
    chances = joint(CHAIN).ravel()
    # A training set is a way to put 7 bars among n stars, which cuts them into the counts of the 8 complete cases.
    bars = np.array(list(itertools.combinations(range(n + 7), 7)))
    counts = np.diff(bars, prepend=-1, append=n + 7) - 1
    masses = stats.multinomial.pmf(counts, n, chances / chances.sum())
    cells = counts.reshape(-1, 2, 2, 2)
    of_class = cells[:, x].sum(2) + prior
    of_child = cells.sum(1) + prior
    with np.errstate(invalid="ignore"):
        scores = of_class * np.nan_to_num(of_child[..., z] / of_child.sum(2))
        estimates = scores[:, y] / scores.sum(1)
    is_defined = ~np.isnan(estimates)
    values, position = np.unique(estimates[is_defined].round(12), return_inverse=True)
    return values, np.bincount(position, masses[is_defined]) / masses[is_defined].sum(), masses[~is_defined].sum()


def true_distances(result, values, masses, undefined):
    """The three distances of an `ErrorBound`, from a result to an exact distribution."""
    own_values = np.asarray(result.values, float)
    own_masses = np.ones(len(own_values)) if result.masses is None else np.asarray(result.masses, float)
    # Values that differ only by the rounding of float32 are the same value.
    points = np.concatenate([values, own_values]) + 2e-7

    def cdf(values, masses):
        order = values.argsort()
        return np.r_[0, masses[order].cumsum()][np.searchsorted(values[order], points, side="right")] / masses.sum()

    return {
        "gap": np.abs(cdf(values, masses) - cdf(own_values, own_masses)).max(),
        "shift": stats.wasserstein_distance(values, own_values, masses, own_masses),
        "undefined": abs(float(result.undefined) - undefined),
    }


def holds(bound, distances):
    """Whether each true distance is within its bounds, up to rounding. The bounds may have a leading axis."""
    ends = {name: np.asarray(getattr(bound, name)) for name in distances}
    return {name: (ends[name][0] - 1e-6 <= true) & (true <= ends[name][1] + 1e-6) for name, true in distances.items()}
