"""Compares learn_structure and edge_strengths with bnlearn's tabu and boot.strength, on the same simulated rows.

Times are warm processor seconds, and the two libraries take turns. Run it on one core, as with `taskset -c 0`.
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import header, in_r, network, processor_seconds, row

import jaxbn

ROWS = 20_000


def compare(name, seeds, replicates, peer_replicates, path):
    source = network(name)
    states = source.structure.states
    gains, ours, theirs = [], [], []
    for seed in range(seeds):
        data = np.asarray(jaxbn.sample(jax.random.key(seed), source, ROWS))
        np.savetxt(path, data, "%d", ",", header=",".join(states), comments="")
        structure = jaxbn.learn_structure(states, data)
        ours.append(processor_seconds(partial(jaxbn.learn_structure, states, data)))
        peer = in_r("graphs.R", path, peer_replicates if seed == seeds - 1 else 0) or sys.exit(1)
        theirs.append(peer["search"])
        gains.append(jaxbn.score_structure(structure, data) - peer["bic"])
    strengths = partial(jaxbn.edge_strengths, jax.random.key(0), states, data)
    strengths(replicates=1)
    replicate = processor_seconds(partial(strengths, replicates=replicates)) / replicates
    row(
        name,
        f"{min(gains):,.0f} to {max(gains):,.0f}",
        f"{np.median(ours):.2f}",
        f"{np.median(np.divide(theirs, ours)):.1f}x",
        f"{replicate:.2f}",
        f"{peer['replicate'] / replicate:.1f}x",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=["alarm", "insurance", "hepar2"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--peer-replicates", type=int, default=5, help="bnlearn's time is in proportion to these")
    options = parser.parse_args()
    header("Network", "BIC above bnlearn's", "Seconds to search", "Speed", "Seconds for each replicate", "Speed")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.networks:
            compare(name, options.seeds, options.replicates, options.peer_replicates, Path(folder, "rows.csv"))


if __name__ == "__main__":
    main()
