"""Decides which columns' blanks are better given a state of their own than summed out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.compiling import light_jit
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import search, selection, settings
from jaxbn.methods.loglinear.basis import Basis, Positions
from jaxbn.methods.loglinear.canonical import canonical
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import RowWeights

_log_bayes_factor = light_jit(search.log_bayes_factor)


class BlankEvidence(NamedTuple):
    """What training shows of the features that have gaps. Both lists are sorted."""

    better_as_states: list[str]
    """The features whose blank is expected to predict new rows better as a state. Its effect is shrunk as any other."""
    telling: list[str]
    """Those among them whose being missing clearly predicts the class."""


def blank_evidence(
    naive: Structure, target: str, data: Data, weights: RowWeights, positions: Positions
) -> BlankEvidence:
    """Judges each feature's blank against a model of main effects in which the gaps are summed out.

    So gaps that merely follow another column are not evidence. A blank that says nothing of the class is better summed
    out, since the other columns then stand in for the missing value.
    """
    structure, data, weights, _ = canonical(naive, target, data, weights, positions)
    gappy = np.flatnonzero(data.min(0) < 0)
    kept = _enough_rows(data[:, gappy] < 0)
    data = data[kept]
    weights = weights[kept]

    # Fit the main effects roughly.
    basis = Basis.build(structure, target, data, weights, positions, {})
    states = NumberedStates.build(structure, target, basis)
    classes = len(structure.states[target])
    sample = Sample.build(states, classes, data, weights, Sweep())
    most = selection.most_columns(basis, classes)
    columns = selection.main_effects(basis, search.worth_alone(basis, sample), most)
    fit = selection.fitted_round(
        basis, states, sample, columns, earlier=None, updates=settings.current.round_prior_updates
    ).fit

    # Test each blank's indicator as a further column, with the intercept taken out of it.
    slopes = np.asarray(fit.slopes, float)[: len(data)]
    curvatures = np.asarray(fit.curvatures, float)[: len(data)]
    is_blank = (data[:, gappy] < 0).T.astype(float)
    blank_curvature = is_blank @ curvatures
    blank_share = blank_curvature / (curvatures.sum(0) + 1e-30)
    slope = is_blank @ slopes - blank_share * slopes.sum(0)
    curvature = blank_curvature * (1 - blank_share)
    by_class, _ = _log_bayes_factor(slope, curvature, settings.current.blank_effect_variance)
    # The scores of k classes have k - 1 degrees of freedom.
    free_share = max(1, slopes.shape[1] - 1) / slopes.shape[1]
    is_telling = np.asarray(by_class).sum(1) * free_share > np.log(len(gappy) / settings.current.blank_prior_odds)

    # By Akaike's rule, a weight gains z² / 2 - 1 in the log likelihood of new rows.
    z_squared = slope**2 / (curvature + 1 / settings.current.blank_effect_variance)
    gains = (z_squared / 2 - 1).sum(1)
    is_better = is_telling | (gains > 0)
    return BlankEvidence(
        better_as_states=sorted(structure.variables[k] for k in gappy[is_better]),
        telling=sorted(structure.variables[k] for k in gappy[is_telling]),
    )


def _enough_rows(blank: Bool[np.ndarray, "rows features"]) -> Int[np.ndarray, "kept"]:
    """The rows to judge on. They are chosen without looking at the class, so the comparison stays fair."""
    order = np.random.default_rng(0).permutation(len(blank))
    has_early_blank = (blank[order] & (blank[order].cumsum(0) <= settings.current.blank_extra_rows)).any(1)
    return np.sort(order[has_early_blank | (np.arange(len(blank)) < settings.current.sample_rows)])
