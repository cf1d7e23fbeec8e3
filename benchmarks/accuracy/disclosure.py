"""How well a model tells its training rows from others, to someone who has a row's values and its class.

Each table gives some random rows to fit to, and as many others. Rows are ranked by how much better the model predicts
their class than does a second model, fitted to a third set of rows. An AUC of 0.5 tells nothing.
"""

import jax
import numpy as np
from sklearn.metrics import roc_auc_score

import jaxbn
from benchmarks.corpus import table
from benchmarks.registry import published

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
    return auc


@published("disclosure", 4)
def disclosure(quick):
    names = ["titanic"] if quick else TABLES
    yield "Training rows", "Default", "Worst table", "Counted", "Worst table"
    for size in [300] if quick else [300, 1900]:
        cells = []
        for objective in "mccl", "likelihood":
            aucs = [membership_auc(name, size, objective) for name in names]
            cells += [f"{np.mean(aucs):.2f}", f"{max(aucs):.2f} ({names[np.argmax(aucs)]})"]
        yield f"{size:,}", *cells
