"""Lays a case's reasons out as a frame: the prior, each known value, the gaps together, and each missing value."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxbn.classifier.explanation import contributions
from jaxbn.classifier.explanation.anova import Anova, Term, anova_of
from jaxbn.classifier.explanation.contributions import Pairs
from jaxbn.classifier.explanation.information import information
from jaxbn.classifier.fitted.model import ByClass, Model
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.values import match
from jaxbn.core.numerics.distinct import distinct_as_they_come
from jaxbn.errors import JaxbnError

PRIOR = "(prior)"
"""What the baseline's line has in place of a column's name."""
GAPS = "(gaps)"
"""The name of the line that has what the model infers about a row's missing values."""
NUMBERS = ["contribution", "lower", "upper"]
"""The columns that hold a line's contribution and its interval."""
LEAST_INFORMATION = 1e-9
"""A missing value that tells fewer bits than this tells nothing but rounding error, and gets no line."""
TIED = 1e-4
"""Amounts of information that differ by less than this share are tied, since they are worked out in float32."""
MOST_NAMES = 3
"""The most missing columns that the line of the gaps names. It counts the rest."""


def explain(model: Model, data: Data, compared: Pairs, level: float, inputs: list[str]) -> pd.DataFrame:
    """The frame of `BNClassifier.explain`. Where `compared` has -1, a class is chosen.

    Lines come in the order of `inputs`, the training table's columns. The model's own order follows their names.
    """
    anova = anova_of(model)
    places = match([model.structure.variables[feature] for feature in model.features], inputs)
    features = [feature for _, feature in sorted(zip(places, model.features, strict=True))]
    with_effect = [feature for feature in features if (feature,) in anova.fitted]
    log_proba = model.proba(data, log=True)
    pairs = _class_pairs(log_proba, compared)
    prior = _lines_of_prior(model, anova, data, pairs, level)
    values = list(_lines_of_values(model, anova, with_effect, data, pairs, level))

    explained = prior.contribution.to_numpy(copy=True)
    with np.errstate(invalid="ignore"):
        for lines in values:
            explained[lines.row] += lines.contribution.to_numpy()
        of_state, of_against = np.take_along_axis(log_proba, pairs, 1).T
        log_odds = of_state - of_against
        rest = np.where(np.isfinite(explained), log_odds - explained, 0)
    # In a row that has every column that matters, the rest is only the tables' rounding. The prior takes it up.
    has_gap = np.asarray((data[:, with_effect] < 0).any(1))
    prior[NUMBERS] += np.where(has_gap, 0, rest)[:, None]
    numbers = contributions.of_gaps(model, anova, data[has_gap], pairs[has_gap], rest[has_gap], level)
    gaps = _lines(np.flatnonzero(has_gap), GAPS, numbers, value=_missing_names(model, with_effect, data[has_gap]))

    lines = pd.concat([prior, *values, gaps, _lines_of_missing_values(model, features, data)], ignore_index=True)
    lines = lines.take(np.argsort(lines.row.to_numpy(), kind="stable")).reset_index(drop=True)
    lines.insert(1, "state", model.classes[pairs[lines.row, 0]])
    lines.insert(2, "against", model.classes[pairs[lines.row, 1]])
    lines.loc[np.isnan(log_odds[lines.row]), NUMBERS] = np.nan
    return lines.astype({"cases": "Int64"})


def is_prior(lines: Any) -> Any:
    """Marks the prior among the lines of `explain`, or says whether one line is it. A column may have the same name."""
    return (lines.column == PRIOR) & pd.isna(lines.value) & pd.isna(lines.information)


def is_of_gaps(lines: Any) -> Any:
    """Marks the line of the gaps, as `is_prior` marks the prior."""
    return (lines.column == GAPS) & pd.isna(lines.cases) & pd.isna(lines.information)


def _class_pairs(log_proba: ByClass, compared: Pairs) -> Pairs:
    """A side that is left open gets the most probable class that remains.

    Of two classes, the second is preferred instead, so that all rows are explained in the same direction.
    """
    if ((compared[:, 0] == compared[:, 1]) & (compared[:, 0] >= 0)).any():
        raise JaxbnError("Explain one class against another, not against itself.")
    rows, classes = log_proba.shape
    preference = np.tile([0.0, 1.0], (rows, 1)) if classes == 2 else np.nan_to_num(log_proba)
    pairs = compared.copy()
    for side in (0, 1):
        is_taken = np.arange(classes) == pairs[:, 1 - side, None]
        preferred = np.where(is_taken, -np.inf, preference).argmax(1)
        pairs[:, side] = np.where(pairs[:, side] < 0, preferred, pairs[:, side])
    return pairs


