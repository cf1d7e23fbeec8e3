"""The steps from a training table to a `FittedState`, for a whole table or a batch at a time.

Each takes the `params` of a `BNClassifier`, which are its arguments by name.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from jaxbn.classifier import class_settings, settings, streaming, training, unlabelled
from jaxbn.classifier.fitted.counted import CountedModel, RowsToCount
from jaxbn.classifier.fitted.heaps import Heap, find_heaps
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.profile import Profile, column_counts, incomplete_cases
from jaxbn.classifier.fitted.score_bins import score_rows
from jaxbn.classifier.preparing import prepare_training_set, rules_of
from jaxbn.classifier.state import FittedState
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.chunks import Progress
from jaxbn.core.numerics.compiling import effort_for
from jaxbn.errors import JaxbnError
from jaxbn.tables.columns import inputs
from jaxbn.tables.columns.account import Account
from jaxbn.tables.columns.inputs import TrainingRows, TrainingTable
from jaxbn.tables.columns.numerals import is_label
from jaxbn.tables.columns.spelling import dialect_of, judged
from jaxbn.tables.columns.weights import Weighting

EstimatorParams = Mapping[str, Any]


def training_rows(
    params: EstimatorParams, table: TrainingTable, batch: bool = False, by_class: bool = True
) -> TrainingRows:
    """The table as it is fitted: with its cells respelt, and its rows weighed.

    A `batch` may lack some classes. The weights may set the class shares only if `by_class` is true.
    """
    structure = params["structure"]
    if not table.named and isinstance(structure, Structure):
        # An array's columns are the structure's features, in order.
        names = [name for name in structure.variables if name != table.labels.name]
        if len(names) == table.frame.shape[1]:
            table = table._replace(frame=table.frame.set_axis(names, axis=1))
    rules = rules_of(table.frame, params, table.labels.name)
    rules = rules._replace(by_class=by_class and rules.by_class, needs_several_groups=True)
    return table.rows(lambda frame: judged(frame, _label_columns(params, frame)), rules, batch)


def _label_columns(params: EstimatorParams, frame: pd.DataFrame) -> list[str]:
    """The columns whose cells are declared to be labels, though they may look like numbers."""
    names = inputs.column_names(frame, () if params["categorical"] is None else params["categorical"])
    states = params["structure"].states if isinstance(params["structure"], Structure) else {}
    with_label_states = [name for name in frame if any(is_label(state) for state in states.get(name, ()))]
    return [*names, *with_label_states]


def fit_rows(
    params: EstimatorParams, rows: TrainingRows, progress: Progress | None = None, streamed: bool = False
) -> FittedState:
    """Fits the model to the rows that have a class. Rows that are `streamed` will be followed by more."""
    frame, named, labels, account = rows
    recipe = settings.Recipe.of(params)
    with effort_for(frame.size * len(labels.classes)):
        table = prepare_training_set(rows, recipe, params)
        class_settings.check_costs(params["costs"], table.classes, labels)
        if params["class_shares"] is not None:  # Wrong shares are refused now, and not at the first prediction.
            class_settings.shares_for(params["class_shares"], table.classes)
        seed = settings.seed_of(params["random_state"])
        model, start, left_out = training.trained(
            table, recipe, params["costs"], params["draws"], seed, progress, streamed
        )
    labelled = account.among(labels.codes >= 0)
    model = model.with_factors(labelled.class_factors(table.values_of(table.target), len(table.classes)))
    heaps = find_heaps(model.columns, frame, account.for_columns, account.is_a_sample)
    batch = RowsToCount(table.data, inputs.unless_ones(labelled.for_columns))
    return FittedState(
        model,
        source=inputs.Source(list(frame.columns), named, dialect_of(frame)),
        profile=_profile(model, batch, account, heaps, start, left_out),
        counts_cases=account.counts_cases,
        rows=_to_resample(RowsToCount(table.data, table.weights)),
        candidates=table.candidates,
    )


def with_unlabelled(fitted: FittedState, table: TrainingTable, rows: TrainingRows) -> FittedState:
    """A counted model that has also learned from the table's rows without a class, where that helps."""
    as_trained = partial(fitted.as_trained, named=table.named)
    refitted = unlabelled.with_unlabelled(cast(CountedModel, fitted.model), table, rows, as_trained)
    if refitted is None:
        return fitted
    model, batch = refitted
    profile = _profile(model, batch, rows.account, cast(Profile, fitted.profile).heaps)
    return replace(fitted, model=model, profile=profile, rows=_to_resample(batch))


def _profile(
    model: Model,
    batch: RowsToCount,
    account: Account,
    heaps: Mapping[str, Heap],
    start: Model | None = None,
    left_out: np.ndarray | None = None,
) -> Profile:
    """The summary of the training rows for `drift`. `ScoreRows` describes `start` and `left_out`."""
    columns = column_counts(model, *batch, account.is_a_sample)
    scores = score_rows(*batch, account.is_a_sample, start, left_out)
    return Profile(columns, scores, heaps, incomplete=incomplete_cases(model, *batch))


def _to_resample(batch: RowsToCount) -> Data | None:
    """The rows for the interval methods that resample them. It is None for weighted rows, which they cannot take."""
    return batch.data.astype(np.int16) if batch.weights is None else None


def first_batch(params: EstimatorParams, table: TrainingTable, may_lack_classes: bool) -> FittedState:
    """Learns the bins and the graph from the first batch of `partial_fit`, and counts it."""
    rows = training_rows(params, table, batch=may_lack_classes, by_class=False)
    if table.weights is not None and rows.account.is_relative:
        raise JaxbnError(streaming.RELATIVE_WEIGHTS)
    fitted = fit_rows(params, rows, streamed=True)
    _check_unlabelled(fitted, fitted.model, table, rows)
    streaming.notice_biased_batch(fitted.model.bias)
    return fitted


def next_batch(
    params: EstimatorParams, fitted: FittedState, table: TrainingTable, independent: bool
) -> tuple[FittedState, RowsToCount]:
    """The state with any new categories and classes of a batch, and the batch's rows, which it has yet to count.

    Rows that are known to be `independent` count once each, and are not searched for groups.
    """
    weighting: Weighting = "frequency" if independent or table.weights is not None else params["weighting"]
    rows = fitted.later_rows(table, weighting, finds_groups=not independent)
    rare = fitted.rare
    if rare is None and not isinstance(params["structure"], Structure):
        rare = streaming.RareCategories(_label_columns(params, pd.DataFrame(columns=fitted.source.inputs)))
    model, data = streaming.encode_batch(cast(CountedModel, fitted.model).reopened(), rows, rare)
    _check_unlabelled(fitted, model, table, rows)
    batch = RowsToCount(data, rows.cases)
    labelled = rows.frame[rows.labels.codes >= 0]
    profile = fitted.profile and fitted.profile.with_batch(fitted.model, model, labelled, *batch)
    return replace(fitted, model=model, profile=profile, rows=None, rare=rare), batch


def _check_unlabelled(fitted: FittedState, model: Model, table: TrainingTable, rows: TrainingRows) -> None:
    """Gives notice if leaving out the batch's rows without a class is biased."""
    if table.unlabelled.any():
        as_trained = partial(fitted.as_trained, named=table.named)
        unlabelled.notice_selected_batch(cast(CountedModel, model), table, rows, as_trained)
