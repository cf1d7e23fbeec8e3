"""The gradient through `tune`, at its default settings, against central differences in float64.

The function is the log loss on held-out rows, and the differences are of its values at the refined optima. Each figure
is the largest relative error over six directions: the penalty, random changes in the cells' penalties, in the weights
and in the start, and the weights of the worst classified row with weight and without. A dash is a gradient that was
refused. Name cases as arguments to run only those.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import header, row
from sklearn.datasets import load_breast_cancer

import jaxbn

PENALTIES = [0, 0.01, 0.1, 1, 100, 10_000]


def simulated(rows, concentration):
    """Rows from a random network of six variables with three states. A low concentration gives rare cells."""
    rng = np.random.default_rng(0)
    parents = {"a": ["y"], "b": ["y", "a"], "c": ["y", "b"], "d": ["y", "b"], "e": ["y", "d"]}
    structure = jaxbn.Structure(dict.fromkeys("yabcde", range(3)), parents)
    tables = {name: rng.dirichlet([concentration] * 3, structure.shape(name)[:-1]) for name in "abcde"}
    truth = jaxbn.Network.from_tables(structure, tables | {"y": [0.5, 0.3, 0.2]})
    return structure, np.asarray(jaxbn.sample(jax.random.key(0), truth, rows))


def naive():
    structure, data = simulated(10_000, 3)
    return jaxbn.naive_bayes(structure.states, "y"), data


def rare():
    return simulated(1000, 0.4)


def gaps():
    structure, data = simulated(1000, 1)
    return structure, np.where(np.random.default_rng(1).random(data.shape) < 0.15, -1, data)


def cancer():
    frame = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "y"})
    frame.iloc[:, :-1] = frame.iloc[:, :-1].apply(pd.qcut, q=4, labels=False)
    structure = jaxbn.naive_bayes({name: sorted(set(column)) for name, column in frame.items()}, "y")
    return structure, np.asarray(jaxbn.encode(structure, frame))


def errors(structure, data):
    """Returns the largest error for each penalty, in float32 and in float64."""
    training = np.arange(len(data), dtype=np.float32) % 2
    start = jaxbn.estimate(jaxbn.count(structure, data, training))
    batch = jaxbn.Batch.build(structure, "y", data)
    log_proba = np.asarray(batch.of_label(batch.log_proba(start)))
    # A row that is classified with certainty has a gradient of zero, and so no relative error.
    hardest = [np.where(training == weight, log_proba, 0).argmin() for weight in (0, 1)]
    rng = np.random.default_rng(0)
    changes = {
        "penalty": np.stack([np.ones(structure.cells), rng.random(structure.cells)]),
        "weights": np.stack(
            [rng.normal(size=len(data)) * training] + [np.arange(len(data)) == number for number in hardest]
        ),
        "start": rng.normal(size=(1, structure.cells)),
    }
    changes = {name: change.astype(np.float32) for name, change in changes.items()}

    def held_out_loss(amounts, penalty):
        network = jaxbn.Network(structure, jnp.asarray(np.asarray(start.probs), amounts.dtype))
        network = jaxbn.FreeTables.around(network).network(amounts[5:] @ changes["start"])
        penalty = penalty * jnp.exp(amounts[:2] @ changes["penalty"])
        weights = training + amounts[2:5] @ changes["weights"]
        tuned = jaxbn.tune(network, "y", data, penalty=penalty, weights=weights)
        return jaxbn.mccl(tuned.network, jaxbn.Batch.build(structure, "y", data, 1 - training))

    both = jax.jit(jax.value_and_grad(held_out_loss))
    single = np.array([both(jnp.zeros(6), float(penalty))[1] for penalty in PENALTIES])
    with jax.enable_x64(True):
        double = np.array([both(jnp.zeros(6), float(penalty))[1] for penalty in PENALTIES])
        differences = np.full_like(double, np.nan)
        for number, penalty in enumerate(PENALTIES):
            if np.isfinite([single[number], double[number]]).any():
                size = 1e-3 * min(1, penalty or 1) ** 0.5
                ends = [[both(sign * size * unit, float(penalty))[0] for unit in jnp.eye(6)] for sign in (1, -1)]
                differences[number] = np.subtract(*np.array(ends)) / (2 * size)
    # At a penalty of 0, the gradients in its logarithm and in the start are 0, and have no relative error.
    is_judged = (np.array(PENALTIES) > 0)[:, None] | np.isin(np.arange(6), [2, 3, 4])
    return [np.abs(found / differences - 1).max(1, where=is_judged, initial=0) for found in (single, double)]


if __name__ == "__main__":
    header("Case", "Precision", *(f"Penalty {penalty:,g}" for penalty in PENALTIES))
    for case in naive, rare, gaps, cancer:
        if case.__name__ in (sys.argv[1:] or case.__name__):
            for precision, found in zip(["float32", "float64"], errors(*case()), strict=True):
                row(case.__name__, precision, *("-" if np.isnan(error) else f"{error:.2%}" for error in found))
