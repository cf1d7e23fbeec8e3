"""Training rows, prepared once so that they can be scored under many networks."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxbn.core.inference.blanket import Blanket
from jaxbn.core.inference.evidence import log_joint, log_joint_by
from jaxbn.core.inference.plan import evidence_plan, inner
from jaxbn.core.inference.routing import FULL_PLAN_CELLS, Route, declared_gaps
from jaxbn.core.inference.scoring import log_proba_of, prepared, score
from jaxbn.core.model.network import Network, single
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics import devices, safe, tracing
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.core.numerics.sweep import Sweep

USUAL_PASSES = 512
"""Tuning and the gradient of its result usually score the rows about this many times."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Batch:
    """The rows that an objective is given beside the network. It is a pytree, made by `Batch.build`.

    `weights`, `log_proba` and `mean` leave out the rows without a class, so an objective that judges predictions need
    not mind them. One that can learn from those rows has `log_joint`, `log_likelihood` and `all_weights`.

    Attributes:
        target: The name of the class variable.
        padded: The rows of `data`, and after them any that give the devices equal shares.
        labels: Each row's class. It is 0 for a row without one.
        weights: How many cases each row stands for. It is 0 for a row without a class.
        labelled: Whether each row has a class.
        unlabelled_weights: How many cases each row without a class stands for. It is 0 for the others.
        progress: From 0 at the first step of tuning to 1 at the last, for objectives that anneal.
        direct: How to score the rows that have the target's whole Markov blanket.
        route: How to sum out missing values, or None if no row needs that.
        gaps: The variables that `log_joint` is ready to sum out, or None if the rows may lack any.
        countable: Whether every row is known to have a class and no gap to sum out, so counts give the likelihood.
        mesh: The devices that share the rows, or None. Each holds only its own.

    Examples:
        An objective of your own, one less the probability of the true class:

        >>> import jax
        >>> import jaxbn
        >>> def doubt(network, batch):
        ...     return batch.mean(1 - jax.numpy.exp(batch.of_label(batch.log_proba(network))))
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> round(float(doubt(network, jaxbn.Batch.build(network.structure, "Payment", data))), 1)
        0.4
    """

    target: str = field(metadata={"static": True})
    padded: Int[Array, "padded_rows variables"]
    labels: Int[Array, "rows"]
    weights: Float[Array, "rows"]
    labelled: Bool[Array, "rows"]
    unlabelled_weights: Float[Array, "rows"]
    progress: Float[Array, ""]
    direct: Blanket
    route: Route | None
    gaps: frozenset[str] | None = field(metadata={"static": True})
    countable: bool = field(metadata={"static": True})
    mesh: Mesh | None = field(default=None, metadata={"static": True})

    @classmethod
    def build(
        cls,
        structure: Structure,
        target: str,
        data: Int[ArrayLike, "rows variables"],
        weights: Float[ArrayLike, "rows"] | None = None,
        mesh: Mesh | None = None,
        missing: Collection[str] | None = None,
    ) -> "Batch":
        """Checks the rows, and plans how to score them.

        Args:
            structure: The structure of the networks that will be scored.
            target: The name of the class variable.
            data: The encoded rows, with -1 for a missing value.
            weights: How many cases each row stands for; by default, one.
            mesh: The devices to spread the rows over.
            missing: The only variables that traced rows may lack, as in `tune`.

        Returns:
            A `Batch` whose `progress` is 1.
        """
        rows, direct, route = prepared(structure, target, data, None, missing)
        mesh = devices.flat(mesh)
        # Labels and weights are not padded, so they are spread only if the devices get equal shares.
        divides_evenly = len(rows) % devices.size_of(mesh) == 0
        put = partial(devices.spread, mesh if divides_evenly else None)
        labels = put(rows[:, structure.index(target)])
        weights = put(kernel_weights(weights, len(rows)))
        host = tracing.concrete(rows)
        lacking = declared_gaps(structure, rows, missing)
        if host is not None:
            lacking = tuple(itertools.compress(structure.variables, np.asarray((host < 0).any(0))))
        gaps = _gaps_to_plan_for(structure, target, lacking)
        return cls(
            target=target,
            padded=devices.spread(mesh, rows),
            **_by_class(labels, weights),
            progress=jax.device_put(np.ones(())),
            direct=direct,
            route=route,
            gaps=gaps,
            countable=lacking is not None and not gaps and target not in lacking,
            mesh=mesh,
        )

    @property
    def data(self) -> Int[Array, "rows variables"]:
        """The encoded rows, with -1 for a missing value."""
        return self.padded[: len(self.labels)]

    @property
    def all_weights(self) -> Float[Array, "rows"]:
        """How many cases each row stands for, whether or not it has a class."""
        return self.weights + self.unlabelled_weights

    def log_proba(self, network: Network) -> Float[Array, "rows classes"]:
        """Computes log P(class | row), with missing values summed out.

        Args:
            network: One network, with the batch's structure.

        Returns:
            The log probabilities. They are all 0 for a row without a class, and for a row of no weight that the
            network rules out.
        """
        with job_of(work_of(self)):
            return _log_proba(self, network)

    def log_joint(self, network: Network) -> Float[Array, "rows classes"]:
        """Computes log P(class, row's features) for every row, with or without a class. Missing values are summed out.

        Args:
            network: One network, with the batch's structure.

        Returns:
            The log probabilities.
        """
        if self.gaps is None:
            score_rows = partial(log_joint, network, self.target)
        else:
            plan = evidence_plan(network.structure, self.target, self.gaps, frozenset())
            score_rows = partial(log_joint_by, plan, network, self.target)
        return Sweep(self.mesh).map(score_rows, self.padded.astype(jnp.int32), width=0)[: len(self.labels)]

    def log_likelihood(self, network: Network) -> Float[Array, "rows"]:
        """Computes the log probability of all that each row has. A missing class is summed out like any other gap.

        Args:
            network: One network, with the batch's structure.

        Returns:
            One value for each row.
        """
        by_class = self.log_joint(network)
        return jnp.where(self.labelled, self.of_label(by_class), safe.logsumexp(by_class, 1))

    def of_label(self, values: Float[Array, "rows classes"]) -> Float[Array, "rows"]:
        """Picks out each row's value for its true class.

        Args:
            values: A value for each row and class.

        Returns:
            One value for each row.
        """
        return jnp.take_along_axis(values, self.labels[:, None], 1)[:, 0]

    def mean(self, losses: Float[Array, "rows"], weights: Float[Array, "rows"] | None = None) -> Float[Array, ""]:
        """Averages over the rows, with their weights.

        Args:
            losses: One loss for each row. That of a row of no weight adds nothing, even if it is not finite.
            weights: The weights to use. The default leaves out the rows without a class, and `all_weights` does not.

        Returns:
            The weighted mean, or 0 if no row has weight.
        """
        weights = self.weights if weights is None else weights
        # A finite loss is kept at a weight of 0, since it is the gradient in that weight.
        weighted = weights * jnp.where((weights > 0) | jnp.isfinite(losses), losses, 0)
        return safe.divide(weighted.sum(), weights.sum())

    def reweighted(self, weights: Float[Array, "rows"]) -> "Batch":
        """Gives the rows other weights, as for a fold or a resample.

        Args:
            weights: How many cases each row stands for, whether or not it has a class.

        Returns:
            A `Batch` of the same rows.
        """
        unlabelled_weights = jnp.where(self.labelled, 0, weights)
        return replace(self, weights=jnp.where(self.labelled, weights, 0), unlabelled_weights=unlabelled_weights)

    def take(self, rows: Int[Array, "chosen"]) -> "Batch":
        """Selects a minibatch.

        Args:
            rows: The numbers of the rows to keep, which may repeat.

        Returns:
            A `Batch` of those rows.
        """
        return replace(
            self,
            padded=self.data[rows],
            labels=self.labels[rows],
            weights=self.weights[rows],
            labelled=self.labelled[rows],
            unlabelled_weights=self.unlabelled_weights[rows],
        )


