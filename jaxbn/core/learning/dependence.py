"""Mutual information between features, and with the class, by which a graph's edges are chosen.

Each score is multiplied by its number of rows, which makes it the edge's gain in log likelihood. Scores
are rounded, so that ties stay ties.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.special import rel_entr

from jaxbn.core.learning.counts import count_quietly
from jaxbn.core.model.layout import table_of
from jaxbn.core.model.structure import MAX_CELLS, Structure
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.sums import sum_by_group
from jaxbn.errors import TooLargeError


def relevances(naive: Structure, target: str, rows: np.ndarray, weights: ArrayLike | None) -> np.ndarray:
    """Returns each feature's mutual information with the target, times the rows that have both."""
    cells = np.asarray(count_quietly(naive, rows, weights).cells)
    tables = (table_of(naive, cells, name) for name in naive.variables if name != target)
    scores = []
    for observed in tables:
        expected = np.outer(observed.sum(1), observed.sum(0)) / max(1, observed.sum())
        scores.append(rel_entr(observed, expected).sum())
    return np.round(scores, 6)


def pair_gains(
    naive: Structure, target: str, rows: Int[ArrayLike, "rows variables"], weights: ArrayLike | None
) -> Float[Array, "parents children"]:
    """Returns each pair of features' mutual information given the target, times the rows that have all three.

    It is -inf where the parent's gaps would cost the child's table over half of some class's rows. The rows and
    weights may be traced.
    """
    features = [name for name in naive.variables if name != target]
    widths = np.array([len(naive.states[name]) for name in features])
    classes = len(naive.states[target])
    widest = int(widths.max())
    if classes * widest * int(widths.sum()) > MAX_CELLS:
        raise TooLargeError(
            f"Comparing every pair of features takes more than {MAX_CELLS:,} cells; use naive Bayes, or leave "
            f"out {features[widths.argmax()]!r}, which has {widest:,} states."
        )
    feature_of_state = np.repeat(np.arange(len(features), dtype=np.int32), widths)
    starts = (np.cumsum(widths) - widths).astype(np.int32)
    row_count = np.shape(rows)[0]
    weights = kernel_weights(weights, row_count, np.int32)
    return _pair_gains(rows, weights, starts, feature_of_state, naive.index(target), classes, widest)


@partial(light_jit, static_argnames=("target", "classes", "widest"))
def _pair_gains(
    rows: Array, weights: Array, starts: Array, feature_of_state: Array, target: int, classes: int, widest: int
) -> Float[Array, "parents children"]:
    """Does the work of `pair_gains`.

    The states of all features lie end to end, from `starts`, so one array holds a feature's tables with all others.
    """
    columns = jnp.delete(rows, target, 1).astype(jnp.int32)
    labels = rows[:, target].astype(jnp.int32)
    states = len(feature_of_state)
    sum_by_feature = partial(sum_by_group, groups=feature_of_state, count=len(starts))

    def against_all(column: Int[Array, "rows"]) -> tuple[Array, Array]:
        cell = (column * classes + labels)[:, None] + (columns + starts[None]) * (widest * classes)
        known = ((column >= 0) & (labels >= 0))[:, None] & (columns >= 0)
        size = states * widest * classes
        known_weights = jnp.where(known, weights[:, None], 0)
        joint = sum_by_group(known_weights.ravel(), jnp.where(known, cell, 0).ravel(), size)
        observed = joint.reshape(states, widest, classes).astype(float)
        margin = sum_by_feature(observed)[feature_of_state]
        expected = safe.divide(margin * observed.sum(1, keepdims=True), margin.sum(1, keepdims=True))
        terms = observed * jnp.log(jnp.where(observed > 0, safe.divide(observed, expected), 1))
        return sum_by_feature(terms.sum((1, 2))), sum_by_feature(observed.sum(1))

    gains, shared_rows = jax.lax.map(against_all, columns.T)
    child_rows = shared_rows.diagonal().T[None]
    starves_child = (2 * shared_rows + 4 < child_rows).any(-1)  # The 4 lets a tiny class lose a row or two.
    return jnp.where(starves_child, -jnp.inf, gains.round(6))
