"""Decides what a counted model does with the training rows that have no class.

Leaving them out is unbiased if classes are missing completely at random. It is also the safer way, since under a wrong
graph such rows can pull the tables far from the classes. But if having a class follows a feature, the other rows
misrepresent the population, and then all rows are fitted by EM.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxbn.columns.inputs import TrainingTable, notice_unlabelled
from jaxbn.columns.weights import Weighting, cases_of, read_weights
from jaxbn.errors import TableError, notify, plural, recorded
from jaxbn.fitted.counted import Batch, CountedModel
from jaxbn.learning.gaps import biasing_gaps
from jaxbn.model.values import match, recode

Respell = Callable[[pd.DataFrame], pd.DataFrame]


def with_unlabelled(
    model: CountedModel, table: TrainingTable, weighting: Weighting, respell: Respell
) -> tuple[CountedModel, Batch] | None:
    """The model fitted again to all rows, and those rows, if leaving some out is biased. There is a notice either way."""
    batch = _all_rows(model, table, weighting, respell)
    bias = None if batch is None else biasing_gaps(model.structure, *batch, only=model.target)
    if batch is None or bias is None:
        notice_unlabelled(table)
        return None
    notify(
        f"Fitted {plural(int(table.unlabelled.sum()), 'row')} without a class by EM, since having a class follows "
        f"{bias.column!r}. That relies on the graph; to leave them out instead, drop them from the table.",
        kind="unlabelled_rows",
    )
    return replace(model.emptied(), bias=bias).fitted(*batch), batch


def _all_rows(model: CountedModel, table: TrainingTable, weighting: Weighting, respell: Respell) -> Batch | None:
    """The rows with a class and without. It is None if the latter have cells or weights that cannot be read."""
    try:
        with recorded(lambda _: None):  # The rows with a class have had their notices.
            cases = cases_of(read_weights(table.weights, (table.labels.codes >= 0) | table.unlabelled), weighting)
            data = model.encode(respell(table.frame[cases > 0]), "missing").astype(np.int32)
    except TableError:
        return None
    state_of_class = match(table.labels.classes.tolist(), model.structure.states[model.target])
    data[:, model.structure.index(model.target)] = recode(table.labels.codes[cases > 0], state_of_class)
    return Batch(data, None if np.isin(cases, (0, 1)).all() else cases[cases > 0])
