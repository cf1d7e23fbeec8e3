"""Times whole tasks as a user meets them: start-up, single rows, gaps, files, reasons, reports and the largest sizes.

To run only some of them, name their functions on the command line. The tables are development tables.
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from common import compile_afresh, corpus, header, network, row, table, timed
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.naive_bayes import CategoricalNB

import jaxbn

PRINT_PEAK = '\nprint(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))'
RUN_COMMAND = "import sys; from jaxbn.cli.app import app; app(sys.argv[1:], standalone_mode=False)"


def print_memory(task, code, *arguments):
    """Runs Python code in a process of its own, and prints its peak memory and its time. This works only on Linux."""
    command = [sys.executable, "-c", code + PRINT_PEAK, *map(str, arguments)]
    start = time.perf_counter()
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parent).stdout
    peak_kilobytes = int(output.split()[-1])
    row(task, f"{peak_kilobytes / 2**20:.2f}", f"{time.perf_counter() - start:.0f}")


def print_comparison(task, seconds, other_task, other_seconds):
    row(task, f"{seconds:.2f}", other_task, f"{other_seconds:.2f}", f"{seconds / other_seconds:.2g}")


def best_seconds(work, repeats):
    return timed(work, repeats)[2]


def python_seconds(arguments, cache):
    """The processor time of a Python process that keeps its compiled kernels in the folder `cache`."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    run = partial(subprocess.run, [sys.executable, *arguments], env=environment, capture_output=True, check=True)
    return cpu_seconds(run)


def cpu_seconds(work):
    """The CPU time that `work` takes, with that of the processes that it runs."""
    start = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - start


def typed(X):
    """The table with its numbers as numbers, and its other columns as categories, which is what boosting needs."""
    return X.apply(
        lambda cells: pd.to_numeric(cells) if cells.dropna().str.isdigit().all() else cells.astype("category")
    )


def with_gap(case, name):
    return case.assign(**{name: case[name].where([False])})


def start_up(folder, rounds=5):
    """Each first command has an empty cache. The commands take turns, and the median time of each is printed."""
    X, y = table("german_credit")
    X.join(y).to_csv(folder / "rows.csv", index=False)
    with_gap(X[:1], "checking_status").to_csv(folder / "case.csv", index=False)
    commands = {
        "Importing jax, pandas and sklearn": ["-c", "import jax, pandas, sklearn"],
        "First `jaxbn fit` of german_credit": [
            "-m",
            "jaxbn",
            "fit",
            folder / "rows.csv",
            "-t",
            y.name,
            "-o",
            folder / "model.json",
        ],
        "First `jaxbn predict` of a row with a gap": [
            "-m",
            "jaxbn",
            "predict",
            folder / "model.json",
            folder / "case.csv",
        ],
    }
    seconds = [
        [python_seconds(command, tempfile.mkdtemp(dir=folder)) for command in commands.values()] for _ in range(rounds)
    ]
    importing, *tasks = zip(commands, np.median(seconds, 0), strict=True)
    for task in tasks:
        print_comparison(*task, *importing)


def one_row(folder, rounds=200):
    X, y = table("german_credit")
    X = typed(X)
    methods = [jaxbn.BNClassifier().fit(X, y).predict_table, HistGradientBoostingClassifier().fit(X, y).predict_proba]
    for kind, case in [("complete row", X[:1]), ("row with a gap", with_gap(X[:1], "checking_status"))]:
        seconds = [[best_seconds(partial(method, case), 0) for method in methods] for _ in range(rounds)]
        ours, boosting = 1000 * np.median(seconds, 0)
        print_comparison(f"One {kind} and its interval, 1,000 times", ours, "Boosting, without an interval", boosting)


def gaps(folder, rows=20_000):
    for name in ("german_credit", "adult"):
        X, y = table(name)
        model = jaxbn.BNClassifier().fit(X, y)
        complete = typed(X).dropna().sample(rows, replace=True, random_state=0)
        without_gaps = best_seconds(partial(model.predict_interval, complete), 2)
        for share in (0.05, 0.2):
            cases = complete.mask(np.random.default_rng(0).random(complete.shape) < share)
            seconds = best_seconds(partial(model.predict_interval, cases), 1)
            task = f"Intervals for {rows:,} rows of {name}, with {share:.0%} of the cells blank"
            print_comparison(task, seconds, "Complete rows", without_gaps)


