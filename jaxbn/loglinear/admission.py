"""Decides which candidate terms enter the model: those with enough evidence, whose tables the graph can afford."""

from collections.abc import Collection

import numpy as np

from jaxbn.loglinear import settings
from jaxbn.loglinear.graph import Graph, Term
from jaxbn.loglinear.search import Candidate


def admitted(
    graph: Graph, candidates: list[Candidate], edges: Collection[Term], noise: float, loss: float, rows: float
) -> list[Candidate]:
    """The candidates that enter the model. The graph grows to hold them.

    `candidates` come best first. `loss` is the mean log loss, and `noise` its share of the classes' entropy. The
    `edges` of a graph that was given say that their features interact, so those enter unless the rows say otherwise.
    """
    names = graph.structure.variables
    # Each try plans the whole graph anew, so a wide table gets fewer.
    tries_left = min(200, 10_000 // len(names)) if graph.most_parents else 0
    chosen: list[Candidate] = []
    for candidate in candidates:
        term = frozenset(names[variable] for variable in candidate.variables)
        expected = term in edges and candidate.plausible_gain > settings.current.edge_least_gain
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

    Under sharp scores there is little noise to mistake for a term, so less is asked of one.
    """
    discount = min(1, 2 * noise) ** 2
    return discount * float(np.log(candidate.tried + 1))


def _allowed_cells(cells: int, gained_share: float, rows: float) -> float:
    """How large a graph of so many cells may become, for a term that gains this share of the log loss."""
    cheap = cells + settings.current.free_table_cells + settings.current.cheap_cells_per_gain * gained_share
    dear = cells + settings.current.dear_cells_per_gain * gained_share
    earned = max(min(settings.current.cheap_graph_cells, cheap), dear)
    supported = max(settings.current.always_allowed_cells, settings.current.graph_cells_per_row * rows)
    return min(settings.current.most_graph_cells, supported, earned)
