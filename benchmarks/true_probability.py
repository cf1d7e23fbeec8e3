"""95% intervals against the true probability, on real features with simulated classes.

Three truths are fitted to each whole table: a linear logistic model, boosted trees and a small neural network.
Training classes are drawn from each, and intervals are judged on fresh rows. The interval score is the width plus 40
times any miss. mgcv and BART run if Rscript has the packages mgcv and dbarts.

The argument is "practice" for four held-out tables (the default), "tables" for four development tables, or the names
of tables with two classes.
"""

import io
import itertools
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from common import header, kind_of_table, remembered, row
from folds import typed_table
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import jaxbn

TABLES = {
    "tables": ["adult", "german_credit", "pima_diabetes", "taiwan_default"],
    "practice": ["flchain", "k401k", "spam7", "telco_churn"],
}
TRUTHS = {
    "Linear": LogisticRegression(max_iter=1000),
    "Trees": HistGradientBoostingClassifier(max_depth=4, learning_rate=0.05, early_stopping=False, random_state=0),
    "Network": MLPClassifier((16,), alpha=0.01, max_iter=100, random_state=0),
}
SIZES = [300, 1500]
REPEATS = 2
CASES = 300
TRUTH_LABELS = {"Linear": "Linear", "Trees": "Boosted trees", "Network": "Neural network"}


def as_numbers(X):
    """Standardised columns, with an indicator for each category but the first."""
    numbers = pd.get_dummies(X, drop_first=True, dtype=float)
    numbers = numbers.loc[:, numbers.std() > 0]
    return (numbers - numbers.mean()) / numbers.std()


@remembered
def world(name, truth):
    """A table's complete rows, and the true probability of each."""
    X, y = typed_table(name)
    complete = X.notna().all(axis=1).to_numpy()
    X, y = X[complete].reset_index(drop=True), y[complete]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return X, TRUTHS[truth].fit(as_numbers(X), y).predict_proba(as_numbers(X))[:, 1]


def trial(name, truth, size, repeat):
    """Training rows, their classes, fresh rows, and their true probabilities."""
    X, chance = world(name, truth)
    rng = np.random.default_rng([size, repeat])
    order = rng.permutation(len(X))
    fresh, rest = order[:CASES], order[CASES:]
    train = rng.choice(rest, size, replace=size > len(rest))
    return X.iloc[train], (rng.random(size) < chance[train]).astype(int), X.iloc[fresh], chance[fresh]


def ours(*setting):
    X, y, cases, _ = trial(*setting)
    return [end[:, 1] for end in jaxbn.BNClassifier().fit(X, y).predict_interval(cases)]


@remembered
def of_r_peer(peer, *setting):
    X, y, cases, _ = trial(*setting)
    numbers = as_numbers(pd.concat([X, cases], ignore_index=True))
    numbers = numbers.loc[:, numbers[: len(y)].std() > 1e-9]
    numbers.columns = [f"x{k}" for k in range(numbers.shape[1])]
    with tempfile.TemporaryDirectory() as folder:
        numbers.assign(y=pd.Series(y)).to_csv(Path(folder, "rows.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), peer, Path(folder, "rows.csv")]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return np.loadtxt(io.StringIO(printed)).T


def r_peers():
    check = ["Rscript", "-e", "library(mgcv); library(dbarts)"]
    installed = shutil.which("Rscript") and not subprocess.run(check, capture_output=True).returncode
    return ["mgcv", "BART"] if installed else []


def scores(lower, upper, chance):
    width = upper - lower
    miss = np.maximum(lower - chance, 0) + np.maximum(chance - upper, 0)
    return {"score": (width + 40 * miss).mean(), "width": width.mean(), "coverage": (miss == 0).mean()}


def measure(names):
    """Yields each method's scores in each trial."""
    peers = r_peers()
    for name in names:
        for size, truth, repeat in itertools.product(SIZES, TRUTHS, range(REPEATS)):
            setting = (name, truth, size, repeat)
            *_, chance = trial(*setting)
            intervals = {"jaxbn": ours(*setting)} | {peer: of_r_peer(peer, *setting) for peer in peers}
            for method, (lower, upper) in intervals.items():
                yield {"method": method, "truth": truth, "size": size, **scores(lower, upper, chance)}
        jax.clear_caches()


def report(results):
    header("Method", "Coverage", "Width", "Interval score")
    for method, trials in results.groupby("method", sort=False):
        row(method, f"{trials.coverage.mean():.1%}", f"{trials.width.mean():.3f}", f"{trials.score.mean():.3f}")
    header("Method", "Truth", "Coverage", *(f"Width at N = {size:,}" for size in SIZES))
    for method, of_method in results.groupby("method", sort=False):
        for truth, trials in of_method.groupby("truth", sort=False):
            widths = [f"{width:.3f}" for width in trials.groupby("size").width.mean()]
            row(method, TRUTH_LABELS[truth], f"{trials.coverage.mean():.1%}", *widths)


if __name__ == "__main__":
    arguments = sys.argv[1:] or ["practice"]
    names = TABLES.get(arguments[0], arguments)
    print("Tables:", ", ".join(f"{name} ({kind_of_table(name).lower()})" for name in names))
    report(pd.DataFrame(measure(names)))
