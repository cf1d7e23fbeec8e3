"""Counting rows into tables, and estimating probabilities from the counts."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, TooLargeError, check_count
from jaxbn.model.encoding import checked
from jaxbn.model.layout import Lookup, TableRows, layout, table_of
from jaxbn.model.network import Network
from jaxbn.model.structure import MAX_N, Structure
from jaxbn.numerics import devices, safe
from jaxbn.numerics.chunks import chunk_size, starts

DEFAULT_PRIOR = 0.5
MAX_DRAWN_CELLS = 2**27


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Counts:
    """The rows seen in each cell, `cells[..., cells]`, laid out like a network's tables. They add up."""

    structure: Structure = field(metadata={"static": True})
    cells: Array

    def table(self, name: str) -> Array:
        """The variable's counts: any batch axes, the parents' axes in order, then its own."""
        return table_of(self.structure, self.cells, name)

    def __add__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        if other.structure != self.structure:
            raise JaxbnError("Counts can be added only if they have the same structure.")
        total = self.cells + other.cells
        if (host := safe.concrete(total)) is not None and host.min() < 0:
            raise TooLargeError("A cell's count is past the limit of 2**31 - 1 rows; count with weights, under x64.")
        return Counts(self.structure, total)

    def __radd__(self, other: int) -> "Counts":
        return self if other == 0 else NotImplemented  # so that sum() works


def count(
    structure: Structure, data: ArrayLike, weights: ArrayLike | None = None, *, mesh: Mesh | None = None
) -> Counts:
    """Count `data` into the structure's tables: in integers, or as sums of `weights[rows]`.

    An incomplete row counts in every table whose variables it has. The rows are spread over a `mesh`.

    >>> structure = Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
    >>> count(structure, np.array([[0, 0], [1, 1], [1, -1]])).table("rain").tolist()
    [1, 2]
    """
    rows = checked(structure, data)
    each = None if weights is None else checked_weights(weights, len(rows))
    return Counts(structure, _spread_count(layout(structure).lookup, rows, each, structure.cells, devices.flat(mesh)))


def checked_weights(weights: ArrayLike, rows: int) -> Array:
    each = jnp.asarray(weights, float)
    if each.shape != (rows,):
        raise JaxbnError(f"Expected one weight for each of {rows} rows, not shape {each.shape}.")
    host = safe.concrete(each)
    if host is not None and not (np.isfinite(host) & (host >= 0)).all():
        raise JaxbnError("Weights must be finite and not negative.")
    return each


def add_rows(totals: Array, lookup: Lookup, chunk: Array, weights: Array) -> Array:
    """Add `weights[rows, ...]` to the cells of `totals[cells, ...]` that each row of `chunk` falls in."""
    found = lookup.find(chunk.T, len(totals))
    return lax.scan(lambda sums, cells: (sums.at[cells].add(weights, mode="drop"), None), totals, found)[0]


@partial(jax.jit, static_argnames=("cells", "mesh"))
def _spread_count(lookup: Lookup, data: Array, weights: Array | None, cells: int, mesh: Mesh | None) -> Array:
    weights = jnp.ones(len(data), jnp.int32) if weights is None else weights
    return devices.over_parts(partial(_count, lookup, cells), mesh, data, weights, result="sum")


def _count(lookup: Lookup, cells: int, data: Array, weights: Array) -> Array:
    size = chunk_size(len(data), data.shape[1])
    zeros = jnp.zeros(cells, weights.dtype)

    def step(totals: Array, bounds: Array) -> tuple[Array, None]:
        start, fresh = bounds
        chunk, part = (lax.dynamic_slice_in_dim(whole, start, size) for whole in (data, weights))
        part = jnp.where(start + jnp.arange(size, dtype=jnp.int32) < fresh, 0, part)
        # Summing each chunk from zero keeps float32 weights accurate far past 2**24 rows.
        return totals + add_rows(zeros, lookup, chunk, part), None

    bounds = jnp.stack([starts(len(data), size), jnp.arange(0, len(data), size, dtype=jnp.int32)], 1)
    return lax.scan(step, zeros, bounds)[0] if len(data) else zeros


def estimate(counts: Counts, prior: ArrayLike = DEFAULT_PRIOR) -> Network:
    """Tables from counts, with `prior` added to every cell: a number, or an array `[cells]`.

    `prior=0` is maximum likelihood. As in Egmont-Petersen et al. (2005), a row with no counts is then all
    zeros, and a case that needs it is impossible.

    >>> counts = count(Structure({"toss": ["heads", "tails"]}, {}), np.array([[0], [0], [0]]))
    >>> estimate(counts).table("toss").tolist(), estimate(counts, prior=0).table("toss").tolist()
    ([0.875, 0.125], [1.0, 0.0])
    """
    check_prior(prior)
    if np.shape(prior) not in ((), (counts.structure.cells,)):
        raise JaxbnError(
            f"The prior must be a number or have shape ({counts.structure.cells},), not {np.shape(prior)}."
        )
    return Network(counts.structure, _estimate(layout(counts.structure).rows, counts.cells, prior))


def check_draws(structure: Structure, draws: int) -> None:
    check_count(draws, "draws")
    if structure.cells * draws > MAX_DRAWN_CELLS:
        largest = max(structure.variables, key=structure.size)
        raise TooLargeError(
            f"{draws:,} draws of {structure.cells:,} table cells is past the limit of {MAX_DRAWN_CELLS:,} "
            f"numbers ({largest!r} has the largest table); use fewer draws or bins, or a simpler graph."
        )


def check_n(n: Any) -> Any:
    """A training set's size as an int, or as it is if traced. 1e6 will do for a million."""
    host = safe.concrete(n)
    if host is None:
        return n
    if host.ndim or host.dtype.kind not in "iuf" or not host >= 1 or host != np.floor(host):
        raise JaxbnError(f"The training set's size N must be a whole number, 1 or more, not {n!r}.")
    if host > MAX_N:
        raise TooLargeError(f"A training set of {n:,} rows is past the limit of {MAX_N:,}.")
    return int(host)


def check_prior(prior: ArrayLike) -> None:
    host = safe.concrete(prior)
    if host is not None and (host.dtype.kind not in "iuf" or not (np.isfinite(host) & (host >= 0)).all()):
        raise JaxbnError(f"The prior must be a finite number, 0 or more, not {prior!r}.")


@jax.jit
def _estimate(rows: TableRows, cells: Array, prior: Array) -> Array:
    dtype = cells.dtype if jnp.issubdtype(cells.dtype, jnp.floating) else jnp.result_type(float)
    smoothed = (cells.astype(dtype) + jnp.broadcast_to(prior, cells.shape).astype(dtype)).T
    return safe.divide(smoothed, rows.total(smoothed)).T
