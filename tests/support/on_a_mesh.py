"""Work for test_devices.py, in a process of its own. Arguments: a folder, then a cluster's address and this process."""

import hashlib
import json
import os
import sys
from pathlib import Path

import jax
import numpy as np

import jaxbn

folder, *cluster = sys.argv[1:]
if cluster:
    mesh = jaxbn.cluster_mesh(cluster[0], 2, int(cluster[1]), timeout=15)
else:
    mesh = jax.make_mesh((2, 2), ("a", "b")) if jax.device_count() == 4 else None
key, network = jax.random.key(0), jaxbn.example_network("fig1")
data = np.asarray(jaxbn.sample(key, network, 301))
case = {"Income": "a", "Deposit": "not_b", "Security": "not_d", "Housing": "e"}
steps = []


def progress(done):
    steps.append(done)
    if cluster[1:] == ["1", "dies"] and len(steps) == 3:
        os._exit(9)


study = jaxbn.coverage_study(
    key,
    network,
    "Payment",
    case,
    [30, 60],
    "delta",
    130,
    mesh=mesh,
    checkpoint=Path(folder, "study.json"),
    progress=progress,
)
found = {"first step": steps[0], "study": study.drop(columns="seconds").to_csv()}
for reduce in (False, True):
    result = jaxbn.sampling_distribution(
        network, "Payment", "c", case, 100, key=key, draws=20_001, mesh=mesh, reduce=reduce
    )
    found[f"reduce={reduce}"] = hashlib.sha256(np.asarray(result.masses if reduce else result.values)).hexdigest()
counts = jaxbn.count(network.structure, data, mesh=mesh)
start = jaxbn.estimate(jaxbn.count(jaxbn.naive_bayes(network.structure.states, "Payment"), data))
batch = jaxbn.Batch.build(start.structure, "Payment", data, mesh=mesh)
assert len(batch.padded.addressable_shards[0].data) == -(-len(data) // jax.device_count())
assert len(batch.data) == len(batch.weights) == len(data)
tuned = jaxbn.tune(start, "Payment", data, jaxbn.Blend(), penalty=1, mesh=mesh)
print(
    json.dumps(found | {"counts": np.asarray(counts.cells).tolist(), "tuned": np.asarray(tuned.network.probs).tolist()})
)
