"""Summing out the missing values of many rows at once.

Which values a row lacks is data, and not part of the program. Every variable of the plan is summed over, and an
observed one has all its other states masked out.
"""

import math
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.core.inference import engine
from jaxbn.core.inference.blanket import Columns
from jaxbn.core.inference.circuit import FIRST_INPUT, Instructions, record
from jaxbn.core.inference.messages import Factor
from jaxbn.core.inference.plan import Plan
from jaxbn.core.model.layout import Lookup, TableRows, span, strides_of
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.chunks import chunk_size, split
from jaxbn.core.numerics.selection import take

BothLogs = Float[Array, "cells 2 draws"]
"""The log tables for a variable that is observed, and for one that is missing. See `both_logs`."""


class CircuitInputs(NamedTuple):
    """Which table cell each input of a circuit reads. The inputs whose cell differs by row come first."""

    lookup: Lookup
    """For each table that has variables outside the plan, the part of the cell's index that those give."""
    table: Int[np.ndarray, "varying_inputs"]
    cell: Int[np.ndarray, "inputs"]
    """The rest of the index."""
    column: Int[np.ndarray, "inputs"]
    state: Int[np.ndarray, "inputs"]
    """An input is log 0 where its `column` is observed in a state other than this. A state of -1 is never masked."""


class GapCircuit(NamedTuple):
    inputs: CircuitInputs
    instructions: Instructions
    result: Int[np.ndarray, "classes"]

    @property
    def slots(self) -> int:
        return engine.slot_count(self.instructions, len(self.inputs.cell))


@lru_cache(maxsize=8)
def gap_circuit(structure: Structure, target: str, plan: Plan, rescale: bool = True) -> GapCircuit:
    plan.check_size(
        "Summing out the missing values",
        "observe some of these, or score together only rows that lack the same few variables",
    )
    inputs, factors = table_inputs(structure, plan.tables, {target, *plan.order}, target)
    # One instruction sums a typical variable's states, so that few terms are padding.
    terms = min(4, max(2, round(np.mean([len(structure.states[name]) for name in plan.order]))))
    recording = record(factors, plan.order, len(inputs.cell), terms, rescale)
    result = np.broadcast_to(recording.result.values, len(structure.states[target]))
    return GapCircuit(inputs, recording.instructions, result)


def table_inputs(
    structure: Structure, names: Collection[str], free: set[str], target: str | None = None
) -> tuple[CircuitInputs, list[Factor]]:
    """The inputs, and for each named table a factor over its `free` variables that holds their slots."""
    observed_members: list[list[tuple[int, int]]] = []
    tables = [np.zeros(0, np.int32)]
    reads = []
    factors = []
    used = FIRST_INPUT
    for name in sorted(names, key=lambda name: free.issuperset(structure.family(name))):
        strides = dict(zip(structure.family(name), strides_of(structure.shape(name)), strict=True))
        scope = tuple(member for member in strides if member in free)
        shape = [len(structure.states[member]) for member in scope]
        states = np.indices(shape).reshape(len(scope), math.prod(shape))
        cells = np.array([strides[member] for member in scope], int) @ states + span(structure, name).start
        if len(scope) < len(strides):
            tables.append(np.full(len(cells), len(observed_members), np.int32))
            observed_members.append([(structure.index(v), stride) for v, stride in strides.items() if v not in free])
        own_state = states[-1] if name in free and name != target else -1
        reads.append(np.broadcast_arrays(cells, structure.index(name), own_state))
        factors.append(Factor(scope, np.arange(used, used + len(cells), dtype=np.int32).reshape(shape)))
        used += len(cells)
    lookup = Lookup.build([0] * len(observed_members), observed_members)
    return CircuitInputs(lookup, np.concatenate(tables), *np.concatenate(reads, 1, dtype=np.int32)), factors


def both_logs(rows: TableRows, probs: Float[Array, "cells draws"]) -> BothLogs:
    """Log tables for a variable that is observed, and for one that is missing, whose every row must sum to 1."""
    return safe.log(jnp.stack([probs, rows.filled(probs)], 1))


def sum_gaps(circuit: GapCircuit, logs: BothLogs, columns: Columns) -> Float[Array, "rows classes draws"]:
    """What the circuit's tables add to each class's log score."""
    rows = columns.shape[1]
    draws = logs.shape[2]
    # The draws are taken all together, unless the circuit is huge.
    together = chunk_size(draws, circuit.slots * rows // 128)
    if together == draws:
        return _run(circuit, logs, columns)
    scores = lax.map(lambda part: _run(circuit, part.T, columns), split(logs.T, together))
    return jnp.moveaxis(scores, 0, 2).reshape(rows, len(circuit.result), -1)[..., :draws]


def _run(circuit: GapCircuit, logs: BothLogs, columns: Columns) -> Float[Array, "rows classes draws"]:
    slots = _loaded(circuit, logs, columns)
    filled = engine.upward(circuit.instructions, slots.reshape(len(slots), -1))
    return take(filled, circuit.result).reshape(-1, *slots.shape[1:]).transpose(1, 0, 2)


def _loaded(circuit: GapCircuit, logs: BothLogs, columns: Columns) -> Float[Array, "slots rows draws"]:
    """All slots, with the inputs read from the tables."""
    inputs = circuit.inputs
    varying = len(inputs.table)
    slots = engine.empty_slots(circuit.slots, (columns.shape[1], logs.shape[2]), logs.dtype)

    def load(slots: Array, part: slice, read: Callable[[Array], Array]) -> Array:
        seen = take(columns, inputs.column[part]).astype(jnp.int32)[..., None]
        state = inputs.state[part, None, None]
        if_observed = jnp.where((state < 0) | (seen == state), read(logs[:, 0]), -jnp.inf)
        values = jnp.where((state >= 0) & (seen < 0), read(logs[:, 1]), if_observed)
        return lax.dynamic_update_slice_in_dim(slots, values, FIRST_INPUT + part.start, 0)

    if varying:
        # The start is -1 where the table's own variable is a missing leaf. Its table sums to 1, so it loads as log 1.
        start = take(inputs.lookup.find(columns, otherwise=-1), inputs.table)
        cells = jnp.maximum(start, 0) + inputs.cell[:varying, None]
        slots = load(slots, slice(0, varying), lambda table: jnp.where(start[..., None] < 0, 0, take(table, cells)))
    return load(slots, slice(varying, None), lambda table: take(table, inputs.cell[varying:])[:, None])
