"""Fits a multinomial logistic regression under a normal prior.

With two classes there is one column of weights, for the second class against the first. With more, there is one for
each class, and they sum to zero. The penalised loss is the log loss plus the sum of w² / (2 variance), and its Hessian
is called the curvature. Systems in the exact curvature are solved by conjugate gradients, preconditioned by each
class's own curvature on a sample of the rows.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.sparse.linalg import cg
from jaxtyping import Bool, Float, Int

from jaxbn.loglinear import settings
from jaxbn.loglinear.shapes import ByRow, Roots, Scalar, Variances, Weights
from jaxbn.numerics import random
from jaxbn.numerics.linear import dot

Signs = Float[Array, "columns 1"]
"""The sign that each weight must have, or 0 if it is free."""


class RegressionRows(NamedTuple):
    """The data of a regression, with the parts of its likelihood."""

    matrix: Float[Array, "rows columns"]
    counts: ByRow
    """The row's weight under its own class, and zeros under the others."""
    damping: Float[Array, "rows 1"]
    """A factor on the row's scores, below 1 where gaps make them uncertain."""

    @property
    def cases(self) -> Float[Array, "rows 1"]:
        """How many cases each row stands for."""
        return self.counts.sum(1, keepdims=True)

    def scores(self, weights: Weights) -> ByRow:
        """Each row's damped scores."""
        return dot(self.matrix, weights) * self.damping

    def pull_back(self, residuals: ByRow) -> Weights:
        """The transpose of `scores`, which turns a gradient in the scores into one in the weights."""
        return dot((residuals * self.damping).T, self.matrix).T

    def loss(self, scores: ByRow) -> Scalar:
        """The log loss, summed over the cases."""
        return -(self.counts * jax.nn.log_softmax(all_classes(scores))).sum()

    def residuals(self, probs: ByRow) -> ByRow:
        """Observed less expected counts, which is the log likelihood's gradient in the scores."""
        return self.counts[:, -probs.shape[1] :] - self.cases * probs

    def curvatures(self, probs: ByRow) -> ByRow:
        """The loss's second derivative in each class's own undamped score."""
        return self.cases * self.damping**2 * probs * (1 - probs)


def free_classes(classes: int) -> int:
    """How many of the classes have weights."""
    return 1 if classes == 2 else classes


def all_classes(scores: ByRow) -> ByRow:
    """A score for every class. Two classes share their one score s as -s / 2 and s / 2."""
    return jnp.concatenate([-scores, scores], 1) / 2 if scores.shape[1] == 1 else scores


def probs_of(scores: ByRow) -> ByRow:
    """The probabilities of the classes that have weights."""
    return jax.nn.sigmoid(scores) if scores.shape[1] == 1 else jax.nn.softmax(scores)


def _centred(weights: Weights) -> Weights:
    """The weights, summing to zero over the classes if there are more than two."""
    return weights if weights.shape[1] == 1 else weights - weights.mean(1, keepdims=True)


def leverages(rows: RegressionRows, variance: Variances) -> Float[Array, "rows"]:
    """Roughly how much each row matters to the curvature: more if it has rare states."""
    return jnp.sqrt((rows.matrix**2 * jnp.minimum(variance, 1).T).sum(1))


def inverse_root(gram: Float[Array, "columns columns"], variance: Variances) -> Float[Array, "columns columns"]:
    """L such that L'L is the inverse of the data's curvature, `gram`, plus the prior's."""
    gram += jnp.diag(1 / variance[:, 0] + 1e-5 * jnp.diag(gram))  # The last term outweighs float32's rounding.
    return solve_triangular(jnp.linalg.cholesky(gram), jnp.eye(len(gram), dtype=gram.dtype), lower=True)


