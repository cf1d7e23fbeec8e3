"""The Beta distribution as a spread, and the Dirichlet posterior, whose every single cell has that distribution."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, logit
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray
from scipy.special import betaincinv

from jaxbn.bayes.conjugate import Posterior
from jaxbn.inference.percentile import LogOdds
from jaxbn.inference.scoring import Logs
from jaxbn.intervals.drawn import DrawnNetworks
from jaxbn.intervals.protocol import Cases, Function
from jaxbn.model.layout import table_of
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe
from jaxbn.numerics.spread import ByItem, Normal, Sides, Spread, tail_of

MOST_LOG_ODDS = 25
"""Beta quantiles are found at log-odds no further from 0 than this, and then shifted by the rest. This keeps the
smaller probability above 1e-11, so that one minus it still differs from 1 in float64."""


def beta_ends(log_odds: Array, concentration: Array, tail: ArrayLike) -> tuple[Array, Array]:
    """The ends, in log-odds, of the Beta whose mean has these log-odds, and whose two parameters have this sum.

    They are found on the host, since JAX has no Beta quantile. Where the sum is not above 0, no Beta is so wide, and
    the interval is everything. Where it is not finite, the interval is the mean alone.
    """

    def on_host(*arrays: Any) -> np.ndarray:
        return _quantiles(*(np.asarray(array, float)[..., None] for array in arrays)).astype(log_odds.dtype)

    result_type = jax.ShapeDtypeStruct((*log_odds.shape, 2), log_odds.dtype)
    tails = jnp.broadcast_to(tail, log_odds.shape)
    ends = jax.pure_callback(on_host, result_type, log_odds, concentration, tails, vmap_method="broadcast_all")
    return ends[..., 0], ends[..., 1]


def _quantiles(log_odds: np.ndarray, concentration: np.ndarray, tail: np.ndarray) -> Float[np.ndarray, "... 2"]:
    tails = np.concatenate([tail, 1 - tail], -1)
    # The ends are found for the smaller of p and 1 - p, which keeps its precision, and mirrored where that is 1 - p.
    magnitude = np.abs(log_odds)
    with np.errstate(all="ignore"):
        smaller = 1 / (1 + np.exp(np.minimum(magnitude, MOST_LOG_ODDS)))
        a = smaller * concentration
        b = (1 - smaller) * concentration
        ends = np.log(betaincinv(a, b, tails)) - np.log(betaincinv(b, a, 1 - tails))
        ends = np.where(concentration > 0, ends, [-np.inf, np.inf]) - np.maximum(magnitude - MOST_LOG_ODDS, 0)
    ends = np.where(log_odds > 0, -ends[..., ::-1], ends)
    return np.where(np.isfinite(concentration), ends, log_odds)


def concentration_of(log_odds: Array, variance: Array) -> Array:
    """The sum of a Beta's parameters, from the log-odds of its mean and their variance to first order."""
    magnitude = jnp.minimum(jnp.abs(log_odds), MOST_LOG_ODDS)
    return 1 / (variance * jax.nn.sigmoid(magnitude) * jax.nn.sigmoid(-magnitude)) - 1


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Beta:
    """The spread of some probabilities, as the Beta distributions that have the moments of a normal one."""

    normal: Normal

    def ends(self, tail: float, reduced: Array | None = None) -> Sides:
        lower, upper = beta_ends(logit(self.normal.centre), self._concentration, tail if reduced is None else reduced)
        return jax.nn.sigmoid(lower), jax.nn.sigmoid(upper)

    def tails(self, null: ByItem) -> Sides:
        mean = self.normal.centre
        concentration = self._concentration
        a = mean * concentration
        b = (1 - mean) * concentration
        inside = jnp.clip(null, 0, 1)
        by_beta = betainc(a, b, inside), betainc(b, a, 1 - inside)
        greater, less = (
            jnp.where(jnp.isfinite(concentration), jnp.where(concentration > 0, tail, 0.5), of_a_point)
            for tail, of_a_point in zip(by_beta, self.normal.tails(null), strict=True)
        )
        return greater, less

    @property
    def errors(self) -> Float[Array, "items k"]:
        return self.normal.errors

    @property
    def undefined(self) -> ByItem:
        return jnp.maximum(self.normal.undefined, jnp.isnan(logit(self.normal.centre)).astype(self.errors.dtype))

    @property
    def _concentration(self) -> ByItem:
        mean = self.normal.centre
        return mean * (1 - mean) / (self.errors**2).sum(1) - 1


@dataclass(frozen=True, eq=False)
class DirichletDraws:
    """Draws from the conjugate posterior. A probability that is one cell of a table gets its exact ends instead."""

    key: PRNGKeyArray
    posterior: Posterior
    draws: int
    kind: str

    def spread(self, function: Function) -> tuple[ByItem, Spread]:
        return self._networks().spread(function)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        drawn = self._networks().class_ends(target, cases, level)
        structure = self.posterior.structure
        known = safe.concrete(cases)
        if self.kind == "hdi" or known is None or not (is_a_row := _is_a_table_row(structure, target, known)).any():
            return drawn
        parents = tuple(known[:, structure.index(name)] for name in structure.parents[target])
        table = table_of(structure, self.posterior.concentration, target)
        rows = jnp.broadcast_to(table[parents], drawn.lower.shape)
        totals = jnp.broadcast_to(rows.sum(1, keepdims=True), rows.shape)
        lower, upper = beta_ends(safe.log_odds(jnp.log(rows), 1), totals, tail_of(level))
        is_exact = is_a_row[:, None] & jnp.isfinite(drawn.lower)  # A lone class is certain, and has no Beta.
        return drawn._replace(
            lower=jnp.where(is_exact, lower, drawn.lower), upper=jnp.where(is_exact, upper, drawn.upper)
        )

    def _networks(self) -> DrawnNetworks:
        return DrawnNetworks(self.posterior.mean(), Logs(self.posterior.log_sample(self.key, self.draws)), self.kind)


def _is_a_table_row(structure: Structure, target: str, cases: Cases) -> Bool[np.ndarray, "cases"]:
    """Marks the cases that have all of the target's parents, and none of its descendants."""
    parents = [structure.index(name) for name in structure.parents[target]]
    descendants = {target}
    for name in structure.order:
        if descendants.intersection(structure.parents[name]):
            descendants.add(name)
    below = [structure.index(name) for name in descendants - {target}]
    return np.asarray((cases[:, parents] >= 0).all(1) & (cases[:, below] < 0).all(1))
