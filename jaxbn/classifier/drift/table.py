"""Puts together the result of `BNClassifier.drift`: a line for the score, and one for each column."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit

from jaxbn.classifier.drift.chance import Histogram
from jaxbn.classifier.drift.counting import GAP, UNSEEN, NewRows
from jaxbn.classifier.drift.lines import DriftFinding, Line, column_line, score_line
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.profile import Profile, StateCounts
from jaxbn.errors import notify
from jaxbn.tables.columns import binning

SCORE = "(score)"
"""The name of the score's line. It gets more brackets if a column has the same name."""
MAGNITUDES = {"tiny": 0.02, "small": 0.1, "moderate": 0.25, "large": np.inf}
"""The index, beyond what chance gives, up to which a change has each name. 0.1 and 0.25 are the customary limits, and
0.02 is a shift of about a seventh of a standard deviation."""
COLUMNS = [
    *("column", "alarm", "magnitude", "change", "psi", "psi_by_chance", "p_value"),
    *("gaps_training", "gaps_new", "unseen", "unseen_values", "below_range", "above_range"),
]
NO_SCORE = "not compared, since the training rows were not scored with the final tables; use fit or fit_file"
NOT_SCORED = "not compared, since a column cannot be read"


def drift_table(
    profile: Profile, new: NewRows, class_shares: Float[np.ndarray, "classes"] | None, alpha: float, min_psi: float
) -> pd.DataFrame:
    """Compares the `new` rows with the `profile`, and with `class_shares` also with the population that those give."""
    lines = _lines(profile, new, class_shares=None)
    reference = "training"
    if class_shares is not None:
        as_population = _lines(profile, new, class_shares)
        if _excess_psi(as_population) <= _excess_psi(lines):
            lines = as_population
            reference = "population"
        else:
            notify(
                "The new rows are more like the training sample than like a population with the model's class_shares, "
                "so they are compared with the sample."
            )
    tested = sum(bool(line.findings) for line in lines)
    table = pd.DataFrame([_verdict(line, tested, alpha, min_psi) | line.fields for line in lines], columns=COLUMNS)
    table["unseen_values"] = [line.fields.get("unseen_values", "") for line in lines]
    shares = {line.fields["column"]: line.shares for line in lines if line.shares}
    table.attrs = {"rows": new.rows, "reference": reference, "shares": shares}
    return table


def _verdict(line: Line, tested: int, alpha: float, min_psi: float) -> dict[str, Any]:
    """Judges one line, with Bonferroni's correction for the number of lines that were `tested`."""
    found = [finding for finding in line.findings if finding.p_value * tested < alpha]
    # A column that is absent or cannot be read has no index, and is the largest change of all.
    excess = max(line.fields.get("psi", np.inf) - line.fields.get("psi_by_chance", 0), 0)
    magnitude = next(name for name, limit in MAGNITUDES.items() if excess <= limit)
    return {
        "alarm": bool(found and excess >= min_psi),
        "magnitude": magnitude if found else "none",
        "change": _words(found),
        "p_value": float(np.minimum(line.p_value * tested, 1)),
    }


def _words(found: list[DriftFinding]) -> str:
    """What the tests found. A shift also changes the shape, single bins and heaps, so only the first is told."""
    of_values = [finding for finding in found if finding.test in ("trend", "shape", "state", "heap")]
    return "; ".join(finding.words for finding in found if finding not in of_values[1:])


def _excess_psi(lines: list[Line]) -> float:
    """The sum of the lines' stability indices, beyond what chance gives."""
    return sum(line.fields.get("psi", 0) - line.fields.get("psi_by_chance", 0) for line in lines)


def _lines(profile: Profile, new: NewRows, class_shares: np.ndarray | None) -> list[Line]:
    model = new.model
    lines = [_score_line(new, class_shares)]
    for column in model.columns:
        counts = profile.columns[column.name]
        if class_shares is not None and counts.cases[-1].any():
            counts = _split_by_class(model, column.name, counts)
        # Training has no values beyond its range, and its blank state holds gaps.
        places = np.append(np.arange(len(column.filled)), [len(column.states)] * (1 + column.blank))
        old = _histogram(model, counts, class_shares).merged(places, len(column.states) - GAP)
        strays = profile.strays.get(column.name, 0) * old.total / counts.cases.sum()
        old.cases[UNSEEN] = old.squares[UNSEEN] = strays
        counted = new.columns[column.name]
        scale = counted.histogram.scale()
        counted = replace(counted, histogram=counted.histogram.times(scale), heap=counted.heap.times(scale))
        lines.append(column_line(column, old, counted, profile.heaps.get(column.name)))
    return lines


def _score_line(new: NewRows, class_shares: np.ndarray | None) -> Line:
    """The line of the class whose score moved most clearly, allowing for the number of classes."""
    model = new.model
    title = SCORE
    while title in new.columns:
        title = f"({title})"
    if not (new.bins and new.are_readable):
        return Line({"column": title, "magnitude": "", "change": NOT_SCORED if new.bins else NO_SCORE}, [], {})
    lines = []
    for bins, histogram in zip(new.bins, new.scores, strict=True):
        name = f"the probability of {model.classes.tolist()[bins.position]!r}"
        labels = list(binning.labels(bins.cuts, lambda cut: f"{expit(cut):.3g}"))
        fitted, held_out = (_histogram(model, c, class_shares).part(slice(-1)) for c in (bins.fitted, bins.held_out))
        lines.append(score_line(name, labels, fitted, held_out, histogram.times(histogram.scale())))
    line = min(lines, key=lambda line: (min(line.p_value, 1), -line.fields.get("psi", 0)))
    findings = [finding._replace(p_value=finding.p_value * len(lines)) for finding in line.findings]
    return Line(line.fields | {"column": title}, findings, line.shares)


def _histogram(model: Model, counts: StateCounts, class_shares: np.ndarray | None) -> Histogram:
    """Training's cases, weighted to any `class_shares`. The last bin has the gaps."""
    cases = counts.cases.sum(0)
    if class_shares is None:
        return Histogram(cases, cases if counts.squares is None else counts.squares)
    by_class = counts.cases[:-1]
    factors = class_shares[np.argsort(model.order)] / np.maximum(by_class.sum(1), 1e-300) * by_class.any(1)
    mean_weights = 1 if counts.squares is None else counts.squares / np.maximum(cases, 1e-300)
    weighted = Histogram(factors @ by_class, factors**2 @ by_class * mean_weights)
    return weighted.times(weighted.scale())


def _split_by_class(model: Model, name: str, counts: StateCounts) -> StateCounts:
    """Deals out the cases whose class was not kept, by the model's prediction from that column's value alone."""
    states = counts.cases.shape[1] - 1
    rows = np.full((states + 1, len(model.structure.variables)), -1, np.int16)
    rows[:states, model.structure.index(name)] = np.arange(states)
    proba = np.nan_to_num(model.proba(rows))[:, np.argsort(model.order)]
    by_class = counts.cases[:-1] + proba.T * counts.cases[-1]
    return counts._replace(cases=np.vstack([by_class, np.zeros(states + 1)]))
