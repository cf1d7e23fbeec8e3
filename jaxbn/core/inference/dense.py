"""Runs a circuit as one array operation for each product of two factors, in place of `engine`'s loop.

The loop gathers every operand of every instruction from memory. Here XLA fuses a product with its sum, so only the
messages go through memory. But the program grows with the network, and takes longer to compile.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxbn.core.inference.messages import Factor
from jaxbn.core.inference.plan import Plan
from jaxbn.core.numerics import scaled, tracing
from jaxbn.core.numerics.chunks import is_wide
from jaxbn.core.numerics.scaled import Scaled

FactorTriple = tuple[Factor, Factor, Factor]
"""The slots of two factors, and those of their product, which is summed over the variables that it lacks."""
LEAST_WORK = 2**30
"""The fewest clique cells, over all rows and networks, that are worth unrolling. On an H100 the loop takes about 0.1 s
for that work."""
MOST_STEPS = 100
"""A plan of more steps would take over a minute to compile."""


def is_worth_unrolling(plan: Plan, rows: Any, networks: int = 1) -> bool:
    """Whether the job is large, is on an accelerator, and has traced rows, whose program is likely to run again."""
    is_large = len(rows) * networks * plan.cells >= LEAST_WORK
    return is_wide() and tracing.is_traced(rows) and is_large and len(plan.steps) <= MOST_STEPS


def first_slot(factor: Factor) -> int:
    """The factor's first slot. It identifies the factor, since no two share a slot."""
    return int(factor.values.flat[0])


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Products:
    """A circuit's products in the order that they are computed, and the ones that are kept in slots."""

    steps: tuple[FactorTriple, ...]
    kept: tuple[Factor, ...]

    @classmethod
    def keeping(cls, steps: list[FactorTriple], wanted: Iterable[np.ndarray]) -> "Products":
        """Keeps the products that hold any of the `wanted` slots."""
        firsts = {int(slots.flat[0]) for slots in wanted}
        return cls(tuple(steps), tuple(product for *_, product in steps if first_slot(product) in firsts))

    def renumbering(self, first: int, slots: int) -> Int[np.ndarray, "slots"]:
        """Each slot's place in the result of `run`, in which the kept products follow the `first` slots."""
        kept = np.concatenate([np.zeros(0, np.int32), *(factor.values.ravel() for factor in self.kept)])
        places = np.arange(slots, dtype=np.int32)
        places[kept] = first + np.arange(len(kept))
        return places

    @property
    def size(self) -> int:
        return sum(product.values.size for *_, product in self.steps)

    def run(self, given: Scaled) -> Scaled:
        """Returns the `given` slots, which are the constants and the inputs, and after them the kept products."""
        lanes = given.mantissa.shape[1]
        # Without the barriers, XLA would compute an input or a message again in each product that reads it.
        given = jax.lax.optimization_barrier(given)
        computed: dict[int, Scaled] = {}

        def over(scope: tuple[str, ...], factor: Factor) -> Scaled:
            values = computed.get(first_slot(factor)) or given.take(factor.values)
            # The lanes are one more axis, under a name that no variable has.
            return Scaled(*(Factor((*factor.scope, None), part).over((*scope, None)) for part in values))

        for a, b, product in self.steps:
            summed = tuple(name for name in dict.fromkeys(a.scope + b.scope) if name not in product.scope)
            terms = over(summed + product.scope, a).times(over(summed + product.scope, b))
            values = scaled.total([terms], axes=tuple(range(len(summed))))
            computed[first_slot(product)] = jax.lax.optimization_barrier(values) if summed else values
        kept = [computed[first_slot(factor)] for factor in self.kept]
        return jax.tree.map(lambda *parts: jnp.concatenate([part.reshape(-1, lanes) for part in parts]), given, *kept)
