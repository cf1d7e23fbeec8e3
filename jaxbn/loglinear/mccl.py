"""The default model from end to end: MCCL with regularisation that needs no setting."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, notify
from jaxbn.loglinear import regression, remainder, terms
from jaxbn.loglinear.canonical import Canonical, canonical, cell_positions, state_positions
from jaxbn.loglinear.functions import Functions
from jaxbn.loglinear.laplace import Laplace
from jaxbn.loglinear.remainder import Estimates, Remainder
from jaxbn.loglinear.terms import Chosen, Details, TermsFit
from jaxbn.model.layout import normalised
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import random
from jaxbn.numerics.chunks import Progress
from jaxbn.numerics.packing import Packed

FEWEST_DRAWS = 50


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fit to the table in its canonical order. The methods give their results in the order of `structure`."""

    structure: Structure
    """The variables and states as they were given, with the grown graph and any hidden variable."""
    target: str
    table: Canonical
    chosen: Chosen
    fit: TermsFit
    details: Details

    @classmethod
    def to(
        cls,
        structure: Structure,
        target: str,
        data: ArrayLike,
        weights: ArrayLike | None,
        positions: Mapping[str, ArrayLike],
        monotone: Mapping[str, int],
        grow: int,
        hidden: bool,
        progress: Progress,
    ) -> "Fitted":
        """Arguments are as for `choose_terms`."""
        ordered = {*positions, *([target] if any(monotone.values()) else [])}
        table = canonical(structure, target, *terms.training_rows(structure, target, data, weights), ordered)
        chosen = terms.choose(
            table.structure, target, table.data, table.weights, positions, monotone, grow, hidden, progress
        )
        fit, details = terms.fit_sample(chosen.terms, chosen.sample, (chosen.last.fit.weights, chosen.last.fit.effects))
        progress(int(np.isfinite(np.asarray(fit.losses)).sum()))
        if not np.isfinite(np.asarray(fit.network.probs)).all():
            raise JaxbnError("The loss stopped being finite while tuning; fit with objective='likelihood'.")
        if not fit.converged:
            notify("Tuning had not converged when it stopped, so the last model is kept; check it with evaluate.")
        grown = chosen.terms.structure
        states = {
            name: structure.states.get(name, grown.states[name]) for name in (*structure.variables, *grown.variables)
        }
        return cls(Structure(states, grown.parents), target, table, chosen, fit, details)

    @property
    def losses(self) -> np.ndarray:
        losses = np.append(self.chosen.last.losses, self.fit.losses)
        return losses[~np.isnan(losses)]

    def tables(self, left_out: np.ndarray | None = None, weights: np.ndarray | None = None) -> np.ndarray:
        """`[cells]`, in float64. Given the numbers of rows to leave out and all rows' `weights`, those of a refit."""
        fit = self.fit
        if left_out is not None and weights is not None:
            sample = self.chosen.sample
            posterior = self.details.posterior
            lost = np.bincount(self.table.row[left_out], weights[left_out], len(sample.classes))
            totals = np.pad(self.table.weights, (0, len(lost) - len(self.table.weights)), constant_values=1)
            classes = np.asarray(sample.classes) * np.maximum(1 - lost / totals, 0)[:, None].astype(np.float32)
            start = posterior.weights, posterior.effects
            fit = terms.fit_sample(self.chosen.terms, sample._replace(classes=jax.device_put(classes)), start)[0]
        probs = np.asarray(fit.network.probs, float)[cell_positions(fit.network.structure, self.structure)]
        return normalised(self.structure, np.log(probs))

    @cached_property
    def _estimates(self) -> Estimates:
        own = self.chosen.terms
        return remainder.estimated(own.states, own.columns, own.prior, self.chosen.sample.values, *self.details)

    def _in_own_order(self, name: str, values: np.ndarray) -> np.ndarray:
        """`values`, whose first axis starts with a variable's canonical states, for its states as they were given."""
        return values[state_positions(self.table.structure, self.structure, name)]

    def laplace(self, key: Array, draws: int) -> Laplace:
        """At most `draws` draws: fewer for a large regression with over two classes."""
        rows = self.details.rows
        weights = self.details.posterior.weights
        found = self._estimates
        size = draws
        if weights.shape[1] > 1:
            affordable = 2**31 // (len(self.table.data) * weights.size) // FEWEST_DRAWS * FEWEST_DRAWS
            draws = min(draws, max(FEWEST_DRAWS, affordable))
            size = -(-draws // -(-draws * rows.classes.size // 2**24))
        blocks = [
            regression.normal_draws(random.raw_key_of(part), rows, weights, found.variance, found.roots, size)
            for part in jax.random.split(key, -(-draws // size))
        ]
        parts, converged = zip(*blocks, strict=True)
        if not all(converged):
            notify("The solver for the weights' errors had not converged, so the intervals may be too narrow.")
        columns = self.chosen.last.columns
        basis = self.chosen.basis
        deviations = (
            np.concatenate(parts, -1)[: len(columns), :, :draws] * float(self.details.posterior.sharpness) ** 0.5
        )
        if weights.shape[1] > 1:
            deviations = self._in_own_order(self.target, deviations.swapaxes(0, 1)).swapaxes(0, 1)

        used, factors = np.unique(np.append(0, columns), return_inverse=True)
        names = [self.table.structure.variables[variable] for variable in basis.variable[used[1:]]]
        values = [
            np.append(np.float32(0), self._in_own_order(name, own))
            for name, own in zip(names, basis.values[used[1:]], strict=True)
        ]
        functions = Functions([np.ones(1, np.float32), *values], np.array([-1, *map(self.structure.index, names)]))
        return Laplace(functions, factors[1:].reshape(columns.shape), Packed.of(deviations))

    def remainder(self, binned: Collection[str]) -> Remainder:
        """The states of the `binned` features are ranges of numbers, within which their effects vary."""
        found = jax.device_get(self._estimates)
        first = self.chosen.terms.states.first
        own = self.table.structure
        names = self.structure.variables[: len(own.variables)]
        process = found.process
        within = found.within_bins
        by_state = tuple(
            self._in_own_order(name, (process + within * (name in binned))[first[own.index(name)] :]) for name in names
        )
        relevance = found.relevance[[own.index(name) for name in names]]
        surprises = self._in_own_order(self.target, found.surprises)
        return Remainder(by_state, relevance, float(found.one_known), float(found.half_known), surprises)


def fit_mccl(
    structure: Structure,
    target: str,
    data: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    positions: Mapping[str, ArrayLike] | None = None,
    monotone: Mapping[str, int] | None = None,
    grow: int = 0,
    hidden: bool = False,
) -> Network:
    """The default classifier's network: MCCL (eq. 7 of Wijayatunga), regularised from the training data alone.

    It is `choose_terms`, which describes the arguments, and then `fit_terms`. The result does not depend on the order
    of the rows, variables or unordered states. Not for use under `jit`.
    """
    with jax.enable_x64(False):
        fitted = Fitted.to(
            structure, target, data, weights, positions or {}, monotone or {}, grow, hidden, lambda _: None
        )
        probs = fitted.tables()
    return Network(fitted.structure, jnp.asarray(probs))
