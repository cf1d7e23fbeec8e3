"""Intervals from the spread of a prediction over a batch of networks."""

import math
from collections.abc import Collection
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, check_level, not_found
from jaxbn.inference.scoring import Logs, map_scores
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe
from jaxbn.numerics.selection import largest

FAR = 1e30
"""Log-odds that stand for a probability of exactly 1, but can still be interpolated."""
KINDS = ("equal_tailed", "hdi")


class LogOdds(NamedTuple):
    """An interval's ends `[rows, classes]` in log-odds, where float32 still tells apart probabilities close to 1."""

    lower: Array
    upper: Array
    undefined: Array | None = None
    """The share of the draws that gave 0/0, and are left out."""

    def probabilities(self) -> tuple[Array, Array]:
        return jax.nn.sigmoid(self.lower), jax.nn.sigmoid(self.upper)


def predict_interval(
    networks: Network,
    target: str,
    data: ArrayLike,
    level: float = 0.95,
    *,
    kind: str = "equal_tailed",
    missing: Collection[str] | None = None,
) -> tuple[Array, Array]:
    """The interval of P(target | row) over a batch of networks: two arrays `[rows, classes]`.

    It is "equal_tailed", or for "hdi" the shortest. Missing values are summed out in each network. Under `jit`,
    `level` is static. A row that any of the networks finds impossible gives NaN.
    """
    ends = ends_over(networks.structure, networks.probs, target, data, level, kind, missing)
    lower, upper = (jnp.where(ends.undefined, jnp.nan, end) for end in ends.probabilities())  # type: ignore[arg-type]
    return lower, upper


def ends_over(
    structure: Structure,
    probs: Array | Logs,
    target: str,
    data: ArrayLike,
    level: float,
    kind: str = "equal_tailed",
    missing: Collection[str] | None = None,
) -> LogOdds:
    """The interval over those of the tables `[draws, cells]` that find the row possible."""
    tables = probs.values if isinstance(probs, Logs) else probs
    if tables.ndim != 2:
        raise JaxbnError("An interval needs a batch of networks, such as plausible_networks returns.")
    if kind not in KINDS:
        raise not_found("kind of interval", kind, KINDS)
    return map_scores(_finisher(tail_rank(level, len(tables)), kind), structure, probs, target, data, missing)


def tail_rank(level: float, draws: int) -> float:
    """The rank, from 1, of the draw at the interval's end: a further draw falls inside with chance `level`."""
    check_level(level)
    rank = round((draws + 1) * (1 - level) / 2, 9)
    if rank < 1:
        needed = math.ceil(round(2 / (1 - level), 6))
        raise JaxbnError(f"A level of {level} needs more than these {draws} draws; fit with draws={needed} or more.")
    return rank


@lru_cache(maxsize=32)
def _finisher(rank: float, kind: str) -> Partial:
    """One object for each rank, so that the compiled kernel is found again."""
    return Partial(partial(_shortest if kind == "hdi" else ends_at_rank, rank=rank))


def ends_at_rank(scores: Array, rank: float) -> LogOdds:
    """Equal-tailed ends, from log scores `[rows, classes, draws]`."""
    rows, classes, draws = scores.shape
    odds = scores[:, 1:] - scores[:, :1] if classes == 2 else safe.log_odds(scores, 1)
    by_draw = jnp.clip(odds, -FAR, FAR).reshape(-1, draws).T
    lost = jnp.isnan(by_draw).sum(0).astype(odds.dtype)
    place = jnp.maximum(rank * (1 - lost / (draws + 1)) - 1, 0)

    def from_top(values: Array) -> Array:
        top = largest(jnp.where(jnp.isnan(values), -FAR, values), math.ceil(rank))
        weights = jnp.maximum(1 - jnp.abs(jnp.arange(len(top), dtype=top.dtype)[:, None] - place[None]), 0)
        end = (top * weights).sum(0)
        return jnp.where(lost < draws, jnp.where(jnp.abs(end) > FAR**0.5, end * jnp.inf, end), jnp.nan)

    lower, upper = ((sign * from_top(sign * by_draw)).reshape(odds.shape[:2]) for sign in (-1, 1))
    if classes == 2:
        lower, upper = jnp.concatenate([-upper, lower], 1), jnp.concatenate([-lower, upper], 1)
    return LogOdds(lower, upper, jnp.broadcast_to(lost.reshape(odds.shape[:2]) / draws, (rows, classes)))


def _shortest(scores: Array, rank: float) -> LogOdds:
    """Of the runs of draws as long as the equal-tailed one, or one longer, the narrowest in probability."""
    odds = jnp.sort(safe.log_odds(scores, 1), -1)
    starts = math.floor(2 * rank) - 1
    lowers = odds[..., :starts]
    uppers = odds[..., -starts:]
    flip = jnp.where(odds[..., odds.shape[-1] // 2, None] > 0, -1, 1).astype(
        odds.dtype
    )  # toward 0, where floats are fine
    best = jnp.abs(jax.nn.sigmoid(flip * uppers) - jax.nn.sigmoid(flip * lowers)).argmin(-1, keepdims=True)
    lower, upper = (jnp.take_along_axis(ends, best, -1)[..., 0] for ends in (lowers, uppers))
    return LogOdds(lower, upper, jnp.isnan(odds).mean(-1, dtype=odds.dtype))
