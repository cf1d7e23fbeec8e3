"""The designs of the audit. Each simulates a training table, and fresh cases whose true probabilities are known."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import jaxbn

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
"""Gauss-Hermite quadrature, for a mean over a standard normal variable."""
CORRELATION = 0.6
"""That of the columns `marker` and `score`."""


class Rows(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    truth: np.ndarray | None = None
    """Each row's true probability of each class, given what the row shows."""
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    origins: np.ndarray | None = None
    """Which case each row is a copy of. The regression is told, and the classifier is not."""

    def take(self, rows):
        parts = {name: part[rows] for name, part in self._asdict().items() if name != "X" and part is not None}
        return self._replace(X=self.X.iloc[rows].reset_index(drop=True), **parts)


class Setting(np.random.Generator):
    """A generator under which some columns are given fixed values, before the truth is worked out from them."""

    def __init__(self, seed, values):
        super().__init__(np.random.PCG64(seed))
        self.values = values


def as_set(rng, X):
    return X.assign(**getattr(rng, "values", {}))


CHANGES = (
    ({"region": "north"}, {"region": "south"}),
    ({"region": "west"}, {"region": "south"}),
    ({"smoker": "yes"}, {"smoker": "no"}),
    ({"marker": 0.8}, {"marker": -0.4}),
    ({"age": 70}, {"age": 45}),
)


class Design(NamedTuple):
    population: Callable[[np.random.Generator, int], Rows]
    """It draws so many independent cases."""
    sample: Callable[[np.random.Generator], Rows] | int = 1000
    """It draws the training table. A number stands for so many independent cases."""
    unusual: Callable[[pd.DataFrame], Any] | None = None
    """It marks the cases that are also judged apart."""
    absent: tuple[str, ...] = ()
    """The columns that the cases to predict lack."""
    settings: dict[str, Any] | None = None
    """What a user would tell the default model."""
    graph: Any = "auto"
    """The counted model's graph, or None if the design is for the default model alone."""
    terms: Callable[[pd.DataFrame], pd.DataFrame] = lambda X: X
    """The columns that a statistician who knew the design would regress on."""
    changes: tuple[tuple[dict, dict], ...] = CHANGES
    """The values that a contrast's two sides are given. The first change has an effect, and is of one category."""

    def training(self, rng):
        return self.population(rng, self.sample) if isinstance(self.sample, int) else self.sample(rng)


def with_classes(rng, X, chance, shown=None):
    """Rows whose classes are drawn by their `chance`. If they hide something, `shown` is the chance given the rest."""
    by_class = [np.column_stack([1 - p, p]) if np.ndim(p) == 1 else p for p in (chance, shown) if p is not None]
    y = (rng.random((len(X), 1)) > by_class[0].cumsum(1)[:, :-1]).sum(1)
    return Rows(X, y, by_class[-1])


def averaged(log_odds, spread):
    """The mean probability when a normal error of this standard deviation is added to the log-odds."""
    return expit(np.asarray(log_odds)[:, None] + spread * NODES) @ NODE_WEIGHTS / NODE_WEIGHTS.sum()


def features(rng, n):
    marker, other = rng.normal(size=(2, n))
    X = pd.DataFrame(
        {
            "marker": marker.round(2),
            "score": (CORRELATION * marker + np.sqrt(1 - CORRELATION**2) * other).round(2),
            "age": rng.integers(30, 85, n),
            "region": rng.choice(["north", "south", "west"], n),
            "smoker": rng.choice(["no", "yes"], n, p=[0.7, 0.3]),
        }
    )
    return as_set(rng, X)


def log_odds_of(X):
    return np.asarray(0.8 * X.marker + 0.6 * X.score + (X.age - 57) / 50 + 0.7 * (X.region == "north") - 0.6)


def plain(rng, n, shift=0.0, scale=1.0):
    X = features(rng, n)
    return with_classes(rng, X, expit(scale * log_odds_of(X) + shift))


def near_copies(rng, n, correlation=0.7):
    """Eight correlated columns have the same effect. The truth is that of a case which shows only the first two."""
    values = np.sqrt(correlation) * rng.normal(size=(n, 1)) + np.sqrt(1 - correlation) * rng.normal(size=(n, 8))
    X = as_set(rng, pd.DataFrame(values.round(2)).add_prefix("x"))
    covariance = np.full((8, 8), correlation) + (1 - correlation) * np.eye(8)
    with_known = covariance[:2].sum(1)  # These are the covariances of the sum with the known columns.
    slopes = np.linalg.solve(covariance[:2, :2], with_known)
    spread = np.sqrt(covariance.sum() - with_known @ slopes)
    shown = averaged(0.6 * X[["x0", "x1"]].to_numpy() @ slopes, 0.6 * spread)
    return with_classes(rng, X, expit(0.6 * X.sum(axis=1).to_numpy()), shown)


