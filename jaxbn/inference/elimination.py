"""Summing out missing values in log space, for many rows at once.

Which values a row lacks is data, not program: every variable of the plan is summed over, and an observed
one has all its other states masked out.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxbn.inference.circuit import ZERO, Circuit
from jaxbn.model.layout import TableRows
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import chunk_size, split
from jaxbn.numerics.selection import take


def both_logs(rows: TableRows, probs: Array) -> Array:
    """Log tables for an observed variable and for a missing one, whose every row must sum to 1."""
    return safe.log(jnp.stack([probs, rows.filled(probs)], 1))


def eliminate(circuit: Circuit, logs: Array, columns: Array) -> Array:
    """The circuit's share of each class's log score, `[rows, classes, draws]`, up to a constant in each row.

    `logs` is `[cells, 2, draws]`, from `both_logs`, and `columns` is `[variables, rows]`.
    """
    rows = columns.shape[1]
    draws = logs.shape[2]
    together = chunk_size(draws, circuit.slots * rows // 128)  # fewer than all only for a huge circuit
    if together == draws:
        return _run(circuit, logs, columns)
    scores = lax.map(lambda part: _run(circuit, part.T, columns), split(logs.T, together))
    return jnp.moveaxis(scores, 0, 2).reshape(rows, len(circuit.result), -1)[..., :draws]


def _load(circuit: Circuit, logs: Array, columns: Array) -> Array:
    """All slots, `[slots, rows, draws]`, with the first ones filled from the tables."""
    loads = circuit.loads
    varying = len(circuit.loads.table)
    slots = jnp.zeros((circuit.slots, columns.shape[1], logs.shape[2]), logs.dtype).at[ZERO].set(-jnp.inf)

    def put(slots: Array, part: slice, read: Callable[[Array], Array]) -> Array:
        seen = take(columns, loads.column[part])[..., None]
        state = loads.state[part, None, None]
        observed = jnp.where((state < 0) | (seen == state), read(logs[:, 0]), -jnp.inf)
        values = jnp.where((state >= 0) & (seen < 0), read(logs[:, 1]), observed)
        return lax.dynamic_update_slice_in_dim(slots, values, 2 + part.start, 0)

    if varying:  # the table of a missing leaf sums to 1, so it loads as log 1
        start = take(loads.fixed.find(columns, -1), loads.table)
        cells = jnp.maximum(start, 0) + loads.cell[:varying, None]
        slots = put(slots, slice(0, varying), lambda table: jnp.where(start[..., None] < 0, 0, take(table, cells)))
    return put(slots, slice(varying, None), lambda table: take(table, loads.cell[varying:])[:, None])


def _run(circuit: Circuit, logs: Array, columns: Array) -> Array:
    rows = columns.shape[1]
    draws = logs.shape[2]
    slots = _load(circuit, logs, columns).reshape(-1, rows * draws)

    def block(slots: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        position, operands = step
        # One gather for each operand: XLA vectorises these, but not slices of a single gather.
        *sides, shift = [take(slots, where) for where in operands]
        terms = [left + right for left, right in zip(sides, sides[len(sides) // 2 :], strict=False)]
        top = safe.finite(lax.stop_gradient(functools.reduce(jnp.maximum, terms)))
        total = functools.reduce(jnp.add, [jnp.exp(term - top) for term in terms])
        values = safe.log(total) + (top - safe.finite(lax.stop_gradient(shift)))
        # A scatter, since XLA would run the sums on one core if it could fuse them into a slice update.
        filled = slots.at[position].set(
            values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False
        )
        return filled, None

    positions = jnp.arange(2 + len(circuit.loads.cell), circuit.slots, dtype=jnp.int32)
    positions = positions.reshape(len(circuit.operands), -1)
    slots = lax.scan(block, slots, (positions, jnp.asarray(circuit.operands)))[0]
    return take(slots, circuit.result).reshape(-1, rows, draws).transpose(1, 0, 2)
