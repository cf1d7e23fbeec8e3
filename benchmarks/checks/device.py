"""Tests and times the kernels on the device at hand, beside this machine's CPUs.

It runs from a plain checkout, on simulated data, with only the JAX stack, pandas, scikit-learn and pytest installed.
Its exit status is 1 if a test fails, a result is wrong, two fits differ or the time runs out.
"""

# This process only starts others, and does not import JAX, which would take the accelerator's memory.
import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.pages import markdown
from benchmarks.processes import ROOT, cores

TESTS = ["tests/core/test_accelerator_shape.py", "tests/core/test_binomial.py", "tests/core/test_numerics.py"]
"""These files may import no other package than those named above. So they cannot use `example_network` either."""
SIZES = {
    "One query, N=10³": (10**6, 10**7),
    "Refitting, N=10⁵": (10**4, 10**5),
    "Coverage study": (200, 1000),
    "Twenty tuning steps": (200_000, 2 * 10**6),
    "Sampling": (10**6, 10**7),
    "Counting": (10**6, 10**7),
    "TAN probabilities": (10**6, 10**7),
    "Probabilities, 20% missing": (500_000, 500_000),
    "Intervals": (100_000, 10**6),
    "Convolution": (300, 300),
}
"""Each job's size on CPUs and on an accelerator, which needs more work to fill it."""
AGREEMENT = 1e-4
"""Two fits agree if no probability or end of an interval differs by more."""


def report(**figures):
    print(json.dumps(figures), flush=True)


def time_jobs():
    import jax

    from benchmarks.speed.jobs import KERNELS
    from benchmarks.speed.kernels import first_and_warm_seconds

    jax.config.update("jax_enable_compilation_cache", False)
    is_accelerator = jax.default_backend() != "cpu"
    report(device=jax.devices()[0].device_kind, cores=cores(), jax=jax.__version__, is_accelerator=is_accelerator)
    for name, sizes in SIZES.items():
        size = sizes[is_accelerator]
        _, seconds = first_and_warm_seconds(name, KERNELS[name].job(size, simulated=True), repeats=3)
        report(work=name, rate=size / seconds)


def time_replicates(draws=10**9):
    """Times the reduced simulation of Table 2's query, after a short one that compiles it."""
    import numpy as np

    import jaxbn
    from benchmarks.speed.jobs import KEY, TABLE_2, alarm, multinomial, near
    from benchmarks.timing import timed

    net = alarm(simulated=True)

    def simulate(draws):
        return jaxbn.sampling_distribution(net, "LVFAILURE", "FALSE", TABLE_2, 1000, key=KEY, draws=draws, reduce=True)

    simulate(2**24)
    found, seconds = timed(lambda: simulate(draws))
    if not near(found.mean(), np.nanmean(multinomial(net, 1000, 20_000)), 0.05 * found.std()):
        sys.exit("The mean of the replicates is wrong.")
    report(draws=draws, seconds=seconds)


def fit_default_model():
    """Fits the default model to simulated rows with interactions and gaps, and reports what it predicts for others."""
    import numpy as np
    from sklearn.datasets import make_classification

    import jaxbn

    X, y = make_classification(1200, 6, n_informative=4, n_redundant=1, n_classes=3, random_state=0)
    X[np.random.default_rng(0).random(len(X)) < 0.05, 0] = np.nan
    model = jaxbn.BNClassifier().fit(X[:1000], y[:1000])
    report(predictions=np.ravel([model.predict_proba(X[1000:]), *model.predict_interval(X[1000:])]).tolist())


TASKS = {task.__name__: task for task in (time_jobs, time_replicates, fit_default_model)}


class Children:
    """Runs Python in other processes until a deadline, and keeps a list of what went wrong."""

    def __init__(self, seconds):
        self.deadline = time.monotonic() + seconds
        self.failures = []

    def run(self, what, *arguments, **settings):
        """Returns the lines that the process printed, even if it did not finish."""
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": paths} | settings
        seconds = self.deadline - time.monotonic()
        try:
            done = subprocess.run(
                [sys.executable, *arguments], cwd=ROOT, env=environment, stdout=subprocess.PIPE, timeout=seconds
            )
        except subprocess.TimeoutExpired as error:
            self.failures.append(f"The time ran out for {what}; give more with --seconds.")
            return (error.stdout or b"").decode().splitlines()
        if done.returncode:
            self.failures.append(f"There was an error in {what}.")
        return done.stdout.decode().splitlines()

    def reports(self, what, task, **settings):
        lines = self.run(what, "-m", "benchmarks.checks.device", "--task", task.__name__, **settings)
        return [json.loads(line) for line in lines if line.startswith("{")]


def check(children):
    """Runs the tests and two fits side by side, since nearly all their time goes on compiling."""
    shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(len(TESTS) + 2) as pool:
        pytest = "-m", "pytest", "-q", "-p", "no:cacheprovider"
        tests = [
            pool.submit(children.run, path, *pytest, path, JAX_COMPILATION_CACHE_DIR=cache, **shared) for path in TESTS
        ]
        # Each fit compiles for itself, since a GPU's compiler may choose other kernels in another process.
        afresh = shared | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        fits = [pool.submit(children.reports, "a default fit", fit_default_model, **afresh) for _ in range(2)]
        for path, test in zip(TESTS, tests, strict=True):
            print(path, *test.result(), sep="\n  ", flush=True)
        predictions = [figures["predictions"] for fit in fits for figures in fit.result()]
    if len(predictions) == 2:
        gaps = [abs(first - second) for first, second in zip(*predictions, strict=True)]
        print(f"\nTwo default fits, in two processes, differ by at most {max(gaps):.1g}.", flush=True)
        if not all(gap <= AGREEMENT for gap in gaps):
            children.failures.append("The two default fits disagree.")


def timings(children):
    """Describes the machine, and gives the table of rates. Each side has the machine to itself."""
    on_device = children.reports("the timings on the device", time_jobs)
    if not on_device:
        return None, []
    machine = on_device[0]
    on_cpus = on_device
    if machine["is_accelerator"]:
        on_cpus = children.reports("the timings on the CPUs", time_jobs, JAX_PLATFORMS="cpu")
    cpu_rates = {job["work"]: job["rate"] for job in on_cpus[1:]}
    rows = [("Work", "Units per second", f"Over {machine['cores']} cores")]
    for job in on_device[1:]:
        cpu_rate = cpu_rates.get(job["work"])
        ratio = f"{job['rate'] / cpu_rate:.1f}x" if cpu_rate else "not timed"
        rows.append((job["work"], f"{job['rate']:,.0f}", ratio))
    return machine, rows


def compare(children):
    machine, rows = timings(children)
    if not machine:
        return
    print()
    print(f"The device is {machine['device']}, with jax {machine['jax']}.")
    print(markdown(rows), flush=True)
    if not machine["is_accelerator"]:
        print("\nJAX found no accelerator, so the CPUs are compared with themselves.")
        return
    for run in children.reports("the 1e9 replicates", time_replicates):
        print(f"\n{run['draws']:,} replicates of one query, N = 1,000, took {run['seconds']:.1f} s on the device.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=470, help="stop after so long, and print what is done")
    parser.add_argument("--task", choices=TASKS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        TASKS[options.task]()
        return
    start = time.monotonic()
    children = Children(options.seconds)
    check(children)
    compare(children)
    print(f"\nThis took {time.monotonic() - start:.0f} s.", *children.failures, sep="\n")
    sys.exit(bool(children.failures))


if __name__ == "__main__":
    main()
