"""The studies behind docs/which-interval.md.

The first argument is a folder for checkpoints, results and the picture. Any others name the parts to run: "counted",
"cases", "tuned" and "nuts". By default all are run.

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
from jaxbn.methods.loglinear.held import held_terms

NETWORKS = {"fig1": "Payment", "alarm": "LVFAILURE", "insurance": "Accident", "child": "Disease", "hepar2": "PBC"}
"""Each network with its target."""
TABLES = ["german_credit", "kr_vs_kp", "house_votes_84"]
METHODS = ["weighted_rows", "dirichlet", "dirichlet_hdi", "uniform", "perks", "delta", "delta_beta"]
METHODS += ["parametric_bootstrap", "unsmoothed_bootstrap"]
SIZES = [50, 200, 1000, 10_000]
CASES = 100
REPLICATES = 100
DRAWS = 200
FEWEST_MATCHES = 10
"""A case is judged by itself if at least this many training rows are expected to match it."""


def source_of(name):
    return jaxbn.example_network() if name == "fig1" else network(name)


def study(name, folder):
    options = {"draws": DRAWS, "checkpoint": folder / f"{name}.json"}
    if name in NETWORKS:
        source = source_of(name)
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
    matched = results[results.expected_cases >= FEWEST_MATCHES]
    means["worst"] = matched.groupby(["method", by], observed=True).coverage.min()
    cells = means.apply(cell, axis=1).unstack().loc[METHODS]
    print(f"\n{title}")
    header("Method", *cells.columns)
    for method, line in cells.iterrows():
        row(f"`{method}`", *line)


def show_coverage(title, results, by):
    show(f"Coverage in %, its worst case (and width) {title}", results, by, coverage_cell)


def coverage_cell(means):
    worst = "" if np.isnan(means.worst) else f", {100 * means.worst:.0f}"
    return f"{100 * means.coverage:.1f}{worst} ({means.width:.3f})"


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


def unusual_groups():
    """Thirty groups with a rate of 50%, but for three at 5%, 25% and 90%."""
    structure = jaxbn.Structure({"group": range(30), "event": ["no", "yes"]}, {"event": ["group"]})
    rates = np.array([0.05, 0.25, 0.9] + [0.5] * 27)
    return jaxbn.Network.from_tables(structure, {"group": [1 / 30] * 30, "event": np.column_stack([1 - rates, rates])})


def sparse_rows():
    """Good drivers, a fifth of all, seldom crash. They are spread over 12 kinds of car, most of which are rare."""
    structure = jaxbn.Structure({"good": range(2), "car": range(12), "crash": range(4)}, {"crash": ["good", "car"]})
    cars = 0.6 ** np.arange(12)
    crash = np.repeat([[[0.5, 0.2, 0.2, 0.1]], [[0.985, 0.005, 0.005, 0.005]]], 12, 1)
    return jaxbn.Network.from_tables(structure, {"good": [0.8, 0.2], "car": cars / cars.sum(), "crash": crash})


def single_cases(folder):
    """The worst case, from enough training sets that it is not mostly chance, and with the default draws."""
    methods = ["weighted_rows", "jeffreys"]
    header("Source", "N", "Cases", *(f"`{method}`" for method in methods))
    sources = {"30 groups": (unusual_groups(), "event", [300, 900]), "Rare cars": (sparse_rows(), "crash", [200, 1000])}
    sources |= {name: (source_of(name), target, [200, 1000]) for name, target in NETWORKS.items()}
    for name, (source, target, sizes) in sources.items():
        # Cases that know only a few variables are matched by many rows, even in a large network.
        drawn = np.array(jaxbn.sample(jax.random.key(1), source, 2 * CASES))
        is_known = np.isin(source.structure.variables, source.structure.markov_blanket(target))
        hidden = np.random.default_rng(0).random((CASES, len(is_known))) > 2 / is_known.sum()
        drawn[CASES:][hidden] = -1
        if name == "Rare cars":
            drawn[:, 1] = -1
        cases = np.unique(np.where(is_known, drawn, -1), axis=0)
        cases = cases[np.asarray(jaxbn.expected_cases(source, target, cases, max(sizes))) >= FEWEST_MATCHES - 1e-3]
        cases = np.random.default_rng(0).permutation(cases)[:30]
        options = {"replicates": 400, "checkpoint": folder / f"cases_{name}.json"}
        results = jaxbn.coverage_study(jax.random.key(0), source, target, cases, sizes, methods, **options)
        for n, lines in results[results.expected_cases >= FEWEST_MATCHES - 1e-3].groupby("n"):
            means = lines.groupby("method").agg(
                coverage=("coverage", "mean"), worst=("coverage", "min"), width=("width", "mean")
            )
            row(name, f"{n:,}", lines.case.nunique(), *means.loc[methods].apply(coverage_cell, axis=1))
        jax.clear_caches()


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
        source = source_of(name)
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


PARTS = {"counted": counted_tables, "cases": single_cases, "tuned": wrong_graphs, "nuts": laplace_beside_nuts}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for part in sys.argv[2:] or PARTS:
        PARTS[part](folder)
