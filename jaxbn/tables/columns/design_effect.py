"""This module estimates the design effect: how many rows of a group are worth one independent case (Kish 1965)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import ndtri, stdtrit

from jaxbn.core.model.shapes import ByRow
from jaxbn.core.model.values import distinct, read_numbers
from jaxbn.tables.columns.column import FEW_VALUES

MOST_NUMBERS = 2**23
"""A larger table is represented by some of its groups, so that the regression's matrix has about this many numbers."""
MOST_TERMS = 512
"""The columns share about this many terms of the regression, and each has at least one."""


def design_effect(
    frame: pd.DataFrame, classes: Int[np.ndarray, "rows"], cases: ByRow, groups: Int[np.ndarray, "rows"]
) -> float:
    """The variance of the groups' summed residuals, over what it would be if the `cases` were independent.

    The residuals are those of a linear regression of the class on the columns, since rows that are alike only in their
    features are independent enough. The result is at least 1, and at most what makes each group one case.
    """
    group_cases = np.bincount(groups, cases)
    largest_effect = max(1.0, float(group_cases @ group_cases / group_cases.sum()))
    terms_per_column = int(np.clip(MOST_TERMS // max(1, frame.shape[1]), 1, FEW_VALUES))
    stride = 1 + len(frame) * min(MOST_TERMS, frame.shape[1] * terms_per_column) // MOST_NUMBERS
    stride = min(stride, 1 + len(group_cases) // 100)  # A few large groups are all needed.
    chosen = groups % stride == 0
    cases = cases[chosen]
    groups = groups[chosen] // stride
    outcomes = np.eye(classes.max() + 1)[classes[chosen]]
    terms = [term for _, values in frame[chosen].items() for term in _terms(values, cases, terms_per_column)]

    constant = np.ones((len(cases), 1))
    of_groups, of_rows = _variances(np.column_stack([constant, *terms]), outcomes, cases, groups)
    # Where the columns could fit every group's own rate, their residuals say little, and the class itself is the bound.
    of_groups = min(of_groups, _variances(constant, outcomes, cases, groups)[0])
    if 1e-9 < of_rows / cases.sum() < 1:
        return float(np.clip(of_groups / of_rows, 1, largest_effect))
    return largest_effect


def _terms(values: pd.Series, cases: ByRow, most: int) -> Iterator[ByRow]:
    """Yields a column's terms in the regression.

    A column of many numbers gives its ranks, and a flag for its gaps. Any other gives a flag for each of its `most`
    commonest values.
    """
    numbers, is_word = read_numbers(values)
    levels, level_of_row = np.unique(numbers, return_inverse=True)
    if len(levels) > most and not is_word.any():
        shares = np.bincount(level_of_row, cases) / cases.sum()
        yield (np.cumsum(shares) - shares / 2)[level_of_row]
        if np.isnan(levels[-1]):
            yield np.isnan(numbers).astype(float)
        return
    codes = distinct(values)[0] + 1  # A gap is a value too.
    for code in np.argsort(-np.bincount(codes, cases), kind="stable")[:most]:
        yield (codes == code).astype(float)


def _variances(
    terms: Float[np.ndarray, "rows terms"],
    outcomes: Float[np.ndarray, "rows classes"],
    cases: ByRow,
    groups: Int[np.ndarray, "rows"],
) -> tuple[float, float]:
    """The variance of the total residual, as the groups show it and as the rows do.

    Each allows for the degrees of freedom that the regression has used. A variance from a few groups is uncertain
    itself, so it is raised by as much as Student's t exceeds the normal in a 95% interval.
    """
    weighted = terms * cases[:, None]
    inverse = np.linalg.pinv(weighted.T @ terms, rcond=1e-10, hermitian=True)
    residuals = outcomes - terms @ (inverse @ (weighted.T @ outcomes))
    rank = np.trace(inverse @ weighted.T @ terms)
    of_rows = cases @ (residuals**2).sum(1) / max(1 - rank / cases.sum(), 1e-9)

    group_cases = np.bincount(groups, cases)
    group_terms = pd.DataFrame(weighted).groupby(groups).sum().to_numpy()
    group_residuals = pd.DataFrame(residuals * cases[:, None]).groupby(groups).sum().to_numpy()
    leverages = (group_terms @ inverse * group_terms).sum(1) / group_cases
    # A group's part in the variance grows with the square of its size.
    parts = group_cases**2 / (group_cases @ group_cases)
    share_left = 1 - parts @ leverages
    freedom = share_left * group_cases.sum() ** 2 / (group_cases @ group_cases)
    if freedom < 0.5:
        return np.inf, of_rows
    t_over_normal = stdtrit(freedom, 0.975) / ndtri(0.975)
    of_groups = (group_residuals**2).sum() / share_left * t_over_normal**2
    return of_groups, of_rows
