"""Reads a cell as a number or a date in SQL, whatever the type of its column. Any other spelling gives NULL.

SQLite casts a word to 0 and DuckDB stops at it, so a cell is cast only once its text is seen to be well formed.
"""

import itertools
from collections.abc import Iterable

from jaxbn.classifier.sql.dialects import DISTRIBUTED, MATERIALIZING
from jaxbn.classifier.sql.floats import is_float, restored
from jaxbn.classifier.sql.syntax import Sql, all_of, among, call, case, fill

_IS_NUMBER = """
    LTRIM(TRIM(LTRIM(:key, '+-'), '0123456789'), '.0123456789') IN ('', 'e', 'e+', 'e-')
    AND RTRIM(:key, '0123456789') <> :key
    AND LENGTH(:key) <= LENGTH(LTRIM(:key, '+-')) + 1
    AND NOT LTRIM(:key, '+-.') LIKE 'e%'
    AND NOT :key LIKE '%.%.%'
"""
"""A number is digits around at most a point and an exponent, ends in a digit, and has at most one sign before it."""
_MATCHES_NUMBER = "REGEXP_MATCHES(:key, '^[+-]?([0-9]*[.])?[0-9]+(e[+-]?[0-9]+)?$')"
"""This takes its place in the distributed engines, and in MySQL, whose TRIM does not remove a set of characters."""
_HAS_LONG_EXPONENT = ":key LIKE '%e%' AND LENGTH(:key) > LENGTH(RTRIM(:key, '0123456789')) + 2"
"""Such a text may be past the range of a float, at which PostgreSQL would stop."""
_COULD_BE_THOUSANDS = ":key LIKE '%_.___' AND LENGTH(:digits) <= 7 AND NOT :digits LIKE '0%'"
"""After training with decimal commas, Python reads text such as 1.234 as a number of thousands."""
_DATE_SHAPES = [
    "0000-00-00",
    *(
        f"0000-00-00{separator}00:00{seconds}"
        for separator in " t"
        for seconds in ("", ":00", *(":00." + "0" * places for places in range(1, 7)))
    ),
]
"""The ISO dates that are read, with 0 for each digit. A time zone is not, since engines show it in their own."""
_MONTH_LENGTHS = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
"""The days of each month, outside a leap year."""
_DAYS_TO_1970 = 719_163
"""The number of the first day of 1970, where that of the year 1 is day 1."""


def number(
    cell: Sql, key: Sql, decimal_mark: str | None, is_single: Sql | None, compared: Iterable[float], dialect: str
) -> Sql:
    """The cell as a float. Its `key` is its text, trimmed and in lower case.

    If it `is_single`, it is read as the first of the `compared` numbers that rounds to it, if there is one.
    """
    conditions = [fill(_IS_NUMBER if dialect in MATERIALIZING else _MATCHES_NUMBER, key=key)]
    doubts = [fill(_HAS_LONG_EXPONENT, key=key)] if dialect == "postgres" else []
    if decimal_mark == ",":
        digits = fill("REPLACE(REPLACE(:key, '+', ''), '-', '')", key=key)
        doubts.append(fill(_COULD_BE_THOUSANDS, key=key, digits=digits))
    conditions += [fill("NOT :doubt OR :is_float", doubt=doubt, is_float=is_float(cell, dialect)) for doubt in doubts]
    return case([(all_of(conditions), _value(cell, key, is_single, compared, dialect))])


def _value(cell: Sql, key: Sql, is_single: Sql | None, compared: Iterable[float], dialect: str) -> Sql:
    """The float in a cell that is known to hold a number."""
    double = fill("CAST(:key AS DOUBLE)", key=key)
    if dialect in ("postgres", *DISTRIBUTED):
        # These refuse to plan a cast from some types, such as a boolean, but their text for a float is exact.
        # The exception is Trino's cast of a REAL, which has 7 digits.
        exact = call("FORMAT", "%s", cell) if dialect == "trino" else key
        single = fill("CAST(CAST(:text AS REAL) AS DOUBLE)", text=exact)
    else:
        # SQLite's text for a float has only 15 digits, so the cell itself is cast, unless it was padded.
        single = fill("CAST(:cell AS DOUBLE)", cell=cell)
        is_padded = fill("LENGTH(:key) < LENGTH(CAST(:cell AS TEXT))", key=key, cell=cell)
        double = case([(is_padded, double)], single.copy())
    return double if is_single is None else case([(is_single, restored(single, compared))], double)


def days(key: Sql) -> Sql:
    """An ISO date as days since 1970, rounded as `dates.read_days` rounds it."""
    shape = key
    for digit in "123456789":
        shape = fill("REPLACE(:shape, :digit, '0')", shape=shape, digit=digit)

    def part(start: int, length: int) -> Sql:
        """The number at that place, or 0 past the end of the text."""
        return fill("CAST('0' || SUBSTRING(:key, :start, :length) AS DOUBLE)", key=key, start=start, length=length)

    def leap_years(last: Sql) -> Sql:
        return fill("FLOOR(:last / 4e0) - FLOOR(:last / 1e2) + FLOOR(:last / 4e2)", last=last)

    def by_month(values: list[int]) -> Sql:
        months = (fill("SUBSTRING(:key, 6, 2) = :month", key=key, month=f"{month:02}") for month in range(1, 13))
        return case(zip(months, values, strict=True))

    parts = {
        "year": part(1, 4),
        "month": part(6, 2),
        "day": part(9, 2),
        "hour": part(12, 2),
        "minute": part(15, 2),
        "second": part(18, 9),
    }
    earlier_leaps = leap_years(fill(":year - 1", **parts))
    leap_day = fill(":all - :earlier", all=leap_years(parts["year"]), earlier=earlier_leaps)
    exists = fill(
        """:year >= 1 AND :day >= 1 AND :day <= :length + CASE WHEN :month = 2 THEN :leap_day ELSE 0 END
        AND :hour < 24 AND :minute < 60 AND :second < 60""",
        length=by_month(_MONTH_LENGTHS),
        leap_day=leap_day,
        **parts,
    )
    whole_days = fill(
        "365 * (:year - 1) + :leaps + :earlier + CASE WHEN :month > 2 THEN :leap_day ELSE 0 END + :day - :epoch",
        leaps=earlier_leaps,
        earlier=by_month([0, *itertools.accumulate(_MONTH_LENGTHS[:-1])]),
        leap_day=leap_day,
        epoch=_DAYS_TO_1970,
        **parts,
    )
    # Microseconds are whole numbers that a float holds exactly, so only the last division rounds.
    value = fill(
        "(((:days * 24 + :hour) * 60 + :minute) * 6e7 + FLOOR(:second * 1e6 + 5e-1)) / 864e8", days=whole_days, **parts
    )
    return case([(among(shape, _DATE_SHAPES), case([(exists, value)]))])
