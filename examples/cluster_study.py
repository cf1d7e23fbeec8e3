"""A coverage study that runs on a Slurm cluster, or on this host if there is none.

The arguments are a network file and the name of its target. docs/scale.md has a script that launches it.
"""

import os
import sys

import jax

import jaxbn

if "COORDINATOR" in os.environ:
    processes = int(os.environ["SLURM_NTASKS"])
    this_process = int(os.environ["SLURM_PROCID"])
    mesh = jaxbn.cluster_mesh(os.environ["COORDINATOR"], processes, this_process)
else:
    mesh = jax.make_mesh((jax.device_count(),), ("all",))

network = jaxbn.read_network(sys.argv[1])
target = sys.argv[2]
study = jaxbn.coverage_study(
    jax.random.key(0),
    network,
    target,
    cases=100,
    n=[100, 1000],
    methods=["dirichlet", "delta"],
    replicates=1000,
    mesh=mesh,
    checkpoint="study.json",
)
if jax.process_index() == 0:
    print(study.groupby(["method", "n"])[["coverage", "width", "interval_score"]].mean())