# Rows that are not independent, or do not count alike.


def grouped(rng, sizes, spread, shared):
    """Each group has its own normal intercept, and its rows have the same values in the `shared` columns."""
    groups = np.arange(len(sizes)).repeat(sizes)
    X = features(rng, len(groups))
    X[shared] = features(rng, len(sizes))[shared].iloc[groups].reset_index(drop=True)
    intercepts = rng.normal(0, spread, len(sizes))
    chance = expit(log_odds_of(X) + intercepts[groups])
    return with_classes(rng, X, chance, shown=averaged(log_odds_of(X), spread))._replace(groups=groups)


def group_design(sizes, spread, shared):
    """Each fresh case is of a new group."""
    draw = partial(grouped, spread=spread, shared=shared)
    return Design(lambda rng, n: draw(rng, np.ones(n, int)), lambda rng: draw(rng, sizes(rng)))


def survey(rng, n=600):
    """High markers are oversampled, and each row's weight is the inverse of its chance of being drawn."""
    rows = plain(rng, 60 * n)
    weights = 50 * np.exp(-0.4 * rows.X.marker.to_numpy() + rng.normal(0, 0.3, len(rows.y)))
    return rows._replace(weights=weights).take(np.flatnonzero(rng.random(len(weights)) < 1 / weights)[:n])


def whole_weights(rng):
    return plain(rng, 500)._replace(weights=rng.integers(20, 81, 500))


def undersampled(rng, n=500):
    rows = plain(rng, 40_000, shift=-3.7)
    weights = (np.bincount(rows.y) / rows.y.sum()).round()[rows.y]
    kept = np.concatenate([np.flatnonzero(rows.y == 1)[:n], np.flatnonzero(rows.y == 0)[:n]])
    return rows._replace(weights=weights).take(kept)


def copied(rng, n=500):
    return plain(rng, n)._replace(origins=np.arange(n)).take(np.arange(n).repeat(10))


