"""Whole networks for draws of the weights, from which rows with gaps get their intervals.

A draw changes the scores, and with them the features' distribution. So each entry gets a further potential, the same
for all classes, that brings that distribution back to the fitted one, give or take its own sampling error.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.loglinear.chain import Chain, chain
from jaxbn.model.layout import layout, normalised
from jaxbn.model.structure import Structure
from jaxbn.numerics import random

FIRMNESS = 100.0
"""The weight of the class shares against the fit to the features."""
MOST_STEPS = 25
TOLERANCE = 1e-3
"""Balancing stops when a step gains less than this."""

einsum = partial(jnp.einsum, precision="highest")


def shifted_tables(
    key: Array,
    structure: Structure,
    target: str,
    probs: np.ndarray,
    shifts: np.ndarray,
    counted: np.ndarray,
    steps: int,
) -> np.ndarray:
    """`[draws, cells]`: networks whose scores differ from those of `probs` by `shifts[cells, draws]`.

    Their features are distributed as in `probs`, up to the sampling error of the rows that each table `counted`,
    as nearly as so many `steps` of balancing bring them.
    """
    passes = chain(structure, target)
    draws = shifts.shape[1]
    logs, rows = (
        passes.arrange(flat[:, None]).astype(np.float32)
        for flat in (np.log(probs), counted[layout(structure).table_of_cell])
    )
    blocks = -(-draws // max(1, min(64, 2**21 // passes.cells.size)))
    parts = []
    for raw_key, chosen in zip(
        jax.random.bits(key, (blocks, 2), jnp.uint32),
        np.resize(np.arange(draws), (blocks, -(-draws // blocks))),
        strict=True,
    ):
        moved = _shift(raw_key, passes, logs, passes.arrange(shifts[:, chosen]).astype(np.float32), rows, steps)
        parts.append(normalised(structure, passes.flatten(np.asarray(moved))))
    return np.concatenate(parts, 1)[:, :draws].T


@jax.jit
def _shift(raw_key: Array, passes: Chain, logs: Array, shifts: Array, rows: Array, steps: Array) -> Array:
    counts = rows * passes.downward(logs) * jnp.exp(logs[0])
    noise = random.normal(raw_key, 0, shifts.shape, shifts.dtype) / jnp.sqrt(counts + 1)
    drawn = logs + noise
    drawn = (drawn - jnp.log(passes.row_total(jnp.exp(drawn)))).at[0].set(jax.nn.log_softmax(drawn[0], 0))
    joint = passes.downward(drawn) * jnp.exp(drawn[0])
    start = (joint * (drawn - logs - shifts)).sum(1, keepdims=True) / (joint.sum(1, keepdims=True) + 1e-30)
    return _balance(passes, logs + shifts + start, joint.sum(1), drawn[0], steps)


def _balance(passes: Chain, logs: Array, goal: Array, shares: Array, steps: Array) -> Array:
    """Log tables for the scores `logs`, with each entry's chance near `goal[entries, draws]`.

    Each step is a natural gradient for the entries and a Gauss-Newton step for the log class `shares`.
    """
    classes, draws = shares.shape
    weight = (jnp.exp(shares) + 1 / classes) / 2
    centre = jnp.eye(classes, dtype=logs.dtype)[..., None] * weight - weight[:, None] * weight[None]

    def misfit(top: Array) -> tuple[Array, Array]:
        slope = FIRMNESS * einsum("jkd,kd->jd", centre, top - shares)
        return ((top - shares) * slope).sum(0) / 2, slope

    def centred(logs: Array) -> tuple[Array, Array]:
        total = jax.nn.logsumexp(logs[0], 0)
        return logs.at[0].add(-total), total

    def step(state: Any) -> Any:
        number, logs, length, gain = state
        given = passes.downward(logs)
        chance = (given * jnp.exp(logs[0])).sum(1)
        middle = ((chance + goal) / 2 + 1e-12)[:, None]
        both = jnp.concatenate([(goal - chance)[:, None], given], 1)
        natural = both / middle - passes.row_total(both) / passes.row_total(middle)
        effect = (1 + FIRMNESS) * einsum("ijd,jkd->dik", centre, einsum("ejd,ekd->jkd", given, natural))
        penalty, slope = misfit(logs[0])
        system = jnp.eye(classes, dtype=logs.dtype) + effect[..., 1:]
        mix = jnp.linalg.solve(system, -(slope.T + effect[..., 0])[..., None])[..., 0]
        change = length * jnp.clip(natural[:, 0] + (natural[:, 1:] * mix.T).sum(1), -4, 4)
        tried, total = centred(passes.upward(logs + change[:, None]))
        fall = (goal * change).sum(0) - total + penalty - misfit(tried[0])[0]
        better = fall > 0
        length = jnp.where(better, jnp.minimum(1.5 * length, 1), length / 3)
        return number + 1, jnp.where(better, tried, logs), length, 0.7 * gain + 0.3 * jnp.where(better, fall, 0)

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[0] < steps) & ((state[3] > TOLERANCE) & (state[2] > 1e-3)).any()

    ones = jnp.ones(draws, logs.dtype)
    start = jnp.zeros((), int), centred(passes.upward(logs))[0], ones / 2, ones / 100
    return lax.while_loop(unfinished, step, start)[1]
