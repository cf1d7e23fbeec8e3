"""Hugin's NET language, as Hugin and bnlearn write it."""

import itertools
import re
from typing import Any

import numpy as np

from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.io.formats.common import MAX_NESTING, NAME, add, blocks, not_chance, numbers, rows_of, structure_of
from jaxbn.model.network import Network

COMMENT = "% {}"
_WORDS = "net|node|potential|class|instance|discrete|continuous|decision|utility|function|data|states|label|temporal"
PLAIN = rf"(?!({_WORDS})$){NAME}", rf"{NAME}|\d+"

_GRAMMAR = r"""
start: _item* | "class" _CLASS "{" (_item | attribute)* "}"
_item: net | node | potential | instance
net: "net" "{" attribute* "}"
node: KIND+ ID "{" attribute* "}"
potential: "potential" "(" names ("|" names)? ")" "{" attribute* "}"
instance: "instance" ID /[^{}]+/ "{" attribute* "}"
names: ID*
attribute: ID VALUE

KIND.2: /(node|discrete|continuous|decision|utility|function|temporal)\b(?!\s*[={])/
ID: /[^\s%(){}|=;":]+/
_CLASS: /[^\s{]+/
VALUE: /=([^;"%]++|"(\\.|[^"\\])*+"|%[^\n]*+)*+;/
%ignore /\s+/
%ignore /%[^\n]*/
"""
_STRING_OR_COMMENT = re.compile(r'"((?:\\.|[^"\\])*+)"|%[^\n]*')


def parse(text: str) -> Network:
    states: dict[str, list[str]] = {}
    parents: dict[str, list[str]] = {}
    data = {}
    for block in blocks(_GRAMMAR, text, "Hugin NET"):
        words = [str(part) for part in block.children if isinstance(part, str)]
        parts = [part for part in block.children if not isinstance(part, str)]
        values = {str(part.children[0]): part.children[1][1:-1] for part in parts if part.data == "attribute"}
        if block.data == "instance":
            raise not_chance(words[0], "instance")
        if block.data == "node":
            if others := [kind for kind in words[:-1] if kind not in ("discrete", "node")]:
                raise not_chance(words[-1], others[0])
            add(states, words[-1], _states(values), "declaration")
        elif block.data == "potential":
            own, *given = ([str(name) for name in part.children] for part in parts if part.data == "names")
            if len(own) != 1:
                raise JaxbnError(f"The potential of {own} must be of one node, given its parents.")
            add(parents, own[0], given[0] if given else [], "potential")
            if "data" in values:
                data[own[0]] = _bare(values["data"])
    structure = structure_of(states, parents)
    tables = {name: numbers(found, name, structure.size(name)) for name, found in data.items()}
    return Network.from_tables(
        structure, {name: table.reshape(structure.shape(name)) for name, table in tables.items()}
    )


def _bare(value: str) -> str:
    """A list without its comments and brackets."""
    value = re.sub(r"%[^\n]*", " ", value)
    brackets = np.frombuffer(re.sub(r"[^()]+", "", value).encode(), np.uint8)
    if np.where(brackets == ord("("), 1, -1).cumsum().max(initial=0) > MAX_NESTING:
        raise TooLargeError(f"The brackets are nested past the limit of {MAX_NESTING}.")
    return value.replace("(", " ").replace(")", " ")


def _states(values: dict[str, Any]) -> list[str]:
    """Their labels. A numbered, interval or boolean node may leave those empty."""
    found = (match[1] for match in _STRING_OR_COMMENT.finditer(values.get("states", "")))
    labels = [re.sub(r'\\(["\\])', r"\1", label) for label in found if label is not None]
    kind = _bare(values.get("subtype", "")).strip()
    points = _bare(values.get("state_values", "")).split()
    if any(labels):
        return labels
    if kind == "interval":
        return [f"{low} - {high}" for low, high in itertools.pairwise(points)]
    return ["false", "true"] if kind == "boolean" else points or labels


def render(network: Network) -> str:
    structure = network.structure
    lines = ["net", "{", "}"]
    for name, states in structure.states.items():
        lines += [f"node {name}", "{", "  states = ( " + " ".join(f'"{state}"' for state in states) + " );", "}"]
    for name, parents in structure.parents.items():
        nested = ["(" + " ".join(row) + ")" for row in rows_of(network, name)]
        for width in reversed(structure.shape(name)[:-1]):
            nested = ["(" + "\n    ".join(nested[k : k + width]) + ")" for k in range(0, len(nested), width)]
        given = f" | {' '.join(parents)}" if parents else ""
        lines += [f"potential ( {name}{given} )", "{", f"  data = {nested[0]};", "}"]
    return "\n".join(lines) + "\n"
