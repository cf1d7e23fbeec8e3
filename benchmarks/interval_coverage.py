"""Coverage and width of the default 95% interval, over 200 training sets for each figure."""

from dataclasses import replace

import jax
import numpy as np
from common import header, network, row, table

import jaxbn
from jaxbn.classifier.training import counted
from jaxbn.classifier.training_set import TrainingSet
from jaxbn.columns.column import Column
from jaxbn.intervals.weighted_rows import DEFAULT_DRAWS
from jaxbn.learning.counts import DEFAULT_PRIOR

SETS, CASES = 200, 500
USUAL_TARGETS = {"alarm": "LVFAILURE", "insurance": "Accident", "child": "Disease", "hepar2": "PBC"}


def intervals(structure, data, seed, queries):
    """The estimator's own intervals for each (target, cases), from encoded training rows."""
    fitted = counted(
        TrainingSet(structure, "", np.zeros(0), (), np.asarray(data), None, {}, {}), DEFAULT_PRIOR, DEFAULT_DRAWS, seed
    )
    for target, cases in queries:
        columns = tuple(Column(name, states) for name, states in structure.states.items() if name != target)
        model = replace(fitted, target=target, classes=np.array(structure.states[target], object), columns=columns)
        yield model.interval(cases, 0.95, "auto", None, None)[1:]


def summary(ends, truth, chosen):
    """Coverage with its standard error over training sets, and mean width."""
    lower, upper = np.array(ends).swapaxes(0, 1)[..., chosen]
    covered = ((lower <= truth[chosen]) & (truth[chosen] <= upper)).mean(1)
    return f"{100 * covered.mean():.1f} ± {100 * covered.std() / np.sqrt(SETS):.1f}", f"{(upper - lower).mean():.3f}"


def middling(truth):
    return (truth >= 0.01) & (truth <= 0.99)


def on_network(name):
    net = network(name)
    structure = net.structure
    by_children = sorted(structure.variables, key=lambda v: -len(structure.children[v]))
    targets = list(dict.fromkeys([USUAL_TARGETS[name], *by_children]))[:3]
    pool = np.asarray(jaxbn.sample(jax.random.key(2), net, 100_000))
    queries = [(t, pool[middling(np.asarray(jaxbn.predict_proba(net, t, pool))).any(1)][:CASES]) for t in targets]
    ends = {
        n: [
            list(intervals(structure, jaxbn.sample(jax.random.key(1000 * n + k), net, n), k, queries))
            for k in range(SETS)
        ]
        for n in (200, 2000)
    }
    for k, (target, cases) in enumerate(queries):
        truth = np.asarray(jaxbn.predict_proba(net, target, cases))
        figures = [cell for n in ends for cell in summary([e[k] for e in ends[n]], truth, middling(truth))]
        row(name, target, len(structure.children[target]), *figures)


def on_table(name, graph):
    """Bins and graph are the whole table's. The truth is the limit of refits on its resamples."""
    X, y = table(name)
    model = jaxbn.BNClassifier(graph, objective="likelihood", draws=0).fit(X, y)
    structure, data, rng = model.network_.structure, model.encode(X, y), np.random.default_rng(0)
    cases = data[rng.permutation(len(data))[:CASES]]
    with jax.enable_x64(True):
        counts = jaxbn.count(structure, data)
        truth, smoothed = (
            np.asarray(jaxbn.predict_proba(jaxbn.estimate(counts, prior), model.target_, cases))
            for prior in (0, DEFAULT_PRIOR)
        )
    samples = (data[rng.integers(len(data), size=2000)] for _ in range(SETS))
    ends = [next(intervals(structure, rows, k, [(model.target_, cases)])) for k, rows in enumerate(samples)]
    every = ~np.isnan(truth)
    others = summary(ends, truth, middling(truth))[0], summary(ends, smoothed, every)[0]
    row(name, graph, *summary(ends, truth, every), *others)


if __name__ == "__main__":
    header("Table", "Graph", "Coverage, %", "Width", "Within [.01, .99], %", "Of the smoothed fit, %")
    for name in ("taiwan_default", "adult", "kr_vs_kp", "house_votes_84"):
        for graph in ("naive", "tan"):
            on_table(name, graph)
    header("Network", "Target", "Children", "Coverage at N = 200, %", "Width", "Coverage at N = 2,000, %", "Width")
    for name in USUAL_TARGETS:
        on_network(name)
