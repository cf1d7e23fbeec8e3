"""A model whose tables are counted from the training rows, or were given."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxbn.classifier.fitted.model import BATCH_ROWS, Model, RowSelection, integers_if_possible
from jaxbn.core.inference.marginals import family_marginals, joined
from jaxbn.core.inference.percentile import LogOdds
from jaxbn.core.inference.sampling import sample
from jaxbn.core.learning.counts import DEFAULT_PRIOR, Counts, check_draws, count, count_quietly, estimate
from jaxbn.core.learning.em import split_rows
from jaxbn.core.learning.gaps import needs_summing
from jaxbn.core.model.layout import span, table_of
from jaxbn.core.model.network import Network
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.weights import row_weights
from jaxbn.core.numerics.chunks import bucket, padded
from jaxbn.core.numerics.spread import Spread, ranked_in
from jaxbn.errors import JaxbnError, TooLargeError, listing
from jaxbn.methods.intervals import em_refits, weighted_rows
from jaxbn.methods.intervals.priors import FAMILIES
from jaxbn.methods.intervals.stored_draws import CellCounts, EMRefits, SharedWeights, private_key, public_key
from jaxbn.methods.intervals.weighted_rows import UNSHARED, WeightedNetworks
from jaxbn.tables.columns.classes import class_array
from jaxbn.tables.columns.column import Column

SAMPLED_ROWS = 2**18
"""The number of sampled rows that estimate a network's marginals, to about 0.001, if exact ones would cost too much."""


