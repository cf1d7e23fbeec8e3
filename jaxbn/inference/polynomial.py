"""The circuit behind every query: the probability of the evidence, as a polynomial in the tables and the evidence.

Each state of each variable has a likelihood. It is 0 if the row has another state, and otherwise 1 or the soft
evidence. The polynomial sums, over all complete cases, the product of their table cells and their likelihoods. An input
times the derivative in it is that input's share of the sum: a marginal for a likelihood, and an expected count for a
table cell (Darwiche 2003).
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxbn.errors import JaxbnError
from jaxbn.inference import engine
from jaxbn.inference.circuit import FIRST_INPUT, Instructions, Recording, record
from jaxbn.inference.gaps import Inputs, table_inputs
from jaxbn.inference.messages import Factor
from jaxbn.inference.plan import Plan, query_plan
from jaxbn.model.layout import TableRows, layout
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import chunk_size
from jaxbn.numerics.scaled import Scaled
from jaxbn.numerics.selection import take

Derivatives = Literal["tables", "likelihoods", None]


class Polynomial(NamedTuple):
    """A circuit whose inputs are the tables' cells, and then the likelihoods of all variables' states in order."""

    tables: Inputs
    rows: TableRows
    variable: Int[np.ndarray, "states"]
    state: Int[np.ndarray, "states"]
    """The variable and the state that each likelihood belongs to."""
    instructions: Instructions
    result: Int[np.ndarray, "results"]
    """The slots of the polynomial, for each combination of the states of the variables that are kept."""
    inputs: Int[np.ndarray, "derivatives"]
    derivatives: Int[np.ndarray, "derivatives"]
    """The slots of some inputs, and those of the derivatives in them."""

    @property
    def slots(self) -> int:
        return engine.slot_count(self.instructions, len(self.tables.cell) + len(self.state))

    def lanes(self, wanted: int) -> int:
        """How many of the `wanted` rows or networks to work on at once."""
        return chunk_size(wanted, self.slots // 4)

    def load_tables(self, probs: Float[Array, "cells draws"]) -> Scaled:
        """The tables for a variable that is observed, and after them those for one that is missing."""
        return Scaled.of(jnp.concatenate([probs, self.rows.filled(probs)]))

    def cells(self, columns: Int[Array, "variables rows"]) -> Int[Array, "varying_inputs rows"]:
        """The cell that each row reads, for the inputs whose cell differs by row."""
        tables = self.tables
        return take(tables.lookup.find(columns, 0), tables.table) + tables.cell[: len(tables.table), None]

    def run(
        self, tables: Scaled, data: Int[Array, "rows variables"], soft: Any = None, maximum: bool = False
    ) -> Scaled:
        """Returns all slots, as `[slots, rows * draws]`. The `soft` evidence is `[rows, states]`."""
        columns = data.T.astype(jnp.int32)
        cells, draws = len(tables.mantissa) // 2, tables.mantissa.shape[1]
        varying = len(self.tables.table)
        is_missing = take(columns, self.tables.column) < 0
        fixed = self.tables.cell[varying:, None]
        parts = [
            jax.tree.map(
                lambda a, b: jnp.where(is_missing[varying:, :, None], a, b),
                tables.take(fixed + cells),
                tables.take(fixed),
            )
        ]
        if varying:
            parts.insert(0, tables.take(self.cells(columns) + jnp.where(is_missing[:varying], cells, 0)))
        seen = take(columns, self.variable)
        likelihoods = jnp.ones(seen.shape, tables.mantissa.dtype) if soft is None else soft.T
        agreeing = Scaled.of(likelihoods).only((seen < 0) | (seen == self.state[:, None]))
        parts.append(jax.tree.map(lambda values: jnp.repeat(values[..., None], draws, 2), agreeing))
        inputs = jax.tree.map(lambda *values: jnp.concatenate(values).reshape(-1, len(data) * draws), *parts)
        return engine.upward_scaled(self.instructions, inputs, maximum)

    def shares(self, slots: Scaled) -> Float[Array, "derivatives lanes"]:
        """The share of the polynomial that passes through each of `inputs`. It is 0 where the evidence is impossible."""
        total = slots.take(self.result)
        through = slots.take(self.inputs).times(slots.take(self.derivatives))
        return through.in_units(total.exponent) * safe.divide(jnp.ones_like(total.mantissa), total.mantissa)


def tables_in(network: Network) -> Float[Array, "... cells"]:
    """Returns the flat tables of a network or a batch, as floats."""
    probs = jnp.asarray(network.probs)
    if probs.shape[-1:] != (network.structure.cells,):
        raise JaxbnError(f"Expected tables of shape [..., {network.structure.cells}], not {probs.shape}.")
    return probs.astype(jnp.result_type(probs.dtype, jnp.float32))


@lru_cache(maxsize=8)
def polynomial(
    structure: Structure,
    kept: tuple[str, ...] = (),
    derivatives: Derivatives = None,
) -> Polynomial:
    plan = query_plan(structure, kept, frozenset(), frozenset(structure.variables))
    plan.check_size("Exact inference", "use a simpler graph")
    tables, table_factors = table_inputs(structure, plan.tables, set(plan.tables))
    sizes = [len(states) for states in structure.states.values()]
    slots = FIRST_INPUT + len(tables.cell) + np.arange(sum(sizes), dtype=np.int32)
    by_variable = dict(zip(structure.variables, np.split(slots, np.cumsum(sizes)[:-1]), strict=True))
    likelihoods = [Factor((name,), by_variable[name]) for name in plan.tables]
    wanted = {"tables": table_factors, "likelihoods": likelihoods, None: []}[derivatives]
    recording = record(
        table_factors + likelihoods, plan.order, len(tables.cell) + len(slots), 2, False, derivatives_in=wanted
    )
    flat = lambda arrays: np.concatenate([np.zeros(0, np.int32), *(a.ravel() for a in arrays)])
    return Polynomial(
        tables=tables,
        rows=layout(structure).rows,
        variable=np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
        state=np.concatenate([np.arange(size, dtype=np.int32) for size in sizes]),
        instructions=recording.instructions,
        result=recording.result.ravel(),
        inputs=flat(factor.values for factor in wanted),
        derivatives=flat(recording.derivatives),
    )
