"""The weights of training rows, and rows that were repeated where weights were meant."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from jaxbn.columns.spelling import dialect_of, judged
from jaxbn.errors import JaxbnError, TableError, TooLargeError, listing, not_found, notify, plural
from jaxbn.model.structure import MAX_N
from jaxbn.model.values import read_numbers

Weighting = Literal["frequency", "sampling"]

MANY_REPEATS = 0.25
"""A class is taken as oversampled if at least this share of its rows are copies, and another class has few."""
FEW_ROWS = 10


def check_weighting(weighting: Weighting) -> None:
    if weighting not in get_args(Weighting):
        raise not_found("weighting", weighting, get_args(Weighting))


def read_weights(sample_weight: Any, used: np.ndarray) -> np.ndarray:
    """`[rows]`, as the user gave them. One number serves for all rows, and None is 1.

    Only the rows that are `used` need a weight. The others get 0.
    """
    rows = len(used)
    if sample_weight is None:
        return used.astype(float)
    given = np.asarray(sample_weight)
    given = np.full(rows, given) if given.ndim == 0 else given
    if given.shape != (rows,):
        raise JaxbnError(
            f"X has {plural(rows, 'row')} but the weights have shape {given.shape}; give one for each row."
        )
    column = sample_weight if isinstance(sample_weight, pd.Series) else pd.Series(given)
    cells = column.where(used).to_frame()
    cells.attrs["dialect"] = dialect_of(column)
    weights = np.where(used, given if given.dtype == bool else read_numbers(judged(cells).iloc[:, 0])[0], 0.0)
    if (wrong := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(wrong.argmax())
        fault = "negative" if weights[row] < 0 else "not a finite number"
        raise TableError(
            f"The weight of row {row + 1} is {fault}, {given.tolist()[row]!r}; a weight must be 0 or more."
        )
    return weights


def cases_of(weights: np.ndarray, weighting: Weighting) -> np.ndarray:
    """How many cases each row counts as. Sampling weights are scaled to sum to Kish's effective number of rows."""
    check_weighting(weighting)
    if weighting == "sampling" and weights.any():
        relative = weights / weights.max()
        return relative * relative.sum() / (relative**2).sum()
    if weights.sum() > MAX_N:
        raise TooLargeError(
            f"The weights stand for {weights.sum():,.0f} cases and the limit is {MAX_N:,}; if they are not "
            "frequencies, use weighting='sampling' or --sampling-weights."
        )
    if 0 < weights.sum() < np.count_nonzero(weights) / 10:
        notify(
            f"The weights are read as frequencies, so {plural(int(np.count_nonzero(weights)), 'row')} count as only "
            f"{weights.sum():.3g} cases; if they are relative, use weighting='sampling' or --sampling-weights."
        )
    return weights


def notice_repeats(frame: pd.DataFrame, codes: np.ndarray, classes: np.ndarray) -> None:
    """Give notice if some classes' rows were copied, in a table so detailed that rows would not agree by chance."""
    rows = np.bincount(codes, minlength=len(classes))
    copies = pd.util.hash_pandas_object(frame.assign(**{" class ": codes}), index=False).duplicated().to_numpy()
    repeats = np.bincount(codes[copies], minlength=len(classes))
    shares = repeats / np.maximum(rows, 1)
    least = shares[rows >= min(FEW_ROWS, rows.max())].min()
    copied = (shares >= MANY_REPEATS) & (repeats >= FEW_ROWS) & (shares > 5 * least)
    if not copied.any():
        return
    distinct = frame[~copies]
    agreement = np.prod(
        [(values.value_counts(normalize=True, dropna=False) ** 2).sum() for _, values in distinct.items()]
    )
    if agreement * rows[copied].max() < 0.01:
        notify(
            f"In class {listing(classes[copied].tolist())}, {repeats[copied].sum():,} of the "
            f"{rows[copied].sum():,} rows repeat other rows. Repeats count as new evidence, so the model will be "
            "overconfident. If they were added to balance the classes, fit the original rows, and use class_shares "
            "or sampling weights instead."
        )
