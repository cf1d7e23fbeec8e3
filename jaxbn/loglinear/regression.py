"""Multinomial logistic regression under a normal prior.

With two classes there is one column of weights, for the second class against the first. With more, there is one for
each class, and they sum to zero. Systems in the exact curvature are solved by conjugate gradients, preconditioned by
each class's own curvature on a sample of the rows.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.sparse.linalg import cg

from jaxbn.numerics import random
from jaxbn.numerics.linear import dot

LEAST_STEP = 5e-5
"""The least size of a weight whose sign is constrained, so that rounding cannot reverse a flat stretch."""
SOLVER_STEPS = 40
"""The most steps of conjugate gradients. A whitened system seldom needs ten."""


class RegressionRows(NamedTuple):
    features: Array
    """`[rows, columns]`"""
    classes: Array
    """`[rows, classes]`: the row's weight under its own class, and zeros."""
    damping: Array
    """`[rows, 1]`: a factor on the row's scores, below 1 where they are uncertain."""

    @property
    def weights(self) -> Array:
        return self.classes.sum(1, keepdims=True)

    def scores(self, weights: Array) -> Array:
        return dot(self.features, weights) * self.damping

    def pull(self, residuals: Array) -> Array:
        """The transpose of `scores`."""
        return dot((residuals * self.damping).T, self.features).T

    def loss(self, scores: Array) -> Array:
        return -(self.classes * jax.nn.log_softmax(all_classes(scores))).sum()

    def residuals(self, chances: Array) -> Array:
        return self.classes[:, -chances.shape[1] :] - self.weights * chances

    def curvatures(self, chances: Array) -> Array:
        """`[rows, classes]`: the loss's second derivative in each class's own undamped score."""
        return self.weights * self.damping**2 * chances * (1 - chances)


def free_classes(classes: int) -> int:
    return 1 if classes == 2 else classes


def all_classes(scores: Array) -> Array:
    """`[rows, classes]`, where two classes had one column of scores."""
    return jnp.concatenate([-scores, scores], 1) / 2 if scores.shape[1] == 1 else scores


def chances_of(scores: Array) -> Array:
    """The probabilities of the classes that have weights."""
    return jax.nn.sigmoid(scores) if scores.shape[1] == 1 else jax.nn.softmax(scores)


def _centred(weights: Array) -> Array:
    return weights if weights.shape[1] == 1 else weights - weights.mean(1, keepdims=True)


def leverages(rows: RegressionRows, variance: Array) -> Array:
    """Roughly how much each row matters to the curvature: more if it has rare states."""
    return jnp.sqrt((rows.features**2 * jnp.minimum(variance, 1).T).sum(1))


def inverse_root(gram: Array, variance: Array) -> Array:
    """L with L'L the inverse of the data's curvature, `gram`, plus the prior's."""
    gram += jnp.diag(1 / variance[:, 0] + 1e-5 * jnp.diag(gram))  # the last term outweighs float32's rounding
    return solve_triangular(jnp.linalg.cholesky(gram), jnp.eye(len(gram), dtype=gram.dtype), lower=True)


