"""The loop that runs a circuit, upward for sums and downward for marginals.

Each slot holds many lanes, such as rows, classes or draws, and every lane is a separate problem.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from jaxbn.core.inference.circuit import FIRST_INPUT, ONE, ZERO, Instructions
from jaxbn.core.inference.dense import Products
from jaxbn.core.numerics import safe, scaled
from jaxbn.core.numerics.scaled import Scaled
from jaxbn.core.numerics.selection import take
from jaxbn.core.numerics.sums import add_by_group

Slots = Float[Array, "slots lanes"]


def slot_count(instructions: Instructions | Products, inputs: int) -> int:
    if isinstance(instructions, Products):
        return FIRST_INPUT + inputs + instructions.size
    return FIRST_INPUT + inputs + instructions.shape[0] * instructions.shape[2]


def empty_slots(count: int, lanes: tuple[int, ...], dtype: DTypeLike) -> Float[Array, "slots ..."]:
    """Slots in which only the two constants are set."""
    # With `at`, XLA would work the whole array out while it compiles, which takes seconds.
    by_slot = jnp.where(jnp.arange(count, dtype=jnp.int32) == ZERO, -jnp.inf, 0).astype(dtype)
    return lax.broadcast_in_dim(by_slot, (count, *lanes), [0])


def upward(instructions: Instructions, slots: Slots, used: Int[Array, ""] | None = None) -> Slots:
    """Fills every slot after the inputs.

    If `used` is given, it is the number of blocks to run. The others are skipped, and the result has no gradient.
    """

    def run_block(slots: Slots, block: tuple[Array, Array]) -> tuple[Slots, None]:
        positions, operands = block
        terms = _terms(slots, operands)
        top = safe.finite(lax.stop_gradient(functools.reduce(jnp.maximum, terms)))
        total = functools.reduce(jnp.add, [jnp.exp(term - top) for term in terms])
        values = safe.log(total) + (top - safe.finite(lax.stop_gradient(take(slots, operands[-1]))))
        return _stored(slots, positions, values), None

    positions, operands = _blocks(instructions, len(slots))
    if used is None:
        return lax.scan(run_block, slots, (positions, operands))[0]
    return lax.fori_loop(0, used, lambda k, slots: run_block(slots, (positions[k], operands[k]))[0], slots)


def upward_scaled(instructions: Instructions | Products, inputs: Scaled, maximum: bool = False) -> Scaled:
    """Returns all slots of a circuit that does not rescale, from its inputs `[inputs, lanes]` as scaled numbers.

    With `maximum`, each sum is replaced by its largest term.
    """

    def run_block(slots: Scaled, block: tuple[Array, Array]) -> tuple[Scaled, None]:
        positions, operands = block
        sides = [slots.take(operand) for operand in operands[:-1]]
        terms = [left.times(right) for left, right in zip(sides, sides[len(sides) // 2 :], strict=False)]
        values = scaled.total(terms, maximum)
        return jax.tree.map(lambda old, new: _stored(old, positions, new), slots, values), None

    given = FIRST_INPUT + len(inputs.mantissa)
    count = given if isinstance(instructions, Products) else slot_count(instructions, len(inputs.mantissa))
    padding = [(FIRST_INPUT, count - given), (0, 0)]
    slots = Scaled(
        jnp.pad(inputs.mantissa, padding).at[ONE].set(1), jnp.pad(inputs.exponent, padding).at[ZERO].set(scaled.LOWEST)
    )
    if isinstance(instructions, Products):
        return instructions.run(slots)
    return lax.scan(run_block, slots, _blocks(instructions, count))[0]


def downward(instructions: Instructions, slots: Slots, start: Slots) -> Slots:
    """The share of the result's sum that passes through each slot. For an input, that is its marginal probability.

    The `slots` are those from `upward`, for a circuit that does not rescale. `start` has the shares of the slots that
    the result is made of, and zeros elsewhere.
    """

    def run_block(shares: Slots, block: tuple[Array, Array]) -> tuple[Slots, None]:
        positions, operands = block
        total = safe.finite(take(slots, positions))
        by_term = [take(shares, positions) * jnp.exp(term - total) for term in _terms(slots, operands)]
        # A term's share goes to both its left and its right slot.
        return add_by_group(shares, jnp.stack(by_term * 2), operands[:-1]), None

    return lax.scan(run_block, start, _blocks(instructions, len(slots)), reverse=True)[0]


def _stored(slots: Array, positions: Int[Array, "width"], values: Array) -> Array:
    # This is a scatter, since XLA would run the sums on one core if it could fuse them into a slice update.
    return slots.at[positions].set(values, mode="promise_in_bounds", unique_indices=True, wrap_negative_indices=False)


def _terms(slots: Slots, operands: Int[Array, "operands width"]) -> list[Float[Array, "width lanes"]]:
    # Each operand has a gather of its own. XLA vectorises these, but not the slices of a single gather.
    sides = [take(slots, operand) for operand in operands[:-1]]
    return [left + right for left, right in zip(sides, sides[len(sides) // 2 :], strict=False)]


def _blocks(instructions: Instructions, slots: int) -> tuple[Int[Array, "blocks width"], Array]:
    """Each block's positions among the slots, and its operands."""
    blocks, _, width = instructions.shape
    positions = jnp.arange(slots - blocks * width, slots, dtype=jnp.int32)
    return positions.reshape(blocks, width), jnp.asarray(instructions)
