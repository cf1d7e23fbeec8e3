"""Compares `to_sql` with `predict_table` on the corpus, in SQLite and DuckDB, and times the statement.

    python benchmarks/sql_scoring.py [--models FOLDER] [--rows 200] [table ...]

The rows are a sample of each table, and copies of its complete rows in which every numeric column runs through its
cuts, the floats beside them, and its special codes. Times are CPU times, with DuckDB on one thread.
"""

import argparse
import sqlite3
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from common import header, row, table, table_names

import jaxbn

TIMED_ROWS = 4096
"""DuckDB's time to plan would hide its time on a few rows, so it is timed on so many more."""


def rows_to_score(model, X, count):
    """The sample, and the rows at the edges of the bins."""
    columns = model._model.columns
    cases = model._values(X)[[column.name for column in columns]].reset_index(drop=True)
    edges = {}
    for column in columns:
        if column.cuts is not None:
            cases[column.name] = column.numbers(cases[column.name])
            cuts = np.array(column.cuts)
            edges[column.name] = [*cuts, *np.nextafter(cuts, np.inf), *np.nextafter(cuts, -np.inf), *column.codes]
    complete = cases[model._model.complete(model._encode(cases))]
    at_edges = complete.sample(max(map(len, edges.values()), default=0), replace=True, random_state=0)
    for name, values in edges.items():
        at_edges[name] = np.resize(values, len(at_edges)) if values else at_edges[name]
    cases = pd.concat([cases.sample(min(count, len(cases)), random_state=0), at_edges], ignore_index=True)
    cases.attrs = {}
    return cases


def in_sqlite(sql, cases):
    database = sqlite3.connect(":memory:")
    cases.to_sql("t", database, index=False)
    start = time.process_time()
    return pd.read_sql(sql, database), time.process_time() - start


def in_duckdb(sql, cases):
    database = duckdb.connect(config={"threads": 1})
    database.from_df(cases).create("t")
    start = time.process_time()
    return database.execute(sql).df(), time.process_time() - start


def largest_difference(result, expected, complete):
    """Exactly the rows with gaps must be flagged, and the others must get the same prediction."""
    assert (result.flag.isna() == complete).all(), result.flag[complete].dropna()
    assert (result.prediction[complete] == expected.prediction[complete]).all()
    numbers = expected.columns[1:]
    return np.abs(result[numbers].to_numpy(float) - expected[numbers].to_numpy())[complete].max()


def speeds(sql, cases, sqlite_seconds, duckdb_seconds):
    """SQLite's rows per second, DuckDB's seconds for the sample, and its rows per second after that."""
    more = cases.sample(len(cases) + TIMED_ROWS, replace=True, random_state=0)
    further_seconds = max(in_duckdb(sql, more)[1] - duckdb_seconds, 1e-3)
    return f"{len(cases) / sqlite_seconds:,.0f}", f"{duckdb_seconds:.1f}", f"{TIMED_ROWS / further_seconds:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*table_names("tables"), *table_names("practice")])
    parser.add_argument("--models", type=Path, help="A folder of default models, <table>.json, to use and not fit.")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--no-interval", action="store_true")
    parser.add_argument("--speed", action="store_true", help="Also time the statement.")
    arguments = parser.parse_args()
    level = None if arguments.no_interval else 0.95
    timings = ["SQLite, rows per second", "DuckDB, seconds", "DuckDB, further rows per second"] * arguments.speed
    header("Table", "Rows", "Flagged", "kB", "Difference in SQLite", "Difference in DuckDB", *timings)
    for name in arguments.tables:
        X, y = table(name)
        if y.nunique() != 2:
            continue
        saved = arguments.models and arguments.models / f"{name}.json"
        model = jaxbn.BNClassifier.load(saved) if saved else jaxbn.BNClassifier().fit(X, y)
        cases = rows_to_score(model, X, arguments.rows)
        complete = model._model.complete(model._encode(cases))
        expected = model.predict_table(cases[complete], level).reindex(cases.index)
        sql = model.to_sql("t", level)
        results, seconds = zip(in_sqlite(sql, cases), in_duckdb(sql, cases), strict=True)
        differences = [f"{largest_difference(result, expected, complete):.1e}" for result in results]
        timed = speeds(sql, cases, *seconds) if arguments.speed else ()
        row(name, len(cases), (~complete).sum(), f"{len(sql.encode()) / 1000:,.0f}", *differences, *timed)


if __name__ == "__main__":
    main()
