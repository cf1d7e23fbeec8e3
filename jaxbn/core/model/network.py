"""This module defines `Network`, a structure together with its probability tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float

from jaxbn import _construct
from jaxbn.core.model.frames import in_order
from jaxbn.core.model.layout import table_of
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import match
from jaxbn.core.numerics import tracing
from jaxbn.errors import JaxbnError, listing, not_found

ROW_TOLERANCE = 0.011
"""A row whose sum is this close to 1 counts as rounded. That admits 0.33, 0.33, 0.33."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Network:
    r"""A discrete Bayesian network: a structure, and a table of probabilities for each variable.

    The probability of a case $x$ is

    $$P(x) = \prod_i P(x_i \mid x_{\mathrm{pa}(i)})$$

    where $\mathrm{pa}(i)$ are the parents of variable $i$. A network is a pytree whose one leaf is `probs`, so it can
    pass through `jax.jit`, `jax.grad` and `jax.vmap`. Make one with `from_tables`, `estimate` or `read_network`.

    Attributes:
        structure: The graph and the states. It is static under `jax.jit`.
        probs: Every table, flattened and laid end to end in the order of the variables, as an array `[..., cells]`.
            Leading axes make a batch of networks with one structure, as `jax.vmap` returns.

    Examples:
        >>> import jaxbn
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]})
        >>> tables = {"rain": [0.75, 0.25], "wet": [[0.875, 0.125], [0.0, 1.0]]}
        >>> network = jaxbn.Network.from_tables(structure, tables)
        >>> network.table("wet").tolist()
        [[0.875, 0.125], [0.0, 1.0]]
        >>> network.probs.tolist()
        [0.75, 0.25, 0.875, 0.125, 0.0, 1.0]
    """

    structure: Structure = field(metadata={"static": True})
    probs: Float[Array, "... cells"]

    def __reduce__(self) -> tuple[Any, ...]:
        return _construct, ("Network", self.structure, self.probs), vars(self)

    @classmethod
    def from_tables(cls, structure: Structure, tables: Mapping[str, Any]) -> "Network":
        """Builds a network from one table for each variable.

        Each row must sum to within 0.011 of 1, and is then renormalised. Values are checked unless they are traced.

        Args:
            structure: The graph and the states.
            tables: For each variable's name, an array of shape `structure.shape(name)`. It has the parents' axes in
                order, then the variable's own. A frame like that of `to_frame`, or a mapping from the states of a
                variable without parents, is matched by its labels.

        Returns:
            The network.

        Raises:
            JaxbnError: If a table is absent, names no variable or has the wrong shape, or a row is not a distribution.
        """
        for name in tables:
            if name not in structure.states:
                raise not_found("variable", name, structure.variables)
        for name in structure.variables:
            if name not in tables:
                raise JaxbnError(f"Variable {name!r} has no table.")
        flat_tables = [_normalised(structure, name, tables[name]).ravel() for name in structure.variables]
        # Tables that are not traced are joined on the host, which needs no compiling.
        if all(isinstance(table, np.ndarray) for table in flat_tables):
            return cls(structure, jnp.asarray(np.concatenate(flat_tables)))
        return cls(structure, jnp.concatenate(flat_tables))

    def table(self, name: str) -> Float[Array, "..."]:
        """Returns a variable's probabilities given its parents.

        Args:
            name: The variable.

        Returns:
            An array with any batch axes, then the parents' axes in order, then the variable's own.
        """
        return table_of(self.structure, self.probs, name)

    def to_frame(self, name: str) -> pd.DataFrame:
        """Returns a variable's table with labels. The network must not be a batch.

        Args:
            name: The variable.

        Returns:
            A pandas frame with a row for each combination of the parents' states, and a column for each state.
        """
        states = self.structure.states
        parents = self.structure.family(name)[:-1]
        rows = pd.MultiIndex.from_product([states[parent] for parent in parents], names=parents) if parents else [""]
        values = np.asarray(table_of(self.structure, single_on_host(self), name)).reshape(len(rows), -1)
        return pd.DataFrame(values, rows, pd.Index(states[name], name=name))

    def _repr_html_(self) -> str | None:
        """Shows the first tables in a notebook. A batch of networks gets the plain repr."""
        if self.probs.ndim != 1:
            return None
        names = self.structure.variables
        tables = "".join(self.to_frame(name).round(4).to_html(max_rows=8, max_cols=10) for name in names[:10])
        return f"<p>A network of {len(names):,} variables; to_frame gives any table.</p>{tables}"


