"""A user's own parameters, with the function that builds a network of them, as a vector of shifts for tuning."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network, single
from jaxbn.core.numerics import tracing
from jaxbn.errors import JaxbnError
from jaxbn.methods.tuning.free import FreeTables

TOLERANCE = 1e-3
"""A table row that `build` gives must sum to 1 within this."""
NUDGE = 0.05
"""The tables are checked at the start, and at random shifts of about this size."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Leaves:
    """Any pytree, in a form that `jit` takes. Arrays and floats stay leaves. Others, such as functions, are static."""

    arrays: list[Any]
    """The leaves in order, with None for each static one."""
    static: tuple[Any, ...] = field(metadata={"static": True})
    tree: Any = field(metadata={"static": True})

    @classmethod
    def of(cls, pytree: Any) -> "Leaves":
        leaves, tree = jax.tree.flatten(pytree)
        is_array = [isinstance(leaf, Array | np.ndarray | np.floating | float) for leaf in leaves]
        arrays = [leaf if flag else None for leaf, flag in zip(leaves, is_array, strict=True)]
        static = tuple(None if flag else leaf for leaf, flag in zip(leaves, is_array, strict=True))
        return cls(arrays, static, tree)

    def restored(self, arrays: list[Any] | None = None) -> Any:
        pairs = zip(self.arrays if arrays is None else arrays, self.static, strict=True)
        return self.tree.unflatten([other if array is None else array for array, other in pairs])


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BuiltTables:
    """The tables that a user's `build` gives, with a shift for each float among the parameters.

    This class has the members of `FreeTables` that tuning uses.
    """

    start: Network
    movable: Bool[np.ndarray, "cells"]
    first: Leaves
    """The parameters that tuning starts from."""
    build: Partial

    @classmethod
    def around(cls, params: Any, build: Callable[[Any], Network], frozen: Collection[str]) -> "BuiltTables":
        if not callable(build):
            raise JaxbnError(f"build must be a function from the parameters to a Network, not {build!r}.")
        start = _network(build, params)
        tables = cls(start, FreeTables.around(start, frozen).movable, Leaves.of(params), Partial(build))
        size = len(tables.zeros())
        if not size:
            raise JaxbnError("The parameters hold no floats, so there is nothing to tune; write 0.0 and not 0.")
        tables.check(tables.zeros(), "at the start")
        nudged = NUDGE * np.random.default_rng(0).normal(size=size)
        tables.check(tables.zeros() + nudged.astype(start.probs.dtype), "once the parameters move")
        return tables

    def zeros(self) -> Float[Array, "size"]:
        return jnp.zeros(sum(map(np.size, self._floats.values())), self.start.probs.dtype)

    def params(self, shifts: Float[Array, "size"]) -> Any:
        floats = jax.tree.map(jnp.asarray, self._floats)
        vector, unravel = ravel_pytree(floats)
        moved = unravel(vector + shifts.astype(vector.dtype))
        return self.first.restored([moved.get(k, array) for k, array in enumerate(self.first.arrays)])

    def network(self, shifts: Float[Array, "size"]) -> Network:
        built = _network(self.build, self.params(shifts))
        if built.structure != self.start.structure:
            raise JaxbnError("build must give the same graph and states for all parameters, and it gave another.")
        return Network(built.structure, jnp.where(self.movable, built.probs, self.start.probs))

    def by_shift(self, penalty: Any) -> Any:
        """A penalty that is a pytree like the parameters, or a prefix of that pytree, as one number for each shift."""
        if jax.tree_util.all_leaves([penalty]) and np.ndim(penalty) == 0:
            return penalty
        try:
            leaves = jax.tree.leaves(jax.tree.broadcast(penalty, self.first.restored()))
            parts = [jnp.broadcast_to(leaves[k], np.shape(array)).ravel() for k, array in self._floats.items()]
        except (TypeError, ValueError):
            raise JaxbnError("The penalty must be one number, or a pytree of them like the parameters.") from None
        return jnp.concatenate(parts, dtype=self.start.probs.dtype)

    def check(self, shifts: Float[Array, "size"], when: str) -> None:
        """Raises unless the tables at these shifts are probabilities. Traced ones pass."""
        structure = self.start.structure
        probs = tracing.concrete(self.network(shifts).probs)
        if probs is None:
            return
        _, rows, table_of_cell = layout(structure)
        totals = np.add.reduceat(probs.astype(float), rows.starts)[rows.of_cell]
        is_wrong = ~((probs >= 0) & (np.abs(totals - 1) <= TOLERANCE))
        if is_wrong.any():
            cell = is_wrong.argmax()
            fault = f"a cell of {probs[cell]:.3g}" if probs[cell] < 0 else f"a row that sums to {totals[cell]:.4g}"
            raise JaxbnError(
                f"build gives the table of {structure.variables[table_of_cell[cell]]!r} {fault} {when}. Each row must "
                "be probabilities that sum to 1, whatever the parameters; end with a softmax."
            )

    @property
    def _floats(self) -> dict[int, Any]:
        """The leaves that are tuned, by their numbers."""
        arrays = {k: array for k, array in enumerate(self.first.arrays) if array is not None}
        return {k: array for k, array in arrays.items() if jnp.issubdtype(jax.typeof(array).dtype, jnp.floating)}


def _network(build: Callable[[Any], Network], params: Any) -> Network:
    network = build(params)
    if not isinstance(network, Network):
        raise JaxbnError(f"build must return a Network, not {type(network).__name__}; see Network.from_tables.")
    return Network(network.structure, jnp.asarray(single(network)))
