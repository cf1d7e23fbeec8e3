"""Fits the default model's terms without a prior, which is what unlimited rows would give."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbn.core.model.network import Network
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import regression
from jaxbn.methods.loglinear.distribution import fit_distribution
from jaxbn.methods.loglinear.fit import Fit
from jaxbn.methods.loglinear.matrix import Matrix
from jaxbn.methods.loglinear.posterior import Start
from jaxbn.methods.loglinear.regression import RegressionRows
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import Weights
from jaxbn.methods.loglinear.terms import Terms

FLAT_VARIANCE = 1e12
"""For rows whose weights sum to 1, this prior does nothing but keep redundant columns' weights from drifting."""


def unlimited_fit(
    terms: Terms, data: Int[np.ndarray, "rows variables"], weights: Float[np.ndarray, "rows"], with_network: bool
) -> tuple[Weights, Network | None]:
    """The regression's weights with no prior, and the network if it is asked for. It runs on the host.

    The `weights` should add up to very many cases, so that the other parts of the fit are not smoothed either.
    """
    classes = len(terms.structure.states[terms.target])
    sample = Sample.build(terms.states, classes, data, weights, Sweep())
    matrix = Matrix.build(terms.columns, sample.values, sample.gaps, sample.sweep)
    start = Start.zeros(terms.prior, classes)
    damping = np.ones((len(sample.counts), 1), np.float32)
    if sample.gaps is not None:
        damping = np.asarray(Fit.to(terms, sample).rows.damping)
    # In float32, a rare state's effect would be lost in the rounding of the loss.
    with jax.enable_x64(True):
        shares = np.asarray(sample.counts, float) / weights.sum()
        rows = RegressionRows(matrix, jnp.asarray(shares), jnp.asarray(damping, float))
        optimum = np.asarray(_maximum_likelihood(rows, np.asarray(start.weights, float), terms.prior.signs), np.float32)
    fitted = jnp.asarray(optimum)
    if not with_network:
        return fitted, None
    return fitted, fit_distribution(terms, sample, fitted).network(terms, fitted)


@kept_jit
def _maximum_likelihood(rows: RegressionRows, start: Weights, signs: Array | None) -> Weights:
    variance = jnp.full((len(start), 1), FLAT_VARIANCE, start.dtype)
    return regression.mode(rows, start, variance, signs, least_gain=0)
