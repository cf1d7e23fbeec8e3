"""What each part of the default model earns: its log loss without that part, over its log loss with it.

    python benchmarks/ablation.py [regression] [gaps] [intervals] [part ...]

Each development table is split in two, and at most 4,000 rows of one half predict the other half.

"regression" judges the parts that decide a complete row's prediction, with a state for every blank. "gaps" judges those
that decide what absent columns are likely to hold, with two thirds of the columns absent and with all but one.
"intervals" gives the coverage of the true probability and the interval score, with simulated classes as in the audit.
"""

import sys
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from unittest.mock import patch

import jax.numpy as jnp
import numpy as np
from audit import Trial, judged
from audit_designs import DESIGNS, Design
from audit_tables import TRUTHS, of_tables
from common import header, row, table_names
from folds import calibration_slope, halves, log_loss, typed_table
from slices import wrong_slices

import jaxbn
from jaxbn.classifier import training
from jaxbn.classifier.fitted.tuned import TunedModel
from jaxbn.methods.loglinear import admission, features, fit, links, regression, settings
from jaxbn.methods.loglinear.fit import Fit
from jaxbn.tables.columns import binning

MOST_ROWS = 4000
GAP_TABLES = ["breast_cancer", "segment", "vehicle", "german_credit", "hawks"]
CHOICES = 6
"""The absent columns are chosen at random so many times."""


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


REGRESSION = {
    "All interactions": varied(search_rounds=0),
    "All rounds of the search but one": varied(search_rounds=1),
    "The lower bar where classes hardly overlap": replaced(admission, "_needed", lambda c, _: np.log(c.tried + 1)),
    "Cheaper cells for a small graph": varied(cheap_cells_per_gain=settings.current.dear_cells_per_gain),
    "Likely pairs": varied(likely_pair_states=0),
    "Finer bins in the tails": replaced(binning, "TAIL_SHARES", ()),
    "The factor that sharpens the weights": replaced(regression, "sharpness", unsharpened),
    "A scale for each term": without_effects("term"),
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
    "The loss on the values themselves": varied(generative_weight=0.0),
    "The offsets for other tables' scores": frozen("offsets"),
    "A potential for each entry": frozen("entries"),
}


def scaled(name, factor):
    """Multiplies one of a fit's `Estimates`."""
    estimates = Fit.estimates

    def changed(*arguments):
        found = estimates(*arguments)
        return found._replace(**{name: factor * getattr(found, name)})

    return replaced(Fit, "estimates", changed)


INTERVALS = {
    "Nothing": nullcontext,
    "The Gaussian process": scaled("process", 0),
    "Half of the Gaussian process": scaled("process", 0.5),
    "The spread within bins": scaled("within_bins", 0),
    "The cap on confident predictions": replaced(TunedModel, "bound", None),
    "The error in the features' distribution": replaced(fit, "gap_errors", lambda *_: (0.0, 0.0)),
    "Balancing the drawn networks": replaced(settings, "current", replace(settings.current, balancing_steps=0)),
}
INTERVAL_TABLES = ["college_distance", "schooling", "wives_insurance", "arrests"]
INTERVAL_DESIGNS = ["Independent rows", "Nearly separable classes", "A rare finding", "Most columns absent"]
REPLICATES = 3


def split(name):
    X, y = typed_table(name)
    train, test = (np.random.default_rng(0).permutation(half)[:MOST_ROWS] for half in halves(y)[0])
    test = test[np.isin(y[test], y[train])]
    return (X.iloc[train], y[train]), (X.iloc[test], np.searchsorted(np.unique(y[train]), y[test]))


def of_regression(rows, held_out):
    """The log loss, and the number of wrong slices."""
    model = jaxbn.BNClassifier(gaps="state", draws=0).fit(*rows)
    is_known = model.fitted_.model.complete(model._encode(held_out[0]))  # A new category would be a gap.
    X, y = (part[is_known] for part in held_out)
    proba = model.predict_proba(X)
    return log_loss(proba, y), len(wrong_slices(X, y, proba))


