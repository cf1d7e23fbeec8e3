"""A small, seeded part of the audit in benchmarks/, on the real default model."""

import pytest

from benchmarks.coverage import designs
from benchmarks.coverage.audit import report
from benchmarks.coverage.summaries import FAMILIES
from benchmarks.coverage.trials import Trial, audit

pytestmark = pytest.mark.filterwarnings("ignore::jaxbn.errors.Notice")

DESIGNS = ["Repeated people", "Survey weights", "An undersampled class", "Gaps by another column", "A wrong graph"]


@pytest.mark.long
@pytest.mark.parametrize("design", DESIGNS)
def test_the_default_model_covers_and_predicts_as_well_as_the_regression(design):
    results = audit({design: designs.DESIGNS[design]}, ["Default", "Regression"], ["probability"], replicates=3)
    cells = results.groupby(["model", "statement"]).mean(numeric_only=True)
    ours = cells.loc["Default"]
    assert (ours.coverage > 0.9).all() and ours.over_regression["A probability"] < 1.03
    assert (ours.width < 2 * cells.loc["Regression"].width).all()


@pytest.mark.slow
def test_the_default_model_grows_its_graph_in_the_design_with_an_interaction():
    trial = Trial("A wrong graph", designs.DESIGNS["A wrong graph"], 0)
    edges = trial.estimator("Default").fit(trial.rows.X, trial.rows.y).network_.structure.edges
    assert {"marker", "smoker"} in map(set, edges)


@pytest.mark.parametrize("design", ["Repeated people", "Copied rows"])
@pytest.mark.slow
def test_the_counted_model_covers_and_evaluate_reports_the_loss_on_fresh_rows(design):
    results = audit({design: designs.DESIGNS[design]}, ["Counted"], ["probability", "evaluate"], replicates=3)
    coverage = results.groupby("statement").coverage.mean()
    assert coverage["A probability"] > 0.9 and coverage["evaluate's log loss"] > 0.6


def test_cells_are_printed_worst_first_with_their_errors(capsys):
    chosen = {name: designs.DESIGNS[name] for name in ("Independent rows", "Sites", "Many classes")}
    results = audit(chosen, ["Regression"], ["probability"], replicates=4)
    report(results)
    coverage = results.groupby("design").coverage
    worst = coverage.mean().idxmin()
    first_line = next(line for line in capsys.readouterr().out.splitlines() if "| Regression |" in line)
    assert f"| {worst} |" in first_line and f"{coverage.mean()[worst]:.1%} ± {coverage.sem()[worst]:.1%}" in first_line


def test_each_design_is_in_one_published_family():
    assert sorted(name for names in FAMILIES.values() for name in names) == sorted(designs.DESIGNS)
