"""Measures how much finding out a missing value would tell about the class."""

import numpy as np
from jaxtyping import Float
from scipy.special import rel_entr

from jaxbn.classifier.fitted.model import Model
from jaxbn.core.model.shapes import Data
from jaxbn.core.numerics.chunks import slices

BATCH_VALUES = 2**21
"""A batch has about this many probabilities: one for each row, class, and state of each variable."""


def information(model: Model, data: Data) -> Float[np.ndarray, "rows variables"]:
    """The mutual information, in bits, of each missing feature and the class, given the row's known values.

    It is over the results that finding the value out could give. A blank is no such result. But a cell that is blank
    now can be found out, even if it has a state.
    """
    structure = model.structure
    sizes = np.array([len(states) for states in structure.states.values()])
    n_results = np.zeros(len(sizes), int)  # A blank's state follows those of the results.
    for column in model.columns:
        n_results[structure.index(column.name)] = len(column.filled)
    is_gap = ((data < 0) | (data == n_results)) & (n_results > 0)
    rows = np.flatnonzero(is_gap.any(1))
    if len(rows) and not model.sums_out_gaps:  # Its tables still say what a first value would tell.
        rows = rows[(data[rows] < 0).all(1)]
    first_state = np.cumsum(sizes) - sizes
    variable = np.arange(len(sizes)).repeat(sizes)
    is_result = np.arange(sizes.sum()) - first_state[variable] < n_results[variable]

    nats = np.zeros(data.shape)
    size = max(1, BATCH_VALUES // (len(variable) * len(model.classes)))
    for chunk in slices(len(rows), size):
        batch = rows[chunk]
        # This is P(value, class) up to a factor for each variable, which the last line divides out.
        joint = model.joints(data[batch], is_gap[batch]) * is_result
        with np.errstate(all="ignore"):
            by_class = np.add.reduceat(joint, first_state, -1)
            totals = by_class.sum(1)
            if_independent = joint.sum(1, keepdims=True) * (by_class / totals[:, None])[..., variable]
            nats[batch] = np.add.reduceat(rel_entr(joint, if_independent).sum(1), first_state, -1) / totals
    return np.where(is_gap, np.nan_to_num(nats), 0) / np.log(2)
