"""Holds the predictions of one class beside what happened, and says how uncertain a rate among those rows is."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int
from scipy.special import betaincinv, logit, ndtri, stdtrit

from jaxbn.core.model.shapes import ByRow

GroupNumbers = Int[np.ndarray, " rows"]

FALSE_ALARMS = 0.05
"""The chance that any line of a table is said to disagree, if the predictions are right."""
SMALLEST_PROBABILITY = 1e-15
"""A probability is taken as at least this far from 0 and 1, so that its logarithm and its log-odds are finite."""


class Estimate(NamedTuple):
    """A value with its standard error. Either is NaN if the rows cannot give it."""

    value: float = np.nan
    error: float = np.nan


def standard_error(deviations: ByRow, groups: GroupNumbers) -> float:
    """The cluster-robust standard error of an estimate, from what each row adds to the estimate's deviation."""
    n_groups = np.count_nonzero(np.bincount(groups))
    if n_groups < 2:
        return np.nan
    return float(np.sqrt((np.bincount(groups, deviations) ** 2).sum() * n_groups / (n_groups - 1)))


def weighted_mean(values: ByRow | Bool[np.ndarray, " rows"], weights: ByRow, groups: GroupNumbers) -> Estimate:
    """The weighted mean of a value for each row."""
    if not len(values):
        return Estimate()
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return Estimate(mean, standard_error(shares * (values - mean), groups))


def _correlation(residuals: ByRow, groups: GroupNumbers) -> float:
    """The correlation of two residuals in the same group, or 0 if it is negative or there are no such pairs."""
    sizes = np.bincount(groups)
    n_pairs = sizes @ (sizes - 1)
    if not n_pairs or not np.ptp(residuals):
        return 0.0
    centred = residuals - residuals.mean()
    covariance = ((np.bincount(groups, centred) ** 2).sum() - centred @ centred) / n_pairs
    return float(np.clip(covariance / centred.var(), 0, 1))


class Outcomes(NamedTuple):
    """Whether each row had the class, and the probability that it was given."""

    happened: Bool[np.ndarray, " rows"]
    predicted: ByRow
    weights: ByRow
    groups: GroupNumbers
    correlation: float
    """How alike the residuals of two rows in one group are. It is the whole table's, as a few rows cannot show it."""
    usual_weights: tuple[float, float]
    """The whole table's mean weight of a row without the class, and with it. They differ in a case-control sample."""
    degrees_of_freedom: float
    """One less than the whole table's number of groups. It is infinite if the rows are independent."""

    @classmethod
    def of(cls, happened: Bool[np.ndarray, " rows"], predicted: ByRow, weights: ByRow, groups: GroupNumbers) -> Self:
        """The outcomes of a whole table."""
        usual_weights = (1.0, 1.0)
        if happened.any() and not happened.all():
            usual_weights = (weights[~happened].mean(), weights[happened].mean())
        n_groups = len(np.unique(groups))
        degrees_of_freedom = n_groups - 1 if 1 < n_groups < len(groups) else np.inf
        correlation = _correlation(happened - predicted, groups)
        return cls(happened, predicted, weights, groups, correlation, usual_weights, degrees_of_freedom)

    def among(self, rows: Bool[np.ndarray, " rows"] | Int[np.ndarray, " chosen"]) -> Self:
        """The outcomes of some of the rows."""
        by_row = ("happened", "predicted", "weights", "groups")
        return self._replace(**{name: getattr(self, name)[rows] for name in by_row})

    def mean(self, values: ByRow | Bool[np.ndarray, " rows"]) -> Estimate:
        """The weighted mean of a value for each row, with its standard error."""
        return weighted_mean(values, self.weights, self.groups)

    @property
    def rate(self) -> float:
        """The share of the weight that had the class."""
        return float(np.average(self.happened, weights=self.weights))

    @property
    def mean_prediction(self) -> float:
        return float(np.average(self.predicted, weights=self.weights))

    @property
    def log_odds(self) -> ByRow:
        return np.asarray(logit(np.clip(self.predicted, SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)))

    @property
    def has_both(self) -> bool:
        """Whether some rows had the class and some did not."""
        return bool(self.happened.any() and not self.happened.all())

    def critical_value(self, n_tests: int, false_alarms: float = FALSE_ALARMS) -> float:
        """The critical value, in standard errors, for `n_tests` two-sided tests with Bonferroni's correction.

        The chance that any of the estimates misses by more is at most `false_alarms`.

        Errors that rest on a few groups are uncertain themselves, so with groups it is a quantile of Student's t.
        """
        return float(-stdtrit(self.degrees_of_freedom, false_alarms / n_tests / 2))

    def dispersion(self, fitted: ByRow) -> float:
        """The variance of the weighted number of events, over what it would be if the weights counted independent rows.

        `fitted` has probabilities that match these rows' rate. A few rows may look steadier than they are, so they get
        at least the variance that their weights and groups imply (Kish, 1965).
        """
        of_other, of_event = self.usual_weights
        if np.isinf(self.degrees_of_freedom) and of_other == of_event and not np.ptp(self.weights):
            return float(self.weights[0])  # The rows are independent and count alike, so nothing need be estimated.
        relative_weights = self.weights / np.where(self.happened, of_event, of_other)
        unevenness = np.average(relative_weights, weights=self.weights)
        group_size = (np.bincount(self.groups, self.weights) ** 2).sum() / (self.weights @ self.weights)
        clustering = 1 + self.correlation * (group_size - 1)
        # Most of the variance comes from the less likely outcome, so it is that outcome's weight which counts.
        outcome_weight = max(
            np.average((1 - p) * of_event + p * of_other, weights=self.weights * (p * (1 - p) + SMALLEST_PROBABILITY))
            for p in (fitted, self.predicted)
        )
        implied = unevenness * clustering * outcome_weight
        if not self.has_both:
            return float(implied)
        error = standard_error(self.weights * (self.happened - fitted), self.groups)
        observed = error**2 / max(self.weights @ (fitted * (1 - fitted)), SMALLEST_PROBABILITY)
        return float(np.fmax(observed, implied))

    def against_rate(self, n_lines: int) -> dict[str, float]:
        """The mean prediction beside the rate, as one of `n_lines` whose intervals all hold together 95% of the time.

        The interval is Clopper and Pearson's on the effective number of rows, as in Korn and Graubard (1998). Unlike
        a normal one, it keeps its level where less than one event is expected.
        """
        predicted = self.mean_prediction
        rate = self.rate
        effective_rows = self.weights.sum() / self.dispersion(np.full(len(self.weights), rate))
        tail = FALSE_ALARMS / n_lines / 2
        effective_rows *= (ndtri(tail) / self.critical_value(n_lines)) ** 2  # This is 1 for independent rows.
        events = rate * effective_rows
        others = effective_rows - events
        low = float(betaincinv(events, others + 1, tail)) if self.happened.any() else 0.0
        high = 1.0 if self.happened.all() else float(betaincinv(events + 1, others, 1 - tail))
        agrees = low <= min(predicted, 1) <= high  # A mean of ones may be rounded above 1.
        return {"predicted": predicted, "rate": rate, "rate_low": low, "rate_high": high, "agrees": agrees}
