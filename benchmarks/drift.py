"""Measures how often `drift` raises a false alarm, and how often it finds a shift of 0.3 standard deviations.

    python benchmarks/drift.py columns            # False alarms for the columns of every corpus table
    python benchmarks/drift.py shifts             # Shifts in every numeric column of the larger tables
    python benchmarks/drift.py fits default:german_credit:300 naive:weights:300

Every run has training rows of its own, since the runs against one fit would share its rows' luck. A real table's
training rows and new rows are drawn without replacement, so the two samples are exchangeable.
"""

import argparse
import time
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
from common import header, row, table, table_names
from scipy.optimize import brentq
from scipy.special import softmax

import jaxbn
from jaxbn.classifier.fitted.heaps import find_heaps
from jaxbn.classifier.fitted.profile import Profile, column_counts
from jaxbn.classifier.preparing import Binning, learn_columns
from jaxbn.classifier.state import FittedState
from jaxbn.tables.columns.account import Rules, account_of
from jaxbn.tables.columns.inputs import Source

SHIFT = 0.3
NEW_ROWS = 1000
FEW_TRAINING_ROWS = 100
FEW_NEW_ROWS = 30
MANY_NEW_ROWS = 20_000
MODELS = {
    "default": {},
    "counted": {"objective": "likelihood"},
    "naive": {"objective": "likelihood", "structure": "naive"},
    "margin": {"objective": "margin"},
}


class BinsOnly(jaxbn.BNClassifier):
    """Learns a model's bins and counts, but no tables. It has no score, and takes no time to compile."""

    def fit(self, X):
        is_tuned = self.objective != "likelihood"
        account = account_of(X, np.zeros(len(X), int), np.ones(len(X)), None, Rules())
        features = X.drop(columns=list(account.group_columns))
        columns = learn_columns(features, account, Binning(None, {}, set(), {}), is_tuned, True)
        structure = jaxbn.Structure({column.name: column.states for column in columns}, {})
        model = SimpleNamespace(structure=structure, columns=columns, classes=[0, 1], is_tuned=True)
        self.fitted_ = FittedState(model, Source(list(X), True, {}))
        self.cuts_ = {column.name: column.cuts for column in columns if column.cuts is not None}
        data = np.column_stack([column.encode(X[column.name], "missing") for column in columns])
        heaps = find_heaps(columns, X, account.for_columns, False)
        self.fitted_.profile = Profile(column_counts(self.fitted_.model, data, account.for_columns, False), (), heaps)
        return self


def real(name):
    """A corpus table. Its text is turned into numbers once, and not in every run."""
    X, y = table(name)
    X = X.copy()
    X.attrs = {}
    for column in X:
        with suppress(ValueError):
            X[column] = pd.to_numeric(X[column])
    return X, y


def split(rng, rows, training, new):
    """The positions of so many training rows, and of at most so many others."""
    order = rng.permutation(rows)
    return order[:training], order[training : training + new]


