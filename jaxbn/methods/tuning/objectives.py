"""The objectives that tuning minimises. An objective is any function `(network, batch)` that returns a mean loss.

It may have three more members. `hard(network, batch)` is the objective that it smooths, by which the result is then
chosen. `fixes_prior = True` freezes the target's table. `cases(batch)` is the number of cases that its mean is over, if
that is not the weight of the rows with a class. The objectives here are pytrees, so their settings can be
traced.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_dataclass
from jaxtyping import Array, Float

from jaxbn import _reduced
from jaxbn.core.learning.counts import count_quietly
from jaxbn.core.model.costs import cost_array
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.errors import JaxbnError, check_count, not_found
from jaxbn.methods.tuning.batch import Batch, work_of

Objective = Callable[[Network, Batch], Float[Array, ""]]


def mccl(network: Network, batch: Batch) -> Float[Array, ""]:
    r"""Computes the log loss, whose minimum is the maximum of the collective conditional likelihood (MCCL).

    $$-\frac{\sum_i w_i \log P(y_i \mid x_i)}{\sum_i w_i}$$

    where row $i$ has class $y_i$, features $x_i$ and weight $w_i$.

    Args:
        network: The network to judge.
        batch: The labelled rows.

    Returns:
        The mean log loss, in nats.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> round(float(jaxbn.mccl(network, jaxbn.Batch.build(network.structure, "Payment", data))), 1)
        0.5

    References:
        Wijayatunga, *Bayesian networks for classification*, eq. 7.
    """
    with job_of(work_of(batch)):
        return _log_loss(network, batch)


@job_jit
def _log_loss(network: Network, batch: Batch) -> Float[Array, ""]:
    return -batch.mean(batch.of_label(batch.log_proba(network)))


class _PickledByName:
    """A public objective is pickled under its public name, and not under that of this module."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduced(self, vars(self))


@register_dataclass
@dataclass(frozen=True, eq=False)
class WeightedError(_PickledByName):
    r"""An objective: the mean cost of deciding on the most probable class. Without costs it is the error rate.

    That has no gradient, so a call softens the decision, and gives the mean over the rows of

    $$\sum_d C_{yd} \frac{P(d \mid x)^{1/T}}{\sum_c P(c \mid x)^{1/T}}$$

    where $C_{yd}$ is the cost of deciding $d$ when the class is $y$. The temperature $T$ falls geometrically over a
    run of tuning. The target's own table is not tuned.

    Attributes:
        costs: The matrix `costs[true][decided]`. By default every error costs 1.
        start: The temperature at the first step.
        end: The temperature at the last step.
        cheapest: Whether to decide on the class of least expected cost instead.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> batch = jaxbn.Batch.build(network.structure, "Payment", data)
        >>> round(float(jaxbn.WeightedError().hard(network, batch)), 1)
        0.3

    References:
        Wijayatunga, *Bayesian networks for classification*, eqs. 8-9.
    """

    costs: Any = None
    start: Any = 2.0
    end: Any = 0.2
    cheapest: bool = field(default=False, metadata={"static": True})
    fixes_prior: ClassVar[bool] = True

    def __call__(self, network: Network, batch: Batch) -> Float[Array, ""]:
        costs = cost_array(self.costs, network.structure, batch.target)
        temperature = self.start * (self.end / self.start) ** batch.progress
        scores = self._decision_scores(batch.log_proba(network), costs)
        # An impossible class stays at -inf without being divided, which keeps the temperature's gradient finite.
        soft_decisions = safe.softmax(jnp.where(scores == -jnp.inf, scores, safe.finite(scores) / temperature), 1)
        return batch.mean((soft_decisions * costs[batch.labels]).sum(1))

    def hard(self, network: Network, batch: Batch) -> Float[Array, ""]:
        """Computes the cost of the decisions themselves, by which tuning chooses its result.

        Args:
            network: The network to judge.
            batch: The labelled rows.

        Returns:
            The mean of `costs[true][decided]`.
        """
        costs = cost_array(self.costs, network.structure, batch.target)
        decided = self._decision_scores(batch.log_proba(network), costs).argmax(1)
        return batch.mean(jnp.take_along_axis(costs[batch.labels], decided[:, None], 1)[:, 0])

    def smooth(self) -> Objective:
        """Gives the softened objective alone, at the last temperature.

        `tune` takes that to its minimum, and so can be differentiated, also in `costs` and `end`.

        Returns:
            An objective without a `hard` form, which does not anneal.
        """
        return SmoothError(self)

    def _decision_scores(self, log_proba: Float[Array, "rows classes"], costs: Array) -> Float[Array, "rows classes"]:
        """Returns the log of each decision's probability or, with `cheapest`, of one over its expected regret."""
        if not self.cheapest:
            return log_proba
        log_regrets = safe.log(costs - costs.min(1, keepdims=True))
        # The floor gives a decision with no regret a finite score.
        return -jnp.maximum(safe.logsumexp(log_proba[..., None] + log_regrets[None], 1), -1e4)


@register_dataclass
@dataclass(frozen=True, eq=False)
class SmoothError:
    """The objective that `WeightedError.smooth` gives."""

    error: WeightedError
    fixes_prior: ClassVar[bool] = True

    def __call__(self, network: Network, batch: Batch) -> Float[Array, ""]:
        return replace(self.error, start=self.error.end)(network, batch)


