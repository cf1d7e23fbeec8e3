"""The one way from cells to values, for files, frames and single cases.

`judged` looks at each column of a training table alone, and decides how it spells its numbers. `as_trained` reads a
later table by those verdicts, a cell at a time. Both give a frame whose numbers are spelt plainly, as "1234.5".
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbn.columns.numerals import MARKS, SIMPLE, Numeral, is_label, numeral, unmistakable
from jaxbn.errors import TableError, listing, notify
from jaxbn.model.values import distinct, find_columns, read_numbers, to_number

GAPS = frozenset(
    {"nan", "NaN", "#N/A", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
)
"""How Python and spreadsheets write a value that they do not have."""
LARGEST_SHARE = 5
"""A column whose training numbers go past this is not one of shares, so any percentage in it is ambiguous."""
GIVE_THE_MARK = "give the decimal mark, with --decimal or decimal="

Range = tuple[float, float]


class Spelling(NamedTuple):
    """The verdict on one column."""

    mark: str | None
    """The decimal mark; None if no cell had need of one."""
    unit: str
    """"%", the commonest currency, or nothing."""


class Known(NamedTuple):
    """What a model knows of its tables, so that one row reads as it did among many."""

    states: Mapping[str, Sequence[Any]]
    """Each column's categories, or none for a column of numbers."""
    dialect: Mapping[str, Any]
    """The training table's: see `dialect_of`."""
    ranges: Mapping[str, Range | None] = MappingProxyType({})


def dialect_of(table: pd.DataFrame | pd.Series) -> dict[str, Any]:
    """What is known of how a table was written. It travels in the frame's `attrs`.

    A reader leaves the `delimiter`, and the `decimal` mark, `encoding` and `missing` markers that the user gave. Once
    the numbers are respelt, `columns` has each column's `Spelling`.
    """
    return dict(table.attrs.get("dialect", {}))


def judged(
    frame: pd.DataFrame, skip: Collection[str] = (), earlier: Mapping[str, Sequence[Any]] = MappingProxyType({})
) -> pd.DataFrame:
    """The frame with its numbers respelt, and the verdicts in its dialect.

    The columns in `skip` hold labels, however those look. `earlier` has the verdicts on earlier batches of the table.
    """
    dialect = dialect_of(frame)
    verdicts = dict(dialect.get("columns", {}))
    changed = {}
    for name, column in frame.items():
        if name in skip or not _is_text(column):
            continue
        codes, cells = distinct(column)
        unusual = _unusual(cells)
        numerals = _numerals(unusual)
        words = sum(text not in numerals and text not in GAPS and to_number(text) is None for text in unusual)
        is_respelt = name in verdicts and not any(found.unit or "," in text for text, found in numerals.items())
        plain = {}
        if numerals and not is_respelt and 2 * words < len(cells):
            earlier_mark = earlier.get(name, [None])[0]
            mark = dialect.get("decimal") or _mark(name, numerals, dialect.get("delimiter"), earlier_mark)
            verdicts[name] = list(Spelling(mark, _unit(name, cells, numerals, mark)))
            plain = {text: unmistakable(found.plain(mark), mark) for text, found in numerals.items()}
        if (respelt := _respelt(column, codes, cells, plain, GAPS)) is not column:
            changed[name] = respelt
    return _with(frame, changed, dialect | {"columns": verdicts})


def as_trained(frame: pd.DataFrame, known: Known) -> pd.DataFrame:
    """The frame with the model's columns respelt. No cell's value depends on any other cell."""
    dialect = dialect_of(frame)
    markers = known.dialect.get("missing", ())
    typed = {name for name, dtype in zip(frame.columns, frame.dtypes, strict=True) if dtype.kind in "iufb"}
    settled = {name for name in typed if not markers and _trained_spelling(name, known).unit != "%"}
    found = find_columns(frame, [name for name in known.states if name not in settled])
    verdicts = dict(dialect.get("columns", {}))
    changed = {}
    for name, given in found.items():
        column = without_markers(given, markers)
        states = known.states[name]
        trained = _trained_spelling(name, known)
        seen = known.ranges.get(name)
        if _is_text(column) or (column.dtype == "category" and not states):
            column = _text_as_trained(name, column, known, dialect)
            verdicts[given.name] = list(trained)
        elif not states and trained.unit == "%":
            _check_shares(name, read_numbers(column)[0], seen)
        if column is not given:
            changed[given.name] = column
    return _with(frame, changed, dialect | {"columns": verdicts})


