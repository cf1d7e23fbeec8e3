"""The kernels' jobs. Each takes a size and whether to use simulated networks, and returns a `Job`."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxbn
from benchmarks.corpus import network, table
from benchmarks.timing import seconds_of, warm_seconds
from jaxbn.core.inference.marginals import family_marginals
from tests.support.oracles import in_pyagrum, pyagrum_marginals, pyagrum_posterior, random_tables

KEY = jax.random.key(0)
TABLE_2 = {"HISTORY": "FALSE", "HYPOVOLEMIA": "FALSE", "LVEDVOLUME": "LOW", "STROKEVOLUME": "LOW"}
PEER_ROWS = 500
"""pyAgrum takes one row at a time, so its time is scaled up from so many."""


class Job(NamedTuple):
    work: Callable
    """The call to time."""
    check: Callable
    """Given the result, says whether it is right."""
    peers: Sequence = ()
    """Each peer in Python, with a function that gives its seconds for the same work on one thread."""
    own_seconds: Callable | None = None
    """Reads the seconds from the result, for work that the host drives."""


def alarm(simulated):
    """The alarm network, or a simulated network of its size with the same neighbourhood of LVFAILURE."""
    if not simulated:
        return network("alarm")
    states = dict.fromkeys(["LVFAILURE", "HYPOVOLEMIA", "HISTORY"], ("TRUE", "FALSE"))
    states |= dict.fromkeys(["LVEDVOLUME", "STROKEVOLUME", *(f"v{k}" for k in range(32))], ("LOW", "NORMAL", "HIGH"))
    names = list(states)
    parents = {"HISTORY": names[:1]} | dict.fromkeys(names[3:5], names[:2])
    parents |= {name: names[k - 1 - k % 2 : k] for k, name in enumerate(names) if k >= 5}
    return random_tables(jaxbn.Structure(states, parents))


def letter(simulated):
    """Counted TAN on the letter table, or a simulated network of its size."""
    if not simulated:
        return jaxbn.BNClassifier("tan", objective="likelihood", draws=0).fit(*table("letter")).network_
    states = {f"x{k}": range(12) for k in range(16)} | {"class": range(26)}
    return random_tables(jaxbn.Structure(states, {f"x{k}": ["class", f"x{k - 1}"][: 1 + bool(k)] for k in range(16)}))


def near(found, expected, tolerance):
    return np.abs(np.asarray(found, float) - np.asarray(expected)).max() < tolerance


def sampling(rows, simulated):
    net = alarm(simulated)
    expected = np.concatenate([p.ravel() for p in family_marginals(net, net.structure.variables).values()])
    return Job(
        lambda: jaxbn.sample(KEY, net, rows),
        lambda data: near(jaxbn.count(net.structure, data).cells / rows, expected, 3 * rows**-0.5),
    )


def counting(rows, simulated):
    net = alarm(simulated)
    data = jaxbn.sample(KEY, net, rows)
    pairs = np.asarray(data)[:, [net.structure.index(name) for name in ("LVFAILURE", "HISTORY")]] @ [2, 1]
    return Job(
        lambda: jaxbn.count(net.structure, data),
        lambda counts: (counts.table("HISTORY").ravel() == np.bincount(pairs)).all(),
    )


def em_steps(rows, simulated):
    """Ten passes of EM over rows with half their values missing. pgmpy's EM drops such rows, so it is no peer here."""
    net = alarm(simulated)
    structure = net.structure
    data = np.where(np.random.default_rng(0).random((rows, 37)) < 0.5, -1, jaxbn.sample(KEY, net, rows))
    start = jaxbn.Network(structure, jnp.asarray(random_tables(structure).probs))

    def pyagrum_steps(data, steps):
        import pyagrum as gum

        frame = pd.DataFrame(np.where(data < 0, "?", data.astype(str)), columns=structure.variables)
        learner = gum.BNLearner(frame, in_pyagrum(start), ["?"])
        learner.setNumberOfThreads(1)
        learner.useSmoothingPrior(0.5)
        learner.useEMWithDiffCriterion(1e-12, noise=0)
        learner.EMsetMaxIter(steps)
        return seconds_of(lambda: learner.learnParameters(in_pyagrum(start)))

    def pyagrum():
        # It takes the rows one by one, so a sample is timed. The difference of two runs leaves out its set-up.
        some = data[:PEER_ROWS]
        return (pyagrum_steps(some, 3) - pyagrum_steps(some, 1)) / 2 * 10 * rows / len(some)

    return Job(
        lambda: jaxbn.em(start, data, steps=9, tolerance=0),
        lambda result: (
            result.steps == 9 and (np.diff(result.losses) <= 0).all() and result.losses[-1] < result.losses[0]
        ),
        [("pyAgrum", pyagrum)],
    )


