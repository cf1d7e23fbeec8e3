"""Intervals for marginals and joint queries, from how they vary over a batch of networks."""

from collections.abc import Collection, Sequence

import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jaxtyping import ArrayLike, Float, Int

from jaxbn.core.inference.percentile import ends_function
from jaxbn.core.inference.problem import pose, read_joint, read_marginals, solve
from jaxbn.core.inference.queries import by_state, by_variable, checked_variables, reported
from jaxbn.core.inference.soft import SoftEvidence
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import safe

ByVariable = dict[str, Float[Array, "rows states"]]


def marginal_intervals(
    networks: Network,
    data: Int[ArrayLike, "rows variables"],
    level: float = 0.95,
    *,
    kind: str = "equal_tailed",
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
    families: int = 1,
) -> tuple[ByVariable, ByVariable]:
    """Computes an interval for every probability that `marginals` gives, in one pass over a batch of networks.

    The ends are ranks among the networks' answers, as in `predict_interval`. Each interval has its level by itself,
    and not jointly with the others.

    Args:
        networks: A batch of networks, such as `plausible_networks` returns.
        data: Encoded rows, as from `encode`, with -1 for a missing value.
        level: The share of the draws that an interval is to cover. Under `jit` it is static.
        kind: `"equal_tailed"`, or `"hdi"` for the shortest interval.
        soft: Soft evidence, as in `marginals`.
        missing: The only variables that may be missing. See `marginals` for when it is needed.
        families: The number of equal runs in the batch, each drawn under different assumptions. The interval holds
            every run's own interval. `plausible_networks` makes 2.

    Returns:
        The lower ends and the upper ends. Each maps every variable's name to an array `[rows, states]`. A row that any
        of the networks finds impossible gives NaN, and outside `jit` a notice names it.

    Raises:
        JaxbnError: If `networks` is not a batch, the kind is unknown, the level is not between 0 and 1 or needs more
            networks, or the data or the soft evidence is malformed.
        TooLargeError: If the sums or the result need too much memory.

    Examples:
        In these 99 networks, the chance of heads runs from 0.01 to 0.99:

        >>> import jax.numpy as jnp
        >>> import jaxbn
        >>> import numpy as np
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> networks = jaxbn.Network(coin, jnp.array([[k / 100, 1 - k / 100] for k in range(1, 100)]))
        >>> lower, upper = jaxbn.marginal_intervals(networks, np.array([[-1]]), level=0.9)
        >>> round(float(lower["toss"][0, 0]), 2), round(float(upper["toss"][0, 0]), 2)
        (0.05, 0.95)
    """
    finish = Partial(_ends, ends_function(networks.probs, level, kind, families))
    problem = pose(networks, data, soft, missing, wanted="marginals")
    problem.check_ends(len(problem.circuit.state))
    lower, upper = solve(problem, read_marginals, finish)
    return by_variable(networks.structure, reported(lower)), by_variable(networks.structure, upper)


def query_interval(
    networks: Network,
    variables: Sequence[str],
    data: Int[ArrayLike, "rows variables"],
    level: float = 0.95,
    *,
    kind: str = "equal_tailed",
    soft: SoftEvidence | None = None,
    missing: Collection[str] | None = None,
    families: int = 1,
) -> tuple[Float[Array, "rows ..."], Float[Array, "rows ..."]]:
    """Computes an interval for every joint probability that `query` gives, from a batch of networks.

    Args:
        networks: A batch of networks, such as `plausible_networks` returns.
        variables: The names of the variables, or one name. Under `jit` they are static.
        data: Encoded rows, as from `encode`, with -1 for a missing value.
        level: The share of the draws that an interval is to cover. Under `jit` it is static.
        kind: `"equal_tailed"`, or `"hdi"` for the shortest interval.
        soft: Soft evidence, as in `marginals`.
        missing: The only variables that may be missing. See `marginals` for when it is needed.
        families: The number of equal runs in the batch, each drawn under different assumptions. The interval holds
            every run's own interval. `plausible_networks` makes 2.

    Returns:
        The lower ends and the upper ends, each with an axis for the rows and then one for each variable. A row that any
        of the networks finds impossible gives NaN, and outside `jit` a notice names it.

    Raises:
        JaxbnError: If a variable is unknown or repeated, and wherever `marginal_intervals` raises it.
        TooLargeError: If the sums or the result need too much memory.

    Examples:
        In these 99 networks, the first coin's chance of heads runs from 0.01 to 0.99, and the second coin is fair:

        >>> import jax.numpy as jnp
        >>> import jaxbn
        >>> import numpy as np
        >>> coins = jaxbn.Structure({"first": ["heads", "tails"], "second": ["heads", "tails"]}, {})
        >>> networks = jaxbn.Network(coins, jnp.array([[k / 100, 1 - k / 100, 0.5, 0.5] for k in range(1, 100)]))
        >>> lower, upper = jaxbn.query_interval(networks, ["first", "second"], np.array([[-1, -1]]), level=0.9)
        >>> round(float(lower[0, 0, 0]), 3), round(float(upper[0, 0, 0]), 3)
        (0.025, 0.475)
    """
    names = checked_variables(variables)
    finish = Partial(_ends, ends_function(networks.probs, level, kind, families))
    problem = pose(networks, data, soft, missing, wanted="joint", kept=names)
    problem.check_ends(len(problem.circuit.result))
    lower, upper = solve(problem, read_joint, finish)
    return by_state(networks.structure, names, reported(lower)), by_state(networks.structure, names, upper)


def _ends(ends_of_scores: Partial, proba: Float[Array, "rows values draws"]) -> list[Float[Array, "rows values"]]:
    """Returns the ends of each probability, by treating it as the second class of a two-class prediction."""
    rest = jnp.maximum(1 - proba, 0)  # Rounding may take a probability just past 1.
    scores = safe.log(jnp.stack([rest, proba], 2).reshape(-1, 2, proba.shape[2]))
    ends = ends_of_scores(scores)
    return [jnp.where(ends.undefined > 0, jnp.nan, end)[:, 1].reshape(proba.shape[:2]) for end in ends.probabilities()]
