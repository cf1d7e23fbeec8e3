"""The audit's designs on real features, with simulated classes. They need the corpus.

The true probabilities of real rows are unknown. So a model is fitted to a whole table, and then treated as the truth.
"""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import jaxbn
from benchmarks.corpus import network, typed_table
from benchmarks.coverage.designs import Design, of_network, with_classes

HELD_OUT_TABLES = ["flchain", "k401k", "spam7", "telco_churn"]
TRUTHS = {
    "linear": LogisticRegression(max_iter=1000),
    "boosted trees": HistGradientBoostingClassifier(
        max_depth=4, learning_rate=0.05, early_stopping=False, random_state=0
    ),
    "neural network": MLPClassifier((16,), alpha=0.01, max_iter=100, random_state=0),
}
TARGETS = {"child": "Disease", "hepar2": "PBC"}


@cache
def world(name, truth):
    """A table's complete rows, and the true probability of each."""
    X, y = typed_table(name)
    is_complete = X.notna().all(axis=1).to_numpy()
    X = X[is_complete].reset_index(drop=True)
    numbers = pd.get_dummies(X, drop_first=True, dtype=float)
    numbers = numbers.loc[:, numbers.std() > 0]
    numbers = (numbers - numbers.mean()) / numbers.std()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return X, TRUTHS[truth].fit(numbers, y[is_complete]).predict_proba(numbers)[:, 1]


def of_tables(rng, n, name, truth):
    X, chance = world(name, truth)
    rows = rng.permutation(len(X))[:n]
    return with_classes(rng, X.iloc[rows].reset_index(drop=True), np.asarray(chance[rows]))


def on_network(name, target):
    """The counted model is given the true graph, with the classes numbered."""
    source = network(name)
    states = {**source.structure.states, target: range(len(source.structure.states[target]))}
    graph = jaxbn.Structure(states, source.structure.parents)
    return Design(partial(of_network, network=source, target=target), 500, graph=graph)


def on_tables(names):
    return {
        f"{name}, {truth}": Design(partial(of_tables, name=name, truth=truth), graph=None)
        for name in names
        for truth in TRUTHS
    }


def corpus_designs():
    on_networks = {f"The network {name}": on_network(name, target) for name, target in TARGETS.items()}
    return on_tables(HELD_OUT_TABLES) | on_networks
