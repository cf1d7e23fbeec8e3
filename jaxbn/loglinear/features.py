"""Fitting the features' own distribution, which decides every prediction with an absent column.

With scores f and a hidden variable h, the network is

    P(class, h, x) ∝ exp(f_class(x)) g(h, x)

A complete row has the same prediction for any g. So g is fitted alone, by Adam, to predict training rows of which a
random share of the values is hidden. It is a product over the graph's tables, so the result is one exact network.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbn.loglinear.cliques import TINY, Clique, Entries, log_total
from jaxbn.loglinear.mixture import Mixture, States
from jaxbn.loglinear.pool import Pool, alone, hidden_at_random
from jaxbn.numerics import random
from jaxbn.numerics.linear import dot
from jaxbn.numerics.selection import take

STEPS = 200
CHECKS = 24
"""After the steps of Adam, so many more batches are only predicted, to measure the misfit that is left."""
ADAM = optax.adam(optax.cosine_decay_schedule(0.2, STEPS), b2=0.95, eps=1e-4)
"""Its large epsilon keeps parameters that hardly matter from wandering."""

ONE_VALUE = 3.0
"""The weight of the rows that know one value. Their targets have no noise, and users look them up."""
WITHOUT_HIDDEN = 0.3
"""The weight of the rows that keep a random share, if g has no hidden variable and so cannot suit every loss."""
GENERATIVE = 0.03
"""The weight of the rows' own log likelihood beside that of their classes. More costs accuracy on the classes."""
FIRMNESS = 3.0
"""The weight of the class shares, which an empty row must get. It is reached gradually, or it would stall the rest."""
PRECISION = 0.02
"""Of a weak normal prior on every parameter."""
NEARLY = 0.05
"""Class shares that end this close, in logs, are made exact by the intercept."""
RAREST = -40.0
"""The least log probability of an entry in its likeliest class, which leaves float32 room for the other classes."""


class Parameters(NamedTuple):
    """Of g, as changes from its start."""

    components: Array
    """`[components]`: log shares."""
    curves: Array
    """`[variables, curves, components]`: a smooth change in the log potential of an ordered feature."""
    states: Array
    """`[states, components]`: a change in each state's log potential."""
    entries: Array
    """`[entries]`: a change in the log potential of each entry of a small clique."""
    offsets: Array
    """`[variables, classes, components]`: see `Joint.potentials`."""


class Joint(NamedTuple):
    """The joint distribution, as a function of the `Parameters`."""

    states: States
    entries: Entries
    scores: Array
    """`[entries, classes]`"""
    start: Mixture
    table_means: Array
    """See `Pool`, also for `dependence`."""
    dependence: Array

    def zeros(self) -> Parameters:
        states, components = self.start.chances.shape
        curves = len(self.states.first), _curves(self.states).shape[1], components
        shapes = (components,), curves, (states, components), (len(self.scores),), self.table_means.shape
        return Parameters(*(jnp.zeros(shape, self.scores.dtype) for shape in shapes))

    def potentials(self, free: Parameters) -> Array:
        """Log potentials `[entries, classes, components]`, right up to a constant for each component.

        Each table's scores are normalised over the classes. Otherwise the features would crowd toward the values where
        some class scores highest. They are normalised beside offsets that stand for the other tables.
        """
        states = self.states
        entries = self.entries
        scores = self.scores[..., None]
        curves = (take(free.curves, states.variable) * _curves(states)[..., None]).sum(1)
        # Ordered states move mostly by their curves, and entries are many: both would overfit at the full rate.
        by_state = jnp.log(self.start.chances) + curves + free.states * jnp.where(states.on_scale, 0.1, 1)[:, None]
        by_entry = take(by_state.at[-1].set(0), entries.own_states).sum(0)
        in_small_clique = entries.small_states[0] < len(states.variable) - 1
        by_entry += jnp.where(in_small_clique, self.dependence + 0.5 * free.entries, 0)[:, None]
        # The other tables' scores vary within a component, so their mean is tempered.
        offsets = 0.3 * (self.table_means.sum(0, keepdims=True) - self.table_means) + free.offsets
        normaliser = jax.nn.logsumexp(scores + take(jax.nn.log_softmax(offsets, 1), entries.table), 1)
        return scores + (by_entry - normaliser)[:, None]

    def log_shares(self, free: Parameters) -> Array:
        return jax.nn.log_softmax(jnp.log(self.start.shares) + free.components)

    def log_chances(self, cliques: tuple[Clique, ...], free: Parameters, values: Array) -> Array:
        """`[classes, rows]`: the log probability of each class with the observed `values[variables, rows]`.

        The first row must be empty, since it gives the normalising constants.
        """
        states = self.states
        entries = self.entries
        seen = self.states.indicators(values)
        logs = self.potentials(free).reshape(len(entries.table), -1)  # a lane for each class and component
        tops = jax.ops.segment_max(lax.stop_gradient(logs), entries.table, len(states.first))
        logs -= take(tops, entries.table)
        potentials = jnp.exp(logs) + TINY

        is_lone = (entries.lone_entry > 0)[:, None]
        totals = states.totals(take(potentials, entries.lone_entry) * is_lone)
        totals = jnp.log(jnp.where(totals > 0, totals, 1))
        lanes = dot(((take(logs, entries.lone_entry) - take(totals, states.variable)) * is_lone).T, seen)
        lanes += (totals + jnp.where(entries.holds_scores[:, None], tops, 0)).sum(0)[:, None]
        if cliques:
            lanes += log_total(cliques, potentials.T, (seen + (take(values, states.variable) < 0)).T)

        lanes = lanes.reshape(self.scores.shape[1], -1, values.shape[1]) + self.scores[0, :, None, None]
        shares = self.log_shares(free) - jax.nn.logsumexp(lanes[..., 0], 0)
        return jax.nn.logsumexp(lanes + shares[None, :, None], 1)


