"""Looks an estimator up by name."""

from numbers import Real
from typing import Any

import numpy as np

from jaxbn.errors import JaxbnError, listing, not_found
from jaxbn.methods.intervals.default_model import DefaultModel
from jaxbn.methods.intervals.estimators import Counted, ExpectationMaximisation, Own, StudyEstimator
from jaxbn.methods.intervals.tuned_tables import TunedTables
from jaxbn.methods.tuning.objectives import NAMED, looked_up

OPTIONS = {"counted": (), "em": (), "default": ("terms",), "tuned": ("objective", "penalty", "start", "terms")}
"""The names of each estimator's options."""


def study_estimator(estimator: Any, **options: Any) -> StudyEstimator:
    """Looks up a way of fitting a graph, for a study, and sets options of its own.

    | Estimator | What it fits | Its own interval |
    |---|---|---|
    | "counted" | Each table from the rows that have all its variables | "weighted_rows" |
    | "em" | The tables by EM, starting from the counted ones | "weighted_rows" |
    | "default" | The default model, with every term that the graph holds | "laplace" |
    | "tuned" | The tables by gradient, as `BNClassifier` tunes them for an objective | "refits" |
    | A function | Whatever it returns | "refits" |

    Args:
        estimator: One of those names. An objective of this package, such as "blend" or `Margin(2.0)`, stands for
            "tuned" with that objective. A function `(key, structure, target, data, weights)` returns a `Network`. It
            must use the weights, through which it is given padding (0), refits and unlimited rows (a billion cases).
            It runs under `jit` unless it has the attribute `traceable = False`.
        **options: For "tuned": the `objective`, as in `tune`, which is "mccl" by default; a `penalty`, in place of the
            one that is chosen on held-out rows; and `start="counted"`, to start from counts even where the default
            model suits the graph, which is far quicker. For "default" and "tuned": `terms` from `choose_terms`.

    Returns:
        What `coverage_study` and `learning_curve` take as their `estimator`.

    Raises:
        JaxbnError: If the estimator or an option is unknown, or an option has a value that it cannot take.

    Examples:
        >>> import jaxbn
        >>> estimator = jaxbn.study_estimator("tuned", objective=jaxbn.Blend(0.2), penalty=3)
        >>> estimator.name, estimator.method
        ('blend', 'refits')
    """
    if isinstance(estimator, StudyEstimator) and not options:
        return estimator
    if (isinstance(estimator, str) and estimator in NAMED) or _objective_name(estimator):
        return study_estimator("tuned", **{"objective": estimator} | options)
    if isinstance(estimator, str) and estimator not in OPTIONS:
        raise not_found("estimator", estimator, [*OPTIONS, *NAMED])
    if not (isinstance(estimator, str | StudyEstimator) or callable(estimator)):
        raise JaxbnError(
            f"An estimator is a name or a function of (key, structure, target, data, weights), not {estimator!r}."
        )
    allowed = OPTIONS[estimator] if isinstance(estimator, str) else ()
    if unknown := [name for name in options if name not in allowed]:
        raise JaxbnError(f"This estimator has no option {listing(unknown)}; it has {listing(allowed) or 'none'}.")
    if callable(estimator):
        return Own(estimator, name=getattr(estimator, "__name__", "own"))
    if estimator == "tuned":
        return _tuned(**options)
    return {"counted": Counted, "em": ExpectationMaximisation, "default": DefaultModel}[estimator](**options)


def _objective_name(objective: Any) -> str | None:
    """The name of one of this package's objectives, whatever its settings."""
    if objective is NAMED["mccl"]:
        return "mccl"
    for name, known in NAMED.items():
        if name != "mccl" and type(objective) is type(known):
            return name
    return None


def _tuned(objective: Any = "mccl", penalty: Any = None, start: str = "auto", terms: Any = None) -> TunedTables:
    objective = looked_up(objective)
    if penalty is not None and not (isinstance(penalty, Real) and 0 <= float(penalty) < np.inf):
        raise JaxbnError(f"The penalty must be a finite number, 0 or more, not {penalty!r}.")
    if start not in ("auto", "counted"):
        raise not_found("start", start, ["auto", "counted"])
    if start == "counted" and terms is not None:
        raise JaxbnError("The terms are for a start from the default model; leave them out with start='counted'.")
    known = _objective_name(objective)
    return TunedTables(
        objective,
        name=known or getattr(objective, "__name__", "tuned"),
        is_own=known is None,
        penalty=None if penalty is None else float(penalty),
        start=start,
        terms=terms,
    )
