"""Lists the dialects that a statement can be written in, and has sqlglot write it."""

from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from jaxbn.errors import JaxbnError, not_found, notify

PORTABLE = "duckdb"
"""Templates are in this dialect. It is also the default output, which SQLite runs as it is."""
RUN_BY_SQLITE = (PORTABLE, "sqlite")
"""A statement in these dialects must allow for SQLite."""
MATERIALIZING = (*RUN_BY_SQLITE, "postgres")
"""These dialects take AS MATERIALIZED, and a step that is only a list of VALUES."""
DISTRIBUTED = ("bigquery", "spark", "trino")
"""These engines share the rows among machines, and compute a step anew each time that it is read.

So their statements read each step once, and never number, sort, filter or join the rows.
"""
DIALECTS = (*MATERIALIZING, "mysql", *DISTRIBUTED)
"""A dialect is offered only if the tests can be run on its engine."""
WITHDRAWN = ("athena", "databricks", "presto", "redshift", "snowflake", "tsql")
"""Earlier versions wrote these dialects."""
EXACT_COLLATIONS = {
    "duckdb": exp.to_identifier("binary", quoted=True),
    "sqlite": exp.to_identifier("binary", quoted=True),
    "postgres": exp.to_identifier("C", quoted=True),
    "mysql": exp.var("utf8mb4_0900_bin"),
}
"""Text is compared under these collations, since a column's own may ignore case or accents."""
LONGEST = {"bigquery": 1_024_000, "trino": 1_000_000}
"""These engines refuse a statement of more characters. Trino's limit is its setting `query.max-length`."""
SMALLER = "leave out the interval, with level=None or --no-interval, or fit with fewer draws"
"""This is the remedy for a statement that is too large."""


def dialect_named(name: str | None) -> str:
    """The dialect that sqlglot is to write."""
    if name in WITHDRAWN:
        raise JaxbnError(
            f"The SQL dialect {name!r} is no longer offered, since it was never run on its engine; "
            f"score the table with predict_table or `jaxbn predict`, or choose one of {', '.join(sorted(DIALECTS))}."
        )
    if name is not None and name not in DIALECTS:
        raise not_found("SQL dialect", name, sorted(DIALECTS))
    return name or PORTABLE


def written(query: exp.Select, dialect: str) -> str:
    """The text of the statement. The `query` is used up."""
    try:
        text = query.sql(dialect, copy=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise JaxbnError(f"The statement cannot be written in the dialect {dialect!r}: {error}") from None
    if dialect == "spark" and "${" in text:  # Spark puts in a variable's value, even between quotes.
        raise JaxbnError("The dialect 'spark' would change '${' in a name or a category; rename it.")
    if dialect in LONGEST and len(text) > LONGEST[dialect]:
        notify(
            f"The statement has {len(text):,} characters, and the usual limit in the dialect {dialect!r} is "
            f"{LONGEST[dialect]:,}; {SMALLER}."
        )
    return text
