"""The delta method of Van Allen, Greiner and Hooper (2001), with its derivatives by automatic differentiation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike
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


def delta_variance(posterior: Posterior, target: str, data: ArrayLike) -> Array:
    """The posterior variance of P(target | row), `[rows, classes]`, to first order about the mean tables."""
    odds, variance = _moments(posterior, target, data)
    return variance * (jax.nn.sigmoid(odds) * jax.nn.sigmoid(-odds)) ** 2


def delta_ends(posterior: Posterior, target: str, data: ArrayLike, level: float, shape: str) -> LogOdds:
    """The middle of a "normal" or a "beta" with that variance, about the prediction of the mean tables."""
    check_level(level)
    if shape not in ("normal", "beta"):
        raise not_found("shape", shape, ["normal", "beta"])
    odds, variance = _moments(posterior, target, data)
    p = jax.nn.sigmoid(odds)
    q = jax.nn.sigmoid(-odds)
    if shape == "normal":
        reach = float(ndtri((1 + level) / 2)) * jnp.sqrt(variance)
        lower, upper = (
            odds + safe.log(jnp.maximum(1 + side * q, 0)) - safe.log(jnp.maximum(1 - side * p, 0))
            for side in (-reach, reach)
        )
        return LogOdds(lower, upper)

    def quantiles(odds: Any, variance: Any) -> np.ndarray:
        return _beta_ends(np.asarray(odds, float), np.asarray(variance, float), level).astype(odds.dtype)

    ends = jax.pure_callback(
        quantiles, jax.ShapeDtypeStruct((*odds.shape, 2), odds.dtype), odds, variance, vmap_method="broadcast_all"
    )
    return LogOdds(ends[..., 0], ends[..., 1])


def _beta_ends(odds: np.ndarray, variance: np.ndarray, level: float) -> np.ndarray:
    """On the host, since JAX has no Beta quantile. Where no Beta is so wide, the interval is everything."""
    tails = np.array([1 - level, 1 + level]) / 2
    with np.errstate(all="ignore"):
        small = 1 / (1 + np.exp(np.minimum(np.abs(odds), 25)))[..., None]
        size = 1 / (variance[..., None] * small * (1 - small)) - 1
        a = small * size
        b = (1 - small) * size
        ends = np.log(betaincinv(a, b, tails)) - np.log(betaincinv(b, a, 1 - tails))
    ends = np.where(size > 0, ends, [-np.inf, np.inf]) - np.maximum(np.abs(odds) - 25, 0)[..., None]
    ends = np.where(odds[..., None] > 0, -ends[..., ::-1], ends)
    return np.where(variance[..., None] > 0, ends, odds[..., None])


def _moments(posterior: Posterior, target: str, data: ArrayLike) -> tuple[Array, Array]:
    """Each class's log-odds under the mean tables, and their variance."""
    rows, direct, route = prepared(posterior.structure, target, data, None, None)
    return _linearised(posterior.concentration, layout(posterior.structure).rows, rows, direct, route)


def _log_odds(scores: Array) -> Array:
    return safe.log_odds(scores[..., 0], 1)


@jax.jit
def _linearised(concentration: Array, rows: TableRows, data: Array, direct: Blanket, route: Route | None) -> Any:
    total = rows.total(concentration)
    mean = concentration / total

    def one(case: Array) -> tuple[Array, Array]:
        odds, back = jax.vjp(
            lambda logs: score(Partial(_log_odds), Logs(logs), case[None], direct, route)[0], jnp.log(mean)
        )

        def variance(which: Array) -> Array:
            slopes = back(which)[0]
            return ((slopes - mean * rows.total(slopes)) ** 2 / (mean * (total + 1))).sum()

        if len(odds) == 2:
            return odds, variance(jnp.array([0, 1], odds.dtype)).repeat(2)
        return odds, lax.map(variance, jnp.eye(len(odds), dtype=odds.dtype))

    size = chunk_size(len(data), len(mean) + (route.circuit.slots if route else 0))
    return jax.tree.map(lambda part: join(part, len(data)), lax.map(jax.vmap(one), split(data, size)))
