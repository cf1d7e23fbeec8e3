"""Checks what a user says about a graph that is to be learned, and holds it as arrays."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxbn.core.learning.graphs import States, from_edges
from jaxbn.core.model.structure import Structure
from jaxbn.errors import JaxbnError, check_count, listing, plural

Edges = Iterable[Sequence[str]]


class Constraints(NamedTuple):
    """The edges that a graph must have and may have, as `[parent, child]`."""

    required: Bool[np.ndarray, "variables variables"]
    allowed: Bool[np.ndarray, "variables variables"]
    """The edges that a search may add or remove. They are neither required nor forbidden."""
    most_parents: int

    @classmethod
    def of(cls, states: States, required: Edges, forbidden: Edges, max_parents: int | None) -> "Constraints":
        """Builds the constraints from a user's arguments, and refuses any that no graph can meet."""
        empty = Structure(states, {})
        names = empty.variables
        is_required = _as_matrix(empty, required, "required")
        is_forbidden = _as_matrix(empty, forbidden, "forbidden")
        conflicts = np.argwhere(is_required & is_forbidden)
        if len(conflicts):
            parent, child = conflicts[0]
            raise JaxbnError(f"The edge {names[parent]} -> {names[child]} is both required and forbidden; choose one.")
        try:
            start = from_edges(states, [(names[parent], names[child]) for parent, child in np.argwhere(is_required)])
        except JaxbnError as error:
            raise type(error)(f"The required edges cannot all hold. {error}") from None
        most_parents = len(names) if max_parents is None else check_count(max_parents, "parents", 0)
        for name, parents in start.parents.items():
            if len(parents) > most_parents:
                raise JaxbnError(
                    f"The required edges give {name!r} {plural(len(parents), 'parent')} ({listing(parents)}) and the "
                    f"limit is {most_parents}; raise the limit, or require fewer."
                )
        varies = np.array([len(values) > 1 for values in empty.states.values()])  # No edge helps a constant.
        allowed = np.outer(varies, varies) & ~is_required & ~is_forbidden & ~np.eye(len(names), dtype=bool)
        return cls(is_required, allowed, most_parents)


def _as_matrix(structure: Structure, edges: Edges, kind: str) -> Bool[np.ndarray, "variables variables"]:
    matrix = np.zeros((len(structure.variables),) * 2, bool)
    for edge in edges if isinstance(edges, Iterable) else [edges]:
        if np.shape(edge) != (2,):
            raise JaxbnError(f"Give the {kind} edges as a list of (parent, child) pairs; {edge!r} is not such a pair.")
        parent, child = edge
        matrix[structure.index(parent), structure.index(child)] = True
    return matrix
