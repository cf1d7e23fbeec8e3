"""Collects the statement's common table expressions, which are called its steps."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from sqlglot import exp

from jaxbn.classifier.sql.dialects import DISTRIBUTED, MATERIALIZING, written
from jaxbn.classifier.sql.syntax import Sql, carried, field, fill, identifier, literal, select

ALL_ROWS = 2**62
"""No table reaches this LIMIT. It only keeps an engine from merging a step into the next."""


class Steps:
    """A chain of steps, each of which has a row for each row of the user's table, and any steps beside the chain.

    Attributes:
        last: The end of the chain, as a source of rows.
        columns: The names of its columns. Unless the engine is distributed, they include the row's number `n`.
    """

    def __init__(self, source: Sql, columns: Mapping[str, Any], dialect: str) -> None:
        """Starts the chain with these `columns`, which are computed from the user's table."""
        self.dialect = dialect
        # No step's name can hide the user's table, nor be that of a column, for which BigQuery would take it.
        self._prefix = "bn_" if source.name.lower().startswith("jaxbn_") else "jaxbn_"
        self._expressions: list[Sql] = []
        self.last = source
        self.columns: list[str] = []
        row_number = {} if dialect in DISTRIBUTED else {"n": fill("ROW_NUMBER() OVER ()")}
        self.extend("cells", row_number | dict(columns))

    def extend(self, name: str, added: Mapping[str, Any], without: Collection[str] = (), stored: bool = False) -> None:
        """Adds a step to the chain. It has the columns of the last, `without` some of them, and those `added`."""
        columns = carried(*(column for column in self.columns if column not in without)) | dict(added)
        add_step = self.stored if stored else self.streamed
        add_step(name, select(columns, self.last))
        self.last, self.columns = self.table(name), list(columns)

    def attach(self, other: str, added: Sequence[str], without: Collection[str]) -> None:
        """Extends the chain by the `added` columns of the row of the step `other` that has the same `n`.

        This is a left join. It is done by sorting, since SQLite may plan a join of two steps as a loop over all pairs.
        """
        own = [column for column in self.columns if column not in without]
        own_rows = select(carried(*own) | dict.fromkeys(added) | {"is_own": 1}, self.last)
        other_rows = select(dict.fromkeys(own) | carried("n", *added) | {"is_own": 0}, self.table(other))
        self._add(f"{other}_rows", exp.union(own_rows, other_rows, distinct=False, copy=False))
        shared = {column: fill("MAX(:column) OVER (PARTITION BY n)", column=field(column)) for column in added}
        self._add(f"{other}_pairs", select(carried(*own, "is_own") | shared, self.table(f"{other}_rows")))
        paired = select(carried(*own, *added), self.table(f"{other}_pairs"))
        self._add(f"with_{other}", paired.where(fill("is_own = 1"), copy=False))
        self.last, self.columns = self.table(f"with_{other}"), [*own, *added]

    def streamed(self, name: str, query: Sql) -> None:
        """Adds a step that is read once. An engine is kept from copying its formulas into each use of them."""
        if self.dialect not in DISTRIBUTED:  # A distributed engine needs no limit, and would gather all rows for one.
            query = query.limit(ALL_ROWS, copy=False)
        self._add(name, query)

    def stored(self, name: str, query: Sql) -> None:
        """Adds a step that is computed once, and read several times."""
        if self.dialect in MATERIALIZING:
            self._add(name, query, materialized=True)
        else:
            self.streamed(name, query)

    def listed(self, name: str, columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
        """Adds a step that holds these rows of constants."""
        values = exp.Values(expressions=[exp.Tuple(expressions=[*map(literal, row)]) for row in rows])
        if self.dialect in MATERIALIZING:  # SQLite can name the columns of a step, but not those of VALUES.
            self._add(name, values, columns, materialized=True)
            return
        values.set("alias", exp.TableAlias(this=exp.to_identifier(name), columns=[*map(exp.to_identifier, columns)]))
        self.stored(name, select(carried(*columns), values))

    def table(self, name: str) -> Sql:
        """A step as a source of rows."""
        return exp.table_(self._prefix + name)

    def statement(self, outputs: Mapping[str, Sql]) -> str:
        """The text that selects these `outputs` from the end of the chain, under the user's names."""
        named = [exp.Alias(this=value, alias=identifier(name)) for name, value in outputs.items()]
        query = exp.Select(expressions=named).from_(self.last, copy=False)
        for column in query.find_all(exp.Column):  # Otherwise an output could be taken for a column of its name.
            column.set("table", self.last.this.copy())
        if "n" in self.columns:
            query.order_by(f"{self.last.name}.n", dialect=self.dialect, copy=False)
        query.set("with_", exp.With(expressions=self._expressions))
        return written(query, self.dialect)

    def _add(self, name: str, query: Sql, columns: Sequence[str] = (), materialized: bool | None = None) -> None:
        alias = exp.TableAlias(this=exp.to_identifier(self._prefix + name), columns=[*map(exp.to_identifier, columns)])
        self._expressions.append(exp.CTE(this=query, alias=alias, materialized=materialized))
