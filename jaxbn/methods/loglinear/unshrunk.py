"""Fits the regression again under a much weaker prior, for the intervals of effects and contrasts.

Shrinking predicts well, but an interval around a shrunk effect covers only on average over the effects. It misses a
rare finding or one odd category, which is just what a reader looks up. The weaker prior leaves next to no bias. It
keeps the terms that the fit chose, and a number's effect stays as smooth as the fit found it.

This fit has no monotone constraints, under which every draw of a flat effect would rise and so exclude the truth.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxbn.core.numerics.compiling import light_jit
from jaxbn.methods.loglinear import regression, settings
from jaxbn.methods.loglinear.posterior import WeightsFit
from jaxbn.methods.loglinear.regression import RegressionRows, probs_of
from jaxbn.methods.loglinear.shapes import Roots, Variances, Weights
from jaxbn.methods.loglinear.shrinkage import Prior


class NormalPosterior(NamedTuple):
    """A normal approximation to the weights' posterior. The fields are the arguments of `regression.normal_draws`."""

    rows: RegressionRows
    weights: Weights
    variance: Variances
    """The prior variance of each column's weights."""
    roots: Roots


@light_jit
def unshrunk(rows: RegressionRows, fit: WeightsFit, prior: Prior) -> NormalPosterior:
    """The posterior under the weaker prior. `fit` is the posterior under the model's own prior."""
    fitted = fit.variances[:, None]
    # A main effect is set free even if the fit shrank it to nothing.
    least = jnp.where(prior.is_interaction | prior.is_rough, 0, settings.current.free_factor * jnp.exp(prior.base))
    variance = jnp.maximum(settings.current.unshrunk_factor * fitted, least[:, None])
    # An interaction is in the model because it looked large, perhaps by chance. So its centre stays partly shrunk.
    for_centre = jnp.where(prior.is_interaction[:, None], settings.current.chosen_factor * fitted, variance)
    adjusted = _with_firths_cases(rows, fit.mode.weights, for_centre)
    weights = regression.mode(
        adjusted, fit.mode.weights, for_centre, signs=None, least_gain=settings.current.unshrunk_tolerance
    )

    def exact_root(curvature: Float[Array, "rows"]) -> Float[Array, "columns columns"]:
        return regression.inverse_root(rows.matrix.sum(regression.gram, curvature), variance)

    roots = lax.map(exact_root, adjusted.curvatures(probs_of(rows.scores(weights))).T)
    # The added cases make a rare class commoner, which the intercept takes back.
    excess = jnp.log((adjusted.counts.sum(0) + 0.5) / (rows.counts.sum(0) + 0.5))
    excess = jnp.diff(excess) if weights.shape[1] == 1 else excess - excess.mean()
    return NormalPosterior(adjusted, weights.at[0].add(-excess), variance, roots)


def _with_firths_cases(rows: RegressionRows, weights: Weights, variance: Variances) -> RegressionRows:
    """The rows with half their leverage added to each class, as in Firth (1993).

    A category with a weight of its own gains half a case of each class. Without that, one whose rows are all of one
    class would get an effect so large and so uncertain that its interval held zero.
    """
    roots = regression.inverse_roots(rows, weights, variance, regression.leverages(rows, variance))
    leverages = rows.curvatures(probs_of(rows.scores(weights))) * regression.score_variances(rows, roots)
    return rows._replace(counts=rows.counts + leverages / 2)
