"""The paper's own optimiser: simulated annealing on the hard objective."""

from collections.abc import Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxbn.errors import JaxbnError, check_count
from jaxbn.model.layout import layout
from jaxbn.model.network import Network
from jaxbn.tuning.objectives import Objective
from jaxbn.tuning.problem import Problem, Tuned


def anneal(
    key: Array,
    network: Network,
    target: str,
    data: ArrayLike,
    objective: str | Objective = "weighted_error",
    *,
    steps: int = 10_000,
    chains: int = 8,
    temperature: tuple[float, float] = (2.0, 0.05),
    jump: float = 0.5,
    weights: ArrayLike | None = None,
    frozen: Collection[str] = (),
) -> Tuned:
    """Tune without gradients, in chains that run side by side. The result is the best network that any visits.

    A step shifts the log probabilities of one table row by normal draws of size `jump`. The temperature, in
    units of the objective summed over the rows, falls geometrically. `losses` is the best value so far at each
    step, and `converged` says that it did not fall in the last tenth of them.
    """
    if not (np.array([*temperature, jump]) > 0).all():
        raise JaxbnError(f"The temperatures and the jump must be above 0, not {temperature!r} and {jump!r}.")
    problem = Problem.build(network, target, data, objective, weights, frozen, 0.0)
    structure = network.structure
    # With every value observed, only the tables of the target and its children change a prediction.
    useful = [problem.batch.route is not None or target in structure.family(name) for name in structure.variables]
    cells = np.array(useful)[layout(structure).table_of_cell] & problem.free.movable
    if not cells.any():
        raise JaxbnError(f"Every table that bears on {target!r} is frozen, so there is nothing to tune.")
    rows = np.unique(problem.free.rows.of_cell[cells])
    keys = jax.random.split(key, check_count(chains, "chains"))
    schedule = jnp.geomspace(*temperature, check_count(steps, "steps")) / problem.batch.weights.sum()
    shifts, losses = _chains(keys, problem, rows, schedule, jump)
    best = losses.min(0)
    return Tuned(problem.free.network(shifts[losses[:, -1].argmin()]), best, best[-1] == best[-1 - steps // 10])


@jax.jit
@partial(jax.vmap, in_axes=(0, None, None, None, None))
def _chains(key: Array, problem: Problem, rows: Array, schedule: Array, jump: Array) -> tuple[Array, Array]:
    def step(state: Any, draw: tuple[Array, Array]) -> tuple[Any, Array]:
        (shifts, value), (best, least) = state
        which, how, whether = jax.random.split(draw[0], 3)
        moved = problem.free.rows.of_cell == jax.random.choice(which, rows)
        proposal = shifts + jnp.where(moved, jump * jax.random.normal(how, shifts.shape, shifts.dtype), 0)
        found = problem.merit(proposal)
        accept = found - value <= draw[1] * jax.random.exponential(whether)
        record = found < least
        current = jnp.where(accept, proposal, shifts), jnp.where(accept, found, value)
        kept = jnp.where(record, proposal, best), jnp.where(record, found, least)
        return (current, kept), kept[1]

    start = problem.free.zeros(), problem.merit(problem.free.zeros())
    (_, (best, _)), losses = lax.scan(step, (start, start), (jax.random.split(key, len(schedule)), schedule))
    return best, losses