def of_gaps(rows, held_out):
    """The log loss with a third of the columns and with one, and the calibration slope with a third."""
    X, y = held_out[0][:1000], held_out[1][:1000]
    model = jaxbn.BNClassifier(draws=0).fit(*rows)
    rng = np.random.default_rng(0)
    thirds = [rng.choice(X.columns, round(X.shape[1] / 3), replace=False) for _ in range(CHOICES)]
    with_a_third = np.concatenate([model.predict_proba(X[columns]) for columns in thirds])
    with_one = np.concatenate([model.predict_proba(X[columns[:1]]) for columns in thirds])
    truth = np.tile(y, CHOICES)
    return log_loss(with_a_third, truth), log_loss(with_one, truth), calibration_slope(with_a_third, truth)


def measured(judge, tables, change):
    with change(), settings.varied() if change is not nullcontext else nullcontext():
        return np.array([judge(*table) for table in tables.values()])


def ratios_in_words(losses, base, names):
    ratios = np.maximum(losses, 0.01) / np.maximum(base, 0.01)
    worst, best = ratios.argmax(), ratios.argmin()
    mean = np.exp(np.log(ratios).mean())
    return f"{mean:.3f}", f"{ratios[worst]:.2f} ({names[worst]})", f"{ratios[best]:.2f} ({names[best]})"


def chosen(parts, wanted):
    return {part: change for part, change in parts.items() if part in wanted or not wanted}


def regression_table(wanted):
    names = [*table_names("tables"), *table_names("everyday")]
    tables = {name: split(name) for name in names}
    is_everyday = np.isin(names, table_names("everyday"))
    base = measured(of_regression, tables, nullcontext)
    header("Without", "Everyday tables", "Other tables", "Worst", "Best", "Wrong slices")
    row("Nothing", "1", "1", "", "", int(base[:, 1].sum()))
    for part, change in chosen(REGRESSION, wanted).items():
        losses, slices = measured(of_regression, tables, change).T
        means = [ratios_in_words(losses[some], base[some, 0], names)[0] for some in (is_everyday, ~is_everyday)]
        row(part, *means, *ratios_in_words(losses, base[:, 0], names)[1:], int(slices.sum()))


def gaps_table(wanted):
    tables = {name: split(name) for name in GAP_TABLES}
    base = measured(of_gaps, tables, nullcontext)
    header("Without", "A third of the columns", "Worst", "Best", "One column", f"Slopes: {', '.join(GAP_TABLES[:3])}")
    for part, change in {"Nothing": None, **chosen(GAPS, wanted)}.items():
        a_third, one, slopes = (measured(of_gaps, tables, change) if change else base).T
        with_one = ratios_in_words(one, base[:, 1], GAP_TABLES)[0]
        row(
            part, *ratios_in_words(a_third, base[:, 0], GAP_TABLES), with_one, ", ".join(f"{s:.2f}" for s in slopes[:3])
        )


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


def intervals_table(wanted):
    def on_tables(*names):
        return {
            f"{name}, {truth}": Design(partial(of_tables, name=name, truth=truth), graph=None)
            for name in names
            for truth in TRUTHS
        }

    groups = {"Everyday features": on_tables(*INTERVAL_TABLES), "Those of mushroom": on_tables("mushroom")}
    groups = chosen(groups | {name: {name: DESIGNS[name]} for name in INTERVAL_DESIGNS}, wanted)
    cells = []
    for designs in groups.values():
        replicates = range(REPLICATES if len(designs) > 1 else 3 * REPLICATES)
        trials = (Trial(name, design, replicate) for name, design in designs.items() for replicate in replicates)
        coverages, scores = np.mean([list(judged_intervals(trial)) for trial in trials], 0).T
        cells.append(
            [f"{covered:.0%}, {ratio:.2f}" for covered, ratio in zip(coverages, scores / scores[0], strict=True)]
        )
    header("Without", *groups)
    for line in zip(INTERVALS, *cells, strict=True):
        row(*line)


if __name__ == "__main__":
    sections = {"regression": regression_table, "gaps": gaps_table, "intervals": intervals_table}
    warnings.simplefilter("ignore", jaxbn.Notice)
    parts = [argument for argument in sys.argv[1:] if argument not in sections]
    for section in [argument for argument in sys.argv[1:] if argument in sections] or sections:
        sections[section](parts)