def seconds_to_read_chain(path, nodes):
    """Writes a network whose nodes form a chain, and times reading it."""
    states = {f"v{k}": range(8) for k in range(nodes)}
    parents = {f"v{k}": [f"v{k - 1}"] for k in range(1, nodes)}
    structure = jaxbn.Structure(states, parents)
    jaxbn.write_network(jaxbn.estimate(jaxbn.Counts(structure, np.arange(structure.cells))), path)
    return best_seconds(lambda: jaxbn.read_network(path), 3)


def reading(folder):
    if not find_spec("pgmpy"):
        return
    from pgmpy.readwrite import BIFReader

    def read_with_pgmpy():
        BIFReader(str(folder / "a.bif")).get_model()

    for name in ("diabetes", "mildew"):
        path = corpus() / f"networks/bnlearn/{name}.bif.gz"
        (folder / "a.bif").write_bytes(gzip.decompress(path.read_bytes()))
        pgmpy_seconds = best_seconds(read_with_pgmpy, 0)
        seconds = best_seconds(partial(jaxbn.read_network, path), 2)
        print_comparison(f"Reading {name}.bif.gz", seconds, "pgmpy", pgmpy_seconds)
    for kind in ("bif", "xmlbif", "net", "xdsl"):
        large, small = (seconds_to_read_chain(folder / f"a.{kind}", nodes) for nodes in (3000, 300))
        print_comparison(f"Reading 3,000 nodes of .{kind}", large, "300 nodes", small)


def reasons(folder):
    for name in ("german_credit", "adult"):
        X, y = table(name)
        model = jaxbn.BNClassifier().fit(X, y)
        cases = X.iloc[np.arange(100_000) % len(X)]
        explaining = best_seconds(partial(model.explain, cases), 1)
        intervals = best_seconds(partial(model.predict_interval, cases), 1)
        print_comparison(f"Explaining 100,000 rows of {name}", explaining, "Their intervals", intervals)


def report(folder):
    def first_run_seconds(*command):
        arguments = ["-m", "jaxbn", *command, corpus() / "tables/adult.csv.gz", "-t", "income"]
        return python_seconds(arguments, tempfile.mkdtemp(dir=folder))

    seconds = first_run_seconds("report", "-o", folder / "a.html")
    megabytes = (folder / "a.html").stat().st_size / 1e6
    task = f"`jaxbn report` on adult ({megabytes:.1f} MB), with compiling"
    print_comparison(task, seconds, "`jaxbn evaluate`", first_run_seconds("evaluate"))


def report_with_model(folder, rows=10_000, rounds=3):
    """Compares a report on rows of adult, for a model of as many other rows, with two fits of them, in CPU seconds."""
    X, y = table("adult")
    shuffled = X.join(y).sample(2 * rows, random_state=0)
    training, later, model, page = (folder / name for name in ("training.csv", "later.csv", "model.json", "a.html"))
    shuffled[:rows].to_csv(training, index=False)
    shuffled[rows:].to_csv(later, index=False)
    frame = jaxbn.read_table(training)
    jaxbn.BNClassifier().fit(frame.drop(columns=y.name), frame[y.name]).save(model)

    def command_seconds(*command):
        """The times of a first run, which compiles, and of a second, which finds its kernels cached."""
        run = partial(python_seconds, ["-m", "jaxbn", *command], tempfile.mkdtemp(dir=folder))
        return [cpu_seconds(run), cpu_seconds(run)]

    def fit():
        frame = jaxbn.read_table(later)
        jaxbn.BNClassifier().fit(frame.drop(columns=y.name), frame[y.name]).save(folder / "other.json")

    def write_report():
        loaded = jaxbn.BNClassifier.load(model)
        jaxbn.write_report(jaxbn.validate(loaded, loaded.read_table(later)), page)

    reporting = command_seconds("report", later, "--model", model, "-o", page)
    fitting = command_seconds("fit", later, "-t", y.name, "-o", folder / "other.json")
    # The first round compiles, and is left out.
    in_one_process = np.median([[cpu_seconds(write_report), cpu_seconds(fit)] for _ in range(1 + rounds)][1:], 0)
    reporting.append(in_one_process[0])
    fitting.append(in_one_process[1])
    ways = ["a first command", "a later command", "again in one process"]
    for way, report_seconds, fit_seconds in zip(ways, reporting, fitting, strict=True):
        task = f"Report with `--model` on {rows:,} rows of adult, {way}"
        print_comparison(task, report_seconds, "Two fits", 2 * fit_seconds)


