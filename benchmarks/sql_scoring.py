"""Compares `to_sql` with `predict_table` on the corpus's two-class tables, and times the statement.

    python benchmarks/sql_scoring.py [--models FOLDER] [--rows 300] [--no-interval] [table ...]

DuckDB scores every row of a table, and SQLite a sample. Both also score copies of complete rows in which every numeric
column runs through its cuts, the floats beside them, and its special codes. The sample is scored again with every
column as text. Times are processor times, and include reading and planning the statement. DuckDB has one thread.
"""

import argparse
import io
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import duckdb
import jax
import numpy as np
import pandas as pd
from common import header, row, table, table_names

import jaxbn

TARGET = 1e-5
"""No probability or end of an interval may differ from Python's by more than this."""


def as_read(model, X):
    """The model's columns, with numbers in those that it bins."""
    columns = model._model.columns
    cases = model._values(X)[[column.name for column in columns]].reset_index(drop=True)
    for column in columns:
        if column.cuts is not None:
            cases[column.name] = column.numbers(cases[column.name])
    cases.attrs = {}
    return cases


def is_complete(model, cases):
    return model._model.complete(model._encode(cases))


def at_the_edges(model, cases):
    """Complete rows, whose numbers are the cuts, the floats beside them, and the special codes."""
    edges = {}
    for column in model._model.columns:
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


def in_sqlite(sql, cases):
    with closing(sqlite3.connect(":memory:")) as database:
        cases.to_sql("t", database, index=False)
        start = time.process_time()
        return pd.read_sql(sql, database), time.process_time() - start


def in_duckdb(sql, cases):
    with duckdb.connect(config={"threads": 1}) as database:
        database.from_df(cases).create("t")
        start = time.process_time()
        return database.execute(sql).df(), time.process_time() - start


def python_results(model, cases, level):
    """Python's results for the complete rows, and NaN for the others."""
    return model.predict_table(cases[is_complete(model, cases)], level).reindex(cases.index)


def largest_difference(result, expected):
    """Exactly the rows with gaps must be flagged, and the others must get the same prediction."""
    expected = expected.reset_index(drop=True)
    complete = expected.prediction.notna()
    assert (result.flag.isna() == complete).all(), result.flag[complete].dropna()
    assert (result.prediction[complete] == expected.prediction[complete]).all()
    numbers = expected.columns[1:]
    difference = np.abs(result[numbers].to_numpy(float) - expected[numbers].to_numpy())[complete].max()
    assert difference < TARGET, difference
    return difference


def compared(model, X, sampled, level):
    """The cells of one table's line."""
    cases = as_read(model, X)
    everything = pd.concat([cases, at_the_edges(model, cases)], ignore_index=True)
    expected = python_results(model, everything, level)
    sample = cases.sample(min(sampled, len(cases)), random_state=0).index
    with_edges = sample.append(everything.index[len(cases) :])
    sql = model.to_sql("t", level)

    by_duckdb, duckdb_seconds = in_duckdb(sql, everything)
    by_sqlite, sqlite_seconds = in_sqlite(sql, everything.loc[with_edges])
    differences = [largest_difference(by_duckdb, expected), largest_difference(by_sqlite, expected.loc[with_edges])]
    for engine in (in_duckdb, in_sqlite):
        from_text, _ = engine(sql, as_text(cases.loc[sample]))
        differences.append(largest_difference(from_text, expected.loc[sample]))
    return (
        cases.shape[1],
        f"{len(cases):,}",
        f"{by_duckdb.flag[: len(cases)].notna().mean():.1%}",
        f"{max(differences):.1e}",
        f"{len(sql.encode()) / 1000:,.0f}",
        f"{len(with_edges) / sqlite_seconds:,.0f}",
        f"{len(everything) / duckdb_seconds:,.0f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=[*table_names("tables"), *table_names("practice")])
    parser.add_argument("--models", type=Path, help="A folder of default models, <table>.json, to use and not fit.")
    parser.add_argument("--rows", type=int, default=300, help="The size of SQLite's sample.")
    parser.add_argument("--no-interval", action="store_true")
    arguments = parser.parse_args()
    speeds = ["Rows per second, SQLite", "Rows per second, DuckDB"]
    header("Table", "Columns", "Rows", "Flagged", "Largest difference", "Size, kB", *speeds)
    for name in arguments.tables:
        X, y = table(name)
        if y.nunique() != 2:
            continue
        if arguments.models:
            model = jaxbn.BNClassifier.load(arguments.models / f"{name}.json")
        else:
            training = np.random.default_rng(0).random(len(y)) < 0.7
            model = jaxbn.BNClassifier().fit(X[training], y[training])
            jax.clear_caches()
        row(name, *compared(model, X, arguments.rows, None if arguments.no_interval else 0.95))


if __name__ == "__main__":
    main()
