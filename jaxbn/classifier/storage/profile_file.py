"""The part of a model file that drift needs. Reading raises ValueError or LookupError if it is damaged.

A histogram's `cases` has a row for each of the target's states, and a last row for the cases whose class is not kept.
A tuned model's columns have only that last row. A row has a count for each state or bin, and then one for the gaps.
Under sampling weights, `squares` has each bin's sum of squared weights.

`incomplete` counts the cases with a gap in a column that has no state for it. `strays` counts the cases in later
batches whose number was none of a column's few whole numbers.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxbn.classifier.fitted.heaps import Heap
from jaxbn.classifier.fitted.model import Model, integers_if_possible
from jaxbn.classifier.fitted.profile import Profile, ScoreBins, ScoreRows, StateCounts

VERSIONS = ("fitted", "held_out")
"""The histograms that a score has."""


def to_json(profile: Profile) -> dict[str, Any]:
    assert not isinstance(profile.scores, ScoreRows)
    return {
        "columns": {name: _counts_to_json(counts) for name, counts in profile.columns.items()},
        "heaps": {name: heap._asdict() for name, heap in profile.heaps.items()},
        "strays": dict(profile.strays),
        "incomplete": profile.incomplete,
        "scores": [
            {"class": bins.position, "cuts": bins.cuts} | {key: _counts_to_json(getattr(bins, key)) for key in VERSIONS}
            for bins in profile.scores
        ],
    }


def _counts_to_json(counts: StateCounts) -> dict[str, Any]:
    by_class = counts.cases[:-1].any()
    return {
        "cases": integers_if_possible(counts.cases if by_class else counts.cases[-1:]).tolist(),
        "squares": None if counts.squares is None else counts.squares.tolist(),
    }


def from_json(fields: Mapping[str, Any], model: Model) -> Profile:
    classes = len(model.classes)
    columns = {
        column.name: _counts(fields["columns"][column.name], classes, len(column.states)) for column in model.columns
    }
    scores = []
    for score in fields["scores"]:
        cuts = tuple(map(float, score["cuts"]))
        if not (np.diff([-np.inf, *cuts, np.inf]) > 0).all():
            raise ValueError("the cut points of its score do not rise")
        position = range(classes).index(score["class"])
        scores.append(ScoreBins(position, cuts, *(_counts(score[key], classes, len(cuts) + 1) for key in VERSIONS)))
    strays = {name: float(_amounts(cases)) for name, cases in dict(fields["strays"]).items()}
    heaps = {name: _heap(**heap) for name, heap in dict(fields.get("heaps", {})).items()}
    incomplete = None if fields.get("incomplete") is None else float(_amounts(fields["incomplete"]))
    return Profile(columns, tuple(scores), heaps, strays, incomplete)


def _heap(value: float, cases: float, cases_in_bin: float) -> Heap:
    if not (np.isfinite(value) and 0 < cases <= cases_in_bin < np.inf):
        raise ValueError("its profile has a heap that is not a number with its counts")
    return Heap(float(value), float(cases), float(cases_in_bin))


def _counts(fields: Mapping[str, Any], classes: int, states: int) -> StateCounts:
    cases = _amounts(fields["cases"])
    squares = None if fields["squares"] is None else _amounts(fields["squares"]).reshape(states + 1)
    if cases.shape not in [(1, states + 1), (classes + 1, states + 1)] or not cases.any():
        raise ValueError("its profile does not hold counts of its columns")
    return StateCounts(np.pad(cases, ((classes + 1 - len(cases), 0), (0, 0))), squares)


def _amounts(values: Any) -> np.ndarray:
    amounts = np.array(values, float)
    if not (np.isfinite(amounts) & (amounts >= 0)).all():
        raise ValueError("its profile has a count that is negative or not a number")
    return amounts
