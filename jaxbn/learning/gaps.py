"""Finds the gaps that counting table by table cannot deal with.

Each table counts the rows that have all its variables. That is exact maximum likelihood unless a missing variable has
an observed descendant in its row. It is still unbiased if the gaps follow only non-descendants, since a variable is
independent of those, given its parents. So the bias comes from gaps that follow a descendant.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import chdtrc, rel_entr

from jaxbn.errors import notify
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import is_wide

FALSE_ALARMS = 1e-4
"""Gaps that fall completely at random are taken to follow a column about this often, over all pairs of columns."""
MOST_VALUES, FEWEST_ROWS = 2**20, 4096
"""The test reads a sample of so many values, or rows if that is more, so that it costs little beside counting."""
MOST_EXPLANATIONS = 3
"""The test allows for so many harmless columns that a variable's gaps follow. Each leaves fewer rows in a stratum."""


class Dependence(NamedTuple):
    """The gaps in a `variable` follow the values of a `column`."""

    variable: str
    column: str


def needs_summing(structure: Structure, data: Int[Any, "rows variables"]) -> Bool[Any, "rows"]:
    """Marks the rows that lack a parent of a variable that they have. Any other row's likelihood is its counts'."""
    parents, children = np.array([list(map(structure.index, edge)) for edge in structure.edges], int).reshape(-1, 2).T
    is_missing = data < 0
    return (is_missing[:, parents] & ~is_missing[:, children]).any(1)


def biasing_gaps(
    structure: Structure,
    data: Int[Any, "rows variables"],
    weights: Float[Any, "rows"] | None = None,
    only: str | None = None,
) -> Dependence | None:
    """Finds a variable whose gaps follow one of its descendants, by more than chance and other columns explain.

    It may be asked about `only` one variable. Traced rows or weights show nothing.
    """
    if is_wide() and (extremes := safe.code_range(data)) and extremes[0] >= 0:
        return None  # Complete rows need not leave an accelerator.
    on_host = safe.concrete(data)
    cases = np.broadcast_to(1, len(data)) if weights is None else safe.concrete(weights)
    if on_host is None or cases is None:
        return None
    most_rows = max(FEWEST_ROWS, MOST_VALUES // data.shape[1])
    sample = slice(None, None, max(1, len(data) // most_rows) | 1)  # An odd stride meets both of two alternating kinds.
    rows = on_host[sample]
    if rows.min(initial=0) >= 0:
        return None
    cases = cases[sample].astype(float)
    if (cases != np.round(cases)).any():  # These are not frequencies, so they count as the effective number of rows.
        cases = cases * min(1, cases.sum() / (cases**2).sum())
    is_summed = needs_summing(structure, rows) & (cases > 0)
    suspects = [name for name in structure.variables if structure.children[name] and only in (None, name)]
    suspects = [name for name in suspects if (rows[is_summed, structure.index(name)] < 0).any()]
    columns = np.ascontiguousarray(rows.T, np.intp) + 1  # A gap becomes 0.
    for name in suspects:
        is_gap = columns[structure.index(name)] == 0
        strata = np.zeros(len(rows), np.intp)
        for _ in range(MOST_EXPLANATIONS + 1):
            groups = 2 * strata + is_gap
            p_values, gains = np.array([_g_test(groups, values, cases) for values in columns]).T
            is_clear = p_values < FALSE_ALARMS / (len(suspects) * len(columns))
            if not is_clear.any():
                break
            best = int(np.where(is_clear, gains, -np.inf).argmax())
            if name in structure.ancestors([structure.variables[best]]):
                return Dependence(name, structure.variables[best])
            strata = np.unique(strata * (columns[best].max() + 1) + columns[best], return_inverse=True)[1]
    return None


def _g_test(groups: Int[np.ndarray, "rows"], values: Int[np.ndarray, "rows"], cases: np.ndarray) -> tuple[float, float]:
    """Tests whether gaps and values are independent in each stratum. Returns the p-value, and the gain in AIC.

    A row's group is twice its stratum, plus 1 if it has the gap. Rows whose value is 0, for missing, are left out.
    """
    shape = groups.max() // 2 + 1, 2, values.max() + 1
    observed = np.bincount(groups * shape[2] + values, cases, np.prod(shape)).reshape(shape)[..., 1:]
    by_gap = observed.sum(2, keepdims=True)
    by_value = observed.sum(1, keepdims=True)
    freedom = (((by_gap > 0).all(1)) * ((by_value > 0).sum(2) - 1)).sum()
    if not freedom:
        return 1.0, 0.0
    expected = by_gap * by_value / np.maximum(by_gap.sum(1, keepdims=True), 1e-300)
    # In a sparse table each statistic runs high in its own way, so the smaller is taken.
    pearson = ((observed - expected) ** 2 / np.maximum(expected, 1e-300)).sum()
    statistic = 2 * rel_entr(observed, expected).sum()
    return chdtrc(freedom, min(statistic, pearson)), statistic - 2 * freedom


def notice_bias(dependence: Dependence | None, counter: str, remedy: str) -> None:
    """Says that the `counter` gives biased tables, if there is a `dependence`."""
    if dependence is not None:
        notify(
            f"The gaps in {dependence.variable!r} follow {dependence.column!r}, and {counter} counts each table from "
            f"only the rows that have all its variables, which biases the tables; {remedy}.",
            kind="biased_counts",
            column=dependence.variable,
        )
