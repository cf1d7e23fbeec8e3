"""Encodes a table that has no target, with the bins and categories that a counted classifier would give it."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.classifier.preparing import binning_of, learn_columns
from jaxbn.core.model.values import WEIGHTS
from jaxbn.errors import TableError, silenced
from jaxbn.tables.columns.account import Rules, account_of
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.inputs import column_names, features
from jaxbn.tables.columns.spelling import judged
from jaxbn.tables.columns.stray_rows import stray_rows
from jaxbn.tables.columns.weights import read_weights


class WholeTable(NamedTuple):
    """The variables of a table in its own order, and its rows."""

    columns: list[Column]
    data: Int[np.ndarray, "rows variables"]
    weights: Float[np.ndarray, "rows"]

    @property
    def states(self) -> dict[str, tuple[Any, ...]]:
        return {column.name: column.states for column in self.columns}


def encode_whole_table(
    cells: pd.DataFrame, ignore: Collection[str], weights: str | None, settings: Mapping[str, Any]
) -> WholeTable:
    """Encodes a file's `cells`. The `settings` are those of `BNClassifier` for columns and weights."""
    frame, _ = features(cells)
    if not weights and WEIGHTS in frame:
        weights = WEIGHTS
    weight_columns = column_names(frame, [weights] if weights else [])
    given_weights = frame[weight_columns[0]] if weight_columns else None
    frame = frame.drop(columns=[*column_names(frame, ignore), *weight_columns, WEIGHTS], errors="ignore")
    if frame.empty:
        raise TableError("The table has no rows or no columns to learn from.")
    is_case = np.ones(len(frame), bool)
    is_case[stray_rows(frame.iloc[:, :-1], frame.iloc[:, -1])] = False
    row_weights = read_weights(given_weights, is_case)
    if not row_weights.any():
        raise TableError("Every weight is zero, so there is no row to learn from.")
    for name, values in frame.items():  # Other rows are blanked, not dropped, so that messages keep the row numbers.
        frame[name] = values.where(row_weights > 0)

    binning = binning_of(frame, settings)
    frame = judged(frame, binning.categorical)
    rules = Rules(settings["weighting"], features={*binning.categorical, *binning.cuts}, finds_groups=False)
    account = account_of(frame, np.zeros(len(frame), int), row_weights, None, rules)
    columns = learn_columns(frame, account, binning, tuned=False, find_identifiers=True)
    if not columns:
        raise TableError("No column is left to learn from.")
    with silenced("pooled_value"):
        data = np.stack([column.encode(frame[column.name], "missing").astype(np.int16) for column in columns], 1)
    return WholeTable(columns, data, account.cases)
