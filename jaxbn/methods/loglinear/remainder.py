"""Estimates from the residuals what the default model leaves out, and carries that as a variance in the log-odds.

This remainder has three parts.

1. The terms leave out a smooth function of all features, a Gaussian process with a radial kernel.
2. A bin leaves out the change of its feature's effect within it.
3. For a row with gaps, the features' distribution is not exactly right.

These are `a d(x)`, `Δ` and `m(x)` in docs/model.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.core.model.shapes import ByRowAndClass
from jaxbn.core.numerics import random
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.selection import take
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import regression, settings
from jaxbn.methods.loglinear.columns import RegressionColumns
from jaxbn.methods.loglinear.features import Checks
from jaxbn.methods.loglinear.matrix import Block
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.posterior import WeightsFit
from jaxbn.methods.loglinear.regression import RegressionRows, probs_of
from jaxbn.methods.loglinear.shapes import Roots, Scalar, Values, Variances, Weights, all_classes

ByPaddedState = Float[Array, "states"]
Relevance = Float[Array, "variables"]
Angles = Float[Array, "states waves"]
Waves = Callable[[Int[Array, "rows variables"]], Float[Array, "rows waves"]]


class Estimates(NamedTuple):
    """The parts of a `Remainder` for complete rows, and the weights' posterior covariance."""

    process: ByPaddedState
    within_bins: ByPaddedState
    relevance: Relevance
    surprises: Float[Array, "classes"]
    roots: Roots
    """The exact roots, from all rows."""


@light_jit
def estimated(
    states: NumberedStates, columns: RegressionColumns, values: Values, rows: RegressionRows, fit: WeightsFit
) -> Estimates:
    """All the estimates, for a fit to the training rows `values`."""
    sweep = rows.matrix.sweep
    state_cases = sweep.sum(
        lambda data, cases: states.sum_by_state(data.T, cases), values.T, rows.cases, width=len(states.variable)
    )
    shares = state_cases[:, 0] / rows.cases.sum()
    main_effects = all_classes(columns.main_effects(fit.sharpened, len(states.variable)))
    effect_sds = jnp.sqrt(states.sum_by_variable(shares * (main_effects**2).sum(1)))
    relevance = effect_sds / (effect_sds.sum() + 1e-30)

    angles = _angles(states, relevance)
    waves = _waves(states, angles, values, rows.cases, sweep)
    roots, evidence = _score_test(rows, values, fit.mode.weights, fit.variances[:, None], waves)
    return Estimates(
        process=_process(states, shares, take(relevance, states.variable), evidence),
        within_bins=_within_bins(states, main_effects),
        relevance=relevance,
        surprises=_surprises(rows.counts, fit.left_out),
        roots=roots,
    )


@light_jit
def gap_errors(states: NumberedStates, checks: Checks, relevance: Relevance) -> tuple[Scalar, Scalar, Scalar]:
    """`Remainder.one_known`, `Remainder.half_known` and `Remainder.overconfidence`."""
    half_known = _half_known(states, checks, relevance, _angles(states, relevance))
    return _one_known(checks), half_known, _overconfidence(checks)


def _angles(states: NumberedStates, relevance: Relevance) -> Angles:
    """Each state's part in the angles of a row's random cosines.

    An ordered feature has a normal slope along its scale, and any other state a normal level of its own.
    """
    raw_key = settings.fixed_key()
    slopes = take(
        random.normal(raw_key, 0, (len(states.first), settings.current.waves), relevance.dtype), states.variable
    )
    levels = random.normal(raw_key, 1, slopes.shape, relevance.dtype)
    angles = jnp.where(states.on_scale[:, None], states.scale[:, None] * slopes, levels)
    return angles * jnp.sqrt(settings.current.kernel_precision * take(relevance, states.variable))[:, None]


