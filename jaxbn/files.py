"""Reading tables, reading and writing networks, and converting to and from pgmpy and pyAgrum."""

from jaxbn.tables.io.networks import read_network, to_dot, write_network
from jaxbn.tables.io.peers import from_pgmpy, from_pyagrum, to_pgmpy, to_pyagrum
from jaxbn.tables.io.tables import read_batches, read_table

__all__ = [
    "from_pgmpy",
    "from_pyagrum",
    "read_batches",
    "read_network",
    "read_table",
    "to_dot",
    "to_pgmpy",
    "to_pyagrum",
    "write_network",
]
