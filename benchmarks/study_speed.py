"""Times studies: the default model beside a loop over `BNClassifier`, a posterior beside NumPy, a design, and NUTS.

Times are CPU seconds, so run it on one core, as with `taskset -c 0`. Any arguments name the parts to run.
"""

import sys
import time
from functools import partial

import jax
import numpy as np
from common import compile_afresh, header, network, processor_seconds, row

import jaxbn
from jaxbn.methods.studies import programs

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


def default_model():
    """Both fit naive Bayes's graph. The loop is timed warm on a few sets, and scaled."""
    header("Network", "Study, s", "With compiling", "Loop, s", "With compiling", "Ratio", "With compiling")
    for name, target in SOURCES.items():
        source = jaxbn.example_network() if name == "fig1" else network(name)
        cold, warm = time_study(source, target)
        compiling, loop = time_loop(source, target)
        times = (f"{seconds:.1f}" for seconds in (warm, cold, loop, loop + compiling))
        row(name, *times, f"{loop / warm:.1f}", f"{(loop + compiling) / cold:.1f}")
        forget()


def forget():
    jax.clear_caches()
    programs.forget()


def dirichlet_in_numpy(source, target, cases, merges, draws=400):
    """The mean coverage and width of Jeffreys' posterior, for two classes and complete cases.

    Like the study, it draws only the variables that bear on the cases, and if it `merges`, scores equal cases once.
    """
    rng = np.random.default_rng(0)
    structure = source.structure
    needed = structure.ancestors([target, *structure.markov_blanket(target)])
    values = {}
    for name in (name for name in structure.order if name in needed):
        rows = np.asarray(source.table(name)).cumsum(-1)[tuple(values[parent] for parent in structure.parents[name])]
        values[name] = (rng.random((SETS, ROWS, 1), np.float32) > rows[..., :-1]).sum(-1)
    columns = [structure.index(name) for name in structure.markov_blanket(target)]
    _, firsts, places = np.unique(cases[:, columns], axis=0, return_index=True, return_inverse=True)
    if not merges:
        firsts = places = np.arange(len(cases))
    truth = np.asarray(jaxbn.predict_proba(source, target, cases))[:, 1]
    log_odds = 0
    for name in [target, *structure.children[target]]:
        family = structure.family(name)
        shape = SETS, *structure.shape(name)
        cells = np.ravel_multi_index([np.arange(SETS)[:, None], *(values[member] for member in family)], shape)
        counts = np.bincount(cells.ravel(), minlength=np.prod(shape)).reshape(*shape, 1)
        gammas = rng.standard_gamma((counts + 0.5).astype(np.float32), (*shape, draws), np.float32)
        logs = np.log(gammas / gammas.sum(-2, keepdims=True))
        for state, sign in [(0, -1), (1, 1)]:
            at = [np.full(len(firsts), state) if m == target else cases[firsts, structure.index(m)] for m in family]
            log_odds = log_odds + sign * logs[:, *at]
    lower, upper = 1 / (1 + np.exp(-np.quantile(log_odds, [0.025, 0.975], -1, method="weibull")))[:, :, places]
    return ((lower <= truth) & (truth <= upper)).mean(), (upper - lower).mean()


def dirichlet():
    source = network("alarm")
    cases = np.asarray(jaxbn.sample(jax.random.key(1), source, CASES))

    def ours():
        study = jaxbn.coverage_study(jax.random.key(0), source, "LVFAILURE", cases, ROWS, "dirichlet", SETS)
        return study.coverage.mean(), study.width.mean()

    peer = partial(dirichlet_in_numpy, source, "LVFAILURE", cases)
    tools = {"jaxbn": ours, "NumPy": partial(peer, False), "NumPy, equal cases merged": partial(peer, True)}
    header("Tool", "First call, s", "Repeated call, s", "Coverage", "Width")
    for name, work in tools.items():
        first, *later = (processor_seconds(work) for _ in range(6))
        row(name, f"{first:.2f}", f"{min(later):.3f}", *(f"{value:.4f}" for value in work()))


def design():
    """The compiler's time for the four default methods, on one cell and on 36."""
    structure = jaxbn.example_network().structure
    networks = [jaxbn.random_network(jax.random.key(seed), structure) for seed in range(6)]
    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration, **_: compiling.append(duration) if "/core/compile/" in event else None
    )
    header("Cells", "Tracing and compiling, s", "The same study again")
    for sources, priors, sizes in [(networks[:1], [0.5], [100]), (networks, [0.5, 1, 2], [100, 1000])]:
        forget()
        seconds = []
        for _ in range(2):
            compiling.clear()
            jaxbn.coverage_study(jax.random.key(0), sources, "Payment", 20, sizes, replicates=50, prior=priors)
            seconds.append(f"{sum(compiling):.1f}")
        row(len(sources) * len(priors) * len(sizes), *seconds)


def nuts():
    """The loop calls `interval` on a few training sets in turn, and is scaled."""
    source = jaxbn.example_network()
    key = jax.random.key(0)
    cases = jaxbn.sample(key, source, 20)

    def one_set(seed):
        rows = jaxbn.sample(jax.random.key(seed), source, 200)
        return processor_seconds(lambda: jaxbn.interval(key, source.structure, "Payment", rows, cases, method="nuts"))

    study = processor_seconds(lambda: jaxbn.coverage_study(key, source, "Payment", cases, 200, "nuts", 100))
    first, *later = map(one_set, range(LOOP_SETS))
    loop = first + 99 * np.median(later)
    header("Study of 100 replicates, with compiling, s", "Loop, s", "Ratio")
    row(f"{study:.1f}", f"{loop:.0f}", f"{loop / study:.0f}")


PARTS = {"default_model": default_model, "dirichlet": dirichlet, "design": design, "nuts": nuts}

if __name__ == "__main__":
    compile_afresh()
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
        forget()
