"""The jobs that run.py times. Each takes a size and whether the run is quick, and returns a `Job`."""

import os
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import in_r, network, table, timed

import jaxbn
from jaxbn.core.inference.marginals import family_marginals
from jaxbn.methods.distribution.needed_counts import needed_counts
from jaxbn.methods.distribution.splitting import splits_needed
from tests.support.oracles import in_pyagrum, pyagrum_marginals, pyagrum_posterior, random_tables

KEY = jax.random.key(0)
TABLE_2 = {"HISTORY": "FALSE", "HYPOVOLEMIA": "FALSE", "LVEDVOLUME": "LOW", "STROKEVOLUME": "LOW"}
PEER_ROWS = 500
"""A peer that takes seconds for each thousand rows is timed on so many."""


class Job(NamedTuple):
    work: Callable
    """The call to time."""
    check: Callable
    """Given the result, says whether it is right."""
    peers: dict
    """Maps each peer to a function that gives its seconds for the same work, or None if it is not installed.

    Every peer runs on one thread.
    """
    uniforms: float = 0
    """The fewest random numbers that the job must draw."""
    traffic: float = 0
    """The fewest bytes that the job must read or write."""
    own_seconds: Callable | None = None
    """Reads the seconds from the result, for work that the host drives. It compiles in each call, and is not traced."""


def from_corpus(quick):
    return not quick and "JAXBN_CORPUS" in os.environ


def alarm(quick):
    """The alarm network, or a simulated network of its size with the same neighbourhood of LVFAILURE."""
    if from_corpus(quick):
        return network("alarm")
    states = dict.fromkeys(["LVFAILURE", "HYPOVOLEMIA", "HISTORY"], ("TRUE", "FALSE"))
    states |= dict.fromkeys(["LVEDVOLUME", "STROKEVOLUME", *(f"v{k}" for k in range(32))], ("LOW", "NORMAL", "HIGH"))
    names = list(states)
    parents = {"HISTORY": names[:1]} | dict.fromkeys(names[3:5], names[:2])
    parents |= {name: names[k - 1 - k % 2 : k] for k, name in enumerate(names) if k >= 5}
    return random_tables(jaxbn.Structure(states, parents))


def letter(quick):
    """Counted TAN on the letter table, or a simulated network of its size."""
    if from_corpus(quick):
        return jaxbn.BNClassifier("tan", objective="likelihood", draws=0).fit(*table("letter")).network_
    states = {f"x{k}": range(12) for k in range(16)} | {"class": range(26)}
    return random_tables(jaxbn.Structure(states, {f"x{k}": ["class", f"x{k - 1}"][: 1 + bool(k)] for k in range(16)}))


def bnlearn(job, net, rows, target="", times=1):
    """bnlearn as a peer. Its time for one `job` of peers.R is multiplied by `times`."""

    def seconds():
        with tempfile.TemporaryDirectory() as folder:
            jaxbn.write_network(net, Path(folder, "a.bif"))
            text = Path(folder, "a.bif").read_text()
            Path(folder, "a.bif").write_text(text[: text.rindex("//")])
            found = in_r("peers.R", job, Path(folder, "a.bif"), rows, target)
        return found["seconds"] * times if found else None

    return {"bnlearn": seconds}


def near(found, expected, tolerance):
    return np.abs(np.asarray(found, float) - np.asarray(expected)).max() < tolerance


def sampling(rows, quick):
    net = alarm(quick)
    expected = np.concatenate([p.ravel() for p in family_marginals(net, net.structure.variables).values()])
    return Job(
        lambda: jaxbn.sample(KEY, net, rows),
        lambda data: near(jaxbn.count(net.structure, data).cells / rows, expected, 3 * rows**-0.5),
        bnlearn("sample", net, rows),
        37 * rows,
        4 * 37 * rows,
    )


def counting(rows, quick):
    net = alarm(quick)
    data = jaxbn.sample(KEY, net, rows)
    pairs = np.asarray(data)[:, [net.structure.index(name) for name in ("LVFAILURE", "HISTORY")]] @ [2, 1]
    return Job(
        lambda: jaxbn.count(net.structure, data),
        lambda counts: (counts.table("HISTORY").ravel() == np.bincount(pairs)).all(),
        bnlearn("count", net, rows),
        traffic=4 * 37 * rows,
    )


