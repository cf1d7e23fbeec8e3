"""Intervals from a Beta distribution of given moments, and from draws of the Dirichlet posterior."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, logit
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.inference.scoring import Logs, predict_log_proba
from jaxbn.core.numerics.beta import beta_ends
from jaxbn.core.numerics.spread import ByItem, Normal, Sides, Spread
from jaxbn.methods.bayes.conjugate import Posterior
from jaxbn.methods.intervals.drawn import DrawnNetworks
from jaxbn.methods.intervals.protocol import Cases, Function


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

        def tail(of_beta: ByItem, of_normal: ByItem) -> ByItem:
            # A variance too large for any Beta makes the concentration 0 or less. A variance of 0 makes it infinite.
            of_beta = jnp.where(concentration > 0, of_beta, 0.5)
            return jnp.where(jnp.isfinite(concentration), of_beta, of_normal)

        greater, less = map(tail, by_beta, self.normal.tails(null))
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
        tables = Logs(self.posterior.log_sample(self.key, self.draws))
        return DrawnNetworks(self.posterior.mean(), tables, self.kind).spread(function)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        return self.posterior.log_odds_interval(self.key, target, cases, level, kind=self.kind, draws=self.draws)

    def class_scores(self, target: str, cases: Cases) -> Float[Array, "cases classes"]:
        return predict_log_proba(self.posterior.mean(), target, cases)
