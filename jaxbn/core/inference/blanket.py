"""Scores classes by table look-up, for rows that have all the variables of the tables that are read.

Only the tables of the target and its children differ by class, and their variables are the target's Markov blanket.
So a class's log score is a sum of one cell from each of them (eqs. 12-14 of Egmont-Petersen et al. 2005).
"""

from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.layout import Lookup, layout, span, strides_of
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.selection import take

TABLES_PER_GROUP = 12
"""The most tables that are added in one pass of the loop. XLA fuses a pass, so that larger groups go over the scores
fewer times, but they make a longer program to compile."""

Columns = Int[Array, "variables rows"]
"""Encoded data, transposed so that each variable's values lie together."""
Scores = Float[Array, "rows classes draws"]
"""The logs of the class probabilities, up to a constant for each row and each draw of the tables."""


class Blanket(NamedTuple):
    """The tables that mention the target, rearranged into entries. An entry holds one cell for each class."""

    cells: Int[np.ndarray, "entries classes"]
    """The entries' positions in the flat array of all tables."""
    lookup: Lookup
    """Finds a row's entry in each table, as `[groups, tables, rows]`."""
    others: Lookup
    """Finds a row's cell in the remaining tables. They cancel between classes, unless they make the row impossible."""

    def arrange(self, logs: Float[Array, "cells draws"]) -> Float[Array, "entries+1 classes draws"]:
        """Returns the entries of these log tables, each shifted to a largest value of 0, and then a neutral entry."""
        entries = logs[self.cells]
        return jnp.pad(entries - safe.peak(entries, 1), ((0, 1), (0, 0), (0, 0)))

    def score(self, entries: Float[Array, "entries+1 classes draws"], columns: Columns) -> Scores:
        """Adds up each row's entries. Where a row lacks a variable of a table, it gets the neutral entry."""
        groups = self.lookup.find(columns, len(entries) - 1)

        def add_group(total: Scores, group: Int[Array, "tables rows"]) -> tuple[Scores, None]:
            if len(groups) > 4:  # A long sum is kept near zero, where float32 is accurate.
                total -= safe.peak(total, 1)
            first, *rest = (take(entries, positions) for positions in group)
            return total + sum(rest, first), None

        return lax.scan(add_group, jnp.zeros((columns.shape[1], *entries.shape[1:]), entries.dtype), groups)[0]

    def ruled_out(self, logs: Float[Array, "cells draws"], columns: Columns) -> Bool[Array, "rows draws"]:
        """Returns whether a table outside the blanket gives the row probability zero."""
        is_zero = jnp.pad(jnp.isneginf(logs), ((0, 1), (0, 0)))
        return is_zero[self.others.find(columns, len(logs))].any(0)


@lru_cache(maxsize=64)
def blanket(structure: Structure, target: str, without: tuple[str, ...] = ()) -> Blanket:
    """Returns the look-ups for `target`, leaving aside the tables of `without`."""
    classes = len(structure.states[target])
    with_target = {target, *structure.children[target]}
    cells = [np.zeros((0, classes), np.int32)]
    members = []
    for name in sorted(with_target.difference(without), key=structure.index):
        family = structure.family(name)
        positions = np.r_[span(structure, name)].astype(np.int32).reshape(structure.shape(name))
        positions = np.moveaxis(positions, family.index(target), -1)
        columns = [structure.index(member) for member in family if member != target]
        members.append(list(zip(columns, strides_of(positions.shape[:-1]), strict=True)))
        cells.append(positions.reshape(-1, classes))
    *offsets, neutral_entry = np.cumsum([len(entries) for entries in cells]).tolist()

    # There are at least two groups, since XLA inlines a loop of one pass, and then fuses it badly.
    groups = max(2, -(-len(offsets) // TABLES_PER_GROUP))
    # The groups are filled up with tables that have no variables, and always give the neutral entry.
    padding = -len(offsets) % groups if offsets else groups
    lookup = Lookup.build(offsets + [neutral_entry] * padding, members + [[]] * padding)
    grouped = Lookup(*(field.reshape(groups, -1, *field.shape[1:]) for field in lookup))
    others = [structure.index(name) for name in structure.variables if name not in with_target]
    return Blanket(cells=np.concatenate(cells), lookup=grouped, others=layout(structure).lookup.select(others))