@kept_jit
def _by_class(labels: Int[Array, "rows"], weights: Float[Array, "rows"]) -> dict[str, Any]:
    """The fields of a `Batch` that tell the rows with a class from those without."""
    labelled = labels >= 0
    return {
        "labels": jnp.maximum(labels, 0),
        "weights": jnp.where(labelled, weights, 0),
        "labelled": labelled,
        "unlabelled_weights": jnp.where(labelled, 0, weights),
    }


def work_of(batch: Batch) -> int:
    """About how much work it is to tune on these rows, and to differentiate the result."""
    rows, variables = batch.padded.shape
    return USUAL_PASSES * rows * (variables + (batch.route.circuit.slots if batch.route else 0))


@job_jit
def _log_proba(batch: Batch, network: Network) -> Float[Array, "rows classes"]:
    def score_rows(rows: Int[Array, "rows variables"]) -> Float[Array, "rows classes"]:
        return score(Partial(log_proba_of), single(network), rows, batch.direct, batch.route)

    # `score` makes its own chunks. `over_parts` here would crash the compiler of jax 0.11.2 within a line search.
    log_proba = Sweep(batch.mesh).map(score_rows, batch.padded, width=0)[: len(batch.labels)]
    # Any other row of no weight keeps its values, since the gradient in its weight depends on them.
    is_kept = (batch.weights > 0) | (batch.labelled & jnp.isfinite(batch.of_label(log_proba)))
    return jnp.where(is_kept[:, None], log_proba, 0)


def _gaps_to_plan_for(structure: Structure, target: str, with_gaps: Collection[str] | None) -> frozenset[str] | None:
    """Returns the variables to sum over.

    Where that is affordable, a gap in any of them gives the plan for all of them, so that kernels are shared.
    """
    summable = inner(structure, target)
    if not summable:
        return summable
    if with_gaps is None:
        return None
    lacking = summable.intersection(with_gaps)
    if lacking and evidence_plan(structure, target, summable, frozenset()).cells <= FULL_PLAN_CELLS:
        return summable
    return lacking
