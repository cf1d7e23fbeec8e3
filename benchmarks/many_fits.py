"""Fits one new table after another in one process, with no cache on disk: the processor time, and the memory.

    python benchmarks/many_fits.py [everyday] [memory]

"everyday" fits the corpus's 14 everyday tables twice over, and then EBM if it is installed. A fit leaves some work
until it is needed, so each is also timed up to an interval for complete rows, and up to saving, which needs everything.
"memory" fits 100 simulated tables of different shapes, and asks for the intervals of rows with gaps. It needs Linux.
"""

import resource
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from common import compile_afresh, header, processor_seconds, row, table_names
from folds import typed_table

import jaxbn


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

    return np.cumsum([processor_seconds(stage) for stage in (fit, give_intervals, save)])


def everyday():
    tables = [typed_table(name) for name in table_names("everyday")]
    with tempfile.TemporaryDirectory() as folder:
        first, again = (seconds_of_stages(tables, folder) for _ in range(2))
    of_ebm = np.nan
    if find_spec("interpret"):
        from interpret.glassbox import ExplainableBoostingClassifier

        ebm = ExplainableBoostingClassifier(outer_bags=4, n_jobs=1)
        of_ebm = sum(processor_seconds(lambda table=table: ebm.fit(*table) and None) for table in tables)
    header("14 tables, up to", "Seconds", f"Over EBM's {of_ebm:.0f} s", "Seconds for a second round")
    for stage, cold, second in zip(["Fitting", "Intervals of complete rows", "Saving"], first, again, strict=True):
        row(stage, f"{cold:.0f}", f"{cold / of_ebm:.2f}", f"{second:.0f}")


def simulated_table(rng):
    rows, columns, classes, levels = rng.integers([200, 4, 2, 3], [3000, 25, 8, 20])
    categories = [f"level {number}" for number in range(levels)]
    X = pd.DataFrame(
        {f"x{k}": rng.choice(categories, rows) if k % 2 else rng.normal(size=rows) for k in range(columns)}
    )
    return X, (np.outer(X.x0, rng.normal(size=classes)) + rng.gumbel(size=(rows, classes))).argmax(1)


def memory():
    rng = np.random.default_rng(0)
    header("Tables", "Memory maps", "Peak memory, GB")
    for count in range(1, 101):
        X, y = simulated_table(rng)
        jaxbn.BNClassifier().fit(X, y).predict_table(X[:50].mask(rng.random((50, X.shape[1])) < 0.1))
        if count % 10 == 0:
            maps = Path("/proc/self/maps").read_bytes().count(b"\n")
            row(count, f"{maps:,}", f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f}")


if __name__ == "__main__":
    compile_afresh()
    for name in sys.argv[1:] or ["everyday", "memory"]:
        {"everyday": everyday, "memory": memory}[name]()
