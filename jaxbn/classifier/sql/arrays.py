"""Sums up a row's draws within the row, by loops over arrays, for the distributed engines.

The draws are constants, so the plan has the same few operations however many there are. No row meets another.
The templates here are filled in as text, which is safe because they take only numbers and the statement's own names.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Shaped
from sqlglot import exp

from jaxbn.classifier.sql.digits import offset
from jaxbn.classifier.sql.draws import DRAW_UNIT, DrawnTables, Rank, Regression
from jaxbn.classifier.sql.states import state_field
from jaxbn.classifier.sql.steps import Steps
from jaxbn.classifier.sql.syntax import Sql, greatest, if_unflagged, least, literal, total
from jaxbn.classifier.sql.tables import Tables

_SPARK = {
    "array": "ARRAY({})",
    "joined": "CONCAT({})",
    "constants": "CAST(SPLIT('{}', ',') AS ARRAY<{}>)",
    "up_to": "SEQUENCE(1, {})",
    "at": "ELEMENT_AT({}, {})",
    "sorted": "ARRAY_SORT({})",
    "mapped": "TRANSFORM({1}, {0} -> {2})",
    "summed": "AGGREGATE({1}, 0e0, (sum_{0}, {0}) -> sum_{0} + {2})",
    "given": "ELEMENT_AT(TRANSFORM(ARRAY({1}), {0} -> {2}), 1)",
}
_TEMPLATES = {
    "spark": _SPARK,
    "trino": _SPARK
    | {
        "array": "ARRAY[{}]",
        "constants": "CAST(SPLIT('{}', ',') AS ARRAY({}))",
        "summed": "REDUCE({1}, 0e0, (sum_{0}, {0}) -> sum_{0} + {2}, sum_{0} -> sum_{0})",
        "given": "ELEMENT_AT(TRANSFORM(ARRAY[{1}], {0} -> {2}), 1)",
    },
    "bigquery": {
        "array": "[{}]",
        "joined": "ARRAY_CONCAT({})",
        "constants": "[{}]",
        "up_to": "GENERATE_ARRAY(1, {})",
        "at": "({})[ORDINAL({})]",
        "sorted": "ARRAY(SELECT item FROM UNNEST({}) AS item ORDER BY item)",
        "mapped": "ARRAY(SELECT {2} FROM UNNEST({1}) AS {0} WITH OFFSET AS at_{0} ORDER BY at_{0})",
        "summed": "(SELECT SUM({2}) FROM UNNEST({1}) AS {0})",
        "given": "(SELECT {2} FROM UNNEST([STRUCT({1} AS {0})]))",
    },
}
"""How each dialect works with arrays, whose first place is 1.

`mapped` and `summed` take a name, an array, and a formula in which the name stands for each item. In `given`, the name
stands for one value. That value is computed once, where an engine would copy a column's formula into a loop.
"""
MOST_ITEMS = 100
"""A longer array of formulas is joined from parts, since Trino limits the arguments of a call."""


class _Writer:
    """Writes the operations on arrays in one dialect."""

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect

    def __call__(self, operation: str, *operands: Any) -> str:
        return _TEMPLATES[self.dialect][operation].format(*operands)

    def text(self, value: Any) -> str:
        return literal(value).sql(self.dialect)

    def array(self, values: Iterable[Any]) -> str:
        items = [*map(self.text, values)]
        parts = [self("array", ", ".join(items[at : at + MOST_ITEMS])) for at in range(0, len(items), MOST_ITEMS)]
        return parts[0] if len(parts) == 1 else self("joined", ", ".join(parts))

    def constants(self, numbers: Shaped[np.ndarray, "items"], kind: str = "INT") -> str:
        """Spark and Trino split one string far sooner than they read a token for each number."""
        return self("constants", ",".join(map(repr, numbers.tolist())), kind)

    def entry(self, numbers: Shaped[np.ndarray, "items"], place: str, kind: str = "INT") -> str:
        return self("at", self.constants(numbers, kind), place)

    def square_sum(self, name: str, array: str, formula: str) -> str:
        return self("summed", name, array, f"POWER({formula}, 2)")


def add_regression_squares(steps: Steps, tables: Tables, regression: Regression) -> None:
    """Extends the chain by `squares`, the sum of the squares of the draws' values."""
    write = _Writer(steps.dialect)
    # The constant function comes first. It has one state, in a variable of its own.
    variables = sorted({function.variable for function in regression.functions.values()})
    states = write.array([0, *map(state_field, variables)])
    variable = np.array([1, *(variables.index(function.variable) + 2 for function in regression.functions.values())])
    values = [np.ones(1, int), *(function.values for function in regression.functions.values())]
    state = write("at", "row_states", write.entry(variable, "i"))
    value = write.entry(np.concatenate(values), f"{write.entry(_starts(values) + 1, 'i')} + {state}", "DOUBLE")
    functions = write("mapped", "i", write("up_to", len(values)), value)

    places = np.searchsorted([0, *regression.functions], regression.factors) + 1
    factors = [write("at", "row_functions", write.entry(factor, "j")) for factor in places.T]
    column = " * ".join([write.entry(regression.scales, "j", "DOUBLE"), *factors])
    columns = write("mapped", "j", write("up_to", len(places)), column)

    lines = regression.lines
    weight = write.entry(np.concatenate(lines), "line_start + k", "DOUBLE")
    filled = write("up_to", write.entry(np.array([*map(len, lines)]), "d"))
    line = write("summed", "k", filled, f"{weight} * {write('at', 'row_columns', 'k')}")
    line = write("given", "line_start", write.entry(_starts(lines), "d"), line)
    squares = write.square_sum("d", write("up_to", len(lines)), line)
    for name, array in [("row_columns", columns), ("row_functions", functions), ("row_states", states)]:
        squares = write("given", name, array, squares)
    steps.extend("spread", {"squares": if_unflagged(exp.var(squares))}, without=tables.state_names)


