"""These functions pick items and order statistics out of arrays, in forms that XLA vectorises on a CPU."""

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import ArrayLike, Float, Int, Shaped


def take(values: Shaped[ArrayLike, "items ..."], where: Int[ArrayLike, "..."]) -> Shaped[Array, "..."]:
    """Returns `values[where]`, for indices known to be in range. Bounds checks make a gather several times slower."""
    return jnp.asarray(values).at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)


def largest(values: Float[Array, "items *lanes"], k: int) -> Float[Array, "k *lanes"]:
    """Returns the `k` largest along the first axis in falling order, or NaN if any is. A sort would be far slower."""

    def insert(top: Array, new: Array) -> tuple[Array, None]:
        # Each place keeps its value, takes the new one, or takes the value that the new one pushes down from above.
        above = jnp.concatenate([jnp.full_like(top[:1], jnp.inf), top[:-1]])
        return jnp.maximum(top, jnp.minimum(new[None], above)), None

    return lax.scan(insert, jnp.full((k, *values.shape[1:]), -jnp.inf, values.dtype), values)[0]