def by_hand(net, target, rows):
    """The class probabilities of complete rows, in plain NumPy."""
    structure = net.structure
    logs = 0
    columns = dict(zip(structure.variables, np.asarray(rows).T[..., None], strict=True))
    columns[target] = np.arange(len(structure.states[target]))
    for name in structure.variables:
        logs = logs + np.log(np.asarray(net.table(name), float)[tuple(columns[v] for v in structure.family(name))])
    return jax.nn.softmax(logs - logs.max(1, keepdims=True))


def scoring(rows, simulated):
    net = letter(simulated)
    data = jaxbn.sample(KEY, net, rows)
    return Job(
        lambda: jaxbn.predict_proba(net, "class", data),
        lambda proba: near(proba[:1000], by_hand(net, "class", data[:1000]), 1e-5),
    )


def with_gaps(rows, simulated):
    net = alarm(simulated)
    whole = jaxbn.sample(KEY, net, rows)
    data = np.where(np.random.default_rng(0).random(whole.shape) < 0.2, -1, whole)

    def peer(few):
        return pyagrum_posterior(in_pyagrum(net), net.structure, "LVFAILURE", data[:few])

    def check(proba):
        if find_spec("pyagrum"):
            return near(proba[:200], peer(200), 1e-5)
        return near(proba[:, 0].mean(), net.table("LVFAILURE")[0], 3 * rows**-0.5)

    peers = [("pyAgrum", lambda: warm_seconds(lambda: peer(PEER_ROWS), 1) * rows / PEER_ROWS)]
    return Job(lambda: jaxbn.predict_proba(net, "LVFAILURE", data), check, peers)


def all_marginals(rows, simulated):
    net = alarm(simulated)
    whole = jaxbn.sample(KEY, net, rows)
    data = np.where(np.random.default_rng(0).random(whole.shape) < 0.5, -1, whole)

    def peer(few):
        return pyagrum_marginals(in_pyagrum(net), net.structure, data[:few])

    def check(found):
        if find_spec("pyagrum"):
            return all(near(found[name][:100], expected, 1e-5) for name, expected in peer(100).items())
        return near(found["LVFAILURE"].mean(0), net.table("LVFAILURE"), 3 * rows**-0.5)

    peers = [("pyAgrum", lambda: warm_seconds(lambda: peer(PEER_ROWS), 1) * rows / PEER_ROWS)]
    return Job(lambda: jaxbn.marginals(net, data), check, peers)


def intervals(rows, simulated):
    net = alarm(simulated)
    data = jaxbn.sample(KEY, net, rows)
    drawn = jaxbn.plausible_networks(KEY, net.structure, "LVFAILURE", data[:1000])

    def check(ends):
        each = [by_hand(jaxbn.Network(net.structure, p), "LVFAILURE", data[:5]) for p in np.asarray(drawn.probs)]
        return near(np.array(ends)[:, :5], np.quantile(each, [0.025, 0.975], 0, method="weibull"), 2e-3)

    return Job(lambda: jaxbn.predict_interval(drawn, "LVFAILURE", data), check)