class RowsToCount(NamedTuple):
    """Some training rows, with the number of cases that each stands for. The weights are None if all are 1."""

    data: Data
    weights: Float[np.ndarray, "rows"] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class CountedModel(Model):
    is_tuned = False
    own_method = "weighted_rows"

    counts: CellCounts
    """The rows counted table by table. They are whole numbers, unless the rows had weights that are not."""
    shared: SharedWeights
    em: EMRefits | None = None
    """If the tables were fitted by EM, their counts and their draws are here, and `shared` has none."""
    families: int = FAMILIES
    """The number of families of priors among its draws: see `intervals.priors`."""

    @classmethod
    def build(
        cls, structure: Structure, target: str, counts: CellCounts, prior: float, probs: Any = None, **fields: Any
    ) -> "CountedModel":
        """The model with these counts. Its tables are estimated from them, unless `probs` gives them."""
        if probs is None:
            probs = _estimated(structure, fields["columns"], counts, prior)
        support = []
        for name in structure.variables:
            class_axes = (structure.parents[name].index(target),) if target in structure.parents[name] else ()
            support.append(table_of(structure, counts, name).sum(class_axes, keepdims=True))
        return cls(
            structure=structure, target=target, counts=counts, prior=prior, probs=probs, support=support, **fields
        )

    @classmethod
    def empty(cls, structure: Structure, target: str, prior: float, draws: int, **fields: Any) -> "CountedModel":
        """The model before any row is counted."""
        shared = SharedWeights.none(draws)
        return cls.build(
            structure, target, np.zeros(structure.cells, np.int32), prior, draws=draws, shared=shared, **fields
        )

    @classmethod
    def given(cls, network: Network, target: str, n: int | None, draws: int, seed: int) -> "CountedModel":
        """A user's own tables. Their intervals are those of the counts that `n` rows would be expected to give."""
        from jaxbn.tables.io.networks import whole_tables

        structure = network.structure
        structure.index(target)
        probs = joined(list(whole_tables(network).values()))
        if n is None:
            counts = np.zeros(structure.cells, np.int32)
            draws = 0
        else:
            check_draws(structure, draws)
            counts = whole_counts(network, n, seed)
        weights = np.random.default_rng(seed).gamma(np.maximum(counts - UNSHARED, 0), size=(draws, len(counts)))
        return cls.build(
            structure,
            target,
            counts,
            DEFAULT_PRIOR,
            probs,
            classes=class_array(sorted(structure.states[target])),
            columns=tuple(Column(name, states) for name, states in structure.states.items() if name != target),
            shared=SharedWeights.of(weights, counts),
            draws=draws,
            seed=seed,
        )

    @property
    def n_rows(self) -> float:
        # After EM the target's table has every row, even if no table could count them all.
        return super().n_rows if self.em is None else float(self.em.expected[span(self.structure, self.target)].sum())

    def recounted(self, counts: CellCounts, shared: SharedWeights, **changes: Any) -> "CountedModel":
        """This model with other counts, and with any other `changes` to its fields."""
        kept = ("structure", "target", "classes", "columns", "prior", "draws", "seed", "bias")
        return self.build(counts=counts, shared=shared, **{name: getattr(self, name) for name in kept} | changes)

    def emptied(self) -> "CountedModel":
        """This model's bins and graph, as if no row had been counted."""
        return self.recounted(np.zeros(self.structure.cells, np.int32), SharedWeights.none(self.draws))

    def fitted(self, data: Data, weights: Float[np.ndarray, "rows"] | None) -> "CountedModel":
        """This model after all its rows. They are counted if that is exact, and otherwise fitted by EM."""
        if data.min(initial=0) >= 0:
            return self.with_rows(data, weights)
        plain, summed = apart(self.structure, data, weights)
        return self.with_rows(*plain).with_summed_rows(*summed)

    def with_rows(self, data: Data, weights: Float[np.ndarray, "rows"] | None) -> "CountedModel":
        """This model after further rows, counted table by table. A row's weight is its number of cases."""
        if self.draws:  # This comes first, since unpacking the stored weights takes a number for each draw and cell.
            check_draws(self.structure, self.draws)
        rows, cases = _padded(data, weights)
        added, counts = self._counts_with(rows, cases)
        shared = self.shared.weights(self.counts)
        if self.draws:
            key = private_key(data, weights, self.seed + int(self.counts.sum()))
            unshared = np.maximum(UNSHARED - self.counts, 0)
            with jax.enable_x64(False):
                added = Counts(self.structure, jnp.asarray(np.asarray(added.cells)))
                shared += np.asarray(
                    weighted_rows.shared_weights(key, added, rows, self.draws, len(data), unshared, cases)
                )
        return self.recounted(counts, SharedWeights.of(shared, counts))

    def with_summed_rows(self, data: Data, weights: Float[np.ndarray, "rows"] | None) -> "CountedModel":
        """This model after the last of its rows: those whose gaps need summing out. They are fitted by EM."""
        if not em_refits.uses_em(self.structure, data, find_bias=lambda: self.bias):
            return self.with_rows(data, weights) if len(data) else self
        rows, cases = _padded(data, weights)
        refits = np.zeros((0, self.structure.cells))
        with jax.enable_x64(False):
            plain = Counts(self.structure, jnp.asarray(self.counts.astype(np.float32)))
            _, summed = split_rows(self.structure, rows, jnp.asarray(row_weights(cases, len(rows))))
            expected = em_refits.fitted_counts(plain, summed, self.prior)
            if self.draws:
                key = private_key(data, weights, self.seed + int(self.counts.sum()))
                shared = self.shared.weights(self.counts)
                refits = np.asarray(em_refits.refits(key, plain, shared, summed, expected))
        em = EMRefits.of(refits, self.counts + np.asarray(expected, float))
        probs = _estimated(self.structure, self.columns, em.expected, self.prior)
        _, counts = self._counts_with(rows, cases)
        return self.recounted(counts, SharedWeights.none(), probs=probs, em=em)

    def reopened(self) -> "CountedModel":
        """This model, ready for further rows. After EM, the expected counts take the place of the rows so far."""
        if self.em is None:
            return self
        expected = self.em.expected
        weights = np.zeros((0, len(expected)))
        if self.draws:
            with jax.enable_x64(False):
                weights = np.asarray(em_refits.mixed(public_key(self.seed), self.em.refits(), self.draws))
            weights = weights * np.maximum(expected - UNSHARED, 0) / weights.mean(0)
        return self.recounted(expected, SharedWeights.of(weights, expected))

    def _counts_with(self, rows: Data, cases: Float[np.ndarray, "rows"] | None) -> tuple[Counts, CellCounts]:
        """The counts of these rows, and their sum with the model's."""
        with jax.enable_x64(True):
            added = count_quietly(self.structure, rows, cases)
            return added, integers_if_possible(np.asarray((self._counts(None) + added).cells))

    def drawn_tables(self, most: int) -> np.ndarray:
        key = public_key(self.seed)
        prior = self.prior
        if self.em is not None:
            refits = self.em.refits()
            networks = em_refits.networks_of(key, refits, self._expected, self.target, prior, self.draws, self.families)
        else:
            shared = self.shared.weights(self.counts)
            networks = weighted_rows.complete(key, self._counts(None), self.target, shared, prior, self.families)
        return np.asarray(networks.probs)

    def spread_of_draws(self, is_log_odds: bool) -> Callable[[jax.Array], Spread]:
        return ranked_in(self.families)

    def _class_ends(self, options: Mapping[str, Any], level: float) -> Callable[[Data], LogOdds]:
        if options:
            raise JaxbnError(f"The method {self.own_method!r} has no option {listing(options)}.")
        networks = Network(self.structure, jnp.asarray(self.plausible))
        fitted = estimate(self._expected, self.prior)
        factors = self.weighted(np.ones((1, len(self.probs)), np.float32))
        plausible = WeightedNetworks(networks, fitted, self._counts(None), self.families, factors)
        return lambda cases: plausible.class_ends(self.target, cases, level)

    def _counts(self, rows: Data | None) -> Counts:
        return Counts(self.structure, jnp.asarray(self.counts))

    @property
    def _expected(self) -> Counts:
        """The counts that the tables are estimated from."""
        return self._counts(None) if self.em is None else Counts(self.structure, jnp.asarray(self.em.expected))

    def _own_batches(self, data: Data) -> Iterator[tuple[RowSelection, int, int]]:
        yield slice(None), self.draws, BATCH_ROWS


