"""Fits models to a design's training tables through the public estimator, and judges each of their 95% statements.

The default model and the regression are judged against the true probability. A counted model is judged against what
its own bins and graph give on a very large independent sample, which is what it promises.
"""

import zlib
from functools import cache

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import logit
from sklearn.base import clone

import jaxbn
from benchmarks.coverage.designs import Setting
from benchmarks.coverage.peers import peer_in_r, regression

CASES = 1500
PAIRS = 32
"""Each of a design's changes is made to this many fresh cases."""
POPULATION = 60_000
"""The rows that stand for unlimited training data."""
MISS_PENALTY = 40
"""The interval score is the width plus this times any miss, which is 2 / (1 - 0.95)."""
OURS = ("Default", "Counted")
PEERS_IN_R = ("mgcv", "BART")
"""These are for the designs on the corpus's tables."""


class Trial:
    """One training table of a design, with fresh cases."""

    def __init__(self, name, design, replicate):
        seed = zlib.crc32(name.encode())
        self.design = design
        self.fitted = cache(self._fitted)
        self.unlimited = cache(self._unlimited)
        self.rng = np.random.default_rng([seed, replicate])
        self.pairs_seed = [seed, replicate, 1]
        self.rows = design.training(self.rng)
        self.fresh = design.population(self.rng, CASES)
        self.cases = self.fresh.X.drop(columns=list(design.absent))
        shown = self.rows._replace(X=design.terms(self.rows.X.drop(columns=list(design.absent))))
        self.regression = regression(shown, design.terms(self.cases), are_counts=name == "A table of counts")

    def estimator(self, model):
        if model == "Counted":
            return jaxbn.BNClassifier(self.design.graph, objective="likelihood")
        return jaxbn.BNClassifier(**self.design.settings or {})

    @property
    def arguments(self):
        """What a user would pass beside X and y."""
        return {"sample_weight": self.rows.weights, "groups": self.rows.groups}

    def log_loss(self, proba):
        """The log loss that is expected on fresh cases."""
        return -(self.fresh.truth * np.log(np.maximum(proba, 1e-15))).sum(1).mean()

    def _fitted(self, model):
        return self.estimator(model).fit(self.rows.X, self.rows.y, **self.arguments)

    def _unlimited(self):
        """What the counted model's bins and graph give with unlimited rows."""
        fitted = self.fitted("Counted")
        many = self.design.population(self.rng, POPULATION)
        unlimited = clone(fitted).set_params(structure=fitted.network_.structure, cuts=fitted.cuts_, draws=0)
        return unlimited.fit(many.X, pd.Series(many.y, name=fitted.target_))

    def changed(self, side):
        """The same fresh cases under one side of each change, and their true probabilities of the second class."""
        parts = [
            self.design.population(Setting(self.pairs_seed, change[side]), PAIRS) for change in self.design.changes
        ]
        X = pd.concat([part.X for part in parts], ignore_index=True).drop(columns=list(self.design.absent))
        return X, np.concatenate([part.truth[:, 1] for part in parts])


def probabilities(trial, model):
    """The interval on a probability: over all cases, and over the design's unusual ones."""
    truth = trial.fresh.truth
    proba, lower, upper = trial.regression
    if model in PEERS_IN_R:
        proba, lower, upper = peer_in_r(model, trial.rows, trial.cases)
    if model in OURS:
        fitted = trial.fitted(model)
        proba = fitted.predict_proba(trial.cases)
        lower, upper = fitted.predict_interval(trial.cases)
        truth = trial.unlimited().predict_proba(trial.cases) if model == "Counted" else truth
    losses = {
        "over_truth": trial.log_loss(proba) / trial.log_loss(trial.fresh.truth),
        "over_regression": trial.log_loss(proba) / trial.log_loss(trial.regression[0]),
    }
    yield {"statement": "A probability", **judged(truth, lower, upper), **losses}
    if trial.design.unusual:
        chosen = np.asarray(trial.design.unusual(trial.cases))
        yield {"statement": "An unusual case's", **judged(truth[chosen], lower[chosen], upper[chosen])}


