"""Gives the default model's fit and its errors as pure functions of the rows, for a compiled study.

They run the same kernels as `mccl.Fitted`, which runs them from the host, and keeps their results in a model.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.loglinear import regression, settings
from jaxbn.loglinear.columns import column_values
from jaxbn.loglinear.drawn_networks import shift_block
from jaxbn.loglinear.features import Checks
from jaxbn.loglinear.laplace import Remainder
from jaxbn.loglinear.matrix import Matrix
from jaxbn.loglinear.posterior import Start, WeightsFit
from jaxbn.loglinear.projection import projected
from jaxbn.loglinear.regression import RegressionRows
from jaxbn.loglinear.remainder import Details, estimated, gap_errors
from jaxbn.loglinear.sample import Sample
from jaxbn.loglinear.shapes import Roots, Values, Weights, all_classes
from jaxbn.loglinear.shrinkage import Prior
from jaxbn.loglinear.terms import Terms, fit_distribution, fit_regression
from jaxbn.loglinear.unshrunk import unshrunk
from jaxbn.model.layout import layout
from jaxbn.model.network import Network
from jaxbn.numerics.linear import dot
from jaxbn.numerics.sweep import Sweep

FLAT_VARIANCE = 1e12
"""For rows whose weights sum to 1, this prior does nothing but keep redundant columns' weights from drifting."""

WeightErrors = Float[Array, "columns classes draws"]


class TracedFit(NamedTuple):
    """A fit of given terms to one training set."""

    values: Values
    """The training rows."""
    details: Details
    network: Network | None
    """None unless it was asked for. Complete cases need only the regression, which is far quicker to fit."""
    checks: Checks | None
    """Those of the network's fit."""

    @classmethod
    def to(
        cls, terms: Terms, data: Int[Array, "rows variables"], weights: Array, complete: bool, with_network: bool
    ) -> "TracedFit":
        """Fits as `fit_terms` does. `complete` says that no row with some weight has a gap."""
        classes = len(terms.structure.states[terms.target])
        sample = Sample.build(terms.states, classes, data, weights, Sweep(), complete)
        details = fit_regression(terms, sample, Start.zeros(terms.prior, classes))
        if not with_network:
            return cls(sample.values, details, network=None, checks=None)
        weights = details.posterior.sharpened
        distribution = fit_distribution(terms, sample, weights)
        return cls(sample.values, details, distribution.network(terms, weights), distribution.checks)

    @property
    def weights(self) -> Weights:
        return self.details.posterior.sharpened

    def errors(
        self, key: PRNGKeyArray, terms: Terms, draws: int | Float[Array, "draws rows"]
    ) -> tuple[WeightErrors, Remainder]:
        """Draws of the weights' errors from Laplace's approximation, and what the model leaves out.

        `draws` is their number, or for each a Bayesian bootstrap's row weights, which it is to follow.
        """
        rows, posterior = self.details
        estimates = estimated(terms.states, terms.columns, terms.prior, self.values, self.details)
        normal = rows, posterior.mode.weights, estimates.variance, estimates.roots
        if isinstance(draws, int):
            deviations, _ = regression.normal_draws(key, 0, *normal, draws=draws)
        else:
            deviations, _ = regression.reweighted_draws(key, *normal, draws.T.astype(rows.counts.dtype))
        deviations, _ = around_fit(deviations, posterior, terms.prior, estimates.roots)
        sizes = [len(states) for states in terms.structure.states.values()]
        one_known, half_known = (
            gap_errors(terms.states, self.checks, estimates.relevance) if self.checks else (0.0, 0.0)
        )
        remainder = Remainder(
            by_state=tuple(jnp.split(estimates.process, np.cumsum(sizes))[:-1]),
            relevance=estimates.relevance[: len(sizes)],
            one_known=one_known,
            half_known=half_known,
            surprises=estimates.surprises,
        )
        return deviations, remainder

    def unshrunk_errors(self, key: PRNGKeyArray, terms: Terms, draws: int) -> WeightErrors:
        """Draws of the weights under the weaker prior of `unshrunk`, less the fitted weights."""
        rows, posterior = self.details
        normal = unshrunk(rows, posterior, terms.prior)
        deviations, _ = regression.normal_draws(key, 0, *normal, draws=draws)
        return deviations + (normal.weights - posterior.sharpened)[..., None]

    def drawn_tables(self, key: PRNGKeyArray, terms: Terms, errors: WeightErrors) -> Float[Array, "draws cells"]:
        """The errors as whole networks around the fitted one, as `drawn_networks.shifted_tables` makes them."""
        assert self.network is not None
        structure = terms.structure
        entry_layout = terms.entries.layout
        cases = self.details.rows.cases[:, 0]
        table_rows = dot((self.values >= 0).astype(cases.dtype), cases)[layout(structure).table_of_cell]
        # The padding's entries point past the last cell, and get 0.
        logs, rows = (
            jnp.pad(by_cell, (0, 1))[entry_layout.cells][..., None]
            for by_cell in (jnp.log(self.network.probs), table_rows)
        )
        by_class = jax.vmap(all_classes, -1, -1)(errors)
        shifts = terms.entries.scores(terms.columns, by_class.reshape(len(errors), -1)).reshape(-1, *by_class.shape[1:])
        shifts = jnp.where((entry_layout.cells < structure.cells)[..., None], shifts, 0)
        shifted = shift_block(key, 0, 1, entry_layout, logs, shifts, rows, settings.current.balancing_steps)
        by_cell = jnp.zeros((structure.cells, errors.shape[-1]), shifted.dtype)
        probs = jnp.exp(jnp.maximum(by_cell.at[entry_layout.cells].set(shifted, mode="drop"), -80))
        return (probs / layout(structure).rows.total(probs)).T


def around_fit(deviations: Any, posterior: WeightsFit, prior: Prior, roots: Roots) -> tuple[WeightErrors, Any]:
    """Normal deviations, widened for the sharpness and moved inside any constraints; and whether that converged."""
    deviations = deviations * posterior.sharpness**0.5
    return (deviations, True) if prior.signs is None else projected(deviations, posterior.sharpened, prior.signs, roots)


def scores_of(
    terms: Terms, weights: Float[Array, "columns ..."], cases: Int[ArrayLike, "cases variables"]
) -> Float[Array, "cases ..."]:
    """The regression's scores of complete cases, under one set of weights or under draws of them."""
    values = jnp.asarray(cases).T
    values = jnp.pad(values, ((0, len(terms.states.first) - len(values)), (0, 0)))
    matrix = column_values(terms.columns, values).astype(weights.dtype)
    return dot(matrix, weights.reshape(len(weights), -1)).reshape(len(matrix), *weights.shape[1:])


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
        damping = np.asarray(fit_regression(terms, sample, start).rows.damping)
    # In float32, a rare state's effect would be lost in the rounding of the loss.
    with jax.enable_x64(True):
        shares = np.asarray(sample.counts, float) / weights.sum()
        rows = RegressionRows(matrix, jnp.asarray(shares), jnp.asarray(damping, float))
        optimum = np.asarray(_maximum_likelihood(rows, np.asarray(start.weights, float), terms.prior.signs), np.float32)
    fitted = jnp.asarray(optimum)
    if not with_network:
        return fitted, None
    return fitted, fit_distribution(terms, sample, fitted).network(terms, fitted)


@jax.jit
def _maximum_likelihood(rows: RegressionRows, start: Weights, signs: Array | None) -> Weights:
    variance = jnp.full((len(start), 1), FLAT_VARIANCE, start.dtype)
    return regression.mode(rows, start, variance, signs, least_gain=0)
