"""Scores rows on the host, working only on the tables that each row's gaps reach.

It serves graphs like the default model's. There the target is a parent of every feature, and one parent's table holds
all of a feature's parents, so the tables form a junction tree. A hidden variable may be a parent of every feature too.

A table whose features a row knows is looked up. A table with nothing known at or below it sums to 1, and is left out.
Of any other table, only the entries that agree with the row are read, and messages sum its gaps out. How many those
are differs from row to row, whereas a compiled kernel has fixed shapes, and must sum over every state for every row.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from jaxbn.inference.messages import Factor, pass_messages
from jaxbn.model.layout import strides_of, table_of
from jaxbn.model.structure import Structure

CHUNK_NUMBERS = 2**22
"""A chunk of rows reads about so many numbers. Larger chunks leave the cache, and smaller ones take more calls."""

Columns = Int[np.ndarray, "variables rows"]
ByTable = Bool[np.ndarray, "tables rows"]
Scores = Float[np.ndarray, "rows classes networks"]


class _Table(NamedTuple):
    """An entry is a state of each of the table's features. It has a lane for each hidden state, class and draw."""

    features: tuple[int, ...]
    """Their columns in the data. The table's own variable is last."""
    shape: tuple[int, ...]
    first_entry: int


class _Message(NamedTuple):
    """What a table and those below it say of its parents, at the states of those that agree with each row."""

    table: _Table
    has_row: Bool[np.ndarray, "rows"]
    keys: Int[np.ndarray, "items"]
    """They rise, and number each item by its row and its parents' states. See `_keys`."""
    logs: Float[np.ndarray, "items lanes"]


class FeatureTree:
    """A batch of networks, laid out for scoring. Their tables must have no zeros."""

    def __init__(
        self, structure: Structure, target: str, hidden: str | None, probs: Float[np.ndarray, "networks cells"]
    ) -> None:
        self.features = [structure.index(name) for name in structure.variables if name not in (target, hidden)]
        lanes = (len(structure.states[hidden]) if hidden else 1, len(structure.states[target]), len(probs))
        self.tables: list[_Table] = []
        entries = []
        used = 0
        for name in reversed(structure.order):  # Children come before their parents.
            family = structure.family(name)
            features = [member for member in family if member not in (target, hidden)]
            shape = tuple(len(structure.states[member]) for member in features)
            logs = Factor((..., *family), np.log(table_of(structure, probs, name)))
            arranged = np.broadcast_to(logs.over((*features, hidden, target, ...)), shape + lanes)
            entries.append(arranged.reshape(-1, *lanes))
            self.tables.append(_Table(tuple(map(structure.index, features)), shape, used))
            used += math.prod(shape)
        self.entries = np.ascontiguousarray(np.concatenate(entries))
        self.first_entries = np.array([[table.first_entry] for table in self.tables], np.int32)
        self.log_states = np.log([[len(states)] for states in structure.states.values()], dtype=np.float32)

        below: defaultdict[int, set[int]] = defaultdict(set)  # This has each feature itself, and its descendants.
        for *parents, own in (table.features for table in self.tables if table.features):
            below[own].add(own)
            for parent in parents:
                below[parent] |= below[own]
        # These three matrices are [tables, variables].
        variables = len(structure.variables)
        self.members = _marking([table.features for table in self.tables], variables)
        self.below = _marking([below[table.features[-1]] if table.features else () for table in self.tables], variables)
        strides = np.array([stride for table in self.tables for stride in strides_of(table.shape)], np.int32)
        self.strides = csr_array((strides, self.members.indices.copy(), self.members.indptr), self.members.shape)

    @cached_property
    def _first_hidden_state(self) -> Float[np.ndarray, "entries lanes"]:
        return np.ascontiguousarray(self.entries[:, 0]).reshape(len(self.entries), -1)

    def scores(self, data: Int[np.ndarray, "rows variables"]) -> Scores:
        """The log probabilities of the classes, shifted so that each row's largest in each network is 0."""
        columns = np.ascontiguousarray(data.T)
        has_gap = (columns[self.features] < 0).any(0)
        if not has_gap.any():
            scores = self._of_complete_rows(columns)
        elif has_gap.all():
            scores = self._of_rows_with_gaps(columns)
        else:
            scores = np.empty((len(data), *self.entries.shape[2:]), self.entries.dtype)
            scores[~has_gap] = self._of_complete_rows(columns[:, ~has_gap])
            scores[has_gap] = self._of_rows_with_gaps(columns[:, has_gap])
        return scores - scores.max(1, keepdims=True)

    def _of_complete_rows(self, columns: Columns) -> Scores:
        """All hidden states give a complete row the same prediction, so the first one spares summing them out."""
        every_table = np.ones((len(self.tables), columns.shape[1]), bool)
        return self._look_up(self._first_hidden_state, columns, every_table).reshape(-1, *self.entries.shape[2:])

    def _of_rows_with_gaps(self, columns: Columns) -> Scores:
        entries = self.entries.reshape(len(self.entries), -1)
        gaps = columns < 0
        has_gap = self.members @ gaps
        reached = has_gap & (self.below @ ~gaps)
        # A table has as many entries that agree with a row as the features that it lacks have combinations of states.
        agreeing = np.exp(self.members @ (gaps * self.log_states), where=reached, out=np.zeros(reached.shape))
        chunk_of_row = np.cumsum(1 + agreeing.sum(0)) * entries.shape[1] // CHUNK_NUMBERS
        ends = [*(np.flatnonzero(np.diff(chunk_of_row)) + 1), len(chunk_of_row)]
        scores = []
        for chunk in map(slice, [0, *ends], ends):
            joint = self._look_up(entries, columns[:, chunk], ~has_gap[:, chunk])
            self._add_sums(joint, entries, columns[:, chunk], reached[:, chunk])
            scores.append(_logsumexp(joint.reshape(-1, *self.entries.shape[1:])))
        return np.concatenate(scores)

    def _look_up(
        self, entries: Float[np.ndarray, "entries lanes"], columns: Columns, chosen: ByTable
    ) -> Float[np.ndarray, "rows lanes"]:
        """The sum of each row's entries in its chosen tables. A sparse product adds them without copying them first."""
        positions = (self.first_entries + self.strides @ columns).T[chosen.T]
        if columns.shape[1] == 1:  # Making the sparse matrix would take longer than the sum.
            return entries[positions].sum(0, keepdims=True)
        row_starts = np.append(0, np.cumsum(chosen.sum(0))).astype(positions.dtype)
        ones = np.ones(len(positions), entries.dtype)
        return csr_array((ones, positions, row_starts), (columns.shape[1], len(entries))) @ entries

    def _add_sums(
        self,
        joint: Float[np.ndarray, "rows lanes"],
        entries: Float[np.ndarray, "entries lanes"],
        columns: Columns,
        reached: ByTable,
    ) -> None:
        """Sums each row's gaps out of the tables that they have reached, and adds the results to `joint`."""
        numbers = np.flatnonzero(reached.any(1))
        tables = [self.tables[number] for number in numbers]

        def send(step: int, bucket: list[Factor]) -> Factor:
            table = tables[step]
            *parents, own = table.features
            lacks_own = columns[own] < 0
            lacks_parent = (columns[parents] < 0).any(0)
            incoming = [message for factor in bucket for message in factor.values]
            outgoing = []
            for sums_own, goes_on in [(False, True), (True, True), (True, False)]:
                in_group = reached[numbers[step]] & (lacks_own == sums_own) & (lacks_parent == goes_on)
                if not in_group.any():
                    continue
                rows, states = _agreeing(table, columns, np.flatnonzero(in_group))
                logs = entries[table.first_entry + np.ravel_multi_index(tuple(states.values()), table.shape)]
                for message in incoming:
                    _add_message(logs, message, rows, states)
                run = table.shape[-1] if sums_own else 1  # So many items in succession differ only in the own state.
                if sums_own:
                    logs = _logsumexp(logs.reshape(-1, run, logs.shape[1]))
                if goes_on:
                    outgoing.append(_Message(table, in_group, _keys(table, rows, states)[::run], logs))
                else:  # Known parents cut the table off from the row's other gaps.
                    joint[in_group] += logs
            return Factor(tuple(parents), outgoing)

        pass_messages([], [table.features[-1:] for table in tables], send)


