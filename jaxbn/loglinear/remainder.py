"""What the default model leaves out, estimated from its residuals and carried as a variance in the log-odds.

It has three parts. The terms leave out a smooth function of all features, a Gaussian process with a radial kernel.
A bin leaves out the change of its feature's effect within it. And for a row with gaps, the features' distribution
is not exactly right.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.loglinear import regression, shrinkage
from jaxbn.loglinear.columns import Columns
from jaxbn.loglinear.features import Checks
from jaxbn.loglinear.mixture import States
from jaxbn.loglinear.posterior import WeightsFit
from jaxbn.loglinear.regression import RegressionRows, all_classes, chances_of
from jaxbn.loglinear.shrinkage import Prior
from jaxbn.numerics import random
from jaxbn.numerics.linear import dot
from jaxbn.numerics.selection import take

WAVES = 112
"""The kernel is represented by so many random cosines (Rahimi and Recht 2007)."""
NOISES = 16
"""So many columns of white noise show what the residuals give where nothing is left out."""
REACH = 2.0
"""The kernel's inverse squared length scale, in the standard units of the features that matter."""
TYPICAL = 0.1
CATEGORICAL = 10.0
"""The process's variance has an exponential prior with the mean TYPICAL + CATEGORICAL c².

c is the chance that two rows differ in an unordered feature, averaged by relevance. Nothing keeps the interactions of
such features smooth, so there is far more room for them, and a few hundred rows cannot rule them out.
"""
CONFIDENT = 0.025
"""A class whose probability is below this is as good as ruled out."""


class Remainder(NamedTuple):
    by_state: tuple[np.ndarray, ...]
    """For each variable, the variance that each of its states adds."""
    relevance: np.ndarray
    """`[variables]`: each feature's share in the spread of the scores."""
    one_known: float
    """The variance that a row with one known value has from the features' distribution."""
    half_known: float
    """The same for a row that knows half of what matters."""
    surprises: np.ndarray
    """`[classes]`: how much more often than predicted each class may occur where it is as good as ruled out."""

    def variances(self, data: np.ndarray) -> np.ndarray:
        """`[rows]`, in float32."""
        total = np.zeros(len(data))
        for values, own in zip(data.T, self.by_state, strict=False):
            total += np.append(own, 0)[values]
        known = (data[:, : len(self.relevance)] >= 0) @ self.relevance
        unknown = np.maximum(1 - known, 0)
        return (total + (known > 0) * unknown * (self.one_known + 4 * known * self.half_known)).astype(np.float32)


class Estimates(NamedTuple):
    """The parts of a `Remainder`, and the weights' posterior when the prior's scales are uncertain."""

    process: Array
    """`[states]`, as is `within_bins`."""
    within_bins: Array
    relevance: Array
    one_known: Array
    half_known: Array
    surprises: Array
    variance: Array
    """`[columns, 1]`: see `shrinkage.averaged_variances`."""
    roots: Array
    """Under that variance, from all rows."""


@jax.jit
def estimated(
    states: States, columns: Columns, prior: Prior, values: Array, rows: RegressionRows, fit: WeightsFit, checks: Checks
) -> Estimates:
    """`values[variables, rows]` are the training rows."""
    shares = states.sums(values, rows.weights)[:, 0] / rows.weights.sum()
    effects = all_classes(columns.main_effects(fit.sharpness * fit.weights, len(states.variable)))
    spreads = jnp.sqrt(states.totals(shares * (effects**2).sum(1)))
    relevance = spreads / (spreads.sum() + 1e-30)
    angles = _angles(states, relevance)
    variance = shrinkage.averaged_variances(prior, fit.effects, fit.weights, fit.roots)
    waves = _waves(states, angles, values, rows.weights)
    roots, evidence = _score_test(rows, fit, prior.variances(fit.effects), variance, waves)
    process = _process(states, shares, take(relevance, states.variable), evidence)
    misfits = _misfits(states, checks, relevance, angles)
    surprises = _surprises(rows.classes, fit.left_out)
    return Estimates(process, _within_bins(states, effects), relevance, *misfits, surprises, variance, roots)


def _angles(states: States, relevance: Array) -> Array:
    """`[states, WAVES]`: summed over a row's states, the angles of its cosines."""
    raw_key = jnp.ones(2, jnp.uint32)
    slopes = take(random.normal(raw_key, 0, (len(states.first), WAVES), relevance.dtype), states.variable)
    levels = random.normal(raw_key, 1, slopes.shape, relevance.dtype)
    angles = jnp.where(states.on_scale[:, None], states.scale[:, None] * slopes, levels)
    return angles * jnp.sqrt(REACH * take(relevance, states.variable))[:, None]


def _waves(states: States, angles: Array, values: Array, weights: Array) -> Array:
    """`[rows, WAVES]`. Complete rows and the others are centred apart, so that having a gap is not itself a wave."""
    phases = jnp.linspace(0, 2 * np.pi, WAVES, dtype=angles.dtype)[None]
    waves = 2**0.5 * jnp.cos(states.added(values, angles) + phases)
    complete = (values >= 0).all(0)
    groups = jnp.stack([complete, ~complete], 1).astype(waves.dtype)
    means = dot((groups * weights).T, waves) / ((groups * weights).sum(0)[:, None] + 1e-30)
    return waves - dot(groups, means)


