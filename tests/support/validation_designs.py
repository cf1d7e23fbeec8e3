"""Simulated validation sets whose predictions are the true probabilities, for the tests and for a benchmark."""

import zlib
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from scipy.stats import ks_2samp

from jaxbn.evaluation import calibration, thresholds
from jaxbn.evaluation.ks import ks
from jaxbn.evaluation.outcomes import Outcomes
from jaxbn.evaluation.slices import disagreeing_slices
from jaxbn.tables.columns.column import Column

COLUMNS = [*(Column(name, ("low", "high"), cuts=(0.0,)) for name in "abc"), Column("region", tuple(range(8)))]


def draw(rng, rows, base=-1.2, group_size=1, likeness=0.0):
    """X and its `Outcomes`. A group shares two columns, and its rows' luck has the correlation `likeness`."""
    groups = np.arange(rows) // group_size
    X = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.normal(size=rows)[groups], "c": rng.normal(size=rows)})
    X["region"] = pd.Categorical(rng.integers(8, size=rows)[groups])
    predicted = expit(base + 1.2 * X.a + 0.4 * X.b).to_numpy()
    luck = np.sqrt(likeness) * rng.normal(size=rows)[groups] + np.sqrt(1 - likeness) * rng.normal(size=rows)
    return X, Outcomes.of(ndtr(luck) < predicted, predicted, np.ones(rows), groups)


def sampled(rng, rows, chance):
    """Keeps each row of a population with some `chance`, and weights it by the inverse."""
    X, outcomes = draw(rng, rows, base=-3.0)
    chances = chance(X, outcomes.happened)
    kept = rng.random(rows) < chances
    weights = 1 / chances[kept]
    happened, predicted, _, groups = outcomes.among(kept)[:4]
    return X[kept], Outcomes.of(happened, predicted, weights / weights.mean(), groups)


DESIGNS = {
    "1,000 rows, a rate of 29%": (-1.2, partial(draw, rows=1000)),
    "150 rows": (-1.2, partial(draw, rows=150)),
    "2,000 rows, a rate of 1.4%": (-5.0, partial(draw, rows=2000, base=-5.0)),
    "A survey of 1,500 rows, with weights that vary tenfold": (
        -3.0,
        partial(sampled, rows=5500, chance=lambda X, _: 0.05 + 0.45 * ndtr(X.c.to_numpy() + X.a.to_numpy())),
    ),
    "400 cases and 460 controls": (
        -3.0,
        partial(sampled, rows=5000, chance=lambda _, happened: np.where(happened, 1, 0.1)),
    ),
    "200 customers of 5 rows": (-1.2, partial(draw, rows=1000, group_size=5, likeness=0.7)),
    "10 sites of 200 rows": (-1.2, partial(draw, rows=2000, group_size=200, likeness=0.05)),
}
"""Each design's log-odds for an average row, and the function that draws from it."""


def scored(rng, rows, base=-1.0, slope=1.2, predict=expit, group_size=1, likeness=0.0, weight_spread=0.0):
    """`Outcomes` whose predictions are any function of the true log-odds. The weights are unrelated to the rows."""
    groups = np.arange(rows) // group_size

    def alike():
        return np.sqrt(likeness) * rng.normal(size=rows)[groups] + np.sqrt(1 - likeness) * rng.normal(size=rows)

    risk = alike()
    happened = ndtr(alike()) < expit(base + slope * risk)
    weights = rng.lognormal(0, weight_spread, rows)
    return Outcomes.of(happened, predict(risk), weights / weights.mean(), groups)


KS_DESIGNS = {
    "A useless model, 500 rows": (500, {"slope": 0.0}),
    "A weak model, 300 rows": (300, {"slope": 0.3}),
    "A weak model, 5,000 rows": (5000, {"slope": 0.3}),
    "A strong model, 200 rows": (200, {"slope": 5.0}),
    "A very strong model, 3,000 rows": (3000, {"base": -6.0, "slope": 10.0}),
    "60 rows": (60, {}),
    "20,000 rows": (20_000, {}),
    "Two distinct predictions, 200 rows": (200, {"predict": lambda risk: 0.2 + 0.4 * (risk > 0.5)}),
    "About seven distinct predictions, 1,000 rows": (1000, {"predict": lambda risk: expit(risk.round())}),
    "Predictions that are reversed in one tail, 800 rows": (800, {"predict": lambda risk: expit(abs(risk + 0.7))}),
    "Lognormal weights, 800 rows": (800, {"weight_spread": 0.8}),
    "40 clinics of 25 similar rows": (1000, {"group_size": 25, "likeness": 0.3}),
}
"""Further designs for the error of KS. Each has its number of rows, and its settings of `scored`."""


