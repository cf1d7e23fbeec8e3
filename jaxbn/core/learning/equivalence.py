"""Graphs that state the same independences are Markov equivalent, and no rows can tell them apart.

They have the same links and the same colliders. A collider is a variable with two parents that are not linked.
"""

import numpy as np
from jaxtyping import Bool, Float

Adjacency = Bool[np.ndarray, "variables variables"]
"""Edges, marked as `[parent, child]`."""

CLEAR_DIRECTION = 2 / 3
"""A direction with less support is taken as open, since chance alone moves it somewhat away from one half."""


def compelled(edges: Adjacency, known: Adjacency) -> Adjacency:
    """Returns the edges that point the same way in every equivalent graph that has the `known` ones.

    Those are the edges into colliders, the known ones, and what follows by the four rules of Meek (1995).
    """
    linked = edges | edges.T
    apart = ~linked & ~np.eye(len(edges), dtype=bool)
    parents, children = np.nonzero(edges)
    fixed = edges & known
    fixed[parents, children] |= (apart[parents] & edges.T[children]).any(1)

    def follows(parent: int, child: int) -> bool:
        """Whether the reverse of this edge would lead to a new collider or to a cycle."""
        into_child = fixed[:, child]
        if (fixed[:, parent] & apart[child]).any() or (fixed[parent] & into_child).any():
            return True
        is_open = linked[parent] & ~fixed[parent] & ~fixed[:, parent]
        between = is_open & into_child
        chains = fixed[is_open & apart[child]][:, linked[parent] & into_child]
        return bool(apart[between][:, between].any() or chains.any())

    while new := [(parent, child) for parent, child in np.argwhere(edges & ~fixed) if follows(parent, child)]:
        fixed[tuple(np.transpose(new))] = True
    return fixed


def directed(
    linked: Adjacency, strengths: Float[np.ndarray, "variables variables"], directions: np.ndarray
) -> Adjacency:
    """Directs the links without a cycle. Clear directions are kept, and the others make no collider, if that can be.

    As in Dor and Tarsi (1992), a variable that can come last takes all its links as edges into it, and is set aside.
    """
    linked = linked.copy()
    clear_support = np.where(directions >= CLEAR_DIRECTION, strengths * directions, 0)
    edges = np.zeros_like(linked)

    def cost_of_coming_last(variable: int) -> tuple[float, int, float, int]:
        """Compares first the clear directions that would be overruled, then new colliders, then the support lost."""
        others = np.flatnonzero(linked[variable])
        is_open = directions[others, variable] < CLEAR_DIRECTION
        new_colliders = (~linked[np.ix_(others[is_open], others)]).sum() - is_open.sum()
        against = directions[variable, others].mean()
        return clear_support[variable, others].max(), new_colliders, against, -variable

    costs = {variable: cost_of_coming_last(variable) for variable in np.flatnonzero(linked.any(1)).tolist()}
    while costs:
        last = min(costs, key=costs.__getitem__)
        edges[:, last] = linked[last]
        linked[last] = linked[:, last] = False
        del costs[last]
        for other in np.flatnonzero(edges[:, last]).tolist():
            if linked[other].any():
                costs[other] = cost_of_coming_last(other)
            else:
                del costs[other]
    return edges
