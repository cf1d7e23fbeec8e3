"""Intervals from the spread of a prediction over a batch of networks."""

import math
from collections.abc import Collection
from functools import lru_cache, partial
from numbers import Real

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError
from jaxbn.inference.scoring import map_scores
from jaxbn.model.network import Network
from jaxbn.numerics import safe
from jaxbn.numerics.selection import largest


def predict_interval(
    networks: Network,
    target: str,
    data: ArrayLike,
    level: float = 0.95,
    *,
    missing: Collection[str] | None = None,
) -> tuple[Array, Array]:
    """The equal-tailed interval of P(target | row) over a batch of networks: two arrays `[rows, classes]`.

    Missing values are summed out in each network. Under `jit`, `level` is static. A row that any of the
    networks finds impossible gives NaN.
    """
    lower, upper = log_odds_interval(networks, target, data, level, missing)
    return jax.nn.sigmoid(lower), jax.nn.sigmoid(upper)


def log_odds_interval(
    networks: Network, target: str, data: ArrayLike, level: float, missing: Collection[str] | None = None
) -> tuple[Array, Array]:
    """`predict_interval` in log-odds, where float32 still tells apart probabilities close to 1."""
    if networks.probs.ndim != 2:
        raise JaxbnError("An interval needs a batch of networks, such as plausible_networks returns.")
    finish = _finisher(tail_rank(level, len(networks.probs)))
    return map_scores(finish, networks.structure, networks.probs, target, data, missing)


def tail_rank(level: float, draws: int) -> float:
    """The rank, from 1, of the draw at the interval's end: a further draw falls inside with chance `level`."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise JaxbnError(f"The level must lie strictly between 0 and 1, such as 0.95, not {level!r}.")
    rank = round((draws + 1) * (1 - level) / 2, 9)
    if rank < 1:
        needed = math.ceil(round(2 / (1 - level), 6))
        raise JaxbnError(f"A level of {level} needs more than these {draws} draws; fit with draws={needed} or more.")
    return rank


@lru_cache(maxsize=32)
def _finisher(rank: float) -> Partial:
    """One object for each rank, so that the compiled kernel is found again."""
    return Partial(partial(_ends, rank=rank))


def _ends(scores: Array, rank: float) -> tuple[Array, Array]:
    two = scores.shape[1] == 2
    odds = scores[:, 1:] - scores[:, :1] if two else safe.log_odds(scores, 1)
    whole, part = int(rank), rank % 1

    def from_top(values: Array) -> Array:
        top = largest(values, whole + bool(part))
        return (1 - part) * top[-2] + part * top[-1] if part else top[-1]

    by_draw = odds.reshape(-1, odds.shape[2]).T
    lower, upper = ((sign * from_top(sign * by_draw)).reshape(odds.shape[:2]) for sign in (-1, 1))
    if two:
        return jnp.concatenate([-upper, lower], 1), jnp.concatenate([-lower, upper], 1)
    return lower, upper
