"""Adds to a training set what tuning needs to know: the order of states, and which blanks have a state."""

from collections.abc import Collection, Mapping

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.classifier.settings import Gaps, Recipe
from jaxbn.classifier.training_set import TrainingSet
from jaxbn.core.learning.graphs import naive_bayes
from jaxbn.core.model.values import loose_key, match
from jaxbn.errors import JaxbnError, listing, notify
from jaxbn.methods.loglinear.blanks import blank_evidence
from jaxbn.methods.tuning.objectives import mccl

LEAST_IN_COMMON = 0.2
"""Rows are not balanced if that would keep less than this share of their weight, since too little would be left
to fit."""


def with_order(table: TrainingSet, frame: pd.DataFrame, recipe: Recipe, directions: Mapping[str, int]) -> TrainingSet:
    """Adds the positions of ordered states, and the constraints along them. `frame` has the rows of `table.data`."""
    if directions and recipe.objective is not mccl:
        raise JaxbnError("Monotone constraints need the default objective, 'mccl'; leave out the objective and prior.")
    if recipe.objective is None:
        return table
    states = table.structure.states
    weights = table.weights_or_ones
    positions = {}
    for column in table.columns:
        scale = column.positions(frame[column.name], table.values_of(column.name), weights)
        if scale is not None:
            positions[column.name] = scale
        elif column.name in directions and [loose_key(state) for state in column.states] == [0, 1]:
            positions[column.name] = np.arange(2.0)  # The categories 0 and 1 have an order for a constraint to follow.
    # The user's directions are those of the second class, but a `Structure` may list that as the first state.
    sign = 1 if match(table.classes[:1].tolist(), states[table.target]) == [0] else -1
    monotone = {name: sign * direction for name, direction in directions.items() if len(states.get(name, ())) > 1}
    return table._replace(positions=positions, monotone=monotone)


def with_blanks(table: TrainingSet, gaps: Gaps, tuned: bool) -> TrainingSet:
    """Gives a state for a blank to the columns that should have one under this setting of `gaps`.

    With "random", none has. The rows are then weighted so that blanks no longer follow the class.
    """
    if gaps == "state":
        return _with_blank_states(table, [column.name for column in table.columns])
    if not tuned or table.data.min() >= 0:
        return table
    weights = table.weights_or_ones
    with jax.enable_x64(False):
        evidence = blank_evidence(table.structure, table.target, table.data, weights, table.positions)
    if gaps == "random":
        if not evidence.telling:
            return table
        has_blank = np.any([table.values_of(name) < 0 for name in evidence.telling], axis=0)
        return table._replace(balanced_weights=_balanced_weights(has_blank, table.values_of(table.target), weights))
    if evidence.telling:
        notify(
            f"A blank in {listing(evidence.telling, len(evidence.telling))} is used as evidence, since it predicts the "
            "class in training. To sum blanks out instead, use gaps='random' or --gaps random."
        )
    # Summing a gap out can undo a monotone constraint, whereas a state cannot.
    with_gaps = [column.name for column in table.columns if (table.values_of(column.name) < 0).any()]
    return _with_blank_states(table, with_gaps if table.monotone else evidence.better_as_states)


def _with_blank_states(table: TrainingSet, names: Collection[str]) -> TrainingSet:
    columns = tuple(column.with_blank() if column.name in names else column for column in table.columns)
    # What a gap becomes in each variable. The last is the target, which has no gaps.
    gap_codes = np.array([len(column.states) - 1 if column.blank else -1 for column in columns] + [-1], np.int32)
    data = np.where(table.data < 0, gap_codes, table.data)
    states = {**table.structure.states, **{column.name: column.states for column in columns}}
    # The blank state has no place on an ordered column's scale.
    positions = {name: np.append(scale, [np.nan] if name in names else []) for name, scale in table.positions.items()}
    return table._replace(structure=naive_bayes(states, table.target), columns=columns, data=data, positions=positions)


def _balanced_weights(
    has_blank: Bool[np.ndarray, "rows"], labels: Int[np.ndarray, "rows"], weights: Float[np.ndarray, "rows"]
) -> Float[np.ndarray, "rows"] | None:
    """Weights under which every class has the same share of rows with a blank, and which sum to the effective rows.

    Blanks that follow the class would otherwise leak into the scores. None if the classes have too little in common.
    """
    _, classes = np.unique(labels, return_inverse=True)
    # Each class's weight of rows without a blank and with one: [classes, 2].
    totals = np.bincount(2 * classes + has_blank, weights, 2 * classes.max() + 2).reshape(-1, 2)
    shares = totals / totals.sum(1, keepdims=True)
    common_shares = shares.min(0)
    if common_shares.sum() < LEAST_IN_COMMON:
        return None
    factors = (common_shares / np.maximum(shares, 1e-300))[classes, has_blank.astype(int)]  # The floor avoids 0 / 0.
    # The classes keep their shares, so the effective rows are counted within each.
    sums = np.bincount(classes, weights * factors)
    squares = np.bincount(classes, weights * factors**2)
    effective_rows = (sums**2 / squares).sum()
    return np.asarray(weights * factors * effective_rows / (weights @ factors))
