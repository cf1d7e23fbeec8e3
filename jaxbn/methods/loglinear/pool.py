"""Prepares what the features' distribution is fitted to: training rows with some values masked, and their targets."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.shapes import ByRowAndClass
from jaxbn.core.numerics import random
from jaxbn.core.numerics.chunks import bucket
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import sum_taken, take
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.cliques import Entries
from jaxbn.methods.loglinear.columns import RegressionColumns
from jaxbn.methods.loglinear.mixture import Mixture, NumberedStates, evenly_spaced
from jaxbn.methods.loglinear.shapes import Values, Weights, all_classes

GOLDEN_STRIDE = 0.6180339887
"""Stepping through a list by this share of its length, the golden ratio's, spreads every run of steps evenly."""


class Pool(NamedTuple):
    """Complete rows in a mixed order. A row's target is its prediction, which is less noisy than its class."""

    values: Values
    """The rows, with the class and the padding left missing."""
    targets: ByRowAndClass
    state_targets: Float[Array, "states classes"]
    """The mean target of the rows with each state."""
    asked: Int[Array, "rows"]
    """The states that rows with one value know. Each is repeated in proportion to the square root of its count."""
    class_shares: Float[Array, "classes"]
    table_means: Float[Array, "variables classes components"]
    """Each table's mean score in each component of the starting mixture."""
    dependence: Float[Array, "entries"]
    """In a small clique, the log of an entry's cases over those that the starting mixture expects."""


@light_jit
def pooled_rows(
    states: NumberedStates, values: Values, weights: Float[Array, "rows"], mixture: Mixture | None
) -> Values:
    """The training rows, repeated or sampled in proportion to their weights, with their gaps filled.

    The loss is an expectation over what a row's gaps may hold. Each copy of the row takes one draw from the `mixture`.
    """
    size = min(settings.current.pool_rows, 2**23 // bucket(len(values), 1))  # A wide table has fewer rows.
    rows = values[:, _mixed(evenly_spaced(weights, size))]
    return rows if mixture is None else _completed(states, mixture, rows)


@light_jit
def pool_of(
    states: NumberedStates,
    entries: Entries,
    columns: RegressionColumns,
    weights: Weights,
    values: Values,
    class_totals: Float[Array, "classes"],
    start: Mixture,
    smoothed: bool,
) -> tuple[Float[Array, "entries classes"], Pool]:
    """The entries' scores under the regression's `weights`, and the pool for these `pooled_rows`.

    `class_totals` is the training weight of each class, and `smoothed` says whether the rows are `smoothed_rows`.
    """
    cases = class_totals.sum()
    size = values.shape[1]
    scores = entries.scores(columns, all_classes(weights))
    row_entries = entries.lookup.find(values, 0)
    class_shares = (class_totals + 0.5) / (class_totals + 0.5).sum()
    targets = jax.nn.softmax(sum_taken(scores, row_entries), 1)

    memberships = start.memberships(states, values) + 1e-9
    memberships /= memberships.sum(1, keepdims=True)
    table_means = lax.map(lambda in_table: dot(memberships, take(scores, in_table)).T, row_entries)

    observed = jnp.zeros(len(scores), jnp.int32).at[row_entries].add(1).astype(scores.dtype) * cases / size
    expected = cases * dot(take(start.probs.at[-1].set(1), entries.small_states).prod(0), start.shares)
    # Smoothed rows all differ in their ordered features, so there the pool's rows count, and not the training rows.
    all_ordered = take(jnp.asarray(states.on_scale).at[-1].set(True), entries.small_states).all(0)
    added = settings.current.entry_prior_rows * jnp.where(smoothed & all_ordered, jnp.minimum(1, cases / size), 1)
    dependence = jnp.log((observed + added) / (expected + added))

    is_variable = states.first < states.first[-1]  # Padding starts where the states end.
    features = jnp.where(is_variable[:, None], values, -1).at[states.target].set(-1)
    target_sums = states.sum_by_state(features, targets)
    state_cases = jnp.round(target_sums.sum(1))  # The targets of each row sum to 1, up to rounding.
    return scores, Pool(
        values=features,
        targets=targets,
        state_targets=target_sums / (target_sums.sum(1, keepdims=True) + 1e-30),
        asked=_mixed(evenly_spaced(jnp.sqrt(state_cases), size)),
        class_shares=class_shares,
        table_means=table_means,
        dependence=dependence,
    )


def masked_at_random(raw_key: Array, values: Values, alike: Bool[Array, ""]) -> Values:
    """The rows, each of which keeps a share of its values that is uniform from 0 to 1.

    If `alike`, all rows keep the same features.
    """
    share = random.uniform(raw_key, 0, (1, values.shape[1]), jnp.float32)
    kept = random.uniform(raw_key, 1, values.shape, jnp.float32) < share
    return jnp.where(jnp.where(alike, kept[:, :1], kept), values, -1)


def rows_with_one_value(states: NumberedStates, numbers: Int[Array, "rows"]) -> Values:
    """Rows that each know one state, given by its number."""
    variable = take(states.variable, numbers)
    is_known = jnp.arange(len(states.first), dtype=jnp.int32)[:, None] == variable[None]
    return jnp.where(is_known, (numbers - take(states.first, variable))[None], -1)


def _mixed(items: Int[Array, "items"]) -> Int[Array, "items"]:
    """A permutation of `items`. Their number is a power of two, so an odd stride visits them all."""
    stride = int(GOLDEN_STRIDE * len(items)) | 1
    return take(items, jnp.arange(len(items), dtype=jnp.int32) * stride % len(items))


def _completed(states: NumberedStates, mixture: Mixture, values: Values) -> Values:
    """The rows, with each gap drawn from the mixture given the rest of its row."""
    raw_key = settings.fixed_key()
    cumulative = jnp.cumsum(mixture.memberships(states, values), 0)
    component = (cumulative[:-1] < random.uniform(raw_key, 0, (1, values.shape[1]), cumulative.dtype)).sum(0)
    # Each variable's probabilities sum to 1, so in the running total of all states it fills a stretch of length 1.
    # One search then draws every value, from a uniform point in the stretch of its variable and component.
    ends = jnp.cumsum(mixture.probs.T.ravel())
    first = component[None] * len(states.variable) + states.first[:, None]
    last = first + jnp.diff(states.first, append=len(states.variable))[:, None] - 1
    points = jnp.pad(ends, (1, 0))[first] + random.uniform(raw_key, 1, values.shape, ends.dtype)
    drawn = jnp.clip(jnp.searchsorted(ends, points), first, last) - first
    return jnp.where(values < 0, drawn.astype(values.dtype), values)
