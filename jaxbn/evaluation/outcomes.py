"""Holds the predictions of one class beside what happened, and says how uncertain a rate among those rows is."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import betaincinv, logit

ByRow = Float[np.ndarray, " rows"]
Groups = Int[np.ndarray, " rows"]

FALSE_ALARMS = 0.05
"""The chance that any line of a table is said to disagree, if the predictions are right."""
SMALLEST_PROBABILITY = 1e-15
"""A probability is taken as at least this far from 0 and 1, so that its logarithm and its log-odds are finite."""
ENOUGH_GROUPS = 30
"""With this many independent rows or groups of each outcome, the variance that they show is steady enough to trust."""


class Estimate(NamedTuple):
    """A value with its standard error. Either is NaN if the rows cannot give it."""

    value: float = np.nan
    error: float = np.nan


def standard_error(deviations: ByRow, groups: Groups) -> float:
    """The cluster-robust standard error of an estimate, from what each row adds to the estimate's deviation."""
    n_groups = np.count_nonzero(np.bincount(groups))
    if n_groups < 2:
        return np.nan
    return float(np.sqrt((np.bincount(groups, deviations) ** 2).sum() * n_groups / (n_groups - 1)))


def weighted_mean(values: ByRow | Bool[np.ndarray, " rows"], weights: ByRow, groups: Groups) -> Estimate:
    """The weighted mean of a value for each row."""
    if not len(values):
        return Estimate()
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return Estimate(mean, standard_error(shares * (values - mean), groups))


class Outcomes(NamedTuple):
    """Whether each row had the class, and the probability that it was given."""

    happened: Bool[np.ndarray, " rows"]
    predicted: ByRow
    weights: ByRow
    groups: Groups
    correlation: float
    """How alike the residuals of two rows in one group are. It is the whole table's, as a few rows cannot show it."""

    @classmethod
    def of(cls, happened: Bool[np.ndarray, " rows"], predicted: ByRow, weights: ByRow, groups: Groups) -> Self:
        """The outcomes of a whole table."""
        residuals = happened - predicted
        residuals = residuals - residuals.sum() / max(1, len(residuals))
        sizes = np.bincount(groups)
        n_pairs = sizes @ (sizes - 1)
        squares = residuals @ residuals
        if not n_pairs or not squares:
            return cls(happened, predicted, weights, groups, correlation=0.0)
        covariance = ((np.bincount(groups, residuals) ** 2).sum() - squares) / n_pairs
        correlation = float(np.clip(covariance * len(residuals) / squares, 0, 1))
        return cls(happened, predicted, weights, groups, correlation)

    def among(self, rows: Bool[np.ndarray, " rows"] | Int[np.ndarray, " chosen"]) -> Self:
        """The outcomes of some of the rows."""
        return self._replace(**{name: getattr(self, name)[rows] for name in self._fields if name != "correlation"})

    def mean(self, values: ByRow | Bool[np.ndarray, " rows"]) -> Estimate:
        return weighted_mean(values, self.weights, self.groups)

    @property
    def log_odds(self) -> ByRow:
        return np.asarray(logit(np.clip(self.predicted, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)))

    @property
    def has_both(self) -> bool:
        """Whether some rows had the class and some did not."""
        return bool(self.happened.any() and not self.happened.all())

    def dispersion(self, fitted: ByRow) -> float:
        """The variance of the weighted number of events, over what it would be if the weights counted independent rows.

        `fitted` has probabilities that match these rows' rate. Many rows show the variance themselves. A few may look
        steadier than they are, so they get at least the variance that their weights and groups imply (Kish, 1965).
        """
        between_groups = (np.bincount(self.groups, self.weights) ** 2).sum()
        squares = (1 - self.correlation) * (self.weights @ self.weights) + self.correlation * between_groups
        implied = float(squares / self.weights.sum())
        if not self.has_both:
            return implied
        error = standard_error(self.weights * (self.happened - fitted), self.groups)
        shown = error**2 / max(self.weights @ (fitted * (1 - fitted)), SMALLEST_PROBABILITY)
        by_group = (np.bincount(self.groups, self.weights * side) for side in (self.happened, ~self.happened))
        fewest_groups = min(weights.sum() ** 2 / (weights @ weights) for weights in by_group)
        # Without weights or groups the two estimate the same thing, and the implied one has no noise.
        return float(shown if fewest_groups >= ENOUGH_GROUPS and shown < implied / 2 else np.fmax(shown, implied))

    def against_rate(self, n_lines: int) -> dict[str, float]:
        """The mean prediction beside the rate, as one of `n_lines` whose intervals all hold together 95% of the time.

        The interval is Clopper and Pearson's on the effective number of rows, as in Korn and Graubard (1998). Unlike
        a normal one, it keeps its level where less than one event is expected.
        """
        predicted = float(np.average(self.predicted, weights=self.weights))
        rate = float(np.average(self.happened, weights=self.weights))
        effective_rows = self.weights.sum() / self.dispersion(np.full(len(self.weights), rate))
        events = rate * effective_rows
        others = effective_rows - events
        tail = FALSE_ALARMS / n_lines / 2
        low = float(betaincinv(events, others + 1, tail)) if self.happened.any() else 0.0
        high = 1.0 if self.happened.all() else float(betaincinv(events + 1, others, 1 - tail))
        agrees = low <= min(predicted, 1) <= high  # A mean of ones may be rounded above 1.
        return {"predicted": predicted, "rate": rate, "rate_low": low, "rate_high": high, "agrees": agrees}
