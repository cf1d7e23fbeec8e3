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
from jaxtyping import ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbn.core.model.shapes import ByRowAndClass
from jaxbn.core.numerics import random
from jaxbn.core.numerics.chunks import padded
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.linear import dot
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.matrix import Block, Matrix
from jaxbn.methods.loglinear.shapes import Roots, Scalar, Variances, Weights, all_classes

Signs = Float[Array, "columns 1"]
"""The sign that each weight must have, or 0 if it is free."""


class RegressionRows(NamedTuple):
    """The data of a regression, with the parts of its likelihood."""

    matrix: Matrix
    counts: ByRowAndClass
    """The row's weight under its own class, and zeros under the others."""
    damping: Float[Array, "rows 1"]
    """A factor on the row's scores, below 1 where gaps make them uncertain."""

    @property
    def cases(self) -> Float[Array, "rows 1"]:
        """How many cases each row stands for."""
        return self.counts.sum(1, keepdims=True)

    def scores(self, weights: Weights) -> ByRowAndClass:
        """Each row's damped scores."""
        return self.matrix.map(lambda block: dot(block, weights)) * self.damping

    def pull_back(self, residuals: ByRowAndClass) -> Weights:
        """The transpose of `scores`, which turns a gradient in the scores into one in the weights."""
        return self.matrix.sum(_transposed_product, residuals * self.damping)

    def loss(self, scores: ByRowAndClass) -> Scalar:
        """The log loss, summed over the cases."""
        return -(self.counts * jax.nn.log_softmax(all_classes(scores))).sum()

    def residuals(self, probs: ByRowAndClass) -> ByRowAndClass:
        """Observed less expected counts, which is the log likelihood's gradient in the scores."""
        return self.counts[:, -probs.shape[1] :] - self.cases * probs

    def curvatures(self, probs: ByRowAndClass) -> ByRowAndClass:
        """The loss's second derivative in each class's own undamped score."""
        return self.cases * self.damping**2 * probs * (1 - probs)


def _transposed_product(block: Block, by_row: Float[Array, "some_rows k"]) -> Float[Array, "columns k"]:
    return dot(by_row.T, block).T


def probs_of(scores: ByRowAndClass) -> ByRowAndClass:
    """The probabilities of the classes that have weights."""
    return jax.nn.sigmoid(scores) if scores.shape[1] == 1 else jax.nn.softmax(scores)


def _centred(weights: Weights) -> Weights:
    """The weights, summing to zero over the classes if there are more than two."""
    return weights if weights.shape[1] == 1 else weights - weights.mean(1, keepdims=True)


def leverages(rows: RegressionRows, variance: Variances) -> Float[Array, "rows"]:
    """Roughly how much each row matters to the curvature: more if it has rare states."""
    return rows.matrix.map(lambda block: jnp.sqrt((block**2 * jnp.minimum(variance, 1).T).sum(1)))


def gram(block: Block, curvature: Float[Array, "some_rows"]) -> Float[Array, "columns columns"]:
    """These rows' part of the data's curvature."""
    scaled = block * jnp.sqrt(curvature)[:, None]
    return dot(scaled.T, scaled)


def inverse_root(gram: Float[Array, "columns columns"], variance: Variances) -> Float[Array, "columns columns"]:
    """L such that L'L is the inverse of the data's curvature, `gram`, plus the prior's."""
    gram += jnp.diag(1 / variance[:, 0] + 1e-5 * jnp.diag(gram))  # The last term outweighs float32's rounding.
    return solve_triangular(jnp.linalg.cholesky(gram), jnp.eye(len(gram), dtype=gram.dtype), lower=True)


