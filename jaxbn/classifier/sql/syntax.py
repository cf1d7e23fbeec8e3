"""Builds the statement's syntax tree. Users' names and values enter it only as sqlglot's identifiers and literals.

Templates keep to what SQLite, DuckDB and PostgreSQL all read alike. So they have no LEAST, no regular expression, no
division of integers, and no EXP that could overflow.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import sqlglot
from sqlglot import exp

from jaxbn.classifier.sql.dialects import PORTABLE
from jaxbn.errors import JaxbnError

Sql = Any
"""A node of sqlglot's syntax tree."""

CHAIN = 32
"""The number of operands in a bracketed group, since SQLite and DuckDB refuse an expression that is 1,000 deep."""
TINY, TINY_SHIFT = 1e-200, 600
"""SQLite misreads some numbers near the smallest float. So one below `TINY` is written multiplied by 2**`TINY_SHIFT`,
and the statement scales it back."""
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
"""Matches the characters that the text of a statement cannot hold."""


def is_writable(text: str) -> bool:
    return not _UNWRITABLE.search(text)


def identifier(name: str) -> Sql:
    """A user's name for a table or a column, which is always quoted."""
    if not isinstance(name, str) or not name or not is_writable(name):
        raise JaxbnError(f"SQL cannot have the name {name!r}; give a name that is text, not empty and without NUL.")
    return exp.Identifier(this=name, quoted=True)


def literal(value: Any) -> Sql:
    """A Python value as SQL, or a node as an operand. A node that is already in a tree is copied."""
    if isinstance(value, str):
        return exp.Literal.string(value)
    if isinstance(value, float):
        return _double(float(value))
    if value is None or isinstance(value, int):
        return exp.convert(value)
    node = value if value.parent is None else value.copy()
    return exp.Paren(this=node) if isinstance(node, exp.Binary | exp.Not) else node


def _double(number: float) -> Sql:
    """The exact float. Without an exponent, DuckDB would take it for a DECIMAL."""
    if 0 < abs(number) < TINY:
        return fill(
            "(:large * POWER(CAST(5e-1 AS DOUBLE), :shift))", large=math.ldexp(number, TINY_SHIFT), shift=TINY_SHIFT
        )
    # The shortest digits may lie almost half way to the next float, where SQLite can round wrongly. Seventeen do not.
    shortest = Decimal(repr(abs(number)))
    digits = f"{shortest.normalize():e}" if shortest == Decimal(abs(number)) else f"{abs(number):.16e}"
    node = exp.Literal(this=digits, is_string=False)
    return exp.Paren(this=exp.Neg(this=node)) if number < 0 else node


@lru_cache(maxsize=256)
def _parsed(template: str) -> Sql:
    return sqlglot.parse_one(template, dialect=PORTABLE)


def fill(template: str, /, **values: Any) -> Sql:
    """Parses a fixed template, and puts the `literal` of each value in the places that are marked `:name`."""
    tree = _parsed(re.sub(r"(?<!\w):(?=[a-z])", "$", template)).copy()
    for placeholder in list(tree.find_all(exp.Placeholder)):
        placeholder.replace(literal(values[placeholder.name]))
    return tree


def field(name: str) -> Sql:
    """One of the statement's own columns."""
    return exp.column(name)


def call(function: str, *arguments: Any) -> Sql:
    """A call of one engine's function, which sqlglot leaves as it is."""
    return exp.Anonymous(this=function, expressions=[*map(literal, arguments)])


def case(branches: Iterable[tuple[Any, Any]], otherwise: Any = None) -> Sql:
    """The value of the first branch whose condition holds."""
    ifs = [exp.If(this=literal(condition).unnest(), true=literal(value)) for condition, value in branches]
    return exp.Case(ifs=ifs, default=literal(otherwise)) if ifs else literal(otherwise)


def if_unflagged(value: Any) -> Sql:
    """The value, or NULL in a flagged row. There it is not computed, since a state may lie outside a table."""
    return case([(fill("flag IS NULL"), value)])


def among(value: Sql, options: Iterable[Any]) -> Sql:
    return exp.In(this=literal(value), expressions=[literal(option) for option in options])


def total(terms: Iterable[Any]) -> Sql:
    return _joined(exp.Add, [literal(term) for term in terms] or [literal(0.0)])


def product(factors: Iterable[Any]) -> Sql:
    return _joined(exp.Mul, [literal(factor) for factor in factors])


def all_of(conditions: Iterable[Sql]) -> Sql:
    return _joined(exp.And, [literal(condition) for condition in conditions])


def any_of(conditions: Iterable[Sql]) -> Sql:
    return _joined(exp.Or, [literal(condition) for condition in conditions])


def _joined(operator: Callable[..., Sql], operands: Sequence[Sql]) -> Sql:
    if len(operands) > CHAIN:
        groups = [_joined(operator, operands[start : start + CHAIN]) for start in range(0, len(operands), CHAIN)]
        return _joined(operator, [exp.Paren(this=group) for group in groups])
    tree = operands[0]
    for operand in operands[1:]:
        tree = operator(this=tree, expression=operand)
    return tree


def at_least(keys: Sequence[Sql], values: Sequence[Any]) -> Sql:
    """The value that goes with the least key. Of equal keys, the first wins."""
    branches = []
    for position, key in enumerate(keys[:-1]):
        is_least = all_of(fill(":key <= :other", key=key, other=other) for other in keys[position + 1 :])
        branches.append((is_least, values[position]))
    return case(branches, values[-1])


def least(*values: Sql) -> Sql:
    return at_least(values, values)


def greatest(*values: Sql) -> Sql:
    return at_least([fill("-:value", value=value) for value in values], values)


def select(columns: Mapping[str, Any], source: Sql) -> Sql:
    """Selects these values, under the statement's own names for them."""
    named = []
    for name, value in columns.items():
        node = literal(value).unnest()
        has_the_name = isinstance(node, exp.Column) and not node.table and node.name == name
        named.append(node if has_the_name else exp.Alias(this=node, alias=exp.to_identifier(name)))
    return exp.Select(expressions=named).from_(source, copy=False)


def carried(*names: str) -> dict[str, Sql]:
    """The columns that a step hands on unchanged."""
    return {name: field(name) for name in names}
