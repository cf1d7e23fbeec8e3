"""Times each public feature from a cold start, in a fresh process with no cache on disk, and then warm.

Times are processor seconds. Those in Python leave out importing JAX, pandas and scikit-learn, and those of commands
include it. A later command finds its kernels in the cache on disk. No speed was tuned on these inputs.
"""

import tempfile
from collections import defaultdict
from contextlib import chdir
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

import jaxbn
from benchmarks.corpus import network, table
from benchmarks.processes import in_own_process
from benchmarks.registry import published
from benchmarks.timing import python_seconds, rounded, seconds_of
from jaxbn import Batch, count, coverage_study, estimate, interval, mccl, sampling_distribution, tune


class Setting(NamedTuple):
    network: str
    target: str
    rows: int
    scale: int = 1
    """The usual numbers of draws, replicates and cases are multiplied by this."""


SETTINGS = {
    "small": Setting("survey", "E", 500),
    "large": Setting("hepar2", "PBC", 20_000, scale=10),
}
TABLES = {"small": "titanic", "large": "nass_crashes"}

TOO_LONG = {"default_study", "tune_gradient_with_gaps", "nuts", "fit_tuned", "compare"}
"""On the large input, each call of these runs for minutes, so compiling hardly shows."""


class NetworkJobs:
    """Each method is one job. What they share is prepared without JAX, so that it compiles nothing for them."""

    def __init__(self, size: str) -> None:
        setting = SETTINGS[size]
        self.source = network(setting.network)
        self.structure = self.source.structure
        _, self.target, self.n, self.scale = setting
        self.key = jax.random.key(0)
        self.rows = drawn_on_host(self.source, 2 * self.n)
        self.with_gaps = np.where(np.random.default_rng(0).random(self.rows.shape) < 0.2, -1, self.rows)
        codes = zip(self.structure.variables, self.rows[0], strict=True)
        self.case = {name: self.structure.states[name][code] for name, code in codes}
        self.state = self.case.pop(self.target)

    def sample(self) -> Any:
        return jaxbn.sample(self.key, self.source, 10 * self.n)

    def estimate(self) -> Any:
        return estimate(count(self.structure, self.rows))

    def predict(self) -> Any:
        return jaxbn.predict_proba(self.source, self.target, self.rows)

    def predict_with_gaps(self) -> Any:
        return jaxbn.predict_proba(self.source, self.target, self.with_gaps)

    def marginals(self) -> Any:
        return jaxbn.marginals(self.source, self.with_gaps[: self.n])

    def most_probable(self) -> Any:
        return jaxbn.most_probable(self.source, self.with_gaps[: self.n])

    def em(self) -> Any:
        return jaxbn.em(self.source, self.with_gaps[: self.n // self.scale]).network

    def learn_structure(self) -> Any:
        return jaxbn.learn_structure(self.structure.states, self.rows[: self.n])

    def error_rate(self) -> Any:
        return float(jaxbn.error_rate(self.source, self.target, key=self.key))

    def posterior(self) -> Any:
        return jaxbn.bayes.posterior(self.structure, self.rows).interval(self.key, self.target, self.rows[:20])

    def nuts(self) -> Any:
        return jaxbn.bayes.nuts(self.key, self.structure, self.rows)

    def function_interval(self) -> Any:
        return jaxbn.function_interval(self.key, self.structure, self.rows, first_cell).lower

    def sample_size(self) -> Any:
        return jaxbn.required_sample_size(self.key, self.source, self.target, self.state, self.case, width=0.1)

    def learning_curve(self) -> Any:
        return jaxbn.learning_curve(self.key, self.source, self.target, [self.n // 10, self.n])

    def tune(self) -> Any:
        return tune(self.source, self.target, self.rows[: self.n]).network

    def _distribution(self, source: jaxbn.Network, **options: Any) -> Any:
        options |= {"key": self.key, "draws": 20_000 * self.scale}
        return sampling_distribution(source, self.target, self.state, self.case, self.n, **options)

    def distribution(self) -> Any:
        result = self._distribution(self.source)
        return result.mean(), result.interval()

    def prior_gradient(self) -> Any:
        return jax.grad(lambda prior: self._distribution(self.source, prior=prior).std())(0.5)

    def table_gradient(self) -> Any:
        return jax.grad(lambda source: self._distribution(source, method="convolution").std())(self.source)

    def interval(self) -> Any:
        return interval(self.key, self.structure, self.target, self.rows[: self.n], self.rows[-20 * self.scale**2 :])

    def study(self) -> Any:
        options = {"cases": 20, "n": [self.n // 2, self.n], "replicates": 200 * self.scale}
        return coverage_study(self.key, self.source, self.target, methods="delta", **options)

    def default_study(self) -> Any:
        return coverage_study(self.key, self.source, self.target, cases=20, n=self.n)

    def tune_gradient(self, gaps: float = 0.0) -> Any:
        rows = np.where(np.random.default_rng(0).random(self.rows.shape) < gaps, -1, self.rows)
        train, test = np.split(rows, 2)
        start = estimate(count(self.structure, train))

        def held_out_loss(penalty: Any) -> Any:
            tuned = tune(start, self.target, train, penalty=penalty)
            return mccl(tuned.network, Batch.build(self.structure, self.target, test))

        return jax.grad(held_out_loss)(3.0)

    def tune_gradient_with_gaps(self) -> Any:
        return self.tune_gradient(gaps=0.2)


def first_cell(fitted: jaxbn.Network) -> Any:
    return fitted.probs[0]


class TableJobs:
    """Each method is one job. Those that need a model load the default one, which `prepare` saved."""

    def __init__(self, size: str) -> None:
        self.X, self.y = table(TABLES[size])
        self.complete = self.X.dropna()
        self.with_gaps = self.X.mask(np.random.default_rng(0).random(self.X.shape) < 0.2)
        self.model = jaxbn.BNClassifier.load("model.json")

    def fit_and_predict(self) -> Any:
        return jaxbn.BNClassifier().fit(self.X, self.y).predict_proba(self.complete[:1])

    def fit_and_interval(self) -> Any:
        return jaxbn.BNClassifier().fit(self.X, self.y).predict_interval(self.complete[:1])

    def fit_and_save(self) -> Any:
        return jaxbn.BNClassifier().fit(self.X, self.y).save("other.json")

    def fit_counted(self) -> Any:
        return jaxbn.BNClassifier(objective="likelihood").fit(self.X, self.y).predict_interval(self.complete[:1])

    def fit_tuned(self) -> Any:
        return jaxbn.BNClassifier(objective=jaxbn.Blend(0.1)).fit(self.X, self.y).predict_interval(self.complete[:1])

    def intervals(self) -> Any:
        return self.model.predict_interval(self.complete)

    def intervals_with_gaps(self) -> Any:
        return self.model.predict_interval(self.with_gaps)

    def explain(self) -> Any:
        return self.model.explain(self.X[:1000])

    def effects(self) -> Any:
        return self.model.effects()

    def contrast(self) -> Any:
        return self.model.contrast(self.complete[:500], self.complete[500:1000], state=self.model.classes_[0])

    def drift(self) -> Any:
        return self.model.drift(self.X)

    def to_sql(self) -> Any:
        return self.model.to_sql("cases")


def commands(size: str) -> dict[str, str]:
    """The arguments of each command, which runs in the folder that `prepare` filled."""
    jobs = NetworkJobs(size)
    cases = pd.read_csv("rows.csv").dropna()
    column = cases.select_dtypes(exclude="number").columns[0]
    first, second = cases[column].unique()[:2]
    rows = f"rows.csv -t {cases.columns[-1]}"
    source = f"network.bif -t {jobs.target}"
    case = ",".join(f"{name}={state}" for name, state in jobs.case.items())
    return {
        "fit": f"fit {rows} -o other.json",
        "predict": "predict model.json rows.csv -o out.csv",
        "evaluate": f"evaluate {rows}",
        "report": "report rows.csv --model model.json -o out.html",
        "effects": "effects model.json",
        "contrast": f"contrast model.json rows.csv --case {column}={first} --reference {column}={second} --average",
        "export": "export model.json --table cases -o out.sql",
        "drift": "drift model.json rows.csv",
        "sample": f"sample network.bif -n {jobs.n} -o sampled.csv",
        "learn": "learn drawn.csv -o learned.bif",
        "query": f"query network.bif --case {jobs.target}={jobs.state}",
        "distribution": f"distribution {source} --case {case} -n {jobs.n}",
        "plan": f"plan {source} --case {case} --width 0.1",
        "error-rate": f"error-rate {source}",
        "compare": f"compare {source} -n {jobs.n // jobs.scale}",
        "convert": "convert network.bif out.net",
    }


def prepare(size: str) -> None:
    """Writes the jobs' files into the current folder."""
    jobs = NetworkJobs(size)
    jaxbn.write_network(jobs.source, "network.bif")
    jaxbn.decode(jobs.structure, jobs.rows[: jobs.n]).to_csv("drawn.csv", index=False)
    X, y = table(TABLES[size])
    X.join(y).to_csv("rows.csv", index=False)
    jaxbn.BNClassifier().fit(X, y).save("model.json")


def drawn_on_host(source: jaxbn.Network, n: int) -> np.ndarray:
    structure = source.structure
    tables = np.split(np.asarray(source.probs), structure.offsets[1 : len(structure.variables)])
    rng = np.random.default_rng(0)
    columns: dict[str, np.ndarray] = {}
    for name in sorted(structure.variables, key=lambda name: len(structure.ancestors([name]))):
        table = tables[structure.index(name)].reshape(structure.shape(name))
        chances = table[tuple(columns[parent] for parent in structure.parents[name])]
        columns[name] = (rng.random((n, 1)) > chances.cumsum(-1)[..., :-1]).sum(-1)
    return np.column_stack([columns[name] for name in structure.variables]).astype(np.int32)


def two_calls(jobs: type, job: str, size: str) -> list[float]:
    work = getattr(jobs(size), job)
    return [seconds_of(work) for _ in range(2)]


def two_commands(*arguments: str) -> list[float]:
    """The times of a Python process with an empty cache on disk, and of a second with the same cache."""
    with tempfile.TemporaryDirectory() as cache:
        return [python_seconds(arguments, cache) for _ in range(2)]


def python_timers(jobs: type, size: str) -> dict[str, Any]:
    return {job: partial(in_own_process, two_calls, jobs, job, size) for job in vars(jobs) if not job.startswith("_")}


def command_timers(size: str) -> dict[str, Any]:
    importing = {"imports": partial(two_commands, "-c", "import jax, pandas, sklearn")}
    return importing | {
        job: partial(two_commands, "-m", "jaxbn", *line.split()) for job, line in commands(size).items()
    }


def first_and_later(timers: Any, quick: bool, needs_files: bool = True) -> Any:
    """`timers` maps a size to a function for each job, which gives the seconds of its first call and a later one."""
    sizes = ["small"] if quick else list(SETTINGS)
    cells = defaultdict(list)
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            if needs_files:
                prepare(size)
            for job, timer in list(timers(size).items())[: 2 if quick else None]:
                is_left_out = size == "large" and job in TOO_LONG
                cells[job] += ["", ""] if is_left_out else map(rounded, timer())
    yield "Job", *(heading for size in sizes for heading in (f"{size.capitalize()}, first", "Later"))
    yield from ((job, *times) for job, times in cells.items())


@published("first-network-calls", 10)
def first_network_calls(quick):
    return first_and_later(partial(python_timers, NetworkJobs), quick, needs_files=False)


@published("first-table-calls", 8)
def first_table_calls(quick):
    return first_and_later(partial(python_timers, TableJobs), quick)


@published("first-commands", 13)
def first_commands(quick):
    return first_and_later(command_timers, quick)
