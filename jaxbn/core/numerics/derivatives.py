"""Guards for results whose derivative JAX would get wrong, or would refuse in words that name no remedy."""

from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from jaxbn.errors import JaxbnError


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refusing_derivatives(message: str, values: Any) -> Any:
    """Returns the pytree `values`, but raises a `JaxbnError` with the message if it is being differentiated."""
    return values


@refusing_derivatives.defjvp
def _refuse(message: str, primals: Any, tangents: Any) -> NoReturn:
    raise JaxbnError(message)


@jax.custom_jvp
def without_derivative_at(flags: Array, values: Array) -> Array:
    """Returns the values. The derivative of those that are flagged is NaN."""
    return values


@without_derivative_at.defjvp
def _not_a_number(primals: Any, tangents: Any) -> tuple[Array, Array]:
    flags, values = primals
    return values, tangents[1] * jnp.where(flags, jnp.nan, 1).astype(values.dtype)
