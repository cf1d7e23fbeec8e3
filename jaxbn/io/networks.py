"""Network files, by extension."""

import re
from importlib.resources import files
from types import ModuleType

import numpy as np

from jaxbn.errors import JaxbnError, listing, not_found
from jaxbn.io import names
from jaxbn.io.files import PathLike, extension, read_text, read_xml, replacing
from jaxbn.io.formats import bif, net, xdsl, xmlbif
from jaxbn.model.layout import span
from jaxbn.model.network import Network, single
from jaxbn.model.structure import Structure

_FORMATS = {".bif": bif, ".xml": xmlbif, ".xmlbif": xmlbif, ".bifxml": xmlbif, ".net": net, ".xdsl": xdsl}
DOT = (".dot", ".gv")


def _format(path: PathLike) -> ModuleType:
    if extension(path) not in _FORMATS:
        raise JaxbnError(f"{path} is not a known kind of network file; the name must end in {listing(_FORMATS)}.")
    return _FORMATS[extension(path)]


def read_network(path: PathLike, *, encoding: str | None = None) -> Network:
    """Read BIF, XMLBIF, Hugin NET or GeNIe XDSL, by the extension. Names and states are read as text.

    `encoding` names the code page of a file that is not Unicode and does not declare its own.
    """
    kind = _format(path)
    text = (read_xml if kind in (xmlbif, xdsl) else read_text)(path, encoding)
    try:
        return names.restored(kind.parse(text), text)
    except JaxbnError as error:
        raise type(error)(f"{path}: {error}") from None


def write_network(network: Network, path: PathLike) -> None:
    """Write any format of `read_network`, or the graph as Graphviz `.dot`, atomically."""
    if extension(path) in DOT:
        text = to_dot(network.structure)
    else:
        kind = _format(path)
        whole_tables(network)
        plain, note = names.made_plain(network, kind.PLAIN)
        text = kind.render(plain) + kind.COMMENT.format(note) + "\n"
    with replacing(path) as file:
        file.write(text)


def whole_tables(network: Network) -> dict[str, np.ndarray]:
    """Each table in float64, if all their rows are distributions."""
    structure = network.structure
    probs = np.asarray(single(network), float)
    tables = {name: probs[span(structure, name)].reshape(structure.shape(name)) for name in structure.variables}
    for name, table in tables.items():
        if not table.any(-1).all():
            raise JaxbnError(
                f"The table of {name!r} has a row that no data reached, which other programs cannot hold; "
                "estimate it with a prior above 0."
            )
    return {name: table / table.sum(-1, keepdims=True) for name, table in tables.items()}


def to_dot(structure: Structure) -> str:
    """The graph in Graphviz's DOT language."""
    labels = (re.sub(r'["\\]', r"\\\g<0>", name).replace("&", "&amp;") for name in structure.variables)
    nodes = [f'  n{k} [label="{label}"];' for k, label in enumerate(labels)]
    edges = [f"  n{structure.index(parent)} -> n{structure.index(child)};" for parent, child in structure.edges]
    return "\n".join(["digraph {", *nodes, *edges, "}", ""])


def example_network(name: str = "fig1") -> Network:
    """A network that ships with the package: "fig1", the credit example of Egmont-Petersen et al. (2005)."""
    if name != "fig1":
        raise not_found("example network", name, ["fig1"])
    return bif.parse(files("jaxbn.io").joinpath("examples", f"{name}.bif").read_text("utf-8"))


def is_network(path: PathLike) -> bool:
    """Whether the name is that of a network file."""
    return extension(path) in _FORMATS