def columns(names, runs, objective):
    header("Table", "Rows", "Columns", "Halves", "Few training rows", "Few new rows", "All runs")
    alarms_by_table = []
    for name in names:
        X, _ = real(name)
        rng = np.random.default_rng(0)
        half = min(len(X) // 2, 5000)
        alarms = np.zeros((3, runs), bool)
        for run in range(runs):
            training, new = split(rng, len(X), half, half)
            model = BinsOnly(objective=objective).fit(X.iloc[training])
            alarms[0, run] = model.drift(X.iloc[new]).alarm.any()
            alarms[2, run] = model.drift(X.iloc[new[:FEW_NEW_ROWS]]).alarm.any()
            training, new = split(rng, len(X), min(FEW_TRAINING_ROWS, half), MANY_NEW_ROWS)
            alarms[1, run] = BinsOnly(objective=objective).fit(X.iloc[training]).drift(X.iloc[new]).alarm.any()
        row(name, f"{len(X):,}", X.shape[1], *alarms.sum(1), f"{alarms.mean():.1%}")
        alarms_by_table.append(alarms)
    alarms = np.hstack(alarms_by_table)
    row("All", "", "", *(f"{share:.1%}" for share in alarms.mean(1)), f"{alarms.mean():.1%}")


def tilted_chances(values, sign):
    """Chances for the values that move their mean by the shift, and are otherwise as even as can be.

    This is exponential tilting, the least change in the sense of Kullback and Leibler that moves the mean so far. The
    result is None if the values end too near their mean.
    """
    standard = sign * (values - values.mean()) / values.std()
    if standard.max() < 1.01 * SHIFT:
        return None
    slope = brentq(lambda slope: softmax(slope * standard) @ standard - SHIFT, 0, 1e6)
    return softmax(slope * standard)


def kind_of(values):
    if values.nunique() <= 10:
        return "few values"
    return "long tail" if values.kurt() > 10 else "skewed" if abs(values.skew()) > 1 else "other"


def shifts(names, runs, objective, training_rows):
    """A column's alarm does not depend on the other columns' values, so each run shifts them all."""
    header("Table", "Numeric columns", "Added: mean", "Added: worst", "Tilted: mean", "Tilted: worst")
    found = []
    for name in names:
        X, _ = real(name)
        numeric = [column for column in X.select_dtypes("number") if X[column].std() > 0]
        if len(X) < training_rows + NEW_ROWS or not numeric:
            continue
        rng = np.random.default_rng(0)
        values = {column: X[column].dropna().to_numpy(float) for column in numeric}
        chances = {(column, sign): tilted_chances(values[column], sign) for column in numeric for sign in (1, -1)}
        lines = []
        for run in range(runs):
            training, new = split(rng, len(X), training_rows, NEW_ROWS)
            model = BinsOnly(objective=objective).fit(X.iloc[training])
            rows = X.iloc[new]
            sign = 1 if run % 2 else -1
            added = {c: rows[c] + sign * SHIFT * values[c].std() for c in numeric if c in model.cuts_}
            tilted = {
                c: np.where(rows[c].isna(), np.nan, rng.choice(values[c], NEW_ROWS, p=chances[c, sign]))
                for c in added
                if chances[c, sign] is not None
            }
            for way, changed in {"added": added, "tilted": tilted}.items():
                alarms = model.drift(pd.DataFrame({**rows, **changed})).set_index("column").alarm
                lines += [(way, column, alarms[column]) for column in changed]
        if lines:
            power = pd.DataFrame(lines, columns=["way", "column", "found"]).pivot_table("found", "column", "way")
            worst = {way: f"{power[way].min():.0%} ({power[way].idxmin()})" for way in power}
            means = {way: f"{power[way].mean():.1%}" for way in power}
            row(name, len(power), means["added"], worst["added"], means["tilted"], worst["tilted"])
            found.append(power.assign(kind=[kind_of(X[column]) for column in power.index]))
    header("Kind of column", "Columns", "Added: mean", "Added: worst", "Tilted: mean", "Tilted: worst")
    for kind, power in pd.concat(found).groupby("kind"):
        row(kind, len(power), *(f"{power[way].agg(how):.1%}" for way in ("added", "tilted") for how in ("mean", "min")))


def simulated(rng, rows, positive):
    """Normal and skewed numbers, one column with gaps, a rare flag, and categories with a long tail."""
    y = rng.random(rows) < positive
    zipf = 1 / np.arange(1, 41) ** 1.7
    X = pd.DataFrame({f"normal{k}": rng.normal(0.4 * y) for k in range(5)})
    X["lognormal"] = rng.lognormal(0.5 * y)
    X["exponential"] = rng.exponential(1 + 0.5 * y)
    X["gappy"] = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(0.5 * y))
    X["count"] = rng.poisson(1 + y)
    X["flag"] = rng.random(rows) < 0.005
    X["category"] = np.char.add("c", rng.choice(40, rows, p=zipf / zipf.sum()).astype(str))
    return X, pd.Series(y, name="y")


def weighted(rng, rows):
    """A sample with too many positive rows, and the uneven sampling weights that make up for that."""
    X, y = simulated(rng, rows, positive=0.7)
    return X, y, np.where(y, 0.3 / 0.7, 0.7 / 0.3) * rng.lognormal(0, 0.5, rows)


def fitted_and_new(rng, model, name, rows, runs):
    """For each run, fits the model to so many rows, and yields new rows from the same source with their weights."""
    X, y = (None, None) if name in ("simulated", "weights", "shares") else real(name)
    for _ in range(runs):
        if name == "simulated":
            model.fit(*simulated(rng, rows, positive=0.3))
            yield simulated(rng, 5 * MANY_NEW_ROWS, positive=0.3)[0], None
        elif name == "weights":
            model.set_params(weighting="sampling").fit(*weighted(rng, rows))
            new, _, weights = weighted(rng, MANY_NEW_ROWS)
            yield new, weights
        elif name == "shares":
            model.set_params(class_shares=[0.95, 0.05]).fit(*simulated(rng, rows, positive=0.5))
            yield simulated(rng, MANY_NEW_ROWS, positive=0.05)[0], None
        else:
            training, new = split(rng, len(X), rows, MANY_NEW_ROWS)
            model.fit(X.iloc[training], y.iloc[training])
            yield X.iloc[new], None


def fits(choices, runs):
    header("Model", "Table", "Training rows", "New rows", "Runs", "Any alarm", "For the score", "Seconds")
    for choice in choices:
        kind, name, rows = choice.split(":")
        model = jaxbn.BNClassifier(**MODELS[kind], draws=0)
        start = time.process_time()
        alarms = []
        for new, weights in fitted_and_new(np.random.default_rng(0), model, name, int(rows), runs):
            alarm = model.drift(new, weights).alarm
            alarms.append((alarm.any(), alarm[0]))
        seconds = round(time.process_time() - start)
        row(kind, name, f"{int(rows):,}", f"{len(new):,}", runs, *np.sum(alarms, 0), seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["columns", "shifts", "fits"])
    parser.add_argument("tables", nargs="*", help="For fits, MODEL:TABLE:ROWS; also simulated, weights and shares")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--bins", choices=["default", "counted"], default="default", help="Whose bins to use")
    parser.add_argument("--training-rows", type=int, default=1000, help="For shifts")
    arguments = parser.parse_args()
    tables = arguments.tables or [*table_names("tables"), *table_names("practice")]
    objective = MODELS[arguments.bins].get("objective", "auto")
    if arguments.study == "columns":
        columns(tables, arguments.runs, objective)
    elif arguments.study == "shifts":
        shifts(tables, arguments.runs, objective, arguments.training_rows)
    else:
        fits(arguments.tables, arguments.runs)
