"""Compares the interval methods, on counted tables and on tuned models whose graph is wrong."""

import jax
import numpy as np
import pandas as pd

import jaxbn
from benchmarks.corpus import counted, network, table
from benchmarks.registry import published

KEY = jax.random.key(0)
NETWORKS = {"fig1": "Payment", "alarm": "LVFAILURE", "insurance": "Accident", "child": "Disease", "hepar2": "PBC"}
"""Each network with its target."""
TABLES = ["german_credit", "kr_vs_kp", "house_votes_84"]
METHODS = [
    "weighted_rows",
    "dirichlet",
    "dirichlet_hdi",
    "uniform",
    "perks",
    "delta",
    "delta_beta",
    "parametric_bootstrap",
    "unsmoothed_bootstrap",
]
SIZES = [50, 200, 1000, 10_000]
CASES = 100
REPLICATES = 100
DRAWS = 200
FEWEST_MATCHES = 10
"""A case is judged by itself if at least this many training rows are expected to match it."""


def study(name, methods, replicates):
    """Rows are simulated from a network. A table is resampled, and fitted with naive Bayes."""
    options = {"draws": DRAWS}
    if name in NETWORKS:
        source, target = network(name), NETWORKS[name]
    else:
        X, y = table(name)
        model = counted("naive").fit(X, y)
        source, target = model.network_.structure, model.target_
        options["table"] = model.encode(X, y)
    results = jaxbn.coverage_study(KEY, source, target, CASES, SIZES, methods, replicates, **options)
    jax.clear_caches()
    return results.assign(source=name)


def mean_over_sources(lines, measure):
    return lines.groupby("source")[measure].mean().mean()


@published("methods", 20)
def methods(quick):
    if quick:
        results = study("fig1", ["delta"], 4)
    else:
        results = pd.concat(study(name, METHODS, REPLICATES) for name in [*NETWORKS, *TABLES])
    yield "Method", "Coverage", "Worst source", "Worst case", "Score, N=50", "Score, N=1,000", "Milliseconds"
    for method, lines in results.groupby("method", sort=False):
        by_source = 100 * lines.groupby("source").coverage.mean()
        worst_case = 100 * lines.coverage[lines.expected_cases >= FEWEST_MATCHES].min()
        coverages = f"{by_source.mean():.1f}", f"{by_source.min():.1f}", f"{worst_case:.0f}"
        scores = (f"{mean_over_sources(lines[lines.n == n], 'interval_score'):.3f}" for n in (50, 1000))
        yield f"`{method}`", *coverages, *scores, f"{1000 * mean_over_sources(lines, 'seconds'):.1f}"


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


def well_matched_cases(source, target, n, unknown=()):
    """Up to 30 cases that enough of `n` rows should match. In a large network, those know few variables."""
    variables = source.structure.variables
    drawn = np.array(jaxbn.sample(jax.random.key(1), source, 2 * CASES))
    is_known = np.isin(variables, source.structure.markov_blanket(target))
    hidden = np.random.default_rng(0).random((CASES, len(is_known))) > 2 / is_known.sum()
    drawn[CASES:][hidden] = -1
    cases = np.unique(np.where(is_known & ~np.isin(variables, unknown), drawn, -1), axis=0)
    cases = cases[np.asarray(jaxbn.expected_cases(source, target, cases, n)) >= FEWEST_MATCHES - 1e-3]
    return np.random.default_rng(0).permutation(cases)[:30]


@published("worst-cases", 27)
def worst_cases(quick):
    """The worst case, from enough training sets that it is not mostly chance, and with the default draws."""
    compared = ["weighted_rows", "jeffreys"]
    sources = {"Rare cars": (sparse_rows(), "crash", [200, 1000])}
    if not quick:
        sources["30 groups"] = unusual_groups(), "event", [300, 900]
        sources |= {name: (network(name), target, [200, 1000]) for name, target in NETWORKS.items()}
    worst = []
    for name, (source, target, sizes) in sources.items():
        cases = well_matched_cases(source, target, max(sizes), unknown=["car"] if name == "Rare cars" else [])
        results = jaxbn.coverage_study(KEY, source, target, cases, sizes, compared, 4 if quick else 400)
        worst.append(results[results.expected_cases >= FEWEST_MATCHES - 1e-3].groupby("method").coverage.min())
        jax.clear_caches()
    yield "Method", *sources
    for method in compared:
        yield f"`{method}`", *(f"{100 * of_source[method]:.0f}" for of_source in worst)


@published("wrong-graphs", 2)
def wrong_graphs(quick):
    """Counted and tuned models on graphs that are not the source's, against both truths."""
    from_counts = jaxbn.interval_method("refits", estimator=jaxbn.study_estimator("mccl", start="counted"))
    studies = [
        ("fig1", "naive", "Counted", "weighted_rows", REPLICATES),
        ("fig1", "naive", "Default", "laplace", REPLICATES),
        ("fig1", "naive", "Tuned from counts", {"refits": from_counts}, REPLICATES // 2),
        ("fig1", "tan", "Counted", "weighted_rows", REPLICATES),
        ("hepar2", "naive", "Counted", "weighted_rows", REPLICATES),
        ("hepar2", "naive", "Default", "laplace", REPLICATES),
    ]
    yield "Source", "Graph", "Model", "Real probability", "Estimator's limit"
    for name, graph, model, method, replicates in studies[: 1 if quick else None]:
        design = KEY, network(name), NETWORKS[name], CASES, 1000, method, 4 if quick else replicates
        by_truth = (jaxbn.coverage_study(*design, structure=graph, truth=t, draws=DRAWS) for t in ("network", "limit"))
        yield name, graph, model, *(f"{100 * results.coverage.mean():.1f}" for results in by_truth)
        jax.clear_caches()
