"""Writes the model report: one HTML file with its pictures inside, from the template report.html."""

import math
from collections.abc import Callable
from datetime import date
from functools import cache, partial
from importlib.resources import files
from typing import TypeVar

import jinja2
import numpy as np
import pandas as pd

from jaxbn import __version__
from jaxbn.errors import JaxbnError, quietly
from jaxbn.evaluation.report import settings, tables, thresholds, verdict, wording
from jaxbn.evaluation.report.effect_panels import effects_of
from jaxbn.evaluation.report.evaluation_plots import plot_calibration, plot_confusion, plot_referrals, plot_roc
from jaxbn.evaluation.report.examples import as_inputs, examples
from jaxbn.evaluation.report.model_plots import SMALL_RING, plot_graph
from jaxbn.evaluation.report.pictures import FULL_WIDTH, HALF_WIDTH, Picture, picture
from jaxbn.evaluation.report.validation_plots import (
    draw_groups,
    lead_on,
    main_groups,
    plot_decision_curve,
    plot_peers,
    rivals_of,
)
from jaxbn.evaluation.result import Evaluation
from jaxbn.tables.columns.weights import weight_of_a_case
from jaxbn.tables.io.files import PathLike, check_writable, replacing

MOST_LISTED = 12
"""The largest number of terms, slices or classes in a table, so that the report stays a few pages."""
MOST_COLUMNS = 25
"""The largest number of lines in the table of columns."""
MOST_THIN_CELLS = 5
"""The number of thinnest cells that are listed. It is enough to show whether the model has any to worry about."""
MOST_DRAWN = 30
"""A graph of more variables is not drawn, as its names could not be read in a small picture."""

Part = TypeVar("Part")


def write_report(evaluation: Evaluation, path: PathLike, *, source: str | None = None, show_rows: bool = False) -> None:
    """Writes the report on a validated or cross-validated model, as one HTML file that works offline and prints.

    It opens with the date, jaxbn's version and the model's settings, and then a verdict and cautions in plain words.
    Then come the comparison with other models, calibration, the adjusted effects, the slices and groups where the model
    is wrong, decisions with example cases, and the data with its drift. It speaks of the evaluation's `positive` class
    throughout. For another class, give it `evaluation.about(name)`.

    With more than two classes, the calibration, slices and thresholds are for that class against the rest, and the
    effects are against the commonest other class. If a class is rare and there are no costs, the report leaves out
    accuracy, since the most probable class then says little. The check of drift does not use the `groups` that you
    give.

    docs/validation.md has the rules behind the verdict.

    Args:
        evaluation: The result of `evaluate` or `validate`.
        path: The file to write.
        source: A name for the data, such as that of its file, to show under the title.
        show_rows: Whether the example cases are rows of the evaluation, shown as bins and with their true class. By
            default they are made up, by drawing from the model.

    Raises:
        JaxbnError: If the model predicts none of the rows, or has no intervals, as with `draws=0`.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2, peers=False)
        >>> jaxbn.write_report(evaluation, "iris.html", source="Fisher's irises")
        >>> from pathlib import Path
        >>> "<h1>Predicting target</h1>" in Path("iris.html").read_text(encoding="utf-8")
        True
    """
    check_writable(path)
    if np.isnan(evaluation.proba).all():
        raise JaxbnError("A report needs predictions, and the model has none for these rows.")
    if not len(evaluation.decisions):
        raise JaxbnError("A report needs intervals, and no row has one. If the model has draws=0, fit it with draws.")
    model = evaluation.model
    with quietly():
        effects, why_no_effects = _or_reason(lambda: effects_of(evaluation))
        drift, why_no_drift = _or_reason(lambda: _drift(evaluation))
        cases, why_no_examples = _or_reason(lambda: list(examples(evaluation, show_rows)))
    by_importance = effects.terms.term[effects.terms.order == 1].tolist() if effects else []
    groups = main_groups(tables.large_groups(evaluation))
    page = _template().render(
        evaluation=evaluation,
        model=model,
        structure=model.fitted_.model.visible,
        source=source,
        version=__version__,
        today=date.today().isoformat(),
        settings=settings.chosen_settings(model),
        constraints=settings.constraints(model),
        show_rows=show_rows,
        subject=wording.subject(evaluation),
        events=int((evaluation.truth == evaluation.positive_index).sum()),
        is_weighted=not np.allclose(evaluation.weights, 1),
        n_groups=len(np.unique(evaluation.groups)),
        is_effective=model.weighting == "sampling" or not model.fitted_.counts_cases,
        accuracy_misleads=thresholds.accuracy_misleads(evaluation),
        findings=verdict.findings(evaluation, drift),
        pictures=_pictures(evaluation, groups),
        effects=effects,
        why_no_effects=why_no_effects,
        groups=groups,
        thresholds=thresholds.table(evaluation),
        examples=cases,
        why_no_examples=why_no_examples,
        score_drift=None if drift is None else drift.iloc[0],
        why_no_drift=why_no_drift,
        columns=tables.columns(evaluation, by_importance, drift)[:MOST_COLUMNS],
        thinnest=model.thinnest_cells(MOST_THIN_CELLS),
    )
    with replacing(path) as file:
        file.write(page)


