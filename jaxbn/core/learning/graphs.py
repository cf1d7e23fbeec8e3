"""The graphs of classifiers: naive Bayes, TAN, k-dependence, or a given list of edges."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxbn.core.learning.dependence import pair_gains, relevances
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.weights import kernel_weights
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.errors import JaxbnError, check_count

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

    The graph depends on the values of `data`, so this does not run under `jit`. `tan_parents` does.

    Args:
        states: Each variable's states, by name. The target is among them.
        target: The name of the class variable.
        data: The encoded rows, with -1 for a missing value.
        root: The feature that the tree is directed away from. The default is the first with the fewest gaps.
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
    parents = np.asarray(tan_parents(states, target, data, root, weights=weights))
    names = list(states)
    tree = [(names[parent], child) for parent, child in zip(parents, names, strict=True) if parent >= 0]
    return from_edges(states, [*naive_bayes(states, target).edges, *tree])


def tan_parents(
    states: States,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    root: str | None = None,
    *,
    weights: ArrayLike | None = None,
) -> Int[Array, "variables"]:
    """Learns the same tree as `tan`, as an array, so that it runs under `jit` and `vmap`.

    `count_tan` counts rows into such a tree, and predicts with it.

    Args:
        states: Each variable's states, by name. The target is among them.
        target: The name of the class variable.
        data: The encoded rows, with -1 for a missing value. They may be traced. A row that is wholly missing changes
            nothing, so training sets of several sizes can be padded to one shape.
        root: The feature that the tree is directed away from. The default is the first with the fewest gaps.
        weights: How many cases each row stands for. They may be traced.

    Returns:
        For each variable, the column of the feature that is its parent. It is -1 for the target, and for a feature
        whose only parent is the target.

    Raises:
        JaxbnError: If the root is not a feature.
        TooLargeError: If the features have too many states to compare every pair.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> learn = jax.jit(lambda rows: jaxbn.tan_parents(network.structure.states, "Payment", rows))
        >>> learn(data)[:3].tolist()  # Income is the root, and the parent of Deposit. Payment is the target.
        [-1, 0, -1]

    References:
        Friedman, Geiger and Goldszmidt (1997).
    """
    naive = naive_bayes(states, target)
    features = [name for name in naive.variables if name != target]
    if root is not None and root not in features:
        raise JaxbnError(f"The root of the tree must be a feature, not {root!r}.")
    rows = checked(naive, data)
    if len(features) < 2:
        return jnp.full(len(states), -1, jnp.int32)
    gains = pair_gains(naive, target, rows, weights)
    widths = np.array([len(naive.states[name]) for name in features])
    too_large = len(naive.states[target]) * np.outer(widths, widths) > MAX_TABLE
    columns = np.array([naive.index(name) for name in features], np.int32)
    weights = kernel_weights(weights, len(rows), np.int32)
    return _tree(gains, too_large, columns, rows, weights, None if root is None else features.index(root))


@light_jit
def _tree(
    gains: Float[Array, "features features"],
    too_large: Bool[Array, "features features"],
    columns: Int[Array, "features"],
    rows: Int[Array, "rows variables"],
    weights: Array,
    root: Int[Array, ""] | None,
) -> Int[Array, "variables"]:
    """Finds the maximum spanning tree of the features, which lie in `columns`. Returns it as `tan_parents` does."""
    is_gap = (rows < 0) & (rows >= 0).any(1, keepdims=True)
    gaps = jnp.where(is_gap, weights[:, None], 0).sum(0)
    most_complete_first = jnp.argsort(gaps[columns], stable=True).astype(jnp.int32)
    root = most_complete_first[0] if root is None else root
    parents, children = _prim(jnp.where(too_large, -jnp.inf, gains), root, most_complete_first)
    parent_columns = jnp.where(parents < 0, -1, columns[parents])
    return jnp.full(rows.shape[1], -1, jnp.int32).at[columns[children]].set(parent_columns)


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
    gains = np.asarray(pair_gains(naive, target, rows, weights))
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
    """Returns the (parent, child) links that Prim's algorithm chooses from `gains[parent, child]`, in its order."""
    parents, children = jax.device_get(_prim(gains, root, ranking))
    return [(int(parent), int(child)) for parent, child in zip(parents, children, strict=True) if parent >= 0]


@light_jit
def _prim(
    gains: Float[Array, "nodes nodes"], root: Int[Array, ""], ranking: Int[Array, "nodes"]
) -> tuple[Int[Array, "nodes-1"], Int[Array, "nodes-1"]]:
    """Runs Prim's algorithm, and returns the parent and the node that each step joins.

    Ties go to the node that is first in `ranking`. When only gains of -inf are left, that node starts a new tree, and
    its parent is -1.
    """

    def join(carry: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], tuple[Array, Array]]:
        best_gain, best_parent, waiting = carry
        is_best = waiting & (best_gain == jnp.where(waiting, best_gain, -jnp.inf).max())
        node = ranking[is_best[ranking].argmax()].astype(jnp.int32)
        parent = jnp.where(jnp.isfinite(best_gain[node]), best_parent[node], -1)
        best_parent = jnp.where(gains[node] > best_gain, node, best_parent)
        return (jnp.fmax(best_gain, gains[node]), best_parent, waiting & (nodes != node)), (parent, node)

    nodes = jnp.arange(len(gains), dtype=jnp.int32)
    start = (gains[root], jnp.full(len(gains), root, jnp.int32), nodes != root)
    return jax.lax.scan(join, start, length=len(gains) - 1)[1]