def evaluations(trial, model):
    """The log loss that `evaluate` reports, with its standard error, against that on fresh cases."""
    if model not in OURS or trial.design.absent:
        return
    estimator = trial.estimator(model).set_params(draws=0)
    found = jaxbn.evaluate(estimator, trial.rows.X, trial.rows.y, peers=False, **trial.arguments)
    truth = trial.log_loss(found.model.predict_proba(trial.cases))
    margin = found.errors_in_95 * found.log_loss_error
    verdict = judged(truth, found.log_loss - margin, found.log_loss + margin)
    yield {"statement": "evaluate's log loss", "estimate": found.log_loss, **verdict}


def contrasts(trial, model):
    """Contrasts, effects and tests of the design's changes. A test's coverage is one minus its size."""
    if model == "Regression":
        yield from effect_by_regression(trial)
    if model not in OURS:
        return
    fitted = trial.fitted(model)
    (X, p), (reference, q) = trial.changed(0), trial.changed(1)
    is_null = np.isclose(p, q, rtol=1e-9, atol=0).reshape(-1, PAIRS).all(1).repeat(PAIRS)
    if model == "Counted":
        p, q = (trial.unlimited().predict_proba(side)[:, 1] for side in (X, reference))
    log_odds_ratios = logit(p) - logit(q)

    def contrast(rows=slice(None), **options):
        return fitted.contrast(X[rows], reference[rows], state=1, **options)

    found = contrast()
    yield {"statement": "A difference", **judged(p - q, found.lower, found.upper)}
    ratios = np.log(contrast(scale="odds_ratio")[["lower", "upper"]])
    yield {"statement": "An odds ratio", **judged(log_odds_ratios, ratios.lower, ratios.upper)}
    if is_null.any():
        yield {"statement": "A test", "coverage": np.mean(found.p_value[is_null] >= 0.05)}
    for start in range(0, len(X), PAIRS):
        rows = slice(start, start + PAIRS)
        mean = contrast(rows, average=True)
        yield {"statement": "A mean difference", **judged(np.mean((p - q)[rows]), mean.lower, mean.upper)}
    together = contrast(simultaneous=True)
    all_hold = ((together.lower <= p - q) & (p - q <= together.upper)).all()
    yield {
        "statement": "A simultaneous set",
        "coverage": float(all_hold),
        "width": np.mean(together.upper - together.lower),
    }

    # The effect of the first change is its mean log odds ratio over the cases that have every value.
    values, reference_values = trial.design.changes[0]
    [(column, value)] = values.items()
    is_whole = (X.notna() & reference.notna()).all(axis=1).to_numpy()[:PAIRS]
    if len(fitted.classes_) == 2 and not trial.design.absent:
        line = fitted.effects(reference=reference_values)
        line = line[(line.term == column) & (line.value == str(value))]
        truth = log_odds_ratios[:PAIRS][is_whole].mean()
        yield {
            "statement": "An effect",
            **judged(truth, line.lower, line.upper),
            "power": float(line.p_value.item() < 0.05),
        }


def effect_by_regression(trial):
    """The yardstick for the designs whose first change is of an indicator, in independent rows of two classes."""
    [(column, value)] = trial.design.changes[0][0].items()
    if value == 1:
        (_, p), (_, q) = trial.changed(0), trial.changed(1)
        lower, upper = sm.Logit(trial.rows.y, sm.add_constant(trial.rows.X)).fit(disp=0).conf_int().loc[column]
        yield {"statement": "An effect", **judged(logit(p[0]) - logit(q[0]), lower, upper), "power": float(lower > 0)}


STATEMENTS = {"probability": probabilities, "contrast": contrasts, "evaluate": evaluations}
"""Each yields the measures of some statements, for one trial and model."""


def judged(truth, lower, upper):
    lower, upper = np.asarray(lower), np.asarray(upper)
    width = upper - lower
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return {"coverage": np.mean(miss == 0), "width": np.mean(width), "score": np.mean(width + MISS_PENALTY * miss)}


def audit(designs, models, statements, replicates):
    """A line of measures for each cell and replicate."""
    lines = []
    for name, design in designs.items():
        suited = [model for model in models if model != "Counted" or design.graph is not None]
        for replicate in range(replicates):
            trial = Trial(name, design, replicate)
            for model in suited:
                for statement in statements:
                    lines += [
                        {"design": name, "model": model, "replicate": replicate} | line
                        for line in STATEMENTS[statement](trial, model)
                    ]
    return pd.DataFrame(lines).groupby(["design", "model", "statement", "replicate"], as_index=False, sort=False).mean()
