"""Choosing, on the host, how a batch of rows will be scored."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbn.errors import JaxbnError, listing
from jaxbn.inference.blanket import Blanket, blanket
from jaxbn.inference.gaps import GapCircuit, gap_circuit
from jaxbn.inference.plan import Plan, full_plan, inner, pruned_plan
from jaxbn.model.layout import TableRows, layout
from jaxbn.model.structure import Structure

FULL_PLAN_CELLS = 2**21
"""Up to this much work a row, one compiled plan serves every pattern of missing values."""
WORTH_COMPILING = 2**25
"""Past this much work in all, a far smaller plan for just the gaps at hand repays compiling it."""


class Route(NamedTuple):
    """Rows that lack a variable marked in `triggers` go through `circuit`, with `beside` for the rest."""

    triggers: np.ndarray
    circuit: GapCircuit
    beside: Blanket
    rows: TableRows


def route_for(structure: Structure, target: str, data: np.ndarray, probs: np.ndarray | None) -> Route | None:
    """The route for these rows, or None if look-ups suffice. Raises if the elimination is too large."""
    hidden = inner(structure, target)
    if not hidden or data.min(initial=0) >= 0:
        return None
    gaps = data < 0
    gaps[:, structure.index(target)] = False
    if not gaps.any():
        return None
    full = full_plan(structure, target)
    near = structure.markov_blanket(target)
    gaps = gaps[gaps[:, _columns(structure, hidden.intersection(near))].any(1)]
    long = probs is not None and len(gaps) * len(np.atleast_2d(probs)) * full.cells > WORTH_COMPILING and probs.all()
    if long or full.cells > FULL_PLAN_CELLS:
        names = np.array(structure.variables, object)
        plan = pruned_plan(structure, target, frozenset(names[gaps.any(0)]), frozenset(names[gaps.all(0)]))
        if full.cells > min(FULL_PLAN_CELLS, 4 * plan.cells):
            return _route(structure, target, plan, near)
    # A gap outside the blanket matters only if it hides a zero that would make the row impossible.
    return _route(structure, target, full, hidden if probs is None else {*near, *_near_zeros(structure, probs)})


def route_for_traced(structure: Structure, target: str, data: Any, missing: Collection[str] | None) -> Route | None:
    """The route for rows whose values are unknown until the program runs."""
    hidden = inner(structure, target)
    if not hidden:
        return None
    if missing is None and full_plan(structure, target).cells <= FULL_PLAN_CELLS:
        return _route(structure, target, full_plan(structure, target), hidden)
    missing = [missing] if isinstance(missing, str) else missing
    allowed = frozenset(structure.variables[column] for column in _columns(structure, missing or ()))
    plan = pruned_plan(structure, target, allowed, frozenset())
    near = {other for name in (target, *plan.order) for other in structure.markov_blanket(name)}
    needed = _columns(structure, (near & hidden) - allowed)
    names = [structure.variables[column] for column in needed]
    jax.debug.callback(partial(_refuse_gaps, names), (data[:, needed] < 0).any(0))
    return _route(structure, target, plan, structure.markov_blanket(target))


def _near_zeros(structure: Structure, probs: np.ndarray) -> set[str]:
    zeros = (np.atleast_2d(probs) == 0).any(0)
    tables = np.flatnonzero(np.logical_or.reduceat(zeros, layout(structure).lookup.offsets))
    return {member for table in tables for member in structure.family(structure.variables[table])}


def _columns(structure: Structure, names: Iterable[str]) -> np.ndarray:
    return np.array(sorted(map(structure.index, names)), np.int32)


def _route(structure: Structure, target: str, plan: Plan, watched: Iterable[str]) -> Route | None:
    triggers = np.zeros(len(structure.variables), bool)
    triggers[_columns(structure, set(plan.order).intersection(watched))] = True
    if not triggers.any():
        return None
    return Route(
        triggers, gap_circuit(structure, target, plan), blanket(structure, target, plan.tables), layout(structure).rows
    )


def _refuse_gaps(names: list[str], gaps: np.ndarray) -> None:
    if lacking := [name for name, gap in zip(names, np.asarray(gaps), strict=True) if gap]:
        raise JaxbnError(
            f"The traced data lacks values of {listing(lacking)}, which the elimination was not planned "
            "for; name them in missing=[...], or call this outside jit."
        )
