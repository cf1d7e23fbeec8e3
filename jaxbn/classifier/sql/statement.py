"""Assembles the SELECT that scores a table. Its steps encode the cells, flag some rows and score the rest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbn.classifier.fitted.counted import CountedModel
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.profile import Profile
from jaxbn.classifier.sql import names
from jaxbn.classifier.sql.dialects import dialect_named
from jaxbn.classifier.sql.digits import check_numbers
from jaxbn.classifier.sql.interval import LARGEST_EXPONENT, add_interval, counted_networks, has_interval
from jaxbn.classifier.sql.states import UNKNOWN, ColumnReader, encoded
from jaxbn.classifier.sql.steps import Steps
from jaxbn.classifier.sql.syntax import Sql, at_least, case, field, fill, greatest, if_unflagged, least, total
from jaxbn.classifier.sql.tables import LOG_OF_ZERO, Tables
from jaxbn.core.model.encoding import Unknown, check_unknown
from jaxbn.core.model.structure import plain
from jaxbn.errors import TooLargeError, listing
from jaxbn.tables.columns.spelling import Known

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
        ColumnReader(
            column, model.structure.index(column.name), known, refuses_unseen=unknown == "error", dialect=dialect
        )
        for column in model.columns
        if column.name in tables.read
    ]
    cells = {reader.position: names.cell_of(in_table[reader.column.name]) for reader in readers}
    kept = {f"kept{position}": names.cell_of(name) for position, name in enumerate(keep)}
    source = names.requiring(source, [cell.name for cell in cells.values()], dialect)
    steps = encoded(source, cells, readers, kept, dialect)
    steps.extend("flagged", {FLAG: _flag(tables, [reader.column.name for reader in readers])})
    _add_probabilities(steps, tables, without=tables.state_names if level is None else [])
    if level is not None:
        add_interval(steps, tables, level)
    return steps.statement({name: field(key) for name, key in zip(keep, kept, strict=True)} | outputs)


def unscored_in_words(model: Model, profile: Profile | None, with_interval: bool) -> str | None:
    """A sentence on how many training cases the statement would leave unscored for their gaps, or None if none."""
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
    qualifier = "" if is_exact else "up to "
    return (
        f"The statement cannot sum out a missing value in {listing(names)}, so it would leave "
        f"{qualifier}{100 * share:.3g}% of the training rows unscored "
        f"({round(share * total_cases):,} of {round(total_cases):,}). To score them all, fit with "
        "gaps='state' or --gaps state."
    )


def _tables(model: Model, with_interval: bool) -> Tables:
    """With a hidden variable, every gap must be summed out. So must every gap for a tuned model's interval."""
    networks = [model.probs]
    if with_interval and isinstance(model, CountedModel):
        networks += counted_networks(model)
    must_sum = model.hidden or (with_interval and model.is_tuned)
    return Tables.of(model, networks, allows_gaps=model.sums_out_gaps and not must_sum)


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


def _add_probabilities(steps: Steps, tables: Tables, without: list[str]) -> None:
    """Extends the chain by the softmax of the scores. It is NULL in a row that is flagged or impossible."""
    model = tables.model
    scores = {f"f{at}": if_unflagged(score) for at, score in enumerate(tables.scores(model.weighted(model.probs)))}
    steps.extend("scores", scores, without)
    steps.extend("best", {"best": greatest(*map(field, scores))})

    relative = "CASE WHEN best < :least THEN NULL WHEN :score - best < -:most THEN 0e0 ELSE EXP(:score - best) END"
    weights = {
        f"q{at}": fill(relative, score=field(name), least=LOG_OF_ZERO / 2, most=LARGEST_EXPONENT)
        for at, name in enumerate(scores)
    }
    odds = {"odds": fill("f1 - f0")} if len(scores) == 2 else {}
    steps.extend("relative", weights | odds, without=[*scores, "best"])
    steps.extend("summed", {"mass": total(map(field, weights))})
    shares = {f"p{at}": fill(":weight / mass", weight=field(name)) for at, name in enumerate(weights)}
    steps.extend("probabilities", shares, without=[*weights, "mass"])


def _outputs(model: Model, costs: Float[np.ndarray, "classes classes"] | None, with_interval: bool) -> dict[str, Sql]:
    """The columns of `predict_table`, and then the flag."""
    proba = [field(f"p{position}") for position in range(len(model.classes))]
    if costs is None:
        losses = [fill("-:p", p=p) for p in proba]
    else:
        losses = [
            total(fill(":p * :cost", p=p, cost=cost) for p, cost in zip(proba, column, strict=True) if cost)
            for column in costs.T.astype(float).tolist()
        ]
    is_scored = fill("p0 IS NOT NULL")
    outputs = {"prediction": case([(is_scored, at_least(losses, _labels(model.classes)))])}
    ends = [(fill("1 - hi"), fill("1 - lo")), (field("lo"), field("hi"))]
    for position, name in enumerate(model.classes):
        outputs[f"p_{name}"] = proba[position].copy()
        if with_interval:
            # Subtracting from 1 rounds, which could leave the probability just outside its interval.
            lower, upper = ends[position]
            outputs[f"lower_{name}"] = least(lower, proba[position])
            outputs[f"upper_{name}"] = greatest(upper, proba[position])
    return outputs | {FLAG: fill("COALESCE(flag, CASE WHEN p0 IS NULL THEN 'impossible' END)")}


def _labels(classes: np.ndarray) -> list[Any]:
    """The classes as values of one SQL type, which is text unless all are booleans or all are finite numbers."""
    labels = [plain(label) for label in classes]
    are_numbers = all(type(label) in (int, float) and np.isfinite(float(label)) for label in labels)
    are_booleans = all(type(label) is bool for label in labels)
    return labels if are_numbers or are_booleans else [str(label) for label in labels]
