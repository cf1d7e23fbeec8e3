"""Graphs for classifiers: naive Bayes, TAN, k-dependence, and a list of edges."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, check_count
from jaxbn.learning.dependence import pair_gains, relevances
from jaxbn.model.encoding import checked
from jaxbn.model.structure import Structure

States = Mapping[str, Sequence[Any]]

MAX_TABLE = 2**16
"""No features are joined whose table would have more cells than this."""


def naive_bayes(states: States, target: str) -> Structure:
    """The target as the only parent of every other variable."""
    Structure(states, {}).index(target)
    return Structure(states, {name: [target] for name in states if name != target})


def from_edges(states: States, edges: Iterable[Sequence[str]]) -> Structure:
    """The graph with exactly these (parent, child) edges."""
    parents: dict[str, list[str]] = {}
    for parent, child in dict.fromkeys(map(tuple, edges)):
        parents.setdefault(child, []).append(parent)
    return Structure(states, parents)


def tan(
    states: States, target: str, data: ArrayLike, root: str | None = None, *, weights: ArrayLike | None = None
) -> Structure:
    """Tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt 1997).

    The features form the tree of greatest mutual information given the target, directed away from `root`,
    by default the first of the most complete features. Each pair is scored on the rows that have both. A
    feature is never the parent of one whose table would lose over half of a class's rows to its gaps, so the
    tree may be a forest. The graph depends on the values of `data`, so this does not run under `jit`.
    `weights` says how many cases each row stands for.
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
    classes = len(naive.states[target])
    gains = np.where(classes * np.outer(widths, widths) > MAX_TABLE, -np.inf, gains)
    ranking = np.argsort(
        np.delete(np.average(rows < 0, 0, weights) if len(rows) else rows.sum(0), naive.index(target)), kind="stable"
    )
    links = spanning_forest(gains, features.index(root) if root else ranking[0], ranking)
    tree = [(features[parent], features[child]) for parent, child in links]
    return from_edges(naive.states, [*naive.edges, *tree])


def kdb(states: States, target: str, data: ArrayLike, k: int = 2, *, weights: ArrayLike | None = None) -> Structure:
    """The k-dependence classifier (Sahami 1996).

    Features are taken in order of their mutual information with the target. Each has as parents the target and the
    `k` earlier features that tell most about it given the target, within the same limits as in `tan`.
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
    for place, child in enumerate(order):
        size = naive.size(features[child])
        earlier = order[:place]
        parents: list[str] = []
        for parent in earlier[np.argsort(-gains[earlier, child], kind="stable")]:
            width = len(naive.states[features[parent]])
            if len(parents) < k and np.isfinite(gains[parent, child]) and size * width <= MAX_TABLE:
                size *= width
                parents.append(features[parent])
        edges += [(parent, features[child]) for parent in parents]
    return from_edges(states, edges)


def spanning_forest(gains: np.ndarray, root: int, ranking: np.ndarray) -> list[tuple[int, int]]:
    """Prim's algorithm on `gains[parent, child]`. When only -inf is left, the next in `ranking` starts a tree."""
    best = gains[root].copy()
    source = np.full(len(gains), root)
    waiting = ranking[ranking != root]
    links = []
    while len(waiting):
        node = waiting[best[waiting].argmax()]
        if np.isfinite(best[node]):
            links.append((int(source[node]), int(node)))
        waiting = waiting[waiting != node]
        better = gains[node] > best
        best[better] = gains[node, better]
        source[better] = node
    return links
