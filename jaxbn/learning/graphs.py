"""The graphs of classifiers: naive Bayes, TAN, k-dependence, or a given list of edges."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from jaxbn.errors import JaxbnError, check_count
from jaxbn.learning.dependence import pair_gains, relevances
from jaxbn.model.encoding import checked
from jaxbn.model.structure import Structure

States = Mapping[str, Sequence[Any]]

MAX_TABLE = 2**16
"""No features are joined whose table would have more cells than this, since each cell needs memory and rows."""


def naive_bayes(states: States, target: str) -> Structure:
    """Builds the graph in which the target is the only parent of every other variable.

    Args:
        states: Each variable's states, by name. The target is among them.
        target: The name of the class variable.

    Returns:
        The `Structure`.

    Raises:
        JaxbnError: If the target is not among the variables.

    Examples:
        >>> import jaxbn
        >>> jaxbn.naive_bayes({"flu": [0, 1], "fever": [0, 1], "cough": [0, 1]}, "flu").edges
        (('flu', 'fever'), ('flu', 'cough'))
    """
    Structure(states, {}).index(target)  # This checks the name even if there are no features.
    return Structure(states, {name: [target] for name in states if name != target})


def from_edges(states: States, edges: Iterable[Sequence[str]]) -> Structure:
    """Builds the graph with exactly these (parent, child) edges."""
    parents: dict[str, list[str]] = {}
    for parent, child in dict.fromkeys(map(tuple, edges)):
        parents.setdefault(child, []).append(parent)
    return Structure(states, parents)


def tan(
    states: States,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    root: str | None = None,
    *,
    weights: ArrayLike | None = None,
) -> Structure:
    """Learns the graph of tree-augmented naive Bayes (TAN).

    The target is a parent of every feature, and the features form the tree of greatest mutual information given the
    target. Each pair is scored on the rows that have both. A feature is never the parent of one whose table would
    lose over half of a class's rows to its gaps, or have more than 65,536 cells, so the tree may be a forest.

    The graph depends on the values of `data`, so this does not run under `jit`.

    Args:
        states: Each variable's states, by name. The target is among them.
        target: The name of the class variable.
        data: The encoded rows, with -1 for a missing value.
        root: The feature that the tree is directed away from. The default is the first of the most complete.
        weights: How many cases each row stands for.

    Returns:
        The `Structure`.

    Raises:
        JaxbnError: If the root is not a feature.
        TooLargeError: If the features have too many states to compare every pair.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> jaxbn.tan(network.structure.states, "Payment", data).parents["Deposit"]
        ('Payment', 'Income')

    References:
        Friedman, Geiger and Goldszmidt (1997).
    """
    naive = naive_bayes(states, target)
    features = [name for name in naive.variables if name != target]
    if root is not None and root not in features:
        raise JaxbnError(f"The root of the tree must be a feature, not {root!r}.")
    rows = np.asarray(checked(naive, data))
    if len(features) < 2:
        return naive
    gains = pair_gains(naive, target, rows, weights)
    widths = np.array([len(naive.states[name]) for name in features])
    gains[len(naive.states[target]) * np.outer(widths, widths) > MAX_TABLE] = -np.inf
    missing_share = np.average(rows < 0, 0, weights) if len(rows) else np.zeros(len(states))
    most_complete_first = np.argsort(np.delete(missing_share, naive.index(target)), kind="stable")
    links = spanning_forest(gains, features.index(root) if root else most_complete_first[0], most_complete_first)
    tree = [(features[parent], features[child]) for parent, child in links]
    return from_edges(naive.states, [*naive.edges, *tree])


def kdb(
    states: States, target: str, data: Int[ArrayLike, "rows variables"], k: int = 2, *, weights: ArrayLike | None = None
) -> Structure:
    """Learns the graph of the k-dependence classifier.

    Features are taken in order of their mutual information with the target. Each has as parents the target and the
    `k` earlier features that tell most about it given the target, within the same limits as in `tan`.

    Args:
        states: Each variable's states, by name. The target is among them.
        target: The name of the class variable.
        data: The encoded rows, with -1 for a missing value.
        k: The most features among a feature's parents. 0 gives naive Bayes.
        weights: How many cases each row stands for.

    Returns:
        The `Structure`.

    Raises:
        TooLargeError: If the features have too many states to compare every pair.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> structure = jaxbn.kdb(network.structure.states, "Payment", data, k=2)
        >>> sorted(len(parents) for parents in structure.parents.values())
        [0, 1, 2, 3, 3]

    References:
        Sahami (1996).
    """
    naive = naive_bayes(states, target)
    k = check_count(k, "parents", 0)
    features = [name for name in naive.variables if name != target]
    rows = np.asarray(checked(naive, data))
    if len(features) < 2:
        return naive
    gains = pair_gains(naive, target, rows, weights)
    order = np.argsort(-relevances(naive, target, rows, weights), kind="stable")
    edges = list(naive.edges)
    for rank, child in enumerate(order):
        table_size = naive.size(features[child])
        earlier = order[:rank]
        parents: list[str] = []
        for parent in earlier[np.argsort(-gains[earlier, child], kind="stable")]:
            width = len(naive.states[features[parent]])
            if len(parents) < k and np.isfinite(gains[parent, child]) and table_size * width <= MAX_TABLE:
                table_size *= width
                parents.append(features[parent])
        edges += [(parent, features[child]) for parent in parents]
    return from_edges(states, edges)


def spanning_forest(gains: Float[np.ndarray, "nodes nodes"], root: int, ranking: np.ndarray) -> list[tuple[int, int]]:
    """Returns the (parent, child) links that Prim's algorithm chooses from `gains[parent, child]`.

    When only gains of -inf are left, the next node in `ranking` starts a new tree.
    """
    best_gain = gains[root].copy()
    best_parent = np.full(len(gains), root)
    waiting = ranking[ranking != root]
    links = []
    while len(waiting):
        node = waiting[best_gain[waiting].argmax()]
        if np.isfinite(best_gain[node]):
            links.append((int(best_parent[node]), int(node)))
        waiting = waiting[waiting != node]
        best_parent[gains[node] > best_gain] = node
        best_gain = np.fmax(best_gain, gains[node])
    return links
