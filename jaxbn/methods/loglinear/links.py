"""Adds edges between numeric features that nearly repeat one another, and makes rows to fit those edges on.

The hidden variable captures what many features share. It is too coarse to say that one measurement nearly gives
another, and that decides a sharp prediction when one of them is absent. So such pairs get an edge of their own, called
a link. Its table has more entries than a small training table has rows, so it is fitted to smoothed rows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float, Int

from jaxbn.core.learning.graphs import spanning_forest
from jaxbn.core.model.shapes import Data
from jaxbn.core.numerics import random
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import take
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.basis import Basis
from jaxbn.methods.loglinear.graph import Graph
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.shapes import RowWeights, Values


def add_links(graph: Graph, basis: Basis, data: Data, weights: RowWeights, noise: float) -> bool:
    """Joins the most correlated ordered features in a forest, and says whether the graph gained an edge.

    `noise` is the log loss as a share of the classes' entropy. Where the classes overlap, the hidden variable does as
    well alone. With more than two classes a link takes many cells, which serve better as hidden states
    if there are rows enough for many of them.
    """
    structure = graph.structure
    ordered = np.flatnonzero(np.isfinite(basis.scale).any(1))
    has_many_rows = weights.sum() >= settings.current.many_hidden_states * settings.current.rows_per_hidden_state
    needs_its_cells = len(structure.states[graph.target]) > 2 and has_many_rows
    if noise >= settings.current.sharp_noise or needs_its_cells or len(ordered) < 2:
        return False
    z = np.where(data[:, ordered] < 0, np.nan, basis.scale[ordered, data[:, ordered]])
    strength = np.abs(_correlations(z, data[:, structure.index(graph.target)], weights))
    pairs = sorted(spanning_forest(strength, 0, np.arange(len(ordered))), key=lambda pair: -strength[pair])
    for pair in pairs[: settings.current.most_links]:
        term = frozenset(structure.variables[ordered[member]] for member in pair)
        if strength[pair] > settings.current.least_link_correlation and not graph.holds(term):
            graph.add(term, cells_allowed=settings.current.most_network_cells // settings.current.few_hidden_states)
    return graph.structure is not structure


def _correlations(
    z: Float[np.ndarray, "rows features"], labels: Int[np.ndarray, "rows"], weights: RowWeights
) -> Float[np.ndarray, "features features"]:
    """The features' correlations within the classes. A NaN counts as its class's mean."""
    class_weights = np.eye(labels.max() + 1)[labels].T * weights
    means = class_weights @ np.nan_to_num(z) / (class_weights @ np.isfinite(z) + 1e-30)
    residuals = np.nan_to_num(z - means[labels])
    covariance = (residuals.T * weights) @ residuals
    sd = np.sqrt(np.diag(covariance)) + 1e-6
    return covariance / np.outer(sd, sd)


@light_jit
def smoothed_rows(states: NumberedStates, values: Values, class_totals: Float[Array, "classes"]) -> Values:
    """Complete rows, with their ordered features moved as in a kernel density estimate.

    In normal scores, each row gains noise with a share of its class's covariance. So correlations stay as they are,
    and the classes widen, the more so the fewer the rows. `class_totals` is each class's training weight.
    """
    dtype = class_totals.dtype
    numbers = states.numbers(values)
    on_scale = take(jnp.asarray(states.on_scale), numbers)

    # Turn states into normal scores. The shares of each ordered feature sum to 1, so in their running total each
    # feature fills a stretch of length 1, which begins at its offset.
    counts = jnp.where(states.on_scale, states.sum_by_state(values, jnp.ones(values.shape[1], dtype)) + 0.5, 0)
    shares = counts / (states.totals(counts) + 1e-30)
    ends = jnp.cumsum(shares)
    offsets = (ends - shares)[states.first][:, None]
    quantiles = take(ends - shares / 2, numbers) - offsets
    z = jnp.where(on_scale, ndtri(jnp.clip(quantiles, 1e-5, 1 - 1e-5)), 0)

    # The noise is half the alternating sum of four residuals from the row's class. That has the class's covariance,
    # and is nearly normal.
    labels = values[states.target].astype(jnp.int32)
    in_class = jax.nn.one_hot(labels, len(class_totals), dtype=dtype)
    means = (dot(z, in_class) / (dot(on_scale.astype(dtype), in_class) + 1e-30))[:, labels]
    residuals = jnp.where(on_scale, z - means, 0)
    classmates = _classmates(labels, in_class.sum(0), draws=4)
    first, second, third, fourth = (residuals[:, others] for others in classmates)
    noise = (first - second + third - fourth) / 2
    bandwidth = jnp.minimum(1, settings.current.fully_smoothed_rows / class_totals.sum()) ** 0.5
    moved = z + bandwidth * noise

    # Turn the scores back into states. A value stays as it was if rounding carries it into another feature's stretch.
    drawn = jnp.searchsorted(ends, offsets + jnp.clip(ndtr(moved), 1e-4, 1 - 1e-4))
    usable = on_scale & (take(states.variable, drawn) == take(states.variable, numbers))
    return jnp.where(usable, (drawn - states.first[:, None]).astype(values.dtype), values)


def _classmates(labels: Int[Array, "rows"], sizes: Float[Array, "classes"], draws: int) -> Int[Array, "draws rows"]:
    """For each row, random rows of its class. `sizes` counts the rows of each class."""
    uniforms = random.uniform(settings.fixed_key(), 2, (draws, len(labels)), sizes.dtype)
    class_starts = (jnp.cumsum(sizes) - sizes).astype(jnp.int32)
    positions = class_starts[labels][None] + (uniforms * sizes[labels][None]).astype(jnp.int32)
    return take(jnp.argsort(labels), positions)
