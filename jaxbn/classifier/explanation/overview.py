"""Shows a model at a glance: what each value says on its own, and where the training rows are few."""

import numpy as np
import pandas as pd

from jaxbn.classifier.explanation.information import information
from jaxbn.classifier.fitted.model import Model


def evidence(model: Model, most: int | None, level: float) -> pd.DataFrame:
    """The frame of `BNClassifier.evidence`: the prediction from each value alone, for the most informative columns."""
    structure = model.structure
    empty_row = np.full((1, len(structure.variables)), -1, np.int16)
    ranked = np.argsort(-information(model, empty_row)[0], kind="stable")
    records = []
    for column in [column for column in ranked if column in model.features][:most]:
        name = structure.variables[column]
        states = structure.states[name]
        cases = model.support[column].reshape(-1, len(states)).sum(0)
        records += [(name, str(state), code, round(cases[code])) for code, state in enumerate(states)]
    lines = pd.DataFrame(records, columns=["column", "value", "code", "cases"])
    # Each line has a row that knows only its value. A last row, which knows nothing, gives the class shares.
    data = empty_row.repeat(len(lines) + 1, 0)
    data[lines.index, lines.column.map(structure.index)] = lines.pop("code")
    proba, lower, upper = model.interval(data, level)
    numbers = {"probability": proba, "lower": lower, "upper": upper, "share": np.broadcast_to(proba[-1], proba.shape)}
    table = lines.loc[lines.index.repeat(len(model.classes))].reset_index(drop=True)
    table["state"] = np.tile(model.classes, len(lines))
    return table.assign(**{name: values[:-1].ravel() for name, values in numbers.items()})


def thinnest_cells(model: Model, most: int) -> pd.DataFrame:
    """The frame of `BNClassifier.thinnest_cells`: the rarest combination that training had in each table."""
    structure = model.structure
    records = []
    for name, support in zip(structure.variables, model.support, strict=True):
        if name not in (model.target, model.hidden) and support.any():
            rarest = np.unravel_index(np.where(support > 0, support, np.inf).argmin(), support.shape)
            # An axis of length 1 is a parent whose states the support does not tell apart.
            parents = zip(structure.parents[name], rarest[:-1], support.shape[:-1], strict=True)
            given = [f"{parent}: {structure.states[parent][code]}" for parent, code, length in parents if length > 1]
            records.append((name, str(structure.states[name][rarest[-1]]), "; ".join(given), round(support[rarest])))
    lines = pd.DataFrame(records, columns=["column", "value", "given", "cases"])
    return lines.nsmallest(most, "cases").reset_index(drop=True)
