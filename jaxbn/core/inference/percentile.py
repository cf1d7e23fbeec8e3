"""An interval is read off the draws of a prediction, one from each network of a batch."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jaxtyping import ArrayLike, Float, Int

from jaxbn.core.inference.problem import pose, read_log_proba, solve
from jaxbn.core.inference.scoring import Logs, Scores, map_scores
from jaxbn.core.inference.soft import SoftEvidence
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe
from jaxbn.core.numerics.derivatives import refusing_derivatives
from jaxbn.core.numerics.spread import Ranked, rank_of, tail_of
from jaxbn.errors import JaxbnError, check_count, check_level, not_found

KINDS = ("equal_tailed", "hdi")
"""An interval leaves the same share of the draws on each side, or is the shortest (of highest density)."""


class LogOdds(NamedTuple):
    r"""An interval's ends in log-odds, where float32 still tells apart probabilities close to 1.

    The log-odds of a probability $p$ are $\log(p / (1 - p))$.

    Attributes:
        lower: The lower ends, `[rows, classes]`.
        upper: The upper ends, `[rows, classes]`.
        undefined: The share of the draws that gave 0/0 and are left out, `[rows, classes]`, or None.

    Examples:
        >>> import jax.numpy as jnp
        >>> import jaxbn
        >>> ends = jaxbn.LogOdds(lower=jnp.array([[0.0, -2.0]]), upper=jnp.array([[2.0, 0.0]]))
        >>> lower, upper = ends.probabilities()
        >>> round(float(lower[0, 0]), 2), round(float(upper[0, 0]), 2)
        (0.5, 0.88)
    """

    lower: Float[Array, "rows classes"]
    upper: Float[Array, "rows classes"]
    undefined: Float[Array, "rows classes"] | None = None

    def probabilities(self) -> tuple[Float[Array, "rows classes"], Float[Array, "rows classes"]]:
        """Converts the ends to probabilities.

        Returns:
            The lower ends and the upper ends.
        """
        return jax.nn.sigmoid(self.lower), jax.nn.sigmoid(self.upper)


def predict_interval(
    networks: Network,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    level: float = 0.95,
    *,
    kind: str = "equal_tailed",
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
    families: int = 1,
) -> tuple[Float[Array, "rows classes"], Float[Array, "rows classes"]]:
    r"""Computes an interval for each class probability, from how it varies over a batch of networks.

    Each of the $B$ networks gives one draw of $P(c \mid x)$. The equal-tailed interval ends at the draws of rank

    $$r = (B + 1) \, \frac{1 - \text{level}}{2}$$

    from the bottom and from the top, so that a further draw would fall inside with probability `level`. A rank that is
    not whole is interpolated in log-odds.

    Args:
        networks: A batch of networks, such as `plausible_networks` returns.
        target: The name of the class variable, which may be any variable. Its column is ignored.
        data: Encoded rows, as from `encode`. Missing values are summed out in each network.
        level: The share of the draws that the interval is to cover. Under `jit` it is static.
        kind: `"equal_tailed"`, or `"hdi"` for the shortest interval.
        soft: Soft evidence, as in `marginals`: for some variables' names, each state's likelihood, `[rows, states]`.
        missing: The only variables that may be missing. See `predict_proba` for when it is needed.
        families: The number of equal runs in the batch, each drawn under different assumptions. The interval holds
            every run's own interval. `plausible_networks` makes 2.

    Returns:
        The lower ends and the upper ends. A row that any of the networks finds impossible gives NaN.

    Raises:
        JaxbnError: If `networks` is not a batch, the kind is unknown, or the level is not between 0 and 1 or needs
            more networks.

    Examples:
        In these 99 networks, the chance of heads runs from 0.01 to 0.99:

        >>> import jax.numpy as jnp
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> networks = jaxbn.Network(coin, jnp.array([[k / 100, 1 - k / 100] for k in range(1, 100)]))
        >>> lower, upper = jaxbn.predict_interval(networks, "toss", np.array([[-1]]), level=0.9)
        >>> round(float(lower[0, 0]), 2), round(float(upper[0, 0]), 2)
        (0.05, 0.95)
    """
    if soft is None:
        ends = ends_over(networks.structure, networks.probs, target, data, level, kind, missing, families)
    else:
        finish = ends_function(networks.probs, level, kind, families)
        problem = pose(networks, data, soft, missing, wanted="joint", kept=(target,), target=target)
        ends = solve(problem, read_log_proba, finish)
    lower, upper = (jnp.where(ends.undefined, jnp.nan, end) for end in ends.probabilities())  # type: ignore[arg-type]
    return lower, upper


def ends_over(
    structure: Structure,
    probs: Float[Array, "draws cells"] | Logs,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    level: float,
    kind: str = "equal_tailed",
    missing: Collection[str] | None = None,
    families: int = 1,
) -> LogOdds:
    """Returns each row's interval over the draws. If it is equal-tailed, draws that rule the row out are ignored."""
    tables = probs.values if isinstance(probs, Logs) else probs
    return map_scores(ends_function(tables, level, kind, families), structure, probs, target, data, missing)