def _marking(chosen: Sequence[Collection[int]], width: int) -> csr_array:
    """A sparse matrix that is true at the chosen columns of each row. It stores them in the order given."""
    columns = np.array([column for row in chosen for column in row], np.int32)
    row_starts = np.cumsum([0, *map(len, chosen)], dtype=np.int32)
    return csr_array((np.ones(len(columns), bool), columns, row_starts), (len(chosen), width))


def _agreeing(
    table: _Table, columns: Columns, rows: Int[np.ndarray, "chosen"]
) -> tuple[Int[np.ndarray, "items"], dict[int, Int[np.ndarray, "items"]]]:
    """An item for each row and each entry that agrees with it, in order: its row, and its state of each feature."""
    states: dict[int, np.ndarray] = {}
    for feature, size in zip(table.features, table.shape, strict=True):
        state = columns[feature, rows]
        if state.min() < 0:
            copies = np.where(state < 0, size, 1)
            source = np.arange(len(rows)).repeat(copies)
            copy_number = np.arange(len(source)) - (np.cumsum(copies) - copies)[source]
            state = np.maximum(state, 0)[source] + copy_number
            states = {earlier: values[source] for earlier, values in states.items()}
            rows = rows[source]
        states[feature] = state
    return rows, states


def _keys(
    table: _Table, rows: Int[np.ndarray, "items"], states: dict[int, Int[np.ndarray, "items"]]
) -> Int[np.ndarray, "items"]:
    """One number for each item's row and its states of the table's parents."""
    keys = rows
    for parent, size in zip(table.features[:-1], table.shape, strict=False):
        keys = keys * size + states[parent]
    return keys


def _add_message(
    logs: Float[np.ndarray, "items lanes"],
    message: _Message,
    rows: Int[np.ndarray, "items"],
    states: dict[int, Int[np.ndarray, "items"]],
) -> None:
    """Adds the message to the items of the rows that it has."""
    receives = message.has_row[rows]
    if receives.any():
        items = slice(None) if receives.all() else receives
        logs[items] += message.logs[np.searchsorted(message.keys, _keys(message.table, rows, states)[items])]


def _logsumexp(logs: Float[np.ndarray, "items terms ..."]) -> Float[np.ndarray, "items ..."]:
    """Sums over the terms, and overwrites `logs`. That is several times quicker than SciPy's function."""
    peak = logs.max(1)
    logs -= peak[:, None]
    return peak + np.log(np.exp(logs, out=logs).sum(1))
