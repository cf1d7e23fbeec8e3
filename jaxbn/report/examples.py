"""Chooses the report's example cases, and draws their reasons."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxbn.classifier.decisions import weighed
from jaxbn.evaluation.result import Evaluation
from jaxbn.inference.sampling import sample
from jaxbn.report import verdict
from jaxbn.report.model_plots import MOST_REASONS, plot_reasons
from jaxbn.report.pictures import FULL_WIDTH, Picture, picture

CANDIDATES = 500
"""The examples are chosen among this many cases. Each needs an interval, so more would take longer."""
CLEAR_ODDS = 4
"""A case is clear only if its whole interval has these odds, both outright and as a multiple of the usual odds."""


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
    picture: Picture


def examples(evaluation: Evaluation, against: Any, show_rows: bool) -> Iterator[Example]:
    """Up to four cases, with their reasons for the `positive` class `against` another."""
    model = evaluation.model
    rows = np.unique(np.linspace(0, evaluation.rows - 1, CANDIDATES).astype(int))
    X = evaluation.X.iloc[rows] if show_rows else _made_up_cases(evaluation)
    # Rows that were validated may hold categories that the model never saw, and those count as gaps.
    data = model._model.encode(X, "missing")
    predictions = model._adjusted.interval(data, 0.95, "auto", None, None)
    cases = weighed(*predictions, evaluation.costs)
    cases[["probability", "lower", "upper"]] = np.array(predictions)[..., evaluation.positive_index].T
    titles = choose(cases.dropna(), X.isna().any(axis=1).to_numpy(), evaluation)
    if not titles:
        return
    reasons = model.explain(X.iloc[list(titles)], evaluation.positive, against)
    for k, case in enumerate(cases.loc[list(titles)].itertuples()):
        lines = reasons[reasons.row == k]
        n_lines = min(lines.information.isna().sum(), MOST_REASONS + 2)  # The further two are the prior and the rest.
        yield Example(
            title=titles[case.Index],
            probability=case.probability,
            lower=case.lower,
            upper=case.upper,
            decision=model.classes_[case.chosen],
            settled=case.settled,
            truth=model.classes_[evaluation.truth[rows[case.Index]]] if show_rows else None,
            find_out=lines.column[lines.find_out].tolist(),
            picture=picture(partial(plot_reasons, reasons, row=k), FULL_WIDTH, 0.6 + 0.16 * n_lines),
        )


def _made_up_cases(evaluation: Evaluation) -> pd.DataFrame:
    """Cases drawn from the model's own network. The last lacks the column that is most often missing, if any is."""
    model = evaluation.model
    with jax.enable_x64(False):  # Otherwise the draws would depend on the caller's precision.
        data = np.array(sample(jax.random.key(0), model.network_, CANDIDATES))
    structure = model._model.structure
    missing_shares = evaluation.X.isna().mean()
    if missing_shares.max() > 0:
        data[-1, structure.index(missing_shares.idxmax())] = -1
    cases = {}
    for column in model._model.columns:
        # There is a value for each state, and last the one for a gap, which the code -1 picks.
        values = np.array([column.example(state) for state in (*range(len(column.states)), -1)], object)
        cases[column.name] = values[data[:, structure.index(column.name)]]
    return pd.DataFrame(cases)


def choose(cases: pd.DataFrame, has_gap: Bool[np.ndarray, " candidates"], evaluation: Evaluation) -> dict[int, str]:
    """The cases to show, with their titles. One is called clear only if it is, and none is shown twice."""
    if not len(cases):
        return {}
    subject = verdict.subject(evaluation)
    cases = cases.sort_values("probability", kind="stable")
    usual = verdict.usual_rate(evaluation)
    highest_odds = CLEAR_ODDS * max(1, usual / (1 - usual))
    lowest_odds = min(1, usual / (1 - usual)) / CLEAR_ODDS
    is_chosen = cases.chosen == evaluation.positive_index
    clearly_for = cases.index[cases.settled & is_chosen & (cases.lower >= highest_odds / (1 + highest_odds))]
    clearly_against = cases.index[~is_chosen & (cases.upper <= lowest_odds / (1 + lowest_odds)) & cases.settled]
    # A clear case is the middle one of its kind, so that it is not an extreme.
    titles = {}
    if len(clearly_for):
        titles[clearly_for[len(clearly_for) // 2]] = f"A clear case of {subject}"
    else:
        titles[cases.index[-1]] = f"The case with the highest probability of {subject}"
    if len(clearly_against):
        titles.setdefault(clearly_against[len(clearly_against) // 2], f"A clear case against {subject}")
    titles.setdefault((cases.upper - cases.lower).idxmax(), "A case with a wide interval")
    with_gaps = cases.index[has_gap[cases.index]].difference(list(titles))
    if len(with_gaps):
        titles[with_gaps[-1]] = "A case with a missing value"
    return titles
