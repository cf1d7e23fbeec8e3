"""Chooses a state for each variable, by going back through the steps that eliminated them.

A step's two factors weigh its variable's states, given the variables that were eliminated later. Choosing the heaviest
state after a pass of maxima gives the most probable case. Choosing at random after a pass of sums gives an exact draw.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbn.inference.blanket import Columns
from jaxbn.inference.messages import Factor
from jaxbn.inference.plan import Plan
from jaxbn.model.layout import Lookup, strides_of
from jaxbn.model.structure import Structure
from jaxbn.numerics.scaled import Scaled

Noise = Callable[[Int[Array, "width states"]], Float[Array, "width states cases"]]
"""Given a number for each state of some variables, it returns what their weights are divided by in each case."""


class Steps(NamedTuple):
    """The steps, in stages. Those of one stage depend only on earlier stages."""

    variable: Int[np.ndarray, "stages width"]
    size: Int[np.ndarray, "stages width"]
    """Each step's variable, and its number of states."""
    factors: Lookup
    """It finds the slots of the variable's first state in the step's two factors, as `[stages, width, 2]`."""
    stride: Int[np.ndarray, "stages width 2"]
    """How far those slots move from one state to the next."""


class Traceback(NamedTuple):
    steps: Steps
    states: Int[np.ndarray, "states"]
    """The numbers of the states of the variable that has the most."""

    def choose(self, slots: Scaled, lanes: Int[Array, "cases"], variables: int, noise: Noise | None = None) -> Columns:
        """Returns a complete case for each of the `lanes` of the slots. Of tied states, each step takes the first."""
        states = self.states[None]

        def choose_stage(columns: Columns, steps: Steps) -> tuple[Columns, None]:
            state = jnp.minimum(states, steps.size[:, None] - 1)
            positions = (
                steps.factors.find(columns, 0)[:, :, None] + (steps.stride[..., None] * state[:, None])[..., None]
            )
            left, right = (
                jax.tree.map(lambda values, side=side: values[positions[:, side], lanes[None, None]], slots)
                for side in range(2)
            )
            weights = left.times(right).only((states == state)[..., None]).relative(1)
            if noise is not None:
                weights /= noise(steps.variable[:, None] * len(self.states) + states)
            return columns.at[steps.variable].set(weights.argmax(1).astype(jnp.int32)), None

        return lax.scan(choose_stage, jnp.zeros((variables, len(lanes)), jnp.int32), self.steps)[0]


def traceback_of(structure: Structure, plan: Plan, recorded: Sequence[tuple[Factor, Factor, Factor]]) -> Traceback:
    """Arranges the `recorded` steps of a plan that eliminates every variable."""
    offsets = []
    members = []
    own_strides = []
    for step, (left, right, _) in zip(plan.steps, recorded, strict=True):
        for factor in (left, right):
            # A factor's slots follow one another, in C order.
            strides = dict(zip(factor.scope, strides_of(factor.values.shape), strict=True))
            own_strides.append(strides.pop(step.name, 0))
            offsets.append(int(factor.values.flat[0]))
            members.append([(structure.index(name), stride) for name, stride in strides.items()])
    stages = _stages(plan)
    both_factors = 2 * stages[..., None] + np.arange(2)
    sizes = np.array([len(structure.states[name]) for name in plan.order], np.int32)
    steps = Steps(
        variable=np.array([structure.index(name) for name in plan.order], np.int32)[stages],
        size=sizes[stages],
        factors=Lookup.build(offsets, members).select(both_factors),
        stride=np.array(own_strides, np.int32)[both_factors],
    )
    return Traceback(steps, np.arange(sizes.max(), dtype=np.int32))


def _stages(plan: Plan) -> Int[np.ndarray, "stages width"]:
    """Groups the steps by depth, in stages of the average width. A stage is filled up with repeats of its own steps."""
    depth_of: dict[str, int] = {}
    by_depth: dict[int, list[int]] = {}
    for number, step in reversed(list(enumerate(plan.steps))):
        depth_of[step.name] = 1 + max((depth_of[name] for name in step.given), default=0)
        by_depth.setdefault(depth_of[step.name], []).append(number)
    width = -(-len(plan.steps) // len(by_depth))
    groups = [group for _, group in sorted(by_depth.items())]
    return np.array([np.resize(group[k : k + width], width) for group in groups for k in range(0, len(group), width)])