def _score_test(
    rows: RegressionRows, fit: WeightsFit, fitted: Array, averaged: Array, waves: Array
) -> tuple[Array, Array]:
    """Exact roots under the `averaged` prior variances, and the evidence about the process.

    That evidence is a moment estimate of its variance, the estimate's standard error, and the share of the process
    that the model's own columns, under the `fitted` prior variances, cannot absorb.
    """
    noise = random.normal(jnp.ones(2, jnp.uint32), 2, (len(waves), NOISES), waves.dtype)
    both = jnp.concatenate([rows.features, waves, noise], 1)
    width = len(fitted)
    chances = chances_of(rows.scores(fit.weights))

    def of_class(own: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        curvature, residuals, weights = own
        scaled = both * jnp.sqrt(curvature)[:, None]
        gram = dot(scaled.T, scaled)
        pulls = dot(residuals, both)
        root = regression.inverse_root(gram[:width, :width], fitted)
        absorbed = dot(root, gram[:width, width:])
        left = gram[width:, width:] - dot(absorbed.T, absorbed)
        slopes = (pulls[width:] - dot(dot(root, pulls[:width] - weights / fitted[:, 0]), absorbed))[:WAVES]
        # Choosing terms and scales leaves the residuals smaller than the curvature expects.
        noise_left = jnp.trace(left[WAVES:, WAVES:]) / (jnp.trace(gram[-NOISES:, -NOISES:]) + 1e-30)
        smaller = jnp.minimum((residuals**2).sum() / (noise_left * curvature.sum() + 1e-30), 1)
        left = left[:WAVES, :WAVES]
        squares = (left**2).sum()
        trace = jnp.trace(left)
        signal = (squares - (jnp.diag(left) ** 2).sum()) / (WAVES - 1)
        sums = jnp.stack([(slopes**2).sum() - smaller * trace, signal, 2 * squares, trace / WAVES, curvature.sum()])
        return regression.inverse_root(gram[:width, :width], averaged), sums

    each = rows.curvatures(chances).T, (rows.residuals(chances) * rows.damping).T, fit.weights.T
    roots, sums = lax.map(of_class, each)
    excess, signal, spread, left, whole = sums.sum(0) + 1e-12
    return roots, jnp.stack([excess / signal, jnp.sqrt(spread) / signal, jnp.clip(left / whole, 0, 1)])


def _process(states: States, shares: Array, relevance: Array, evidence: Array) -> Array:
    """`[states]`: the process's most probable variance, shared out so that it grows away from the bulk."""
    estimate, error, left = evidence
    categorical = dot(relevance, shares * (1 - shares) * ~states.on_scale)
    # The mode of the log variance solves 1 / a = 1 / mean + (a - estimate) / error², written here without cancelling.
    z = estimate / error - error / (TYPICAL + CATEGORICAL * categorical**2)
    variance = error * jnp.where(z > 0, (z + jnp.hypot(z, 2)) / 2, 2 / (jnp.hypot(z, 2) - z))
    # A category's squared distance is that of its standardised indicator, up to three standard deviations.
    distance = jnp.where(states.on_scale, states.scale**2, jnp.minimum(1 / (shares + 1e-9) - 1, 9))
    distance /= take(jnp.maximum(states.totals(shares * distance), 1), states.variable)
    return left * variance * relevance * (1 + distance) / 2


def _within_bins(states: States, effects: Array) -> Array:
    """`[states]`: the variance of a uniform spread over the mean of the effect's two steps beside each bin."""
    neighbours = states.on_scale[1:] & states.on_scale[:-1] & (jnp.diff(states.variable) == 0)
    steps = jnp.pad(jnp.diff(effects, axis=0) * neighbours[:, None], ((1, 1), (0, 0)))
    between_two_classes = (((steps[1:] + steps[:-1]) / 2) ** 2).sum(1) * 2 / (effects.shape[1] - 1)
    return between_two_classes / 12


def _misfits(states: States, checks: Checks, relevance: Array, angles: Array) -> tuple[Array, Array]:
    """`Remainder.one_known` and `half_known`.

    Where a prediction misses, rows that are alike in what they know have residuals of one sign.
    """

    def of_batch(batch: tuple[Array, Array, Array]) -> Array:
        values, targets, predictions = batch
        known = dot(relevance, (values[:, 0] >= 0).astype(relevance.dtype))
        places = states.added(values, angles) / jnp.sqrt(WAVES * (known + 1e-6))
        products = dot(places, places.T)
        kernel = jnp.exp(products - (jnp.diag(products)[:, None] + jnp.diag(products)[None]) / 2)
        kernel *= 1 - jnp.eye(len(places), dtype=places.dtype)
        residuals = targets - predictions
        curvatures = predictions * (1 - predictions)
        shape = 4 * known * (1 - known)
        excess = shape * (dot(residuals, kernel) * residuals).sum()
        return jnp.stack([excess, shape**2 * (dot(curvatures, kernel**2) * curvatures).sum()])

    excess, signal = lax.map(of_batch, (checks.values, checks.targets, checks.predictions)).sum(0)
    middle = (checks.state_targets + checks.state_predictions) / 2
    curvatures = middle * (1 - middle) + 1e-9
    one_known = ((checks.state_targets - checks.state_predictions) ** 2 / curvatures).sum() / curvatures.sum()
    return one_known, jnp.maximum(excess, 0) / (signal + 1e-6)


def _surprises(classes: Array, left_out: Array) -> Array:
    """`[classes]`: from the left-out scores, with half a case added as in Jeffreys's prior."""
    chances = jax.nn.softmax(all_classes(left_out), 1)
    rows = classes.sum(1, keepdims=True) * (chances < CONFIDENT)
    excess = (jnp.where(classes > 0, rows, 0) - chances * rows).sum(0)
    return (jnp.maximum(excess, 0) + 0.5) / (rows.sum(0) + 1)
