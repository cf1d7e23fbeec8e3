"""This module holds the matrix products that every kernel uses."""

import math
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

dot = partial(jnp.matmul, precision="highest")
"""A matrix product in full precision. By default, a GPU rounds the operands to fewer digits."""


def einsum_of_many_axes(*arguments: Any) -> Array:
    """`jnp.einsum` at full precision. On a CPU, XLA can abort the process at a matrix product with eight axes."""
    return jnp.einsum(*arguments, precision="highest", _dot_general=_in_three_axes)


def _in_three_axes(left: Array, right: Array, dimensions: Any, *options: Any, **more_options: Any) -> Array:
    """Like `lax.dot_general`, but a product of eight axes or more is taken in three: batch, free and summed."""
    (summed, _), (batch, _) = dimensions
    if left.ndim + right.ndim - len(summed) - len(batch) < 8:
        return lax.dot_general(left, right, dimensions, *options, **more_options)
    merged = []
    free_shapes = []
    for array, summed, batch in zip((left, right), *dimensions, strict=True):
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        batch_shape, free_shape = ([array.shape[axis] for axis in axes] for axes in (batch, free))
        merged.append(
            array.transpose(*batch, *free, *summed).reshape(math.prod(batch_shape), math.prod(free_shape), -1)
        )
        free_shapes += free_shape
    product = lax.dot_general(merged[0], merged[1], (([2], [2]), ([0], [0])), *options, **more_options)
    return product.reshape((*batch_shape, *free_shapes))
