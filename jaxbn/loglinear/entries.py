"""Turning any class scores on a decomposable graph into a network's tables (Roos et al. 2005).

Every table of such a graph has the target as an axis, so values are laid out as `[entries, classes, draws]`. An entry
is a state of each feature in one table, and entry 0 is the target's own table.
"""

from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxbn.inference import engine
from jaxbn.inference.circuit import FIRST_INPUT, ONE, Instructions, record
from jaxbn.inference.messages import Factor
from jaxbn.model.layout import span
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.selection import take

ByEntry = Float[Array, "entries classes draws"]


def decomposable(structure: Structure, target: str) -> bool:
    """Whether the target is a parent of every feature, and one parent's table holds all of each feature's parents."""
    return all(
        target in parents and any(set(parents) <= set(structure.family(parent)) for parent in parents)
        for name, parents in structure.parents.items()
        if name != target
    )


class EntryLayout(NamedTuple):
    """Where the entries lie, and the circuit that sums the features out, children first.

    All arrays are padded to a few sizes, so that graphs share their compiled kernels.
    """

    cells: Int[np.ndarray, "entries classes"]
    """Positions in the network's flat array, padded with its length."""
    row_of_entry: Int[np.ndarray, "entries"]
    """The first entry of the same table row."""
    instructions: Instructions
    conditional: Int[np.ndarray, "3 entries"]
    """An entry's log probability is the sum of the first two of these slots, less the third."""

    def normalise(self, potentials: ByEntry) -> tuple[ByEntry, ByEntry]:
        """Log tables with the same joint distribution as the log `potentials`, and P(entry | class) under them.

        Entry 0 is left unnormalised.
        """
        inputs = slice(FIRST_INPUT, FIRST_INPUT + len(potentials))
        by_lane = potentials.reshape(len(potentials), -1)
        slots = engine.empty_slots(engine.slot_count(self.instructions, len(by_lane)), by_lane.shape[1:], by_lane.dtype)
        slots = engine.upward(self.instructions, slots.at[inputs].set(by_lane))
        left, right, total = take(slots, self.conditional)
        chances = engine.downward(self.instructions, slots, self.conditional[0, 0])[inputs]
        return (left + right - total).reshape(potentials.shape), chances.reshape(potentials.shape)

    def row_total(self, values: ByEntry) -> ByEntry:
        return jax.ops.segment_sum(values, self.row_of_entry, len(values))[self.row_of_entry]

    def arrange(self, flat: Float[np.ndarray, "cells draws"]) -> Float[np.ndarray, "entries classes draws"]:
        return np.pad(flat, ((0, 1), (0, 0)))[self.cells]

    def flatten(self, values: Float[np.ndarray, "entries classes draws"]) -> Float[np.ndarray, "cells draws"]:
        flat = np.empty((self.cells[-1, 0] + 1, values.shape[-1]), values.dtype)
        flat[self.cells] = values
        return flat[:-1]


@lru_cache(maxsize=16)
def entry_layout(structure: Structure, target: str) -> EntryLayout:
    classes = len(structure.states[target])
    size = bucket(structure.cells // classes + 1, 512, 2)
    cells = np.full((size, classes), structure.cells, np.int32)
    row_of_entry = np.arange(size, dtype=np.int32)
    tables = {}
    used = 0
    for name in structure.order:
        family = structure.family(name)
        grid = span(structure, name).start + np.arange(structure.size(name)).reshape(structure.shape(name))
        grid = np.moveaxis(grid, family.index(target), -1)
        entries = used + np.arange(grid.size // classes, dtype=np.int32).reshape(grid.shape[:-1])
        cells[entries] = grid
        row_of_entry[entries] = 0 if name == target else entries[..., :1]
        tables[name] = Factor(tuple(member for member in family if member != target), np.array(FIRST_INPUT + entries))
        used += entries.size

    order = structure.order[:0:-1]
    instructions, result, steps = record(
        tables.values(), order, size, terms=4, rescale=False, width=bucket(size // 128, 16)
    )
    conditional = np.full((3, size), ONE, np.int32)
    conditional[0, 0] = result
    for name, step in zip(order, steps, strict=True):
        table = tables[name]
        for slots, factor in zip(conditional, step, strict=True):
            slots[table.values - FIRST_INPUT] = factor.over(table.scope)
    spare_blocks = bucket(len(instructions), 32, 2) - len(instructions)
    return EntryLayout(cells, row_of_entry, np.pad(instructions, ((0, spare_blocks), (0, 0), (0, 0))), conditional)
