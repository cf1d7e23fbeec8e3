"""Assembles the SELECT that scores a table. Its steps encode the cells, flag some rows and score the rest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from sqlglot import exp

from jaxbn.columns.spelling import Known
from jaxbn.errors import TooLargeError, listing
from jaxbn.fitted.counted import CountedModel
from jaxbn.fitted.model import Model
from jaxbn.fitted.profile import Profile
from jaxbn.model.encoding import Unknown, check_unknown
from jaxbn.model.structure import plain
from jaxbn.sql import names
from jaxbn.sql.dialects import TESTED, dialect_named, written
from jaxbn.sql.digits import check_numbers
from jaxbn.sql.interval import LARGEST_EXPONENT, add_interval, counted_networks, has_interval
from jaxbn.sql.states import UNKNOWN, ColumnReader, add_states
from jaxbn.sql.syntax import (
    Sql,
    Steps,
    at_least,
    carried,
    case,
    field,
    fill,
    greatest,
    identifier,
    least,
    select,
    total,
)
from jaxbn.sql.tables import LOG_OF_ZERO, Tables

MOST_COLUMNS = 400
"""The most columns that are read or kept. A step has up to four fields for each, and PostgreSQL allows 1,664."""
MOST_CLASSES = 100
"""Choosing a class takes a comparison for each pair of them."""
FLAG = "flag"
"""This output says why a row has no result. It is NULL in every other row."""


def statement(
    model: Model,
    table: str | Sequence[str],
    *,
    inputs: Sequence[str],
    known: Known,
    unknown: Unknown,
    costs: Float[np.ndarray, "classes classes"] | None,
    level: float | None,
    keep: Sequence[str],
    columns: Mapping[str, str],
    dialect: str | None,
) -> str:
    """Does the work of `BNClassifier.to_sql`. The `inputs` are the names of all columns of the training table."""
    check_unknown(unknown)
    dialect = dialect_named(dialect)
    source = names.table_named(table)
    if level is not None and not has_interval(model):
        level = None
    if level is not None:
        model.check_level(level)
    tables = _tables(model, with_interval=level is not None)
    _check_size(tables, len(keep))
    outputs = _outputs(model, costs, with_interval=level is not None)
    names.check_kept(keep, outputs)
    in_table = names.names_in_table(inputs, tables.read, columns, dialect)

    readers = [
        ColumnReader(column, model.structure.index(column.name), known, unknown == "error", dialect)
        for column in model.columns
        if column.name in tables.read
    ]
    cells = {reader.position: names.cell_of(in_table[reader.column.name]) for reader in readers}
    kept = {f"kept{position}": names.cell_of(name) for position, name in enumerate(keep)}
    states = [tables.state(reader.column.name).name for reader in readers]
    steps = Steps(source.name, dialect)
    add_states(steps, names.requiring(source, [cell.name for cell in cells.values()]), cells, readers, kept)
    flagged = carried("n", *kept, *states) | {FLAG: _flag(tables, [reader.column.name for reader in readers])}
    steps.stored("flagged", select(flagged, steps.table("states")))
    scorable = select(carried("n", *states), steps.table("flagged"))
    steps.stored("scorable", scorable.where(fill("flag IS NULL"), copy=False))
    _add_probabilities(steps, tables, states)
    proba = [f"p{position}" for position in range(len(model.classes))]
    if level is None:
        steps.attached("results", "flagged", [*kept, FLAG], "probabilities", proba)
    else:
        add_interval(steps, tables, level)
        steps.attached("results", "flagged", [*kept, FLAG], "ends", [*proba, "lo", "hi"])

    outputs = {name: field(key, "results") for name, key in zip(keep, kept, strict=True)} | outputs
    query = exp.Select(expressions=[exp.Alias(this=value, alias=identifier(name)) for name, value in outputs.items()])
    query.from_(steps.table("results"), copy=False)
    if dialect in TESTED:
        query.order_by("results.n", dialect=dialect, copy=False)
    query.set("with_", exp.With(expressions=steps.expressions))
    return written(query, dialect)


def unscored_in_words(model: Model, profile: Profile | None, with_interval: bool) -> str | None:
    """Says how many of the training cases the statement would leave without a result, for their gaps, if any."""
    if profile is None:
        return None
    tables = _tables(model, with_interval and has_interval(model))
    gap_shares = {name: counts.cases[:, -1].sum() / counts.cases.sum() for name, counts in profile.columns.items()}
    flagged = [name for name in gap_shares if name in tables.read and tables.needs_summing(name) is not None]
    if not (names := [name for name in flagged if gap_shares[name]]):
        return None
    total_cases = next(iter(profile.columns.values())).cases.sum()
    incomplete = 1 if profile.incomplete is None else profile.incomplete / total_cases
    share = min(incomplete, sum(gap_shares[name] for name in names))
    is_exact = not tables.allows_gaps and profile.incomplete is not None
    return (
        f"The statement cannot sum out a missing value in {listing(names)}, so it would leave "
        f"{'up to ' * (not is_exact)}{100 * share:.3g}% of the training rows unscored "
        f"({round(share * total_cases):,} of {round(total_cases):,}). To score them all, fit with "
        "gaps='state' or --gaps state."
    )


def _tables(model: Model, with_interval: bool) -> Tables:
    """With a hidden variable, every gap must be summed out. So must every gap for a tuned model's interval."""
    networks = [model.probs]
    if with_interval and isinstance(model, CountedModel):
        networks += counted_networks(model)
    return Tables.of(model, networks, allows_gaps=not model.hidden and not (with_interval and model.is_tuned))


