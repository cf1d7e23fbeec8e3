"""This module reads and writes network files, in the format that the file's extension names."""

import re
from importlib.resources import files
from types import ModuleType

import numpy as np
from jaxtyping import Float

from jaxbn.core.model.layout import table_of
from jaxbn.core.model.network import Network, single
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError, listing, not_found
from jaxbn.tables.io import names
from jaxbn.tables.io.files import PathLike, extension, read_text, read_xml, replacing
from jaxbn.tables.io.formats import bif, net, xdsl, xmlbif

_FORMATS = {".bif": bif, ".xml": xmlbif, ".xmlbif": xmlbif, ".bifxml": xmlbif, ".net": net, ".xdsl": xdsl}
"""This gives the module for each extension. XMLBIF has three, since programs differ in what they call it."""
DOT = (".dot", ".gv")
"""These are the extensions of Graphviz files, which hold only the graph and so can be written but not read."""


def _format(path: PathLike) -> ModuleType:
    if extension(path) not in _FORMATS:
        raise JaxbnError(f"{path} is not a known kind of network file; the name must end in {listing(_FORMATS)}.")
    return _FORMATS[extension(path)]


def check_network_name(path: PathLike) -> None:
    """Refuses a name that `write_network` would, so that a command can do so before its work."""
    if extension(path) not in DOT:
        _format(path)


def read_network(path: PathLike, *, encoding: str | None = None) -> Network:
    """Reads a network from a BIF, XMLBIF, Hugin NET or GeNIe XDSL file.

    Hugin's nodes are known by their names, and XDSL's nodes and states by their identifiers, not by their labels. The
    parameters of an XDSL noisy-max node are net of the leak, and its last state is the one that no cause has raised.
    A probability between -0.00001 and 0 is read as 0.

    XDSL's deterministic and noisy-max nodes are expanded into full tables. Noisy-max is tested against the definition
    of SMILE, GeNIe's engine, but not against GeNIe itself.

    Args:
        path: The file. Its extension names the format: `.bif`; `.xml`, `.xmlbif` or `.bifxml`; `.net`; or `.xdsl`. A
            further `.gz` means that it is gzipped.
        encoding: The code page of a file that is not Unicode and does not declare its own, such as "windows-1251".

    Returns:
        The network. Its names and states are text.

    Raises:
        JaxbnError: If the extension is unknown, or the file is malformed or has nodes other than discrete chance nodes.
        TooLargeError: If the file or its network is past a limit on size.

    Examples:
        >>> import jaxbn
        >>> jaxbn.write_network(jaxbn.example_network("fig1"), "credit.net")
        >>> jaxbn.read_network("credit.net").structure.parents["Payment"]
        ('Income', 'Deposit')
    """
    file_format = _format(path)
    read = read_xml if file_format in (xmlbif, xdsl) else read_text
    text = read(path, encoding)
    try:
        return names.restored(file_format.parse(text), text)
    except JaxbnError as error:
        raise type(error)(f"{path}: {error}") from None


def write_network(network: Network, path: PathLike) -> None:
    """Writes a network to a file, which appears only once it is complete.

    A name that other programs cannot read is written as the nearest identifier. A comment in the file keeps the real
    name, which `read_network` restores.

    Args:
        network: The network, which must not be a batch.
        path: The file. Its extension names any format of `read_network`, or is `.dot` or `.gv` for the graph alone in
            Graphviz's language.

    Raises:
        JaxbnError: If the extension is unknown, the path cannot be written, or a table has a row that no data reached.

    Examples:
        >>> import jaxbn
        >>> from pathlib import Path
        >>> coin = jaxbn.Network.from_tables(jaxbn.Structure({"toss": ["heads", "tails"]}, {}), {"toss": [0.25, 0.75]})
        >>> jaxbn.write_network(coin, "coin.bif")
        >>> Path("coin.bif").read_text().splitlines()[5:8]
        ['probability ( toss ) {', '  table 0.25, 0.75;', '}']
    """
    if extension(path) in DOT:
        text = to_dot(network.structure)
    else:
        file_format = _format(path)
        whole_tables(network)  # This refuses a batch, and rows that are not distributions.
        plain, comment = names.made_plain(network, file_format.PLAIN)
        text = file_format.render(plain) + file_format.COMMENT.format(comment) + "\n"
    with replacing(path) as file:
        file.write(text)


def whole_tables(network: Network) -> dict[str, Float[np.ndarray, "..."]]:
    """Returns each table in float64 with its rows renormalised, and refuses a table that has a row of zeros."""
    structure = network.structure
    probs = np.asarray(single(network), float)
    tables = {name: table_of(structure, probs, name) for name in structure.variables}
    for name, table in tables.items():
        if not table.any(-1).all():
            raise JaxbnError(
                f"The table of {name!r} has a row that no data reached, which other programs cannot hold; "
                "estimate it with a prior above 0."
            )
    return {name: table / table.sum(-1, keepdims=True) for name, table in tables.items()}


def to_dot(structure: Structure) -> str:
    """Describes a graph in Graphviz's DOT language, for drawing.

    Args:
        structure: The graph.

    Returns:
        The text of a `digraph`, in which the nodes are n0, n1, ... and are labelled with the variables' names.

    Examples:
        >>> import jaxbn
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> print(jaxbn.to_dot(structure))
        digraph {
          n0 [label="rain"];
          n1 [label="wet"];
          n0 -> n1;
        }
    """
    # Quotes and backslashes are escaped, and so is "&", which Graphviz would read as the start of an HTML entity.
    labels = (re.sub(r'["\\]', r"\\\g<0>", name).replace("&", "&amp;") for name in structure.variables)
    nodes = [f'  n{k} [label="{label}"];' for k, label in enumerate(labels)]
    edges = [f"  n{structure.index(parent)} -> n{structure.index(child)};" for parent, child in structure.edges]
    return "\n".join(["digraph {", *nodes, *edges, "}", ""])


def example_network(name: str = "fig1") -> Network:
    """Returns a network that ships with the package.

    Args:
        name: The network's name. The only one is "fig1", a credit example with five binary variables. Four rows of its
            tables cannot be recovered from the paper, and are assumed.

    Returns:
        The network.

    Raises:
        JaxbnError: If the name is unknown.

    Examples:
        >>> import jaxbn
        >>> jaxbn.example_network("fig1").structure.variables
        ('Income', 'Deposit', 'Payment', 'Security', 'Housing')

    References:
        Egmont-Petersen, Feelders and Baesens (2005), Fig. 1.
    """
    if name != "fig1":
        raise not_found("example network", name, ["fig1"])
    return bif.parse(files("jaxbn.tables.io").joinpath("examples", f"{name}.bif").read_text("utf-8"))


def is_network(path: PathLike) -> bool:
    """Says whether the name is that of a network file."""
    return extension(path) in _FORMATS
