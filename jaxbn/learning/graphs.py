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


def tan(states: States, target: str, data: ArrayLike, root: str | None = None) -> Structure:
    """Tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt 1997).

    The features form the tree of greatest mutual information given the target, directed away from `root`,
    by default the first of the most complete features. Each pair is scored on the rows that have both. A
    feature is never the parent of one whose table would lose over half of a class's rows to its gaps, so the
    tree may be a forest. The graph depends on the values of `data`, so this does not run under `jit`.
    """
    naive = naive_bayes(states, target)
    features = [name for name in naive.variables if name != target]
    if root is not None and root not in features:
        raise JaxbnError(f"The root of the tree must be a feature, not {root!r}.")
    rows = np.asarray(checked(naive, data))
    if len(features) < 2:
        return naive
    return _tree(naive, target, rows, pair_gains(naive, target, rows), root)


def telling_tree(states: States, target: str, data: np.ndarray) -> Structure:
    """`tan` for the dependence that matters most to the class, which is that on the most telling features.

    Each mutual information is taken less that of shuffled columns, or features with many states would always win.
    """
    naive, rng = naive_bayes(states, target), np.random.default_rng(0)
    if len(states) < 3:
        return naive
    labels, shuffled = data[:, naive.index(target)], data.copy()
    for label in np.unique(labels):  # sorted first, so that the order of the rows changes nothing
        shuffled[labels == label] = rng.permuted(np.sort(data[labels == label], 0), axis=0)
    gains = pair_gains(naive, target, data) - np.nan_to_num(pair_gains(naive, target, shuffled), neginf=0)
    chance = [(len(states[target]) - 1) * (len(states[name]) - 1) / 2 for name in states if name != target]
    telling = np.maximum(relevances(naive, target, data) - chance, 0) + 1
    telling += telling.mean() / 5  # two features that say little alone may say much together
    return _tree(naive, target, data, gains * (telling[:, None] + telling), None)


def _tree(naive: Structure, target: str, rows: np.ndarray, gains: np.ndarray, root: str | None) -> Structure:
    features = [name for name in naive.variables if name != target]
    widths, classes = np.array([len(naive.states[name]) for name in features]), len(naive.states[target])
    gains = np.where(classes * np.outer(widths, widths) > MAX_TABLE, -np.inf, gains)
    ranking = np.argsort(np.delete((rows < 0).sum(0), naive.index(target)), kind="stable")
    links = _spanning_forest(gains, features.index(root) if root else ranking[0], ranking)
    tree = [(features[parent], features[child]) for parent, child in links]
    return from_edges(naive.states, [*naive.edges, *tree])


def kdb(states: States, target: str, data: ArrayLike, k: int = 2) -> Structure:
    """The k-dependence classifier (Sahami 1996).

    Features are taken in order of their mutual information with the target. Each has as parents the target and the
    `k` earlier features that tell most about it given the target, within the same limits as in `tan`.
    """
    naive, k = naive_bayes(states, target), check_count(k, "parents", 0)
    features, rows = [name for name in naive.variables if name != target], np.asarray(checked(naive, data))
    if len(features) < 2:
        return naive
    gains, order = pair_gains(naive, target, rows), np.argsort(-relevances(naive, target, rows), kind="stable")
    edges = list(naive.edges)
    for place, child in enumerate(order):
        size, earlier = naive.size(features[child]), order[:place]
        parents: list[str] = []
        for parent in earlier[np.argsort(-gains[earlier, child], kind="stable")]:
            width = len(naive.states[features[parent]])
            if len(parents) < k and np.isfinite(gains[parent, child]) and size * width <= MAX_TABLE:
                size *= width
                parents.append(features[parent])
        edges += [(parent, features[child]) for parent in parents]
    return from_edges(states, edges)


def _spanning_forest(gains: np.ndarray, root: int, ranking: np.ndarray) -> list[tuple[int, int]]:
    """Prim's algorithm on `gains[parent, child]`. When only -inf is left, the next in `ranking` starts a tree."""
    best, source = gains[root].copy(), np.full(len(gains), root)
    waiting = ranking[ranking != root]
    links = []
    while len(waiting):
        node = waiting[best[waiting].argmax()]
        if np.isfinite(best[node]):
            links.append((int(source[node]), int(node)))
        waiting = waiting[waiting != node]
        better = gains[node] > best
        best[better], source[better] = gains[node, better], node
    return links
