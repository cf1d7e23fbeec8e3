"""Which candidate terms enter the model: those with enough evidence, whose tables the graph can afford."""

from collections.abc import Collection

import numpy as np

from jaxbn.learning.dependence import pair_gains
from jaxbn.learning.graphs import naive_bayes, spanning_forest
from jaxbn.loglinear.basis import Basis
from jaxbn.loglinear.graph import Graph, Term
from jaxbn.loglinear.posterior import LEAST_LOSS
from jaxbn.loglinear.search import Candidate
from jaxbn.numerics.chunks import bucket

LIKELY_PAIRS = 24
LIKELY_STATES = 32
"""At most so many pairs are taken as likely to interact, among features of at most so many categories."""
AGAINST = -3.0
"""A likely pair enters unless the log Bayes factor for a plausible interaction is below this."""
LEAST_GAIN = 0.02
MOST_TERMS = 64
"""Of those that enter in one round."""

MOST_CELLS = 2**18
CELLS_PER_ROW = 16
ALWAYS_ALLOWED = 2**16
"""A graph has at most `MOST_CELLS`, and no more than so many for each row once it is past `ALWAYS_ALLOWED`."""
CHEAP_CELLS = 2**14
"""Past so many cells, a graph leaves too little room for the hidden variable's states, so cells become dearer."""
SMALL_TABLE = 512
CHEAP = 2**19
DEAR = 2**17
"""A term may add a small table, and so many cells times the share of the log loss that it gains."""


def likely_pairs(graph: Graph, basis: Basis, data: np.ndarray, weights: np.ndarray) -> set[Term]:
    """The features that the graph joins; and if it may grow, the unordered ones that depend most on one another.

    Features that depend on one another given the class tend to interact, as they do in TAN.
    """
    structure = graph.structure
    target = graph.target
    pairs = {frozenset(edge) for edge in structure.edges if target not in edge}
    names = [
        name
        for (name, states), scale in zip(structure.states.items(), basis.scale, strict=True)
        if name != target and np.isnan(scale).all() and 1 < len(states) <= LIKELY_STATES
    ]
    if not graph.most_parents or len(names) < 2:
        return pairs
    naive = naive_bayes({name: structure.states[name] for name in (*names, target)}, target)
    spare = bucket(len(data), 256) - len(data)  # so that tables of near sizes share a compiled kernel
    rows = np.pad(data[:, [structure.index(name) for name in naive.variables]], ((0, spare), (0, 0)))
    gains = pair_gains(naive, target, rows, np.pad(weights, (0, spare)))
    # Less what chance gives, or features with many states would always win. Sparse tables give half of the nominal.
    freedom = np.array([len(structure.states[name]) - 1 for name in names])
    gains -= len(structure.states[target]) * np.outer(freedom, freedom) / 4
    links = sorted(spanning_forest(gains, 0, np.arange(len(gains))), key=lambda link: -gains[link])
    least = 1 + np.log(gains.size / 2)  # which the largest of so many rarely reaches by chance
    return pairs | {frozenset((names[a], names[b])) for a, b in links[:LIKELY_PAIRS] if gains[a, b] > least}


def admitted(
    graph: Graph, found: list[Candidate], likely: Collection[Term], noise: float, loss: float, rows: float
) -> list[Candidate]:
    """`found` is best first, `loss` is the mean log loss, and `noise` its share of the classes' entropy."""
    names = graph.structure.variables
    most_cells = min(MOST_CELLS, max(ALWAYS_ALLOWED, CELLS_PER_ROW * rows))
    tries = min(200, 10_000 // len(names)) if graph.most_parents else 0  # each plans the whole graph anew
    chosen: list[Candidate] = []
    for candidate in found:
        term = frozenset(names[variable] for variable in candidate.variables)
        expected = term in likely and candidate.plausible_gain > AGAINST
        if not expected and (len(chosen) >= MOST_TERMS or candidate.gain < _needed(candidate, noise)):
            continue
        if not graph.holds(term) and (tries > 0 or expected):
            tries -= 1
            cells = graph.structure.cells
            share = max(0, candidate.gain) / (loss * rows + LEAST_LOSS)
            cheap = min(CHEAP_CELLS, cells + SMALL_TABLE + CHEAP * share)
            graph.add(term, min(most_cells, max(cheap, cells + DEAR * share)))
        if graph.holds(term):
            chosen.append(candidate)
    return chosen


def _needed(candidate: Candidate, noise: float) -> float:
    """A gain must stand out among so many. Under sharp scores there is little noise to mistake for a smooth term."""
    discount = 1 if candidate.rule else min(1, 2 * noise) ** 2
    return max(LEAST_GAIN, discount * float(np.log(candidate.tried + 1)))
