"""The descent of `tune`: strides of gradient steps, until the loss is level.

A stride and the rule for stopping are pure functions. A Python loop drives them if it can, since that can report
progress, give notices and be interrupted. Under `jit`, `vmap` and `grad`, a `while_loop` drives the same functions.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxbn.core.numerics import hardware, tracing
from jaxbn.core.numerics.chunks import Progress
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.errors import notify
from jaxbn.methods.tuning.problem import Problem, Tuned, finite_at_start
from jaxbn.methods.tuning.steps import Iterate, gradient_step

STRIDE = 10
"""`tune` makes this many steps between checks of the loss. Fewer would stop sooner, but wait for the host more."""
PATIENCE = 3
"""The loss must stay level for this many strides, so that one flat stride is not taken for convergence."""


class Record(NamedTuple):
    """What the checks of the loss, one after each stride, have shown so far."""

    best_shifts: Float[Array, "cells"]
    best_merit: Float[Array, ""]
    recent_merits: Float[Array, "patience+1"]
    """The last few values of `Problem.merit`, with the latest last. Those not yet computed are infinite."""
    finite: Bool[Array, ""]
    converged: Bool[Array, ""]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Descent:
    """A problem, and the settings of `tune` that say how to descend."""

    problem: Problem
    optimizer: Any = field(metadata={"static": True})
    scale: Float[Array, "cells"]
    """The shifts are this times the position that the optimiser moves."""
    steps: int = field(metadata={"static": True})
    key: Any
    batch_size: int | None = field(metadata={"static": True})
    tolerance: Any
    stops_early: bool = field(metadata={"static": True})

    def on_host(self, progress: Progress | None) -> Tuned | None:
        """Descends in a Python loop, or returns None if anything that the descent depends on is traced."""
        if tracing.any_traced(self.problem, self.key, self.scale):
            return None
        iterate, record = self._begin()
        if tracing.any_traced(record):  # The objective closes over a traced value.
            return None
        start_merit = finite_at_start(float(record.best_merit))
        losses = []
        for done in range(0, self.steps, STRIDE):
            iterate, record, stride_losses = self._stride(done, iterate, record)
            if tracing.any_traced(record):  # The optimiser closes over a traced value.
                return None
            losses.append(np.asarray(stride_losses)[: self.steps - done])
            if progress:
                progress(len(losses[-1]))
            if not record.finite or (self.stops_early and record.converged):
                break
        if not record.finite:
            notify(
                f"The loss stopped being finite by step {sum(map(len, losses))}, so the best network before that is "
                "kept; lower the learning rate, or check the objective."
            )
        elif self.stops_early and not record.converged:
            notify(
                f"Tuning had not converged after {self.steps:,} steps, so the best network so far is kept; allow more "
                "steps, or add a penalty, without which separable classes have no best network."
            )
        result = self.problem.result(record.best_shifts, jnp.asarray(np.concatenate(losses)), bool(record.converged))
        # The start is kept as it is if nothing was better, since shifts of 0 may round its tables.
        if float(record.best_merit) >= start_merit:
            (_, *other_children), _ = result.tree_flatten()
            return result.tree_unflatten(None, (self.problem.free.start, *other_children))
        return result

    def on_device(self) -> tuple[Float[Array, "cells"], Float[Array, "steps"], Bool[Array, ""]]:
        """Returns the best shifts, the losses, and whether the loss became level. None of them has a derivative.

        The last loss is repeated for the steps that were not made.
        """
        return _on_device(lax.stop_gradient(self))

    def _in_one_loop(self) -> tuple[Array, Array, Array]:
        def goes_on(carry: Any) -> Bool[Array, ""]:
            done, _, record, _ = carry
            return (done < self.steps) & record.finite & ~(self.stops_early & record.converged)

        def stride(carry: Any) -> Any:
            done, iterate, record, losses = carry
            iterate, record, stride_losses = self._stride(done, iterate, record)
            return done + STRIDE, iterate, record, losses.at[done + jnp.arange(STRIDE)].set(stride_losses, mode="drop")

        iterate, record = self._begin()
        losses = jnp.full(self.steps, record.best_merit)
        done, _, record, losses = lax.while_loop(goes_on, stride, (0, iterate, record, losses))
        step_numbers = jnp.arange(self.steps)
        last_step = jnp.maximum(done - 1, 0)
        losses = losses[jnp.minimum(step_numbers, last_step)]
        return record.best_shifts, losses, record.converged

    def _begin(self) -> tuple[Iterate, Record]:
        iterate = Iterate.first(self.problem, self.optimizer)
        return iterate, _first_record(iterate.position, _merit(self.problem, iterate.position))

    def _stride(self, done: Any, iterate: Iterate, record: Record) -> tuple[Iterate, Record, Float[Array, "stride"]]:
        iterate, shifts, losses = _run_stride(
            self.problem, self.optimizer, self.steps, self.key, self.batch_size, self.scale, done, iterate
        )
        return iterate, _updated(record, shifts, _merit(self.problem, shifts), losses, self.tolerance), losses


@job_jit
def _on_device(descent: Descent) -> Any:
    """Runs the descent as one compiled loop.

    Under `vmap`, a CPU takes the descents in turn. Side by side, each would pay for the others' branches and steps.
    """
    # Tracing lists all that the descent reads, also what a user's function closes over.
    traced = jax.make_jaxpr(descent._in_one_loop)()
    run = partial(jax.core.eval_jaxpr, traced.jaxpr)
    return hardware.in_turn_on_cpu(run)(lax.stop_gradient(traced.consts))


_merit = job_jit(Problem.merit)


@partial(job_jit, static_argnames=("optimizer", "batch_size"))
def _run_stride(
    problem: Problem,
    optimizer: Any,
    steps: Int[Array, ""],
    key: Any,
    batch_size: int | None,
    scale: Float[Array, "cells"],
    done: Int[Array, ""],
    iterate: Iterate,
) -> tuple[Iterate, Float[Array, "cells"], Float[Array, "stride"]]:
    """Returns the next iterate, its shifts, and the loss before each step. A short stride's losses end in zeros."""

    def step(number: Int[Array, ""], carry: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
        iterate, losses = carry
        iterate, loss = gradient_step(problem, optimizer, steps, key, batch_size, scale, iterate, number)
        return iterate, losses.at[number - done].set(loss.astype(losses.dtype))

    losses = jnp.zeros(STRIDE, iterate.position.dtype)
    iterate, losses = lax.fori_loop(done, jnp.minimum(done + STRIDE, steps), step, (iterate, losses))
    return iterate, scale * iterate.position, losses


@job_jit
def _first_record(shifts: Float[Array, "cells"], merit: Float[Array, ""]) -> Record:
    recent_merits = jnp.full(PATIENCE + 1, jnp.inf, shifts.dtype).at[-1].set(merit.astype(shifts.dtype))
    return Record(shifts, recent_merits[-1], recent_merits, finite=jnp.isfinite(merit), converged=jnp.array(False))


@job_jit
def _updated(record: Record, shifts: Array, merit: Array, losses: Array, tolerance: Array) -> Record:
    """Adds a check of the loss to the record."""
    merit = merit.astype(shifts.dtype)
    finite = jnp.isfinite(merit) & jnp.isfinite(losses).all() & jnp.isfinite(shifts).all()
    is_best = finite & (merit < record.best_merit)
    recent_merits = jnp.append(record.recent_merits[1:], merit)
    return Record(
        best_shifts=jnp.where(is_best, shifts, record.best_shifts),
        best_merit=jnp.where(is_best, merit, record.best_merit),
        recent_merits=recent_merits,
        finite=finite,
        converged=finite & (jnp.ptp(recent_merits) <= tolerance * STRIDE * PATIENCE),
    )
