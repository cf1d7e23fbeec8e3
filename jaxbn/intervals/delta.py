"""Gives a prediction's posterior variance, and intervals from it, by the delta method."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Float, Int
from scipy.special import betaincinv, ndtri

from jaxbn.bayes.conjugate import Posterior
from jaxbn.errors import check_level, not_found
from jaxbn.inference.blanket import Blanket
from jaxbn.inference.percentile import LogOdds
from jaxbn.inference.routing import Route
from jaxbn.inference.scoring import Logs, prepared, score
from jaxbn.model.layout import TableRows, layout
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import chunk_size, join, split

MOST_LOG_ODDS = 25
"""Beta quantiles are found at log-odds no further from 0 than this, and then shifted by the rest. This keeps the
smaller probability above 1e-11, so that one minus it still differs from 1 in float64."""

ByClass = Float[Array, "rows classes"]


def delta_variance(posterior: Posterior, target: str, data: Int[ArrayLike, "rows variables"]) -> ByClass:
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


def delta_ends(posterior: Posterior, target: str, data: ArrayLike, level: float, shape: str) -> LogOdds:
    """The central interval of a "normal" or a "beta" with that variance, about the prediction of the mean tables."""
    check_level(level)
    if shape not in ("normal", "beta"):
        raise not_found("shape", shape, ["normal", "beta"])
    log_odds, variance = _moments(posterior, target, data)
    if shape == "normal":
        p = jax.nn.sigmoid(log_odds)
        q = jax.nn.sigmoid(-log_odds)
        half_width = float(ndtri((1 + level) / 2)) * jnp.sqrt(variance)
        # An end is p + shift p q, whose odds are (p / q) (1 + shift q) / (1 - shift p). This form keeps small tails.
        lower, upper = (
            log_odds + safe.log(jnp.maximum(1 + shift * q, 0)) - safe.log(jnp.maximum(1 - shift * p, 0))
            for shift in (-half_width, half_width)
        )
        return LogOdds(lower, upper)

    def on_host(log_odds: Any, variance: Any) -> np.ndarray:
        return _beta_ends(np.asarray(log_odds, float), np.asarray(variance, float), level).astype(log_odds.dtype)

    result_type = jax.ShapeDtypeStruct((*log_odds.shape, 2), log_odds.dtype)
    ends = jax.pure_callback(on_host, result_type, log_odds, variance, vmap_method="broadcast_all")
    return LogOdds(ends[..., 0], ends[..., 1])


def _beta_ends(log_odds: np.ndarray, variance: np.ndarray, level: float) -> Float[np.ndarray, "... 2"]:
    """The ends, in log-odds, of the Beta with these moments. They are found on the host: JAX has no Beta quantile.

    Where no Beta is so wide, the interval is everything.
    """
    tails = np.array([1 - level, 1 + level]) / 2
    # The ends are found for the smaller of p and 1 - p, which keeps its precision, and mirrored where that is 1 - p.
    magnitude = np.abs(log_odds)[..., None]
    with np.errstate(all="ignore"):
        smaller = 1 / (1 + np.exp(np.minimum(magnitude, MOST_LOG_ODDS)))
        concentration = 1 / (variance[..., None] * smaller * (1 - smaller)) - 1
        a = smaller * concentration
        b = (1 - smaller) * concentration
        ends = np.log(betaincinv(a, b, tails)) - np.log(betaincinv(b, a, 1 - tails))
    ends = np.where(concentration > 0, ends, [-np.inf, np.inf]) - np.maximum(magnitude - MOST_LOG_ODDS, 0)
    ends = np.where(log_odds[..., None] > 0, -ends[..., ::-1], ends)
    return np.where(variance[..., None] > 0, ends, log_odds[..., None])


def _moments(posterior: Posterior, target: str, data: ArrayLike) -> tuple[ByClass, ByClass]:
    """Each class's log-odds under the mean tables, and the variance of those log-odds."""
    cases, blanket, route = prepared(posterior.structure, target, data, None, None)
    return _linearised(posterior.concentration, layout(posterior.structure).rows, cases, blanket, route)


def _log_odds(scores: Float[Array, "rows classes 1"]) -> ByClass:
    return safe.log_odds(scores[..., 0], 1)


@jax.jit
def _linearised(
    concentration: Float[Array, "cells"], rows: TableRows, data: Array, blanket: Blanket, route: Route | None
) -> Any:
    total = rows.total(concentration)
    mean = concentration / total

    def moments_of(case: Int[Array, "variables"]) -> tuple[Array, Array]:
        log_odds, pull_back = jax.vjp(
            lambda logs: score(Partial(_log_odds), Logs(logs), case[None], blanket, route)[0], jnp.log(mean)
        )

        def variance(one_hot_class: Float[Array, "classes"]) -> Float[Array, ""]:
            # The slopes are by the cells' logarithms. Centring them in each table row avoids cancellation.
            [slopes] = pull_back(one_hot_class)
            return ((slopes - mean * rows.total(slopes)) ** 2 / (mean * (total + 1))).sum()

        if len(log_odds) == 2:  # The two log-odds differ only in sign.
            return log_odds, variance(jnp.array([0, 1], log_odds.dtype)).repeat(2)
        return log_odds, lax.map(variance, jnp.eye(len(log_odds), dtype=log_odds.dtype))

    size = chunk_size(len(data), len(mean) + (route.circuit.slots if route else 0))
    return jax.tree.map(lambda chunks: join(chunks, len(data)), lax.map(jax.vmap(moments_of), split(data, size)))
