"""Planning variable elimination on the host, before anything is allocated."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from jaxbn.model.structure import Structure


class Plan(NamedTuple):
    """Which variables to sum out, in order, and the tables that mention them."""

    tables: tuple[str, ...]
    order: tuple[str, ...]
    cells: int
    """The work for one row: the cells of all steps together."""
    clique: tuple[str, ...]
    """The variables of the largest step."""


def elimination_steps(
    scopes: Iterable[Collection[str]], sizes: Mapping[str, int], drop: Iterable[str]
) -> list[tuple[str, frozenset[str]]]:
    """A greedy order for summing out `drop`, by least fill-in: each variable with its neighbours then."""
    near: dict[str, set[str]] = {}
    for scope in scopes:
        for name in scope:
            near.setdefault(name, set()).update(other for other in scope if other != name)
    rank = {name: position for position, name in enumerate(drop)}

    def cost(name: str) -> tuple[float, int, int]:
        group = near[name]
        if len(group) > 40:  # far past any limit, and slow to score
            return math.inf, len(group), rank[name]
        fill = sum(sizes[a] * sizes[b] for a in group for b in group - near[a] if a != b)
        return fill, sizes[name] * math.prod(sizes[other] for other in group), rank[name]

    costs = {name: cost(name) for name in rank}
    queue = [(value, name) for name, value in costs.items()]
    heapq.heapify(queue)
    steps = []
    while costs:
        value, name = heapq.heappop(queue)
        if costs.get(name) != value:
            continue
        del costs[name]
        group = near.pop(name)
        steps.append((name, frozenset(group)))
        stale = set(group)
        for other in group:
            near[other].discard(name)
            if added := group - near[other] - {other}:
                near[other] |= added
                stale |= near[other]
        for other in stale & costs.keys():
            costs[other] = cost(other)
            heapq.heappush(queue, (costs[other], other))
    return steps


def _plan(structure: Structure, target: str, hidden: Collection[str], among: Collection[str]) -> Plan:
    scopes = {
        name: [member for member in structure.family(name) if member in hidden or member == target]
        for name in structure.variables
        if name in among and any(member in hidden for member in structure.family(name))
    }
    sizes = {name: len(states) for name, states in structure.states.items()}
    steps = elimination_steps(scopes.values(), sizes, [v for v in structure.variables if v in hidden])
    cliques = [tuple(sorted({name, *group}, key=structure.index)) for name, group in steps]
    cells = [math.prod(sizes[name] for name in clique) for clique in cliques]
    _, clique = max(zip(cells, cliques, strict=True), default=(0, ()))
    return Plan(tuple(scopes), tuple(name for name, _ in steps), sum(cells), clique)


def inner(structure: Structure, target: str) -> frozenset[str]:
    """The variables that take summing out when missing. A missing leaf's table simply sums to 1."""
    return frozenset(name for name in structure.variables if structure.children[name] and name != target)


@lru_cache(maxsize=64)
def full_plan(structure: Structure, target: str) -> Plan:
    """The one plan that serves every pattern of missing values."""
    return _plan(structure, target, inner(structure, target), structure.states)


@lru_cache(maxsize=64)
def pruned_plan(structure: Structure, target: str, missing: frozenset[str], absent: frozenset[str]) -> Plan:
    """A plan for rows that lack only variables in `missing`, and all lack those in `absent`.

    It leaves out variables with nothing observed below them, and those that observed variables cut off
    from the target.
    """
    relevant = structure.ancestors({target} | set(structure.variables) - absent)
    candidates = missing & inner(structure, target) & relevant
    hidden: set[str] = set()
    frontier = [target]
    while frontier:
        name = frontier.pop()
        for owner in relevant.intersection((name, *structure.children[name])):
            found = candidates.intersection(structure.family(owner)) - hidden
            hidden |= found
            frontier.extend(found)
    return _plan(structure, target, hidden, relevant)


@lru_cache(maxsize=64)
def evidence_plan(structure: Structure, target: str, missing: frozenset[str], absent: frozenset[str]) -> Plan:
    """Like `pruned_plan`, but keeping what is cut off from the target, which the row's own probability needs."""
    relevant = structure.ancestors({target} | set(structure.variables) - absent)
    return _plan(structure, target, missing & inner(structure, target) & relevant, relevant)
