"""Where each table lies in the one flat array that holds them all.

Kernels take these index arrays as arguments and loop over tables on the device, so the size of the
compiled program does not depend on the number of variables.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbn.model.structure import Structure
from jaxbn.numerics.selection import take


class Lookup(NamedTuple):
    """How to find a case's entry in each of several tables: `offset + sum(stride * state)`."""

    offsets: np.ndarray
    """`[tables]`"""
    columns: np.ndarray
    """`[tables, members]`, padded with column 0."""
    strides: np.ndarray
    """`[tables, members]`, padded with 0."""

    @classmethod
    def build(cls, offsets: Sequence[int], members: Sequence[Sequence[tuple[int, int]]]) -> "Lookup":
        """From each table's offset and its (column, stride) pairs."""
        packed = np.zeros((len(members), max([1, *map(len, members)]), 2), np.int32)
        for row, pairs in zip(packed, members, strict=True):
            row[: len(pairs)] = np.reshape(pairs, (-1, 2))
        return cls(np.asarray(offsets, np.int32), packed[..., 0], packed[..., 1])

    def select(self, tables: Sequence[int] | np.ndarray) -> "Lookup":
        return Lookup(*(part[np.asarray(tables, int)] for part in self))

    def find(self, columns: Array, otherwise: ArrayLike) -> Array:
        """The entries `[tables, rows]` of `columns[variables, rows]`; `otherwise` if a member is missing."""
        entry = jnp.asarray(self.offsets)[..., None]
        missing = jnp.zeros((), bool)
        for k in range(self.columns.shape[-1]):
            state = take(columns, self.columns[..., k]).astype(jnp.int32)
            step = state * self.strides[..., k, None]
            entry = entry + step
            missing = missing | (step < 0)
        return jnp.where(missing, otherwise, entry)


class TableRows(NamedTuple):
    """The rows of all tables. A row is one distribution: a variable, given one state of each parent."""

    of_cell: np.ndarray
    """`[cells]`: the row that each cell is in."""
    starts: np.ndarray
    """`[rows]`: each row's first cell."""
    widths: np.ndarray
    """`[rows]`: each row's number of cells."""

    def total(self, cells: Array) -> Array:
        """For each cell of `cells[cells, ...]`, the sum of its row."""
        sums = jax.ops.segment_sum(cells, self.of_cell, len(self.starts), indices_are_sorted=True)
        return sums[self.of_cell]

    def filled(self, probs: Array) -> Array:
        """`probs[cells, ...]`, with each row that no data reached, which is all zeros, made uniform."""
        widths = self.widths[self.of_cell].reshape(-1, *[1] * (probs.ndim - 1)).astype(probs.dtype)
        return jnp.where(self.total(probs) == 0, 1 / widths, probs)


class Layout(NamedTuple):
    """Tables lie one after another in the order of the variables, each in C order."""

    lookup: Lookup
    rows: TableRows
    table_of_cell: np.ndarray


def strides_of(shape: Sequence[int]) -> list[int]:
    """The steps between neighbours along each axis of a C-ordered array."""
    return [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]


@lru_cache(maxsize=64)
def layout(structure: Structure) -> Layout:
    names = structure.variables
    sizes = np.array([structure.size(name) for name in names])
    members = [
        list(zip(map(structure.index, structure.family(name)), strides_of(structure.shape(name)), strict=True))
        for name in names
    ]
    states = np.array([len(structure.states[name]) for name in names], np.int32)
    widths = np.repeat(states, sizes // states)
    of_cell = np.repeat(np.arange(len(widths), dtype=np.int32), widths)
    starts = np.cumsum(widths, dtype=np.int32) - widths
    lookup = Lookup.build(structure.offsets, members)
    return Layout(lookup, TableRows(of_cell, starts, widths), np.repeat(np.arange(len(names), dtype=np.int32), sizes))


def span(structure: Structure, name: str) -> slice:
    """The part of the flat array that holds the variable's table."""
    start = structure.offsets[structure.index(name)]
    return slice(start, start + structure.size(name))


def table_of(structure: Structure, flat: Array, name: str) -> Array:
    """The variable's table in `flat[..., cells]`, with the parents' axes in order and then its own."""
    return flat[..., span(structure, name)].reshape(*flat.shape[:-1], *structure.shape(name))


def normalised(structure: Structure, logs: np.ndarray) -> np.ndarray:
    """Tables with no zero, from `logs[cells, ...]` that are right up to a constant in each row. On the host."""
    rows = layout(structure).rows
    weights = np.exp(np.maximum(logs - np.maximum.reduceat(logs, rows.starts)[rows.of_cell], -80))
    return weights / np.add.reduceat(weights, rows.starts)[rows.of_cell]
