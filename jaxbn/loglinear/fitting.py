"""Choosing the regression's columns and fitting its weights, in rounds."""

from collections.abc import Callable, Mapping

import numpy as np
from jax.typing import ArrayLike
from scipy.stats import entropy

from jaxbn.errors import TooLargeError, notify
from jaxbn.loglinear import regression, search
from jaxbn.loglinear.basis import ORDER, Basis
from jaxbn.loglinear.filling import Filler
from jaxbn.loglinear.search import Candidate, Graph
from jaxbn.loglinear.state import Regression
from jaxbn.numerics.chunks import bucket

MAX_NUMBERS = 2**30
"""In the matrix of rows by columns."""
SEARCH_ROWS = 2**16
"""Columns are chosen on at most this many rows."""
MOST_CELLS = 2**18
"""A graph does not grow past this."""
SHARP = 0.25
"""A model is sharp if its log loss is below this share of the class's entropy."""
REFILLS = 4
ROUNDS = 3
UPDATES = 4
"""Of the prior in each round."""


def fit(
    graph: Graph, data: np.ndarray, positions: Mapping[str, ArrayLike], progress: Callable[[int], object] | None
) -> Regression:
    """Fit to rows that all have a class. `graph` grows, as far as its limits allow."""
    structure, target = graph.structure, graph.target
    classes, labels = len(structure.states[target]), data[:, structure.index(target)]
    basis = Basis.build(structure, target, data, positions)
    most = _most_columns(len(data), len(structure.variables) - 1, classes)
    filler, members = Filler(structure, target, data), np.eye(classes, dtype=np.float32)[labels]
    some = np.random.default_rng(0).permutation(len(data))[:SEARCH_ROWS] if len(data) > SEARCH_ROWS else slice(None)

    def restart(columns: np.ndarray, rows: np.ndarray | slice, earlier: Regression | None) -> Regression:
        if earlier:
            filler.refill(earlier.log_proba)
        return Regression.start(basis, columns, filler.values[:, rows], members[rows], progress, earlier)

    functions = np.arange(len(basis.share))
    if len(functions) > most:
        worth = search.single_worth(basis, filler.values[:, some], labels[some], classes)
        functions = np.append(0, 1 + np.sort(np.argsort(-worth[1:], kind="stable")[: most - 1]))
    state = restart(np.pad(functions[:, None], ((0, 0), (ORDER - 1, 0))), some, None)
    state.improve(UPDATES + 1)
    sharp_loss = SHARP * entropy(np.bincount(labels))
    given = {frozenset(edge) for edge in structure.edges if target not in edge}
    for _ in range(ROUNDS if given or graph.most_parents else 0):
        found = search.candidates(structure.variables, basis, state.rows, state.columns, state.weights, state.worth)
        # A gain must stand out among so many. Under sharp scores there is little noise to mistake for one.
        least = np.log(len(found) + 1)
        if state.losses[-1] < sharp_loss:
            least = min(least / 2, 0.005 * state.loss)
        if not (chosen := _choose(graph, found, given, least, min(MOST_CELLS, max(4096, 16 * len(data))))):
            break
        before, given = state.loss, set()
        state = restart(_best_columns(state, chosen, most), some, state)
        state.improve(UPDATES)
        if state.loss > 0.99 * before:
            break
    for _ in range(REFILLS if filler.gap_share > 0.01 else 0):
        state = restart(state.columns, some, state)
        state.improve(1)
    if len(data) > SEARCH_ROWS:
        state = restart(state.columns, slice(None), state)
    state.improve(UPDATES - 1)
    if not state.descend(2e-4, 30):
        notify("Tuning had not converged when it stopped, so the last model is kept; check it with evaluate.")
    if graph.most_parents and state.losses[-1] < sharp_loss:
        _join_strongest(graph, state, min(MOST_CELLS, 128 * len(data)))
    return state


def _join_strongest(graph: Graph, state: Regression, cells: int) -> None:
    """Give the features with the largest weights one table, as many as fit.

    Under sharp scores, small tables cannot keep the features distributed like the data: they make borderline cases
    too rare, so that a row with a gap would be classed with false confidence.
    """
    names, sizes = graph.structure.variables, (np.asarray(state.weights)[: len(state.columns)] ** 2).sum(1)
    strength = np.bincount(state.basis.variable[state.columns].ravel() + 1, sizes.repeat(ORDER))[1:]
    joined: search.Term = frozenset()
    for feature in np.argsort(-strength, kind="stable")[: min(40, np.count_nonzero(strength > 1e-3 * strength.max()))]:
        wider = joined | {names[feature]}
        if graph.holds(wider) or graph.add(wider, cells):
            joined = wider


def _most_columns(rows: int, features: int, classes: int) -> int:
    """512, or more for many features, or fewer for very many rows or classes."""
    wanted = min(2048, bucket(2 * features, 512))
    room = min(MAX_NUMBERS // rows, int(np.sqrt(2**26 / regression.free_classes(classes))))
    if room < 128:
        raise TooLargeError(
            f"Tuning takes at most {MAX_NUMBERS // 128:,} rows, not {rows:,}; fit on a sample, or count the tables "
            "with objective='likelihood'."
        )
    return min(wanted, 1 << room.bit_length() - 1)


def _choose(graph: Graph, found: list[Candidate], given: set[search.Term], least: float, cells: int) -> list[Candidate]:
    """The `given` terms, and those that gain at `least` so much and that the graph can grow to hold."""
    features = len(graph.structure.variables)
    chosen = [candidate for candidate in found if candidate.term in given]
    room, tries = len(chosen) + 2 * features, min(200, 10_000 // features) if graph.most_parents else 0
    for candidate in found:
        if candidate.gain < least or len(chosen) == room:
            break
        if candidate.term in given:
            continue
        if not graph.holds(candidate.term) and tries:
            tries -= 1
            graph.add(candidate.term, min(cells, graph.structure.cells + 256 * (2 + candidate.gain)))
        if graph.holds(candidate.term):
            chosen.append(candidate)
    return chosen


def _best_columns(state: Regression, chosen: list[Candidate], most: int) -> np.ndarray:
    columns = np.concatenate([state.columns, *(candidate.columns for candidate in chosen)])
    worth = np.concatenate([state.worth, *(candidate.worth for candidate in chosen)])
    simple = (columns[:, -2] == 0) & (state.basis.rank[columns[:, -1]] < 2)
    return columns[np.lexsort((-worth, ~simple, columns.any(1)))[:most]]
