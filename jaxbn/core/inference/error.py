"""These functions give a classifier's error rate, from a network alone or on a test set."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.inference import bounds
from jaxbn.core.inference.blanket import blanket
from jaxbn.core.inference.confusion import Confusion, DeviceCosts, decide, exact_confusion
from jaxbn.core.inference.marginals import joined
from jaxbn.core.inference.messages import Factor
from jaxbn.core.inference.sampling import sample
from jaxbn.core.inference.scoring import predict_log_proba
from jaxbn.core.model.costs import cost_array
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import table_of
from jaxbn.core.model.network import Network, single_on_host
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import match
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.chunks import chunk_size
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.errors import JaxbnError, TooLargeError, check_count, listing, not_found

METHODS = ("auto", "exact", "bounds", "monte_carlo")
"""The methods of `error_rate`. The first tries the others in this order, which is that of falling accuracy."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ErrorRate:
    """How often a classifier is wrong, as `error_rate` and `empirical_error_rate` return it.

    `float(...)` of it is the rate.

    Attributes:
        method: How it was found: `"exact"`, `"bounds"`, `"monte_carlo"` or `"test_set"`.
        rate: The share of cases that are decided wrongly, or not at all.
        cost: The expected cost of a case. Without costs it is the rate.
        confusion: The shares of all cases, `[true class, decision]`, in the order of the target's states.
        undecided: The share of cases whose probabilities are 0/0. They count as errors, at their class's highest cost.
        standard_error: The rate's standard error. It is 0 unless the rate comes from a sample.
        bounds: Under `"bounds"`, guaranteed lower and upper bounds on the cost, and otherwise None. The other fields
            describe a classifier that attains the upper bound.

    Examples:
        >>> import jaxbn
        >>> result = jaxbn.error_rate(jaxbn.example_network("fig1"), "Payment")
        >>> result.method, round(float(result), 4), result.confusion.shape
        ('exact', 0.2969, (2, 2))
    """

    method: str = field(metadata={"static": True})
    rate: Float[Array, ""]
    cost: Float[Array, ""]
    confusion: Float[Array, "classes classes"]
    undecided: Float[Array, ""]
    standard_error: Float[Array, ""]
    bounds: Float[Array, "2"] | None = None

    def __float__(self) -> float:
        return float(self.rate)


