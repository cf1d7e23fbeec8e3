"""This module reads the weights of training rows, and notices rows that were repeated where weights were meant."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from jaxbn.columns.spelling import dialect_of, judged
from jaxbn.errors import JaxbnError, TableError, TooLargeError, listing, not_found, notify, plural
from jaxbn.model.structure import MAX_N
from jaxbn.model.values import read_numbers

Weighting = Literal["frequency", "sampling"]
"""A frequency weight is a number of cases. Sampling weights say only how much rows count relative to each other."""

MANY_REPEATS = 0.25
"""A class is taken as oversampled if at least this share of its rows are copies, and another class has few."""
FEW_ROWS = 10
"""Fewer copies than this are no sign of oversampling, and a class with fewer rows is no basis for comparison."""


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


def cases_of(weights: Float[np.ndarray, "rows"], weighting: Weighting) -> Float[np.ndarray, "rows"]:
    """Returns how many cases each row counts as.

    Sampling weights w are scaled so that they sum to Kish's effective number of rows, sum(w)^2 / sum(w^2).
    """
    check_weighting(weighting)
    if weighting == "sampling" and weights.any():
        relative = weights / weights.max()
        return relative * relative.sum() / (relative**2).sum()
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


def notice_repeats(frame: pd.DataFrame, codes: Int[np.ndarray, "rows"], classes: Shaped[np.ndarray, "classes"]) -> None:
    """Gives a notice if some classes' rows were copied, in a table so detailed that rows would not agree by chance."""
    rows = np.bincount(codes, minlength=len(classes))
    row_hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
    is_copy = pd.DataFrame({"row": row_hashes, "class": codes}).duplicated().to_numpy()
    repeats = np.bincount(codes[is_copy], minlength=len(classes))
    shares = repeats / np.maximum(rows, 1)
    lowest_share = shares[rows >= min(FEW_ROWS, rows.max())].min()
    # Rows that repeat naturally do so in every class, so a class must have five times the lowest share of copies.
    copied = (shares >= MANY_REPEATS) & (repeats >= FEW_ROWS) & (shares > 5 * lowest_share)
    if not copied.any():
        return
    # With independent columns, two rows agree in all of them with this probability.
    value_shares = [values.value_counts(normalize=True, dropna=False) for _, values in frame[~is_copy].items()]
    chance_of_agreeing = np.prod([(column_shares**2).sum() for column_shares in value_shares])
    if chance_of_agreeing * rows[copied].max() < 0.01:  # Under 1% of the rows would have a twin by chance.
        notify(
            f"In class {listing(classes[copied].tolist())}, {repeats[copied].sum():,} of the "
            f"{rows[copied].sum():,} rows repeat other rows. Repeats count as new evidence, so the model will be "
            "overconfident. If they were added to balance the classes, fit the original rows, and use class_shares "
            "or sampling weights instead."
        )
