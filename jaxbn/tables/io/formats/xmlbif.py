"""This module handles XMLBIF 0.3, as Weka, SamIam and AIspace write it, and reads 0.2, as JavaBayes wrote it."""

from typing import Any
from xml.etree.ElementTree import Element

from jaxbn.core.model.network import Network
from jaxbn.errors import JaxbnError
from jaxbn.tables.io.formats.common import add, not_chance, numbers, rows_of, structure_of
from jaxbn.tables.io.formats.markup import child, document, root_of, texts

COMMENT = "<!-- {} -->"
PLAIN = (r"[!-~\xa1-\ud7ff]+( [!-~\xa1-\ud7ff]+)*",) * 2
"""A name of either kind is words of printable characters with single spaces between, which XML keeps intact."""


def parse(text: str) -> Network:
    networks = root_of(text, "bif").findall("network")
    if len(networks) != 1:
        raise JaxbnError(f"There are {len(networks)} networks; a file must hold one.")
    states: dict[str, list[str]] = {}
    for variable in networks[0].iterfind("variable"):
        name = _only(variable, "name")
        kinds = [variable.get("TYPE", variable.get("type")), *texts(variable, "type")]
        if others := [kind for kind in kinds if kind and kind.lower() not in ("nature", "chance", "discrete")]:
            raise not_chance(name, others[0])
        add(states, name, texts(variable, "outcome", "value"), "declaration")
    definitions: dict[str, Any] = {}
    for element in networks[0]:
        if element.tag in ("definition", "probability"):
            add(definitions, _only(element, "for"), element, "table")
    structure = structure_of(states, {name: texts(element, "given") for name, element in definitions.items()})
    tables = {}
    for name, element in definitions.items():
        contents = texts(element, "table")
        if len(contents) != 1 or texts(element, "entry", "default"):
            raise JaxbnError(f"Node {name!r} must have one whole TABLE; export full tables.")
        values = numbers(contents[0], name, structure.size(name))
        shape = structure.shape(name)
        if element.tag == "probability":  # This is version 0.2, where the variable's own state varies slowest.
            values = values.reshape(shape[-1], -1).T
        tables[name] = values.reshape(shape)
    return Network.from_tables(structure, tables)


def _only(element: Element, tag: str) -> str:
    """Returns the text of the element's one child with this tag."""
    contents = texts(element, tag)
    if len(contents) != 1:
        raise JaxbnError(f"A {element.tag.upper()} has {len(contents)} {tag.upper()} elements, and needs one.")
    return contents[0]


def render(network: Network) -> str:
    structure = network.structure
    root = Element("BIF", VERSION="0.3")
    body = child(root, "NETWORK")
    child(body, "NAME", "unknown")
    for name, states in structure.states.items():
        variable = child(body, "VARIABLE", TYPE="nature")
        child(variable, "NAME", name)
        for state in states:
            child(variable, "OUTCOME", state)
    for name, parents in structure.parents.items():
        definition = child(body, "DEFINITION")
        child(definition, "FOR", name)
        for parent in parents:
            child(definition, "GIVEN", parent)
        child(definition, "TABLE", " ".join(map(" ".join, rows_of(network, name))))
    return document(root)
