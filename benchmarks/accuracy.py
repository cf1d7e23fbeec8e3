"""Five-fold accuracy of the default classifier on the development tables, beside its peers.

jaxbn's defaults were chosen on these tables. Name tables on the command line to run only those. peers.py says what
each peer is given. The fit times include all compiling; tuning_speed.py measures a warm fit.
"""

import sys
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import compile_afresh, header, row, table_names
from folds import counted, folds, log_loss
from peers import BAYESIAN, PEERS

import jaxbn

HIDDEN_ROWS = 500
"""This many rows of each fold are also predicted with a fifth of their values hidden."""
LEAST_LOSS = 0.01
"""Losses are floored at this in a ratio, so that a table on which both are near 0 cannot dominate the mean."""


class Run(NamedTuple):
    proba: np.ndarray
    seconds: float
    proba_with_gaps: np.ndarray | None = None


def run_jaxbn(model, fold):
    training_rows = len(fold.y)
    start = time.perf_counter()
    model.fit(fold.X[:training_rows], pd.Series(pd.Categorical(fold.y, range(fold.classes))))
    seconds = time.perf_counter() - start

    held_out = fold.X[training_rows:]
    cases = held_out.iloc[evenly_spaced(len(held_out))]
    hidden = (np.random.default_rng(0).random(cases.shape) < 0.2) & cases.notna().to_numpy()
    # A blank cell might count as evidence, so the values are hidden after encoding.
    data = model.encode(cases)
    for column, name in enumerate(cases):
        data[hidden[:, column], model.network_.structure.index(name)] = -1
    with_gaps = jaxbn.predict_proba(model.network_, model.target_, data)

    def for_all_classes(proba):
        """A class that the training rows lack gets probability 0, as it does from the peers."""
        widened = np.zeros((len(proba), fold.classes))
        widened[:, model.classes_.astype(int)] = proba
        return widened

    return Run(for_all_classes(model.predict_proba(held_out)), seconds, for_all_classes(with_gaps))


def evenly_spaced(rows):
    return np.linspace(0, rows - 1, min(rows, HIDDEN_ROWS)).astype(int)


def calibration_gap(proba, truth):
    """The mean gap between confidence and accuracy, in ten bands of equal size."""
    confidence = proba.max(1)
    gaps = confidence - (proba.argmax(1) == truth)
    return np.mean([abs(band.mean()) for band in np.array_split(gaps[np.argsort(confidence)], 10)])


def measure(name, peers=PEERS):
    """Yields each model's scores on one table."""
    runs = {model: [] for model in ["jaxbn", "Counted TAN", *peers]}
    truths = []
    for fold, truth in folds(name):
        runs["jaxbn"].append(run_jaxbn(jaxbn.BNClassifier(draws=0), fold))
        runs["Counted TAN"].append(run_jaxbn(counted(), fold))
        for peer, run_peer in peers.items():
            runs[peer].append(Run(*run_peer(fold)))
        truths.append(truth)
    truth = np.concatenate(truths)
    truth_with_gaps = np.concatenate([classes[evenly_spaced(len(classes))] for classes in truths])
    for model, results in runs.items():
        proba, seconds, with_gaps = zip(*results, strict=True)
        proba = np.concatenate(proba)
        yield {
            "table": name,
            "model": model,
            "log loss": log_loss(proba, truth),
            "error": (proba.argmax(1) != truth).mean(),
            "calibration": calibration_gap(proba, truth),
            "seconds": sum(seconds),
            "hidden": np.nan if with_gaps[0] is None else log_loss(np.concatenate(with_gaps), truth_with_gaps),
        }


def report(results):
    scores = results.pivot(index="table", columns="model")
    loss = scores["log loss"]
    hidden = scores["hidden"]
    best_bayesian = loss[list(BAYESIAN)].min(axis=1)
    columns = {
        "jaxbn's error rate": scores["error"]["jaxbn"],
        "jaxbn's log loss": loss["jaxbn"],
        "Best Bayesian peer's log loss": best_bayesian,
        "Logistic regression's log loss": loss["Logistic regression"],
        "Boosting's log loss": loss["Boosting"],
        "jaxbn's log loss with 20% hidden": hidden["jaxbn"],
        "Counted TAN's log loss with 20% hidden": hidden["Counted TAN"],
    }
    header("Development table", *columns)
    for name in loss.index:
        row(name, *(f"{column[name]:.3f}" for column in columns.values()))

    header(
        "Model",
        "Log loss relative to boosting",
        "Mean error rate",
        "Mean calibration gap",
        "Seconds for all fits, with compiling",
    )
    for model in results.model.unique():
        ratios = loss[model].clip(LEAST_LOSS) / loss["Boosting"].clip(LEAST_LOSS)
        row(
            model,
            f"{np.exp(np.log(ratios).mean()):.2f}",
            f"{scores['error'][model].mean():.3f}",
            f"{scores['calibration'][model].mean():.3f}",
            f"{scores['seconds'][model].sum():.1f}",
        )
    print(f"\nNo worse than the best Bayesian peer on {(loss['jaxbn'] <= best_bayesian).sum()} of {len(loss)} tables.")
    print(f"With values hidden, no worse than counted TAN on {(hidden['jaxbn'] <= hidden['Counted TAN']).sum()}.")
    print("The Bayesian peers get the counted model's bins, which are coarser than the default model's.")
    print("Boosting predicts a class with fewer than five training rows by its share alone.")
    print("pyAgrum fits on one thread. jaxbn and boosting may use every core.")


if __name__ == "__main__":
    compile_afresh()
    names = sys.argv[1:] or table_names("tables")
    report(pd.DataFrame([scores for name in names for scores in measure(name)]))
