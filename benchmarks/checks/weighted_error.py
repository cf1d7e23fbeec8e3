"""Wijayatunga's experiment on a stand-in: weighted-error tuning by gradient and by annealing, and MCCL.

The paper's 523 companies are not public. The stand-in is the corporate_rating table: each company's first row, the
first 15 ratios in five bins of equal frequency, and three grades. Every table here is a development table.
"""

import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import jaxbn
from benchmarks.corpus import table
from benchmarks.pages import markdown
from benchmarks.timing import warm_seconds

COSTS = jaxbn.ordinal_costs(3)
OBJECTIVE = jaxbn.WeightedError(COSTS)


def companies():
    X, y = table("corporate_rating")
    first = ~X.Symbol.duplicated()
    grade = np.select([y.str.startswith("A"), y.isin(["BBB", "BB"])], [2, 1], 0)
    return X[first].iloc[:, 5:20], pd.Series(grade, name="grade")[first]


def counted(X, y):
    """Counted naive Bayes with five bins, and the rows in its encoding."""
    model = jaxbn.BNClassifier("naive", objective="likelihood", bins=5, draws=0).fit(X, y)
    return model.network_, model.encode(X, y)


def scores(network, data):
    """The accuracy and the mean cost."""
    result = jaxbn.empirical_error_rate(network, "grade", data)
    return 1 - float(result), float((result.confusion * COSTS).sum())


def race(start, data):
    """The table of how long gradient steps take to reach the training cost that annealing reaches."""

    def cells(network):
        return [f"{score:.3f}" for score in scores(network, data)]

    yield "Method", "Training accuracy", "Training cost", "Seconds, without compiling", "Reaches annealing's cost"
    anneal = partial(jaxbn.anneal, jax.random.key(0), start, "grade", data, OBJECTIVE)
    annealed, seconds = anneal(), warm_seconds(anneal, 1)
    goal = float(annealed.losses[-1])
    share_until_best = (annealed.losses.argmin() + 1) / len(annealed.losses)
    yield "Counted", *cells(start), "", ""
    yield "Annealing, until its best step", *cells(annealed.network), f"{share_until_best * seconds:.2f}", ""
    for steps in (50, 100, 200, 500):
        tune = partial(jaxbn.tune, start, "grade", data, OBJECTIVE, steps=steps)
        tuned, seconds = tune(), warm_seconds(tune)
        _, cost = scores(tuned.network, data)
        reaches = "Yes" if cost <= goal + 1e-6 else "No"
        yield f"Gradient, {steps} steps", *cells(tuned.network), f"{seconds:.2f}", reaches


def held_out(name, X, y, costs, **settings):
    """The five-fold cost of each model. The first is not given the costs, so it takes the likeliest class."""
    models = [
        jaxbn.BNClassifier("naive", objective="likelihood"),
        jaxbn.BNClassifier("naive", objective="likelihood", costs=costs),
        jaxbn.BNClassifier("naive", objective="weighted_error", costs=costs),
        jaxbn.BNClassifier(objective="weighted_error", costs=costs),
        jaxbn.BNClassifier(costs=costs),
    ]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    mean_costs = []
    for model in models:
        decided = cross_val_predict(model.set_params(draws=0, **settings), X, y, cv=folds)
        mean_costs.append(f"{np.asarray(costs)[y, decided].mean():.3f}")
        jax.clear_caches()
    return name, *mean_costs


def ranked(name, order):
    """A table whose classes are numbered in the given order."""
    X, y = table(name)
    return X, y.map(order.index).astype(int)


def held_out_costs():
    yield (
        "Mean cost on held-out rows",
        "Counted naive Bayes, likeliest class",
        "Counted naive Bayes, cheapest class",
        "Naive Bayes tuned for weighted error",
        "TAN tuned for weighted error",
        "Default model, cheapest class",
    )
    yield held_out("Stand-in, five bins", *companies(), COSTS, bins=5)
    yield held_out("Stand-in", *companies(), COSTS)
    yield held_out("car, eq. 9's costs", *ranked("car", ["unacc", "acc", "good", "vgood"]), jaxbn.ordinal_costs(4))
    yield held_out("german_credit, 5:1", *ranked("german_credit", ["bad", "good"]), [[0, 5], [1, 0]])


if __name__ == "__main__":
    warnings.simplefilter("ignore", jaxbn.Notice)
    print(markdown(race(*counted(*companies()))), end="\n\n", flush=True)
    print(markdown(held_out_costs()))
