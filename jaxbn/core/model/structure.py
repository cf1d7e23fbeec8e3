"""This module defines `Structure`, the graph of a network and the states of its variables."""

import graphlib
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from jaxbn import _construct
from jaxbn.errors import JaxbnError, TooLargeError, listing, not_found

MAX_CELLS = 2**26
"""The most cells in all tables together. It bounds memory: one copy of them in float32 takes 256 MiB."""
MAX_STATES = 1000
"""The most states of a variable that comes from a file or a column. Each state adds cells to the tables."""
MAX_N = 10**9
"""A training set has at most this many rows, which keeps every count within a 32-bit integer."""


def plain(value: Any) -> Any:
    """Converts a NumPy scalar to its Python equal, and leaves anything else as it is."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def _distinct_tuple(values: Iterable[Any], what: str) -> tuple[Any, ...]:
    """Returns the values as a tuple, if they have an order and no repeats. `what` names them in an error."""
    if isinstance(values, str | set | frozenset) or not isinstance(values, Iterable):
        raise JaxbnError(f"The {what} must be a list or tuple, not {values!r}.")
    items = tuple(plain(value) for value in values)
    if len(set(items)) < len(items):
        raise JaxbnError(f"The {what} must be distinct, but they are {listing(items)}.")
    return items


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Structure:
    """An acyclic graph over discrete variables, without probabilities.

    It is frozen and hashable, so it can be a static argument of `jax.jit`.

    Args:
        states: For each variable's name, its states in order. The order of this mapping is the order of `variables`,
            and of the columns of encoded data.
        parents: For each variable's name, its parents in order. A variable without parents may be left out.

    Attributes:
        states: Each variable's states, as a tuple.
        parents: Each variable's parents, as a tuple, which is empty for a root.
        variables: The names of the variables.
        order: The same names, with every parent before its children.

    Raises:
        JaxbnError: If the graph has a cycle or names an unknown variable, a variable has no states, or a state or
            parent is repeated.
        TooLargeError: If the tables would hold more than $2^{26}$ cells.

    Examples:
        >>> import jaxbn
        >>> structure = jaxbn.Structure({"rain": ["no", "yes"], "wet": ["no", "damp", "soaked"]}, {"wet": ["rain"]})
        >>> structure.edges
        (('rain', 'wet'),)
        >>> structure.shape("wet")
        (2, 3)
    """

    states: Mapping[str, tuple[Any, ...]]
    parents: Mapping[str, tuple[str, ...]]
    variables: tuple[str, ...]
    order: tuple[str, ...]

    def __init__(self, states: Mapping[str, Iterable[Any]], parents: Mapping[str, Iterable[str]]) -> None:
        if not states:
            raise JaxbnError("A structure needs at least one variable.")
        checked_states = {name: _distinct_tuple(values, f"states of {name!r}") for name, values in states.items()}
        checked_parents = {name: _distinct_tuple(parents.get(name, ()), f"parents of {name!r}") for name in states}
        for name in itertools.chain(parents, *checked_parents.values()):
            if name not in states:
                raise not_found("variable", name, states)
        for name, values in checked_states.items():
            if not values:
                raise JaxbnError(f"Variable {name!r} has no states.")
        try:
            order = tuple(graphlib.TopologicalSorter(checked_parents).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise JaxbnError(f"The graph has a cycle, {cycle}; remove one of these edges.") from None
        # The class is frozen, so its fields cannot be assigned in the usual way.
        vars(self).update(
            states=MappingProxyType(checked_states),
            parents=MappingProxyType(checked_parents),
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
        """Finds a variable's column in encoded data.

        Args:
            name: The variable.

        Returns:
            Its position in `variables`.

        Raises:
            JaxbnError: If there is no such variable.
        """
        if name not in self._columns:
            raise not_found("variable", name, self.variables)
        return self._columns[name]

    def family(self, name: str) -> tuple[str, ...]:
        """Names the axes of a variable's table.

        Args:
            name: The variable.

        Returns:
            Its parents in order, then the variable itself.
        """
        self.index(name)  # This raises for an unknown name.
        return (*self.parents[name], name)

    def shape(self, name: str) -> tuple[int, ...]:
        """Gives the shape of a variable's table.

        Args:
            name: The variable.

        Returns:
            The number of states of each parent in order, then of the variable itself.
        """
        return tuple(len(self.states[member]) for member in self.family(name))

    def size(self, name: str) -> int:
        """Counts the cells of a variable's table.

        Args:
            name: The variable.

        Returns:
            The product of `shape(name)`.
        """
        return math.prod(self.shape(name))

    def markov_blanket(self, name: str) -> tuple[str, ...]:
        """Finds the variables that, once observed, make a variable independent of all the others.

        Args:
            name: The variable.

        Returns:
            Its parents, its children and its children's other parents, in the order of `variables`.
        """
        self.index(name)  # This raises for an unknown name.
        members = {member for owner in (name, *self.children[name]) for member in self.family(owner)}
        return tuple(other for other in self.variables if other in members and other != name)

    def ancestors(self, names: Iterable[str]) -> frozenset[str]:
        """Finds the variables from which a directed path leads to any of the named ones.

        Args:
            names: The variables to start from.

        Returns:
            The named variables and all their ancestors.
        """
        reached = set(names)
        for name in reversed(self.order):
            if name in reached:
                reached.update(self.parents[name])
        return frozenset(reached)

    @cached_property
    def children(self) -> Mapping[str, tuple[str, ...]]:
        """Each variable's children, in the order of `variables`."""
        children: dict[str, list[str]] = {name: [] for name in self.variables}
        for parent, child in self.edges:
            children[parent].append(child)
        return MappingProxyType({name: tuple(group) for name, group in children.items()})

    @cached_property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """The edges, as (parent, child) pairs."""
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
        """What equality and hashing compare."""
        # The types are included, or a cached compiled function would hand back the states (0, 1) for (False, True).
        state_types = tuple(tuple(map(type, values)) for values in self.states.values())
        return tuple(self.states.items()), state_types, tuple(self.parents.values())

    @cached_property
    def _hash(self) -> int:
        return hash(self._identity)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Structure) and self._identity == other._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return _construct, ("Structure", dict(self.states), dict(self.parents))

    def __repr__(self) -> str:
        return f"<Structure of {len(self.variables)} variables and {len(self.edges)} edges>"
