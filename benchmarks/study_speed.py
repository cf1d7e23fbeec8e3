"""Times a study of the default model on a fixed graph, beside a Python loop over `BNClassifier`.

Both fit naive Bayes's graph to training sets of 1,000 simulated rows, and give intervals for 100 cases. Times are CPU
seconds, so run it on one core, as with `taskset -c 0`. The loop is timed warm on a few sets, and scaled.
"""

import time

import jax
from common import compile_afresh, header, network, row

import jaxbn

SOURCES = {"fig1": "Payment", "alarm": "LVFAILURE"}
SETS = 200
LOOP_SETS = 5
ROWS = 1000
CASES = 100


def time_study(source, target):
    """Returns the seconds of the whole call, and those without compiling, scaled up from all but the first batch."""
    marks = []
    start = time.process_time()
    jaxbn.coverage_study(
        jax.random.key(0), source, target, CASES, ROWS, "laplace", SETS, structure="naive",
        progress=lambda sets: marks.append((sets, time.process_time())),
    )  # fmt: skip
    first_sets, first_done = marks[0]
    return time.process_time() - start, (marks[-1][1] - first_done) * SETS / (SETS - first_sets)


def time_loop(source, target):
    """Returns the seconds that compiling adds to the first set, and the warm seconds scaled to all sets."""
    graph = jaxbn.naive_bayes(source.structure.states, target)
    seconds = []
    for seed in range(1 + LOOP_SETS):
        frame = jaxbn.decode(source.structure, jaxbn.sample(jax.random.key(seed), source, ROWS + CASES))
        X = frame.drop(columns=target)
        start = time.process_time()
        jaxbn.BNClassifier(graph).fit(X[:ROWS], frame[target][:ROWS]).predict_interval(X[ROWS:])
        seconds.append(time.process_time() - start)
    warm = sorted(seconds[1:])[LOOP_SETS // 2]  # The median leaves out any set that compiled a new shape.
    return seconds[0] - warm, warm * SETS


if __name__ == "__main__":
    compile_afresh()
    header("Network", "Study, s", "With compiling", "Loop, s", "With compiling", "Ratio", "With compiling")
    for name, target in SOURCES.items():
        source = jaxbn.example_network() if name == "fig1" else network(name)
        cold, warm = time_study(source, target)
        compiling, loop = time_loop(source, target)
        times = (f"{seconds:.1f}" for seconds in (warm, cold, loop, loop + compiling))
        row(name, *times, f"{loop / warm:.1f}", f"{(loop + compiling) / cold:.1f}")
        jax.clear_caches()
