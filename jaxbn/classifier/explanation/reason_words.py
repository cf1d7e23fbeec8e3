"""Puts the lines of `explain` into words."""

from typing import Any

import numpy as np
import pandas as pd

from jaxbn.classifier.explanation.reasons import NUMBERS, is_of_gaps, is_prior
from jaxbn.core.model.values import to_number
from jaxbn.errors import plural

LEAST_CONTRIBUTION = 0.005
"""A smaller contribution is not given as a reason, since it would be printed as 0.00."""
TIE_DIGITS = 5
"""The number of decimals to which contributions are compared, so that rounding errors do not rank them."""


def label(line: Any) -> str:
    """What a line of `explain` is about, such as "housing: rent"."""
    if is_of_gaps(line):
        return f"what is inferred of {line.value}"
    return "prior" if is_prior(line) else f"{line.column}: {line.value}"


def strongest(reasons: pd.DataFrame, rows: int, has_costs: bool, most: int = 3) -> pd.DataFrame:
    """For each row, the `most` reasons for its decision in words, and the missing value most worth finding out.

    Each row's `state` is its decision. The values that favour it come first, and then those against it, each strongest
    first. If no value favours it, then the prior or the costs made the decision, and that is the first reason.
    """
    lines = reasons[reasons.contribution.abs() >= LEAST_CONTRIBUTION]
    is_for = lines.contribution > 0
    is_value = ~is_prior(lines)
    has_value_for = lines.row.isin(lines.row[is_for & is_value])
    lines = lines[is_value | (is_for & ~has_value_for)]
    # The sort is stable, so equal reasons stay in the order of the table's columns.
    lines = lines.take(np.lexsort((-lines.contribution.abs().round(TIE_DIGITS), lines.contribution < 0, lines.row)))

    table = np.full((rows, most + 1), None, object)
    has_reason_for = np.isin(np.arange(rows), lines.row[lines.contribution > 0])
    if has_costs:
        priors = reasons[is_prior(reasons) & reasons.contribution.notna() & ~has_reason_for[reasons.row]]
        table[priors.row, 0] = [f"the costs favour {_class_name(state)}" for state in priors.state]
    else:  # The classes are as good as tied in a row that has no reason for its decision.
        lines = lines[has_reason_for[lines.row]]
    places = lines.groupby("row").cumcount().to_numpy() + ~has_reason_for[lines.row]
    top = lines[places < most]
    # Many rows share a reason, so each distinct one is put into words only once.
    kinds = top.groupby(["column", "value", "state", "against", *NUMBERS], dropna=False).ngroup().to_numpy()
    _, first_of_kind = np.unique(kinds, return_index=True)
    words = np.array([_in_words(line) for line in top.iloc[first_of_kind].itertuples()], object)
    table[top.row, places[places < most]] = words[kinds]
    table[reasons.row[reasons.find_out], most] = reasons.column[reasons.find_out]
    return pd.DataFrame(table, columns=[*(f"reason_{k + 1}" for k in range(most)), "find_out"], dtype=object)


def _in_words(line: Any) -> str:
    """A reason such as "housing: rent favours bad by 0.62 (0.31 to 0.95, 130 cases)"."""
    if line.contribution >= 0:
        sign, favoured, other = 1, line.state, line.against
    else:
        sign, favoured, other = -1, line.against, line.state
    if np.isinf(line.contribution):
        return f"{label(line)} rules out {_class_name(other)}"
    low, high = sorted([sign * line.lower, sign * line.upper])
    cases = "" if pd.isna(line.cases) else f", {plural(line.cases, 'case')}"
    interval = "" if np.isnan(low) else f" ({low:.2f} to {high:.2f}{cases})"
    return f"{label(line)} favours {_class_name(favoured)} by {abs(line.contribution):.2f}{interval}"


def _class_name(state: Any) -> str:
    return str(state) if to_number(state) is None else f"class {state}"
