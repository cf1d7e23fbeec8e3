"""What each part of the default model earns. A part is taken out by a change to the fit's settings or functions."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import jax.numpy as jnp
import numpy as np
from scipy.stats import gmean

import jaxbn
from benchmarks.accuracy.folds import calibration_slope, halves, log_loss, loss_ratios
from benchmarks.corpus import table_names, typed_table
from benchmarks.coverage.designs import DESIGNS
from benchmarks.coverage.real_designs import on_tables
from benchmarks.coverage.trials import Trial, judged
from benchmarks.registry import published
from jaxbn.classifier import training
from jaxbn.classifier.fitted.tuned import TunedModel
from jaxbn.methods.loglinear import admission, features, fit, links, regression, settings
from jaxbn.methods.loglinear.fit import Fit
from jaxbn.tables.columns import binning

MOST_ROWS = 4000
GAP_TABLES = ["breast_cancer", "segment", "vehicle", "german_credit", "hawks"]
CHOICES = 6
"""The absent columns are chosen at random so many times."""
INTERVAL_TABLES = ["college_distance", "schooling", "wives_insurance", "arrests"]
INTERVAL_DESIGNS = ["Nearly separable classes", "A rare finding", "Most columns absent"]
REPLICATES = 3


def varied(**changes):
    return lambda: settings.varied(**changes)


def replaced(module, name, value):
    return lambda: patch.object(module, name, value)


def without_effects(*names):
    return varied(effect_sds=dict(settings.current.effect_sds) | dict.fromkeys(names, 0.0))


def unsharpened(rows, weights, roots):
    return np.float32(1) + 0 * weights[0, 0], rows.scores(weights)


def frozen(name):
    """Keeps one kind of the features' parameters at its start."""
    potentials = features.Joint.potentials

    def without(joint, params):
        return potentials(joint, params._replace(**{name: 0 * getattr(params, name)}))

    return replaced(features.Joint, "potentials", without)


def scaled(name, factor):
    """Multiplies one of a fit's `Estimates`."""
    estimates = Fit.estimates

    def changed(*arguments):
        found = estimates(*arguments)
        return found._replace(**{name: factor * getattr(found, name)})

    return replaced(Fit, "estimates", changed)


REGRESSION = {
    "Interactions": varied(search_rounds=0),
    "Later rounds of search": varied(search_rounds=1),
    "A lower bar for separable classes": replaced(admission, "_needed", lambda c, _: np.log(c.tried + 1)),
    "Cheaper cells for small graphs": varied(cheap_cells_per_gain=settings.current.dear_cells_per_gain),
    "Likely pairs": varied(likely_pair_states=0),
    "Finer bins in the tails": replaced(binning, "TAIL_SHARES", ()),
    "Sharpening the weights": replaced(regression, "sharpness", unsharpened),
    "A scale for each term": without_effects("term"),
    "A scale for each category": without_effects("category"),
    "A fitted smoothness": without_effects("smoothness"),
    "Fitting the prior's scales": without_effects(*settings.current.effect_sds),
}
GAPS = {
    "Nothing, with another seed": replaced(settings, "fixed_key", lambda: jnp.full(2, 7, jnp.uint32)),
    "The hidden variable": varied(hidden_sizes=(1,)),
    "Links": replaced(links, "add_links", lambda *_: False),
    "Smoothing the rows for links": replaced(links, "smoothed_rows", lambda states, rows, totals: rows),
    "Adam's steps": varied(adam_rate=0.0),
    "The loss on one value": varied(one_value_weight=0.0),
    "The generative loss": varied(generative_weight=0.0),
    "Offsets for other tables": frozen("offsets"),
    "A potential for each entry": frozen("entries"),
}
INTERVALS = {
    "Nothing": nullcontext,
    "The Gaussian process": scaled("process", 0),
    "Half of the Gaussian process": scaled("process", 0.5),
    "The spread within bins": scaled("within_bins", 0),
    "The cap on confidence": replaced(TunedModel, "bound", None),
    "Error in the features' distribution": replaced(fit, "gap_errors", lambda *_: (0.0, 0.0, 0.0)),
    "Balancing the drawn networks": replaced(settings, "current", replace(settings.current, balancing_steps=0)),
}


def split(name):
    X, y = typed_table(name)
    train, test = (np.random.default_rng(0).permutation(half)[:MOST_ROWS] for half in halves(y)[0])
    test = test[np.isin(y[test], y[train])]
    return (X.iloc[train], y[train]), (X.iloc[test], np.searchsorted(np.unique(y[train]), y[test]))


