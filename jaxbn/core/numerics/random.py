"""Random draws that XLA can fuse and vectorise on a CPU.

JAX lowers its generator to a loop there, which costs several times more than everything else in sampling a network.
This is the same generator, Threefry-2x32 with 20 rounds, written out flat.

Draws are addressed by a raw key and a stream number. The same pair always gives the same draws, and different streams
of one key are independent.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float, PRNGKeyArray, UInt32

from jaxbn.core.numerics.chunks import is_wide, join, map_blocks, split
from jaxbn.core.numerics.selection import places_of, take

RawKey = UInt32[Array, "2"]
Floats = Float[Array, "*shape"]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
"""The number of bits by which each round of Threefry rotates. Groups of four rounds take the two rows in turn."""
_PARITY = np.uint32(0x1BD11BDA)
"""Threefry's definition makes a third word of the key with this constant."""
NEARLY_NORMAL = 100
"""From this shape on, the exact derivative of a Gamma draw is slow, and its approximation is within 1e-4."""
FEWEST_TO_GATHER = 1024
"""A smaller array is finished in place, since gathering takes longer to compile than it could save."""
LEFT_ON_CPU = 6
"""A CPU gathers the pending draws once at most one in six is left. A round leaves about one binomial draw in eight."""
ROUNDS_AT_ONCE = 3
"""The number of rounds that an accelerator makes in one kernel, without asking the host whether they are needed."""
LEFT_AFTER_THOSE = 16
"""After those rounds, there is room to gather one draw in 16. A round must accept 70%, so three leave one in 37."""
SPARE_ROOM = 64
"""The number of further draws that there is room for, since the number left varies by chance."""


def threefry(raw_key: RawKey, a: UInt32[Array, "..."], b: UInt32[Array, "..."]) -> tuple[Array, Array]:
    """Returns two random 32-bit words for each pair of counters `a` and `b`."""
    keys = (raw_key[0], raw_key[1], raw_key[0] ^ raw_key[1] ^ _PARITY)
    a, b = jnp.broadcast_arrays(a + keys[0], b + keys[1])
    # The functions of lax are traced several times faster than the operators are.
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            a = lax.add(a, b)
            high, low = lax.shift_left(b, np.uint32(bits)), lax.shift_right_logical(b, np.uint32(32 - bits))
            b = lax.bitwise_xor(lax.bitwise_or(high, low), a)
        a = a + keys[group % 3]
        b = b + (keys[(group + 1) % 3] + np.uint32(group))
    return a, b


def raw_key_of(key: PRNGKeyArray) -> RawKey:
    """Draws a key for this module's functions from a JAX key of any kind."""
    return jax.random.bits(key, (2,), jnp.uint32)


def derive(raw_key: RawKey, number: Array) -> RawKey:
    """Returns a new key for each number, as `jax.random.fold_in` does. Do not also draw from the old key."""
    return jnp.stack(threefry(raw_key, number.astype(jnp.uint32), jnp.zeros((), jnp.uint32)))