BAND_DESIGNS = {
    "1,000 rows, a rate of 29%": (1000, -1.2, 1.26),
    "4,000 rows, a rate of 1.4%": (4000, -5.0, 1.26),
    "4,000 rows, a rate of 3% and a strong model": (4000, -6.0, 2.6),
    "3,000 rows, a rate of 5% and a weak model": (3000, -3.0, 0.5),
}
"""Designs for the power of the bands. Each has its rows, and the mean and deviation of the predicted log-odds."""
FAULTS = {
    "None": lambda risk: 0,
    "All too low": lambda risk: 0.3,
    "Too extreme": lambda risk: -0.3 * risk,
    "Top 2% too low": lambda risk: 1.2 * (risk > 2.05),
    "Top 2% too high": lambda risk: -1.2 * (risk > 2.05),
    "Lower half too low": lambda risk: 0.8 * (risk < 0),
    "A wave": lambda risk: 0.5 * np.sin(3 * risk),
}
"""What the true log-odds have beyond the predicted ones, by the row's standardised prediction."""


def faulty(rng, design, fault):
    """The `Outcomes` of one of `BAND_DESIGNS`, with one of `FAULTS`."""
    rows, base, deviation = BAND_DESIGNS[design]
    risk = rng.normal(size=rows)
    log_odds = base + deviation * risk
    happened = rng.random(rows) < expit(log_odds + FAULTS[fault](risk))
    return Outcomes.of(happened, expit(log_odds), np.ones(rows), np.arange(rows))


def ks_coverage(design, replicates):
    """The true KS of one of `KS_DESIGNS`, and how often the estimate is within 1.96 errors of it."""
    rows, settings = KS_DESIGNS[design]
    rng = np.random.default_rng([1, zlib.crc32(design.encode())])
    happened, predicted = scored(rng, 4_000_000, **settings | {"group_size": 1})[:2]
    truth = ks_2samp(predicted[happened], predicted[~happened], method="asymp").statistic
    values, errors = np.array([ks(scored(rng, rows, **settings)) for _ in range(replicates)]).T
    return truth, np.mean(np.abs(values - truth) < 1.96 * errors)


def shares_of_runs(design, replicates):
    """How often each estimate is within 1.96 standard errors of the truth, and how often each alarm is raised."""
    base, draw_set = DESIGNS[design]
    rng = np.random.default_rng(0)
    happened, predicted = draw(rng, 1_000_000, base)[1][:2]
    threshold = predicted.mean()
    true_ks = ks_2samp(predicted[happened], predicted[~happened], method="asymp").statistic
    true_benefit = np.mean((predicted >= threshold) * (predicted - threshold) / (1 - threshold))
    runs = []
    for _ in range(replicates):
        X, outcomes = draw_set(rng)
        benefit = thresholds.decision_curve(outcomes, [threshold]).iloc[0]
        estimates = {
            "Intercept": (0, *calibration.intercept(outcomes)),
            "Slope": (1, *calibration.slope(outcomes)),
            "KS": (true_ks, *ks(outcomes)),
            "Net benefit": (true_benefit, benefit.net_benefit, benefit.net_benefit_error),
        }
        run = {name: abs(value - truth) < 1.96 * error for name, (truth, value, error) in estimates.items()}
        bands = calibration.bands(outcomes, outcomes.predicted, outcomes.predicted)
        run["A band is off"] = not bands.agrees.all()
        run["They lean"] = "lean" in calibration.verdict(outcomes, bands, "")
        run["A slice is off"] = len(disagreeing_slices(X, COLUMNS, outcomes)) > 0
        runs.append(run)
    return pd.DataFrame(runs).mean()
