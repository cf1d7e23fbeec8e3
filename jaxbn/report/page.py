"""The model report: one HTML file with its pictures inside."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxbn.classifier.decisions import weighed
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.errors import JaxbnError, Notice
from jaxbn.evaluation.result import Evaluation
from jaxbn.inference.sampling import sample
from jaxbn.io.files import PathLike, check_writable, replacing
from jaxbn.report import evaluation_plots, model_plots, verdict

MOST_COLUMNS = 12
MOST_DRAWN = 150
THINNEST = 12
CANDIDATES = 500
"""The examples are chosen among so many cases."""


def write_report(evaluation: Evaluation, path: PathLike, *, source: str | None = None, show_rows: bool = False) -> None:
    """Write the report on a cross-validated model. `source` names the data.

    Its example cases are made up. With `show_rows` they are training rows instead, as bins, with their true class.
    """
    import jinja2

    check_writable(path)
    if not len(evaluation.decisions):
        raise JaxbnError("A report needs intervals, and the model was evaluated with draws=0.")
    model = evaluation.model
    structure = evaluation.model._model.visible
    with warnings.catch_warnings(action="ignore", category=Notice):
        evidence = evaluation.evidence(MOST_COLUMNS)
        examples = _examples(evaluation, show_rows)
    wide = 4.2 + min(3.3, 0.14 * max(0, len(model.classes_) - 4))
    ring = len(structure.variables) > 13
    pictures = {
        "graph": _picture(partial(model_plots.plot_graph, structure, model.target_), 7.5, 7.5 if ring else 4.2)
        if len(structure.variables) <= MOST_DRAWN
        else None,
        "confusion": _picture(partial(evaluation_plots.plot_confusion, evaluation), wide, wide - 0.6),
    }
    for name in ("roc", "calibration", "referrals"):
        pictures[name] = _picture(partial(getattr(evaluation_plots, f"plot_{name}"), evaluation), 4.2, 3.6)
    panels = {
        name: _picture(
            partial(model_plots.plot_evidence, evidence, name), 4.2, 1 + 0.17 * min(20, part.value.nunique())
        )
        for name, part in evidence.groupby("column", sort=False)
    }
    template = files("jaxbn.report").joinpath("report.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template).render(
        e=evaluation, model=model, structure=structure, source=source, pictures=pictures, panels=panels,
        examples=examples, show_rows=show_rows, quality=verdict.quality(evaluation),
        cautions=verdict.cautions(evaluation),
        kind=verdict.kind(evaluation), share=verdict.percent,
        dated=[column.name for column in model._model.columns if column.dated],
        thinnest=model.thinnest_cells(THINNEST), missing=evaluation.X.isna().mean(),
    )  # fmt: skip
    with replacing(path) as file:
        file.write(page)


def _made_up_cases(model: BNClassifier, missing: pd.Series) -> pd.DataFrame:
    """Cases drawn from the model's own network. The last lacks the column that is most often `missing`, if any is."""
    with jax.enable_x64(False):
        data = np.array(sample(jax.random.key(0), model.network_, CANDIDATES))
    columns = model._model.columns
    structure = model._model.structure
    if missing.max() > 0:
        data[-1, structure.index(missing.idxmax())] = -1
    values = {
        column.name: np.array([column.example(state) for state in (*range(len(column.states)), -1)], object)
        for column in columns
    }
    return pd.DataFrame({name: own[data[:, structure.index(name)]] for name, own in values.items()})


def _examples(evaluation: Evaluation, show_rows: bool) -> list[dict[str, Any]]:
    """A clear case, a borderline one, the least certain, and one with a gap."""
    model = evaluation.model
    X = evaluation.X if show_rows else _made_up_cases(model, evaluation.X.isna().mean())
    some = np.unique(np.linspace(0, len(X) - 1, CANDIDATES).astype(int))
    proba = model.predict_proba(X.iloc[some])
    (lower, upper) = model.predict_interval(X.iloc[some])
    regret = weighed(proba, lower, upper, evaluation.costs).regret.to_numpy()
    ranked = pd.Series(regret, some).dropna().sort_values()
    width = pd.Series((upper - lower).max(1), some)
    gaps = X.iloc[some].isna().any(axis=1).to_numpy()
    chosen = {
        "A clear case" if ranked.iloc[0] <= 0 else "The clearest case": ranked.index[(ranked <= 0).sum() // 4],
        "A case at the edge of being settled": ranked.abs().idxmin(),
        "A case with a wide interval": width.idxmax(),
        **({"A case with a missing value": some[gaps][0]} if gaps.any() else {}),
    }
    titles = {row: title for title, row in reversed(chosen.items())}
    cases = X.iloc[list(titles)[::-1]]
    table = model.predict_table(cases, decide=True)
    reasons = model.explain(cases)
    examples = []
    for k, (row, title) in enumerate(reversed(titles.items())):
        line = table.iloc[k]
        own = reasons[reasons.row == k]
        state = own.state.iloc[0]
        lines = min(len(own), model_plots.MOST_REASONS + 2)
        examples.append(
            {
                "title": title,
                "line": line,
                "state": state,
                "ends": [line[f"{kind}_{state}"] for kind in ("p", "lower", "upper")],
                "truth": model.classes_[evaluation.truth[row]] if show_rows else None,
                "find_out": own.column[own.find_out].tolist(),
                "picture": _picture(partial(model_plots.plot_reasons, reasons, row=k), 7.5, 0.8 + 0.2 * lines),
            }
        )
    return examples


def _picture(draw: Callable[..., object], width: float, height: float) -> dict[str, Any]:
    """An SVG in a data address. Its words are left as text, so that the browser's fonts draw any script."""
    import matplotlib
    from matplotlib.figure import Figure

    content = io.BytesIO()
    style = {"svg.fonttype": "none", "svg.hashsalt": "jaxbn", "font.size": 9}
    with matplotlib.rc_context(style), warnings.catch_warnings(), np.errstate(invalid="ignore"):  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return {"address": "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode(), "wide": width > 5}
