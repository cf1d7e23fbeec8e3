"""Times studies: the default model beside a loop over `BNClassifier`, a posterior beside NumPy, and NUTS."""

from functools import partial

import jax
import numpy as np

import jaxbn
from benchmarks.corpus import network
from benchmarks.processes import in_own_process
from benchmarks.registry import published
from benchmarks.timing import COMPARISON_HEADINGS, clock, comparison, seconds_of, warm_seconds

SOURCES = {"fig1": "Payment", "alarm": "LVFAILURE"}
SETS = 200
LOOP_SETS = 5
ROWS = 1000
CASES = 100


def time_study(source, target):
    """Returns the seconds of the whole call, and those without compiling, scaled up from all but the first batch."""
    marks = []
    start = clock()
    jaxbn.coverage_study(
        jax.random.key(0), source, target, CASES, ROWS, "laplace", SETS, structure="naive",
        progress=lambda sets: marks.append((sets, clock())),
    )  # fmt: skip
    first_sets, first_done = marks[0]
    return clock() - start, (marks[-1][1] - first_done) * SETS / (SETS - first_sets)


def time_loop(source, target):
    """Returns the seconds that compiling adds to the first set, and the warm seconds scaled to all sets."""
    graph = jaxbn.naive_bayes(source.structure.states, target)
    seconds = []
    for seed in range(1 + LOOP_SETS):
        frame = jaxbn.decode(source.structure, jaxbn.sample(jax.random.key(seed), source, ROWS + CASES))
        X = frame.drop(columns=target)
        start = clock()
        jaxbn.BNClassifier(graph).fit(X[:ROWS], frame[target][:ROWS]).predict_interval(X[ROWS:])
        seconds.append(clock() - start)
    warm = sorted(seconds[1:])[LOOP_SETS // 2]  # The median leaves out any set that compiled a new shape.
    return seconds[0] - warm, warm * SETS


def dirichlet_in_numpy(source, target, cases, draws=400):
    """The mean coverage and width of Jeffreys' posterior, for two classes and complete cases.

    Like the study, it draws only the variables that bear on the cases, and scores equal cases once.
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


def default_model(name):
    """Both fit naive Bayes's graph. The loop is timed warm on a few sets, and scaled."""
    cold, warm = time_study(network(name), SOURCES[name])
    compiling, loop = time_loop(network(name), SOURCES[name])
    return [
        comparison(f"Default model, {name}, first", cold, "Loop", loop + compiling),
        comparison(f"Default model, {name}, warm", warm, "Loop", loop),
    ]


def dirichlet():
    source = network("alarm")
    cases = np.asarray(jaxbn.sample(jax.random.key(1), source, CASES))
    study = partial(jaxbn.coverage_study, jax.random.key(0), source, "LVFAILURE", cases, ROWS, "dirichlet", SETS)
    peer = partial(dirichlet_in_numpy, source, "LVFAILURE", cases)
    assert np.isclose(study().width.mean(), peer()[1], rtol=0.1)
    return comparison("`dirichlet`, alarm, warm", warm_seconds(study, 5), "NumPy", warm_seconds(peer, 5))


def nuts():
    """The loop calls `interval` on a few training sets in turn, and is scaled."""
    source = jaxbn.example_network()
    key = jax.random.key(0)
    cases = jaxbn.sample(key, source, 20)

    def one_set(seed):
        rows = jaxbn.sample(jax.random.key(seed), source, 200)
        return seconds_of(lambda: jaxbn.interval(key, source.structure, "Payment", rows, cases, method="nuts"))

    study = seconds_of(lambda: jaxbn.coverage_study(key, source, "Payment", cases, 200, "nuts", 100))
    first, *later = map(one_set, range(LOOP_SETS))
    loop = first + 99 * np.median(later)
    return comparison("`nuts`, fig1, first", study, "Loop", loop)


@published("studies", 3)
def studies(quick):
    yield COMPARISON_HEADINGS
    for name in ["fig1"] if quick else SOURCES:
        yield from in_own_process(default_model, name)
    yield in_own_process(dirichlet)
    if not quick:
        yield in_own_process(nuts)
