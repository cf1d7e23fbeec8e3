"""The sandwich variance of tuned parameters, from the derivative of their optimum in the training rows' weights.

That derivative is each row's influence. The sum of their squares is the infinitesimal jackknife of Jaeckel (1972),
which for an optimum is the sandwich of Huber (1967). It holds whether or not the model is right.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.inference.scoring import predict_log_proba
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.spread import ByItem, Normal, Spread, tail_of
from jaxbn.errors import JaxbnError
from jaxbn.methods.intervals.default_model import merged_rows
from jaxbn.methods.intervals.estimators import CaseScores, StudyEstimator, Task
from jaxbn.methods.intervals.protocol import Cases, Function
from jaxbn.methods.intervals.tuned_tables import counted_start, tuned_to_limit
from jaxbn.methods.tuning.built import Leaves
from jaxbn.methods.tuning.gradient import tune
from jaxbn.methods.tuning.objectives import looked_up, member

PROBES = 64
"""The most derivatives that are taken. Each distinct row gets its own if that is enough, and otherwise each is taken
along a random sum of the rows."""


@dataclass(frozen=True, eq=False)
class Optimum(StudyEstimator):
    """The result of `tune`: from the counted tables, or from any parameters if there is a `build`."""

    objective: Any = "mccl"
    penalty: Any = 1.0
    params: Any = None
    build: Any = None
    name = "tuned"
    method = "sandwich"

    def __post_init__(self) -> None:
        if (self.params is None) != (self.build is None):
            raise JaxbnError("The method 'sandwich' takes params and build together, or neither.")
        if member(looked_up(self.objective), "hard", None) is not None:
            raise JaxbnError("The method 'sandwich' needs a smooth objective, such as WeightedError(...).smooth().")

    @property
    def identity(self) -> Any:
        is_plain = isinstance(self.objective, str) and self.build is None
        return ["optimum", self.objective, self.penalty] if is_plain else None

    def limit_network(self, key: PRNGKeyArray, task: Task) -> Network:
        task = task.unlimited()
        start = counted_start(task.structure, task.data, task.weights) if self.build is None else self.params
        return tuned_to_limit(start, task, self.objective, self.name, build=self.build)

    def influences(self, key: PRNGKeyArray, task: Task) -> "Influences":
        rows, [weights] = merged_rows(task, jnp.asarray(task.weights, float)[None])
        own = None if self.build is None else (Leaves.of(self.params), Partial(self.build))
        missing = () if task.complete else None
        objective = Leaves.of(looked_up(self.objective))
        probs, errors = _with_errors(
            key, rows, weights, objective, self.penalty, own, task.structure, task.target, missing
        )
        return Influences(Network(task.structure, probs), errors, math.inf if len(rows) <= PROBES else PROBES)


@partial(kept_jit, static_argnames=("structure", "target", "missing"))
def _with_errors(
    key: PRNGKeyArray,
    rows: Int[Array, "distinct variables"],
    weights: Float[Array, "distinct"],
    objective: Leaves,
    penalty: Any,
    own: tuple[Leaves, Partial] | None,
    structure: Structure,
    target: str,
    missing: tuple[str, ...] | None,
) -> tuple[Float[Array, "cells"], Float[Array, "errors cells"]]:
    """The tuned tables, and changes of them whose squares sum to their variance."""

    def tuned(weights: Float[Array, "distinct"]) -> Float[Array, "cells"]:
        if own is None:
            start, build = counted_start(structure, rows, weights), None
        else:
            params, build = own
            start = params.restored()
        options: Any = {"build": build, "penalty": penalty, "weights": weights, "missing": missing}
        network = tune(start, target, rows, objective.restored(), **options).network
        if network.structure != structure:
            raise JaxbnError("build must give a network with the graph and the states that are being fitted.")
        return network.probs

    if len(rows) <= PROBES:
        probes = jnp.eye(len(rows), dtype=weights.dtype)
    else:
        probes = jax.random.rademacher(key, (PROBES, len(rows)), weights.dtype) / PROBES**0.5
    # A row that stands for w cases has the variance of w of them.
    changes = probes * jnp.sqrt(weights)[None]
    return jax.vmap(lambda change: jax.jvp(tuned, (weights,), (change,)), out_axes=(None, 0))(changes)


@dataclass(frozen=True, eq=False)
class Influences:
    """Normal errors around a tuned network, which the delta method carries over to any function of it."""

    network: Network
    errors: Float[Array, "errors cells"]
    freedom: float
    """The degrees of freedom of the variance."""

    def spread(self, function: Function) -> tuple[ByItem, Spread]:
        def along(change: Float[Array, "cells"]) -> tuple[ByItem, ByItem]:
            return jax.jvp(function, (self.network,), (replace(self.network, probs=change),))

        value, errors = jax.vmap(along, out_axes=(None, 1))(self.errors)
        return value, Normal(value, errors, self.freedom)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        _, spread = self.spread(lambda network: safe.log_odds(predict_log_proba(network, target, cases), 1).ravel())
        lower, upper = spread.ends(tail_of(level))
        return LogOdds(lower.reshape(len(cases), -1), upper.reshape(len(cases), -1))

    def class_scores(self, target: str, cases: Cases) -> CaseScores:
        return predict_log_proba(self.network, target, cases)
