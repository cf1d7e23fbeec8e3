"""The settings that are given for each class: the costs of decisions, and the population's class shares."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.core.model.costs import cost_matrix, in_words, recoded_hint
from jaxbn.core.model.values import distinct, match, recode
from jaxbn.errors import JaxbnError, listing, not_found, notify, plural
from jaxbn.tables.columns.classes import Labels

Costs = Float[np.ndarray, "classes classes"]
"""The cost of each decision, with a row for each true class and a column for each decided class."""

SHARES_TOLERANCE = 0.011
"""Class shares may miss a sum of 1 by this much, so that rounded ones, such as 0.33 three times, are accepted."""


def costs_for(costs: Any, classes: np.ndarray) -> Costs | None:
    """The user's costs, if there are any, as a matrix in the order of `classes`."""
    return None if costs is None else cost_matrix(costs, classes.tolist())


def check_costs(costs: Any, classes: np.ndarray, labels: Labels) -> None:
    """Refuses costs that do not fit, and gives notice of those that are likely to be meant another way."""
    if (matrix := costs_for(costs, classes)) is None:
        return
    names = classes.tolist()
    if np.trace(matrix) > matrix.sum() / len(matrix):
        notify("Right decisions cost more than wrong ones. If these are gains, give them with a minus sign.")
    declared = list(labels.declared)
    has_labels = isinstance(costs, pd.DataFrame) and not isinstance(costs.columns, pd.RangeIndex)
    if not has_labels and declared and declared != names:
        order = match(names, declared)
        if labels.is_ordered and len(names) == len(declared) > 2 and (matrix != matrix[np.ix_(order, order)]).any():
            raise JaxbnError(
                f"The classes are declared in the order {listing(declared)}, but sort as {listing(names)}, so it is "
                "not clear which order the costs are in; label them, as in pd.DataFrame(costs, classes, classes)."
            )
        notify(
            f"The costs are read in the sorted order {listing(names)}, not in y's declared order. "
            f"{in_words(matrix, names)} A frame of costs is matched by its labels."
        )


def shares_for(shares: Any, classes: np.ndarray) -> Float[np.ndarray, "classes"]:
    """The population's class shares in the order of `classes`, from a sequence in that order or a mapping."""
    hint = ""
    if isinstance(shares, Mapping | pd.Series):
        names = list(shares.keys())
        order = match(classes.tolist(), names)
        hint = recoded_hint(classes.tolist(), names)
        names_each_class_once = sorted(order) == list(range(len(names)))
        shares = [shares[names[position]] for position in order] if names_each_class_once else []
    numbers = pd.to_numeric(np.array(shares, object).ravel(), errors="coerce").astype(float)
    if numbers.shape != classes.shape or not (numbers > 0).all() or abs(numbers.sum() - 1) > SHARES_TOLERANCE:
        raise JaxbnError(
            f"The class shares must be above 0 and sum to 1, one for each of {listing(classes.tolist())}.{hint}"
        )
    return np.asarray(numbers / numbers.sum())


def class_position(name: Any, classes: np.ndarray) -> int | None:
    """The position among `classes` of the class that the user named, if one was named."""
    if name is None:
        return None
    if (position := match([name], classes.tolist())[0]) < 0:
        raise not_found("class", name, classes.tolist())
    return position


def class_of_each_row(names: Any, classes: np.ndarray, rows: int) -> Int[np.ndarray, "rows"]:
    """The `class_position` for each row, from one name for all or a name for each. It is -1 where none is named."""
    if not pd.api.types.is_list_like(names):
        position = class_position(names, classes)
        return np.full(rows, -1 if position is None else position)
    if np.shape(names) != (rows,):
        raise JaxbnError(f"Name one class, or one for each of the {plural(rows, 'row')}.")
    codes, found = distinct(pd.Series(list(names), dtype=object))
    return recode(codes, [class_position(name, classes) for name in found])
