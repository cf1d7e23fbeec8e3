"""The default classifier's log loss with absent columns summed out, divided by that of a refit without them.

The models are fitted to half of a table and judged on the other half. Each figure pools three random choices of
columns. Name tables on the command line to run those instead of the usual six.
"""

import sys

import numpy as np
from common import header, kind_of_table, row
from folds import halves, log_loss, typed_table

import jaxbn

TABLES = ["breast_cancer", "satimage", "segment", "vehicle", "kr_vs_kp", "caravan", "spam7", "telco_churn"]
SHARES = [0.15, 0.33, 0.66]
"""The shares of the columns that are kept."""
CHOICES = 3
HELD_OUT_ROWS = 1500


def split_and_choose(name):
    """Returns the training rows, the held-out rows, and the random choices of columns for each share."""
    X, y = typed_table(name)
    rng = np.random.default_rng(0)
    train, test = halves(y)[0]
    test = rng.permutation(test)[:HELD_OUT_ROWS]
    sizes = [max(1, round(share * X.shape[1])) for share in SHARES]
    kept = [[rng.choice(X.columns, size, replace=False).tolist() for _ in range(CHOICES)] for size in sizes]
    return (X.iloc[train], y[train]), (X.iloc[test], y[test]), kept


def ratios(name):
    """Yields the ratio of log losses for each share."""
    (X, y), (cases, truth), kept = split_and_choose(name)
    with_all_columns = jaxbn.BNClassifier(draws=0).fit(X, y)
    for choices in kept:
        summed_out_loss = refit_loss = 0
        for columns in choices:
            refit = jaxbn.BNClassifier(draws=0).fit(X[columns], y)
            refit_loss += log_loss(refit.predict_proba(cases), truth)
            summed_out_loss += log_loss(with_all_columns.predict_proba(cases[columns]), truth)
        yield summed_out_loss / refit_loss


if __name__ == "__main__":
    header("Table", "Kind of table", *(f"Ratio with {share:.0%} of the columns" for share in SHARES))
    for name in sys.argv[1:] or TABLES:
        row(name, kind_of_table(name), *(f"{ratio:.2f}" for ratio in ratios(name)))
