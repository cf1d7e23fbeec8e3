"""Plots how one column's shares moved between training and new rows."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jaxbn.errors import JaxbnError, not_found
from jaxbn.evaluation.report.drawing import axes_or_new, literal

MOST_BARS = 40
"""The largest number of values that can be labelled. By default, every numeric column has fewer bins."""


def plot_drift(drift: pd.DataFrame, column: str | None = None, ax: Axes | None = None) -> Axes:
    """Plots the share of each of a column's bins or categories, in training and in the new rows.

    Args:
        drift: The result of `BNClassifier.drift`.
        column: A column's name, or "(score)". By default it is the line with the largest PSI, and one with an alarm if
            there is any.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.

    Returns:
        The axes. Of more than 40 values, they show those whose shares moved most.

    Raises:
        JaxbnError: If the result has no such column that could be read, or did not come from `drift`.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
        >>> jaxbn.plot_drift(model.drift(X[50:]), "petal width (cm)").get_legend_handles_labels()[1]
        ['training', 'new rows']
    """
    if "shares" not in drift.attrs:
        raise JaxbnError("This table does not hold the columns' shares; plot the frame that `drift` returned.")
    by_column = drift.attrs["shares"]
    lines = drift[drift["column"].isin(by_column)].sort_values(["alarm", "psi"], ascending=False)
    if lines.empty:
        raise JaxbnError("There is nothing to plot, since no column could be read.")
    column = lines["column"].iloc[0] if column is None else column
    if column not in lines["column"].tolist():
        raise not_found("column", column, lines["column"])
    line = lines[lines["column"] == column].iloc[0]
    shares = pd.DataFrame(by_column[column], columns=["value", "training", "new"])
    moves = (shares["new"] - shares["training"]).abs()
    shares = shares.loc[moves.nlargest(MOST_BARS).index].sort_index()
    places = np.arange(len(shares))
    ax = axes_or_new(ax)
    ax.barh(places - 0.2, shares["training"], height=0.4, color="0.65", label=drift.attrs["reference"])
    ax.barh(places + 0.2, shares["new"], height=0.4, color="C0", label="new rows")
    names = [literal(value, longest=30) for value in shares["value"]]
    ax.set_yticks(places, names, fontsize=min(10, 220 / len(shares)))
    subject = by_column[column].get("of", column)
    ax.set(ylim=(len(shares) - 0.4, -0.6), xlabel="Share of rows", ylabel=literal(subject, longest=40))
    ax.xaxis.set_major_formatter(PercentFormatter(xmax=1))
    psi = "" if np.isnan(line["psi"]) else f"PSI {line['psi']:.3f}: "
    ax.set_title(psi + literal(line["change"] or "within chance"), fontsize="medium", loc="left")
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
