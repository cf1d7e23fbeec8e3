"""Choosing the regression's columns on the host, in rounds of fitting and searching."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.stats import entropy

from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.loglinear import search
from jaxbn.loglinear.admission import admitted
from jaxbn.loglinear.basis import ORDER, Basis
from jaxbn.loglinear.columns import Columns
from jaxbn.loglinear.graph import Graph, Term
from jaxbn.loglinear.mixture import States
from jaxbn.loglinear.posterior import WeightsFit
from jaxbn.loglinear.regression import free_classes
from jaxbn.loglinear.sample import Sample
from jaxbn.loglinear.search import Candidate, Residuals
from jaxbn.loglinear.shrinkage import Prior, groups_of
from jaxbn.numerics.chunks import Progress, bucket

MAX_NUMBERS = 2**30
"""In the matrix of rows by columns."""
ROUNDS = 6
ROUND_UPDATES = 4
"""Of the prior, in one round."""
LEAST_PROGRESS = 0.03
"""The search ends with a round that lowers the log loss by less than this share."""
LEAST_WORTH = 0.05
"""Columns that are worth less are kept only while there is room to spare."""


class Round(NamedTuple):
    """A set of columns, with a rough fit."""

    columns: np.ndarray
    """`[columns, ORDER]`, numbering the functions of the basis."""
    padded: Columns
    prior: Prior
    fit: WeightsFit
    losses: np.ndarray
    """The training log loss after each turn of this round and the earlier ones."""
    noise: float
    """The last log loss, as a share of the classes' entropy."""

    @property
    def worth(self) -> np.ndarray:
        return np.asarray(self.fit.worth)[: len(self.columns)]


def fitted_round(
    basis: Basis,
    states: States,
    sample: Sample,
    columns: np.ndarray,
    earlier: Round | None,
    updates: int = ROUND_UPDATES,
) -> Round:
    """Columns that the `earlier` round had start from their weights and prior there."""
    width = bucket(len(columns), 128, 2)
    padded = Columns.build(basis, states, columns, width)
    prior = Prior.build(basis, columns, width)
    weights = np.zeros((width, free_classes(sample.classes.shape[1])), np.float32)
    effects = np.zeros(prior.group.shape, np.float32)
    if earlier:
        old = groups_of(np.concatenate([earlier.columns, columns]))[len(earlier.columns) :]
        kept = np.flatnonzero(old < len(earlier.columns))
        weights[kept] = np.asarray(earlier.fit.weights)[old[kept]]
        found = np.take_along_axis(np.asarray(earlier.fit.effects), earlier.prior.group[:, old[kept]], 1)
        np.put_along_axis(effects, prior.group[:, kept], found, 1)
    fit = sample.fit(states, padded, prior, (weights, effects), updates, finish=False)[1]
    losses = np.append(earlier.losses if earlier else [], fit.losses)
    losses = losses[~np.isnan(losses)]
    if not len(losses):
        raise JaxbnError("The loss stopped being finite while tuning; fit with objective='likelihood'.")
    return Round(columns, padded, prior, fit, losses, losses[-1] / entropy(np.asarray(sample.classes).sum(0) + 0.5))


def main_effects(basis: Basis, alone: np.ndarray, most: int) -> np.ndarray:
    """The constant and the smooth functions as columns; of too many, those that are worth most `alone`."""
    functions = np.flatnonzero(~basis.condition)
    needed = (functions == 0) | (basis.sign[functions] != 0)
    functions = np.sort(functions[np.lexsort((-alone[functions], ~needed))[:most]])
    return np.pad(functions[:, None], ((0, 0), (ORDER - 1, 0)))


def select(
    graph: Graph, basis: Basis, states: States, sample: Sample, most: int, likely: Collection[Term], progress: Progress
) -> Round:
    """At `most` so many columns. `graph` grows to hold them. The `likely` terms need less evidence than others."""
    classes = np.asarray(sample.classes)
    alone = search.worth_alone(basis, np.asarray(sample.values), classes)
    current = fitted_round(basis, states, sample, main_effects(basis, alone, most), None)
    progress(len(current.losses))
    for _ in range(ROUNDS):
        residuals = Residuals(sample.values, sample.gaps, current.fit.slopes, current.fit.curvatures)
        found = search.candidates(basis, states, residuals, current.columns, current.worth, alone)
        chosen = admitted(graph, found, likely, current.noise, current.losses[-1], classes.sum())
        if not chosen:
            break
        earlier = current
        likely = ()
        current = fitted_round(basis, states, sample, _best_columns(basis, earlier, chosen, most), earlier)
        progress(len(current.losses) - len(earlier.losses))
        if current.losses[-1] > (1 - LEAST_PROGRESS) * earlier.losses[-1]:
            break
    return current


def most_columns(basis: Basis, rows: int, classes: int) -> int:
    """512, or more for many features or categories, or fewer for very many rows or classes."""
    essential = int((~basis.condition & (basis.rank < 2)).sum())
    wanted = min(2048, bucket(essential + 128, 512))
    room = min(MAX_NUMBERS // rows, int(np.sqrt(2**26 / free_classes(classes))))
    if room < 128:
        raise TooLargeError(
            f"Tuning takes at most {MAX_NUMBERS // 128:,} rows, not {rows:,}; fit on a sample, or count the tables "
            "with objective='likelihood'."
        )
    return min(wanted, 1 << room.bit_length() - 1)


def _best_columns(basis: Basis, current: Round, chosen: list[Candidate], most: int) -> np.ndarray:
    columns = np.concatenate([current.columns, *(candidate.columns for candidate in chosen)])
    worth = np.concatenate([current.worth, *(candidate.worth for candidate in chosen)])
    single = (columns[:, -2] == 0) & ~basis.condition[columns[:, -1]]
    essential = single & (basis.rank[columns[:, -1]] < 2)
    useful = (essential | (worth > LEAST_WORTH)).sum()
    return columns[np.lexsort((-worth, ~essential, columns.any(1)))[: min(most, bucket(int(useful), 128, 2))]]
