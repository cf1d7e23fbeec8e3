"""Compares one class's probability between pairs of cases, or between its means over two tables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.special import expit, log_expit

from jaxbn.errors import JaxbnError, TooLargeError, not_found, notify, plural
from jaxbn.explanation.error_bars import error_bars
from jaxbn.fitted.model import Data, Model

SCALES = ("difference", "ratio", "odds_ratio")
COLUMNS = ["estimate", "lower", "upper", "p_value"]
BATCH_PAIRS = 4096
"""The draws of this many pairs are held at once."""
MOST_SIMULTANEOUS = 2**14
"""Simultaneous intervals need the draws of all their pairs at once."""

LogOdds = Float[np.ndarray, "rows networks"]
"""The log-odds of one class against all others: under the fitted model, and then under each draw."""


class Question(NamedTuple):
    state: int
    """The class's position in `Model.classes`."""
    scale: str
    level: float
    simultaneous: bool


def contrast(
    model: Model, cases: Data, references: Data, question: Question, weights: Float[np.ndarray, "pairs"] | None
) -> pd.DataFrame:
    """The frame of `BNClassifier.contrast`. With `weights`, it has one line, for the weighted means of both sides."""
    if question.scale not in SCALES:
        raise not_found("scale", question.scale, SCALES)
    model.check_draws(question.level)
    if weights is not None:
        lines = _lines(model, *_of_means(model, cases, references, question.state, weights), question)
    else:
        lines = np.empty((len(cases), len(COLUMNS) + 2))
        for pairs in _batches(model, cases, references, question.simultaneous):
            lines[pairs] = _lines(model, *_of_pairs(model, cases[pairs], references[pairs], question.state), question)
    frame = pd.DataFrame(lines, columns=[*COLUMNS, "probability", "reference_probability"])
    _notice_undefined(frame, question.scale)
    return frame


def paired(cases: Data, references: Data) -> tuple[Data, Data]:
    """The two sides with equally many rows. A single row is compared with each of the others."""
    if len(cases) != len(references) and 1 not in (len(cases), len(references)):
        raise JaxbnError(
            f"X has {plural(len(cases), 'row')} and the reference has {len(references):,}; give them equally many, or "
            "one of them a single row."
        )
    cases, references = np.broadcast_arrays(cases, references)
    return cases, references


def _has_gap(model: Model, cases: Data, references: Data) -> Bool[np.ndarray, "pairs"]:
    return ~(model.complete(cases) & model.complete(references))


def _batches(model: Model, cases: Data, references: Data, together: bool) -> Iterator[Int[np.ndarray, "some_pairs"]]:
    """The pairs that are worked out together. Those with gaps may have fewer draws, so they go apart if they can."""
    if together and len(cases) > MOST_SIMULTANEOUS:
        raise TooLargeError(f"At most {MOST_SIMULTANEOUS:,} intervals can be simultaneous, not {len(cases):,}.")
    has_gap = _has_gap(model, cases, references) & (not together)
    size = MOST_SIMULTANEOUS if together else BATCH_PAIRS
    for pairs in map(np.flatnonzero, (~has_gap, has_gap)):
        yield from (pairs[start : start + size] for start in range(0, len(pairs), size))


def _of_pairs(model: Model, cases: Data, references: Data, state: int) -> tuple[LogOdds, LogOdds]:
    both = np.concatenate([cases, references])
    log_odds = model.log_odds_in_draws(both, state, with_gaps=not model.complete(both).all())
    return log_odds[: len(cases)], log_odds[len(cases) :]


def _of_means(
    model: Model, cases: Data, references: Data, state: int, weights: Float[np.ndarray, "pairs"]
) -> tuple[LogOdds, LogOdds]:
    """The log-odds of each side's mean probability. A row with no weight is left out, even if it is impossible."""
    counted = weights > 0
    with_gaps = bool(_has_gap(model, cases, references)[counted].any())

    def of_side(rows: Data) -> LogOdds:
        # The class and the others are summed apart, so that neither loses its digits where the other is near 1.
        totals = np.zeros((2, 1))
        for start in range(0, len(rows), 2 * BATCH_PAIRS):
            batch = slice(start, start + 2 * BATCH_PAIRS)
            log_odds = model.log_odds_in_draws(rows[batch], state, with_gaps)
            totals = totals + weights[counted][batch] @ expit([log_odds, -log_odds])
        with np.errstate(divide="ignore"):
            return np.log(totals[:1]) - np.log(totals[1:])

    return of_side(cases[counted]), of_side(references[counted])


def _lines(model: Model, first: LogOdds, second: LogOdds, question: Question) -> Float[np.ndarray, "pairs columns"]:
    """The `COLUMNS` of each pair, and then both probabilities. The two ratios are worked out as their logarithms."""
    scale = question.scale
    on_scale = {"difference": expit, "ratio": log_expit, "odds_ratio": np.asarray}[scale]
    with np.errstate(invalid="ignore", over="ignore"):
        values = on_scale(first) - on_scale(second)
        options = {"is_log_odds": scale == "odds_ratio", "tested": True, "simultaneous": question.simultaneous}
        lines = error_bars(model, values[:, 0], values[:, 1:], question.level, **options)
        lines[:, :3] = lines[:, :3].clip(-1, 1) if scale == "difference" else np.exp(lines[:, :3])
    return np.column_stack([lines, expit(first[:, 0]), expit(second[:, 0])])


def _notice_undefined(frame: pd.DataFrame, scale: str) -> None:
    if lines := int((~np.isfinite(frame.estimate)).sum()):
        notify(
            f"The {scale.replace('_', ' ')} is not finite in {plural(lines, 'line')}, where the tables make a case "
            "impossible or its probability exactly 0 or 1; tables without zeros, as a prior above 0 gives, avoid that.",
            kind="undefined_contrast",
        )
