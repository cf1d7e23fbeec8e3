"""Computes the Kolmogorov-Smirnov (KS) statistic of the predictions, and its error.

The largest of many noisy gaps tends to be too large. The samples that overstate it most also show the sharpest peak and
the least variance. An error estimated from the sample is thus smallest just where it needs to be largest. So the error
is simulated under smooth distributions, whose gap is the least that the rows leave plausible. Wilson's interval for a
proportion does the same.

The two sides are the rows without the class and the rows with it.
"""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from jaxbn.evaluation.outcomes import Estimate, Outcomes, standard_error

RANGES = 400
"""The predictions are cut into at most this many ranges, which are evenly spaced in both distributions."""
DRAWS = 1000
"""The number of draws of the noise. Each is used with both signs."""
LEVEL = 0.95
"""The error is scaled so that the usual normal interval of this level has this coverage."""
MOST_STEPS = 20
"""The largest number of steps in the search for the interval's lower end."""
TOLERANCE = 0.005
"""That search stops once a step widens the interval by less than this share."""
WEIGHT_STEPS = 3
"""The two factors of the rows' weights are fitted in turn this many times."""
TINY = np.finfo(float).tiny

BySide = Float[np.ndarray, "2 ranges"]
"""The first line is for the rows without the class, and the second for those with it."""


def ks(outcomes: Outcomes) -> Estimate:
    """The largest gap between the distributions of the predictions for rows with the class and for the rest."""
    if not outcomes.has_both:
        return Estimate()
    rank = np.unique(outcomes.predicted, return_inverse=True)[1]
    # The first line has each row's share of the weight without the class, and the second of the weight with it.
    shares = outcomes.weights * np.array([~outcomes.happened, outcomes.happened])
    shares /= shares.sum(1, keepdims=True)
    below = _totals(shares, rank).cumsum(1)
    gaps = np.abs(below[0] - below[1])
    largest = min(1.0, float(gaps.max()))
    n_groups = np.count_nonzero(np.bincount(outcomes.groups))
    if n_groups < 2 or np.isclose(largest, 1):  # Outcomes that do not overlap show no variance.
        return Estimate(largest)

    ends = np.unique(np.searchsorted(below.mean(0), np.arange(1, RANGES) / RANGES))
    ranges = np.searchsorted(ends, rank)
    inflation = _design_effect(shares, rank <= gaps.argmax(), outcomes.groups)
    population = PredictionDistributions.smoothed(shares, ranges, inflation)
    half_width = 0.0
    for _ in range(MOST_STEPS):
        misses = population.with_statistic(largest - half_width).misses()
        previous, half_width = half_width, float(np.quantile(np.abs(misses), LEVEL))
        if half_width <= previous * (1 + TOLERANCE):
            break
    return Estimate(largest, half_width / float(ndtri((1 + LEVEL) / 2)))


class PredictionDistributions(NamedTuple):
    """Two distributions of the predictions that the rows might have come from."""

    masses: BySide
    """The probability of each range of predictions, on each side."""
    row_shares: BySide
    """The share of its side that a typical row in each range has. Times the mass, it is the variance of the mass."""

    @classmethod
    def smoothed(cls, shares: Float[np.ndarray, "2 rows"], ranges: Int[np.ndarray, " rows"], inflation: float) -> Self:
        """The rows' own distributions, with each range's split between the sides averaged over its neighbours.

        Every variance is `inflation` times that of independent rows, as if there were fewer of them.
        """
        masses = _totals(shares, ranges)
        squares = inflation * _totals(shares**2, ranges)
        widths = masses.mean(0)
        middles = widths.cumsum() - widths / 2
        # The normal reference rule for smoothing a distribution function is sigma * (4 / n) ** (1 / 3). The middles are
        # uniform, and the squares add up to 4 / n, where n is the effective number of rows of both sides.
        bandwidth = np.sqrt(1 / 12) * np.cbrt(squares.sum())
        kernel = np.exp(-0.5 * ((middles - middles[:, None]) / bandwidth) ** 2)
        near = masses @ kernel
        smooth = widths * near / np.maximum(near.sum(0), TINY)
        return cls(smooth / smooth.sum(1, keepdims=True), _row_shares(masses, squares, kernel))

    @property
    def gaps(self) -> Float[np.ndarray, " ranges"]:
        """The difference between the two distribution functions, at the end of each range."""
        return np.asarray((self.masses[0] - self.masses[1]).cumsum())

    def with_statistic(self, statistic: float) -> Self:
        """Moves the sides toward each other until no gap is above `statistic`. The less certain side moves more."""
        largest = np.abs(self.gaps).max()
        if largest <= max(statistic, 0):
            return self
        variances = (self.masses * self.row_shares).sum(1)
        pooled = np.average(self.masses, axis=0, weights=1 / variances)
        return self._replace(masses=pooled + max(statistic, 0) / largest * (self.masses - pooled))

    def misses(self) -> Float[np.ndarray, " draws"]:
        """Draws how far a sample's statistic is above the true one."""
        gaps = self.gaps.astype(np.float32)
        spreads = np.sqrt(self.masses * self.row_shares, dtype=np.float32)
        walks = (spreads[:, None] * _normals()[..., : len(gaps)]).cumsum(2)
        # Each side's masses add up to 1, so the noise in their total is taken off again.
        without, with_class = walks - walks[..., -1:] * self.masses.cumsum(1, dtype=np.float32)[:, None]
        noise = without - with_class
        statistics = np.hstack([np.abs(gaps + noise).max(1), np.abs(gaps - noise).max(1)])
        return np.asarray(statistics - np.abs(gaps).max())


def _totals(values: Float[np.ndarray, "2 rows"], places: Int[np.ndarray, " rows"]) -> Float[np.ndarray, "2 places"]:
    """Adds up each side's values by the rows' places."""
    return np.array([np.bincount(places, side) for side in values])


def _row_shares(masses: BySide, squares: BySide, kernel: Float[np.ndarray, "ranges ranges"]) -> BySide:
    """Fits a typical row's share as a factor for its side times a smooth factor for its range.

    A side may have few rows in a range, and by chance none of the heavy ones. The other side's rows show them.
    """
    variances = squares.sum(1, keepdims=True)
    of_side = variances
    for _ in range(WEIGHT_STEPS):
        # Dividing by its variance counts each side by its effective number of rows.
        shown = (squares / of_side / variances).sum(0) @ kernel
        of_range = shown / np.maximum((masses / variances).sum(0) @ kernel, TINY)
        of_side = variances / (masses @ of_range)[:, None]
    return np.asarray(of_side * of_range)


def _design_effect(
    shares: Float[np.ndarray, "2 rows"], is_below: np.ndarray, groups: Int[np.ndarray, " rows"]
) -> float:
    """The factor by which the groups multiply the variance of the gap at one threshold.

    A few groups may look steadier than independent rows by chance, so it is at least 1.
    """
    without, with_class = shares * (is_below - (shares @ is_below)[:, None])
    deviations = without - with_class
    if_independent = deviations @ deviations
    return max(1.0, standard_error(deviations, groups) ** 2 / if_independent) if if_independent else 1.0


@cache
def _normals() -> Float[np.ndarray, "2 draws ranges"]:
    """Fixed normal draws. They are exactly uncorrelated, with a variance of 1, or their luck would bias every error."""
    draws = np.random.default_rng(0).normal(size=(2 * RANGES, DRAWS))
    whitened = np.linalg.solve(np.linalg.cholesky(draws @ draws.T / DRAWS), draws)
    return np.ascontiguousarray(whitened.reshape(2, RANGES, DRAWS).transpose(0, 2, 1), np.float32)