def _waves(
    states: NumberedStates, angles: Angles, values: Values, cases: Float[Array, "rows 1"], sweep: Sweep
) -> Waves:
    """A function that gives rows' random cosines. The mean product of two rows' cosines approximates their kernel.

    Complete rows and the others are centred apart, so that having a gap is not itself a wave.
    """
    phases = jnp.linspace(0, 2 * np.pi, settings.current.waves, dtype=angles.dtype)[None]

    def cosines(data: Int[Array, "rows variables"]) -> Float[Array, "rows waves"]:
        return 2**0.5 * jnp.cos(states.sum_by_row(data.T, angles) + phases)

    def groups(data: Int[Array, "rows variables"]) -> Float[Array, "rows 2"]:
        complete = (data >= 0).all(1)
        return jnp.stack([complete, ~complete], 1).astype(angles.dtype)

    def group_sums(data: Int[Array, "rows variables"], cases: Float[Array, "rows 1"]) -> tuple[Array, Array]:
        group_cases = groups(data) * cases
        return dot(group_cases.T, cosines(data)), group_cases.sum(0)

    sums, totals = sweep.sum(group_sums, values.T, cases, width=settings.current.waves)
    means = sums / (totals[:, None] + 1e-30)
    return lambda data: cosines(data) - dot(groups(data), means)


