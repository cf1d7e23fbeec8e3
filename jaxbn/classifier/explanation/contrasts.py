"""Compares one class's probability between pairs of cases, or between its means over two tables."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int
from scipy.special import expit, log_expit

from jaxbn.classifier.explanation.error_bars import FEW_ITEMS, Reading, bars_of_batch, batches
from jaxbn.classifier.fitted.model import Model
from jaxbn.core.model.shapes import Data
from jaxbn.core.numerics.chunks import bucket, padded
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.errors import JaxbnError, TooLargeError, not_found, notify, plural

SCALES = ("difference", "ratio", "odds_ratio")
COLUMNS = ["estimate", "lower", "upper", "p_value", "probability", "reference_probability"]
MOST_SIMULTANEOUS = 2**12
"""The most intervals that can be simultaneous, since they need the draws of all their pairs at once."""


class ContrastQuestion(NamedTuple):
    state: int
    """The class's position in `Model.classes`."""
    scale: str
    level: float
    simultaneous: bool


class PairedLogOdds(NamedTuple):
    """The log-odds of one class against all others, in some cases and in their references."""

    fitted: Float[np.ndarray, "2 pairs"]
    drawn: Float[Any, "rows draws"]
    """The cases, and then the references. Each may be padded."""


def contrast(
    model: Model, cases: Data, references: Data, question: ContrastQuestion, weights: Float[np.ndarray, "pairs"] | None
) -> pd.DataFrame:
    """The frame of `BNClassifier.contrast`. With `weights`, it has one line, for the weighted means of both sides."""
    if question.scale not in SCALES:
        raise not_found("scale", question.scale, SCALES)
    model.check_draws(question.level)
    has_gap = ~(model.complete(cases) & model.complete(references))
    if weights is not None:
        counted = weights > 0  # A row with no weight is left out, even if it is impossible.
        sides = _of_means(
            model, cases[counted], references[counted], question.state, has_gap[counted].any(), weights[counted]
        )
        lines = _lines(model, sides, question)
    else:
        lines = np.empty((len(cases), len(COLUMNS)))
        for pairs, size in _batches(has_gap, question.simultaneous):
            sides = _of_pairs(model, cases[pairs], references[pairs], question.state, has_gap[pairs].any(), size)
            lines[pairs] = _lines(model, sides, question)
    _notice_undefined(lines[:, 0], question.scale)
    return pd.DataFrame(lines, columns=COLUMNS)


def paired(cases: Data, references: Data) -> tuple[Data, Data]:
    """The two sides with equally many rows. A single row is compared with each of the others."""
    if len(cases) != len(references) and 1 not in (len(cases), len(references)):
        raise JaxbnError(
            f"X has {plural(len(cases), 'row')} and the reference has {len(references):,}; give them equally many, or "
            "one of them a single row."
        )
    cases, references = np.broadcast_arrays(cases, references)
    return cases, references


def _batches(has_gap: Bool[np.ndarray, "pairs"], together: bool) -> Iterator[tuple[Int[np.ndarray, "some"], int]]:
    """The pairs of each batch, and its padded size. Those with gaps may have fewer draws, and go apart if they can."""
    count = len(has_gap)
    if together and count > MOST_SIMULTANEOUS:
        raise TooLargeError(f"At most {MOST_SIMULTANEOUS:,} intervals can be simultaneous, not {count:,}.")
    if together and count:
        yield np.arange(count), bucket(count, FEW_ITEMS)
        return
    for pairs in map(np.flatnonzero, (~has_gap, has_gap)):
        yield from ((pairs[items], size) for items, size in batches(len(pairs)))


def _of_pairs(model: Model, cases: Data, references: Data, state: int, with_gaps: Any, size: int) -> PairedLogOdds:
    both = np.concatenate([padded(cases, size), padded(references, size)])
    fitted, drawn = model.log_odds_in_draws(both, state, bool(with_gaps))
    return PairedLogOdds(fitted.reshape(2, size)[:, : len(cases)], drawn)


def _of_means(
    model: Model, cases: Data, references: Data, state: int, with_gaps: Any, weights: Float[np.ndarray, "pairs"]
) -> PairedLogOdds:
    """The log-odds of each side's mean probability."""
    # The class and the others are summed apart, so that neither loses its digits where the other is near 1.
    totals = np.zeros((2, 2, 1))
    for pairs, size in batches(len(cases)):
        fitted, drawn = _of_pairs(model, cases[pairs], references[pairs], state, with_gaps, size)
        log_odds = np.dstack([fitted, np.reshape(drawn, (2, size, -1))[:, : fitted.shape[1]]])
        totals = totals + weights[pairs] @ expit([log_odds, -log_odds])
    with np.errstate(divide="ignore"):
        of_class, of_others = np.log(totals)
    log_odds = of_class - of_others
    return PairedLogOdds(log_odds[:, :1], log_odds[:, 1:].astype(np.float32))


def _lines(model: Model, sides: PairedLogOdds, question: ContrastQuestion) -> Float[np.ndarray, "pairs columns"]:
    """The `COLUMNS` of each pair. The two ratios are worked out as their logarithms."""
    scale = question.scale
    with np.errstate(invalid="ignore", over="ignore"):
        fitted = _compared(sides.fitted[0], sides.fitted[1], scale)
        drawn = _drawn_contrasts(sides.drawn, len(fitted), scale)
        reading = Reading(
            question.level, is_log_odds=scale == "odds_ratio", tested=True, simultaneous=question.simultaneous
        )
        bars = bars_of_batch(model, fitted, drawn, reading)
        bars[:, :3] = bars[:, :3].clip(-1, 1) if scale == "difference" else np.exp(bars[:, :3])
    return np.column_stack([bars, *expit(sides.fitted)])


def _compared(first: Any, second: Any, scale: str) -> Any:
    """The difference of two probabilities, or the log of their ratio or odds ratio, from their log-odds."""
    if scale == "odds_ratio":
        return first - second
    on_host = isinstance(first, np.ndarray)
    if scale == "ratio":
        log_probability: Any = log_expit if on_host else jax.nn.log_sigmoid
        return log_probability(first) - log_probability(second)
    # Probabilities near 1 are subtracted as their complements, since floats are finer at 0.
    probability: Any = expit if on_host else jax.nn.sigmoid
    sign = 1 - 2 * (first > 0).astype(first.dtype)
    return sign * (probability(sign * first) - probability(sign * second))


@partial(kept_jit, static_argnames="scale")
def _drawn_contrasts(log_odds: Float[Array, "rows draws"], pairs: int, scale: str) -> Float[Array, "size draws"]:
    """The padding is 0 in every draw, so it takes no part in simultaneous intervals."""
    first, second = jnp.split(log_odds, 2)
    return jnp.where(jnp.arange(len(first))[:, None] < pairs, _compared(first, second, scale), 0)


def _notice_undefined(estimates: Float[np.ndarray, "lines"], scale: str) -> None:
    if lines := int((~np.isfinite(estimates)).sum()):
        notify(
            f"The {scale.replace('_', ' ')} is not finite in {plural(lines, 'line')}, where a case has no "
            "prediction, or a probability of exactly 0 or 1; if the tables have zeros, a prior above 0 avoids that.",
            kind="undefined_contrast",
        )
