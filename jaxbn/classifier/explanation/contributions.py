"""Shares a case's log-odds among the prior, its known values and its gaps.

A known value gets its main effect, and an even share of each interaction whose other columns are known too. That is
its Shapley value, if a column that is left out takes its training values. A term with a missing column averages zero
over those values. But the model sums a gap out given the rest of the row, and the difference is the gaps' own share.
"""

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from jaxbn.classifier.explanation.anova import Anova, Term, TermScores
from jaxbn.classifier.explanation.error_bars import Reading, error_bars
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.tuned import TunedModel
from jaxbn.core.model.shapes import Data
from jaxbn.core.numerics.chunks import slices

BATCH_SCORES = 2**21
"""The most scores of rows, classes and draws that are held at once, which is 16 MB."""

Pairs = Int[np.ndarray, "rows 2"]
"""For each row, the two classes that it compares, as positions in `Model.classes`."""
EstimatesAndEnds = Float[np.ndarray, "rows 3"]
"""For each row, a contribution and the two ends of its interval."""


def of_terms(model: Model, anova: Anova, terms: list[Term], data: Data, pairs: Pairs, level: float) -> EstimatesAndEnds:
    """One column's share of these `terms`, which all hold it. The baseline is not shared."""
    parts = {term: 1 / max(1, len(term)) for term in terms}
    numbers = np.empty((len(data), 3))
    size = max(1, BATCH_SCORES // max(1, anova.draws))
    for batch in slices(len(data), size):
        fitted = _sum(anova.fitted, parts, data[batch], pairs[batch], networks=1)
        drawn = _sum(anova.drawn, parts, data[batch], pairs[batch], anova.draws)
        numbers[batch] = error_bars(model, fitted[:, 0], drawn, Reading(level))
    for term in anova.ruled_out.keys() & parts.keys():
        rows = np.flatnonzero((data[:, term] >= 0).all(1))
        no_state, no_against = (anova.ruled_out[term][(*data[rows][:, term].T, side)] for side in pairs[rows].T)
        with np.errstate(invalid="ignore"):  # If both classes are ruled out, they have no odds.
            numbers[rows[no_state], 0] -= np.inf
            numbers[rows[no_against], 0] += np.inf
    numbers[~np.isfinite(numbers[:, 0]), 1:] = np.nan
    return numbers


def are_reversed(anova: Anova, variable: int, data: Data, pairs: Pairs, least: float) -> Bool[np.ndarray, "rows"]:
    """Marks the rows in which a column's interactions reverse its main effect. Effects under `least` do not count."""
    terms = {term: 1.0 for term in anova.fitted if variable in term}
    main_effect = _sum(anova.fitted, {(variable,): 1.0}, data, pairs, networks=1)[:, 0]
    whole_effect = _sum(anova.fitted, terms, data, pairs, networks=1)[:, 0]
    return (np.abs(main_effect) >= least) & (main_effect * whole_effect < 0)


def of_gaps(
    model: Model, anova: Anova, data: Data, pairs: Pairs, fitted: Float[np.ndarray, "rows"], level: float
) -> EstimatesAndEnds:
    """The gaps' `fitted` share, which is what the known terms leave of the log-odds, with its interval."""
    numbers = np.full((len(data), 3), np.nan)
    numbers[:, 0] = fitted
    rows = np.flatnonzero(np.isfinite(fitted))
    if not model.draws or not len(rows):
        return numbers
    networks = len(model.plausible)
    whole_terms = dict.fromkeys(anova.drawn, 1.0)
    size = max(1, 2 * BATCH_SCORES // ((1 + networks) * len(model.classes)))
    for chunk in slices(len(rows), size):
        batch = rows[chunk]
        log_odds = _drawn_log_odds(model, data[batch], pairs[batch])
        drawn = log_odds - _sum(anova.drawn, whole_terms, data[batch], pairs[batch], networks)
        numbers[batch] = error_bars(model, fitted[batch], drawn, Reading(level))
    if isinstance(model, TunedModel) and model.remainder is not None:
        # As in a prediction's interval, the features' distribution may be wrong by more than its sampling error.
        margin = ndtri((1 + level) / 2) * np.sqrt(model.remainder.gap_variances(data[rows]))
        reaches = np.hypot(numbers[rows, 1:] - fitted[rows, None], margin[:, None])
        numbers[rows, 1:] = fitted[rows, None] + reaches * [-1, 1]
    return numbers


def _sum(
    scores: dict[Term, TermScores], parts: dict[Term, float], data: Data, pairs: Pairs, networks: int
) -> Float[np.ndarray, "rows networks"]:
    """The log-odds from these `parts` of the terms that a row knows. Only the first `networks` networks are used."""
    total = np.zeros((len(data), networks), scores[()].dtype)
    for term, part in parts.items():
        states = data[:, term]
        table = scores[term][..., :networks]
        log_odds = table[(*states.T, pairs[:, 0])] - table[(*states.T, pairs[:, 1])]
        log_odds *= part * (states >= 0).all(1, keepdims=True)
        total += log_odds
    return total


def _drawn_log_odds(model: Model, data: Data, pairs: Pairs) -> Float[np.ndarray, "rows networks"]:
    """The log-odds under each plausible network, with the gaps summed out."""
    with jax.enable_x64(True), np.errstate(invalid="ignore"):
        networks = 1 + len(model.plausible)
        [scores] = model.in_batches(lambda rows: [model.drawn_scores(rows)], data, networks, progress=None)
        compared = np.take_along_axis(scores[..., 1:], np.array(model.order)[pairs][:, :, None], 1)
        return compared[:, 0] - compared[:, 1]