def error_rate(
    network: Network,
    target: str,
    *,
    truth: Network | None = None,
    costs: Any = None,
    method: str = "auto",
    key: PRNGKeyArray | None = None,
    draws: int = 1_000_000,
) -> ErrorRate:
    r"""Computes the error rate of a network's decisions on complete cases, without data.

    The rate is

    $$\varepsilon = \sum_x P(x) \, \bigl(1 - P(d(x) \mid x)\bigr)$$

    where $d(x)$ is the class that `network` decides for the case $x$, and $P$ is the distribution of `truth`. If that
    is the network itself and there are no costs, this is the Bayes error.

    Args:
        network: The network that decides.
        target: The name of the class variable.
        truth: The network that the cases come from, by default `network` itself. It may have another graph. Variables
            and states are matched by name.
        costs: A matrix `costs[true][decided]`, in the order of the truth's states. With it, each decision is the
            cheapest class, and without it the most probable.
        method: `"exact"` enumerates the target's Markov blanket, if that has at most $2^{30}$ configurations.
            `"bounds"` gives guaranteed bounds for two-class naive Bayes of any size, where no `truth` is given.
            `"monte_carlo"` estimates from drawn cases. `"auto"` takes the first of these that applies.
        key: The random key for `"monte_carlo"`. By default it is a fixed one.
        draws: How many cases `"monte_carlo"` draws.

    Returns:
        An `ErrorRate`, whose `method` says which method was used.

    Raises:
        TooLargeError: If the method is `"exact"`, and the network is too large for it.
        JaxbnError: If the method is unknown or does not apply, the costs are not a square of finite numbers, or the
            truth lacks a variable of the Markov blanket or gives it other states.

    Examples:
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> round(float(jaxbn.error_rate(network, "Payment")), 4)
        0.2969

        If one mistake costs five times the other, the cheapest decisions are wrong more often:

        >>> cautious = jaxbn.error_rate(network, "Payment", costs=[[0, 1], [5, 0]])
        >>> round(float(cautious.rate), 2), round(float(cautious.cost), 2)
        (0.45, 0.48)

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eqs. 2-3.
    """
    if method not in METHODS:
        raise not_found("method", method, METHODS)
    features = network.structure.markov_blanket(target)
    can_bound = truth is None and bounds.applies(network.structure, target)
    truth = network if truth is None else truth
    costs = cost_array(costs, truth.structure, target)
    deciding = _deciding_tables(network, target, truth.structure)
    if method in ("auto", "exact"):
        try:
            return _summarise("exact", exact_confusion(truth, target, features, deciding, costs), costs)
        except TooLargeError:
            if method == "exact":
                raise
    if method == "bounds" and not can_bound:
        raise JaxbnError("Bounds apply only to two-class naive Bayes judged against itself; use method='auto'.")
    if can_bound and method != "monte_carlo":
        cost_bounds, confusion = bounds.naive_bayes_bounds(network, target, costs)
        return _summarise("bounds", confusion, costs, cost_bounds=cost_bounds)
    check_count(draws, "draws", 2)
    key = jax.random.key(0) if key is None else key
    confusion, standard_error = _simulate(key, truth, _as_network(deciding, truth.structure), costs, target, int(draws))
    return _summarise("monte_carlo", confusion, costs, standard_error)


def empirical_error_rate(
    network: Network, target: str, data: Int[ArrayLike, "rows variables"], *, costs: Any = None
) -> ErrorRate:
    r"""Computes the error rate of a network's decisions on a test set.

    The rate is

    $$\hat\varepsilon = \frac{1}{n} \sum_{i=1}^n I\bigl(d(x_i) \ne c_i\bigr)$$

    over the $n$ rows that have a class $c_i$, where $d(x_i)$ is the network's decision. Its standard error is
    $\sqrt{\hat\varepsilon (1 - \hat\varepsilon) / n}$.

    Args:
        network: The network that decides.
        target: The name of the class variable.
        data: Encoded rows, as from `encode`. Rows without a class are left out. Other missing values are summed out.
        costs: A matrix `costs[true][decided]`, in the order of the target's states. With it, each decision is the
            cheapest class, and without it the most probable.

    Returns:
        An `ErrorRate` whose `method` is `"test_set"`.

    Raises:
        JaxbnError: If no row has a class, or the data or the costs are malformed.

    Examples:
        On the network's own rows, the rate is close to its Bayes error of 0.30:

        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> result = jaxbn.empirical_error_rate(network, "Payment", data)
        >>> round(float(result.rate), 1), round(float(result.standard_error), 2)
        (0.3, 0.02)

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eq. 4.
    """
    costs = cost_array(costs, network.structure, target)
    labels = jnp.asarray(checked(network.structure, data))[:, network.structure.index(target)]
    labelled = (labels >= 0).sum()
    if tracing.fails_check(labelled, lambda rows: rows > 0):
        raise JaxbnError(f"No row has a value of {target!r}, so there is nothing to compare decisions with.")
    scores = jnp.nan_to_num(predict_log_proba(network, target, data), nan=-jnp.inf, neginf=-jnp.inf)
    counts = jnp.zeros((len(costs), len(costs) + 1), jnp.int32)
    counts = counts.at[labels, decide(scores.T, costs)].add(jnp.where(labels >= 0, 1, 0))
    accuracy = jnp.trace(counts) / labelled
    standard_error = jnp.sqrt(accuracy * (1 - accuracy) / labelled.astype(accuracy.dtype))
    return _summarise("test_set", counts / labelled, costs, standard_error)


