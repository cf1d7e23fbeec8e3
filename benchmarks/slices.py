"""Log loss and wrong slices of the default classifier, with every row predicted from the other half of its table.

A slice is the rows with a gap in one column, with one of its levels, or in its top or bottom 1% or 2.5%. It is wrong
if it has 20 rows or more, and a class's outcomes differ from its summed predictions by over 4 sqrt(1 + sum p(1 - p))
and by over 0.05 a row. Arguments: "practice" (the default), "tables", or the names of tables.
"""

import sys

import numpy as np
import pandas as pd
from common import header, remembered, row, table_names
from folds import halves, log_loss, typed_table
from peers import STRONGEST, Fold, boosting

import jaxbn

FEW_LEVELS = 10
"""A numeric column with at most this many values has a slice for each."""


def slices(X):
    """Each slice's name and rows."""
    for name, values in X.items():
        yield f"{name} is blank", values.isna()
        if values.dtype == "category" or values.nunique() <= FEW_LEVELS:
            for level in values.dropna().unique():
                yield f"{name} = {level}", values == level
        else:
            for share in (0.01, 0.025):
                yield f"bottom {share:.1%} of {name}", values <= values.quantile(share)
                yield f"top {share:.1%} of {name}", values >= values.quantile(1 - share)


def wrong_slices(X, y, proba):
    outcomes, wrong = np.eye(proba.shape[1])[y], []
    for name, rows in slices(X):
        p = proba[rows.to_numpy()]
        miss = np.abs((outcomes[rows.to_numpy()] - p).sum(0))
        if len(p) >= 20 and ((miss > 4 * np.sqrt(1 + (p * (1 - p)).sum(0))) & (miss > 0.05 * len(p))).any():
            wrong.append(name)
    return wrong


def ours(fold):
    return fold.run(jaxbn.BNClassifier(draws=0), fold.X)


def held_out(name, classifier):
    X, y = typed_table(name)
    proba = np.empty((len(y), y.max() + 1))
    for train, test in halves(y):
        ordered = pd.concat([X.iloc[train], X.iloc[test]], ignore_index=True)
        proba[test] = classifier(Fold(ordered, None, y[train], y.max() + 1))[0]
    return proba


@remembered
def of_peer(name, peer):
    return held_out(name, (STRONGEST | {"Boosting": boosting})[peer])


def main(names):
    practice, ratios = table_names("practice"), []
    peers = ["Boosting", *STRONGEST] if set(names) <= set(practice) else ["Boosting"]
    header("Table", "Classes", "jaxbn", *peers, "Our wrong slices")
    for name in names:
        X, y = typed_table(name)
        found = {"jaxbn": held_out(name, ours)} | {peer: of_peer(name, peer) for peer in peers}
        loss = {model: log_loss(proba, y) for model, proba in found.items()}
        wrong = {model: wrong_slices(X, y, proba) for model, proba in found.items()}
        row(name, y.max() + 1, *(f"{loss[m]:.4f} ({len(wrong[m])})" for m in found), "; ".join(wrong["jaxbn"][:4]))
        ratios.append(max(loss["jaxbn"], 0.01) / max(min(loss[peer] for peer in peers[1:] or peers), 0.01))
    print("\nEach cell is the log loss, and in brackets the number of wrong slices.")
    print(f"Log loss over the best of {', '.join(peers[1:] or peers)}: {np.exp(np.log(ratios).mean()):.3f}")


if __name__ == "__main__":
    asked = sys.argv[1:] or ["practice"]
    main(table_names(asked[0]) or asked)
