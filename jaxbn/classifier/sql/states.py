"""Encodes a table's cells as states in SQL, as `jaxbn.tables.columns` does in Python.

A cell gets a state only where Python is sure to give it the same one. Any other cell is `UNKNOWN`, and flags its row.
In a column with a pool, a cell is pooled if it cannot be a spelling of a named category.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from sqlglot import exp

from jaxbn.classifier.sql import numbers
from jaxbn.classifier.sql.dialects import EXACT_COLLATIONS, RUN_BY_SQLITE
from jaxbn.classifier.sql.floats import a_third, is_float, is_single
from jaxbn.classifier.sql.spellings import alphabets, keys_of
from jaxbn.classifier.sql.steps import Steps
from jaxbn.classifier.sql.syntax import Sql, all_of, among, case, field, fill, is_writable
from jaxbn.core.model.values import MISSING, MISSING_NUMBER, fold, loose_key, to_number
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.spelling import GAPS, Known, share_limit

GAP, UNKNOWN = -1, -2
"""These codes stand for a missing value, and for a cell that was not recognised."""
WHITE_SPACE = " \t\n\r\N{NO-BREAK SPACE}"
"""These characters are trimmed from a cell before it is compared loosely."""
LARGEST = 1e308
"""Text for a number past this may overflow to an infinity, which can have a state of its own."""
BOOLEAN_WORDS = {"true": {"true", "t", "yes", "y"}, "false": {"false", "f", "no", "n"}}
"""DuckDB may read a file's column of such words as booleans, whose text is then the key here."""

Branch = tuple[Sql, int]
"""A condition, and the state of a cell that meets it."""


def state_field(position: int) -> Sql:
    """The state of the variable at this position in the network."""
    return field(f"s{position}")


