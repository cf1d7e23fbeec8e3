"""This module reads and describes cost matrices, where `costs[truth][decision]` is the cost of a decision."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float

from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import match
from jaxbn.core.numerics import tracing
from jaxbn.errors import JaxbnError, listing


def cost_matrix(costs: Any, classes: Sequence[Any]) -> Float[np.ndarray, "classes classes"]:
    """Checks the user's costs against the classes. A frame with labels is put in the order of the classes."""
    if isinstance(costs, pd.DataFrame) and not isinstance(costs.columns, pd.RangeIndex):
        rows, columns = (match(classes, labels) for labels in costs.axes)
        if -1 in rows + columns:
            hint = recoded_hint(classes, list(costs.columns))
            raise JaxbnError(f"A frame of costs must have the classes {listing(classes)} on both axes.{hint}")
        costs = costs.iloc[rows, columns]
    try:
        matrix = np.array(costs, float)
    except (TypeError, ValueError):
        matrix = np.array(np.nan)  # This fails the check below, whose message fits here too.
    if matrix.shape != (len(classes), len(classes)) or not np.isfinite(matrix).all():
        raise JaxbnError(
            f"The costs must be {len(classes)} rows of {len(classes)} finite numbers, a row for each true "
            f"class and a column for each decision, in the order {listing(classes)}."
        )
    return matrix


def recoded_hint(classes: Sequence[Any], labels: Sequence[Any]) -> str:
    """Returns a sentence to add to an error if a setting has `labels` but the classes have become 0, 1, ..."""
    if list(classes) != list(range(len(labels))) or -1 not in match(classes, labels):
        return ""
    sorted_labels = sorted(labels, key=lambda label: (isinstance(label, str), label))
    return (
        " scikit-learn's cross_val_predict replaces the classes by numbers, so there give this setting as a list "
        f"without labels, in the sorted order {listing(sorted_labels)}."
    )


def in_words(costs: Float[np.ndarray, "classes classes"], classes: Sequence[Any]) -> str:
    """Describes the costliest mistake, which shows at a glance whether the costs are the right way round."""
    regrets = costs - np.diag(costs)[:, None]
    truth, decided = np.unravel_index(regrets.argmax(), costs.shape)
    if regrets.max() <= 0:
        return "No mistake costs more than the right decision."
    mistake = f"deciding {classes[decided]!r} when the truth is {classes[truth]!r}"
    return f"The costliest mistake is {mistake}, at {costs[truth, decided]:,g}."


def cost_array(costs: Any, structure: Structure, target: str) -> Float[Array, "classes classes"]:
    """Returns the costs as a JAX array. With None, every mistake costs 1. Traced costs cannot be checked."""
    structure.index(target)  # This raises for an unknown name.
    states = structure.states[target]
    if costs is None:
        return 1 - jnp.eye(len(states))
    return costs if tracing.is_traced(costs) else jnp.asarray(cost_matrix(costs, states))
