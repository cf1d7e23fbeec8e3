"""The Bayesian Interchange Format, as the bnlearn repository writes it."""

import itertools
import re
from functools import cache
from typing import Any

import numpy as np

from jaxbn.errors import JaxbnError, listing, not_found
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure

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


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr")


def parse(text: str) -> Network:
    from lark import UnexpectedInput

    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        blocks = _parser().parse(text).children
    except UnexpectedInput as error:
        line = text.split("\n")[error.line - 1].strip()
        raise JaxbnError(f"Line {error.line} is not valid BIF, or the file ends early: {line[:60]!r}.") from None
    states: dict[str, list[str]] = {}
    parents: dict[str, list[str]] = {}
    entries = {}
    for block in blocks:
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
            parents[name], entries[name] = _names(rest[0]), rest[1:]
    structure = Structure(states, parents)
    tables = {name: _table(structure, name, rows) for name, rows in entries.items() if rows}
    return Network.from_tables(structure, tables)


def _unquote(token: str) -> str:
    if not token.startswith('"'):
        return str(token)
    return re.sub(r'\\(["\\r])', lambda escape: escape[1].replace("r", "\r"), token[1:-1])


def _names(tree: Any) -> list[str]:
    return [_unquote(token) for token in tree.children]


def _numbers(token: Any, name: str, expected: int) -> list[float]:
    try:
        values = [float(word) for word in _COMMENT.sub(" ", token).replace(",", " ").split()]
    except ValueError:
        raise JaxbnError(f"Line {token.line}, in the table of {name!r}, has a malformed number.") from None
    if len(values) != expected:
        raise JaxbnError(f"Line {token.line} has {len(values)} numbers, but {name!r} needs {expected} there.")
    return values


def _table(structure: Structure, name: str, entries: list[Any]) -> np.ndarray:
    shape, parents = structure.shape(name), structure.parents[name]
    positions = [{state: k for k, state in enumerate(structure.states[parent])} for parent in parents]
    table, given = np.zeros(shape), np.zeros(shape[:-1], bool)
    for entry in sorted(entries, key=lambda entry: entry.data == "default"):
        token = entry.children[-1]
        where: Any = ...
        values: Any = _numbers(token, name, table.size if entry.data == "table" else shape[-1])
        if entry.data == "table":  # the child varies slowest
            values = np.moveaxis(np.reshape(values, (shape[-1], *shape[:-1])), 0, -1)
        elif entry.data == "default":
            where = ~given
        else:
            labels = [_unquote(label) for label in _LABEL.findall(entry.children[0])]
            if len(labels) != len(parents):
                raise JaxbnError(f"Line {token.line} must name one state for each of {listing(parents)}.")
            for label, parent, known in zip(labels, parents, positions, strict=True):
                if label not in known:
                    raise JaxbnError(f"Line {token.line}: {not_found(f'state of {parent}', label, known)}")
            where = tuple(known[label] for label, known in zip(labels, positions, strict=True))
        if given[where].any():
            raise JaxbnError(f"Line {token.line} repeats a row of the table of {name!r}; keep one.")
        table[where], given[where] = values, True
    if not given.all():
        row = zip(parents, np.argwhere(~given)[0], strict=True)
        raise JaxbnError(f"The table of {name!r} has no row for {listing(structure.states[p][k] for p, k in row)}.")
    return table


def _quote(value: object) -> str:
    text = str(value)
    return text if _BARE.fullmatch(text) else '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\r", r"\r") + '"'


def render(network: Network) -> str:
    structure = network.structure
    host = Network(structure, np.asarray(network.probs))  # type: ignore[arg-type]
    labels = {name: [_quote(state) for state in states] for name, states in structure.states.items()}
    lines = ["network unknown {", "}"]
    for name, states in labels.items():
        if len(set(states)) < len(states):
            raise JaxbnError(f"Two states of {name!r} are the same as text, which BIF cannot hold.")
        declaration = f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};"
        lines += [f"variable {_quote(name)} {{", declaration, "}"]
    for name, parents in structure.parents.items():
        rows = np.asarray(host.table(name)).reshape(-1, len(labels[name]))
        if not rows.any(1).all():
            raise JaxbnError(
                f"The table of {name!r} has a row that no data reached, which BIF cannot hold; "
                "estimate it with a prior above 0."
            )
        given = f" | {', '.join(map(_quote, parents))}" if parents else ""
        lines.append(f"probability ( {_quote(name)}{given} ) {{")
        for case, row in zip(itertools.product(*(labels[p] for p in parents)), rows.astype(str), strict=True):
            lines.append(f"  {'(' + ', '.join(case) + ')' if parents else 'table'} {', '.join(row)};")
        lines.append("}")
    return "\n".join(lines) + "\n"
