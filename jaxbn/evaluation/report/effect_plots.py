"""Plots a column's adjusted effect, or the interaction of two columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib import colors, dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from jaxbn.core.model.values import match
from jaxbn.errors import JaxbnError, listing, not_found
from jaxbn.evaluation.report.drawing import axes_or_new, draw_dots_and_bars, draw_interval_rows, literal

MOST_CATEGORIES = 20
"""The largest number of categories that are shown, so that their labels stay legible. The commonest are chosen."""
MOST_TICKS = 12
"""The largest number of a column's bins that a heat map labels, or of its own values that a number line labels."""
LONG_TAIL = 5
"""A number line has a long tail if its length is over this multiple of the span of its middle 80% of the rows."""
UNITS = {"log_odds": "Log-odds of {}", "odds_ratio": "Odds ratio for {}", "points": "Points for {}"}
"""The label of the effect's axis on each scale, with a place for the classes."""
ON_THE_LINE = ["bin", "number", "date"]
"""The kinds of state that have a place on a number line."""


def plot_effects(
    effects: pd.DataFrame, column: str | Sequence[str], ax: Axes | None = None, *, state: Any = None
) -> Axes:
    """Plots a column's adjusted effect with its intervals, or an interaction of two columns as a heat map.

    Numbers and dates get a curve with a band, through the middles of their bins. Special codes and blanks stand apart
    on its right, and a line with a long tail is logarithmic away from zero. Categories get points with bars, and at
    most the 20 commonest are shown. An infinite effect is not drawn.

    Args:
        effects: The result of `BNClassifier.effects`, on any scale.
        column: A column's name, a pair of names, or the `term` of an interaction of two columns.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        state: The class, if `effects` has several. By default it is the first.

    Returns:
        The axes.

    Raises:
        JaxbnError: If the column, the interaction or the class is not in `effects`.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True, as_frame=True)
        >>> model = jaxbn.BNClassifier(objective="likelihood").fit(X, y)
        >>> jaxbn.plot_effects(model.effects(2, 1), "petal width (cm)").get_ylabel()
        'Log-odds of 2 against 1'
    """
    classes = effects.state.unique()
    position = 0 if state is None else match([state], classes)[0]
    if position < 0:
        raise not_found("class", state, classes)
    infinite_to_nan = {name: {np.inf: np.nan, -np.inf: np.nan} for name in ("effect", "lower", "upper")}
    effects = effects[effects.state == classes[position]].replace(infinite_to_nan)
    lines = _lines_of(effects, column)
    first = lines.iloc[0]
    compared = f"{literal(first.state, longest=20)} against {literal(first.against, longest=20)}"
    unit = UNITS[first.scale].format(compared)
    ax = axes_or_new(ax)
    if first.order == 2:
        _draw_pair(ax, lines, effects[effects.order == 1], unit)
    elif first.kind in ON_THE_LINE:
        _draw_curve(ax, lines)
        _effect_axis(ax, "y", first.scale, unit)
    else:
        _draw_categories(ax, lines)
        _effect_axis(ax, "x", first.scale, unit)
    return ax


def _lines_of(effects: pd.DataFrame, column: str | Sequence[str]) -> pd.DataFrame:
    """The lines of `effects` for a column or an interaction, named as for `plot_effects`."""
    if not isinstance(column, list | tuple):
        terms = effects[effects.order.isin([1, 2])]
        lines = terms[terms.term == str(column)]
        if not len(lines):
            raise not_found("column", column, terms.term.unique())
        return lines[lines.order == lines.order.min()]
    names = [str(name) for name in column]
    if len(names) != 2:
        raise JaxbnError(f"Plot one column or a pair of them, not {len(names)}.")
    pairs = effects[effects.order == 2]
    lines = pairs[pairs.column.isin(names) & pairs.column_2.isin(names)]
    if not len(lines):
        others = f"it has {listing(pairs.term.unique())}" if len(pairs) else "it has none at all"
        raise JaxbnError(f"The model has no interaction of {names[0]!r} and {names[1]!r}; {others}.")
    return lines


def _effect_axis(ax: Axes, which: str, scale: str, unit: str) -> None:
    """Labels the axis of the effects, "x" or "y", and draws the line of no effect."""
    draw_line = ax.axhline if which == "y" else ax.axvline
    draw_line(1 if scale == "odds_ratio" else 0, color="0.5", linewidth=0.8, zorder=1)
    ax.set(**{f"{which}label": unit})
    if scale == "odds_ratio":
        ax.set(**{f"{which}scale": "log"})
        _ratio_ticks(ax.yaxis if which == "y" else ax.xaxis)


