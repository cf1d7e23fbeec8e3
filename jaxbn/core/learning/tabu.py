"""Steers the search over graphs. All replicates take each step together, so their families share the device's batches.

Greedy search must choose many directions before the score can tell them apart. A wrong choice is later patched with
extra edges, and undoing it then takes several moves that each lose much. Tabu search alone seldom gets that far, so the
edges around each variable are first tried the other way round.
"""

import numpy as np
from jaxtyping import Bool, Int

from jaxbn.core.learning.constraints import Constraints
from jaxbn.core.learning.moves import ChosenPositions, Walkers
from jaxbn.core.learning.scorer import PADDED_CELLS, Scorer

TENURE = 12
"""The number of moves for which a pair of variables stays tabu. With fewer the walk circles, and with more it runs out
of moves."""
PATIENCE = 60
"""The number of moves without a new best graph after which the tabu search stops. Further moves seldom find one."""


def search(
    scorer: Scorer, constraints: Constraints, ranks: Int[np.ndarray, "replicates variables"]
) -> Bool[np.ndarray, "replicates variables variables"]:
    """Returns the best graph found for each replicate, as `[parent, child]`. `Walkers` describes the arguments."""
    walkers = Walkers(scorer, constraints, ranks)
    _climb_and_turn(walkers)
    return _tabu_search(walkers)


def _climb_and_turn(walkers: Walkers) -> None:
    """Climbs greedily. Then it reverses all edges into a variable, or all out of it, and climbs again from there.

    Such a reversal is called a turn. The reversed edges are tabu until the climb stops, and the climb then goes on with
    no tabu. The result is kept unless it is worse. Both turns are tried for every variable, and are tried again
    whenever a better graph changes that variable's neighbours.
    """
    graphs = walkers.graphs
    best = graphs.copy()
    record = graphs.totals(walkers.everyone)
    is_tabu = np.zeros_like(graphs.edges)
    untried = np.ones((*walkers.ranks.shape, 2), bool)
    is_active = np.ones(len(walkers.everyone), bool)
    has_stalled = np.zeros_like(is_active)
    while is_active.any():
        active = np.flatnonzero(is_active)
        moves = walkers.best_moves(active, is_tabu[active])
        climbs = (moves.gains > walkers.least_gain) & ~has_stalled[active]
        climbers = active[climbs]
        before = graphs.totals(climbers)
        walkers.make(moves.where(climbs))

        stopped = active[~climbs]
        settled = stopped[~is_tabu[stopped].any((1, 2))]
        is_tabu[stopped] = False
        if len(settled):
            totals = graphs.totals(settled)
            improved = settled[totals > record[settled] + walkers.least_gain]
            changed = graphs.edges[improved] ^ best.edges[improved]
            untried[improved] |= (changed ^ changed.mT).any(2)[..., None]  # A reversal changes no neighbours.
            # An equally good graph is kept too, so that the next turn starts from somewhere new.
            is_worse = totals < record[settled] - 2 * walkers.least_gain
            graphs.take(best, settled[is_worse])
            best.take(graphs, settled[~is_worse])
            record[settled] = np.maximum(record[settled], totals)
            is_tabu[settled] = _turn_next(walkers, settled, untried)
            is_active[settled] = is_tabu[settled].any((1, 2))

        walkers.rescore()
        # A climb ends when a move's expected gain was only rounding, so that it can never go in a circle.
        has_stalled[:] = False
        has_stalled[climbers] = graphs.totals(climbers) <= before


def _turn_next(
    walkers: Walkers, replicates: ChosenPositions, untried: Bool[np.ndarray, "replicates variables 2"]
) -> Bool[np.ndarray, "chosen variables variables"]:
    """Makes each replicate's next untried turn, if it has one, and returns the pairs of variables that it changed.

    An edge is only removed where its reverse would break a constraint, or make a table that is slow to score.
    """
    free = walkers.graphs.edges[replicates] & walkers.constraints.allowed
    is_open = untried[replicates] & np.stack([free.any(1), free.any(2)], -1)
    variables = np.arange(free.shape[1])
    ranks = np.where(is_open, walkers.ranks[replicates, :, None], len(variables))
    centres, outward = np.divmod(ranks.reshape(len(replicates), -1).argmin(1), 2)
    untried[replicates, centres, outward] = False
    is_centre = (variables == centres[:, None]) & is_open.any((1, 2))[:, None]
    turned = free & np.where(outward[:, None, None], is_centre[:, :, None], is_centre[:, None])

    # Each round takes one edge from every replicate that has any left.
    owners, parents, children = np.nonzero(turned)
    round_of_edge = np.arange(len(owners)) - np.searchsorted(owners, owners)
    rounds = [round_of_edge == number for number in np.unique(round_of_edge)]
    edges = [(replicates[owners[chosen]], parents[chosen], children[chosen]) for chosen in rounds]
    for owner, parent, child in edges:
        walkers.toggle(owner, parent, child)
    for owner, parent, child in edges:
        fits = walkers.addable(owner, parent, PADDED_CELLS[0])[np.arange(len(child)), child]
        fits &= walkers.graphs.paths[owner, parent, child] == 0
        walkers.toggle(owner[fits], child[fits], parent[fits])
    return turned | turned.mT


def _tabu_search(walkers: Walkers) -> Bool[np.ndarray, "replicates variables variables"]:
    """Makes the best move, even at a loss, but none on a pair that changed lately unless it gives a new best graph."""
    graphs = walkers.graphs
    best_edges = graphs.edges.copy()
    record = graphs.totals(walkers.everyone)
    tabu_until = np.zeros(graphs.edges.shape, np.int32)
    last_step = np.full(len(record), PATIENCE)
    active = walkers.everyone
    step = 0
    while len(active):
        step += 1
        shortfall = record[active] + walkers.least_gain - graphs.totals(active)
        moves = walkers.best_moves(active, tabu_until[active] >= step, unless_over=shortfall)
        moves = moves.where(np.isfinite(moves.gains))
        walkers.make(moves)
        walkers.rescore()
        tabu_until[moves.replicates, moves.parents, moves.children] = step + TENURE
        tabu_until[moves.replicates, moves.children, moves.parents] = step + TENURE

        improved = active[graphs.totals(active) > record[active] + walkers.least_gain]
        record[improved] = graphs.totals(improved)
        best_edges[improved] = graphs.edges[improved]
        last_step[improved] = step + PATIENCE
        active = active[last_step[active] > step]
    return best_edges
