"""A guard for results whose derivative JAX would get wrong, or would refuse in words that name no remedy."""

from functools import partial
from typing import Any, NoReturn

import jax

from jaxbn.errors import JaxbnError


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refusing_derivatives(message: str, values: Any) -> Any:
    """Returns the pytree `values`, but raises a `JaxbnError` with the message if it is being differentiated."""
    return values


@refusing_derivatives.defjvp
def _refuse(message: str, primals: Any, tangents: Any) -> NoReturn:
    raise JaxbnError(message)
