"""Checks the reasons against the model's own predictions, and their intervals against a known truth."""

from collections import defaultdict

import jax
import numpy as np
import pandas as pd

import jaxbn
from benchmarks.corpus import table
from benchmarks.registry import published
from tests.support import oracles, reason_oracles

REPLICATES = 40
FEATURES = {"a": 6, "b": 4, "c": 3, "d": 2}
"""The simulated columns, with their numbers of categories."""


@published("reasons-agreement", 1)
def agreement(quick):
    """The model is fitted to a random 70% of each table, and explains up to 3,000 of the other rows."""
    yield "Table", "Median correlation", "Lowest"
    for name in ["titanic"] if quick else ["german_credit", "adult", "telco_churn"]:
        X, y = table(name)
        train = np.random.default_rng(0).random(len(y)) < 0.7
        model = jaxbn.BNClassifier().fit(X[train], y[train])
        columns = reason_oracles.agreement(model, X[train], X[~train][:3000])
        found = columns.correlation[columns.spread >= reason_oracles.MATTERS]
        yield name, f"{found.median():.3f}", f"{found.min():.3f}"


def simulated_network(rng):
    """A class with four children, of which `a` and `b` interact. Each table row is drawn from Dirichlet(4)."""
    states = {name: [f"s{k}" for k in range(size)] for name, size in (FEATURES | {"y": 2}).items()}
    structure = jaxbn.Structure(states, {"a": ["y"], "b": ["y", "a"], "c": ["y"], "d": ["y"]})
    shapes = {name: structure.shape(name) for name in states}
    tables = {name: rng.dirichlet(np.full(shape[-1], 4), shape[:-1]) for name, shape in shapes.items()}
    return jaxbn.Network.from_tables(structure, tables)


def covered(model, network, X):
    """For each kind of line, whether its intervals hold the true network's values, under the sample's shares."""
    log_odds = np.diff(np.log(oracles.joint(network)))[..., 0]
    axes = {name: axis for axis, name in enumerate(FEATURES)}
    shares = [X[name].value_counts(normalize=True, sort=False).to_numpy() for name in FEATURES]
    for line in model.effects().query("order in (1, 2)").itertuples():
        cell = [(line.column, line.value), (line.column_2, line.value_2)][: line.order]
        truth = reason_oracles.pure_effect(log_odds, shares, {axes[name]: int(value[1:]) for name, value in cell})
        yield "Main effects" if line.order == 1 else "Interactions", line.lower <= truth <= line.upper

    # Every other case lacks the column `a`.
    cases = X[:64].assign(a=X.a[:64].mask(np.arange(64) % 2 == 0))
    codes = np.stack([*(cases[name].cat.codes for name in FEATURES), np.full(len(cases), -1)], 1)
    true_log_odds = np.diff(np.log(oracles.posterior(network, "y", codes)))[:, 0]
    for position, lines in model.explain(cases).query("information.isna() and column != '(prior)'").groupby("row"):
        known = {axis: state for axis, state in enumerate(codes[position]) if state >= 0}
        values = reason_oracles.shapley_values(log_odds, shares, known)
        of_gaps = true_log_odds[position] - reason_oracles.mean_given(log_odds, shares, known)
        for line in lines.itertuples():
            kind, truth = ("Gaps", of_gaps) if line.column == "(gaps)" else ("Contributions", values[axes[line.column]])
            yield kind, line.lower <= truth <= line.upper


@published("reasons", 6)
def coverage(quick):
    """Each replicate has a network and a sample of its own. The counted model is given the true graph."""
    kinds = ["Main effects", "Interactions", "Contributions", "Gaps"]
    yield "Model", "Rows", *kinds
    for name in ["Counted"] if quick else ["Default", "Counted"]:
        for rows in [500] if quick else [500, 5000]:
            results = defaultdict(list)
            for seed in range(1 if quick else REPLICATES):
                network = simulated_network(np.random.default_rng(seed))
                structure = network.structure
                frame = jaxbn.decode(structure, jaxbn.sample(jax.random.key(seed), network, rows))
                frame = frame.astype({key: pd.CategoricalDtype(states) for key, states in structure.states.items()})
                X = frame[list(FEATURES)]
                counted = jaxbn.BNClassifier(structure, objective="likelihood")
                model = (jaxbn.BNClassifier() if name == "Default" else counted).fit(X, frame.y)
                for kind, is_covered in covered(model, network, X):
                    results[kind].append(is_covered)
            yield name, f"{rows:,}", *(f"{100 * np.mean(results[kind]):.1f}" for kind in kinds)
