"""The exact confusion matrix, by enumerating the configurations that a decision depends on."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.errors import TooLargeError
from jaxbn.inference import marginals
from jaxbn.inference.messages import Factor
from jaxbn.inference.plan import cells_of, make_plan
from jaxbn.model.layout import Lookup, strides_of
from jaxbn.model.network import Network
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import chunk_size
from jaxbn.numerics.selection import take

MAX_CONFIGURATIONS = 2**30


class Product(NamedTuple):
    """Factors over the features and the class, grouped by which part of a configuration they read."""

    entries: Array
    """`[classes, entries]`"""
    inner: Lookup
    outer: Lookup
    mixed: Lookup


def decide(scores: Array, costs: Array) -> Array:
    """The cheapest class for each column of log scores `[classes, rows]`; `classes` where they are 0/0."""
    weights = jnp.exp(scores - safe.peak(scores, 0))
    expected = (weights[:, None] * costs[..., None]).sum(0)
    return jnp.where(weights.max(0) > 0, expected.argmin(0), len(scores))


def exact_confusion(
    truth: Network, target: str, features: Sequence[str], deciding: Sequence[Factor], costs: Array
) -> Array:
    """`[classes, classes + 1]`: P(true class, decision), where the product of `deciding` scores the classes."""
    structure = truth.structure
    if (total := cells_of(structure, features)) > MAX_CONFIGURATIONS:
        raise TooLargeError(
            f"The Markov blanket of {target!r} has about 2**{total.bit_length() - 1} configurations, and the "
            "limit is 2**30; use method='monte_carlo'."
        )
    among = structure.ancestors([target, *features])
    plan = make_plan(structure, among, among - {target, *features})
    _, joint = marginals.sum_out(truth, plan)

    classes = len(structure.states[target])
    features = [name for name in structure.order if name in features]  # neighbours mostly fall in one part
    sizes = [len(structure.states[name]) for name in features]
    room = chunk_size(total, classes**2)
    cut = next(k for k in range(len(sizes) + 1) if math.prod(sizes[k:]) <= room or k == len(sizes) - 1)
    products = (_product(factors, target, classes, features, cut) for factors in (joint, deciding))
    return _enumerate(*products, costs, tuple(sizes[:cut]), tuple(sizes[cut:]))


def _product(factors: Sequence[Factor], target: str, classes: int, features: list[str], cut: int) -> Product:
    parts = []
    used = 0
    groups: list[tuple[list[int], list[list[tuple[int, int]]]]] = [([], []) for _ in range(3)]
    for factor in factors:
        scope = [name for name in factor.scope if name != target]
        values = factor.over([*scope, target]) * np.ones(classes, np.float32)
        columns = [features.index(name) for name in scope]
        group = groups[0 if min(columns, default=cut) >= cut else 1 if max(columns) < cut else 2]
        group[0].append(used)
        group[1].append(list(zip(columns, strides_of(values.shape[:-1]), strict=True)))
        parts.append(values)
        used += values.size // classes
    entries = jnp.asarray(marginals.joined(parts)).reshape(-1, classes).T
    return Product(entries, *(Lookup.build(*group) for group in groups))


def _digits(numbers: Array, sizes: tuple[int, ...]) -> Array:
    steps, bases = (np.array(x, np.int32)[:, None] for x in (strides_of(sizes), sizes))
    return numbers[None] // steps % bases


@partial(jax.jit, static_argnames=("outer", "inner"))
def _enumerate(
    joint: Product, deciding: Product, costs: Array, outer: tuple[int, ...], inner: tuple[int, ...]
) -> Array:
    """Each pass fixes the outer features and covers every configuration of the inner ones."""
    deciding = deciding._replace(entries=safe.log(deciding.entries))
    fast = jnp.pad(_digits(jnp.arange(math.prod(inner), dtype=jnp.int32), inner), ((len(outer), 1), (0, 0)))

    def read(product: Product, found: Array) -> Array:
        values = jax.vmap(take, (0, None))(product.entries, found)
        return values.prod(1) if product is joint else values.sum(1)

    fixed = [read(product, product.inner.find(fast, 0)) for product in (joint, deciding)]
    partly = [product.mixed.find(fast, 0) - product.mixed.offsets[:, None] for product in (joint, deciding)]

    def add(sums: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], None]:
        slow = jnp.pad(_digits(number[None], outer), ((0, len(inner) + 1), (0, 0)))
        (mass, mixed_mass), (scores, mixed_scores) = (
            (read(product, product.outer.find(slow, 0)), read(product, product.mixed.find(slow, 0) + rest))
            for product, rest in zip((joint, deciding), partly, strict=True)
        )
        chosen = decide(lax.stop_gradient(fixed[1] + scores + mixed_scores), costs)
        hit = chosen[None] == jnp.arange(len(costs) + 1, dtype=chosen.dtype)[:, None]
        part = jnp.where(hit[None], (fixed[0] * mass * mixed_mass)[:, None], 0).sum(2) + sums[1]
        total = sums[0] + part
        return (total, part - (total - sums[0])), None  # Kahan's summation

    zeros = jnp.zeros((len(costs), len(costs) + 1), joint.entries.dtype)
    return lax.scan(add, (zeros, zeros), jnp.arange(math.prod(outer), dtype=jnp.int32))[0][0]
