"""Finds the distinct rows of an array of codes, so that work on equal rows is done once."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Int, Shaped


class Distinct(NamedTuple):
    """The distinct rows are `rows[first]`, and indexing those by `of_row` gives all rows back."""

    first: Int[np.ndarray, "distinct"]
    """Where each distinct row first appears."""
    of_row: Int[np.ndarray, "rows"]
    """Each row's position among the distinct rows."""


def distinct_rows(rows: Shaped[np.ndarray, "rows columns"], *, rising: bool = False) -> Distinct:
    """Returns the distinct rows in sorted order, which does not depend on the order that they came in.

    They are sorted by their bytes, which is far faster than comparing them column by column. With `rising`, the order
    is that of the codes themselves, which must be -1 or more.
    """
    if rising:  # Numbers that are unsigned, and have their highest byte first, sort as their bytes do.
        rows = (rows.astype(np.int32) + 1).astype(">u4")
    rows = np.ascontiguousarray(rows)
    as_bytes = rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0]
    _, first, of_row = np.unique(as_bytes, return_index=True, return_inverse=True)
    return Distinct(first, of_row)


def distinct_as_they_come(rows: Shaped[np.ndarray, "rows columns"]) -> Distinct:
    """Returns the distinct rows in order of appearance, which takes no sorting. The codes are -1 or more."""
    keys = np.zeros(len(rows), np.int64)
    for column in rows.T:
        if keys.max(initial=0) >= 2**40:  # Numbering them afresh keeps the next product within 64 bits.
            keys = pd.factorize(keys)[0]
        keys = keys * (int(column.max(initial=0)) + 2) + column + 1
    of_row = pd.factorize(keys)[0]
    highest_so_far = np.maximum.accumulate(of_row)
    return Distinct(np.flatnonzero(np.diff(highest_so_far, prepend=-1)), of_row)


def traced_distinct_rows(
    rows: Int[Array, "rows columns"], most: int, fill: int | None = None
) -> tuple[Int[Array, "most columns"], Int[Array, "rows"]]:
    """Returns the distinct rows in rising order, and each row's position among them. It works under `jit`.

    They are padded to `most` rows with `fill`, or without one, with the least row.
    """
    distinct, of_row = jnp.unique(rows, axis=0, size=most, fill_value=fill, return_inverse=True)
    return distinct, of_row.ravel()
