"""A decomposable classifier's features as a tree of cliques, and sums over it for many rows at once.

A feature that is joined to no other is "lone". All lone features are handled in one matrix product, and each clique
in one contraction, which is what makes it affordable to sum out thousands of rows while fitting.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.inference.messages import Factor, pass_messages
from jaxbn.loglinear.columns import Columns, column_values
from jaxbn.loglinear.entries import EntryLayout, entry_layout
from jaxbn.loglinear.mixture import States
from jaxbn.model.layout import Lookup, strides_of
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import bucket, join, split
from jaxbn.numerics.linear import dot

SMALL_CLIQUE = 3
"""The most features of a clique that has a free potential for each entry. A larger one could list the rows."""
TINY = 1e-18
"""Keeps sums off zero. Its square, which gradients meet, still fits in float32."""


class Clique(NamedTuple):
    start: int
    """Its first entry, in the layout of `EntryLayout`."""
    members: tuple[int, ...]
    """Each feature's first state number, which also serves as its name."""
    shape: tuple[int, ...]
    own: tuple[int, ...]
    """The members that are summed out here. The others are in an earlier clique too."""

    @property
    def entries(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


class Entries(NamedTuple):
    """The entries of the tables that hold scores, in the layout of `EntryLayout`.

    Such a table is a lone feature's or a clique's, and is known by the variable whose family it is.
    """

    layout: EntryLayout
    lookup: Lookup
    """Each variable's table, as entries."""
    grid: np.ndarray
    """`[variables, entries]`: the states that each entry stands for, and 0 for features outside its table."""
    table: np.ndarray
    """`[entries]`"""
    own_states: np.ndarray
    """`[features, entries]`: the state numbers of the features that the entry's table sums out, padded with the gap."""
    holds_scores: np.ndarray
    """`[variables]`: whether the variable's table is a lone feature's or a clique's."""
    small_states: np.ndarray
    """`[SMALL_CLIQUE, entries]`: the state numbers of an entry of a small clique. All else is the gap."""
    lone_entry: np.ndarray
    """`[states]`: the entry of a lone feature's state, and otherwise 0."""
    table_of_column: np.ndarray
    """The largest table that holds the column's term. The constant is in the target's."""

    def scores(self, columns: Columns, weights: Array) -> Array:
        """`[entries, classes]`, whose sum over a row's entries is its score under `weights[columns, classes]`."""

        def of_chunk(chunk: tuple[Array, Array]) -> Array:
            held = chunk[1][:, None] == self.table_of_column[None]
            return dot(column_values(columns, chunk[0].T) * held, weights)

        size = min(len(self.table), 4096)
        chunks = split(jnp.asarray(self.grid).T, size), split(jnp.asarray(self.table), size)
        return join(lax.map(of_chunk, chunks), len(self.table))


def cliques_of(
    structure: Structure, target: str, states: States, columns: Columns
) -> tuple[tuple[Clique, ...], Entries]:
    """The cliques, parents first, and the entries of all tables."""
    layout = entry_layout(structure, target)
    variables = len(states.first)
    families = {name: [structure.index(v) for v in structure.family(name) if v != target] for name in structure.order}
    sizes = [len(values) for values in structure.states.values()]
    first = states.first.tolist()
    grid = np.zeros((variables, len(layout.cells)), np.int16)
    table = np.full(len(layout.cells), variables - 1, np.int32)
    starts = [len(layout.cells) - 1] * variables
    strides: list[list[tuple[int, int]]] = [[] for _ in range(variables)]
    used = 0
    for name, members in families.items():
        variable = structure.index(name)
        shape = [sizes[member] for member in members]
        place = slice(used, used + math.prod(shape))
        grid[members, place] = np.indices(shape).reshape(len(shape), math.prod(shape))
        table[place] = variable
        starts[variable] = used
        strides[variable] = list(zip(members, strides_of(shape), strict=True))
        used = place.stop

    groups = _groups([members for members in families.values() if members])
    own_states = np.full(
        (bucket(max(len(group.own) for group in groups), 2), len(table)), len(states.variable) - 1, np.int32
    )
    small_states = np.full((SMALL_CLIQUE, len(table)), len(states.variable) - 1, np.int32)
    lone_entry = np.zeros(len(states.variable), np.int32)
    cliques = []
    for members, own in groups:
        entries = np.flatnonzero(table == members[-1])
        own_states[: len(own), entries] = states.first[own, None] + grid[np.array(own)[:, None], entries]
        if len(members) == 1:
            lone_entry[own_states[0, entries]] = entries
            continue
        if len(members) <= SMALL_CLIQUE:
            small_states[: len(members), entries] = (
                states.first[members, None] + grid[np.array(members)[:, None], entries]
            )
        names, own_names = (tuple(first[member] for member in part) for part in (members, own))
        cliques.append(Clique(int(entries[0]), names, tuple(sizes[member] for member in members), own_names))

    terms = columns.variable[columns.factors]
    table_of_column = np.full(len(terms), structure.index(target), np.int32)
    for members, _ in sorted(groups, key=lambda group: len(group.members)):
        table_of_column[np.isin(terms, [variables - 1, *members]).all(1) & (terms != variables - 1).any(1)] = members[
            -1
        ]
    strides[-1] = [(0, 0)] * bucket(max(map(len, strides)), 2)  # padding, so that small graphs share their shapes
    lookup = Lookup.build(starts, strides)
    holds_scores = np.isin(np.arange(variables), [group.members[-1] for group in groups])
    return tuple(cliques), Entries(
        layout, lookup, grid, table, own_states, holds_scores, small_states, lone_entry, table_of_column
    )


def log_total(cliques: tuple[Clique, ...], potentials: Array, allowed: Array) -> Array:
    """`[lanes, rows]`: the log of the cliques' product, summed over the states that each row allows.

    `potentials` is `[lanes, entries]` and at most 1, and `allowed` is `[rows, states]`.
    """
    lane, row = -2, -1  # These two axes are named like features, but are never summed out.
    order = [clique.own for clique in reversed(cliques)]
    factors = []
    for clique in cliques:
        evidence = jnp.ones_like(allowed[:, 0])
        for member in clique.own:
            states = clique.shape[clique.members.index(member)]
            mask = allowed[:, member : member + states]
            evidence = evidence[..., None] * jnp.expand_dims(mask, range(1, evidence.ndim))
        factors.append(Factor((lane, *clique.members), potentials[:, clique.entries].reshape(-1, *clique.shape)))
        factors.append(Factor((row, *clique.own), evidence))
    scales = []

    def send(step: int, bucket: list[Factor]) -> Factor:
        shared = tuple(member for member in cliques[~step].members if member not in order[step])
        operands = [part for factor in bucket for part in (factor.values, factor.scope)]
        message = jnp.einsum(*operands, (lane, row, *shared), precision="highest") + TINY
        # Each message is scaled to sum to 1, so that a long product cannot underflow.
        scale = lax.stop_gradient(message.sum(range(2, message.ndim), keepdims=True)) if shared else message
        scales.append(scale.reshape(scale.shape[:2]))
        return Factor((lane, row, *shared), message / scale)

    pass_messages(factors, order, send)
    return jnp.log(jnp.stack(scales)).sum(0)


class _Group(NamedTuple):
    members: list[int]
    own: list[int]


def _groups(families: list[list[int]]) -> list[_Group]:
    """The largest of the `families`, which come parents first, each with the features that it is the first to have."""
    groups: list[_Group] = []
    place: dict[frozenset[int], int] = {}
    for family in families:
        k = place.pop(frozenset(family[:-1]), len(groups))
        own = groups[k].own if k < len(groups) else []
        groups[k : k + 1] = [_Group(family, [*own, family[-1]])]
        place[frozenset(family)] = k
    return groups
