"""The counts of simulated training sets, drawn by splitting counts or by drawing rows, whichever is cheaper."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int, PRNGKeyArray

from jaxbn.core.inference.marginals import joined, tables_of
from jaxbn.core.inference.sampling import sample
from jaxbn.core.learning.counts import Counts, check_n, count
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import devices, tracing
from jaxbn.core.numerics.chunks import chunk_size, join
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.errors import JaxbnError, TooLargeError, check_count
from jaxbn.methods.distribution.needed_counts import NeededCounts, needed_counts
from jaxbn.methods.distribution.splitting import MAX_SPLITS, VALUES_PER_SPLIT, Splitter, splits_needed, splitter

MAX_RESULTS = 2**27
"""The most numbers in a result. They take 512 MB in 32 bits."""
MAX_VALUES = 2**36
"""The most values that are drawn row by row, which bounds the time: the training sets times rows times variables."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RowSampler:
    """Draws the counts of `batch` training sets of `n` rows at a time, by drawing the rows in chunks."""

    needed: NeededCounts = field(metadata={"static": True})
    n: int = field(metadata={"static": True})
    batch: int = field(metadata={"static": True})
    network: Network

    @property
    def work(self) -> int:
        """The work of drawing one training set."""
        return self.n * len(self.network.structure.variables)

    def draw(self, key: PRNGKeyArray) -> Int[Array, "batch cells"]:
        counted = self.needed.structure
        source = self.network.structure
        columns = np.array([source.index(name) for name in counted.variables])
        # All variables' codes lie end to end, so that one look-up merges the states of every column.
        codes = np.concatenate(self.needed.codes).astype(np.int32)
        offsets = np.cumsum([0, *map(len, self.needed.codes)], dtype=np.int32)[:-1]
        chunks = -(-self.n // chunk_size(self.n, len(source.variables)))
        size = -(-self.n // chunks)

        def add_chunk(totals: Int[Array, "batch cells"], number: Int[Array, ""]) -> tuple[Array, None]:
            rows = sample(jax.random.fold_in(key, number), self.network, self.batch * size)
            rows = jnp.asarray(codes)[rows[:, columns] + offsets[None]].reshape(self.batch, size, -1)
            # Rows past the n-th are made wholly missing, so that they count nowhere.
            rows = jnp.where((number * size + jnp.arange(size) < self.n)[None, :, None], rows, -1)
            return totals + jax.vmap(lambda data: count(counted, data).cells)(rows), None

        return jax.lax.scan(add_chunk, jnp.zeros((self.batch, counted.cells), jnp.int32), jnp.arange(chunks))[0]


CountSampler = Splitter | RowSampler


def count_sampler(network: Network, needed: NeededCounts, n: Any, draws: int) -> CountSampler:
    """Returns a sampler that splits counts, unless drawing rows is cheaper. An `n` that is an array always splits."""
    structure = network.structure
    ancestors = structure.ancestors(needed.tables)
    try:
        splits = splits_needed(structure, needed)
    except TooLargeError:
        splits = MAX_SPLITS + 1
    if splits <= MAX_SPLITS and (not isinstance(n, int) or splits * VALUES_PER_SPLIT <= n * len(ancestors)):
        return splitter(network, needed, n, draws)
    if not isinstance(n, int):
        raise TooLargeError(
            "This network is too tangled to split counts, which a search over N or a traced N needs; "
            "compute the sampling distribution at each N that you have in mind."
        )
    check_rows(draws, n, len(ancestors))
    probs = jnp.asarray(joined([factor.values for factor in tables_of(network, ancestors)]))
    batch = chunk_size(draws, max(n * len(ancestors), needed.structure.cells))
    return RowSampler(needed, n, batch, Network(needed_counts(structure, ancestors).structure, probs))


def to_draw_from(network: Network) -> Network:
    """Returns the network, but refuses a gradient in it. Drawn counts are whole numbers, so JAX would give 0."""
    return _without_gradient(network) if tracing.is_traced(network.probs) else network


@jax.custom_jvp
def _without_gradient(network: Network) -> Network:
    return network


@_without_gradient.defjvp
def _refuse_gradient(primals: Any, tangents: Any) -> Any:
    raise JaxbnError(
        "Drawn training sets have no gradient in the network's tables; differentiate sampling_distribution with "
        "method='convolution' or 'enumeration', or pass jax.lax.stop_gradient(network)."
    )


def check_rows(draws: int, n: int, variables: int) -> None:
    """Raises if drawing these training sets row by row would take too long."""
    if draws * n * variables > MAX_VALUES:
        raise TooLargeError(
            f"Drawing {draws:,} training sets of {n:,} rows one row at a time is past the limit of {MAX_VALUES:,} "
            f"values; ask for at most {MAX_VALUES // (n * variables):,} draws, or use method='convolution'."
        )


def check_results(draws: int, per_draw: int) -> None:
    """Raises if the result would take too much memory."""
    if draws * per_draw > MAX_RESULTS:
        raise TooLargeError(
            f"{draws:,} draws of {per_draw:,} numbers each is past the limit of {MAX_RESULTS:,}; ask for fewer at once."
        )


def over_training_sets(key: PRNGKeyArray, sampler: CountSampler, draws: int, statistic: Any, mesh: Any) -> Array:
    """Applies `statistic` to each batch's counts, and joins the results along a first axis of `draws`.

    A batch's key goes by its number, not by its device, so the draws are the same with any mesh.
    """
    of_batches = partial(jax.lax.map, lambda number: statistic(sampler.draw(jax.random.fold_in(key, number))))
    batch_numbers = jnp.arange(-(-draws // sampler.batch))
    return join(devices.over_parts(of_batches, mesh, batch_numbers, result="gathered"), draws)


def simulate_counts(key: PRNGKeyArray, network: Network, n: int, draws: int, *, mesh: Mesh | None = None) -> Counts:
    """Draws the counts of many training sets, distributed just as if their rows were drawn and counted.

    Where it is cheaper, `n` is split by binomial draws down a junction tree, at a cost that does not grow with `n`.

    Args:
        key: A JAX random key.
        network: The network to draw from.
        n: The number of rows in a training set.
        draws: The number of training sets.
        mesh: The devices to spread the training sets over.

    Returns:
        `Counts` whose `cells` have shape `[draws, cells]`.

    Raises:
        TooLargeError: If the counts would be more than 2**27 numbers, or too many rows would have to be drawn.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> counts = jaxbn.simulate_counts(jax.random.key(0), jaxbn.example_network("fig1"), n=10**6, draws=2)
        >>> [[round(rows / 10**6, 2) for rows in table] for table in counts.table("Income").tolist()]
        [[0.3, 0.7], [0.3, 0.7]]
    """
    structure = network.structure
    draws = check_count(draws, "draws")
    check_results(draws, structure.cells)
    sampler = count_sampler(to_draw_from(network), needed_counts(structure, structure.states), check_n(n), draws)
    # Batches that come out even spare a copy of the whole result.
    even = (batch for batch in range(sampler.batch, sampler.batch // 2, -1) if draws % batch == 0)
    sampler = replace(sampler, batch=next(even, sampler.batch))
    with job_of(draws * sampler.work):
        return Counts(structure, draw_counts(key, sampler, draws, devices.flat(mesh)))


@partial(job_jit, static_argnames=("draws", "mesh"))
def draw_counts(key: Array, sampler: CountSampler, draws: int, mesh: Mesh | None = None) -> Int[Array, "draws cells"]:
    return over_training_sets(key, sampler, draws, lambda counts: counts, mesh)