def _text_as_trained(name: str, column: pd.Series, known: Known, dialect: Mapping[str, Any]) -> pd.Series:
    """The model's column `name`, from a table of this `dialect`."""
    states = known.states[name]
    trained = _trained_spelling(name, known)
    seen = known.ranges.get(name)
    respelt_as = dialect.get("columns", {}).get(column.name)
    codes, cells = distinct(column)
    numerals = {} if any(map(is_label, states)) else _numerals(_unusual(cells))
    mark = "." if respelt_as else dialect.get("decimal") or _usual_mark(trained, known, dialect)
    if not states:
        if not dialect.get("decimal"):
            _check_mark(name, numerals, mark)
        _check_units(name, cells, numerals, mark, respelt_as and respelt_as[1], trained, seen)
    plain = {}
    for text, found in numerals.items():
        own = mark or ("." if states else _by_range(name, text, found, dialect["delimiter"], seen))
        plain[text] = unmistakable(found.plain(own), trained.mark)
    return _respelt(column, codes, cells, plain, GAPS.difference(states))


def without_markers(column: pd.Series, markers: Collection[str]) -> pd.Series:
    """The column with the user's own markers of a gap made missing. The marker -999 also stands for -999.0."""
    if not markers:
        return column
    amounts = {number for marker in markers if (number := to_number(marker)) is not None}

    def is_marked(cell: Any) -> bool:
        found = numeral(cell) if isinstance(cell, str) else None
        number = to_number(cell if found is None or found.ambiguous else found.plain(None))
        return str(cell).strip() in markers or number in amounts

    marked = [cell for cell in column.dropna().unique() if is_marked(cell)]
    return column.cat.remove_categories(marked) if column.dtype == "category" else column.mask(column.isin(marked))


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OU" and column.dtype != "category"


def _unusual(cells: Sequence[Any]) -> list[str]:
    """The texts that may need respelling, and one plain decimal to show its mark.

    A cell that its format typed as a number is not among them, and so keeps its value.
    """
    texts = [cell for cell in cells if isinstance(cell, str)]
    decimals = (text for text in texts if "." in text and SIMPLE.fullmatch(text))
    return [*itertools.filterfalse(SIMPLE.fullmatch, texts), *itertools.islice(decimals, 1)]


def _numerals(texts: Sequence[str]) -> dict[str, Numeral]:
    return {text: found for text in texts if (found := numeral(text))}


def _bare(cells: Sequence[Any], numerals: Mapping[str, Numeral], mark: str | None) -> np.ndarray:
    """The numbers of the cells that have no unit."""
    bare = [numerals[cell].plain(mark) if cell in numerals else cell for cell in cells]
    has_unit = np.array([cell in numerals and bool(numerals[cell].unit) for cell in cells], bool)
    return read_numbers(pd.Series(bare, dtype=object))[0][~has_unit]


def _respelt(
    column: pd.Series, codes: np.ndarray, cells: Sequence[Any], plain: Mapping[str, str], gaps: Collection[str]
) -> pd.Series:
    """The column itself, if no cell changes."""
    changes = {**dict.fromkeys(gaps), **{text: new for text, new in plain.items() if new != text}}
    if changes.keys().isdisjoint(cells):
        return column
    new = [changes.get(cell, cell) for cell in cells]
    return pd.Series(np.fromiter([*new, None], object)[codes], column.index, object, column.name, copy=False)


def _with(frame: pd.DataFrame, changed: Mapping[str, pd.Series], dialect: Mapping[str, Any]) -> pd.DataFrame:
    result = frame.copy(deep=False)
    for name, column in changed.items():
        result[name] = column
    result.attrs["dialect"] = dict(dialect)
    return result


def _in_doubt(text: str, found: Numeral, delimiter: str | None) -> bool:
    """Between semicolons, both marks are common. Between tabs or bars, a point is taken as the decimal mark."""
    return found.ambiguous and delimiter not in (None, ",") and (delimiter == ";" or "," in text)


def _ambiguous(name: str, text: str) -> TableError:
    return TableError(
        f"{text!r} in column {name!r} could have a decimal mark or a thousands separator; {GIVE_THE_MARK}."
    )


def _mark(name: str, numerals: Mapping[str, Numeral], delimiter: str | None, earlier: str | None) -> str | None:
    """The decimal mark that the column's own numbers show; or else a point, where that is safe to assume."""
    shown = {found.shows: text for text, found in numerals.items() if found.shows}
    if len(shown) == len(MARKS):
        raise TableError(
            f"Column {name!r} mixes decimal points and commas, as in {shown['.']!r} and {shown[',']!r}; use one."
        )
    if earlier and shown.keys() - {earlier}:
        raise TableError(f"Column {name!r} changes its decimal mark part-way; {GIVE_THE_MARK}.")
    if shown or earlier:
        return next(iter(shown), earlier)
    if doubtful := [text for text, found in numerals.items() if _in_doubt(text, found, delimiter)]:
        raise _ambiguous(name, doubtful[0])
    return "." if any(found.ambiguous for found in numerals.values()) else None


