"""Writes a model's terms out as one table, from which a complete case's probability can be worked out by hand."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxbn.classifier.explanation.anova import Anova, Term, TermScores, anova_of
from jaxbn.classifier.explanation.error_bars import Reading, error_bars
from jaxbn.classifier.fitted.model import Model
from jaxbn.errors import JaxbnError, not_found
from jaxbn.tables.columns.column import Column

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
        """The log-odds on this scale."""
        if self.name == "log_odds":
            return log_odds
        if self.name == "odds_ratio":
            return np.exp(log_odds)
        offset = self.base_score - self.points_to_double * np.log2(self.base_odds)
        return self.points_to_double * log_odds / np.log(2) + offset * is_baseline[:, None]


def effects(
    model: Model, compared: list[int | None], level: float, scale: Scale, reference: Mapping[Any, Any] | None
) -> pd.DataFrame:
    """The frame of `BNClassifier.effects`. `compared` has two positions in `model.classes`, or None to choose."""
    anova = anova_of(model)
    labels = _labels(model, anova)
    references = _reference_states(model, anova, {} if reference is None else reference)
    rebased = _against(anova, references)
    frames = []
    for state, against in _class_pairs(model, *compared):
        numbers = np.vstack([_numbers(model, rebased, term, state, against, level) for term in anova.fitted])
        lines = labels.copy()
        lines[NUMBERS] = scale.of(numbers[:, :3], (lines.order == 0).to_numpy())
        lines["importance"] = _importance(lines, numbers[:, 0])
        if references:
            lines = _with_tests(lines, model, references, p_values=numbers[:, 3])
        lines.insert(0, "state", model.classes[[state]].repeat(len(lines)))
        lines.insert(1, "against", model.classes[[against]].repeat(len(lines)))
        section = np.minimum(lines.order, 2)  # The baseline, then the main effects, then all the interactions.
        frames.append(lines.take(np.lexsort((-lines.importance, section))))
    return pd.concat(frames, ignore_index=True).assign(scale=scale.name)


def _importance(lines: pd.DataFrame, log_odds: Float[np.ndarray, "lines"]) -> pd.Series:
    """Each term's standard deviation, in which a value that rules a class out counts as 0."""
    finite = np.where(np.isfinite(log_odds), log_odds, 0)
    means = (lines.share * finite).groupby(level=0).transform("sum")
    squares = lines.share * (finite - means) ** 2
    return np.sqrt(squares.groupby(level=0).transform("sum")).where(lines.order > 0)


def _reference_states(model: Model, anova: Anova, reference: Mapping[Any, Any]) -> dict[int, int]:
    """For each variable that has a reference, the state that it is."""
    if not isinstance(reference, Mapping):
        raise JaxbnError(
            f"The reference maps columns to values, such as {{'arm': 'placebo'}}, and is not {reference!r}."
        )
    states = {}
    for written, value in reference.items():
        column, state = model.state_of(written, value)
        name = column.name
        variable = model.structure.index(name)
        if (variable,) not in anova.fitted:
            raise JaxbnError(f"Column {name!r} does not bear directly on the class, so it has no effects to compare.")
        if (variable,) in anova.ruled_out and anova.ruled_out[variable,][state].any():
            raise JaxbnError(f"{value!r} of {name!r} rules a class out, so no ratio to it is finite; choose another.")
        states[variable] = state
    return states


def _against(anova: Anova, references: dict[int, int]) -> Anova:
    """The same sum of terms, in which the baseline has taken over the main effect of each reference."""

    def moved(terms: dict[Term, TermScores]) -> dict[Term, TermScores]:
        terms = dict(terms)
        for variable, state in references.items():
            of_reference = terms[variable,][state]
            terms[variable,] = terms[variable,] - of_reference
            terms[()] = terms[()] + of_reference
        return terms

    return replace(anova, fitted=moved(anova.fitted), drawn=moved(anova.drawn))


def _with_tests(
    lines: pd.DataFrame, model: Model, references: dict[int, int], p_values: Float[np.ndarray, "lines"]
) -> pd.DataFrame:
    """Adds each line's `reference` and `p_value`. A reference's own line and the baseline have no test."""
    names = model.structure.variables
    values = {names[variable]: str(model.structure.states[names[variable]][k]) for variable, k in references.items()}
    reference = lines.column.map(values).where(lines.order == 1)
    is_tested = (lines.order > 0) & (lines.value != reference)
    return lines.assign(reference=reference, p_value=np.where(is_tested, p_values, np.nan))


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
) -> Float[np.ndarray, "cells 4"]:
    """A term's `NUMBERS` in log-odds, and p-values. Where a class is ruled out, there is only an infinite effect."""
    cells = anova.fitted[term][..., 0, 0].size
    fitted, drawn = (
        (scores[..., state, :] - scores[..., against, :]).reshape(cells, scores.shape[-1])
        for scores in (anova.fitted[term], anova.drawn[term])
    )
    numbers = error_bars(model, fitted[:, 0], drawn, Reading(level, tested=True))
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
    if column.dated:
        kind = "date"
    elif column.is_named_by_its_values():
        kind = "number"
    else:
        kind = "bin"
    kinds = [kind] * len(column.ordinary) + others
    return {"kind": kinds, "above": edges[:-1] + no_edges, "up_to": edges[1:] + no_edges}
