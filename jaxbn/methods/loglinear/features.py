"""Fits the features' own distribution, which decides every prediction with an absent column.

With scores f and a hidden variable h, the network is

    P(class, h, x) ∝ exp(f_class(x)) g(h, x)

A complete row has the same prediction for any g. So g is fitted alone, by Adam, to predict training rows of which a
random share of the values is masked. It is a product over the graph's tables, so the result is one exact network.
The states of h are called components, since they start as those of a mixture.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.core.numerics import random
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import take
from jaxbn.core.numerics.sums import look_up
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.cliques import Clique, Entries, log_total
from jaxbn.methods.loglinear.columns import RegressionColumns
from jaxbn.methods.loglinear.mixture import ByComponent, Mixture, NumberedStates
from jaxbn.methods.loglinear.pool import Pool, masked_at_random, rows_with_one_value
from jaxbn.methods.loglinear.shapes import Scalar, Values, Weights, all_classes


class Parameters(NamedTuple):
    """The parameters of g, as changes from its start."""

    components: Float[Array, "components"]
    """A change in each log share."""
    states: ByComponent
    """A change in each state's log potential."""
    entries: Float[Array, "entries"]
    """A change in the log potential of each entry of a small clique."""
    offsets: Float[Array, "variables classes components"]
    """A change in what stands for the other tables' scores: see `Joint.potentials`."""


class Joint(NamedTuple):
    """The joint distribution, as a function of the `Parameters`."""

    states: NumberedStates
    entries: Entries
    scores: Float[Array, "entries classes"]
    start: Mixture
    table_means: Float[Array, "variables classes components"]
    """See `Pool.table_means`."""
    dependence: Float[Array, "entries"]
    """See `Pool.dependence`."""

    def zeros(self) -> Parameters:
        """The parameters at the start."""
        zeros = partial(jnp.zeros, dtype=self.scores.dtype)
        components = len(self.start.shares)
        return Parameters(
            components=zeros(components),
            states=zeros(self.start.probs.shape),
            entries=zeros(len(self.scores)),
            offsets=zeros(self.table_means.shape),
        )

    def potentials(self, params: Parameters) -> Float[Array, "entries classes components"]:
        """The log potentials, f + log g, which are right up to a constant for each component.

        Each table's scores are normalised over the classes. Otherwise the features would crowd toward the values where
        some class scores highest. They are normalised beside offsets that stand for the other tables.

        That works best where all tables favour the same class. So the offsets start by giving each table an
        equal share of the component's mean scores.
        """
        states = self.states
        entries = self.entries
        scores = self.scores[..., None]

        # Ordered states start from a smooth bell, and entries are many: both would overfit at the full rate.
        by_state = jnp.log(self.start.probs) + params.states * jnp.where(states.on_scale, 0.1, 1)[:, None]
        by_entry = look_up(by_state.at[-1].set(0), entries.summed_states).sum(0)
        in_small_clique = entries.small_states[0] < states.gap
        by_entry += jnp.where(in_small_clique, self.dependence + 0.5 * params.entries, 0)[:, None]

        tables = jnp.maximum(entries.holds_scores.sum(dtype=scores.dtype), 1)
        equal_share = self.table_means.sum(0, keepdims=True) / tables
        # Scores can be tens of times as large as log potentials, so the offsets move at a higher rate.
        offsets = jax.nn.log_softmax(equal_share - self.table_means + 3 * params.offsets, 1)
        normaliser = jax.nn.logsumexp(scores + look_up(offsets, entries.table), 1)
        return scores + (by_entry - normaliser)[:, None]

    def log_shares(self, params: Parameters) -> Float[Array, "components"]:
        """The log probability of each component."""
        return jax.nn.log_softmax(jnp.log(self.start.shares) + params.components)

    def log_probs(
        self, cliques: tuple[Clique, ...], params: Parameters, values: Values
    ) -> Float[Array, "classes rows"]:
        """log P(class, observed values) for each row.

        The first row must be empty, since it gives the normalising constants.
        """
        states = self.states
        entries = self.entries
        indicators = states.indicators(values)
        # There is a lane for each class and component. Each table's largest log is taken out here, and put back below.
        logs = self.potentials(params).reshape(len(entries.table), -1)
        largest = jax.ops.segment_max(lax.stop_gradient(logs), entries.table, len(states.first))
        logs -= take(largest, entries.table)
        potentials = jnp.exp(logs) + settings.current.tiny

        # A lone feature gives its table's total if it is missing, and that times its state's share if it is observed.
        is_lone = (entries.lone_entry > 0)[:, None]
        totals = states.sum_by_variable(look_up(potentials, entries.lone_entry) * is_lone)
        log_totals = jnp.log(jnp.where(totals > 0, totals, 1))
        state_logs = (look_up(logs, entries.lone_entry) - look_up(log_totals, states.variable)) * is_lone
        by_lane = dot(state_logs.T, indicators)
        by_lane += (log_totals + jnp.where(entries.holds_scores[:, None], largest, 0)).sum(0)[:, None]
        if cliques:
            allowed = indicators + (take(values, states.variable) < 0)  # A gap allows every state.
            in_cliques = entries.clique_entries[: cliques[-1].start + math.prod(cliques[-1].shape)]
            by_lane += log_total(cliques, look_up(potentials, in_cliques).T, take(allowed, entries.clique_states).T)

        # Add the intercept, normalise each component by the empty row, and sum the components out.
        by_component = by_lane.reshape(self.scores.shape[1], -1, values.shape[1]) + self.scores[0, :, None, None]
        log_weights = self.log_shares(params) - jax.nn.logsumexp(by_component[..., 0], 0)
        return jax.nn.logsumexp(by_component + log_weights[None, :, None], 1)


