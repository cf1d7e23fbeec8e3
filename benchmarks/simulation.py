"""The sampling distribution and the error rate: speed beside bnlearn, growth and peak memory."""

import subprocess
import sys
import time

import jax
import numpy as np
from common import corpus, header, in_r, network, row, timed
from scipy import stats

import jaxbn

KEY, DRAWS = jax.random.key(0), 200_000
TABLE_2 = {"HISTORY": "FALSE", "HYPOVOLEMIA": "FALSE", "LVEDVOLUME": "LOW", "STROKEVOLUME": "LOW"}


def naive(features, accuracy=0.52):
    """Two-class naive Bayes whose features are alike, and a case whose probability is 0.5."""
    names = [f"x{k}" for k in range(features)]
    table = [[accuracy, 1 - accuracy], [1 - accuracy, accuracy]]
    structure = jaxbn.naive_bayes(dict.fromkeys(["c", *names], range(2)), "c")
    case = {name: k % 2 for k, name in enumerate(names)}
    return jaxbn.Network.from_tables(structure, {"c": [0.5, 0.5]} | dict.fromkeys(names, table)), "c", 0, case


def against_bnlearn():
    alarm, peer = network("alarm"), in_r("simulation.R", corpus() / "networks/bnlearn/alarm.bif").get("replicate")
    header("Table 2's first query", "Replicates/s", "Compile, s", "bnlearn's at N = 1,000", "Ratio")
    for n in (1000, 10**6):
        result, compiling, seconds = timed(
            lambda n=n: jaxbn.sampling_distribution(alarm, "LVFAILURE", "FALSE", TABLE_2, n, key=KEY, draws=DRAWS)
        )
        convolved = jaxbn.sampling_distribution(alarm, "LVFAILURE", "FALSE", TABLE_2, n, "convolution")
        assert abs(result.mean() - convolved.mean()) < 0.005
        theirs = (f"{1 / peer:,.0f}", f"{peer * DRAWS / seconds:,.0f}x") if peer else ("absent", "")
        row(f"N = {n:,}", f"{DRAWS / seconds:,.0f}", f"{compiling:.1f}", *theirs)


def growth():
    header("Naive Bayes features", "Convolution at N = 1,000, s", "At N = 1e6, s")
    for features in (10, 100, 1000):
        query, seconds = naive(features), []
        for n in (1000, 10**6):
            result, _, best = timed(lambda q=query, n=n: jaxbn.sampling_distribution(*q, n, "convolution"), 2)
            assert abs(result.quantile(0.5) - 0.5) < 0.002
            seconds.append(f"{best:.3f}")
        row(features, *seconds)


def exact_error():
    rate = float(jaxbn.error_rate(naive(28, 0.6)[0], "c", method="exact"))
    np.testing.assert_allclose(rate, stats.binom.cdf(13, 28, 0.6) + stats.binom.pmf(14, 28, 0.6) / 2, rtol=1e-5)


LARGE = {
    "Convolution, 1,000 features, N = 1e6": lambda: jaxbn.sampling_distribution(
        *naive(1000), 1e6, "convolution"
    ).mean(),
    "Simulation of the same, 20,000 draws": lambda: jaxbn.sampling_distribution(*naive(1000), 1e6, key=KEY).mean(),
    "Exact error rate over 2^28 configurations": exact_error,
}

if __name__ == "__main__" and len(sys.argv) > 1:
    jax.block_until_ready(LARGE[sys.argv[1]]())
    with open("/proc/self/status") as status:
        print(next(line.split()[1] for line in status if line.startswith("VmHWM")))
elif __name__ == "__main__":
    against_bnlearn()
    growth()
    header("In a process of its own", "Peak GB", "Seconds")
    for name in LARGE:
        start = time.perf_counter()
        peak = subprocess.run([sys.executable, __file__, name], capture_output=True, check=True).stdout
        row(name, f"{int(peak) / 2**20:.2f}", f"{time.perf_counter() - start:.0f}")
