"""The problem that every way of tuning solves, and the result that each gives."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbn.core.learning.counts import count_quietly
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.errors import JaxbnError, listing
from jaxbn.methods.tuning.batch import Batch, work_of
from jaxbn.methods.tuning.built import BuiltTables, Leaves
from jaxbn.methods.tuning.free import FreeTables
from jaxbn.methods.tuning.objectives import Objective, looked_up, member, resolve


class _UnpackedFields(NamedTuple):
    network: Network
    losses: Float[Array, "steps"]
    converged: Any


@jax.tree_util.register_pytree_node_class
class Tuned(_UnpackedFields):
    """The result of tuning. It is a pytree, and unpacks as its first three attributes.

    Attributes:
        network: The tuned network.
        losses: The loss at each step.
        converged: Whether the loss had stopped falling.
        params: The tuned parameters, in the form in which they were given. Without a `build`, that is the network.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> result = jaxbn.tune(network, "Payment", data, penalty=10)
        >>> tuned, losses, converged = result
        >>> isinstance(result, jaxbn.Tuned), tuned is result.network
        (True, True)
    """

    _params: Leaves | None = None

    @property
    def params(self) -> Any:
        return self.network if self._params is None else self._params.restored()

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        """Takes the result apart, for JAX's pytree functions.

        Returns:
            The result's children, and None, since nothing in it is static.
        """
        return (*self, self._params), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Any, ...]) -> "Tuned":
        """Puts a result together again, for JAX's pytree functions.

        Args:
            children: The children that `tree_flatten` gave.

        Returns:
            The result.
        """
        result = cls(*children[:3])
        result._params = children[3]
        return result


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Problem:
    """The tables to move, the rows to move them for, and what to minimise, as one pytree."""

    free: Any
    """`FreeTables`, or `BuiltTables` for a user's own parameters."""
    batch: Batch
    objective: Any
    penalty: Any
    """The precision of a normal prior on each shift: one number, or one for each cell."""

    @classmethod
    def build(
        cls,
        network: Any,
        target: str,
        data: Int[ArrayLike, "rows variables"],
        objective: str | Objective,
        weights: Float[ArrayLike, "rows"] | None,
        frozen: Collection[str],
        penalty: Any,
        mesh: Mesh | None = None,
        missing: Collection[str] | None = None,
        build: Callable[[Any], Network] | None = None,
    ) -> "Problem":
        """Checks the arguments of `tune`, as far as they are not traced, and puts them together."""
        frozen = [frozen] if isinstance(frozen, str) else frozen
        if member(looked_up(objective), "fixes_prior", False):
            frozen = [*frozen, target]
        free: FreeTables | BuiltTables
        if build is not None:
            free = BuiltTables.around(network, build, frozen)
            penalty = free.by_shift(penalty)
        elif isinstance(network, Network):
            free = FreeTables.around(network, frozen)
        else:
            raise JaxbnError(
                "Tuning starts from a Network, or from any parameters with a function build= that gives one."
            )
        network = free.start
        objective = resolve(objective, network, target)
        batch = Batch.build(network.structure, target, data, weights, mesh, missing)
        penalty = _checked_penalty(penalty, free.zeros())
        problem = cls(free, batch, objective, penalty)
        if tracing.fails_check(problem.cases(), lambda cases: cases != 0):
            raise JaxbnError(f"No row has both a value of {target!r} and some weight, so there is nothing to tune on.")
        with job_of(work_of(batch)):
            log_proba = tracing.concrete(_log_proba_of_labels(network, batch))
        if log_proba is not None and not np.isfinite(log_proba).all():
            rows = (np.flatnonzero(~np.isfinite(log_proba)) + 1).tolist()
            raise JaxbnError(
                f"The starting network gives probability zero to row {listing(rows)} (counting from 1), and tuning "
                "keeps zeros; start from smoothed tables, or leave those rows out."
            )
        return problem

    def result(self, shifts: Float[Array, "size"], losses: Float[Array, "steps"], converged: Any) -> Tuned:
        params = Leaves.of(self.free.params(shifts)) if isinstance(self.free, BuiltTables) else None
        return Tuned.tree_unflatten(None, (self.free.network(shifts), losses, converged, params))

    def cases(self) -> Float[Array, ""]:
        """Returns the number of cases that the objective is a mean over."""
        cases = member(self.objective, "cases", None)
        return cases(self.batch) if callable(cases) else self.batch.weights.sum()

    def loss(self, shifts: Float[Array, "cells"], progress: Array, rows: Array | None = None) -> Float[Array, ""]:
        """Returns the objective, on all rows or on those of a minibatch, plus the penalty."""
        batch = replace(self.batch if rows is None else self.batch.take(rows), progress=progress)
        mean_loss = self.objective(self.free.network(shifts), batch)
        return mean_loss + (self.penalty * shifts**2).sum() / (2 * self.cases())

    def merit(self, shifts: Float[Array, "cells"]) -> Float[Array, ""]:
        """Returns what the result is chosen by, lowest first: the hard objective if there is one, or else the loss."""
        if hard := member(self.objective, "hard", None):
            return hard(self.free.network(shifts), self.batch)
        return self.loss(shifts, jnp.ones_like(self.batch.progress))

    @job_jit
    def preconditioner(self) -> Float[Array, "cells"]:
        """Returns a scale for each shift that evens out the loss's curvature, which grows with the rows in its cell."""
        if isinstance(self.free, BuiltTables):  # Nothing is known of a user's own parameters.
            return self.free.zeros() + 1
        batch = self.batch
        counts = count_quietly(self.free.start.structure, batch.data, batch.weights, mesh=batch.mesh).cells
        # A row adds at most 1/4 to the log loss's curvature, so the penalty counts as 4 rows for each unit. One more
        # row of mean weight keeps an empty cell's scale finite.
        scale = jnp.sqrt(batch.weights.sum() / (counts + 4 * self.penalty + batch.weights.mean()))
        return jnp.where(batch.weights.sum() > 0, scale, 1).astype(self.free.start.probs.dtype)


def finite_at_start(merit: float) -> float:
    """Returns the objective's value at the start, or raises if tuning cannot begin from it."""
    if not np.isfinite(merit):
        raise JaxbnError(f"The objective is {merit} at the start; it must be finite.")
    return merit


def _checked_penalty(penalty: Any, shifts: Float[Array, "cells"]) -> Float[Array, "*cells"]:
    """Returns the penalty in the tables' precision. A traced one has only its shape checked."""
    cells = len(shifts)
    if np.shape(penalty) not in [(), (cells,)]:
        raise JaxbnError(f"The penalty must be one number or one for each of {cells} cells, not {np.shape(penalty)}.")
    if tracing.fails_check(penalty, tracing.is_finite_and_not_negative):
        raise JaxbnError(f"The penalty must be a finite number, 0 or more, not {penalty!r}.")
    return jnp.asarray(penalty, shifts.dtype)


@job_jit
def _log_proba_of_labels(network: Network, batch: Batch) -> Float[Array, "rows"]:
    return batch.of_label(batch.log_proba(network))
