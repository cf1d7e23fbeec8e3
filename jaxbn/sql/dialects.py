"""Lists the dialects that a statement can be written in, and has sqlglot write it."""

from sqlglot import ErrorLevel, exp
from sqlglot.errors import SqlglotError

from jaxbn.errors import JaxbnError, not_found, notify

PORTABLE = "duckdb"
"""Templates are in this dialect. It is also the default output, which SQLite runs as it is."""
RUN_BY_SQLITE = (PORTABLE, "sqlite")
"""A statement in these dialects must allow for SQLite."""
MATERIALIZING = ("duckdb", "sqlite", "postgres")
"""These dialects take AS MATERIALIZED, and a step that is only a list of VALUES."""
TESTED = (*MATERIALIZING, "mysql")
"""The statement has been run in these dialects. Their engines compute a stored step once, however often it is read."""
UNTESTED = ("athena", "bigquery", "databricks", "presto", "redshift", "snowflake", "spark", "trino", "tsql")
"""The statement is also written in these dialects."""
EXACT_COLLATIONS = {
    "duckdb": exp.to_identifier("binary", quoted=True),
    "sqlite": exp.to_identifier("binary", quoted=True),
    "postgres": exp.to_identifier("C", quoted=True),
    "mysql": exp.var("utf8mb4_0900_bin"),
    "tsql": exp.var("Latin1_General_100_BIN2"),
}
"""Text is compared under these collations, since a column's own may ignore case or accents."""
CHANGED_IN_QUOTES = {"databricks": ["${"], "spark": ["${"], "tsql": ["\\\n", "\\\r\n"]}
"""Even between quotes, Spark puts in a variable's value, and SQL Server joins two lines."""


def dialect_named(name: str | None) -> str:
    """The dialect that sqlglot is to write."""
    if name in UNTESTED:
        notify(f"The dialect {name!r} is untested; compare its results with predict_table's before you rely on them.")
    elif name is not None and name not in TESTED:
        raise not_found("SQL dialect", name, sorted(TESTED + UNTESTED))
    return name or PORTABLE


def written(query: exp.Select, dialect: str) -> str:
    """The text of the statement. The `query` is used up."""
    if dialect == "tsql":
        _use_unicode(query)
    try:
        text = query.sql(dialect, copy=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise JaxbnError(f"The statement cannot be written in the dialect {dialect!r}: {error}") from None
    for changed in CHANGED_IN_QUOTES.get(dialect, ()):
        if changed in text:
            raise JaxbnError(f"The dialect {dialect!r} would change {changed!r} in a name or a category; rename it.")
    return text


def _use_unicode(query: exp.Select) -> None:
    """In SQL Server's ordinary text, each letter outside the database's code page becomes a question mark."""
    for node in list(query.find_all(exp.Literal, exp.DataType)):
        if isinstance(node, exp.DataType) and node.is_type("text"):
            node.replace(exp.DataType.build("NVARCHAR(MAX)", dialect="tsql"))
        elif node.is_string and not node.name.isascii():
            node.replace(exp.National(this=node.name))
