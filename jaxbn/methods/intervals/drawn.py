"""The methods that draw whole networks, such as the bootstrap and the posteriors, read every answer from those."""

from dataclasses import dataclass
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbn.core.inference.percentile import LogOdds, ends_over, shortest
from jaxbn.core.inference.scoring import Logs, predict_log_proba
from jaxbn.core.model.network import Network
from jaxbn.core.numerics.spread import ByItem, Ranked, Sides, Spread
from jaxbn.errors import JaxbnError
from jaxbn.methods.intervals.protocol import Cases, Function


@dataclass(frozen=True, eq=False)
class DrawnNetworks:
    """A `Plausible` whose intervals are quantiles over drawn tables. The `kind` is "equal_tailed" or "hdi"."""

    fitted: Network
    tables: Float[Array, "draws cells"] | Logs
    kind: str = "equal_tailed"

    @classmethod
    def about_their_mean(cls, networks: Network) -> "DrawnNetworks":
        if not isinstance(networks, Network) or np.ndim(networks.probs) != 2:
            raise JaxbnError("An interval needs a batch of networks, such as plausible_networks returns.")
        return cls(Network(networks.structure, networks.probs.mean(0)), networks.probs)

    def spread(self, function: Function) -> tuple[ByItem, Spread]:
        tables = self.tables
        if isinstance(tables, Logs):
            tables = jnp.maximum(jnp.exp(tables.values), jnp.finfo(tables.values.dtype).tiny)
        draws = values_over(function, Network(self.fitted.structure, tables))
        return function(self.fitted), Shortest(draws) if self.kind == "hdi" else Ranked(draws)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        return ends_over(self.fitted.structure, self.tables, target, cases, level, self.kind)

    def class_scores(self, target: str, cases: Cases) -> Float[Array, "cases classes"]:
        return predict_log_proba(self.fitted, target, cases)


def values_over(function: Function, networks: Network) -> Float[Array, "items draws"]:
    """The function's values at each network of a batch."""
    return jax.vmap(function, out_axes=1)(networks)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Shortest:
    """A spread whose interval is the narrowest run of draws. Its tails are not equal, so it gives no test."""

    draws: Float[Array, "items draws"]

    def ends(self, tail: float, reduced: Array | None = None) -> Sides:
        return shortest(self.draws, 1 - 2 * tail, scale=lambda draws: draws)

    def tails(self, null: ByItem) -> NoReturn:
        raise JaxbnError("A shortest interval has no p-value; use the equal-tailed method 'dirichlet'.")

    @property
    def errors(self) -> NoReturn:
        raise JaxbnError("Shortest intervals cannot be simultaneous; use the equal-tailed method 'dirichlet'.")

    @property
    def undefined(self) -> ByItem:
        return Ranked(self.draws).undefined
