"""Words a classifier's settings and constraints for the report."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.classifier.class_settings import costs_for, shares_for
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.classifier.settings import directions_of
from jaxbn.core.model.structure import Structure
from jaxbn.tables.columns.inputs import by_column_name

MOST_VALUES = 30
"""The largest number of a setting's values that are shown. The rest are counted."""


def chosen_settings(model: BNClassifier) -> dict[str, str]:
    """Each setting that is not the default, as text. The monotone constraints are left to `constraints`."""
    defaults = BNClassifier().get_params()
    settings = model.get_params(deep=False)
    classes = model.classes_.tolist()
    # These may be given by position, which a reader cannot follow.
    for name in ("cuts", "special_codes"):
        if settings[name]:
            settings[name] = by_column_name(_inputs(model), settings[name])
    if model.class_shares is not None:
        settings["class_shares"] = dict(zip(classes, shares_for(model.class_shares, model.classes_), strict=True))
    if (costs := costs_for(model.costs, model.classes_)) is not None:
        settings["costs"] = dict(zip(classes, costs, strict=True))
    del settings["monotonic_cst"]
    texts = {name: _text(value) for name, value in settings.items()}
    return {name: text for name, text in texts.items() if name not in defaults or text != _text(defaults[name])}


def constraints(model: BNClassifier) -> list[str]:
    """A sentence for each direction in which columns are constrained."""
    directions = directions_of(_inputs(model), model.monotonic_cst)
    used = [column.name for column in model.fitted_.model.columns]
    sentences = []
    for direction, verb in ((1, "falls"), (-1, "rises")):
        if names := [name for name in used if directions.get(name) == direction]:
            subject = f"{model.target_} = {model.classes_[1]}"
            sentences.append(f"The probability of {subject} never {verb} as {' or '.join(names)} rises.")
    return sentences


def _inputs(model: BNClassifier) -> pd.DataFrame:
    """An empty frame with the training table's columns."""
    return pd.DataFrame(columns=model.fitted_.source.inputs)


def _text(value: Any, nested: bool = False) -> str:
    """A setting's value. An object is only named, since its own text may hold rows, paths or addresses."""
    if isinstance(value, Structure):
        return f"a given graph of {len(value.variables):,} variables"
    if isinstance(value, float | np.floating):
        return f"{value:.10g}"
    if value is None or isinstance(value, str | Number | np.generic) or hasattr(value, "isoformat"):
        return str(value)
    if is_dataclass(value) and type(value).__module__.startswith("jaxbn."):
        members = {field.name: getattr(value, field.name) for field in fields(value)}
        return f"{type(value).__name__} {_text(members, nested=True)}"
    if isinstance(value, Mapping):
        items = [f"{_text(key, nested=True)}: {_text(item, nested=True)}" for key, item in value.items()]
    elif isinstance(value, list | tuple | set | frozenset | range) or hasattr(value, "__array__"):
        values = np.atleast_1d(value) if hasattr(value, "__array__") else value
        items = [_text(item, nested=True) for item in values]
    else:
        return f"given as {getattr(value, '__name__', type(value).__name__)}"
    more = f" and {len(items) - MOST_VALUES:,} more" if len(items) > MOST_VALUES else ""
    text = ", ".join(items[:MOST_VALUES]) + more
    return f"({text})" if nested or not items else text
