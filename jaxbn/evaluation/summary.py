"""Formats the tables of an `Evaluation` as text, for its printed summary."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

MOST_THRESHOLDS = 9
"""The summary shows up to this many points of the decision curve."""
MOST_SLICES = 5
"""The summary shows up to this many of the slices that disagree."""
MOST_GROUPS = 20
"""The summary shows up to this many groups: those that disagree, and then the largest."""


def with_errors(table: pd.DataFrame, name: str, digits: int = 3, sign: str = "") -> list[str]:
    """Each value of a column ± its standard error, as text. A dash stands for a value that the rows cannot give."""
    return [with_error(value, error, digits, sign) for value, error in table[[name, f"{name}_error"]].to_numpy()]


def with_error(value: float, error: float, digits: int, sign: str = "") -> str:
    """One value ± its standard error, as text. With the `sign` "+", a positive value shows its sign."""
    if np.isnan(value):
        return "-"
    return f"{value:{sign}z.{digits}f}" + ("" if np.isnan(error) else f" ± {error:.{digits}f}")


def rates_table(table: pd.DataFrame) -> pd.DataFrame:
    """Each line's number of rows, its mean prediction, and its rate with the interval, as text."""
    template = "{:.4f}" if table.predicted.min() < 0.01 else "{:.3f}"
    text = template.format
    rates = [f"{text(line.rate)} ({text(line.rate_low)} to {text(line.rate_high)})" for line in table.itertuples()]
    return pd.DataFrame({"rows": table.rows, "predicted": table.predicted.map(text), "rate": rates})


def net_benefits_table(curve: pd.DataFrame) -> pd.DataFrame:
    """A few evenly spaced points of the decision curve, as text."""
    step = next(step for step in (1, 2, 5, 10, 20) if len(curve) // step <= MOST_THRESHOLDS)
    shown = curve[step - 1 :: step]
    labels = {"net_benefit": "this model", "treat_all": "treating all", "gain": "gain on all or none"}
    cells = {label: with_errors(shown, name, digits=4) for name, label in labels.items()}
    return pd.DataFrame(cells, index=shown.threshold.map("{:g}".format).tolist())


def groups_section(table: pd.DataFrame, name: str) -> Iterator[str | pd.DataFrame]:
    """Yields the title and the table of the results by group. `name` is that of the column of groups."""
    kept = table.sort_values(["agrees", "rows"], ascending=[True, False]).index[:MOST_GROUPS]
    shown = table[table.index.isin(kept)]
    yield f"By {name}" + (f", {len(shown)} of {len(table):,} groups" if len(shown) < len(table) else "")
    labels = {"auc": "AUC", "calibration_slope": "slope"}
    cells = {label: with_errors(shown, figure, digits=2) for figure, label in labels.items()}
    yield rates_table(shown).assign(agrees=np.where(shown.agrees, "yes", "no"), **cells).rename_axis(None)


def slices_section(table: pd.DataFrame) -> Iterator[str | pd.DataFrame]:
    """Yields the title and the table of the slices that disagree, or a sentence if none does."""
    if not len(table):
        yield "No slice of one column disagrees with its predictions by more than chance."
        return
    shown = table[:MOST_SLICES]
    count = f", {len(shown)} of {len(table):,}" if len(shown) < len(table) else ""
    yield f"Slices where predictions and outcomes disagree{count}"
    notes = np.where(shown.specific, "", "in line with all rows")
    names = [f"{line.column}: {line.slice}" for line in shown.itertuples()]
    yield rates_table(shown).assign(**{"": notes}).set_axis(names)
