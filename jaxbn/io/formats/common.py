"""What the formats share: limits, lists of numbers, and the step from a file's nodes to a network."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from jaxbn.errors import JaxbnError, TooLargeError, plural
from jaxbn.model.network import Network
from jaxbn.model.structure import MAX_STATES, Structure

MAX_PARENTS = 30
MAX_NESTING = 64
ROUNDING = 1e-5
"""A program that writes 1 minus the rest of a row can give zero as a negative number, down to minus this."""
NAME = r"[A-Za-z][A-Za-z0-9_]*"


def structure_of(states: Mapping[str, Sequence[str]], parents: Mapping[str, Sequence[str]]) -> Structure:
    """Within the limits, which are checked before any table is made."""
    for what, sizes, most in (("states", states, MAX_STATES), ("parents", parents, MAX_PARENTS)):
        for name, items in sizes.items():
            if len(items) > most:
                raise TooLargeError(f"Node {name!r} has {len(items):,} {what}, and the limit is {most:,}.")
    return Structure(states, parents)


def add(found: dict[str, Any], name: str, value: Any, what: str) -> None:
    if name in found:
        raise JaxbnError(f"Node {name!r} has a second {what}; keep one.")
    found[name] = value


def not_chance(name: str, kind: str) -> JaxbnError:
    return JaxbnError(f"Node {name!r} is of the kind {kind!r}; only discrete chance nodes can be read, so remove it.")


def numbers(text: str, name: str, expected: int) -> np.ndarray:
    try:
        values = np.array(text.split(), float)
    except ValueError as error:
        raise JaxbnError(f"The table of {name!r} has a malformed number ({str(error)[:80]}).") from None
    if len(values) != expected:
        raise JaxbnError(f"The table of {name!r} has {plural(len(values), 'number')}, but needs {expected:,}.")
    return np.where((values < 0) & (values > -ROUNDING), 0, values)


def rows_of(network: Network, name: str) -> Iterator[list[str]]:
    """The table's rows, each number in the fewest digits that give it back."""
    table = np.asarray(network.table(name))
    return iter(table.reshape(-1, table.shape[-1]).astype(str).tolist())


@cache
def _parser(grammar: str) -> Any:
    from lark import Lark

    return Lark(grammar, parser="lalr")


def blocks(grammar: str, text: str, kind: str) -> list[Any]:
    """The top-level parts of a text."""
    from lark import UnexpectedInput

    text = re.sub(r"\r\n?", "\n", text)
    try:
        return list(_parser(grammar).parse(text).children)
    except UnexpectedInput as error:
        line = text.split("\n")[error.line - 1].strip()
        spaced = re.match(r'(variable|node)\s+[^\s"{]+\s+[^\s{]', line)
        cause = "has a space in a name" if spaced else f"is not valid {kind}, or the file ends early"
        raise JaxbnError(f"Line {error.line} {cause}: {line[:60]!r}.") from None