class Checks(NamedTuple):
    """Batches predicted after the fit. The masked rows of one batch all lack the same features."""

    values: Int[Array, "batches variables rows"]
    targets: Float[Array, "batches classes rows"]
    predictions: Float[Array, "batches classes rows"]
    state_targets: Float[Array, "batches classes singles"]
    """The targets of the rows that know one value."""
    state_predictions: Float[Array, "batches classes singles"]


def batch_size(cliques: tuple[Clique, ...], states: int, lanes: int) -> int:
    """The rows in one step of Adam: fewer for a larger network. `lanes` is components times classes."""
    work = lanes * (states + sum(math.prod(clique.shape) for clique in cliques))
    if work <= 2**15:
        return 256
    if work <= 2**16:
        return 128
    return 64


@partial(light_jit, static_argnames=("cliques", "batch"), always_long=True)
def fit_features(cliques: tuple[Clique, ...], joint: Joint, pool: Pool, batch: int) -> tuple[Parameters, Checks]:
    """Fits g by Adam, and then checks it on further batches.

    A batch has an empty row, rows with a random share of their values, and rows with one value, which are a quarter
    of the batch.
    """
    singles = batch // 4
    masked_weight = 1.0 if len(joint.start.shares) > 1 else settings.current.masked_weight_without_hidden
    adam = optax.adam(
        optax.cosine_decay_schedule(settings.current.adam_rate, settings.current.adam_steps),
        **settings.current.adam_options,
    )

    def loss(params: Parameters, step: Array) -> tuple[Scalar, Checks]:
        # Take the pool's next rows, and its next states to ask about.
        rows = (step * batch + jnp.arange(batch - singles - 1, dtype=jnp.int32)) % len(pool.targets)
        asked = pool.asked[(step * singles + jnp.arange(singles, dtype=jnp.int32)) % len(pool.asked)]
        targets = pool.targets[rows].T
        state_targets = pool.state_targets[asked].T
        raw_key = random.derive(settings.fixed_key(), step)
        masked = masked_at_random(raw_key, pool.values[:, rows], alike=step >= settings.current.adam_steps)
        empty = jnp.full_like(masked[:, :1], -1)
        single = rows_with_one_value(joint.states, asked).astype(masked.dtype)

        logs = joint.log_probs(cliques, params, jnp.concatenate([empty, masked, single], 1))
        _, given_masked, given_single = jnp.split(jax.nn.log_softmax(logs, 0), [1, 1 + len(rows)], 1)

        # The four parts are those in the list of losses in docs/model.md.
        of_classes = -(targets * given_masked).sum(0).mean()
        generative = -(targets * logs[:, 1 : 1 + len(rows)]).sum(0).mean()
        of_one_value = -(state_targets * given_single).sum(0).mean()
        total = masked_weight * (of_classes + settings.current.generative_weight * generative)
        total += settings.current.one_value_weight * of_one_value
        share_error = dot((logs[:, 0] - jnp.log(pool.class_shares)) ** 2, pool.class_shares + 1 / len(logs)) / 2
        total += settings.current.class_share_weight * (step / settings.current.adam_steps) ** 2 * share_error
        return total, Checks(masked, targets, jnp.exp(given_masked), state_targets, jnp.exp(given_single))

    def improve(carry: tuple[Parameters, Any], step: Array) -> tuple[tuple[Parameters, Any], Checks]:
        params, moments = carry
        slope, checks = jax.grad(loss, has_aux=True)(params, step)
        change, moments = adam.update(slope, moments)  # The rate is zero for the checks, so they change nothing.
        return (optax.apply_updates(params, change), moments), checks

    start = joint.zeros()
    steps = jnp.arange(settings.current.adam_steps + settings.current.check_batches, dtype=jnp.int32)
    (params, _), checks = lax.scan(improve, (start, adam.init(start)), steps)
    return params, jax.tree.map(lambda by_step: by_step[settings.current.adam_steps :], checks)


