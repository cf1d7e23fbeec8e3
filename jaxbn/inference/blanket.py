"""Class scores by table look-up, for the tables whose variables are observed (eqs. 12-14 of
Egmont-Petersen et al. 2005)."""

from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.model.layout import Lookup, layout, span, strides_of
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe
from jaxbn.numerics.selection import take

GROUP = 12
"""The most tables added in one pass of the loop."""


class Blanket(NamedTuple):
    """The tables that mention the target, rearranged so that an entry holds one cell for each class."""

    cells: np.ndarray
    """`[entries, classes]`: positions in the flat array."""
    lookup: Lookup
    """`[groups, tables]`: where a row's entries are. The entry after the last is neutral."""
    others: Lookup
    """The remaining tables. They cancel, unless they make a row impossible."""

    def arrange(self, logs: Array) -> Array:
        """`logs[cells, draws]` as `[entries + 1, classes, draws]`."""
        entries = logs[self.cells]
        return jnp.pad(entries - safe.peak(entries, 1), ((0, 1), (0, 0), (0, 0)))

    def score(self, entries: Array, columns: Array) -> Array:
        """Log scores `[rows, classes, draws]`, from the tables that each row has every variable of."""

        found = self.lookup.find(columns, len(entries) - 1)

        def add(total: Array, group: Array) -> tuple[Array, None]:
            if len(found) > 4:  # keep long float32 sums near zero
                total -= safe.peak(total, 1)
            first, *rest = (take(entries, entry) for entry in group)
            return total + sum(rest, first), None

        return lax.scan(add, jnp.zeros((columns.shape[1], *entries.shape[1:]), entries.dtype), found)[0]

    def ruled_out(self, logs: Array, columns: Array) -> Array:
        """`[rows, draws]`: whether a table outside the blanket gives the row probability zero."""
        zero = jnp.pad(jnp.isneginf(logs), ((0, 1), (0, 0)))
        return zero[self.others.find(columns, len(logs))].any(0)


@lru_cache(maxsize=64)
def blanket(structure: Structure, target: str, without: tuple[str, ...] = ()) -> Blanket:
    """The look-ups for `target`, leaving aside the tables of `without`."""
    classes = len(structure.states[target])
    own = {target, *structure.children[target]}
    cells = [np.zeros((0, classes), np.int32)]
    offsets = []
    members = []
    entries = 0
    for name in sorted(own.difference(without), key=structure.index):
        family = structure.family(name)
        place = span(structure, name)
        grid = np.arange(place.start, place.stop, dtype=np.int32).reshape(structure.shape(name))
        grid = np.moveaxis(grid, family.index(target), -1)
        columns = [structure.index(member) for member in family if member != target]
        members.append(list(zip(columns, strides_of(grid.shape[:-1]), strict=True)))
        cells.append(grid.reshape(-1, classes))
        offsets.append(entries)
        entries += len(cells[-1])
    groups = max(2, -(-len(offsets) // GROUP))  # XLA inlines a loop of one pass, and then fuses it badly
    spare = -len(offsets) % groups if offsets else groups
    lookup = Lookup.build(offsets + [entries] * spare, members + [[]] * spare)
    rest = [structure.index(name) for name in structure.variables if name not in own]
    return Blanket(
        np.concatenate(cells),
        Lookup(*(part.reshape(groups, -1, *part.shape[1:]) for part in lookup)),
        layout(structure).lookup.select(rest),
    )
