"""The study behind docs/which-interval.md. Its argument is a folder for checkpoints, results and the picture."""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from common import header, network, row, table
from matplotlib.figure import Figure

import jaxbn

NETJOBS = {"fig1": "Payment", "alarm": "LVFAILURE", "insurance": "Accident", "child": "Disease", "hepar2": "PBC"}
TABLES = ["german_credit", "kr_vs_kp", "house_votes_84"]
METHODS = ["weighted_rows", "dirichlet", "dirichlet_hdi", "uniform", "perks", "delta", "delta_beta"]
METHODS += ["parametric_bootstrap", "unsmoothed_bootstrap"]
SIZES, CASES, REPLICATES, DRAWS = [50, 200, 1000, 10_000], 100, 100, 200


def study(name, folder):
    options = {"draws": DRAWS, "checkpoint": folder / f"{name}.json"}
    if name in NETJOBS:
        source, target = jaxbn.example_network() if name == "fig1" else network(name), NETJOBS[name]
    else:
        X, y = table(name)
        model = jaxbn.BNClassifier("naive", objective="likelihood", draws=0).fit(X, y)
        source, target, options["table"] = model.network_.structure, model.target_, model.encode(X, y)
    found = jaxbn.coverage_study(jax.random.key(0), source, target, CASES, SIZES, METHODS, REPLICATES, **options)
    jax.clear_caches()
    return found.assign(source=name)


def show(results, by, values, digits):
    """Means in which every source weighs the same."""
    means = (
        results.groupby(["method", by, "source"], observed=True)[values]
        .mean()
        .groupby(["method", by], observed=True)
        .mean()
    )
    wide = means.unstack().loc[METHODS]
    header(values, *wide.columns)
    for method, line in wide.iterrows():
        row(f"`{method}`", *(f"{x * (100 if values == 'coverage' else 1):.{digits}f}" for x in line))


def report(results, folder):
    rarer = np.minimum(results.probability, 1 - results.probability)
    results["band"] = pd.cut(rarer, [-1, 0, 0.01, 1], labels=["0 or 1", "within .01", "between"])
    results["rule"] = pd.cut(results.expected_cases, [-1, 1, 5, 50, np.inf])
    results["name"] = pd.Categorical(results.source, [*NETJOBS, *TABLES])
    between = results[results.band == "between"]
    for part, by, values, digits in [
        (results, "name", "coverage", 1),
        (between, "n", "coverage", 1),
        (results, "band", "coverage", 1),
        (results, "n", "interval_score", 3),
        (results[results.source.isin(NETJOBS)], "rule", "coverage", 1),
        (between[between.source.isin(NETJOBS)], "rule", "coverage", 1),
        (results.assign(all="ms", milliseconds=1000 * results.seconds), "all", "milliseconds", 1),
    ]:
        show(part, by, values, digits)
    figure = Figure((11, 4), layout="constrained")
    some = results[results.method.isin(["weighted_rows", "dirichlet", "delta", "unsmoothed_bootstrap"])]
    for ax, by in zip(figure.subplots(1, 2), ("n", "probability"), strict=True):
        jaxbn.plot_coverage(some, ax, by=by)
    figure.savefig(folder / "coverage.png", dpi=90)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    results = pd.concat([study(name, folder) for name in [*NETJOBS, *TABLES]], ignore_index=True)
    results.to_pickle(folder / "results.pickle")
    report(results, folder)
