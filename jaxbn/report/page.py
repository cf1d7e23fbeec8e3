"""Writes the model report: one HTML file with its pictures inside, from the template report.html."""

import warnings
from functools import cache, partial
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxbn.errors import JaxbnError, Notice, TooLargeError
from jaxbn.evaluation.result import Evaluation
from jaxbn.io.files import PathLike, check_writable, replacing
from jaxbn.report import tables, verdict
from jaxbn.report.effect_plots import MOST_CATEGORIES, ON_THE_LINE, plot_effects
from jaxbn.report.evaluation_plots import plot_calibration, plot_confusion, plot_referrals, plot_roc
from jaxbn.report.examples import examples
from jaxbn.report.model_plots import SMALL_RING, plot_graph
from jaxbn.report.pictures import FULL_WIDTH, HALF_WIDTH, Picture, picture
from jaxbn.report.validation_plots import draw_groups, plot_decision_curve, plot_peers, rivals_of

MOST_LISTED = 12
"""A table shows this many terms or slices, so that the report stays a few pages."""
MOST_COLUMNS = 25
"""The table of columns shows this many, the most important first."""
MOST_THIN_CELLS = 5
"""So many of the thinnest cells show whether the model has any to worry about."""
MOST_EFFECTS = 8
"""This many columns have their effects drawn, which fills a printed page."""
MOST_INTERACTIONS = 2
"""This many interactions are drawn, side by side."""
NEGLIGIBLE = 0.01
"""A term with less importance moves the odds by about 1%, and is not drawn."""
MOST_DRAWN = 40
"""A graph of more variables is not drawn, as its names could not be read in a small picture."""


