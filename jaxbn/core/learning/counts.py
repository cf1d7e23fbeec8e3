"""Counting rows into tables, and estimating probabilities from the counts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, Real

from jaxbn.core.learning.gaps import QUICK_VALUES, biasing_gaps, notice_bias
from jaxbn.core.learning.joint_tables import JointTables, joint_tables
from jaxbn.core.model.encoding import as_codes, checked
from jaxbn.core.model.layout import Lookup, TableRows, layout, table_of
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import MAX_N, Structure
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics import devices, safe, tracing
from jaxbn.core.numerics.chunks import chunk_size, is_wide, map_chunks, split, starts
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.errors import JaxbnError, TooLargeError, check_count

DEFAULT_PRIOR = 0.5
"""This is Jeffreys' prior. It moves an estimate little, but keeps a cell that no row reached from being impossible."""
MAX_DRAWN_CELLS = 2**27
"""The most cells in a batch of drawn networks. They take 512 MB in float32."""
MANY_VALUES = 2**21
"""The fewest values for which counting and estimating use methods that are faster, but cost more to set up."""
ROWS_PER_SUM = 1024
"""The most weights that an accelerator adds into one sum. A longer float32 sum would lose more digits."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Counts:
    """The number of rows seen in each cell of each table. It is a pytree, made by `count`.

    Counts with the same structure can be added with `+` or `sum`, so a large table can be counted in parts.

    Attributes:
        structure: The structure whose tables are counted.
        cells: The counts, laid out like a network's `probs`. Leading axes make a batch.

    Examples:
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> counts = jaxbn.count(coin, np.array([[0], [0], [1]]))
        >>> (counts + counts).table("toss").tolist()
        [4, 2]
    """

    structure: Structure = field(metadata={"static": True})
    cells: Real[Array, "... cells"]

    def table(self, name: str) -> Real[Array, "... states"]:
        """Gives one variable's counts.

        Args:
            name: The variable.

        Returns:
            An array with any batch axes, the parents' axes in order, and then the variable's own.
        """
        return table_of(self.structure, self.cells, name)

    def __add__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        if other.structure != self.structure:
            raise JaxbnError("Counts can be added only if they have the same structure.")
        total = self.cells + other.cells
        if tracing.fails_check(total, lambda cells: ~(cells < 0)):  # An integer that overflows turns negative.
            raise TooLargeError("A cell's count is past the limit of 2**31 - 1 rows; count with weights, under x64.")
        return Counts(self.structure, total)

    def __radd__(self, other: int) -> "Counts":
        return self if other == 0 else NotImplemented  # `sum` starts from 0.


def count(
    structure: Structure,
    data: Int[ArrayLike, "rows variables"],
    weights: Float[ArrayLike, "rows"] | None = None,
    *,
    mesh: Mesh | None = None,
) -> Counts:
    """Counts rows into a structure's tables.

    Rows with gaps are counted table by table. That biases the tables if a variable's gaps depend on one of its
    descendants. If the rows show such a dependence and are not traced, there is a notice. `em` is right in that case
    too.

    Args:
        structure: The graph and its variables' states.
        data: The encoded rows, with -1 for a missing value. An incomplete row counts in every
            table whose variables it has.
        weights: How many cases each row stands for.
        mesh: The devices to spread the rows over.

    Returns:
        The `Counts`: integers, or sums of the weights.

    Raises:
        JaxbnError: If the rows do not fit the structure, or the weights are not one finite number, 0 or more, a row.

    Examples:
        >>> import jaxbn
        >>> import numpy as np
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> counts = jaxbn.count(structure, np.array([[0, 0], [1, 1], [1, -1]]))
        >>> counts.table("rain").tolist(), counts.table("wet").tolist()
        ([1, 2], [[1, 0], [0, 1]])
    """
    rows = as_codes(structure, data)
    counts = count_quietly(structure, rows, weights, mesh=mesh)
    notice_bias(biasing_gaps(structure, rows, weights, most_values=QUICK_VALUES), "`count`", "fit them with `em`")
    return counts


def count_quietly(
    structure: Structure,
    data: Int[ArrayLike, "rows variables"],
    weights: Float[ArrayLike, "rows"] | None = None,
    *,
    mesh: Mesh | None = None,
) -> Counts:
    """`count` without its notice, for callers that deal with gaps themselves."""
    rows = as_codes(structure, data)
    mesh = devices.flat(mesh)
    if weights is None and rows.size >= MANY_VALUES and (joint := joint_tables(structure)):
        cells, out_of_range = _count_jointly(*joint, _on_devices(mesh, rows), structure.cells, mesh)
        # That pass checks the codes too, unless its result is traced, or their type changed on the way in.
        changed = rows.dtype.kind == "u" or rows.dtype != jax.dtypes.canonicalize_dtype(rows.dtype)
        if changed or tracing.concrete(out_of_range) != 0:
            checked(structure, rows)
        return Counts(structure, cells)
    checked(structure, rows)
    if weights is not None:
        weights = _on_devices(mesh, kernel_weights(weights, len(rows)), fill=0)
    cells = _count_by_table(layout(structure).lookup, _on_devices(mesh, rows), weights, structure.cells, mesh)
    return Counts(structure, cells)


def _on_devices(mesh: Mesh | None, by_row: Any, fill: int = -1) -> Any:
    """Gives each device its own rows. They are padded with wholly missing ones, which count nowhere."""
    if mesh is None:
        return by_row
    # Unsigned codes cannot hold the padding.
    return devices.spread(mesh, by_row.astype(np.int32) if by_row.dtype.kind == "u" else by_row, fill=fill)


def add_rows(totals: Real[Array, "cells ..."], lookup: Lookup, chunk: Array, weights: Real[Array, "rows ..."]) -> Array:
    """Adds each row's weight to the cell that it falls in, in every table whose variables it has."""
    cells_by_table = lookup.find(chunk.T, len(totals))  # A missing value points past the end, and is dropped.
    if is_wide():
        return _add_by_product(totals, cells_by_table.T, weights)
    return lax.scan(lambda sums, cells: (sums.at[cells].add(weights, mode="drop"), None), totals, cells_by_table)[0]


