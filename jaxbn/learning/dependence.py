"""Mutual information between features, and with the class."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from scipy.special import rel_entr

from jaxbn.errors import TooLargeError
from jaxbn.learning.counts import checked_weights, count
from jaxbn.model.layout import span
from jaxbn.model.structure import MAX_CELLS, Structure
from jaxbn.numerics import safe


def relevances(naive: Structure, target: str, rows: np.ndarray, weights: ArrayLike | None) -> np.ndarray:
    """Each feature's mutual information with the target, times the rows that have both."""
    cells = np.asarray(count(naive, rows, weights).cells)
    tables = (cells[span(naive, name)].reshape(naive.shape(name)) for name in naive.variables if name != target)
    return np.round([rel_entr(n, np.outer(n.sum(1), n.sum(0)) / max(1, n.sum())).sum() for n in tables], 6)


def pair_gains(naive: Structure, target: str, rows: np.ndarray, weights: ArrayLike | None) -> np.ndarray:
    """`[parent, child]` over the features, from `_information`; -inf where the parent's gaps would starve the child."""
    features = [name for name in naive.variables if name != target]
    widths = np.array([len(naive.states[name]) for name in features])
    classes = len(naive.states[target])
    widest = int(widths.max())
    if classes * widest * int(widths.sum()) > MAX_CELLS:
        raise TooLargeError(
            f"Comparing every pair of features takes more than {MAX_CELLS:,} cells; use naive Bayes, or leave "
            f"out {features[widths.argmax()]!r}, which has {widest:,} states."
        )
    owners = np.repeat(np.arange(len(features), dtype=np.int32), widths)
    columns = np.delete(rows, naive.index(target), 1)
    labels = rows[:, naive.index(target)]
    starts = (np.cumsum(widths) - widths).astype(np.int32)
    each = np.ones(len(rows), np.int32) if weights is None else checked_weights(weights, len(rows))
    scores, shared = _information(
        columns.astype(np.int32), labels.astype(np.int32), each, starts, owners, classes, widest
    )
    gains, shared = np.array(scores).round(6), np.asarray(shared)  # rounded, so that ties stay ties
    gains[(2 * shared + 4 < shared.diagonal().T[None]).any(-1)] = -np.inf  # a row or two is no loss
    return gains


@partial(jax.jit, static_argnames=("classes", "widest"))
def _information(
    columns: Array, labels: Array, weights: Array, starts: Array, owners: Array, classes: int, widest: int
) -> tuple[Array, Array]:
    """For each pair: mutual information given the class times the rows that have both, and those rows by class."""
    features = len(starts)
    states = len(owners)

    def against_all(own: Array) -> tuple[Array, Array]:
        cell = (own * classes + labels)[:, None] + (columns + starts[None]) * (widest * classes)
        known = ((own >= 0) & (labels >= 0))[:, None] & (columns >= 0)
        size = states * widest * classes
        joint = jnp.zeros(size, weights.dtype).at[jnp.where(known, cell, size)].add(weights[:, None], mode="drop")
        n = joint.reshape(states, widest, classes).astype(float)
        own_margin = jax.ops.segment_sum(n, owners, features)[owners]
        expected = safe.divide(own_margin * n.sum(1, keepdims=True), own_margin.sum(1, keepdims=True))
        terms = n * jnp.log(jnp.where(n > 0, safe.divide(n, expected), 1))
        return jax.ops.segment_sum(terms.sum((1, 2)), owners, features), jax.ops.segment_sum(n.sum(1), owners, features)

    return lax.map(against_all, columns.T)
