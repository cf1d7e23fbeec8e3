"""Times every kernel on the device at hand, at two sizes, beside the peers that are installed.

Each job runs in a process of its own, which checks the result before timing it. The peers use one thread, so give
--cores 1 to compare like with like. --quick needs no corpus. Steps in sequence are counted as in steps.py.
"""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import jax
import jax.numpy as jnp
import steps
from common import compile_afresh, cores, row, timed
from jobs import JOBS

from jaxbn.core.numerics import random

LABELS = {
    "Sample alarm rows": "Sampling from alarm (rows)",
    "Count alarm rows": "Counting alarm (rows)",
    "EM on alarm": "Ten passes of EM on alarm, half missing (rows)",
    "TAN probabilities on letter": "TAN probabilities on letter (rows)",
    "LVFAILURE with 20% missing": "Probabilities on alarm, 20% missing (rows)",
    "All marginals with 50% missing": "All marginals of alarm, 50% missing (rows)",
    "LVFAILURE's intervals": "Intervals on alarm (rows)",
    "Table 2's query, N = 1e3": "Simulating one query, N = 1,000 (training sets)",
    "Table 2's query, N = 1e6": "Simulating one query, N = 1,000,000 (training sets)",
    "Refits of alarm, N = 1e5": "Refitting alarm, N = 100,000 (training sets)",
    "Convolution, by features": "Convolution (features)",
    "Coverage study, by training sets": "Coverage study (training sets)",
    "20 steps of tuning, by rows": "20 steps of tuning (rows)",
}
"""How each job is named in the printed table, with the unit of its size."""
HEADINGS = [
    "Work (and its unit)",
    "Units",
    "Units per second",
    "Time at 10x the size",
    "Seconds to compile",
    "Peak memory, GB",
    "Time over the floor",
    "Steps in sequence",
    "Speed relative to peers",
]


def floors():
    """Describes the machine, with its seconds for one uniform draw and for one byte of memory traffic."""
    block = 2**16 if jax.default_backend() == "cpu" else 2**24

    def add(stream, total):
        return total + random.uniform(jnp.ones(2, jnp.uint32), stream, (block,), jnp.float32)

    draw = jax.jit(lambda: jax.lax.fori_loop(0, 256, add, jnp.zeros(block)))
    numbers = jnp.ones(2**26)
    total = jax.jit(jnp.sum)
    return {
        "device": jax.devices()[0].device_kind,
        "cores": cores(),
        "machine": platform.machine(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in ("jax", "numpy")},
        "uniform": timed(draw)[2] / (256 * block),
        "byte": timed(lambda: total(numbers))[2] / 2**28,
    }


def peak_bytes():
    """The most memory that the accelerator has held, or else this process."""
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    unit = 1 if sys.platform == "darwin" else 1024
    return on_device or unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(name, units, quick, most_repeats=12):
    """Returns the figures of a job of this size, and the job."""
    job = JOBS[name][0](units, quick)
    result, _, first_seconds = timed(job.work, 0)
    if not job.check(result):
        sys.exit(f"{name}: the result is wrong")
    if job.own_seconds:
        seconds = job.own_seconds(result)
    else:
        repeats = most_repeats if first_seconds < 5 else 3
        seconds = min(timed(job.work, 0)[2] for _ in range(repeats))
    figures = {
        "work": name,
        "size": units,
        "seconds": seconds,
        "compile": max(0, first_seconds - seconds),
        "peak": peak_bytes(),
        "uniforms": job.uniforms,
        "traffic": job.traffic,
    }
    return figures, job


def in_own_process(*arguments):
    return json.loads(subprocess.run([sys.executable, __file__, *arguments], stdout=subprocess.PIPE, check=True).stdout)


def beside_peer(peer, peer_seconds, seconds):
    if not peer_seconds:
        return f"{peer} absent"
    ratio = peer_seconds / seconds
    return f"{ratio:.1f}x {peer}" if ratio < 20 else f"{ratio:,.0f}x {peer}"


def print_job(small, large, machine):
    seconds = large["seconds"]
    floor = large["uniforms"] * machine["uniform"] + large["traffic"] * machine["byte"]
    row(
        LABELS.get(large["work"], large["work"]),
        f"{large['size']:,}",
        f"{large['size'] / seconds:,.0f}",
        f"{seconds / small['seconds']:.1f}x",
        f"{small['compile']:.1f}",
        f"{large['peak'] / 2**30:.2f}",
        f"{seconds / floor:.0f}x",
        "" if large["steps"] is None else f"{large['steps']:,}",
        ", ".join(beside_peer(peer, peer_seconds, seconds) for peer, peer_seconds in large["peers"].items()),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use smaller sizes, and simulated networks")
    parser.add_argument("--cores", type=int, help="confine jaxbn and its peers to this many cores (Linux only)")
    parser.add_argument("-o", "--output", default="benchmark.json")
    parser.add_argument("--only", default="", help="run only the jobs whose names in jobs.py contain this")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job == "floors":
        print(json.dumps(floors()))
        return
    if options.job:
        compile_afresh()
        size = JOBS[options.job][1] // (10 if options.quick else 1)
        small = measure(options.job, size, options.quick)[0]
        large, job = measure(options.job, 10 * size, options.quick)
        large["peers"] = {peer: time_peer() for peer, time_peer in job.peers.items()}
        large["steps"] = None if job.own_seconds else steps.steps_of(job.work)
        print(json.dumps([small, large]))
        return

    if options.cores:  # the jobs' processes inherit this
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    machine = in_own_process("--job", "floors")
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    print(f"Cores that jaxbn may use: {machine['cores']}. Each peer uses one thread.\n")
    row(*HEADINGS)
    row(*["---"] * len(HEADINGS))
    flags = ["--quick"] if options.quick else []
    results = []
    for name in JOBS:
        if options.only in name:
            small, large = in_own_process("--job", name, *flags)
            print_job(small, large, machine)
            results += [small, large]
    Path(options.output).write_text(json.dumps(machine | {"quick": options.quick, "results": results}, indent=1))
    if not options.only:
        print()
        steps.main()


if __name__ == "__main__":
    main()
