"""Log loss and wrong slices of the default classifier, with every row predicted from the other half of its table.

A slice is the rows with a gap in one column, with one of its levels, or in its top or bottom 1% or 2.5%. It is wrong
if the outcomes in it are far from the predictions, by the test in `is_wrong`.

The argument is "practice" for the held-out tables (the default), "tables" for the development tables, or the names of
tables.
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
    """Yields each slice's name, and a mask of its rows."""
    for name, values in X.items():
        yield f"{name} is blank", values.isna()
        if values.dtype == "category" or values.nunique() <= FEW_LEVELS:
            for level in values.dropna().unique():
                yield f"{name} = {level}", values == level
        else:
            for share in (0.01, 0.025):
                yield f"bottom {share:.1%} of {name}", values <= values.quantile(share)
                yield f"top {share:.1%} of {name}", values >= values.quantile(1 - share)


def is_wrong(outcomes, proba):
    """Whether a slice has 20 rows or more, and some class's count is far from its expected count.

    The difference must exceed both about four standard deviations and 0.05 for each row.
    """
    difference = np.abs((outcomes - proba).sum(0))
    variance = (proba * (1 - proba)).sum(0)
    tolerance = np.maximum(4 * np.sqrt(1 + variance), 0.05 * len(proba))
    return len(proba) >= 20 and (difference > tolerance).any()


def wrong_slices(X, y, proba):
    outcomes = np.eye(proba.shape[1])[y]
    return [name for name, rows in slices(X) if is_wrong(outcomes[rows.to_numpy()], proba[rows.to_numpy()])]


def ours(fold):
    return fold.run(jaxbn.BNClassifier(draws=0), fold.X)


def held_out(name, classifier):
    """The probabilities of every row, from the classifier fitted to the other half of the table."""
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
    all_held_out = set(names) <= set(table_names("practice"))
    peers = ["Boosting", *STRONGEST] if all_held_out else ["Boosting"]
    rivals = peers[1:] or peers
    first_heading = "Held-out table" if all_held_out else "Table (not all held out)"
    header(first_heading, "Classes", "jaxbn", *peers, "Some of jaxbn's wrong slices")
    ratios = []
    for name in names:
        X, y = typed_table(name)
        predictions = {"jaxbn": held_out(name, ours)} | {peer: of_peer(name, peer) for peer in peers}
        loss = {model: log_loss(proba, y) for model, proba in predictions.items()}
        wrong = {model: wrong_slices(X, y, proba) for model, proba in predictions.items()}
        cells = [f"{loss[model]:.4f} ({len(wrong[model])})" for model in predictions]
        row(name, y.max() + 1, *cells, "; ".join(wrong["jaxbn"][:4]))
        best_rival = min(loss[peer] for peer in rivals)
        ratios.append(max(loss["jaxbn"], 0.01) / max(best_rival, 0.01))
    print("\nEach cell is the log loss, and in brackets the number of wrong slices.")
    print(f"jaxbn's log loss relative to the best of {', '.join(rivals)}: {np.exp(np.log(ratios).mean()):.3f}")


if __name__ == "__main__":
    arguments = sys.argv[1:] or ["practice"]
    main(table_names(arguments[0]) or arguments)
