"""A classifier's graph that grows to hold the terms of its scores."""

import math
from dataclasses import dataclass

from jaxbn.inference.plan import elimination_steps
from jaxbn.model.structure import Structure

Term = frozenset[str]


@dataclass
class Graph:
    """It stays decomposable, so that any scores on it convert to tables."""

    structure: Structure
    target: str
    most_parents: int
    """Among the features, for any one. With 0, the graph stays as it is."""

    def __post_init__(self) -> None:
        self.terms = [self._features(name) for name in self.structure.variables]

    def _features(self, name: str) -> Term:
        return frozenset(self.structure.family(name)) - {self.target}

    def holds(self, term: Term) -> bool:
        return any(term <= self._features(name) for name in term)

    def add(self, term: Term, cells_allowed: float) -> bool:
        """Grow to hold `term`, unless the tables would have more cells or parents than allowed."""
        states = self.structure.states
        target = self.target
        sizes = {name: len(values) for name, values in states.items()}
        if sizes[target] * math.prod(sizes[name] for name in term) > cells_allowed:
            return False
        steps = elimination_steps([*self.terms, term], sizes, [name for name in states if name != target])
        cells = sizes[target] * sum(sizes[name] * math.prod(sizes[other] for other in near) for name, near in steps)
        if cells > cells_allowed or max(len(near) for _, near in steps) > self.most_parents:
            return False
        self.terms.append(term)
        parents = {name: [target, *sorted(near, key=self.structure.index)] for name, near in steps}
        self.structure = Structure(states, parents)
        return True
