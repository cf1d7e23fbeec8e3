"""Lays out an `Evaluation` for reading, as titled tables of text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxbn.errors import plural
from jaxbn.evaluation.scores import SCORE_LABELS, STATISTIC_LABELS

if TYPE_CHECKING:
    from jaxbn.evaluation.result import Evaluation

MOST_THRESHOLDS = 9
"""The summary shows up to this many points of the decision curve."""
MOST_SLICES = 5
"""It shows this many of the slices that disagree."""
MOST_GROUPS = 20
"""It shows this many groups: those that disagree, and then the largest."""


def with_errors(table: pd.DataFrame, name: str, digits: int = 3, sign: str = "") -> list[str]:
    """Each value of a column ± its standard error, as text. A dash stands for a value that the rows cannot give."""
    return [_with_error(value, error, digits, sign) for value, error in table[[name, f"{name}_error"]].to_numpy()]


def _with_error(value: float, error: float, digits: int, sign: str = "") -> str:
    if np.isnan(value):
        return "-"
    return f"{value:{sign}z.{digits}f}" + ("" if np.isnan(error) else f" ± {error:.{digits}f}")


def sections(evaluation: "Evaluation") -> Iterator[str | pd.DataFrame]:
    """The sentences and tables of the summary, in order. A table follows its title."""
    method = "Validation" if evaluation.validated else f"{evaluation.folds}-fold cross-validation"
    yield f"{method} on {plural(evaluation.rows, 'row')}, ± one standard error"
    yield evaluation.table().T
    if not np.isnan(evaluation.gini):
        yield f"This model's Gini coefficient is {_with_error(evaluation.gini, evaluation.gini_error, 4)}."
    others = evaluation.scores[1:].dropna(how="all")
    yield f"Each other model's score minus this model's, on the same rows. {evaluation.comparison}"
    differences = {label: with_errors(others, f"{name}_difference", 4, "+") for name, label in SCORE_LABELS.items()}
    yield pd.DataFrame(differences, index=others.index)[["Log loss", "AUC", "Cost"]]

    yield f"For the class {evaluation.judged}"
    statistics = [_with_error(value, error, 4) for value, error in evaluation.statistics.to_numpy()]
    yield pd.DataFrame({"": statistics}, index=list(STATISTIC_LABELS.values()))
    yield evaluation.calibration_verdict
    bands = evaluation.bands
    if len(bands):
        yield _rates(bands).assign(agrees=np.where(bands.agrees, "yes", "no")).set_axis(bands.band.tolist())

    yield f"Net benefit of treating as {evaluation.judged} from a threshold up; treating none has 0"
    yield _net_benefits(evaluation.decision_curve)
    if len(evaluation.referrals):
        yield "Decisions that hold across the 95% interval, and those to refer"
        yield evaluation.referrals.round(3)
    if evaluation.by is not None:
        yield from _groups(evaluation.by_group, str(evaluation.by.name))
    yield from _slices(evaluation.slices)


def _rates(table: pd.DataFrame) -> pd.DataFrame:
    text = ("{:.4f}" if table.predicted.min() < 0.01 else "{:.3f}").format
    rates = [f"{text(line.rate)} ({text(line.rate_low)} to {text(line.rate_high)})" for line in table.itertuples()]
    return pd.DataFrame({"rows": table.rows, "predicted": table.predicted.map(text), "rate": rates})


def _net_benefits(curve: pd.DataFrame) -> pd.DataFrame:
    step = next(step for step in (1, 2, 5, 10, 20) if len(curve) // step <= MOST_THRESHOLDS)
    shown = curve[step - 1 :: step]
    labels = {"net_benefit": "this model", "treat_all": "treating all", "gain": "gain on all or none"}
    cells = {label: with_errors(shown, name, 4) for name, label in labels.items()}
    return pd.DataFrame(cells, index=shown.threshold.map("{:g}".format).tolist())


def _groups(table: pd.DataFrame, name: str) -> Iterator[str | pd.DataFrame]:
    kept = table.sort_values(["agrees", "rows"], ascending=[True, False]).index[:MOST_GROUPS]
    shown = table[table.index.isin(kept)]
    yield f"By {name}" + (f", {len(shown)} of {len(table):,} groups" if len(shown) < len(table) else "")
    labels = {"auc": "AUC", "calibration_slope": "slope"}
    cells = {label: with_errors(shown, name, 2) for name, label in labels.items()}
    yield _rates(shown).assign(agrees=np.where(shown.agrees, "yes", "no"), **cells).rename_axis(None)


def _slices(table: pd.DataFrame) -> Iterator[str | pd.DataFrame]:
    if not len(table):
        yield "No slice of one column disagrees with its predictions by more than chance."
        return
    shown = table[:MOST_SLICES]
    count = f", {len(shown)} of {len(table):,}" if len(shown) < len(table) else ""
    yield f"Slices where predictions and outcomes disagree{count}"
    notes = np.where(shown.specific, "", "in line with all rows")
    names = [f"{line.column}: {line.slice}" for line in shown.itertuples()]
    yield _rates(shown).assign(**{"": notes}).set_axis(names)
