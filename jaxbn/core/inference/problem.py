"""Checks a query's arguments and plans its circuit on the host, and then runs it over chunks of rows and networks."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jaxtyping import ArrayLike, Bool, Float, Int

from jaxbn.core.inference.blanket import Columns
from jaxbn.core.inference.dense import is_worth_unrolling
from jaxbn.core.inference.plan import Plan, cells_of, query_plan
from jaxbn.core.inference.polynomial import Polynomial, Wanted, polynomial
from jaxbn.core.inference.routing import FAR_SMALLER, FULL_PLAN_CELLS, WORTH_COMPILING, declared, require
from jaxbn.core.inference.soft import Likelihoods, SoftEvidence, likelihoods_of
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.network import Network, single, single_or_batch
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import safe, tracing
from jaxbn.core.numerics.chunks import join, map_chunks, split
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.scaled import Scaled
from jaxbn.errors import TooLargeError, listing, notify

MAX_QUERY_CELLS = 2**24
"""The most cells in all steps of a query, and in its joint table. A circuit of this size takes about 1 GB."""
MAX_RESULT = 2**29
"""The most numbers in a query's result, which is 2 GB in float32."""

Read = Callable[[Polynomial, Scaled], Array]
"""Given a circuit and its slots, it returns some values for each lane, as `[values, lanes]`."""


