"""Chooses and draws what the report shows of a model's adjusted effects."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxbn.classifier.explanation.anova import anova_of
from jaxbn.classifier.explanation.contributions import are_reversed
from jaxbn.evaluation.report.drawing import literal
from jaxbn.evaluation.report.effect_plots import MOST_CATEGORIES, ON_THE_LINE, plot_effects
from jaxbn.evaluation.report.examples import as_inputs
from jaxbn.evaluation.report.pictures import Picture, picture
from jaxbn.evaluation.report.wording import subject_label
from jaxbn.evaluation.result import Evaluation

MOST_EFFECTS = 8
"""The largest number of columns whose effects are drawn. They fill a printed page."""
MOST_INTERACTIONS = 2
"""The largest number of interactions that are drawn. They stand side by side."""
NEGLIGIBLE = 0.01
"""A term with less importance moves the odds by about 1%, and is not drawn."""
LEAST_RANGE = (0.5, 2)
"""Every plot spans at least these odds ratios, so that a small effect looks small."""
NOTABLE = float(np.log(1.25))
"""A reader would take an effect of this size, in log-odds, to point one way."""
OFTEN = 0.2
"""The report warns of a column if its interactions reverse such an effect in this share of the rows."""


class Effects(NamedTuple):
    """The adjusted effects on the odds of the evaluation's `positive` class."""

    against: Any
    terms: pd.DataFrame
    """Each `term`'s `order`, `importance`, and `lowest` and `highest` odds ratios, with the most important first."""
    panels: dict[str, Picture]
    interactions: dict[str, Picture]
    reversed: dict[str, float]
    """The drawn columns whose effect is `OFTEN` reversed by their interactions, each with that share of the rows."""


def effects_of(evaluation: Evaluation) -> Effects:
    """Ranks the model's terms, and draws the most important."""
    effects = evaluation.model.effects(evaluation.positive, scale="odds_ratio")
    by_term = effects[effects.order > 0].groupby(["order", "term"], sort=False)
    terms = by_term.agg(importance=("importance", "first"), lowest=("effect", "min"), highest=("effect", "max"))
    terms = terms.reset_index().sort_values("importance", ascending=False, kind="stable")
    drawn = terms[terms.importance >= NEGLIGIBLE]
    against = effects.against.iloc[0]
    subject = subject_label(evaluation)
    if len(evaluation.model.classes_) > 2:
        subject += f"\nagainst {literal(against, longest=18)}"
    panels = {name: _panel(effects, name, subject) for name in drawn.term[drawn.order == 1][:MOST_EFFECTS]}
    interactions = {}
    for name in drawn.term[drawn.order == 2][:MOST_INTERACTIONS]:
        first_line = by_term.get_group((2, name)).iloc[0]
        interactions[name] = picture(partial(_draw_interaction, first_line, effects, subject), height=3.1)
    return Effects(against, terms, panels, interactions, _reversed(evaluation, list(panels), against))


def _reversed(evaluation: Evaluation, names: list[str], against: Any) -> dict[str, float]:
    """The named columns whose effect is `OFTEN` reversed by their interactions, each with that share of the rows.

    An effect averages over all values of the other columns, even those that hardly occur with the column's own. So it
    can point the other way from what the column does in the rows themselves.
    """
    model = evaluation.model.predictor_.for_effects
    data = evaluation.model.encode(as_inputs(evaluation, evaluation.X))
    compared_classes = [evaluation.positive_index, model.classes.tolist().index(against)]
    pairs = np.tile(compared_classes, (len(data), 1))
    shares = {}
    for name in names:
        is_reversed = are_reversed(anova_of(model), model.structure.index(name), data, pairs, NOTABLE)
        shares[name] = float(np.average(is_reversed, weights=evaluation.weights))
    return {name: share for name, share in shares.items() if share >= OFTEN}


def _panel(effects: pd.DataFrame, name: str, subject: str) -> Picture:
    """The picture of one column's odds ratios."""
    lines = effects[(effects.order == 1) & (effects.term == name)]
    is_curve = lines.kind.iloc[0] in ON_THE_LINE
    ratios = lines[["effect", "lower", "upper"]].to_numpy()
    ratios = np.append(ratios[np.isfinite(ratios) & (ratios > 0)], LEAST_RANGE)
    limits = (ratios.min() / 1.15, ratios.max() * 1.15)

    def draw(ax: Axes) -> None:
        set_limits = ax.set_ylim if is_curve else ax.set_xlim
        set_limits(limits)
        plot_effects(lines, name, ax)
        # The column's name moves to the same corner in both kinds of plot.
        heading = ax.get_xlabel() if is_curve else ax.get_title("right")
        ax.set_title("", loc="right")
        ax.set_title(heading, loc="left", fontsize="medium", fontweight="bold")
        ax.set_xlabel("" if is_curve else f"Odds ratio for {subject}", fontsize="small")
        ax.set_ylabel(f"Odds ratio for\n{subject}" if is_curve else "", fontsize="small")

    n_categories = 0 if is_curve else min(MOST_CATEGORIES, len(lines))
    return picture(draw, height=max(2.1, 0.8 + 0.14 * n_categories))


def _draw_interaction(line: pd.Series, effects: pd.DataFrame, subject: str, ax: Axes) -> None:
    plot_effects(effects, (line.column, line.column_2), ax)
    colour_bar = ax.figure.axes[-1]
    colour_bar.set_ylabel("")  # There is more room for it above the plot.
    ax.set_title(f"Odds ratio for {subject}", loc="right", fontsize="small")
