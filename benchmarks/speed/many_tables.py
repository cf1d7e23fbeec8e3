"""Fits one new table after another in one process: the time, and the memory."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbn
from benchmarks.corpus import table_names, typed_table
from benchmarks.registry import published
from benchmarks.timing import peak_gigabytes, seconds_of


def seconds_of_stages(tables, folder):
    """The time to fit all tables, and the further times to the first intervals and to the model files."""
    models = []

    def fit():
        models.extend(jaxbn.BNClassifier().fit(X, y) for X, y in tables)

    def give_intervals():
        for model, (X, _) in zip(models, tables, strict=True):
            model.predict_interval(X[model.fitted_.model.complete(model._encode(X))][:64])

    def save():
        for model in models:
            model.save(Path(folder) / "model.json")

    return np.cumsum([seconds_of(stage) for stage in (fit, give_intervals, save)])


def everyday_tables(quick):
    return [typed_table(name) for name in (["arrests"] if quick else table_names("everyday"))]


def seconds_of_ebm(tables):
    from interpret.glassbox import ExplainableBoostingClassifier

    model = ExplainableBoostingClassifier(outer_bags=4, n_jobs=1)
    return sum(seconds_of(partial(model.fit, X, y)) for X, y in tables)


@published("many-tables", 7, needs=["EBM"])
def many_tables(quick):
    """A fit leaves some work until it is needed, so each stage includes those before it."""
    tables = everyday_tables(quick)
    yield "Seconds up to", "Fitting", "Intervals", "Saving"
    with tempfile.TemporaryDirectory() as folder:
        for words in "First round", "Second round":
            yield words, *(f"{seconds:.0f}" for seconds in seconds_of_stages(tables, folder))
    yield "EBM", f"{seconds_of_ebm(tables):.0f}", "", ""


def simulated_table(rng):
    rows, columns, classes, levels = rng.integers([200, 4, 2, 3], [3000, 25, 8, 20])
    categories = [f"level {number}" for number in range(levels)]
    X = pd.DataFrame(
        {f"x{k}": rng.choice(categories, rows) if k % 2 else rng.normal(size=rows) for k in range(columns)}
    )
    return X, (np.outer(X.x0, rng.normal(size=classes)) + rng.gumbel(size=(rows, classes))).argmax(1)


@published("many-shapes", 10)
def many_shapes(quick):
    """Each simulated table has a shape of its own, and is asked for the intervals of rows with gaps."""
    rng = np.random.default_rng(0)
    reported = [1] if quick else [10, 20, 30]
    yield "Tables", "Memory maps", "Peak, GB"
    for count in range(1, max(reported) + 1):
        X, y = simulated_table(rng)
        jaxbn.BNClassifier().fit(X, y).predict_table(X[:50].mask(rng.random((50, X.shape[1])) < 0.1))
        if count in reported:
            maps = Path("/proc/self/maps").read_bytes().count(b"\n")
            yield count, f"{maps:,}", f"{peak_gigabytes():.2f}"
