"""Chooses the report's example cases, and lists their reasons."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool
from scipy.special import expit, logit

from jaxbn.classifier.decisions import weighed
from jaxbn.classifier.explanation.reason_words import label
from jaxbn.classifier.explanation.reasons import is_prior
from jaxbn.core.inference.sampling import sample
from jaxbn.evaluation.report.tables import missing_shares
from jaxbn.evaluation.report.wording import subject
from jaxbn.evaluation.result import Evaluation
from jaxbn.tables.columns.inputs import RESPELT

CANDIDATES = 500
"""The number of cases among which the examples are chosen. Each needs an interval, so more would take longer."""
CLEAR_ODDS = 4
"""A case is clear only if its whole interval has these odds, both outright and as a multiple of the usual odds."""
MOST_REASONS = 5
"""The number of reasons that a case lists beside the prior. The rest are added up."""


class Example(NamedTuple):
    """What the page shows of a case. The probability and its ends are of the evaluation's `positive` class."""

    title: str
    probability: float
    lower: float
    upper: float
    decision: Any
    settled: bool
    truth: Any
    find_out: list[str]
    against: Any
    reasons: pd.DataFrame
    """Each `reason` in words, with its `contribution`, its `lower` and `upper` ends, and its training `cases`."""

    @property
    def longest(self) -> float:
        """The largest size of a contribution that is finite, which sets the scale of the bars."""
        sizes = self.reasons.contribution.abs().to_numpy()
        return float(sizes[np.isfinite(sizes)].max(initial=0))


def examples(evaluation: Evaluation, show_rows: bool) -> Iterator[Example]:
    """Up to four cases, with their reasons for the `positive` class against the most probable of the others."""
    model = evaluation.model
    rows = np.unique(np.linspace(0, evaluation.rows - 1, CANDIDATES).astype(int))
    X = evaluation.X.iloc[rows] if show_rows else _made_up_cases(evaluation)
    data = model.fitted_.model.encode(X, unknown="missing")
    predictions = model.predictor_.interval(data, level=0.95)
    cases = weighed(*predictions, evaluation.costs)
    cases[["probability", "lower", "upper"]] = np.array(predictions)[..., evaluation.positive_index].T
    features = list(model.fitted_.model.features)
    has_gap = np.asarray((data[:, features] < 0).any(axis=1))
    titles = choose(cases.dropna(), has_gap, evaluation)
    if not titles:
        return
    reasons = model.explain(as_inputs(evaluation, X.iloc[list(titles)]), evaluation.positive)
    for position, case in enumerate(cases.loc[list(titles)].itertuples()):
        lines = reasons[reasons.row == position]
        yield Example(
            title=titles[case.Index],
            probability=case.probability,
            lower=case.lower,
            upper=case.upper,
            decision=model.classes_[case.chosen],
            settled=case.settled,
            truth=model.classes_[evaluation.truth[rows[case.Index]]] if show_rows else None,
            find_out=lines.column[lines.find_out].tolist(),
            against=lines.against.iloc[0],
            reasons=_largest(lines),
        )


def as_inputs(evaluation: Evaluation, X: pd.DataFrame) -> pd.DataFrame:
    """Rows like `evaluation.X` as the model's methods take them: with every training column, and not to be respelt."""
    frame = X.reindex(columns=evaluation.model.fitted_.source.inputs)
    frame.attrs[RESPELT] = True
    return frame


def _largest(lines: pd.DataFrame) -> pd.DataFrame:
    """One case's prior, its largest reasons, and the sum of the others."""
    lines = lines[lines.information.isna()]  # Only a missing value's line has an `information`.
    sizes = lines.contribution.abs().mask(is_prior(lines), np.inf)  # The prior always comes first.
    # One reason that is left over takes no more room than the line for the rest would.
    n_shown = len(lines) if len(lines) <= MOST_REASONS + 2 else MOST_REASONS + 1
    lines = lines.loc[sizes.sort_values(ascending=False, kind="stable").index]
    shown = lines[:n_shown]
    rest = lines[n_shown:]
    table = shown[["contribution", "lower", "upper", "cases"]].astype(float).reset_index(drop=True)
    table["reason"] = [label(line) for line in shown.itertuples()]
    if len(rest):
        table.loc[n_shown] = [rest.contribution.sum(), np.nan, np.nan, np.nan, f"the other {len(rest)} together"]
    return table


def _made_up_cases(evaluation: Evaluation) -> pd.DataFrame:
    """Cases drawn from the model's own network. The last lacks the column that is most often missing, if any is."""
    model = evaluation.model
    with jax.enable_x64(False):  # Otherwise the draws would depend on the caller's precision.
        data = np.array(sample(jax.random.key(0), model.network_, CANDIDATES))
    structure = model.fitted_.model.structure
    # A blank that is evidence is a state like any other, and is drawn as one.
    can_have_gap = [not column.blank for column in model.fitted_.model.columns]
    shares = missing_shares(evaluation) * can_have_gap
    if shares.max() > 0:
        data[-1, structure.index(shares.idxmax())] = -1
    cases = {}
    for column in model.fitted_.model.columns:
        # There is a value for each state, and last the one for a gap, which the code -1 picks.
        values = np.array([column.example(state) for state in (*range(len(column.states)), -1)], object)
        cases[column.name] = values[data[:, structure.index(column.name)]]
    return pd.DataFrame(cases)


def choose(cases: pd.DataFrame, has_gap: Bool[np.ndarray, " candidates"], evaluation: Evaluation) -> dict[int, str]:
    """The cases to show, with their titles. One is called clear only if it is, and none is shown twice."""
    if not len(cases):
        return {}
    cases = cases.sort_values("probability", kind="stable")
    usual_log_odds = logit(evaluation.usual_rate)
    clearly_high = expit(max(0, usual_log_odds) + np.log(CLEAR_ODDS))
    clearly_low = expit(min(0, usual_log_odds) - np.log(CLEAR_ODDS))
    is_chosen = cases.chosen == evaluation.positive_index
    clearly_for = cases.index[cases.settled & is_chosen & (cases.lower >= clearly_high)]
    clearly_against = cases.index[cases.settled & ~is_chosen & (cases.upper <= clearly_low)]

    # A clear case is the middle one of its kind, so that it is not an extreme.
    titles = {}
    if len(clearly_for):
        titles[clearly_for[len(clearly_for) // 2]] = f"A clear case of {subject(evaluation)}"
    else:
        titles[cases.index[-1]] = "One of the highest probabilities"
    if len(clearly_against):
        titles.setdefault(clearly_against[len(clearly_against) // 2], f"A clear case against {subject(evaluation)}")
    else:
        titles.setdefault(cases.index[0], "One of the lowest probabilities")
    with_gaps = cases.index[has_gap[cases.index]].difference(list(titles))
    if len(with_gaps):
        titles[with_gaps[-1]] = "A case with a missing value"
    widths = (cases.upper - cases.lower).drop(list(titles))
    if len(widths):
        titles[widths.idxmax()] = "A case with a wide interval"
    return titles
