"""Writes the model report: one HTML file with its pictures inside, from the template report.html."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import jax
import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxbn.classifier.decisions import weighed
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.errors import JaxbnError, Notice
from jaxbn.evaluation.result import Evaluation
from jaxbn.inference.sampling import sample
from jaxbn.io.files import PathLike, check_writable, replacing
from jaxbn.report import verdict
from jaxbn.report.evaluation_plots import plot_calibration, plot_confusion, plot_referrals, plot_roc
from jaxbn.report.model_plots import MOST_REASONS, MOST_VALUES, SMALL_RING, plot_evidence, plot_graph, plot_reasons

MOST_LISTED = 12
"""The report shows this many of the most telling columns, and of the thinnest cells, so that it stays a few pages."""
MOST_DRAWN = 150
"""A graph of more variables is not drawn. With this many, their names are already in the smallest type."""
CANDIDATES = 500
"""The examples are chosen among this many cases. Each needs an interval, so more would take longer."""
FULL_WIDTH = 7.5
"""The width in inches of a picture that spans the page."""
HALF_WIDTH = 4.2
"""The width in inches of a picture that stands beside another."""


def write_report(evaluation: Evaluation, path: PathLike, *, source: str | None = None, show_rows: bool = False) -> None:
    """Writes the report on a cross-validated model, as one HTML file that works offline and prints.

    It opens with a verdict and cautions in plain words. Then come the graph, the evidence by value, the scores, the
    decisions and costs, example cases, the thinnest cells, and what was done to the data.

    Args:
        evaluation: The result of `evaluate`.
        path: The file to write.
        source: A name for the data, such as that of its file, to show under the title.
        show_rows: Whether the example cases are training rows, shown as bins and with their true class. By default they
            are made up, by drawing from the model.

    Raises:
        JaxbnError: If the model was evaluated without intervals, with `draws=0`.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> evaluation = jaxbn.evaluate(jaxbn.BNClassifier(objective="likelihood"), X, y, folds=2)
        >>> jaxbn.write_report(evaluation, "iris.html", source="Fisher's irises")
        >>> from pathlib import Path
        >>> "<h1>Predicting target</h1>" in Path("iris.html").read_text(encoding="utf-8")
        True
    """
    check_writable(path)
    if not len(evaluation.decisions):
        raise JaxbnError("A report needs intervals, and the model was evaluated with draws=0.")
    model = evaluation.model
    structure = model._model.visible
    missing_shares = evaluation.X.isna().mean()
    with warnings.catch_warnings(action="ignore", category=Notice):
        evidence = evaluation.evidence(MOST_LISTED)
        examples = list(_examples(evaluation, missing_shares, show_rows))

    # Past four classes, the confusion matrix grows with them, up to the full width.
    confusion_width = min(FULL_WIDTH, HALF_WIDTH + 0.14 * max(0, len(model.classes_) - 4))
    pictures = {
        "confusion": _picture(partial(plot_confusion, evaluation), confusion_width, confusion_width - 0.6),
        "roc": _picture(partial(plot_roc, evaluation)),
        "calibration": _picture(partial(plot_calibration, evaluation)),
        "referrals": _picture(partial(plot_referrals, evaluation)),
    }
    if len(structure.variables) <= MOST_DRAWN:
        graph_height = FULL_WIDTH if len(structure.variables) - 1 > SMALL_RING else HALF_WIDTH
        pictures["graph"] = _picture(partial(plot_graph, structure, model.target_), FULL_WIDTH, graph_height)
    panels = {}
    for name, lines in evidence.groupby("column", sort=False):
        height = 1 + 0.17 * min(MOST_VALUES, lines.value.nunique())
        panels[name] = _picture(partial(plot_evidence, evidence, name), HALF_WIDTH, height)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(files("jaxbn.report").joinpath("report.html").read_text("utf-8")).render(
        evaluation=evaluation, model=model, structure=structure, source=source, show_rows=show_rows,
        verdict=verdict, pictures=pictures, panels=panels, examples=examples,
        thinnest=model.thinnest_cells(MOST_LISTED), missing=missing_shares,
        dated=[column.name for column in model._model.columns if column.dated],
    )  # fmt: skip
    with replacing(path) as file:
        file.write(page)


def _examples(evaluation: Evaluation, missing_shares: pd.Series, show_rows: bool) -> Iterator[dict[str, Any]]:
    """What the template shows of each example case."""
    model = evaluation.model
    X = evaluation.X if show_rows else _made_up_cases(model, missing_shares)
    titles = _choose_examples(evaluation, X)
    cases = X.iloc[list(titles)]
    decisions = model.predict_table(cases, decide=True)
    reasons = model.explain(cases)
    for k, (row, title) in enumerate(titles.items()):
        lines = reasons[reasons.row == k]
        state = lines.state.iloc[0]
        height = 0.8 + 0.2 * min(len(lines), MOST_REASONS + 2)  # The two further lines are the prior and the rest.
        yield {
            "title": title,
            "decision": decisions.iloc[k],
            "state": state,
            **{name: decisions[f"{name}_{state}"].iloc[k] for name in ("p", "lower", "upper")},
            "truth": model.classes_[evaluation.truth[row]] if show_rows else None,
            "find_out": lines.column[lines.find_out].tolist(),
            "picture": _picture(partial(plot_reasons, reasons, row=k), FULL_WIDTH, height),
        }


def _made_up_cases(model: BNClassifier, missing_shares: pd.Series) -> pd.DataFrame:
    """Cases drawn from the model's own network. The last lacks the column that is most often missing, if any is."""
    with jax.enable_x64(False):  # Otherwise the draws would depend on the caller's precision.
        data = np.array(sample(jax.random.key(0), model.network_, CANDIDATES))
    structure = model._model.structure
    if missing_shares.max() > 0:
        data[-1, structure.index(missing_shares.idxmax())] = -1
    cases = {}
    for column in model._model.columns:
        # There is a value for each state, and last the one for a gap, which the code -1 picks.
        values = np.array([column.example(state) for state in (*range(len(column.states)), -1)], object)
        cases[column.name] = values[data[:, structure.index(column.name)]]
    return pd.DataFrame(cases)


