"""Uniform draws that XLA can fuse and vectorise on a CPU.

JAX lowers its generator to a loop there, which costs several times more than everything else in sampling
a network. This is the same generator, Threefry-2x32 with 20 rounds, written out flat.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbn.numerics.chunks import join, split

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def threefry(raw_key: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Two random uint32 words for each pair of counters, under the two words of `raw_key`."""
    keys = (raw_key[0], raw_key[1], raw_key[0] ^ raw_key[1] ^ _PARITY)
    a = a + keys[0]
    b = b + keys[1]
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << turn) | (b >> (32 - turn))) ^ a
        a = a + keys[group % 3]
        b = b + keys[(group + 1) % 3] + np.uint32(group)
    return a, b


def raw_key_of(key: Array) -> Array:
    """Two words drawn from any JAX key, for `uniform`."""
    return jax.random.bits(key, (2,), jnp.uint32)


def derive(raw_key: Array, number: Array) -> Array:
    """A new secret for each number. Do not also draw from the old one."""
    return jnp.stack(threefry(raw_key, number.astype(jnp.uint32), jnp.zeros((), jnp.uint32)))


def uniform(raw_key: Array, stream: Array | int, shape: tuple[int, ...], dtype: Any) -> Array:
    """Draws strictly between 0 and 1, in steps of 2**-32 near 0. Streams are independent."""
    counters = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits, _ = threefry(raw_key, counters, jnp.asarray(stream).astype(jnp.uint32))
    return jnp.minimum((bits.astype(dtype) + 0.5) * 2.0**-32, 1 - jnp.finfo(dtype).epsneg)


def normal(raw_key: Array, stream: Array | int, shape: tuple[int, ...], dtype: Any) -> Array:
    """Standard normal draws. Streams are those of `uniform`."""
    return math.sqrt(2) * jax.lax.erf_inv(
        jnp.maximum(2 * uniform(raw_key, stream, shape, dtype) - 1, -1 + jnp.finfo(dtype).eps)
    )


def in_blocks(sampler: Callable[[Array, Array, Array], Array], raw_key: Array, shapes: Array) -> Array:
    """`gamma` or `log_gamma` in blocks, since each block repeats until its last draw is accepted."""
    blocks = split(shapes.ravel(), min(shapes.size, 2048), fill=1)
    drawn = jax.lax.map(lambda step: sampler(raw_key, *step), (jnp.arange(len(blocks)), blocks))
    return join(drawn, shapes.size).reshape(shapes.shape)


def gamma(raw_key: Array, stream: Array | int, shape: Array) -> Array:
    """Gamma draws with the given shape parameters."""
    value, log_factor = _gamma_parts(raw_key, stream, shape)
    return value * jnp.exp(log_factor)


def log_gamma(raw_key: Array, stream: Array | int, shape: Array) -> Array:
    """The logarithm of `gamma`, which does not underflow for tiny shapes."""
    value, log_factor = _gamma_parts(raw_key, stream, shape)
    return jnp.log(value) + log_factor


def _gamma_parts(raw_key: Array, stream: Array | int, shape: Array) -> tuple[Array, Array]:
    """Draws for shape + 1, and the log of a factor that brings them down, by the method of Marsaglia and Tsang (2000).

    Each round proposes for the whole array at once. Streams must be below 2**24.
    """
    first = jnp.asarray(stream).astype(jnp.uint32) << 8
    d = shape + 2 / 3

    def draw(number: Array | int) -> Array:
        return uniform(raw_key, first + number, shape.shape, shape.dtype)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        turn, value = state
        x = normal(raw_key, first + turn, shape.shape, shape.dtype)
        t = x / jnp.sqrt(9 * d)
        # The log of the acceptance ratio. Its terms cancel for small t, where the series takes over.
        series = -3 * d * t**4 * (1 / 4 - t / 5 + t**2 / 6 - t**3 / 7)
        bound = jnp.where(jnp.abs(t) < 0.05, series, 3 * d * (jnp.log1p(t) - t + t**2 / 2 - t**3 / 3))
        accept = (value < 0) & (jnp.log(draw(turn + 1)) < bound)
        return turn + 2, jnp.where(accept, d * (1 + t) ** 3, value)

    start = jnp.uint32(1), jnp.full_like(shape, -1)
    _, value = jax.lax.while_loop(lambda state: (state[0] < 255) & (state[1] < 0).any(), propose, start)
    return value, jnp.log(draw(0)) / shape
