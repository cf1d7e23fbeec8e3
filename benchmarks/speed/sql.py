"""Compares `to_sql` with `predict_table`, and times the whole statement, with its planning.

Each engine scores a sample of a table's rows. It also scores copies of complete rows in which every numeric column
runs through its cuts, the floats beside them, and its special codes. The first 100 rows are scored again with every
column as text.
"""

import io

import numpy as np
import pandas as pd

import jaxbn
from benchmarks.corpus import table
from benchmarks.registry import published
from benchmarks.timing import rounded, timed
from tests.support.sql_engines import started

TABLES = ["titanic", "german_credit", "adult", "alzheimers"]
ENGINES = {"sqlite": "SQLite", "duckdb": "DuckDB"}
TARGET = 1e-5
"""No probability or end of an interval may differ from Python's by more than this."""
KEY = "row key"


def as_read(model, X):
    """The model's columns, with numbers in those that it bins."""
    columns = model.fitted_.model.columns
    cases = model.fitted_.respelt(model.fitted_.aligned(X))[[column.name for column in columns]].reset_index(drop=True)
    for column in columns:
        if column.cuts is not None:
            cases[column.name] = column.numbers(cases[column.name])
    cases.attrs = {}
    return cases


def is_complete(model, cases):
    return model.fitted_.model.complete(model._encode(cases))


def at_the_edges(model, cases):
    """Complete rows, whose numbers are the cuts, the floats beside them, and the special codes."""
    edges = {}
    for column in model.fitted_.model.columns:
        if column.cuts or column.codes:
            cuts = np.array(column.cuts)
            edges[column.name] = [*cuts, *np.nextafter(cuts, np.inf), *np.nextafter(cuts, -np.inf), *column.codes]
    count = max(map(len, edges.values()), default=0)
    rows = cases[is_complete(model, cases)].sample(count, replace=True, random_state=0)
    for name, values in edges.items():
        rows[name] = np.resize(values, count)
    return rows


def as_text(cases):
    """The rows as SQLite's shell imports them from a CSV file: all text, and empty for a gap."""
    return pd.read_csv(io.StringIO(cases.to_csv(index=False)), dtype=str, keep_default_na=False)


def python_results(model, cases, level):
    """Python's results for the complete rows, and NaN for the others."""
    return model.predict_table(cases[is_complete(model, cases)], level).reindex(cases.index)


def largest_difference(result, expected):
    """Exactly the rows with gaps must be flagged, and the others must get the same prediction."""
    result = result.sort_values(KEY, ignore_index=True)
    complete = expected.prediction.notna()
    assert (result.flag.isna() == complete).all(), result.flag[complete].dropna()
    assert (result.prediction[complete] == expected.prediction[complete]).all()
    numbers = expected.columns[1:]
    difference = np.abs(result[numbers].to_numpy(float) - expected[numbers].to_numpy())[complete].max()
    assert difference < TARGET, difference
    return difference


def compared(engine, model, X, sampled, level=0.95):
    """The largest difference from Python, the statement's kilobytes, and the rows that it scores in a second."""
    cases = as_read(model, X)
    sample = cases.sample(sampled, replace=sampled > len(cases), random_state=0)
    rows = pd.concat([sample, at_the_edges(model, cases)], ignore_index=True)
    expected = python_results(model, rows, level)
    sql = model.to_sql("t", level, keep=KEY, dialect=engine.dialect)

    from_text = engine(sql, as_text(rows[:100]).assign(**{KEY: rows.index[:100]}))
    engine.load(rows.assign(**{KEY: rows.index}), "t")
    result, seconds = timed(lambda: engine.run(sql))
    difference = max(largest_difference(result, expected), largest_difference(from_text, expected[:100]))
    return difference, len(sql.encode()) / 1000, len(rows) / seconds


@published("sql", 3, needs=["DuckDB"])
def sql_scoring(quick):
    yield "Table", "Largest difference", "Size, kB", *(f"{engine}, rows/s" for engine in ENGINES.values())
    for name in TABLES[: 1 if quick else None]:
        X, y = table(name)
        training = np.random.default_rng(0).random(len(y)) < 0.7
        model = jaxbn.BNClassifier().fit(X[training], y[training])
        results = []
        for engine_name in ENGINES:
            with started(engine_name) as engine:
                results.append(compared(engine, model, X, 100 if quick else 1000))
        differences, sizes, speeds = zip(*results, strict=True)
        yield name, f"{max(differences):.1e}", f"{max(sizes):,.0f}", *map(rounded, speeds)
