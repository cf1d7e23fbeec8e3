"""Expected counts, which share each incomplete row among the cells that it may fall in."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.inference.polynomial import Polynomial, polynomial, tables_in
from jaxbn.learning.counts import Counts, checked_weights
from jaxbn.model.encoding import checked
from jaxbn.model.network import Network
from jaxbn.numerics.chunks import join, split


def expected_counts(
    network: Network, data: Int[ArrayLike, "rows variables"], weights: Float[ArrayLike, "rows"] | None = None
) -> Counts:
    r"""Computes the counts that incomplete rows are expected to have, under a network.

    The count of the cell with parent states $j$ and own state $k$ is

    $$n_{jk} = \sum_r w_r \, P(\mathrm{pa} = j, x = k \mid e_r)$$

    where $e_r$ holds the observed values of row $r$, and $w_r$ is its weight. This is the E-step of EM. For complete
    rows it equals `count`. It works under `jit`, `vmap` and `grad`.

    Args:
        network: A network, or a batch of them.
        data: Encoded rows, as from `encode`, with -1 for a missing value.
        weights: How many cases each row stands for.

    Returns:
        The `Counts`, with the network's batch axes. A row of probability zero counts nowhere.

    Raises:
        JaxbnError: If the data is malformed, or the weights are not one finite number, 0 or more, a row.
        TooLargeError: If summing out the missing values needs too much memory.

    Examples:
        The ground is wet in both rows. In the second it is not known whether it rained, and the odds are even:

        >>> import jaxbn
        >>> import numpy as np
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> network = jaxbn.Network.from_tables(structure, {"rain": [0.8, 0.2], "wet": [[0.75, 0.25], [0, 1]]})
        >>> counts = jaxbn.expected_counts(network, np.array([[1, 1], [-1, 1]]))
        >>> np.asarray(counts.table("rain"), float).round(3).tolist()
        [0.5, 1.5]
    """
    return counts_and_log_likelihoods(network, data, weights)[0]


def counts_and_log_likelihoods(
    network: Network, data: Int[ArrayLike, "rows variables"], weights: Float[ArrayLike, "rows"] | None = None
) -> tuple[Counts, Float[Array, "... rows"]]:
    """Returns `expected_counts`, and from the same pass the log probability of each row's observed values.

    The logs are not weighted. That of an impossible row is -inf, with a gradient of zero.
    """
    structure = network.structure
    rows = checked(structure, data)
    probs = tables_in(network)
    weights = jnp.ones(len(rows), probs.dtype) if weights is None else checked_weights(weights, len(rows))
    cells, logs = _expect(polynomial(structure, derivatives="tables"), probs, rows, weights.astype(probs.dtype))
    return Counts(structure, cells), logs


@jax.jit
def _expect(
    circuit: Polynomial, probs: Float[Array, "... cells"], data: Int[Array, "rows variables"], weights: Array
) -> tuple[Float[Array, "... cells"], Float[Array, "... rows"]]:
    size = circuit.lanes(len(data))

    def of_network(probs: Float[Array, "cells"]) -> tuple[Array, Array]:
        tables = circuit.load_tables(probs[:, None])

        @jax.checkpoint  # A gradient recomputes each chunk's slots, and so need not keep those of all chunks.
        def add_chunk(totals: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, weights = chunk
            slots = circuit.run(tables, rows)
            return totals + (circuit.shares(slots) * weights[None]).sum(1), slots.take(circuit.result[0]).log()

        totals, logs = lax.scan(add_chunk, jnp.zeros_like(probs), (split(data, size), split(weights, size)))
        return totals, join(logs, len(data))

    return jnp.vectorize(of_network, signature="(cells)->(cells),(rows)")(probs)
