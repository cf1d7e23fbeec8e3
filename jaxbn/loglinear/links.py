"""Edges between numeric features that nearly repeat one another, and rows to fit those edges on.

The hidden variable captures what many features share. It is too coarse to say that one measurement nearly gives
another, and that decides a sharp prediction when one of them is absent. So such pairs get an edge of their own.
An edge's table has more entries than a small training table has rows, so it is fitted to smoothed rows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxbn.learning.graphs import spanning_forest
from jaxbn.loglinear.basis import Basis
from jaxbn.loglinear.graph import Graph
from jaxbn.loglinear.hidden import FEW_STATES, MOST_CELLS, SHARP
from jaxbn.loglinear.mixture import Mixture, States
from jaxbn.numerics import random
from jaxbn.numerics.linear import dot
from jaxbn.numerics.selection import take

LEAST_CORRELATION = 0.5
"""Within the classes. The hidden variable can carry a weaker one."""
MOST_LINKS = 24
"""Each one adds to the time that compiling takes."""
NORMAL_ROWS = 300
"""Up to so many rows, smoothing makes each class normal. With more, it falls with their fourth root."""
SOFTENING = 0.3
"""The power that widens the starting components, which would otherwise repeat what the edges say."""


def add_links(graph: Graph, basis: Basis, data: np.ndarray, weights: np.ndarray, noise: float) -> bool:
    """Join the most correlated ordered features in a forest, and say whether the graph gained an edge.

    `noise` is the log loss as a share of the classes' entropy. Where the classes overlap, the hidden variable does as
    well alone. With more than two classes, the edges would take cells that serve better as its states.
    """
    structure = graph.structure
    ordered = np.flatnonzero(np.isfinite(basis.scale).any(1))
    if noise >= SHARP or len(structure.states[graph.target]) > 2 or len(ordered) < 2:
        return False
    scores = np.where(data[:, ordered] < 0, np.nan, basis.scale[ordered, data[:, ordered]])
    strength = np.abs(_correlations(scores, data[:, structure.index(graph.target)], weights))
    pairs = sorted(spanning_forest(strength, 0, np.arange(len(ordered))), key=lambda pair: -strength[pair])
    for pair in pairs[:MOST_LINKS]:
        term = frozenset(structure.variables[ordered[member]] for member in pair)
        if strength[pair] > LEAST_CORRELATION and not graph.holds(term):
            graph.add(term, MOST_CELLS // FEW_STATES)
    return graph.structure is not structure


def _correlations(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of `scores[rows, features]` within the classes. A NaN counts as its class's mean."""
    members = np.eye(labels.max() + 1)[labels].T * weights
    means = members @ np.nan_to_num(scores) / (members @ np.isfinite(scores) + 1e-30)
    residuals = np.nan_to_num(scores - means[labels])
    covariance = (residuals.T * weights) @ residuals
    spread = np.sqrt(np.diag(covariance)) + 1e-6
    return covariance / np.outer(spread, spread)


@jax.jit
def softened(states: States, start: Mixture) -> Mixture:
    """The mixture with each component's ordered features drawn toward their overall distribution."""
    overall = dot(start.chances, start.shares)[:, None]
    wide = start.chances**SOFTENING * overall ** (1 - SOFTENING)
    ordered = states.totals(jnp.asarray(states.on_scale, wide.dtype))[states.variable] > 0
    return start._replace(chances=jnp.where(ordered[:, None], states.normalised(wide), start.chances))


@jax.jit
def smoothed_rows(states: States, values: Array, totals: Array) -> Array:
    """Complete `values[variables, rows]`, with their ordered features moved as in a kernel density estimate.

    In normal scores, a row's distance from its class's mean is blended with noise that has that class's covariance.
    So means and correlations stay as they are. `totals` is the training weight of each class.
    """
    rows = values.shape[1]
    numbers = states.numbers(values)
    on_scale = take(jnp.asarray(states.on_scale), numbers)

    counts = jnp.where(states.on_scale, states.sums(values, jnp.ones(rows, totals.dtype)) + 0.5, 0)
    shares = counts / (states.totals(counts)[states.variable] + 1e-30)
    # The shares of each ordered feature sum to 1, so in their running total each feature fills a stretch of length 1.
    ends = jnp.cumsum(shares)
    offsets = (ends - shares)[states.first][:, None]
    scores = jnp.where(on_scale, ndtri(jnp.clip(take(ends - shares / 2, numbers) - offsets, 1e-5, 1 - 1e-5)), 0)

    labels = values[states.label].astype(jnp.int32)
    members = jax.nn.one_hot(labels, len(totals), dtype=totals.dtype)
    means = (dot(scores, members) / (dot(on_scale.astype(totals.dtype), members) + 1e-30))[:, labels]
    residuals = jnp.where(on_scale, scores - means, 0)
    first, second, third, fourth = (residuals[:, others] for others in _classmates(labels, members.sum(0), 4))
    noise = (first - second + third - fourth) / 2
    blend = jnp.minimum(1, (NORMAL_ROWS / totals.sum()) ** 0.25)
    moved = means + jnp.sqrt(1 - blend**2) * residuals + blend * noise

    drawn = jnp.searchsorted(ends, offsets + jnp.clip(ndtr(moved), 1e-4, 1 - 1e-4))
    usable = on_scale & (take(states.variable, drawn) == take(states.variable, numbers))
    return jnp.where(usable, (drawn - states.first[:, None]).astype(values.dtype), values)


def _classmates(labels: Array, sizes: Array, draws: int) -> Array:
    """`[draws, rows]`: for each row, random rows of its class. `sizes` counts the rows of each class."""
    chances = random.uniform(jnp.ones(2, jnp.uint32), 2, (draws, len(labels)), sizes.dtype)
    starts = (jnp.cumsum(sizes) - sizes).astype(jnp.int32)
    places = starts[labels][None] + (chances * sizes[labels][None]).astype(jnp.int32)
    return take(jnp.argsort(labels), places)
