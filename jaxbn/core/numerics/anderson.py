"""Anderson acceleration, which estimates where an iteration x -> g(x) is heading from its last few steps."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbn.core.numerics import safe
from jaxbn.core.numerics.linear import dot

MEMORY = 10
"""The number of steps remembered. Each accounts for one more slow direction, and costs two more copies of x."""
RIDGE = 1e-5
"""Successive steps are nearly parallel, so their normal equations need this much on the diagonal in float32."""


class History(NamedTuple):
    """The latest image g(x) and residual g(x) - x, and their changes over the last steps, newest first."""

    image: Float[Array, "size"]
    residual: Float[Array, "size"]
    image_changes: Float[Array, "memory size"]
    residual_changes: Float[Array, "memory size"]

    @classmethod
    def empty(cls, like: Float[Array, "size"]) -> "History":
        changes = jnp.zeros((MEMORY, len(like)), like.dtype)
        return cls(jnp.full_like(like, jnp.nan), jnp.full_like(like, jnp.nan), changes, changes)

    def after(self, x: Float[Array, "size"], image: Float[Array, "size"]) -> "History":
        """The history with one more step. The first has nothing to differ from, so its changes are 0."""
        residual = image - x
        image_changes = jnp.concatenate([jnp.nan_to_num(image - self.image)[None], self.image_changes[:-1]])
        residual_changes = jnp.concatenate([jnp.nan_to_num(residual - self.residual)[None], self.residual_changes[:-1]])
        return History(image, residual, image_changes, residual_changes)

    def leap(self) -> Float[Array, "size"]:
        """How far the fixed point lies beyond the latest image, by the mixture of steps with the least residual."""
        lengths = jnp.linalg.norm(self.residual_changes, axis=1)
        directions = safe.divide(self.residual_changes, lengths[:, None])
        normal = dot(directions, directions.T) + RIDGE * jnp.eye(MEMORY, dtype=lengths.dtype)
        mixture = safe.divide(jnp.linalg.solve(normal, dot(directions, self.residual)), lengths)
        return -dot(mixture, self.image_changes)
