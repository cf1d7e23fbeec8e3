"""Where a study's training sets come from, and the graph that is fitted to them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxbn.distribution.needed_counts import needed_counts
from jaxbn.errors import JaxbnError, TooLargeError, listing, not_found
from jaxbn.inference.sampling import sample
from jaxbn.intervals.estimators import Task
from jaxbn.learning.counts import count_quietly, estimate
from jaxbn.learning.graphs import naive_bayes, tan_parents
from jaxbn.model.counted_tables import check_observed
from jaxbn.model.encoding import checked
from jaxbn.model.layout import span
from jaxbn.model.network import Network, single_on_host
from jaxbn.model.structure import Structure
from jaxbn.studies.learned_tree import with_stand_in_columns, with_stand_ins

MAX_VALUES = 2**28
"""A training set's rows are held in memory, so it may have at most this many values, which take 1 GB."""
PILOT_ROWS = 2**14
"""The default model's functions are centred on so many rows. Their shares are then within 0.01 of the population's."""

Rows = Int[Array, "rows variables"]
Hide = Callable[[PRNGKeyArray, Rows], Any]


class TrainingSet(NamedTuple):
    """One replicate of a study, in the variables of `Population.structure`."""

    key: PRNGKeyArray
    """The key for whatever is fitted to it."""
    rows: Rows
    tree: Int[Array, "graph_variables"] | None
    """The tree that was learned from it, if any, as `tan_parents` gives it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Population:
    """A network or a table to draw rows from, what hides values in them, and the graph to fit."""

    network: Network
    """For a table, its counted network."""
    table: Int[np.ndarray, "rows variables"] | None
    """The rows to resample, or None to draw from the network."""
    target: str
    hide: Hide | None
    graph: Structure
    """The graph to fit, over all or some of the network's variables. A learned tree is added to it."""
    graph_name: str
    """One of "source", "given", "naive" and "tan"."""

    @classmethod
    def build(cls, source: Network | Structure, target: str, table: Any, structure: Any, hide: Any) -> "Population":
        """Checks these arguments of `coverage_study`."""
        if isinstance(source, Structure) != (table is not None):
            raise JaxbnError("A study takes either a Network to draw from, or a Structure with a table to resample.")
        if isinstance(source, Structure):
            table = np.asarray(checked(source, table), np.int32)
            if not len(table):
                raise JaxbnError("The table has no rows to resample.")
            source = estimate(count_quietly(source, table), 0)
        if hide is not None and not callable(hide):
            raise JaxbnError(f"hide must be a function of a key and the rows, not {hide!r}.")
        graph, graph_name = _graph(source.structure, target, structure)
        check_observed(source.structure, graph)
        population = cls(network=source, table=table, target=target, hide=hide, graph=graph, graph_name=graph_name)
        if population.learns_tree and not population.complete:
            raise JaxbnError(
                "A tree that is learned from each training set needs complete rows; learn one with tan, and give it as "
                "the structure."
            )
        return population

    def cut_to(self, evidence: Collection[str]) -> "Population":
        """Only the target, the `evidence` and their ancestors. That loses nothing if the graph is the source's."""
        full = self.network.structure
        kept = needed_counts(full, full.ancestors([self.target, *evidence])).structure
        probs = single_on_host(self.network)
        network = Network(kept, jnp.asarray(np.concatenate([probs[span(full, name)] for name in kept.variables])))
        table = None if self.table is None else self.table[:, [full.index(name) for name in kept.variables]]
        return replace(self, network=network, table=table, graph=kept)

    @property
    def learns_tree(self) -> bool:
        return self.graph_name == "tan"

    @cached_property
    def structure(self) -> Structure:
        """The graph as estimators are given it."""
        return with_stand_ins(self.graph, self.target) if self.learns_tree else self.graph

    @cached_property
    def columns(self) -> Int[np.ndarray, "graph_variables"]:
        """Where the graph's variables are in the source's rows."""
        return np.array([self.network.structure.index(name) for name in self.graph.variables])

    @cached_property
    def complete(self) -> bool:
        """Whether the training rows have no missing values."""
        return self.hide is None and (self.table is None or bool(self.table[:, self.columns].min() >= 0))

    def check_size(self, rows: int) -> None:
        width = max(len(self.network.structure.variables), len(self.structure.variables))
        if rows * width > MAX_VALUES:
            raise TooLargeError(
                f"A study draws its training rows, and {rows:,} of them is past the limit of "
                f"{MAX_VALUES // width:,} here; use sampling_distribution for larger N."
            )

    def rows(self, key: PRNGKeyArray, number: int) -> Rows:
        """Draws so many rows of the graph's variables, with their gaps."""
        if self.table is None:
            data = sample(key, self.network, number)
        else:
            data = jnp.asarray(self.table)[jax.random.randint(key, (number,), 0, len(self.table))]
        if self.hide is not None:
            hidden = jnp.asarray(self.hide(jax.random.fold_in(key, 1), data))
            if hidden.shape != data.shape or hidden.dtype.kind not in "bi":
                raise JaxbnError(
                    f"hide must return the rows with -1 in each gap, or True for each gap, in the shape {data.shape}; "
                    f"it returned {hidden.dtype} of shape {hidden.shape}."
                )
            data = jnp.where(hidden if hidden.dtype == bool else hidden < 0, -1, data)
        return data[:, self.columns]

    def draw(self, key: PRNGKeyArray, n: Array, number: Array, rows: int) -> TrainingSet:
        """Draws training set `number` of size `n`.

        It is padded to `rows` with wholly missing ones, so that every size shares one compiled program.
        """
        rows_key, fit_key = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, n), number))
        data = jnp.where(jnp.arange(rows)[:, None] < n, self.rows(rows_key, rows), -1)
        tree = tan_parents(self.graph.states, self.target, data) if self.learns_tree else None
        return TrainingSet(fit_key, self.for_tree(tree, data), tree)

    def for_tree(self, tree: Array | None, rows: Any) -> Any:
        """Rows or cases of the graph's variables, as those of `structure` under a training set's tree."""
        return rows if tree is None else with_stand_in_columns(self.graph, self.target, tree, rows)

    def pilot(self, prior: float) -> Task:
        """Rows like a training set's, but apart from all of them, from which the host can prepare an estimator."""
        rows = self.rows(jax.random.key(0), PILOT_ROWS)
        no_tree = jnp.full(rows.shape[1], -1) if self.learns_tree else None
        data = np.asarray(self.for_tree(no_tree, rows))
        return Task(self.structure, self.target, data, np.ones(len(data)), complete=self.complete, prior=prior)


def _graph(source: Structure, target: str, given: Any) -> tuple[Structure, str]:
    """The graph that the argument `structure` stands for, and its name in a study's result."""
    source.index(target)
    if given is None:
        return source, "source"
    if isinstance(given, str):
        name = "naive" if given == "naive_bayes" else given
        if name not in ("naive", "tan"):
            raise not_found("structure", given, ["naive", "tan"])
        return naive_bayes(source.states, target), name
    if not isinstance(given, Structure):
        raise JaxbnError(f"The structure to fit is a Structure, 'naive' or 'tan', not {given!r}.")
    for name, states in given.states.items():
        if name not in source.states:
            raise not_found("variable", name, source.variables)
        if states != source.states[name]:
            raise JaxbnError(
                f"{name!r} has the states {listing(states)} in the structure to fit, but "
                f"{listing(source.states[name])} in the source; give it the same ones, in their order."
            )
    if target not in given.states:
        raise JaxbnError(f"The structure to fit must have the target, {target!r}.")
    return given, "given"
