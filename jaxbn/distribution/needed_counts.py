"""Which counts a question needs: some tables, with the states that no case mentions merged into one."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from jaxbn.model.structure import Structure
from jaxbn.model.values import recode


class NeededCounts(NamedTuple):
    structure: Structure
    """The wanted tables' variables. A variable whose own table is not wanted is a root here."""
    tables: tuple[str, ...]
    codes: tuple[tuple[int, ...], ...]
    """For each of those variables, the merged state of each of its original ones."""

    def code(self, name: str) -> np.ndarray:
        return np.array(self.codes[self.structure.index(name)], np.int32)

    def recode(self, source: Structure, data: np.ndarray) -> np.ndarray:
        columns = [recode(data[:, source.index(name)], self.code(name)) for name in self.structure.variables]
        return np.stack(columns, 1)

    def merged(self) -> np.ndarray:
        """`[cells]`: how many of its variable's original states each cell stands for."""
        states = (np.bincount(self.code(name)) for name in self.structure.variables)
        sizes = map(self.structure.size, self.structure.variables)
        return np.concatenate([np.tile(row, size // len(row)) for row, size in zip(states, sizes, strict=True)])


def needed_counts(
    source: Structure, tables: Collection[str], kept: Mapping[str, Collection[int]] | None = None
) -> NeededCounts:
    """The tally of `tables`. Of a variable in `kept`, all other states are merged."""
    wanted = {member for name in tables for member in source.family(name)}
    states = {}
    codes = []
    for name in (name for name in source.variables if name in wanted):
        every = range(len(source.states[name]))
        apart = sorted(kept[name]) if kept and name in kept and len(kept[name]) + 1 < len(every) else list(every)
        codes.append(tuple(apart.index(state) if state in apart else len(apart) for state in every))
        states[name] = source.states[name] if len(apart) == len(every) else range(len(apart) + 1)
    names = tuple(name for name in source.variables if name in tables)
    return NeededCounts(Structure(states, {name: source.parents[name] for name in names}), names, tuple(codes))
