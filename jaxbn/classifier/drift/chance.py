"""Tests of whether two histograms differ by more than chance. Each allows for the sizes of both samples.

Where a large-sample approximation would give too small a p-value for sparse bins, the more cautious form is taken.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtrc, xlogy

PerBin = Float[np.ndarray, "bins"]

LEAST_EXPECTED = 10
"""The fewest cases that the smaller sample must expect in a bin of the chi-square test. Sparser bins are merged. The
usual 5 is too few for p-values as small as a wide table needs."""


class Histogram(NamedTuple):
    """A sample's cases in each bin. Sampling weights must be scaled to the effective number of rows."""

    cases: PerBin
    squares: PerBin
    """The sum of the squared weights. Without sampling weights, it equals `cases`."""

    @classmethod
    def empty(cls, bins: int) -> "Histogram":
        return cls(np.zeros(bins), np.zeros(bins))

    @property
    def total(self) -> float:
        return float(self.cases.sum())

    @property
    def shares(self) -> PerBin:
        return self.cases / (self.total or 1)

    @property
    def design_effects(self) -> PerBin:
        """How many times the weights multiply the variance of each bin's count. It is never taken to be below 1."""
        return np.maximum(self.squares / np.maximum(self.cases, 1e-300), 1)

    def scale(self) -> float:
        """The factor on the weights that makes them sum to Kish's effective number of rows."""
        return self.total / (float(self.squares.sum()) or 1)

    def times(self, factor: Any) -> "Histogram":
        return Histogram(self.cases * factor, self.squares * factor**2)

    def part(self, bins: Any) -> "Histogram":
        return Histogram(self.cases[bins], self.squares[bins])

    def merged(self, group_of_bin: Any, groups: int = 0) -> "Histogram":
        return Histogram(*(np.bincount(group_of_bin, values, groups) for values in self))


def two_shares(old: Any, old_total: Any, new: Any, new_total: Any) -> Any:
    """The two-sided p-value for `old` of `old_total` cases against `new` of `new_total`, for any number of pairs.

    This is the likelihood-ratio test with Yates's correction. It follows Fisher's exact test far into the tails, and
    takes fractions of cases.
    """
    total = np.maximum(old_total + new_total, 1e-300)
    share = (old + new) / total
    excess = old - share * old_total
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    statistic = 0
    for cases, sign in ((old_total, 1), (new_total, -1)):
        for expected, moved in ((share * cases, sign * excess), ((1 - share) * cases, -sign * excess)):
            observed = np.maximum(expected + moved, 0)
            statistic += 2 * xlogy(observed, observed / np.maximum(expected, 1e-300))
    return chdtrc(1, np.maximum(statistic, 0))


def each_bin(old: Histogram, new: Histogram) -> PerBin:
    """The p-value of each bin's share against the rest."""

    def effective(sample: Histogram) -> tuple[PerBin, PerBin]:
        rest = Histogram(sample.total - sample.cases, sample.squares.sum() - sample.squares)
        design_effects = (1 - sample.shares) * sample.design_effects + sample.shares * rest.design_effects
        return sample.cases / design_effects, sample.total / design_effects

    return np.asarray(two_shares(*effective(old), *effective(new)))


def midranks(old: Histogram, new: Histogram) -> PerBin:
    """Where each bin stands among both samples together, from 0 to 1."""
    pooled = (old.cases + new.cases) / (old.total + new.total)
    return np.asarray(np.cumsum(pooled) - pooled / 2)


def trend(old: Histogram, new: Histogram, values: PerBin) -> tuple[float, float]:
    """The rise in the mean of the bins' `values`, and its p-value. With `midranks`, this is Wilcoxon's test.

    The variance is the larger of the pooled one and the samples' own. Where few rows lie outside one bin, either
    estimate alone is too small in one tail.
    """
    pooled = (old.cases + new.cases) / (old.total + new.total)

    def variance(sample: Histogram, shares: PerBin) -> float:
        return float((shares * sample.design_effects) @ (values - shares @ values) ** 2 / sample.total)

    larger = max(variance(old, pooled) + variance(new, pooled), variance(old, old.shares) + variance(new, new.shares))
    rise = float((new.shares - old.shares) @ values)
    p_value = float(chdtrc(1, rise**2 / larger)) if larger > 1e-30 else 1.0
    return rise, p_value


def expected_cases(old: Histogram, new: Histogram) -> PerBin:
    """What the smaller sample has in each bin on average, if nothing has changed."""
    return np.asarray((old.cases + new.cases) * min(old.total, new.total) / (old.total + new.total))


def homogeneity(old: Histogram, new: Histogram) -> float:
    """The p-value of the chi-square test, on the smaller of Pearson's statistic and the likelihood ratio's.

    A sparse bin is merged with those after it, and any that are left at the end with the one before.
    """
    group_of_bin = []
    groups = 0
    filled = 0.0
    for expected in expected_cases(old, new).tolist():
        group_of_bin.append(groups)
        filled += expected
        if filled >= LEAST_EXPECTED:
            groups += 1
            filled = 0
    if groups < 2:
        return 1.0
    samples = [sample.merged(np.minimum(group_of_bin, groups - 1)) for sample in (old, new)]
    observed = np.array([sample.cases / sample.design_effects.max() for sample in samples])
    fitted = np.outer(observed.sum(1), observed.sum(0)) / observed.sum()
    statistic = min(((observed - fitted) ** 2 / fitted).sum(), 2 * xlogy(observed, observed / fitted).sum())
    return float(chdtrc(groups - 1, max(statistic, 0)))


def stability_index(old: Histogram, new: Histogram) -> tuple[float, float]:
    """The population stability index, and about what it is on average when nothing has changed.

    A bin that one sample lacks is given half a case there, but never a larger share than the other sample has.
    """
    used = old.cases + new.cases > 0
    old_shares = np.where(old.cases > 0, old.shares, np.minimum(0.5 / old.total, new.shares))[used]
    new_shares = np.where(new.cases > 0, new.shares, np.minimum(0.5 / new.total, old.shares))[used]
    index = (new_shares - old_shares) @ np.log(new_shares / old_shares)
    # Each bin adds its variance over its share, unless the smaller sample expects under one case in it.
    pooled = (old.cases + new.cases) / (old.total + new.total)
    by_bin = (1 - pooled) * (old.design_effects / old.total + new.design_effects / new.total)
    return float(index), float(by_bin @ np.minimum(expected_cases(old, new), 1))
