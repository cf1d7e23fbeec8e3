"""Passes over a decomposable classifier's tables, which turn any class scores into a network (Roos et al. 2005).

Values are laid out as `[entries, classes, draws]`. An entry is a state of each feature in a table, and entry 0 is the
target's own table.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.model.layout import span
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import bucket
from jaxbn.numerics.selection import take


def decomposable(structure: Structure, target: str) -> bool:
    """Whether the target is a parent of every feature, and one parent's table holds all of each feature's parents."""
    return all(
        target in parents and any(set(parents) <= set(structure.family(parent)) for parent in parents)
        for name, parents in structure.parents.items()
        if name != target
    )


class Chain(NamedTuple):
    """Each table passes its row totals up to a host, which holds its parents.

    The last four fields are `[steps, block]`, padded with an entry or row past the end. A step takes a block of a
    table's own entries, a block of its host's, or both.
    """

    cells: np.ndarray
    """`[entries, classes]`: positions in the flat array, padded with its length."""
    row_of_entry: np.ndarray
    """A row is known by its first entry."""
    value: np.ndarray
    """For each entry, the state of its table's own feature, numbered from 1 through all features; otherwise 0."""
    own: np.ndarray
    row: np.ndarray
    """For each of `own`, where in the block its row starts."""
    host: np.ndarray
    link: np.ndarray
    """For each of `host`, the table's row that agrees with it."""

    def upward(self, logs: Array) -> Array:
        """Log tables for the same joint distribution as the potentials `logs`. Entry 0 is left unnormalised."""

        def row_totals(values: Array, row: Array) -> Array:
            top = jax.ops.segment_max(lax.stop_gradient(values), row, len(row) + 1)
            return take(top + jnp.log(jax.ops.segment_sum(jnp.exp(values - take(top, row)), row, len(row) + 1)), row)

        def step(state: tuple[Array, Array], block: Any) -> tuple[tuple[Array, Array], None]:
            (logs, totals) = state
            (own, row, host, link) = block
            total = lax.cond(
                own[0] < len(logs), row_totals, lambda values, _: values, logs.at[own].get(mode="clip"), row
            )
            totals = totals.at[own].set(total, mode="drop")
            return (logs.at[host].add(totals.at[link].get(mode="clip"), mode="drop"), totals), None

        logs, totals = lax.scan(step, (logs, jnp.zeros_like(logs)), self[-4:])[0]
        return logs - totals

    def downward(self, logs: Array) -> Array:
        """P(entry | class), from log tables."""

        def step(state: tuple[Array, Array], block: Any) -> tuple[tuple[Array, Array], None]:
            (chances, rows) = state
            (own, row, host, link) = block
            rows = rows.at[link].add(chances.at[host].get(mode="clip"), mode="drop")
            values = start.at[own].get(mode="clip") * rows.at[own[0] + row].get(mode="clip")
            return (chances.at[own].set(values, mode="drop"), rows), None

        real = (self.cells[:, :1] < self.cells[-1, 0])[..., None]
        start = jnp.where(real, jnp.exp(logs), 0).at[0].set(1)
        return lax.scan(step, (start, jnp.zeros_like(logs)), self[-4:], reverse=True)[0][0]

    def row_total(self, values: Array) -> Array:
        return jax.ops.segment_sum(values, self.row_of_entry, len(values))[self.row_of_entry]

    def arrange(self, flat: np.ndarray) -> np.ndarray:
        """`flat[cells, draws]` as `[entries, classes, draws]`."""
        return np.pad(flat, ((0, 1), (0, 0)))[self.cells]

    def flatten(self, values: np.ndarray) -> np.ndarray:
        flat = np.empty((self.cells[-1, 0] + 1, values.shape[-1]), values.dtype)
        flat[self.cells] = values
        return flat[:-1]


@lru_cache(maxsize=16)
def chain(structure: Structure, target: str) -> Chain:
    classes = len(structure.states[target])
    order = structure.order
    cells = []
    rows = []
    entries = {}
    states = {}
    links = []
    used = 0
    values = []
    seen = 0
    for place, name in enumerate(order):
        family = structure.family(name)
        flat = span(structure, name)
        grid = np.moveaxis(np.arange(flat.start, flat.stop).reshape(structure.shape(name)), family.index(target), -1)
        shape = grid.shape[:-1]
        members = [member for member in family if member != target]
        width = shape[-1] if shape else 1
        number = np.arange(grid.size // classes)
        cells.append(grid.reshape(-1, classes))
        rows.append(used + number // width * width)
        values.append(seen + number % width)
        seen += width
        entries[name] = used + number
        states[name] = dict(zip(members, np.indices(shape), strict=True))
        if name != target:
            able = (other for other in order[:place] if states[other].keys() >= set(members[:-1]))
            host = min(able, key=lambda other: len(entries[other]))
            link = np.zeros(len(entries[host]), int)
            for parent in members[:-1]:
                link = link * len(structure.states[parent]) + states[host][parent].ravel()
            links.append((entries[name], width, entries[host], used + link * width))
        used += len(number)
    size = bucket(used + 1, 512, 2)
    all_cells = np.pad(np.concatenate(cells), ((0, size - used), (0, 0)), constant_values=structure.cells)
    all_rows = np.concatenate([*rows, np.arange(used, size)])
    all_values = np.pad(np.concatenate(values), (0, size - used))
    return Chain(*(part.astype(np.int32) for part in (all_cells, all_rows, all_values)), *_blocks(links[::-1], size))


def _blocks(links: list[tuple[np.ndarray, int, np.ndarray, np.ndarray]], size: int) -> np.ndarray:
    """From each table's entries, row width, host's entries and their rows: the last four fields of `Chain`."""
    block = bucket(max(size // 64, *(width for _, width, _, _ in links)), 128)
    steps = []
    for own, width, host, link in links:
        whole_rows = block // width * width
        for start in range(0, len(own), whole_rows):
            part = own[start : start + whole_rows]
            steps.append([part, np.arange(len(part)) // width * width, own[:0], own[:0]])
        steps[-1][2:] = host[:block], link[:block]
        steps += [[own[:0], own[:0], host[k : k + block], link[k : k + block]] for k in range(block, len(host), block)]
    packed = np.full((4, bucket(len(steps), 32, 2), block), size, np.int32)
    packed[1] = block
    for k, parts in enumerate(steps):
        for padded, part in zip(packed[:, k], parts, strict=True):
            padded[: len(part)] = part
    return packed
