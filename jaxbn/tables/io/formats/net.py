"""This module handles Hugin's NET language, as Hugin and bnlearn write it."""

import re
from typing import Any

import numpy as np

from jaxbn.core.model.network import Network
from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.tables.io.formats.common import (
    MAX_NESTING,
    NAME,
    add,
    blocks,
    interval_names,
    not_chance,
    numbers,
    rows_of,
    structure_of,
)

COMMENT = "% {}"
_KEYWORDS = "net|node|potential|class|instance|discrete|continuous|decision|utility|function|data|states|label|temporal"
"""Other programs' parsers reserve these words."""
PLAIN = rf"(?!({_KEYWORDS})$){NAME}", rf"{NAME}|\d+"
"""A variable's name is an identifier but no keyword. A state's is any identifier, or digits."""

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
"""This is NET's grammar, for Lark.

A KIND is a word such as "discrete" or "node", unless what follows shows it to be a name. A VALUE is everything from an
attribute's "=" to its ";", with any strings and comments, so that a large table is a single token.
"""
_STRING_OR_COMMENT = re.compile(r'"((?:\\.|[^"\\])*+)"|%[^\n]*')
"""Matches a quoted string and captures its content, or matches a comment, so that quotes there are skipped."""


def parse(text: str) -> Network:
    states: dict[str, list[str]] = {}
    parents: dict[str, list[str]] = {}
    data = {}
    # In Lark's trees, `data` names the grammar's rule, and a child is a further tree or a token, which is a str.
    for block in blocks(_GRAMMAR, text, "Hugin NET"):
        words = [str(child) for child in block.children if isinstance(child, str)]
        trees = [child for child in block.children if not isinstance(child, str)]
        pairs = (tree.children for tree in trees if tree.data == "attribute")
        attributes = {str(key): value[1:-1] for key, value in pairs}  # The slice drops the "=" and the ";".
        if block.data == "instance":
            raise not_chance(words[0], "instance")
        if block.data == "node":
            *kinds, name = words
            if others := [kind for kind in kinds if kind not in ("discrete", "node")]:
                raise not_chance(name, others[0])
            add(states, name, _states(attributes), "declaration")
        elif block.data == "potential":
            nodes, *given = (list(map(str, tree.children)) for tree in trees if tree.data == "names")
            if len(nodes) != 1:
                raise JaxbnError(f"The potential of {nodes} must be of one node, given its parents.")
            add(parents, nodes[0], given[0] if given else [], "potential")
            if "data" in attributes:
                data[nodes[0]] = _bare(attributes["data"])
    structure = structure_of(states, parents)
    tables = {name: numbers(data[name], name, structure.size(name)).reshape(structure.shape(name)) for name in data}
    return Network.from_tables(structure, tables)


def _bare(value: str) -> str:
    """Returns the text of a nested list without its comments and brackets."""
    value = re.sub(r"%[^\n]*", " ", value)
    brackets = np.frombuffer(re.sub(r"[^()]+", "", value).encode(), np.uint8)
    depths = np.where(brackets == ord("("), 1, -1).cumsum()
    if depths.max(initial=0) > MAX_NESTING:
        raise TooLargeError(f"The brackets are nested past the limit of {MAX_NESTING}.")
    return value.replace("(", " ").replace(")", " ")


def _states(attributes: dict[str, Any]) -> list[str]:
    """Returns the labels of a node's states. A numbered, interval or boolean node may leave them empty."""
    strings = (match[1] for match in _STRING_OR_COMMENT.finditer(attributes.get("states", "")))
    labels = [re.sub(r'\\(["\\])', r"\1", label) for label in strings if label is not None]  # This undoes escapes.
    kind = _bare(attributes.get("subtype", "")).strip()
    points = _bare(attributes.get("state_values", "")).split()
    if any(labels):
        return labels
    if kind == "interval":
        return interval_names(points)
    if kind == "boolean":
        return ["false", "true"]
    return points or labels


def render(network: Network) -> str:
    structure = network.structure
    lines = ["net", "{", "}"]
    for name, states in structure.states.items():
        lines += [f"node {name}", "{", "  states = ( " + " ".join(f'"{state}"' for state in states) + " );", "}"]
    for name, parents in structure.parents.items():
        nested = ["(" + " ".join(row) + ")" for row in rows_of(network, name)]
        # Each parent, from the last to the first, adds a level of brackets.
        for width in reversed(structure.shape(name)[:-1]):
            nested = ["(" + "\n    ".join(nested[k : k + width]) + ")" for k in range(0, len(nested), width)]
        given = f" | {' '.join(parents)}" if parents else ""
        lines += [f"potential ( {name}{given} )", "{", f"  data = {nested[0]};", "}"]
    return "\n".join(lines) + "\n"
