"""Makes the histogram of a model's scores on its training rows, as they would be on rows that it has not seen."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.special import logit, softmax

from jaxbn.classifier.fitted.counted import CountedModel
from jaxbn.classifier.fitted.model import ByClass, Model
from jaxbn.classifier.fitted.profile import Profile, ScoreBins, ScoreRows, StateCounts
from jaxbn.core.model.layout import table_of
from jaxbn.core.model.shapes import ByRow, Data
from jaxbn.core.model.weights import row_weights
from jaxbn.errors import TooLargeError, quietly
from jaxbn.tables.columns.binning import equal_frequency
from jaxbn.tables.columns.weights import effective_cases

SCORED_ROWS = 2**14
"""The most training rows that are scored. They give each bin's share to about 0.002, and are quick to score."""
MOST_BINS, BIN_ROWS = 10, 20
"""The bins are deciles, as is usual for the stability index, unless each would have fewer rows than `BIN_ROWS`."""
GRID = 0.05
"""Log-odds are rounded to this step before they are binned, so that no cut point is any row's score."""
LARGEST_LOG_ODDS = 30
"""Beyond this, a probability in float64 has too few digits left to tell scores apart."""
MOST_CLASSES = 10
"""Only the commonest classes have their scores kept, since the histograms grow with the square of the classes."""
LEAST_PRIOR = 1e-6
"""Without any prior, leaving out the only row of a table's line would give 0/0."""


def score_rows(
    data: Data, weights: ByRow | None, sampling: bool, start: Model | None = None, left_out: np.ndarray | None = None
) -> ScoreRows:
    """The training rows, or a sample of them if they are many. A sample's weights are no longer frequencies."""
    chosen = np.arange(len(data))
    if len(data) > SCORED_ROWS:
        chosen = np.random.default_rng(0).choice(len(data), SCORED_ROWS, replace=False)
    return ScoreRows(
        data=data[chosen].astype(np.int16),
        weights=None if weights is None else weights[chosen],
        sampling=sampling or len(chosen) < len(data),
        start=start,
        left_out=None if left_out is None else left_out[chosen],
    )


def with_score_bins(profile: Profile, model: Model) -> Profile:
    """The profile with histograms in place of any rows. Scoring compiles a kernel, so `fit` leaves it until needed."""
    if not isinstance(profile.scores, ScoreRows):
        return profile
    try:
        with quietly():
            return replace(profile, scores=_score_bins(model, profile.scores))
    except TooLargeError:  # The rows' gaps cannot be summed out, which must not keep the model from being saved.
        return replace(profile, scores=())


def rounded_log_odds(proba: ByClass) -> ByClass:
    """Each class's log-odds against the rest, on the `GRID`."""
    return GRID * np.round(np.clip(logit(proba), -LARGEST_LOG_ODDS, LARGEST_LOG_ODDS) / GRID)


def _score_bins(model: Model, rows: ScoreRows) -> tuple[ScoreBins, ...]:
    labels = rows.data[:, model.structure.index(model.target)]
    fitted = _log_proba(model, rows.data)
    start = rows.start or model
    if isinstance(start, CountedModel):
        correction = _without_own_counts(start, rows)[:, model.order]
    else:
        assert rows.left_out is not None
        left_out = rows.left_out[:, model.order] + (0 if model.factors is None else np.log(model.factors))
        correction = left_out - (fitted if start is model else _log_proba(start, rows.data))
        correction[np.isnan(rows.left_out[:, 0])] = 0
    versions = [rounded_log_odds(softmax(scores, axis=1)) for scores in (fitted, fitted + correction)]

    weights = row_weights(rows.weights, len(labels))
    weights = effective_cases(weights) if rows.sampling else weights
    class_cases = np.bincount(labels + 1, weights, len(model.classes) + 1)[1:][model.order]
    commonest = np.argsort(-class_cases, kind="stable")
    bins = int(np.clip(weights.sum() // BIN_ROWS, 1, MOST_BINS))
    is_scored = ~np.isnan(fitted[:, 0])
    if not is_scored.any():
        return ()
    sampling = rows.sampling and rows.weights is not None

    def histogram(position: int) -> ScoreBins:
        scores = [version[is_scored, position] for version in versions]
        levels, level_of_row = np.unique(scores[0], return_inverse=True)
        cuts = equal_frequency(levels, np.bincount(level_of_row, weights[is_scored]), bins)
        # Each cut goes halfway between two steps of the grid, where no rounding can put a score on the wrong side.
        cuts = [round(GRID * (np.floor(cut / GRID + 1e-6) + 0.5), 3) for cut in cuts]
        shape = len(model.classes), len(cuts) + 1
        counts = [
            StateCounts.of(labels[is_scored], np.searchsorted(cuts, values), shape, weights[is_scored], sampling)
            for values in scores
        ]
        return ScoreBins(position, tuple(map(float, cuts)), *counts)

    # Of two classes, only the rarer is kept, since the other's score mirrors it.
    kept = commonest[1:] if len(commonest) == 2 else commonest[:MOST_CLASSES]
    return tuple(histogram(position) for position in kept.tolist())


def _log_proba(model: Model, data: Data) -> ByClass:
    """The model's predictions for training rows, which have a class and lack any hidden variable."""
    rows = np.full((len(data), len(model.structure.variables)), -1, np.int16)
    rows[:, model.features] = data[:, model.features]
    return model.proba(rows, log=True)


def _without_own_counts(model: CountedModel, rows: ScoreRows) -> Float[np.ndarray, "rows states"]:
    """How each row's log scores change when it is taken out of the counts. Only that of its own class does."""
    structure = model.structure
    counts = model.counts if model.em is None else model.em.expected
    weights = row_weights(rows.weights, len(rows.data))
    if model.factors is not None:  # The rows have the population's weights, and the counts are the sample's.
        factor_of_state = model.factors[np.argsort(model.order)]
        weights = weights / factor_of_state[rows.data[:, structure.index(model.target)]]
    own = weights if rows.sampling else np.minimum(weights, 1)  # A frequency stands for cases that leave one by one.
    prior = max(model.prior, LEAST_PRIOR)

    def log_ratio(totals: np.ndarray, removed: np.ndarray, added: float) -> np.ndarray:
        return np.log((np.maximum(totals - removed, 0) + added) / (totals + added))

    change = np.zeros(len(rows.data))
    for name in structure.variables:
        family = structure.family(name)
        if model.target not in family:
            continue
        states = rows.data[:, [structure.index(member) for member in family]]
        is_counted = (states >= 0).all(1)
        cell = tuple(states[is_counted].T)
        table = table_of(structure, counts, name)
        change[is_counted] += log_ratio(table[cell], own[is_counted], prior)
        if name != model.target:  # In the target's own table, all classes share the denominator.
            change[is_counted] -= log_ratio(table.sum(-1)[cell[:-1]], own[is_counted], prior * table.shape[-1])
    is_own_class = rows.data[:, [structure.index(model.target)]] == np.arange(len(model.classes))
    return np.asarray(change[:, None] * is_own_class)
