"""Checks the names that a user gives for the table, its columns and the dialect."""

from collections.abc import Collection, Mapping, Sequence

from sqlglot import exp
from sqlglot.dialects import DIALECT_MODULE_NAMES

from jaxbn.errors import JaxbnError, not_found, notify
from jaxbn.sql.states import ascii_lower
from jaxbn.sql.syntax import PORTABLE, TESTED, Sql, identifier

SOURCE = "source"
"""The statement's own name for the user's table."""


def dialect_named(name: str | None) -> str:
    """The dialect that sqlglot is to write."""
    if name is not None and name not in DIALECT_MODULE_NAMES:
        raise not_found("SQL dialect", name, sorted(DIALECT_MODULE_NAMES))
    if name is not None and name not in TESTED:
        notify(f"The dialect {name!r} is untested; compare its results with predict_table's before you rely on them.")
    return name or PORTABLE


def table_named(table: str | Sequence[str]) -> Sql:
    """The user's table, from "name", "schema.name" or "catalog.schema.name", or from a sequence of those parts."""
    parts = table.split(".") if isinstance(table, str) else table
    if not isinstance(parts, Sequence) or not 1 <= len(parts) <= 3:
        raise JaxbnError(f"Cannot read the table name {table!r}; write it like 'loans' or ('schema', 'loans').")
    named = dict(zip(("this", "db", "catalog"), map(identifier, reversed(parts)), strict=False))
    return exp.Table(**named, alias=exp.TableAlias(this=exp.to_identifier(SOURCE)))


def cell_of(name: str) -> Sql:
    """A column of the user's table. Unless it were qualified, SQLite would take a misspelt one for a string."""
    return exp.Column(this=identifier(name), table=exp.to_identifier(SOURCE))


def names_in_table(
    inputs: Sequence[str], read: Collection[str], renamed: Mapping[str, str], ignores_case: bool
) -> dict[str, str]:
    """The table's name for each of the training table's `inputs`.

    Of two names that differ only in case, an engine that `ignores_case` would silently read the first for the second.
    """
    if unknown := [name for name in renamed if name not in inputs]:
        raise not_found("column", unknown[0], inputs)
    names = {name: renamed.get(name, name) for name in inputs}
    first_by_key: dict[str, str] = {}
    for name, in_table in names.items():
        first = first_by_key.setdefault(ascii_lower(str(in_table)) if ignores_case else in_table, name)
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
