"""Wijayatunga's experiment on a stand-in: weighted-error tuning by gradient and by annealing, and MCCL.

The paper's 523 companies are not public. The stand-in is the corporate_rating table: each company's first row, the
first 15 ratios in five bins of equal frequency, and three grades.
"""

import jax
import numpy as np
import pandas as pd
from common import encoded, header, row, table, timed
from sklearn.model_selection import StratifiedKFold

import jaxbn

COSTS = jaxbn.ordinal_costs(3)
OBJECTIVE = jaxbn.WeightedError(COSTS)


def companies():
    X, y = table("corporate_rating")
    first = ~X.Symbol.duplicated()
    grade = np.select([y.str.startswith("A"), y.isin(["BBB", "BB"])], [2, 1], 0)
    return X[first].iloc[:, 5:20], pd.Series(grade, name="grade")[first]


def counted(X, y, *held_out):
    model = jaxbn.BNClassifier("naive", objective="likelihood", bins=5, draws=0).fit(X, y)
    return model.network_, encoded(model, X, y), held_out and encoded(model, *held_out)


def scores(network, data, costs=None):
    """Accuracy and cost, deciding for the most probable class, or with `costs` for the cheapest."""
    result = jaxbn.empirical_error_rate(network, "grade", data, costs=costs)
    return 1 - float(result), float((result.confusion * COSTS).sum())


def race(start, data):
    header("Method", "Training accuracy", "Training cost", "Warm seconds")
    annealed, _, seconds = timed(lambda: jaxbn.anneal(jax.random.key(0), start, "grade", data, OBJECTIVE), 1)
    goal, needed = float(annealed.losses[-1]), (annealed.losses.argmin() + 1) / len(annealed.losses)
    row("Counted", *(f"{x:.3f}" for x in scores(start, data)), "")
    row("Annealing, until its best", *(f"{x:.3f}" for x in scores(annealed.network, data)), f"{needed * seconds:.2f}")
    for steps in (50, 100, 200, 500):
        tuned, _, seconds = timed(lambda steps=steps: jaxbn.tune(start, "grade", data, OBJECTIVE, steps=steps), 2)
        found = scores(tuned.network, data)
        row(
            f"Gradient, {steps} steps" + " (reaches it)" * (found[1] <= goal + 1e-6),
            *(f"{x:.3f}" for x in found),
            f"{seconds:.2f}",
        )


def held_out(X, y):
    found = {}
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        start, data, unseen = counted(X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test])
        for name, network, costs in [
            ("Counted", start, None),
            ("Counted, cheapest class", start, COSTS),
            ("Weighted error", jaxbn.tune(start, "grade", data, OBJECTIVE).network, None),
            ("Weighted error, penalty 10", jaxbn.tune(start, "grade", data, OBJECTIVE, penalty=10).network, None),
            ("MCCL, penalty 10, cheapest class", jaxbn.tune(start, "grade", data, penalty=10).network, COSTS),
        ]:
            found.setdefault(name, []).append(scores(network, unseen, costs))
    header("Five-fold", "Held-out accuracy", "Held-out cost")
    for name, folds in found.items():
        row(name, *(f"{x:.3f}" for x in np.mean(folds, 0)))


if __name__ == "__main__":
    X, y = companies()
    race(*counted(X, y)[:2])
    held_out(X, y)
