"""Writes the interval of the second of two classes, by the model's own method. The first class's mirrors it."""

import math
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from jaxbn.fitted.counted import CountedModel
from jaxbn.fitted.model import Model
from jaxbn.fitted.tuned import TunedModel
from jaxbn.intervals.weighted_rows import NEAR
from jaxbn.learning.counts import Counts, estimate
from jaxbn.loglinear.laplace import Laplace
from jaxbn.numerics.spread import rank_of, student_of, tail_of
from jaxbn.sql import draws
from jaxbn.sql.digits import in_units, looked_up
from jaxbn.sql.states import state_field
from jaxbn.sql.syntax import Sql, Steps, carried, case, field, fill, greatest, least, select, total
from jaxbn.sql.tables import Tables, logs_of

VARIANCE_UNIT = 1e-10
"""The variance that each state adds is rounded to multiples of this."""
LARGEST_EXPONENT = 700.0
"""The exponential of more overflows, and that of less than its negative underflows, which PostgreSQL refuses."""


def add_interval(steps: Steps, tables: Tables, level: float) -> None:
    """Adds the step `ends`, which has the rows of the step `probabilities`, with the ends `lo` and `hi`."""
    model = tables.model
    if isinstance(model, TunedModel):
        lower, upper = _normal_ends(steps, tables, model, level)
    else:
        assert isinstance(model, CountedModel)
        lower, upper = _ranked_ends(steps, tables, model, level)
    ends = {"lo": least(lower, field("p1")), "hi": greatest(upper, field("p1"))}
    steps.stored("ends", select(carried("n", "p0", "p1") | ends, steps.table("spans")))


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
    few = model.errors.deviations.steps.shape[-1]
    if isinstance(model.errors, Laplace):
        draws.add_regression_errors(steps, model.errors)
    else:
        draws.check_drawn_tables(tables, few)
        draws.add_drawn_tables(steps, tables, _logs(model.plausible) - _logs(model.weighted(model.probs)))
    squares = select({"n": field("n"), "squares": fill("SUM(e * e)")}, steps.table("drawn"))
    steps.stored("spread", squares.group_by(field("n"), copy=False))

    z = -float(ndtri(tail_of(level)))
    _add_with_spread(steps, {"variance": _remainder(model)}, ["squares"])
    half_width = fill(
        "SQRT(:per_square * squares + :per_variance * variance)",
        per_square=float(student_of(z, few)) ** 2 / few,
        per_variance=z**2 * VARIANCE_UNIT,
    )
    steps.streamed(
        "widths", select(carried("n", "p0", "p1", "odds") | {"half": half_width}, steps.table("with_spread"))
    )
    ends = {"lo": _sigmoid(fill("odds - half")), "hi": _sigmoid(fill("odds + half"))}
    steps.stored("spans", select(carried("n", "p0", "p1") | ends, steps.table("widths")))

    if (bound := model.bound) is None:
        return field("lo"), field("hi")
    first, second = bound.surprises[model.order].tolist()
    tail = float(1 - level) / 2 / bound.slack
    floor = fill("1 - (p0 + :surprises) / :tail", surprises=first, tail=tail)
    ceiling = fill("(p1 + :surprises) / :tail", surprises=second, tail=tail)
    return greatest(field("lo"), floor), least(field("hi"), ceiling)


def _remainder(model: TunedModel) -> Sql:
    """`Remainder.variances` of a complete row, in multiples of `VARIANCE_UNIT`."""
    if model.remainder is None:
        return total([])
    by_state = model.remainder.by_state
    return total(looked_up(in_units(by_state[at], VARIANCE_UNIT), [state_field(at)]) for at in model.features)


def _ranked_ends(steps: Steps, tables: Tables, model: CountedModel, level: float) -> tuple[Sql, Sql]:
    """The interval of `WeightedNetworks.class_ends`, in terms of the step `spans`."""
    draws.check_drawn_tables(tables, model.draws)
    draws.add_drawn_tables(steps, tables, _logs(model.plausible), model.families)
    place = fill("ROW_NUMBER() OVER (PARTITION BY n, kin ORDER BY e)")
    steps.streamed("ranked", select(carried("n", "kin", "e") | {"place": place}, steps.table("drawn")))
    rank = rank_of(tail_of(level), model.draws)
    ends = {"low": _at_rank(rank), "high": _at_rank(model.draws + 1 - rank)}
    by_family = select(carried("n") | ends, steps.table("ranked")).group_by(field("n"), field("kin"), copy=False)
    steps.streamed("by_family", by_family)
    outer_ends = carried("n") | {"low": fill("MIN(low)"), "high": fill("MAX(high)")}
    steps.stored("spread", select(outer_ends, steps.table("by_family")).group_by(field("n"), copy=False))

    smoothed, unsmoothed = counted_networks(model)
    columns = {"smoothed": field("odds")}
    if not np.allclose(smoothed, model.probs, rtol=1e-9, atol=0):  # A given network's counts are only near its tables.
        first, second = tables.scores(model.weighted(smoothed))
        columns["smoothed"] = fill(":second - :first", first=first, second=second)
    are_zero = {name: tables.by_class(~(unsmoothed > 0), name).astype(int) for name in tables.names}
    for position in range(2):
        columns[f"zeros{position}"] = tables.sum_looked_up({name: are[position] for name, are in are_zero.items()})
    _add_with_spread(steps, columns, ["low", "high"])
    lower = _sigmoid(least(field("low"), field("smoothed")))
    upper = _sigmoid(greatest(field("high"), field("smoothed")))
    spans = carried("n", "p0", "p1", "zeros0", "zeros1") | {"lo": lower, "hi": upper}
    steps.stored("spans", select(spans, steps.table("with_spread")))
    return (
        fill("CASE WHEN lo < :near AND zeros1 > 0 THEN 0e0 ELSE lo END", near=NEAR),
        fill("CASE WHEN hi > 1 - :near AND zeros0 > 0 THEN 1e0 ELSE hi END", near=NEAR),
    )


def _at_rank(rank: float) -> Sql:
    """The value of this rank among a family's draws, interpolated between the two beside it."""
    weights = Counter({math.floor(rank): 1 - rank % 1})
    weights.update({math.ceil(rank): rank % 1})
    branches = [(fill("place = :place", place=place), float(weight)) for place, weight in weights.items()]
    return fill("SUM(e * :weight)", weight=case(branches, 0.0))


def _add_with_spread(steps: Steps, columns: dict[str, Sql], from_spread: list[str]) -> None:
    """Adds the step `with_spread`: each row's probabilities and log-odds, its `columns`, and those of `spread`."""
    columns = carried("p0", "p1", "odds") | columns
    steps.stored("by_row", select(carried("n") | columns, steps.table("probabilities")))
    steps.attached("with_spread", "by_row", list(columns), "spread", from_spread)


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
