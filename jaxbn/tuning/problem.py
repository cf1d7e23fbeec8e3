"""The problem that every way of tuning solves, and the result that each gives."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.errors import JaxbnError, listing
from jaxbn.model.network import Network
from jaxbn.numerics import safe
from jaxbn.tuning.batch import Batch
from jaxbn.tuning.free import FreeTables
from jaxbn.tuning.objectives import Objective, member, resolve


class Tuned(NamedTuple):
    """The result of tuning.

    Attributes:
        network: The tuned network.
        losses: The loss at each step.
        converged: Whether the loss had stopped falling.
    """

    network: Network
    losses: Float[Array, "steps"]
    converged: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Problem:
    """The tables to move, the rows to move them for, and what to minimise, as one pytree."""

    free: FreeTables
    batch: Batch
    objective: Any
    penalty: Any
    """The precision of a normal prior on each shift."""

    @classmethod
    def build(
        cls,
        network: Network,
        target: str,
        data: Int[ArrayLike, "rows variables"],
        objective: str | Objective,
        weights: Float[ArrayLike, "rows"] | None,
        frozen: Collection[str],
        penalty: Any,
        mesh: Mesh | None = None,
    ) -> "Problem":
        """Checks the arguments of `tune`, as far as they are not traced, and puts them together."""
        objective = resolve(objective, network, target)
        batch = Batch.build(network.structure, target, data, weights, mesh)
        host_penalty = safe.concrete(penalty)
        if host_penalty is not None and (host_penalty.ndim or not 0 <= host_penalty < np.inf):
            raise JaxbnError(f"The penalty must be a finite number, 0 or more, not {penalty!r}.")
        if safe.concrete(batch.weights.sum()) == 0:
            raise JaxbnError(f"No row has both a value of {target!r} and some weight, so there is nothing to tune on.")
        frozen = [frozen] if isinstance(frozen, str) else frozen
        free = FreeTables.around(network, [*frozen, target] if member(objective, "fixes_prior", False) else frozen)
        log_proba = safe.concrete(_log_proba_of_labels(network, batch))
        if log_proba is not None and not np.isfinite(log_proba).all():
            rows = (np.flatnonzero(~np.isfinite(log_proba)) + 1).tolist()
            raise JaxbnError(
                f"The starting network gives probability zero to row {listing(rows)} (counting from 1), and tuning "
                "keeps zeros; start from smoothed tables, or leave those rows out."
            )
        return cls(free, batch, objective, penalty)

    def loss(self, shifts: Float[Array, "cells"], progress: Array, rows: Array | None = None) -> Float[Array, ""]:
        """Returns the objective, on all rows or on those of a minibatch, plus the penalty."""
        batch = replace(self.batch if rows is None else self.batch.take(rows), progress=progress)
        mean_loss = self.objective(self.free.network(shifts), batch)
        return mean_loss + self.penalty * (shifts**2).sum() / (2 * self.batch.weights.sum())

    def merit(self, shifts: Float[Array, "cells"]) -> Float[Array, ""]:
        """Returns what the result is chosen by, lowest first: the hard objective if there is one, or else the loss."""
        if hard := member(self.objective, "hard", None):
            return hard(self.free.network(shifts), self.batch)
        return self.loss(shifts, jnp.ones_like(self.batch.progress))


@jax.jit
def _log_proba_of_labels(network: Network, batch: Batch) -> Float[Array, "rows"]:
    return batch.of_label(batch.log_proba(network))