@dataclass(frozen=True)
class ColumnReader:
    """Writes the SQL that encodes one column.

    Each of its fields is named by a letter and the variable's position:

    - `c` is the cell, `t` is its text, `k` is its key for loose comparisons, and `x` is its number.
    - `b`, `g` and `w` say whether the cell is a boolean, a float, or text in SQLite.
    - `r` is a third in the cell's precision, by which MySQL tells single precision from double.
    """

    column: Column
    position: int
    """The variable's position in the network, which numbers its fields."""
    known: Known
    refuses_unseen: bool
    """Whether a whole number that training never saw is an error, as under `unknown="error"`."""
    dialect: str

    def text_fields(self, cell: Sql) -> dict[str, Sql]:
        """The cell's text, its key for loose comparisons, and the cell itself."""
        text = fill("CAST(:cell AS TEXT)", cell=cell)
        if self.dialect == "mysql":  # It stores a double's text in 22 characters, unless a branch is wider.
            text = fill("CASE WHEN 1 = 0 THEN REPEAT(' ', 32) ELSE :text END", text=text)
        if collation := EXACT_COLLATIONS.get(self.dialect):
            text = exp.Collate(this=text, expression=collation.copy())
        key = fill("TRIM(:text, ' ')", text=text)
        if self.column.cuts is None:
            # Some engines drop the dot of the Turkish capital I, which Python keeps.
            key = fill(
                "REPLACE(REPLACE(REPLACE(:trimmed, '   ', ' '), '  ', ' '), :dotted, :folded)",
                trimmed=self._trimmed(text),
                dotted="İ",
                folded=fold("İ"),
            )
        fields = self._named(t=text, k=fill("LOWER(:key)", key=key), c=cell)
        if self.dialect == "mysql" and self._is_read_as_number():
            fields |= self._named(r=a_third(cell))
        return fields

    def number_fields(self) -> dict[str, Sql]:
        """The text and the key again, and the number that the cell holds, if that can matter."""
        fields = self._named(t=self._field("t"), k=self._field("k"))
        if self._boolean_states():
            fields |= self._named(b=fill("TYPEOF(:cell) = 'BOOLEAN'", cell=self._field("c")))
        if self.column.dated:
            return fields | self._named(x=numbers.days(self._field("k")))
        if not self._is_read_as_number():
            return fields
        if self._may_be_misread():
            fields |= self._named(w=fill("TYPEOF(:cell) = 'text'", cell=self._field("c")))  # DuckDB says VARCHAR.
        if self._numeric_states():
            fields |= self._named(g=is_float(self._field("c"), self.dialect))
        mark = self.known.spelling(self.column.name).mark
        single = is_single(self._field("c"), self._field("r"), self.dialect)
        number = numbers.number(
            self._field("c"), self._field("k"), mark, single, self._compared_numbers(), self.dialect
        )
        return fields | self._named(x=number)

    def state(self) -> Sql:
        """The cell's state, or `GAP` or `UNKNOWN`."""
        branches = self._categories() if self.column.cuts is None else self._bins()
        if not self.column.pooled or self.refuses_unseen:
            return case([*self._empty_cells(), *branches], UNKNOWN)
        return case([*self._empty_cells(), *branches, (self._may_be_misspelt(), UNKNOWN)], len(self.column.ordinary))

    def _field(self, letter: str) -> Sql:
        return field(f"{letter}{self.position}")

    def _named(self, **values: Sql) -> dict[str, Sql]:
        return {f"{letter}{self.position}": value for letter, value in values.items()}

    def _trimmed(self, text: Sql, characters: str = WHITE_SPACE) -> Sql:
        if self.dialect == "mysql":  # Its TRIM removes a whole string, and not a set of characters.
            one_of = "".join(rf"\x{{{ord(character):x}}}" for character in characters)
            return fill("REGEXP_REPLACE(:text, :padding, '')", text=text, padding=f"^[{one_of}]+|[{one_of}]+$")
        return fill("TRIM(:text, :characters)", text=text, characters=characters)

    def _may_be_misspelt(self) -> Sql:
        """Whether the cell has only the characters of the named categories, and some in a form that SQL cannot fold."""
        key = self._field("k")
        plain, others = alphabets(self.column.ordinary)
        return fill(
            "(LENGTH(:not_plain) > 0 OR :key LIKE '%  %') AND LENGTH(:foreign) = 0",
            not_plain=self._trimmed(key, plain),
            key=key,
            foreign=self._trimmed(key, plain + others),
        )

    def _markers(self) -> list[str]:
        return [marker for marker in self.known.dialect.get("missing", ()) if is_writable(marker)]

    def _marked_numbers(self) -> list[float]:
        marked = map(to_number, self._markers())
        return [] if self.column.dated else [n for n in marked if n is not None and math.isfinite(n)]

    def _is_read_as_number(self) -> bool:
        return not self.column.dated and (self.column.cuts is not None or bool(self._compared_numbers()))

    def _compared_numbers(self) -> list[float]:
        """The numbers that a single-precision cell may stand for, in the order in which they claim it."""
        column = self.column
        with np.errstate(over="ignore"):  # A cut that rounds down already has its single-precision form below it.
            cuts = [cut for cut in column.cuts or () if float(np.float32(cut)) > cut]
        return [*self._marked_numbers(), *column.codes, *self._numeric_states().values(), *cuts]

    def _empty_cells(self) -> Iterator[Branch]:
        empty = self.column.empty_state
        text = self._field("t")
        yield fill(":text IS NULL", text=text), empty
        yield among(self._trimmed(text), [*MISSING, *self._markers()]), empty
        yield among(text, sorted(GAPS.difference(self.column.ordinary))), empty
        if marked := self._marked_numbers():
            yield among(self._field("x"), marked), empty

    def _bins(self) -> Iterator[Branch]:
        column = self.column
        assert column.cuts is not None
        x = self._field("x")
        key = self._field("k")
        yield among(key, sorted(MISSING_NUMBER)), column.empty_state
        for value, words in self._number_words().items():
            yield among(key, words), self._state_of(value)
        yield fill(":x IS NULL", x=x), UNKNOWN
        if self._may_be_misread():
            yield from self._misread_texts()
        if np.isinf(column.codes).any():
            yield fill("ABS(:x) > :largest", x=x, largest=LARGEST), UNKNOWN
        if self.known.spelling(column.name).unit == "%":  # Such a number has likely lost its percent sign.
            yield fill("ABS(:x) > :limit", x=x, limit=share_limit(column.seen)), UNKNOWN
        for state, code in enumerate(column.codes, len(column.ordinary)):
            if math.isfinite(code):
                yield fill(":x = :code", x=x, code=float(code)), state
        if column.was_never_negative:  # A negative number that is whole or far off is likely to be a new special code.
            yield (
                fill(":x < 0 AND (:x = FLOOR(:x) OR :x < :low)", x=x, low=max(column.usual_range()[0], -LARGEST)),
                UNKNOWN,
            )
        if self._takes_only_its_values():
            yield fill("NOT :is_seen", is_seen=among(x, map(float, column.ordinary))), UNKNOWN
        for state, cut in enumerate(column.cuts):
            yield fill(":x <= :cut", x=x, cut=float(cut)), state
        yield fill(":x IS NOT NULL", x=x), len(column.cuts)

    def _may_be_misread(self) -> bool:
        return self.dialect in RUN_BY_SQLITE and self.column.cuts is not None and not self.column.dated

    def _misread_texts(self) -> Iterator[Branch]:
        """SQLite casts a few texts to the float beside the nearest one. Any whose state that could change is flagged.

        Two decimals of up to 15 digits are several floats apart. So a short text that is read as a short cut is right.
        """
        cuts = [*map(float, self.column.cuts or ())]
        special = [*map(float, self.column.codes), *self._marked_numbers()]
        doubtful = [math.nextafter(number, math.inf) for number in cuts + special if math.isfinite(number)]
        doubtful += [math.nextafter(number, -math.inf) for number in special if math.isfinite(number)]
        doubtful += [cut for cut in cuts if float(f"{cut:.15g}") != cut]
        is_text = self._field("w")
        if doubtful := [*filter(math.isfinite, doubtful)]:
            yield all_of([is_text, among(self._field("x"), doubtful)]), UNKNOWN
        if cuts:
            is_long = fill("LENGTH(:key) > 16", key=self._field("k"))
            yield all_of([is_text, is_long, among(self._field("x"), cuts)]), UNKNOWN

    def _takes_only_its_values(self) -> bool:
        return self.refuses_unseen and self.column.has_a_state_for_each_value()

    def _number_words(self) -> dict[float, list[str]]:
        """The numbers that may be written as words."""
        if self.column.dated:
            return {}
        words = {math.inf: ["inf", "+inf", "infinity"], -math.inf: ["-inf", "-infinity"]}
        if self.column.seen is not None and set(self.column.seen) <= {0, 1}:
            words |= {0.0: ["false"], 1.0: ["true"]}
        return words

    def _state_of(self, value: float) -> int:
        """The state of one number in a column of bins."""
        column = self.column
        if value in map(to_number, self._markers()):
            return column.empty_state
        if value in column.codes:
            return len(column.ordinary) + column.codes.index(value)
        if value < 0 and column.was_never_negative:
            return UNKNOWN
        if self._takes_only_its_values() and value not in column.ordinary:
            return UNKNOWN
        return int(np.searchsorted(column.cuts or (), value))

    def _unmistakable(self) -> dict[int, Any]:
        """The categories whose other spellings fit no other category, by their states."""
        keys = Counter(map(loose_key, self.column.ordinary))
        return {state: value for state, value in enumerate(self.column.ordinary) if keys[loose_key(value)] == 1}

    def _numeric_states(self) -> dict[int, float]:
        """The categories that are compared as numbers, since engines write a float in several ways."""
        numeric: dict[int, float] = {}
        if self.column.cuts is not None:
            return numeric
        for state, value in self._unmistakable().items():
            key = loose_key(value)
            is_short = isinstance(key, Decimal) and key.is_finite() and len(key.as_tuple().digits) <= 15
            if isinstance(value, float) or is_short:
                numeric[state] = float(value if isinstance(value, float) else str(key))
        return numeric

    def _boolean_states(self) -> dict[str, int]:
        """The only category, such as "Yes", that each of DuckDB's booleans can have been read from."""
        if self.dialect != "duckdb" or self.column.cuts is not None:
            return {}
        folded = [fold(str(value)) for value in self.column.ordinary]
        fitting = {
            text: [at for at, word in enumerate(folded) if word in words] for text, words in BOOLEAN_WORDS.items()
        }
        return {text: states[0] for text, states in fitting.items() if len(states) == 1}

    def _categories(self) -> Iterator[Branch]:
        """Exact matches come first, as in `values.match`."""
        key = self._field("k")
        numeric = self._numeric_states()
        for state, value in enumerate(self.column.ordinary):
            is_plain_number = state in numeric and to_number(str(value)) is not None
            if not is_plain_number and is_writable(str(value)):
                yield fill(":text = :value", text=self._field("t"), value=str(value)), state
        for state, number in numeric.items():
            conditions = [fill(":x = :number", x=self._field("x"), number=number)]
            if number == 0 or 1e-4 <= abs(number) < 1e15:  # As text these have no exponent, so 1e2 is some other code.
                conditions.append(fill(":is_float OR NOT :key LIKE '%e%'", is_float=self._field("g"), key=key))
            yield all_of(conditions), state
        for state, value in self._unmistakable().items():
            if keys := [k for k in keys_of(value) if state not in numeric or to_number(k) is None]:
                yield among(key, keys), state
        for text, state in self._boolean_states().items():
            yield fill(":is_boolean AND :key = :text", is_boolean=self._field("b"), key=key, text=text), state


def encoded(table: Sql, cells: Mapping[int, Sql], readers: list[ColumnReader], kept: Mapping, dialect: str) -> Steps:
    """Starts a chain of steps, which ends with each row's `kept` columns and its states."""
    texts: dict[str, Sql] = {}
    values: dict[str, Sql] = {}
    states: dict[str, Sql] = {}
    for reader in readers:
        texts |= reader.text_fields(cells[reader.position])
        values |= reader.number_fields()
        states[state_field(reader.position).name] = reader.state()
    steps = Steps(table, {**kept, **texts}, dialect)
    steps.extend("numbers", values, without=texts)
    steps.extend("states", states, without=values)
    return steps
