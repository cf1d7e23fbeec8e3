"""How far rounding moves the default model's probabilities, on the tables named on the command line.

Each table is fitted twice to at most 12,000 rows. In the second fit, every row's weight in the regression is changed
by about one unit in the last place, which changes how every sum over the rows rounds.
"""

import sys
from unittest import mock

import numpy as np
from common import header, row, table

import jaxbn
from jaxbn.methods.loglinear import sample

totals = sample._totals


def rounded_otherwise(counts, sweep):
    _, *sums = totals(counts, sweep)
    return np.float32(counts * np.random.default_rng(0).normal(1, 1.5e-7, counts.shape)), *sums


if __name__ == "__main__":
    header("Table", "Largest change, rows as they are", "Largest change, 30% of values blanked")
    for name in sys.argv[1:] or ["adult", "vehicle", "telco_churn", "flchain", "hpc_jobs", "card_default"]:
        X, y = table(name)
        rng = np.random.default_rng(0)
        held_out, training = np.split(rng.permutation(len(X))[:12_500], [min(500, len(X) // 5)])
        first = jaxbn.BNClassifier(draws=0).fit(X.iloc[training], y.iloc[training])
        with mock.patch.object(sample, "_totals", rounded_otherwise):
            second = jaxbn.BNClassifier(draws=0).fit(X.iloc[training], y.iloc[training])
        cases = X.iloc[held_out]
        blanked = cases.mask(rng.random(cases.shape) < 0.3)
        changes = (np.abs(first.predict_proba(rows) - second.predict_proba(rows)).max() for rows in (cases, blanked))
        row(name, *(f"{change:.0e}" for change in changes))
