"""Error rates: eqs. 2-4 of Egmont-Petersen et al. (2005)."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, TooLargeError, check_count, listing, not_found
from jaxbn.inference import bounds
from jaxbn.inference.blanket import blanket
from jaxbn.inference.confusion import decide, exact_confusion
from jaxbn.inference.marginals import joined
from jaxbn.inference.messages import Factor
from jaxbn.inference.sampling import sample
from jaxbn.inference.scoring import predict_log_proba
from jaxbn.model.costs import cost_array
from jaxbn.model.encoding import checked
from jaxbn.model.layout import span
from jaxbn.model.network import Network, single_on_host
from jaxbn.model.structure import Structure
from jaxbn.model.values import match
from jaxbn.numerics import safe

METHODS = ("auto", "exact", "bounds", "monte_carlo")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ErrorRate:
    """How often a classifier is wrong. `float(...)` of it is the rate."""

    method: str = field(metadata={"static": True})
    """"exact", "bounds", "monte_carlo" or "test_set"."""
    rate: Array
    cost: Array
    """Expected for each case. Without costs it is the rate."""
    confusion: Array
    """`[true class, decision]`, as shares of all cases, in the order of the target's states."""
    undecided: Array
    """The share of cases whose probabilities are 0/0. They count as errors, at their class's highest cost."""
    standard_error: Array
    """Of the rate; 0 unless it comes from a sample."""
    bounds: Array | None = None
    """Under "bounds", guaranteed lower and upper bounds on the cost. The other fields attain the upper."""

    def __float__(self) -> float:
        return float(self.rate)


def error_rate(
    network: Network,
    target: str,
    *,
    truth: Network | None = None,
    costs: Any = None,
    method: str = "auto",
    key: Array | None = None,
    draws: int = 1_000_000,
) -> ErrorRate:
    """The error rate of the network's decisions on complete cases, without data (eqs. 2-3).

    Cases come from `truth`, by default the network itself, which gives the Bayes error. With
    `costs[true][decided]`, each decision is the cheapest. "auto" enumerates the Markov blanket if it can;
    otherwise it bounds two-class naive Bayes, or estimates from `draws` cases drawn with `key` (or a fixed
    one). The result's `method` says which.

    >>> round(float(error_rate(jaxbn.example_network("fig1"), "Payment")), 4)
    0.2969
    """
    if method not in METHODS:
        raise not_found("method", method, METHODS)
    features = network.structure.markov_blanket(target)
    world = network if truth is None else truth
    matrix = cost_array(costs, world.structure, target)
    deciding = _deciding_tables(network, target, world.structure)
    boundable = truth is None and bounds.applies(network.structure, target)
    if method in ("auto", "exact"):
        try:
            return _result("exact", exact_confusion(world, target, features, deciding, matrix), matrix)
        except TooLargeError:
            if method == "exact":
                raise
    if method == "bounds" and not boundable:
        raise JaxbnError("Bounds apply only to two-class naive Bayes judged against itself; use method='auto'.")
    if boundable and method != "monte_carlo":
        limits, confusion = bounds.naive_bayes_bounds(network, target, matrix)
        return _result("bounds", confusion, matrix, limits=limits)
    check_count(draws, "draws", 2)
    decider = _as_network(deciding, world.structure)
    key = jax.random.key(0) if key is None else key
    confusion, spread = _simulate(key, world, decider, matrix, target, int(draws))
    return _result("monte_carlo", confusion, matrix, spread)


def empirical_error_rate(network: Network, target: str, data: ArrayLike, *, costs: Any = None) -> ErrorRate:
    """The error rate on the rows of `data` that have a class (eq. 4). Missing values are summed out."""
    matrix = cost_array(costs, network.structure, target)
    labels = jnp.asarray(checked(network.structure, data))[:, network.structure.index(target)]
    rows = (labels >= 0).sum()
    if safe.concrete(rows) == 0:
        raise JaxbnError(f"No row has a value of {target!r}, so there is nothing to compare decisions with.")
    chosen = decide(jnp.nan_to_num(predict_log_proba(network, target, data), nan=-jnp.inf, neginf=-jnp.inf).T, matrix)
    tally = jnp.zeros((len(matrix), len(matrix) + 1), jnp.int32).at[labels, chosen].add(jnp.where(labels >= 0, 1, 0))
    right = jnp.trace(tally) / rows
    return _result("test_set", tally / rows, matrix, jnp.sqrt(right * (1 - right) / rows))


def _result(method: str, table: Array, costs: Array, spread: Any = 0.0, limits: Array | None = None) -> ErrorRate:
    confusion = table[:, :-1]
    undecided = table[:, -1]
    rate = (confusion * (1 - jnp.eye(len(costs)))).sum() + undecided.sum()
    cost = (confusion * costs).sum() + (undecided * costs.max(1)).sum()
    return ErrorRate(method, rate, cost, confusion, undecided.sum(), jnp.asarray(spread), limits)


def _deciding_tables(network: Network, target: str, world: Structure) -> list[Factor]:
    """The tables of eq. 14, with their states in the order that `world` has them."""
    structure = network.structure
    probs = single_on_host(network)
    factors = []
    for name in (target, *structure.children[target]):
        table = probs[span(structure, name)].reshape(structure.shape(name))
        for axis, member in enumerate(structure.family(name)):
            world.index(member)
            order = match(world.states[member], structure.states[member])
            if sorted(order) != list(range(table.shape[axis])):
                raise JaxbnError(
                    f"{member!r} has the states {listing(structure.states[member])} in the classifier but "
                    f"{listing(world.states[member])} in the truth."
                )
            table = table if order == sorted(order) else table.take(np.array(order), axis)
        factors.append(Factor(structure.family(name), table))
    return factors


def _as_network(tables: list[Factor], world: Structure) -> Network:
    """The deciding tables over all of `world`'s variables. The other tables are never read."""
    own = {factor.scope[-1]: factor for factor in tables}
    structure = Structure(world.states, {name: factor.scope[:-1] for name, factor in own.items()})
    parts = [own[name].values if name in own else np.ones(structure.size(name)) for name in structure.variables]
    return Network(structure, jnp.asarray(joined(parts)))


@partial(jax.jit, static_argnames=("target", "draws"))
def _simulate(
    key: Array, truth: Network, decider: Network, costs: Array, target: str, draws: int
) -> tuple[Array, Array]:
    """Each drawn case adds its true class probabilities, which vary less than its drawn class."""
    blocks = -(-draws // 4096)
    size = -(-draws // blocks)
    lookups = [blanket(network.structure, target) for network in (truth, decider)]
    entries = [b.arrange(safe.log(n.probs)[:, None]) for b, n in zip(lookups, (truth, decider), strict=True)]

    def block(number: Array) -> tuple[Array, Array]:
        columns = sample(jax.random.fold_in(key, number), truth, size).T
        real, believed = (b.score(e, columns)[..., 0].T for b, e in zip(lookups, entries, strict=True))
        proba = jnp.nan_to_num(safe.softmax(real, 0), nan=1 / len(costs))
        hit = jax.nn.one_hot(decide(believed, costs), len(costs) + 1, dtype=proba.dtype, axis=0)
        wrong = (proba * (1 - hit[:-1])).sum(0)
        return (proba[:, None] * hit[None]).mean(2), jnp.stack([wrong.mean(), wrong.var()])

    tables, moments = lax.map(block, jnp.arange(blocks))
    return tables.mean(0), jnp.sqrt((moments[:, 0].var() + moments[:, 1].mean()) / (blocks * size - 1))
