"""Compiles every kernel for an NVIDIA H100, on a machine with none, and prints what `h100.py` models each to cost.

It needs Python 3.12 or later and the `cuda13` extra. Any arguments are words, one of which a kernel's name must have.
"""

import os
import sys

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAXBN_CHUNK_ELEMENTS"] = str(2**25)

import jax
import jax.numpy as jnp
import numpy as np

import jaxbn
from benchmarks.checks.h100 import cost
from benchmarks.corpus import network
from benchmarks.pages import markdown
from benchmarks.speed.jobs import TABLE_2
from jaxbn.core.numerics.binomial import draw_binomial

KEY = jax.random.key(0)
TARGETS = {"alarm": "LVFAILURE", "hepar2": "PBC", "insurance": "Accident"}
"""The kernels were tuned on alarm alone."""
SETS = 128


def rows_of(source, *shape):
    return jax.ShapeDtypeStruct((*shape, len(source.structure.variables)), jnp.int32)


def on_every_network(source, target):
    structure = source.structure
    cases = np.asarray(jaxbn.sample(KEY, source, 100))

    def intervals(method):
        def of_set(key, rows):
            return jaxbn.interval(key, structure, target, rows, cases, method=method, missing=())

        return jax.vmap(of_set), jax.random.split(KEY, SETS), rows_of(source, SETS, 1000)

    return {
        "Sample 10⁷ rows": (lambda key: jaxbn.sample(key, source, 10**7), KEY),
        "Count 10⁷ rows": (lambda rows: jaxbn.count(structure, rows), rows_of(source, 10**7)),
        "Predict 10⁶ rows with gaps": (lambda rows: jaxbn.predict_proba(source, target, rows), rows_of(source, 10**6)),
        "All marginals of 10⁶ rows": (lambda rows: jaxbn.marginals(source, rows), rows_of(source, 10**6)),
        "Expected counts of 10⁶ rows": (lambda rows: jaxbn.expected_counts(source, rows), rows_of(source, 10**6)),
        "Counts of 10⁴ training sets": (lambda key: jaxbn.simulate_counts(key, source, 10**6, 10**4), KEY),
        f"`dirichlet` on {SETS} training sets": intervals("dirichlet"),
    }


def on_alarm(source, target):
    structure = source.structure
    pilot = np.asarray(jaxbn.sample(KEY, source, 2000))
    naive = jaxbn.estimate(jaxbn.count(jaxbn.naive_bayes(structure.states, target), pilot))
    terms = jaxbn.choose_terms(naive.structure, target, pilot)
    million = rows_of(source, 10**6)

    def table_2(key):
        return jaxbn.sampling_distribution(source, target, "FALSE", TABLE_2, 1000, key=key, draws=10**7).mean()

    def plausible(key, rows):
        return jaxbn.plausible_networks(key, structure, target, rows, missing=())

    def tuning(rows):
        return jaxbn.tune_fixed(naive, target, rows, steps=20, missing=()).network

    trials = jax.ShapeDtypeStruct((2**22,), jnp.int32), jax.ShapeDtypeStruct((2**22,), jnp.float32)
    return {
        "Table 2's query, 10⁷ replicates": (table_2, KEY),
        "2²² binomial draws": (draw_binomial, KEY, *trials),
        "Plausible networks from 10⁶ complete rows": (plausible, KEY, million),
        "20 steps of tuning naive Bayes on 10⁶ rows": (tuning, million),
        "The default fit to 10⁵ rows": (lambda rows: jaxbn.fit_terms(terms, rows).network, rows_of(source, 10**5)),
    }


def on_fig1(source, target):
    def sampled(sampler):
        def of_set(key, rows):
            return sampler(key, source.structure, jaxbn.count(source.structure, rows)).probs

        return jax.vmap(of_set), jax.random.split(KEY, SETS), rows_of(source, SETS, 1000)

    return {
        "EM on 10⁶ rows": (lambda rows: jaxbn.em(source, rows).network, rows_of(source, 10**6)),
        f"NUTS on {SETS} training sets": sampled(jaxbn.bayes.nuts),
        f"SVI on {SETS} training sets": sampled(jaxbn.bayes.svi),
    }


def costs(words):
    groups = [("alarm", on_alarm), *((name, on_every_network) for name in TARGETS), ("fig1", on_fig1)]
    yield "Network", "Work", "Launches", "Waits for the host", "GB moved", "Modelled seconds", "Compiling, s"
    for name, kernels in groups:
        for work, (function, *arguments) in kernels(network(name), TARGETS.get(name, "Payment")).items():
            if not words or any(word in f"{name} {work}" for word in words):
                launches, waits, gigabytes, seconds, compiling = cost(function, *arguments)
                counts = f"{launches:,.0f}", f"{waits:,.0f}", f"{gigabytes:,g}"
                yield name, work, *counts, f"{seconds:.2g}", f"{compiling:.0f}"
        jax.clear_caches()


if __name__ == "__main__":
    # A call to the host cannot be compiled without the card. The only one here reports a gap that was not declared.
    jax.debug.callback = lambda *_: None
    print(markdown(costs(sys.argv[1:])))
