"""The estimator's settings: what they come to, and their form in a model file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from numbers import Integral, Real
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from jaxbn.classifier import class_settings
from jaxbn.columns.dates import are_dates
from jaxbn.columns.weights import check_weighting
from jaxbn.errors import JaxbnError, check_count, not_found, notify
from jaxbn.fitted.model import Model
from jaxbn.learning.counts import DEFAULT_PRIOR
from jaxbn.model.encoding import check_unknown
from jaxbn.model.structure import Structure
from jaxbn.model.values import match
from jaxbn.tuning.objectives import NAMED, Objective, WeightedError, looked_up, mccl

OWN = "a function, which a model file does not hold"


class Recipe(NamedTuple):
    """The settings, checked and with each "auto" decided."""

    objective: Objective | None
    """None for counted tables."""
    graph: Any
    parents: int
    """For "kdb", the most features among one's parents."""
    prior: float

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Recipe":
        objective, graph, prior, k = (settings[name] for name in ("objective", "structure", "prior", "k"))
        check_unknown(settings["unknown"])
        check_weighting(settings["weighting"])
        if settings["gaps"] not in ("auto", "random"):
            raise not_found("setting of `gaps`", settings["gaps"], ["auto", "random"])
        check_count(settings["draws"], "draws", 0)
        if prior is not None and not (isinstance(prior, Real) and 0 <= float(prior) < np.inf):
            raise JaxbnError(f"The prior must be a finite number, 0 or more, not {prior!r}.")
        objective = looked_up(objective, {"auto": mccl if prior is None else None, "likelihood": None, **NAMED})
        if objective is not None and prior is not None:
            notify("The prior is for counted tables, and is not used: a tuned model chooses its own smoothing.")
        if isinstance(graph, str) and graph == "auto":
            graph = "kdb" if objective is mccl or k is not None else "tan"
        deep = isinstance(graph, str) and graph == "kdb"
        if k is not None and not deep:
            raise JaxbnError("The setting k is for structure='kdb'; leave it out for other graphs.")
        parents = (2 if objective is None else 40) if k is None else check_count(k, "parents, k,")
        return cls(objective, graph, parents * deep, DEFAULT_PRIOR if prior is None else float(prior))

    def goal(self, costs: Any, classes: np.ndarray, states: tuple[Any, ...]) -> Objective:
        """The objective, where weighted error is made to judge the decisions that `predict` will take."""
        assert self.objective is not None
        if not isinstance(self.objective, WeightedError):
            return self.objective
        own = costs if self.objective.costs is None else self.objective.costs
        matrix = class_settings.costs_for(1 - np.eye(len(classes)) if own is None else own, classes)
        assert matrix is not None
        order = match(states, classes.tolist())
        regrets = (matrix - matrix.min(1, keepdims=True))[np.ix_(order, order)]
        # In units of the typical mistake, so that the currency changes nothing.
        unit = regrets.sum() / max(1, np.count_nonzero(regrets)) or 1
        return replace(self.objective, costs=regrets / unit, cheapest=costs is not None)


def counts_tables(estimator: Any) -> bool:
    if estimator.objective == "likelihood" or (estimator.objective == "auto" and estimator.prior is not None):
        return True
    raise AttributeError("Only counted tables take their rows in batches; use objective='likelihood'.")


def to_json(settings: Mapping[str, Any], model: Model) -> dict[str, Any]:
    saved = dict(settings)
    graph = settings["structure"]
    objective = settings["objective"]
    if isinstance(graph, Structure):
        saved["structure"] = None  # it is the model's own
    elif not isinstance(graph, str):
        saved["structure"] = list(graph) or model.structure.edges  # an iterator is spent
    if not isinstance(objective, str):
        if isinstance(objective, WeightedError):
            objective = replace(objective, costs=class_settings.costs_for(objective.costs, model.classes))
        name = {type(known): name for name, known in NAMED.items() if known is not mccl}.get(type(objective))
        saved["objective"] = [name, asdict(objective)] if name else "mccl" if objective is mccl else OWN
    saved["costs"] = class_settings.costs_for(settings["costs"], model.classes)
    if settings["class_shares"] is not None:
        saved["class_shares"] = class_settings.shares_for(settings["class_shares"], model.classes)
    if settings["cuts"] is not None:
        saved["cuts"] = [(name, _plain_cuts(cuts)) for name, cuts in settings["cuts"].items()]
    if isinstance(settings["monotonic_cst"], Mapping | pd.Series):
        saved["monotonic_cst"] = {"by_column": list(settings["monotonic_cst"].items())}
    if not isinstance(settings["random_state"], Integral):
        saved["random_state"] = None
    return json.loads(json.dumps(saved, default=lambda v: v.tolist() if hasattr(v, "tolist") else list(v)))


def _plain_cuts(cuts: Any) -> Any:
    dated = pd.api.types.is_list_like(cuts) and are_dates(list(cuts))
    return [str(cut) for cut in cuts] if dated else str(cuts) if are_dates([cuts]) else cuts


def from_json(saved: Mapping[str, Any], model: Model) -> dict[str, Any]:
    settings = dict(saved)
    if not isinstance(graph := saved["structure"], str):
        settings["structure"] = model.structure if graph is None else [tuple(edge) for edge in graph]
    if not isinstance(objective := saved["objective"], str):
        settings["objective"] = replace(cast(Any, NAMED[objective[0]]), **objective[1])
    if saved["cuts"] is not None:
        settings["cuts"] = dict(saved["cuts"])
    if isinstance(saved.get("monotonic_cst"), dict):
        settings["monotonic_cst"] = dict(saved["monotonic_cst"]["by_column"])
    settings.setdefault("gaps", "random")  # as a model of format 2 was fitted
    return settings
