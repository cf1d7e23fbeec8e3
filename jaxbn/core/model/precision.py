"""Numbers are compared at the precision in which they arrive, so that 0.3 is 0.3 in single precision too."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float


def float_bits(dtype: Any) -> int | None:
    """The bits of each number in a column of floats, whether it is plain, sparse or categorical; otherwise None."""
    dtype = dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else getattr(dtype, "subtype", dtype)
    return 8 * int(dtype.itemsize) if dtype.kind == "f" else None


def is_single(dtype: Any) -> bool:
    return float_bits(dtype) == 32


def as_written(number: np.floating) -> float:
    """The shortest decimal that rounds to this number at its own precision, such as 0.3 for 0.30000001192."""
    return float(str(number))


def snapped(singles: Float[np.ndarray, "rows"], marks: Sequence[float]) -> Float[np.ndarray, "rows"]:
    """Replaces each number that is one of the `marks` in single precision by the first such mark."""
    if not len(marks):
        return singles
    with np.errstate(over="ignore"):  # A mark that is too large for single precision matches only an infinity.
        rounded, first = np.unique(np.array(marks, np.float32), return_index=True)
    numbers = singles.astype(np.float32)
    nearest = np.minimum(np.searchsorted(rounded, numbers), len(rounded) - 1)
    is_mark = (rounded[nearest] == numbers) & np.isfinite(numbers)
    return np.where(is_mark, np.array(marks, float)[first[nearest]], singles)
