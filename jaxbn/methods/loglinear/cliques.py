"""Arranges a decomposable classifier's features as a tree of cliques, and sums over it for many rows at once.

A feature that is joined to no other is "lone". All lone features are handled in one matrix product, and each clique
in one contraction, which is what makes it affordable to sum out thousands of rows while fitting.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbn.core.inference.messages import Factor, pass_messages
from jaxbn.core.inference.plan import elimination_steps
from jaxbn.core.model.layout import Lookup, strides_of
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.chunks import bucket, join, padded, split
from jaxbn.core.numerics.linear import dot, einsum_of_many_axes
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.columns import RegressionColumns, column_values
from jaxbn.methods.loglinear.entries import EntryLayout, entry_layout
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.shapes import Weights


class Clique(NamedTuple):
    """Features that are all joined to one another. It is hashable, so that kernels can be compiled for it.

    It says nothing of where the features are among the others, so graphs of one shape share those kernels.
    """

    start: int
    """Where its table starts in `Entries.clique_entries`."""
    members: tuple[int, ...]
    """Where each feature starts in `Entries.clique_states`, which also serves as its name."""
    shape: tuple[int, ...]
    summed: tuple[int, ...]
    """The members that are summed out here. The others are in an earlier clique too."""


class Entries(NamedTuple):
    """What each entry of an `EntryLayout` stands for, and which tables hold the scores.

    A table is known by the variable whose family it is. Only the tables of lone features and of cliques hold scores.
    """

    layout: EntryLayout
    lookup: Lookup
    """This finds a complete row's entry in each table."""
    grid: Int[np.ndarray, "variables entries"]
    """The states that each entry stands for, and 0 for features outside its table."""
    table: Int[np.ndarray, "entries"]
    """Each entry's table."""
    summed_states: Int[np.ndarray, "features entries"]
    """The entry's state numbers for the features that its table sums out, padded with the gap."""
    holds_scores: Bool[np.ndarray, "variables"]
    """Whether the variable's table is a lone feature's or a clique's."""
    small_states: Int[np.ndarray, "members entries"]
    """The state numbers of an entry of a small clique. All else is the gap."""
    lone_entry: Int[np.ndarray, "states"]
    """The entry of a lone feature's state, and otherwise 0."""
    table_of_column: Int[np.ndarray, "columns"]
    """The largest table that holds the column's term. The constant is in the target's."""
    clique_entries: Int[np.ndarray, "entries"]
    """The entries of the cliques' tables, end to end and then padded."""
    clique_states: Int[np.ndarray, "states"]
    """The state numbers of the cliques' features, likewise."""

    def scores(self, columns: RegressionColumns, weights: Weights) -> Float[Array, "entries classes"]:
        """Each entry's part of the scores. Their sum over a row's entries is its score under the weights."""

        def of_chunk(chunk: tuple[Array, Array]) -> Array:
            grid, table = chunk
            is_held = table[:, None] == self.table_of_column[None]
            return dot(column_values(columns, grid.T) * is_held, weights)

        size = min(len(self.table), 4096)  # Chunks bound the matrix of entries by columns.
        chunks = split(jnp.asarray(self.grid).T, size), split(jnp.asarray(self.table), size)
        return join(lax.map(of_chunk, chunks), len(self.table))


def cliques_of(
    structure: Structure, target: str, states: NumberedStates, columns: RegressionColumns
) -> tuple[tuple[Clique, ...], Entries]:
    """The cliques of more than one feature, parents first, and the entries of all tables."""
    layout = entry_layout(structure, target)
    size = len(layout.cells)
    variables = len(states.first)
    padding = variables - 1
    sizes = [len(values) for values in structure.states.values()]
    families = {name: [structure.index(v) for v in structure.family(name) if v != target] for name in structure.order}

    # Go through the tables in the layout's order, and note what their entries stand for.
    grid = np.zeros((variables, size), np.int16)
    table = np.full(size, padding, np.int32)
    starts = [size - 1] * variables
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
    strides[padding] = [(0, 0)] * bucket(max(map(len, strides)), 2)  # Small graphs then share their shapes.

    # Each maximal family is a lone feature or a clique. Its table is that of its last member.
    maximal = _maximal_families([members for members in families.values() if members])
    summed_states = np.full((bucket(max(len(summed) for _, summed in maximal), 2), size), states.gap, np.int32)
    small_states = np.full((settings.current.small_clique, size), states.gap, np.int32)
    lone_entry = np.zeros(len(states.variable), np.int32)
    clique_tables = {}
    for members, summed in maximal:
        in_table = np.flatnonzero(table == members[-1])
        summed_states[: len(summed), in_table] = states.first[summed, None] + grid[:, in_table][summed]
        if len(members) == 1:
            lone_entry[summed_states[0, in_table]] = in_table
            continue
        if len(members) <= settings.current.small_clique:
            small_states[: len(members), in_table] = states.first[members, None] + grid[:, in_table][members]
        clique_tables[frozenset(members)] = Factor(tuple(members), in_table.reshape([sizes[k] for k in members]))
    cliques, clique_entries, clique_states = _in_standard_order(clique_tables, sizes, states)

    # Larger tables come later, and so take a column over from smaller ones.
    terms = columns.variable[columns.factors]
    table_of_column = np.full(len(terms), structure.index(target), np.int32)
    for members in sorted((members for members, _ in maximal), key=len):
        is_held = np.isin(terms, [padding, *members]).all(1) & (terms != padding).any(1)
        table_of_column[is_held] = members[-1]

    return cliques, Entries(
        layout=layout,
        lookup=Lookup.build(starts, strides),
        grid=grid,
        table=table,
        summed_states=summed_states,
        holds_scores=np.isin(np.arange(variables), [members[-1] for members, _ in maximal]),
        small_states=small_states,
        lone_entry=lone_entry,
        table_of_column=table_of_column,
        clique_entries=padded(np.array(clique_entries, np.int32), size),
        clique_states=padded(np.array(clique_states, np.int32), len(states.variable)),
    )


