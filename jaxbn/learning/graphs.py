"""Graphs for classifiers: naive Bayes, TAN, k-dependence, and a list of edges."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from scipy.special import rel_entr

from jaxbn.errors import JaxbnError, TooLargeError, check_count
from jaxbn.learning.counts import count
from jaxbn.model.encoding import checked
from jaxbn.model.layout import span
from jaxbn.model.structure import MAX_CELLS, Structure
from jaxbn.numerics import safe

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
    return _tree(naive, target, rows, _pair_gains(naive, target, rows), root)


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
    gains = _pair_gains(naive, target, data) - np.nan_to_num(_pair_gains(naive, target, shuffled), neginf=0)
    chance = [(len(states[target]) - 1) * (len(states[name]) - 1) / 2 for name in states if name != target]
    telling = np.maximum(_relevances(naive, target, data) - chance, 0) + 1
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
    gains, order = _pair_gains(naive, target, rows), np.argsort(-_relevances(naive, target, rows), kind="stable")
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


def _relevances(naive: Structure, target: str, rows: np.ndarray) -> np.ndarray:
    """Each feature's mutual information with the target, times the rows that have both."""
    cells = np.asarray(count(naive, rows).cells)
    tables = (cells[span(naive, name)].reshape(naive.shape(name)) for name in naive.variables if name != target)
    return np.round([rel_entr(n, np.outer(n.sum(1), n.sum(0)) / max(1, n.sum())).sum() for n in tables], 6)


def _pair_gains(naive: Structure, target: str, rows: np.ndarray) -> np.ndarray:
    """`[parent, child]` over the features, from `_information`; -inf where the parent's gaps would starve the child."""
    features = [name for name in naive.variables if name != target]
    widths = np.array([len(naive.states[name]) for name in features])
    classes, widest = len(naive.states[target]), int(widths.max())
    if classes * widest * int(widths.sum()) > MAX_CELLS:
        raise TooLargeError(
            f"Comparing every pair of features takes more than {MAX_CELLS:,} cells; use naive Bayes, or leave "
            f"out {features[widths.argmax()]!r}, which has {widest:,} states."
        )
    owners = np.repeat(np.arange(len(features), dtype=np.int32), widths)
    columns, labels = np.delete(rows, naive.index(target), 1), rows[:, naive.index(target)]
    starts = (np.cumsum(widths) - widths).astype(np.int32)
    scores, shared = _information(columns.astype(np.int32), labels.astype(np.int32), starts, owners, classes, widest)
    gains, shared = np.array(scores).round(6), np.asarray(shared)  # rounded, so that ties stay ties
    gains[(2 * shared + 4 < shared.diagonal().T[None]).any(-1)] = -np.inf  # a row or two is no loss
    return gains


@partial(jax.jit, static_argnames=("classes", "widest"))
def _information(
    columns: Array, labels: Array, starts: Array, owners: Array, classes: int, widest: int
) -> tuple[Array, Array]:
    """For each pair: mutual information given the class times the rows that have both, and those rows by class."""
    features, states = len(starts), len(owners)

    def against_all(own: Array) -> tuple[Array, Array]:
        cell = (own * classes + labels)[:, None] + (columns + starts[None]) * (widest * classes)
        known = ((own >= 0) & (labels >= 0))[:, None] & (columns >= 0)
        size = states * widest * classes
        joint = jnp.zeros(size, jnp.int32).at[jnp.where(known, cell, size)].add(1, mode="drop")
        n = joint.reshape(states, widest, classes).astype(float)
        own_margin = jax.ops.segment_sum(n, owners, features)[owners]
        expected = safe.divide(own_margin * n.sum(1, keepdims=True), own_margin.sum(1, keepdims=True))
        terms = n * jnp.log(jnp.where(n > 0, safe.divide(n, expected), 1))
        return jax.ops.segment_sum(terms.sum((1, 2)), owners, features), jax.ops.segment_sum(n.sum(1), owners, features)

    return lax.map(against_all, columns.T)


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
