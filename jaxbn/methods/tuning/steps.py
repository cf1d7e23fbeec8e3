"""The one gradient step that every way of tuning by gradient makes, and a run of a fixed number of them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from jaxbn.methods.tuning.problem import Problem

LBFGS = optax.lbfgs()
"""The default for a smooth objective on all rows. It is one object, so that compiled steps are found again."""


class Iterate(NamedTuple):
    """Where an optimiser is, and what it remembers."""

    position: Float[Array, "cells"]
    optimizer_state: Any

    @classmethod
    def first(cls, problem: Problem, optimizer: Any) -> "Iterate":
        zeros = problem.free.zeros()
        return cls(zeros, optimizer.init(zeros))


def gradient_step(
    problem: Problem,
    optimizer: Any,
    steps: Any,
    key: Any,
    batch_size: int | None,
    scale: Any,
    iterate: Iterate,
    number: Int[Array, ""],
) -> tuple[Iterate, Float[Array, ""]]:
    """Makes step `number` of `steps`, and returns the loss before it too. The shifts are `scale` times the position."""
    position, optimizer_state = iterate
    progress = (number / jnp.maximum(steps - 1, 1)).astype(position.dtype)
    rows = None
    if batch_size is not None:
        rows = jax.random.randint(jax.random.fold_in(key, number), (batch_size,), 0, len(problem.batch.data))

    def loss_at(position: Float[Array, "cells"]) -> Float[Array, ""]:
        return problem.loss(scale * position, progress, rows)

    if optimizer is LBFGS:  # Its last line search ended at this position, and kept the loss and the gradient.
        loss, grad = optax.value_and_grad_from_state(loss_at)(position, state=optimizer_state)
    else:
        loss, grad = jax.value_and_grad(loss_at)(position)
    update = optax.with_extra_args_support(optimizer).update
    change, optimizer_state = update(grad, optimizer_state, position, value=loss, grad=grad, value_fn=loss_at)
    return Iterate(position + change, optimizer_state), loss


def run_steps(
    problem: Problem, optimizer: Any, steps: int, key: Any, batch_size: int | None
) -> tuple[Float[Array, "cells"], Float[Array, "steps"]]:
    """Makes `steps` gradient steps from shifts of zero. It returns the last shifts, and the loss before each step."""
    step = partial(gradient_step, problem, optimizer, steps, key, batch_size, 1.0)
    # With the checkpoint, a gradient through the whole run stores only each step's iterate.
    last, losses = jax.lax.scan(jax.checkpoint(step), Iterate.first(problem, optimizer), jnp.arange(steps))
    return last.position, losses
