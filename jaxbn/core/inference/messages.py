"""Message passing, which every exact sum over a network's variables goes through.

The routine decides only which factors meet at each step. Its caller supplies the arithmetic, which may work on arrays
of probabilities, or record instructions for `engine` to run later.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple


class Factor(NamedTuple):
    """A function of some variables, as an array with an axis for each variable of its scope."""

    scope: tuple[Any, ...]
    values: Any

    def over(self, scope: Sequence[Any]) -> Any:
        """The values, arranged to broadcast over a larger scope."""
        values = self.values.transpose([self.scope.index(name) for name in scope if name in self.scope])
        return values[(*(slice(None) if name in self.scope else None for name in scope), ...)]

    def onto(self, scope: Sequence[Any]) -> Any:
        """The values, summed down to a smaller scope."""
        summed_axes = tuple(axis for axis, name in enumerate(self.scope) if name not in scope)
        kept = tuple(name for name in self.scope if name in scope)
        return Factor(kept, self.values.sum(summed_axes)).over(scope)


def pass_messages(
    factors: Iterable[Factor], order: Sequence[Collection[Any]], send: Callable[[int, list[Factor]], Factor]
) -> list[Factor]:
    """Sums variables out of a product of factors by bucket elimination, and returns the factors that are left.

    Step k sums out the variables `order[k]`. Its bucket holds every factor and earlier message that mentions them.
    `send(k, bucket)` gives the step's message: the bucket's product, with those variables summed out.
    """
    step_of = {name: step for step, names in enumerate(order) for name in names}
    buckets: list[list[Factor]] = [[] for _ in range(len(order) + 1)]

    def deliver(factor: Factor) -> None:
        first_step = min((step_of[name] for name in factor.scope if name in step_of), default=len(order))
        buckets[first_step].append(factor)

    for factor in factors:
        deliver(factor)
    for step in range(len(order)):
        deliver(send(step, buckets[step]))
    return buckets[-1]