@light_jit
def probabilities(
    joint: Joint,
    params: Parameters,
    columns: RegressionColumns,
    weights: Weights,
    class_shares: Float[Array, "classes"],
) -> Float[Array, "places"]:
    """The network's tables, at the precision of the `weights`, in the order that `hidden.places_of_cells` reads.

    That is the flattened `[entries, classes, components]`, with the hidden variable's table in entry 0, and then the
    target's table. An empty row must get the `class_shares`, and the fit of g only comes near them. So g is tilted by
    a small multiple of each class's score, found by Newton's method. No complete row's prediction changes by that.
    """
    entries = joint.entries
    dtype = weights.dtype
    scores = entries.scores(columns, all_classes(weights))
    # The scores are put in anew, since the fit had them only in float32.
    without_scores = (joint.potentials(params) - joint.scores[..., None])[:, :1].astype(dtype)
    holds_scores = take(entries.holds_scores, entries.table)[:, None, None]
    potentials = jnp.where(holds_scores, scores[..., None] + without_scores, 0).at[0].set(scores[0, :, None])
    varying_scores = scores.at[0].set(0)
    log_shares = joint.log_shares(params).astype(dtype)
    class_shares = class_shares.astype(dtype)

    def tilted(step: Array, carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        tilt, log_weights, _, _ = carry
        logs, marginals = entries.layout.normalise(potentials + dot(varying_scores, tilt)[:, None, None])
        # Entry 0 has the total of each class and component. Before any tilt, each component is to have its share.
        log_weights = jnp.where(step == 0, log_shares - jax.nn.logsumexp(logs[0], 0), log_weights)
        class_and_hidden = jax.nn.log_softmax(logs[0] + log_weights[None], (0, 1))
        class_logs = jax.nn.logsumexp(class_and_hidden, 1)
        logs = logs.at[0].set(class_and_hidden - class_logs[:, None])

        # A class's log share rises with a tilt by how far that score's mean in the class is above its overall mean.
        means = dot((marginals * jnp.exp(logs[:1])).sum(2).T, varying_scores)
        slopes = means - dot(jnp.exp(class_logs), means)[None]
        weighted = slopes.T * class_shares[None]
        # The step is damped, since scores that hardly tell the classes apart would need a large tilt.
        curvature = dot(weighted, slopes)
        curvature += (1e-5 + 1e-5 * jnp.trace(curvature)) * jnp.eye(len(tilt), dtype=dtype)
        misses = jnp.clip(jnp.log(class_shares) - class_logs, -0.1, 0.1)
        return tilt + jnp.linalg.solve(curvature, dot(weighted, misses)), log_weights, logs, class_logs

    zeros = jnp.zeros_like(class_shares)
    untilted = zeros, log_shares, potentials, zeros
    _, _, logs, class_logs = lax.fori_loop(0, settings.current.tilt_steps, tilted, untilted)
    # An entry's classes are lifted together. Their ratio is a complete row's prediction, however rare the entry is.
    logs += jnp.maximum(settings.current.least_entry_log - logs.max(1, keepdims=True), 0)
    return jnp.exp(jnp.maximum(jnp.append(logs, class_logs), -80))  # No probability may be zero in float32.
