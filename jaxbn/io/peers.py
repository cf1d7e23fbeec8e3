"""Networks as pgmpy and pyAgrum hold them. Neither library is needed until its function is called."""

from typing import Any

import numpy as np

from jaxbn.errors import JaxbnError
from jaxbn.io.formats.common import structure_of
from jaxbn.io.networks import whole_tables
from jaxbn.model.network import Network


def to_pgmpy(network: Network) -> Any:
    """A pgmpy `DiscreteBayesianNetwork`."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    structure = network.structure
    peer = DiscreteBayesianNetwork()
    peer.add_nodes_from(structure.variables)
    peer.add_edges_from(structure.edges)
    for name, table in whole_tables(network).items():
        states = {member: list(structure.states[member]) for member in structure.family(name)}
        columns = table.reshape(-1, table.shape[-1]).T
        parents = list(structure.parents[name])
        peer.add_cpds(
            TabularCPD(name, len(columns), columns, parents or None, table.shape[:-1] or None, state_names=states)
        )
    return peer


def from_pgmpy(peer: Any) -> Network:
    """From a pgmpy `DiscreteBayesianNetwork`."""
    cpds = {cpd.variable: cpd for cpd in peer.get_cpds() if hasattr(cpd, "state_names")}
    if lacking := [name for name in peer.nodes if name not in cpds]:
        raise JaxbnError(f"Variable {lacking[0]!r} has no discrete table.")
    states = {str(name): cpds[name].state_names[name] for name in peer.nodes}
    tables = {}
    for name, cpd in cpds.items():
        if set(cpd.variables[1:]) != set(peer.predecessors(name)):
            raise JaxbnError(f"The table of {name!r} does not have the parents that the graph gives it.")
        table = np.moveaxis(np.asarray(cpd.values), 0, -1)
        for axis, parent in enumerate(cpd.variables[1:]):  # each table keeps its own order of a parent's states
            own = list(cpd.state_names[parent])
            wanted = states[str(parent)]
            if set(own) != set(wanted):
                raise JaxbnError(f"The tables of {name!r} and {parent!r} disagree on the states of {parent!r}.")
            table = table.take([own.index(state) for state in wanted], axis)
        tables[str(name)] = table
    parents = {str(name): list(map(str, cpd.variables[1:])) for name, cpd in cpds.items()}
    return Network.from_tables(structure_of(states, parents), tables)


def to_pyagrum(network: Network) -> Any:
    """A pyAgrum `BayesNet`, whose states are text."""
    import pyagrum

    structure = network.structure
    peer = pyagrum.BayesNet()
    for name, states in structure.states.items():
        peer.add(pyagrum.LabelizedVariable(name, name, list(map(str, states))))
    for name, table in whole_tables(network).items():
        for parent in reversed(structure.parents[name]):  # its first axis varies fastest
            peer.addArc(parent, name)
        peer.cpt(name).fillWith(table.ravel().tolist())
    return peer


def from_pyagrum(peer: Any) -> Network:
    """From a pyAgrum `BayesNet`."""
    nodes = {peer.variable(node).name(): node for node in sorted(peer.nodes())}
    states = {name: peer.variable(node).labels() for name, node in nodes.items()}
    structure = structure_of(states, {name: peer.cpt(node).names[:0:-1] for name, node in nodes.items()})
    return Network.from_tables(structure, {name: peer.cpt(node).toarray() for name, node in nodes.items()})
