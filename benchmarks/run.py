"""Time every kernel on the device at hand, at two sizes, beside the peers that are installed.

Each job runs in a process of its own, which checks the result before timing it. --quick needs no outside file.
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
from common import row, timed
from jobs import JOBS

from jaxbn.numerics import random


def floors():
    """Seconds for one uniform draw and for one byte of memory traffic, and the device."""
    block = 2**16 if jax.default_backend() == "cpu" else 2**24

    def add(stream, total):
        return total + random.uniform(jnp.ones(2, jnp.uint32), stream, (block,), jnp.float32)

    draw = jax.jit(lambda: jax.lax.fori_loop(0, 256, add, jnp.zeros(block)))
    numbers, total = jnp.ones(2**26), jax.jit(jnp.sum)
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "machine": platform.machine(),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in ("jax", "numpy")},
        "uniform": timed(draw)[2] / (256 * block),
        "byte": timed(lambda: total(numbers))[2] / 2**28,
    }


def measure(name, quick):
    make, size = JOBS[name]
    for rows in (size // 10, size) if quick else (size, 10 * size):
        job = make(rows, quick)
        first = timed(job.work, 0)
        if not job.check(first[0]):
            sys.exit(f"{name}: the result is wrong")
        runs = [
            timed(job.work, 0)[2] for _ in range(1 if hasattr(job.work, "overheads") else 12 if first[2] < 1.5 else 3)
        ]
        seconds = min(runs) - getattr(job.work, "overheads", [0])[-1]
        held = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
        peak = held or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        found = {"work": name, "size": rows, "seconds": seconds, "compile": max(0, first[2] - seconds), "peak": peak}
        yield found | {"uniforms": job.uniforms, "traffic": job.traffic}, job


def apart(*arguments):
    return json.loads(subprocess.run([sys.executable, __file__, *arguments], stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="smaller sizes, and simulated networks")
    parser.add_argument("-o", "--output", default="benchmark.json")
    parser.add_argument("--only", default="", help="the jobs whose names have this in them")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job == "floors":
        return print(json.dumps(floors()))
    if options.job:
        (small, _), (large, job) = measure(options.job, options.quick)
        return print(json.dumps([small, large | {"peers": {peer: time() for peer, time in job.peers.items()}}]))

    machine, results = apart("--job", "floors"), []
    print(", ".join(f"{name} {value}" for name, value in machine.items()), end="\n\n")
    columns = "Work", "Size", "A second", "Tenfold takes", "Compile, s", "Peak GB", "Against its floor", "Against peers"
    row(*columns)
    row(*["---"] * len(columns))
    for name in (name for name in JOBS if options.only in name):
        small, large = apart("--job", name, *["--quick"] * options.quick)
        seconds, floor = large["seconds"], large["uniforms"] * machine["uniform"] + large["traffic"] * machine["byte"]
        ratios = {peer: time and time / seconds for peer, time in large["peers"].items()}
        peers = ", ".join(f"{r:,.{int(r < 20)}f}x {peer}" if r else f"{peer} absent" for peer, r in ratios.items())
        row(
            name, f"{large['size']:,}", f"{large['size'] / seconds:,.0f}", f"{seconds / small['seconds']:.1f}x",
            f"{small['compile']:.1f}", f"{large['peak'] / 2**30:.2f}", f"{seconds / floor:.0f}x", peers,
        )  # fmt: skip
        results += [small, large]
    Path(options.output).write_text(json.dumps(machine | {"quick": options.quick, "results": results}, indent=1))


if __name__ == "__main__":
    main()
