"""How often `error_bound` holds, and the bounds for the first network of the 2005 paper.

The arguments choose among "coverage" and "net1". By default both run. Every training set here is simulated.
"""

import sys

import jax
import numpy as np
import pandas as pd
from common import header, row

import jaxbn
from tests.support.exact_distribution import CASE, CHAIN, every_estimate, holds, true_distances

METHODS = ("enumeration", "p_matrix", "convolution")
NET1_CASES = {
    "a, ¬b, ¬d, e": {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"},
    "¬a, ¬b, d, e": {"Income": "not_a", "Deposit": "not_b", "Security": "d", "Housing": "e"},
}


def bound_coverage(replicates=2000, confidence=0.95, draws=2000, sizes=(5, 14)) -> pd.DataFrame:
    """The share of runs in which all of a result's bounds hold, for each method and size of training set.

    The truth comes from visiting every training set of a network of three variables. The frame has the `method`, `n`,
    the true `gap`, `shift` and `undefined`, and the `coverage` with its Monte Carlo error, `coverage_error`.
    """
    lines = []
    for n in sizes:
        exact = every_estimate(n)
        for number, method in enumerate(METHODS):
            for_result, for_bounds = jax.random.split(jax.random.fold_in(jax.random.key(n), number))
            result = jaxbn.sampling_distribution(CHAIN, "y", "y1", CASE, n, method, for_result)
            distances = true_distances(result, *exact)
            keys = jax.random.split(for_bounds, replicates)
            bounds = jax.lax.map(lambda key, result=result: result.error_bound(key, confidence, draws), keys)
            share = np.all(list(holds(bounds, distances).values()), 0).mean()
            error = np.sqrt(share * (1 - share) / replicates)
            lines.append({"method": method, "n": n, **distances, "coverage": share, "coverage_error": error})
    return pd.DataFrame(lines)


def coverage():
    """Prints `bound_coverage` at a confidence of 95%."""
    header("Method", "Training rows", "True gap", "True shift", "All bounds hold")
    for line in bound_coverage().itertuples():
        share = f"{100 * line.coverage:.1f} ± {100 * line.coverage_error:.1f}%"
        row(line.method, line.n, f"{line.gap:.3f}", f"{line.shift:.4f}", share)


def net1():
    """Prints the 95% bounds for the two cases of Net1 in the paper's Table 1."""
    network = jaxbn.example_network("fig1")
    header("Case", "Training rows", "Enumeration's gap", "Its shift", "Convolution's gap", "Its shift")
    for name, case in NET1_CASES.items():
        for n in (100, 500):
            cells = []
            for method in ("enumeration", "convolution"):
                result = jaxbn.sampling_distribution(network, "Payment", "c", case, n, method)
                bound = result.error_bound(jax.random.key(0), draws=1_000_000)
                cells += ["{:.3f} to {:.3f}".format(*bound.gap), "{:.4f} to {:.4f}".format(*bound.shift)]
            row(name, n, *cells)


if __name__ == "__main__":
    for check in coverage, net1:
        if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
            check()