def _lines(
    rows: np.ndarray,
    column: Any,
    numbers: Float[np.ndarray, "rows 3"],
    *,
    value: Any = None,
    given: Any = None,
    cases: Any = np.nan,
) -> pd.DataFrame:
    """A line for each of the `rows`. Each other argument has one value for all lines, or one for each."""
    words = {"column": column, "value": value, "given": given}
    lines = pd.DataFrame({name: np.full(len(rows), text, object) for name, text in words.items()}, dtype=object)
    lines.insert(0, "row", rows)
    lines[NUMBERS] = numbers
    return lines.assign(cases=cases, information=np.nan, find_out=False)


def _lines_of_prior(model: Model, anova: Anova, data: Data, pairs: Pairs, level: float) -> pd.DataFrame:
    examples, kinds = distinct_as_they_come(pairs)
    numbers = contributions.of_terms(model, anova, [()], data[examples], pairs[examples], level)
    return _lines(np.arange(len(data)), PRIOR, numbers[kinds], cases=round(model.n_rows))


def _lines_of_values(
    model: Model, anova: Anova, variables: list[int], data: Data, pairs: Pairs, level: float
) -> Iterator[pd.DataFrame]:
    """Each column's lines. Rows that agree on it and on those that it interacts with are worked out only once."""
    terms_of: defaultdict[int, list[Term]] = defaultdict(list)
    for term in anova.fitted:
        for variable in term:
            terms_of[variable].append(term)
    for variable in variables:
        name = model.structure.variables[variable]
        terms = terms_of[variable]
        partners = sorted({member for term in terms for member in term} - {variable}, key=variables.index)
        rows = np.flatnonzero(data[:, variable] >= 0)
        examples, kinds = distinct_as_they_come(np.hstack([data[:, [variable, *partners]][rows], pairs[rows]]))
        distinct = data[rows[examples]]
        numbers = contributions.of_terms(model, anova, terms, distinct, pairs[rows[examples]], level)
        states = data[rows, variable]
        yield _lines(
            rows,
            name,
            numbers[kinds],
            value=np.array([str(state) for state in model.structure.states[name]], object)[states],
            given=_given(model, partners, distinct)[kinds],
            cases=anova.cases[variable].round()[states],
        )


def _given(model: Model, variables: list[int], data: Data) -> np.ndarray:
    """Each row's known values of these variables, as "age: 30; housing: rent", or None if it knows none."""
    given = np.full(len(data), "", object)
    for variable in variables:
        name = model.structure.variables[variable]
        words = [f"; {name}: {state}" for state in model.structure.states[name]]
        given += np.array([*words, ""], object)[data[:, variable]]  # A gap's code, -1, picks the empty text.
    return np.array([words.removeprefix("; ") or None for words in given], object)


def _missing_names(model: Model, variables: list[int], data: Data) -> np.ndarray:
    """Which of these variables each row lacks, as "age, income"."""
    all_names = np.array(model.structure.variables, object)[variables]
    is_missing = data[:, variables] < 0
    examples, kinds = distinct_as_they_come(is_missing.astype(np.int8))
    texts = []
    for pattern in is_missing[examples]:
        names = all_names[pattern]
        more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
        texts.append(", ".join(names[:MOST_NAMES]) + more)
    return np.array(texts, object)[kinds]


def _lines_of_missing_values(model: Model, variables: list[int], data: Data) -> pd.DataFrame:
    """A line for each missing value that would tell something about the class. Of those tied, the first is marked."""
    bits = information(model, data)[:, variables]
    rows, columns = np.nonzero(bits > LEAST_INFORMATION)
    names = np.array(model.structure.variables, object)[variables][columns]
    lines = _lines(rows, names, np.tile([0, np.nan, np.nan], (len(rows), 1)))
    is_best = bits >= (1 - TIED) * bits.max(1, keepdims=True, initial=0)
    is_first_best = is_best & (is_best.cumsum(1) == 1)
    return lines.assign(information=bits[rows, columns], find_out=is_first_best[rows, columns])
