"""A network seen as unconstrained parameters."""

from collections.abc import Collection
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbn.errors import JaxbnError
from jaxbn.model.layout import TableRows, layout, span
from jaxbn.model.network import Network, single
from jaxbn.numerics import safe


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FreeTables:
    """Each row of a table as softmax(log start + shift). Any shifts give a normalised network.

    Zeros stay zero, and frozen tables stay exactly as they are.
    """

    start: Network
    rows: TableRows
    movable: np.ndarray

    @classmethod
    def around(cls, network: Network, frozen: Collection[str] = ()) -> "FreeTables":
        structure = network.structure
        movable = np.ones(structure.cells, bool)
        for name in [frozen] if isinstance(frozen, str) else frozen:
            movable[span(structure, name)] = False
        if not movable.any():
            raise JaxbnError("Every table is frozen, so there is nothing to tune.")
        return cls(Network(structure, single(network)), layout(structure).rows, movable)

    def zeros(self) -> Array:
        """The shifts `[cells]` that give the start."""
        return jnp.zeros_like(self.start.probs)

    def network(self, shifts: Array) -> Network:
        logs = safe.log(self.start.probs) + shifts
        tops = jax.ops.segment_max(jax.lax.stop_gradient(logs), self.rows.of_cell, len(self.rows.starts))
        # The floor keeps a cell that was possible from underflowing to a zero that rules cases out.
        floor = np.log(jnp.finfo(logs.dtype).tiny) / 2
        weights = jnp.where(
            self.start.probs > 0, jnp.exp(jnp.maximum(logs - safe.finite(tops)[self.rows.of_cell], float(floor))), 0
        )
        moved = safe.divide(weights, self.rows.total(weights))
        return Network(self.start.structure, jnp.where(self.movable, moved, self.start.probs))
