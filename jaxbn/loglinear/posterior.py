"""Fitting the weights and their prior by turns, as one pure function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbn.loglinear import regression, shrinkage
from jaxbn.loglinear.columns import Columns, Gaps, gap_variance
from jaxbn.loglinear.mixture import States
from jaxbn.loglinear.regression import RegressionRows, chances_of
from jaxbn.loglinear.shrinkage import Prior

MOST_TURNS = 24
NEWTON_STEPS = 4
"""The most in one turn."""
ROUGH = 0.02
CLOSE = 2e-4
"""Newton steps stop at a gain of this share of the loss: while the prior still moves, and at the end."""
STEADY = 1e-3
"""The prior is settled when an update changes the loss by less than this share."""
LEAST_LOSS = 25
"""Added to the summed loss wherever a gain is compared with it, since that of separable classes tends to zero."""


class WeightsFit(NamedTuple):
    weights: Array
    """`[columns, classes]`, with one column for two classes."""
    effects: Array
    """`[factors, columns]`: those of the prior."""
    roots: Array
    """`[classes, columns, columns]`: for each class, L with L'L the covariance of its weights."""
    damping: Array
    """`[rows, 1]`: the factor on each row's scores that allows for its gaps."""
    losses: Array
    """`[MOST_TURNS]`: the training log loss after each turn, then NaN."""
    converged: Array
    worth: Array
    """`[columns]`: see `shrinkage.worth`."""
    sharpness: Array
    """The factor on the weights that predicts best: see `regression.sharpness`."""
    left_out: Array
    """`[rows, classes]`: each row's sharpened scores, had it been left out."""
    slopes: Array
    """`[rows, classes]`: of the log likelihood in each row's scores, as are the `curvatures`."""
    curvatures: Array


def damping_for(variance: Array) -> Array:
    """The factor k for which the mean of sigmoid(s), over normal s of this variance, is about sigmoid(k E[s])."""
    return lax.rsqrt(1 + jnp.pi / 8 * variance)


def of_log_odds(variances: Array, chances: Array) -> Array:
    """`[rows, 1]`: the variance of the log-odds between a row's likely classes, from those of its scores."""
    if chances.shape[1] == 1:
        return variances
    doubt = chances * (1 - chances) + 1e-12
    return 2 * (doubt * variances).sum(1, keepdims=True) / doubt.sum(1, keepdims=True)


class _Turn(NamedTuple):
    number: Array
    settling: Array
    """Whether the prior is still being updated."""
    weights: Array
    effects: Array
    roots: Array
    damping: Array
    losses: Array
    converged: Array
    worth: Array


@jax.jit
def fit_weights(
    features: Array,
    classes: Array,
    prior: Prior,
    gaps: tuple[Columns, States, Gaps] | None,
    weights: Array,
    effects: Array,
    updates: Array,
    finish: Array,
) -> WeightsFit:
    """From these `weights` and `effects`. The prior is updated until the loss is steady, at most `updates` times.

    With `finish`, the weights are then fitted closely under that last prior.
    """
    plain = RegressionRows(features, classes, jnp.ones_like(classes[:, :1]))
    leverage = regression.leverages(plain, prior.variances(effects))

    def turn(state: _Turn) -> _Turn:
        variance = prior.variances(state.effects)
        rows = plain
        if gaps is not None:
            spread = of_log_odds(gap_variance(*gaps, state.weights), chances_of(rows.scores(state.weights)))
            rows = rows._replace(damping=damping_for(spread))
        roots = regression.inverse_roots(rows, state.weights, variance, leverage)
        tolerance = jnp.where(state.settling, ROUGH, CLOSE)
        weights, loss, close = _descend(rows, state.weights, variance, roots, prior.signs, tolerance)
        effects = lax.cond(
            state.settling, lambda: shrinkage.update(prior, state.effects, weights, roots), lambda: state.effects
        )
        number = state.number
        losses = state.losses.at[state.number].set(loss / classes.sum())
        steady = (number > 0) & (jnp.abs(losses[number] - losses[number - 1]) < STEADY * losses[number])
        settling = state.settling & ~steady & (number + 1 < updates)
        converged = jnp.where(finish, close & ~state.settling, ~settling)
        worth = shrinkage.worth(variance, weights, roots)
        return _Turn(number + 1, settling, weights, effects, roots, rows.damping, losses, converged, worth)

    if prior.signs is not None:
        weights = regression.within_signs(weights, jnp.asarray(prior.signs))
    roots = jnp.zeros((weights.shape[1], len(weights), len(weights)), weights.dtype)
    losses = jnp.full(MOST_TURNS, jnp.nan, weights.dtype)
    start = _Turn(
        jnp.int32(0), updates > 0, weights, effects, roots, plain.damping, losses, jnp.array(False), weights[:, 0]
    )
    last = lax.while_loop(lambda state: (state.number < MOST_TURNS) & ~state.converged, turn, start)

    rows = plain._replace(damping=last.damping)
    chances = chances_of(rows.scores(last.weights))
    sharpness, left_out = lax.cond(
        finish,
        lambda: regression.sharpness(rows, last.weights, last.roots),
        lambda: (jnp.ones((), weights.dtype), jnp.zeros_like(chances)),
    )
    return WeightsFit(*last[2:], sharpness, left_out, rows.residuals(chances) * rows.damping, rows.curvatures(chances))


def _descend(
    rows: RegressionRows, weights: Array, variance: Array, roots: Array, signs: Any, tolerance: Array
) -> tuple[Array, Array, Array]:
    """Newton steps: the weights, their summed log loss, and whether the last step gained under `tolerance` of it."""

    def gaining(loss: Array, fall: Array) -> Array:
        return ~(fall < tolerance * (loss + LEAST_LOSS))

    def unfinished(step: tuple[Array, Array, Array, Array]) -> Array:
        return (step[0] < NEWTON_STEPS) & gaining(*step[2:])

    def descend(step: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        return step[0] + 1, *regression.newton_step(rows, step[1], variance, roots, signs)

    zero = jnp.zeros((), weights.dtype)
    _, weights, loss, fall = lax.while_loop(unfinished, descend, (jnp.int32(0), weights, zero, zero + jnp.inf))
    return weights, loss, ~gaining(loss, fall)
