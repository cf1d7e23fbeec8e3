"""The graph of a network and the states of its variables."""

import graphlib
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from jaxbn.errors import JaxbnError, TooLargeError, listing, not_found

MAX_CELLS = 2**26
MAX_STATES = 1000
"""Of a variable that comes from a file or a column."""
MAX_N = 10**9
"""The most rows of a training set, which keeps every count within a 32-bit integer."""


def plain(value: Any) -> Any:
    """A NumPy scalar as its Python equal; anything else as it is."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def _distinct(values: Iterable[Any], what: str) -> tuple[Any, ...]:
    if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
        raise JaxbnError(f"The {what} must be a list or tuple, not {values!r}.")
    items = tuple(plain(value) for value in values)
    if len(set(items)) < len(items):
        raise JaxbnError(f"The {what} must be distinct, but they are {listing(items)}.")
    return items


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Structure:
    """An acyclic graph over discrete variables. Frozen and hashable.

    Both arguments map a variable's name to a sequence; a root may be left out of `parents`.
    The order of `states` is the order of `variables`, and of the columns of encoded data.

    >>> Structure({"rain": ["no", "yes"], "wet": ["no", "yes"]}, {"wet": ["rain"]}).shape("wet")
    (2, 2)
    """

    states: Mapping[str, tuple[Any, ...]]
    parents: Mapping[str, tuple[str, ...]]
    variables: tuple[str, ...]
    order: tuple[str, ...]
    """The variables with every parent before its children."""

    def __init__(self, states: Mapping[str, Iterable[Any]], parents: Mapping[str, Iterable[str]]) -> None:
        if not states:
            raise JaxbnError("A structure needs at least one variable.")
        own_states = {name: _distinct(values, f"states of {name!r}") for name, values in states.items()}
        own_parents = {name: _distinct(parents.get(name, ()), f"parents of {name!r}") for name in states}
        for name in (*parents, *(parent for group in own_parents.values() for parent in group)):
            if name not in states:
                raise not_found("variable", name, states)
        for name, values in own_states.items():
            if not values:
                raise JaxbnError(f"Variable {name!r} has no states.")
        try:
            order = tuple(graphlib.TopologicalSorter(own_parents).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise JaxbnError(f"The graph has a cycle, {cycle}; remove one of these edges.") from None
        vars(self).update(
            states=MappingProxyType(own_states),
            parents=MappingProxyType(own_parents),
            variables=tuple(states),
            order=order,
        )
        if self.cells > MAX_CELLS:
            largest = max(self.variables, key=self.size)
            raise TooLargeError(
                f"The tables would hold {self.cells:,} cells and the limit is {MAX_CELLS:,}; "
                f"give {largest!r}, which has the largest, fewer parents or states."
            )

    def index(self, name: str) -> int:
        """The variable's column in encoded data."""
        if name not in self._columns:
            raise not_found("variable", name, self.variables)
        return self._columns[name]

    def family(self, name: str) -> tuple[str, ...]:
        """The axes of the variable's table: its parents in order, then itself."""
        self.index(name)
        return (*self.parents[name], name)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(len(self.states[member]) for member in self.family(name))

    def size(self, name: str) -> int:
        return math.prod(self.shape(name))

    def markov_blanket(self, name: str) -> tuple[str, ...]:
        """The variable's parents, children and children's other parents."""
        self.index(name)
        members = {member for owner in (name, *self.children[name]) for member in self.family(owner)}
        return tuple(other for other in self.variables if other in members and other != name)

    def ancestors(self, names: Iterable[str]) -> frozenset[str]:
        """The named variables and everything above them."""
        found = set(names)
        for name in reversed(self.order):
            if name in found:
                found.update(self.parents[name])
        return frozenset(found)

    @cached_property
    def children(self) -> Mapping[str, tuple[str, ...]]:
        found: dict[str, list[str]] = {name: [] for name in self.variables}
        for parent, child in self.edges:
            found[parent].append(child)
        return MappingProxyType({name: tuple(group) for name, group in found.items()})

    @cached_property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """(parent, child) pairs."""
        return tuple((parent, name) for name in self.variables for parent in self.parents[name])

    @cached_property
    def cells(self) -> int:
        """The number of cells in all tables together."""
        return sum(map(self.size, self.variables))

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each variable's table starts, when they are laid end to end."""
        return tuple(itertools.accumulate(map(self.size, self.variables[:-1]), initial=0))

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.variables)}

    @cached_property
    def _identity(self) -> Hashable:
        # With the types, or a compiled function would hand back states (0, 1) for (False, True).
        return tuple(
            (name, values, tuple(map(type, values)), self.parents[name]) for name, values in self.states.items()
        )

    @cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Structure) and self._identity == other._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return Structure, (dict(self.states), dict(self.parents))

    def __repr__(self) -> str:
        return f"<Structure of {len(self.variables)} variables and {len(self.edges)} edges>"
