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

from jaxbn.core.inference.blanket import Columns
from jaxbn.core.inference.messages import Factor
from jaxbn.core.inference.plan import Plan
from jaxbn.core.model.layout import Lookup, strides_of
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.scaled import Scaled

Uniform = Callable[[Int[Array, "width"]], Float[Array, "width cases"]]
"""Given the columns of some variables, it returns a uniform draw for each of them in each case."""


class StagedSteps(NamedTuple):
    """The steps, in stages. Those of one stage depend only on earlier stages."""

    variable: Int[np.ndarray, "stages width"]
    size: Int[np.ndarray, "stages width"]
    """Each step's variable, and its number of states."""
    factors: Lookup
    """Finds the slots of the variable's first state in the step's two factors, as `[stages, width, 2]`."""
    stride: Int[np.ndarray, "stages width 2"]
    """How far those slots move from one state to the next."""


class Traceback(NamedTuple):
    steps: StagedSteps
    states: Int[np.ndarray, "states"]
    """The state numbers 0, 1, ... of the variable that has the most states."""

    def choose(
        self, slots: Scaled, lanes: Int[Array, "cases"], variables: int, uniform: Uniform | None = None
    ) -> Columns:
        """Returns a complete case for each of the `lanes` of the slots. It is a draw if there is a `uniform`."""
        lane_count = slots.mantissa.shape[1]
        flat_slots = jax.tree.map(jnp.ravel, slots)

        def choose_stage(columns: Columns, steps: StagedSteps) -> tuple[Columns, None]:
            # A variable with fewer states than the widest reads its last one again, and that is masked.
            states = jnp.minimum(self.states[:, None], steps.size[None] - 1)
            first_slots = steps.factors.find(columns, otherwise=0)
            offsets = first_slots[None] + (states[..., None] * steps.stride[None])[..., None]
            left, right = (flat_slots.take(offsets[:, :, side] * lane_count + lanes[None, None]) for side in range(2))
            weights = left.times(right).only((states == self.states[:, None])[..., None]).relative(0)
            chosen = weights.argmax(0) if uniform is None else _drawn(weights, uniform(jnp.asarray(steps.variable)))
            return columns.at[steps.variable].set(chosen.astype(jnp.int32)), None

        return lax.scan(choose_stage, jnp.zeros((variables, len(lanes)), jnp.int32), self.steps)[0]


def _drawn(
    weights: Float[Array, "states width cases"], uniform: Float[Array, "width cases"]
) -> Int[Array, "width cases"]:
    """Inverts the distribution function: it finds the last state with some weight that starts at or below the draw."""
    threshold = uniform * weights.sum(0)

    def pass_state(carry: tuple[Array, Array], item: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        chosen, below = carry
        state, weight = item
        return (jnp.where((weight > 0) & (below <= threshold), state, chosen), below + weight), None

    start = jnp.zeros(uniform.shape, jnp.int32), jnp.zeros_like(uniform)
    return lax.scan(pass_state, start, (jnp.arange(len(weights), dtype=jnp.int32), weights), unroll=8)[0][0]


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
    steps = StagedSteps(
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
