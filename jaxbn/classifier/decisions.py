"""Decisions of least expected cost, and whether they hold across an interval."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def or_unit(costs: np.ndarray | None, classes: int) -> np.ndarray:
    return 1 - np.eye(classes) if costs is None else costs


def decisions(proba: np.ndarray, costs: np.ndarray | None) -> np.ndarray:
    """Each row's class of least expected cost: without costs, the most probable (eq. 1)."""
    return proba.argmax(1) if costs is None else (proba @ costs).argmin(1)


def labels(classes: np.ndarray, proba: np.ndarray, costs: np.ndarray | None) -> np.ndarray:
    """`decisions` by name, with None for an impossible row."""
    named = classes[decisions(proba, costs)]
    impossible = np.isnan(proba[:, 0])
    return np.where(impossible, np.array(None), named.astype(object)) if impossible.any() else named


def weighed(proba: np.ndarray, lower: np.ndarray, upper: np.ndarray, costs: np.ndarray | None) -> pd.DataFrame:
    """Each row's `chosen` class, its `expected_cost`, its worst `regret`, and whether it is `settled`."""
    chosen = decisions(proba, costs)
    matrix = or_unit(costs, proba.shape[1])
    regret = worst_regret(chosen, lower, upper, matrix)
    return pd.DataFrame(
        {"chosen": chosen, "expected_cost": (proba @ matrix).min(1), "regret": regret, "settled": regret <= 0}
    )


def prediction_table(
    classes: np.ndarray, found: Sequence[np.ndarray], costs: np.ndarray | None
) -> dict[str, np.ndarray]:
    """The columns of a table of predictions, from the probabilities and, if there are any, their two ends."""
    table = {"prediction": labels(classes, found[0], costs)}
    for k, name in enumerate(classes):
        table |= {f"{kind}_{name}": values[:, k] for kind, values in zip(("p", "lower", "upper"), found, strict=False)}
    return table


def worst_regret(chosen: np.ndarray, lower: np.ndarray, upper: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The most that another decision could save, over all probabilities within the intervals that sum to 1.

    At 0 or below the decision is settled. Against each rival, the worst case starts from the lower ends and gives what
    is left to the classes that favour that rival most.
    """
    worst = np.full(len(chosen), np.nan)
    for decision in np.unique(chosen):
        savings = np.delete(costs[:, decision, None] - costs, decision, 1).T
        order = np.argsort(-savings, 1)
        members = np.flatnonzero(chosen == decision)
        for rows in np.array_split(members, 1 + len(members) * savings.size // 2**22):
            room = (upper[rows] - lower[rows])[:, order]
            left = 1 - lower[rows].sum(1)[:, None, None]
            given = np.clip(left - (room.cumsum(2) - room), 0, room)
            worst[rows] = (lower[rows] @ savings.T + (given * np.take_along_axis(savings, order, 1)).sum(2)).max(1)
    return worst
