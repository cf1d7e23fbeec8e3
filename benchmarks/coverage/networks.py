"""The audit of the functions that take a network: intervals, tests and the bounds on approximate distributions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from scipy import stats

import jaxbn
from benchmarks.corpus import network
from benchmarks.registry import published
from tests.support.exact_distribution import CASE, CHAIN, every_estimate, holds, true_distances

KEY = jax.random.key(0)
REPLICATES = 1000
METHODS = ["weighted_rows", "jeffreys", "parametric_bootstrap", "delta"]
BINARY = [0, 1]
TRIAL = jaxbn.Structure(
    {"severity": [0, 1, 2], "treated": BINARY, "recovered": BINARY},
    {"treated": ["severity"], "recovered": ["severity", "treated"]},
)


def trial(recovery):
    """The sicker patients are treated more often. `recovery` has the chances by severity, untreated and treated."""
    tables = {"severity": [0.5, 0.3, 0.2], "treated": [[0.75, 0.25], [0.5, 0.5], [0.25, 0.75]]}
    chances = np.array(recovery)
    return jaxbn.Network.from_tables(TRIAL, tables | {"recovered": np.stack([1 - chances, chances], -1)})


WORKS = trial([[0.7, 0.8], [0.45, 0.65], [0.2, 0.5]])
DOES_NOTHING = trial([[0.7, 0.7], [0.45, 0.45], [0.2, 0.2]])


def causal_effect(network):
    nothing_known = np.full((1, 3), -1)
    untreated, treated = (
        jaxbn.predict_proba(jaxbn.intervene(network, {"treated": value}), "recovered", nothing_known)[0, 1]
        for value in BINARY
    )
    return treated - untreated


def log_odds_ratios(network):
    return jnp.diff(logit(network.table("recovered")[..., 1]))[:, 0]


STATEMENTS = {
    "A causal effect": (WORKS, causal_effect, False),
    "An odds ratio": (WORKS, lambda network: log_odds_ratios(network)[1], False),
    "An interaction": (WORKS, lambda network: log_odds_ratios(network)[2] - log_odds_ratios(network)[0], False),
    "Six chances together": (WORKS, lambda network: network.table("recovered")[..., 1], True),
    "A test of no effect": (DOES_NOTHING, causal_effect, False),
}
"""Each has its source, its function, and whether its intervals are simultaneous."""


def share(outcome, quick):
    """The share of the replicates in which a function of a key is true, in percent."""
    outcomes = jax.jit(partial(jax.lax.map, outcome))(jax.random.split(KEY, 20 if quick else REPLICATES))
    return f"{100 * float(outcomes.mean()):.1f}"


def is_covered(key, statement, n, method):
    """A value is covered just when its test does not reject it, so both are read from the p-value."""
    source, function, simultaneous = STATEMENTS[statement]
    for_rows, for_draws = jax.random.split(key)
    rows = jaxbn.sample(for_rows, source, n)
    options = {"method": method, "simultaneous": simultaneous, "draws": 400}
    found = jaxbn.function_interval(for_draws, TRIAL, rows, function, **options)
    return (found.p_value(function(source)) >= 0.05).all()


@published("functions", 9)
def functions(quick):
    methods = METHODS[-1:] if quick else METHODS
    yield "Statement", *(f"`{method}`" for method in methods)
    for name in list(STATEMENTS)[: 1 if quick else None]:
        cells = []
        for method in methods:
            by_size = (share(partial(is_covered, statement=name, n=n, method=method), quick) for n in (150, 1000))
            cells.append("/".join(by_size))
        yield name, *cells
        jax.clear_caches()


def rare_event(chance):
    graph = jaxbn.Structure({"x": BINARY, "y": BINARY}, {"y": ["x"]})
    return jaxbn.Network.from_tables(graph, {"x": [0.9, 0.1], "y": [[0.5, 0.5], [1 - chance, chance]]})


def threshold_designs():
    """Each has the source, the graph that is fitted, the target, its state, the case and N."""
    fig1 = jaxbn.example_network("fig1")
    case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
    names = [f"f{number}" for number in range(5)]
    states = dict.fromkeys(["y", *names], BINARY)
    tables = {"y": [0.5, 0.5], "f0": [[0.55, 0.45], [0.45, 0.55]]}
    tables |= {name: [[0.95, 0.05], [0.05, 0.95]] for name in names[1:]}
    parents = {"f0": ["y"]} | {name: ["f0"] for name in names[1:]}
    copies = jaxbn.Network.from_tables(jaxbn.Structure(states, parents), tables)
    naive = jaxbn.naive_bayes(states, "y")
    return {
        "Chance 1%, 30 rows": (rare_event(0.01), None, "y", 1, {"x": 1}, 30),
        "Chance 5%, 100 rows": (rare_event(0.05), None, "y", 1, {"x": 1}, 100),
        "Chance 90%, 300 rows": (rare_event(0.9), None, "y", 1, {"x": 1}, 300),
        "fig1, 500 rows": (fig1, None, "Payment", "c", case, 500),
        "Wrong graph, likely class": (copies, naive, "y", 1, dict.fromkeys(names, 1), 500),
        "Wrong graph, other class": (copies, naive, "y", 0, dict.fromkeys(names, 1), 500),
    }


def is_rejected(key, source, graph, question, n, threshold, with_rows):
    for_rows, for_draws = jax.random.split(key)
    rows = jaxbn.sample(for_rows, source, n)
    fitted = jaxbn.estimate(jaxbn.count(graph, rows))
    given = {"data": rows} if with_rows else {"n": n}
    return jaxbn.threshold_test(for_draws, fitted, *question, threshold=threshold, draws=1000, **given).p_value < 0.05


@published("thresholds", 7)
def threshold_sizes(quick):
    """The threshold is what the graph gives with unlimited rows, so every rejection at 5% is a false one."""
    yield "Design", "Given `n`", "Given `data`"
    for name, (source, graph, target, state, case, n) in list(threshold_designs().items())[: 1 if quick else None]:
        limit = source
        if graph is not None:
            limit = jaxbn.estimate(jaxbn.count(graph, jaxbn.sample(KEY, source, 2_000_000)), 0)
        graph = limit.structure
        threshold = float(
            jaxbn.predict_proba(limit, target, jaxbn.encode(graph, case))[0, graph.states[target].index(state)]
        )
        rejects = partial(
            is_rejected, source=source, graph=graph, question=(target, state, case), n=n, threshold=threshold
        )
        yield name, *(share(partial(rejects, with_rows=with_rows), quick) for with_rows in (False, True))
        jax.clear_caches()


def binomial(quick):
    """Jeffreys' interval for one proportion, beside its exact coverage, as in Brown, Cai and DasGupta (2001)."""
    yield "p", "N", "Exact, %", "`jeffreys`, %"
    coin = jaxbn.Structure({"toss": BINARY}, {})
    for p in (0.5, 0.2, 0.02):
        source = jaxbn.Network.from_tables(coin, {"toss": [p, 1 - p]})
        study = jaxbn.coverage_study(
            KEY, source, "toss", {}, [17, 40, 100], "jeffreys", 100 if quick else 10_000, draws=40
        )
        for line in study[study.state == 0].itertuples():
            heads = np.arange(line.n + 1)
            lower, upper = stats.beta(heads + 0.5, line.n - heads + 0.5).interval(0.95)
            exact = stats.binom.pmf(heads, line.n, p) @ ((lower <= p) & (p <= upper))
            yield p, line.n, f"{100 * exact:.1f}", f"{100 * line.coverage:.1f} ± {100 * line.coverage_error:.1f}"


