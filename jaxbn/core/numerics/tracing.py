"""Tells concrete values from traced ones, so that one function can serve both inside and outside `jit`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbn.errors import JaxbnError


def is_traced(value: object) -> bool:
    """Whether the value stands for an array under `jit`, `vmap` or `grad`."""
    return isinstance(value, jax.core.Tracer)


def any_traced(*trees: Any) -> bool:
    """Whether any leaf of these pytrees is traced."""
    return any(map(is_traced, jax.tree.leaves(trees)))


def is_tracing() -> bool:
    """Whether the caller is part of a larger program that is being traced. Even a new array is then a tracer."""
    return is_traced(jax.device_put(0))


def is_concrete(value: object) -> bool:
    """Whether this host can read the value: it is not traced, and no part of it lies on other hosts alone."""
    if is_traced(value):
        return False
    return not isinstance(value, jax.Array) or value.is_fully_addressable or value.is_fully_replicated


def concrete(value: object) -> np.ndarray | None:
    """Returns the value on the host, or None if it is not concrete."""
    return np.asarray(value) if is_concrete(value) else None


def host_if_concrete(value: Any) -> Any:
    """Returns the value on the host if it is concrete, and otherwise as it is."""
    host = concrete(value)
    return value if host is None else host


def require_concrete(value: object, message: str) -> np.ndarray:
    """Returns the value on the host, or raises an error with this message if it is not concrete."""
    host = concrete(value)
    if host is None:
        raise JaxbnError(message)
    return host


def fails_check(value: object, check: Callable[[np.ndarray], Any]) -> bool:
    """Whether `check` is false for any item of the value. A value that is not concrete passes unchecked."""
    host = concrete(value)
    return host is not None and not np.all(check(host))


def is_finite_and_not_negative(values: np.ndarray) -> np.ndarray:
    """The check that weights, probabilities, priors and penalties must pass."""
    return (values >= 0) & (values < np.inf)


def array_module(*arrays: object) -> Any:
    """Returns `jax.numpy` if any of the arrays belongs to JAX. Otherwise it returns NumPy, which compiles nothing."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np
