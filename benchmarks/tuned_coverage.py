"""Coverage of tuned models' 95% intervals, on data simulated from TAN networks that were fitted to real tables.

Each training set is fitted from scratch, graph included, and judged against the true network's probabilities.
The four tables are development tables. The arguments are the number of training sets, and then any objectives.
"""

import sys

import jax
import numpy as np
from common import header, row, table

import jaxbn

TABLES = ["german_credit", "heart_cleveland", "car", "vehicle"]
CASES = 200


def coverage_and_width(truth, target, n, objective, sets):
    """Yields a result for each training set: coverage and width for complete cases, and then for cases with gaps."""
    structure = truth.structure
    keys = jax.random.split(jax.random.key(n), sets + 1)
    cases = np.asarray(jaxbn.sample(keys[0], truth, 2 * CASES))
    has_gaps = (np.arange(2 * CASES) >= CASES)[:, None]
    hidden = has_gaps & (np.random.default_rng(0).random(cases.shape) < 0.2)
    cases = np.where(hidden, -1, cases)
    true_proba = np.asarray(jaxbn.predict_proba(truth, target, cases))
    middling = (true_proba >= 0.01) & (true_proba <= 0.99)
    for key in keys[1:]:
        frame = jaxbn.decode(structure, jaxbn.sample(key, truth, n))
        model = jaxbn.BNClassifier(objective=objective).fit(frame.drop(columns=target), frame[target])
        lower, upper = model.predict_interval(jaxbn.decode(structure, cases))
        covered = (lower <= true_proba) & (true_proba <= upper)
        width = upper - lower
        yield [[covered[mask].mean(), width[mask].mean()] for mask in (middling & ~has_gaps, middling & has_gaps)]
    jax.clear_caches()


def summary(coverage, width):
    """Two cells of the table, from the figures of all training sets."""
    standard_error = coverage.std(ddof=1) / np.sqrt(len(coverage))
    return f"{100 * coverage.mean():.1f} ± {100 * standard_error:.1f}", f"{width.mean():.3f}"


if __name__ == "__main__":
    sets = int(sys.argv[1]) if sys.argv[1:] else 20
    header("Objective", "Development table", "N", "Coverage, %", "Width", "Coverage with gaps, %", "Width with gaps")
    for objective in sys.argv[2:] or ["mccl"]:
        for name in TABLES:
            source = jaxbn.BNClassifier("tan", objective="likelihood", draws=0).fit(*table(name))
            for n in (200, 2000):
                results = list(coverage_and_width(source.network_, source.target_, n, objective, sets))
                complete, with_gaps = np.moveaxis(results, 0, -1)
                row(objective, name, f"{n:,}", *summary(*complete), *summary(*with_gaps))
