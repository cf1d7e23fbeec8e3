"""Scores rows, working only on the tables that each row's gaps reach.

It serves graphs like the default model's. There the target is a parent of every feature, and one parent's table holds
all of a feature's parents, so the tables form a junction tree. A hidden variable may be a parent of every feature too.

A table whose features a row knows is looked up. A table with nothing known at or below it sums to 1, and is left out.
Of any other table, only the entries that agree with the row are read, and messages sum its gaps out. The number of such
entries differs from row to row. So the host records a circuit for each chunk of rows, and one small kernel runs them
all.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from jaxbn.core.inference import engine
from jaxbn.core.inference.circuit import FIRST_INPUT, ONE, Instructions, Recorder
from jaxbn.core.inference.messages import Factor, pass_messages
from jaxbn.core.model.layout import strides_of, table_of
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.chunks import bucket, chunk_size, map_padded_chunks
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.selection import sum_taken, take

CHUNK_NUMBERS = 2**19
"""The most values that a circuit reads from each network, unless one row needs more. More would not fit the cache."""
NETWORKS_TOGETHER = 16
"""The number of networks for which a small circuit runs at once. A batch is padded to a multiple of this."""
TWO_WAY_NUMBERS = 2**21
"""This replaces `CHUNK_NUMBERS` for a pass up and down, which reaches every gap and so takes longer to record."""
LOG_FAINT = -60.0
"""The log of the factor that makes a state faint. A faint state is too unlikely to change the probability of any other,
even in float64."""

HostColumns = Int[np.ndarray, "variables rows"]
ByTable = Bool[np.ndarray, "tables rows"]
HostScores = Float[np.ndarray, "rows classes networks"]
EntryLogs = Float[Array, "networks entries hidden classes"]


class _TreeTable(NamedTuple):
    """An entry is a state of each of the table's features. It has a log for each network, hidden state and class."""

    features: tuple[int, ...]
    """Their columns in the data. The table's own variable is last."""
    shape: tuple[int, ...]
    first_entry: int


class _Message(NamedTuple):
    """The message from a table and those below it. An item is a row, with parent states that agree with that row."""

    table: _TreeTable
    has_row: Bool[np.ndarray, "rows"]
    keys: Int[np.ndarray, "items"]
    """Rising numbers that identify each item by its row and its parents' states. See `_keys`."""
    slots: Int[np.ndarray, "items"]
    level: int
    """The level of the circuit at which those slots are filled."""