def _curves(states: States) -> Array:
    """`[states, curves]`: smooth functions of the standard scale. The first two move and widen a bell."""
    z = jnp.asarray(states.scale)
    angle = jnp.pi * jax.nn.sigmoid(1.5 * z)
    curves = jnp.stack([z, z**2 / 2, *(jnp.cos(k * angle) / 2 for k in (2, 3, 4, 5))], 1)
    return curves * states.on_scale[:, None]


class Checks(NamedTuple):
    """Batches predicted after the fit. The rows of one batch all lack the same features."""

    values: Array
    """`[batches, variables, rows]`"""
    targets: Array
    """`[batches, classes, rows]`, as are the other fields."""
    predictions: Array
    state_targets: Array
    """The targets of rows that know one value."""
    state_predictions: Array


def batch_size(cliques: tuple[Clique, ...], states: int, lanes: int) -> int:
    """The rows in one step of Adam: fewer for a larger network. `lanes` is components times classes."""
    work = lanes * (states + sum(math.prod(clique.shape) for clique in cliques))
    return 256 if work <= 2**15 else 128 if work <= 2**16 else 64


@partial(jax.jit, static_argnames=("cliques", "batch"))
def fit_features(cliques: tuple[Clique, ...], joint: Joint, pool: Pool, batch: int) -> tuple[Parameters, Checks]:
    """Each step has an empty row, rows with a random share of their values, and rows that know one value."""
    raw_key = jnp.ones(2, jnp.uint32)
    singles = batch // 4

    partly = 1.0 if len(joint.start.shares) > 1 else WITHOUT_HIDDEN

    def loss(free: Parameters, step: Array) -> tuple[Array, Checks]:
        rows = (step * batch + jnp.arange(batch - singles - 1, dtype=jnp.int32)) % len(pool.targets)
        asked = pool.asked[(step * singles + jnp.arange(singles, dtype=jnp.int32)) % len(pool.asked)]
        targets = pool.targets[rows].T
        state_targets = pool.state_targets[asked].T
        some = hidden_at_random(random.derive(raw_key, step), pool.values[:, rows], step >= STEPS)
        values = [jnp.full_like(some[:, :1], -1), some, alone(joint.states, asked).astype(some.dtype)]
        logs = joint.log_chances(cliques, free, jnp.concatenate(values, 1))
        _, given_some, given_one = jnp.split(jax.nn.log_softmax(logs, 0), [1, 1 + len(rows)], 1)

        conditional = (
            -partly * (targets * given_some).sum(0).mean() - ONE_VALUE * (state_targets * given_one).sum(0).mean()
        )
        generative = -(targets * logs[:, 1 : 1 + len(rows)]).sum(0).mean()
        drift = dot((logs[:, 0] - jnp.log(pool.class_shares)) ** 2, pool.class_shares + 1 / len(logs)) / 2
        penalty = sum((part**2).sum() for part in free) / (2 * pool.total)
        firmness = FIRMNESS * (step / STEPS) ** 2
        total = conditional + GENERATIVE * generative + firmness * drift + PRECISION * penalty
        return total, Checks(some, targets, jnp.exp(given_some), state_targets, jnp.exp(given_one))

    def improve(state: tuple[Any, Any], step: Array) -> tuple[tuple[Any, Any], Checks]:
        free, moments = state
        slope, checks = jax.grad(loss, has_aux=True)(free, step)
        change, moments = ADAM.update(slope, moments)  # which is zero after `STEPS`
        return (optax.apply_updates(free, change), moments), checks

    start = joint.zeros()
    (free, _), checks = lax.scan(improve, (start, ADAM.init(start)), jnp.arange(STEPS + CHECKS, dtype=jnp.int32))
    return free, jax.tree.map(lambda part: part[STEPS:], checks)


@jax.jit
def probabilities(joint: Joint, free: Parameters, class_shares: Array) -> Array:
    """The flattened `[entries, classes, components]`, with the hidden variable in entry 0; then the target's table."""
    entries = joint.entries
    logs = jnp.where(take(entries.holds_scores, entries.table)[:, None, None], joint.potentials(free), 0)
    logs, _ = entries.layout.normalise(logs.at[0].set(joint.scores[0, :, None]))
    top = jax.nn.log_softmax(logs[0], 0) + joint.log_shares(free)[None]
    classes = jax.nn.logsumexp(top, 1)
    near = dot(class_shares, (classes - jnp.log(class_shares)) ** 2) < NEARLY**2
    logs = logs.at[0].set(top - classes[:, None])
    # An entry's classes are lifted together. Their ratio is a complete row's prediction, however rare the entry is.
    logs += jnp.maximum(RAREST - logs.max(1, keepdims=True), 0)
    flat = jnp.append(logs, jnp.where(near, jnp.log(class_shares), classes))
    return jnp.exp(jnp.maximum(flat, -80))  # so that none is zero in float32
