"""Compares learn_structure and edge_strengths with bnlearn's tabu and boot.strength, on the same simulated rows."""

import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxbn
from benchmarks.corpus import network
from benchmarks.processes import figures_in_r
from benchmarks.registry import published
from benchmarks.timing import rounded, seconds_of

ROWS = 20_000


def compare(name, seeds, replicates, path):
    """The two libraries take turns. bnlearn's strengths have a quarter of the replicates, and only the last rows."""
    source = network(name)
    states = source.structure.states
    gains, ours, theirs = [], [], []
    for seed in range(seeds):
        data = np.asarray(jaxbn.sample(jax.random.key(seed), source, ROWS))
        np.savetxt(path, data, "%d", ",", header=",".join(states), comments="")
        structure = jaxbn.learn_structure(states, data)
        ours.append(seconds_of(partial(jaxbn.learn_structure, states, data)))
        peer = figures_in_r(Path(__file__).with_suffix(".R"), path, replicates // 4 if seed == seeds - 1 else 0)
        theirs.append(peer["search"])
        gains.append(jaxbn.score_structure(structure, data) - peer["bic"])
    strengths = partial(jaxbn.edge_strengths, jax.random.key(0), states, data)
    strengths(replicates=1)
    replicate = seconds_of(partial(strengths, replicates=replicates)) / replicates
    speed_ups = np.median(np.divide(theirs, ours)), peer["replicate"] / replicate
    return name, f"{min(gains):,.0f}", rounded(np.median(ours)), *(f"{rounded(ratio)}x" for ratio in speed_ups)


@published("graphs", 3, needs=["bnlearn"])
def graphs(quick):
    seeds, replicates = (1, 4) if quick else (5, 20)
    yield "Network", "Least gain in BIC", "Search, s", "Speed-up", "Speed-up of strengths"
    with tempfile.TemporaryDirectory() as folder:
        for name in ["asia"] if quick else ["alarm", "insurance", "hepar2"]:
            yield compare(name, seeds, replicates, Path(folder, "rows.csv"))
