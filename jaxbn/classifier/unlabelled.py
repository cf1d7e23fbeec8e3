"""Decides what a counted model does with the training rows that have no class.

Leaving them out is unbiased if classes are missing completely at random. It is also the safer way, since under a wrong
graph such rows can pull the tables far from the classes. But if having a class follows a feature, the other rows
misrepresent the population, and then all rows are fitted by EM.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxbn.classifier.fitted.counted import CountedModel, RowsToCount
from jaxbn.core.learning.gaps import dependent_gaps
from jaxbn.core.model.values import match, recode
from jaxbn.errors import Notice, TableError, notify, plural, quietly
from jaxbn.tables.columns.inputs import TrainingRows, TrainingTable, notice_unlabelled, unless_ones
from jaxbn.tables.columns.weights import read_weights

Respell = Callable[[pd.DataFrame], pd.DataFrame]


def with_unlabelled(
    model: CountedModel, table: TrainingTable, rows: TrainingRows, respell: Respell
) -> tuple[CountedModel, RowsToCount] | None:
    """The model fitted again to all rows, and those rows. It is None if leaving out the unlabelled ones is unbiased.

    A notice says which was done.
    """
    with quietly() as notices:  # The rows with a class have had their notices already.
        batch = _all_rows(model, table, rows, respell)
    bias = None if batch is None else dependent_gaps(model.structure, [model.target], *batch)
    if batch is None or bias is None:
        notice_unlabelled(table)
        return None
    notify(
        f"Fitted {plural(int(table.unlabelled.sum()), 'row')} without a class by EM, since having a class follows "
        f"{bias.column!r}. That relies on the graph; to leave them out instead, drop them from the table.",
        kind="unlabelled_rows",
    )
    _notice_unknown_values(notices)
    return replace(model.emptied(), bias=bias).fitted(*batch), batch


def notice_selected_batch(model: CountedModel, table: TrainingTable, rows: TrainingRows, respell: Respell) -> None:
    """Says so if a batch shows that leaving out its rows without a class is biased."""
    with quietly():
        batch = _all_rows(model, table, rows, respell)
    bias = None if batch is None else dependent_gaps(model.structure, [model.target], *batch)
    if bias is not None:
        notify(
            f"Having a class follows {bias.column!r}, and fitting in batches leaves out the rows without one, which "
            "biases the tables; use `fit` on rows that are all in memory, which fits them by EM.",
            kind="biased_counts",
            column=model.target,
        )


def _notice_unknown_values(notices: list[Notice]) -> None:
    for notice in notices:
        if notice.kind == "unknown_value":
            notify(f"{notice} No row with a class has that, so such cases are judged by their other values alone.")


def _all_rows(model: CountedModel, table: TrainingTable, rows: TrainingRows, respell: Respell) -> RowsToCount | None:
    """The rows with a class and without. It is None if the latter have cells or weights that cannot be read."""
    try:
        weights = read_weights(table.weights, (table.labels.codes >= 0) | table.unlabelled)
        # A weight is worth as many cases as it is among the rows with a class.
        labelled_weight = weights[~table.unlabelled].sum() or 1
        cases_per_weight = rows.account.weights.sum() / labelled_weight or 1
        cases = weights * cases_per_weight
        data = model.encode(respell(table.frame[cases > 0]), "missing").astype(np.int32)
    except TableError:
        return None
    state_of_class = match(table.labels.classes.tolist(), model.structure.states[model.target])
    data[:, model.structure.index(model.target)] = recode(table.labels.codes[cases > 0], state_of_class)
    return RowsToCount(data, unless_ones(cases[cases > 0]))
