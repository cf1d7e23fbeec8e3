"""Puts the lines of `explain` into words."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbn.errors import plural
from jaxbn.explanation.reasons import NUMBERS, PRIOR
from jaxbn.model.values import to_number

LEAST_CONTRIBUTION = 0.005
"""A smaller contribution is not given as a reason, since it would be printed as 0.00."""


def label(line: Any) -> str:
    """What a line of `explain` is about, such as "housing: rent"."""
    if line.column != PRIOR:
        return f"{line.column}: {line.value}"
    return f"prior, given {line.given}" if isinstance(line.given, str) else "prior"


def strongest(reasons: pd.DataFrame, rows: int, most: int = 3) -> pd.DataFrame:
    """For each row, its `most` largest reasons in words, and the missing value most worth finding out."""
    sizes = reasons.contribution.abs()
    is_reason = (reasons.value.notna() | reasons.given.notna()) & (sizes >= LEAST_CONTRIBUTION)
    largest_first = sizes[is_reason].sort_values(ascending=False, kind="stable").index
    top = reasons.loc[largest_first].groupby("row").head(most)
    # Many rows share a reason, so each distinct one is put into words only once.
    kinds = top.groupby(["column", "value", "given", "state", "against", *NUMBERS], dropna=False).ngroup().to_numpy()
    _, first_of_kind = np.unique(kinds, return_index=True)
    words = np.array([_in_words(line) for line in top.iloc[first_of_kind].itertuples()], object)
    table = np.full((rows, most + 1), None, object)
    table[top.row, top.groupby("row").cumcount()] = words[kinds]
    table[reasons.row[reasons.find_out], most] = reasons.column[reasons.find_out]
    return pd.DataFrame(table, columns=[*(f"reason_{k + 1}" for k in range(most)), "find_out"], dtype=object)


def _in_words(line: Any) -> str:
    """A reason such as "housing: rent favours bad by 0.62 (0.31 to 0.95, 130 cases)"."""
    sign, favoured = (1, line.state) if line.contribution >= 0 else (-1, line.against)
    favoured = favoured if to_number(favoured) is None else f"class {favoured}"
    low, high = sorted([sign * line.lower, sign * line.upper])
    interval = "" if np.isnan(low) else f" ({low:.2f} to {high:.2f}, {plural(line.cases, 'case')})"
    return f"{label(line)} favours {favoured} by {abs(line.contribution):.2f}{interval}"
