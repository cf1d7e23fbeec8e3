"""Expected counts, which share each incomplete row among the cells that it may fall in."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.core.inference.plan import query_plan
from jaxbn.core.inference.polynomial import polynomial
from jaxbn.core.inference.problem import MAX_QUERY_CELLS, QueryProblem, pose, report_impossible
from jaxbn.core.learning.counts import Counts
from jaxbn.core.model.network import Network
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics.chunks import join, split
from jaxbn.core.numerics.compiling import kept_jit


def expected_counts(
    network: Network,
    data: Int[ArrayLike, "rows variables"],
    weights: Float[ArrayLike, "rows"] | None = None,
    *,
    missing: Collection[str] | None = None,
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
        missing: The only variables that may be missing. See `marginals` for when it is needed.

    Returns:
        The `Counts`, with the network's batch axes. A row of probability zero counts nowhere, and outside `jit` a
        notice names it.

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
    counts, logs = counts_and_log_likelihoods(network, data, weights, missing=missing)
    report_impossible(jnp.isneginf(logs), "nothing is counted there")
    return counts


def counts_and_log_likelihoods(
    network: Network,
    data: Int[ArrayLike, "rows variables"],
    weights: Float[ArrayLike, "rows"] | None = None,
    *,
    missing: Collection[str] | None = None,
) -> tuple[Counts, Float[Array, "... rows"]]:
    """Returns `expected_counts`, and from the same pass the log probability of each row's observed values.

    The logs are not weighted. That of an impossible row is -inf, with a gradient of zero.
    """
    problem = pose(network, data, soft=None, missing=missing, wanted="counts")
    rows = len(problem.data)
    cells, logs = _expect(problem, jnp.asarray(kernel_weights(weights, rows)))
    return Counts(network.structure, cells), logs


def expect_unchecked(
    network: Network, data: Int[Array, "rows variables"], weights: Float[Array, "rows"], missing: Collection[str] | None
) -> tuple[Float[Array, "cells"], Float[Array, "rows"]]:
    """Returns the expected counts and the rows' log probabilities, for EM's loop.

    That loop knows that only the `missing` variables have gaps, so the rows are not checked.
    """
    structure = network.structure
    everything = frozenset(structure.variables)
    observed = frozenset() if missing is None else everything.difference(missing)
    plan = query_plan(structure, (), observed, everything)
    plan.check_size("EM", "use a simpler graph, or rows with gaps in fewer variables", MAX_QUERY_CELLS)
    circuit = polynomial(structure, plan, observed, "counts", (), None)
    return _expect(QueryProblem(circuit, network.probs, data, soft=None), weights)


@kept_jit
def _expect(problem: QueryProblem, weights: Float[Array, "rows"]) -> tuple[Float[Array, "... cells"], Array]:
    circuit = problem.circuit
    size = circuit.lanes(len(weights))
    varying = len(circuit.tables.table)
    chunks = split(problem.data, size), split(weights.astype(problem.probs.dtype), size)

    def of_network(probs: Float[Array, "cells"]) -> tuple[Float[Array, "cells"], Float[Array, "rows"]]:
        tables = circuit.load_tables(probs[:, None])

        @jax.checkpoint  # A gradient recomputes each chunk's slots, and so need not keep those of all chunks.
        def count_chunk(rows: Int[Array, "size variables"], weights: Float[Array, "size"]) -> tuple[Array, Array]:
            columns = rows.T.astype(jnp.int32)
            slots = circuit.run(tables, columns)
            shares = circuit.shares(slots) * weights[None]
            fixed_cells = circuit.tables.cell[varying:]
            counts = jnp.zeros_like(probs).at[fixed_cells].set(shares[varying:].sum(1), unique_indices=True)
            if varying:
                counts = counts.at[circuit.varying_cells(columns)].add(shares[:varying])
            return counts, slots.take(circuit.result[0]).log()

        def add_chunk(carry: tuple[Array, Array], chunk: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
            # What each addition rounds away is carried into the next, so float32 stays accurate over many chunks.
            totals, lost = carry
            counts, logs = count_chunk(*chunk)
            added = counts + lost
            new_totals = totals + added
            return (new_totals, added - (new_totals - totals)), logs

        (totals, _), logs = lax.scan(add_chunk, (jnp.zeros_like(probs), jnp.zeros_like(probs)), chunks)
        return totals, join(logs, len(weights))

    return problem.for_each_network(of_network, size)