def inverse_roots(rows: RegressionRows, weights: Weights, variance: Variances, leverage: Float[Array, "rows"]) -> Roots:
    """The `inverse_root` of each class's own curvature, estimated from a sample if there are many rows."""
    # The classes share the cost, down to a floor. A large table has a larger sample, which saves passes over its rows.
    budget = min(max(4096, len(leverage) // 16), 2**15)
    size = min(len(leverage), max(1536, budget // weights.shape[1]))

    def of_class(curvature: Float[Array, "rows"]) -> Float[Array, "columns columns"]:
        if size == len(curvature):
            return inverse_root(rows.matrix.sum(gram, curvature), variance)
        chosen, factors = sampled_rows(curvature * leverage, size)
        return inverse_root(gram(rows.matrix.take(chosen), curvature[chosen] * factors), variance)

    return lax.map(of_class, rows.curvatures(probs_of(rows.scores(weights))).T)


def sampled_rows(importance: Float[Array, "rows"], size: int) -> tuple[Int[Array, "size"], Float[Array, "size"]]:
    """A priority sample of rows (Duffield et al. 2007), and the factor on each one that keeps a sum unbiased.

    Each row has a fixed draw u between 0 and 1. It is in the sample if u is below its reach, which is in proportion to
    its importance. Its factor fades to zero as u nears the reach, so that rounding in the importances moves a sum only
    a little. If rows entered abruptly, the fit would magnify that rounding until it chose other terms.
    """
    importance += 1e-12
    # Multiples of the golden ratio, in 32 bits, are spread evenly over every run of rows.
    words = (jnp.arange(len(importance), dtype=jnp.uint32) + 1) * jnp.uint32(0x9E3779B9)
    draws = words.astype(importance.dtype) * 2.0**-32
    priorities, chosen = lax.top_k(importance / draws, size)
    reach = importance[chosen] / priorities[-1]
    fade = settings.current.fading_share * reach
    strength = jnp.clip((reach - draws[chosen]) / fade, 0, 1)
    # The strength is 1 for the draws up to `start`, and then falls in a line. Its mean is the area under that.
    start = jnp.minimum(reach - fade, 1)
    end = jnp.minimum(reach, 1)
    mean_strength = start + (end - start) * (reach - (start + end) / 2) / fade
    return chosen, strength / mean_strength


class _Curvature(NamedTuple):
    """The Hessian of the penalised loss where the rows have these `probs`. It is never formed as a matrix."""

    rows: RegressionRows
    probs: ByRowAndClass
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

            def of_block(block: Block, probs: ByRowAndClass, row_weights: Float[Array, "rows 1"]) -> Weights:
                # A change s in a row's scores changes its probabilities by (diag(p) - p p') s.
                prob_change = dot(block, change) * probs
                prob_change -= probs * prob_change.sum(1, keepdims=True)
                return _transposed_product(block, prob_change * row_weights)

            from_data = self.rows.matrix.sum(of_block, self.probs, self.rows.cases * self.rows.damping**2)
            return whiten(from_data + change / self.variance)

        goal = whiten(right)
        solution, _ = cg(times_curvature, goal, x0=goal, tol=tolerance, maxiter=settings.current.solver_steps)
        unsolved = jnp.linalg.norm(goal - times_curvature(solution)) / (jnp.linalg.norm(goal) + 1e-30)
        return to_weights(solution), unsolved


def within_signs(weights: Weights, signs: Signs) -> Weights:
    """The nearest weights that have these signs."""
    return jnp.where(signs == 0, weights, signs * jnp.maximum(signs * weights, settings.current.least_signed_weight))


class NewtonStep(NamedTuple):
    """The result of a Newton step."""

    weights: Weights
    loss: Scalar
    """The log loss, summed over the cases."""
    gain: Scalar
    """How far the penalised loss fell."""


def newton_step(
    rows: RegressionRows, weights: Weights, variance: Variances, roots: Roots, signs: Signs | None = None
) -> NewtonStep:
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
        at_bound = (signs != 0) & (signs * weights < 20 * settings.current.least_signed_weight)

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
    return NewtonStep(tried[best], losses[best], gain=penalised[0] - penalised[best])


def mode(rows: RegressionRows, start: Weights, variance: Variances, signs: Signs | None, least_gain: float) -> Weights:
    """The posterior mode under a fixed prior, by Newton steps until one lowers the loss by less than `least_gain`."""
    leverage = leverages(rows, variance)

    def unfinished(carry: tuple[Array, NewtonStep]) -> Bool[Array, ""]:
        taken, step = carry
        return (taken < settings.current.most_turns) & (step.gain >= least_gain)

    def descend(carry: tuple[Array, NewtonStep]) -> tuple[Array, NewtonStep]:
        taken, step = carry
        roots = inverse_roots(rows, step.weights, variance, leverage)
        return taken + 1, newton_step(rows, step.weights, variance, roots, signs)

    zero = jnp.zeros((), start.dtype)
    first = NewtonStep(start if signs is None else within_signs(start, signs), loss=zero, gain=zero + jnp.inf)
    return lax.while_loop(unfinished, descend, (jnp.int32(0), first))[1].weights


def score_variances(rows: RegressionRows, roots: Roots) -> ByRowAndClass:
    """The posterior variance of each undamped score, x'L'L x, as the mean of (x'L'z)² over a few normal z."""
    classes, columns = roots.shape[:2]
    probes = max(16, 128 // classes)
    noise = random.normal(settings.fixed_key(), 0, (classes, probes, columns), roots.dtype)
    weight_draws = dot(noise, roots).reshape(-1, columns).T
    return rows.matrix.map(lambda block: (dot(block, weight_draws).reshape(-1, classes, probes) ** 2).mean(-1))


def _left_out_scores(rows: RegressionRows, weights: Weights, roots: Roots) -> ByRowAndClass:
    """Each row's scores had it been left out of the fit, by one Newton step.

    A score s with the posterior variance v and the residual r becomes s - r v / (1 - h). The leverage h is v p (1 - p).
    """
    scores = rows.scores(weights)
    classes = weights.shape[1]
    probs = probs_of(scores)
    variance = score_variances(rows, roots) * rows.damping**2 * max(1, classes - 1) / classes
    removed = jnp.minimum(rows.cases, 1)  # A row of weight 3 stands for three cases, of which one is left out.
    residuals = rows.residuals(probs) * removed / jnp.maximum(rows.cases, 1e-30)
    leverage = removed * variance * probs * (1 - probs)
    return scores - residuals * variance / jnp.maximum(1 - leverage, 0.05)  # An estimated leverage can pass 1.


def sharpness(rows: RegressionRows, weights: Weights, roots: Roots) -> tuple[Scalar, ByRowAndClass]:
    """The factor on the weights that gives the least leave-one-out log loss, and the left-out scores times it.

    Marginal likelihood under Laplace's approximation shrinks too far where the classes are nearly separable.
    """
    left_out = _left_out_scores(rows, weights, roots)
    # The factors run from 0.6 to 3.3 in steps of 2%. The square of the log is a weak prior toward 1.
    log_factors = jnp.linspace(-0.5, 1.2, 86, dtype=weights.dtype)
    losses = lax.map(lambda log_factor: rows.loss(jnp.exp(log_factor) * left_out) + log_factor**2, log_factors)
    # A parabola through the best three gives the factor between them, so that a near tie cannot make it jump.
    best = jnp.clip(losses.argmin(), 1, len(losses) - 2)
    before, middle, after = lax.dynamic_slice_in_dim(losses, best - 1, 3)
    shift = jnp.clip((before - after) / (2 * jnp.maximum(before - 2 * middle + after, 1e-30)), -1, 1)
    factor = jnp.exp(log_factors[best] + shift * (log_factors[1] - log_factors[0]))
    return factor, factor * left_out


def intercept_shift(rows: RegressionRows, scores: ByRowAndClass) -> Float[Array, "1 classes"]:
    """What to add to the intercept for the mean prediction to be the class shares again, by one Newton step."""
    probs = probs_of(scores)
    weighted = rows.cases * rows.damping**2 * probs
    # One more unit of curvature keeps the step short where the classes are separable.
    curvature = jnp.diag(weighted.sum(0) + 1) - dot(weighted.T, probs)
    return jnp.linalg.solve(curvature, (rows.residuals(probs) * rows.damping).sum(0))[None]


def normal_draws(
    key: PRNGKeyArray,
    batch: ArrayLike,
    rows: RegressionRows,
    weights: Weights,
    variance: Variances,
    roots: Roots,
    draws: int,
) -> tuple[Float[Array, "columns classes draws"], Bool[Array, ""]]:
    """Normal deviations whose covariance is the inverse of the curvature, and whether their solver converged.

    With two classes they are L'z for standard normal z, so the `roots` L must be exact. With more, they are the inverse
    of the curvature H times noise of covariance H, and the roots need only be near. Each `batch` number has draws of
    its own.
    """
    raw_key = random.raw_key_of(jax.random.fold_in(key, batch))
    standard = random.normal(raw_key, 0, (*weights.shape, draws), weights.dtype)
    if weights.shape[1] == 1:
        return dot(roots[0].T, standard[:, 0])[:, None], jnp.array(True)

    def of_block(block: Block, probs: ByRowAndClass, sds: Float[Array, "rows 1"], streams: Int[Array, "rows"]) -> Array:
        row_noise = _row_noise(raw_key, streams, probs, draws)
        return _transposed_product(block, row_noise.reshape(len(block), -1) * sds).reshape(standard.shape)

    probs = probs_of(rows.scores(weights))
    streams = 1 + jnp.arange(len(probs), dtype=jnp.uint32)
    noise = rows.matrix.sum(of_block, probs, jnp.sqrt(rows.cases) * rows.damping, streams)
    return _deviations(_Curvature(rows, probs, variance, roots), noise, standard)


@light_jit
def reweighted_draws(
    key: PRNGKeyArray,
    rows: RegressionRows,
    weights: Weights,
    variance: Variances,
    roots: Roots,
    cases: Float[Array, "some_rows draws"],
) -> tuple[Float[Array, "columns classes draws"], Bool[Array, ""]]:
    """Deviations with the covariance of `normal_draws`, each of which goes the way that a bootstrap moves the fit.

    In each draw, a row that stands for n cases has a random weight in `cases`, whose mean and variance are both n.
    The padding needs none. The row's noise toward its own class is the change in its weight, standardised. The rest of
    its noise is drawn given that part.
    """
    raw_key = random.raw_key_of(key)
    draws = cases.shape[1]
    standard = random.normal(raw_key, 0, (*weights.shape, draws), weights.dtype)
    changes = padded(jnp.asarray(cases), len(rows.counts)) - rows.cases

    def of_block(
        block: Block, probs: ByRowAndClass, counts: ByRowAndClass, damping: Array, changes: Array, streams: Array
    ) -> Array:
        row_noise = _row_noise(raw_key, streams, probs, draws) * jnp.sqrt(counts.sum(1))[:, None, None]
        is_own = (counts > 0).astype(probs.dtype)
        own_prob = (is_own * probs).sum(1, keepdims=True)
        others = ((1 - is_own) * probs).sum(1, keepdims=True)
        own_change = jnp.sqrt(own_prob * others) * changes - (is_own[..., None] * row_noise).sum(1)
        # What the row's own class gains, the others lose in proportion to their probabilities.
        direction = is_own - (1 - is_own) * probs / (others + 1e-30)
        row_noise += direction[..., None] * own_change[:, None]
        free_noise = row_noise[:, -weights.shape[1] :].reshape(len(block), -1)
        return _transposed_product(block, free_noise * damping).reshape(standard.shape)

    scores = rows.scores(weights)
    streams = 1 + jnp.arange(len(scores), dtype=jnp.uint32)
    noise = rows.matrix.sum(of_block, jax.nn.softmax(all_classes(scores)), rows.counts, rows.damping, changes, streams)
    return _deviations(_Curvature(rows, probs_of(scores), variance, roots), noise, standard)


def _row_noise(
    raw_key: Array, streams: Int[Array, "rows"], probs: ByRowAndClass, draws: int
) -> Float[Array, "rows k draws"]:
    """Each row's noise has the covariance diag(p) - p p'. Pulled back, it gives the data's part of the curvature."""
    row_noise = random.normal(raw_key, streams[:, None, None], (1, probs.shape[1], draws), probs.dtype)
    row_noise *= jnp.sqrt(probs)[..., None]
    return row_noise - probs[..., None] * row_noise.sum(1, keepdims=True)


def _deviations(curvature: _Curvature, noise: Array, standard: Array) -> tuple[Array, Bool[Array, ""]]:
    """Adds the prior's part to the data's `noise`, from `standard` normal draws, and solves in the curvature."""
    noise += _centred(standard) / jnp.sqrt(curvature.variance)[..., None]
    deviations, unsolved = jax.vmap(partial(curvature.solve, tolerance=0.1), in_axes=-1, out_axes=-1)(noise)
    return deviations, unsolved.max() < 0.2  # That is twice the solver's tolerance.
