"""The Beta distribution as a spread, and the Dirichlet posterior as what a training set leaves plausible."""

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
        tables = Logs(self.posterior.log_sample(self.key, self.draws))
        return DrawnNetworks(self.posterior.mean(), tables, self.kind).spread(function)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        return self.posterior.log_odds_interval(self.key, target, cases, level, kind=self.kind, draws=self.draws)

    def class_scores(self, target: str, cases: Cases) -> Float[Array, "cases classes"]:
        return predict_log_proba(self.posterior.mean(), target, cases)
