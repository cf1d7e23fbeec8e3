"""This module handles GeNIe's XDSL format. Nodes and states are known by their identifiers, not their display names."""

from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from jaxtyping import Float

from jaxbn.core.model.network import ROW_TOLERANCE, Network
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError, not_found
from jaxbn.tables.io.formats.common import NAME, add, interval_names, not_chance, numbers, rows_of, structure_of
from jaxbn.tables.io.formats.markup import child, document, root_of, texts

COMMENT = "<!-- {} -->"
PLAIN = NAME, NAME
"""GeNIe needs identifiers for both variables and states."""


def parse(text: str) -> Network:
    nodes: dict[str, Any] = {}
    for node in root_of(text, "smile").iterfind("nodes/*"):
        name = node.get("id", "")
        if node.tag not in _TABLES or node.get("dynamic"):
            raise not_chance(name, "dynamic" if node.get("dynamic") else node.tag)
        add(nodes, name, node, "declaration")
    states = {name: _states(node) for name, node in nodes.items()}
    structure = structure_of(states, {name: _text(node, "parents").split() for name, node in nodes.items()})
    tables = {name: _TABLES[node.tag](structure, name, node) for name, node in nodes.items()}
    return Network.from_tables(structure, tables)


def _states(node: Element) -> list[str]:
    """The states' identifiers. A state that has none is named by its interval, if the node lists their ends."""
    names = [state.get("id", "") for state in node.iterfind("state")]
    intervals = interval_names(_text(node, "intervals").split())
    if len(intervals) != len(names):
        return names
    return [name or interval for name, interval in zip(names, intervals, strict=True)]


def _text(node: Element, tag: str) -> str:
    return " ".join(texts(node, tag))


def _full_table(structure: Structure, name: str, node: Element) -> Float[np.ndarray, "..."]:
    if not _text(node, "probabilities"):
        raise JaxbnError(f"Variable {name!r} has no table.")
    return numbers(_text(node, "probabilities"), name, structure.size(name)).reshape(structure.shape(name))


def _deterministic(structure: Structure, name: str, node: Element) -> Float[np.ndarray, "..."]:
    """Expands a node that lists one certain state for each combination of its parents' states."""
    results = _text(node, "resultingstates").split()
    position = {state: k for k, state in enumerate(structure.states[name])}
    if len(results) * len(position) != structure.size(name):
        raise JaxbnError(f"Node {name!r} must have one resulting state for each combination of its parents.")
    if unknown := [result for result in results if result not in position]:
        raise not_found(f"state of {name}", unknown[0], position)
    return np.eye(len(position))[[position[result] for result in results]].reshape(structure.shape(name))


def _noisy_max(structure: Structure, name: str, node: Element) -> Float[np.ndarray, "..."]:
    """Expands a noisy-max node to a full table.

    Each parent, and then the leak, causes a state on its own, and the child takes the earliest of these. So the
    chance that the child's state is k or later is the product of that chance over all causes.

    `strengths` lists each parent's states in the order of its distributions in `parameters`; without it, they come
    in their own order. The parameters are net of the leak (Díez's form), as SMILE defines them.
    """
    *parent_sizes, size = structure.shape(name)
    parent_ends = np.cumsum(parent_sizes, dtype=int)
    strengths = _text(node, "strengths") or " ".join(str(state) for count in parent_sizes for state in range(count))
    orders = np.split(numbers(strengths, name, sum(parent_sizes)), parent_ends)[:-1]
    # There is a distribution for each state of each parent, and a last one for the leak.
    causes = numbers(_text(node, "parameters"), name, (sum(parent_sizes) + 1) * size).reshape(-1, size)
    if any(sorted(order) != list(range(len(order))) for order in orders):
        raise JaxbnError(f"The strengths of {name!r} must list each state of each parent once.")
    if not (causes >= 0).all() or (np.abs(causes.sum(1) - 1) > ROW_TOLERANCE).any():
        raise JaxbnError(f"The parameters of {name!r} must be probabilities that sum to 1 for each cause.")
    tails = causes[:, ::-1].cumsum(1)[:, ::-1]
    # The child's tail starts as the leak's, and each parent multiplies it and adds an axis.
    *parent_tails, child_tail = np.split(tails / tails[:, :1], parent_ends)
    for order, parent_tail in zip(orders, parent_tails, strict=True):
        child_tail = child_tail[..., None, :] * parent_tail[np.argsort(order)]
    return np.maximum(-np.diff(child_tail[0], append=0), 0)


_TABLES = {"cpt": _full_table, "deterministic": _deterministic, "noisymax": _noisy_max}
"""These are the kinds of node that can be read, each with the function that makes its full table."""


def render(network: Network) -> str:
    structure = network.structure
    root = Element("smile", version="1.0", id="unknown", numsamples="10000")
    nodes = child(root, "nodes")
    diagram = child(child(root, "extensions"), "genie", version="1.0", name="unknown")
    levels: dict[str, int] = {}
    for name in structure.order:  # GeNIe needs each parent before its children.
        node = child(nodes, "cpt", id=name)
        parents = structure.parents[name]
        for state in structure.states[name]:
            child(node, "state", id=state)
        if parents:
            child(node, "parents", " ".join(parents))
        child(node, "probabilities", " ".join(map(" ".join, rows_of(network, name))))

        # The diagram puts each node a level below its lowest parent, as a box of 110 by 40 in a grid of 130 by 90.
        level = max((levels[parent] + 1 for parent in parents), default=0)
        x = 20 + 130 * list(levels.values()).count(level)
        y = 20 + 90 * level
        levels[name] = level
        icon = child(diagram, "node", id=name)
        child(icon, "name", name)
        child(icon, "interior", color="e5f6f7")
        child(icon, "outline", color="000080")
        child(icon, "font", color="000000", name="Arial", size="8")
        child(icon, "position", f"{x} {y} {x + 110} {y + 40}")
    return document(root)
