"""The exact confusion matrix comes from enumerating the configurations of the features that a decision depends on.

The features are cut into outer and inner ones. Each pass of a loop fixes the outer features, and covers every
configuration of the inner ones at once.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.core.inference import marginals
from jaxbn.core.inference.messages import Factor
from jaxbn.core.inference.plan import cells_of, make_plan
from jaxbn.core.model.layout import Lookup, strides_of
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.chunks import chunk_size
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import take
from jaxbn.errors import TooLargeError

MAX_CONFIGURATIONS = 2**30
"""The most configurations that are enumerated, since the time grows in proportion. With more, the error rate is bounded
or estimated instead."""

DeviceCosts = Float[Array, "classes classes"]
"""The cost of each decision, with a row for each true class."""
Confusion = Float[Array, "classes classes+1"]
"""P(true class, decision). The last column is for cases that are undecided, since their probabilities are 0/0."""


class Product(NamedTuple):
    """Factors over the features and the class, grouped by whether they read inner features, outer ones, or both."""

    entries: Float[Array, "classes entries"]
    inner: Lookup
    outer: Lookup
    mixed: Lookup


def decide(scores: Float[Array, "classes rows"], costs: DeviceCosts) -> Int[Array, "rows"]:
    """Returns the cheapest class for each row's log scores, or the number of classes where the scores are 0/0."""
    weights = jnp.exp(scores - safe.peak(scores, 0))
    # This is a matrix product, since jaxlib 0.10.2 and 0.11.0 crash on a summed product with seven axes or more, which
    # four nested vmaps would make of it.
    expected_costs = dot(costs.T, weights)
    return jnp.where(weights.max(0) > 0, expected_costs.argmin(0), len(scores))


def exact_confusion(
    truth: Network, target: str, features: Sequence[str], deciding: Sequence[Factor], costs: DeviceCosts
) -> Confusion:
    """Returns the confusion matrix of cases from `truth`, where the product of `deciding` scores the classes."""
    structure = truth.structure
    configurations = cells_of(structure, features)
    if configurations > MAX_CONFIGURATIONS:
        raise TooLargeError(
            f"The Markov blanket of {target!r} has about 2**{configurations.bit_length() - 1} configurations, and the "
            "limit is 2**30; use method='monte_carlo'."
        )
    ancestors = structure.ancestors([target, *features])
    _, joint = marginals.sum_out(truth, make_plan(structure, ancestors, ancestors - {target, *features}))

    classes = len(structure.states[target])
    # In the network's order, neighbours mostly fall on the same side of the cut.
    features = [name for name in structure.order if name in features]
    sizes = [len(structure.states[name]) for name in features]
    # The inner features are as many of the last ones as fit in a chunk, and at least one if there are any.
    room = chunk_size(configurations, classes**2)
    cut = next(k for k in range(len(sizes) + 1) if math.prod(sizes[k:]) <= room or k == len(sizes) - 1)
    products = (_product(factors, target, classes, features, cut) for factors in (joint, deciding))
    return _enumerate(*products, costs, outer=tuple(sizes[:cut]), inner=tuple(sizes[cut:]))


def _product(factors: Sequence[Factor], target: str, classes: int, features: list[str], cut: int) -> Product:
    """Lays the factors end to end, each with a value for every class. The features before `cut` are the outer ones."""
    tables = []
    used = 0
    groups: dict[str, tuple[list[int], list[Any]]] = {side: ([], []) for side in ("inner", "outer", "mixed")}
    for factor in factors:
        scope = [name for name in factor.scope if name != target]
        table = factor.over([*scope, target]) * np.ones([1] * len(scope) + [classes], factor.values.dtype)
        columns = [features.index(name) for name in scope]
        if min(columns, default=cut) >= cut:
            side = "inner"
        elif max(columns) < cut:
            side = "outer"
        else:
            side = "mixed"
        offsets, members = groups[side]
        offsets.append(used)
        members.append(list(zip(columns, strides_of(table.shape[:-1]), strict=True)))
        tables.append(table)
        used += table.size // classes
    entries = jnp.asarray(marginals.joined(tables)).reshape(-1, classes).T
    return Product(entries, **{side: Lookup.build(*group) for side, group in groups.items()})


def _states(configurations: Int[Array, "rows"], sizes: tuple[int, ...]) -> Int[Array, "features rows"]:
    """Returns the features' states in numbered configurations, as `np.unravel_index` does."""
    strides = np.array(strides_of(sizes), np.int32)
    return configurations[None] // strides[:, None] % np.array(sizes, np.int32)[:, None]


def _evaluator(product: Product, inner_states: Int[Array, "variables rows"], logs: bool) -> Callable[[Array], Array]:
    """Returns a function from one outer configuration to the product's value `[classes, rows]` at all inner ones.

    If the entries are `logs`, they are added. What depends only on the inner features is computed just once.
    """

    def read(positions: Int[Array, "factors rows"]) -> Float[Array, "classes rows"]:
        values = jax.vmap(take, (0, None))(product.entries, positions)
        return values.sum(1) if logs else values.prod(1)

    inner_values = read(product.inner.find(inner_states, otherwise=0))
    inner_steps = product.mixed.find(inner_states, otherwise=0) - product.mixed.offsets[:, None]

    def evaluate(outer_states: Int[Array, "variables 1"]) -> Float[Array, "classes rows"]:
        outer_values = read(product.outer.find(outer_states, otherwise=0))
        mixed_values = read(product.mixed.find(outer_states, otherwise=0) + inner_steps)
        return inner_values + outer_values + mixed_values if logs else inner_values * outer_values * mixed_values

    return evaluate


@partial(kept_jit, static_argnames=("outer", "inner"))
def _enumerate(joint: Product, deciding: Product, costs: DeviceCosts, outer: tuple, inner: tuple) -> Confusion:
    """Adds each configuration's probability to its decision. `outer` and `inner` hold the features' sizes."""
    inner_configurations = jnp.arange(math.prod(inner), dtype=jnp.int32)
    # The outer features are given state 0 here. One more row gives look-ups something to read if there are no features.
    inner_states = jnp.pad(_states(inner_configurations, inner), ((len(outer), 1), (0, 0)))
    masses_at = _evaluator(joint, inner_states, logs=False)
    scores_at = _evaluator(deciding._replace(entries=safe.log(deciding.entries)), inner_states, logs=True)

    def add_pass(sums: tuple[Confusion, Confusion], number: Array) -> tuple[tuple[Confusion, Confusion], None]:
        outer_states = jnp.pad(_states(number[None], outer), ((0, len(inner) + 1), (0, 0)))
        decisions = decide(lax.stop_gradient(scores_at(outer_states)), costs)
        is_decided = decisions[None] == jnp.arange(len(costs) + 1, dtype=decisions.dtype)[:, None]
        # This is Kahan's summation, which carries each pass's rounding error into the next.
        total, rounding_error = sums
        addend = jnp.where(is_decided[None], masses_at(outer_states)[:, None], 0).sum(2) + rounding_error
        new_total = total + addend
        return (new_total, addend - (new_total - total)), None

    zeros = jnp.zeros((len(costs), len(costs) + 1), joint.entries.dtype)
    (total, _), _ = lax.scan(add_pass, (zeros, zeros), jnp.arange(math.prod(outer), dtype=jnp.int32))
    return total
