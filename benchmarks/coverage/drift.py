"""How often `drift` raises a false alarm, and how often it finds a shift of 0.3 standard deviations.

Every run has training rows of its own, since the runs against one fit would share its rows' luck. A real table's
training rows and new rows are drawn without replacement, so the two samples are exchangeable.
"""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

import jaxbn
from benchmarks.corpus import table, table_names
from benchmarks.registry import published
from jaxbn.classifier.fitted.heaps import find_heaps
from jaxbn.classifier.fitted.profile import Profile, column_counts
from jaxbn.classifier.preparing import Binning, learn_columns
from jaxbn.classifier.state import FittedState
from jaxbn.tables.columns.account import Rules, account_of
from jaxbn.tables.columns.inputs import Source

RUNS = 20
SHIFT = 0.3
NEW_ROWS = 1000
FEW_TRAINING_ROWS = 100
FEW_NEW_ROWS = 30
MANY_NEW_ROWS = 20_000
MODELS = {
    "default": {},
    "counted": {"objective": "likelihood"},
    "naive": {"objective": "likelihood", "structure": "naive"},
}
WHOLE_FITS = [
    ("default", "german_credit", 200, 8),
    ("counted", "german_credit", 200, 20),
    ("counted", "caravan", 300, 20),
    ("counted", "letter", 500, 20),
    ("naive", "simulated", 300, 20),
    ("default", "weights", 300, 8),
    ("naive", "weights", 300, 30),
    ("default", "shares", 1000, 8),
    ("naive", "shares", 300, 30),
]
"""Each has a model, a source, the training rows and the runs. The rows are so few that the models overfit."""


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


def table_names_for(quick):
    return ["wells"] if quick else [*table_names("tables"), *table_names("practice")]


def column_alarms(name, runs):
    """For each run, whether there is an alarm with equal halves, with few training rows and with few new rows."""
    X, _ = real(name)
    rng = np.random.default_rng(0)
    half = min(len(X) // 2, 5000)
    for _ in range(runs):
        training, new = split(rng, len(X), half, half)
        model = BinsOnly().fit(X.iloc[training])
        few, many = split(rng, len(X), min(FEW_TRAINING_ROWS, half), MANY_NEW_ROWS)
        results = (
            model.drift(X.iloc[new]),
            BinsOnly().fit(X.iloc[few]).drift(X.iloc[many]),
            model.drift(X.iloc[new[:FEW_NEW_ROWS]]),
        )
        yield [result.alarm.any() for result in results]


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


def model_alarms(kind, name, rows, runs):
    model = jaxbn.BNClassifier(**MODELS[kind], draws=0)
    for new, weights in fitted_and_new(np.random.default_rng(0), model, name, rows, runs):
        yield model.drift(new, weights).alarm.any()


@published("drift-alarms", 8)
def false_alarms(quick):
    of_columns = [run for name in table_names_for(quick) for run in column_alarms(name, 1 if quick else RUNS)]
    fits = [("naive", "weights", 300, 1)] if quick else WHOLE_FITS
    of_models = [alarm for fit in fits for alarm in model_alarms(*fit)]
    yield "Equal halves", "Few training rows", "Few new rows", "Overfitted models"
    yield [f"{100 * share:.1f}" for share in (*np.mean(of_columns, 0), np.mean(of_models))]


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


KINDS = ["Nearly symmetric", "Skewed", "Few values", "Long tail"]


def kind_of(values):
    if values.nunique() <= 10:
        return "Few values"
    if values.kurt() > 10:
        return "Long tail"
    return "Skewed" if abs(values.skew()) > 1 else "Nearly symmetric"


def shift_alarms(name, runs):
    """A column's alarm does not depend on the other columns' values, so each run shifts them all."""
    X, _ = real(name)
    if len(X) < 2 * NEW_ROWS:
        return
    rng = np.random.default_rng(0)
    values = {c: X[c].dropna().to_numpy(float) for c in X.select_dtypes("number") if X[c].std() > 0}
    kinds = {column: kind_of(X[column]) for column in values}
    chances = {(column, sign): tilted_chances(values[column], sign) for column in values for sign in (1, -1)}
    for run in range(runs if values else 0):
        training, new = split(rng, len(X), NEW_ROWS, NEW_ROWS)
        model = BinsOnly().fit(X.iloc[training])
        rows = X.iloc[new]
        sign = 1 if run % 2 else -1
        added = {c: rows[c] + sign * SHIFT * values[c].std() for c in values if c in model.cuts_}
        tilted = {
            c: np.where(rows[c].isna(), np.nan, rng.choice(values[c], NEW_ROWS, p=chances[c, sign]))
            for c in added
            if chances[c, sign] is not None
        }
        for way, changed in {"Constant added": added, "Tilted": tilted}.items():
            alarms = model.drift(pd.DataFrame({**rows, **changed})).set_index("column").alarm
            yield from ((way, kinds[column], name, column, alarms[column]) for column in changed)


@published("drift-power", 2)
def power(quick):
    lines = [line for name in table_names_for(quick) for line in shift_alarms(name, 1 if quick else RUNS)]
    alarms = pd.DataFrame(lines, columns=["way", "kind", "table", "column", "found"])
    by_column = alarms.groupby(["way", "kind", "table", "column"]).found.mean()
    by_kind = by_column.groupby(["way", "kind"]).mean().unstack().reindex(columns=KINDS)
    yield "Shift", *KINDS
    for way, shares in by_kind.iterrows():
        yield way, *(f"{100 * share:.0f}" for share in shares)
