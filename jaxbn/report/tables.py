"""Works out the report's tables from an `Evaluation` and a model's effects. The template words their cells."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from jaxbn.columns import dates
from jaxbn.columns.column import Column
from jaxbn.errors import plural
from jaxbn.evaluation.result import Evaluation
from jaxbn.report import verdict
from jaxbn.report.validation_plots import main_groups

ODDS_MULTIPLES = (0.25, 0.5, 1, 2, 4, 8)
"""The thresholds in the table have about these multiples of the class's usual odds."""
MOST_VALUES = 6
"""A column's description lists this many of its categories or cut points, which fit on a line or two."""


def thresholds(evaluation: Evaluation) -> pd.DataFrame:
    """`Evaluation.net_benefit` at round thresholds that suit the class's rate, and at any that the costs imply.

    `sensitivity` is the share of the class that is flagged, `specificity` the share of the rest that is not, and
    `precision` the share of the flagged that has the class.
    """
    exact = expit(logit(verdict.usual_rate(evaluation)) + np.log(ODDS_MULTIPLES))
    # One significant digit is kept of the distance to the nearer of 0 and 1.
    distances = np.array([float(f"{distance:.0e}") for distance in np.minimum(exact, 1 - exact)])
    rounded = np.where(exact < 0.5, distances, 1 - distances)
    implied = verdict.cost_threshold(evaluation)
    if implied is not None:
        rounded = np.append(rounded[~np.isclose(rounded, implied)], implied)
    table = evaluation.net_benefit(np.unique(rounded))
    # The net benefit and the share treated are both linear in the shares of true and false positives.
    true_positives = (table.net_benefit * (1 - table.threshold) + table.treated * table.threshold).round(12)
    false_positives = (table.treated - true_positives).round(12)
    rate = round(evaluation.rate, 12)
    return table.assign(
        sensitivity=true_positives / (rate or np.nan),
        specificity=1 - false_positives / (1 - rate or np.nan),
        precision=true_positives / table.treated.round(12),
        implied=table.threshold == implied,
    )


def groups(evaluation: Evaluation) -> pd.DataFrame:
    """The lines of `Evaluation.by_group` to show. A very small group is left out, as its rate would reveal its rows."""
    return main_groups(evaluation.by_group[evaluation.by_group.rows >= verdict.FEWEST_FOR_A_RATE])


def terms(effects: pd.DataFrame) -> pd.DataFrame:
    """A line for each column and interaction, the most important first, with its `lowest` and `highest` effects."""
    lines = effects[effects.order > 0]
    table = lines.groupby(["order", "term"], sort=False).agg(
        importance=("importance", "first"), lowest=("effect", "min"), highest=("effect", "max")
    )
    return table.reset_index().sort_values("importance", ascending=False, kind="stable")


def reading(column: Column) -> str:
    """Says how the model reads a column."""
    if column.cuts is None or column.has_a_state_for_each_value():
        names = ", ".join(map(str, column.ordinary[:MOST_VALUES]))
        more = ", …" if len(column.ordinary) > MOST_VALUES else ""
        words = f"{plural(len(column.ordinary), 'value')}: {names}{more}"
    else:
        cuts = [dates.spelt(cut) if column.dated else f"{cut:.12g}" for cut in column.cuts]
        words = f"{'Dates' if column.dated else 'Numbers'} in {plural(len(column.ordinary), 'bin')}"
        if len(cuts) > MOST_VALUES:
            words += f", with cuts from {cuts[0]} to {cuts[-1]}"
        elif cuts:
            words += f", cut at {', '.join(cuts)}"
    apart = column.states[len(column.ordinary) :]
    return f"{words}; and apart, {', '.join(map(str, apart))}" if apart else words
