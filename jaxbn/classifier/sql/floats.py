"""Tells in SQL whether a cell holds a float, and reads a single-precision one as the number that it stands for."""

from collections.abc import Iterable

import numpy as np
from sqlglot import exp

from jaxbn.classifier.sql.dialects import RUN_BY_SQLITE
from jaxbn.classifier.sql.syntax import Sql, all_of, among, call, fill, literal

_SINGLE = {"duckdb": "FLOAT", "postgres": "real", "spark": "float", "trino": "real"}
"""Each engine's name for single precision. SQLite and BigQuery have no such type."""
_FLOATS = {
    **dict.fromkeys(RUN_BY_SQLITE, ("real", "FLOAT", "DOUBLE")),
    "postgres": ("real", "double precision", "numeric"),
    "mysql": ("DOUBLE", "DECIMAL"),
    "spark": ("float", "double"),
    "trino": ("real", "double"),
    "bigquery": ("FLOAT64", "NUMERIC", "BIGNUMERIC"),
}
"""Each engine's names for the types of floats and decimals, apart from those that go on to give their digits."""


def _type_of(cell: Sql, dialect: str) -> Sql:
    if dialect == "postgres":
        return fill("CAST(PG_TYPEOF(:cell) AS TEXT)", cell=cell)
    if dialect == "mysql":
        return call("JSON_TYPE", call("JSON_EXTRACT", call("JSON_ARRAY", cell), "$[0]"))
    return call("TYPEOF", cell)


def is_float(cell: Sql, dialect: str) -> Sql:
    """Whether the cell is a float or a decimal, so that its text is the engine's spelling and not the user's."""
    kind = _type_of(cell, dialect)
    return fill(":named OR LOWER(:kind) LIKE 'decimal%'", named=among(kind, _FLOATS[dialect]), kind=kind)


def a_third(cell: Sql) -> Sql:
    """A third, in the cell's precision. MySQL names both precisions alike, but shows 6 digits of a stored FLOAT."""
    return fill("COALESCE(CAST(1 / 3e0 AS REAL), :cell)", cell=cell)


def is_single(cell: Sql, third: Sql, dialect: str) -> Sql | None:
    """Whether the cell has single precision, or None if none can have. MySQL needs `a_third` from an earlier step."""
    if dialect == "mysql":
        is_short = fill("LENGTH(CAST(:third AS TEXT)) < 10", third=third)
        return all_of([among(_type_of(cell, dialect), ["DOUBLE"]), is_short])
    return among(_type_of(cell, dialect), [_SINGLE[dialect]]) if dialect in _SINGLE else None


def restored(single: Sql, numbers: Iterable[float]) -> Sql:
    """The first of the `numbers` that rounds to this single-precision value, or else the value itself.

    Comparing the result with those numbers is then the same as comparing in single precision.
    """
    meant: dict[float, float] = {}
    with np.errstate(over="ignore"):
        for number in numbers:
            meant.setdefault(float(np.float32(number)), float(number))
    changed = {rounded: number for rounded, number in meant.items() if rounded != number and np.isfinite(rounded)}
    ifs = [exp.If(this=literal(rounded), true=literal(number)) for rounded, number in changed.items()]
    return exp.Case(this=single.copy(), ifs=ifs, default=single.copy()) if ifs else single
