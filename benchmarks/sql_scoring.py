"""Compares `to_sql` with `predict_table` on the corpus's two-class tables, and times the statement.

    python benchmarks/sql_scoring.py [--engines A,B] [--models FOLDER] [--rows 300] [--no-interval] [table ...]

Each engine scores a sample of a table's rows. It also scores copies of complete rows in which every numeric column
runs through its cuts, the floats beside them, and its special codes. The first 100 rows are scored again with every
column as text. sql_dialects.py says what the engines need.

Times are processor times, with those of any server. Planning is the time of EXPLAIN, after one earlier statement has
warmed the engine. The speed is of the whole statement, including its planning. DuckDB has one thread.
"""

import argparse
import io
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import psutil
from common import header, row, table, table_names

import jaxbn
from tests.support.sql_engines import started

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


def processor_time():
    """The seconds that this process and the servers that it started have used."""
    seconds = 0
    for process in psutil.Process(), *psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def timed(engine, sql):
    start = processor_time()
    return engine.run(sql), max(processor_time() - start, 0.01)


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


def compared(engine, model, X, sampled, level):
    """The cells of one line."""
    cases = as_read(model, X)
    sample = cases.sample(sampled, replace=sampled > len(cases), random_state=0)
    rows = pd.concat([sample, at_the_edges(model, cases)], ignore_index=True)
    expected = python_results(model, rows, level)
    sql = model.to_sql("t", level, keep=KEY, dialect=engine.dialect)

    from_text = engine(sql, as_text(rows[:100]).assign(**{KEY: rows.index[:100]}))
    engine.load(rows.assign(**{KEY: rows.index}), "t")
    planning = "" if engine.name == "bigquery" else f"{timed(engine, f'EXPLAIN {sql}')[1]:.1f}"
    result, seconds = timed(engine, sql)
    difference = max(largest_difference(result, expected), largest_difference(from_text, expected[:100]))
    size, speed = f"{len(sql.encode()) / 1000:,.0f}", f"{len(rows) / seconds:,.0f}"
    return cases.shape[1], f"{len(rows):,}", f"{difference:.1e}", size, planning, speed


def default_model(name, X, y, folder):
    if folder:
        return jaxbn.BNClassifier.load(folder / f"{name}.json")
    training = np.random.default_rng(0).random(len(y)) < (1 if name == "breast_cancer" else 0.7)
    model = jaxbn.BNClassifier().fit(X[training], y[training])
    jax.clear_caches()
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=[*table_names("tables"), *table_names("practice")])
    parser.add_argument("--engines", default="sqlite,duckdb")
    parser.add_argument("--models", type=Path, help="A folder of default models, <table>.json, to use and not fit.")
    parser.add_argument("--rows", type=int, default=300, help="The size of the sample.")
    parser.add_argument("--no-interval", action="store_true")
    arguments = parser.parse_args()
    level = None if arguments.no_interval else 0.95
    tables = {name: table(name) for name in arguments.tables}
    models = {name: default_model(name, X, y, arguments.models) for name, (X, y) in tables.items() if y.nunique() == 2}
    header("Engine", "Table", "Columns", "Rows", "Largest difference", "Size, kB", "Planning, s", "Rows per second")
    for engine_name in arguments.engines.split(","):
        with started(engine_name) as engine:
            for name, model in models.items():
                row(engine_name, name, *compared(engine, model, tables[name][0], arguments.rows, level))


if __name__ == "__main__":
    main()
