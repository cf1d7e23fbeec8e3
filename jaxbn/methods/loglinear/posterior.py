"""Fits the weights and their prior by turns, as one pure function."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from jaxbn.core.model.shapes import ByRowAndClass
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.methods.loglinear import regression, settings, shrinkage
from jaxbn.methods.loglinear.matrix import Matrix
from jaxbn.methods.loglinear.regression import RegressionRows, probs_of
from jaxbn.methods.loglinear.shapes import Roots, Scalar, VarianceEffects, Weights, free_classes
from jaxbn.methods.loglinear.shrinkage import Prior


class Start(NamedTuple):
    """Where a fit begins. The arrays are on the host for a new fit, and on the device for a continued one."""

    weights: Float[Any, "columns classes"]
    effects: Float[Any, "groupings columns"]

    @classmethod
    def zeros(cls, prior: Prior, classes: int) -> "Start":
        """Weights of zero, and the prior at its base."""
        weights = np.zeros((len(prior.base), free_classes(classes)), np.float32)
        return cls(weights, effects=np.zeros(prior.group.shape, np.float32))


class Mode(NamedTuple):
    """The posterior mode of the weights, with all else that a turn of the fit updates."""

    weights: Weights
    effects: VarianceEffects
    roots: Roots
    damping: Float[Array, "rows 1"]
    """The factor on each row's scores that allows for its gaps."""
    losses: Float[Array, "turns"]
    """The training log loss after each turn, then NaN. In a `WeightsFit`, the last is that of the sharpened weights."""
    converged: Bool[Array, ""]
    worth: Float[Array, "columns"]
    """See `shrinkage.worth`."""

    def as_start(self) -> Start:
        """The start for a fit that goes on from here."""
        return Start(self.weights, self.effects)


class WeightsFit(NamedTuple):
    """The mode after the last turn, and what follows from it for the training rows."""

    mode: Mode
    sharpness: Scalar
    """The factor on the weights that predicts best: see `regression.sharpness`."""
    sharpened: Weights
    """The weights times that factor, with the intercept fitted again."""
    variances: Float[Array, "columns"]
    """The prior variance of each column's weights."""
    left_out: ByRowAndClass
    """Each row's sharpened scores, had it been left out."""
    slopes: ByRowAndClass
    """The log likelihood's derivative in each row's undamped scores."""
    curvatures: ByRowAndClass
    """The loss's second derivative in the same scores."""


class _Loop(NamedTuple):
    """What one turn hands to the next."""

    turns: Int[Array, ""]
    prior_moves: Bool[Array, ""]
    """Whether the prior is still being updated."""
    mode: Mode


@light_jit
def fit_weights(
    matrix: Matrix,
    counts: ByRowAndClass,
    prior: Prior,
    gap_variance: Partial | None,
    start: Start,
    updates: Int[Array, ""],
    finish: Bool[Array, ""],
) -> WeightsFit:
    """Takes a Newton step and updates the prior by turns, until the loss is steady or the prior has had its `updates`.

    The steps then go on until they gain little. With `finish` they go on longer, and the sharpness is estimated.
    If rows have gaps, `gap_variance(weights)` is the variance that the gaps give the rows' scores.
    """
    undamped = RegressionRows(matrix, counts, damping=jnp.ones_like(counts[:, :1]))
    leverage = regression.leverages(undamped, prior.variances(start.effects))
    signs = None if prior.signs is None else jnp.asarray(prior.signs)
    tolerance = jnp.where(finish, settings.current.final_tolerance, settings.current.rough_tolerance)

    def take_turn(loop: _Loop) -> _Loop:
        turn, prior_moves, old = loop
        variance = prior.variances(old.effects)
        rows = undamped
        if gap_variance is not None:
            damping = _damping(gap_variance(old.weights), probs_of(rows.scores(old.weights)))
            rows = rows._replace(damping=damping)

        # Fit the weights under the prior, and then the prior to the weights.
        roots = regression.inverse_roots(rows, old.weights, variance, leverage)
        weights, loss, gain = regression.newton_step(rows, old.weights, variance, roots, signs)
        update = partial(shrinkage.update, prior, old.effects, weights, roots)
        effects = lax.cond(prior_moves, update, lambda: old.effects)

        # Decide whether the prior goes on moving, and whether the fit is done.
        losses = old.losses.at[turn].set(loss / counts.sum())
        has_earlier_loss = turn > 0
        loss_change = jnp.abs(losses[turn] - losses[turn - 1])
        steady = has_earlier_loss & (loss_change < settings.current.prior_tolerance * losses[turn])
        still_moves = prior_moves & ~steady & (turn + 1 < updates)
        is_close = gain < tolerance * (loss + settings.current.loss_offset)  # A gain of NaN is not close.
        converged = is_close & ~jnp.where(finish, prior_moves, still_moves)
        worth = shrinkage.worth(variance, weights, roots)
        new = Mode(weights, effects, roots, damping=rows.damping, losses=losses, converged=converged, worth=worth)
        return _Loop(turn + 1, still_moves, new)

    def unfinished(loop: _Loop) -> Bool[Array, ""]:
        return (loop.turns < settings.current.most_turns) & ~loop.mode.converged

    weights = start.weights if signs is None else regression.within_signs(start.weights, signs)
    # The first turn overwrites the roots and the worth, so only their shapes matter here.
    first = Mode(
        weights=weights,
        effects=start.effects,
        roots=jnp.zeros((weights.shape[1], len(weights), len(weights)), weights.dtype),
        damping=undamped.damping,
        losses=jnp.full(settings.current.most_turns, jnp.nan, weights.dtype),
        converged=jnp.array(False),
        worth=weights[:, 0],
    )
    loop = _Loop(turns=jnp.int32(0), prior_moves=updates > 0, mode=first)
    loop = lax.while_loop(unfinished, take_turn, loop)
    mode = loop.mode

    rows = undamped._replace(damping=mode.damping)
    scores = rows.scores(mode.weights)
    probs = probs_of(scores)

    def finished() -> tuple[Scalar, ByRowAndClass, Weights]:
        sharpness, left_out = regression.sharpness(rows, mode.weights, mode.roots)
        shift = regression.intercept_shift(rows, sharpness * scores)
        return sharpness, left_out + shift * rows.damping, shift

    unchanged = jnp.ones((), weights.dtype), jnp.zeros_like(probs), jnp.zeros_like(probs[:1])
    sharpness, left_out, shift = lax.cond(finish, finished, lambda: unchanged)
    last_loss = rows.loss(sharpness * scores + shift * rows.damping) / counts.sum()
    return WeightsFit(
        mode=mode._replace(losses=mode.losses.at[loop.turns - 1].set(last_loss)),
        sharpness=sharpness,
        sharpened=(sharpness * mode.weights).at[:1].add(shift),
        variances=prior.variances(mode.effects)[:, 0],
        left_out=left_out,
        slopes=rows.residuals(probs) * rows.damping,
        curvatures=rows.curvatures(probs),
    )


def _damping(variance: ByRowAndClass, probs: ByRowAndClass) -> Float[Array, "rows 1"]:
    """The factor k for which the mean of sigmoid(s), over normal log-odds s, is about sigmoid(k E[s]).

    It is (1 + pi v / 8) ** -0.5, where v is the variance of s.
    """
    if probs.shape[1] > 1:
        # The log-odds are a difference of two scores, and those that matter are between the classes in doubt.
        doubt = probs * (1 - probs) + 1e-12
        variance = 2 * (doubt * variance).sum(1, keepdims=True) / doubt.sum(1, keepdims=True)
    return lax.rsqrt(1 + jnp.pi / 8 * variance)