def single(network: Network) -> Float[Array, "cells"]:
    """Returns the network's flat tables, and refuses a batch of networks."""
    if network.probs.shape != (network.structure.cells,):
        raise JaxbnError(
            f"Expected one network of {network.structure.cells} cells, but its tables have shape "
            f"{network.probs.shape}; use jax.vmap for a batch of networks."
        )
    return jnp.asarray(network.probs)


def single_or_batch(network: Network) -> Float[Array, "*batch cells"]:
    """Returns the flat tables of one network or of a batch, after checking their number of cells."""
    probs = jnp.asarray(network.probs)
    if probs.shape[-1:] != (network.structure.cells,):
        raise JaxbnError(f"Expected tables of shape [..., {network.structure.cells}], not {probs.shape}.")
    return probs


def single_on_host(network: Network) -> Any:
    """Returns one network's tables in NumPy, which slices without compiling. Traced tables stay as they are."""
    host = tracing.concrete(network.probs)
    return host if host is not None and host.ndim == 1 else single(network)


def _by_labels(structure: Structure, name: str, values: Any) -> Any:
    """A table whose states are named, as in the frame of `to_frame`, in the order of the structure."""
    values = in_order(values, structure.states[name], f"The table of {name!r}")
    if not isinstance(values, pd.DataFrame):
        return values
    parents = structure.parents[name]
    shape = structure.shape(name)
    if values.size != structure.size(name):
        return values
    if len(parents) == 1 and not isinstance(values.index, pd.MultiIndex):
        values = in_order(values.T, structure.states[parents[0]], f"The first axis of the table of {name!r}").T
    elif parents and not isinstance(values.index, pd.RangeIndex):
        labels = values.index.to_frame(index=False)
        if set(labels) == set(parents):
            labels = labels[list(parents)]
        codes = [match(labels[level], structure.states[parent]) for level, parent in zip(labels, parents, strict=False)]
        has_repeats = len(set(zip(*codes, strict=True))) < len(values)
        if has_repeats or np.min(codes) < 0 or labels.shape[1] != len(parents):
            raise JaxbnError(f"The rows of the table of {name!r} must name each state of {listing(parents)} once.")
        values = values.take(np.lexsort(codes[::-1]))
    return values.to_numpy().reshape(shape)


def _normalised(structure: Structure, name: str, values: Any) -> Float[np.ndarray | Array, "..."]:
    """Checks one of the user's tables, and divides each row by its sum."""
    values = _by_labels(structure, name, values)
    traced = tracing.any_traced(values)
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
        is_distribution = (np.abs(sums[..., 0] - 1) <= ROW_TOLERANCE) & (table >= 0).all(-1)
        if not is_distribution.all():
            row = tuple(np.argwhere(~is_distribution)[0])
            given = zip(structure.parents[name], row, strict=True)
            labels = ", ".join(f"{parent}={structure.states[parent][state]}" for parent, state in given)
            which_row = f"the row for {labels}" if labels else "the row"
            fault = "has a negative entry" if (table[row] < 0).any() else f"sums to {sums[row][0]:g}"
            remedy = "a row must hold probabilities that sum to 1"
            raise JaxbnError(f"In the table of {name!r}, {which_row} {fault}; {remedy}.")
    return table / sums
