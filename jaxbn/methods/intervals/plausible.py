"""Draws plausible networks from training rows, by counting them if that is exact, and otherwise by EM."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Int, PRNGKeyArray

from jaxbn.core.inference.routing import declared_gaps
from jaxbn.core.learning.counts import DEFAULT_PRIOR, Counts, count_quietly, estimate
from jaxbn.core.learning.em import split_rows
from jaxbn.core.learning.gaps import needs_summing
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.derivatives import refusing_derivatives
from jaxbn.methods.intervals import em_refits, weighted_rows
from jaxbn.methods.intervals.priors import FAMILIES
from jaxbn.methods.intervals.protocol import DEFAULT_DRAWS


def plausible_networks(
    key: PRNGKeyArray,
    structure: Structure,
    target: str | None,
    data: Int[ArrayLike, "rows variables"],
    draws: int = DEFAULT_DRAWS,
    *,
    missing: Collection[str] | None = None,
) -> Network:
    r"""Draws a batch of networks that the training data leaves plausible, for intervals on a target.

    This is a Bayesian bootstrap. In each draw every training row gets an Exp(1) weight, and the tables are the
    weighted frequencies. So the tables are correlated as they are in the data, even where the graph is wrong.

    The draws come in two families. The first half have Jeffreys' prior, which suits even an unusual table row. But
    over many sparse rows, the small biases of any one prior add up. So in the second half, each table row is

    $$\theta_j \sim \operatorname{Dirichlet}\left(n_{jk} + \tfrac1{2r} + 2 u^2 m_{jk}\right)$$

    where $n_{jk}$ counts the rows with parent states $j$ and own state $k$, the table has $r$ rows, and $u$ runs from 0
    to 1 over the draws. The pseudo-counts $m_{jk}$ pull a child of the target toward its table pooled over the classes,
    and any other table toward the main effects of its parents, as strongly as the counts suggest.

    If some row lacks a variable and has one of its descendants, each draw is an EM fit under its weights. So the
    networks are right when values are missing at random, and their spread includes the missing information.

    Large tables get short cuts, here and in a counted classifier, but not in `em` itself. They depend on the *work* of
    a pass of EM, which is the number of distinct rows that need it, times the cells summed for each.

    If the draws together need over $2^{23}$ of work, as few as 40 refits are made, if need be on a sample of rows. A
    width's Monte Carlo error then rises to 11%. If one pass needs over $2^{24}$, EM is used only if a test finds that
    counting is biased. If a row needs over $2^{18}$ cells, the rows are counted table by table.

    Args:
        key: A JAX random key.
        structure: The variables and the graph.
        target: The name of the variable that will be predicted, or None for intervals on all variables alike.
        data: The encoded training rows, `[rows, variables]`, with -1 for a missing value.
        draws: The number of networks.
        missing: The only variables that traced rows may lack, as in `predict_proba`. `()` declares them complete, so
            that EM is not compiled. Any other gap raises an error when the program runs.

    Returns:
        A `Network` whose `probs` are `[draws, cells]`, for `predict_interval`. Give that `families=2`, and its interval
        holds that of each family, as the default method's does. The draws are in the order of their priors, so use
        them all, and not only the first few.

    Raises:
        JaxbnError: If the target is not a variable, the data does not fit the structure, or `draws` is not valid.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> networks = jaxbn.plausible_networks(jax.random.key(1), network.structure, "Payment", data)
        >>> len(networks.probs)
        400
        >>> lower, upper = jaxbn.predict_interval(networks, "Payment", data, families=2)
        >>> truth = jaxbn.predict_proba(network, "Payment", data)
        >>> bool(((lower < truth) & (truth < upper)).mean() > 0.5)  # Most intervals hold the true probability.
        True
    """
    rows = checked(structure, data)
    gaps = declared_gaps(structure, rows, missing)
    counts = count_quietly(structure, rows)
    networks, _ = drawn_and_fitted(key, counts, target, rows, DEFAULT_PRIOR, draws, missing=gaps)
    # Each family has made all the draws, and keeps every other one. So the second family still spans its priors.
    numbers = np.arange(draws)
    return Network(structure, networks.probs[np.sort(numbers + draws * (numbers % FAMILIES))])


def drawn_and_fitted(
    key: PRNGKeyArray,
    counts: Counts,
    target: str | None,
    data: Int[Any, "rows variables"],
    prior: float,
    draws: int,
    n: ArrayLike | None = None,
    missing: tuple[str, ...] | None = None,
) -> tuple[Network, Network]:
    """Returns the drawn networks of every family, and the fitted network.

    Any rows after the first `n` are padding. If `missing` is given, it names the only variables that a row may lack.
    """
    structure = counts.structure
    for_rows, for_cells = jax.random.split(key)

    def by_counting(shared: weighted_rows.CellWeights) -> tuple[Network, Network]:
        return weighted_rows.complete(for_cells, counts, target, shared, prior), estimate(counts, prior)

    if not em_refits.uses_em(structure, data, missing):
        return by_counting(weighted_rows.shared_weights(for_rows, counts, data, draws, n))

    prior = refusing_derivatives("Refits by EM have no derivative; differentiate em, or use method='dirichlet'.", prior)
    is_summed = needs_summing(structure, data)
    plain_counts, summed = split_rows(structure, data, jnp.ones(len(data)), missing)
    plain = Counts(structure, plain_counts)
    plain_rows = jnp.where(is_summed[:, None], -1, data.astype(np.int32))
    shared = weighted_rows.shared_weights(for_rows, plain, plain_rows, draws, n)
    expected = em_refits.fitted_counts(plain, summed, prior)
    for_refits, for_mixing = jax.random.split(for_cells)
    refits = em_refits.refits(for_refits, plain, shared, summed, expected)
    all_counts = Counts(structure, plain_counts + expected)
    by_em = (
        em_refits.networks_of(for_mixing, refits, all_counts, target, prior, int(draws)),
        estimate(all_counts, prior),
    )
    if tracing.is_concrete(data):
        return by_em
    # Traced rows may turn out to need no summing. EM has then made no pass, and the result is that of counting.
    return jax.tree.map(lambda a, b: jnp.where(is_summed.any(), a, b), by_em, by_counting(shared))


def fitted_network(
    structure: Structure, data: Int[np.ndarray, "rows variables"], weights: Any = None, prior: float = DEFAULT_PRIOR
) -> Network:
    """Returns just the fitted network of `drawn_and_fitted`, for concrete rows that may have weights."""
    if not em_refits.uses_em(structure, data):
        return estimate(count_quietly(structure, data, weights), prior)
    plain_counts, summed = split_rows(structure, data, kernel_weights(weights, len(data)))
    expected = em_refits.fitted_counts(Counts(structure, plain_counts), summed, prior)
    return estimate(Counts(structure, plain_counts + expected), prior)
