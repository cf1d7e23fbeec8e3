"""How well a model tells its training rows from others, to someone who has a row's values and its class.

Each table gives 300 or 1,900 random rows to fit to, and as many others. Rows are ranked by how much better the model
predicts their class than does a second model, fitted to a third set of rows. An AUC of 0.5 tells nothing.
"""

import jax
import numpy as np
from common import header, row, table
from sklearn.metrics import roc_auc_score

import jaxbn

TABLES = ["adult", "caravan", "letter", "satimage", "telco_churn"]


def membership_auc(name, size, objective):
    X, y = table(name)
    members, others, reference = np.random.default_rng(0).permutation(len(X))[: 3 * size].reshape(3, size)
    asked = np.append(members, others)

    def log_likelihoods(rows):
        model = jaxbn.BNClassifier(objective=objective, draws=0).fit(X.iloc[rows], y.iloc[rows])
        is_own_class = y.to_numpy()[asked, None] == model.classes_
        return np.log(np.maximum((model.predict_proba(X.iloc[asked]) * is_own_class).sum(1), 1e-12))

    auc = roc_auc_score(np.arange(2 * size) < size, log_likelihoods(members) - log_likelihoods(reference))
    jax.clear_caches()
    return f"{auc:.2f}"


if __name__ == "__main__":
    cells = [(size, objective) for objective in ("mccl", "likelihood") for size in (300, 1900)]
    header("Table", *(f"{'Default' if goal == 'mccl' else 'Counted'}, N = {size:,}" for size, goal in cells))
    for name in TABLES:
        row(name, *(membership_auc(name, *cell) for cell in cells))
