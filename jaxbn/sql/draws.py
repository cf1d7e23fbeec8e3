"""Writes how each stored draw moves a row's log-odds, for a model of two classes.

Each function adds the step `drawn`, which has a row for each draw and each row of the step `scorable`. Its columns are
that row's number `n`, and the value `e`.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxbn.loglinear.laplace import Laplace
from jaxbn.sql.digits import Digits, check_numbers, in_units, looked_up
from jaxbn.sql.states import state_field
from jaxbn.sql.syntax import CHAIN, Sql, Steps, carried, field, fill, product, select, total
from jaxbn.sql.tables import Tables

DRAW_UNIT = 1e-6
"""A drawn table's log-odds are rounded to multiples of this, which is near the rounding of their sum in float32."""
FUNCTION_STEPS, ROOT_STEPS = 4e7, 4e6
"""A function's largest value, and a column's in the covariance's root, are so many units: 8 and 7 digits."""
BLOCK = 800
"""A step has at most so many of the regression's columns, since SQLite allows 2,000 and PostgreSQL 1,664."""
SMALLER = "leave out the interval, with level=None or --no-interval, or fit with fewer draws"
"""This is the remedy for draws that are too large."""


def check_drawn_tables(tables: Tables, draws: int) -> None:
    states = tables.model.structure.states
    entries = sum(math.prod(len(states[feature]) for feature in tables.features(name)) for name in tables.names)
    check_numbers(entries * draws, "the interval", SMALLER)


def add_drawn_tables(steps: Steps, tables: Tables, logs: Float[np.ndarray, "draws cells"], families: int = 1) -> None:
    """The value is the log-odds of the second class under each draw of the tables' logarithms.

    The draws come in equal runs, one for each of the `families`. The further column `kin` numbers those.
    """
    texts: dict[str, list[Any]] = {"kin": np.arange(families).repeat(len(logs) // families).tolist()}
    entries = {}
    for name in tables.names:
        first, second = tables.by_class(logs, name)
        numbers = in_units(second - first, DRAW_UNIT)
        digits = Digits.fitting(numbers)
        column = f"d{len(texts)}"
        texts[column] = [digits.written(draw) for draw in numbers]
        entries[name] = digits.read(field(column), tables.states(name), numbers.shape[1:])
    steps.listed("draws", list(texts), zip(*texts.values(), strict=True))
    value = fill(":units * :unit", units=tables.sum(entries), unit=DRAW_UNIT)
    drawn = select(carried("n", "kin") | {"e": value}, steps.table("scorable"))
    steps.streamed("drawn", drawn.join(steps.table("draws"), join_type="cross", copy=False))


def add_regression_errors(steps: Steps, laplace: Laplace) -> None:
    """The squares of the values sum to those of `Laplace.shifts`. They are written in the regression's own columns."""
    root, scales = _covariance_root(laplace)
    check_numbers(root.size, "the interval", SMALLER)
    digits = Digits.fitting(root)
    lines = [np.trim_zeros(line, "b") for line in root]
    packed = [(number, len(line), digits.written(line)) for number, line in enumerate(lines)]
    steps.listed("packed", ["draw", "filled", "digits"], packed)

    blocks = [range(start, min(start + BLOCK, len(scales))) for start in range(0, len(scales), BLOCK)]
    for block, columns in enumerate(blocks):
        weights = {f"w{column}": _unpacked(digits, column) for column in columns}
        steps.stored(f"weights{block}", select(carried("draw", "filled") | weights, steps.table("packed")))
        values = {f"v{column}": _column_value(laplace, column, float(scales[column])) for column in columns}
        steps.streamed(f"columns{block}", select(carried("n") | values, steps.table("scorable")))

    parts = []
    for start in range(0, len(scales), CHAIN):
        chain = range(start, min(start + CHAIN, len(scales)))
        part = total(product([field(f"v{column}"), field(f"w{column}")]) for column in chain)
        # Skipping the zeros at the end of a line spares nearly half the work for a triangular root.
        parts.append(fill("CASE WHEN weights0.filled > :start THEN :part ELSE 0 END", start=start, part=part))
    drawn = select({"n": field("n", "columns0"), "e": total(parts)}, steps.table("columns0"))
    for block in range(1, len(blocks)):
        _join_on(drawn, steps, "n", f"columns{block}", "columns0")
    drawn.join(steps.table("weights0"), join_type="cross", copy=False)
    for block in range(1, len(blocks)):
        _join_on(drawn, steps, "draw", f"weights{block}", "weights0")
    steps.streamed("drawn", drawn)


def _covariance_root(laplace: Laplace) -> tuple[Int[np.ndarray, "lines columns"], Float[np.ndarray, "columns"]]:
    """Whole numbers and each column's unit, for a matrix with the same Gram matrix as the draws of the weights.

    A triangular one is quicker than the draws themselves, but has longer numbers. With twice as many columns as draws,
    it would spare only a quarter of the work.
    """
    deviations = laplace.deviations
    columns, _, draws = deviations.steps.shape
    stored = deviations.steps[:, 0].T.astype(np.int64)
    scales = deviations.scale[:, 0].astype(float)
    if columns >= 2 * draws:
        return stored, scales
    triangle = np.fliplr(np.linalg.qr(np.fliplr(stored).astype(float), mode="r"))  # Its lines end in its zeros.
    units = np.abs(triangle).max(0, initial=1) / ROOT_STEPS
    return in_units(triangle / units, 1), scales * units


def _unpacked(digits: Digits, column: int) -> Sql:
    """A column's number in a line of the root. It is 0 past the line's end."""
    return fill(
        "COALESCE(CAST(NULLIF(SUBSTRING(digits, :start, :width), '') AS DOUBLE) + :lowest, 0)",
        start=1 + column * digits.width,
        width=digits.width,
        lowest=digits.lowest,
    )


def _column_value(laplace: Laplace, column: int, scale: float) -> Sql:
    """A column of the regression, which is a product of functions of single features, times `scale`."""
    factors = []
    for function in filter(None, laplace.columns[column].tolist()):  # Function 0 is the constant.
        values = laplace.functions.values[function][1:]  # The first is its value at a gap.
        unit = (float(np.abs(values).max()) or 1) / FUNCTION_STEPS
        factors.append(looked_up(in_units(values, unit), [state_field(laplace.functions.variable[function])]))
        scale *= unit
    return product([scale, *factors])


def _join_on(query: Sql, steps: Steps, key: str, step: str, first_step: str) -> None:
    query.join(steps.table(step), on=field(key, step).eq(field(key, first_step)), copy=False)
