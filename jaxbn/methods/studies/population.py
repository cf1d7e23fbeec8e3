"""Where a study's training sets come from, and the graph that is fitted to them."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from jaxbn.core.inference.sampling import row_sampler, sample
from jaxbn.core.learning.counts import DEFAULT_PRIOR, count_quietly, estimate
from jaxbn.core.learning.graphs import naive_bayes, tan_parents
from jaxbn.core.model.counted_tables import check_observed
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.layout import span
from jaxbn.core.model.network import Network, single_on_host
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, random
from jaxbn.core.numerics.chunks import bucket
from jaxbn.core.numerics.selection import take
from jaxbn.errors import JaxbnError, TooLargeError, listing, not_found
from jaxbn.methods.distribution.needed_counts import needed_counts
from jaxbn.methods.intervals.estimators import Task
from jaxbn.methods.studies.learned_tree import with_stand_in_columns, with_stand_ins

MAX_VALUES = 2**28
"""A training set's rows are held in memory, so it may have at most this many values, which take 1 GB."""
PILOT_ROWS = 2**14
"""The number of rows on which the default model's functions are centred. Shares among them are within 0.01 of the
population's."""
BLOCK_ROWS = 256
"""The function that hides values is given this many of a training set's rows at a time, each block with its own key."""

DrawnRows = Int[Array, "rows variables"]
Hide = Callable[[PRNGKeyArray, DrawnRows], Any]


