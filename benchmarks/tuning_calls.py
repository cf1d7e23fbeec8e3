"""Times what a researcher asks of `tune`: a first gradient, a batch of fits, and one step beside scikit-learn's.

Times are CPU seconds, so run it on one core, as with `taskset -c 0`. Any arguments name the parts to run.
"""

import sys
import warnings

import jax
import numpy as np
from common import compile_afresh, header, network, processor_seconds, row, table
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

import jaxbn

KEY = jax.random.key(0)


def first_gradient():
    source = network("asia")
    rows = np.array(jaxbn.sample(KEY, source, 1000))
    rows[np.random.default_rng(0).random(rows.shape) < 0.2] = -1
    start = jaxbn.estimate(jaxbn.count(source.structure, rows[:500]))

    def held_out_loss(penalty):
        tuned = jaxbn.tune(start, "bronc", rows[:500], penalty=penalty)
        return jaxbn.mccl(tuned.network, jaxbn.Batch.build(source.structure, "bronc", rows[500:]))

    header("Gradient on asia with gaps", "First call, s", "Later call, s")
    for words, gradient in [("`grad`", jax.grad(held_out_loss)), ("`jit(grad)`", jax.jit(jax.grad(held_out_loss)))]:
        jax.clear_caches()
        row(words, *(f"{processor_seconds(lambda gradient=gradient: gradient(3.0)):.2f}" for _ in range(2)))


def batch():
    source = network("asia")
    tables = np.stack([jaxbn.sample(key, source, 400) for key in jax.random.split(KEY, 8)])

    def fit(rows, **declared):
        start = jaxbn.estimate(jaxbn.count(source.structure, rows))
        return jaxbn.tune(start, "bronc", rows, penalty=1.0, **declared).network

    mapped = jax.jit(jax.vmap(fit))
    declared = jax.jit(jax.vmap(lambda rows: fit(rows, missing=())))
    ways = {
        "A Python loop": lambda: [fit(rows) for rows in tables],
        "`jit(vmap)`": lambda: mapped(tables),
        "`jit(vmap)`, with `missing=()`": lambda: declared(tables),
    }
    header("Eight complete tables", "Warm seconds")
    for words, work in ways.items():
        row(words, f"{min(processor_seconds(work) for _ in range(4)):.3f}")


def step():
    """The regression has an indicator for each entry of the TAN's tables, so the two are the same model."""
    X, y = table("letter")
    model = jaxbn.BNClassifier("tan", objective="likelihood", draws=0).fit(X, y)
    structure, target = model.network_.structure, model.target_
    rows = np.asarray(model.encode(X, y))
    families = [[name for name in structure.family(child) if name != target] for child in structure.children[target]]
    entries = [
        np.unique(rows[:, list(map(structure.index, names))], axis=0, return_inverse=True)[1] for names in families
    ]
    indicators = sparse.csr_array(OneHotEncoder().fit_transform(np.column_stack(entries)))

    def ours(steps):
        return jaxbn.tune(model.network_, target, rows, penalty=1.0, steps=steps, tolerance=0).network

    def peer(steps):
        with warnings.catch_warnings(action="ignore"):
            return LogisticRegression(max_iter=steps, tol=0).fit(indicators, y).coef_

    header("Tool", "Milliseconds for a step on letter")
    for name, work in [("jaxbn", ours), ("scikit-learn", peer)]:
        short, long = (
            min(processor_seconds(lambda work=work, steps=steps: work(steps)) for _ in range(3)) for steps in (10, 50)
        )
        row(name, f"{1000 * (long - short) / 40:.1f}")


PARTS = {"first_gradient": first_gradient, "batch": batch, "step": step}

if __name__ == "__main__":
    compile_afresh()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
