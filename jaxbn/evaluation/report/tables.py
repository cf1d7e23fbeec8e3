"""Works out the report's tables from an `Evaluation`. The template words their cells."""

import numpy as np
import pandas as pd

from jaxbn.errors import plural
from jaxbn.evaluation.baselines import CLASS_SHARES, NAIVE_BAYES
from jaxbn.evaluation.report.wording import round_percent
from jaxbn.evaluation.result import Evaluation
from jaxbn.tables.columns import dates
from jaxbn.tables.columns.column import Column

FEWEST_FOR_A_RATE = 10
"""A smaller group is not shown, since its rate would all but reveal its rows' classes."""
MOST_VALUES = 6
"""The largest number of categories or cut points that a column's description lists. They fit on a line or two."""


def peers(evaluation: Evaluation) -> pd.DataFrame:
    """`Evaluation.scores`, with the two simple baselines last."""
    simple = [NAIVE_BAYES, CLASS_SHARES]
    return evaluation.scores.loc[[*evaluation.scores.index.drop(simple), *simple]]


def bands(evaluation: Evaluation) -> pd.DataFrame:
    """`Evaluation.bands`, named by percentages like every other probability on the page."""
    names = [" to ".join(round_percent(float(edge)) for edge in name.split(" to ")) for name in evaluation.bands.band]
    return evaluation.bands.assign(band=names)


def large_groups(evaluation: Evaluation) -> pd.DataFrame:
    """The lines of `Evaluation.by_group` that are large enough to show."""
    return evaluation.by_group[evaluation.by_group.rows >= FEWEST_FOR_A_RATE]


def classes(evaluation: Evaluation) -> pd.DataFrame:
    """Each class's `rows`, its `rate` and its mean `predicted` probability, with the commonest first."""
    n_classes = len(evaluation.model.classes_)
    rows = evaluation.possible
    shares = evaluation.weights[rows] / evaluation.weights[rows].sum()
    figures = {
        "rows": np.bincount(evaluation.truth, minlength=n_classes),
        "rate": np.bincount(evaluation.truth[rows], weights=shares, minlength=n_classes),
        "predicted": shares @ evaluation.proba[rows],
    }
    return pd.DataFrame(figures, evaluation.model.classes_).sort_values("rate", ascending=False, kind="stable")


def missing_shares(evaluation: Evaluation) -> pd.Series:
    """Each column's weighted share of gaps."""
    return evaluation.weights @ evaluation.X.isna() / evaluation.weights.sum()


def columns(evaluation: Evaluation, by_importance: list[str], drift: pd.DataFrame | None) -> pd.DataFrame:
    """Each column's `reading`, its `missing` share, and its line of any `drift`. Those that drifted come first."""
    readings = {column.name: _reading(column) for column in evaluation.model.fitted_.model.columns}
    table = pd.DataFrame({"reading": readings, "missing": missing_shares(evaluation)})
    table = table.loc[list(dict.fromkeys([*by_importance, *readings]))]
    if drift is None:
        return table
    return table.join(drift.set_index("column")).sort_values("alarm", ascending=False, kind="stable")


def _reading(column: Column) -> str:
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