def _add_by_product(totals: Array, entries: Int[Array, "rows tables"], weights: Float[Array, "rows draws"]) -> Array:
    """Adds the weights by a matrix product, which an accelerator takes in one step and sums in a fixed order."""
    size = chunk_size(len(weights), len(totals))

    def add(sums: Array, part: tuple[Array, Array]) -> tuple[Array, None]:
        part_entries, part_weights = part
        rows = jnp.arange(size, dtype=jnp.int32)[:, None]
        falls_in = jnp.zeros((len(totals), size), weights.dtype).at[part_entries, rows].set(1, mode="drop")
        return sums + dot(falls_in, part_weights), None

    return lax.scan(add, totals, (split(entries, size), split(weights, size)))[0]


def _add_at_once(totals: Real[Array, "cells"], entries: Int[Array, "tables rows"], weights: Array) -> Array:
    """Adds each row's weight to its cell in every table, in one step, as an accelerator needs.

    The rows take turns among several sums for each cell. So threads seldom wait to add to the same number, and a sum
    of floats is short enough that the order of its additions changes only the last digits.
    """
    sums = chunk_size(-(-len(weights) // ROWS_PER_SUM), len(totals))
    turns = jnp.arange(len(weights), dtype=jnp.int32)[None] % sums
    partial_sums = jnp.zeros((sums, len(totals)), totals.dtype).at[turns, entries].add(weights[None], mode="drop")
    return totals + partial_sums.sum(0, dtype=totals.dtype)


@partial(job_jit, static_argnames=("cells", "mesh"))
def _count_by_table(lookup: Lookup, data: Array, weights: Array | None, cells: int, mesh: Mesh | None) -> Array:
    def add(totals: Real[Array, "cells"], chunk: Int[Array, "rows variables"], weights: Array) -> Array:
        if is_wide():
            return _add_at_once(totals, lookup.find(chunk.T, cells), weights)
        return add_rows(totals, lookup, chunk, weights)

    weights = jnp.ones(len(data), jnp.int32) if weights is None else weights
    return devices.over_parts(partial(_count, add, cells), mesh, data, weights, result="sum")


@partial(kept_jit, static_argnames=("joint_cells", "cells", "mesh"))
def _count_jointly(
    joint: JointTables, joint_cells: int, data: Int[Array, "rows variables"], cells: int, mesh: Mesh | None
) -> tuple[Int[Array, "cells"], Int[Array, ""]]:
    """Returns the counts, and a number that is 0 if every code is in range."""

    def add(totals: Int[Array, "joint_cells"], chunk: Int[Array, "rows variables"], weights: Array) -> Array:
        entries = joint.find(chunk, last_cell=joint_cells - 1)
        if is_wide():
            return _add_at_once(totals, entries.T, weights)
        return totals.at[entries].add(weights[:, None], mode="promise_in_bounds", wrap_negative_indices=False)

    weights = jnp.ones(len(data), jnp.int32)
    joint_counts = devices.over_parts(partial(_count, add, joint_cells), mesh, data, weights, result="sum")
    return joint.margins(joint_counts, cells), joint_counts[-1]


def _count(add: Callable[..., Array], cells: int, data: Int[Array, "rows variables"], weights: Array) -> Array:
    """Sums `add(zeros, chunk, weights)` over chunks of the rows."""
    size = chunk_size(len(data), data.shape[1])
    if is_wide() and jnp.issubdtype(weights.dtype, jnp.floating):
        # Large tables leave room for few sums, and then a chunk must be shorter.
        size = min(size, chunk_size(size, cells) * ROWS_PER_SUM)
    zeros = jnp.zeros(cells, weights.dtype)

    def add_chunk(totals: Real[Array, "cells"], bounds: Int[Array, "2"]) -> tuple[Array, None]:
        start, first_new = bounds
        chunk, chunk_weights = (lax.dynamic_slice_in_dim(array, start, size) for array in (data, weights))
        # The last chunk overlaps the one before it, and the rows that they share must count only once.
        chunk_weights = jnp.where(start + jnp.arange(size, dtype=jnp.int32) < first_new, 0, chunk_weights)
        # Summing each chunk from zero keeps float32 weights accurate far past 2**24 rows.
        return totals + add(zeros, chunk, chunk_weights), None

    bounds = jnp.stack([starts(len(data), size), jnp.arange(0, len(data), size, dtype=jnp.int32)], 1)
    return lax.scan(add_chunk, zeros, bounds)[0] if len(data) else zeros


def estimate(counts: Counts, prior: Float[ArrayLike, "..."] = DEFAULT_PRIOR) -> Network:
    r"""Estimates a network's tables from counts.

    Each cell's probability is

    $$\hat\theta_{jk} = \frac{n_{jk} + a}{\sum_l (n_{jl} + a)}$$

    where $n_{jk}$ counts the rows with parent states $j$ and own state $k$, and $a$ is the prior.

    Args:
        counts: The counts, from `count`.
        prior: What is added to every cell: a number, or an array `[cells]`. 0 gives maximum likelihood. A table row
            with no counts is then all zeros, and a case that needs it is impossible.

    Returns:
        A `Network` with the structure of the counts, and their batch axes.

    Raises:
        JaxbnError: If the prior is negative, is not finite, or has the wrong shape.

    Examples:
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> counts = jaxbn.count(coin, np.array([[0], [0], [0]]))
        >>> jaxbn.estimate(counts).table("toss").tolist()
        [0.875, 0.125]
        >>> jaxbn.estimate(counts, prior=0).table("toss").tolist()
        [1.0, 0.0]

    References:
        Egmont-Petersen, Feelders and Baesens (2005), for the table rows of zeros.
    """
    structure = counts.structure
    check_table_prior(structure, prior)
    return Network(structure, _estimate(layout(structure).rows, counts.cells, prior))


@job_jit
def _estimate(rows: TableRows, counts: Real[Array, "... cells"], prior: Array) -> Float[Array, "... cells"]:
    dtype = counts.dtype if jnp.issubdtype(counts.dtype, jnp.floating) else jnp.result_type(float)

    def normalise(counts: Real[Array, "... cells"]) -> Float[Array, "... cells"]:
        smoothed = (counts.astype(dtype) + jnp.broadcast_to(prior, counts.shape).astype(dtype)).T
        return safe.divide(smoothed, rows.total(smoothed)).T

    if counts.ndim == 2 and counts.size >= MANY_VALUES and not is_wide():
        # A large batch is transposed in chunks, each of which stays in the cache with its several copies.
        return map_chunks(normalise, counts, chunk_size(len(counts), 8 * counts.shape[1]))
    return normalise(counts)


def check_draws(structure: Structure, draws: int) -> None:
    """Raises unless `draws` is a number of networks that fit in memory."""
    check_count(draws, "draws")
    if structure.cells * draws > MAX_DRAWN_CELLS:
        largest = max(structure.variables, key=structure.size)
        raise TooLargeError(
            f"{draws:,} draws of {structure.cells:,} table cells is past the limit of {MAX_DRAWN_CELLS:,} "
            f"numbers ({largest!r} has the largest table); use fewer draws or bins, or a simpler graph."
        )


def check_n(n: Any) -> Any:
    """Returns a training set's size as an int, or as it is if traced. 1e6 will do for a million."""
    host = tracing.concrete(n)
    if host is None:
        return n
    if host.ndim or host.dtype.kind not in "iuf" or not host >= 1 or host != np.floor(host):
        raise JaxbnError(f"The training set's size N must be a whole number, 1 or more, not {n!r}.")
    if host > MAX_N:
        raise TooLargeError(f"A training set of {n:,} rows is past the limit of {MAX_N:,}.")
    return int(host)


def check_prior(prior: ArrayLike) -> None:
    """Raises unless the prior is finite and not negative. A traced one passes."""

    def is_allowed(value: np.ndarray) -> Any:
        return value.dtype.kind in "iuf" and tracing.is_finite_and_not_negative(value)

    if tracing.fails_check(prior, is_allowed):
        raise JaxbnError(f"The prior must be a finite number, 0 or more, not {prior!r}.")


def check_table_prior(structure: Structure, prior: ArrayLike) -> None:
    """Raises unless the prior passes `check_prior`, and is one number or one for each cell."""
    check_prior(prior)
    if np.shape(prior) not in ((), (structure.cells,)):
        raise JaxbnError(f"The prior must be a number or have shape ({structure.cells},), not {np.shape(prior)}.")
