"""What tuning minimises. An objective is any callable `(network, batch) -> loss for each row, on average`.

It may have two more members. `hard(network, batch)` is the objective that it smooths, by which the result is then
chosen. `fixes_prior = True` freezes the target's table. Those here are pytrees, so their settings can be traced.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial, register_dataclass

from jaxbn.errors import JaxbnError, check_count, not_found
from jaxbn.learning.counts import count
from jaxbn.model.costs import cost_array
from jaxbn.model.network import Network
from jaxbn.numerics import safe
from jaxbn.tuning.batch import Batch

Objective = Callable[[Network, Batch], Array]


def mccl(network: Network, batch: Batch) -> Array:
    """The log loss, whose minimum is the maximum of the collective conditional likelihood (eq. 7)."""
    return -batch.mean(batch.of_label(batch.log_proba(network)))


@register_dataclass
@dataclass(frozen=True, eq=False)
class WeightedError:
    """The mean of `costs[true][most probable class]` (eqs. 8-9); without costs, the error rate.

    For gradients, the most probable class is softened to softmax(log P / T), with T falling geometrically
    from `start` to `end` over the run. With `cheapest`, the class decided is the one of least expected cost.
    """

    costs: Any = None
    start: Any = 2.0
    end: Any = 0.2
    cheapest: bool = field(default=False, metadata={"static": True})
    fixes_prior: ClassVar[bool] = True

    def __call__(self, network: Network, batch: Batch) -> Array:
        temperature = self.start * (self.end / self.start) ** batch.progress
        logs = self._appeal(network, batch)
        soft = safe.softmax(jnp.where(logs == -jnp.inf, logs, safe.finite(logs) / temperature), 1)
        return batch.mean((soft * self._costs(network, batch)).sum(1))

    def hard(self, network: Network, batch: Batch) -> Array:
        decided = self._appeal(network, batch).argmax(1)
        return batch.mean(jnp.take_along_axis(self._costs(network, batch), decided[:, None], 1)[:, 0])

    def _appeal(self, network: Network, batch: Batch) -> Array:
        """The log of each decision's probability, or of one over its expected regret."""
        logs = batch.log_proba(network)
        if not self.cheapest:
            return logs
        costs = cost_array(self.costs, network.structure, batch.target)
        regrets = safe.log(costs - costs.min(1, keepdims=True))
        return -jnp.maximum(safe.logsumexp(logs[..., None] + regrets[None], 1), -1e4)

    def _costs(self, network: Network, batch: Batch) -> Array:
        return cost_array(self.costs, network.structure, batch.target)[batch.labels]


def ordinal_costs(classes: int) -> np.ndarray:
    """Eq. 9 for any ordinal target: the squared distance, times 1 + the true class's distance from the middle.

    >>> ordinal_costs(3).tolist()
    [[0.0, 2.0, 8.0], [1.0, 0.0, 1.0], [8.0, 2.0, 0.0]]
    """
    rank = np.arange(check_count(classes, "classes", 2))
    return (np.abs(rank - rank.mean()) + 1)[:, None] * (rank[:, None] - rank[None]) ** 2


@register_dataclass
@dataclass(frozen=True, eq=False)
class Blend:
    """`generative` times the negative log likelihood that counting minimises, and the rest times the log loss."""

    generative: Any = 0.1

    def __call__(self, network: Network, batch: Batch) -> Array:
        cells = count(network.structure, batch.data, batch.weights, mesh=batch.mesh).cells
        joint = safe.divide(-(cells * jnp.where(cells > 0, safe.log(network.probs), 0)).sum(), batch.weights.sum())
        return self.generative * joint + (1 - self.generative) * mccl(network, batch)


@register_dataclass
@dataclass(frozen=True, eq=False)
class Margin:
    """A squared hinge on how far the true class's log probability leads the best other's by less than `margin`."""

    margin: Any = 1.0

    def __call__(self, network: Network, batch: Batch) -> Array:
        logs = batch.log_proba(network)
        own = jax.nn.one_hot(batch.labels, logs.shape[1], dtype=bool)
        lead = batch.of_label(logs) - jnp.where(own, -jnp.inf, logs).max(1)
        return batch.mean(jnp.maximum(self.margin - lead, 0) ** 2)


NAMED: dict[str, Objective] = {"mccl": mccl, "weighted_error": WeightedError(), "blend": Blend(), "margin": Margin()}


def looked_up(objective: Any, known: Mapping[str, Any] = NAMED) -> Any:
    """What a name stands for, or a function as it is."""
    if isinstance(objective, str):
        if objective not in known:
            raise not_found("objective", objective, known)
        return known[objective]
    if not callable(objective) or isinstance(objective, type):
        raise JaxbnError(f"An objective is a name or a function of (network, batch), not {objective!r}.")
    return objective


def resolve(objective: Any, network: Network, target: str) -> Any:
    """The objective as a pytree that can be passed through `jit`, with its settings checked."""
    objective = looked_up(objective)
    if isinstance(objective, WeightedError):
        return replace(objective, costs=cost_array(objective.costs, network.structure, target))
    if isinstance(objective, Blend):
        share = safe.concrete(objective.generative)
        if share is not None and not 0 <= share <= 1:
            raise JaxbnError(f"A blend's generative share must lie from 0 to 1, not {objective.generative!r}.")
    return Partial(objective) if jax.tree_util.all_leaves([objective]) else objective


def member(objective: Any, name: str, default: Any) -> Any:
    """An optional member of a resolved objective."""
    return getattr(objective.func if isinstance(objective, Partial) else objective, name, default)