class DrawnSet(NamedTuple):
    """One replicate of a study, in the variables of `Population.structure`."""

    key: PRNGKeyArray
    """The key for whatever is fitted to it."""
    rows: DrawnRows
    tree: Int[Array, "graph_variables"] | None
    """The tree that was learned from it, if any, as `tan_parents` gives it."""
    cells: Int[Array, "cells"]
    """The counts of its rows."""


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
    complete: bool
    """Whether the training rows have no missing values."""
    streams: Int[np.ndarray, "source_variables"]
    """Each variable's random stream, which it keeps when the population is cut down."""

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
        columns = list(map(source.structure.index, graph.variables))
        population = cls(
            network=source,
            table=table,
            target=target,
            hide=hide,
            graph=graph,
            graph_name=graph_name,
            complete=hide is None and (table is None or bool(table[:, columns].min() >= 0)),
            streams=np.arange(len(source.structure.variables), dtype=np.uint32),
        )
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
        columns = list(map(full.index, kept.variables))
        table = None if self.table is None else self.table[:, columns]
        return replace(self, network=network, table=table, graph=kept, streams=self.streams[columns])

    @property
    def source(self) -> tuple[Any, Any]:
        """The arrays that a compiled program takes as arguments, so that it serves every network of this graph."""
        return self.network.probs, self.table

    def with_source(self, source: tuple[Any, Any]) -> "Population":
        probs, table = source
        return replace(self, network=Network(self.network.structure, probs), table=table)

    @property
    def identity(self) -> Hashable:
        """What a compiled program depends on, apart from the `source` and the function that hides values."""
        return self.network.structure, self.graph, self.graph_name, self.target, self.complete, self.streams.tobytes()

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

    @property
    def numbers_per_step(self) -> int:
        """How many numbers are held at once while one training set is drawn."""
        return _step() * len(self.network.structure.variables)

    def check_size(self, rows: int) -> None:
        width = max(len(self.network.structure.variables), len(self.structure.variables))
        if rows * width > MAX_VALUES:
            raise TooLargeError(
                f"A study draws its training rows, and {rows:,} of them is past the limit of "
                f"{MAX_VALUES // width:,} here; use sampling_distribution for larger N."
            )

    def rows(self, key: PRNGKeyArray, number: int) -> DrawnRows:
        """Draws this many rows of the graph's variables, with their gaps."""
        if self.table is None:
            data = sample(key, self.network, number)
        else:
            data = jnp.asarray(self.table)[jax.random.randint(key, (number,), 0, len(self.table))]
        return self._with_gaps(jax.random.fold_in(key, 1), data)[:, self.columns]

    def draw(self, key: PRNGKeyArray, n: Array | int, number: Array | int, rows: int) -> DrawnSet:
        """Draws training set `number` of size `n`, which depends on nothing else of the study.

        The rows are drawn and counted a few at a time, so `n` may be traced. They are kept in an array whose length
        is `rows`, padded with wholly missing ones. If `rows` is 0, only their counts are kept.
        """
        rows_key, gaps_key, fit_key = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, n), number), 3)
        raw_key = random.raw_key_of(rows_key)
        draw_rows = row_sampler(self.network, self.streams) if self.table is None else self._resampled
        step = _step()

        def add_rows(turn: Array, so_far: tuple[DrawnRows, Array]) -> tuple[DrawnRows, Array]:
            data, cells = so_far
            numbers = turn * step + jnp.arange(step, dtype=turn.dtype)
            blocks = draw_rows(raw_key, numbers.astype(jnp.uint32)).reshape(step // BLOCK_ROWS, BLOCK_ROWS, -1)
            keys = jax.vmap(partial(jax.random.fold_in, gaps_key))(numbers[::BLOCK_ROWS])
            drawn = jax.vmap(self._with_gaps)(keys, blocks).reshape(step, -1)[:, self.columns]
            drawn = jnp.where(numbers[:, None] < n, drawn, -1)
            if rows:
                data = jax.lax.dynamic_update_slice_in_dim(data, drawn, turn * step, 0)
            return data, cells + count_quietly(self.graph, drawn).cells

        no_rows = jnp.full((-(-rows // step) * step, len(self.columns)), -1, jnp.int32)
        no_counts = jnp.zeros(self.graph.cells, jnp.int32)
        data, cells = jax.lax.fori_loop(0, -(-jnp.asarray(n) // step), add_rows, (no_rows, no_counts))
        if not self.learns_tree:
            return DrawnSet(fit_key, data[:rows], tree=None, cells=cells)
        tree = tan_parents(self.graph.states, self.target, data[:rows])
        data = self.for_tree(tree, data[:rows])
        return DrawnSet(fit_key, data, tree, count_quietly(self.structure, data).cells)

    def _resampled(self, raw_key: random.RawKey, numbers: UInt32[Array, "rows"]) -> DrawnRows:
        table = jnp.asarray(self.table)
        words, _ = random.threefry(raw_key, numbers, jnp.zeros_like(numbers))
        return take(table, words % np.uint32(len(table)))

    def _with_gaps(self, key: PRNGKeyArray, data: DrawnRows) -> DrawnRows:
        if self.hide is None:
            return data
        hidden = jnp.asarray(self.hide(key, data))
        if hidden.shape != data.shape or hidden.dtype.kind not in "bi":
            raise JaxbnError(
                f"hide must return the rows with -1 in each gap, or True for each gap, in the shape {data.shape}; "
                f"it returned {hidden.dtype} of shape {hidden.shape}."
            )
        return jnp.where(hidden if hidden.dtype == bool else hidden < 0, -1, data)

    def for_tree(self, tree: Array | None, rows: Any) -> Any:
        """Converts rows of the graph's variables to rows of `structure`, by adding the stand-ins of a learned tree."""
        return rows if tree is None else with_stand_in_columns(self.graph, self.target, tree, rows)

    def pilot(self) -> Task:
        """Rows like a training set's, but apart from all of them, from which the host can prepare an estimator."""
        rows = self.rows(jax.random.key(0), PILOT_ROWS)
        no_tree = jnp.full(rows.shape[1], -1) if self.learns_tree else None
        data = np.asarray(self.for_tree(no_tree, rows))
        return Task(self.structure, self.target, data, np.ones(len(data)), complete=self.complete, prior=DEFAULT_PRIOR)


def padded_length(longest: int) -> int:
    """The length of an array that holds any of a study's training sets. Even the longest is padded, like the rest."""
    return bucket(longest + 1, least=1, steps=4)


def _step() -> int:
    """The number of a training set's rows that are drawn at once."""
    return hardware.choose(cpu=BLOCK_ROWS, accelerator=4 * BLOCK_ROWS)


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
