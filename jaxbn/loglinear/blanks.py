"""Finding the columns whose gaps say something about the class."""

from collections.abc import Mapping

import numpy as np
from jax.typing import ArrayLike

from jaxbn.loglinear import search, selection
from jaxbn.loglinear.basis import Basis
from jaxbn.loglinear.canonical import canonical
from jaxbn.loglinear.mixture import States
from jaxbn.loglinear.sample import Sample
from jaxbn.model.structure import Structure

EFFECT_VARIANCE = 2.0
"""The prior variance of a blank's effect on the log-odds, if it has one."""
PRIOR_ODDS = 0.2
"""That any one of a table's columns has gaps that are evidence."""
SAMPLE_ROWS = 2**13
BLANK_ROWS = 2**10
"""A large table is judged on so many rows, and up to so many more of each column's blanks."""


def telling_gaps(
    naive: Structure, target: str, data: np.ndarray, weights: np.ndarray, positions: Mapping[str, ArrayLike]
) -> list[str]:
    """The features whose being missing predicts the class beyond what the observed values do.

    Each is judged by its Bayes factor against a model of main effects in which the gaps are summed out. So gaps that
    merely follow another column are not evidence.
    """
    structure, data, weights, _ = canonical(naive, target, data, weights, positions)
    gappy = np.flatnonzero(data.min(0) < 0)
    if not len(gappy):
        return []
    kept = _enough_rows(data[:, gappy] < 0)
    data = data[kept]
    weights = weights[kept]
    basis = Basis.build(structure, target, data, weights, positions, {})
    states = States.build(structure, target, basis)
    classes = len(structure.states[target])
    sample = Sample.build(states, classes, data, weights)
    alone = search.worth_alone(basis, np.asarray(sample.values), np.asarray(sample.classes))
    columns = selection.main_effects(basis, alone, selection.most_columns(basis, len(data), classes))
    fit = selection.fitted_round(basis, states, sample, columns, None, updates=2).fit
    slopes, curvatures = (np.asarray(part, float)[: len(data)] for part in (fit.slopes, fit.curvatures))
    blank = (data[:, gappy] < 0).T.astype(float)
    inside = blank @ curvatures
    whole = curvatures.sum(0) + 1e-30
    gains, _ = search.log_bayes_factor(
        blank @ slopes - inside / whole * slopes.sum(0), inside * (1 - inside / whole), EFFECT_VARIANCE
    )
    gains = np.asarray(gains).sum(1) * max(1, slopes.shape[1] - 1) / slopes.shape[1]
    return [structure.variables[column] for column in gappy[gains > np.log(len(gappy) / PRIOR_ODDS)]]


def _enough_rows(blank: np.ndarray) -> np.ndarray:
    """The rows to judge on. They are chosen without looking at the class, so the comparison stays fair."""
    order = np.random.default_rng(0).permutation(len(blank))
    early = (blank[order] & (blank[order].cumsum(0) <= BLANK_ROWS)).any(1)
    return np.sort(order[early | (np.arange(len(blank)) < SAMPLE_ROWS)])
