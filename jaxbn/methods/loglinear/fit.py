"""Fits the default model's terms, and gives the fit's errors, as pure functions of the rows.

A study traces these functions, and a classifier calls them from the host. There, `jax.device_get` hands small results
to NumPy, which needs no compiling. It leaves traced values as they are.
"""

import math
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics import devices, tracing
from jaxbn.core.numerics.chunks import padded
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.derivatives import refusing_derivatives
from jaxbn.core.numerics.linear import dot
from jaxbn.core.numerics.sweep import Sweep, rows_at_once
from jaxbn.methods.loglinear import regression, settings
from jaxbn.methods.loglinear.columns import column_values
from jaxbn.methods.loglinear.distribution import Distribution, fit_distribution
from jaxbn.methods.loglinear.drawn_networks import shift_block
from jaxbn.methods.loglinear.features import Checks
from jaxbn.methods.loglinear.laplace import Remainder
from jaxbn.methods.loglinear.matrix import Matrix
from jaxbn.methods.loglinear.posterior import Start, WeightsFit
from jaxbn.methods.loglinear.projection import projected
from jaxbn.methods.loglinear.regression import RegressionRows
from jaxbn.methods.loglinear.remainder import Estimates, estimated, gap_errors
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import Weights, all_classes
from jaxbn.methods.loglinear.terms import Terms
from jaxbn.methods.loglinear.unshrunk import NormalPosterior, unshrunk

WeightErrors = Float[Any, "columns classes draws"]


class DrawnDeviations(NamedTuple):
    """Draws of the weights, less the fitted weights."""

    errors: WeightErrors
    converged: Bool[Any, ""]
    """Whether the solvers behind them converged."""


