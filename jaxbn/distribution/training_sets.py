"""The counts of simulated training sets, drawn in whichever way is cheaper."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from jaxbn.distribution.needed_counts import NeededCounts, needed_counts
from jaxbn.distribution.splitting import MAX_SPLITS, Splitter, splits_needed, splitter
from jaxbn.errors import TooLargeError, check_count
from jaxbn.inference.marginals import joined, tables_of
from jaxbn.inference.sampling import sample
from jaxbn.learning.counts import Counts, check_n, count
from jaxbn.model.network import Network
from jaxbn.numerics import devices
from jaxbn.numerics.chunks import chunk_size, join

MAX_RESULTS = 2**27
MAX_VALUES = 2**36
VALUES_PER_SPLIT = 20
"""One binomial draw costs about as much as drawing and counting this many values."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RowDrawer:
    needed: NeededCounts = field(metadata={"static": True})
    n: int = field(metadata={"static": True})
    batch: int = field(metadata={"static": True})
    network: Network

    def draw(self, key: Array) -> Array:
        """`[batch, cells]`: the counts of so many training sets."""
        counted = self.needed.structure
        source = self.network.structure
        columns = np.array([source.index(name) for name in counted.variables])
        codes = np.concatenate(self.needed.codes).astype(np.int32)
        offsets = np.cumsum([0, *map(len, self.needed.codes)], dtype=np.int32)[:-1]
        blocks = -(-self.n // chunk_size(self.n, len(source.variables)))
        size = -(-self.n // blocks)

        def add(totals: Array, number: Array) -> tuple[Array, None]:
            rows = sample(jax.random.fold_in(key, number), self.network, self.batch * size)
            rows = jnp.asarray(codes)[rows[:, columns] + offsets[None]].reshape(self.batch, size, -1)
            rows = jnp.where((number * size + jnp.arange(size) < self.n)[None, :, None], rows, -1)
            return totals + jax.vmap(lambda data: count(counted, data).cells)(rows), None

        return lax.scan(add, jnp.zeros((self.batch, counted.cells), jnp.int32), jnp.arange(blocks))[0]


Drawer = Splitter | RowDrawer


def drawer(network: Network, wanted: NeededCounts, n: Any, draws: int) -> Drawer:
    """Split counts unless drawing rows is cheaper. An `n` that is an array always splits."""
    structure = network.structure
    above = structure.ancestors(wanted.tables)
    try:
        splits = splits_needed(structure, wanted)
    except TooLargeError:
        splits = MAX_SPLITS + 1
    if splits <= MAX_SPLITS and (not isinstance(n, int) or splits * VALUES_PER_SPLIT <= n * len(above)):
        return splitter(network, wanted, n, draws)
    if not isinstance(n, int):
        raise TooLargeError(
            "This network is too tangled to split counts, which a search over N or a traced N needs; "
            "compute the sampling distribution at each N that you have in mind."
        )
    check_rows(draws, n, len(above))
    part = needed_counts(structure, above).structure
    probs = jnp.asarray(joined([factor.values for factor in tables_of(network, above)]))
    return RowDrawer(wanted, n, chunk_size(draws, max(n * len(above), wanted.structure.cells)), Network(part, probs))


def check_rows(draws: int, n: int, variables: int) -> None:
    if draws * n * variables > MAX_VALUES:
        raise TooLargeError(
            f"Drawing {draws:,} training sets of {n:,} rows one row at a time is past the limit of {MAX_VALUES:,} "
            f"values; ask for at most {MAX_VALUES // (n * variables):,} draws, or use method='convolution'."
        )


def check_results(draws: int, each: int) -> None:
    if draws * each > MAX_RESULTS:
        raise TooLargeError(
            f"{draws:,} draws of {each:,} numbers each is past the limit of {MAX_RESULTS:,}; ask for fewer at once."
        )


def over_training_sets(key: Array, source: Drawer, draws: int, summarise: Any, mesh: Mesh | None = None) -> Array:
    """`[draws, ...]`: `summarise` of each batch's counts. A batch's key goes by its number, not by its device."""
    work = partial(lax.map, lambda number: summarise(source.draw(jax.random.fold_in(key, number))))
    return join(devices.over_parts(work, mesh, jnp.arange(-(-draws // source.batch)), result="gathered"), draws)


def simulate_counts(key: Array, network: Network, n: int, draws: int, *, mesh: Mesh | None = None) -> Counts:
    """The counts `[draws, cells]` of training sets of `n` rows, distributed just as if the rows were drawn."""
    structure = network.structure
    draws = check_count(draws, "draws")
    check_results(draws, structure.cells)
    source = drawer(network, needed_counts(structure, structure.states), check_n(n), draws)
    return Counts(structure, draw_counts(key, source, draws, devices.flat(mesh)))


@partial(jax.jit, static_argnames=("draws", "mesh"))
def draw_counts(key: Array, source: Drawer, draws: int, mesh: Mesh | None = None) -> Array:
    return over_training_sets(key, source, draws, lambda cells: cells, mesh)
