"""Five-fold accuracy of the default classifier on every corpus table, beside its peers.

Name tables on the command line to run only those. Fit times are each table's median over the folds, so for jaxbn
they include whatever most folds compile; benchmarks/tuning_speed.py has the warm time.
"""

import sys
import time

import numpy as np
import pandas as pd
from common import header, row, table_names
from folds import counted, folds, log_loss
from peers import BAYESIAN, PEERS

import jaxbn

HIDDEN_ROWS = 500
"""Of each fold, for the run with a fifth of the values hidden."""


def ours(model, fold):
    """Probabilities, seconds to fit, and probabilities with values hidden."""
    n, start = len(fold.y), time.perf_counter()
    model.fit(fold.X[:n], pd.Series(pd.Categorical(fold.y, range(fold.classes))))
    seconds, held = time.perf_counter() - start, fold.X[n:]
    some = held.iloc[spaced(len(held))]
    hidden = some.mask(np.random.default_rng(0).random(some.shape) < 0.2)
    # A hidden value is not a blank that might be evidence, so it is given as a gap in encoded rows.
    data, structure = model.encode(some), model.network_.structure
    for name in some:
        data[(hidden[name].isna() & some[name].notna()).to_numpy(), structure.index(name)] = -1
    return model.predict_proba(held), seconds, np.asarray(jaxbn.predict_proba(model.network_, model.target_, data))


def spaced(rows):
    return np.linspace(0, rows - 1, min(rows, HIDDEN_ROWS)).astype(int)


def calibration(proba, truth):
    """The mean gap between confidence and accuracy, in ten bands of equal size."""
    bands = np.array_split((proba.max(1) - (proba.argmax(1) == truth))[np.argsort(proba.max(1))], 10)
    return np.mean([abs(band.mean()) for band in bands])


def measure(name, peers=PEERS):
    runs, truths = {}, []
    for fold, truth in folds(name):
        found = {"jaxbn": ours(jaxbn.BNClassifier(draws=0), fold), "Counted TAN": ours(counted(), fold)}
        for model, result in (found | {peer: run(fold) for peer, run in peers.items()}).items():
            runs.setdefault(model, []).append(result)
        truths.append(truth)
    truth, some = np.concatenate(truths), np.concatenate([part[spaced(len(part))] for part in truths])
    for model, results in runs.items():
        proba, seconds, *hidden = zip(*results, strict=True)
        proba = np.concatenate(proba)
        yield {
            "table": name,
            "model": model,
            "log loss": log_loss(proba, truth),
            "error": (proba.argmax(1) != truth).mean(),
            "calibration": calibration(proba, truth),
            "seconds": np.median(seconds),
            "hidden": log_loss(np.concatenate(hidden[0]), some) if hidden else np.nan,
        }


def report(results):
    wide = results.pivot(index="table", columns="model")
    loss, hidden, bayesian = wide["log loss"], wide["hidden"], wide["log loss"][list(BAYESIAN)].min(axis=1)
    header("Table", "Error", "Log loss", "Best Bayesian peer", "Logistic", "Boosting", "20% hidden", "Counted, hidden")
    columns = [wide["error"].jaxbn, loss.jaxbn, bayesian, loss["Logistic regression"], loss.Boosting]
    for name in loss.index:
        row(name, *(f"{column[name]:.3f}" for column in [*columns, hidden.jaxbn, hidden["Counted TAN"]]))
    header("Model", "Log loss against boosting", "Mean error", "Mean calibration gap", "Seconds to fit all")
    for model in results.model.unique():
        ratio = np.exp(np.log(loss[model].clip(0.01) / loss.Boosting.clip(0.01)).mean())
        means = (f"{wide[score][model].mean():.3f}" for score in ("error", "calibration"))
        row(model, f"{ratio:.2f}", *means, f"{wide['seconds'][model].sum():.1f}")
    print(f"\nAt most the best Bayesian peer's log loss on {(loss.jaxbn <= bayesian).sum()} of {len(loss)} tables.")
    print(f"With values hidden, no worse than counted TAN on {(hidden.jaxbn <= hidden['Counted TAN']).sum()}.")


if __name__ == "__main__":
    report(pd.DataFrame([line for name in sys.argv[1:] or table_names("tables") for line in measure(name)]))