def _summarise(
    method: str,
    shares: Confusion,
    costs: DeviceCosts,
    standard_error: Array | float = 0.0,
    cost_bounds: Array | None = None,
) -> ErrorRate:
    confusion = shares[:, :-1]
    undecided = shares[:, -1]
    return ErrorRate(
        method=method,
        rate=(confusion * (1 - jnp.eye(len(costs)))).sum() + undecided.sum(),
        cost=(confusion * costs).sum() + (undecided * costs.max(1)).sum(),
        confusion=confusion,
        undecided=undecided.sum(),
        standard_error=jnp.asarray(standard_error),
        bounds=cost_bounds,
    )


def _deciding_tables(network: Network, target: str, truth: Structure) -> list[Factor]:
    """Returns the tables that mention the target, with their states in the order that `truth` has them."""
    structure = network.structure
    probs = single_on_host(network)
    factors = []
    for name in (target, *structure.children[target]):
        table = table_of(structure, probs, name)
        for axis, member in enumerate(structure.family(name)):
            truth.index(member)  # This raises an error if the truth lacks the variable.
            order = match(truth.states[member], structure.states[member])
            if sorted(order) != list(range(table.shape[axis])):
                raise JaxbnError(
                    f"{member!r} has the states {listing(structure.states[member])} in the classifier but "
                    f"{listing(truth.states[member])} in the truth."
                )
            if order != sorted(order):
                table = table.take(np.array(order), axis)
        factors.append(Factor(structure.family(name), table))
    return factors


def _as_network(deciding: list[Factor], truth: Structure) -> Network:
    """Returns the deciding tables as a network over all of the truth's variables. Its other tables are never read."""
    by_name = {factor.scope[-1]: factor for factor in deciding}
    structure = Structure(truth.states, {name: factor.scope[:-1] for name, factor in by_name.items()})
    tables = [by_name[name].values if name in by_name else np.ones(structure.size(name)) for name in structure.states]
    return Network(structure, jnp.asarray(joined(tables)))


@partial(kept_jit, static_argnames=("target", "draws"))
def _simulate(
    key: PRNGKeyArray, truth: Network, decider: Network, costs: DeviceCosts, target: str, draws: int
) -> tuple[Confusion, Float[Array, ""]]:
    """Estimates the confusion matrix from drawn cases, and gives the standard error of its error rate.

    Each case adds its true class probabilities, which vary less than its drawn class does.
    """
    # Cases are drawn in equal blocks of at most 4,096 on a CPU, which bounds the memory.
    blocks = -(-draws // chunk_size(draws, cells_per_row=64))
    size = -(-draws // blocks)
    true_blanket = blanket(truth.structure, target)
    true_entries = true_blanket.arrange(safe.log(truth.probs)[:, None])
    decider_blanket = blanket(decider.structure, target)
    decider_entries = decider_blanket.arrange(safe.log(decider.probs)[:, None])

    def simulate_block(number: Array) -> tuple[Confusion, Float[Array, "2"]]:
        columns = sample(jax.random.fold_in(key, number), truth, size).T
        true_scores = true_blanket.score(true_entries, columns)[..., 0].T
        decider_scores = decider_blanket.score(decider_entries, columns)[..., 0].T
        proba = jnp.nan_to_num(safe.softmax(true_scores, 0), nan=1 / len(costs))
        is_decided = jax.nn.one_hot(decide(decider_scores, costs), len(costs) + 1, dtype=proba.dtype, axis=0)
        p_wrong = (proba * (1 - is_decided[:-1])).sum(0)
        return dot(proba, is_decided.T) / size, jnp.stack([p_wrong.mean(), p_wrong.var()])

    confusions, moments = lax.map(simulate_block, jnp.arange(blocks))
    # The variance over all cases is that of the blocks' means, plus the mean of their variances.
    variance = moments[:, 0].var() + moments[:, 1].mean()
    return confusions.mean(0), jnp.sqrt(variance / (blocks * size - 1))
