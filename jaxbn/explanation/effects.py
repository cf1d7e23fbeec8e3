"""Writes a model's terms out as one table, from which a complete case's probability can be worked out by hand."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxbn.columns.column import Column
from jaxbn.errors import JaxbnError, not_found
from jaxbn.explanation.anova import Anova, Term, anova_of, with_ends
from jaxbn.fitted.model import Model

BASELINE = "(baseline)"
"""What the baseline's line has in place of a column's name."""
SCALES = ("log_odds", "odds_ratio", "points")
NUMBERS = ["effect", "lower", "upper"]
"""The columns that hold a line's effect and its interval."""


@dataclass(frozen=True)
class Scale:
    """The unit of the effects, with a scorecard's settings."""

    name: str
    points_to_double: float
    base_score: float
    base_odds: float

    def __post_init__(self) -> None:
        if self.name not in SCALES:
            raise not_found("scale", self.name, SCALES)
        if not (0 < self.points_to_double < np.inf and 0 < self.base_odds < np.inf and np.isfinite(self.base_score)):
            raise JaxbnError("The points to double and the base odds must be above 0, and the base score finite.")

    def of(
        self, log_odds: Float[np.ndarray, "lines 3"], is_baseline: Bool[np.ndarray, "lines"]
    ) -> Float[np.ndarray, "lines 3"]:
        if self.name != "points":
            return np.exp(log_odds) if self.name == "odds_ratio" else log_odds
        offset = self.base_score - self.points_to_double * np.log2(self.base_odds)
        return self.points_to_double * log_odds / np.log(2) + offset * is_baseline[:, None]


def effects(model: Model, compared: list[int | None], level: float, scale: Scale) -> pd.DataFrame:
    """The frame of `BNClassifier.effects`. `compared` has two positions in `model.classes`, or None to choose."""
    anova = anova_of(model)
    labels = _labels(model, anova)
    frames = []
    for state, against in _class_pairs(model, *compared):
        numbers = np.vstack([_numbers(model, anova, term, state, against, level) for term in anova.fitted])
        lines = labels.copy()
        lines[NUMBERS] = scale.of(numbers, (lines.order == 0).to_numpy())
        # A term's importance is its standard deviation, leaving out any values that rule a class out.
        squares = lines.share * np.where(np.isfinite(numbers[:, 0]), numbers[:, 0], 0) ** 2
        lines["importance"] = np.sqrt(squares.groupby(level=0).transform("sum")).where(lines.order > 0)
        lines.insert(0, "state", model.classes[[state]].repeat(len(lines)))
        lines.insert(1, "against", model.classes[[against]].repeat(len(lines)))
        frames.append(lines.take(np.lexsort((-lines.importance, np.minimum(lines.order, 2)))))
    return pd.concat(frames, ignore_index=True).assign(scale=scale.name)


def _class_pairs(model: Model, state: int | None, against: int | None) -> list[tuple[int, int]]:
    if state is not None and state == against:
        raise JaxbnError("Compare one class with another, not with itself.")
    classes = range(len(model.classes))
    if against is None:
        others = [position for position in classes if position != state]
        rows = model.support[model.structure.index(model.target)].reshape(-1, len(classes)).sum(0)[model.order]
        against = others[0] if len(classes) == 2 else others[rows[others].argmax()]
    return [(position, against) for position in classes if position != against and state in (None, position)]


def _numbers(
    model: Model, anova: Anova, term: Term, state: int, against: int, level: float
) -> Float[np.ndarray, "cells 3"]:
    """A term's `NUMBERS` in log-odds. Where a class is ruled out, the effect is infinite and has no interval."""
    cells = anova.fitted[term][..., 0, 0].size
    fitted, drawn = (
        (scores[..., state, :] - scores[..., against, :]).reshape(cells, scores.shape[-1])
        for scores in (anova.fitted[term], anova.drawn[term])
    )
    numbers = with_ends(model, fitted, drawn, level)
    if term in anova.ruled_out:
        no_state, no_against = anova.ruled_out[term].reshape(cells, -1).T[[state, against]]
        numbers[no_state | no_against] = np.nan
        numbers[no_state & ~no_against, 0] = -np.inf
        numbers[no_against & ~no_state, 0] = np.inf
    return numbers


def _labels(model: Model, anova: Anova) -> pd.DataFrame:
    """What each line is about. The index numbers the terms."""
    columns = {model.structure.index(column.name): column for column in model.columns}
    frames = []
    for number, term in enumerate(anova.fitted):
        members = [columns[variable] for variable in term]
        shares = functools.reduce(np.multiply.outer, [anova.shares[variable] for variable in term], np.ones(()))
        name = " \N{MULTIPLICATION SIGN} ".join(column.name for column in members) if term else BASELINE
        lines: dict[str, Any] = {"term": name, "order": len(term), "share": shares.ravel()}
        for place, (column, states) in enumerate(zip(members, np.indices(shares.shape), strict=True)):
            suffix = f"_{place + 1}" if place else ""
            lines[f"column{suffix}"] = column.name
            lines[f"value{suffix}"] = np.array([str(state) for state in column.states], object)[states.ravel()]
        if not term:
            lines |= {"column": BASELINE, "kind": "baseline", "cases": round(model.n_rows)}
        elif len(term) == 1:
            lines |= _states(members[0]) | {"cases": anova.cases[term[0]].round()}
        else:
            lines["kind"] = "interaction"
        frames.append(pd.DataFrame(lines, index=np.full(shares.size, number)))
    most_members = max(2, *map(len, anova.fitted))
    further = [f"{name}_{place}" for place in range(2, most_members + 1) for name in ("column", "value")]
    names = ["term", "order", "column", "value", *further, "kind", "above", "up_to", "share", "cases"]
    return pd.concat(frames).reindex(columns=names).astype({"cases": "Int64"})


def _states(column: Column) -> dict[str, Any]:
    """The `kind` of each of a column's states, and the edges of those that are bins."""
    others = ["code"] * len(column.codes) + ["pool"] * column.pooled + ["blank"] * column.blank
    if column.cuts is None:
        return {"kind": ["category"] * len(column.ordinary) + others}
    edges = [-np.inf, *column.cuts, np.inf]
    no_edges = [np.nan] * len(others)
    kind = "date" if column.dated else "number" if column.is_named_by_its_values() else "bin"
    kinds = [kind] * len(column.ordinary) + others
    return {"kind": kinds, "above": edges[:-1] + no_edges, "up_to": edges[1:] + no_edges}