def of_regression(rows, held_out):
    """The log loss of complete rows, with a state for every blank."""
    model = jaxbn.BNClassifier(gaps="state", draws=0).fit(*rows)
    is_known = model.fitted_.model.complete(model._encode(held_out[0]))  # A new category would be a gap.
    X, y = (part[is_known] for part in held_out)
    return log_loss(model.predict_proba(X), y)


def of_gaps(rows, held_out):
    """The log loss and the calibration slope, with a third of the columns."""
    X, y = held_out[0][:1000], held_out[1][:1000]
    model = jaxbn.BNClassifier(draws=0).fit(*rows)
    rng = np.random.default_rng(0)
    thirds = [rng.choice(X.columns, round(X.shape[1] / 3), replace=False) for _ in range(CHOICES)]
    with_a_third = np.concatenate([model.predict_proba(X[columns]) for columns in thirds])
    truth = np.tile(y, CHOICES)
    return log_loss(with_a_third, truth), calibration_slope(with_a_third, truth)


def measured(judge, tables, change=nullcontext):
    # Kernels are traced afresh within `settings.varied`, so that they see the change.
    with change(), settings.varied() if change is not nullcontext else nullcontext():
        return np.array([judge(*table) for table in tables])


def some_of(parts, quick):
    return list(parts.items())[: 1 if quick else None]


def worst(ratios, names):
    return f"{ratios.max():.2f} ({names[ratios.argmax()]})"


@published("parts-of-regression", 14)
def parts_of_regression(quick):
    names = ["breast_cancer_ljubljana", "arrests"] if quick else [*table_names("tables"), *table_names("everyday")]
    tables = [split(name) for name in names]
    is_everyday = np.isin(names, table_names("everyday"))
    with_all_parts = measured(of_regression, tables)
    yield "Without", "Everyday", "Development", "Worst table"
    for part, change in some_of(REGRESSION, quick):
        ratios = loss_ratios(measured(of_regression, tables, change), with_all_parts)
        means = (f"{gmean(ratios[some]):.3f}" for some in (is_everyday, ~is_everyday))
        yield part, *means, worst(ratios, names)


@published("parts-for-gaps", 7)
def parts_for_gaps(quick):
    names = ["titanic"] if quick else GAP_TABLES
    tables = [split(name) for name in names]
    with_all_parts, _ = measured(of_gaps, tables).T
    yield "Without", "Mean", "Worst table", "Least slope"
    for part, change in some_of(GAPS, quick):
        losses, slopes = measured(of_gaps, tables, change).T
        ratios = loss_ratios(losses, with_all_parts)
        # The first three tables have classes that hardly overlap, which is where calibration suffers.
        yield part, f"{gmean(ratios):.3f}", worst(ratios, names), f"{slopes[:3].min():.2f}"


def judged_intervals(trial):
    """For each part, the coverage and the interval score without it. The regression is fitted only once.

    A design that has unusual cases is judged on those.
    """
    first_fit = cache(lambda: fit_anew(*arguments))
    fit_anew = training._log_linear_fit
    arguments = []
    cases = np.asarray(trial.design.unusual(trial.cases)) if trial.design.unusual else slice(None)

    def same_fit(*given):
        arguments[:] = given
        return replace(first_fit())

    for change in INTERVALS.values():
        with change(), patch.object(training, "_log_linear_fit", same_fit):
            model = trial.estimator("Default").fit(trial.rows.X, trial.rows.y)
            found = judged(trial.fresh.truth[cases], *model.predict_interval(trial.cases[cases]))
        yield found["coverage"], found["score"]


@published("parts-of-interval", 5)
def parts_of_interval(quick):
    groups = {"Everyday features": on_tables(INTERVAL_TABLES), "mushroom": on_tables(["mushroom"])}
    groups |= {name: {name: DESIGNS[name]} for name in INTERVAL_DESIGNS}
    if quick:
        groups = {"A known network": {"A known network": DESIGNS["A known network"]}}
    columns = []
    for designs in groups.values():
        replicates = REPLICATES if len(designs) > 1 else 3 * REPLICATES
        trials = (Trial(name, design, k) for name, design in designs.items() for k in range(1 if quick else replicates))
        coverages, scores = np.mean([list(judged_intervals(trial)) for trial in trials], 0).T
        cells = zip(coverages, scores / scores[0], strict=True)
        columns.append([f"{100 * coverage:.0f}/{ratio:.2f}" for coverage, ratio in cells])
    yield "Without", *groups
    yield from zip(INTERVALS, *columns, strict=True)