def error_bounds(quick):
    """How often all of a result's 95% bounds hold. The truth comes from every training set of a small chain."""
    replicates = 20 if quick else 2000
    yield "Method", "Training rows", "True gap", "True shift", "All bounds hold, %"
    for n in [5] if quick else [5, 14]:
        exact = every_estimate(n)
        for number, method in enumerate(["enumeration", "p_matrix", "convolution"][: 1 if quick else None]):
            for_result, for_bounds = jax.random.split(jax.random.fold_in(jax.random.key(n), number))
            result = jaxbn.sampling_distribution(CHAIN, "y", "y1", CASE, n, method, for_result)
            distances = true_distances(result, *exact)
            keys = jax.random.split(for_bounds, replicates)
            bounds = jax.lax.map(lambda key, result=result: result.error_bound(key, 0.95, 2000), keys)
            held = np.all(list(holds(bounds, distances).values()), 0).mean()
            yield method, n, f"{distances['gap']:.3f}", f"{distances['shift']:.4f}", f"{100 * held:.1f}"


@published("error-bounds", 2)
def worst_error_bound(quick):
    _, *rows = error_bounds(quick)
    yield ["Least coverage"]
    yield [min((row[-1] for row in rows), key=float)]


@published("sandwich", 6)
def sandwich(quick):
    """Naive Bayes is the wrong graph for both sources. Both methods tune it from counts, with a penalty of 1."""
    methods = ["sandwich", "refits"]
    yield "Source", "Objective", "`sandwich`", "Width", "`refits`", "Width"
    for name, target in [("fig1", "Payment"), ("asia", "bronc")][: 1 if quick else None]:
        for objective in ["mccl", "blend"][: 1 if quick else None]:
            estimator = jaxbn.study_estimator(objective, start="counted", penalty=1)
            options = {"structure": "naive", "estimator": estimator, "truth": "limit"}
            study = jaxbn.coverage_study(KEY, network(name), target, 30, 2000, methods, 4 if quick else 200, **options)
            cells = []
            for method in methods:
                lines = study[study.method == method]
                coverage = 100 * lines.coverage
                cells += [f"{coverage.mean():.1f} ({coverage.min():.1f})", f"{lines.width.mean():.3f}"]
            yield name, f"`{objective}`", *cells
            jax.clear_caches()


AUDITED = [functions, threshold_sizes, binomial, error_bounds, sandwich]
"""The parts that the audit prints with --networks."""
