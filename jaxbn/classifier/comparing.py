"""Reads the two tables of `BNClassifier.contrast`, and labels its result."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxbn.classifier import class_settings
from jaxbn.classifier.explanation import contrasts
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.state import FittedState
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.values import find_columns
from jaxbn.errors import JaxbnError, listing, notify, plural
from jaxbn.tables.columns.weights import read_weights


class ComparedTables(NamedTuple):
    """The two tables as the user gave them, and encoded."""

    X: Any
    reference: Any
    encoded_X: Data
    encoded_reference: Data


def contrast(
    fitted: FittedState,
    predictor: Model,
    tables: ComparedTables,
    scale: str,
    state: Any,
    level: float,
    average: bool,
    simultaneous: bool,
    sample_weight: Any,
) -> pd.DataFrame:
    """Does the work of `BNClassifier.contrast`. The `predictor` is the fitted model under any `class_shares`."""
    X, reference, encoded_X, encoded_reference = tables
    cases, references = contrasts.paired(encoded_X, encoded_reference)
    classes = predictor.classes
    position = class_settings.class_position(state, classes)
    if position is None and len(classes) != 2:
        raise JaxbnError(f"Name the class whose probability is compared, as state: one of {listing(classes.tolist())}.")
    if sample_weight is not None and not average:
        raise JaxbnError("Weights are for a mean; ask for the average, or leave them out.")
    weights = read_weights(sample_weight, np.ones(len(cases), bool)) if average else None
    if weights is not None and not weights.any():
        raise JaxbnError("There is nothing to average over, since no row has any weight.")

    if position is None:
        position = 1  # The second of two classes.
    question = contrasts.ContrastQuestion(position, scale, level, simultaneous)
    frame = contrasts.contrast(predictor.for_effects, cases, references, question, weights)
    _notice_alike(fitted, X, reference, (cases == references).all(1), average)
    labelled = [side for side in (X, reference) if isinstance(side, pd.DataFrame) and len(side) == len(frame)]
    return frame.set_axis(labelled[0].index) if labelled and not average else frame


def _notice_alike(
    fitted: FittedState, X: Any, reference: Any, look_alike: Bool[np.ndarray, "pairs"], average: bool
) -> None:
    """Gives notice of pairs that differ but are encoded alike, since their contrast of 0 is no evidence."""
    if not look_alike.any() or (average and not look_alike.all()):
        return
    first, second = (fitted.aligned(side) for side in (X, reference))
    binned = [column.name for column in fitted.model.columns if column.cuts is not None]
    is_binned = {values.name for values in find_columns(first, binned).values()}
    for name in first.columns.intersection(second.columns):
        sides = [np.asarray(frame[name].astype(object).where(frame[name].notna(), None)) for frame in (first, second)]
        pairs = int((look_alike & (sides[0] != sides[1])).sum())
        # A column such as an identifier often differs between two tables, so it is named only if nothing else does.
        if pairs and (name in is_binned or look_alike.all()):
            reason = "share a bin. To compare them, fit with a cut between them"
            if name not in is_binned:
                reason = "are the same to it, or are in a column that it does not use"
            notify(
                f"The model cannot tell {plural(pairs, 'pair')} apart, whose values of {name!r} {reason}.",
                kind="alike_cases",
                column=str(name),
            )
