"""Message passing recorded as arrays of instructions: an arithmetic circuit.

One small compiled loop, in `engine`, then runs any circuit, so compile time does not grow with the network. Values are
logarithms, and live in numbered slots. The first slots are the inputs. Each later slot is filled by an instruction:

    slot = logsumexp over a few terms of (slot[left] + slot[right]) - slot[shift]

A circuit that does not rescale has no shifts. It is plain sums of products, so it can run on scaled numbers too.
"""

import bisect
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbn.core.inference.dense import FactorTriple, Products, first_slot
from jaxbn.core.inference.messages import Factor, pass_messages

ONE, ZERO = 0, 1
"""The slots that hold log 1 and log 0."""
FIRST_INPUT = 2
"""The inputs come after those two."""
WIDEST = 4096
"""The most instructions in a block, which keeps a block's operands in the cache."""

Instructions = Int[np.ndarray, "blocks operands width"]
"""The operands are the terms' left slots, their right slots, and the shift. A block fills the next `width` slots."""


class Recording(NamedTuple):
    instructions: Any
    """`Instructions`, or `Products` if the circuit is dense."""
    result: Factor
    """The slots of the product of all that is left, with an axis for each variable that was not summed out."""
    steps: list[tuple[Factor, Factor, Factor]]
    """For each step, the slots of the two factors whose product it sums, and those of its message."""
    derivatives: list[Int[np.ndarray, "..."]]
    """For each factor that was asked for, the slots of the result's derivatives in its values."""


def record(
    factors: Iterable[Factor],
    order: Sequence[str],
    inputs: int,
    terms: int,
    rescale: bool,
    width: int | None = None,
    derivatives_in: Sequence[Factor] = (),
    dense: bool = False,
) -> Recording:
    """Records the circuit that sums some variables out of a product of factors.

    Args:
        factors: The factors, whose values are the slots of inputs.
        order: The variables to sum out, in order.
        inputs: The number of input slots.
        terms: The number of terms that one instruction adds.
        rescale: Whether to keep the logs near zero, where float32 is accurate. The result is then right only up to a
            constant.
        width: The number of instructions in a block. By default it is chosen to suit the circuit.
        derivatives_in: The factors in which to differentiate the result. The circuit must then sum out every variable,
            and must not rescale.
        dense: Whether to record whole products in place of instructions. Only the slots of the result and the
            derivatives are then kept.
    """
    recorder = Recorder(FIRST_INPUT + inputs, terms, rescale)
    steps = []

    def send(step: int, bucket: list[Factor]) -> Factor:
        left, right = recorder.as_two(bucket)
        message = recorder.multiply(left, right, [order[step]])
        steps.append((left, right, message))
        return message

    left, right = recorder.as_two(pass_messages(factors, [[name] for name in order], send))
    result = recorder.multiply(left, right)
    derivatives = recorder.differentiate(result, derivatives_in)
    instructions: Instructions | Products
    if dense:
        instructions = Products.keeping(recorder.products, [result.values, *derivatives])
        renumbered = instructions.renumbering(recorder.first, recorder.used)
    else:
        instructions, renumbered = recorder.pack(width)

    def moved(factor: Factor) -> Factor:
        return Factor(factor.scope, renumbered[factor.values])

    return Recording(
        instructions,
        result=moved(result),
        steps=[(moved(a), moved(b), moved(c)) for a, b, c in steps],
        derivatives=[renumbered[slots] for slots in derivatives],
    )