def _ratio_ticks(axis: Any) -> None:
    """Gives a logarithmic axis plain numbers, and enough of them even if it spans less than a factor of ten."""
    low, high = sorted(axis.get_view_interval())
    span = high / low
    if span < 5:
        axis.set_major_locator(ticker.MaxNLocator(nbins=5))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if span < 300 else (1,)))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def _commonest(lines: pd.DataFrame) -> pd.DataFrame:
    return lines.loc[lines.share.nlargest(MOST_CATEGORIES).index.sort_values()]


def _draw_categories(ax: Axes, lines: pd.DataFrame) -> None:
    shown = _commonest(lines)
    labels = [f"{literal(line.value, longest=24)} · {_percent(line.share)}" for line in shown.itertuples()]
    draw_interval_rows(ax, labels, shown.effect, shown.lower, shown.upper)
    suffix = f", the commonest {MOST_CATEGORIES} values" if len(shown) < len(lines) else ""
    ax.set_title(literal(lines.column.iloc[0], longest=36) + suffix, fontsize="medium", loc="right")


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def _draw_curve(ax: Axes, lines: pd.DataFrame) -> None:
    bins = lines[lines.kind.isin(ON_THE_LINE)]
    kind = bins.kind.iloc[0]
    places = _places(bins)
    if kind == "date":
        # The edges are in days since 1970, and Matplotlib may count from another day.
        places = places + dates.date2num(np.datetime64(0, "D"))
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    if len(bins) > 2:
        ax.fill_between(places, bins.lower, bins.upper, color="C0", alpha=0.2, linewidth=0)
        ax.plot(places, bins.effect, "o-", color="C0", markersize=3, linewidth=1.4)
    else:  # A line from 0 to 1 would suggest that there are values between them.
        draw_dots_and_bars(ax, places, bins.effect, bins.lower, bins.upper, vertical=True)
        ax.margins(x=0.5)
    is_stretched = False
    if kind != "date":
        is_stretched = _stretch_tails(ax, places, bins.share.to_numpy())
        if not is_stretched:
            _number_ticks(ax, places, are_own_values=kind == "number")
        tick_format = "{x:,.10g}" if places.max() >= 1e4 else "{x:.10g}"
        ax.xaxis.set_major_formatter(ticker.StrMethodFormatter(tick_format))
    ax.set_xlabel(literal(bins.column.iloc[0], longest=36) + (" (log scale)" if is_stretched else ""))
    _draw_apart(ax, lines.drop(bins.index))


def _number_ticks(ax: Axes, places: Float[np.ndarray, "bins"], are_own_values: bool) -> None:
    """Puts the ticks at a column's few own values, or else at round numbers, with fewer if those are long."""
    if are_own_values and len(places) <= MOST_TICKS:
        ax.set_xticks(places)
    else:
        ax.locator_params(axis="x", nbins=4 if np.abs(places).max() >= 1e4 else 6, steps=[1, 2, 5, 10])


def _places(bins: pd.DataFrame) -> Float[np.ndarray, "bins"]:
    """Each bin's own value or its middle. An end bin is open, so it is drawn as if it were as wide as the next."""
    if bins.kind.iloc[0] == "number":
        return bins.value.to_numpy(float)
    cuts = bins.up_to.to_numpy(float)[:-1]
    if not len(cuts):
        return np.zeros(1)
    if len(cuts) > 1:
        widths = np.diff(cuts)
    elif bins.kind.iloc[0] == "date" or cuts[0] == 0:
        widths = np.ones(1)
    else:
        widths = np.abs(cuts)
    lowest = cuts[0] - widths[0]
    if cuts[0] > 0:  # The column may have no negative values.
        lowest = max(lowest, 0)
    edges = np.array([lowest, *cuts, cuts[-1] + widths[-1]])
    return edges[:-1] / 2 + edges[1:] / 2


def _stretch_tails(ax: Axes, places: Float[np.ndarray, "bins"], shares: Float[np.ndarray, "bins"]) -> bool:
    """Makes the number line logarithmic away from zero, if a long tail would squeeze most bins. Says whether it did."""
    low, high = np.quantile(places, [0.1, 0.9], weights=shares + 1e-12, method="inverted_cdf")
    if len(places) < 4 or np.ptp(places) <= LONG_TAIL * (high - low):
        return False
    sizes = np.abs(places[places != 0])
    small_size = np.quantile(sizes, 0.25)
    if sizes.max() < 10 * small_size:  # Within a factor of ten, a logarithm would change little.
        return False
    linear_part = 10 ** np.floor(np.log10(small_size))
    ax.set_xscale("symlog", linthresh=linear_part, linscale=0.7)
    ax.xaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
    ax.autoscale_view()
    return True


