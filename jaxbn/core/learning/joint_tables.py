"""Several tables are counted at once, in one joint table over all their variables, whose margins they are.

Each variable gets one more state there, for a missing value. A row's cell in every joint table comes from one matrix
product, which spares a CPU from transposing the rows.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbn.core.model.layout import strides_of
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import take

JOINT_CELLS = 2**12
"""Tables are joined up to this number of cells. Larger joint tables would be fewer, but their margins cost more."""
MOST_CELLS = 2**17
"""With more cells in all, the joint tables would not stay in a CPU's cache, so the tables are counted one by one."""
MOST_VARIABLES = 256
"""The matrix product's cost grows as the square of the variables, so wider rows are counted table by table."""


class JointTables(NamedTuple):
    """The joint tables, laid end to end. One last cell counts the entries of rows with a code out of range."""

    states: Int[np.ndarray, "variables"]
    offsets: Int[np.ndarray, "joint_tables"]
    strides: Float[np.ndarray, "variables joint_tables"]
    """A variable that is not in a joint table has a stride of 0 there."""
    sources: Int[np.ndarray, "terms"]
    """The cells of the joint tables that are added to `targets`."""
    targets: Int[np.ndarray, "terms"]
    """Cells of the structure's own tables."""

    def find(self, chunk: Int[Array, "rows variables"], last_cell: int) -> Int[Array, "rows joint_tables"]:
        """Finds each row's cell in each joint table. Float32 holds these small whole numbers exactly."""
        codes = chunk.astype(jnp.float32) + 1
        in_range = (codes >= 0) & (codes <= self.states[None].astype(jnp.float32))
        cells = dot(jnp.where(in_range, codes, last_cell), self.strides) + self.offsets[None].astype(jnp.float32)
        return jnp.minimum(cells, last_cell).astype(jnp.int32)

    def margins(self, joint_counts: Int[Array, "joint_cells"], cells: int) -> Int[Array, "cells"]:
        """Returns the counts of the structure's own tables."""
        return jnp.zeros(cells, joint_counts.dtype).at[self.targets].add(take(joint_counts, self.sources))


@lru_cache(maxsize=16)
def joint_tables(structure: Structure) -> tuple[JointTables, int] | None:
    """Returns the joint tables and the number of their cells, or None if the structure is too large for them."""
    if len(structure.variables) > MOST_VARIABLES:
        return None
    groups = _groups(structure)
    if sum(_size(structure, members) for _, members in groups) > MOST_CELLS:
        return None
    strides = np.zeros((len(structure.variables), len(groups)), np.float32)
    offsets = [0]
    sources = []
    targets = []
    for number, (tables, members) in enumerate(groups):
        names = sorted(members, key=structure.index)
        shape = [len(structure.states[name]) + 1 for name in names]
        strides[list(map(structure.index, names)), number] = strides_of(shape)
        codes = dict(zip(names, np.indices(shape).reshape(len(shape), -1) - 1, strict=True))
        for name in tables:
            family = np.stack([codes[member] for member in structure.family(name)])
            complete = np.flatnonzero((family >= 0).all(0))
            sources.append(offsets[-1] + complete)
            own_cells = np.ravel_multi_index(tuple(family[:, complete]), structure.shape(name))
            targets.append(structure.offsets[structure.index(name)] + own_cells)
        offsets.append(offsets[-1] + math.prod(shape))
    joint = JointTables(
        states=np.array(list(map(len, structure.states.values())), np.int32),
        offsets=np.array(offsets[:-1], np.int32),
        strides=strides,
        sources=np.concatenate(sources, dtype=np.int32),
        targets=np.concatenate(targets, dtype=np.int32),
    )
    return joint, offsets[-1] + 1


def _size(structure: Structure, members: set[str]) -> int:
    return math.prod(len(structure.states[name]) + 1 for name in members)


def _groups(structure: Structure) -> list[tuple[list[str], set[str]]]:
    """Returns each joint table's own tables and its variables.

    Each starts from the largest table that is left, and takes in those that enlarge it least, for as long as they fit.
    """
    waiting = {name: set(structure.family(name)) for name in sorted(structure.variables, key=structure.size)[::-1]}
    groups: list[tuple[list[str], set[str]]] = []
    while waiting:
        tables = [next(iter(waiting))]
        members = waiting.pop(tables[0])
        while waiting:
            growth = {name: _size(structure, family - members) for name, family in waiting.items()}
            best = min(growth, key=growth.__getitem__)
            if _size(structure, members | waiting[best]) > JOINT_CELLS:
                break
            tables.append(best)
            members |= waiting.pop(best)
        groups.append((tables, members))
    return groups
