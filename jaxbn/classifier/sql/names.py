"""Checks the names that a user gives for the table and its columns."""

from collections.abc import Collection, Mapping, Sequence

from sqlglot import exp

from jaxbn.classifier.sql.dialects import RUN_BY_SQLITE
from jaxbn.classifier.sql.spellings import ascii_lower
from jaxbn.classifier.sql.syntax import Sql, identifier
from jaxbn.errors import JaxbnError, not_found

SOURCE = "source"
"""The statement's own name for the user's table."""
ROW_IDS = ("rowid", "oid", "_rowid_")
"""If a table has no column of one of these names, SQLite reads the row's number for it. DuckDB does for the first."""
POSTGRES_NAME_BYTES = 63
"""The number of bytes that PostgreSQL keeps of a name."""


def table_named(table: str | Sequence[str]) -> Sql:
    """The user's table, from "name", "schema.name" or "catalog.schema.name", or from a sequence of those parts."""
    parts = table.split(".") if isinstance(table, str) else table
    if not isinstance(parts, Sequence) or not 1 <= len(parts) <= 3:
        raise JaxbnError(f"Cannot read the table name {table!r}; write it like 'loans' or ('schema', 'loans').")
    named = dict(zip(("this", "db", "catalog"), map(identifier, reversed(parts)), strict=False))
    return exp.Table(**named, alias=exp.TableAlias(this=exp.to_identifier(SOURCE)))


def cell_of(name: str) -> Sql:
    """A column of the user's table. It is qualified, or SQLite would take a misspelt name for a string."""
    return exp.Column(this=identifier(name), table=exp.to_identifier(SOURCE))


def requiring(source: Sql, columns: Collection[str], dialect: str) -> Sql:
    """The user's table, written so that a missing column with one of the names in `ROW_IDS` is an error."""
    if dialect in RUN_BY_SQLITE and (ids := [name for name in columns if ascii_lower(name) in ROW_IDS]):
        nulls = exp.Select(expressions=[exp.Alias(this=exp.null(), alias=identifier(name)) for name in ids])
        # USING takes only real columns. The join matches no row, and so changes none.
        source.append("joins", exp.Join(this=nulls.subquery("ids"), side="LEFT", using=[*map(identifier, ids)]))
    return source


def _as_compared(name: str, dialect: str) -> str | bytes:
    """The form in which an engine compares names."""
    if dialect == "postgres":
        return name.encode(errors="replace")[:POSTGRES_NAME_BYTES]
    return ascii_lower(name) if dialect in RUN_BY_SQLITE else name.lower()


def names_in_table(
    inputs: Sequence[str], read: Collection[str], renamed: Mapping[str, str], dialect: str
) -> dict[str, str]:
    """The table's name for each of the training table's `inputs`.

    Of two names that it cannot tell apart, an engine would silently read the first for the second.
    """
    if unknown := [name for name in renamed if name not in inputs]:
        raise not_found("column", unknown[0], inputs)
    names = {name: renamed.get(name, name) for name in inputs}
    first_by_key: dict[str | bytes, str] = {}
    for name, in_table in names.items():
        first = first_by_key.setdefault(_as_compared(str(in_table), dialect), name)
        if first != name and name in read:
            raise JaxbnError(
                f"SQL cannot tell the columns {names[first]!r} and {in_table!r} apart; rename one in the table, and "
                "give its new name with columns= or --column."
            )
    return names


def check_kept(kept: Sequence[str], outputs: Collection[str]) -> None:
    taken = {ascii_lower(name) for name in outputs}
    for name in kept:
        if ascii_lower(str(name)) in taken:
            raise JaxbnError(f"The output already has a column {name!r}; rename the one to keep.")
        taken.add(ascii_lower(str(name)))
