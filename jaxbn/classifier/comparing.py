"""Reads the two tables of `BNClassifier.contrast`, and labels its result."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxbn.classifier import class_settings
from jaxbn.columns.weights import read_weights
from jaxbn.errors import JaxbnError, listing, notify, plural
from jaxbn.explanation import contrasts
from jaxbn.fitted.model import Data
from jaxbn.model.values import find_columns

if TYPE_CHECKING:
    from jaxbn.classifier.estimator import BNClassifier


def contrast(
    classifier: "BNClassifier",
    X: Any,
    reference: Any,
    scale: str,
    state: Any,
    level: float,
    average: bool,
    simultaneous: bool,
    sample_weight: Any,
) -> pd.DataFrame:
    cases, references = contrasts.paired(classifier._encode(X), classifier._encode(reference))
    classes = classifier.classes_
    position = class_settings.class_position(state, classes)
    if position is None and len(classes) != 2:
        raise JaxbnError(f"Name the class whose probability is compared, as state: one of {listing(classes.tolist())}.")
    if sample_weight is not None and not average:
        raise JaxbnError("Weights are for a mean; ask for the average, or leave them out.")
    weights = read_weights(sample_weight, np.ones(len(cases), bool)) if average else None
    if weights is not None and not weights.any():
        raise JaxbnError("There is nothing to average over, since no row has any weight.")

    question = contrasts.Question(1 if position is None else position, scale, level, simultaneous)
    frame = contrasts.contrast(classifier._adjusted.for_effects, cases, references, question, weights)
    if not average or (cases == references).all():
        _notice_shared_bins(classifier, X, reference, cases, references)
    labelled = [side for side in (X, reference) if isinstance(side, pd.DataFrame) and len(side) == len(frame)]
    return frame.set_axis(labelled[0].index) if labelled and not average else frame


def _notice_shared_bins(classifier: "BNClassifier", X: Any, reference: Any, cases: Data, references: Data) -> None:
    """Two numbers in one bin are the same to the model, which is no evidence that they have the same effect."""
    look_alike = (cases == references).all(1)
    if not look_alike.any():
        return
    binned = [column for column in classifier._model.columns if column.cuts is not None]
    first, second = (find_columns(classifier._values(side), [c.name for c in binned]) for side in (X, reference))
    for column in binned:
        if column.name in first and column.name in second:
            steps = column.numbers(first[column.name]) - column.numbers(second[column.name])
            if pairs := int((look_alike & (np.abs(steps) > 0)).sum()):
                notify(
                    f"The model cannot tell {plural(pairs, 'pair')} apart, whose values of {column.name!r} share a "
                    "bin. To compare those values, fit with a cut between them.",
                    kind="shared_bin",
                    column=column.name,
                )
