"""Compiles the kernels of a small job without optimising them, also when the job is differentiated outside `jit`.

Any other job gets XLA's usual effort, and so does all that is under a user's own `jit`.

JAX refuses compiler options in a function that it is differentiating, and so `light_jit` gives them up there. Yet a
gradient outside `jit` runs two whole programs on concrete arrays: the function with what its derivative needs, and
later that derivative's transpose. Here each is called through `light_jit` at the moment when it runs.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import ad, batching, mlir

from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.chunks import is_wide
from jaxbn.core.numerics.compiling import effort_for, kept_jit, light_jit, light_options

Result = TypeVar("Result")

LITTLE_WORK = 2**26
"""The most values that a small job computes. It runs for about a second unoptimised, and optimising takes several."""

_is_small = ContextVar("is_small", default=False)


def is_little(work: float) -> bool:
    """Whether a job of this much work is small. The unit is the work of drawing or looking up one value of a row."""
    return work <= LITTLE_WORK and jax.default_backend() == "cpu" and not is_wide()


@contextmanager
def job_of(work: float) -> Iterator[None]:
    """Tells `job_jit` the work of the job at hand. Only the work may set the effort, which changes rounding."""
    token = _is_small.set(is_little(work))
    try:
        yield
    finally:
        _is_small.reset(token)


def job_options() -> dict[str, Any] | None:
    """Returns the compiler's options for a whole program within a small job, and None in any other."""
    if not _is_small.get():
        return None
    return (light_options() or {}) | {"xla_backend_optimization_level": 0}


def job_jit(function: Callable[..., Result], static_argnames: str | Sequence[str] = ()) -> Callable[..., Result]:
    """Returns `jax.jit(function)`. Within a small job, it and its first derivatives are not optimised."""
    usual = kept_jit(function, static_argnames)
    signature = inspect.signature(function)
    names = [static_argnames] if isinstance(static_argnames, str) else static_argnames
    static = tuple(map(list(signature.parameters).index, names))
    trace = jax.make_jaxpr(function, static_argnums=static, return_shape=True)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        if not _is_small.get() or tracing.is_tracing():
            return usual(*arguments, **keywords)
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        # Tracing lists all that the function reads, also what a user's function closes over.
        traced, result = trace(*given.args)
        inputs = [*traced.consts, *jax.tree.leaves([value for k, value in enumerate(given.args) if k not in static])]
        run = _differentiable_run if tracing.any_traced(inputs) else _light_run
        outputs = run(traced.jaxpr, inputs)
        return jax.tree.unflatten(jax.tree.structure(result), outputs)

    return call


def _unoptimised(function: Callable[..., Result], static_argnames: Sequence[str] = ()) -> Callable[..., Result]:
    return effort_for(0)(light_jit(function, static_argnames))


def _run(program: Jaxpr, inputs: list[Any]) -> list[Array]:
    constants = len(program.constvars)
    return jax.core.eval_jaxpr(program, inputs[:constants], *inputs[constants:])


_light_run = _unoptimised(_run, static_argnames=["program"])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable_run(program: Jaxpr, inputs: list[Any]) -> list[Array]:
    return _light_run(program, inputs)


@partial(_differentiable_run.defjvp, symbolic_zeros=True)
def _run_with_change(program: Jaxpr, primals: Any, tangents: Any) -> tuple[list[Array], list[Any]]:
    [inputs], [all_changes] = primals, tangents
    changes = {k: change for k, change in enumerate(all_changes) if not isinstance(change, SymbolicZero)}
    outputs, linear = _linearised(program, tuple(changes), inputs)
    if tracing.any_traced(linear):  # This is a higher derivative or a batch, which JAX must see into.
        moved = _applied(linear, list(changes.values()))
    else:
        derivative = _Derivative(linear, [inputs[k] for k in changes], _floats(outputs))
        moved = _derivative_p.bind(*changes.values(), derivative=derivative)
    in_order = iter(moved)
    return outputs, [next(in_order) if _is_float(x) else zero_from_primal(x, symbolic_zeros=True) for x in outputs]


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(jax.typeof(array).dtype, jnp.inexact)  # A constant output is a Python number.


def _floats(arrays: list[Array]) -> list[Array]:
    return list(filter(_is_float, arrays))


@partial(_unoptimised, static_argnames=["program", "varied"])
def _linearised(program: Jaxpr, varied: tuple[int, ...], inputs: list[Any]) -> tuple[list[Array], Any]:
    """Returns the outputs, and the linear function from changes in the `varied` inputs to those in the floats."""

    def run(values: list[Any]) -> tuple[list[Array], list[Array]]:
        new = dict(zip(varied, values, strict=True))
        outputs = _run(program, [new.get(k, old) for k, old in enumerate(inputs)])
        return _floats(outputs), outputs

    _, linear, outputs = jax.linearize(run, [inputs[k] for k in varied], has_aux=True)
    return outputs, linear


@_unoptimised
def _applied(linear: Any, changes: list[Array]) -> list[Array]:
    return linear(changes)


@_unoptimised
def _transposed(linear: Any, inputs: list[Array], weights: dict[int, Array]) -> list[Array]:
    """Applies the transpose of `linear` to the weights of some outputs.

    An output that has no weight is left out, since even a weight of 0 would let its NaN into the gradient.
    """

    def weighted_changes(changes: list[Array]) -> dict[int, Array]:
        return {k: change for k, change in enumerate(linear(changes)) if k in weights}

    return jax.linear_transpose(weighted_changes, inputs)(weights)[0]


@dataclass(frozen=True, eq=False)
class _Derivative:
    """A program's derivative at one point. As a primitive of JAX, it is transposed only once the weights are known."""

    linear: Any
    inputs: list[Array]
    outputs: list[Array]

    def __call__(self, *changes: Array) -> list[Array]:
        return _applied(self.linear, list(changes))


def _transpose(weights: list[Any], *_: Any, derivative: _Derivative) -> list[Array]:
    used = {k: weight for k, weight in enumerate(weights) if not isinstance(weight, ad.Zero)}
    return _transposed(derivative.linear, derivative.inputs, used)


def _batched(changes: list[Array], axes: list[int | None], derivative: _Derivative) -> tuple[list[Array], list[int]]:
    return jax.vmap(derivative, tuple(axes))(*changes), [0] * len(derivative.outputs)


def _evaluated(*changes: Array, derivative: _Derivative) -> list[Array]:
    return derivative(*changes)


_derivative_p = Primitive("light_derivative")
_derivative_p.multiple_results = True
_derivative_p.def_impl(_evaluated)
_derivative_p.def_abstract_eval(lambda *_, derivative: list(map(jax.typeof, derivative.outputs)))
ad.deflinear2(_derivative_p, _transpose)
batching.primitive_batchers[_derivative_p] = _batched
mlir.register_lowering(_derivative_p, mlir.lower_fun(_evaluated, multiple_results=True))
