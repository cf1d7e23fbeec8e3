"""A model at a glance: what each value says on its own, and where the training rows are few."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxbn.explanation.information import information
from jaxbn.fitted.model import Model

Predict = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def evidence(model: Model, most: int | None, predict: Predict) -> pd.DataFrame:
    """A line for each value and class of the `most` telling columns. `predict` gives probabilities and two ends."""
    structure = model.structure
    classes = len(model.classes)
    nothing = np.full((1, len(structure.variables)), -1, np.int16)
    ranked = np.argsort(-information(model, nothing)[0], kind="stable")
    names = [structure.variables[column] for column in ranked if column in model.features][:most]
    lines = pd.DataFrame(
        [
            (name, str(state), code, round(cases))
            for name in names
            for code, (state, cases) in enumerate(zip(structure.states[name], _by_state(model, name), strict=True))
        ],
        columns=["column", "value", "code", "cases"],
    )
    data = nothing.repeat(len(lines) + 1, 0)
    data[lines.index, lines.column.map(structure.index)] = lines.pop("code")
    proba, lower, upper = predict(data)
    found = {"probability": proba, "lower": lower, "upper": upper, "share": np.broadcast_to(proba[-1], proba.shape)}
    table = (
        lines.loc[lines.index.repeat(classes)].reset_index(drop=True).assign(state=np.tile(model.classes, len(lines)))
    )
    return table.assign(**{name: values[:-1].ravel() for name, values in found.items()})


def _by_state(model: Model, name: str) -> np.ndarray:
    support = model.support[model.structure.index(name)]
    return np.asarray(support.reshape(-1, support.shape[-1]).sum(0))


def thinnest_cells(model: Model, most: int) -> pd.DataFrame:
    """Of the combinations that training had, the rarest in each table, and of those the `most` that are rarest."""
    structure = model.structure
    lines = []
    for name, support in zip(structure.variables, model.support, strict=True):
        if name not in (model.target, model.hidden) and support.any():
            index = np.unravel_index(np.where(support > 0, support, np.inf).argmin(), support.shape)
            *parents, (_, state, _) = zip(structure.family(name), index, support.shape, strict=True)
            given = "; ".join(f"{parent}: {structure.states[parent][k]}" for parent, k, size in parents if size > 1)
            lines.append((name, str(structure.states[name][state]), given, round(support[index])))
    return (
        pd.DataFrame(lines, columns=["column", "value", "given", "cases"])
        .nsmallest(most, "cases")
        .reset_index(drop=True)
    )