def write_report(evaluation: Evaluation, path: PathLike, *, source: str | None = None, show_rows: bool = False) -> None:
    """Writes the report on a validated or cross-validated model, as one HTML file that works offline and prints.

    It opens with a verdict and cautions in plain words. Then come the comparison with other models, calibration, the
    adjusted effects, the slices and groups where the model is wrong, decisions with example cases, and the data. It
    speaks of the evaluation's `positive` class throughout. For another class, give it `evaluation.about(name)`.

    Args:
        evaluation: The result of `evaluate` or `validate`.
        path: The file to write.
        source: A name for the data, such as that of its file, to show under the title.
        show_rows: Whether the example cases are rows of the evaluation, shown as bins and with their true class. By
            default they are made up, by drawing from the model.

    Raises:
        JaxbnError: If the model has no intervals, as with `draws=0`.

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
    if not len(evaluation.decisions):
        raise JaxbnError("A report needs intervals, and no row has one. If the model has draws=0, fit it with draws.")
    model = evaluation.model
    with warnings.catch_warnings(action="ignore", category=Notice):
        effects = _effects(evaluation)
        cases = list(examples(evaluation, effects["against"], show_rows))
    groups = tables.groups(evaluation)
    places = {name: place for place, name in enumerate(effects["columns"])}
    columns = sorted(model._model.columns, key=lambda column: places.get(column.name, len(places)))
    page = _template().render(
        evaluation=evaluation,
        model=model,
        source=source,
        show_rows=show_rows,
        subject=verdict.subject(evaluation),
        events=int((evaluation.truth == evaluation.positive_index).sum()),
        is_weighted=not np.allclose(evaluation.weights, 1),
        pictures=_pictures(evaluation, groups),
        effects=effects,
        slices=evaluation.slices[:MOST_LISTED],
        groups=groups,
        thresholds=tables.thresholds(evaluation),
        examples=cases,
        columns=columns[:MOST_COLUMNS],
        missing=evaluation.X.isna().mean(),
        thinnest=model.thinnest_cells(MOST_THIN_CELLS),
        structure=model._model.visible,
    )
    with replacing(path) as file:
        file.write(page)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": verdict.percent, "number": verdict.number, "count": "{:,}".format}
    text = files("jaxbn.report").joinpath("report.html").read_text("utf-8")
    return environment.from_string(text, {"verdict": verdict, "reading": tables.reading})


def _pictures(evaluation: Evaluation, groups: pd.DataFrame) -> dict[str, Picture]:
    """The pictures of the evaluation and the graph, by name. One that would have nothing to show is left out."""
    n_classes = len(evaluation.model.classes_)
    pictures = {"calibration": picture(partial(plot_calibration, evaluation))}
    for score in ("log_loss", "auc"):
        if n_rivals := len(rivals_of(evaluation, score)):
            pictures[score] = picture(partial(plot_peers, evaluation, score=score), height=0.7 + 0.25 * n_rivals)
    if len(groups) > 1:
        draw = partial(draw_groups, evaluation, groups)
        pictures["groups"] = picture(draw, FULL_WIDTH, 0.9 + 0.18 * len(groups))
    if evaluation._outcomes.has_both:
        pictures["decision_curve"] = picture(partial(plot_decision_curve, evaluation))
        pictures["roc"] = picture(partial(plot_roc, evaluation, others=False))
    if n_classes > 2 or not verdict.accuracy_misleads(evaluation):
        # Past four classes, the confusion matrix grows with them, up to the full width.
        growth = min(FULL_WIDTH - HALF_WIDTH, 0.14 * max(0, n_classes - 4))
        pictures["confusion"] = picture(partial(plot_confusion, evaluation), HALF_WIDTH + growth, 2.5 + growth)
        pictures["referrals"] = picture(partial(plot_referrals, evaluation), height=2.5)
    structure = evaluation.model._model.visible
    if len(structure.variables) <= MOST_DRAWN:
        height = 5 if len(structure.variables) - 1 > SMALL_RING else 2.2
        pictures["graph"] = picture(partial(plot_graph, structure, evaluation.model.target_), 5, height)
    return pictures


def _effects(evaluation: Evaluation) -> dict[str, Any]:
    """What the page shows of the adjusted effects. A model that is too large to write out has only a `refusal`."""
    try:
        effects = evaluation.model.effects(evaluation.positive, scale="odds_ratio")
    except TooLargeError as error:
        return {"refusal": str(error), "against": None, "columns": []}
    terms = tables.terms(effects)
    drawn = terms[terms.importance >= NEGLIGIBLE]
    names = drawn.term[drawn.order == 1][:MOST_EFFECTS]
    lines = effects[(effects.order == 1) & effects.term.isin(names)]
    ratios = lines[["effect", "lower", "upper"]].to_numpy()
    ratios = np.append(ratios[np.isfinite(ratios) & (ratios > 0)], 1)
    limits = (ratios.min() / 1.1, ratios.max() * 1.1)
    panels = {name: _panel(effects, name, limits) for name in names}
    pairs = effects[(effects.order == 2) & effects.term.isin(drawn.term[drawn.order == 2][:MOST_INTERACTIONS])]
    return {
        "refusal": None,
        "against": effects.against.iloc[0],
        "columns": terms.term[terms.order == 1].tolist(),
        "terms": terms[:MOST_LISTED],
        "n_interactions": int((terms.order > 1).sum()),
        "panels": panels,
        "interactions": {
            pair.term: picture(partial(plot_effects, effects, (pair.column, pair.column_2)), height=3.3)
            for pair in pairs.drop_duplicates("term").itertuples()
        },
    }


def _panel(effects: pd.DataFrame, name: str, limits: tuple[float, float]) -> Picture:
    """A column's effect, with these `limits` to its odds ratios."""
    kinds = effects.kind[(effects.order == 1) & (effects.term == name)]
    is_curve = kinds.iloc[0] in ON_THE_LINE

    def draw(ax: Axes) -> None:
        ax.set(**{"ylim" if is_curve else "xlim": limits})
        plot_effects(effects, name, ax)

    return picture(draw, height=2.2 if is_curve else 0.9 + 0.15 * min(MOST_CATEGORIES, len(kinds)))
