"""Tests whether a case's probability exceeds a threshold, from the training rows or from their tables alone."""

from typing import Any, NamedTuple

from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.inference.scoring import predict_proba
from jaxbn.core.learning.counts import DEFAULT_PRIOR, check_n, check_prior
from jaxbn.core.model.counted_tables import check_counted
from jaxbn.core.model.encoding import state_index
from jaxbn.core.model.network import Network
from jaxbn.errors import JaxbnError, check_count, check_share
from jaxbn.methods.distribution.cases import read_case
from jaxbn.methods.intervals.methods import by_weighted_rows, interval_method, training_for
from jaxbn.methods.intervals.weighted_rows import WeightedNetworks, independent_networks
from jaxbn.methods.studies.worth_of_tables import independent_counts


class ThresholdTest(NamedTuple):
    """The result of a one-sided test of "the probability is at most the threshold".

    Attributes:
        probability: The probability of the class under the network itself.
        p_value: The one-sided p-value. A small one is evidence that the probability is above the threshold.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> key = jax.random.key(0)
        >>> probability, p_value = jaxbn.threshold_test(key, network, "Payment", "c", case, n=100, threshold=0.5)
        >>> round(float(probability), 2), bool(p_value < 0.05)
        (0.8, True)
    """

    probability: Float[Array, ""]
    p_value: Float[Array, ""]


def threshold_test(
    key: PRNGKeyArray,
    network: Network,
    target: str,
    state: Any,
    case: Any,
    n: int | None = None,
    threshold: float | None = None,
    *,
    data: Int[ArrayLike, "rows variables"] | None = None,
    prior: float | None = None,
    draws: int = 4000,
) -> ThresholdTest:
    """Tests whether P(target = state | case) exceeds a threshold, for a network that was counted from training rows.

    Given the rows as `data`, this is the test of the default `interval`. Its p-value is below 0.05 just when the 90%
    interval from the same key and draws lies above the threshold.

    Given only their number `n`, the counts are worked back from the tables. Those cannot show how the tables' errors go
    together, as they do if the graph is wrong. So the test allows for the worst dependence that the tables admit, and
    has less power than with `data`, unless the probability is read from one table.

    Args:
        key: A JAX random key.
        network: The estimated network.
        target: The name of the class variable.
        state: The class.
        case: A mapping from names to states, which may lack values.
        n: The number of complete rows that the network was estimated from, if they are not given.
        threshold: The probability to exceed, strictly between 0 and 1.
        data: The encoded training rows, in place of `n`.
        prior: What the estimator added to every count. With `data` the default is 0.5. With `n` it is the first of 0.5,
            0 and 1 that gives whole counts, or else 0.
        draws: The number of plausible networks.

    Returns:
        A named tuple of the network's own `probability`, and the one-sided `p_value`.

    Raises:
        JaxbnError: If neither `n` nor `data` is given, or both are, or the network is a tuned classifier's.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> result = jaxbn.threshold_test(jax.random.key(0), network, "Payment", "c", case, n=100, threshold=0.5)
        >>> round(float(result.probability), 2), bool(result.p_value < 0.05)
        (0.8, True)
    """
    if threshold is None:
        raise JaxbnError("Give the probability to exceed, such as threshold=0.5.")
    check_counted(network)
    check_count(draws, "draws", 2)
    check_share(threshold, "threshold", 0.5)
    if prior is not None:
        check_prior(prior)
    chosen = state_index(network.structure, target, state)
    cases = read_case(network, target, case)[None]
    probability = predict_proba(network, target, cases)[0, chosen]
    if data is not None and n is None:
        prior = DEFAULT_PRIOR if prior is None else prior
        training = training_for(interval_method("auto"), network.structure, data, prior, draws, missing=None)
        plausible = by_weighted_rows(key, training, target)
    elif n is not None and data is None:
        counts, tables, cases = independent_counts(network, target, chosen, cases[0], check_n(n), prior)
        plausible = WeightedNetworks(independent_networks(key, counts, target, draws), tables, counts)
    else:
        raise JaxbnError("Give either the training rows as data, or their number as n.")
    return ThresholdTest(probability, plausible.exceeds(target, cases, threshold)[0, chosen])
