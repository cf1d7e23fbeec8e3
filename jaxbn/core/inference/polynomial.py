"""The circuit behind every query: the probability of the evidence, as a polynomial in the tables and the evidence.

Each state of each variable has a likelihood. It is 0 if the row has another state, and otherwise 1 or the soft
evidence. The polynomial sums, over all complete cases, the product of their table cells and their likelihoods. An input
times the derivative in it is that input's share of the sum: a marginal for a likelihood, and an expected count for a
table cell.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbn.core.inference import engine
from jaxbn.core.inference.blanket import Columns
from jaxbn.core.inference.circuit import FIRST_INPUT, Instructions, record
from jaxbn.core.inference.gaps import CircuitInputs, table_inputs
from jaxbn.core.inference.messages import Factor
from jaxbn.core.inference.plan import Plan
from jaxbn.core.inference.soft import Likelihoods
from jaxbn.core.inference.traceback import Traceback, traceback_of
from jaxbn.core.model.layout import TableRows, layout
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, safe
from jaxbn.core.numerics.chunks import chunk_size
from jaxbn.core.numerics.scaled import Scaled
from jaxbn.core.numerics.selection import take

Wanted = Literal["joint", "marginals", "counts", "cases"]
"""A circuit gives the joint of some variables, all marginals, the expected counts, or complete cases."""
TERMS = 2
"""The number of terms that an instruction adds. Most sums of the downward pass have one, so more would be padding."""


class Polynomial(NamedTuple):
    """A circuit whose inputs are the tables' cells, and then the likelihoods of all variables' states in order."""

    tables: CircuitInputs
    rows: TableRows
    variable: Int[np.ndarray, "states"]
    state: Int[np.ndarray, "states"]
    """The variable and the state that each likelihood belongs to."""
    is_target: Bool[np.ndarray, "states"]
    """A classifier's target has its column ignored."""
    instructions: Instructions
    result: Int[np.ndarray, "results"]
    """The slots of the polynomial, for each combination of the states of the variables that are kept."""
    inputs: Int[np.ndarray, "derivatives"]
    derivatives: Int[np.ndarray, "derivatives"]
    """The slots of some inputs, and the slots of the polynomial's derivatives in those inputs."""
    traceback: Traceback | None

    def lanes(self, wanted: int) -> int:
        """How many of the `wanted` rows or networks to work on at once."""
        slots = engine.slot_count(self.instructions, len(self.tables.cell) + len(self.state))
        # Only a fraction of the slots are counted. That takes more memory, but gives each instruction more lanes.
        return chunk_size(wanted, slots // hardware.choose(cpu=4, accelerator=16))

    def load_tables(self, probs: Float[Array, "cells draws"]) -> Scaled:
        """The tables for a variable that is observed, and after them those for one that is missing."""
        return Scaled.of(jnp.concatenate([probs, self.rows.filled(probs)]))

    def varying_cells(self, columns: Columns) -> Int[Array, "varying_inputs rows"]:
        """The cell that each row reads, for the inputs whose cell differs by row."""
        tables = self.tables
        return take(tables.lookup.find(columns, otherwise=0), tables.table) + tables.cell[: len(tables.table), None]

    def run(self, tables: Scaled, columns: Columns, soft: Likelihoods | None = None, maximum: bool = False) -> Scaled:
        """Returns all slots, as `[slots, rows * draws]`. With `maximum`, they hold the best case in place of a sum."""
        lanes = (columns.shape[1], tables.mantissa.shape[1])

        def joined(*parts: Array) -> Array:
            inputs = jnp.concatenate([jnp.broadcast_to(part, (len(part), *lanes)) for part in parts])
            return inputs.reshape(len(inputs), -1)

        likelihoods = self._likelihoods(columns, soft, tables.mantissa.dtype)
        inputs = jax.tree.map(joined, *self._cells(tables, columns), likelihoods)
        return engine.upward_scaled(self.instructions, inputs, maximum)

    def shares(self, slots: Scaled) -> Float[Array, "derivatives lanes"]:
        """The share of the polynomial that passes through each of `inputs`, or 0 where the evidence is impossible."""
        total = slots.take(self.result)
        through = slots.take(self.inputs).times(slots.take(self.derivatives))
        return safe.divide(through.in_units(total.exponent), total.mantissa)

    def _cells(self, tables: Scaled, columns: Columns) -> list[Scaled]:
        """The inputs that read the tables, as `[inputs, rows, draws]`. Those whose cell differs by row come first."""
        cells = len(self.rows.of_cell)
        varying = len(self.tables.table)
        is_missing = (take(columns, self.tables.column) < 0) & (self.tables.state[:, None] >= 0)
        fixed = self.tables.cell[varying:, None]

        def read(values: Array) -> Array:
            return jnp.where(is_missing[varying:, :, None], take(values, fixed + cells), take(values, fixed))

        parts = [jax.tree.map(read, tables)]
        if varying:
            parts.insert(0, tables.take(self.varying_cells(columns) + jnp.where(is_missing[:varying], cells, 0)))
        return parts

    def _likelihoods(self, columns: Columns, soft: Likelihoods | None, dtype: np.dtype) -> Scaled:
        """The inputs that hold the evidence, as `[states, rows, 1]`."""
        seen = take(columns, self.variable)
        values = Scaled(jnp.ones(seen.shape, dtype), jnp.zeros(seen.shape, jnp.int32))
        if soft is not None:
            values = jax.tree.map(lambda ones, given: ones.at[soft.positions].set(given.T), values, soft.values)
        agrees = (seen < 0) | (seen == self.state[:, None]) | self.is_target[:, None]
        return jax.tree.map(lambda part: part[..., None], values.only(agrees))


@lru_cache(maxsize=8)
def polynomial(
    structure: Structure,
    plan: Plan,
    observed: frozenset[str],
    wanted: Wanted,
    kept: tuple[str, ...],
    target: str | None,
    dense: bool = False,
) -> Polynomial:
    """Records the circuit of a `query_plan`, which was made for these `kept` and `observed` variables."""
    tables, table_factors = table_inputs(structure, plan.tables, set(plan.tables) - observed, target)
    sizes = [len(states) for states in structure.states.values()]
    variable = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    slots = FIRST_INPUT + len(tables.cell) + np.arange(len(variable), dtype=np.int32)
    slots_of = dict(zip(structure.variables, np.split(slots, np.cumsum(sizes)[:-1]), strict=True))
    likelihoods = [Factor((name,), slots_of[name]) for name in plan.tables]
    varied = {"marginals": likelihoods, "counts": table_factors}.get(wanted, [])
    inputs = len(tables.cell) + len(slots)
    recording = record(
        table_factors + likelihoods, plan.order, inputs, TERMS, rescale=False, derivatives_in=varied, dense=dense
    )
    return Polynomial(
        tables=tables,
        rows=layout(structure).rows,
        variable=variable,
        state=_end_to_end(np.arange(size) for size in sizes),
        is_target=np.repeat([name == target for name in structure.variables], sizes),
        instructions=recording.instructions,
        result=recording.result.over(kept).ravel(),
        inputs=_end_to_end(factor.values for factor in varied),
        derivatives=_end_to_end(recording.derivatives),
        traceback=traceback_of(structure, plan, recording.steps) if wanted == "cases" else None,
    )


def _end_to_end(arrays: Iterable[np.ndarray]) -> Int[np.ndarray, "items"]:
    return np.concatenate([np.zeros(0, np.int32), *(array.ravel() for array in arrays)], dtype=np.int32)
