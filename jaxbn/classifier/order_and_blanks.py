"""What a tuned model needs to know of its columns: the order of their states, and which blanks are evidence."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd

from jaxbn.classifier.settings import Recipe
from jaxbn.errors import JaxbnError, listing, notify
from jaxbn.learning.graphs import naive_bayes
from jaxbn.loglinear.blanks import telling_gaps
from jaxbn.model.values import loose_key, match, storable
from jaxbn.tuning.objectives import mccl

if TYPE_CHECKING:
    from jaxbn.classifier.training_set import TrainingSet

LEAST_IN_COMMON = 0.2
"""Rows are not balanced if that would keep less than this share of their weight."""


def with_order(
    plan: "TrainingSet", frame: pd.DataFrame, recipe: Recipe, directions: Mapping[str, int]
) -> "TrainingSet":
    """With the positions of ordered states, and the constraints along them. `frame` has the rows of `plan.data`."""
    if directions and recipe.objective is not mccl:
        raise JaxbnError("Monotone constraints need the default objective, 'mccl'; leave out the objective and prior.")
    if recipe.objective is None:
        return plan
    weights = np.ones(len(frame)) if plan.weights is None else plan.weights
    positions = {}
    for column in plan.columns:
        found = column.positions(frame[column.name], plan.data[:, plan.structure.index(column.name)], weights)
        if found is None and column.name in directions and [loose_key(s) for s in column.states] == [0, 1]:
            found = np.arange(2.0)
        if found is not None:
            positions[column.name] = found
        if column.name in directions and (codes := [code for code in column.codes if np.isfinite(code)]):
            notify(
                f"The monotone constraint on {column.name!r} does not apply to the special code"
                f"{'s' * (len(codes) > 1)} {listing(map(storable, codes))}; give cut points to avoid that."
            )
    sign = 1 if match(plan.classes[:1].tolist(), plan.structure.states[plan.target]) == [0] else -1
    monotone = {
        name: sign * direction for name, direction in directions.items() if len(plan.structure.states.get(name, ())) > 1
    }
    return plan._replace(positions=positions, monotone=monotone)


def with_blanks(plan: "TrainingSet", evidence: bool) -> "TrainingSet":
    """If blanks may be `evidence`, with a state for those of each column where training shows that they are."""
    if plan.data.min() >= 0:
        return plan
    weights = np.ones(len(plan.data)) if plan.weights is None else plan.weights
    with jax.enable_x64(False):
        telling = sorted(telling_gaps(plan.structure, plan.target, plan.data, weights, plan.positions))
    if not telling:
        return plan
    if not evidence:
        lacking = (plan.data[:, [plan.structure.index(name) for name in telling]] < 0).any(1)
        return plan._replace(balanced_weights=_balanced(np.asarray(lacking), plan.data[:, -1], weights))
    notify(
        f"A blank in {listing(telling, len(telling))} is used as evidence, since it predicts the class in training. "
        "To sum blanks out instead, use gaps='random' or --gaps random."
    )
    columns = tuple(column.with_blank() if column.name in telling else column for column in plan.columns)
    blank = np.array([len(column.states) - 1 if column.blank else -1 for column in columns] + [-1], np.int32)
    states = {**plan.structure.states, **{column.name: column.states for column in columns}}
    return plan._replace(
        structure=naive_bayes(states, plan.target),
        columns=columns,
        data=np.where(plan.data < 0, blank, plan.data),
        positions={name: np.append(own, [np.nan] * (name in telling)) for name, own in plan.positions.items()},
    )


def _balanced(blank: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Weights under which every class has the same share of `blank` rows, and which sum to the effective rows.

    Blanks that follow the class would otherwise leak into the scores. None if the classes have too little in common.
    """
    classes = np.unique(labels, return_inverse=True)[1]
    rows = np.bincount(2 * classes + blank, weights, 2 * classes.max() + 2).reshape(-1, 2)
    shares = rows / rows.sum(1, keepdims=True)
    if shares.min(0).sum() < LEAST_IN_COMMON:
        return None
    factors = (shares.min(0) / np.maximum(shares, 1e-300))[classes, blank.astype(int)]
    # The classes keep their shares, so the effective rows are counted within each.
    effective = (np.bincount(classes, weights * factors) ** 2 / np.bincount(classes, weights * factors**2)).sum()
    return np.asarray(weights * factors * effective / (weights @ factors))
