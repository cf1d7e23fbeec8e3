"""Checks the estimator's settings, decides each "auto", and converts them to and from a model file's JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, cast, get_args

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from jaxbn.classifier import class_settings
from jaxbn.classifier.decisions import or_unit
from jaxbn.classifier.fitted.model import Model
from jaxbn.core.learning.counts import DEFAULT_PRIOR
from jaxbn.core.model.encoding import check_unknown
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import match
from jaxbn.errors import JaxbnError, TooLargeError, check_count, not_found, plural
from jaxbn.methods.tuning.objectives import NAMED, Objective, WeightedError, looked_up, mccl
from jaxbn.tables.columns.dates import are_dates
from jaxbn.tables.columns.inputs import by_column_name
from jaxbn.tables.columns.weights import check_weighting

UNSAVED_OBJECTIVE = "a function, which a model file does not hold"
"""What a model file says in place of an objective that the user wrote."""
COUNTED_PARENTS = 2
"""The default `k` of a counted model. Each further parent spreads a table's rows over several times as many cells."""
TUNED_PARENTS = 40
"""The default `k` of a tuned model. It is high, since that model adds a parent only where it helps."""
MOST_DRAWS = 100_000
"""The limit on `draws`. A tuned model's draws have up to 2,048 weights each, and at this limit they take 800 MB."""

Gaps = Literal["auto", "random", "state"]


class Recipe(NamedTuple):
    """The settings, checked and with each "auto" decided."""

    objective: Objective | None
    """None for counted tables."""
    graph: Any
    """One of "naive", "tan", "kdb" and "search", or (parent, child) pairs, or a `Structure`."""
    parents: int
    """For "kdb", the most features among a feature's parents. For any other graph it is 0."""
    prior: float

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Recipe":
        """The recipe for these parameters of `BNClassifier`."""
        graph = settings["structure"]
        prior = settings["prior"]
        k = settings["k"]
        check_unknown(settings["unknown"])
        check_weighting(settings["weighting"])
        if settings["gaps"] not in get_args(Gaps):
            raise not_found("setting of `gaps`", settings["gaps"], get_args(Gaps))
        if check_count(settings["draws"], "draws", 0) > MOST_DRAWS:
            raise TooLargeError(f"{settings['draws']:,} draws is past the limit of {MOST_DRAWS:,}; use fewer draws.")
        if prior is not None and not (isinstance(prior, Real) and 0 <= float(prior) < np.inf):
            raise JaxbnError(f"The prior must be a finite number, 0 or more, not {prior!r}.")
        objectives = {"auto": mccl if prior is None else None, "likelihood": None, **NAMED}
        objective = looked_up(settings["objective"], objectives)
        if settings["max_features"] is not None:
            check_count(settings["max_features"], "columns, max_features,")
            if not isinstance(graph, str):
                raise JaxbnError("A graph of your own names its columns, so leave out max_features.")
        if objective is not mccl and not (settings["interactions"] is None or settings["interactions"] is True):
            graph = _without_interactions(graph, k, settings["interactions"])
        if isinstance(graph, str) and graph == "auto":
            graph = "kdb" if objective is mccl or k is not None else "tan"
        is_kdb = isinstance(graph, str) and graph == "kdb"
        if k is not None and not is_kdb:
            raise JaxbnError("The setting k is for structure='kdb'; leave it out for other graphs.")
        default_parents = COUNTED_PARENTS if objective is None else TUNED_PARENTS
        parents = default_parents if k is None else check_count(k, "parents, k,")
        return cls(
            objective,
            graph,
            parents=parents if is_kdb else 0,
            prior=DEFAULT_PRIOR if prior is None else float(prior),
        )

    def goal(self, costs: Any, classes: np.ndarray, states: tuple[Any, ...]) -> Objective:
        """The objective to tune. Weighted error is made to judge the decisions that `predict` will take.

        `costs` are the estimator's, in the order of `classes`. The result's are in the order of the target's `states`.
        """
        assert self.objective is not None
        if not isinstance(self.objective, WeightedError):
            return self.objective
        given = costs if self.objective.costs is None else self.objective.costs
        matrix = or_unit(class_settings.costs_for(given, classes), len(classes))
        order = match(states, classes.tolist())
        regrets = (matrix - matrix.min(1, keepdims=True))[np.ix_(order, order)]
        # Regrets are in units of the typical mistake, so that the currency changes nothing.
        unit = regrets.sum() / max(1, np.count_nonzero(regrets)) or 1
        return replace(self.objective, costs=regrets / unit, cheapest=costs is not None)


