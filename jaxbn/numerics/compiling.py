"""Compiles long programs of small steps, for which XLA's usual effort costs far more time than it saves."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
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

_runs_once = ContextVar("runs_once", default=False)
_level = ContextVar("level", default=1)
"""LLVM's level of optimisation. At 1, kernels run as fast as at its usual level."""


def light_jit(function: Callable[..., Result], static_argnames: str | Sequence[str] = ()) -> Callable[..., Result]:
    """Returns `jax.jit(function)`, compiled with less effort where it is a whole program for a CPU."""
    usual = jax.jit(function, static_argnames=static_argnames)
    options = [CPU_OPTIONS | {"xla_backend_optimization_level": level} for level in (0, 1)]
    by_level = [jax.jit(function, static_argnames=static_argnames, compiler_options=chosen) for chosen in options]

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        # JAX refuses options for a part of a larger program. While one is traced, even a new array is a tracer.
        is_part = isinstance(jax.device_put(0), jax.core.Tracer)
        is_light = jax.default_backend() == "cpu" and not is_part
        return (by_level[_level.get()] if is_light else usual)(*arguments, **keywords)

    return call


def runs_once() -> AbstractContextManager[None]:
    """Within this, kernels are taken to be needed for only one job, as they are by a command that fits one model."""
    return _set(_runs_once, True)


def effort_for(size: int) -> AbstractContextManager[None]:
    """Within this, a small job that `runs_once` is not optimised, which saves two thirds of its time to compile."""
    return _set(_level, 0) if size <= SMALL_JOB and _runs_once.get() else nullcontext()


@contextmanager
def _set(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