def multinomial(net, n, draws):
    """The sampling distribution of Table 2's query, in plain NumPy.

    Each of the five variables either has the case's state or does not, so a training set is a multinomial of 32 cells.
    """
    structure = net.structure
    names = ["LVFAILURE", *TABLE_2]
    operands = [
        part for v in names for part in (np.asarray(net.table(v), float), [names.index(m) for m in structure.family(v)])
    ]
    joint = np.einsum(*operands, range(5))
    for axis, (name, state) in enumerate(({"LVFAILURE": "FALSE"} | TABLE_2).items()):
        own = joint.take(structure.states[name].index(state), axis)
        joint = np.stack([own, joint.sum(axis) - own], axis)
    rng = np.random.default_rng(0)
    chances = joint.ravel() / joint.sum()
    found = []
    for _ in range(-(-draws // 10_000)):
        # The axes follow `names`, with the training sets last. Index 0 is the state that the case has.
        k = rng.multinomial(n, chances, 10_000).T.reshape(2, 2, 2, 2, 2, -1)
        beside = k[:, :, 0].sum(1)
        with np.errstate(invalid="ignore"):
            score = k[:, 0].sum((1, 2, 3)) * beside[:, 0].sum(1) * beside[:, :, 0].sum(1) / beside.sum((1, 2)) ** 2
            found.append(score[0] / score.sum(0))
    return np.concatenate(found)


def replicates(n):
    """The job of simulating Table 2's query with training sets of `n` rows."""

    def job(draws, simulated):
        net = alarm(simulated)
        return Job(
            lambda: jaxbn.sampling_distribution(net, "LVFAILURE", "FALSE", TABLE_2, n, key=KEY, draws=draws),
            lambda found: near(found.mean(), np.nanmean(multinomial(net, n, 20_000)), 0.05 * found.std()),
            [("NumPy", lambda: warm_seconds(lambda: multinomial(net, n, draws), 1))],
        )

    return job


def refits(draws, simulated):
    net = alarm(simulated)
    return Job(
        lambda: jaxbn.estimate(jaxbn.simulate_counts(KEY, net, 10**5, draws)),
        lambda fitted: near(fitted.table("HISTORY").mean(0), net.table("HISTORY"), 2e-3),
    )


def alike_features(features, accuracy=0.52):
    """Two-class naive Bayes whose features are alike, and a case whose probability is 0.5."""
    names = [f"x{k}" for k in range(features)]
    row = [accuracy, 1 - accuracy]
    structure = jaxbn.naive_bayes(dict.fromkeys(["c", *names], range(2)), "c")
    net = jaxbn.Network.from_tables(structure, {"c": [0.5, 0.5]} | dict.fromkeys(names, (row, row[::-1])))
    return net, "c", 0, {name: k % 2 for k, name in enumerate(names)}


def convolution(features, simulated):
    query = alike_features(features)
    return Job(
        lambda: jaxbn.sampling_distribution(*query, 1000, "convolution"),
        lambda found: near(found.quantile(0.5), 0.5, 0.002),
    )


def study(sets, simulated):
    net = alarm(simulated)
    return Job(
        lambda: jaxbn.coverage_study(KEY, net, "LVFAILURE", 100, 1000, "weighted_rows", sets),
        lambda found: found.coverage.mean() > 0.9,
        own_seconds=lambda found: sets * float(found.seconds[0]),
    )


def tuning(rows, simulated):
    net = alarm(simulated)
    data = jaxbn.sample(KEY, net, rows)
    start = jaxbn.estimate(jaxbn.count(jaxbn.naive_bayes(net.structure.states, "LVFAILURE"), data))
    work = jax.jit(lambda data: jaxbn.tune_fixed(start, "LVFAILURE", data, steps=20).losses)
    return Job(lambda: work(data), lambda losses: jnp.min(losses) < losses[0])


class Kernel(NamedTuple):
    job: Callable[[int, bool], Job]
    size: int
    unit: str = "rows"


KERNELS = {
    "Sampling": Kernel(sampling, 10**6),
    "Counting": Kernel(counting, 10**6),
    "TAN probabilities": Kernel(scoring, 10**6),
    "Probabilities, 20% missing": Kernel(with_gaps, 500_000),
    "Marginals, 50% missing": Kernel(all_marginals, 10_000),
    "Ten EM passes": Kernel(em_steps, 10_000),
    "Intervals": Kernel(intervals, 200_000),
    "Twenty tuning steps": Kernel(tuning, 200_000),
    "One query, N=10³": Kernel(replicates(1000), 10**6, "sets"),
    "One query, N=10⁶": Kernel(replicates(10**6), 10**6, "sets"),
    "Refitting, N=10⁵": Kernel(refits, 10_000, "sets"),
    "Coverage study": Kernel(study, 1000, "sets"),
    "Convolution": Kernel(convolution, 1000, "features"),
}
