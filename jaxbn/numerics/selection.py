"""Picking items and order statistics out of arrays, in forms that XLA vectorises on a CPU."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def take(values: Array | np.ndarray, where: Array | np.ndarray) -> Array:
    """`values[where]` for indices known to be in range. Bounds checks make a gather several times slower."""
    return jnp.asarray(values).at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)


def largest(values: Array, k: int) -> Array:
    """The `k` largest along the first axis, in falling order; NaN if any is. Far faster than a sort."""

    def insert(top: Array, new: Array) -> tuple[Array, None]:
        above = jnp.concatenate([jnp.full_like(top[:1], jnp.inf), top[:-1]])
        return jnp.maximum(top, jnp.minimum(new[None], above)), None

    return lax.scan(insert, jnp.full((k, *values.shape[1:]), -jnp.inf, values.dtype), values)[0]
