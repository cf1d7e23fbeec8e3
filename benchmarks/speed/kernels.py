"""Times the kernels beside their peers, and on an accelerator beside the CPUs. Each result is checked first."""

import tempfile
from pathlib import Path

import jaxbn
from benchmarks.checks import device
from benchmarks.processes import figures_in_r, in_own_process
from benchmarks.registry import ACCELERATOR, published
from benchmarks.speed.jobs import KERNELS, alarm, letter
from benchmarks.timing import rounded, seconds_of, timed

QUICK_KERNELS = ["Counting", "Marginals, 50% missing"]


def first_and_warm_seconds(name, job, repeats):
    result, first = timed(job.work)
    if not job.check(result):
        raise RuntimeError(f"{name}: the result is wrong.")
    if job.own_seconds:
        return first, job.own_seconds(result)
    return first, min(seconds_of(job.work) for _ in range(repeats))


def measure(name, size):
    """The first and the warm seconds, and the seconds of each peer in Python."""
    job = KERNELS[name].job(size, False)
    return *first_and_warm_seconds(name, job, repeats=5), {peer: time_peer() for peer, time_peer in job.peers}


def timed_in_r(job, network, rows, target=""):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.bif")
        jaxbn.write_network(network, path)
        # bnlearn cannot read the comment at the end of the file.
        text = path.read_text()
        path.write_text(text[: text.rindex("//")])
        return figures_in_r(Path(__file__).with_suffix(".R"), job, path, rows, target)["seconds"]


def seconds_of_bnlearn(name, size):
    """None if bnlearn is no peer for the job. It refits the whole network for each set, so one set is scaled up."""
    jobs = {
        "Sampling": lambda: timed_in_r("sample", alarm(simulated=False), size),
        "Counting": lambda: timed_in_r("count", alarm(simulated=False), size),
        "TAN probabilities": lambda: timed_in_r("score", letter(simulated=False), size, "class"),
        "One query, N=10³": lambda: timed_in_r("refit", alarm(simulated=False), 10**3) * size,
        "Refitting, N=10⁵": lambda: timed_in_r("refit", alarm(simulated=False), 10**5) * size,
    }
    return jobs[name]() if name in jobs else None


@published("kernels", 6, needs=["pyAgrum", "bnlearn"])
def kernels(quick):
    yield "Work", "Size", "Warm, s", "Compiling, s", "First answer, s", "Speed-up, warm", "Speed-up, first"
    for name in QUICK_KERNELS if quick else KERNELS:
        kernel = KERNELS[name]
        size = kernel.size // (10 if quick else 1)
        first, warm, peers = in_own_process(measure, name, size)
        if (of_bnlearn := seconds_of_bnlearn(name, size)) is not None:
            peers["bnlearn"] = of_bnlearn
        when_warm = ", ".join(f"{rounded(seconds / warm)}x {peer}" for peer, seconds in peers.items())
        at_first = ", ".join(f"{rounded(seconds / first)}x" for seconds in peers.values())
        times = map(rounded, (warm, max(0, first - warm), first))
        yield name, f"{size:,} {kernel.unit}", *times, when_warm, at_first


@published("gpu", 8, needs=[ACCELERATOR], on_one_core=False)
def gpu(quick):
    """The timings of the check for devices, which has only one size."""
    children = device.Children(seconds=1800)
    _, rows = device.timings(children)
    if children.failures:
        raise RuntimeError(" ".join(children.failures))
    return rows