def apart(
    structure: Structure, data: Data, weights: Float[np.ndarray, "rows"] | None
) -> tuple[RowsToCount, RowsToCount]:
    """The rows for `with_rows`, and those for `with_summed_rows`."""
    is_summed = needs_summing(structure, data)
    plain, summed = (
        RowsToCount(data[part], None if weights is None else weights[part]) for part in (~is_summed, is_summed)
    )
    return plain, summed


def _estimated(
    structure: Structure, columns: Iterable[Column], counts: CellCounts, prior: float
) -> Float[np.ndarray, "cells"]:
    """The smoothed frequencies, in which a blank or a special code that no row has is no evidence.

    Such a state is equally likely in every class. Given that state, the column's children depend only on their other
    parents.
    """
    unseen = {}
    for column in columns:
        rows = table_of(structure, counts, column.name).reshape(-1, len(column.states)).sum(0)
        if states := [state for state in range(len(column.ordinary), len(rows)) if not rows[state]]:
            unseen[column.name] = states
    counts = counts.astype(float) if unseen else counts
    for name, states in unseen.items():
        for child in structure.children[name]:
            by_parent = np.moveaxis(table_of(structure, counts, child), structure.parents[child].index(name), 0)
            by_parent[states] = by_parent.sum(0)
    with jax.enable_x64(True):
        probs = np.array(estimate(Counts(structure, jnp.asarray(counts)), prior).probs)
    for name, states in unseen.items():
        table = table_of(structure, probs, name)
        chance = table[..., states].min()
        table *= (1 - chance * len(states)) / (1 - table[..., states].sum(-1, keepdims=True))
        table[..., states] = chance
    return probs


def _padded(data: Data, weights: Float[np.ndarray, "rows"] | None) -> tuple[Data, Float[np.ndarray, "rows"] | None]:
    """The rows and weights with empty rows added, so that batches of near sizes share a compiled kernel."""
    size = bucket(len(data), least=256, steps=8)
    padded_weights = None if weights is None else padded(weights, size)
    return padded(data, size, fill=-1), padded_weights


def whole_counts(network: Network, n: int, seed: int) -> CellCounts:
    """Whole counts near those that `n` rows are expected to give. Each table's counts sum to `n`."""
    structure = network.structure
    with jax.enable_x64(False):
        try:
            shares = joined(list(family_marginals(network, structure.variables).values()))
        except TooLargeError:
            shares = np.asarray(count(structure, sample(public_key(seed), network, SAMPLED_ROWS)).cells, float)
    tables = []
    for name in structure.variables:
        exact = n * shares[span(structure, name)] / shares[span(structure, name)].sum()
        rounded = np.floor(exact).astype(np.int32)
        # The cells with the largest remainders are rounded up.
        rounded[np.argsort(rounded - exact, kind="stable")[: n - rounded.sum()]] += 1
        tables.append(rounded)
    return np.concatenate(tables)
