"""Turns any class scores on a decomposable graph into a network's tables (Roos et al. 2005).

Every table of such a graph has the target as an axis, so values are laid out as `[entries, classes, draws]`. An entry
is a state of each feature in one table, and entry 0 is the target's own table. Throughout the package, a name `layout`
holds this module's `EntryLayout`, and a name `entries` holds a `cliques.Entries`, which says what the entries mean.
"""

from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbn.core.inference import engine
from jaxbn.core.inference.circuit import FIRST_INPUT, ONE, Instructions, record
from jaxbn.core.inference.messages import Factor
from jaxbn.core.model.layout import span
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.chunks import bucket, padded
from jaxbn.core.numerics.selection import take
from jaxbn.core.numerics.sums import sum_by_group

ByEntry = Float[Array, "entries classes draws"]
"""The last axis may also stand for the hidden variable's states."""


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

        Entry 0 is left unnormalised: it has the log of each class's total.
        """
        inputs = slice(FIRST_INPUT, FIRST_INPUT + len(potentials))
        by_lane = potentials.reshape(len(potentials), -1)  # The circuit runs once for each class and draw.
        slots = engine.empty_slots(engine.slot_count(self.instructions, len(by_lane)), by_lane.shape[1:], by_lane.dtype)
        slots = engine.upward(self.instructions, slots.at[inputs].set(by_lane))
        left, right, total = take(slots, self.conditional)
        # The derivative of the log total in an entry's log potential is that entry's probability.
        start = jnp.zeros_like(slots).at[self.conditional[0, 0]].set(1)
        marginals = engine.downward(self.instructions, slots, start)[inputs]
        return (left + right - total).reshape(potentials.shape), marginals.reshape(potentials.shape)

    def row_total(self, values: ByEntry) -> ByEntry:
        """For each entry, the sum of `values` over its table row."""
        return sum_by_group(values, self.row_of_entry, len(values))[self.row_of_entry]

    def arrange(self, flat: Float[np.ndarray, "cells draws"]) -> Float[np.ndarray, "entries classes draws"]:
        """Values in the order of a network's cells, laid out by entry. Padding gets 0."""
        return padded(flat, len(flat) + 1)[self.cells]

    def flatten(self, values: Float[np.ndarray, "entries classes draws"]) -> Float[np.ndarray, "cells draws"]:
        """The inverse of `arrange`."""
        cells = self.cells[-1, 0]  # The last entry is always padding.
        flat = np.empty((cells + 1, values.shape[-1]), values.dtype)
        flat[self.cells] = values
        return flat[:-1]


@lru_cache(maxsize=16)
def entry_layout(structure: Structure, target: str) -> EntryLayout:
    """The layout for a decomposable graph. Its tables follow one another, parents first."""
    classes = len(structure.states[target])
    size = bucket(structure.cells // classes + 1, 512, 2)
    cells = np.full((size, classes), structure.cells, np.int32)
    row_of_entry = np.arange(size, dtype=np.int32)
    tables = {}
    used = 0
    for name in structure.order:
        family = structure.family(name)
        table_cells = span(structure, name).start + np.arange(structure.size(name)).reshape(structure.shape(name))
        table_cells = np.moveaxis(table_cells, family.index(target), -1)
        numbers = used + np.arange(table_cells.size // classes, dtype=np.int32).reshape(table_cells.shape[:-1])
        cells[numbers] = table_cells
        row_of_entry[numbers] = 0 if name == target else numbers[..., :1]
        tables[name] = Factor(tuple(member for member in family if member != target), np.array(FIRST_INPUT + numbers))
        used += numbers.size

    # Record the sums over the features, and note for each entry the slots of the step that sums its feature out.
    order = structure.order[:0:-1]  # Children come first, and the target is left out.
    width = bucket(size // 128, 16)
    instructions, result, steps, _ = record(tables.values(), order, size, terms=4, rescale=False, width=width)
    conditional = np.full((3, size), ONE, np.int32)
    conditional[0, 0] = result.values
    for name, step in zip(order, steps, strict=True):
        table = tables[name]
        for slots, factor in zip(conditional, step, strict=True):
            slots[table.values - FIRST_INPUT] = factor.over(table.scope)
    return EntryLayout(cells, row_of_entry, padded(instructions, bucket(len(instructions), 32, 2)), conditional)