def inverse_roots(rows: RegressionRows, weights: Weights, variance: Variances, leverage: Float[Array, "rows"]) -> Roots:
    """The `inverse_root` of each class's own curvature, estimated from a sample if there are many rows."""
    size = min(len(leverage), max(1536, 4096 // weights.shape[1]))  # The classes share the cost, down to a floor.

    def of_class(curvature: Float[Array, "rows"]) -> Float[Array, "columns columns"]:
        matrix = rows.matrix
        if size < len(curvature):
            chosen, inclusion = _sample(curvature * leverage, size)
            matrix = matrix[chosen]
            curvature = curvature[chosen] / inclusion  # This keeps the sum unbiased.
        scaled = matrix * jnp.sqrt(curvature)[:, None]
        return inverse_root(dot(scaled.T, scaled), variance)

    return lax.map(of_class, rows.curvatures(probs_of(rows.scores(weights))).T)


def _sample(importance: Float[Array, "rows"], size: int) -> tuple[Int[Array, "size"], Float[Array, "size"]]:
    """A systematic sample of rows, and each one's probability of being in it.

    That probability is min(1, factor * importance), with the factor at which they sum to `size`.
    """
    importance += 1e-12

    def raise_factor(_: int, factor: Scalar) -> Scalar:
        return factor * size / jnp.minimum(factor * importance, 1).sum()

    factor = lax.fori_loop(0, 12, raise_factor, size / importance.sum())
    inclusion = jnp.minimum(factor * importance, 1)
    chosen = jnp.searchsorted(jnp.cumsum(inclusion), jnp.arange(size, dtype=inclusion.dtype) + 0.5)
    # A point past the end gets an infinite probability, and so counts for nothing.
    return jnp.minimum(chosen, len(inclusion) - 1), inclusion.at[chosen].get(mode="fill", fill_value=jnp.inf)


class _Curvature(NamedTuple):
    """The Hessian of the penalised loss where the rows have these `probs`. It is never formed as a matrix."""

    rows: RegressionRows
    probs: ByRow
    variance: Variances
    roots: Roots

    def solve(self, right: Weights, tolerance: float, free: Weights | int = 1) -> tuple[Weights, Scalar]:
        """The inverse of the curvature times `right`, and the share of `right` that is left unsolved.

        Only the weights that are `free` move. With curvature H and roots L, the system solved is (L H L') z = L right,
        whose matrix is nearly the identity. The answer is L'z.
        """

        def whiten(slope: Weights) -> Weights:
            return jnp.einsum("kij,jk->ik", self.roots, _centred(slope * free), precision="highest")

        def to_weights(whitened: Weights) -> Weights:
            return _centred(jnp.einsum("kij,ik->jk", self.roots, whitened, precision="highest")) * free

        def times_curvature(whitened: Weights) -> Weights:
            change = to_weights(whitened)
            # A change s in a row's scores changes its probabilities by (diag(p) - p p') s.
            prob_change = self.rows.scores(change) * self.probs
            prob_change -= self.probs * prob_change.sum(1, keepdims=True)
            return whiten(self.rows.pull_back(prob_change * self.rows.cases) + change / self.variance)

        goal = whiten(right)
        solution, _ = cg(times_curvature, goal, x0=goal, tol=tolerance, maxiter=settings.SOLVER_STEPS)
        unsolved = jnp.linalg.norm(goal - times_curvature(solution)) / (jnp.linalg.norm(goal) + 1e-30)
        return to_weights(solution), unsolved


def within_signs(weights: Weights, signs: Signs) -> Weights:
    """The nearest weights that have these signs."""
    return jnp.where(signs == 0, weights, signs * jnp.maximum(signs * weights, settings.LEAST_SIGNED_WEIGHT))


class Step(NamedTuple):
    """The result of a Newton step."""

    weights: Weights
    loss: Scalar
    """The log loss, summed over the cases."""
    gain: Scalar
    """How far the penalised loss fell."""


def newton_step(
    rows: RegressionRows, weights: Weights, variance: Variances, roots: Roots, signs: Signs | None = None
) -> Step:
    """Moves along Newton's direction, by the best of a few lengths. One of them is 0, so the loss cannot rise.

    With `signs` it is a projected Newton step: a weight that is pressed against its bound stays there.
    """
    scores = rows.scores(weights)
    probs = probs_of(scores)
    curvature = _Curvature(rows, probs, variance, roots)
    slope = rows.pull_back(rows.residuals(probs)) - weights / variance
    lengths = jnp.array([0, 1 / 256, 1 / 32, 1 / 8, 1 / 2, 1, 2], weights.dtype)[:, None, None]
    if signs is None:
        direction, _ = curvature.solve(slope, tolerance=0.25)
        tried = weights[None] + lengths * direction[None]
        score_change = rows.scores(direction)
        losses = lax.map(lambda length: rows.loss(scores + length * score_change), lengths)
    else:
        at_bound = (signs != 0) & (signs * weights < 20 * settings.LEAST_SIGNED_WEIGHT)

        def hold_more(_: int, carry: tuple[Array, Weights]) -> tuple[Array, Weights]:
            """Holds the weights that the last direction pushed past their bound, and solves for the others."""
            held, direction = carry
            held |= at_bound & (signs * direction < 0)
            return held, curvature.solve(slope, tolerance=0.03, free=(~held).astype(weights.dtype))[0]

        _, direction = lax.fori_loop(0, 3, hold_more, (jnp.zeros_like(at_bound), slope))
        tried = within_signs(weights[None] + lengths * direction[None], signs[None])
        losses = lax.map(lambda candidate: rows.loss(rows.scores(candidate)), tried)
    penalised = losses + (tried**2 / variance[None]).sum((1, 2)) / 2
    best = penalised.argmin()
    return Step(tried[best], losses[best], gain=penalised[0] - penalised[best])


def _score_variances(rows: RegressionRows, roots: Roots) -> ByRow:
    """The posterior variance of each undamped score, x'L'L x, as the mean of (x'L'z)² over a few normal z."""
    classes, columns = roots.shape[:2]
    probes = max(16, 128 // classes)
    noise = random.normal(settings.fixed_key(), 0, (classes, probes, columns), roots.dtype)
    score_draws = dot(rows.matrix, dot(noise, roots).reshape(-1, columns).T)
    return (score_draws.reshape(-1, classes, probes) ** 2).mean(-1)


def _left_out_scores(rows: RegressionRows, weights: Weights, roots: Roots) -> ByRow:
    """Each row's scores had it been left out of the fit, by one Newton step.

    A score s with the posterior variance v and the residual r becomes s - r v / (1 - h). The leverage h is v p (1 - p).
    """
    scores = rows.scores(weights)
    classes = weights.shape[1]
    probs = probs_of(scores)
    variance = _score_variances(rows, roots) * rows.damping**2 * max(1, classes - 1) / classes
    removed = jnp.minimum(rows.cases, 1)  # A row of weight 3 stands for three cases, of which one is left out.
    residuals = rows.residuals(probs) * removed / jnp.maximum(rows.cases, 1e-30)
    leverage = removed * variance * probs * (1 - probs)
    return scores - residuals * variance / jnp.maximum(1 - leverage, 0.05)  # An estimated leverage can pass 1.


def sharpness(rows: RegressionRows, weights: Weights, roots: Roots) -> tuple[Scalar, ByRow]:
    """The factor on the weights that gives the least leave-one-out log loss, and the left-out scores times it.

    Marginal likelihood under Laplace's approximation shrinks too far where the classes are nearly separable.
    """
    left_out = _left_out_scores(rows, weights, roots)
    # The factors run from 0.6 to 3.3 in steps of 2%. The square of the log is a weak prior toward 1.
    log_factors = jnp.linspace(-0.5, 1.2, 86, dtype=weights.dtype)
    losses = lax.map(lambda log_factor: rows.loss(jnp.exp(log_factor) * left_out) + log_factor**2, log_factors)
    factor = jnp.exp(log_factors[losses.argmin()])
    return factor, factor * left_out


@partial(jax.jit, static_argnames="draws")
def normal_draws(
    raw_key: Array, rows: RegressionRows, weights: Weights, variance: Variances, roots: Roots, draws: int
) -> tuple[Float[Array, "columns classes draws"], Bool[Array, ""]]:
    """Normal deviations whose covariance is the inverse of the curvature, and whether their solver converged.

    With two classes they are L'z for standard normal z, so the `roots` L must be exact. With more, they are the inverse
    of the curvature H times noise of covariance H, and the roots need only be near.
    """
    probs = probs_of(rows.scores(weights))[..., None]

    def normal(stream: int, like: Array) -> Array:
        return random.normal(raw_key, stream, (*like.shape[:2], draws), like.dtype)

    if weights.shape[1] == 1:
        return dot(roots[0].T, normal(1, weights)[:, 0])[:, None], jnp.array(True)
    # Each row's noise has the covariance diag(p) - p p'. Pulled back, it gives the data's part of H.
    row_noise = jnp.sqrt(probs) * normal(0, probs)
    row_noise -= probs * row_noise.sum(1, keepdims=True)
    noise = rows.pull_back(row_noise.reshape(len(row_noise), -1) * jnp.sqrt(rows.cases)).reshape(*weights.shape, draws)
    noise += _centred(normal(1, weights)) / jnp.sqrt(variance)[..., None]  # This is the prior's part.
    solve = partial(_Curvature(rows, probs[..., 0], variance, roots).solve, tolerance=0.1)
    deviations, unsolved = jax.vmap(solve, in_axes=-1, out_axes=-1)(noise)
    return deviations, unsolved.max() < 0.2  # That is twice the solver's tolerance.
