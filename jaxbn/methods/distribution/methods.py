"""`sampling_distribution`, which checks a question and hands it to the chosen method."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbn.core.learning.counts import check_n, check_prior
from jaxbn.core.model.counted_tables import check_counted
from jaxbn.core.model.encoding import state_index
from jaxbn.core.model.network import Network
from jaxbn.core.numerics import devices, tracing
from jaxbn.core.numerics.chunks import Progress
from jaxbn.core.numerics.small_jobs import job_jit, job_of
from jaxbn.errors import JaxbnError, check_count, not_found
from jaxbn.methods.distribution import independent, simulation, summary
from jaxbn.methods.distribution.cases import read_case, read_cases
from jaxbn.methods.distribution.question import DistributionQuestion
from jaxbn.methods.distribution.result import SamplingDistribution
from jaxbn.methods.distribution.terms import DEFAULT_BINS, ordered_terms
from jaxbn.methods.distribution.training_sets import check_results, to_draw_from

METHODS = ("simulation", "convolution", "p_matrix", "enumeration", "plain")
"""The first and the last simulate whole training sets. The other three take the terms as independent."""
DEFAULT_DRAWS = 20_000
"""The default number of training sets, which leaves 500 beyond each end of a 95% interval. The time grows in proportion
to it, and the error falls as its square root."""
MOST_KEPT = 2**24
"""Past this many estimates, which take 64 MB in float32, a simulation keeps a histogram in their place."""


def sampling_distribution(
    network: Network,
    target: str,
    state: Any,
    case: Any,
    n: int,
    method: str = "simulation",
    key: PRNGKeyArray | None = None,
    draws: int = DEFAULT_DRAWS,
    bins: int = DEFAULT_BINS,
    prior: float = 0.0,
    *,
    mesh: Mesh | None = None,
    reduce: bool | None = None,
    progress: Progress | None = None,
) -> SamplingDistribution:
    """Computes how the estimate of P(target = state | case) varies over training sets of `n` rows.

    | `method` | What it does | Its error |
    |---|---|---|
    | "simulation" | Draws the counts of whole training sets | Monte Carlo |
    | "plain" | Draws rows, refits and queries: the slow reference | Monte Carlo |
    | "convolution" | Convolves the terms' log-odds, for two classes | Independence |
    | "p_matrix" | Draws from each row of `p_matrix`, as in the paper | Bins, independence, Monte Carlo |
    | "enumeration" | Visits every combination of bins, as in the paper | Bins, independence |

    "enumeration" and "convolution" are differentiable in the network's tables. The others draw whole counts, and
    refuse that gradient. A result of the table's last three methods has an `error_bound`, on its distance from the
    exact distribution.

    Args:
        network: The network that is taken as the truth.
        target: The name of the class variable.
        state: The class. Under "simulation" and "plain", None asks for every class.
        case: A mapping from names to states. Under "simulation" and "plain" it may lack values, and may be a list
            of cases, a frame or encoded rows. All cases and classes share the same training sets.
        n: The number of rows in a training set.
        method: One of the methods above.
        key: A JAX random key. "convolution" and "enumeration" need none.
        draws: The number of replicates, for the methods that draw.
        bins: The number of bins, for the paper's two methods.
        prior: A number that smooths the estimator, as in `estimate`. The paper's two methods take none.
        mesh: The devices over which "simulation" spreads its replicates.
        reduce: Whether "simulation" keeps a fine histogram in place of the estimates, which does not run under
            `jit`. By default it does past 2**24 estimates.
        progress: With `reduce`, a function that is called with the number of replicates just done.

    Returns:
        A `SamplingDistribution`. It has an axis for cases unless `case` is one mapping, and then an axis for classes
        if `state` is None.

    Raises:
        JaxbnError: If a case is impossible, the method cannot take the arguments, or the network is a tuned
            classifier's. The estimates are those of counted tables.
        TooLargeError: If the work is past the method's limit.

    Examples:
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
        >>> result = jaxbn.sampling_distribution(network, "Payment", "c", case, 100, "enumeration", bins=3)
        >>> [round(mass, 4) for mass in result.histogram(3).tolist()]
        [0.0089, 0.2428, 0.7483]

    References:
        Egmont-Petersen, Feelders and Baesens (2005), eqs. 25-28.
    """
    if method not in METHODS:
        raise not_found("method", method, METHODS)
    check_counted(network)
    n = check_n(n)
    draws = check_count(draws, "draws")
    bins = check_count(bins, "bins")
    check_prior(prior)
    if np.ndim(prior):
        raise JaxbnError("The prior must be one number here.")
    if not isinstance(n, int) and method not in ("simulation", "convolution"):
        raise JaxbnError(f"Method {method!r} needs a static n; simulation and convolution take a traced one.")
    if method != "simulation" and (mesh is not None or reduce):
        raise JaxbnError(f"Only simulation takes a mesh or is reduced; {method!r} does not need it.")
    if method not in ("convolution", "enumeration"):
        network = to_draw_from(network)

    if method in ("simulation", "plain"):
        all_classes = np.arange(network.structure.shape(target)[-1])
        classes = all_classes if state is None else all_classes[[state_index(network.structure, target, state)]]
        data, single_case = read_cases(network, target, case)
        key = _required_key(key, method)
        query = (network, target, classes, data, n, draws, prior)
        per_draw = len(data) * len(classes)
        if reduce is None:
            reduce = method == "simulation" and draws * per_draw > MOST_KEPT and draws > summary.BINS
        check_results(summary.BINS if reduce else draws, per_draw)
        mesh = devices.flat(mesh)
        # The axis of cases or of classes is dropped if only one was asked for.
        dropped = (0,) * single_case + (1,) * (state is not None)
        if method == "plain":
            return _of_estimates(method, simulation.simulate_plainly(key, *query), dropped)
        sampler, estimator = simulation.prepare(*query)
        if reduce:
            result = summary.summarise(key, sampler, estimator, draws, mesh, progress)
            return jax.tree.map(lambda x: x.squeeze(dropped), result)
        with job_of(draws * (sampler.work + estimator.work)):
            return _of_estimates(method, simulation.simulate(key, sampler, estimator, draws, mesh), dropped)

    if state is None:
        raise JaxbnError(f"Method {method!r} takes one state; simulation takes every class at once.")
    if method != "convolution" and tracing.concrete(prior) != 0:
        raise JaxbnError(f"Method {method!r} has no prior, as in the paper; use simulation or convolution.")
    terms = ordered_terms(network, target, state, case)
    with job_of(independent.work_of(method, terms, n, bins, draws)):
        if method == "convolution":
            result = independent.by_convolution(terms, n, prior)
        elif method == "enumeration":
            result = independent.by_enumeration(terms, n, bins)
        else:
            check_results(draws, 1)
            result = independent.by_p_matrix(_required_key(key, method), terms, n, bins, draws)
    code = state_index(network.structure, target, state)
    question = DistributionQuestion.of(network, target, code, read_case(network, target, case), n, prior)
    return replace(result, question=question)


@partial(job_jit, static_argnames=("method", "dropped"))
def _of_estimates(
    method: str, estimates: Float[Array, "draws cases classes"], dropped: tuple[int, ...]
) -> SamplingDistribution:
    values = jnp.moveaxis(estimates, 0, -1).squeeze(dropped)
    return SamplingDistribution(method, values, masses=None, undefined=jnp.isnan(values).mean(-1))


def _required_key(key: PRNGKeyArray | None, method: str) -> PRNGKeyArray:
    if key is None or isinstance(key, int):
        raise JaxbnError(f"Method {method!r} draws at random, so it needs a key, such as key=jax.random.key(0).")
    return key
