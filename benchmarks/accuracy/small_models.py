"""Models of eight columns without interactions, beside L1 logistic regression with eight.

Both choose their columns anew in each fold. The regression takes the weakest penalty that leaves it eight columns,
and is then refitted to those with a light penalty.
"""

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression

import jaxbn
from benchmarks.accuracy.folds import folds, log_loss
from benchmarks.corpus import table_names, typed_table
from benchmarks.registry import published

COLUMNS = 8
SMALL = {"max_features": COLUMNS, "interactions": False, "draws": 0}
MODELS = {"Eight columns": SMALL, 'Also `bins=5, gaps="state"`': SMALL | {"bins": 5, "gaps": "state"}}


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
    """The held-out probabilities of the regression, refitted to the columns that L1 chose."""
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
    return refit.predict_proba(kept[rows:])


def losses_of(fold, truth):
    """The log loss of the regression, and of each of `MODELS`."""
    rows = len(fold.y)
    models = [jaxbn.BNClassifier(**settings).fit(fold.X[:rows], fold.y) for settings in MODELS.values()]
    predictions = [lasso(fold), *(model.predict_proba(fold.X[rows:]) for model in models)]
    return [log_loss(proba, truth) for proba in predictions]


@published("small-models", 5)
def small_models(quick):
    names = ["titanic"] if quick else [name for name in table_names("practice") if typed_table(name)[1].max() == 1]
    losses = [np.mean([losses_of(*fold) for fold in folds(name)], 0) for name in names]
    losses = pd.DataFrame(losses, names, ["L1", *MODELS])
    yield "Model", "Log loss over L1's", "Worst table"
    for model in MODELS:
        ratios = losses[model] / losses.L1
        yield model, f"{gmean(ratios):.2f}", f"{ratios.max():.2f} ({ratios.idxmax()})"