def coarse(rng, n):
    X = features(rng, n)
    X = X.assign(marker=np.sign(X.marker + 0.001), score=np.sign(X.score + 0.001), age=X.age // 30 * 30)
    return with_classes(rng, X, expit(log_odds_of(X)))


def counts(rng):
    rows = coarse(rng, 3000)
    table = rows.X.assign(y=rows.y).value_counts().reset_index()
    return Rows(table[list(rows.X)], table.y.to_numpy(), weights=table["count"].to_numpy())


# Gaps, codes and other kinds of column.


def with_gaps(rng, n, chance_of_gap, hidden=True):
    """The score is blank with a chance that is a function of the table and the class."""
    X = features(rng, n)
    rows = with_classes(rng, X, expit(log_odds_of(X)))
    is_blank = rng.random(n) < chance_of_gap(X, rows.y)
    without_score = averaged(log_odds_of(X.assign(score=CORRELATION * X.marker)), 0.6 * np.sqrt(1 - CORRELATION**2))
    chance = np.where(is_blank, without_score, rows.truth[:, 1])
    # By Bayes' rule, each class's probability is multiplied by its chance of this blank, or of none.
    of_blank = np.column_stack([chance_of_gap(X, np.full(n, y)) * np.ones(n) for y in (0, 1)])
    joint = np.column_stack([1 - chance, chance]) * np.where(is_blank[:, None], of_blank, 1 - of_blank)
    shown = X.assign(score=X.score.mask(is_blank)) if hidden else X
    return Rows(shown, rows.y, joint / joint.sum(1, keepdims=True))


def gap_design(chance_of_gap, n=1000):
    return Design(partial(with_gaps, chance_of_gap=chance_of_gap), n, unusual=lambda X: X.score.isna())


def with_a_subgroup(rng, n):
    X = as_set(rng, pd.DataFrame({"clinic": [f"clinic {number}" for number in rng.permutation(n) % 30]}))
    return with_classes(rng, X, np.where(X.clinic == "clinic 0", 0.05, 0.5))


def with_a_rare_finding(rng, n):
    """Ten findings, of which the first is in 6% of the rows and has an odds ratio of 5."""
    X = pd.DataFrame((rng.random((n, 10)) < 0.4).astype(int), columns=list("abcdefghij"))
    X = as_set(rng, X.assign(a=rng.permutation(np.arange(n) < 0.06 * n).astype(int)))
    return with_classes(rng, X, expit(np.asarray(-1.6 + np.log(5) * X.a + 0.4 * X.b + 0.3 * X.c)))


def with_a_flat_constraint(rng, n):
    """Age is held to raise the risk, and has no effect."""
    X = features(rng, n)
    return with_classes(rng, X, expit(log_odds_of(X.assign(age=57))))


def with_a_code(rng, n):
    """Months since the last arrears, where -1 means never, and is the safest."""
    X = features(rng, n).drop(columns="age").assign(months=np.where(rng.random(n) < 0.3, -1, rng.integers(0, 81, n)))
    log_odds = log_odds_of(X.assign(age=57)) + np.where(X.months < 0, -2.5, 0.5 - X.months / 40)
    return with_classes(rng, X, expit(log_odds))


def with_an_interaction(rng, n, change=-1.2):
    X = features(rng, n)
    return with_classes(rng, X, expit(log_odds_of(X) + change * X.marker * (X.smoker == "yes")))


def with_a_step(rng, n):
    X = features(rng, n)
    return with_classes(rng, X, expit(log_odds_of(X.assign(marker=0)) + 1.5 * (X.marker > 0.5)))


def with_product(X):
    return X.assign(product=X.marker * (X.smoker == "yes"))


def with_many_classes(rng, n):
    X = features(rng, n)
    angles = np.linspace(0, 2 * np.pi, 6, endpoint=False)
    scores = np.outer(X.marker, np.cos(angles)) + np.outer(X.score, np.sin(angles)) - angles / 5
    return with_classes(rng, X, softmax(scores, axis=1))


def of_network(rng, n, network, target):
    structure = network.structure
    data = np.asarray(jaxbn.sample(jax.random.key(rng.integers(2**31)), network, n))
    X = as_set(rng, jaxbn.decode(structure, data).drop(columns=target).astype(str))
    truth = jaxbn.predict_proba(network, target, jaxbn.encode(structure, X) if isinstance(rng, Setting) else data)
    return Rows(X, data[:, structure.index(target)], np.asarray(truth, float))


RISING = {"monotonic_cst": {"marker": 1, "score": 1, "age": 1}}

DESIGNS = {
    "Independent rows": Design(plain),
    "Repeated people": group_design(lambda rng: np.full(150, 8), 2, ["score", "age", "region", "smoker"]),
    "Sites": group_design(lambda rng: rng.integers(20, 140, 25), 0.7, ["region"]),
    "Survey weights": Design(plain, survey),
    "Whole-number weights": Design(plain, whole_weights),
    "An undersampled class": Design(partial(plain, shift=-3.7), undersampled),
    "Copied rows": Design(plain, copied),
    "A table of counts": Design(coarse, counts),
    "Gaps at random": gap_design(lambda X, y: 0.25),
    "Gaps by another column": gap_design(lambda X, y: np.where(X.marker > 0, 0.5, 0.05)),
    "Gaps by the class": gap_design(lambda X, y: np.where(y == 1, 0.35, 0.15)),
    "Rare gaps by the class": gap_design(lambda X, y: np.where(y == 1, 0.027, 0.016), 6000),
    "An absent column": Design(partial(with_gaps, chance_of_gap=lambda X, y: 1.0, hidden=False), absent=("score",)),
    "Most columns absent": Design(
        near_copies, absent=tuple(f"x{k}" for k in range(2, 8)), changes=(({"x0": 0.8}, {"x0": -0.4}),)
    ),
    "A rare class": Design(partial(plain, shift=-3.7), 2000),
    "An unusual subgroup": Design(
        with_a_subgroup,
        900,
        unusual=lambda X: X.clinic == "clinic 0",
        changes=tuple(({"clinic": f"clinic {k}"}, {"clinic": f"clinic {k + 1}"}) for k in range(0, 10, 2)),
    ),
    "A rare finding": Design(
        with_a_rare_finding, 300, unusual=lambda X: X.a == 1, changes=tuple(({name: 1}, {name: 0}) for name in "abdef")
    ),
    "Special codes": Design(
        with_a_code,
        2000,
        unusual=lambda X: X.months < 4,
        settings={"monotonic_cst": {"months": -1}},
        terms=lambda X: X.assign(never=X.months < 0),
        changes=CHANGES[:-1],
    ),
    "True monotone constraints": Design(plain, settings=RISING),
    "A flat constraint": Design(
        with_a_flat_constraint, settings=RISING, changes=(*CHANGES[:-1], ({"age": 84}, {"age": 30}))
    ),
    "A monotone step": Design(with_a_step, settings=RISING, terms=lambda X: X.assign(marker=X.marker > 0.5)),
    "A monotone interaction": Design(partial(with_an_interaction, change=1.2), settings=RISING, terms=with_product),
    "A wrong graph": Design(with_an_interaction, graph="naive", terms=with_product),
    "Nearly separable classes": Design(partial(plain, scale=6)),
    "Many classes": Design(with_many_classes, 1500),
    "A known network": Design(
        partial(of_network, network=jaxbn.example_network("fig1"), target="Payment"),
        500,
        terms=lambda X: pd.DataFrame({"parents": X.Income + X.Deposit, "child": X.Security + X.Housing}),
        changes=(({"Income": "a"}, {"Income": "not_a"}), ({"Security": "d"}, {"Security": "not_d"})),
    ),
}
