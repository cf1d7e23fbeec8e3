"""Chooses between a CPU's way of doing some work and an accelerator's.

A CPU does best with small steps that stay in its cache, and with branches that skip work. An accelerator does best with
few, large steps, since each branch and each copy makes it wait for the host. `chunks.is_wide` says which is in use.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jaxtyping import ArrayLike, Bool

from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.chunks import is_wide

Choice = TypeVar("Choice")


def choose(*, cpu: Choice, accelerator: Choice) -> Choice:
    """Returns the setting, such as a batch's size, for the hardware in use."""
    return accelerator if is_wide() else cpu


def mapped(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Maps the function over a batch's first axis: in turn on a CPU, and side by side on an accelerator."""
    return jax.vmap(function) if is_wide() else partial(lax.map, function)


def in_turn_on_cpu(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Returns the function, which on a CPU takes the members of a caller's `vmap` one after another."""
    return function if is_wide() else sequential_vmap(lambda argument: function(argument))


def skip_unless(needed: Bool[Array, ""], compute: Callable[[], Array], stand_in: Callable[[], Array]) -> Array:
    """Returns `compute()`. Where that is not `needed`, a CPU skips it and returns `stand_in()`."""
    return compute() if is_wide() else lax.cond(needed, compute, stand_in)


def unfused(values: Array, always_true: Bool[ArrayLike, ""]) -> Array:
    """Returns the values, behind a branch on a CPU. XLA must not be able to tell that the condition always holds.

    The branch stops XLA fusing arithmetic into a gather or a slice update, which a CPU cannot vectorise.
    """
    return values if is_wide() else lax.cond(always_true, jnp.asarray, jnp.zeros_like, values)


def is_read_on_device(rows: object) -> bool:
    """Whether these rows are concrete, and are best read by this host's accelerator.

    Copying them to the host would take longer than most kernels.
    """
    if not is_wide() or tracing.is_traced(rows):
        return False
    return not isinstance(rows, Array) or rows.is_fully_addressable


def readable(rows: Any) -> Any:
    """Returns the rows where they are quickest to read, or None if they are not concrete."""
    return rows if is_read_on_device(rows) else tracing.concrete(rows)


def concrete_on_cpu(value: object) -> np.ndarray | None:
    """Returns `tracing.concrete(value)` on a CPU, where it costs no copy. Beside an accelerator it returns None."""
    return None if is_wide() else tracing.concrete(value)


def code_range(codes: ArrayLike) -> tuple[int, np.ndarray] | None:
    """Returns the least of `codes[rows, columns]` and each column's largest, or None if they are not concrete."""
    if isinstance(codes, Array) and is_read_on_device(codes):
        with jax.ensure_compile_time_eval():
            return jax.device_get((codes.min(initial=0), codes.max(0, initial=0)))
    if (host := tracing.concrete(codes)) is None:
        return None
    # NumPy reduces long rows many times faster than short ones, so every 64 rows are first folded into one.
    folded_rows = len(host) // 64 * 64
    maxima = host[:folded_rows].reshape(-1, 64 * host.shape[1]).max(0, initial=0).reshape(64, -1)
    return host.min(initial=0), np.concatenate([maxima, host[folded_rows:]]).max(0)


def is_complete_on_accelerator(codes: ArrayLike) -> bool:
    """Whether an accelerator is in use and the codes are known to have no gap, so that they need not leave it."""
    extremes = code_range(codes) if is_wide() else None
    return extremes is not None and extremes[0] >= 0
