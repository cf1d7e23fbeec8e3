"""Gives a prediction's posterior variance, and intervals from it, by the delta method."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Float, Int
from scipy.special import ndtri

from jaxbn.core.inference.blanket import Blanket
from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.inference.routing import Route
from jaxbn.core.inference.scoring import Logs, predict_log_proba, prepared, score
from jaxbn.core.model.layout import TableRows, layout
from jaxbn.core.model.network import Network
from jaxbn.core.model.shapes import ByRowAndClass
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.beta import beta_ends, concentration_of
from jaxbn.core.numerics.chunks import chunk_size, map_padded_chunks
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.core.numerics.spread import ByItem, Normal, Spread, tail_of
from jaxbn.errors import JaxbnError, check_level, not_found
from jaxbn.methods.bayes.conjugate import Posterior
from jaxbn.methods.intervals.beta import Beta
from jaxbn.methods.intervals.protocol import Cases, Function


def delta_variance(posterior: Posterior, target: str, data: Int[ArrayLike, "rows variables"]) -> ByRowAndClass:
    r"""Approximates the posterior variance of each class's probability, without drawing networks.

    The prediction $p = P(\text{class} \mid \text{row})$ is taken as linear in the tables about their posterior mean.
    The tables' rows are independent Dirichlets, so

    $$\operatorname{Var}(p) \approx \sum_j \frac{1}{\alpha_j + 1}
    \left[ \sum_k \mu_{jk} \, g_{jk}^2 - \Big( \sum_k \mu_{jk} \, g_{jk} \Big)^2 \right]$$

    where $j$ runs over the rows of all tables, $\alpha_j$ is a row's total concentration, $\mu_{jk}$ is the mean of its
    cell $k$, and $g_{jk}$ is the derivative of $p$ by that cell. The derivatives are taken through the inference by
    automatic differentiation, so missing values are summed out.

    Args:
        posterior: The posterior of the tables, from `bayes.posterior`.
        target: The name of the variable to predict.
        data: The encoded cases, `[rows, variables]`, with -1 for a missing value.

    Returns:
        The variances, `[rows, classes]`.

    Examples:
        For a lone variable the result is exact. Here it is the variance of a Beta(3, 2) distribution.

        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> posterior = jaxbn.bayes.posterior(coin, np.array([[0], [0], [1]]), "uniform")
        >>> variance = jaxbn.delta_variance(posterior, "toss", np.array([[-1]]))
        >>> round(float(variance[0, 0]), 4)
        0.04

    References:
        Van Allen, Greiner and Hooper (2001).
    """
    log_odds, variance = _moments(posterior, target, data)
    return variance * (jax.nn.sigmoid(log_odds) * jax.nn.sigmoid(-log_odds)) ** 2


@dataclass(frozen=True, eq=False)
class Linearised:
    """The posterior's variance to first order, about the value that the mean tables give."""

    posterior: Posterior
    shape: str
    """The distribution that is given those moments: "normal" or "beta"."""

    def __post_init__(self) -> None:
        if self.shape not in ("normal", "beta"):
            raise not_found("shape", self.shape, ["normal", "beta"])

    def spread(self, function: Function) -> tuple[ByItem, Spread]:
        structure = self.posterior.structure
        mean = self.posterior.mean().probs
        value, pull_back = jax.vjp(lambda probs: function(Network(structure, probs)), mean)

        def errors_of(one_hot_item: ByItem) -> Float[Array, "cells"]:
            [slopes] = pull_back(one_hot_item)
            return _errors(slopes * mean, self.posterior.concentration, layout(structure).rows)

        normal = Normal(value, jax.vmap(errors_of)(jnp.eye(len(value), dtype=value.dtype)))
        if self.shape == "normal":
            return value, normal
        if tracing.fails_check(value, lambda known: ~((known < 0) | (known > 1))):
            raise JaxbnError("The method 'delta_beta' is for probabilities, and this function is none; use 'delta'.")
        return value, Beta(normal)

    def class_ends(self, target: str, cases: Cases, level: float) -> LogOdds:
        check_level(level)
        log_odds, variance = _moments(self.posterior, target, cases)
        if self.shape == "beta":
            return LogOdds(*beta_ends(log_odds, concentration_of(log_odds, variance), tail_of(level)))
        p = jax.nn.sigmoid(log_odds)
        q = jax.nn.sigmoid(-log_odds)
        half_width = -float(ndtri(tail_of(level))) * jnp.sqrt(variance)
        # An end is p + shift p q, whose odds are (p / q) (1 + shift q) / (1 - shift p). This form keeps small tails.
        lower, upper = (
            log_odds + safe.log(jnp.maximum(1 + shift * q, 0)) - safe.log(jnp.maximum(1 - shift * p, 0))
            for shift in (-half_width, half_width)
        )
        return LogOdds(lower, upper)

    def class_scores(self, target: str, cases: Cases) -> Float[Array, "cases classes"]:
        return predict_log_proba(self.posterior.mean(), target, cases)


def _errors(slopes: Float[Array, "cells"], concentration: Float[Array, "cells"], rows: TableRows) -> Array:
    """Numbers whose squares sum to a function's variance, from its slopes in the cells' logarithms."""
    total = rows.total(concentration)
    mean = concentration / total
    # Centring the slopes in each table row avoids cancellation.
    return (slopes - mean * rows.total(slopes)) / jnp.sqrt(mean * (total + 1))


def _moments(posterior: Posterior, target: str, data: ArrayLike) -> tuple[ByRowAndClass, ByRowAndClass]:
    """Each class's log-odds under the mean tables, and the variance of those log-odds."""
    cases, blanket, route = prepared(posterior.structure, target, data, None, None)
    return _linearised(posterior.concentration, layout(posterior.structure).rows, cases, blanket, route)


def _log_odds(scores: Float[Array, "rows classes 1"]) -> ByRowAndClass:
    return safe.log_odds(scores[..., 0], 1)


@job_jit
def _linearised(
    concentration: Float[Array, "cells"], rows: TableRows, data: Array, blanket: Blanket, route: Route | None
) -> Any:
    mean = concentration / rows.total(concentration)

    def moments_of(case: Int[Array, "variables"]) -> tuple[Array, Array]:
        log_odds, pull_back = jax.vjp(
            lambda logs: score(Partial(_log_odds), Logs(logs), case[None], blanket, route)[0], jnp.log(mean)
        )

        def variance(one_hot_class: Float[Array, "classes"]) -> Float[Array, ""]:
            [slopes] = pull_back(one_hot_class)
            return (_errors(slopes, concentration, rows) ** 2).sum()

        if len(log_odds) == 2:  # The two log-odds differ only in sign.
            return log_odds, variance(jnp.array([0, 1], log_odds.dtype)).repeat(2)
        return log_odds, lax.map(variance, jnp.eye(len(log_odds), dtype=log_odds.dtype))

    size = chunk_size(len(data), len(mean) + (route.circuit.slots if route else 0))
    return map_padded_chunks(jax.vmap(moments_of), data, size)
