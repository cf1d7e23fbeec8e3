"""How a batch of rows will be scored is chosen here, on the host.

Table look-ups suffice for a complete row. A row with missing values may need a circuit that sums them out. That comes
from the full plan, which serves every pattern of missing values, or from a smaller one for just the gaps at hand.
"""

import itertools
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, Float, Int

from jaxbn.core.inference.blanket import Blanket, blanket
from jaxbn.core.inference.gaps import GapCircuit, gap_circuit
from jaxbn.core.inference.plan import Plan, full_plan, inner, pruned_plan
from jaxbn.core.model.layout import TableRows, layout, span
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import tracing
from jaxbn.core.numerics.batches import in_any_of_batch
from jaxbn.errors import JaxbnError, listing

FULL_PLAN_CELLS = 2**21
"""The full plan is used if it has at most this many cells, so that a new pattern of gaps compiles nothing."""
WORTH_COMPILING = 2**25
"""The number of plan cells, over all rows and networks, past which a far smaller plan for just the gaps at hand repays
the time that it takes to compile."""
FAR_SMALLER = 4
"""The factor by which a plan must be smaller than the full one to count as far smaller."""

Summary = TypeVar("Summary")


class Route(NamedTuple):
    """The way to score the rows that look-ups alone cannot."""

    triggers: Bool[np.ndarray, "variables"]
    """A row takes this route if it lacks one of these variables."""
    circuit: GapCircuit
    beside: Blanket
    """The look-ups for the tables that the circuit leaves out."""
    rows: TableRows
    shortcut: "Shortcut | None" = None

    def ways(self, data: Int[Any, "rows variables"]) -> Int[Any, "rows"]:
        """Numbers the cheapest way to score each row: 0 for look-ups, then any shortcut, and last this route."""
        if self.shortcut is None:
            return ((data < 0) & self.triggers[None]).any(1).astype(jnp.int32)
        return jnp.where(self.shortcut.fails(data), 2, self.shortcut.route.ways(data))


class Shortcut(NamedTuple):
    """A small route that sums over the target's Markov blanket alone, and a test for the rows that need more.

    A row needs more if a gap in the blanket shares a table with a gap outside it, for then the sum reaches further. It
    also needs more if a missing parent may hide a zero that makes the row impossible. Each such danger is a variable
    in one of certain states, together with a gap in another variable.
    """

    route: Route
    variable: Int[np.ndarray, "dangers"]
    states: Bool[np.ndarray, "dangers states+1"]
    """The last state stands for a gap."""
    gap: Int[np.ndarray, "dangers"]

    def fails(self, data: Int[Array, "rows variables"]) -> Bool[Array, "rows"]:
        in_danger = jnp.asarray(self.states)[jnp.arange(len(self.gap))[None], data[:, self.variable]]
        return (in_danger & (data[:, self.gap] < 0)).any(1)


class _GapSummary(NamedTuple):
    """What routing needs to know of some rows. Only those with a gap in the Markov blanket need a sum."""

    exist: Bool[Any, ""]
    """Whether any row lacks a variable other than the target."""
    rows_to_sum: Int[Any, ""]
    in_any: Bool[Any, "variables"]
    in_all: Bool[Any, "variables"]
    """Whether any, and whether all, of the rows to sum lack each variable."""


def _gaps_in(data: Any, is_feature: Bool[Any, "variables"], needs_sum: Bool[Any, "variables"]) -> _GapSummary:
    gaps = (data < 0) & is_feature[None]
    to_sum = (gaps & needs_sum[None]).any(1, keepdims=True)
    return _GapSummary(gaps.any(), to_sum.sum(), in_any=(gaps & to_sum).any(0), in_all=(gaps | ~to_sum).all(0))


def summary(reduce: Callable[..., Summary], data: ArrayLike, *arguments: Any) -> Summary:
    """Reduces concrete rows on the device, even while a caller is being traced, and returns the result on the host."""
    with jax.ensure_compile_time_eval():
        return jax.device_get(jax.jit(reduce)(data, *arguments))


