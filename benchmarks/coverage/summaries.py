"""The manual's summaries of the audit."""

from hashlib import sha256
from pathlib import Path

import jax
import pandas as pd
from joblib import Memory

from benchmarks.coverage.designs import DESIGNS
from benchmarks.coverage.real_designs import HELD_OUT_TABLES, TRUTHS, on_tables
from benchmarks.coverage.trials import OURS, audit
from benchmarks.processes import ROOT
from benchmarks.registry import published

REPLICATES = 20
FAMILIES = {
    "Plain tables": [
        "Independent rows",
        "A wrong graph",
        "A known network",
        "Nearly separable classes",
        "Many classes",
    ],
    "Rare values": ["A rare class", "A rare finding", "An unusual subgroup", "Special codes"],
    "Weights and copies": [
        "Survey weights",
        "Whole-number weights",
        "An undersampled class",
        "Copied rows",
        "A table of counts",
    ],
    "Groups": ["Repeated people", "Sites"],
    "Gaps": [
        "Gaps at random",
        "Gaps by another column",
        "Gaps by the class",
        "Rare gaps by the class",
        "An absent column",
        "Most columns absent",
    ],
    "Monotone constraints": [
        "True monotone constraints",
        "A flat constraint",
        "A monotone step",
        "A monotone interaction",
    ],
}
UNUSUAL = ["An unusual subgroup", "Rare gaps by the class", "A rare finding", "Special codes"]
CONTRASTS = ["A difference", "An odds ratio", "A mean difference", "An effect", "A simultaneous set", "A test"]
EVALUATED = ["Independent rows", "Copied rows", "Survey weights", "An undersampled class", "Repeated people", "Sites"]


def code_version():
    """A digest of the code on which the audit's results depend."""
    files = sorted([*ROOT.glob("jaxbn/**/*.py"), *Path(__file__).parent.glob("*.py")])
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest(), jax.__version__


def audit_one_design(name, replicates, version):
    return audit({name: DESIGNS[name]}, OURS, ["probability", "contrast"], replicates)


def shared_results(names, quick):
    """Three tables summarise the same fits, so each design's results are kept on disk until the code changes."""
    remembered = Memory(ROOT / ".cache" / "audit", verbose=0).cache(audit_one_design)
    version = code_version()
    if quick:
        return remembered("An unusual subgroup", 2, version)
    return pd.concat(remembered(name, REPLICATES, version) for name in names)


def percent(share):
    return f"{100 * share:.1f}"


def by_design(lines):
    return lines.groupby("design").coverage.mean()


def mean_and_worst(lines):
    return f"{percent(lines.coverage.mean())} ({100 * by_design(lines).min():.0f})"


def of_each_model(lines):
    return [lines[lines.model == model] for model in OURS]


@published("designs", 42)
def designs(quick):
    results = shared_results(DESIGNS, quick).query("statement == 'A probability'")
    yield "Designs", "Default", "Width", "Counted", "Width", "Default's log loss"
    for family, names in FAMILIES.items():
        default, counted = of_each_model(results[results.design.isin(names)])
        cells = [cell for lines in (default, counted) for cell in (mean_and_worst(lines), f"{lines.width.mean():.2f}")]
        yield family, *cells, f"{default.over_regression.mean():.3f}"


@published("unusual-cases", 0.2)
def unusual_cases(quick):
    """Its cost is in that of "designs"."""
    results = shared_results(UNUSUAL, quick)
    yield "Design", *OURS
    for name, lines in results[results.statement == "An unusual case's"].groupby("design", sort=False):
        yield name, *(f"{100 * own.coverage.mean():.0f}±{100 * own.coverage.sem():.0f}" for own in of_each_model(lines))


@published("contrasts", 0.2)
def contrasts(quick):
    """Its cost is in that of "designs"."""
    results = shared_results(DESIGNS, quick)
    yield "Statement", *OURS
    for statement in CONTRASTS:
        yield statement, *map(mean_and_worst, of_each_model(results[results.statement == statement]))


@published("evaluate", 16)
def evaluate(quick):
    chosen = {name: DESIGNS[name] for name in (["A known network"] if quick else EVALUATED)}
    results = audit(chosen, OURS, ["evaluate"], 1 if quick else 60)
    average = results.groupby(["design", "model"]).estimate.transform("mean")
    of_average = results.assign(coverage=(results.estimate - average).abs() <= results.width / 2)
    yield "Log loss", *OURS
    yield "Average over training sets", *map(mean_and_worst, of_each_model(of_average))
    yield "This fit's, on fresh rows", *map(mean_and_worst, of_each_model(results))


def on_real_features(models, quick):
    chosen = on_tables(HELD_OUT_TABLES[: 1 if quick else None])
    results = audit(chosen, models, ["probability"], 1 if quick else 4)
    yield "Truth", *map(str.capitalize, TRUTHS), "Width", "Interval score"
    for model, lines in results.groupby("model", sort=False):
        coverages = (percent(lines.coverage[lines.design.str.endswith(truth)].mean()) for truth in TRUTHS)
        yield model, *coverages, f"{lines.width.mean():.3f}", f"{lines.score.mean():.3f}"


@published("real-features", 1)
def real_features(quick):
    return on_real_features(["Default"], quick)


@published("real-features-peers", 5, needs=["dbarts", "mgcv"], measures_jaxbn=False)
def real_features_peers(quick):
    return on_real_features(["BART", "mgcv", "Regression"], quick)