def _unit(name: str, cells: Sequence[Any], numerals: Mapping[str, Numeral], mark: str | None) -> str:
    units = [found.unit for found in numerals.values() if found.unit]
    if "%" in units:
        shares = [float(found.plain(mark)) for found in numerals.values() if found.unit == "%"]
        _check_shares(name, _bare(cells, numerals, mark), (min(shares), max(shares)))
    if len(currencies := sorted(set(units) - {"%"})) > 1:
        notify(f"Column {name!r} has amounts in {listing(currencies)}, which are read as they are, without converting.")
    return max(sorted(set(units)), key=units.count, default="")


def _trained_spelling(name: str, known: Known) -> Spelling:
    """A model of format 2 has one decimal mark for its whole table."""
    return Spelling(*known.dialect.get("columns", {}).get(name, (known.dialect.get("decimal"), "")))


def _usual_mark(trained: Spelling, known: Known, dialect: Mapping[str, Any]) -> str | None:
    """Training's mark, unless the file has another delimiter and so comes from elsewhere. None leaves it in doubt."""
    delimiter = dialect.get("delimiter")
    usual = known.dialect.get("delimiter")
    applies = delimiter in (None, usual)
    if "columns" not in known.dialect:  # format 2 kept its mark for files only, and gave a worksheet commas
        applies = "delimiter" in dialect and (delimiter or ",") == usual
    if trained.mark and applies:
        return trained.mark
    return "." if delimiter in (None, ",") else None


def _by_range(name: str, text: str, found: Numeral, delimiter: str, seen: Range | None) -> str:
    """Of two readings that differ a thousandfold, the only one that is near training's range."""
    if not _in_doubt(text, found, delimiter):
        return "."
    low, high = seen or (-math.inf, math.inf)
    near = [mark for mark in MARKS if low - abs(low) * 0.9 <= float(found.plain(mark)) <= high + abs(high) * 9]
    if len(near) != 1:
        raise _ambiguous(name, text)
    return near[0]


def _check_mark(name: str, numerals: Mapping[str, Numeral], mark: str | None) -> None:
    """Refuse to read a cell with one mark, when others of its column show that they have the other."""
    other = next((text for text, found in numerals.items() if mark and found.shows not in (None, mark)), None)
    unclear = next((text for text, found in numerals.items() if found.ambiguous), None)
    if other and unclear:
        raise TableError(
            f"In column {name!r}, {other!r} has another decimal mark than expected, which leaves {unclear!r} "
            f"ambiguous; {GIVE_THE_MARK}."
        )


def _check_units(
    name: str,
    cells: Sequence[Any],
    numerals: Mapping[str, Numeral],
    mark: str | None,
    removed: str | None,
    trained: Spelling,
    seen: Range | None,
) -> None:
    """Compare the cells' units with training's. `removed` is the unit of a column that is already respelt."""
    units = {found.unit for found in numerals.values()} | {removed or ""}
    if trained.unit == "%" and removed != "%":
        _check_shares(name, _bare(cells, numerals, mark), seen)
    if trained.unit != "%" and "%" in units and seen:
        shares = [float(found.plain(mark)) for found in numerals.values() if found.unit == "%"]
        if removed == "%":
            shares = read_numbers(pd.Series(cells, dtype=object))[0].tolist()
        if any(_could_be_plain(100 * share, seen) for share in shares):
            raise TableError(
                f"Column {name!r} has percentages, but training had plain numbers from {seen[0]:g} to {seen[1]:g}; "
                "remove the percent signs."
            )
    if trained.unit not in ("", "%") and (others := sorted(units - {"", "%", trained.unit})):
        notify(f"Column {name!r} has amounts in {listing(others)}, and training's were in {trained.unit!r}.")


def _could_be_plain(percentage: float, seen: Range) -> bool:
    """Whether training, which had no percent signs, may have written this percentage as it is, and not as a share."""
    largest = max(map(abs, seen))
    return largest > LARGEST_SHARE or (largest > 1 and seen[0] / 2 <= percentage <= 2 * seen[1])


def _check_shares(name: str, bare: np.ndarray, seen: Range | None) -> None:
    """Among percentages, 0.75 is 75%. But 75 has most likely lost its sign."""
    largest = max(map(abs, seen or [0])) or 1
    limit = np.clip(1, 2 * largest, 20 * largest)
    if len(large := bare[np.isfinite(bare) & (np.abs(bare) > limit)]):
        raise TableError(
            f"Column {name!r} holds percentages, but has {large[0]:g} without a percent sign; "
            f"write it as {large[0]:g}% or as {large[0] / 100:g}."
        )
