"""The counts that a question needs: only some tables, with the states that no case mentions merged into one."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import recode


class NeededCounts(NamedTuple):
    """A smaller structure to count in, and how the original one's states map to its states."""

    structure: Structure
    """The variables of the needed tables. A variable whose own table is not needed is a root here."""
    tables: tuple[str, ...]
    """The variables whose tables are needed."""
    codes: tuple[tuple[int, ...], ...]
    """For each variable of `structure`, the merged state of each of its original states."""

    def code(self, name: str) -> Int[np.ndarray, "original_states"]:
        return np.array(self.codes[self.structure.index(name)], np.int32)

    def recode(self, source: Structure, data: Int[np.ndarray, "rows variables"]) -> Int[np.ndarray, "rows needed"]:
        """Converts rows that are encoded for the original structure to this one's variables and states."""
        columns = [recode(data[:, source.index(name)], self.code(name)) for name in self.structure.variables]
        return np.stack(columns, 1)

    def states_per_cell(self) -> Int[np.ndarray, "cells"]:
        """Returns how many of its variable's original states each cell stands for."""
        rows = {name: np.bincount(self.code(name)) for name in self.structure.variables}
        return np.concatenate([np.tile(row, self.structure.size(name) // len(row)) for name, row in rows.items()])


def needed_counts(
    source: Structure, tables: Collection[str], kept: Mapping[str, Collection[int]] | None = None
) -> NeededCounts:
    """Describes the counts of `tables`. For a variable in `kept`, the states not listed there become one last state."""
    members = {member for name in tables for member in source.family(name)}
    states = {}
    codes = []
    for name in (name for name in source.variables if name in members):
        original = range(len(source.states[name]))
        # Merging gains nothing unless at least two states are left over.
        distinct: Sequence[int] = original
        if kept and name in kept and len(kept[name]) + 1 < len(original):
            distinct = sorted(kept[name])
        codes.append(tuple(distinct.index(state) if state in distinct else len(distinct) for state in original))
        states[name] = source.states[name] if len(distinct) == len(original) else range(len(distinct) + 1)
    parents = {name: source.parents[name] for name in source.variables if name in tables}
    return NeededCounts(Structure(states, parents), tables=tuple(parents), codes=tuple(codes))
