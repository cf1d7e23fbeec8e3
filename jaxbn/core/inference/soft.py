"""Soft evidence gives each state of a variable a likelihood, where an observed value would pick one state."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, Float, Int

from jaxbn.core.model.frames import in_order
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.scaled import Scaled
from jaxbn.errors import JaxbnError

SoftEvidence = Mapping[str, Float[ArrayLike, "rows states"]]


class Likelihoods(NamedTuple):
    """The soft evidence on all variables that have some, side by side."""

    values: Scaled
    """The likelihoods, as `[rows, states]`."""
    positions: Int[np.ndarray, "states"]
    """Each state's position among the states of all variables."""


def likelihoods_of(structure: Structure, soft: SoftEvidence | None, rows: int, dtype: DTypeLike) -> Likelihoods | None:
    """Checks a user's soft evidence, and joins it. Returns None if there is none."""
    if soft is not None and not isinstance(soft, Mapping):
        raise JaxbnError("Soft evidence maps each variable's name to its likelihoods, as in soft={name: array}.")
    if not soft:
        return None
    first_state = np.cumsum([0, *map(len, structure.states.values())], dtype=np.int32)
    columns = [structure.index(name) for name in soft]
    positions = np.concatenate([np.arange(*first_state[column : column + 2], dtype=np.int32) for column in columns])
    parts = [_checked(name, values, structure.states[name], rows) for name, values in soft.items()]
    if all(isinstance(part, np.ndarray) for part in parts):
        # The exponents are split off before the cast, so that likelihoods beyond float32's range keep their value.
        mantissas, exponents = np.frexp(np.concatenate(parts, 1))
        return Likelihoods(Scaled(jnp.asarray(mantissas.astype(dtype)), jnp.asarray(exponents)), positions)
    values = jnp.concatenate([jnp.asarray(part, dtype) for part in parts], 1)
    # Traced values cannot be refused. A row with a bad one becomes impossible, and so gives no wrong answer.
    is_valid = (jnp.isfinite(values) & (values >= 0)).all(1, keepdims=True)
    return Likelihoods(Scaled.of(jnp.where(is_valid, values, 0)), positions)


def _checked(name: str, values: Any, states: Sequence[Any], rows: int) -> Float[np.ndarray | Array, "rows states"]:
    """Returns one variable's likelihoods, on the host unless they are traced."""
    shape = (rows, len(states))
    if hasattr(values, "columns"):
        values = in_order(values, states, f"The soft evidence on {name!r}")
    try:
        is_traced = tracing.any_traced(values)
        array = jnp.asarray(values) if is_traced or isinstance(values, Array) else np.asarray(values, float)
    except (TypeError, ValueError):
        raise JaxbnError(f"The soft evidence on {name!r} is not a rectangular array of numbers.") from None
    if array.shape != shape:
        raise JaxbnError(
            f"The soft evidence on {name!r} has shape {array.shape}, but needs shape {shape}: "
            "a row for each row of the data, and a column for each state."
        )
    host = tracing.concrete(array)
    if host is None:
        return array
    host = host.astype(float)
    for fault, is_faulty in [("is not finite", ~np.isfinite(host)), ("is negative", host < 0)]:
        if is_faulty.any():
            row, state = np.argwhere(is_faulty)[0]
            raise JaxbnError(
                f"The soft evidence on {name!r} {fault} in row {row} ({host[row, state]:g}); "
                "give likelihoods, which are finite numbers of 0 or more, and not their logarithms."
            )
    return host
