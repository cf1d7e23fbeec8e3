"""Applies the two settings that keep a model small: `max_features` and `interactions`."""

from collections.abc import Iterable
from typing import Any

import jax
import pandas as pd

from jaxbn.classifier.order_and_blanks import with_blanks
from jaxbn.classifier.settings import Gaps
from jaxbn.classifier.training_set import TrainingSet
from jaxbn.core.learning.graphs import naive_bayes
from jaxbn.errors import JaxbnError, quietly
from jaxbn.tables.columns.inputs import column_names


def with_best_features(table: TrainingSet, most: int | None, gaps: Gaps, tuned: bool) -> TrainingSet:
    """The training set with only its best columns, of which `most` is the largest number.

    Each column is judged with any state for a blank that it would have in the fit.
    """
    if most is None or most >= len(table.columns):
        return table
    from jaxbn.methods.loglinear.few_features import best_features

    with quietly():  # The columns that are kept get their notices later.
        judged = with_blanks(table, gaps, tuned)
    weights = judged.weights_or_ones if judged.balanced_weights is None else judged.balanced_weights
    rows = weights > 0
    with jax.enable_x64(False):
        names = best_features(
            judged.structure, table.target, judged.data[rows], weights[rows], judged.positions, table.monotone, most
        )
    columns = tuple(column for column in table.columns if column.name in names) or table.columns[:most]
    kept = [*(column.name for column in columns), table.target]
    return table._replace(
        structure=naive_bayes({name: table.structure.states[name] for name in kept}, table.target),
        columns=columns,
        data=table.data[:, [table.structure.index(name) for name in kept]],
        positions={name: scale for name, scale in table.positions.items() if name in kept},
        monotone={name: sign for name, sign in table.monotone.items() if name in kept},
    )


def interacting_groups(frame: pd.DataFrame, interactions: Any) -> list[list[str]] | None:
    """The groups of columns that may interact, under the frame's names. None allows any."""
    if interactions is None:
        return None
    if pd.api.types.is_bool(interactions):
        return None if interactions else []
    groups = list(interactions) if isinstance(interactions, Iterable) else [interactions]
    if isinstance(interactions, str) or not all(map(pd.api.types.is_list_like, groups)):
        raise JaxbnError(
            "Give interactions as True, False, or the groups of columns that may interact, such as "
            f"[('age', 'income')], not {interactions!r}."
        )
    return [column_names(frame, group) for group in groups]
