"""The default classifier's log loss when columns are absent, over that of a refit on the columns that are kept.

The model is fitted to half of a table and judged on the other half, over random choices of columns for each share.
Name tables on the command line to run only those.
"""

import sys

import jax
import numpy as np
from common import header, row
from folds import halves, log_loss, typed_table

import jaxbn

TABLES = ["breast_cancer", "satimage", "letter", "kr_vs_kp", "telco_churn", "caravan", "spam7"]
SHARES = [0.15, 0.33, 0.66]
CHOICES = 3
HELD_OUT_ROWS = 1500


def questions(name):
    """The training rows, the held-out rows, and for each share the choices of columns."""
    X, y = typed_table(name)
    rng = np.random.default_rng(0)
    train, test = halves(y)[0]
    test = rng.permutation(test)[:HELD_OUT_ROWS]
    sizes = [max(1, round(share * X.shape[1])) for share in SHARES]
    kept = [[rng.choice(X.columns, size, replace=False).tolist() for _ in range(CHOICES)] for size in sizes]
    return (X.iloc[train], y[train]), (X.iloc[test], y[test]), kept


def ratios(name):
    (X, y), (cases, truth), kept = questions(name)
    whole = jaxbn.BNClassifier(draws=0).fit(X, y)
    for choices in kept:
        refits = (jaxbn.BNClassifier(draws=0).fit(X[columns], y).predict_proba(cases) for columns in choices)
        summed_out = (whole.predict_proba(cases[columns]) for columns in choices)
        yield sum(log_loss(p, truth) for p in summed_out) / sum(log_loss(p, truth) for p in refits)
    jax.clear_caches()


if __name__ == "__main__":
    header("Table", *(f"{share:.0%} of the columns" for share in SHARES))
    for name in sys.argv[1:] or TABLES:
        row(name, *(f"{ratio:.2f}" for ratio in ratios(name)))