class Fit(NamedTuple):
    """The regression, fitted to one training set. The methods work out the model's other parts from it."""

    sample: Sample
    matrix: Matrix
    posterior: WeightsFit

    @classmethod
    def to(cls, terms: Terms, sample: Sample, start: Start | None = None) -> "Fit":
        """Fits the weights and their prior, which is all that complete rows need."""
        start = start or Start.zeros(terms.prior, classes=sample.counts.shape[1])
        updates = settings.current.final_prior_updates
        return cls(sample, *sample.fit(terms.states, terms.columns, terms.prior, start, updates, finish=True))

    @property
    def weights(self) -> Weights:
        """The weights that predict."""
        return self.posterior.sharpened

    @property
    def rows(self) -> RegressionRows:
        return RegressionRows(self.matrix, self.sample.counts, self.posterior.mode.damping)

    def distribution(self, terms: Terms) -> Distribution:
        """Fits the features' distribution, which rows with gaps need."""
        return fit_distribution(terms, self.sample, self.weights)

    def estimates(self, terms: Terms) -> Estimates:
        """What both the `errors` and the remainder are made from."""
        return estimated(terms.states, terms.columns, self.sample.values, self.rows, self.posterior)

    def errors(
        self, key: PRNGKeyArray, terms: Terms, estimates: Estimates, draws: int | Float[Any, "draws rows"]
    ) -> DrawnDeviations:
        """The errors of predictions, by Laplace's approximation.

        `draws` is the number of draws. It may instead hold a Bayesian bootstrap's row weights for each draw, and the
        draw then goes the way that those weights move the fit.
        """
        normal = NormalPosterior(
            self.rows, self.posterior.mode.weights, self.posterior.variances[:, None], estimates.roots
        )
        if isinstance(draws, int):
            deviations, converged = self._normal_draws(key, normal, draws)
        else:
            cases = draws.T.astype(self.sample.counts.dtype)
            deviations, converged = jax.device_get(regression.reweighted_draws(key, *normal, cases))
        deviations = deviations * self.posterior.sharpness**0.5
        if terms.prior.signs is None:
            return DrawnDeviations(deviations, converged)
        moved, solved = jax.device_get(projected(deviations, self.weights, terms.prior.signs, estimates.roots))
        return DrawnDeviations(moved, converged & solved)

    def unshrunk_errors(self, key: PRNGKeyArray, terms: Terms, draws: int) -> DrawnDeviations:
        """The errors of effects and contrasts, which are drawn under the weaker prior of `unshrunk`."""
        normal = unshrunk(self.rows, self.posterior, terms.prior)
        deviations, converged = self._normal_draws(key, normal, draws)
        # An interval is centred on the draws' mean, so that is made exact.
        shift = jax.device_get(normal.weights) - self.weights
        return DrawnDeviations(deviations - deviations.mean(-1, keepdims=True) + shift[..., None], converged)

    def _normal_draws(self, key: PRNGKeyArray, normal: NormalPosterior, draws: int) -> DrawnDeviations:
        """Draws from the `normal` posterior. A large regression with over two classes gets fewer than `draws`."""
        columns, classes = normal.weights.shape
        batch = draws
        if classes > 1:
            # Each draw then solves a system, at a cost of rows times weights. All draws together may cost 2**31.
            affordable = 2**31 // (self.sample.used_rows * columns * classes)
            fewest = settings.current.fewest_draws
            draws = min(draws, max(1, affordable // fewest) * fewest)
            # The draws go in equal batches, whose scores have about 2**24 numbers at most.
            scores = rows_at_once(len(self.sample.counts), columns) * classes
            batch = math.ceil(draws / math.ceil(draws * scores / 2**24))
        return jax.device_get(_in_batches(key, normal, draws, batch))

    def drawn_tables(
        self, key: PRNGKeyArray, terms: Terms, network: Network, errors: WeightErrors
    ) -> Float[Array, "draws cells"]:
        """The errors as whole networks around the fitted `network`, as `drawn_networks.shifted_tables` makes them."""
        structure = terms.structure
        entry_layout = terms.entries.layout
        cases = self.rows.cases[:, 0]
        table_rows = dot((self.sample.values >= 0).astype(cases.dtype), cases)[layout(structure).table_of_cell]
        # The padding's entries point past the last cell, and get 0.
        logs = jnp.pad(jnp.log(network.probs), (0, 1))[entry_layout.cells][..., None]
        rows = jnp.pad(table_rows, (0, 1))[entry_layout.cells][..., None]
        by_class = jax.vmap(all_classes, in_axes=-1, out_axes=-1)(errors)
        shifts = terms.entries.scores(terms.columns, by_class.reshape(len(errors), -1)).reshape(-1, *by_class.shape[1:])
        shifts = jnp.where((entry_layout.cells < structure.cells)[..., None], shifts, 0)
        block, blocks = 0, 1  # All draws go in one block.
        shifted = shift_block(key, block, blocks, entry_layout, logs, shifts, rows, settings.current.balancing_steps)
        by_cell = jnp.zeros((structure.cells, errors.shape[-1]), shifted.dtype)
        probs = jnp.exp(jnp.maximum(by_cell.at[entry_layout.cells].set(shifted, mode="drop"), -80))
        return (probs / layout(structure).rows.total(probs)).T


@partial(light_jit, static_argnames=("draws", "batch"))
def _in_batches(key: PRNGKeyArray, normal: NormalPosterior, draws: int, batch: int) -> DrawnDeviations:
    """`regression.normal_draws`, in batches. `draws` is the number in all, and `batch` the number in each."""
    numbers = jnp.arange(math.ceil(draws / batch), dtype=jnp.int32)
    batches, converged = jax.lax.map(lambda number: regression.normal_draws(key, number, *normal, batch), numbers)
    deviations = jnp.moveaxis(batches, 0, 2).reshape(*normal.weights.shape, -1)
    return DrawnDeviations(deviations[..., :draws], converged.all())


def remainder_of(terms: Terms, estimates: Estimates, checks: Checks | None, binned: Collection[str] = ()) -> Remainder:
    """What the model leaves out. The states of `binned` features are ranges, within which their effects vary.

    Without the `checks` of the features' distribution, it serves only complete rows.
    """
    one_known = half_known = overconfidence = 0.0
    if checks is not None:
        one_known, half_known, overconfidence = jax.device_get(gap_errors(terms.states, checks, estimates.relevance))
    estimates = jax.device_get(estimates)
    by_state = []
    first = 0
    for name, states in terms.visible.states.items():
        variances = estimates.process + estimates.within_bins if name in binned else estimates.process
        by_state.append(variances[first : first + len(states)])
        first += len(states)
    relevance = estimates.relevance[: len(by_state)]
    return Remainder(tuple(by_state), relevance, one_known, half_known, overconfidence, estimates.surprises)


def scores_of(
    terms: Terms, weights: Float[Array, "columns ..."], cases: Int[ArrayLike, "cases variables"]
) -> Float[Array, "cases ..."]:
    """The regression's scores of complete cases, under one set of weights or under draws of them."""
    values = jnp.asarray(cases).T
    values = padded(jnp.asarray(values), len(terms.states.first))
    matrix = column_values(terms.columns, values).astype(weights.dtype)
    return dot(matrix, weights.reshape(len(weights), -1)).reshape(len(matrix), *weights.shape[1:])


class TermsFit(NamedTuple):
    """The result of `fit_terms`: the network, and the regression behind it.

    Attributes:
        network: The fitted network, in float32.
        weights: The regression's weights, `[columns, classes]`. Two classes have one column of weights, for the second
            against the first. The columns are padded to a few sizes.
        variances: The fitted prior variance of each column's weights, `[columns]`.
        losses: The training log loss after each turn of fitting weights and prior, then NaN.
        converged: Whether the weights settled, and the tables are finite.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> truth = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), truth, 500)
        >>> naive = jaxbn.naive_bayes(truth.structure.states, "Payment")
        >>> fit = jaxbn.fit_terms(jaxbn.choose_terms(naive, "Payment", data), data)
        >>> bool(fit.converged), fit.network.structure == naive, fit.weights.shape
        (True, True, (128, 1))
    """

    network: Network
    weights: Weights
    variances: Float[Array, "columns"]
    losses: Float[Array, "turns"]
    converged: Bool[Array, ""]


def fit_terms(
    terms: Terms,
    data: Int[ArrayLike, "rows variables"],
    weights: Float[ArrayLike, "rows"] | None = None,
    *,
    mesh: Mesh | None = None,
) -> TermsFit:
    r"""Fits the default model's weights, prior and tables, given its terms.

    The regression's weights $w$ maximise the penalised conditional log likelihood

    $$\sum_i n_i \log P(y_i \mid x_i) - \sum_{c,y} \frac{w_{cy}^2}{2\sigma_c^2}$$

    where row $i$ stands for $n_i$ cases, and the prior variances $\sigma_c^2$ are fitted by marginal likelihood. The
    weights are then multiplied by the factor that minimises the approximate leave-one-out log loss. The network is

    $$P(y, h, x) \propto e^{f_y(x)}\, g(h, x)$$

    where $f$ is the regression's score and $h$ is any hidden variable. $g$ does not change the prediction for a
    complete row, and is fitted to predict rows with gaps. This function works under `jit` and `vmap`.

    Args:
        terms: The result of `choose_terms`, on these rows or on others with the same variables.
        data: Encoded rows, `[rows, variables]`, with -1 for a gap, and without a column for the hidden variable.
        weights: How many cases each row stands for. Folds and resamples can be given as weights.
        mesh: The devices to spread the rows over. Each holds only its own.

    Returns:
        A `TermsFit`: the network, in float32, with the regression behind it and whether it `converged`.

    Raises:
        JaxbnError: If the rows or the weights do not suit the terms' variables.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> import numpy as np
        >>> truth = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), truth, 500)
        >>> naive = jaxbn.naive_bayes(truth.structure.states, "Payment")
        >>> terms = jaxbn.choose_terms(naive, "Payment", data)
        >>> even_rows = np.arange(500) % 2 == 0
        >>> fit = jaxbn.fit_terms(terms, data, weights=even_rows)
        >>> bool(fit.converged)
        True

    References:
        MacKay (1992), for the prior's scales. Roos et al. (2005), for turning the regression into a network.
    """
    rows = checked(terms.visible, data)
    cases = kernel_weights(weights, len(rows))
    if tracing.is_traced(cases):
        cases = refusing_derivatives("The default model's fit has no derivative; use tune, which has.", cases)
    classes = len(terms.structure.states[terms.target])
    fit = Fit.to(terms, Sample.build(terms.states, classes, rows, cases, Sweep(devices.flat(mesh))))
    network = fit.distribution(terms).network(terms, fit.weights)
    mode = fit.posterior.mode
    converged = mode.converged & jnp.isfinite(network.probs).all()
    return TermsFit(network, fit.weights, fit.posterior.variances, mode.losses, converged)
