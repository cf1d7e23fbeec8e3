"""Expected error against the size of the training set."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array, lax

from jaxbn.distribution.needed_counts import needed_counts
from jaxbn.distribution.training_sets import check_results, draw_counts, drawer
from jaxbn.errors import JaxbnError, check_count
from jaxbn.inference.error import error_rate
from jaxbn.inference.plan import cells_of
from jaxbn.learning.counts import DEFAULT_PRIOR, Counts, check_n, check_prior, estimate
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import Progress

MAX_EXACT = 2**18
TEST_CASES = 4096


def learning_curve(
    key: Array,
    network: Network,
    target: str,
    sizes: Sequence[float],
    *,
    replicates: int = 200,
    prior: float = DEFAULT_PRIOR,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """The error rate of the network's graph, refitted on `replicates` training sets of each size.

    Columns: `n`, the mean `error` with its `standard_error`, the 5% and 95% points `low` and `high` over
    training sets, and `bayes_error`. Each refit is judged exactly if the Markov blanket has at most 2**18
    configurations, and otherwise on 4,096 fresh cases. `progress` is called with 1 after each size.
    """
    check_prior(prior)
    sizes = [check_n(n) for n in sizes]
    structure = network.structure
    if not sizes:
        raise JaxbnError("A learning curve needs at least one size.")
    check_count(replicates, "replicates", 2)
    exact = cells_of(structure, structure.markov_blanket(target)) <= MAX_EXACT
    wanted = needed_counts(structure, {target, *structure.children[target]})
    check_results(replicates, wanted.structure.cells)
    best = error_rate(network, target, key=key)
    judge = jax.jit(partial(_errors, network, target, wanted.structure, "auto" if exact else "monte_carlo"))
    rows = []
    for n in sizes:
        first, second = jax.random.split(jax.random.fold_in(key, n))
        errors = np.asarray(
            judge(second, draw_counts(first, drawer(network, wanted, n, replicates), replicates), prior)
        )
        rows.append((n, errors.mean(), errors.std(ddof=1) / replicates**0.5, *np.quantile(errors, [0.05, 0.95])))
        if progress:
            progress(1)
    return pd.DataFrame(rows, columns=["n", "error", "standard_error", "low", "high"]).assign(bayes_error=float(best))


def _errors(truth: Network, target: str, part: Structure, method: str, key: Array, cells: Array, prior: Any) -> Array:
    def one(replicate: tuple[Array, Array]) -> Array:
        fitted = estimate(Counts(part, replicate[1]), prior)
        return error_rate(fitted, target, truth=truth, method=method, key=replicate[0], draws=TEST_CASES).rate

    return lax.map(one, (jax.random.split(key, len(cells)), cells))