def inverse_roots(rows: RegressionRows, weights: Array, variance: Array, leverage: Array) -> Array:
    """`[classes, columns, columns]`: for each class, L with L'L the inverse of its own curvature."""
    size = min(len(leverage), max(1536, 4096 // weights.shape[1]))

    def one(curvature: Array) -> Array:
        features = rows.features
        if size < len(curvature):
            chosen, chance = _sample(curvature * leverage, size)
            features = features[chosen]
            curvature = curvature[chosen] / chance
        scaled = features * jnp.sqrt(curvature)[:, None]
        return inverse_root(dot(scaled.T, scaled), variance)

    return lax.map(one, rows.curvatures(chances_of(rows.scores(weights))).T)


def _sample(importance: Array, size: int) -> tuple[Array, Array]:
    """A systematic sample of rows, and each one's chance of being in it, which is at most 1."""
    importance += 1e-12

    def raise_factor(_: int, factor: Array) -> Array:
        return factor * size / jnp.minimum(factor * importance, 1).sum()

    chance = jnp.minimum(lax.fori_loop(0, 12, raise_factor, size / importance.sum()) * importance, 1)
    chosen = jnp.searchsorted(jnp.cumsum(chance), jnp.arange(size, dtype=chance.dtype) + 0.5)
    return jnp.minimum(chosen, len(chance) - 1), chance.at[chosen].get(mode="fill", fill_value=jnp.inf)


def _solve(
    rows: RegressionRows,
    chances: Array,
    variance: Array,
    roots: Array,
    right: Array,
    tolerance: float,
    free: Array | int = 1,
) -> tuple[Array, Array]:
    """The inverse of the curvature times `right[columns, classes]`, and the share of `right` that is left unsolved.

    Only the weights that are `free` move. The system is whitened by the `roots`, which makes it nearly the identity.
    """

    def whiten(slope: Array) -> Array:
        return jnp.einsum("kij,jk->ik", roots, _centred(slope * free), precision="highest")

    def to_weights(whitened: Array) -> Array:
        return _centred(jnp.einsum("kij,ik->jk", roots, whitened, precision="highest")) * free

    def times_curvature(whitened: Array) -> Array:
        change = to_weights(whitened)
        moved = rows.scores(change) * chances
        moved -= chances * moved.sum(1, keepdims=True)
        return whiten(rows.pull(moved * rows.weights) + change / variance)

    goal = whiten(right)
    solution, _ = cg(times_curvature, goal, x0=goal, tol=tolerance, maxiter=SOLVER_STEPS)
    unsolved = jnp.linalg.norm(goal - times_curvature(solution)) / (jnp.linalg.norm(goal) + 1e-30)
    return to_weights(solution), unsolved


def within_signs(weights: Array, signs: Array) -> Array:
    """The nearest weights that have the `signs[columns, 1]`, where those are not 0."""
    return jnp.where(signs == 0, weights, signs * jnp.maximum(signs * weights, LEAST_STEP))


def newton_step(
    rows: RegressionRows, weights: Array, variance: Array, roots: Array, signs: Array | None = None
) -> tuple[Array, Array, Array]:
    """Better weights, their log loss summed over the rows, and how far the penalised loss fell.

    With `signs` it is a projected Newton step: a weight that is pressed against its bound stays there.
    """
    scores = rows.scores(weights)
    chances = chances_of(scores)
    slope = rows.pull(rows.residuals(chances)) - weights / variance
    lengths = jnp.array([0, 1 / 256, 1 / 32, 1 / 8, 1 / 2, 1, 2], weights.dtype)[:, None, None]
    if signs is None:
        direction, _ = _solve(rows, chances, variance, roots, slope, 0.25)
        tried = weights[None] + lengths * direction[None]
        change = rows.scores(direction)
        losses = lax.map(lambda length: rows.loss(scores + length * change), lengths)
    else:
        near = (signs != 0) & (signs * weights < 20 * LEAST_STEP)

        def pressed(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            held = state[0] | (near & (signs * state[1] < 0))
            free = (~held).astype(weights.dtype)
            return held, _solve(rows, chances, variance, roots, slope, 0.03, free)[0]

        direction = lax.fori_loop(0, 3, pressed, (jnp.zeros_like(near), slope))[1]
        tried = within_signs(weights[None] + lengths * direction[None], signs[None])
        losses = lax.map(lambda one: rows.loss(rows.scores(one)), tried)
    totals = losses + (tried**2 / variance[None]).sum((1, 2)) / 2
    best = totals.argmin()
    return tried[best], losses[best], totals[0] - totals[best]


def _score_variances(rows: RegressionRows, roots: Array) -> Array:
    """`[rows, classes]`: the posterior variance of each undamped score, estimated from a few random directions."""
    classes, columns = roots.shape[:2]
    probes = max(16, 128 // classes)
    noise = random.normal(jnp.ones(2, jnp.uint32), 0, (classes, probes, columns), roots.dtype)
    moved = dot(rows.features, dot(noise, roots).reshape(-1, columns).T)
    return (moved.reshape(-1, classes, probes) ** 2).mean(-1)


def _left_out_scores(rows: RegressionRows, weights: Array, roots: Array) -> Array:
    """`[rows, classes]`: each row's scores had it been left out of the fit, by one Newton step."""
    scores = rows.scores(weights)
    classes = weights.shape[1]
    chances = chances_of(scores)
    spread = _score_variances(rows, roots) * rows.damping**2 * max(1, classes - 1) / classes
    one = jnp.minimum(rows.weights, 1)  # a row of weight 3 stands for three cases, of which one is left out
    residuals = rows.residuals(chances) * one / jnp.maximum(rows.weights, 1e-30)
    return scores - residuals * spread / jnp.maximum(1 - one * spread * chances * (1 - chances), 0.05)


def sharpness(rows: RegressionRows, weights: Array, roots: Array) -> tuple[Array, Array]:
    """The factor on the weights that gives the least leave-one-out log loss, and the left-out scores times it.

    Marginal likelihood under Laplace's approximation shrinks too far where the classes are nearly separable.
    """
    left_out = _left_out_scores(rows, weights, roots)
    logs = jnp.linspace(-0.5, 1.2, 86, dtype=weights.dtype)
    factor = jnp.exp(logs[lax.map(lambda log: rows.loss(jnp.exp(log) * left_out) + log**2, logs).argmin()])
    return factor, factor * left_out


@partial(jax.jit, static_argnames="draws")
def normal_draws(
    raw_key: Array, rows: RegressionRows, weights: Array, variance: Array, roots: Array, draws: int
) -> tuple[Array, Array]:
    """Normal deviations `[columns, classes, draws]`, and whether the solver behind them converged.

    Their covariance is the inverse of the curvature.
    With two classes the `roots` must be exact. With more, they need only be near.
    """
    chances = chances_of(rows.scores(weights))[..., None]

    def normal(stream: int, like: Array) -> Array:
        return random.normal(raw_key, stream, (*like.shape[:2], draws), like.dtype)

    if weights.shape[1] == 1:
        return dot(roots[0].T, normal(1, weights)[:, 0])[:, None], jnp.array(True)
    noise = jnp.sqrt(chances) * normal(0, chances)
    noise -= chances * noise.sum(1, keepdims=True)
    right = rows.pull(noise.reshape(len(noise), -1) * jnp.sqrt(rows.weights)).reshape(*weights.shape, draws)
    right += _centred(normal(1, weights)) / jnp.sqrt(variance)[..., None]
    solve = partial(_solve, rows, chances[..., 0], variance, roots, tolerance=0.1)
    deviations, unsolved = jax.vmap(solve, in_axes=-1, out_axes=-1)(right)
    return deviations, unsolved.max() < 0.2
