"""The distribution of a network's variables before any evidence.

These functions run once for a query, and not once for each row. On a concrete network they use NumPy in float64,
which spares compiling them. On a traced one they use JAX.
"""

import functools
import operator
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbn.core.inference.messages import Factor, pass_messages
from jaxbn.core.inference.plan import MAX_PLAN_CELLS, Plan, Step, make_plan
from jaxbn.core.model.layout import table_of
from jaxbn.core.model.network import Network, single_on_host
from jaxbn.core.model.structure import Structure


class Tree(NamedTuple):
    """A plan seen as a junction tree, whose nodes are the cliques of its steps."""

    plan: Plan
    above: tuple[int | None, ...]
    """For each step, the later one that receives its message. A root has None."""
    homes: dict[str, int]
    """For each table that was asked for, the step whose clique holds its family."""
    used: tuple[int, ...]
    """The steps on the way from a root to those homes, roots first."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.plan.steps


@lru_cache(maxsize=32)
def junction_tree(structure: Structure, tables: tuple[str, ...]) -> Tree:
    """A small tree that holds the families of `tables`. It raises an error if even that is too large."""
    ancestors = structure.ancestors(tables)
    wanted = {member for name in tables for member in structure.family(name)}
    plans = [make_plan(structure, ancestors, ancestors)]
    # Summing out the other ancestors first keeps them out of the used steps, but may make those steps larger.
    if ancestors != wanted:
        plans.append(make_plan(structure, ancestors, ancestors - wanted, wanted))

    def cost(tree: Tree) -> tuple[bool, int]:
        return tree.plan.cells > MAX_PLAN_CELLS, sum(tree.plan.sizes[step] for step in tree.used)

    best = min((_tree(structure, plan, tables) for plan in plans), key=cost)
    check_size(best.plan)
    return best


def check_size(plan: Plan) -> None:
    plan.check_size("Exact inference here", "use a method that simulates")


def _tree(structure: Structure, plan: Plan, tables: tuple[str, ...]) -> Tree:
    step_of = {name: step for step, name in enumerate(plan.order)}
    above = tuple(min((step_of[name] for name in step.given), default=None) for step in plan.steps)
    homes = {name: min(step_of[member] for member in structure.family(name)) for name in tables}
    used = set(homes.values())
    for step, later in enumerate(above):
        if step in used and later is not None:
            used.add(later)
    return Tree(plan, above, homes, tuple(sorted(used, reverse=True)))


def tables_of(network: Network, names: Collection[str]) -> list[Factor]:
    """The named tables. A row that no data reached is taken as uniform, so that they make a distribution."""
    structure = network.structure
    stored = single_on_host(network)
    probs: Any = stored.astype(float) if isinstance(stored, np.ndarray) else stored
    factors = []
    for name in sorted(names, key=structure.index):
        table = table_of(structure, probs, name)
        table = table + (table.sum(-1, keepdims=True) == 0).astype(table.dtype)
        factors.append(Factor(structure.family(name), table / table.sum(-1, keepdims=True)))
    return factors


def sum_out(network: Network, plan: Plan) -> tuple[list[Any], list[Factor]]:
    """Runs the plan, and returns each step's P(name | given) and the factors that are left."""
    check_size(plan)
    conditionals = []

    def send(number: int, bucket: list[Factor]) -> Factor:
        step = plan.steps[number]
        joint = functools.reduce(operator.mul, (factor.over(step.clique) for factor in bucket))
        total = joint.sum(-1, keepdims=True)
        conditionals.append(joint / (total + (total == 0).astype(total.dtype)))
        return Factor(step.given, total[..., 0])

    left = pass_messages(tables_of(network, plan.tables), [[name] for name in plan.order], send)
    return conditionals, left


def family_marginals(network: Network, tables: Sequence[str]) -> dict[str, Any]:
    """For each named table, the joint probability of its parents and itself, in the table's shape."""
    tree = junction_tree(network.structure, tuple(tables))
    joints = clique_joints(tree, sum_out(network, tree.plan)[0])
    return {name: joints[tree.homes[name]].onto(network.structure.family(name)) for name in tables}


def clique_joints(tree: Tree, conditionals: list[Any]) -> dict[int | None, Factor]:
    """The joint probability of each used step's clique, which is P(name | given) times P(given)."""
    joints: dict[int | None, Factor] = {}
    for number in tree.used:
        step = tree.steps[number]
        given = joints[tree.above[number]].onto(step.given)[..., None] if step.given else 1
        joints[number] = Factor(step.clique, given * conditionals[number])
    return joints


def joined(parts: Sequence[Any]) -> Any:
    """Arrays flattened and put end to end, on the host unless one is traced."""
    on_host = all(isinstance(part, np.ndarray | np.generic) for part in parts)
    return (np if on_host else jnp).concatenate([part.ravel() for part in parts])
