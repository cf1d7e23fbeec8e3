"""The studies behind docs/which-interval.md.

The first argument is a folder for checkpoints, results and the picture. Any others name the parts to run: "counted",
"tuned" and "nuts". By default all are run.

The default's range of priors was chosen on some of these sources, and the three tables are development tables.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from common import header, network, row, table
from laplace_and_nuts import nuts, plain_laplace
from matplotlib.figure import Figure

import jaxbn
from jaxbn.loglinear.held import held_terms

NETWORKS = {"fig1": "Payment", "alarm": "LVFAILURE", "insurance": "Accident", "child": "Disease", "hepar2": "PBC"}
"""Each network with its target."""
TABLES = ["german_credit", "kr_vs_kp", "house_votes_84"]
METHODS = ["weighted_rows", "dirichlet", "dirichlet_hdi", "uniform", "perks", "delta", "delta_beta"]
METHODS += ["parametric_bootstrap", "unsmoothed_bootstrap"]
SIZES = [50, 200, 1000, 10_000]
CASES = 100
REPLICATES = 100
DRAWS = 200


def study(name, folder):
    options = {"draws": DRAWS, "checkpoint": folder / f"{name}.json"}
    if name in NETWORKS:
        source = jaxbn.example_network() if name == "fig1" else network(name)
        target = NETWORKS[name]
    else:
        X, y = table(name)
        model = jaxbn.BNClassifier("naive", objective="likelihood", draws=0).fit(X, y)
        source = model.network_.structure
        target = model.target_
        options["table"] = model.encode(X, y)
    results = jaxbn.coverage_study(jax.random.key(0), source, target, CASES, SIZES, METHODS, REPLICATES, **options)
    jax.clear_caches()
    return results.assign(source=name)


def show(title, results, by, cell):
    """Prints means in which every source weighs the same. `cell` formats one method's means in one column."""
    measures = ["coverage", "width", "interval_score", "seconds"]
    by_source = results.groupby(["method", by, "source"], observed=True)[measures].mean()
    means = by_source.groupby(["method", by], observed=True).mean()
    cells = means.apply(cell, axis=1).unstack().loc[METHODS]
    print(f"\n{title}")
    header("Method", *cells.columns)
    for method, line in cells.iterrows():
        row(f"`{method}`", *line)


def show_coverage(title, results, by):
    show(f"Coverage in % (and width) {title}", results, by, lambda m: f"{100 * m.coverage:.1f} ({m.width:.3f})")


def report(results, folder):
    distance_to_extreme = np.minimum(results.probability, 1 - results.probability)
    bands = ["Exactly 0 or 1", "Within 0.01 of those", "Middling"]
    matches = ["At most 1 row", "1 to 5 rows", "5 to 50 rows", "Over 50 rows"]
    results = results.assign(
        band=pd.cut(distance_to_extreme, [-1, 0, 0.01, 1], labels=bands),
        matching_rows=pd.cut(results.expected_cases, [-1, 1, 5, 50, np.inf], labels=matches),
        ordered_source=pd.Categorical(results.source, [*NETWORKS, *TABLES]),
        overall="All cases",
    )
    middling = results.band == "Middling"
    simulated = results.source.isin(NETWORKS)
    show_coverage("by source", results, "ordered_source")
    show_coverage("by true probability", results, "band")
    show("Milliseconds per training set", results, "overall", lambda m: f"{1000 * m.seconds:.1f}")
    show_coverage("of middling truths, by N", results[middling], "n")
    show("Interval score, by N", results, "n", lambda m: f"{m.interval_score:.3f}")
    show_coverage("of middling truths on the networks", results[simulated & middling], "matching_rows")
    show_coverage("of all truths on the networks", results[simulated], "matching_rows")

    figure = Figure((11, 4), layout="constrained")
    plotted = results[results.method.isin(["weighted_rows", "dirichlet", "delta", "unsmoothed_bootstrap"])]
    for ax, by in zip(figure.subplots(1, 2), ("n", "probability"), strict=True):
        jaxbn.plot_coverage(plotted, ax, by=by)
    figure.savefig(folder / "coverage.png", dpi=90)


def counted_tables(folder):
    results = pd.concat([study(name, folder) for name in [*NETWORKS, *TABLES]], ignore_index=True)
    results.to_pickle(folder / "results.pickle")
    report(results, folder)


def show_cells(results, lines, across):
    """Prints coverage and width, with a line for each value of the columns `lines`, and a cell for each `across`."""
    means = results.groupby([*lines, across], sort=False)[["coverage", "width", "coverage_error"]].mean()
    header(*lines, *results[across].unique(), "Largest standard error")
    for labels, cells in means.groupby(lines, sort=False):
        texts = (f"{100 * cell.coverage:.1f} ({cell.width:.3f})" for cell in cells.itertuples())
        row(*labels, *texts, f"{100 * cells.coverage_error.max():.1f}")


def wrong_graphs(folder):
    """Counted and tuned models on graphs that are not the source's, against both truths."""
    from_counts = jaxbn.interval_method("refits", estimator=jaxbn.study_estimator("mccl", start="counted"))
    parts = [
        ("fig1", "naive", ["weighted_rows", "laplace"], REPLICATES),
        ("fig1", "naive", {"refits": "refits", "refits from counts": from_counts}, REPLICATES // 2),
        ("fig1", "tan", "weighted_rows", REPLICATES),
        ("hepar2", "naive", ["weighted_rows", "laplace"], REPLICATES),
    ]
    for number, (name, graph, methods, replicates) in enumerate(parts):
        source = jaxbn.example_network() if name == "fig1" else network(name)
        results = pd.concat(
            jaxbn.coverage_study(
                jax.random.key(0), source, NETWORKS[name], CASES, 1000, methods, replicates,
                structure=graph, truth=truth, draws=DRAWS, checkpoint=folder / f"wrong_graph_{number}_{truth}.json",
            )
            for truth in ("network", "limit")
        )  # fmt: skip
        print(f"\n{name}, with truths from: {', '.join(results.truth_from.unique())}")
        show_cells(results, ["structure", "method"], "truth")
        jax.clear_caches()


def laplace_beside_nuts(folder):
    source = jaxbn.example_network()
    naive = jaxbn.naive_bayes(source.structure.states, "Payment")
    terms = held_terms(naive, "Payment", jaxbn.sample(jax.random.key(1), source, 2**14), None)
    functions = {"NUTS": nuts, "Laplace's approximation": plain_laplace, "laplace": "laplace"}
    methods = {label: jaxbn.interval_method(function, terms=terms) for label, function in functions.items()}
    results = jaxbn.coverage_study(
        jax.random.key(0), source, "Payment", CASES, [30, 100, 1000], methods, 200,
        structure=naive, estimator="default", truth="limit",
        checkpoint=folder / "nuts.json", versions={"NUTS": "1", "Laplace's approximation": "1"},
    )  # fmt: skip
    results.to_pickle(folder / "nuts.pickle")
    show_cells(results, ["method"], "n")
    print(results.groupby("method")[["undefined", "seconds"]].mean())


PARTS = {"counted": counted_tables, "tuned": wrong_graphs, "nuts": laplace_beside_nuts}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for part in sys.argv[2:] or PARTS:
        PARTS[part](folder)
