"""A row's weight is the number of cases that it stands for. Where no weights are given, each row stands for one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, Real

from jaxbn.core.numerics import tracing
from jaxbn.errors import JaxbnError


def row_weights(weights: ArrayLike | None, rows: int) -> Float[np.ndarray, "rows"]:
    """Returns the checked weights on the host in float64, or ones if there are none."""
    if weights is None:
        return np.ones(rows)
    return _checked(np.asarray(weights, float), rows)


def kernel_weights(weights: ArrayLike | None, rows: int, dtype_of_ones: DTypeLike = float) -> Real[Any, "rows"]:
    """`row_weights` for a kernel. The weights may be traced, and are returned in JAX's default precision."""
    if weights is None:
        return np.ones(rows, dtype_of_ones)
    return _checked(jnp.asarray(weights, float), rows)


def _checked(weights: Any, rows: int) -> Any:
    if weights.shape != (rows,):
        raise JaxbnError(f"Expected one weight for each of {rows} rows, not shape {weights.shape}.")
    if tracing.fails_check(weights, tracing.is_finite_and_not_negative):
        raise JaxbnError("Weights must be finite and not negative.")
    return weights
