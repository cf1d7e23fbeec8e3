"""How far rounding moves the default model's probabilities.

Each table is fitted twice to at most 12,000 rows. In the second fit, every row's weight in the regression is changed
by about one unit in the last place, which changes how every sum over the rows rounds.
"""

from unittest import mock

import numpy as np

import jaxbn
from benchmarks.corpus import table
from benchmarks.registry import published
from jaxbn.methods.loglinear import sample

TABLES = ["adult", "vehicle", "telco_churn", "flchain", "hpc_jobs", "card_default"]
totals = sample._totals


def rounded_otherwise(counts, sweep):
    _, *sums = totals(counts, sweep)
    return np.float32(counts * np.random.default_rng(0).normal(1, 1.5e-7, counts.shape)), *sums


def largest_changes(name):
    """For held-out rows as they are, and with 30% of their values blanked."""
    X, y = table(name)
    rng = np.random.default_rng(0)
    held_out, training = np.split(rng.permutation(len(X))[:12_500], [min(500, len(X) // 5)])
    cases = X.iloc[held_out]
    blanked = cases.mask(rng.random(cases.shape) < 0.3)

    def predictions():
        model = jaxbn.BNClassifier(draws=0).fit(X.iloc[training], y.iloc[training])
        return np.stack([model.predict_proba(rows) for rows in (cases, blanked)])

    first = predictions()
    with mock.patch.object(sample, "_totals", rounded_otherwise):
        second = predictions()
    return np.abs(first - second).max((1, 2))


@published("rounding", 3)
def rounding(quick):
    changes = np.max([largest_changes(name) for name in (["titanic"] if quick else TABLES)], 0)
    yield "Rows as they are", "With 30% blanked"
    yield [f"≤{10 ** np.ceil(np.log10(change)):g}" for change in changes]