def _score_test(
    rows: RegressionRows, values: Values, weights: Weights, fitted: Variances, waves: Waves
) -> tuple[Roots, Float[Array, "3"]]:
    """Exact roots under the `fitted` prior variances, and the evidence about the process. They share a Gram matrix.

    The evidence is three numbers: a moment estimate of the process's variance, the estimate's standard error, and the
    share of the process that the model's own columns cannot absorb.

    Let u be the log likelihood's slope in the waves' weights, and S its curvature, both with the model's columns taken
    out. If the process has the variance a, then |u|² has the mean tr S + a tr S² / waves. If a is 0, it has the
    variance 2 tr S².
    """
    width = len(fitted)
    n = settings.current.waves
    probs = probs_of(rows.scores(weights))
    streams = 2 + jnp.arange(len(probs), dtype=jnp.uint32)  # The angles have taken the first two.

    def of_block(block: Block, data: Array, streams: Array, curvature: Array, residuals: Array) -> tuple[Array, Array]:
        noise = random.normal(settings.fixed_key(), streams[:, None], (1, settings.current.noise_columns), block.dtype)
        widened = jnp.concatenate([block, waves(data), noise], 1)
        return regression.gram(widened, curvature), dot(residuals, widened)

    def of_class(arrays: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        curvature, residuals, weights = arrays
        gram, slopes = rows.matrix.sum(of_block, values.T, streams, curvature, residuals)

        # Take the model's columns out of the added ones, by a Schur complement.
        root = regression.inverse_root(gram[:width, :width], fitted)
        absorbed = dot(root, gram[:width, width:])
        schur = gram[width:, width:] - dot(absorbed.T, absorbed)
        model_slopes = dot(root, slopes[:width] - weights / fitted[:, 0])
        u = (slopes[width:] - dot(model_slopes, absorbed))[:n]

        # Choosing terms and scales leaves the residuals smaller than the curvature expects.
        noise_kept = jnp.trace(schur[n:, n:]) / (jnp.trace(gram[width + n :, width + n :]) + 1e-30)
        dispersion = jnp.minimum((residuals**2).sum() / (noise_kept * curvature.sum() + 1e-30), 1)

        s = schur[:n, :n]
        trace_of_square = (s**2).sum()
        trace = jnp.trace(s)
        # Pairs of different waves estimate the kernel's square without bias, so the diagonal is left out.
        signal = (trace_of_square - (jnp.diag(s) ** 2).sum()) / (n - 1)
        excess = (u**2).sum() - dispersion * trace
        sums = jnp.stack([excess, signal, 2 * trace_of_square, trace / n, curvature.sum()])
        return root, sums

    by_class = rows.curvatures(probs).T, (rows.residuals(probs) * rows.damping).T, weights.T
    roots, sums = lax.map(of_class, by_class)
    excess, signal, null_variance, unabsorbed, total = sums.sum(0) + 1e-12
    return roots, jnp.stack([excess / signal, jnp.sqrt(null_variance) / signal, jnp.clip(unabsorbed / total, 0, 1)])


def _process(
    states: NumberedStates, shares: ByPaddedState, relevance: ByPaddedState, evidence: Float[Array, "3"]
) -> ByPaddedState:
    """The process's most probable variance, shared out among the states so that it grows away from the bulk."""
    estimate, error, unabsorbed = evidence
    categorical = dot(relevance, shares * (1 - shares) * ~states.on_scale)
    prior_mean = settings.current.process_prior_mean + settings.current.process_categorical_mean * categorical**2
    # The mode of the log variance solves 1 / a = 1 / mean + (a - estimate) / error², written here without cancelling.
    z = estimate / error - error / prior_mean
    variance = error * jnp.where(z > 0, (z + jnp.hypot(z, 2)) / 2, 2 / (jnp.hypot(z, 2) - z))
    # A category's squared distance is that of its standardised indicator, up to three standard deviations.
    distance = jnp.where(states.on_scale, states.scale**2, jnp.minimum(1 / (shares + 1e-9) - 1, 9))
    distance /= take(jnp.maximum(states.sum_by_variable(shares * distance), 1), states.variable)
    return unabsorbed * variance * relevance * (1 + distance) / 2


def _within_bins(states: NumberedStates, main_effects: Float[Array, "states classes"]) -> ByPaddedState:
    """The variance Δ² / 12 of a uniform of width Δ, where Δ is the mean of the effect's two steps beside a bin."""
    neighbours = states.on_scale[1:] & states.on_scale[:-1] & (jnp.diff(states.variable) == 0)
    steps = jnp.pad(jnp.diff(main_effects, axis=0) * neighbours[:, None], ((1, 1), (0, 0)))
    mean_step = (steps[1:] + steps[:-1]) / 2
    # Effects sum to zero over the classes, so this is the mean square of the difference between two of them.
    squared_in_log_odds = (mean_step**2).sum(1) * 2 / (main_effects.shape[1] - 1)
    return squared_in_log_odds / 12


def _one_known(checks: Checks) -> Scalar:
    """`Remainder.one_known`, as a mean squared error in the log-odds.

    An error e in a probability p is about e / c in the log-odds, with c = p (1 - p). The mean is weighted by c.
    """
    middle = (checks.state_targets + checks.state_predictions) / 2
    curvatures = middle * (1 - middle) + 1e-9
    return ((checks.state_targets - checks.state_predictions) ** 2 / curvatures).sum() / curvatures.sum()


def _half_known(states: NumberedStates, checks: Checks, relevance: Relevance, angles: Angles) -> Scalar:
    """`Remainder.half_known`, by regressing the products of pairs of residuals on a kernel.

    Where a prediction misses, rows that are alike in what they know have residuals of one sign.
    """

    def of_batch(batch: tuple[Array, Array, Array]) -> Float[Array, "2"]:
        values, targets, predictions = batch
        known = dot(relevance, (values[:, 0] >= 0).astype(relevance.dtype))
        # The kernel is exp(-|x - x'|² / 2) in the known features, and no row is paired with itself.
        points = states.sum_by_row(values, angles) / jnp.sqrt(settings.current.waves * (known + 1e-6))
        products = dot(points, points.T)
        kernel = jnp.exp(products - (jnp.diag(products)[:, None] + jnp.diag(products)[None]) / 2)
        kernel *= 1 - jnp.eye(len(points), dtype=points.dtype)
        residuals = targets - predictions
        curvatures = predictions * (1 - predictions)
        profile = 4 * known * (1 - known)  # This is the multiple of `half_known` that these rows have.
        excess = profile * (dot(residuals, kernel) * residuals).sum()
        signal = profile**2 * (dot(curvatures, kernel**2) * curvatures).sum()
        return jnp.stack([excess, signal])

    excess, signal = lax.map(of_batch, (checks.values, checks.targets, checks.predictions)).sum(0)
    return jnp.maximum(excess, 0) / (signal + 1e-6)


def _overconfidence(checks: Checks) -> Scalar:
    """`Remainder.overconfidence`, which is how far the calibration slope of the masked rows is below 1."""
    logs = jnp.log(checks.predictions + 1e-30)

    def loss_derivative(slope: Scalar) -> Scalar:
        return ((jax.nn.softmax(slope * logs, 1) - checks.targets) * logs).sum()

    # The log loss is convex in the slope, so its derivative rises through zero once.
    slopes = jnp.linspace(0, 1, 33, dtype=logs.dtype)
    derivatives = lax.map(loss_derivative, slopes)
    return 1 - jnp.interp(0, derivatives, slopes)


def _surprises(counts: ByRowAndClass, left_out: ByRowAndClass) -> Float[Array, "classes"]:
    """`Remainder.surprises`, from the left-out scores, with half a case added as in Jeffreys's prior."""
    probs = jax.nn.softmax(all_classes(left_out), 1)
    ruled_out = counts.sum(1, keepdims=True) * (probs < settings.current.ruled_out)
    excess = (jnp.where(counts > 0, ruled_out, 0) - probs * ruled_out).sum(0)
    return (jnp.maximum(excess, 0) + 0.5) / (ruled_out.sum(0) + 1)
