"""Reads the column that results are broken down by, and gives the results for each of its groups."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxbn.classifier.class_settings import Costs
from jaxbn.classifier.fitted.model import ByClass
from jaxbn.core.model.values import commonest_spellings, distinct, read_numbers, recode, storable, to_number
from jaxbn.errors import JaxbnError, TooLargeError, notify, plural
from jaxbn.evaluation.outcomes import Outcomes
from jaxbn.evaluation.scores import SCORE_LABELS, class_statistics, scores, with_errors
from jaxbn.evaluation.slices import MISSING, range_label, ranges
from jaxbn.tables.columns import dates
from jaxbn.tables.columns.spelling import dialect_of, judged

MOST_NUMBERS = 50
"""A column with more different numbers or dates than this is a measurement, and is cut into ranges."""
MOST_SUBGROUPS = 1000
"""A column with more different values than this is refused, as it is likely to be an identifier."""
FEWEST_TO_RANK = 5
"""A group needs this many rows with the class and without it for the figures of `RANKING`."""
RANKING = ("auc", "calibration_intercept", "calibration_slope", "ks")
"""These figures compare the rows that have the class with those that do not."""


def subgroups_of(by: Any, n_rows: int, rows: Int[np.ndarray, " cases"]) -> pd.Series | None:
    """The subgroup of each of these `rows` of a table, as a named categorical of text, whose order is for showing."""
    if by is None:
        return None
    column = by if isinstance(by, pd.Series) else pd.Series(by.to_pandas() if hasattr(by, "to_pandas") else by)
    if len(column) != n_rows:
        raise JaxbnError(f"`by` has {plural(len(column), 'value')} for {plural(n_rows, 'row')}; give one for each row.")
    name = "group" if column.name is None else str(column.name)
    cells = column.iloc[rows].to_frame(name)
    cells.attrs["dialect"] = dialect_of(column)
    column = judged(cells)[name]
    codes, values = distinct(column)
    is_dated = column.dtype.kind == "M"
    is_numeric = column.dtype != "category" and all(to_number(value) is not None for value in values)
    if len(values) > MOST_NUMBERS and (is_dated or is_numeric):
        numbers = dates.read_days(name, column) if is_dated else read_numbers(column)[0]
        ends = ranges(numbers[~np.isnan(numbers)])
        codes = np.where(np.isnan(numbers), -1, np.searchsorted([high for _, high in ends], numbers))
        labels = order = [range_label(low, high, is_dated) for low, high in ends]
        notify(f"{name!r} has {len(values):,} different values, so results are given for {plural(len(ends), 'range')}.")
    elif len(values) > MOST_SUBGROUPS:
        raise TooLargeError(
            f"{name!r} has {len(values):,} different values, and results are given for at most {MOST_SUBGROUPS:,}; "
            "group them. To keep a customer's rows together, use `groups` or --groups."
        )
    else:
        usual = {other: kept for kept, others in commonest_spellings(codes, values).items() for other in others}
        labels = [str(storable(usual.get(value, value))).removesuffix(" 00:00:00") for value in values]
        order = sorted(labels, key=lambda label: (is_numeric and to_number(label), label))
        if column.dtype == "category":
            order = [*(str(storable(category)) for category in column.cat.categories), *order]
    categories = pd.Index([*order, MISSING]).unique()
    codes = recode(np.where(codes < 0, len(labels), codes), categories.get_indexer([*labels, MISSING]))
    return pd.Series(pd.Categorical.from_codes(codes, categories).remove_unused_categories(), name=name)


def results_by_group(
    by: pd.Series | None, outcomes: Outcomes, truth: Int[np.ndarray, " rows"], proba: ByClass, costs: Costs
) -> pd.DataFrame:
    """The table of `Evaluation.by_group`. All arguments but the `costs` have a value for each row."""
    members = {} if by is None else by.groupby(by, observed=True).indices
    labels = [] if by is None else [label for label in by.cat.categories if label in members]
    lines = []
    for label in labels:
        rows = members[label]
        own = outcomes.among(rows)
        events = int(own.happened.sum())
        line = {"rows": len(rows), "events": events} | own.against_rate(n_lines=len(labels))
        line |= scores(truth[rows], proba[rows], costs, own.weights, own.groups)
        if min(events, len(rows) - events) >= FEWEST_TO_RANK:
            line = with_errors(class_statistics(own)) | line
        else:
            line |= {"auc": np.nan, "auc_error": np.nan}
        lines.append(line)

    figures = [name + suffix for name in dict.fromkeys([*SCORE_LABELS, *RANKING]) for suffix in ("", "_error")]
    columns = ["rows", "events", "predicted", "rate", "rate_low", "rate_high", "agrees", *figures]
    index = pd.Index(labels, name=None if by is None else by.name)
    table = pd.DataFrame(lines, index=index, columns=columns)
    # A few rows that are all alike, or all ranked rightly, do not make their figure certain.
    errors = table[figures[1::2]].astype(float)
    return table.assign(**errors.mask(np.isclose(errors, 0))).astype({"agrees": bool})
