"""Decides which candidate terms enter the model: those with enough evidence, whose tables the graph can afford."""

from collections.abc import Collection

import numpy as np

from jaxbn.core.learning.dependence import pair_gains
from jaxbn.core.learning.graphs import naive_bayes, spanning_forest
from jaxbn.core.model.shapes import Data
from jaxbn.core.numerics.chunks import bucket, padded
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.basis import Basis
from jaxbn.methods.loglinear.graph import Graph, TermVariables
from jaxbn.methods.loglinear.search import Candidate
from jaxbn.methods.loglinear.shapes import RowWeights


def likely_pairs(graph: Graph, basis: Basis, data: Data, weights: RowWeights, noise: float) -> set[TermVariables]:
    """The features that the graph joins, and if it may grow, the unordered ones that depend most on one another.

    Few rows have the rare combinations of two such features, so a test can miss a large interaction between them. A
    contrast asks about just those combinations, and without the term its interval would be short and wrong.

    Where the classes hardly overlap, which `noise` shows, a term needs little evidence anyway. Needless tables would
    there help the hidden variable to learn which rows were in training.
    """
    structure = graph.structure
    target = graph.target
    joined = {frozenset(edge) for edge in structure.edges if target not in edge}
    names = [
        name
        for (name, states), scale in zip(structure.states.items(), basis.scale, strict=True)
        if name != target and np.isnan(scale).all() and 1 < len(states) <= settings.current.likely_pair_states
    ]
    if not graph.most_parents or len(names) < 2 or noise < settings.current.sharp_noise:
        return joined

    naive = naive_bayes({name: structure.states[name] for name in (*names, target)}, target)
    rows = data[:, [structure.index(name) for name in naive.variables]]
    size = bucket(len(data), 256)  # Tables of near sizes then share a compiled kernel.
    gains = np.array(pair_gains(naive, target, padded(rows, size), padded(weights, size)))
    # What chance gives is taken off, or features with many states would always win. In theory that is half the degrees
    # of freedom, but sparse tables give only a quarter of them.
    freedom = np.array([len(structure.states[name]) - 1 for name in names])
    gains -= len(structure.states[target]) * np.outer(freedom, freedom) / 4

    edges = sorted(spanning_forest(gains, 0, np.arange(len(gains))), key=lambda edge: -gains[edge])
    least = 1 + np.log(gains.size / 2)  # The largest of all the pairs' gains rarely reaches this by chance.
    strongest = edges[: settings.current.most_likely_pairs]
    return joined | {frozenset((names[a], names[b])) for a, b in strongest if gains[a, b] > least}


def admitted(
    graph: Graph, candidates: list[Candidate], likely: Collection[TermVariables], noise: float, loss: float, rows: float
) -> list[Candidate]:
    """The candidates that enter the model. The graph grows to hold them.

    `candidates` come best first. `loss` is the mean log loss, and `noise` its share of the classes' entropy. The
    `likely` pairs enter unless the rows speak against them.
    """
    names = graph.structure.variables
    # Each try plans the whole graph anew, so a wide table gets fewer.
    tries_left = min(200, 10_000 // len(names)) if graph.most_parents else 0
    chosen: list[Candidate] = []
    for candidate in candidates:
        term = frozenset(names[variable] for variable in candidate.variables)
        expected = term in likely and candidate.plausible_gain > settings.current.likely_pair_least_gain
        if not expected and candidate.gain <= _needed(candidate, noise):
            continue
        if not graph.holds(term) and tries_left > 0:
            tries_left -= 1
            gained_share = max(0, candidate.gain) / (loss * rows + settings.current.loss_offset)
            graph.add(term, _allowed_cells(graph.structure.cells, gained_share, rows))
        if graph.holds(term):
            chosen.append(candidate)
    return chosen


def _needed(candidate: Candidate, noise: float) -> float:
    """The log Bayes factor that a candidate needs, to stand out among all that were tried.

    Where the classes hardly overlap there is little noise to mistake for a term, so a term needs less evidence.
    """
    discount = min(1, 2 * noise) ** 2
    return discount * float(np.log(candidate.tried + 1))


def _allowed_cells(cells: int, gained_share: float, rows: float) -> float:
    """The size that a graph may grow to from its present `cells`, for a term that gains this share of the log loss."""
    cheap = cells + settings.current.free_table_cells + settings.current.cheap_cells_per_gain * gained_share
    dear = cells + settings.current.dear_cells_per_gain * gained_share
    earned = max(min(settings.current.cheap_graph_cells, cheap), dear)
    supported = max(settings.current.always_allowed_cells, settings.current.graph_cells_per_row * rows)
    return min(settings.current.most_graph_cells, supported, earned)
