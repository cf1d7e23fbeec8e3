"""Counting rows into tables, and estimating probabilities from the counts."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int, Real

from jaxbn.errors import JaxbnError, TooLargeError, check_count
from jaxbn.model.encoding import checked
from jaxbn.model.layout import Lookup, TableRows, layout, table_of
from jaxbn.model.network import Network
from jaxbn.model.structure import MAX_N, Structure
from jaxbn.numerics import devices, safe
from jaxbn.numerics.chunks import chunk_size, starts

DEFAULT_PRIOR = 0.5
"""This is Jeffreys' prior. It moves an estimate little, but keeps a cell that no row reached from being impossible."""
MAX_DRAWN_CELLS = 2**27
"""This bounds the memory of a batch of drawn networks: so many cells take 512 MB in float32."""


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
        host = safe.concrete(total)
        if host is not None and host.min() < 0:  # An integer that overflows turns negative.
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
    rows = checked(structure, data)
    weights = None if weights is None else checked_weights(weights, len(rows))
    cells = _count_on_mesh(layout(structure).lookup, rows, weights, structure.cells, devices.flat(mesh))
    return Counts(structure, cells)


def checked_weights(weights: ArrayLike, rows: int) -> Float[Array, "rows"]:
    """Returns the weights as floats, or raises unless each row has one that is finite and not negative."""
    weights = jnp.asarray(weights, float)
    if weights.shape != (rows,):
        raise JaxbnError(f"Expected one weight for each of {rows} rows, not shape {weights.shape}.")
    host = safe.concrete(weights)
    if host is not None and not (np.isfinite(host) & (host >= 0)).all():
        raise JaxbnError("Weights must be finite and not negative.")
    return weights


def add_rows(totals: Real[Array, "cells ..."], lookup: Lookup, chunk: Array, weights: Real[Array, "rows ..."]) -> Array:
    """Adds each row's weight to the cell that it falls in, in every table whose variables it has."""
    cells_by_table = lookup.find(chunk.T, len(totals))  # A missing value points past the end, and is dropped.
    return lax.scan(lambda sums, cells: (sums.at[cells].add(weights, mode="drop"), None), totals, cells_by_table)[0]


@partial(jax.jit, static_argnames=("cells", "mesh"))
def _count_on_mesh(lookup: Lookup, data: Array, weights: Array | None, cells: int, mesh: Mesh | None) -> Array:
    weights = jnp.ones(len(data), jnp.int32) if weights is None else weights
    return devices.over_parts(partial(_count, lookup, cells), mesh, data, weights, result="sum")


def _count(lookup: Lookup, cells: int, data: Int[Array, "rows variables"], weights: Array) -> Real[Array, "cells"]:
    size = chunk_size(len(data), data.shape[1])
    zeros = jnp.zeros(cells, weights.dtype)

    def add_chunk(totals: Real[Array, "cells"], bounds: Int[Array, "2"]) -> tuple[Array, None]:
        start, first_new = bounds
        chunk, chunk_weights = (lax.dynamic_slice_in_dim(array, start, size) for array in (data, weights))
        # The last chunk overlaps the one before it, and the rows that they share must count only once.
        chunk_weights = jnp.where(start + jnp.arange(size, dtype=jnp.int32) < first_new, 0, chunk_weights)
        # Summing each chunk from zero keeps float32 weights accurate far past 2**24 rows.
        return totals + add_rows(zeros, lookup, chunk, chunk_weights), None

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
    check_prior(prior)
    if np.shape(prior) not in ((), (structure.cells,)):
        raise JaxbnError(f"The prior must be a number or have shape ({structure.cells},), not {np.shape(prior)}.")
    return Network(structure, _estimate(layout(structure).rows, counts.cells, prior))


@jax.jit
def _estimate(rows: TableRows, counts: Real[Array, "... cells"], prior: Array) -> Float[Array, "... cells"]:
    dtype = counts.dtype if jnp.issubdtype(counts.dtype, jnp.floating) else jnp.result_type(float)
    smoothed = (counts.astype(dtype) + jnp.broadcast_to(prior, counts.shape).astype(dtype)).T
    return safe.divide(smoothed, rows.total(smoothed)).T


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
    host = safe.concrete(n)
    if host is None:
        return n
    if host.ndim or host.dtype.kind not in "iuf" or not host >= 1 or host != np.floor(host):
        raise JaxbnError(f"The training set's size N must be a whole number, 1 or more, not {n!r}.")
    if host > MAX_N:
        raise TooLargeError(f"A training set of {n:,} rows is past the limit of {MAX_N:,}.")
    return int(host)


def check_prior(prior: ArrayLike) -> None:
    """Raises unless the prior is finite and not negative. A traced one passes."""
    host = safe.concrete(prior)
    if host is not None and (host.dtype.kind not in "iuf" or not (np.isfinite(host) & (host >= 0)).all()):
        raise JaxbnError(f"The prior must be a finite number, 0 or more, not {prior!r}.")