def add_table_squares(steps: Steps, tables: Tables, drawn: DrawnTables) -> None:
    """Extends the chain by `squares`, the sum of the squares of the draws' values."""
    write = _Writer(steps.dialect)
    cells, numbers = _cells(tables, drawn)
    squares = write("given", "row_cells", write.array(cells), write.square_sum("d", *_each_draw(write, numbers)))
    steps.extend("spread", {"squares": if_unflagged(exp.var(squares))}, without=tables.state_names)


def add_table_ranks(steps: Steps, tables: Tables, drawn: DrawnTables, families: int, low: Rank, high: Rank) -> None:
    """Extends the chain by `low` and `high`, which are the outermost of the families' values of those ranks.

    The draws come in equal runs, one for each family.
    """
    write = _Writer(steps.dialect)
    cells, numbers = _cells(tables, drawn)
    ranked = {}
    for family, draws in enumerate(np.split(numbers, families)):
        values = write("sorted", write("mapped", "d", *_each_draw(write, draws)))
        ranked[f"sorted{family}"] = if_unflagged(exp.var(write("given", "row_cells", write.array(cells), values)))
    steps.extend("ranked", ranked, without=tables.state_names)

    def at_rank(values: str, rank: Rank) -> Sql:
        return total(exp.var(f"{write('at', values, place)} * {write.text(share)}") for place, share in rank.items())

    lows, highs = ([at_rank(values, rank) for values in ranked] for rank in (low, high))
    steps.extend("spread", {"low": least(*lows), "high": greatest(*highs)}, without=ranked)


def _cells(tables: Tables, drawn: DrawnTables) -> tuple[list[Sql], Shaped[np.ndarray, "draws cells"]]:
    """The cell that a row reads in each table, and all the cells. Cell 0 holds 0, for a variable that the row lacks."""
    flat = [numbers.reshape(len(numbers), -1) for numbers in drawn.values()]
    cells = [
        tables.unless_gap(name, offset(int(start) + 1, tables.states(name), drawn[name].shape[1:]))
        for name, start in zip(drawn, _starts([numbers[0] for numbers in flat]), strict=True)
    ]
    return cells, np.hstack([np.zeros((len(flat[0]), 1), int), *flat])


def _each_draw(write: _Writer, numbers: Shaped[np.ndarray, "draws cells"]) -> tuple[str, str]:
    """The place `d` at which each draw starts, and the formula for that draw's value."""
    units = write("summed", "k", "row_cells", write.entry(numbers.ravel(), "d + k", "DOUBLE"))
    return write.constants(_starts(list(numbers)) + 1), f"{units} * {write.text(DRAW_UNIT)}"


def _starts(parts: Sequence[np.ndarray]) -> Shaped[np.ndarray, "parts"]:
    """How many numbers come before each part, when the parts are laid end to end."""
    return np.cumsum([0, *map(len, parts[:-1])])
