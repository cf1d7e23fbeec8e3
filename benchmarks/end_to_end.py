"""Whole tasks, as a user meets them: start-up, files, reasons, the report and the largest sizes. Name parts to run."""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from common import corpus, header, network, row, table, timed
from sklearn.naive_bayes import CategoricalNB

import jaxbn

PEAK = '\nprint(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))'
COMMAND = "import sys; from jaxbn.cli.app import app; app(sys.argv[1:], standalone_mode=False)"


def alone(what, code, *arguments):
    """In a process of its own. Linux only."""
    start, command = time.perf_counter(), [sys.executable, "-c", code + PEAK, *map(str, arguments)]
    peak = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=Path(__file__).parent).stdout.split()[-1]
    row(what, f"{int(peak) / 2**20:.2f}", f"{time.perf_counter() - start:.0f}")


def compared(what, ours, against, theirs):
    row(what, f"{ours:.2f}", against, f"{theirs:.2f}", f"{ours / theirs:.2g}")


def start_up(folder):
    X, y = table("german_credit")
    jaxbn.BNClassifier().fit(X, y).save(folder / "model.json")
    X[:20].to_csv(folder / "few.csv", index=False)

    def seconds(*command):
        settings = os.environ | {"XDG_CACHE_HOME": str(folder)}
        return timed(
            lambda: (
                subprocess.run([sys.executable, *command], env=settings, capture_output=True, check=True).returncode
            ),
            3,
        )[2]

    ours = seconds("-m", "jaxbn", "predict", folder / "model.json", folder / "few.csv")
    compared(
        "A second `jaxbn predict` of 20 rows",
        ours,
        "Importing jax, pandas and sklearn",
        seconds("-c", "import jax, pandas, sklearn"),
    )


def reading(folder):
    if not find_spec("pgmpy"):
        return
    from pgmpy.readwrite import BIFReader

    for name in ("diabetes", "mildew"):
        path = corpus() / f"networks/bnlearn/{name}.bif.gz"
        (folder / "a.bif").write_bytes(gzip.decompress(path.read_bytes()))
        theirs = timed(lambda: BIFReader(str(folder / "a.bif")).get_model() and None, 0)[2]
        compared(f"Reading {name}.bif.gz", timed(lambda path=path: jaxbn.read_network(path), 2)[2], "pgmpy", theirs)
    for kind in ("bif", "xmlbif", "net", "xdsl"):
        seconds = []
        for nodes in (3000, 300):
            structure = jaxbn.Structure(
                {f"v{k}": range(8) for k in range(nodes)}, {f"v{k}": [f"v{k - 1}"] for k in range(1, nodes)}
            )
            jaxbn.write_network(
                jaxbn.estimate(jaxbn.Counts(structure, np.arange(structure.cells))), folder / f"a.{kind}"
            )
            seconds.append(timed(lambda kind=kind: jaxbn.read_network(folder / f"a.{kind}"), 3)[2])
        compared(f"Reading 3,000 nodes of .{kind}", seconds[0], "300 nodes", seconds[1])


def reasons(folder):
    for name in ("german_credit", "adult"):
        X, y = table(name)
        model, many = jaxbn.BNClassifier().fit(X, y), X.iloc[np.arange(100_000) % len(X)]
        ours, theirs = (
            timed(lambda f=f, many=many: len(f(many)), 1)[2] for f in (model.explain, model.predict_interval)
        )
        compared(f"Explaining 1e5 rows of {name}", ours, "Their intervals", theirs)


def report(folder):
    def seconds(*command):
        settings, data = os.environ | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}, corpus() / "tables/adult.csv.gz"
        command = [sys.executable, "-m", "jaxbn", *command, data, "-t", "income"]
        return timed(lambda: subprocess.run(command, env=settings, capture_output=True, check=True).returncode, 0)[2]

    ours, size = seconds("report", "-o", folder / "a.html"), (folder / "a.html").stat().st_size / 1e6
    compared(f"`jaxbn report` on adult ({size:.1f} MB)", ours, "`jaxbn evaluate`", seconds("evaluate"))


def bootstrap(folder, rows=100_000, refits=1000):
    X, y = table("german_credit")
    model, many = jaxbn.BNClassifier("naive", objective="likelihood").fit(X, y), pd.concat([X] * (rows // len(X)))
    ours, _, seconds = timed(lambda: model.fit(X, y).predict_interval(many), 2)
    data = model.encode(X, y)
    cases, rng = np.tile(data[:, :-1], (rows // len(X), 1)), np.random.default_rng(0)
    start, draws = time.perf_counter(), np.empty((refits, rows), np.float32)
    for draw in draws:
        chosen = data[rng.integers(len(data), size=len(data))]
        peer = CategoricalNB(alpha=0.5, min_categories=data[:, :-1].max(0) + 1).fit(chosen[:, :-1], chosen[:, -1])
        draw[:] = peer.predict_proba(cases)[:, 0]
    theirs = np.quantile(draws, [0.025, 0.975], 0)
    assert np.abs(np.array(ours)[..., 0] - theirs).mean() < 0.03
    compared(
        "Counted naive Bayes, with 1e5 intervals", seconds, "1,000 CategoricalNB refits", time.perf_counter() - start
    )


def compiling(folder):
    def seconds(name):
        net = network(name)
        target, data = (
            max(net.structure.variables, key=lambda v: len(net.structure.children[v])),
            jaxbn.sample(jax.random.key(0), net, 1000),
        )
        jax.clear_caches()
        return timed(lambda: jaxbn.predict_proba(net, target, data), 1)[1]

    compared("Compiling the scores of link (724 nodes)", seconds("link"), "alarm (37)", seconds("alarm"))


def parquet(folder, rows=5 * 10**7):
    from jaxbn.io.writing import table_writer

    rng = np.random.default_rng(0)
    y = rng.integers(2, size=10**6)
    part = pd.DataFrame({f"x{k}": np.round(rng.normal(y / 2), 2) for k in range(4)} | {"y": y})
    part = part.assign(**{f"c{k}": np.array(list("abcd"))[rng.integers(3, size=len(y)) + y] for k in range(4)})
    with table_writer(folder / "rows.parquet") as write:
        for _ in range(rows // len(part)):
            write(part)
    data, model = folder / "rows.parquet", folder / "model.json"
    alone(
        "Counting 5e7 simulated rows of 8 features, from Parquet",
        COMMAND,
        "fit",
        data,
        "-t",
        "y",
        "--objective",
        "likelihood",
        "-o",
        model,
    )
    assert jaxbn.BNClassifier.load(model).n_rows_ == rows
    alone("Scoring them with intervals, to Parquet", COMMAND, "predict", model, data, "-o", folder / "out.parquet")


def simulations(folder):
    query = (
        "from jobs import *; jaxbn.sampling_distribution(alarm(False), 'LVFAILURE', 'FALSE', TABLE_2, 1000, key=KEY, "
    )
    for power in (6, 7):
        alone(f"1e{power} replicates of Table 2's query, reduced", query + f"draws=10**{power}, reduce=True)")
    exact = "from jobs import *; float(jaxbn.error_rate(alike_features(28)[0], 'c', method='exact'))"
    alone("Exact error rate over 2^28 configurations", exact)


if __name__ == "__main__":
    for columns, parts in [
        (
            ("Task", "Seconds", "Against", "Seconds", "Ratio"),
            [start_up, reading, reasons, report, bootstrap, compiling],
        ),
        (("In a process of its own", "Peak GB", "Seconds"), [parquet, simulations]),
    ]:
        header(*columns)
        for part in (part for part in parts if part.__name__ in (sys.argv[1:] or [part.__name__])):
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
