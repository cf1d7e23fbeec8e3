"""Takes the decisions of least expected cost, and finds whether they hold across an interval."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.classifier.class_settings import Costs
from jaxbn.classifier.fitted.model import ByClass

BATCH_ELEMENTS = 2**22
"""The rough number of combinations of row, rival and class in a batch of `worst_regret`. An array of them is 32 MB."""


def or_unit(costs: Costs | None, classes: int) -> Costs:
    """The costs, or without them a cost of 1 for every mistake."""
    return 1 - np.eye(classes) if costs is None else costs


def decisions(proba: ByClass, costs: Costs | None) -> Int[np.ndarray, "rows"]:
    """Each row's class of least expected cost: without costs, the most probable."""
    return proba.argmax(1) if costs is None else (proba @ costs).argmin(1)


def decided_classes(classes: np.ndarray, proba: ByClass, costs: Costs | None) -> np.ndarray:
    """The `decisions` by name, with None for an impossible row."""
    names = classes[decisions(proba, costs)]
    impossible = np.isnan(proba[:, 0])
    return np.where(impossible, np.array(None), names.astype(object)) if impossible.any() else names


def weighed(proba: ByClass, lower: ByClass, upper: ByClass, costs: Costs | None) -> pd.DataFrame:
    """Each row's `chosen` class, its `expected_cost`, its worst `regret`, and whether it is `settled`."""
    chosen = decisions(proba, costs)
    matrix = or_unit(costs, proba.shape[1])
    expected_cost = (proba @ matrix).min(1)
    regret = worst_regret(chosen, lower, upper, matrix)
    return pd.DataFrame({"chosen": chosen, "expected_cost": expected_cost, "regret": regret, "settled": regret <= 0})


def prediction_table(classes: np.ndarray, costs: Costs | None, **by_prefix: ByClass) -> dict[str, np.ndarray]:
    """The column `prediction`, and `<prefix>_<class>` for each class and array. The probabilities' prefix is `p`."""
    table = {"prediction": decided_classes(classes, by_prefix["p"], costs)}
    for position, name in enumerate(classes):
        table |= {f"{prefix}_{name}": values[:, position] for prefix, values in by_prefix.items()}
    return table


def worst_regret(
    chosen: Int[np.ndarray, "rows"], lower: ByClass, upper: ByClass, costs: Costs
) -> Float[np.ndarray, "rows"]:
    """The most that another decision could save, over all probabilities within the intervals that sum to 1.

    At 0 or below the decision is settled. Against each rival, the worst case starts from the lower ends and gives what
    is left to the classes that favour that rival most.
    """
    worst = np.full(len(chosen), np.nan)
    for decision in np.unique(chosen):
        # What each rival decision would save if each class were true: [rivals, classes].
        savings = np.delete(costs[:, decision, None] - costs, decision, 1).T
        largest_first = np.argsort(-savings, 1)
        sorted_savings = np.take_along_axis(savings, largest_first, 1)
        deciding = np.flatnonzero(chosen == decision)
        for rows in np.array_split(deciding, 1 + len(deciding) * savings.size // BATCH_ELEMENTS):
            widths = (upper[rows] - lower[rows])[:, largest_first]
            unassigned = 1 - lower[rows].sum(1)[:, None, None]
            added = np.clip(unassigned - (widths.cumsum(2) - widths), 0, widths)
            worst[rows] = (lower[rows] @ savings.T + (added * sorted_savings).sum(2)).max(1)
    return worst
