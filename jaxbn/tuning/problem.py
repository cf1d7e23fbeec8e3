"""A tuning problem, and the result that every way of solving it gives."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, listing
from jaxbn.model.network import Network
from jaxbn.numerics import safe
from jaxbn.tuning.batch import Batch
from jaxbn.tuning.free import FreeTables
from jaxbn.tuning.objectives import Objective, member, resolve


class Tuned(NamedTuple):
    network: Network
    losses: Array
    """The loss at each step."""
    converged: Any
    """Whether the loss had stopped falling."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Problem:
    free: FreeTables
    batch: Batch
    objective: Any
    penalty: Any

    @classmethod
    def build(
        cls,
        network: Network,
        target: str,
        data: ArrayLike,
        objective: str | Objective,
        weights: ArrayLike | None,
        frozen: Collection[str],
        penalty: Any,
        mesh: Mesh | None = None,
    ) -> "Problem":
        goal = resolve(objective, network, target)
        batch = Batch.build(network.structure, target, data, weights, mesh)
        strength = safe.concrete(penalty)
        if strength is not None and (strength.ndim or not 0 <= strength < np.inf):
            raise JaxbnError(f"The penalty must be a finite number, 0 or more, not {penalty!r}.")
        if safe.concrete(batch.weights.sum()) == 0:
            raise JaxbnError(f"No row has both a value of {target!r} and some weight, so there is nothing to tune on.")
        frozen = [frozen] if isinstance(frozen, str) else list(frozen)
        free = FreeTables.around(network, frozen + [target] * member(goal, "fixes_prior", False))
        own = safe.concrete(_own(network, batch))
        if own is not None and not np.isfinite(own).all():
            rows = (np.flatnonzero(~np.isfinite(own)) + 1).tolist()
            raise JaxbnError(
                f"The starting network gives probability zero to row {listing(rows)} (counting from 1), and tuning "
                "keeps zeros; start from smoothed tables, or leave those rows out."
            )
        return cls(free, batch, goal, penalty)

    def loss(self, shifts: Array, progress: Array, rows: Array | None = None) -> Array:
        """The objective, on all rows or on some, plus the penalty."""
        batch = replace(self.batch if rows is None else self.batch.take(rows), progress=progress)
        return self.objective(self.free.network(shifts), batch) + self.shrinkage(shifts)

    def shrinkage(self, shifts: Array) -> Array:
        return self.penalty * (shifts**2).sum() / (2 * self.batch.weights.sum())

    def merit(self, shifts: Array) -> Array:
        """What the result is chosen by: the hard objective if there is one, or else the loss."""
        if hard := member(self.objective, "hard", None):
            return hard(self.free.network(shifts), self.batch)
        return self.loss(shifts, jnp.ones_like(self.batch.progress))


@jax.jit
def _own(network: Network, batch: Batch) -> Array:
    return batch.of_label(batch.log_proba(network))
