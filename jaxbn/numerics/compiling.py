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


@contextmanager
def unoptimised(wanted: bool = True) -> Iterator[None]:
    """Within this, `light_jit` compiles three times faster, and its kernels run three times slower.

    That pays for a small job which a process does only once.
    """
    token = _level.set(0 if wanted else 1)
    try:
        yield
    finally:
        _level.reset(token)