def _choose_examples(evaluation: Evaluation, X: pd.DataFrame) -> dict[int, str]:
    """The rows of X to show, with their titles: a clear case, a borderline one, the least certain, and one with a gap.

    A row that is chosen twice is shown once, under its first title.
    """
    rows = np.unique(np.linspace(0, len(X) - 1, CANDIDATES).astype(int))
    candidates = X.iloc[rows]
    proba = evaluation.model.predict_proba(candidates)
    lower, upper = evaluation.model.predict_interval(candidates)
    # A decision is settled if its regret is 0 or less, and the lower that is, the clearer the case.
    regret = weighed(proba, lower, upper, evaluation.costs).regret.set_axis(rows).dropna().sort_values()
    n_settled = (regret <= 0).sum()
    # The clear case is a quarter of the way down the settled ones, so that it is not an extreme.
    titles = {regret.index[n_settled // 4]: "A clear case" if n_settled else "The clearest case"}
    titles.setdefault(regret.abs().idxmin(), "A case at the edge of being settled")
    titles.setdefault(pd.Series((upper - lower).max(1), rows).idxmax(), "A case with a wide interval")
    has_gap = candidates.isna().any(axis=1).to_numpy()
    if has_gap.any():
        titles.setdefault(rows[has_gap][0], "A case with a missing value")
    return titles


def _picture(draw: Callable[..., object], width: float = HALF_WIDTH, height: float = 3.6) -> dict[str, Any]:
    """What `draw` puts on its `ax`, as an SVG in a data `address`; and whether it is too `wide` to share a line."""
    # Words are left as text, so that the browser's fonts draw any script, even one that Matplotlib's own font lacks.
    # With a fixed salt and no date, the same report is the same bytes.
    style = {"svg.fonttype": "none", "svg.hashsalt": "jaxbn", "font.size": 9}
    svg = io.BytesIO()
    with matplotlib.rc_context(style), warnings.catch_warnings(), np.errstate(invalid="ignore"):  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return {"address": "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), "wide": width > 5}