def ends_function(tables: Float[Array, "draws cells"], level: float, kind: str, families: int = 1) -> Partial:
    """Checks an interval's settings, and returns the function from the `Scores` of these tables to its ends."""
    if tables.ndim != 2:
        raise JaxbnError("An interval needs a batch of networks, such as plausible_networks returns.")
    if kind not in KINDS:
        raise not_found("kind of interval", kind, KINDS)
    if len(tables) % check_count(families, "families"):
        raise JaxbnError(f"These {len(tables)} networks cannot be {families} families of equal size.")
    if families > 1 and kind == "hdi":
        raise JaxbnError("The shortest interval takes one family of draws; use kind='equal_tailed'.")
    check_enough_draws(level, len(tables) // families)
    return _ends_function(level, kind, families)


def check_enough_draws(level: float, draws: int) -> None:
    """Raises unless the ends of an interval of this level lie among the draws."""
    check_level(level)
    if rank_of(tail_of(level), draws) < 1:
        needed = math.ceil(round(2 / (1 - level), 6))
        raise JaxbnError(f"A level of {level} needs more than these {draws} draws; fit with draws={needed} or more.")


@lru_cache(maxsize=32)
def _ends_function(level: float, kind: str, families: int) -> Partial:
    """Returns the function from scores to ends. It is the same object each time, so `jit` finds its kernel again."""
    if kind == "hdi":
        return Partial(partial(_shortest_ends, level=level))
    return Partial(partial(ranked_ends, level=level, families=families))


def ranked_ends(scores: Scores, level: float, families: int = 1) -> LogOdds:
    """Returns the equal-tailed ends, which are ranks among the draws of the log-odds."""
    rows, classes, draws = scores.shape
    # Of two classes, only the second is computed. The first mirrors it.
    log_odds = scores[:, 1:] - scores[:, :1] if classes == 2 else safe.log_odds(scores, 1)
    spread = Ranked(log_odds.reshape(-1, draws), families)
    lower, upper = (end.reshape(log_odds.shape[:2]) for end in spread.ends(tail_of(level)))
    if classes == 2:
        lower, upper = jnp.concatenate([-upper, lower], 1), jnp.concatenate([-lower, upper], 1)
    return LogOdds(lower, upper, jnp.broadcast_to(jnp.isnan(log_odds).mean(-1, dtype=lower.dtype), (rows, classes)))


def shortest(draws: Float[Array, "... draws"], level: float, scale: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Returns the ends of the shortest interval, with widths measured after applying `scale`.

    The candidates are the runs of sorted draws that hold as many draws as the equal-tailed interval, or one more.
    """
    # The derivatives of the two end draws would leave out how the choice of the run moves.
    draws = refusing_derivatives("A shortest interval has no derivative; use kind='equal_tailed'.", draws)
    draws = jnp.sort(draws, -1)
    runs = math.floor(2 * rank_of(tail_of(level), draws.shape[-1])) - 1
    scaled = scale(draws)
    narrowest = jnp.abs(scaled[..., -runs:] - scaled[..., :runs]).argmin(-1, keepdims=True)
    lower, upper = (jnp.take_along_axis(ends, narrowest, -1) for ends in (draws[..., :runs], draws[..., -runs:]))
    return lower[..., 0], upper[..., 0]


def _shortest_ends(scores: Scores, level: float) -> LogOdds:
    def smaller_probability(log_odds: Array) -> Array:
        """Where the median is above a half, widths are measured on 1 - p, since floats are finer at 0."""
        median = log_odds[..., log_odds.shape[-1] // 2, None]
        return jax.nn.sigmoid(jnp.where(median > 0, -log_odds, log_odds))

    log_odds = safe.log_odds(scores, 1)
    lower, upper = shortest(log_odds, level, smaller_probability)
    return LogOdds(lower, upper, undefined=jnp.isnan(log_odds).mean(-1, dtype=log_odds.dtype))