def _draw_apart(ax: Axes, lines: pd.DataFrame) -> None:
    """Draws special codes and blanks in a strip of their own, to the right of the number line."""
    if not len(lines):
        return
    line_share = max(0.5, 1 - 0.1 * len(lines))  # The number line keeps this share of the width.
    to_screen = ax.xaxis.get_transform()
    limits = ax.get_xlim()
    left, right = to_screen.transform(np.array(limits))
    ax.set_xticks([tick for tick in ax.get_xticks() if limits[0] <= tick <= limits[1]])
    ax.set_xticks([], minor=True)
    # The strip is laid out as it appears on the screen, since the number line may be logarithmic.
    strip_width = (right - left) * (1 / line_share - 1)
    middles = (np.arange(len(lines)) + 0.5) / len(lines)
    *places, end = to_screen.inverted().transform(right + strip_width * np.append(middles, 1))
    ax.axvspan(limits[1], end, color="0.95", zorder=0)
    draw_dots_and_bars(ax, places, lines.effect, lines.lower, lines.upper, vertical=True, color="C1")
    for place, value in zip(places, lines.value, strict=True):
        below_axis: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "ha": "center", "va": "top"}
        ax.text(place, -0.02, literal(value, longest=12), rotation=90, fontsize="small", color="C1", **below_axis)
    ax.set_xlim(limits[0], end)


def _draw_pair(ax: Axes, lines: pd.DataFrame, main_effects: pd.DataFrame, unit: str) -> None:
    """A heat map of the interaction alone. A dot marks each cell whose interval is wholly to one side of no effect."""
    first = lines.iloc[0]
    across, down = (main_effects[main_effects.column == name] for name in (first.column, first.column_2))
    is_ratio = first.scale == "odds_ratio"
    no_effect = 1 if is_ratio else 0
    is_clear = (lines.lower > no_effect) | (lines.upper < no_effect)
    shown_across, shown_down = _shown_in_map(across), _shown_in_map(down)

    def as_grid(values: pd.Series) -> np.ndarray:
        """The values of the cells that are shown, as `[down, across]`."""
        grid = pd.DataFrame(values.to_numpy().reshape(len(across), len(down)), index=across.index, columns=down.index)
        return np.asarray(grid.loc[shown_across.index, shown_down.index]).T

    effect = as_grid(lines.effect)
    # The colours reach equally far on both sides of no effect.
    log_effect = np.log(effect, where=effect > 0, out=np.zeros_like(effect)) if is_ratio else np.nan_to_num(effect)
    reach = np.abs(log_effect).max() or 1
    norm = colors.LogNorm(np.exp(-reach), np.exp(reach)) if is_ratio else colors.Normalize(-reach, reach)
    image = ax.imshow(effect, cmap="RdBu_r", norm=norm, aspect="auto", origin="lower", interpolation="nearest")
    ax.plot(*np.nonzero(as_grid(is_clear).T), ".", color="0.1", markersize=2)
    _label_map_axis(ax.xaxis, shown_across)
    _label_map_axis(ax.yaxis, shown_down)
    for label in ax.get_xticklabels():
        label.set(rotation=45, ha="right", rotation_mode="anchor")
    bar = ax.figure.colorbar(image, ax=ax, label=unit)
    if is_ratio:
        _ratio_ticks(bar.ax.yaxis)


def _shown_in_map(lines: pd.DataFrame) -> pd.DataFrame:
    """The lines of a column that a heat map shows: all its bins, or its commonest categories."""
    return lines if lines.kind.iloc[0] in ON_THE_LINE else _commonest(lines)


def _label_map_axis(axis: Axis, lines: pd.DataFrame) -> None:
    """Names a heat map's axis after its column, and labels every category and evenly spaced bins."""
    is_bin = lines.kind.isin(ON_THE_LINE).to_numpy()
    step = np.ceil(len(lines) / MOST_TICKS)
    positions = np.arange(len(lines))
    # A bin that is nearer than a step to a special code or a blank would have its label overlap theirs.
    has_room = is_bin.all() | (positions + step <= is_bin.sum())
    ticks = np.flatnonzero(~is_bin | ((positions % step == 0) & has_room))
    axis.set_ticks(ticks, [literal(value, longest=24) for value in lines.value.iloc[ticks]], fontsize="small")
    axis.set_label_text(literal(lines.column.iloc[0], longest=36))
