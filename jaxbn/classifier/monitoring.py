"""Takes the tables and weights that a user gives `BNClassifier.drift`, and has them counted and compared."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.classifier import class_settings
from jaxbn.classifier.drift.counting import NewRows
from jaxbn.classifier.drift.table import drift_table
from jaxbn.classifier.fitted.profile import ScoreRows
from jaxbn.classifier.state import FittedState
from jaxbn.core.model.values import WEIGHTS, find_columns
from jaxbn.errors import JaxbnError, TableError, check_share, not_found, notify, silenced
from jaxbn.tables.columns import inputs
from jaxbn.tables.columns.account import Rules, account_of
from jaxbn.tables.columns.stray_rows import heading_rows
from jaxbn.tables.columns.weights import Weighting, check_weighting, checked_frequencies, read_weights
from jaxbn.tables.io.cells import EMPTY_ROWS


def drift(
    fitted: FittedState,
    class_shares: Any,
    X: Any,
    sample_weight: Any,
    weighting: Weighting,
    alpha: float,
    min_psi: float,
) -> pd.DataFrame:
    """See `BNClassifier.drift`."""
    known = fitted.known
    check_weighting(weighting)
    check_share(alpha, "alpha", 0.02)
    if not (isinstance(min_psi, Real) and min_psi >= 0):
        raise JaxbnError(f"The least PSI for an alarm must be 0 or more, such as 0.1, not {min_psi!r}.")
    profile = fitted.scored_profile()
    if profile is None:
        raise JaxbnError(
            "This model has no summary of its training rows to compare with, since it was made from a network or "
            "saved by an older jaxbn; fit it again."
        )
    assert not isinstance(profile.scores, ScoreRows)
    if isinstance(X, Iterator) and not isinstance(sample_weight, str | None):
        raise JaxbnError("With batches, give the weights as the name of a column.")
    new = NewRows(fitted.model, profile.scores, profile.heaps, known, sampling=weighting == "sampling")
    empty_rows = 0
    weight_unit = 0.0
    cases_per_weight = 1.0
    for batch in X if isinstance(X, Iterator) else [X]:
        frame, named = inputs.features(batch)
        is_case = np.ones(len(frame), bool)
        if isinstance(X, Iterator):  # A reader's batch says which lines of the file were empty, and so are not cases.
            is_case[frame.attrs.get(EMPTY_ROWS, [])] = False
        if not new.rows and frame.size:
            is_case[: heading_rows([column for _, column in frame.items()], least_signs=1)] = False
            frame = frame if is_case.all() else frame.where(np.broadcast_to(is_case[:, None], frame.shape))
        frame, given = _without_weights(frame, sample_weight, fitted.source.inputs)
        try:
            weights = read_weights(given, is_case)
        except TableError as error:
            raise TableError(f"After the first {new.rows:,} rows: {error}" if new.rows else str(error)) from None
        if weighting == "auto" and not new.has_cases and weights.any():  # The first rows decide for all.
            new.sampling, cases_per_weight = _meaning_of_weights(frame, weights, list(known.states))
        if new.sampling:
            # Sampling weights are scaled later, over all batches. Until then, their squares must not overflow.
            weight_unit = weight_unit or weights.max(initial=0)
            cases = weights / (weight_unit or 1)
        else:
            cases = checked_frequencies(weights * cases_per_weight)
        new.add(fitted.source.aligned(frame, named), cases)
        empty_rows += int((~is_case).sum())
    new.rows -= empty_rows
    if not new.has_cases:
        raise JaxbnError("The table has no rows to compare, or none with a weight above 0.")
    shares = None if class_shares is None else class_settings.shares_for(class_shares, fitted.model.classes)
    return drift_table(profile, new, shares, alpha, min_psi)


def _meaning_of_weights(frame: pd.DataFrame, weights: np.ndarray, features: list[str]) -> tuple[bool, float]:
    """Whether these are sampling weights, and the number of independent cases that a weight of 1 is worth if not."""
    rules = Rules(features=[values.name for values in find_columns(frame, features).values()])
    with silenced("groups"):
        account = account_of(frame, np.zeros(len(frame), int), weights, None, rules)
    if account.is_grouped:
        notify("The new rows come in groups, so each group is counted as one case.")
    return account.is_a_sample, account.for_columns.sum() / weights.sum()


def _without_weights(frame: pd.DataFrame, sample_weight: Any, features: list[str]) -> tuple[pd.DataFrame, Any]:
    """The table without any column of weights, and the weights. As in `fit`, an ARFF file's own are the default."""
    name = WEIGHTS if sample_weight is None and WEIGHTS in frame else sample_weight
    if not isinstance(name, str):
        return frame, sample_weight
    weights = find_columns(frame, [name]).get(name)
    if weights is None:
        raise not_found("column", name, frame.columns)
    if weights.name not in features:
        frame = frame.drop(columns=weights.name)
    return frame, weights
