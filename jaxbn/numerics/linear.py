"""Linear algebra."""

from functools import partial

import jax.numpy as jnp

dot = partial(jnp.matmul, precision="highest")
"""A matrix product in full precision, which is not a GPU's default."""
