"""This module says where each table lies in the one flat array that holds them all.

Kernels take these index arrays as arguments and loop over tables on the device, so the size of the
compiled program does not depend on the number of variables.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, Shaped

from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.chunks import is_wide
from jaxbn.core.numerics.selection import take
from jaxbn.core.numerics.sums import sum_by_group

NARROW = 8
"""Table rows of up to this many cells are summed place by place on an accelerator."""

HostOrDevice = TypeVar("HostOrDevice", np.ndarray, Array)


class Lookup(NamedTuple):
    """How to find a case's entry in each of several tables, which is at `offset + sum(stride * state)`.

    The sum runs over the table's members, the variables on its axes. Tables with fewer members than the widest are
    padded with column 0 and stride 0, which add nothing.
    """

    offsets: Int[np.ndarray, "tables"]
    """Where each table starts in the flat array."""
    columns: Int[np.ndarray, "tables members"]
    """Each member's column in the encoded data."""
    strides: Int[np.ndarray, "tables members"]
    """How far the entry moves from one state of the member to the next."""

    @classmethod
    def build(cls, offsets: Sequence[int], members: Sequence[Sequence[tuple[int, int]]]) -> "Lookup":
        """Builds the arrays from each table's offset and its members' (column, stride) pairs."""
        most_members = max([1, *map(len, members)])
        padded = np.zeros((len(members), most_members, 2), np.int32)
        for row, pairs in zip(padded, members, strict=True):
            row[: len(pairs)] = np.reshape(pairs, (-1, 2))
        return cls(np.asarray(offsets, np.int32), columns=padded[..., 0], strides=padded[..., 1])

    def select(self, tables: Sequence[int] | Int[np.ndarray, "selected"]) -> "Lookup":
        """Returns the lookup of only these tables."""
        return Lookup(*(field[np.asarray(tables, int)] for field in self))

    def find(self, columns: Int[Array, "variables rows"], otherwise: ArrayLike) -> Int[Array, "tables rows"]:
        """Finds each case's entry in each table, or gives `otherwise` where the case lacks one of the members."""
        entry = jnp.asarray(self.offsets)[..., None]
        missing = jnp.zeros((), bool)
        for member in range(self.columns.shape[-1]):
            state = take(columns, self.columns[..., member]).astype(jnp.int32)
            step = state * self.strides[..., member, None]
            entry = entry + step
            missing = missing | (step < 0)  # Padding has stride 0, so it never counts as missing.
        return jnp.where(missing, otherwise, entry)


class TableRows(NamedTuple):
    """The rows of all tables. A row is one distribution: that of a variable, given one state of each parent."""

    of_cell: Int[np.ndarray, "cells"]
    """The row that each cell is in."""
    starts: Int[np.ndarray, "table_rows"]
    """Each row's first cell."""
    widths: Int[np.ndarray, "table_rows"]
    """Each row's number of cells."""
    places: Int[np.ndarray, "widest"] | None = None
    """The numbers of the places in a row, if no row has more than `NARROW`."""

    def total(self, cells: Shaped[Array, "cells ..."]) -> Shaped[Array, "cells ..."]:
        """Returns, for each cell, the sum of its row."""
        if self.places is None or not is_wide():
            return sum_by_group(cells, self.of_cell, len(self.starts))[self.of_cell]
        # An accelerator reads a few cells in a fixed order far more quickly than it scatters them.
        total = jnp.zeros_like(cells, shape=(len(self.starts), *cells.shape[1:]))
        for place in range(len(self.places)):
            has_place = (place < self.widths).reshape(-1, *[1] * (cells.ndim - 1))
            total += jnp.where(has_place, take(cells, self.starts + jnp.minimum(place, self.widths - 1)), 0)
        return take(total, self.of_cell)

    def filled(self, probs: Float[Array, "cells ..."]) -> Float[Array, "cells ..."]:
        """Replaces each row of zeros, which is a row that no data reached, by the uniform distribution."""
        widths = self.widths[self.of_cell].reshape(-1, *[1] * (probs.ndim - 1)).astype(probs.dtype)
        return jnp.where(self.total(probs) == 0, 1 / widths, probs)


class Layout(NamedTuple):
    """The index arrays of a structure. Tables follow one another in the order of the variables, each in C order."""

    lookup: Lookup
    rows: TableRows
    table_of_cell: Int[np.ndarray, "cells"]


def strides_of(shape: Sequence[int]) -> list[int]:
    """Returns the steps between neighbours along each axis of a C-ordered array."""
    return [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]


@lru_cache(maxsize=64)
def layout(structure: Structure) -> Layout:
    """Works out a structure's index arrays. Recent results are cached and shared, so callers must not change them."""
    members = []
    for name in structure.variables:
        columns = map(structure.index, structure.family(name))
        members.append(list(zip(columns, strides_of(structure.shape(name)), strict=True)))

    table_sizes = np.array([structure.size(name) for name in structure.variables])
    state_counts = np.array([len(states) for states in structure.states.values()], np.int32)
    widths = np.repeat(state_counts, table_sizes // state_counts)
    starts = np.cumsum(widths, dtype=np.int32) - widths
    row_of_cell = np.repeat(np.arange(len(widths), dtype=np.int32), widths)
    table_of_cell = np.repeat(np.arange(len(table_sizes), dtype=np.int32), table_sizes)
    places = np.arange(widths.max(), dtype=np.int32) if widths.max() <= NARROW else None
    rows = TableRows(row_of_cell, starts, widths, places)
    return Layout(Lookup.build(structure.offsets, members), rows, table_of_cell)


def span(structure: Structure, name: str) -> slice:
    """Returns the slice of the flat array that holds the variable's table."""
    start = structure.offsets[structure.index(name)]
    return slice(start, start + structure.size(name))


def table_of(structure: Structure, flat: Shaped[HostOrDevice, "... cells"], name: str) -> Shaped[HostOrDevice, "..."]:
    """Returns the variable's table, with any batch axes, then the parents' axes in order, then its own."""
    return flat[..., span(structure, name)].reshape(*flat.shape[:-1], *structure.shape(name))


def normalised(structure: Structure, logs: Float[np.ndarray, "cells ..."]) -> Float[np.ndarray, "cells ..."]:
    """Takes the softmax of each table row on the host, and leaves no probability at zero."""
    rows = layout(structure).rows
    shifted = logs - np.maximum.reduceat(logs, rows.starts)[rows.of_cell]
    weights = np.exp(np.maximum(shifted, -80))  # exp(-80) is 2e-35, which is still above zero in float32.
    return weights / np.add.reduceat(weights, rows.starts)[rows.of_cell]
