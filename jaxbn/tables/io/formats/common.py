"""This module has what the network formats share: limits, lists of numbers, and parsing by a grammar."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import MAX_STATES, Structure
from jaxbn.errors import JaxbnError, TooLargeError, plural

MAX_PARENTS = 30
"""A node has at most this many parents. Each is an axis of its table, and NumPy limits the number of axes."""
MAX_NESTING = 64
"""Brackets or XML elements nest at most this deep, which is ample for a table with `MAX_PARENTS` parents."""
ROUNDING = 1e-5
"""A program that writes 1 minus the rest of a row can give zero as a negative number, down to minus this."""
NAME = r"[A-Za-z][A-Za-z0-9_]*"
"""Matches an identifier that every program accepts: an ASCII letter, then letters, digits and underscores."""


def structure_of(states: Mapping[str, Sequence[str]], parents: Mapping[str, Sequence[str]]) -> Structure:
    """Builds a structure from a file's nodes, checking the limits before any table is made."""
    for what, lists, most in (("states", states, MAX_STATES), ("parents", parents, MAX_PARENTS)):
        for name, items in lists.items():
            if len(items) > most:
                raise TooLargeError(f"Node {name!r} has {len(items):,} {what}, and the limit is {most:,}.")
    return Structure(states, parents)


def add(by_node: dict[str, Any], name: str, value: Any, what: str) -> None:
    """Records a node's declaration or table, which `what` names, and refuses a second one."""
    if name in by_node:
        raise JaxbnError(f"Node {name!r} has a second {what}; keep one.")
    by_node[name] = value


def not_chance(name: str, kind: str) -> JaxbnError:
    """Returns the error for a decision, utility or other node that a discrete Bayesian network cannot hold."""
    return JaxbnError(f"Node {name!r} is of the kind {kind!r}; only discrete chance nodes can be read, so remove it.")


def numbers(text: str, name: str, expected: int) -> Float[np.ndarray, "expected"]:
    """Reads numbers that are separated by white space, for the table of the node `name`."""
    try:
        values = np.array(text.split(), float)
    except ValueError as error:
        raise JaxbnError(f"The table of {name!r} has a malformed number ({str(error)[:80]}).") from None
    if len(values) != expected:
        raise JaxbnError(f"The table of {name!r} has {plural(len(values), 'number')}, but needs {expected:,}.")
    return without_rounding_errors(values)


def without_rounding_errors(values: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """Replaces the negative numbers within `ROUNDING` of zero by zero."""
    return np.where((values < 0) & (values > -ROUNDING), 0, values)


def rows_of(network: Network, name: str) -> Iterator[list[str]]:
    """Returns the table's rows as text, with each number in the fewest digits that read back the same."""
    table = np.asarray(network.table(name))
    return iter(table.reshape(-1, table.shape[-1]).astype(str).tolist())


@cache
def _parser(grammar: str) -> Any:
    from lark import Lark

    return Lark(grammar, parser="lalr")


def blocks(grammar: str, text: str, kind: str) -> list[Any]:
    """Parses a text by a Lark grammar, and returns its top-level blocks. `kind` names the format in an error."""
    from lark import UnexpectedInput

    text = re.sub(r"\r\n?", "\n", text)  # The grammars know only Unix line endings.
    try:
        return list(_parser(grammar).parse(text).children)
    except UnexpectedInput as error:
        line = text.split("\n")[error.line - 1].strip()
        # This matches a declaration with two words where its name should be.
        spaced = re.match(r'(variable|node)\s+[^\s"{]+\s+[^\s{]', line)
        cause = "has a space in a name" if spaced else f"is not valid {kind}, or the file ends early"
        raise JaxbnError(f"Line {error.line} {cause}: {line[:60]!r}.") from None


def interval_names(ends: list[str]) -> list[str]:
    """Names the states that lie between each of these numbers and the next."""
    return [f"{low} - {high}" for low, high in itertools.pairwise(ends)]
