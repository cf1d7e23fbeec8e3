"""The lines of `explain` in words."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbn.errors import plural
from jaxbn.explanation.reasons import NUMBERS, PRIOR
from jaxbn.model.values import to_number


def label(line: Any) -> str:
    """A line of `explain` in words."""
    if line.column != PRIOR:
        return f"{line.column}: {line.value}"
    return f"prior, given {line.given}" if isinstance(line.given, str) else "prior"


def strongest(reasons: pd.DataFrame, rows: int, most: int = 3) -> pd.DataFrame:
    """For each row, its largest reasons in words, and the missing value most worth finding out."""
    known = reasons[(reasons.value.notna() | reasons.given.notna()) & (reasons.contribution.abs() >= 0.005)]
    top = (
        known.loc[known.contribution.abs().sort_values(ascending=False, kind="stable").index].groupby("row").head(most)
    )
    table = np.full((rows, most + 1), None, object)
    which = top.groupby(["column", "value", "given", "state", "against", *NUMBERS], dropna=False).ngroup().to_numpy()
    distinct = top.iloc[np.unique(which, return_index=True)[1]]
    table[top.row, top.groupby("row").cumcount()] = np.array(list(map(_in_words, distinct.itertuples())), object)[which]
    table[reasons.row[reasons.find_out], most] = reasons.column[reasons.find_out]
    return pd.DataFrame(table, columns=[*(f"reason_{k + 1}" for k in range(most)), "find_out"], dtype=object)


def _in_words(line: Any) -> str:
    sign, favoured = (1, line.state) if line.contribution >= 0 else (-1, line.against)
    favoured = favoured if to_number(favoured) is None else f"class {favoured}"
    low, high = sorted([sign * line.lower, sign * line.upper])
    behind = "" if np.isnan(low) else f" ({low:.2f} to {high:.2f}, {plural(line.cases, 'case')})"
    return f"{label(line)} favours {favoured} by {abs(line.contribution):.2f}{behind}"