def route_for(
    structure: Structure, target: str, data: Int[np.ndarray | Array, "rows variables"], tables: ArrayLike | None
) -> Route | None:
    """Returns the route for these rows, or None if look-ups suffice. It raises an error if the circuit is too large.

    The `tables` are those of one network or of a batch. They may be traced, or None. Rows on a device stay
    there, and only a summary of their gaps comes back.
    """
    summable = inner(structure, target)
    on_host = isinstance(data, np.ndarray)
    if not summable or (on_host and data.min(initial=0) >= 0):
        return None
    markov_blanket = structure.markov_blanket(target)
    variables = np.arange(len(structure.variables))
    needs_sum = np.isin(variables, _columns(structure, summable.intersection(markov_blanket)))
    is_feature = variables != structure.index(target)
    gaps = _gaps_in(data, is_feature, needs_sum) if on_host else summary(_gaps_in, data, is_feature, needs_sum)
    if not gaps.exist:
        return None
    probs = None if tables is None else tracing.concrete(tables)
    full = full_plan(structure, target)
    is_long = probs is not None and int(gaps.rows_to_sum) * len(np.atleast_2d(probs)) * full.cells > WORTH_COMPILING
    # A pruned plan can miss a zero that makes a row impossible, so it is taken for speed only if there are no zeros.
    if (probs is not None and is_long and probs.all()) or full.cells > FULL_PLAN_CELLS:
        names = np.array(structure.variables, object)
        pruned = pruned_plan(structure, target, frozenset(names[gaps.in_any]), frozenset(names[gaps.in_all]))
        # The pruned plan replaces a full plan that is too large, or that is far larger.
        if full.cells > min(FULL_PLAN_CELLS, FAR_SMALLER * pruned.cells):
            return _route(structure, target, pruned, markov_blanket)
    # A gap outside the blanket matters only if it hides a zero that would make the row impossible.
    watched = summable if probs is None else {*markov_blanket, *_in_tables_with_zeros(structure, probs)}
    route = _route(structure, target, full, watched)
    if route is None or probs is None or not is_long:
        return route
    return route._replace(shortcut=_shortcut(structure, target, probs))


def _shortcut(structure: Structure, target: str, probs: Float[np.ndarray, "... cells"]) -> Shortcut | None:
    """Returns None unless the blanket's plan is far smaller than the full one."""
    summable = inner(structure, target)
    inside = summable.intersection(structure.markov_blanket(target))
    plan = pruned_plan(structure, target, inside, frozenset())
    if FAR_SMALLER * plan.cells >= full_plan(structure, target).cells:
        return None
    route = _route(structure, target, plan, inside)
    if route is None:
        return None
    numbers = np.arange(max(map(len, structure.states.values())) + 1)
    is_zero = (np.atleast_2d(probs) == 0).any(0)
    dangers = []
    for name in structure.variables:
        family = structure.family(name)
        for near, far in itertools.product(inside.intersection(family), summable.intersection(family) - inside):
            dangers.append((structure.index(near), numbers == numbers[-1], structure.index(far)))
        # A missing variable can always take a state that is possible, so only an observed one can meet a zero.
        with_zero = np.flatnonzero(is_zero[span(structure, name)].reshape(-1, len(structure.states[name])).any(0))
        if len(with_zero) and target not in family:
            for parent in structure.parents[name]:
                dangers.append((structure.index(name), np.isin(numbers, with_zero), structure.index(parent)))
    dangers = dangers or [(0, numbers < 0, 0)]  # The arrays need an entry, and no row meets this one.
    return Shortcut(route, *map(np.array, zip(*dangers, strict=True)))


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
    may_lack = declared(structure, missing)
    plan = pruned_plan(structure, target, may_lack, frozenset())
    neighbours = {other for name in (target, *plan.order) for other in structure.markov_blanket(name)}
    require(structure, data, (neighbours & summable) - may_lack)
    return _route(structure, target, plan, structure.markov_blanket(target))


def declared(structure: Structure, missing: Collection[str] | None) -> frozenset[str]:
    """Returns the variables that a user's `missing` names, and refuses an unknown one."""
    missing = [missing] if isinstance(missing, str) else missing
    return frozenset(structure.variables[column] for column in _columns(structure, missing or ()))


def require(structure: Structure, data: Any, variables: Iterable[str]) -> None:
    """Makes the program raise an error when it runs, if the traced rows lack one of these variables."""
    required = _columns(structure, variables)
    names = [structure.variables[column] for column in required]
    has_gap = in_any_of_batch((data[:, required] < 0).any(0))
    lax.cond(has_gap.any(), lambda: jax.debug.callback(partial(_refuse_gaps, names), has_gap), lambda: None)


def declared_gaps(structure: Structure, data: Any, missing: Collection[str] | None) -> tuple[str, ...] | None:
    """The only variables that traced rows may lack, which the program will check, or None if not declared."""
    may_lack = declared(structure, missing)
    if missing is None or not tracing.is_traced(data):
        return None
    require(structure, data, set(structure.variables) - may_lack)
    return tuple(name for name in structure.variables if name in may_lack)


def _in_tables_with_zeros(structure: Structure, probs: Float[np.ndarray, "... cells"]) -> set[str]:
    """Returns the variables of every table that has a zero, in any network of a batch."""
    is_zero = (np.atleast_2d(probs) == 0).any(0)
    tables = np.flatnonzero(np.logical_or.reduceat(is_zero, layout(structure).lookup.offsets))
    return {member for table in tables for member in structure.family(structure.variables[table])}


def _columns(structure: Structure, names: Iterable[str]) -> Int[np.ndarray, "names"]:
    return np.array(sorted(map(structure.index, names)), np.int32)


def _route(structure: Structure, target: str, plan: Plan, watched: Iterable[str]) -> Route | None:
    """Returns the route for rows that lack a `watched` variable of the plan, or None if the plan sums none of them."""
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
            f"The traced data lacks values of {listing(lacking)}, which the program was not planned "
            "for; name them in missing=[...], or call this outside jit."
        )