class FeatureTree:
    """A batch of networks, laid out for scoring. Their tables must have no zeros."""

    def __init__(
        self, structure: Structure, target: str, hidden: str | None, probs: Float[np.ndarray, "networks cells"]
    ) -> None:
        self.features = [structure.index(name) for name in structure.variables if name not in (target, hidden)]
        self.networks = len(probs)
        lanes = (len(structure.states[hidden]) if hidden else 1, len(structure.states[target]))
        self.tables: list[_TreeTable] = []
        entries = [np.zeros((len(probs), 1, *lanes), probs.dtype)]  # Entry 0 is log 1, which padding reads.
        used = 1
        for name in reversed(structure.order):  # Children come before their parents.
            family = structure.family(name)
            features = [member for member in family if member not in (target, hidden)]
            shape = tuple(len(structure.states[member]) for member in features)
            logs = Factor((..., *family), np.log(table_of(structure, probs, name)))
            arranged = np.broadcast_to(logs.over((..., *features, hidden, target)), (len(probs), *shape, *lanes))
            entries.append(arranged.reshape(len(probs), -1, *lanes))
            self.tables.append(_TreeTable(tuple(map(structure.index, features)), shape, used))
            used += math.prod(shape)
        # Networks, entries and tables are padded to a few sizes, so that models share their kernels.
        spare_networks = -len(probs) % NETWORKS_TOGETHER if len(probs) > 1 else 0
        padding = (0, spare_networks), (0, bucket(used, least=512, steps=4) - used), (0, 0), (0, 0)
        self.entries = jax.device_put(np.pad(np.concatenate(entries, 1), padding))
        self.padded_tables = bucket(len(self.tables), least=8, steps=4)
        self.first_entries = np.array([[table.first_entry] for table in self.tables], np.int32)
        self.sizes = np.array([len(states) for states in structure.states.values()])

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

    def scores(self, data: Int[np.ndarray, "rows variables"]) -> HostScores:
        """The log probabilities of the classes. Tables in float64 need JAX to be in that precision."""
        columns = np.ascontiguousarray(data.T)
        has_gap = (columns[self.features] < 0).any(0)
        scores = np.empty((len(data), self.entries.shape[3], self.networks), self.entries.dtype)
        for chosen, score in (~has_gap, self._of_complete_rows), (has_gap, self._of_rows_with_gaps):
            if chosen.any():
                rows = slice(None) if chosen.all() else chosen
                scores[rows] = score(columns[:, rows])[: self.networks].transpose(1, 2, 0)
        return scores

    def _positions(self, columns: HostColumns) -> Int[np.ndarray, "tables rows"]:
        """Each row's entry in each table whose features it knows."""
        return self.first_entries + self.strides @ columns

    def _of_complete_rows(self, columns: HostColumns) -> Float[np.ndarray, "networks rows classes"]:
        rows = columns.shape[1]
        positions = np.zeros((self.padded_tables, bucket(rows, least=64)), np.int32)
        positions[: len(self.tables), :rows] = self._positions(columns)
        return np.asarray(_look_up(self.entries, positions))[:, :rows]

    def _of_rows_with_gaps(self, columns: HostColumns) -> Float[np.ndarray, "networks rows classes"]:
        reached = (self.members @ (columns < 0)) & (self.below @ (columns >= 0))
        circuits = self._circuits(columns, reached, CHUNK_NUMBERS)
        results = [(_run(self.entries, circuit), rows.stop - rows.start) for rows, circuit in circuits]
        return np.concatenate([np.asarray(scores)[:, :count] for scores, count in results], 1)

    def joints(
        self, data: Int[np.ndarray, "rows variables"], asked: Bool[np.ndarray, "rows variables"]
    ) -> Float[np.ndarray, "rows classes states"]:
        """The probability of each class and each state of an `asked` feature, given the row's other values.

        It is for the first network, up to a factor for each row and feature. The states of all variables lie end to
        end. A value that is asked about though it is known stays evidence for the others. To that end it is taken as
        missing, and its other states are made faint.
        """
        own_variable, own_state = np.full((2, self.entries.shape[1]), -1)
        for table in filter(lambda table: table.features, self.tables):
            entries = np.arange(math.prod(table.shape))
            own_variable[table.first_entry + entries] = table.features[-1]
            own_state[table.first_entry + entries] = entries % table.shape[-1]

        columns = np.where(asked, -1, data).T
        joints = np.zeros((len(data), self.sizes.sum(), self.entries.shape[3]))
        for rows, circuit in self._circuits(columns, self.members @ (columns < 0), TWO_WAY_NUMBERS):
            row = rows.start + circuit.row
            variable = own_variable[circuit.inputs]
            state = own_state[circuit.inputs]
            is_wanted = (variable >= 0) & asked[row, variable]
            is_faint = is_wanted & (data[row, variable] >= 0) & (data[row, variable] != state)
            shares = np.asarray(_shares(self.entries, circuit, LOG_FAINT * is_faint))
            shares = shares * np.exp(-LOG_FAINT * is_faint)[:, None]
            places = (row, (np.cumsum(self.sizes) - self.sizes)[variable] + state)
            np.add.at(joints, tuple(place[is_wanted] for place in places), shares[is_wanted])
        return joints.swapaxes(1, 2)

    def _circuits(
        self, columns: HostColumns, reached: ByTable, most_numbers: int
    ) -> Iterator[tuple[slice, "_Circuit"]]:
        """Each chunk of rows, with the circuit that sums its `reached` tables."""
        gaps = columns < 0
        known = ~(self.members @ gaps)
        # A table has as many entries that agree with a row as the features that it lacks have combinations of states.
        log_agreeing = self.members @ (gaps * np.log(self.sizes)[:, None])
        agreeing = np.exp(log_agreeing, where=reached, out=np.ones(reached.shape))
        needs = np.maximum(np.round(agreeing.sum(0)).astype(int), self.padded_tables)
        inputs_before = np.append(0, np.cumsum(needs))
        most_inputs = most_numbers >> (math.prod(self.entries.shape[2:]) - 1).bit_length()
        start = 0
        while start < len(needs):
            stop = max(start + 1, int(np.searchsorted(inputs_before, inputs_before[start] + most_inputs, "right")) - 1)
            size = bucket(int(inputs_before[stop] - inputs_before[start]), least=128)
            rows = slice(start, stop)
            yield rows, self._record(columns[:, rows], known[:, rows], reached[:, rows], size)
            start = stop

    def _record(self, columns: HostColumns, known: ByTable, reached: ByTable, size: int) -> "_Circuit":
        """The circuit that looks up the `known` tables, and sums the `reached` ones. It has `size` inputs."""
        recorder = Recorder(FIRST_INPUT + size, terms=4, rescale=False)
        inputs, row_of_input = np.zeros((2, size), np.int32)
        used = 0

        def read(entries: Int[np.ndarray, "items"], rows: Int[np.ndarray, "items"]) -> Int[np.ndarray, "items"]:
            """Makes inputs of these rows' entries, and returns their slots."""
            nonlocal used
            inputs[used : used + len(entries)] = entries
            row_of_input[used : used + len(entries)] = rows
            used += len(entries)
            return FIRST_INPUT + np.arange(used - len(entries), used, dtype=np.int32)

        all_factors = np.full((self.padded_tables, size // self.padded_tables), ONE, np.int32)
        factors = all_factors[: len(self.tables), : columns.shape[1]]
        factors[known] = read(self._positions(columns)[known], known.nonzero()[1])
        numbers = np.flatnonzero(reached.any(1))

        def send(step: int, bucket: list[Factor]) -> Factor:
            number = numbers[step]
            table = self.tables[number]
            *parents, own = table.features
            lacks_own = columns[own] < 0
            lacks_parent = (columns[parents] < 0).any(0)
            incoming = [message for factor in bucket for message in factor.values]
            outgoing = []
            for sums_own, sends_message in [(False, True), (True, True), (True, False)]:
                in_group = reached[number] & (lacks_own == sums_own) & (lacks_parent == sends_message)
                if not in_group.any():
                    continue
                rows, states = _agreeing(table, columns, np.flatnonzero(in_group))
                slots = read(table.first_entry + np.ravel_multi_index(tuple(states.values()), table.shape), rows)
                received, level = _product_of_messages(recorder, incoming, rows, states)
                # The items come in runs of this length, which differ only in the state of the table's own variable.
                run = table.shape[-1] if sums_own else 1
                if sums_own or (received != ONE).any():
                    slots, level = recorder.sum_products(slots.reshape(-1, run).T, received.reshape(-1, run).T, level)
                if sends_message:
                    outgoing.append(_Message(table, in_group, _keys(table, rows, states)[::run], slots, level))
                else:  # Known parents cut the table off from the row's other gaps.
                    factors[number, in_group] = slots
            return Factor(tuple(parents), outgoing)

        pass_messages([], [self.tables[number].features[-1:] for number in numbers], send)
        instructions, renumbered = recorder.pack(width=size // 128)
        blocks = len(instructions)
        instructions = np.pad(instructions, ((0, bucket(blocks, least=64) - blocks), (0, 0), (0, 0)))
        return _Circuit(inputs, row_of_input, instructions, np.int32(blocks), factors=renumbered[all_factors])


class _Circuit(NamedTuple):
    """The sums for a chunk of rows. Every shape except the number of blocks follows from the number of inputs."""

    inputs: Int[np.ndarray, "inputs"]
    """The entry that each input reads."""
    row: Int[np.ndarray, "inputs"]
    """The row that each input belongs to."""
    instructions: Instructions
    blocks: np.int32
    """How many blocks of instructions are not padding."""
    factors: Int[np.ndarray, "tables rows"]
    """The slots whose product is a row's probability, with each hidden state and class."""


@light_jit
def _look_up(entries: EntryLogs, positions: Int[Array, "tables rows"]) -> Float[Array, "networks rows classes"]:
    """Scores complete rows. All hidden states give such a row the same prediction, so only the first is read."""
    return jax.nn.log_softmax(sum_taken(entries[:, :, 0].swapaxes(0, 1), positions)).swapaxes(0, 1)


@light_jit
def _run(entries: EntryLogs, circuit: _Circuit) -> Float[Array, "networks rows classes"]:
    """The log probabilities of the classes, for the rows of a circuit."""
    size = len(circuit.inputs)

    def of_networks(entries: EntryLogs) -> Float[Array, "networks rows classes"]:
        inputs = take(entries.swapaxes(0, 1), circuit.inputs).reshape(size, -1)
        slots = _upward(circuit, inputs)
        joint = sum_taken(slots, circuit.factors).reshape(-1, len(entries), *entries.shape[2:])
        return jax.nn.log_softmax(jax.nn.logsumexp(joint, 2)).swapaxes(0, 1)

    together = chunk_size(min(len(entries), NETWORKS_TOGETHER), size * math.prod(entries.shape[2:]))
    return map_padded_chunks(of_networks, entries, together)


def _upward(circuit: _Circuit, inputs: Float[Array, "inputs lanes"]) -> Float[Array, "slots lanes"]:
    slots = engine.empty_slots(engine.slot_count(circuit.instructions, len(inputs)), inputs.shape[1:], inputs.dtype)
    slots = lax.dynamic_update_slice_in_dim(slots, inputs, FIRST_INPUT, 0)
    return engine.upward(circuit.instructions, slots, jnp.asarray(circuit.blocks))


@light_jit
def _shares(entries: EntryLogs, circuit: _Circuit, offsets: Float[Array, "inputs"]) -> Float[Array, "inputs classes"]:
    """The probability of each input's entry and each class, given its row. The `offsets` are added to the logs."""
    size = len(circuit.inputs)
    slots = _upward(circuit, take(entries[0], circuit.inputs).reshape(size, -1) + offsets[:, None])
    by_lane = jax.nn.softmax(sum_taken(slots, circuit.factors))
    # Only the slot for 1 is a factor of several rows, and its share is not used.
    start = jnp.zeros_like(slots).at[circuit.factors].set(by_lane[None])
    shares = engine.downward(circuit.instructions, slots, start)[FIRST_INPUT : FIRST_INPUT + size]
    return shares.reshape(size, *entries.shape[2:]).sum(1)


def _marking(chosen: Sequence[Collection[int]], width: int) -> csr_array:
    """A sparse matrix that is true at the chosen columns of each row. It stores them in the order given."""
    columns = np.array([column for row in chosen for column in row], np.int32)
    row_starts = np.cumsum([0, *map(len, chosen)], dtype=np.int32)
    return csr_array((np.ones(len(columns), bool), columns, row_starts), (len(chosen), width))


def _agreeing(
    table: _TreeTable, columns: HostColumns, rows: Int[np.ndarray, "chosen"]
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
    table: _TreeTable, rows: Int[np.ndarray, "items"], states: dict[int, Int[np.ndarray, "items"]]
) -> Int[np.ndarray, "items"]:
    """One number for each item's row and its states of the table's parents."""
    keys = rows
    for parent, size in zip(table.features[:-1], table.shape, strict=False):
        keys = keys * size + states[parent]
    return keys


def _product_of_messages(
    recorder: Recorder,
    messages: Sequence[_Message],
    rows: Int[np.ndarray, "items"],
    states: dict[int, Int[np.ndarray, "items"]],
) -> tuple[Int[np.ndarray, "items"], int]:
    """For each item, the slot of the product of the messages that its row has. Also the level of those slots."""
    product = np.full(len(rows), ONE, np.int32)
    level = 0
    for message in messages:
        items = np.flatnonzero(message.has_row[rows])
        if not len(items):
            continue
        slots = message.slots[np.searchsorted(message.keys, _keys(message.table, rows, states)[items])]
        level = max(level, message.level)
        has_earlier = product[items] != ONE
        if has_earlier.any():
            earlier = product[items[has_earlier]]
            slots[has_earlier], level = recorder.sum_products(earlier[None], slots[has_earlier][None], level)
        product[items] = slots
    return product, level