def _without_interactions(graph: Any, k: int | None, interactions: Any) -> str:
    """The graph for `interactions=False` outside the default model, where each edge between features is an interaction.

    Any other limit on the interactions is refused, since only the default model chooses them.
    """
    may_be_naive = isinstance(graph, str) and graph in ("auto", "naive") and k is None
    if not may_be_naive or interactions:
        raise JaxbnError(
            "With this objective the graph decides what interacts, so interactions can only be False, which gives "
            "naive Bayes; use the default objective, or give the edges as the structure."
        )
    return "naive"


def directions_of(frame: pd.DataFrame, constraints: Any) -> dict[str, int]:
    """The constrained columns, from a mapping or, as in scikit-learn, from a direction for every column."""
    if constraints is None:
        return {}
    constraints = constraints.to_dict() if isinstance(constraints, pd.Series) else constraints
    if not isinstance(constraints, Mapping):
        if np.shape(constraints) != (frame.shape[1],):
            raise JaxbnError(
                f"Give monotonic_cst as a mapping such as {{'income': -1}}, or as one of 1, -1 and 0 for each of the "
                f"{plural(frame.shape[1], 'column')}."
            )
        constraints = dict(zip(frame.columns, constraints, strict=True))
    directions = by_column_name(frame, constraints)
    for name, direction in directions.items():
        if direction not in (-1, 0, 1):
            raise JaxbnError(f"The monotone constraint on {name!r} must be 1, -1 or 0, not {direction!r}.")
    return {name: int(direction) for name, direction in directions.items() if direction}


def counts_tables(estimator: Any) -> bool:
    """True for an estimator that has `partial_fit`. For any other it raises, so that the user learns why."""
    if estimator.objective == "likelihood" or (estimator.objective == "auto" and estimator.prior is not None):
        return True
    raise AttributeError("Only counted tables take their rows in batches; use objective='likelihood'.")


def seed_of(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def to_json(settings: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The settings as plain JSON values, for the file of this `model`."""
    saved = dict(settings)
    graph = settings["structure"]
    objective = settings["objective"]
    if isinstance(graph, Structure):
        saved["structure"] = None  # The file holds it already, as the model's.
    elif not isinstance(graph, str):
        saved["structure"] = list(graph)
    if isinstance(objective, WeightedError):
        objective = replace(objective, costs=class_settings.costs_for(objective.costs, model.classes))
    if objective is mccl:
        saved["objective"] = "mccl"
    elif not isinstance(objective, str):
        name_of_type = {type(known): name for name, known in NAMED.items() if known is not mccl}
        name = name_of_type.get(type(objective))
        saved["objective"] = [name, asdict(objective)] if name else UNSAVED_OBJECTIVE
    saved["costs"] = class_settings.costs_for(settings["costs"], model.classes)
    if settings["class_shares"] is not None:
        saved["class_shares"] = class_settings.shares_for(settings["class_shares"], model.classes)
    # Mappings are saved as pairs, since JSON would turn a column's position into text.
    if settings["cuts"] is not None:
        saved["cuts"] = [(name, _plain_cuts(cuts)) for name, cuts in settings["cuts"].items()]
    if settings["special_codes"] is not None:
        saved["special_codes"] = list(settings["special_codes"].items())
    if isinstance(settings["monotonic_cst"], Mapping | pd.Series):
        saved["monotonic_cst"] = {"by_column": list(settings["monotonic_cst"].items())}
    if not isinstance(settings["random_state"], Integral):
        saved["random_state"] = None
    return json.loads(json.dumps(saved, default=_plain_value))


def _plain_value(value: Any) -> Any:
    """A NumPy array or number as Python's own values, or any other collection as a list."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _plain_cuts(cuts: Any) -> Any:
    """A column's cut points, or its single one, with any dates as text."""
    if pd.api.types.is_list_like(cuts) and are_dates(list(cuts)):
        return [str(cut) for cut in cuts]
    return str(cuts) if are_dates([cuts]) else cuts


def from_json(saved: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The settings that `to_json` saved with this `model`."""
    settings = dict(saved)
    if not isinstance(graph := saved["structure"], str):
        settings["structure"] = model.structure if graph is None else [tuple(edge) for edge in graph]
    if not isinstance(saved["objective"], str):
        name, fields = saved["objective"]
        settings["objective"] = replace(cast(Any, NAMED[name]), **fields)
    for name in "cuts", "special_codes":
        if saved.get(name) is not None:
            settings[name] = dict(saved[name])
    if isinstance(saved.get("monotonic_cst"), dict):
        settings["monotonic_cst"] = dict(saved["monotonic_cst"]["by_column"])
    return settings
