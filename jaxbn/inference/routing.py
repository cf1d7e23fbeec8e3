"""How a batch of rows will be scored is chosen here, on the host.

Table look-ups suffice for a complete row. A row with missing values may need a circuit that sums them out. That comes
from the full plan, which serves every pattern of missing values, or from a smaller one for just the gaps at hand.
"""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbn.errors import JaxbnError, listing
from jaxbn.inference.blanket import Blanket, blanket
from jaxbn.inference.gaps import GapCircuit, gap_circuit
from jaxbn.inference.plan import Plan, full_plan, inner, pruned_plan
from jaxbn.model.layout import TableRows, layout
from jaxbn.model.structure import Structure

FULL_PLAN_CELLS = 2**21
"""Up to this much work a row, the full plan is used, so that a new pattern of missing values compiles nothing."""
WORTH_COMPILING = 2**25
"""Past this much work in all, a far smaller plan for just the gaps at hand repays the time that it takes to compile."""


class Route(NamedTuple):
    """The way to score the rows that look-ups alone cannot."""

    triggers: Bool[np.ndarray, "variables"]
    """A row takes this route if it lacks one of these variables."""
    circuit: GapCircuit
    beside: Blanket
    """The look-ups for the tables that the circuit leaves out."""
    rows: TableRows


def route_for(
    structure: Structure, target: str, data: Int[np.ndarray, "rows variables"], probs: np.ndarray | None
) -> Route | None:
    """Returns the route for these rows, or None if look-ups suffice. It raises an error if the circuit is too large.

    `probs` holds the tables of one network or of a batch, or is None if they are not known yet.
    """
    summable = inner(structure, target)
    if not summable or data.min(initial=0) >= 0:
        return None
    gaps = data < 0
    gaps[:, structure.index(target)] = False
    if not gaps.any():
        return None
    full = full_plan(structure, target)
    markov_blanket = structure.markov_blanket(target)
    # Only the rows with a gap in the Markov blanket need a sum to find their probabilities.
    gaps = gaps[gaps[:, _columns(structure, summable.intersection(markov_blanket))].any(1)]
    # A pruned plan can miss a zero that makes a row impossible, so it is taken for speed only if there are no zeros.
    is_long = probs is not None and len(gaps) * len(np.atleast_2d(probs)) * full.cells > WORTH_COMPILING and probs.all()
    if is_long or full.cells > FULL_PLAN_CELLS:
        names = np.array(structure.variables, object)
        pruned = pruned_plan(structure, target, frozenset(names[gaps.any(0)]), frozenset(names[gaps.all(0)]))
        # It replaces a full plan that is too large, or that is over four times as large.
        if full.cells > min(FULL_PLAN_CELLS, 4 * pruned.cells):
            return _route(structure, target, pruned, markov_blanket)
    # A gap outside the blanket matters only if it hides a zero that would make the row impossible.
    watched = summable if probs is None else {*markov_blanket, *_in_tables_with_zeros(structure, probs)}
    return _route(structure, target, full, watched)


def route_for_traced(structure: Structure, target: str, data: Any, missing: Collection[str] | None) -> Route | None:
    """Returns the route for rows whose values are unknown until the program runs.

    If `missing` is given or the full plan is too large, the plan covers only the variables in `missing`. Another gap
    that matters then raises an error when the program runs.
    """
    summable = inner(structure, target)
    if not summable:
        return None
    if missing is None and full_plan(structure, target).cells <= FULL_PLAN_CELLS:
        return _route(structure, target, full_plan(structure, target), summable)
    missing = [missing] if isinstance(missing, str) else missing
    may_lack = frozenset(structure.variables[column] for column in _columns(structure, missing or ()))
    plan = pruned_plan(structure, target, may_lack, frozenset())
    neighbours = {other for name in (target, *plan.order) for other in structure.markov_blanket(name)}
    required = _columns(structure, (neighbours & summable) - may_lack)
    names = [structure.variables[column] for column in required]
    jax.debug.callback(partial(_refuse_gaps, names), (data[:, required] < 0).any(0))
    return _route(structure, target, plan, structure.markov_blanket(target))


def _in_tables_with_zeros(structure: Structure, probs: Float[np.ndarray, "... cells"]) -> set[str]:
    """Returns the variables of every table that has a zero, in any network of a batch."""
    is_zero = (np.atleast_2d(probs) == 0).any(0)
    tables = np.flatnonzero(np.logical_or.reduceat(is_zero, layout(structure).lookup.offsets))
    return {member for table in tables for member in structure.family(structure.variables[table])}


def _columns(structure: Structure, names: Iterable[str]) -> Int[np.ndarray, "names"]:
    return np.array(sorted(map(structure.index, names)), np.int32)


def _route(structure: Structure, target: str, plan: Plan, watched: Iterable[str]) -> Route | None:
    """Returns the route for rows that lack a `watched` variable of the plan, or None if the plan has no such one."""
    triggers = np.zeros(len(structure.variables), bool)
    triggers[_columns(structure, set(plan.order).intersection(watched))] = True
    if not triggers.any():
        return None
    circuit = gap_circuit(structure, target, plan)
    return Route(triggers, circuit, beside=blanket(structure, target, plan.tables), rows=layout(structure).rows)


def _refuse_gaps(names: list[str], has_gap: Bool[np.ndarray, "names"]) -> None:
    lacking = [name for name, gap in zip(names, np.asarray(has_gap), strict=True) if gap]
    if lacking:
        raise JaxbnError(
            f"The traced data lacks values of {listing(lacking)}, which the elimination was not planned "
            "for; name them in missing=[...], or call this outside jit."
        )