def _or_reason(work: Callable[[], Part]) -> tuple[Part | None, str]:
    """A part of the page, or the reason why a model that is too large or too old cannot give it."""
    try:
        return work(), ""
    except JaxbnError as error:
        return None, str(error)


def _drift(evaluation: Evaluation) -> pd.DataFrame | None:
    """How validated rows differ from training. Frequencies are already expanded, so the weights count as a sample's."""
    if not evaluation.validated:
        return None
    rows = as_inputs(evaluation, evaluation.X)
    group_weights = np.bincount(evaluation.groups, evaluation.weights)
    if len(group_weights) < evaluation.rows:  # A column may be the same throughout a group, so each is one case.
        frequencies = evaluation.weights / weight_of_a_case(group_weights)
        return evaluation.model.drift(rows, frequencies, weighting="frequency")
    return evaluation.model.drift(rows, evaluation.weights, weighting="sampling")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    formats = (wording.percent, wording.round_percent, wording.number, wording.significant, wording.ratio)
    environment.filters |= {function.__name__: function for function in formats} | {"count": "{:,.0f}".format}
    environment.tests["finite"] = math.isfinite
    helpers = {"verdict": verdict, "tables": tables, "lead_on": lead_on}
    helpers |= {"with_interval": wording.with_interval, "gini": wording.gini}
    text = files("jaxbn.evaluation.report").joinpath("report.html").read_text("utf-8")
    return environment.from_string(text, helpers | {"MOST_LISTED": MOST_LISTED})


def _pictures(evaluation: Evaluation, groups: pd.DataFrame) -> dict[str, Picture]:
    """The pictures of the evaluation and the graph, by name. One that would have nothing to show is left out."""
    n_classes = len(evaluation.model.classes_)
    pictures = {"calibration": picture(partial(plot_calibration, evaluation))}
    for score in ("log_loss", "auc"):
        if n_rivals := len(rivals_of(evaluation, score)):
            pictures[score] = picture(partial(plot_peers, evaluation, score=score), height=0.6 + 0.25 * n_rivals)
    if len(groups) > 2:  # Two groups are compared as easily in their table.
        pictures["groups"] = picture(partial(draw_groups, evaluation, groups), height=0.9 + 0.16 * len(groups))
    if evaluation.outcomes.has_both:
        pictures["decision_curve"] = picture(partial(plot_decision_curve, evaluation), height=2.7)
        pictures["roc"] = picture(partial(plot_roc, evaluation, others=False), height=2.7)
    if n_classes > 2 or not thresholds.accuracy_misleads(evaluation):
        # Past six classes, the confusion matrix grows with them, up to the full width.
        growth = min(FULL_WIDTH - HALF_WIDTH, 0.2 * max(0, n_classes - 6))
        pictures["confusion"] = picture(
            partial(plot_confusion, evaluation), width=HALF_WIDTH + growth, height=2.5 + growth
        )
        pictures["referrals"] = picture(partial(plot_referrals, evaluation), height=2.5)
    structure = evaluation.model.fitted_.model.visible
    if len(structure.variables) <= MOST_DRAWN:
        height = HALF_WIDTH if len(structure.variables) - 1 > SMALL_RING else 2.0
        pictures["graph"] = picture(partial(plot_graph, structure, evaluation.model.target_), height=height)
    return pictures
