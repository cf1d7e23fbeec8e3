"""The distribution of a network's variables before any evidence, by elimination and a junction tree.

These run once for a query, not once a row. They use NumPy in float64 on a concrete network, which spares
compiling them, and JAX on a traced one.
"""

import functools
import math
import operator
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbn.errors import TooLargeError, listing
from jaxbn.inference.planning import elimination_steps
from jaxbn.model.layout import span
from jaxbn.model.network import Network, single_on_host
from jaxbn.model.structure import Structure

MAX_TREE_CELLS = 2**25


class Factor(NamedTuple):
    scope: tuple[str, ...]
    values: Any
    """An axis for each variable of the scope."""

    def over(self, scope: Sequence[str]) -> Any:
        """The values, arranged to broadcast over a larger scope."""
        values = self.values.transpose([self.scope.index(name) for name in scope if name in self.scope])
        return values[tuple(slice(None) if name in self.scope else None for name in scope)]

    def onto(self, scope: Sequence[str]) -> "Factor":
        """Summed down to a smaller scope."""
        summed = self.values.sum(tuple(axis for axis, name in enumerate(self.scope) if name not in scope))
        return Factor(tuple(scope), Factor(tuple(name for name in self.scope if name in scope), summed).over(scope))


class Step(NamedTuple):
    """The elimination of one variable, whose clique is `(*given, name)`."""

    name: str
    given: tuple[str, ...]

    @property
    def clique(self) -> tuple[str, ...]:
        return (*self.given, self.name)


class Tree(NamedTuple):
    steps: tuple[Step, ...]
    """In the order of elimination."""
    above: tuple[int | None, ...]
    """For each step, the later one whose clique holds its `given`."""
    homes: dict[str, int]
    """For each table asked for, the step whose clique holds its family."""
    used: tuple[int, ...]
    """The steps on the way from a root to those homes, roots first."""


def cells_of(structure: Structure, scope: Iterable[str]) -> int:
    return math.prod(len(structure.states[name]) for name in scope)


def steps_for(structure: Structure, among: Collection[str], *phases: Collection[str]) -> tuple[Step, ...]:
    """An order for eliminating each phase's variables in turn from the tables of `among`."""
    scopes: list[Collection[str]] = [structure.family(name) for name in structure.variables if name in among]
    sizes = {name: len(states) for name, states in structure.states.items()}
    steps = []
    for phase in phases:
        found = elimination_steps(scopes, sizes, [name for name in structure.variables if name in phase])
        steps += [Step(name, tuple(sorted(group, key=structure.index))) for name, group in found]
        scopes = [[name for name in scope if name not in phase] for scope in scopes + [g for _, g in found]]
    return tuple(steps)


def check_size(structure: Structure, steps: Sequence[Step]) -> None:
    if (cells := sum(cells_of(structure, step.clique) for step in steps)) > MAX_TREE_CELLS:
        largest = max(steps, key=lambda step: cells_of(structure, step.clique))
        raise TooLargeError(
            f"Exact inference here needs {cells:,} cells, most of all for {listing(largest.clique)} together, "
            f"and the limit is {MAX_TREE_CELLS:,}; use a method that simulates."
        )


@lru_cache(maxsize=32)
def junction_tree(structure: Structure, tables: tuple[str, ...]) -> Tree:
    """A small tree that holds the families of `tables`. Raises if even that is too large."""
    among = structure.ancestors(tables)
    wanted = {member for name in tables for member in structure.family(name)}
    # Summing out the other ancestors first keeps them out of the used steps, but may make those larger.
    orders = [(among,), (among - wanted, wanted)] if among != wanted else [(among,)]
    trees = [_tree(structure, steps_for(structure, among, *phases), tables) for phases in orders]

    def cost(tree: Tree) -> tuple[bool, int]:
        cells = [cells_of(structure, step.clique) for step in tree.steps]
        return sum(cells) > MAX_TREE_CELLS, sum(cells[k] for k in tree.used)

    best = min(trees, key=cost)
    check_size(structure, best.steps)
    return best


def _tree(structure: Structure, steps: tuple[Step, ...], tables: tuple[str, ...]) -> Tree:
    turn = {step.name: k for k, step in enumerate(steps)}
    above = tuple(min((turn[name] for name in step.given), default=None) for step in steps)
    homes = {name: min(turn[member] for member in structure.family(name)) for name in tables}
    used = set(homes.values())
    for k, later in enumerate(above):
        if k in used and later is not None:
            used.add(later)
    return Tree(steps, above, homes, tuple(sorted(used, reverse=True)))


def tables_of(network: Network, names: Collection[str]) -> list[Factor]:
    """The named tables. A row that no data reached is taken as uniform, so that they make a distribution."""
    structure = network.structure
    probs = single_on_host(network)
    probs = probs.astype(float) if isinstance(probs, np.ndarray) else probs
    factors = []
    for name in (name for name in structure.variables if name in names):
        table = probs[span(structure, name)].reshape(structure.shape(name))
        table = table + (table.sum(-1, keepdims=True) == 0)
        factors.append(Factor(structure.family(name), table / table.sum(-1, keepdims=True)))
    return factors


def sum_out(factors: Iterable[Factor], steps: Sequence[Step]) -> tuple[list[Any], list[Factor]]:
    """Each step's P(name | given), and the factors that are left."""
    turn = {step.name: k for k, step in enumerate(steps)}
    buckets: list[list[Factor]] = [[] for _ in range(len(steps) + 1)]

    def file(factor: Factor) -> None:
        buckets[min((turn.get(name, len(steps)) for name in factor.scope), default=len(steps))].append(factor)

    for factor in factors:
        file(factor)
    conditionals = []
    for step, bucket in zip(steps, buckets, strict=False):
        joint = functools.reduce(operator.mul, (factor.over(step.clique) for factor in bucket))
        total = joint.sum(-1, keepdims=True)
        conditionals.append(joint / (total + (total == 0)))
        file(Factor(step.given, total[..., 0]))
    return conditionals, buckets[-1]


def conditionals_of(network: Network, tree: Tree) -> list[Any]:
    return sum_out(tables_of(network, {step.name for step in tree.steps}), tree.steps)[0]


def family_marginals(network: Network, tables: Sequence[str]) -> dict[str, Any]:
    """For each named table, the joint probability of its parents and itself, in the table's shape."""
    tree = junction_tree(network.structure, tuple(tables))
    conditionals = conditionals_of(network, tree)
    cliques: dict[int | None, Factor] = {}
    for k in tree.used:
        step = tree.steps[k]
        given = cliques[tree.above[k]].onto(step.given).values[..., None] if step.given else 1
        cliques[k] = Factor(step.clique, given * conditionals[k])
    return {name: cliques[tree.homes[name]].onto(network.structure.family(name)).values for name in tables}


def joined(parts: Sequence[Any]) -> Any:
    """Arrays flattened and put end to end, on the host unless one is traced."""
    on_host = all(isinstance(part, np.ndarray | np.generic) for part in parts)
    return (np if on_host else jnp).concatenate([part.ravel() for part in parts])
