"""This module converts networks to and from pgmpy and pyAgrum. Neither is needed until its function is called."""

from typing import Any

import numpy as np

from jaxbn.core.model.network import Network
from jaxbn.errors import JaxbnError
from jaxbn.tables.io.formats.common import structure_of
from jaxbn.tables.io.networks import whole_tables


def to_pgmpy(network: Network) -> Any:
    """Converts a network for pgmpy, which must be installed.

    Args:
        network: The network, which must not be a batch.

    Returns:
        A pgmpy `DiscreteBayesianNetwork` with the same variables, states and tables.

    Raises:
        JaxbnError: If a table has a row that no data reached.

    Examples:
        >>> import jaxbn
        >>> peer = jaxbn.to_pgmpy(jaxbn.example_network("fig1"))  # doctest: +SKIP
        >>> peer.check_model()  # doctest: +SKIP
        True
    """
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    structure = network.structure
    peer = DiscreteBayesianNetwork()
    peer.add_nodes_from(structure.variables)
    peer.add_edges_from(structure.edges)
    for name, table in whole_tables(network).items():
        states = {member: list(structure.states[member]) for member in structure.family(name)}
        values = table.reshape(-1, table.shape[-1]).T  # pgmpy has a row for each of the variable's own states.
        parents = list(structure.parents[name]) or None
        parent_sizes = table.shape[:-1] or None
        peer.add_cpds(TabularCPD(name, len(values), values, parents, parent_sizes, state_names=states))
    return peer


def from_pgmpy(peer: Any) -> Network:
    """Converts a network from pgmpy.

    Args:
        peer: A pgmpy `DiscreteBayesianNetwork` with a table for every node.

    Returns:
        The network. Its variables' names are text, and its states keep their types.

    Raises:
        JaxbnError: If a node has no discrete table, or the tables disagree with the graph or with each other's states.

    Examples:
        >>> import jaxbn
        >>> peer = jaxbn.to_pgmpy(jaxbn.example_network("fig1"))  # doctest: +SKIP
        >>> jaxbn.from_pgmpy(peer).structure.parents["Payment"]  # doctest: +SKIP
        ('Income', 'Deposit')
    """
    cpds = {cpd.variable: cpd for cpd in peer.get_cpds() if hasattr(cpd, "state_names")}
    if lacking := [name for name in peer.nodes if name not in cpds]:
        raise JaxbnError(f"Variable {lacking[0]!r} has no discrete table.")
    states = {str(name): cpds[name].state_names[name] for name in peer.nodes}
    tables = {}
    for name, cpd in cpds.items():
        if set(cpd.variables[1:]) != set(peer.predecessors(name)):
            raise JaxbnError(f"The table of {name!r} does not have the parents that the graph gives it.")
        table = np.moveaxis(np.asarray(cpd.values), 0, -1)
        for axis, parent in enumerate(cpd.variables[1:]):  # Each table has its own order of a parent's states.
            listed = list(cpd.state_names[parent])
            wanted = states[str(parent)]
            if set(listed) != set(wanted):
                raise JaxbnError(f"The tables of {name!r} and {parent!r} disagree on the states of {parent!r}.")
            table = table.take([listed.index(state) for state in wanted], axis)
        tables[str(name)] = table
    parents = {str(name): list(map(str, cpd.variables[1:])) for name, cpd in cpds.items()}
    return Network.from_tables(structure_of(states, parents), tables)


def to_pyagrum(network: Network) -> Any:
    """Converts a network for pyAgrum, which must be installed.

    Args:
        network: The network, which must not be a batch.

    Returns:
        A pyAgrum `BayesNet` with the same variables and tables. Its states are text.

    Raises:
        JaxbnError: If a table has a row that no data reached.

    Examples:
        >>> import jaxbn
        >>> jaxbn.to_pyagrum(jaxbn.example_network("fig1")).size()  # doctest: +SKIP
        5
    """
    import pyagrum

    structure = network.structure
    peer = pyagrum.BayesNet()
    for name, states in structure.states.items():
        peer.add(pyagrum.LabelizedVariable(name, name, list(map(str, states))))
    for name, table in whole_tables(network).items():
        for parent in reversed(structure.parents[name]):  # In pyAgrum the first axis varies fastest.
            peer.addArc(parent, name)
        peer.cpt(name).fillWith(table.ravel().tolist())
    return peer


def from_pyagrum(peer: Any) -> Network:
    """Converts a network from pyAgrum.

    Args:
        peer: A pyAgrum `BayesNet`.

    Returns:
        The network, with its variables in the order of pyAgrum's node numbers. Its states are text.

    Examples:
        >>> import jaxbn
        >>> peer = jaxbn.to_pyagrum(jaxbn.example_network("fig1"))  # doctest: +SKIP
        >>> jaxbn.from_pyagrum(peer).structure.parents["Payment"]  # doctest: +SKIP
        ('Income', 'Deposit')
    """
    nodes = {peer.variable(node).name(): node for node in sorted(peer.nodes())}
    states = {name: peer.variable(node).labels() for name, node in nodes.items()}
    # A table names its own variable first, and then its parents in the reverse of the array's order.
    structure = structure_of(states, {name: peer.cpt(node).names[:0:-1] for name, node in nodes.items()})
    return Network.from_tables(structure, {name: peer.cpt(node).toarray() for name, node in nodes.items()})
