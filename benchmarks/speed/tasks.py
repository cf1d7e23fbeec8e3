"""Times whole tasks, warm, beside other ways of doing them: single rows, gaps, files and a bootstrap."""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.naive_bayes import CategoricalNB

import jaxbn
from benchmarks.corpus import corpus, table
from benchmarks.registry import published
from benchmarks.timing import COMPARISON_HEADINGS, comparison, seconds_of, timed, warm_seconds


def typed(X):
    """The table with its numbers as numbers, and its other columns as categories, which is what boosting needs."""
    return X.apply(
        lambda cells: pd.to_numeric(cells) if cells.dropna().str.isdigit().all() else cells.astype("category")
    )


def with_gap(case, name):
    return case.assign(**{name: case[name].where([False])})


def one_row(rounds):
    X, y = table("german_credit")
    X = typed(X)
    methods = [jaxbn.BNClassifier().fit(X, y).predict_table, HistGradientBoostingClassifier().fit(X, y).predict_proba]
    for words, case in [("One complete row", X[:1]), ("One row with a gap", with_gap(X[:1], "checking_status"))]:
        seconds = [[seconds_of(partial(method, case)) for method in methods] for _ in range(rounds)]
        ours, boosting = np.median(seconds, 0)
        yield comparison(words, ours, "Boosting", boosting)


def gaps(name, rows):
    X, y = table(name)
    model = jaxbn.BNClassifier().fit(X, y)
    complete = typed(X).dropna().sample(rows, replace=True, random_state=0)
    blanked = complete.mask(np.random.default_rng(0).random(complete.shape) < 0.2)
    with_gaps, without = (warm_seconds(partial(model.predict_interval, cases), 1) for cases in (blanked, complete))
    return comparison(f"{rows:,} rows of {name}, 20% blank", with_gaps, "Complete rows", without)


def reading(name):
    from pgmpy.readwrite import BIFReader

    path = corpus() / f"networks/bnlearn/{name}.bif.gz"
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "a.bif")
        plain.write_bytes(gzip.decompress(path.read_bytes()))
        of_pgmpy = seconds_of(lambda: BIFReader(str(plain)).get_model())
    return comparison(f"Reading {path.name}", warm_seconds(partial(jaxbn.read_network, path)), "pgmpy", of_pgmpy)


def bootstrap(rows, refits=1000):
    """Compares jaxbn's intervals with a bootstrap of scikit-learn's naive Bayes, on the same bins."""
    X, y = table("german_credit")
    copies = rows // len(X)
    cases = pd.concat([X] * copies)
    model = jaxbn.BNClassifier("naive", objective="likelihood")
    ends = model.fit(X, y).predict_interval(cases)
    seconds = warm_seconds(lambda: model.fit(X, y).predict_interval(cases))

    data = model.encode(X, y)
    encoded_cases = np.tile(data[:, :-1], (copies, 1))
    peer = CategoricalNB(alpha=0.5, min_categories=data[:, :-1].max(0) + 1)
    rng = np.random.default_rng(0)

    def by_refitting():
        draws = np.empty((refits, rows), np.float32)
        for draw in draws:
            resample = data[rng.integers(len(data), size=len(data))]
            draw[:] = peer.fit(resample[:, :-1], resample[:, -1]).predict_proba(encoded_cases)[:, 0]
        return np.quantile(draws, [0.025, 0.975], 0)

    peer_ends, peer_seconds = timed(by_refitting)
    assert np.abs(np.array(ends)[..., 0] - peer_ends).mean() < 0.03
    return comparison(f"Counted naive Bayes, {rows:,} intervals", seconds, "CategoricalNB's bootstrap", peer_seconds)


@published("tasks", 4, needs=["pgmpy"])
def tasks(quick):
    yield COMPARISON_HEADINGS
    yield from one_row(3 if quick else 200)
    yield gaps("german_credit", 100 if quick else 20_000)
    if not quick:
        yield gaps("adult", 20_000)
    yield bootstrap(1000 if quick else 100_000)
    if not quick:
        yield reading("diabetes")