def ordinal_costs(classes: int) -> Float[np.ndarray, "classes classes"]:
    r"""Gives costs for an ordered target, which weigh far misses and the extreme classes most.

    $$C_{yd} = (1 + |y - m|)\,(y - d)^2$$

    where $y$ is the true class's rank, $d$ the decided one's, and $m$ the middle rank.

    Args:
        classes: The number of classes, 2 or more.

    Returns:
        The matrix `costs[true][decided]`, for `WeightedError`.

    Examples:
        >>> import jaxbn
        >>> jaxbn.ordinal_costs(3).tolist()
        [[0.0, 2.0, 8.0], [1.0, 0.0, 1.0], [8.0, 2.0, 0.0]]

    References:
        Wijayatunga, *Bayesian networks for classification*, eq. 9, here for any number of classes.
    """
    rank = np.arange(check_count(classes, "classes", 2))
    return (np.abs(rank - rank.mean()) + 1)[:, None] * (rank[:, None] - rank[None]) ** 2


@register_dataclass
@dataclass(frozen=True, eq=False)
class Blend(_PickledByName):
    r"""An objective that mixes the negative log likelihood, which counting and EM minimise, with the log loss.

    $$-g \operatorname{mean} \log P(x, y) - (1 - g) \operatorname{mean} \log P(y \mid x)$$

    where $x$ holds a row's observed features and $y$ its class. Whatever a row lacks is summed out. The first mean is
    over all rows, and takes $P(x)$ for a row without a class. The second is over the rows with a class.

    Attributes:
        generative: The share $g$, from 0 to 1.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> batch = jaxbn.Batch.build(network.structure, "Payment", data)
        >>> bool(jaxbn.Blend(generative=0.0)(network, batch) == jaxbn.mccl(network, batch))
        True
    """

    generative: Any = 0.1

    def __call__(self, network: Network, batch: Batch) -> Float[Array, ""]:
        if batch.countable:  # This is the same number, in about a third of the time.
            counts = count_quietly(network.structure, batch.data, batch.weights, mesh=batch.mesh).cells
            logs = safe.log(network.probs)
            log_likelihood = (counts * jnp.where(counts > 0, logs, safe.finite(logs))).sum()
            generative_loss = safe.divide(-log_likelihood, batch.weights.sum())
        else:
            generative_loss = -batch.mean(batch.log_likelihood(network), batch.all_weights)
        return self.generative * generative_loss + (1 - self.generative) * mccl(network, batch)

    def cases(self, batch: Batch) -> Float[Array, ""]:
        """Gives the number of cases that the loss is a mean over, by which tuning divides the penalty.

        Args:
            batch: The rows.

        Returns:
            One over the factor that a case with a class has in the loss. That runs from the weight of the rows with a
            class at $g = 0$ to the weight of all rows at $g = 1$.
        """
        generative_factor = safe.divide(self.generative, batch.all_weights.sum())
        conditional_factor = safe.divide(1 - self.generative, batch.weights.sum())
        return safe.divide(jnp.ones_like(generative_factor), generative_factor + conditional_factor)


@register_dataclass
@dataclass(frozen=True, eq=False)
class Margin(_PickledByName):
    r"""An objective: a squared hinge on the true class's lead in log probability.

    It is the mean over the rows of

    $$\max\Bigl(0,\ m - \log P(y \mid x) + \max_{c \ne y} \log P(c \mid x)\Bigr)^2$$

    where $x$ is a row's features and $y$ its class.

    Attributes:
        margin: The lead $m$ over the best other class, past which a row costs nothing.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> batch = jaxbn.Batch.build(network.structure, "Payment", data)
        >>> bool(jaxbn.Margin(2.0)(network, batch) > jaxbn.Margin(1.0)(network, batch))
        True
    """

    margin: Any = 1.0

    def __call__(self, network: Network, batch: Batch) -> Float[Array, ""]:
        log_proba = batch.log_proba(network)
        is_label = jax.nn.one_hot(batch.labels, log_proba.shape[1], dtype=bool)
        lead = batch.of_label(log_proba) - jnp.where(is_label, -jnp.inf, log_proba).max(1)
        return batch.mean(jnp.maximum(self.margin - lead, 0) ** 2)


NAMED: dict[str, Objective] = {"mccl": mccl, "weighted_error": WeightedError(), "blend": Blend(), "margin": Margin()}
"""These objectives can be asked for by name, with their default settings."""


def looked_up(objective: Any, known: Mapping[str, Any] = NAMED) -> Any:
    """Returns the objective that a name stands for, or a function as it is."""
    if isinstance(objective, str):
        if objective not in known:
            raise not_found("objective", objective, known)
        return known[objective]
    if not callable(objective) or isinstance(objective, type):
        raise JaxbnError(f"An objective is a name or a function of (network, batch), not {objective!r}.")
    return objective


def resolve(objective: Any, network: Network, target: str) -> Any:
    """Returns the objective as a pytree that can be passed through `jit`, with its settings checked."""
    objective = looked_up(objective)
    if isinstance(objective, WeightedError):
        return replace(objective, costs=cost_array(objective.costs, network.structure, target))
    if isinstance(objective, SmoothError):
        return SmoothError(resolve(objective.error, network, target))
    if isinstance(objective, Blend) and tracing.fails_check(objective.generative, lambda share: 0 <= share <= 1):
        raise JaxbnError(f"A blend's generative share must lie from 0 to 1, not {objective.generative!r}.")
    # To JAX a plain function is a leaf, which `jit` refuses. `Partial` makes it a pytree.
    return Partial(objective) if jax.tree_util.all_leaves([objective]) else objective


def member(objective: Any, name: str, default: Any) -> Any:
    """Returns an optional member of a resolved objective, such as `hard`."""
    return getattr(objective.func if isinstance(objective, Partial) else objective, name, default)
