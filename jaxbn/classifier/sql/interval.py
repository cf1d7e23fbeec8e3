"""Writes the interval of the second of two classes, by the model's own method. The first class's mirrors it."""

import math
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jaxbn.classifier.fitted.counted import CountedModel
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.tuned import TunedModel
from jaxbn.classifier.sql import arrays, joins
from jaxbn.classifier.sql.dialects import DISTRIBUTED
from jaxbn.classifier.sql.digits import in_units, looked_up
from jaxbn.classifier.sql.draws import Rank, Regression, check_drawn_tables, drawn_tables
from jaxbn.classifier.sql.states import state_field
from jaxbn.classifier.sql.steps import Steps
from jaxbn.classifier.sql.syntax import Sql, field, fill, greatest, if_unflagged, least, total
from jaxbn.classifier.sql.tables import Tables, logs_of
from jaxbn.core.learning.counts import Counts, estimate
from jaxbn.core.numerics.spread import rank_of, student_of, tail_of
from jaxbn.methods.intervals.weighted_rows import NEAR
from jaxbn.methods.loglinear.laplace import Laplace

VARIANCE_UNIT = 1e-10
"""The variance that each state adds is rounded to multiples of this."""
LARGEST_EXPONENT = 700.0
"""The limit on the size of an exponent. Past it, EXP may overflow or underflow, which PostgreSQL refuses."""


def add_interval(steps: Steps, tables: Tables, level: float) -> None:
    """Extends the chain, which has the states and the probabilities, by the ends `lo` and `hi`."""
    model = tables.model
    if isinstance(model, TunedModel):
        lower, upper = _normal_ends(steps, tables, model, level)
    else:
        assert isinstance(model, CountedModel)
        lower, upper = _ranked_ends(steps, tables, model, level)
    steps.extend("ends", {"lo": least(lower, field("p1")), "hi": greatest(upper, field("p1"))})


def counted_networks(model: CountedModel) -> list[Float[np.ndarray, "cells"]]:
    """The smoothed and the unsmoothed tables, by which `WeightedNetworks` widens a counted model's interval."""
    smoothed = model.counts if model.em is None else model.em.expected
    with jax.enable_x64(True):
        return [
            np.asarray(estimate(Counts(model.structure, jnp.asarray(counts)), prior).probs)
            for counts, prior in [(smoothed, model.prior), (model.counts, 0)]
        ]


def _normal_ends(steps: Steps, tables: Tables, model: TunedModel, level: float) -> tuple[Sql, Sql]:
    """The interval of `normal_ends`, in terms of the step `spans`."""
    assert model.errors is not None
    n_draws = model.errors.deviations.steps.shape[-1]
    steps.extend("by_row", {"variance": if_unflagged(_remainder(model))}, stored=True)
    if isinstance(model.errors, Laplace):
        _form(steps).add_regression_squares(steps, tables, Regression.of(model.errors))
    else:
        check_drawn_tables(tables, n_draws)
        shifts = drawn_tables(tables, _logs(model.plausible) - _logs(model.weighted(model.probs)))
        _form(steps).add_table_squares(steps, tables, shifts)

    z = -float(ndtri(tail_of(level)))
    half_width = fill(
        "SQRT(:per_square * squares + :per_variance * variance)",
        per_square=float(student_of(z, n_draws)) ** 2 / n_draws,
        per_variance=z**2 * VARIANCE_UNIT,
    )
    steps.extend("widths", {"half": half_width}, without=["squares", "variance"])
    ends = {"least_p": _sigmoid(fill("odds - half")), "most_p": _sigmoid(fill("odds + half"))}
    steps.extend("spans", ends, without=["odds", "half"])

    if (bound := model.bound) is None:
        return field("least_p"), field("most_p")
    first, second = bound.surprises[model.order].tolist()
    tail = float(1 - level) / 2 / bound.slack
    floor = fill("1 - (p0 + :surprises) / :tail", surprises=first, tail=tail)
    ceiling = fill("(p1 + :surprises) / :tail", surprises=second, tail=tail)
    return greatest(field("least_p"), floor), least(field("most_p"), ceiling)


def _remainder(model: TunedModel) -> Sql:
    """`Remainder.variances` of a complete row, in multiples of `VARIANCE_UNIT`."""
    if model.remainder is None:
        return total([])
    by_state = model.remainder.by_state
    return total(looked_up(in_units(by_state[at], VARIANCE_UNIT), [state_field(at)]) for at in model.features)


def _ranked_ends(steps: Steps, tables: Tables, model: CountedModel, level: float) -> tuple[Sql, Sql]:
    """The interval of `WeightedNetworks.class_ends`, in terms of the step `spans`."""
    check_drawn_tables(tables, model.draws)
    smoothed, unsmoothed = counted_networks(model)
    columns = {"smoothed": field("odds")}
    if not np.allclose(smoothed, model.probs, rtol=1e-9, atol=0):  # A given network's counts are only near its tables.
        first, second = tables.scores(model.weighted(smoothed))
        columns["smoothed"] = fill(":second - :first", first=first, second=second)
    are_zero = {name: tables.by_class(~(unsmoothed > 0), name).astype(int) for name in tables.names}
    for position in range(2):
        columns[f"zeros{position}"] = tables.sum_looked_up({name: are[position] for name, are in are_zero.items()})
    by_row = {name: if_unflagged(value) for name, value in columns.items()}
    steps.extend("by_row", by_row, without=["odds"], stored=True)

    rank = rank_of(tail_of(level), model.draws)
    ranks = _places(rank), _places(model.draws + 1 - rank)
    _form(steps).add_table_ranks(steps, tables, drawn_tables(tables, _logs(model.plausible)), model.families, *ranks)
    widened = {
        "least_odds": least(field("low"), field("smoothed")),
        "most_odds": greatest(field("high"), field("smoothed")),
    }
    steps.extend("widths", widened, without=["low", "high", "smoothed"])
    ends = {"least_p": _sigmoid(field("least_odds")), "most_p": _sigmoid(field("most_odds"))}
    steps.extend("spans", ends, without=widened)
    return (
        fill("CASE WHEN least_p < :near AND zeros1 > 0 THEN 0e0 ELSE least_p END", near=NEAR),
        fill("CASE WHEN most_p > 1 - :near AND zeros0 > 0 THEN 1e0 ELSE most_p END", near=NEAR),
    )


def _form(steps: Steps) -> ModuleType:
    """The module that sums up a row's draws for this engine."""
    return arrays if steps.dialect in DISTRIBUTED else joins


def _places(rank: float) -> Rank:
    """The whole places beside a rank, with the weights that interpolate between them."""
    below = math.floor(rank)
    fraction = float(rank % 1)
    return {below: 1 - fraction, below + 1: fraction} if fraction else {below: 1.0}


def _logs(probs: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    """A drawn cell that has underflowed in float32 counts as the least that float32 holds."""
    return logs_of(np.maximum(probs, np.finfo(np.float32).smallest_subnormal))


def _sigmoid(odds: Sql) -> Sql:
    return fill(
        "CASE WHEN :odds < -:most THEN 0e0 WHEN :odds > :most THEN 1e0 ELSE 1 / (1 + EXP(-:odds)) END",
        odds=odds,
        most=LARGEST_EXPONENT,
    )


def has_interval(model: Model) -> bool:
    return len(model.classes) == 2 and bool(model.draws) and bool(model.table_rows.any())
