"""Grows a classifier's graph to hold the terms of its scores."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int

from jaxbn.core.inference.plan import elimination_steps
from jaxbn.core.model.structure import Structure

TermVariables = frozenset[str]
"""The features that interact in a column of the regression."""


@dataclass
class Graph:
    """A graph that can gain edges. It stays decomposable, so that any scores on it convert to tables."""

    structure: Structure
    target: str
    most_parents: int
    """How many features any one may have as parents. With 0, the graph stays as it is."""
    groups: Sequence[Collection[str]] | None = None
    """If these are given, only the features of one group may interact."""

    def __post_init__(self) -> None:
        self.terms = [self._features(name) for name in self.structure.variables]

    def _features(self, name: str) -> TermVariables:
        """The features in a variable's table."""
        return frozenset(self.structure.family(name)) - {self.target}

    def allows(self, terms: Int[np.ndarray, "terms features"]) -> Bool[np.ndarray, "terms"]:
        """Whether each term's features may interact. They are given by their positions, padded with -1."""
        allowed = ((terms >= 0).sum(1) < 2) | (self.groups is None)
        for group in self.groups or ():
            members = [position for position, name in enumerate(self.structure.variables) if name in group]
            allowed |= np.isin(terms, [-1, *members]).all(1)
        return allowed

    def holds(self, term: TermVariables) -> bool:
        """Whether one table has all of the term's features."""
        return any(term <= self._features(name) for name in term)

    def add(self, term: TermVariables, cells_allowed: float) -> bool:
        """Grows to hold `term`, unless the tables would have more cells or parents than allowed. Says if it did."""
        states = self.structure.states
        sizes = {name: len(values) for name, values in states.items()}
        if math.prod(sizes[name] for name in (self.target, *term)) > cells_allowed:
            return False
        # Eliminating the features triangulates the graph. Each one's neighbours at that point become its parents.
        steps = elimination_steps([*self.terms, term], sizes, [name for name in states if name != self.target])
        parents = {name: [self.target, *sorted(neighbours, key=self.structure.index)] for name, neighbours in steps}
        cells = sum(math.prod(sizes[member] for member in (name, *parents[name])) for name in parents)
        if cells > cells_allowed or max(len(neighbours) for _, neighbours in steps) > self.most_parents:
            return False
        self.terms.append(term)
        self.structure = Structure(states, parents)
        return True