def em_steps(rows, quick):
    """Ten passes of EM over rows with half their values missing. pgmpy's EM drops such rows, so it is no peer here."""
    net = alarm(quick)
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
        return timed(lambda: learner.learnParameters(in_pyagrum(start)), 0)

    def pyagrum():
        # It takes the rows one by one, so a sample is timed. The difference of two runs leaves out its set-up.
        some = data[:PEER_ROWS]
        if not find_spec("pyagrum"):
            return None
        return (pyagrum_steps(some, 3)[2] - pyagrum_steps(some, 1)[2]) / 2 * 10 * rows / len(some)

    return Job(
        lambda: jaxbn.em(start, data, steps=9, tolerance=0),
        lambda result: (
            result.steps == 9 and (np.diff(result.losses) <= 0).all() and result.losses[-1] < result.losses[0]
        ),
        {"pyAgrum": pyagrum},
        traffic=10 * 4 * 37 * rows,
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


def scoring(rows, quick):
    net = letter(quick)
    data = jaxbn.sample(KEY, net, rows)
    return Job(
        lambda: jaxbn.predict_proba(net, "class", data),
        lambda proba: near(proba[:1000], by_hand(net, "class", data[:1000]), 1e-5),
        bnlearn("score", net, rows, "class"),
        traffic=4 * (17 + 26) * rows,
    )


def with_gaps(rows, quick):
    net = alarm(quick)
    whole = jaxbn.sample(KEY, net, rows)
    data = np.where(np.random.default_rng(0).random(whole.shape) < 0.2, -1, whole)

    def peer(few):
        return pyagrum_posterior(in_pyagrum(net), net.structure, "LVFAILURE", data[:few])

    def check(proba):
        if find_spec("pyagrum"):
            return near(proba[:200], peer(200), 1e-5)
        return near(proba[:, 0].mean(), net.table("LVFAILURE")[0], 3 * rows**-0.5)

    # pyAgrum takes one row at a time, so its time is scaled up from 3,000 rows.
    peers = {"pyAgrum": lambda: timed(lambda: peer(3000), 1)[2] * rows / 3000 if find_spec("pyagrum") else None}
    return Job(lambda: jaxbn.predict_proba(net, "LVFAILURE", data), check, peers, traffic=4 * 39 * rows)


def all_marginals(rows, quick):
    net = alarm(quick)
    whole = jaxbn.sample(KEY, net, rows)
    data = np.where(np.random.default_rng(0).random(whole.shape) < 0.5, -1, whole)

    def peer(few):
        return pyagrum_marginals(in_pyagrum(net), net.structure, data[:few])

    def check(found):
        if find_spec("pyagrum"):
            return all(near(found[name][:100], expected, 1e-5) for name, expected in peer(100).items())
        return near(found["LVFAILURE"].mean(0), net.table("LVFAILURE"), 3 * rows**-0.5)

    # pyAgrum takes one row at a time, so its time is scaled up from 1,000 rows.
    peers = {"pyAgrum": lambda: timed(lambda: peer(1000), 1)[2] * rows / 1000 if find_spec("pyagrum") else None}
    states = sum(map(len, net.structure.states.values()))
    return Job(lambda: jaxbn.marginals(net, data), check, peers, traffic=4 * (37 + states) * rows)


def intervals(rows, quick):
    net = alarm(quick)
    data = jaxbn.sample(KEY, net, rows)
    drawn = jaxbn.plausible_networks(KEY, net.structure, "LVFAILURE", data[:1000])

    def check(ends):
        each = [by_hand(jaxbn.Network(net.structure, p), "LVFAILURE", data[:5]) for p in np.asarray(drawn.probs)]
        return near(np.array(ends)[:, :5], np.quantile(each, [0.025, 0.975], 0, method="weibull"), 2e-3)

    return Job(lambda: jaxbn.predict_interval(drawn, "LVFAILURE", data), check, {}, traffic=4 * (41 + 8 * 400) * rows)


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

    def job(draws, quick):
        net = alarm(quick)
        peers = {"NumPy": lambda: timed(lambda: multinomial(net, n, draws), 2)[2]}
        return Job(
            lambda: jaxbn.sampling_distribution(net, "LVFAILURE", "FALSE", TABLE_2, n, key=KEY, draws=draws),
            lambda found: near(found.mean(), np.nanmean(multinomial(net, n, 20_000)), 0.05 * found.std()),
            peers | (bnlearn("refit", net, n, times=draws) if n == 1000 else {}),
            uniforms=2 * 15 * draws,
        )

    return job


def refits(draws, quick):
    net = alarm(quick)
    return Job(
        lambda: jaxbn.estimate(jaxbn.simulate_counts(KEY, net, 10**5, draws)),
        lambda fitted: near(fitted.table("HISTORY").mean(0), net.table("HISTORY"), 2e-3),
        bnlearn("refit", net, 10**5, times=draws),
        uniforms=2 * draws * splits_needed(net.structure, needed_counts(net.structure, net.structure.states)),
    )


def alike_features(features, accuracy=0.52):
    """Two-class naive Bayes whose features are alike, and a case whose probability is 0.5."""
    names = [f"x{k}" for k in range(features)]
    row = [accuracy, 1 - accuracy]
    structure = jaxbn.naive_bayes(dict.fromkeys(["c", *names], range(2)), "c")
    net = jaxbn.Network.from_tables(structure, {"c": [0.5, 0.5]} | dict.fromkeys(names, (row, row[::-1])))
    return net, "c", 0, {name: k % 2 for k, name in enumerate(names)}


def convolution(features, quick):
    query = alike_features(features)
    return Job(
        lambda: jaxbn.sampling_distribution(*query, 1000, "convolution"),
        lambda found: near(found.quantile(0.5), 0.5, 0.002),
        {},
        traffic=4 * 4 * 32_768 * features,
    )


def study(sets, quick):
    net = alarm(quick)
    return Job(
        lambda: jaxbn.coverage_study(KEY, net, "LVFAILURE", 100, 1000, "weighted_rows", sets),
        lambda found: found.coverage.mean() > 0.9,
        {},
        uniforms=sets * 400 * 1000,
        own_seconds=lambda found: sets * float(found.seconds[0]),
    )


def warm(work):
    """For work that the host drives: a call that gives its result, and the seconds of a second run."""
    return lambda: timed(work, 1)[::2]


def searching(rows, quick):
    net = alarm(quick)
    data = np.asarray(jaxbn.sample(KEY, net, rows))
    truth = jaxbn.score_structure(net.structure, data)
    return Job(
        warm(lambda: jaxbn.learn_structure(net.structure.states, data)),
        lambda found: jaxbn.score_structure(found[0], data) > truth - rows / 100,
        bnlearn("search", net, rows),
        traffic=data.size,
        own_seconds=lambda found: found[1],
    )


def strengths(replicates, quick):
    net = alarm(quick)
    data = np.asarray(jaxbn.sample(KEY, net, 20_000))
    true_edges = set(net.structure.edges)

    def check(found):
        strong = found[0][found[0].strength > 0.5]
        return len(true_edges.intersection(zip(strong["from"], strong["to"], strict=True))) > 0.8 * len(true_edges)

    return Job(
        warm(lambda: jaxbn.edge_strengths(KEY, net.structure.states, data, replicates=replicates)),
        check,
        bnlearn("strength", net, len(data), times=replicates / 2),
        traffic=replicates * data.size,
        own_seconds=lambda found: found[1],
    )


def tuning(rows, quick):
    net = alarm(quick)
    data = jaxbn.sample(KEY, net, rows)
    start = jaxbn.estimate(jaxbn.count(jaxbn.naive_bayes(net.structure.states, "LVFAILURE"), data))
    work = jax.jit(lambda data: jaxbn.tune_fixed(start, "LVFAILURE", data, steps=20).losses)
    return Job(lambda: work(data), lambda losses: jnp.min(losses) < losses[0], {}, traffic=20 * 2 * 4 * 37 * rows)


JOBS = {
    "Sample alarm rows": (sampling, 10**5),
    "Count alarm rows": (counting, 10**5),
    "EM on alarm": (em_steps, 1000),
    "TAN probabilities on letter": (scoring, 10**5),
    "LVFAILURE with 20% missing": (with_gaps, 50_000),
    "All marginals with 50% missing": (all_marginals, 1000),
    "LVFAILURE's intervals": (intervals, 20_000),
    "Table 2's query, N = 1e3": (replicates(1000), 10**5),
    "Table 2's query, N = 1e6": (replicates(10**6), 10**5),
    "Refits of alarm, N = 1e5": (refits, 1000),
    "Convolution, by features": (convolution, 100),
    "Coverage study, by training sets": (study, 100),
    "Searching for alarm's graph, by rows": (searching, 2000),
    "Edge strengths of alarm, by replicates": (strengths, 10),
    "20 steps of tuning, by rows": (tuning, 20_000),
}
"""Each job with its smaller size. The larger size is ten times that, and a quick run divides both by ten."""
