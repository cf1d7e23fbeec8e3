"""What the features' distribution is fitted to: training rows with some values hidden, and their targets."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbn.loglinear.cliques import Entries
from jaxbn.loglinear.columns import Columns
from jaxbn.loglinear.mixture import Mixture, States, evenly_spaced
from jaxbn.loglinear.regression import all_classes
from jaxbn.numerics import random
from jaxbn.numerics.linear import dot
from jaxbn.numerics.selection import take

POOL_ROWS = 2**15
"""A training table is represented by so many rows, repeated or sampled; fewer if it has very many columns."""
RARE = 30
"""States are asked about in proportion to their rows up to about so many, and beyond that to the square root."""
SMOOTHING = 5
"""Rows added to both sides of an entry's ratio, so that a thin one starts near independence."""
GOLDEN_STRIDE = 0.6180339887
"""Stepping through a list by this share of its length spreads every run of steps evenly over it."""


class Pool(NamedTuple):
    """Complete rows in a mixed order. A row's target is its prediction, which is less noisy than its class."""

    values: Array
    """`[variables, rows]`, with the class and the padding left missing."""
    targets: Array
    """`[rows, classes]`"""
    state_targets: Array
    """`[states, classes]`: the mean target of the rows with each state."""
    asked: Array
    """`[rows]`: states whose rates are to be predicted."""
    class_shares: Array
    total: Array
    """The weight of all training rows."""
    table_means: Array
    """`[variables, classes, components]`: each table's mean score in each component of the starting mixture."""
    dependence: Array
    """`[entries]`: in a small clique, the log of an entry's rows over those that the starting mixture expects."""


@partial(jax.jit, static_argnames="classes")
def pooled_rows(states: States, values: Array, weights: Array, mixture: Mixture | None, classes: int) -> Array:
    """`[variables, rows]`: the training `values`, each in proportion to its weight.

    The loss is an expectation over what a row's gaps may hold. Each copy of the row takes one draw from the `mixture`.
    """
    size = min(POOL_ROWS, 1 << (2**24 // (len(values) * classes)).bit_length() - 1)
    rows = values[:, _mixed(evenly_spaced(weights, size))]
    return rows if mixture is None else _completed(states, mixture, rows)


@jax.jit
def pool_of(
    states: States,
    entries: Entries,
    columns: Columns,
    weights: Array,
    values: Array,
    totals: Array,
    start: Mixture,
    smoothed: bool,
) -> tuple[Array, Pool]:
    """The scores `[entries, classes]` under the regression's `weights`, and the pool for these `pooled_rows`.

    `totals` is the training weight of each class, and `smoothed` says whether the rows are `smoothed_rows`.
    """
    scores = entries.scores(columns, all_classes(weights))
    found = entries.lookup.find(values, 0)
    by_table = take(scores, found)
    class_shares = (totals + 0.5) / (totals + 0.5).sum()
    targets = _with_shares(jax.nn.softmax(by_table.sum(0), 1), class_shares)
    memberships = start.memberships(states, values) + 1e-9
    memberships /= memberships.sum(1, keepdims=True)
    table_means = jnp.einsum("hr,trk->tkh", memberships, by_table, precision="highest")

    observed = jnp.zeros(len(scores), scores.dtype).at[found].add(totals.sum() / len(targets))
    expected = totals.sum() * dot(take(start.chances.at[-1].set(1), entries.small_states).prod(0), start.shares)
    # Smoothed rows all differ in their ordered features, so there the pool's rows count, and not the training rows.
    ordered = take(jnp.asarray(states.on_scale).at[-1].set(True), entries.small_states).all(0)
    added = SMOOTHING * jnp.where(smoothed & ordered, jnp.minimum(1, totals.sum() / len(targets)), 1)
    dependence = jnp.log((observed + added) / (expected + added))

    values = jnp.where((states.first < states.first[-1])[:, None], values, -1).at[states.label].set(-1)
    sums = states.sums(values, targets)
    counts = sums.sum(1) * totals.sum() / len(targets)
    asked = _mixed(evenly_spaced(counts / jnp.sqrt(counts + RARE), len(targets)))
    state_targets = sums / (sums.sum(1, keepdims=True) + 1e-30)
    return scores, Pool(values, targets, state_targets, asked, class_shares, totals.sum(), table_means, dependence)


def hidden_at_random(raw_key: Array, values: Array, alike: Array) -> Array:
    """`values[variables, rows]`, where each row keeps a share of its values that is uniform from 0 to 1.

    If `alike`, all rows keep the same features.
    """
    share = random.uniform(raw_key, 0, (1, values.shape[1]), jnp.float32)
    kept = random.uniform(raw_key, 1, values.shape, jnp.float32) < share
    return jnp.where(jnp.where(alike, kept[:, :1], kept), values, -1)


def alone(states: States, numbers: Array) -> Array:
    """`[variables, rows]`: rows that each know one state, given by its number."""
    variable = take(states.variable, numbers)
    own = jnp.arange(len(states.first), dtype=jnp.int32)[:, None] == variable[None]
    return jnp.where(own, (numbers - take(states.first, variable))[None], -1)


def _mixed(items: Array) -> Array:
    """A permutation of `items`, whose number is a power of two."""
    stride = int(GOLDEN_STRIDE * len(items)) | 1
    return take(items, jnp.arange(len(items), dtype=jnp.int32) * stride % len(items))


def _completed(states: States, mixture: Mixture, values: Array) -> Array:
    """`values[variables, rows]`, with each gap drawn from the mixture given the rest of its row."""
    raw_key = jnp.ones(2, jnp.uint32)
    memberships = jnp.cumsum(mixture.memberships(states, values), 0)
    component = (memberships[:-1] < random.uniform(raw_key, 0, (1, values.shape[1]), memberships.dtype)).sum(0)
    # Each variable's chances sum to 1, so in the running total of all states each one fills a stretch of length 1.
    ends = jnp.cumsum(mixture.chances.T.ravel())
    first = component[None] * len(states.variable) + states.first[:, None]
    last = first + jnp.diff(states.first, append=len(states.variable))[:, None] - 1
    points = jnp.pad(ends, (1, 0))[first] + random.uniform(raw_key, 1, values.shape, ends.dtype)
    drawn = jnp.clip(jnp.searchsorted(ends, points), first, last) - first
    return jnp.where(values < 0, drawn.astype(values.dtype), values)


def _with_shares(targets: Array, shares: Array) -> Array:
    """`targets[rows, classes]`, with each class's odds scaled so that their mean is `shares`."""

    def rescale(_: int, targets: Array) -> Array:
        scaled = targets * (shares / (targets.mean(0) + 1e-30))[None]
        return scaled / scaled.sum(1, keepdims=True)

    return lax.fori_loop(0, 5, rescale, targets)
