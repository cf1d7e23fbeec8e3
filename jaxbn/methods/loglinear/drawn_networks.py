"""Makes whole networks for draws of the weights, from which rows with gaps get their intervals.

A draw changes the scores, and with them the features' distribution. So each entry gets a further potential, the same
for all classes, that brings that distribution back to the fitted one, give or take its own sampling error. Finding
those potentials is called balancing.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxbn.core.model import layout as cell_layout
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import random
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.entries import ByEntry, EntryLayout, entry_layout

ByClassAndDraw = Float[Array, "classes draws"]
ByDraw = Float[Array, "draws"]

einsum = partial(jnp.einsum, precision="highest")


def shifted_tables(
    key: Array,
    structure: Structure,
    target: str,
    probs: Float[np.ndarray, "cells"],
    shifts: Float[np.ndarray, "cells draws"],
    counted: Float[np.ndarray, "tables"],
    steps: int,
) -> Float[np.ndarray, "draws cells"]:
    """Networks whose scores differ from those of `probs` by the `shifts`.

    Their features are distributed as in `probs`, up to the sampling error of the rows that each table `counted`.
    `steps` is the most steps of balancing that are taken toward that.
    """
    layout = entry_layout(structure, target)
    logs = layout.arrange(np.log(probs)[:, None]).astype(np.float32)
    rows = layout.arrange(counted[cell_layout.layout(structure).table_of_cell, None]).astype(np.float32)
    # Draws go in blocks of at most 64 draws and 2**21 numbers. The last wraps round, so that all have one shape.
    draws = shifts.shape[1]
    blocks = math.ceil(draws / max(1, min(64, 2**21 // layout.cells.size)))
    draws_by_block = np.resize(np.arange(draws), (blocks, math.ceil(draws / blocks)))
    networks = []
    for block, chosen in enumerate(draws_by_block):
        block_shifts = layout.arrange(shifts[:, chosen]).astype(np.float32)
        shifted = shift_block(key, block, blocks, layout, logs, block_shifts, rows, steps)
        networks.append(cell_layout.normalised(structure, layout.flatten(np.asarray(shifted))))
    return np.concatenate(networks, 1)[:, :draws].T


@partial(light_jit, static_argnames="blocks")
def shift_block(
    key: Array,
    block: int,
    blocks: int,
    layout: EntryLayout,
    logs: ByEntry,
    shifts: ByEntry,
    rows: ByEntry,
    steps: Array,
) -> ByEntry:
    """One block of `shifted_tables`, as log tables."""
    raw_key = jax.random.bits(key, (blocks, 2), jnp.uint32)[block]
    # Draw tables with their sampling error. The log of a count n has a variance of about 1 / n.
    _, marginals = layout.normalise(logs)
    counts = rows * marginals * jnp.exp(logs[0])
    noisy = logs + random.normal(raw_key, 0, shifts.shape, shifts.dtype) / jnp.sqrt(counts + 1)
    drawn = (noisy - jnp.log(layout.row_total(jnp.exp(noisy)))).at[0].set(jax.nn.log_softmax(noisy[0], 0))
    _, marginals = layout.normalise(drawn)
    joint = marginals * jnp.exp(drawn[0])
    # An entry's potential starts at what the shifted tables lack of the drawn ones, averaged over the classes.
    start = (joint * (drawn - logs - shifts)).sum(1, keepdims=True) / (joint.sum(1, keepdims=True) + 1e-30)
    return _balance(layout, logs + shifts + start, joint.sum(1), drawn[0], steps)


class _Balancing(NamedTuple):
    """What one step of balancing hands to the next."""

    steps: Int[Array, ""]
    logs: ByEntry
    """The log tables."""
    marginals: ByEntry
    """P(entry | class) under them."""
    step_size: ByDraw
    recent_gain: ByDraw
    """A running mean of what the steps have gained."""


def _balance(
    layout: EntryLayout,
    potentials: ByEntry,
    goal: Float[Array, "entries draws"],
    log_shares: ByClassAndDraw,
    steps: Array,
) -> ByEntry:
    """Log tables with the scores of the `potentials`, in which each entry's probability is near its `goal`.

    The loss is the cross-entropy from the goal, plus a penalty on missing the classes' `log_shares`. Each step is a
    natural gradient for the first and a Gauss-Newton step for the second. A step that gains nothing is not taken.
    """
    classes, draws = log_shares.shape
    identity = jnp.eye(classes, dtype=potentials.dtype)
    # The penalty is the variance of the errors over the classes, weighted half by their shares and half equally.
    weight = (jnp.exp(log_shares) + 1 / classes) / 2
    metric = identity[..., None] * weight - weight[:, None] * weight[None]

    def penalty_and_slope(class_logs: ByClassAndDraw) -> tuple[ByDraw, ByClassAndDraw]:
        slope = settings.current.balancing_class_share_weight * einsum("jkd,kd->jd", metric, class_logs - log_shares)
        return ((class_logs - log_shares) * slope).sum(0) / 2, slope

    def tables_for(potentials: ByEntry) -> tuple[ByEntry, ByEntry, ByDraw]:
        """The log tables, P(entry | class), and the log of the normalising constant."""
        logs, marginals = layout.normalise(potentials)
        log_total = jax.nn.logsumexp(logs[0], 0)
        return logs.at[0].add(-log_total), marginals, log_total

    def step(now: _Balancing) -> _Balancing:
        # Take two kinds of gradient in the entries' potentials: first the fit's, and then each log class share's.
        current = (now.marginals * jnp.exp(now.logs[0])).sum(1)
        gradients = jnp.concatenate([(goal - current)[:, None], now.marginals], 1)
        # Fisher's information is inverted within each table row, half way between the current and the goal.
        middle = ((current + goal) / 2 + 1e-12)[:, None]
        natural = gradients / middle - layout.row_total(gradients) / layout.row_total(middle)

        # Solve for how much of each class's direction to add to the fit's, from how they all move the class shares.
        share_changes = einsum("ejd,ekd->jkd", now.marginals, natural)
        response = (1 + settings.current.balancing_class_share_weight) * einsum("ijd,jkd->dik", metric, share_changes)
        penalty, slope = penalty_and_slope(now.logs[0])
        amounts = jnp.linalg.solve(identity + response[..., 1:], -(slope.T + response[..., 0])[..., None])[..., 0]
        direction = natural[:, 0] + (natural[:, 1:] * amounts.T).sum(1)
        change = now.step_size * jnp.clip(direction, -4, 4)  # A rare entry's ratio can be huge.

        # Each draw keeps its step if it gains. The next one is then longer, and otherwise shorter.
        logs, marginals, log_total = tables_for(now.logs + change[:, None])
        gain = (goal * change).sum(0) - log_total + penalty - penalty_and_slope(logs[0])[0]
        better = gain > 0
        return _Balancing(
            steps=now.steps + 1,
            logs=jnp.where(better, logs, now.logs),
            marginals=jnp.where(better, marginals, now.marginals),
            step_size=jnp.where(better, jnp.minimum(1.5 * now.step_size, 1), now.step_size / 3),
            recent_gain=0.7 * now.recent_gain + 0.3 * jnp.where(better, gain, 0),
        )

    def unfinished(now: _Balancing) -> Bool[Array, ""]:
        has_steps_left = now.steps < steps
        still_gains = (now.recent_gain > settings.current.balancing_tolerance) & (now.step_size > 1e-3)
        return has_steps_left & still_gains.any()

    ones = jnp.ones(draws, potentials.dtype)
    logs, marginals, _ = tables_for(potentials)
    start = _Balancing(jnp.zeros((), int), logs, marginals, step_size=ones / 2, recent_gain=ones / 100)
    return lax.while_loop(unfinished, step, start).logs
