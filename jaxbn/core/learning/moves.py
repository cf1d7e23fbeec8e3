"""Holds one graph for each replicate of a search, with what every change of one edge would gain.

Methods take an array of distinct replicates, and work on all of them at once.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbn.core.learning.constraints import Constraints
from jaxbn.core.learning.scorer import Scorer

ChosenPositions = Int[np.ndarray, "chosen"]
"""Some of the replicates, or a variable for each of them."""


class Graphs(NamedTuple):
    """The graphs of all replicates. Pairs of variables are laid out as `[parent, child]`."""

    edges: Bool[np.ndarray, "replicates variables variables"]
    paths: Int[np.ndarray, "replicates variables variables"]
    """The number of directed paths, with 1 from each variable to itself. Overflow wraps, so updates stay exact."""
    gains: Float[np.ndarray, "replicates variables variables"]
    """What adding the edge would gain, or removing it if it is there. It is -inf if the constraints rule that out."""
    scores: Float[np.ndarray, "replicates variables"]
    """What each variable's parents gain over having none."""

    def copy(self) -> "Graphs":
        return Graphs(*(array.copy() for array in self))

    def take(self, other: "Graphs", replicates: ChosenPositions) -> None:
        """Replaces these replicates' graphs by those of `other`."""
        for array, source in zip(self, other, strict=True):
            array[replicates] = source[replicates]

    def totals(self, replicates: ChosenPositions) -> Float[np.ndarray, "chosen"]:
        return self.scores[replicates].sum(1)


class Moves(NamedTuple):
    """One move for each of some replicates. It reverses the edge, or else adds or removes it."""

    replicates: ChosenPositions
    parents: ChosenPositions
    children: ChosenPositions
    reverses: Bool[np.ndarray, "chosen"]
    gains: Float[np.ndarray, "chosen"]

    def where(self, kept: Bool[np.ndarray, "chosen"]) -> "Moves":
        return Moves(*(array[kept] for array in self))


class Walkers:
    """Graphs that change a move at a time. Each starts from the required edges.

    Args:
        scorer: The rows, with weights for each replicate.
        constraints: The edges that are required and allowed.
        ranks: An order of the variables for each replicate. Where the score cannot choose an edge's direction, it
            points from the lower rank to the higher.
    """

    def __init__(self, scorer: Scorer, constraints: Constraints, ranks: Int[np.ndarray, "replicates variables"]):
        self.scorer = scorer
        self.constraints = constraints
        self.ranks = ranks
        self.everyone = np.arange(len(ranks))
        self.least_gain = 2 * scorer.rounding
        """A smaller gain may be rounding, or the charge for pointing against the ranks."""
        self._charges = scorer.gap_charges + scorer.rounding * (ranks[:, :, None] > ranks[:, None])
        self._cache: dict[bytes, Float[np.ndarray, "variables"]] = {}
        shape = self._charges.shape
        self.graphs = Graphs(
            edges=np.zeros(shape, bool),
            paths=np.tile(np.eye(shape[1], dtype=np.int64), (len(ranks), 1, 1)),
            gains=np.zeros(shape),
            scores=np.zeros(ranks.shape),
        )
        self._is_stale = np.ones(ranks.shape, bool)
        for parent, child in np.argwhere(constraints.required):
            self.toggle(self.everyone, np.full(len(ranks), parent), np.full(len(ranks), child))
        self.rescore()

    def best_moves(
        self, replicates: ChosenPositions, is_tabu: np.ndarray, unless_over: np.ndarray | None = None
    ) -> Moves:
        """Finds each replicate's best move that leaves no cycle.

        A tabu edge is not changed, unless the gain is over `unless_over`.
        """
        gains = self.graphs.gains[replicates]
        paths = self.graphs.paths[replicates]
        toggles = np.where(paths.mT == 0, gains, -np.inf)
        # An edge can be reversed if it is the only path between its ends.
        reversals = np.where(self.graphs.edges[replicates] & (paths == 1), gains + gains.mT, -np.inf)
        options = np.stack([toggles, reversals], 1)
        barred = is_tabu[:, None]
        if unless_over is not None:
            barred = barred & (options <= unless_over[:, None, None, None])
        np.copyto(options, -np.inf, where=barred)
        flat = options.reshape(len(replicates), -1)
        best = flat.argmax(1)
        reverses, parents, children = np.unravel_index(best, options.shape[1:])
        return Moves(replicates, parents, children, reverses == 1, flat[np.arange(len(flat)), best])

    def make(self, moves: Moves) -> None:
        """Makes the moves. Call `rescore` before choosing others."""
        self.toggle(moves.replicates, moves.parents, moves.children)
        reversals = moves.where(moves.reverses)
        self.toggle(reversals.replicates, reversals.children, reversals.parents)

    def toggle(self, replicates: ChosenPositions, parents: ChosenPositions, children: ChosenPositions) -> None:
        """Adds an edge to each graph, or removes it if it is there."""
        if not len(replicates):
            return
        edges = self.graphs.edges
        paths = self.graphs.paths
        signs = np.where(edges[replicates, parents, children], -1, 1)[:, None]
        paths[replicates] += (signs * paths[replicates, :, parents])[:, :, None] * paths[replicates, children][:, None]
        edges[replicates, parents, children] ^= True
        self._is_stale[replicates, children] = True

    def addable(
        self, replicates: ChosenPositions, children: ChosenPositions, most_cells: int
    ) -> Bool[np.ndarray, "chosen variables"]:
        """Which parents the constraints let each child gain, within a table of `most_cells`. Cycles are not checked."""
        widths = self.scorer.widths
        is_parent = self.graphs.edges[replicates, :, children]
        cells = widths[children] * np.where(is_parent, widths, 1).prod(1, dtype=float)
        has_room = (is_parent.sum(1) < self.constraints.most_parents)[:, None] & (cells[:, None] * widths <= most_cells)
        return has_room & self.constraints.allowed.T[children] & ~is_parent

    def rescore(self) -> None:
        """Brings the gains up to date for every child whose parents have changed."""
        replicates, children = np.nonzero(self._is_stale)
        if not len(replicates):
            return
        self._is_stale[:] = False
        is_parent = self.graphs.edges[replicates, :, children]
        toggled = self._scores_when_toggled(replicates, children, is_parent)
        current = toggled[np.arange(len(children)), children]
        charges = self._charges[replicates, :, children]
        gains = toggled - current[:, None] + np.where(is_parent, charges, -charges)
        removable = is_parent & self.constraints.allowed.T[children]
        possible = removable | self.addable(replicates, children, self.scorer.most_cells)
        self.graphs.gains[replicates, :, children] = np.where(possible, gains, -np.inf)
        self.graphs.scores[replicates, children] = current - (charges * is_parent).sum(1)

    def _scores_when_toggled(
        self, replicates: ChosenPositions, children: ChosenPositions, is_parent: Bool[np.ndarray, "chosen variables"]
    ) -> Float[np.ndarray, "chosen variables"]:
        """Returns `Scorer.neighbours`, and asks the device only for families that a replicate has not met before."""
        numbers = np.stack([replicates, children], 1).view(np.uint8)
        keys = list(map(bytes, np.concatenate([numbers, np.packbits(is_parent, 1)], 1)))
        if new := [position for position, key in enumerate(keys) if key not in self._cache]:
            scores = self.scorer.neighbours(replicates[new], children[new], is_parent[new])
            self._cache.update(zip((keys[position] for position in new), scores, strict=True))
        return np.array([self._cache[key] for key in keys])
