"""Compiles long programs of small steps, for which XLA's usual effort costs far more time than it saves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")

CPU_OPTIONS: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):  # Later versions have only the newer emitters, which take twice as long.
    CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False

SMALL_JOB = 2**16
"""A fit to a table with at most so many cells times classes spends far longer compiling than running."""

_is_small = ContextVar("is_small", default=False)


def light_jit(
    function: Callable[..., Result], static_argnames: str | Sequence[str] = (), always_long: bool = False
) -> Callable[..., Result]:
    """Returns `jax.jit(function)`, compiled with less effort where it is a whole program for a CPU.

    LLVM's first level of optimisation gives kernels as fast as its usual one. Within a small job there is none, which
    compiles three times faster and runs about as much slower. A kernel that is `always_long` keeps the first level.
    """
    usual = jax.jit(function, static_argnames=static_argnames)
    options = [CPU_OPTIONS | {"xla_backend_optimization_level": level} for level in (0, 1)]
    plain, optimised = (jax.jit(function, static_argnames=static_argnames, compiler_options=each) for each in options)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        # JAX refuses options for a part of a larger program. While one is traced, even a new array is a tracer.
        if jax.default_backend() != "cpu" or isinstance(jax.device_put(0), jax.core.Tracer):
            return usual(*arguments, **keywords)
        return (plain if _is_small.get() and not always_long else optimised)(*arguments, **keywords)

    return call


def light_options() -> dict[str, Any] | None:
    """Returns the compiler's options for a whole program that holds kernels of `light_jit`, and runs long."""
    return CPU_OPTIONS | {"xla_backend_optimization_level": 1} if jax.default_backend() == "cpu" else None


@contextmanager
def effort_for(size: int) -> Iterator[None]:
    """Tells `light_jit` the size of the job at hand. The level changes rounding, so it depends on nothing else."""
    token = _is_small.set(size <= SMALL_JOB)
    try:
        yield
    finally:
        _is_small.reset(token)
