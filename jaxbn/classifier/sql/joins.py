"""Sums up a row's draws by a join with a step that lists them, for the engines that run on one machine.

SQLite and MySQL have no arrays, so they cannot take the form that `arrays` writes. Each function here extends the
chain as its namesake does there. Beside the chain, the step `drawn` has the value `e` of each draw for each row `n`.
"""

from typing import Any

import numpy as np
from sqlglot import exp

from jaxbn.classifier.sql.digits import Digits, looked_up
from jaxbn.classifier.sql.draws import DRAW_UNIT, DrawnTables, Rank, Regression
from jaxbn.classifier.sql.states import state_field
from jaxbn.classifier.sql.steps import Steps
from jaxbn.classifier.sql.syntax import CHAIN, Sql, carried, case, field, fill, product, select, total
from jaxbn.classifier.sql.tables import Tables

BLOCK = 800
"""The most columns of the regression in one step. PostgreSQL allows 1,664 columns in a join of two steps."""


def add_regression_squares(steps: Steps, tables: Tables, regression: Regression) -> None:
    digits = Digits.fitting(np.concatenate(regression.lines))
    packed = [(number, len(line), digits.written(line)) for number, line in enumerate(regression.lines)]
    steps.listed("packed", ["draw", "filled", "digits"], packed)
    count = len(regression.scales)
    blocks = [_block(steps, regression, digits, range(at, min(at + BLOCK, count))) for at in range(0, count, BLOCK)]
    if len(blocks) == 1:
        steps.streamed("drawn", blocks[0])
    else:
        steps.streamed("blocks", exp.union(*blocks, distinct=False, copy=False))
        summed = select(carried("n") | {"e": fill("SUM(e)")}, steps.table("blocks"))
        steps.streamed("drawn", summed.group_by(field("n"), field("draw"), copy=False))
    _attach(steps, tables, {"squares": fill("SUM(e * e)")}, "drawn")


def add_table_squares(steps: Steps, tables: Tables, drawn: DrawnTables) -> None:
    _add_drawn_tables(steps, tables, drawn, families=1)
    _attach(steps, tables, {"squares": fill("SUM(e * e)")}, "drawn")


def add_table_ranks(steps: Steps, tables: Tables, drawn: DrawnTables, families: int, low: Rank, high: Rank) -> None:
    _add_drawn_tables(steps, tables, drawn, families)
    place = fill("ROW_NUMBER() OVER (PARTITION BY n, kin ORDER BY e)")
    steps.streamed("ranked", select(carried("n", "kin", "e") | {"place": place}, steps.table("drawn")))
    by_family = select(carried("n") | {"low": _at_rank(low), "high": _at_rank(high)}, steps.table("ranked"))
    steps.streamed("by_family", by_family.group_by(field("n"), field("kin"), copy=False))
    _attach(steps, tables, {"low": fill("MIN(low)"), "high": fill("MAX(high)")}, "by_family")


def _block(steps: Steps, regression: Regression, digits: Digits, columns: range) -> Sql:
    """Selects the part `e` that these columns add to the value of each `draw` for each row `n`."""
    weights, values = f"weights{columns.start}", f"values{columns.start}"
    unpacked = {f"w{column}": _unpacked(digits, column) for column in columns}
    steps.stored(weights, select(carried("draw", "filled") | unpacked, steps.table("packed")))
    by_row = {f"v{column}": _column_value(regression, column) for column in columns}
    steps.streamed(values, _unflagged(steps, carried("n") | by_row))
    parts = []
    for start in columns[::CHAIN]:
        chain = range(start, min(start + CHAIN, columns.stop))
        part = total(product([field(f"v{column}"), field(f"w{column}")]) for column in chain)
        # Skipping the zeros at the end of a line spares nearly half the work for a triangular root.
        parts.append(fill("CASE WHEN filled > :start THEN :part ELSE 0 END", start=start, part=part))
    pairs = select(carried("n", "draw") | {"e": total(parts)}, steps.table(values))
    return pairs.join(steps.table(weights), join_type="cross", copy=False)


def _add_drawn_tables(steps: Steps, tables: Tables, drawn: DrawnTables, families: int) -> None:
    """Adds the step `drawn`. Its further column `kin` numbers the families."""
    count = len(drawn[tables.names[0]])
    texts: dict[str, list[Any]] = {"kin": np.arange(families).repeat(count // families).tolist()}
    entries = {}
    for name, numbers in drawn.items():
        digits = Digits.fitting(numbers)
        column = f"d{len(texts)}"
        texts[column] = [digits.written(draw) for draw in numbers]
        entries[name] = digits.read(field(column), tables.states(name), numbers.shape[1:])
    steps.listed("draws", list(texts), zip(*texts.values(), strict=True))
    steps.streamed("scorable", _unflagged(steps, carried("n", *tables.state_names)))
    value = fill(":units * :unit", units=tables.sum(entries), unit=DRAW_UNIT)
    pairs = select(carried("n", "kin") | {"e": value}, steps.table("scorable"))
    steps.streamed("drawn", pairs.join(steps.table("draws"), join_type="cross", copy=False))


def _unflagged(steps: Steps, columns: dict[str, Sql]) -> Sql:
    return select(columns, steps.last.copy()).where(fill("flag IS NULL"), copy=False)


def _attach(steps: Steps, tables: Tables, aggregates: dict[str, Sql], step: str) -> None:
    """Extends the chain by these aggregates over each row's part of the `step`."""
    steps.stored("spread", select(carried("n") | aggregates, steps.table(step)).group_by(field("n"), copy=False))
    steps.attach("spread", list(aggregates), without=tables.state_names)


def _at_rank(rank: Rank) -> Sql:
    branches = [(fill("place = :place", place=place), weight) for place, weight in rank.items()]
    return fill("SUM(e * :weight)", weight=case(branches, 0.0))


def _column_value(regression: Regression, column: int) -> Sql:
    functions = [regression.functions[number] for number in regression.factors[column].tolist() if number]
    factors = [looked_up(function.values, [state_field(function.variable)]) for function in functions]
    return product([float(regression.scales[column]), *factors])


def _unpacked(digits: Digits, column: int) -> Sql:
    """A column's number in a line of the root. It is 0 past the line's end."""
    return fill(
        "COALESCE(CAST(NULLIF(SUBSTRING(digits, :start, :width), '') AS DOUBLE) + :lowest, 0)",
        start=1 + column * digits.width,
        width=digits.width,
        lowest=digits.lowest,
    )
