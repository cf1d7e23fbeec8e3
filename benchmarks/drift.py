"""Measures how often `drift` raises a false alarm, and how often it finds a shift of 0.3 standard deviations.

    python benchmarks/drift.py counted plain:300:100000 weights:1000 shares:1000
    python benchmarks/drift.py counted german_credit:300 caravan:1000
    python benchmarks/drift.py default flchain:1000

After a table's name come the training rows. Its new rows are drawn from the rest without replacement, so that the two
samples are exchangeable. A line has several fits, since the runs against one fit share its training rows' luck.
"""

import argparse
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
from common import header, row, table

import jaxbn
from jaxbn.classifier.training_set import Binning, learn_columns
from jaxbn.columns.inputs import Source
from jaxbn.columns.weights import cases_of
from jaxbn.fitted.profile import Profile

SHIFT = 0.3
NEW_ROWS = 1000


def simulated(rng, rows: int, positive: float | None = None):
    """Normal and skewed numbers, one column with gaps, a rare flag, and categories with a long tail."""
    y = rng.random(rows) < (positive or 0.3)
    zipf = 1 / np.arange(1, 41) ** 1.7
    X = pd.DataFrame({f"normal{k}": rng.normal(0.4 * y) for k in range(5)})
    X["lognormal"] = rng.lognormal(0.5 * y)
    X["exponential"] = rng.exponential(1 + 0.5 * y)
    X["gappy"] = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(0.5 * y))
    X["count"] = rng.poisson(1 + y)
    X["flag"] = rng.random(rows) < 0.005
    X["category"] = np.char.add("c", rng.choice(40, rows, p=zipf / zipf.sum()).astype(str))
    return X, pd.Series(y, name="y")


def weighted(rng, rows: int):
    """A sample with too many positive rows, and the uneven sampling weights that make up for that."""
    X, y = simulated(rng, rows, positive=0.7)
    return X, y, np.where(y, 0.3 / 0.7, 0.7 / 0.3) * rng.lognormal(0, 0.5, rows)


class BinsOnly(jaxbn.BNClassifier):
    """Learns a model's bins and counts, but no tables. It has no score, and takes no time to compile."""

    def fit(self, X, y, sample_weight=None):
        weights = cases_of(np.ones(len(X)) if sample_weight is None else sample_weight, self.weighting)
        columns = learn_columns(X, weights, Binning(None, {}, set()), self.objective != "likelihood", True)
        structure = jaxbn.Structure({column.name: column.states for column in columns}, {})
        self._model = SimpleNamespace(structure=structure, columns=columns, classes=[0, 1], is_tuned=True)
        self._source = Source(list(X), True, {})
        self.cuts_ = {column.name: column.cuts for column in columns if column.cuts is not None}
        data = np.column_stack([column.encode(X[column.name], "missing") for column in columns])
        self._profile = Profile.of(self._model, data, weights, self.weighting == "sampling", ())
        return self


def shifted(rng, X, columns, deviations):
    name = columns[rng.integers(len(columns))]
    return name, X.assign(**{name: X[name] + rng.choice([-1, 1]) * SHIFT * deviations[name]})


def measure(label: str, trials, runs: int) -> None:
    """Each of the `trials` is a model, a function that draws so many new rows with weights, and a size for those."""
    alarms, score_alarms, found = [], [], []
    rng = np.random.default_rng(1)
    for model, draw, size in trials:
        numeric = [name for name, cuts in model.cuts_.items() if len(cuts) >= 4 and name != "count"]
        for _ in range(runs):
            result = model.drift(*draw(size))
            alarms.append(result.alarm.any())
            score_alarms.append(result.alarm[0])
            X, weights = draw(NEW_ROWS)
            if numeric and len(X) == NEW_ROWS:
                name, X = shifted(rng, X, numeric, X[numeric].std())
                found.append(model.drift(X, weights).set_index("column").alarm[name])
    power = f"{np.mean(found):.1%}" if found else ""
    row(
        label,
        f"{size:,}",
        len(result) - 1,
        len(alarms),
        f"{np.mean(alarms):.1%}",
        f"{np.mean(score_alarms):.1%}",
        power,
    )


def simulated_trials(rng, kind: str, rows: int, size: int, fits: int, unfitted):
    for _ in range(fits):
        model = unfitted()
        if kind == "sampling weights":
            model.set_params(weighting="sampling").fit(*weighted(rng, rows))
            yield model, lambda n: weighted(rng, n)[::2], size
        elif kind == "class shares":
            model.set_params(class_shares=[0.95, 0.05]).fit(*simulated(rng, rows, positive=0.5))
            yield model, lambda n: (simulated(rng, n, positive=0.05)[0], None), size
        else:
            yield model.fit(*simulated(rng, rows)), lambda n: (simulated(rng, n)[0], None), size


def real_trials(rng, name: str, rows: int, size: int, fits: int, unfitted):
    X, y = table(name)
    for column in X:  # Text is turned into numbers once, and not in every run.
        with suppress(ValueError):
            X[column] = pd.to_numeric(X[column])
    for _ in range(fits):
        order = rng.permutation(len(X))
        model = unfitted().fit(X.iloc[order[:rows]], y.iloc[order[:rows]])
        rest = X.iloc[order[rows:]]
        yield model, lambda n, rest=rest: (rest.iloc[rng.permutation(len(rest))[:n]], None), min(size, len(rest))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["counted", "default", "weighted_error"])
    parser.add_argument("tables", nargs="+", help="NAME:TRAINING[:NEW], where NAME may be plain, weights or shares")
    parser.add_argument("--fits", type=int, default=10)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--bins-only", action="store_true", help="Fit no tables, to afford many training sets.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    objective = {"counted": "likelihood", "default": "auto"}.get(arguments.model, arguments.model)
    kinds = {"plain": "simulated", "weights": "sampling weights", "shares": "class shares"}
    header("Table, training rows", "New rows", "Columns", "Runs", "Any false alarm", "For the score", "Shift found")
    for choice in arguments.tables:
        name, rows, size = [*choice.split(":"), NEW_ROWS][:3]
        trials = (simulated_trials if name in kinds else real_trials)(
            np.random.default_rng(arguments.seed),
            kinds.get(name, name),
            int(rows),
            int(size),
            arguments.fits,
            lambda: (BinsOnly if arguments.bins_only else jaxbn.BNClassifier)(objective=objective, draws=0),
        )
        measure(f"{kinds.get(name, name)}, {int(rows):,}", trials, arguments.runs)
