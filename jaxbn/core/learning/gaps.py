"""Finds the gaps that counting table by table cannot deal with.

Each table counts the rows that have all its variables. That is exact maximum likelihood unless a missing variable has
an observed descendant in its row. Gaps follow a column if the chance of a gap depends on that column's value. Counting
is still unbiased if a variable's gaps follow only its non-descendants, since it is independent of them, given its
parents. So the bias comes from gaps that follow a descendant.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import chdtrc, rel_entr

from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, tracing
from jaxbn.errors import notify

FALSE_ALARMS = 1e-4
"""Gaps that fall completely at random are taken to follow a column about this often, over all pairs of columns."""
MOST_VALUES = 2**23
"""The number of values that the test samples, which takes a second or two."""
QUICK_VALUES = 2**19
"""The number of values in a smaller sample, whose test costs little beside `count`."""
FEWEST_ROWS = 4096
"""The fewest rows that a sample keeps however wide the table is, since the test's power lies in its rows."""
MOST_EXPLANATIONS = 3
"""The most non-descendants by which the test stratifies a variable's gaps. Each leaves fewer rows in a stratum."""


class Dependence(NamedTuple):
    """The gaps in a `variable` follow the values of a `column`."""

    variable: str
    column: str


def needs_summing(structure: Structure, data: Int[Any, "rows variables"]) -> Bool[Any, "rows"]:
    """Marks the rows that lack a parent of a variable that they have. Any other row can simply be counted."""
    edges = [list(map(structure.index, edge)) for edge in structure.edges]
    parents, children = np.array(edges, int).reshape(-1, 2).T
    is_missing = data < 0
    return (is_missing[:, parents] & ~is_missing[:, children]).any(1)


def biasing_gaps(
    structure: Structure,
    data: Int[Any, "rows variables"],
    weights: Float[Any, "rows"] | None = None,
    most_values: int = MOST_VALUES,
) -> Dependence | None:
    """Finds a variable whose gaps follow one of its descendants, by more than chance and other columns explain."""
    sample = _sample_with_gaps(data, weights, most_values)
    if sample is None:
        return None
    columns, cases = sample
    is_summed = needs_summing(structure, columns.T - 1) & (cases > 0)
    suspects = [name for name in structure.variables if structure.children[name]]
    suspects = [name for name in suspects if (columns[structure.index(name), is_summed] == 0).any()]
    for name in suspects:
        strata = np.zeros(len(cases), np.intp)
        for _ in range(MOST_EXPLANATIONS + 1):
            is_gap = columns[structure.index(name)] == 0
            best = _followed(sample, groups=2 * strata + is_gap, suspects=len(suspects))
            if best is None:
                break
            if name in structure.ancestors([structure.variables[best]]):
                return Dependence(name, structure.variables[best])
            strata = np.unique(strata * (columns[best].max() + 1) + columns[best], return_inverse=True)[1]
    return None


def dependent_gaps(
    structure: Structure, names: Sequence[str], data: Int[Any, "rows variables"], weights: Float[Any, "rows"] | None
) -> Dependence | None:
    """Finds one of these variables whose gaps follow any column. That biases work which leaves such rows out whole."""
    sample = _sample_with_gaps(data, weights, MOST_VALUES)
    if sample is None:
        return None
    gaps = {name: sample.columns[structure.index(name)] == 0 for name in names}
    suspects = [name for name in names if gaps[name].any()]
    for name in suspects:
        best = _followed(sample, gaps[name].astype(np.intp), len(suspects))
        if best is not None:
            return Dependence(name, structure.variables[best])
    return None


class _TestedRows(NamedTuple):
    columns: Int[np.ndarray, "variables rows"]
    """A gap is 0 here, and a state is one more than its position."""
    cases: Float[np.ndarray, "rows"]


def _sample_with_gaps(data: Int[Any, "rows variables"], weights: Any, most_values: int) -> _TestedRows | None:
    """The rows to test. It is None if they have no gap, or if the rows or weights are traced and so show nothing."""
    if hardware.is_complete_on_accelerator(data):
        return None
    on_host = tracing.concrete(data)
    cases = np.broadcast_to(1, len(data)) if weights is None else tracing.concrete(weights)
    if on_host is None or cases is None:
        return None
    most_rows = max(FEWEST_ROWS, most_values // data.shape[1])
    chosen: slice | np.ndarray = slice(None)
    if len(data) > most_rows:
        # Random places cannot fall in step with a pattern in the rows' order.
        chosen = np.random.default_rng(0).choice(len(data), most_rows, replace=False)
    rows = on_host[chosen]
    if rows.min(initial=0) >= 0:
        return None
    cases = cases[chosen].astype(float)
    if (cases != np.round(cases)).any():  # These are not frequencies, so they count as the effective number of rows.
        cases = cases * min(1, cases.sum() / (cases**2).sum())
    return _TestedRows(np.ascontiguousarray(rows.T, np.intp) + 1, cases)


def _followed(sample: _TestedRows, groups: Int[np.ndarray, "rows"], suspects: int) -> int | None:
    """The column that best explains the gaps in these `groups`, or None if none clearly does.

    The `groups` are as in `_g_test`. `suspects` is the number of variables whose gaps are tested.
    """
    p_values, gains = np.array([_g_test(groups, values, sample.cases) for values in sample.columns]).T
    is_clear = p_values < FALSE_ALARMS / (suspects * len(sample.columns))
    return int(np.where(is_clear, gains, -np.inf).argmax()) if is_clear.any() else None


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
    """Gives a notice of biased tables if there is a `dependence`. `counter` names the function that counted them."""
    if dependence is not None:
        notify(
            f"The gaps in {dependence.variable!r} follow {dependence.column!r}, and {counter} counts each table from "
            f"only the rows that have all its variables, which biases the tables; {remedy}.",
            kind="biased_counts",
            column=dependence.variable,
        )
