"""These functions pick items and order statistics out of arrays, in forms that XLA vectorises on a CPU."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int, Shaped

from jaxbn.core.numerics.chunks import is_wide, split


def take(values: Shaped[ArrayLike, "items ..."], where: Int[ArrayLike, "..."]) -> Shaped[Array, "..."]:
    """Returns `values[where]`, for indices known to be in range. Bounds checks make a gather several times slower."""
    return jnp.asarray(values).at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sum_taken(values: Float[Array, "items ..."], chosen: Int[ArrayLike, "terms rows"]) -> Float[Array, "rows ..."]:
    """Returns `take(values, chosen).sum(0)`, adding one term at a time so that they are never all held."""
    zeros = jnp.zeros((np.shape(chosen)[1], *values.shape[1:]), values.dtype)
    return lax.scan(lambda total, items: (total + take(values, items), None), zeros, chosen)[0]


def sum_taken_at_once(
    values: Float[Array, "items ..."], chosen: Int[ArrayLike, "terms rows"]
) -> Float[Array, "rows ..."]:
    """Like `sum_taken`, but an accelerator adds all terms in one step, and so must have room for them."""
    return take(values, chosen).sum(0) if is_wide() else sum_taken(values, chosen)


def places_of(flags: Bool[Array, "items"], room: int) -> Int[Array, "room"]:
    """Returns the places of the first `room` true flags, padded with 0. It is a quicker `jnp.flatnonzero`."""
    # A running count over the flags is slow, so it runs over words of 32 flags. Counting bits does the rest.
    bit = jnp.arange(32, dtype=jnp.uint32)[None]
    grouped = split(flags, 32)
    words = (grouped.astype(jnp.uint32) << bit).sum(1, dtype=jnp.uint32, keepdims=True)
    in_word = lax.population_count(words)
    ranks = jnp.cumsum(in_word, 0, dtype=jnp.uint32) - lax.population_count(words >> bit)
    # Every other place is written to a spare slot at the end.
    slots = jnp.where(grouped, jnp.minimum(ranks, room), room).astype(jnp.int32).ravel()
    places = jnp.zeros(room + 1, jnp.int32).at[slots]
    every_place = jnp.arange(len(slots), dtype=jnp.int32)
    return places.set(every_place, mode="promise_in_bounds", wrap_negative_indices=False)[:room]


def counting_sort(groups: Int[Array, "items"], count: int) -> tuple[Int[Array, "items"], Int[Array, "items"]]:
    """Returns the order that sorts items by their group, and that order's inverse. `count` is the number of groups."""
    in_group = groups[None] == jnp.arange(count, dtype=groups.dtype)[:, None]
    ranks = jnp.cumsum(in_group.ravel(), dtype=jnp.int32).reshape(in_group.shape)
    places = jnp.where(in_group, ranks - 1, 0).sum(0, dtype=jnp.int32)
    return jnp.zeros_like(places).at[places].set(jnp.arange(len(places), dtype=jnp.int32), unique_indices=True), places


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def largest(values: Float[Array, "items *lanes"], k: int) -> Float[Array, "k *lanes"]:
    """Returns the `k` largest along the first axis in falling order, or NaN if any is. A CPU sorts far more slowly."""
    if is_wide() and len(values) > k:  # On an accelerator the loop below would launch a kernel for each item.
        top, _ = lax.top_k(jnp.moveaxis(values, 0, -1), k)
        return jnp.where(jnp.isnan(values).any(0)[None], jnp.nan, jnp.moveaxis(top, -1, 0))

    def insert(top: Array, new: Array) -> tuple[Array, None]:
        # Each place keeps its value, takes the new one, or takes the value that the new one pushes down from above.
        above = jnp.concatenate([jnp.full_like(top[:1], jnp.inf), top[:-1]])
        return jnp.maximum(top, jnp.minimum(new[None], above)), None

    return lax.scan(insert, jnp.full((k, *values.shape[1:]), -jnp.inf, values.dtype), values)[0]


@largest.defjvp
def _largest_with_change(k: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The loop's own gradient would keep all `k` values for every item."""
    _, places = lax.top_k(jnp.moveaxis(lax.stop_gradient(primals[0]), 0, -1), k)
    return largest(primals[0], k), jnp.take_along_axis(tangents[0], jnp.moveaxis(places, -1, 0), 0)
