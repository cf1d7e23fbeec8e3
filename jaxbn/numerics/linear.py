"""This module holds the matrix product that every kernel uses."""

from functools import partial

import jax.numpy as jnp

dot = partial(jnp.matmul, precision="highest")
"""A matrix product in full precision. By default, a GPU rounds the operands to fewer digits."""
