"""The settings that are given for each class: the costs of decisions, and the population's class shares."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.errors import JaxbnError, listing, not_found, notify
from jaxbn.model.costs import cost_matrix, in_words, recoded_hint
from jaxbn.model.values import match


def costs_for(costs: Any, classes: np.ndarray) -> np.ndarray | None:
    return None if costs is None else cost_matrix(costs, classes.tolist())


def check_costs(costs: Any, classes: np.ndarray, declared: Sequence[Any]) -> None:
    """Refuse costs that do not fit, and give notice of those that are likely to be meant another way."""
    if (matrix := costs_for(costs, classes)) is None:
        return
    names = classes.tolist()
    if np.trace(matrix) > matrix.sum() / len(matrix):
        notify("Right decisions cost more than wrong ones. If these are gains, give them with a minus sign.")
    if not isinstance(costs, pd.DataFrame) and declared and list(declared) != names:
        notify(
            f"The costs are read in the sorted order {listing(names)}, not in y's declared order. "
            f"{in_words(matrix, names)} A frame of costs is matched by its labels."
        )


def shares_for(shares: Any, classes: np.ndarray) -> np.ndarray:
    """The population's class shares in the order of `classes`, from a sequence in that order or a mapping."""
    hint = ""
    if isinstance(shares, Mapping | pd.Series):
        names, values = zip(*shares.items(), strict=True) if len(shares) else ((), ())
        order = match(classes.tolist(), names)
        hint = recoded_hint(classes.tolist(), names)
        shares = [values[k] for k in order] if sorted(order) == list(range(len(names))) else []
    found = pd.to_numeric(np.array(shares, object).ravel(), errors="coerce").astype(float)
    if found.shape != classes.shape or not (found > 0).all() or abs(found.sum() - 1) > 0.011:
        raise JaxbnError(
            f"The class shares must be above 0 and sum to 1, one for each of {listing(classes.tolist())}.{hint}"
        )
    return np.asarray(found / found.sum())


def class_position(name: Any, classes: np.ndarray) -> int:
    if (position := match([name], classes.tolist())[0]) < 0:
        raise not_found("class", name, classes.tolist())
    return position
