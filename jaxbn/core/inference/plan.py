"""Plans for variable elimination, which are made on the host before anything is allocated."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar

from jaxbn.core.model.structure import Structure
from jaxbn.errors import TooLargeError, listing

Name = TypeVar("Name", str, int)

MAX_PLAN_CELLS = 2**25
"""The most cells in all steps of a plan. A larger one would need gigabytes of instructions or tables."""
MOST_NEIGHBOURS = 40
"""A variable with more neighbours is far past `MAX_PLAN_CELLS`, so its fill-in is not worth counting."""


class Step(NamedTuple):
    """The elimination of one variable, which leaves a message over the variables `given`."""

    name: str
    given: tuple[str, ...]

    @property
    def clique(self) -> tuple[str, ...]:
        return (*self.given, self.name)


class Plan(NamedTuple):
    """The tables to multiply, and the steps that sum variables out of their product."""

    tables: tuple[str, ...]
    steps: tuple[Step, ...]
    sizes: tuple[int, ...]
    """The cells of each step's clique."""

    @property
    def order(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps)

    @property
    def cells(self) -> int:
        return sum(self.sizes)

    def check_size(self, task: str, remedy: str, limit: int = MAX_PLAN_CELLS) -> None:
        """Raises an error that names the `task` and a `remedy`, if the plan is too large to run."""
        if self.cells > limit:
            largest = self.steps[self.sizes.index(max(self.sizes))]
            raise TooLargeError(
                f"{task} needs {self.cells:,} cells of memory, most of all for {listing(largest.clique)} together, "
                f"and the limit is {limit:,}; {remedy}."
            )


def cells_of(structure: Structure, scope: Iterable[str]) -> int:
    return math.prod(len(structure.states[name]) for name in scope)


def possible_rows(structure: Structure, complete: bool) -> int:
    """The number of different rows that there can be. Unless they are `complete`, any value may be a gap."""
    return math.prod(len(states) + (not complete) for states in structure.states.values())


def elimination_steps(
    scopes: Iterable[Collection[Name]], sizes: Mapping[Name, int], summed: Iterable[Name]
) -> list[tuple[Name, frozenset[Name]]]:
    """The `summed` variables in a greedy order of least fill-in, each with the neighbours that it has by then."""
    neighbours: dict[Name, set[Name]] = {}
    for scope in scopes:
        for name in scope:
            neighbours.setdefault(name, set()).update(other for other in scope if other != name)
    rank = {name: position for position, name in enumerate(summed)}

    def cost(name: Name) -> tuple[float, int, int]:
        group = neighbours[name]
        if len(group) > MOST_NEIGHBOURS:
            return math.inf, len(group), rank[name]
        fill_in = sum(sizes[a] * sizes[b] for a in group for b in group - neighbours[a] if a != b)
        return fill_in, sizes[name] * math.prod(sizes[other] for other in group), rank[name]

    costs = {name: cost(name) for name in rank}
    queue = sorted((value, name) for name, value in costs.items())
    steps = []
    while costs:
        value, name = heapq.heappop(queue)
        if costs.get(name) != value:  # The queue keeps costs that have since changed.
            continue
        del costs[name]
        group = neighbours.pop(name)
        steps.append((name, frozenset(group)))
        changed = set(group)
        for other in group:
            neighbours[other].discard(name)
            if added := group - neighbours[other] - {other}:
                neighbours[other] |= added
                changed |= neighbours[other]
        for other in changed & costs.keys():
            costs[other] = cost(other)
            heapq.heappush(queue, (costs[other], other))
    return steps


def make_plan(
    structure: Structure, tables: Collection[str], *phases: Collection[str], observed: Collection[str] = ()
) -> Plan:
    """A plan that sums each phase's variables in turn out of `tables`. An `observed` variable is in no clique."""
    names = tuple(name for name in structure.variables if name in tables)
    scopes = [frozenset(member for member in structure.family(name) if member not in observed) for name in names]
    sizes = {name: len(states) for name, states in structure.states.items()}
    steps = []
    for phase in phases:
        for name, given in elimination_steps(scopes, sizes, sorted(phase, key=structure.index)):
            steps.append(Step(name, tuple(sorted(given, key=structure.index))))
            scopes.append(given)
        scopes = [frozenset(name for name in scope if name not in phase) for scope in scopes]
    return Plan(names, tuple(steps), tuple(cells_of(structure, step.clique) for step in steps))


def inner(structure: Structure, target: str) -> frozenset[str]:
    """The variables that need summing out when they are missing. A missing leaf's table simply sums to 1."""
    return frozenset(name for name in structure.variables if structure.children[name] and name != target)


def _plan_for_gaps(structure: Structure, target: str, summed: Collection[str], relevant: Collection[str]) -> Plan:
    tables = {name for name in relevant if any(member in summed for member in structure.family(name))}
    return make_plan(structure, tables, summed, observed=structure.states.keys() - {target, *summed})


@lru_cache(maxsize=64)
def full_plan(structure: Structure, target: str) -> Plan:
    """The one plan that serves every pattern of missing values."""
    return _plan_for_gaps(structure, target, inner(structure, target), structure.variables)


@lru_cache(maxsize=64)
def pruned_plan(structure: Structure, target: str, missing: frozenset[str], absent: frozenset[str]) -> Plan:
    """A plan for rows that lack only variables in `missing`, and all lack those in `absent`.

    It leaves out variables with nothing observed below them, and those that observed variables cut off from the target.
    """
    relevant = structure.ancestors({target} | set(structure.variables) - absent)
    candidates = missing & inner(structure, target) & relevant
    summed: set[str] = set()
    frontier = [target]
    while frontier:
        name = frontier.pop()
        for table in relevant.intersection((name, *structure.children[name])):
            reached = candidates.intersection(structure.family(table)) - summed
            summed |= reached
            frontier.extend(reached)
    return _plan_for_gaps(structure, target, summed, relevant)


@lru_cache(maxsize=64)
def query_plan(structure: Structure, kept: tuple[str, ...], observed: frozenset[str], relevant: frozenset[str]) -> Plan:
    """A plan that sums all `relevant` variables but those `kept` out of their tables.

    Every row has the `observed` variables, so each of them is cut out of the tables, and has a step to itself.
    """
    plan = make_plan(structure, relevant, relevant.difference(kept, observed), observed=observed)
    alone = tuple(Step(name, ()) for name in plan.tables if name in observed and name not in kept)
    return Plan(plan.tables, plan.steps + alone, plan.sizes + tuple(cells_of(structure, step.clique) for step in alone))


@lru_cache(maxsize=64)
def evidence_plan(structure: Structure, target: str, missing: frozenset[str], absent: frozenset[str]) -> Plan:
    """Like `pruned_plan`, but keeps variables that are cut off from the target. A row's own probability needs them."""
    relevant = structure.ancestors({target} | set(structure.variables) - absent)
    return _plan_for_gaps(structure, target, missing & inner(structure, target) & relevant, relevant)
