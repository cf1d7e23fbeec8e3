"""Chooses the regression's columns on the host, in rounds of fitting and searching."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import entropy

from jaxbn.core.numerics.chunks import Progress, bucket
from jaxbn.core.numerics.distinct import distinct_as_they_come
from jaxbn.errors import JaxbnError
from jaxbn.methods.loglinear import search, settings
from jaxbn.methods.loglinear.admission import admitted
from jaxbn.methods.loglinear.basis import Basis, as_columns
from jaxbn.methods.loglinear.columns import RegressionColumns
from jaxbn.methods.loglinear.graph import Graph, TermVariables
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.posterior import Start, WeightsFit
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import Factors, free_classes
from jaxbn.methods.loglinear.shrinkage import Prior

NOT_FINITE = "The loss stopped being finite while tuning; fit with objective='likelihood'."


class Round(NamedTuple):
    """A set of columns, with a rough fit."""

    columns: Factors
    """The columns, numbering the functions of the basis."""
    padded: RegressionColumns
    """The same, as the kernels take them."""
    prior: Prior
    fit: WeightsFit
    losses: Float[np.ndarray, "turns"]
    """The training log loss after each turn of this round and the earlier ones."""
    noise: float
    """The last log loss, as a share of the classes' entropy."""

    @property
    def worth(self) -> Float[np.ndarray, "columns"]:
        """Each column's `shrinkage.worth`, with ties broken."""
        return np.asarray(self.fit.mode.worth)[: len(self.columns)] * search.tie_breakers(self.columns)


def fitted_round(
    basis: Basis, states: NumberedStates, sample: Sample, columns: Factors, earlier: Round | None, updates: int
) -> Round:
    """Fits these columns roughly. `updates` is the most times that the prior is updated.

    A column that was in the `earlier` round starts from its weights and its prior there.
    """
    width = bucket(len(columns), 128, 1 if len(columns) <= 512 else 2)
    padded = RegressionColumns.build(basis, states, columns, width)
    prior = Prior.build(basis, columns, width)
    start = Start.zeros(prior, classes=sample.counts.shape[1])
    if earlier:
        # The earlier columns are distinct and come first, so a column's group is its position there, if it has one.
        position = distinct_as_they_come(np.concatenate([earlier.columns, columns])).of_row[len(earlier.columns) :]
        kept = np.flatnonzero(position < len(earlier.columns))
        start.weights[kept] = np.asarray(earlier.fit.mode.weights)[position[kept]]
        effects = np.take_along_axis(np.asarray(earlier.fit.mode.effects), earlier.prior.group[:, position[kept]], 1)
        np.put_along_axis(start.effects, prior.group[:, kept], effects, 1)
    _, fit = sample.fit(states, padded, prior, start, updates, finish=False)
    losses = np.append(earlier.losses if earlier else [], fit.mode.losses)
    losses = losses[~np.isnan(losses)]
    if not len(losses):
        raise JaxbnError(NOT_FINITE)
    class_entropy = entropy(np.asarray(sample.class_totals) + 0.5)
    return Round(columns, padded, prior, fit, losses=losses, noise=losses[-1] / class_entropy)


def main_effects(basis: Basis, alone: search.ByFunction, most: int) -> Factors:
    """The constant and the smooth functions, as columns. If there are over `most`, the best `alone` are kept."""
    functions = np.flatnonzero(~basis.condition)
    needed = (functions == 0) | (basis.sign[functions] != 0)
    best_first = functions[np.lexsort((-alone[functions], ~needed))]
    return as_columns(np.sort(best_first[:most]))


def searched_rows(rows: int) -> Int[np.ndarray, "searched"] | slice:
    """The rows on which columns are chosen: all of them, or a fixed sample of a large table."""
    if rows <= settings.current.search_rows:
        return slice(None)
    return np.random.default_rng(0).permutation(rows)[: settings.current.search_rows]


def select(
    graph: Graph,
    basis: Basis,
    states: NumberedStates,
    sample: Sample,
    most: int,
    likely_terms: Callable[[float], Collection[TermVariables]],
    progress: Progress,
) -> Round:
    """Starts from the main effects, adds interactions while they help, and returns the last round.

    `most` limits the number of columns, and `graph` grows to hold them.
    `likely_terms` takes the main effects' `noise`, and gives the terms that need less evidence.
    """
    cases = np.asarray(sample.class_totals).sum()
    alone = search.worth_alone(basis, sample)
    columns = main_effects(basis, alone, most)
    current = fitted_round(basis, states, sample, columns, earlier=None, updates=settings.current.round_prior_updates)
    progress(len(current.losses))
    likely = likely_terms(current.noise)
    for _ in range(settings.current.search_rounds):
        residuals = search.Residuals(
            sample.values, sample.gaps, current.fit.slopes, current.fit.curvatures, sample.sweep
        )
        ranked = current.columns[np.argsort(-current.worth, kind="stable")]
        candidates = search.candidates(basis, states, residuals, ranked, graph.allows)
        chosen = admitted(graph, candidates, likely, current.noise, current.losses[-1], cases)
        if not chosen:
            break
        likely = ()  # Likely terms are favoured only in the first round.
        earlier = current
        columns = _best_columns(basis, earlier, chosen, most)
        current = fitted_round(basis, states, sample, columns, earlier, settings.current.round_prior_updates)
        progress(len(current.losses) - len(earlier.losses))
        if current.losses[-1] > (1 - settings.current.least_round_progress) * earlier.losses[-1]:
            break
    return current


def most_columns(basis: Basis, classes: int) -> int:
    """How many columns the regression may have.

    It is 512, or up to 2,048 for many features, categories or constrained rules, or fewer for very many classes.
    """
    # Every category, and the two smoothest functions of every ordered feature, should fit with 128 columns to spare.
    essential = int((~basis.condition & (basis.rank < 2)).sum())
    spare = 640 if basis.sign.any() else 128  # One constrained pair can bring 250 rules, so those need more.
    wanted = min(2048, bucket(essential + spare, 512))
    room = int(np.sqrt(2**26 / free_classes(classes)))  # The classes' roots may have 2**26 numbers.
    largest_power_of_two = 2 ** (room.bit_length() - 1)
    return min(wanted, largest_power_of_two)


def _best_columns(basis: Basis, current: Round, chosen: list[search.Candidate], most: int) -> Factors:
    """The next round's columns: the intercept, the essential main effects, and then the others by their worth."""
    columns = np.concatenate([current.columns, *(candidate.columns for candidate in chosen)])
    worth = np.concatenate([current.worth, *(candidate.worth for candidate in chosen)])
    main_effect = (columns[:, -2] == 0) & ~basis.condition[columns[:, -1]]
    essential = main_effect & (basis.rank[columns[:, -1]] < 2)
    useful = int((essential | (worth > settings.current.least_worth)).sum())
    has_features = columns.any(1)  # Only the intercept has none.
    best_first = np.lexsort((-worth, ~essential, has_features))  # The last key comes first.
    return columns[best_first[: min(most, bucket(useful, 128, 2))]]
