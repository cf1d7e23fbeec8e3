"""Compiles long programs of small steps with little effort, and limits how many compiled kernels are kept.

XLA's usual effort costs such a program far more time than it saves. And each compiled kernel holds up to a few hundred
memory maps, of the 65,530 that Linux allows a process, so JAX's own unbounded caches would end in a crash.
A kernel has fewer maps if its code is generated in four parts, and not in the usual 32.
"""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial, wraps
from typing import Any, TypeVar

import jax
import numpy as np

from jaxbn.core.numerics import tracing

Result = TypeVar("Result")

CPU_OPTIONS: dict[str, Any] = {"xla_llvm_disable_expensive_passes": True, "xla_cpu_parallel_codegen_split_count": 4}
if jax.__version_info__ < (0, 11):  # Later versions have only the newer emitters, which take twice as long.
    CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False

SMALL_JOB = 2**16
"""The largest small job, in a table's cells times its classes. Its fit spends far longer compiling than running."""

MOST_KERNELS = 256
"""The number of compiled kernels that are kept. Fitting and saving a table of a new shape takes about 14 of them."""

_job_size = ContextVar("job_size", default=sys.maxsize)


def light_jit(
    function: Callable[..., Result], static_argnames: str | Sequence[str] = (), always_long: bool = False
) -> Callable[..., Result]:
    """Returns `jax.jit(function)`, compiled with less effort where it is a whole program for a CPU.

    For the default model's kernels, LLVM's first level of optimisation is as fast as its usual one. Within a small job
    there is none, which compiles three times faster and runs about as much slower. A kernel that is `always_long` keeps
    the first level.
    """

    def level_now() -> int:
        return 0 if job_size() <= SMALL_JOB and not always_long else 1

    return kept_jit(function, static_argnames, level_now)


def kept_jit(
    function: Callable[..., Result],
    static_argnames: str | Sequence[str] = (),
    level_now: Callable[[], int | None] = lambda: None,
) -> Callable[..., Result]:
    """Returns `jax.jit(function)`, whose kernels count toward `MOST_KERNELS`.

    `level_now()` gives the level of optimisation for each call, or None for XLA's usual effort.
    """
    nested = jax.jit(function, static_argnames=static_argnames)
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        # JAX refuses options for a part of a larger program.
        if tracing.is_tracing():
            return nested(*arguments, **keywords)
        bound = signature.bind(*arguments, **keywords)
        given = dict(bound.arguments)
        static = tuple((name, given.pop(name)) for name in names if name in given)
        leaves, tree = jax.tree.flatten(given)
        if any(map(tracing.is_traced, leaves)):
            return nested(*arguments, **keywords)
        shapes = tuple((np.shape(leaf), getattr(leaf, "dtype", None)) for leaf in leaves)
        return _kernel(function, static, level_now(), (tree, shapes))(*bound.args, **bound.kwargs)

    return call


@lru_cache(maxsize=MOST_KERNELS)
def _kernel(
    function: Callable[..., Any], static: tuple[Any, ...], level: int | None, shapes: Hashable
) -> Callable[..., Any]:
    """A new function for arguments of these `shapes` alone. JAX frees its kernel once nothing refers to it."""
    own = wraps(function)(partial(function))
    return jax.jit(
        own,
        static_argnames=[name for name, _ in static],
        compiler_options=None if level is None else light_options(level),
    )


def forget_kernels() -> None:
    """Frees the kernels that are kept."""
    _kernel.cache_clear()


def light_options(level: int = 1) -> dict[str, Any] | None:
    """Returns the compiler's options for a whole program that holds kernels of `light_jit`, and runs long."""
    return CPU_OPTIONS | {"xla_backend_optimization_level": level} if jax.default_backend() == "cpu" else None


@contextmanager
def effort_for(size: int) -> Iterator[None]:
    """Tells `light_jit` the size of the job at hand. Only the size may set the effort, which changes rounding."""
    token = _job_size.set(size)
    try:
        yield
    finally:
        _job_size.reset(token)


def job_size() -> int:
    """The size that `effort_for` was told."""
    return _job_size.get()
