"""Compiles long programs of small steps, for which XLA's usual effort costs far more time than it saves."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")

CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
"""Under these, LLVM still vectorises loops."""
if jax.__version_info__ < (0, 11):  # Later versions have only the newer emitters, which take twice as long.
    CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False


def light_jit(function: Callable[..., Result], static_argnames: str | Sequence[str] = ()) -> Callable[..., Result]:
    """Returns `jax.jit(function)`, compiled with `CPU_OPTIONS` where it is a whole program for a CPU."""
    usual = jax.jit(function, static_argnames=static_argnames)
    light = jax.jit(function, static_argnames=static_argnames, compiler_options=CPU_OPTIONS)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        # JAX refuses options for a part of a larger program. While one is traced, even a new array is a tracer.
        is_part = isinstance(jax.device_put(0), jax.core.Tracer)
        return (usual if is_part or jax.default_backend() != "cpu" else light)(*arguments, **keywords)

    return call
