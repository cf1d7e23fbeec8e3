"""The time and the peak memory of the largest jobs, each in a process of its own."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import jaxbn
from benchmarks.corpus import table
from benchmarks.processes import in_own_process
from benchmarks.registry import published
from benchmarks.speed.jobs import KEY, TABLE_2, alarm
from benchmarks.timing import peak_gigabytes, rounded, seconds_of
from jaxbn.tables.io.writing import table_writer


def time_and_memory(work):
    return rounded(seconds_of(work)), f"{peak_gigabytes():.2f}"


def default_fit(rows, shuffled_columns):
    """The fit merges equal rows. To keep resampled rows distinct, half of the values in some columns are shuffled."""
    X, y = table("adult")
    rng = np.random.default_rng(0)
    chosen = rng.integers(len(X), size=rows)
    X, y = X.iloc[chosen], y.iloc[chosen]
    for name in X.columns[:shuffled_columns]:
        X[name] = X[name].array[np.where(rng.random(rows) < 0.5, rng.permutation(rows), np.arange(rows))]
    return time_and_memory(lambda: jaxbn.BNClassifier(weighting="frequency").fit(X, y))


def write_rows(path, rows):
    """Simulates eight features and a class."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=min(rows, 10**6))
    numbers = {f"x{k}": np.round(rng.normal(y / 2), 2) for k in range(4)}
    categories = {f"c{k}": np.array(list("abcd"))[rng.integers(3, size=len(y)) + y] for k in range(4)}
    batch = pd.DataFrame(numbers | {"y": y} | categories)
    with table_writer(path) as write:
        for _ in range(rows // len(batch)):
            write(batch)


def command(*arguments):
    from jaxbn.cli.app import app

    return time_and_memory(lambda: app(list(map(str, arguments)), standalone_mode=False))


def simulation(draws):
    question = alarm(simulated=False), "LVFAILURE", "FALSE", TABLE_2, 1000
    return time_and_memory(lambda: jaxbn.sampling_distribution(*question, key=KEY, draws=draws, reduce=True))


@published("large-jobs", 9)
def large_jobs(quick):
    repeated, distinct, streamed, draws = [1000] * 4 if quick else [5 * 10**6, 500_000, 5 * 10**7, 10**7]
    yield "Job", "Seconds", "Peak, GB"
    if not quick:
        yield f"Default fit, {repeated:,} repeated rows", *in_own_process(default_fit, repeated, 0)
    yield f"Default fit, {distinct:,} distinct rows", *in_own_process(default_fit, distinct, 8)
    with tempfile.TemporaryDirectory() as folder:
        rows, model, scores = (Path(folder, name) for name in ("rows.parquet", "model.json", "scores.parquet"))
        write_rows(rows, streamed)
        fit = "fit", rows, "-t", "y", "--objective", "likelihood", "--frequency-weights", "-o", model
        yield f"Counting {streamed:,} Parquet rows", *in_own_process(command, *fit)
        assert jaxbn.BNClassifier.load(model).n_rows_ == streamed
        yield "Scoring them with intervals", *in_own_process(command, "predict", model, rows, "-o", scores)
    yield f"One query, {draws:,} sets, reduced", *in_own_process(simulation, draws)
