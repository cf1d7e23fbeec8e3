"""Finds the tables that a prediction reads and the gaps that it can do without, and sums those tables in SQL."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.sql.digits import in_units, looked_up
from jaxbn.classifier.sql.states import GAP, state_field
from jaxbn.classifier.sql.syntax import Sql, all_of, any_of, case, fill, total
from jaxbn.core.model.layout import table_of

UNIT = 1e-9
"""A fitted table's logarithms are rounded to multiples of this."""
LOG_OF_ZERO = -1e6
"""This stands for the logarithm of 0. No sum of real logarithms over the tables of a statement reaches half of it."""


def logs_of(probs: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    return np.log(probs, out=np.full(probs.shape, LOG_OF_ZERO), where=probs > 0, dtype=float)


@dataclass(frozen=True, eq=False)
class Tables:
    """The tables that matter to a row. A class's score is the sum of one entry from each."""

    model: Model
    names: list[str]
    allows_gaps: bool
    """Whether a row is scored if its gaps sum out to a factor of 1."""

    @classmethod
    def of(cls, model: Model, networks: Iterable[Float[np.ndarray, "cells"]], allows_gaps: bool) -> "Tables":
        """A table matters if it holds the target, or if a zero in one of the `networks` can make a row impossible."""
        structure = model.structure
        has_zero = ~np.all([probs > 0 for probs in networks], 0)
        names = [
            name
            for name in structure.variables
            if model.target in structure.family(name) or table_of(structure, has_zero, name).any()
        ]
        return cls(model, names, allows_gaps)

    def features(self, name: str) -> list[str]:
        """The variables with a column that this table is indexed by."""
        return [other for other in self.model.structure.family(name) if other not in self._without_columns]

    @cached_property
    def _without_columns(self) -> set[str | None]:
        return {self.model.target, self.model.hidden}

    @cached_property
    def _descendants(self) -> dict[str, list[str]]:
        """The descendants of each feature that some table is indexed by."""
        structure = self.model.structure
        descendants: dict[str, list[str]] = {feature: [] for name in self.names for feature in self.features(name)}
        for name in structure.variables:
            for ancestor in descendants.keys() & (structure.ancestors([name]) - {name}):
                descendants[ancestor].append(name)
        return descendants

    @cached_property
    def read(self) -> set[str]:
        """The features whose columns the statement reads."""
        if not self.allows_gaps:
            return {column.name for column in self.model.columns}
        return set(self._descendants).union(*self._descendants.values()) - self._without_columns

    def state(self, feature: str) -> Sql:
        return state_field(self.model.structure.index(feature))

    @cached_property
    def state_names(self) -> list[str]:
        """The statement's names for the states of the features that it reads."""
        return [self.state(column.name).name for column in self.model.columns if column.name in self.read]

    def states(self, name: str) -> list[Sql]:
        return [self.state(feature) for feature in self.features(name)]

    def needs_summing(self, feature: str) -> Sql | None:
        """The condition that the row has a gap here which must be summed out, or None if none ever must.

        A gap whose descendants are all missing need not be: their tables and its own sum to 1.
        """
        is_gap = fill(":state = :gap", state=self.state(feature), gap=GAP)
        descendants = self._descendants.get(feature, [])
        if not self.allows_gaps or self.model.target in descendants:
            return is_gap
        are_known = [fill(":state <> :gap", state=self.state(other), gap=GAP) for other in descendants]
        return all_of([is_gap, any_of(are_known)]) if are_known else None

    def by_class(self, cells: Shaped[np.ndarray, "*draws cells"], name: str) -> Shaped[np.ndarray, "classes ..."]:
        """One table, with the axes: classes, any draws, and its `features`.

        The hidden variable is at its first state, since every state gives a complete row the same prediction.
        """
        model = self.model
        axes = list(model.structure.family(name))
        table = table_of(model.structure, cells, name)
        if model.hidden in axes:
            table = table.take(0, axes.index(model.hidden) - len(axes))
            axes.remove(model.hidden)
        if model.target not in axes:
            return np.broadcast_to(table, (len(model.classes), *table.shape))
        return np.moveaxis(table, axes.index(model.target) - len(axes), 0)[model.order]

    def unless_gap(self, name: str, entry: Sql | float) -> Sql | float:
        """An entry of this variable's table, or 0 if the row lacks the variable."""
        if self.allows_gaps and name != self.model.target:
            return case([(fill(":state >= 0", state=self.state(name)), entry)], 0)
        return entry

    def sum(self, entries: dict[str, Sql | float]) -> Sql:
        """Adds up an entry from each table, except those of the variables that the row lacks."""
        not_zero = {name: entry for name, entry in entries.items() if not isinstance(entry, float) or entry != 0}
        return total(self.unless_gap(name, entry) for name, entry in not_zero.items())

    def sum_looked_up(self, numbers: dict[str, Int[np.ndarray, "..."]]) -> Sql:
        return self.sum({name: looked_up(table, self.states(name)) for name, table in numbers.items()})

    def scores(self, probs: Float[np.ndarray, "cells"]) -> list[Sql]:
        """Each class's log probability, up to a constant."""
        logs = {name: logs_of(self.by_class(probs, name)) for name in self.names}
        if probs.all():  # Against the first class, its own score is 0 and needs no table.
            logs = {name: table - table[0] for name, table in logs.items()}
        scores = []
        for position in range(len(self.model.classes)):
            units = self.sum_looked_up({name: in_units(table[position], UNIT) for name, table in logs.items()})
            scores.append(fill(":units * :unit", units=units, unit=UNIT))
        return scores
