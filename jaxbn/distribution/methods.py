"""One way in to every method."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxbn.distribution import independent, simulation, summary
from jaxbn.distribution.cases import read_cases, state_index
from jaxbn.distribution.result import SamplingDistribution
from jaxbn.distribution.terms import DEFAULT_BINS, ordered_terms
from jaxbn.distribution.training_sets import check_results
from jaxbn.errors import JaxbnError, check_count, not_found
from jaxbn.learning.counts import check_n, check_prior
from jaxbn.model.network import Network
from jaxbn.numerics import devices, safe
from jaxbn.numerics.chunks import Progress

METHODS = ("simulation", "convolution", "p_matrix", "enumeration", "plain")
DEFAULT_DRAWS = 20_000
MOST_KEPT = 2**24


def sampling_distribution(
    network: Network,
    target: str,
    state: Any,
    case: Any,
    n: int,
    method: str = "simulation",
    key: Array | None = None,
    draws: int = DEFAULT_DRAWS,
    bins: int = DEFAULT_BINS,
    prior: float = 0.0,
    *,
    mesh: Mesh | None = None,
    reduce: bool | None = None,
    progress: Progress | None = None,
) -> SamplingDistribution:
    """The distribution of the estimate of P(target = state | case), over training sets of `n` rows.

    `case` maps names to states. Under "simulation" and "plain" it may lack values, it may be a list of
    cases, a frame or `data`, and `state=None` asks for every class; all share the same training sets.
    `prior` smooths the estimator, as in `estimate`. "convolution" and "enumeration" need no `key`.

    "simulation" spreads its replicates over a `mesh`. With `reduce`, the default past 2**24 estimates, it keeps a fine
    histogram in their place, and calls `progress` with the number just done; that does not run under `jit`.

    >>> case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
    >>> result = sampling_distribution(jaxbn.example_network("fig1"), "Payment", "c", case, 100, "enumeration", bins=3)
    >>> [round(float(mass), 4) for mass in result.histogram(3)]
    [0.0089, 0.2428, 0.7483]
    """
    if method not in METHODS:
        raise not_found("method", method, METHODS)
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
    if method in ("simulation", "plain"):
        every = np.arange(network.structure.shape(target)[-1])
        classes = every if state is None else every[[state_index(network.structure, target, state)]]
        (data, one) = read_cases(network, target, case)
        key = _needed(key, method)
        query = (network, target, classes, data, n, draws, prior)
        each = len(data) * len(classes)
        if method == "simulation" and (draws * each > MOST_KEPT and draws > summary.BINS if reduce is None else reduce):
            check_results(summary.BINS, each)
            found = summary.summarise(key, *simulation.prepare(*query), draws, devices.flat(mesh), progress)
        else:
            check_results(draws, each)
            found = _simulated(key, query, method, draws, devices.flat(mesh))
        return jax.tree.map(lambda x: x[0 if one else slice(None), slice(None) if state is None else 0], found)
    if state is None:
        raise JaxbnError(f"Method {method!r} takes one state; simulation takes every class at once.")
    terms = ordered_terms(network, target, state, case)
    if method == "convolution":
        return independent.by_convolution(terms, n, prior)
    if safe.concrete(prior) != 0:
        raise JaxbnError(f"Method {method!r} has no prior, as in the paper; use simulation or convolution.")
    if method == "enumeration":
        return independent.by_enumeration(terms, n, bins)
    check_results(draws, 1)
    return independent.by_p_matrix(_needed(key, method), terms, n, bins, draws)


def _needed(key: Array | None, method: str) -> Array:
    if key is None or isinstance(key, int):
        raise JaxbnError(f"Method {method!r} draws at random, so it needs a key, such as key=jax.random.key(0).")
    return key


def _simulated(key: Array, query: Any, method: str, draws: int, mesh: Mesh | None) -> SamplingDistribution:
    if method == "plain":
        values = simulation.simulate_plainly(key, *query)
    else:
        values = simulation.simulate(key, *simulation.prepare(*query), draws, mesh)
    return SamplingDistribution(method, jnp.moveaxis(values, 0, -1), None, jnp.isnan(values).mean(0))
