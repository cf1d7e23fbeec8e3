"""Five-fold log loss of a model of eight columns without interactions, beside L1 logistic regression with eight.

    python benchmarks/small_model.py [table ...]

By default it runs the two-class held-out tables. Both models choose their columns anew in each fold. The regression
takes the weakest penalty that leaves it eight columns, and is also given after a refit of those with a light penalty.
"""

import sys

import numpy as np
import pandas as pd
from common import header, row, table_names
from folds import folds, log_loss, typed_table
from sklearn.linear_model import LogisticRegression

import jaxbn

COLUMNS = 8
SMALL = {"max_features": COLUMNS, "interactions": False, "draws": 0}
SCORECARD = SMALL | {"bins": 5, "gaps": "state"}


def design(X, training_rows):
    """Standardised numbers with flags for their gaps, and flags for categories. Also each one's column of X."""
    parts = []
    for name, values in X.items():
        if values.dtype == "category":
            parts.append(pd.get_dummies(values, dummy_na=True).to_numpy(float))
        else:
            parts.append(np.column_stack([values.fillna(X[name][:training_rows].median()), values.isna()]))
    matrix = np.hstack(parts)
    spread = matrix[:training_rows].std(0)
    matrix = (matrix - matrix[:training_rows].mean(0)) / np.where(spread > 0, spread, np.inf)
    return matrix, np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])


def lasso(fold):
    """The held-out probabilities of L1 logistic regression, and of its refit."""
    rows = len(fold.y)
    matrix, column = design(fold.X, rows)
    model = None
    for inverse_penalty in np.geomspace(1 / rows, 10, 60):
        weaker = LogisticRegression(C=inverse_penalty, l1_ratio=1, solver="liblinear", intercept_scaling=100)
        if len(set(column[weaker.fit(matrix[:rows], fold.y).coef_[0] != 0])) > COLUMNS:
            break
        model = weaker
    kept = matrix[:, np.isin(column, column[model.coef_[0] != 0])]
    refit = LogisticRegression(max_iter=1000).fit(kept[:rows], fold.y)
    return model.predict_proba(matrix[rows:]), refit.predict_proba(kept[rows:])


def main():
    header("Table", "Columns", "L1", "L1, refitted", "jaxbn", 'jaxbn, 5 bins and `gaps="state"`', "Its lines")
    for name in sys.argv[1:] or table_names("practice"):
        X, y = typed_table(name)
        if y.max() != 1:
            continue
        losses = []
        for fold, truth in folds(name):
            rows = len(fold.y)
            models = [jaxbn.BNClassifier(**settings).fit(fold.X[:rows], fold.y) for settings in (SMALL, SCORECARD)]
            predictions = [*lasso(fold), *(model.predict_proba(fold.X[rows:]) for model in models)]
            losses.append([log_loss(proba, truth) for proba in predictions])
        row(name, X.shape[1], *(f"{loss:.4f}" for loss in np.mean(losses, 0)), len(models[1].effects()))


if __name__ == "__main__":
    main()
