"""Lets a branch be taken by a whole batch at once, where `vmap` would otherwise run both sides for every member."""

from jax import Array
from jax.custom_batching import custom_vmap
from jaxtyping import Bool


@custom_vmap
def in_any_of_batch(flags: Bool[Array, "..."]) -> Bool[Array, "..."]:
    """Returns the flags. Under `vmap`, every member of the batch gets those that any member has."""
    return flags


@in_any_of_batch.def_vmap
def _any_over_batch(size: int, batched: list[bool], flags: Bool[Array, "batch ..."]) -> tuple[Array, bool]:
    return in_any_of_batch(flags.any(0) if batched[0] else flags), False
