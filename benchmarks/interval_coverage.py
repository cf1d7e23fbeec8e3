"""Coverage and width of a counted model's 95% interval, over 200 training sets for each figure.

The interval's range of priors was chosen on these same networks and tables.
"""

from dataclasses import replace

import jax
import numpy as np
from common import header, network, row, table

import jaxbn
from jaxbn.columns.column import Column
from jaxbn.fitted.counted import CountedModel
from jaxbn.intervals.weighted_rows import DEFAULT_DRAWS
from jaxbn.learning.counts import DEFAULT_PRIOR

SETS = 200
CASES = 500
USUAL_TARGETS = {"alarm": "LVFAILURE", "insurance": "Accident", "child": "Disease", "hepar2": "PBC"}


def about(structure, target):
    """The classes and columns of a model that predicts this variable."""
    columns = tuple(Column(name, states) for name, states in structure.states.items() if name != target)
    return {"classes": np.array(structure.states[target], object), "columns": columns}


def intervals(structure, data, seed, queries):
    """The estimator's own intervals for each (target, cases), from encoded training rows."""
    empty = CountedModel.empty(
        structure, queries[0][0], DEFAULT_PRIOR, DEFAULT_DRAWS, seed=seed, **about(structure, queries[0][0])
    )
    fitted = empty.fitted(np.asarray(data), None)
    for target, cases in queries:
        model = replace(fitted, target=target, **about(structure, target))
        yield model.interval(cases, 0.95, "auto", None, None)[1:]


def summary(ends, truth, chosen):
    """Coverage with its standard error over training sets, and mean width."""
    lower, upper = np.array(ends).swapaxes(0, 1)[..., chosen]
    covered = ((lower <= truth[chosen]) & (truth[chosen] <= upper)).mean(1)
    return f"{100 * covered.mean():.1f} ± {100 * covered.std() / np.sqrt(SETS):.1f}", f"{(upper - lower).mean():.3f}"


def middling(truth):
    return (truth >= 0.01) & (truth <= 0.99)


def on_network(name):
    """Judges the usual target, and the two other variables with the most children."""
    net = network(name)
    structure = net.structure
    by_children = sorted(structure.variables, key=lambda variable: -len(structure.children[variable]))
    targets = list(dict.fromkeys([USUAL_TARGETS[name], *by_children]))[:3]
    pool = np.asarray(jaxbn.sample(jax.random.key(2), net, 100_000))
    queries = []
    for target in targets:
        has_middling_class = middling(np.asarray(jaxbn.predict_proba(net, target, pool))).any(1)
        queries.append((target, pool[has_middling_class][:CASES]))

    def ends_of_set(n, seed):
        training_rows = jaxbn.sample(jax.random.key(1000 * n + seed), net, n)
        return list(intervals(structure, training_rows, seed, queries))

    ends_by_size = [[ends_of_set(n, seed) for seed in range(SETS)] for n in (200, 2000)]
    for position, (target, cases) in enumerate(queries):
        truth = np.asarray(jaxbn.predict_proba(net, target, cases))
        cells = []
        for sets in ends_by_size:
            cells += summary([ends[position] for ends in sets], truth, middling(truth))
        row(name, target, len(structure.children[target]), *cells)


def on_table(name, graph):
    """Resamples a table, keeping the bins and graph of the whole table. The truth is its unsmoothed fit."""
    X, y = table(name)
    model = jaxbn.BNClassifier(graph, objective="likelihood", draws=0).fit(X, y)
    structure = model.network_.structure
    data = model.encode(X, y)
    rng = np.random.default_rng(0)
    cases = data[rng.permutation(len(data))[:CASES]]
    with jax.enable_x64(True):
        counts = jaxbn.count(structure, data)
        truth, smoothed = (
            np.asarray(jaxbn.predict_proba(jaxbn.estimate(counts, prior), model.target_, cases))
            for prior in (0, DEFAULT_PRIOR)
        )
    samples = (data[rng.integers(len(data), size=2000)] for _ in range(SETS))
    ends = [next(intervals(structure, rows, seed, [(model.target_, cases)])) for seed, rows in enumerate(samples)]
    defined = ~np.isnan(truth)
    coverage_of_smoothed, _ = summary(ends, smoothed, defined)
    row(name, graph, *summary(ends, truth, defined), *summary(ends, truth, middling(truth)), coverage_of_smoothed)


if __name__ == "__main__":
    header(
        "Development table",
        "Graph",
        "Coverage, %",
        "Width",
        "Coverage of middling truths, %",
        "Width for middling truths",
        "Coverage of the smoothed fit, %",
    )
    for name in ("taiwan_default", "adult", "kr_vs_kp", "house_votes_84"):
        for graph in ("naive", "tan"):
            on_table(name, graph)
    header(
        "Network",
        "Target",
        "Children of the target",
        "Coverage at N = 200, %",
        "Width at N = 200",
        "Coverage at N = 2,000, %",
        "Width at N = 2,000",
    )
    for name in USUAL_TARGETS:
        on_network(name)