def bootstrap(folder, rows=100_000, refits=1000):
    """Compares jaxbn's intervals with a bootstrap of scikit-learn's naive Bayes, on the same bins."""
    X, y = table("german_credit")
    copies = rows // len(X)
    model = jaxbn.BNClassifier("naive", objective="likelihood").fit(X, y)
    cases = pd.concat([X] * copies)
    ends, _, seconds = timed(lambda: model.fit(X, y).predict_interval(cases), 2)

    data = model.encode(X, y)
    encoded_cases = np.tile(data[:, :-1], (copies, 1))
    rng = np.random.default_rng(0)
    start = time.perf_counter()
    draws = np.empty((refits, rows), np.float32)
    for draw in draws:
        resample = data[rng.integers(len(data), size=len(data))]
        peer = CategoricalNB(alpha=0.5, min_categories=data[:, :-1].max(0) + 1).fit(resample[:, :-1], resample[:, -1])
        draw[:] = peer.predict_proba(encoded_cases)[:, 0]
    peer_ends = np.quantile(draws, [0.025, 0.975], 0)
    peer_seconds = time.perf_counter() - start
    assert np.abs(np.array(ends)[..., 0] - peer_ends).mean() < 0.03
    task = "Fitting counted naive Bayes, with intervals for 100,000 rows"
    print_comparison(task, seconds, "1,000 CategoricalNB refits", peer_seconds)


def compiling(folder):
    def seconds(name):
        net = network(name)
        target = max(net.structure.variables, key=lambda variable: len(net.structure.children[variable]))
        data = jaxbn.sample(jax.random.key(0), net, 1000)
        jax.clear_caches()
        _, compile_seconds, _ = timed(lambda: jaxbn.predict_proba(net, target, data), 1)
        return compile_seconds

    print_comparison("Compiling the scores of link (724 nodes)", seconds("link"), "alarm (37 nodes)", seconds("alarm"))


def parquet(folder, rows=5 * 10**7):
    from jaxbn.tables.io.writing import table_writer

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=10**6)
    numbers = {f"x{k}": np.round(rng.normal(y / 2), 2) for k in range(4)}
    categories = {f"c{k}": np.array(list("abcd"))[rng.integers(3, size=len(y)) + y] for k in range(4)}
    batch = pd.DataFrame(numbers | {"y": y} | categories)
    data = folder / "rows.parquet"
    with table_writer(data) as write:
        for _ in range(rows // len(batch)):
            write(batch)

    model = folder / "model.json"
    fit = ["fit", data, "-t", "y", "--objective", "likelihood", "--frequency-weights", "-o", model]
    print_memory("Counting 5e7 simulated rows of 8 features, from Parquet", RUN_COMMAND, *fit)
    assert jaxbn.BNClassifier.load(model).n_rows_ == rows
    predict = ["predict", model, data, "-o", folder / "out.parquet"]
    print_memory("Scoring those rows with intervals, to Parquet", RUN_COMMAND, *predict)


def simulations(folder):
    for power in (6, 7):
        arguments = f"alarm(False), 'LVFAILURE', 'FALSE', TABLE_2, 1000, key=KEY, draws=10**{power}, reduce=True"
        code = f"from jobs import *; jaxbn.sampling_distribution({arguments})"
        print_memory(f"1e{power} replicates of one query, reduced", code)
    code = "from jobs import *; float(jaxbn.error_rate(alike_features(28)[0], 'c', method='exact'))"
    print_memory("Exact error rate over 2^28 combinations of states", code)


def contrasts(folder):
    """A thousand pairs of rows, beside `predict_table` on the same 2,000 rows."""
    for name in ("wells", "telco_churn", "adult", "hpc_jobs"):
        X, y = table(name)
        rows = X.dropna()[:2000]
        for kind, objective in [("default", "auto"), ("counted", "likelihood")]:
            model = jaxbn.BNClassifier(objective=objective).fit(X, y)
            seconds = best_seconds(partial(model.predict_table, rows), 9)
            for scale in ("difference", "odds_ratio"):
                compare = partial(model.contrast, rows[:1000], rows[1000:], scale, model.classes_[1])
                task = f"1,000 contrasts on {name}, {kind}, {scale}, 100 times"
                print_comparison(task, 100 * best_seconds(compare, 9), "`predict_table`", 100 * seconds)


def run_chosen(*tasks):
    for task in tasks:
        if not sys.argv[1:] or task.__name__ in sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                task(Path(folder))


if __name__ == "__main__":
    compile_afresh()
    header("Task", "Seconds", "Compared with", "Seconds for the comparison", "Ratio of the times")
    run_chosen(start_up, one_row, gaps, contrasts, reading, reasons, report, report_with_model, bootstrap, compiling)
    header("Task, in a process of its own", "Peak memory, GB", "Seconds")
    run_chosen(parquet, simulations)