def _in_standard_order(
    tables: Mapping[frozenset[int], Factor], sizes: Sequence[int], states: NumberedStates
) -> tuple[tuple[Clique, ...], list[int], list[int]]:
    """The cliques of these tables of entries, with the `clique_entries` and `clique_states` that they refer to.

    Features are summed out in an order that follows from the graph's shape, and only in a tie from their numbers.
    """
    smallest_first = sorted(set().union(*tables), key=sizes.__getitem__)
    steps = elimination_steps(tables, dict(enumerate(sizes)), smallest_first)
    first_state: dict[int, int] = {}
    numbers: list[int] = []
    families = []
    for feature, given in reversed(steps):
        first_state[feature] = len(numbers)
        numbers += range(states.first[feature], states.first[feature] + sizes[feature])
        families.append([*sorted(given, key=first_state.__getitem__), feature])

    cliques = []
    entries: list[int] = []
    for members, summed in _maximal_families(families):
        table = tables[frozenset(members)].over(members)
        names = tuple(first_state[member] for member in members)
        summed_names = tuple(first_state[member] for member in summed)
        cliques.append(Clique(start=len(entries), members=names, shape=table.shape, summed=summed_names))
        entries += table.ravel().tolist()
    return tuple(cliques), entries, numbers


def _maximal_families(families: list[list[int]]) -> list[tuple[list[int], list[int]]]:
    """The largest of the `families`, which come parents first, each with the features that it is the first to have."""
    maximal: list[tuple[list[int], list[int]]] = []
    position: dict[frozenset[int], int] = {}
    for family in families:
        *parents, child = family
        # A family whose parents make up a whole earlier family takes its place. Any other is added at the end.
        k = position.pop(frozenset(parents), len(maximal))
        if k < len(maximal):
            _, inherited = maximal[k]
            maximal[k] = (family, [*inherited, child])
        else:
            maximal.append((family, [child]))
        position[frozenset(family)] = k
    return maximal


def log_total(
    cliques: tuple[Clique, ...], potentials: Float[Array, "lanes entries"], allowed: Float[Array, "rows states"]
) -> Float[Array, "lanes rows"]:
    """The log of the product of the cliques' `potentials`, summed over the states that each row allows.

    Potentials are at most 1. A lane is one class with one state of the hidden variable. The entries and the states are
    those of `Entries.clique_entries` and `Entries.clique_states`.
    """
    lane, row = -2, -1  # These two axes are named like features, but are never summed out.
    factors = []
    for clique in cliques:
        # A row's evidence is the outer product of what it allows of each feature that is summed out here.
        evidence = jnp.ones_like(allowed[:, 0])
        for member in clique.summed:
            mask = allowed[:, member : member + clique.shape[clique.members.index(member)]]
            evidence = evidence[..., None] * jnp.expand_dims(mask, range(1, evidence.ndim))
        table = potentials[:, clique.start : clique.start + math.prod(clique.shape)]
        factors.append(Factor((lane, *clique.members), table.reshape(-1, *clique.shape)))
        factors.append(Factor((row, *clique.summed), evidence))

    children_first = cliques[::-1]
    scales = []

    def send(step: int, bucket: list[Factor]) -> Factor:
        clique = children_first[step]
        shared = tuple(member for member in clique.members if member not in clique.summed)
        operands = [operand for factor in bucket for operand in (factor.values, factor.scope)]
        message = einsum_of_many_axes(*operands, (lane, row, *shared)) + settings.current.tiny
        # Each message is scaled to sum to 1, so that a long product cannot underflow. The scales multiply to the total.
        scale = lax.stop_gradient(message.sum(range(2, message.ndim), keepdims=True)) if shared else message
        scales.append(scale.reshape(scale.shape[:2]))
        return Factor((lane, row, *shared), message / scale)

    pass_messages(factors, [clique.summed for clique in children_first], send)
    return jnp.log(jnp.stack(scales)).sum(0)
