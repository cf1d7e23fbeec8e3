"""Chooses the few features whose main effects predict the class best, by backward elimination."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int

from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.sweep import Sweep
from jaxbn.methods.loglinear import search, selection, settings
from jaxbn.methods.loglinear.basis import Basis, Positions
from jaxbn.methods.loglinear.canonical import canonical
from jaxbn.methods.loglinear.mixture import NumberedStates
from jaxbn.methods.loglinear.sample import Sample
from jaxbn.methods.loglinear.shapes import RowWeights


def best_features(
    naive: Structure,
    target: str,
    data: Data,
    weights: RowWeights,
    positions: Positions,
    monotone: Mapping[str, int],
    most: int,
) -> list[str]:
    """The names of the best features. `most` limits their number.

    Each round fits the main effects of the features that are left, and drops half of the surplus.
    """
    ordered = set(positions)
    if any(monotone.values()):  # A monotone constraint is about the second class, so the classes must keep their order.
        ordered.add(target)
    structure, data, weights, _ = canonical(naive, target, data, weights, ordered)
    searched = selection.searched_rows(len(data))
    basis = Basis.build(structure, target, data, weights, positions, monotone)
    states = NumberedStates.build(structure, target, basis)
    classes = len(structure.states[target])
    sample = Sample.build(states, classes, data[searched], weights[searched], Sweep())
    columns = selection.main_effects(basis, search.worth_alone(basis, sample), selection.most_columns(basis, classes))

    current = None
    feature = basis.variable[columns[:, -1]]  # The intercept has -1.
    while (surplus := len(set(feature)) - 1 - most) > 0:
        current = selection.fitted_round(basis, states, sample, columns, current, settings.current.round_prior_updates)
        roots = np.asarray(current.fit.mode.roots, float)[..., : len(columns)]
        fitted = np.asarray(current.fit.mode.weights, float)[: len(columns)].T
        dropped = _least_needed(fitted, roots.mT @ roots, feature, count=(surplus + 1) // 2)
        columns = columns[~np.isin(feature, dropped)]
        feature = basis.variable[columns[:, -1]]
    return [structure.variables[variable] for variable in np.unique(feature[feature >= 0])]


def _least_needed(
    weights: Float[np.ndarray, "classes columns"],
    covariance: Float[np.ndarray, "classes columns columns"],
    feature: Int[np.ndarray, "columns"],
    count: int,
) -> list[int]:
    """The `count` features that the fit can best do without, under Laplace's approximation.

    Setting a feature's weights w to zero raises the penalised loss by w' S⁻¹ w / 2, where S is their covariance. The
    other weights are then conditioned on that, so of two features that say the same, only one is dropped cheaply.
    """
    columns_of = {int(variable): np.flatnonzero(feature == variable) for variable in np.unique(feature[feature >= 0])}

    def rise(variable: int) -> float:
        own = columns_of[variable]
        own_weights = weights[:, own, None]
        return float((own_weights * np.linalg.solve(covariance[:, own[:, None], own], own_weights)).sum())

    dropped = []
    for _ in range(count):
        dropped.append(min(columns_of, key=rise))
        own = columns_of.pop(dropped[-1])
        slopes = np.linalg.solve(covariance[:, own[:, None], own], covariance[:, own]).mT
        weights = weights - (slopes @ weights[:, own, None])[..., 0]
        covariance = covariance - slopes @ covariance[:, own]
    return dropped
