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

from jaxbn.loglinear.entries import EntryLayout, entry_layout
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
    entries = entry_layout(structure, target)
    draws = shifts.shape[1]
    logs, rows = (
        entries.arrange(flat[:, None]).astype(np.float32)
        for flat in (np.log(probs), counted[layout(structure).table_of_cell])
    )
    blocks = -(-draws // max(1, min(64, 2**21 // entries.cells.size)))
    parts = []
    for raw_key, chosen in zip(
        jax.random.bits(key, (blocks, 2), jnp.uint32),
        np.resize(np.arange(draws), (blocks, -(-draws // blocks))),
        strict=True,
    ):
        moved = _shift(raw_key, entries, logs, entries.arrange(shifts[:, chosen]).astype(np.float32), rows, steps)
        parts.append(normalised(structure, entries.flatten(np.asarray(moved))))
    return np.concatenate(parts, 1)[:, :draws].T


@jax.jit
def _shift(raw_key: Array, entries: EntryLayout, logs: Array, shifts: Array, rows: Array, steps: Array) -> Array:
    counts = rows * entries.normalise(logs)[1] * jnp.exp(logs[0])
    noise = random.normal(raw_key, 0, shifts.shape, shifts.dtype) / jnp.sqrt(counts + 1)
    drawn = logs + noise
    drawn = (drawn - jnp.log(entries.row_total(jnp.exp(drawn)))).at[0].set(jax.nn.log_softmax(drawn[0], 0))
    joint = entries.normalise(drawn)[1] * jnp.exp(drawn[0])
    start = (joint * (drawn - logs - shifts)).sum(1, keepdims=True) / (joint.sum(1, keepdims=True) + 1e-30)
    return _balance(entries, logs + shifts + start, joint.sum(1), drawn[0], steps)


def _balance(entries: EntryLayout, logs: Array, goal: Array, shares: Array, steps: Array) -> Array:
    """Log tables for the scores `logs`, with each entry's chance near `goal[entries, draws]`.

    Each step is a natural gradient for the entries and a Gauss-Newton step for the log class `shares`.
    """
    classes, draws = shares.shape
    weight = (jnp.exp(shares) + 1 / classes) / 2
    centre = jnp.eye(classes, dtype=logs.dtype)[..., None] * weight - weight[:, None] * weight[None]

    def misfit(top: Array) -> tuple[Array, Array]:
        slope = FIRMNESS * einsum("jkd,kd->jd", centre, top - shares)
        return ((top - shares) * slope).sum(0) / 2, slope

    def tables_for(potentials: Array) -> tuple[Array, Array, Array]:
        logs, given = entries.normalise(potentials)
        total = jax.nn.logsumexp(logs[0], 0)
        return logs.at[0].add(-total), given, total

    def step(state: Any) -> Any:
        number, logs, given, length, gain = state
        chance = (given * jnp.exp(logs[0])).sum(1)
        middle = ((chance + goal) / 2 + 1e-12)[:, None]
        both = jnp.concatenate([(goal - chance)[:, None], given], 1)
        natural = both / middle - entries.row_total(both) / entries.row_total(middle)
        effect = (1 + FIRMNESS) * einsum("ijd,jkd->dik", centre, einsum("ejd,ekd->jkd", given, natural))
        penalty, slope = misfit(logs[0])
        system = jnp.eye(classes, dtype=logs.dtype) + effect[..., 1:]
        mix = jnp.linalg.solve(system, -(slope.T + effect[..., 0])[..., None])[..., 0]
        change = length * jnp.clip(natural[:, 0] + (natural[:, 1:] * mix.T).sum(1), -4, 4)
        tried, tried_given, total = tables_for(logs + change[:, None])
        fall = (goal * change).sum(0) - total + penalty - misfit(tried[0])[0]
        better = fall > 0
        length = jnp.where(better, jnp.minimum(1.5 * length, 1), length / 3)
        gain = 0.7 * gain + 0.3 * jnp.where(better, fall, 0)
        return number + 1, jnp.where(better, tried, logs), jnp.where(better, tried_given, given), length, gain

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[0] < steps) & ((state[4] > TOLERANCE) & (state[3] > 1e-3)).any()

    ones = jnp.ones(draws, logs.dtype)
    start = jnp.zeros((), int), *tables_for(logs)[:2], ones / 2, ones / 100
    return lax.while_loop(unfinished, step, start)[1]