def _check_size(tables: Tables, kept: int) -> None:
    model = tables.model
    for count, limit, what in [
        (len(tables.read) + kept, MOST_COLUMNS, "columns"),
        (len(model.classes), MOST_CLASSES, "classes"),
    ]:
        if count > limit:
            raise TooLargeError(f"The statement would have {count:,} {what} and the limit is {limit:,}; use fewer.")
    entries = sum(tables.by_class(model.probs, name).size for name in tables.names)
    check_numbers(entries, "the tables", "fit with fewer bins, categories or edges")


def _flag(tables: Tables, features: list[str]) -> Sql:
    """Names the first cell that was not recognised, or else the first gap that would have to be summed out."""
    unknown = [
        (fill(":state = :unknown", state=tables.state(name), unknown=UNKNOWN), f"unknown value in {name}")
        for name in features
    ]
    gaps = [(tables.needs_summing(name), f"missing value in {name}") for name in features]
    flag = case([*unknown, *(gap for gap in gaps if gap[0] is not None)])
    return fill("CAST(:flag AS TEXT)", flag=flag)


def _add_probabilities(steps: Steps, tables: Tables, states: list[str]) -> None:
    """Adds the step `probabilities`, which is the softmax of the scores. It lacks the rows that are impossible."""
    model = tables.model
    scores = {f"f{position}": score for position, score in enumerate(tables.scores(model.weighted(model.probs)))}
    steps.stored("scores", select(carried("n", *states) | scores, steps.table("scorable")))
    best = {"best": greatest(*map(field, scores))}
    steps.streamed("best", select(carried("n", *states, *scores) | best, steps.table("scores")))

    shared = carried("n", *states) | {"odds": fill("f1 - f0") if len(scores) == 2 else 0.0}
    relative = "CASE WHEN :score - best < -:most THEN 0e0 ELSE EXP(:score - best) END"
    weights = {f"q{at}": fill(relative, score=field(name), most=LARGEST_EXPONENT) for at, name in enumerate(scores)}
    is_possible = fill("best > :least", least=LOG_OF_ZERO / 2)
    steps.streamed("relative", select(shared | weights, steps.table("best")).where(is_possible, copy=False))
    summed = carried(*shared, *weights) | {"mass": total(map(field, weights))}
    steps.streamed("summed", select(summed, steps.table("relative")))
    shares = {f"p{at}": fill(":weight / mass", weight=field(name)) for at, name in enumerate(weights)}
    steps.stored("probabilities", select(carried(*shared) | shares, steps.table("summed")))


def _outputs(model: Model, costs: Float[np.ndarray, "classes classes"] | None, with_interval: bool) -> dict[str, Sql]:
    """The columns of `predict_table`, and then the flag."""
    proba = [field(f"p{position}", "results") for position in range(len(model.classes))]
    if costs is None:
        losses = [fill("-:p", p=p) for p in proba]
    else:
        losses = [
            total(fill(":p * :cost", p=p, cost=cost) for p, cost in zip(proba, column, strict=True) if cost)
            for column in costs.T.astype(float).tolist()
        ]
    is_scored = fill("results.p0 IS NOT NULL")
    outputs = {"prediction": case([(is_scored, at_least(losses, _labels(model.classes)))])}
    ends = [(fill("1 - results.hi"), fill("1 - results.lo")), (fill("results.lo"), fill("results.hi"))]
    for position, name in enumerate(model.classes):
        outputs[f"p_{name}"] = proba[position].copy()
        if with_interval:
            # Subtracting from 1 rounds, which could leave the probability just outside its interval.
            lower, upper = ends[position]
            outputs[f"lower_{name}"] = least(lower, proba[position])
            outputs[f"upper_{name}"] = greatest(upper, proba[position])
    return outputs | {FLAG: fill("COALESCE(results.flag, CASE WHEN results.p0 IS NULL THEN 'impossible' END)")}


def _labels(classes: np.ndarray) -> list[Any]:
    """The classes as values of one SQL type, which is text unless all are booleans or all are finite numbers."""
    labels = [plain(label) for label in classes]
    are_numbers = all(type(label) in (int, float) and np.isfinite(float(label)) for label in labels)
    return labels if are_numbers or all(type(label) is bool for label in labels) else [*map(str, labels)]