def words(raw_key: RawKey, stream: Array, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    """Returns the random words from which `uniform` makes its draws."""
    places = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return threefry(raw_key, places, stream.astype(jnp.uint32))[0]


def uniform(raw_key: RawKey, stream: Array | int, shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """Returns draws strictly between 0 and 1, in steps of 2**-32 near 0."""
    return uniform_at(raw_key, stream, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape), dtype)[0]


def uniform_at(
    raw_key: RawKey, stream: Array | int, places: UInt32[Array, "*shape"], dtype: DTypeLike
) -> tuple[Floats, Floats]:
    """Returns two independent draws for each place. The first is the one that `uniform` has there when flattened."""

    def between_0_and_1(word: Array) -> Floats:
        # The half keeps a draw above 0. The largest words round up to 1 in float32, so they are capped.
        return jnp.minimum((word.astype(dtype) + 0.5) * 2.0**-32, 1 - jnp.finfo(dtype).epsneg)

    first, second = threefry(raw_key, places, jnp.asarray(stream).astype(jnp.uint32))
    return between_0_and_1(first), between_0_and_1(second)


def normal(raw_key: RawKey, stream: Array | int, shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """Returns standard normal draws, by inverting the draws that `uniform` gives for the same stream."""
    return _normal_quantile(uniform(raw_key, stream, shape, dtype))


def _normal_quantile(u: Floats) -> Floats:
    return math.sqrt(2) * lax.erf_inv(jnp.maximum(2 * u - 1, -1 + jnp.finfo(u.dtype).eps))


def until_accepted(propose: Callable[..., Array], draws: Array, parameters: tuple[Array, ...], streams: int) -> Array:
    """Fills the negative places of `draws` by rejection sampling. The `parameters` have its shape.

    `propose(stream, places, *parameters)` returns a draw for each of the `places`, or -1 if its proposal is rejected.
    It may use that stream and the next. Stream 0 is left to the caller, and the loop gives up at stream `streams`.

    Rounds cover the whole array only while many draws are pending. The stragglers are then gathered and finished
    apart. Each keeps its place in the streams, so this changes no draw.
    """

    def one_round(stream: Array, draws: Array, places: Array, parameters: Any) -> tuple[Array, Array]:
        return stream + 2, jnp.where(draws < 0, propose(stream, places, *parameters), draws)

    def rounds(stream: Array, draws: Array, places: Array, parameters: Any, most_pending: int) -> tuple[Array, Array]:
        def unfinished(carry: tuple[Array, Array]) -> Array:
            stream, draws = carry
            return (stream < streams) & ((draws < 0).sum() > most_pending)

        return lax.while_loop(unfinished, lambda carry: one_round(*carry, places, parameters), (stream, draws))

    def in_place(stream: Array, draws: Array, places: Array, parameters: Any) -> Array:
        return rounds(stream, draws, places, parameters, most_pending=0)[1]

    def with_stragglers_apart(stream: Array, draws: Array, places: Array, parameters: Any) -> Array:
        if is_wide():
            for _ in range(ROUNDS_AT_ONCE):
                stream, draws = one_round(stream, draws, places, parameters)
            room = len(draws) // LEFT_AFTER_THOSE + SPARE_ROOM
        else:
            room = len(draws) // LEFT_ON_CPU
            stream, draws = rounds(stream, draws, places, parameters, room)
        # Spare room repeats the first place, which then gets the same draw more than once.
        stragglers = places_of(draws < 0, room)
        gathered = [take(values, stragglers) for values in parameters]
        finished = in_place(stream, take(draws, stragglers), take(places, stragglers), gathered)
        return draws.at[stragglers].set(finished, mode="promise_in_bounds", wrap_negative_indices=False)

    flat = [values.ravel() for values in parameters]
    places = jnp.arange(draws.size, dtype=jnp.uint32)
    finish = with_stragglers_apart if draws.size >= FEWEST_TO_GATHER else in_place
    return finish(jnp.uint32(1), draws.ravel(), places, flat).reshape(draws.shape)


def in_blocks(sampler: Callable[..., Array], raw_key: RawKey, *parameters: Array, size: int = 2048) -> Array:
    """Calls `sampler(raw_key, stream, *parameters)` on blocks of the parameters, which are arrays of one shape.

    A sampler such as `gamma` repeats until its last draw is accepted, so a larger `size` wastes more rounds. Each block
    has its own stream, so the draws depend on the size too.
    """
    shape = parameters[0].shape
    blocks = [split(values.ravel(), max(1, min(values.size, size)), fill=1) for values in parameters]
    draws = map_blocks(partial(sampler, raw_key), jnp.arange(len(blocks[0])), *blocks, numbers_per_block=size)
    return join(draws, math.prod(shape)).reshape(shape)


def gamma(raw_key: RawKey, stream: Array | int, shape: Floats) -> Floats:
    """Returns a Gamma draw for each shape parameter. The stream must be below 2**24."""
    boosted, log_factor = _boosted_gamma(raw_key, stream, shape)
    return boosted * jnp.exp(log_factor)


def log_gamma(raw_key: RawKey, stream: Array | int, shape: Floats) -> Floats:
    """Returns the logarithm of `gamma`'s draws, which does not underflow for tiny shapes."""
    boosted, log_factor = _boosted_gamma(raw_key, stream, shape)
    return jnp.log(boosted) + log_factor


def _boosted_gamma(raw_key: RawKey, stream: Array | int, shape: Floats) -> tuple[Floats, Floats]:
    """Returns Gamma draws for `shape + 1`, and the log of a random factor that turns them into draws for `shape`.

    The method and its letters are those of Marsaglia and Tsang (2000), and it needs a shape of 1 or more.
    """
    # Each stream of Gamma draws takes 256 streams of uniform ones.
    first_stream = jnp.asarray(stream).astype(jnp.uint32) << 8

    def propose(offset: Array, places: Array, d: Floats) -> Floats:
        for_normal, _ = uniform_at(raw_key, first_stream + offset, places, d.dtype)
        u, _ = uniform_at(raw_key, first_stream + (offset + 1), places, d.dtype)
        t = _normal_quantile(for_normal) / jnp.sqrt(9 * d)
        # The terms of the log acceptance ratio cancel for small t, so its Taylor series takes over there.
        series = -3 * d * t**4 * (1 / 4 - t / 5 + t**2 / 6 - t**3 / 7)
        log_ratio = jnp.where(jnp.abs(t) < 0.05, series, 3 * d * (jnp.log1p(t) - t + t**2 / 2 - t**3 / 3))
        return jnp.where(jnp.log(u) < log_ratio, d * (1 + t) ** 3, -1)

    d = lax.stop_gradient(shape) + 2 / 3
    boosted = _following_shape(shape + 1, until_accepted(propose, jnp.full_like(d, -1), (d,), streams=255))
    return boosted, jnp.log(uniform(raw_key, first_stream, shape.shape, shape.dtype)) / shape


@jax.custom_jvp
def _following_shape(shape: Floats, draws: Floats) -> Floats:
    """Returns Gamma draws, with the derivative in their shape that keeps each at its quantile (Figurnov et al. 2018).

    The derivative of the accepted proposal would be biased, since the shape also decides which proposal that is.
    """
    return draws


@_following_shape.defjvp
def _change_with_shape(primals: tuple[Floats, Floats], tangents: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    shape, draws = primals
    draws = _following_shape(shape, draws)
    is_small = shape < NEARLY_NORMAL
    exact = lax.random_gamma_grad(jnp.where(is_small, shape, 1), jnp.where(is_small, draws, 1))
    # A large shape has next to no rejection, so there the proposal's own derivative serves.
    root = jnp.cbrt(draws / (shape - 1 / 3))
    return draws, jnp.where(is_small, exact, root**2 * (3 - root) / 2) * tangents[0]