class QueryProblem(NamedTuple):
    """All that a query's kernel takes."""

    circuit: Polynomial
    probs: Float[Array, "... cells"]
    data: Int[Any, "rows variables"]
    soft: Likelihoods | None

    def check_result(self, values: int) -> None:
        """Refuses a result that is too large. `values` is its number of values for each row and network."""
        _check_numbers(values * len(self.data) * math.prod(self.probs.shape[:-1]))

    def check_ends(self, values: int) -> None:
        """Refuses intervals that are too large. They hold two ends for every row, and one row in every network."""
        _check_numbers(2 * values * (len(self.data) + len(self.probs)))

    def for_each_network(self, work: Callable[[Float[Array, "cells"]], Any], rows: int) -> Any:
        """Applies `work` to each network, and gives the results the batch axes. `work` takes `rows` rows at once."""
        batch = self.probs.shape[:-1]
        if not batch:
            return work(self.probs)
        probs = self.probs.reshape(-1, self.probs.shape[-1])
        together = max(1, self.circuit.lanes(len(probs) * rows) // rows)
        results = map_chunks(jax.vmap(work), probs, together)
        return jax.tree.map(lambda result: result.reshape(*batch, *result.shape[1:]), results)


def _check_numbers(numbers: int) -> None:
    if numbers > MAX_RESULT:
        raise TooLargeError(
            f"The result would hold {numbers:,} numbers in memory, and the limit is {MAX_RESULT:,}; "
            "ask about fewer variables, rows or networks at a time."
        )


def pose(
    network: Network,
    data: Int[ArrayLike, "rows variables"],
    soft: SoftEvidence | None,
    missing: Collection[str] | None,
    wanted: Wanted,
    kept: tuple[str, ...] = (),
    target: str | None = None,
) -> QueryProblem:
    """Checks the arguments, and gives the circuit for what is `wanted`. A joint is over the variables `kept`.

    A classifier's `target` is kept too, but its column is ignored.
    """
    structure = network.structure
    probs = single_or_batch(network)
    if probs.dtype not in (np.float32, np.float64):
        probs = probs.astype(float)
    rows = checked(structure, data)
    likelihoods = likelihoods_of(structure, soft, len(rows), probs.dtype)
    for name in kept:
        structure.index(name)  # This raises an error if the variable is unknown.
    if cells_of(structure, kept) > MAX_QUERY_CELLS:
        raise TooLargeError(
            f"The joint table of {listing(kept)} needs {cells_of(structure, kept):,} cells of memory, and the limit is "
            f"{MAX_QUERY_CELLS:,}; ask about fewer variables, or use marginals, most_probable or sample."
        )
    needed = {*kept, *(soft or ())} if wanted == "joint" else set(structure.variables)
    networks = math.prod(probs.shape[:-1])
    plan, observed = _plan_for(structure, rows, networks, missing, kept, needed, target)
    remedy = "observe some of these in every row, or ask `query` about a few variables"
    if tracing.is_traced(rows):
        remedy = "name the only variables that the traced rows may lack in missing=[...]"
    plan.check_size("This query", remedy, MAX_QUERY_CELLS)
    dense = wanted != "cases" and is_worth_unrolling(plan, rows, networks)
    return QueryProblem(polynomial(structure, plan, observed, wanted, kept, target, dense), probs, rows, likelihoods)


def _plan_for(
    structure: Structure,
    data: Int[Any, "rows variables"],
    networks: int,
    missing: Collection[str] | None,
    kept: tuple[str, ...],
    needed: set[str],
    target: str | None,
) -> tuple[Plan, frozenset[str]]:
    """Returns the plan, and the variables that it takes to be observed in every row.

    The full plan serves all rows. A large or long job gets a plan for just the gaps at hand, if that is far smaller.
    Such a plan also leaves out the variables with nothing observed or `needed` below them, whose tables sum to 1.
    """
    everything = frozenset(structure.variables)
    features = everything.difference([target])
    may_lack = declared(structure, missing)
    is_traced = tracing.is_traced(data)
    if is_traced and missing is not None:
        require(structure, data, features - may_lack)
        observed = features - may_lack
        return query_plan(structure, kept, observed, everything), observed
    full = query_plan(structure, kept, frozenset(), everything)
    is_large = full.cells > FULL_PLAN_CELLS
    is_long = len(data) * networks * full.cells > WORTH_COMPILING
    if is_traced or not (is_large or is_long):
        return full, frozenset()
    names = np.array(structure.variables, object)
    with jax.ensure_compile_time_eval():  # Rows on a device stay there, even while a caller is being traced.
        in_any, in_all = jax.device_get(((data < 0).any(0), (data < 0).all(0)))
    observed = features.difference(names[in_any])
    relevant = structure.ancestors(needed | features.difference(names[in_all]))
    pruned = query_plan(structure, kept, observed, relevant)
    is_better = pruned.cells * (1 if is_large else FAR_SMALLER) < full.cells
    return (pruned, observed) if is_better else (full, frozenset())


def map_rows(work: Callable[..., Any], problem: QueryProblem, size: int, *by_row: Array) -> Any:
    """Joins the results of `work(columns, soft, *by_row)` for each chunk of rows."""

    @jax.checkpoint  # A gradient recomputes each chunk's slots, and so need not keep those of all chunks.
    def of_chunk(chunk: tuple[Any, ...]) -> Any:
        rows, values, *others = chunk
        return work(rows.T.astype(jnp.int32), problem.soft and problem.soft._replace(values=values), *others)

    chunks = jax.tree.map(partial(split, size=size), (problem.data, problem.soft and problem.soft.values, *by_row))
    return jax.tree.map(partial(join, rows=len(problem.data)), lax.map(of_chunk, chunks))


@partial(kept_jit, static_argnames="read")
def solve(problem: QueryProblem, read: Read, finish: Partial | None = None) -> Any:
    """Returns what is `read` from the slots, as `[..., rows, values]` with the networks' batch axes.

    If there is a `finish`, it takes each chunk's values as `[rows, values, networks]`, and its results are joined
    instead. So the values of all rows and networks are never held at once.
    """
    circuit = problem.circuit
    probs = problem.probs.reshape(-1, problem.probs.shape[-1])
    together = circuit.lanes(len(probs))
    groups = jax.vmap(circuit.load_tables)(split(probs, together).swapaxes(1, 2))
    size = max(1, circuit.lanes(len(problem.data) * together) // together)

    def of_chunk(columns: Columns, soft: Likelihoods | None) -> Any:
        by_group = lax.map(lambda tables: read(circuit, circuit.run(tables, columns, soft)), groups)
        count, width = by_group.shape[:2]
        by_row = by_group.reshape(count, width, size, together).transpose(2, 1, 0, 3)
        values = by_row.reshape(size, width, count * together)[..., : len(probs)]
        return values if finish is None else finish(values)

    results = map_rows(of_chunk, problem, size)
    if finish is not None:
        return results
    return jnp.moveaxis(results, 2, 0).reshape(*problem.probs.shape[:-1], *results.shape[:2])


def solve_for_classes(
    read: Read, network: Network, target: str, data: ArrayLike, soft: SoftEvidence, missing: Collection[str] | None
) -> Float[Array, "rows classes"]:
    """Returns what is `read` for each class of one network's target, whose column is ignored."""
    single(network)  # This refuses a batch.
    problem = pose(network, data, soft, missing, wanted="joint", kept=(target,), target=target)
    return solve(problem, read)


def read_marginals(circuit: Polynomial, slots: Scaled) -> Float[Array, "states lanes"]:
    """The marginals of all variables, end to end."""
    shares = circuit.shares(slots)
    # A variable's shares sum to 1 up to rounding. Dividing by their sum gives an observed state exactly 1.
    totals = jax.ops.segment_sum(shares, circuit.variable, len(shares))
    return safe.divide(shares, totals[circuit.variable], jnp.nan)


def read_joint(circuit: Polynomial, slots: Scaled) -> Float[Array, "results lanes"]:
    """The probabilities of the kept variables' states, given the evidence."""
    weights = slots.take(circuit.result).relative(0)
    return safe.divide(weights, weights.sum(0, keepdims=True), jnp.nan)


def read_log_proba(circuit: Polynomial, slots: Scaled) -> Float[Array, "results lanes"]:
    """The logarithm of `read_joint`, without its underflow."""
    joint = slots.take(circuit.result)
    # The total is summed before its logarithm is taken, so that it includes the derivative of an impossible class.
    total = joint.relative(0).sum(0, keepdims=True)
    return jnp.where(total > 0, joint.log(joint.top(0)) - safe.finite(safe.log(total)), jnp.nan)


def read_log_joint(circuit: Polynomial, slots: Scaled) -> Float[Array, "results lanes"]:
    """The log probabilities of the kept variables' states together with the evidence."""
    return slots.take(circuit.result).log()


def report_impossible(impossible: Bool[ArrayLike, "... rows"], outcome: str) -> None:
    """Names the rows that any network finds impossible in a notice, unless they are traced."""
    host = tracing.concrete(impossible)
    if host is not None and host.any():
        rows = np.flatnonzero(host.reshape(-1, host.shape[-1]).any(0)).tolist()
        notify(
            f"The evidence is impossible in {'rows' if len(rows) > 1 else 'row'} {listing(rows)} (counting from 0), "
            f"since the tables give it probability zero; {outcome}.",
            kind="impossible_rows",
        )
