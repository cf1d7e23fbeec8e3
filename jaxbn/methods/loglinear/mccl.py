"""Fits the default model from end to end: MCCL with regularisation that needs no setting."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.model.layout import normalised
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import devices
from jaxbn.core.numerics.chunks import padded
from jaxbn.core.numerics.packing import Packed
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.errors import JaxbnError, listing, notify
from jaxbn.methods.loglinear import settings, terms
from jaxbn.methods.loglinear.basis import Positions
from jaxbn.methods.loglinear.canonical import Canonical, canonical, cell_positions, state_positions
from jaxbn.methods.loglinear.columns import renumbered
from jaxbn.methods.loglinear.distribution import Distribution, fit_distribution
from jaxbn.methods.loglinear.fit import DrawnDeviations, Fit, remainder_of
from jaxbn.methods.loglinear.functions import Functions, WeightDraws
from jaxbn.methods.loglinear.laplace import Laplace, Remainder
from jaxbn.methods.loglinear.matrix import Matrix
from jaxbn.methods.loglinear.posterior import WeightsFit
from jaxbn.methods.loglinear.remainder import Estimates
from jaxbn.methods.loglinear.selection import NOT_FINITE
from jaxbn.methods.loglinear.shapes import Factors, RowWeights


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fit to the table in its canonical order. The methods give their results in the order of `structure`."""

    structure: Structure
    """The variables and states as they were given, with the grown graph and any hidden variable."""
    target: str
    table: Canonical
    chosen: terms.ChosenTerms
    posterior: WeightsFit
    """The fitted weights and prior, on the host. The other parts are made from this and `chosen` when asked for."""

    @property
    def losses(self) -> Float[np.ndarray, "turns"]:
        """The training log loss after each turn of the search, and then of the final fit."""
        losses = np.append(self.chosen.last.losses, self.posterior.mode.losses)
        return losses[~np.isnan(losses)]

    def tables(
        self, left_out: Int[np.ndarray, "some"] | None = None, weights: RowWeights | None = None
    ) -> Float[np.ndarray, "cells"]:
        """The tables, in float64.

        Given the row numbers in `left_out` and the `weights` of all rows, they are refitted without those rows.
        """
        model = self.chosen.terms
        if left_out is not None and weights is not None:
            # Equal rows were merged, so each distinct row loses the share of its weight that is left out.
            lost = np.bincount(self.table.row[left_out], weights[left_out], len(self.chosen.sample.counts))
            kept_shares = np.maximum(1 - lost / padded(self.table.weights, len(lost), 1), 0)
            sample = self.chosen.sample.reweighted(kept_shares)
            refit = Fit.to(model, sample, self.posterior.mode.as_start())
            fitted = refit.weights
            distribution = refit.distribution(model)
        else:
            fitted = self.posterior.sharpened
            distribution = self._distribution
        with jax.enable_x64(True):
            probs = np.asarray(distribution.places(model, np.asarray(fitted, float)))[model.places]  # type: ignore[arg-type]
        if not np.isfinite(probs).all():
            raise JaxbnError(NOT_FINITE)
        return normalised(self.structure, np.log(probs[cell_positions(model.structure, self.structure)]))

    @cached_property
    def _distribution(self) -> Distribution:
        return fit_distribution(self.chosen.terms, self.chosen.sample, self.posterior.sharpened)

    def sums_out_gaps(self) -> bool:
        """See `Distribution.sums_out_gaps`."""
        return self._distribution.sums_out_gaps()

    def scores(self, visible: Structure) -> Float[np.ndarray, "visible_cells"]:
        """A number for each cell of the `visible` structure. Their sum over a complete row's cells is its score."""
        functions, columns, weights = self._for_given_order(np.asarray(self.posterior.sharpened, float)[..., None])
        return functions.potentials(visible, self.target, columns, weights)[:, 0]

    @property
    def fit(self) -> Fit:
        """The `Fit`. Its matrix is built anew each time, since that would be most of what a model holds."""
        sample = self.chosen.sample
        matrix = Matrix.build(self.chosen.terms.columns, sample.values, sample.gaps, sample.sweep)
        return Fit(sample, matrix, self.posterior)

    def contradicted(self, monotone: Mapping[str, int]) -> list[str]:
        """The constrained features along which the fit's residuals clearly run the other way, by a score test."""
        rows = len(self.table.data)
        slopes = self.posterior.slopes[:rows, 0]
        curvatures = self.posterior.curvatures[:rows, 0]
        names = []
        for name, direction in monotone.items():
            variable = self.table.structure.index(name)
            line = np.append(self.chosen.basis.scale[variable].astype(float), np.nan)[self.table.data[:, variable]]
            on_scale = ~np.isnan(line)
            weights = curvatures[on_scale]
            centred = line[on_scale] - line[on_scale] @ weights / (weights.sum() + 1e-30)
            if direction * centred @ slopes[on_scale] < -settings.current.contrary_z * np.sqrt(centred**2 @ weights):
                names.append(name)
        return names

    def left_out_scores(self) -> Float[np.ndarray, "rows states"]:
        """Each training row's log probabilities up to a constant, had it been left out, by the target's states."""
        scores = np.asarray(self.posterior.left_out)[self.table.row]
        if scores.shape[1] == 1:  # The one score is of the second class against the first.
            scores = np.hstack([0 * scores, scores])
        return self._as_given(self.target, scores, axis=1)

    @cached_property
    def _estimates(self) -> Estimates:
        return self.fit.estimates(self.chosen.terms)

    def _as_given(self, name: str, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Reorders `values` along an `axis`, from a variable's canonical states to its states as they were given."""
        return values.take(state_positions(self.table.structure, self.structure, name), axis)

    def laplace(self, key: PRNGKeyArray, draws: int | Float[np.ndarray, "draws rows"]) -> Laplace:
        """`Fit.errors`, for the intervals of predictions. Row weights in `draws` follow the rows as given."""
        model = self.chosen.terms
        if not isinstance(draws, int):
            room = len(self.chosen.sample.counts)
            draws = np.stack([np.bincount(self.table.row, weights, room) for weights in draws])
        drawn = self.fit.errors(key, model, self._estimates, draws)
        return self._as_laplace(drawn, bounded=model.prior.signs is not None)

    def unshrunk_laplace(self, key: PRNGKeyArray, draws: int) -> Laplace:
        """`Fit.unshrunk_errors`, for the intervals of effects and contrasts."""
        return self._as_laplace(self.fit.unshrunk_errors(key, self.chosen.terms, draws), bounded=False)

    def _as_laplace(self, drawn: DrawnDeviations, bounded: bool) -> Laplace:
        if not drawn.converged:
            notify("The solver for the weights' errors had not converged, so the intervals may be too narrow.")
        functions, columns, deviations = self._for_given_order(drawn.errors)
        return Laplace(functions, columns, Packed.of(deviations, bounded))

    def _for_given_order(self, weights: WeightDraws) -> tuple[Functions, Factors, WeightDraws]:
        """The regression without its padding, for the variables and states as they were given."""
        used, columns = renumbered(self.chosen.last.columns)
        weights = weights[: len(columns)]
        if weights.shape[1] > 1:
            weights = self._as_given(self.target, weights, axis=1)
        else:  # The one score is of the second class against the first, which the canonical order may have swapped.
            weights = weights * self._as_given(self.target, np.array([-1, 1], np.float32))[1]
        return self._functions(used), columns, weights

    def _functions(self, used: Int[np.ndarray, "functions"]) -> Functions:
        """These functions of the basis, of which the first is the constant. The others are 0 at a gap."""
        values = [np.ones(1, np.float32)]
        variables = [-1]
        for function in used[1:]:
            name = self.table.structure.variables[self.chosen.basis.variable[function]]
            values.append(np.append(np.float32(0), self._as_given(name, self.chosen.basis.values[function])))
            variables.append(self.structure.index(name))
        return Functions(values, np.array(variables))

    def remainder(self, binned: Collection[str], for_gaps: bool = True) -> Remainder:
        """See `remainder_of`. Unless it is `for_gaps`, the features' distribution need not be fitted."""
        checks = self._distribution.checks if for_gaps else None
        found = remainder_of(self.chosen.terms, self._estimates, checks, binned)
        names = self.structure.variables[: len(self.table.structure.variables)]  # This leaves the hidden variable out.
        variables = [self.table.structure.index(name) for name in names]
        return Remainder(
            by_state=tuple(self._as_given(name, found.by_state[k]) for name, k in zip(names, variables, strict=True)),
            relevance=found.relevance[variables],
            one_known=float(found.one_known),
            half_known=float(found.half_known),
            overconfidence=float(found.overconfidence),
            surprises=self._as_given(self.target, found.surprises),
        )


def fitted_to(
    structure: Structure, target: str, data: ArrayLike, weights: ArrayLike | None, options: terms.Options
) -> Fitted:
    """Puts the table in its canonical order, chooses the terms, and fits them from where the search ended."""
    # A monotone constraint is about the second class, so the classes must then keep their order.
    ordered = set(options.positions)
    if any(options.monotone.values()):
        ordered.add(target)
    rows, cases = terms.training_rows(structure, target, data, weights)
    table = canonical(structure, target, rows, cases, ordered)
    chosen = terms.choose(table.structure, target, table.data, table.weights, options)
    start = chosen.last.fit.mode.as_start()
    posterior = jax.device_get(Fit.to(chosen.terms, chosen.sample, start).posterior)
    options.progress(int(np.isfinite(posterior.mode.losses).sum()))
    if not np.isfinite(posterior.sharpened).all():
        raise JaxbnError(NOT_FINITE)
    if not posterior.mode.converged:
        notify("Tuning had not converged when it stopped, so the last model is kept; check it with evaluate.")
    grown = chosen.terms.structure
    hidden = {name: states for name, states in grown.states.items() if name not in structure.states}
    as_given = Structure({**structure.states, **hidden}, grown.parents)
    fitted = Fitted(as_given, target, table=table, chosen=chosen, posterior=posterior)
    if contradicted := fitted.contradicted(options.monotone):
        notify(
            f"The training rows run against the monotone constraint on {listing(contradicted)}, which is kept. Check "
            f"its sign: 1 means that {structure.states[target][1]!r} never gets less likely as the column rises."
        )
    return fitted


def fit_mccl(
    structure: Structure,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    *,
    weights: Float[ArrayLike, "rows"] | None = None,
    positions: Positions | None = None,
    monotone: Mapping[str, int] | None = None,
    grow: int = 0,
    hidden: bool = False,
    mesh: Mesh | None = None,
) -> Network:
    r"""Fits the default classifier's network by MCCL, regularised from the training data alone.

    MCCL maximises the conditional log likelihood of the class,

    $$\sum_i n_i \log P(y_i \mid x_i)$$

    where row $i$ stands for $n_i$ cases. Here it does so under a normal prior whose scales are fitted too. This is
    `choose_terms` and then `fit_terms`, which give the details. The result does not depend on the order of the rows,
    variables or unordered states. It is not for use under `jit`. A `Notice` says if the fit did not converge.

    Args:
        structure: The graph to start from. The target must be a parent of every other variable, and each one's parents
            must be joined to one another, as in naive Bayes and TAN.
        target: The class variable.
        data: Encoded rows, `[rows, variables]`, with -1 for a gap. Rows without a class are left out.
        weights: How many cases each row stands for.
        positions: For each ordered feature, a rising number for each state, along which its effect is kept smooth.
            A state with NaN is off that scale.
        monotone: For ordered features, 1 if the second of two classes must never get less likely as they rise, or -1
            if it must never get more likely.
        grow: The graph gains the edges that the data supports, until a feature has this many others as parents.
        hidden: Whether the network may have a hidden variable, last among its variables, which improves predictions
            with absent columns. Rows for such a network need a last column of -1.
        mesh: The devices to spread the rows over, each of which holds only its own. The terms are chosen on one device,
            from at most 65,536 rows.

    Returns:
        A `Network` with the variables and states in the order given, on the grown graph.

    Raises:
        JaxbnError: If the graph does not suit this model, no row has both a class and some weight, an option does not
            suit the variables, or the loss stops being finite.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> import numpy as np
        >>> truth = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), truth, 500)
        >>> naive = jaxbn.naive_bayes(truth.structure.states, "Payment")
        >>> network = jaxbn.fit_mccl(naive, "Payment", data)
        >>> class_shares = np.bincount(data[:, naive.index("Payment")]) / 500
        >>> np.allclose(network.table("Payment"), class_shares, atol=0.01)
        True

    References:
        Wijayatunga, eq. 7.
    """
    options = terms.Options(positions or {}, monotone or {}, grow, hidden, sweep=Sweep(devices.flat(mesh)))
    with jax.enable_x64(False):
        fitted = fitted_to(structure, target, data, weights, options)
        probs = fitted.tables()
    return Network(fitted.structure, jnp.asarray(probs))
