"""This module handles the Bayesian Interchange Format, as the bnlearn repository, JavaBayes and aGrUM write it."""

import itertools
import re
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError, listing, not_found
from jaxbn.tables.io.formats.common import NAME, blocks, rows_of, structure_of, without_rounding_errors

COMMENT = "// {}"
_KEYWORDS = "network|variable|probability|property|table|default|type|discrete"
"""Other programs' parsers reserve these words."""
PLAIN = rf"(?!({_KEYWORDS})$){NAME}", rf"(?!({_KEYWORDS})$){NAME}|0|[1-9]\d{{0,8}}"
"""A variable's name is an identifier but no keyword. A state's may also be a whole number of up to nine digits."""

_GRAMMAR = r"""
start: (network | variable | probability)*
network: "network" _name* "{" _PROPERTY* "}"
variable: "variable" _name "{" _PROPERTY* "type" "discrete" "[" COUNT "]" "{" names "}" ";" _PROPERTY* "}"
probability: "probability" "(" _name "|"? names ")" "{" (row | table | default | FUNCTION | _PROPERTY)* "}"
row: LABELS NUMBERS ";"
table: "table" NUMBERS ";"
default: "default" NUMBERS ";"
names: (_name ","?)*
_name: WORD | QUOTED

WORD: /([^\s,;(){}|"\/]|\/(?![\/*]))+/
LABELS: /\(("(\\.|[^"\\])*"|[^()"])*\)/
QUOTED: /"(\\.|[^"\\])*"/
COUNT: /[0-9]{1,9}/
NUMBERS: /[-+.0-9]([-+.0-9eE,\s]++|\/\/[^\n]*+|\/\*[\s\S]*?\*\/)*+/
FUNCTION.2: /property\s+function\s[^;]*;/
_PROPERTY: /property\s("[^"]*"|[^;"])*;/
%ignore /\s+/
%ignore /\/\/[^\n]*/
%ignore /\/\*[\s\S]*?\*\//
"""
"""This is BIF's grammar, for Lark.

Large files are almost nothing but rows, so for speed a row's bracketed LABELS are one token, and its NUMBERS with any
comments among them are another. A WORD runs up to white space, punctuation or a comment. A FUNCTION is a property that
gives a table as a formula, such as noisy-max. Other properties and both kinds of comment are ignored.
"""
_LABEL = re.compile(r'"(?:\\.|[^"\\])*"|(?:[^\s,;(){}|"/]|/(?![/*]))+')
"""Matches one state in a row's labels, as the grammar's QUOTED or WORD does."""
_COMMENT = re.compile(r"//[^\n]*|/\*[\s\S]*?\*/")
"""Matches a comment of either kind, `// ...` or `/* ... */`."""


def parse(text: str) -> Network:
    states: dict[str, list[str]] = {}
    parents: dict[str, list[str]] = {}
    entries = {}
    # In Lark's trees, `data` names the grammar's rule, and a child is a further tree or a token, which is a str.
    for block in blocks(_GRAMMAR, text, "BIF"):
        if block.data == "network":
            continue
        head, *contents = block.children
        name = _unquote(head)
        if name in (states if block.data == "variable" else parents):
            raise JaxbnError(f"Line {head.line} is a second {block.data} block for {name!r}; keep one.")
        if block.data == "variable":
            size, listed = contents
            states[name] = list(map(_unquote, listed.children))
            if len(states[name]) != int(size):
                raise JaxbnError(f"Line {size.line} declares {size} states for {name!r} but lists {len(states[name])}.")
        elif any(isinstance(entry, str) for entry in contents):  # The only token here is FUNCTION.
            raise JaxbnError(f"Line {head.line} gives {name!r} a function such as noisy-max; export full tables.")
        else:
            listed, *entries[name] = contents
            parents[name] = list(map(_unquote, listed.children))
    structure = structure_of(states, parents)
    tables = {name: _table(structure, name, rows) for name, rows in entries.items() if rows}
    return Network.from_tables(structure, tables)


def _unquote(token: str) -> str:
    """Removes any quotes around a name, and undoes the escapes of a quote, a backslash and a carriage return."""
    if not token.startswith('"'):
        return str(token)
    return re.sub(r'\\(["\\r])', lambda escape: escape[1].replace("r", "\r"), token[1:-1])


@lru_cache(maxsize=2**16)
def _labels(text: str) -> tuple[str, ...]:
    """Splits a row's labels into states. The same labels recur in many tables, so the results are cached."""
    return tuple(map(_unquote, _LABEL.findall(text)))


def _numbers(token: Any, name: str, expected: int) -> list[float]:
    """Reads a NUMBERS token in the table of the variable `name`."""
    text = _COMMENT.sub(" ", token) if "/" in token else token
    try:
        values = list(map(float, text.replace(",", " ").split()))
    except ValueError:
        raise JaxbnError(f"Line {token.line}, in the table of {name!r}, has a malformed number.") from None
    if len(values) != expected:
        raise JaxbnError(f"Line {token.line} has {len(values)} numbers, but {name!r} needs {expected} there.")
    return values


def _table(structure: Structure, name: str, entries: list[Any]) -> Float[np.ndarray, "..."]:
    """Assembles a table from its entries: labelled rows, a whole table, or a default for the rows not given."""
    shape = structure.shape(name)
    parents = structure.parents[name]
    positions = [{state: k for k, state in enumerate(structure.states[parent])} for parent in parents]
    table = np.zeros(shape)
    given = np.zeros(shape[:-1], bool)
    for entry in sorted(entries, key=lambda entry: entry.data == "default"):  # A default comes last.
        token = entry.children[-1]
        where: Any = ...
        values: Any = _numbers(token, name, table.size if entry.data == "table" else shape[-1])
        if entry.data == "table":  # In a whole table, the variable's own state varies slowest.
            values = np.moveaxis(np.reshape(values, (shape[-1], *shape[:-1])), 0, -1)
        elif entry.data == "default":
            where = ~given
        else:
            labels = _labels(entry.children[0].value)
            if len(labels) != len(parents):
                raise JaxbnError(f"Line {token.line} must name one state for each of {listing(parents)}.")
            where = tuple(map(dict.get, positions, labels))
            if None in where:
                axis = where.index(None)
                error = not_found(f"state of {parents[axis]}", labels[axis], positions[axis])
                raise JaxbnError(f"Line {token.line}: {error}")
        if np.count_nonzero(given[where]):
            raise JaxbnError(f"Line {token.line} repeats a row of the table of {name!r}; keep one.")
        table[where] = values
        given[where] = True
    if not given.all():
        absent = [structure.states[parent][k] for parent, k in zip(parents, np.argwhere(~given)[0], strict=True)]
        raise JaxbnError(f"The table of {name!r} has no row for {listing(absent)}.")
    return without_rounding_errors(table)


def render(network: Network) -> str:
    structure = network.structure
    lines = ["network unknown {", "}"]
    for name, states in structure.states.items():
        lines += [f"variable {name} {{", f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};", "}"]
    for name, parents in structure.parents.items():
        given = f" | {', '.join(parents)}" if parents else ""
        lines.append(f"probability ( {name}{given} ) {{")
        cases = itertools.product(*(structure.states[parent] for parent in parents))
        for case, row in zip(cases, rows_of(network, name), strict=True):
            label = f"({', '.join(case)})" if parents else "table"
            lines.append(f"  {label} {', '.join(row)};")
        lines.append("}")
    return "\n".join(lines) + "\n"