class Recorder:
    """Arithmetic on factors whose values are slots. It writes down instructions in place of computing."""

    def __init__(self, first: int, terms: int, rescale: bool) -> None:
        self.first = first
        self.used = first
        self.terms = terms
        self.rescale = rescale
        # An instruction depends only on those of lower levels. Inputs are on level 0.
        self.levels: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
        self.level_of_first_slot: dict[int, int] = {}
        self.products: list[FactorTriple] = []

    def level(self, factor: Factor) -> int:
        return self.level_of_first_slot.get(first_slot(factor), 0)

    def as_two(self, bucket: list[Factor]) -> tuple[Factor, Factor]:
        """Two factors with the same product as the bucket. The smallest are multiplied first."""

        def cost(factor: Factor) -> tuple[int, int]:
            return factor.values.size, self.level(factor)

        if len(bucket) > 2:
            queue = sorted(bucket, key=cost)
            while len(queue) > 3:
                bisect.insort(queue, self.multiply(queue.pop(0), queue.pop(0)), key=cost)
            bucket = [queue[2], self.multiply(queue[0], queue[1])]
        left, right = bucket + [Factor((), np.array(ONE, np.int32))] * (2 - len(bucket))
        return left, right

    def multiply(self, a: Factor, b: Factor, summed: Collection[str] = ()) -> Factor:
        """The product of two factors, with the variables `summed` out."""
        scope = tuple(name for name in dict.fromkeys(a.scope + b.scope) if name not in summed)
        left, right = np.broadcast_arrays(a.over((*summed, *scope)), b.over((*summed, *scope)))
        shape = (math.prod(left.shape[: len(summed)]), *left.shape[len(summed) :])
        left, right = left.reshape(shape), right.reshape(shape)
        # A shift that a whole factor shares cancels in the end.
        shift = max(b, a, key=self.level).values.flat[0] if self.rescale else ONE
        sums, level = self.sum_products(left, right, max(self.level(a), self.level(b)), shift)
        self.level_of_first_slot[int(sums.flat[0])] = level
        self.products.append((a, b, Factor(scope, sums)))
        return Factor(scope, sums)

    def differentiate(self, result: Factor, factors: Sequence[Factor]) -> list[Int[np.ndarray, "..."]]:
        """The slots of a scalar result's derivatives in the `factors`. These are the messages that go back down.

        Each factor enters one product. The derivative in the factor is the derivative in that product times the other
        factor, summed down to the first factor's scope.
        """
        products = list(self.products)
        needed = set(map(first_slot, factors))
        for a, b, product in products:
            if first_slot(a) in needed or first_slot(b) in needed:
                needed.add(first_slot(product))
        derivatives = {first_slot(result): Factor((), np.array(ONE, np.int32))}
        for a, b, product in reversed(products):
            for factor, other in [(a, b), (b, a)]:
                if first_slot(factor) in needed:
                    derivative = derivatives[first_slot(product)]
                    if first_slot(other) != ONE:
                        summed = [name for name in other.scope if name not in factor.scope]
                        derivative = self.multiply(derivative, other, summed)
                    derivatives[first_slot(factor)] = derivative
        return [
            np.broadcast_to(derivatives[first_slot(factor)].over(factor.scope), factor.values.shape)
            for factor in factors
        ]

    def sum_products(self, left: np.ndarray, right: np.ndarray, level: int, shift: int = ONE) -> tuple[np.ndarray, int]:
        """The slots of the sums of `left * right` over the first axis, and their level. `level` is the operands'."""
        level += 1
        sums = self._emit(left, right, shift, level)
        while len(sums) > 1:
            level += 1
            sums = self._emit(sums, np.full_like(sums, ONE), ONE, level)
        return sums[0, ...], level

    def _emit(self, left: np.ndarray, right: np.ndarray, shift: int, level: int) -> np.ndarray:
        """Writes instructions that sum the first axis in runs of `terms`, and returns their slots."""
        runs = -(-len(left) // self.terms)
        operands = np.full((2 * self.terms + 1, runs, *left.shape[1:]), ZERO, np.int32)
        for term in range(self.terms):
            taken = len(left[term :: self.terms])
            operands[term, :taken] = left[term :: self.terms]
            operands[self.terms + term, :taken] = right[term :: self.terms]
        operands[-1] = shift
        slots = np.arange(self.used, self.used + operands[0].size, dtype=np.int32)
        self.used += len(slots)
        self.levels.setdefault(level, []).append((slots, operands.reshape(len(operands), -1)))
        return slots.reshape(operands.shape[1:])

    def pack(self, width: int | None) -> tuple[Instructions, Int[np.ndarray, "slots"]]:
        """The instructions in blocks of one width, and each slot's new number, in the order that they are filled."""
        half_a_level = max(1, (self.used - self.first) // (2 * len(self.levels) or 1))
        default_width = 1 << (half_a_level.bit_length() - 1)  # This rounds down to a power of two.
        width = min(WIDEST, width or default_width)
        renumbered = np.arange(self.used, dtype=np.int32)
        level_sizes = [sum(len(slots) for slots, _ in group) for group in self.levels.values()]
        blocks = sum(-(-size // width) for size in level_sizes)
        packed = np.zeros((blocks, 2 * self.terms + 1, width), np.int32)
        block = 0
        for level in sorted(self.levels):
            # Each level is dropped once it is packed, so that a large circuit is not held twice.
            slots, operands = (np.concatenate(parts, -1) for parts in zip(*self.levels.pop(level), strict=True))
            renumbered[slots] = self.first + block * width + np.arange(len(slots), dtype=np.int32)
            padded = np.pad(renumbered[operands], ((0, 0), (0, -len(slots) % width)))
            level_blocks = padded.reshape(len(padded), padded.shape[1] // width, width).swapaxes(0, 1)
            packed[block : block + len(level_blocks)] = level_blocks
            block += len(level_blocks)
        return packed, renumbered
