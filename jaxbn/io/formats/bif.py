"""The Bayesian Interchange Format, in the dialects of the bnlearn repository, JavaBayes and aGrUM."""

import itertools
import re
from functools import lru_cache
from typing import Any

import numpy as np

from jaxbn.errors import JaxbnError, listing, not_found
from jaxbn.io.formats.common import NAME, ROUNDING, blocks, rows_of, structure_of
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure

COMMENT = "// {}"
_WORDS = "network|variable|probability|property|table|default|type|discrete"
PLAIN = rf"(?!({_WORDS})$){NAME}", rf"(?!({_WORDS})$){NAME}|0|[1-9]\d{{0,8}}"

# A row's labels are one token and its numbers another: large files are almost nothing else.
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
_BARE = re.compile(r'(?:[^\s,;(){}|"/]|/(?![/*]))+')
_LABEL = re.compile(r'"(?:\\.|[^"\\])*"|' + _BARE.pattern)
_COMMENT = re.compile(r"//[^\n]*|/\*[\s\S]*?\*/")


def parse(text: str) -> Network:
    states: dict[str, list[str]] = {}
    parents: dict[str, list[str]] = {}
    entries = {}
    for block in blocks(_GRAMMAR, text, "BIF"):
        if block.data == "network":
            continue
        head, *rest = block.children
        name = _unquote(head)
        if name in (states if block.data == "variable" else parents):
            raise JaxbnError(f"Line {head.line} is a second {block.data} block for {name!r}; keep one.")
        if block.data == "variable":
            states[name] = _names(rest[1])
            if len(states[name]) != int(rest[0]):
                raise JaxbnError(
                    f"Line {rest[0].line} declares {rest[0]} states for {name!r} but lists {len(states[name])}."
                )
        elif any(isinstance(entry, str) for entry in rest):
            raise JaxbnError(f"Line {head.line} gives {name!r} a function such as noisy-max; export full tables.")
        else:
            parents[name] = _names(rest[0])
            entries[name] = rest[1:]
    structure = structure_of(states, parents)
    tables = {name: _table(structure, name, rows) for name, rows in entries.items() if rows}
    return Network.from_tables(structure, tables)


def _unquote(token: str) -> str:
    if not token.startswith('"'):
        return str(token)
    return re.sub(r'\\(["\\r])', lambda escape: escape[1].replace("r", "\r"), token[1:-1])


def _names(tree: Any) -> list[str]:
    return [_unquote(token) for token in tree.children]


@lru_cache(maxsize=2**16)
def _labels(text: str) -> tuple[str, ...]:
    return tuple(map(_unquote, _LABEL.findall(text)))


def _numbers(token: Any, name: str, expected: int) -> list[float]:
    try:
        values = list(map(float, (_COMMENT.sub(" ", token) if "/" in token else token).replace(",", " ").split()))
    except ValueError:
        raise JaxbnError(f"Line {token.line}, in the table of {name!r}, has a malformed number.") from None
    if len(values) != expected:
        raise JaxbnError(f"Line {token.line} has {len(values)} numbers, but {name!r} needs {expected} there.")
    return [0.0 if -ROUNDING < value < 0 else value for value in values]


def _table(structure: Structure, name: str, entries: list[Any]) -> np.ndarray:
    shape = structure.shape(name)
    parents = structure.parents[name]
    positions = [{state: k for k, state in enumerate(structure.states[parent])} for parent in parents]
    table = np.zeros(shape)
    given = np.zeros(shape[:-1], bool)
    for entry in sorted(entries, key=lambda entry: entry.data == "default"):
        token = entry.children[-1]
        where: Any = ...
        values: Any = _numbers(token, name, table.size if entry.data == "table" else shape[-1])
        if entry.data == "table":  # the child varies slowest
            values = np.moveaxis(np.reshape(values, (shape[-1], *shape[:-1])), 0, -1)
        elif entry.data == "default":
            where = ~given
        else:
            labels = _labels(entry.children[0].value)
            if len(labels) != len(parents):
                raise JaxbnError(f"Line {token.line} must name one state for each of {listing(parents)}.")
            where = tuple(map(dict.get, positions, labels))
            if None in where:
                k = where.index(None)
                raise JaxbnError(f"Line {token.line}: {not_found(f'state of {parents[k]}', labels[k], positions[k])}")
        if np.count_nonzero(given[where]):
            raise JaxbnError(f"Line {token.line} repeats a row of the table of {name!r}; keep one.")
        table[where] = values
        given[where] = True
    if not given.all():
        row = zip(parents, np.argwhere(~given)[0], strict=True)
        raise JaxbnError(f"The table of {name!r} has no row for {listing(structure.states[p][k] for p, k in row)}.")
    return table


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
            lines.append(f"  {'(' + ', '.join(case) + ')' if parents else 'table'} {', '.join(row)};")
        lines.append("}")
    return "\n".join(lines) + "\n"
