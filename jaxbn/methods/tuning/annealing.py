"""Tuning by simulated annealing on the hard objective, which is the optimiser that Wijayatunga uses."""

from collections.abc import Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.derivatives import refusing_derivatives
from jaxbn.errors import JaxbnError, check_count
from jaxbn.methods.tuning.objectives import Objective
from jaxbn.methods.tuning.problem import Problem, Tuned


def anneal(
    key: PRNGKeyArray,
    network: Network,
    target: str,
    data: Int[ArrayLike, "rows variables"],
    objective: str | Objective = "weighted_error",
    *,
    steps: int = 10_000,
    chains: int = 8,
    temperature: tuple[float, float] = (2.0, 0.05),
    jump: float = 0.5,
    weights: Float[ArrayLike, "rows"] | None = None,
    frozen: Collection[str] = (),
) -> Tuned:
    r"""Tunes a network's tables without gradients, by simulated annealing in chains that run side by side.

    A step proposes to shift the log probabilities of one table row by normal draws. It is accepted with probability

    $$\min(1, e^{-\Delta / T})$$

    where $\Delta$ is the rise in the objective, summed over the rows, and $T$ is the temperature.

    Args:
        key: A JAX random key.
        network: The network to start from, usually a counted one.
        target: The name of the class variable.
        data: The encoded training rows, with -1 for a missing value.
        objective: What to minimise, as for `tune`. If it has a `hard` form, that is used.
        steps: The number of proposals in each chain.
        chains: The number of chains.
        temperature: $T$ at the first step and at the last. It falls geometrically between them.
        jump: The standard deviation of a proposal's normal draws.
        weights: How many cases each row stands for.
        frozen: The variables whose tables must not change.

    Returns:
        A named tuple. `network` is the best that any chain visited, `losses` is the best value so far at each step,
        and `converged` says that it did not fall in the last tenth of the steps.

    Raises:
        JaxbnError: If a temperature or the jump is not above 0, every table that bears on the target is frozen,
            or the result is differentiated.

    Examples:
        >>> import jax
        >>> import jaxbn
        >>> network = jaxbn.example_network("fig1")
        >>> data = jaxbn.sample(jax.random.key(0), network, 500)
        >>> result = jaxbn.anneal(jax.random.key(1), network, "Payment", data, steps=100)
        >>> bool(result.losses[-1] <= result.losses[0] < 0.4)  # the error rate on the training rows
        True

    References:
        Wijayatunga, *Bayesian networks for classification*, eqs. 8-9.
    """
    if not (np.array([*temperature, jump]) > 0).all():
        raise JaxbnError(f"The temperatures and the jump must be above 0, not {temperature!r} and {jump!r}.")
    problem = Problem.build(network, target, data, objective, weights, frozen, penalty=0.0)
    structure = network.structure
    # With every value observed, only the tables of the target and its children change a prediction.
    matters = [problem.batch.route is not None or target in structure.family(name) for name in structure.variables]
    tunable = np.array(matters)[layout(structure).table_of_cell] & problem.free.movable
    if not tunable.any():
        raise JaxbnError(f"Every table that bears on {target!r} is frozen, so there is nothing to tune.")
    table_rows = np.unique(problem.free.rows.of_cell[tunable])
    keys = jax.random.split(key, check_count(chains, "chains"))
    # The objective is a mean over the rows, so the temperatures are divided by the rows' total weight.
    schedule = jnp.geomspace(*temperature, check_count(steps, "steps")) / problem.batch.weights.sum()
    shifts, losses = _run_chains(keys, problem, table_rows, schedule, jump)
    best_chain = losses[:, -1].argmin()
    lowest = losses.min(0)
    best, lowest = refusing_derivatives(
        "anneal makes random jumps, so it has no gradient; use tune_fixed, or tune with a smooth objective.",
        (problem.free.network(shifts[best_chain]), lowest),
    )
    return Tuned(best, lowest, converged=lowest[-1] == lowest[-1 - steps // 10])


@kept_jit
@partial(jax.vmap, in_axes=(0, None, None, None, None))
def _run_chains(
    key: PRNGKeyArray, problem: Problem, table_rows: Int[Array, "tunable"], schedule: Float[Array, "steps"], jump: float
) -> tuple[Float[Array, "cells"], Float[Array, "steps"]]:
    """Returns a chain's best shifts, and its best value so far at each step. It is mapped over the chains' keys."""

    def step(carry: Any, inputs: Any) -> tuple[Any, Float[Array, ""]]:
        (shifts, merit), (best_shifts, best_merit) = carry
        step_key, temperature = inputs
        row_key, jump_key, accept_key = jax.random.split(step_key, 3)
        in_row = problem.free.rows.of_cell == jax.random.choice(row_key, table_rows)
        proposal = shifts + jnp.where(in_row, jump * jax.random.normal(jump_key, shifts.shape, shifts.dtype), 0)
        new_merit = problem.merit(proposal)
        # This is the Metropolis rule, since an exponential draw exceeds x with probability exp(-x).
        accept = new_merit - merit <= temperature * jax.random.exponential(accept_key)
        improved = new_merit < best_merit
        current = jnp.where(accept, proposal, shifts), jnp.where(accept, new_merit, merit)
        best_shifts = jnp.where(improved, proposal, best_shifts)
        best_merit = jnp.where(improved, new_merit, best_merit)
        return (current, (best_shifts, best_merit)), best_merit

    start = problem.free.zeros(), problem.merit(problem.free.zeros())
    (_, (best_shifts, _)), losses = jax.lax.scan(step, (start, start), (jax.random.split(key, len(schedule)), schedule))
    return best_shifts, losses
