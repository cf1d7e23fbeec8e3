"""The expected error rate against the size of the training set."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.distribution.needed_counts import needed_counts
from jaxbn.distribution.training_sets import check_results, count_sampler, draw_counts
from jaxbn.errors import JaxbnError, check_count
from jaxbn.inference.error import error_rate
from jaxbn.inference.plan import cells_of
from jaxbn.learning.counts import DEFAULT_PRIOR, Counts, check_n, check_prior, estimate
from jaxbn.model.network import Network
from jaxbn.numerics.chunks import Progress

MAX_EXACT = 2**18
"""An exact error rate visits every configuration of the Markov blanket, for every refit. Past this many it is drawn."""
TEST_CASES = 4096
"""Otherwise each refit is judged on this many fresh cases, which gives its error rate a standard error below 0.008."""


def learning_curve(
    key: PRNGKeyArray,
    network: Network,
    target: str,
    sizes: Sequence[float],
    *,
    replicates: int = 200,
    prior: float = DEFAULT_PRIOR,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Measures the error rate of a network's graph when its tables are refitted on training sets of each size.

    Each refit is judged exactly if the target's Markov blanket has at most 2**18 configurations, and otherwise on
    4,096 fresh cases.

    Args:
        key: A JAX random key.
        network: The network that is taken as the truth.
        target: The name of the class variable.
        sizes: The numbers of rows in a training set.
        replicates: The number of training sets of each size.
        prior: The prior of the refits, as in `estimate`.
        progress: A function that is called with 1 after each size.

    Returns:
        A frame with a row for each size `n`. It has the mean `error` with its `standard_error`, the 5% and 95% points
        `low` and `high` over training sets, and the network's own `bayes_error`.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> curve = jaxbn.learning_curve(jax.random.key(0), jaxbn.example_network("fig1"), "Payment", [1000, 10_000])
        >>> [round(error, 2) for error in curve.error.tolist()], curve.bayes_error.round(3).tolist()
        ([0.3, 0.3], [0.297, 0.297])
    """
    check_prior(prior)
    sizes = [check_n(n) for n in sizes]
    structure = network.structure
    if not sizes:
        raise JaxbnError("A learning curve needs at least one size.")
    check_count(replicates, "replicates", 2)
    method = "auto" if cells_of(structure, structure.markov_blanket(target)) <= MAX_EXACT else "monte_carlo"
    needed = needed_counts(structure, {target, *structure.children[target]})
    check_results(replicates, needed.structure.cells)
    bayes_error = float(error_rate(network, target, key=key))

    def error_of_refit(replicate: tuple[PRNGKeyArray, Int[Array, "cells"]]) -> Float[Array, ""]:
        test_key, counts = replicate
        refit = estimate(Counts(needed.structure, counts), prior)
        return error_rate(refit, target, truth=network, method=method, key=test_key, draws=TEST_CASES).rate

    errors_of_refits = jax.jit(lambda keys, counts: jax.lax.map(error_of_refit, (keys, counts)))
    rows = []
    for n in sizes:
        training_key, test_key = jax.random.split(jax.random.fold_in(key, n))
        counts = draw_counts(training_key, count_sampler(network, needed, n, replicates), replicates)
        errors = np.asarray(errors_of_refits(jax.random.split(test_key, replicates), counts))
        rows.append((n, errors.mean(), errors.std(ddof=1) / replicates**0.5, *np.quantile(errors, [0.05, 0.95])))
        if progress:
            progress(1)
    return pd.DataFrame(rows, columns=["n", "error", "standard_error", "low", "high"]).assign(bayes_error=bayes_error)
