"""Questions about one case: how many training rows it needs, and where its uncertainty comes from."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.core.inference.marginals import family_marginals, joined, tables_of
from jaxbn.core.inference.scoring import predict_log_proba
from jaxbn.core.learning.counts import check_prior
from jaxbn.core.model.counted_tables import check_counted
from jaxbn.core.model.encoding import state_index
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import MAX_N
from jaxbn.core.numerics import safe
from jaxbn.errors import JaxbnError, TooLargeError, check_count, check_level, check_share, probability_of
from jaxbn.methods.distribution.cases import read_case, relevant_tables
from jaxbn.methods.distribution.methods import DEFAULT_DRAWS
from jaxbn.methods.distribution.needed_counts import needed_counts
from jaxbn.methods.distribution.result import SamplingDistribution
from jaxbn.methods.distribution.simulation import prepare, simulate
from jaxbn.methods.distribution.training_sets import check_results


def required_sample_size(
    key: PRNGKeyArray,
    network: Network,
    target: str,
    state: Any,
    case: Any,
    width: float,
    level: float = 0.95,
    *,
    prior: float = 0.0,
    draws: int = DEFAULT_DRAWS,
) -> int:
    """Finds the N from which the middle `level` of a case's sampling distribution is at most `width` wide.

    The estimate must also be defined with chance `level`. The search comes down from large N, since tiny training
    sets give narrow distributions too, stuck at 0 or 1.

    Args:
        key: A JAX random key.
        network: The network that is taken as the truth.
        target: The name of the class variable.
        state: The class.
        case: A mapping from names to states, which may lack values.
        width: The widest interval to accept, in probability.
        level: The share of training sets whose estimates the interval holds.
        prior: A number that smooths the estimator, as in `estimate`.
        draws: The number of training sets simulated at each N.

    Returns:
        The number of training rows. It is good to about 2% at the default draws.

    Raises:
        JaxbnError: If the network is a tuned classifier's, such as the default model's. The N is for counted tables.
        TooLargeError: If even 10**9 rows are too few, or the network is too tangled to split counts.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> round(jaxbn.required_sample_size(jax.random.key(0), network, "Payment", "c", case, width=0.1), -2)
        1300
    """
    check_counted(network)
    check_level(level)
    check_prior(prior)
    check_results(check_count(draws, "draws"), 1)
    check_share(width, "width", 0.1)
    classes = np.array([state_index(network.structure, target, state)])
    data = read_case(network, target, case)[None]

    def width_at(n: int) -> float:
        # An N that is an array always splits counts, so the whole search shares one compiled program.
        sampler, estimator = prepare(network, target, classes, data, jnp.int32(n), draws, prior)
        values = simulate(key, sampler, estimator, draws, None)[:, 0, 0]
        undefined = jnp.isnan(values).mean()
        lower, upper = SamplingDistribution("simulation", values, masses=None, undefined=undefined).interval(level)
        return float(upper - lower) if undefined <= 1 - level else math.inf

    too_few = MAX_N
    last_width = width_at(MAX_N)
    if last_width > width:
        raise TooLargeError(f"Even {MAX_N:,} rows do not make the interval {width} wide; ask for a wider one.")
    while last_width <= width:
        enough = too_few
        # Width falls as 1 / sqrt(N). So this aims at half the wanted width, dividing N by 2 to 16.
        too_few = int(enough / min(16, max(2, (width / max(last_width, 1e-12)) ** 2 / 4)))
        last_width = width_at(too_few) if too_few else math.inf
    while enough - too_few > max(1, enough // 200):  # Bisect to 0.5%, which is well within the simulation's error.
        middle = (enough + too_few) // 2
        if width_at(middle) > width:
            too_few = middle
        else:
            enough = middle
    return enough


def variance_shares(network: Network, target: str, state: Any, case: Any) -> pd.DataFrame:
    r"""Splits the variance of a case's estimated log-odds, for large N, among the table rows that it uses.

    By the delta method, N times the variance that one table row adds is

    $$\frac{1}{p} \sum_k \theta_k \Bigl(g_k - \sum_l \theta_l g_l\Bigr)^2$$

    where $\theta$ is that row, $g$ the gradient of the log-odds in it, and $p$ the share of training rows that it is
    estimated from. To first order the rows are independent, so these add up.

    Args:
        network: The network that is taken as the truth.
        target: The name of the class variable.
        state: The class whose log-odds are estimated.
        case: A mapping from names to states, which may lack values.

    Returns:
        A frame of each table row as a `term`, with its `p`, its `variance` times N, and its `share`, largest first.

    Raises:
        JaxbnError: If the case's probability is exactly 0 or 1, or the network is a tuned classifier's.

    Examples:
        >>> import jaxbn
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> shares = jaxbn.variance_shares(jaxbn.example_network("fig1"), "Payment", "c", case)
        >>> for term, share in zip(shares.term, shares.share):
        ...     print(term, round(share, 2))
        P(Security | Payment=not_c, Housing=e) 0.53
        P(Payment | Income=a, Deposit=not_b) 0.47
        P(Security | Payment=c, Housing=e) 0.0
    """
    check_counted(network)
    chosen = state_index(network.structure, target, state)
    relevant, joint, data = relevant_network(network, network, target, read_case(network, target, case))
    structure = relevant.structure
    log_odds, grads = jax.value_and_grad(log_odds_of_case)(relevant, target, chosen, data)
    on_host = jax.device_get((relevant, joint, grads))
    terms = []
    for name in relevant_tables(structure, target, data[0]):
        table, joint_table, grad = (np.asarray(tables.table(name), float) for tables in on_host)
        variance = (table * (grad - (table * grad).sum(-1, keepdims=True)) ** 2).sum(-1)
        p = joint_table.sum(-1)
        for row in map(tuple, np.argwhere(grad.any(-1) & (p > 0))):
            given = (f"{v}={structure.states[v][k]}" for v, k in zip(structure.parents[name], row, strict=True))
            terms.append((probability_of(name, given), p[row], variance[row] / p[row]))
    frame = pd.DataFrame(terms, columns=["term", "p", "variance"])
    if not np.isfinite(log_odds) or not frame.variance.sum() > 0:
        raise JaxbnError("The case's probability is exactly 0 or 1, so its estimate has no variance to share.")
    frame["share"] = frame.variance / frame.variance.sum()
    return frame.sort_values("share", ascending=False, kind="stable", ignore_index=True)


def log_odds_of_case(network: Network, target: str, state: int, case: Int[np.ndarray, "1 kept"]) -> Float[Array, ""]:
    """The log-odds of one class against the others."""
    return safe.log_odds(predict_log_proba(network, target, case), 1)[0, state]


def relevant_network(
    network: Network, source: Network, target: str, row: Int[np.ndarray, "variables"]
) -> tuple[Network, Network, Int[np.ndarray, "1 kept"]]:
    """Cuts a network down to the tables that bear on a case. Any other parent of those gets a uniform table.

    It returns that network, each family's joint probabilities in the same layout, and the case encoded for it.
    The joint probabilities are those of `source`, which has the same graph.
    """
    needed = needed_counts(network.structure, relevant_tables(network.structure, target, row))
    uniform = {name: np.full(len(states), 1 / len(states)) for name, states in needed.structure.states.items()}

    def as_network(tables: dict[str, Any]) -> Network:
        return Network(needed.structure, jnp.asarray(joined(list((uniform | tables).values()))))

    relevant = as_network({factor.scope[-1]: factor.values for factor in tables_of(network, needed.tables)})
    return relevant, as_network(family_marginals(source, needed.tables)), needed.recode(network.structure, row[None])
