"""A structure with its probability tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbn.errors import JaxbnError, not_found
from jaxbn.model.layout import table_of
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe

ROW_TOLERANCE = 0.011
"""How far a row may be from summing to 1 and still count as rounded: .33 three times is."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Network:
    """A Bayesian network: a pytree whose one leaf, `probs[..., cells]`, holds every table.

    Leading axes of `probs` make a batch of networks with one structure, as `jax.vmap` returns.

    >>> coin = Network.from_tables(Structure({"toss": ["heads", "tails"]}, {}), {"toss": [0.25, 0.75]})
    >>> coin.table("toss").tolist()
    [0.25, 0.75]
    """

    structure: Structure = field(metadata={"static": True})
    probs: Array

    @classmethod
    def from_tables(cls, structure: Structure, tables: Mapping[str, Any]) -> "Network":
        """Build from one array for each variable: the parents' axes in order, then its own.

        Rows that miss 1 by rounding are renormalised. Values are checked unless they are being traced.
        """
        for name in tables:
            if name not in structure.states:
                raise not_found("variable", name, structure.variables)
        for name in structure.variables:
            if name not in tables:
                raise JaxbnError(f"Variable {name!r} has no table.")
        parts = [_normalised(structure, name, tables[name]).ravel() for name in structure.variables]
        if all(isinstance(part, np.ndarray) for part in parts):
            return cls(structure, jnp.asarray(np.concatenate(parts)))
        return cls(structure, jnp.concatenate(parts))

    def table(self, name: str) -> Array:
        """P(name | parents): any batch axes, the parents' axes in order, then the variable's own."""
        return table_of(self.structure, self.probs, name)

    def to_frame(self, name: str) -> pd.DataFrame:
        """One network's table, with a row for each combination of the parents and a column for each state."""
        states = self.structure.states
        parents = self.structure.family(name)[:-1]
        rows = pd.MultiIndex.from_product([states[parent] for parent in parents], names=parents) if parents else [""]
        values = np.asarray(table_of(self.structure, single_on_host(self), name)).reshape(len(rows), -1)
        return pd.DataFrame(values, rows, pd.Index(states[name], name=name))

    def _repr_html_(self) -> str | None:
        if self.probs.ndim != 1:
            return None
        shown = (
            self.to_frame(name).round(4).to_html(max_rows=8, max_cols=10) for name in self.structure.variables[:10]
        )
        return f"<p>A network of {len(self.structure.variables):,} variables; to_frame gives any table.</p>" + "".join(
            shown
        )


def single(network: Network) -> Array:
    """The tables of a network that must not be a batch."""
    if network.probs.shape != (network.structure.cells,):
        raise JaxbnError(
            f"Expected one network of {network.structure.cells} cells, but its tables have shape "
            f"{network.probs.shape}; use jax.vmap for a batch of networks."
        )
    return jnp.asarray(network.probs)


def single_on_host(network: Network) -> Any:
    """`single` as a NumPy array, which can be sliced without compiling, unless the tables are traced."""
    host = safe.concrete(network.probs)
    return host if host is not None and host.ndim == 1 else single(network)


def _normalised(structure: Structure, name: str, values: Any) -> np.ndarray | Array:
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
    try:
        table = jnp.asarray(values) if traced else np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise JaxbnError(f"The table of {name!r} is not a rectangular array of numbers.") from None
    if table.shape != structure.shape(name):
        raise JaxbnError(
            f"The table of {name!r} has shape {table.shape}, but its axes {structure.family(name)} "
            f"need shape {structure.shape(name)}."
        )
    sums = table.sum(-1, keepdims=True)
    if not traced:
        good = (np.abs(sums[..., 0] - 1) <= ROW_TOLERANCE) & (table >= 0).all(-1)
        if not good.all():
            row = tuple(np.argwhere(~good)[0])
            given = zip(structure.parents[name], row, strict=True)
            labels = ", ".join(f"{parent}={structure.states[parent][state]}" for parent, state in given)
            fault = "has a negative entry" if (table[row] < 0).any() else f"sums to {sums[row][0]:g}"
            raise JaxbnError(
                f"In the table of {name!r}, the row{f' for {labels}' if labels else ''} {fault}; "
                "a row must hold probabilities that sum to 1."
            )
    return table / sums
