"""This module reads and scales the weights of rows."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxbn.core.model.structure import MAX_N
from jaxbn.core.model.values import read_numbers
from jaxbn.errors import JaxbnError, TableError, TooLargeError, not_found, notify, plural
from jaxbn.tables.columns.spelling import dialect_of, judged

Weighting = Literal["auto", "frequency", "sampling"]
"""A frequency weight is a number of cases. Sampling weights say only how much rows count relative to each other."""


def check_weighting(weighting: Weighting) -> None:
    if weighting not in get_args(Weighting):
        raise not_found("weighting", weighting, get_args(Weighting))


def read_weights(sample_weight: Any, used: Bool[np.ndarray, "rows"]) -> Float[np.ndarray, "rows"]:
    """Reads and checks the user's weights. One number serves for all rows, and None is 1.

    Only the rows that are `used` need a weight. The others get 0.
    """
    rows = len(used)
    if sample_weight is None:
        return used.astype(float)
    given = np.asarray(sample_weight)
    given = np.full(rows, given) if given.ndim == 0 else given
    if given.shape != (rows,):
        fault = f"X has {plural(rows, 'row')} but the weights have shape {given.shape}"
        raise JaxbnError(f"{fault}; give one for each row.")
    # Weights from a file are text, and are spelt as that file spells its numbers.
    column = sample_weight if isinstance(sample_weight, pd.Series) else pd.Series(given)
    cells = column.where(used).to_frame()
    cells.attrs["dialect"] = dialect_of(column)
    numbers = given if given.dtype == bool else read_numbers(judged(cells).iloc[:, 0])[0]
    weights = np.where(used, numbers, 0.0)
    wrong = ~np.isfinite(weights) | (weights < 0)
    if wrong.any():
        row = int(wrong.argmax())
        fault = "negative" if weights[row] < 0 else "not a finite number"
        cell = given.tolist()[row]
        raise TableError(f"The weight of row {row + 1} is {fault}, {cell!r}; a weight must be 0 or more.")
    return weights


def weight_of_a_case(weights: Float[np.ndarray, "people"]) -> float:
    """The weight that is worth one independent case, sum(w^2) / sum(w), among people with these relative weights."""
    largest = weights.max(initial=0)
    if not largest:
        return 1.0
    relative = weights / largest  # Their squares then cannot overflow.
    return float(largest * (relative @ relative) / relative.sum())


def effective_cases(weights: Float[np.ndarray, "people"]) -> Float[np.ndarray, "people"]:
    """Relative weights, scaled so that they sum to Kish's effective number of cases, sum(w)^2 / sum(w^2)."""
    return weights / weight_of_a_case(weights)


def checked_frequencies(weights: Float[np.ndarray, "rows"]) -> Float[np.ndarray, "rows"]:
    """Returns weights that are read as numbers of cases, and refuses them if their sum is too large."""
    if weights.sum() > MAX_N:
        raise TooLargeError(
            f"The weights stand for {weights.sum():,.0f} cases and the limit is {MAX_N:,}; if they are not "
            "frequencies, use weighting='sampling' or --sampling-weights."
        )
    # Frequencies that average under a tenth were probably meant as relative weights.
    if 0 < weights.sum() < np.count_nonzero(weights) / 10:
        notify(
            f"The weights are read as frequencies, so {plural(int(np.count_nonzero(weights)), 'row')} count as only "
            f"{weights.sum():.3g} cases; if they are relative, use weighting='sampling' or --sampling-weights.",
            kind="small_weights",
        )
    return weights
