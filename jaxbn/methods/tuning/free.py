"""A network's tables as unconstrained parameters, which any optimiser can move."""

from collections.abc import Collection
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxbn.core.model.layout import TableRows, layout, span
from jaxbn.core.model.network import Network, single
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.errors import JaxbnError


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class FreeTables:
    r"""A network's tables as a function of unconstrained shifts, one for each cell. It is a pytree.

    Row $j$ of a table is

    $$\theta_{jk} = \frac{\theta^0_{jk} e^{s_{jk}}}{\sum_l \theta^0_{jl} e^{s_{jl}}}$$

    where $\theta^0$ is the start and $s$ the shifts. So any shifts give a normalised network. Zeros stay zero, and
    frozen tables stay exactly as they are.

    Attributes:
        start: The network that shifts of 0 give.
        rows: Which table row each cell is in.
        movable: For each cell, whether its table may change.

    Examples:
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> free = jaxbn.FreeTables.around(jaxbn.Network(coin, np.array([0.5, 0.5])))
        >>> shifted = free.network(free.zeros().at[0].set(np.log(3)))
        >>> [round(p, 2) for p in shifted.table("toss").tolist()]
        [0.75, 0.25]
    """

    start: Network
    rows: TableRows
    movable: Bool[np.ndarray, "cells"]

    @classmethod
    def around(cls, network: Network, frozen: Collection[str] = ()) -> "FreeTables":
        """Makes the unconstrained view of a network.

        Args:
            network: The network to start from.
            frozen: The variables whose tables must not change.

        Returns:
            The `FreeTables` that start at the network.

        Raises:
            JaxbnError: If every table is frozen.
        """
        structure = network.structure
        movable = np.ones(structure.cells, bool)
        for name in [frozen] if isinstance(frozen, str) else frozen:
            movable[span(structure, name)] = False
        if not movable.any():
            raise JaxbnError("Every table is frozen, so there is nothing to tune.")
        return cls(Network(structure, single(network)), layout(structure).rows, movable)

    def zeros(self) -> Float[Array, "cells"]:
        """Gives the shifts at which the network is the start.

        Returns:
            A zero for each cell.
        """
        return jnp.zeros_like(self.start.probs)

    @job_jit
    def network(self, shifts: Float[Array, "cells"]) -> Network:
        """Applies shifts to the start. This is differentiable.

        Args:
            shifts: What to add to each cell's log probability.

        Returns:
            The shifted and normalised `Network`.
        """
        logs = safe.log(self.start.probs) + shifts
        row_maxima = jax.ops.segment_max(jax.lax.stop_gradient(logs), self.rows.of_cell, len(self.rows.starts))
        # The floor keeps a cell that was possible from underflowing to a zero that rules cases out.
        floor = float(np.log(jnp.finfo(logs.dtype).tiny) / 2)
        relative_logs = jnp.maximum(logs - safe.finite(row_maxima)[self.rows.of_cell], floor)
        weights = jnp.where(self.start.probs > 0, jnp.exp(relative_logs), 0)
        shifted = safe.divide(weights, self.rows.total(weights))
        return Network(self.start.structure, jnp.where(self.movable, shifted, self.start.probs))
