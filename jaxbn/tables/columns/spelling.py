"""This module respells the numbers in a table, in the same way for files, frames and single cases.

`judged` looks at each column of a training table alone, and decides how it spells its numbers. `as_trained` reads a
later table by those verdicts, a cell at a time. Both give a frame whose numbers are spelt plainly, as "1234.5".
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxbn.core.model.values import distinct, find_columns, read_numbers, to_number
from jaxbn.errors import TableError, listing, notify
from jaxbn.tables.columns.numerals import MARKS, SIMPLE, Numeral, is_label, listed_options, numeral, unmistakable

GAPS = frozenset(
    {"nan", "NaN", "#N/A", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
)
"""These texts are how Python and spreadsheets write a value that they do not have, so they are read as missing."""
LARGEST_SHARE = 5
"""A column whose training numbers go past this is not one of shares, so any percentage in it is ambiguous."""
LISTS = "lists"
"""This stands as the unit of a column whose cells, such as "1,4", list the options that were ticked."""
GIVE_THE_MARK = "give the decimal mark, with --decimal or decimal="
"""This is the remedy in every error about an unclear decimal mark."""

Range = tuple[float, float]
"""The smallest and the largest number of a column."""


class Spelling(NamedTuple):
    """The verdict on how one column spells its numbers."""

    mark: str | None
    """The decimal mark, or None if no cell had need of one."""
    unit: str
    """The unit is "%", the commonest currency, `LISTS`, or empty."""


class Dialect(TypedDict, total=False):
    """What is known of how a table was written. Any key may be absent.

    It travels in a frame's `attrs["dialect"]` and is saved in model files, so it holds only JSON's types, and its keys
    must not be renamed.
    """

    delimiter: str | None
    """The delimiter of a text file, or None for a worksheet. Other tables lack the key."""
    decimal: str
    """The decimal mark that the user gave."""
    encoding: str
    """The encoding that the user gave."""
    missing: Collection[str]
    """The markers of a missing value that the user gave."""
    columns: dict[str, list[Any]]
    """The `Spelling` of each column whose numbers have been respelt, as the list `[mark, unit]`."""
    files_only: bool
    """Whether those spellings apply only to files with the same delimiter, where a worksheet counts as a comma."""


class Known(NamedTuple):
    """What a model knows of its training table, so that one row is read as it would be among many."""

    states: Mapping[str, Sequence[Any]]
    """Each column's categories, or none for a column of numbers."""
    dialect: Dialect
    """How the training table was written."""
    ranges: Mapping[str, Range | None] = MappingProxyType({})
    """The range that training saw in each column of numbers."""

    def spelling(self, name: str) -> Spelling:
        """Returns training's verdict on a column."""
        return Spelling(*self.dialect.get("columns", {}).get(name, (self.dialect.get("decimal"), "")))


def dialect_of(table: pd.DataFrame | pd.Series) -> Dialect:
    """Returns a copy of the table's dialect, which is empty if the table has none."""
    return cast(Dialect, dict(table.attrs.get("dialect", {})))


def judged(
    frame: pd.DataFrame, skip: Collection[str] = (), earlier: Mapping[str, Sequence[Any]] = MappingProxyType({})
) -> pd.DataFrame:
    """Decides how each column spells its numbers, and returns the frame respelt, with the verdicts in its dialect.

    The columns in `skip` hold labels, however those look. `earlier` has the verdicts on earlier batches of the table.
    """
    dialect = dialect_of(frame)
    verdicts = dict(dialect.get("columns", {}))
    respelt = frame.copy(deep=False)
    for name, column in frame.items():
        if name in skip or not _is_text(column):
            continue
        codes, cells = distinct(column)
        unusual = _unusual(cells)
        numerals = _numerals(unusual)
        word_count = sum(text not in numerals and text not in GAPS and to_number(text) is None for text in unusual)
        # A frame from `read_table` has been here before. Its verdict stands, unless cells were changed since.
        is_settled = name in verdicts and not any(reading.unit or "," in text for text, reading in numerals.items())
        plain = {}
        if numerals and _holds_lists(name, cells, len(column), dialect, verdicts.get(name) or earlier.get(name)):
            verdicts[name] = list(Spelling(mark=None, unit=LISTS))
        elif numerals and not is_settled and 2 * word_count < len(cells):
            earlier_mark = Spelling(*earlier[name]).mark if name in earlier else None
            mark = dialect.get("decimal") or _decimal_mark(name, numerals, dialect.get("delimiter"), earlier_mark)
            verdicts[name] = list(Spelling(mark, _unit(name, cells, numerals, mark)))
            plain = {text: unmistakable(reading.plain(mark), mark) for text, reading in numerals.items()}
        new_column = _respelt(column, codes, cells, plain, GAPS)
        if new_column is not column:
            respelt[name] = new_column
    respelt.attrs["dialect"] = dialect | {"columns": verdicts}
    return respelt


def _holds_lists(name: str, cells: list[Any], rows: int, dialect: Dialect, verdict: Sequence[Any] | None) -> bool:
    """Says whether cells such as "1,4" are lists and not numbers. There is a notice if they could be either."""
    if verdict and Spelling(*verdict).unit == LISTS:
        return True
    answers = listed_options(cells)
    if not answers:
        return False
    if dialect.get("decimal") == "." or max(map(len, answers)) > 2:
        return True
    pairs = [answer for answer in answers if len(answer) == 2]
    seconds = {second for _, second in pairs}
    are_halves_or_quarters = seconds <= {5, 25, 75}
    if dialect.get("decimal") or verdict or are_halves_or_quarters:
        return False

    # Unlike the digits of a fraction, an option also comes first or alone, and answers recur.
    firsts = {answer[0] for answer in answers}
    look_ticked = 2 * len(seconds & firsts) > len(seconds) and rows >= 2 * len(cells)
    opening = f"In column {name!r}, cells such as '{pairs[0][0]},{pairs[0][1]}' are read as"
    if look_ticked and dialect.get("delimiter") != ";":  # Files with semicolons usually have decimal commas.
        notify(f"{opening} lists of ticked options. If they are numbers, give --decimal , or decimal=','.")
        return True
    if look_ticked or (len(pairs) > 2 and all(first < second for first, second in pairs)):
        notify(f"{opening} numbers. If they are lists of ticked options, call the column categorical.")
    return False


def as_trained(frame: pd.DataFrame, known: Known) -> pd.DataFrame:
    """Respells the model's columns by training's verdicts. No cell's value depends on any other cell."""
    dialect = dialect_of(frame)
    markers = known.dialect.get("missing", ())
    # A column of numeric type needs no work, unless it may hold markers or should hold shares.
    numeric = {name for name, dtype in zip(frame.columns, frame.dtypes, strict=True) if dtype.kind in "iufb"}
    settled = {name for name in numeric if not markers and known.spelling(name).unit != "%"}
    columns = find_columns(frame, [name for name in known.states if name not in settled])
    verdicts = dict(dialect.get("columns", {}))
    respelt = frame.copy(deep=False)
    for name, given in columns.items():
        column = without_markers(given, markers)
        holds_numbers = not known.states[name]
        if _is_text(column) or (column.dtype == "category" and holds_numbers):
            column = _text_as_trained(name, column, known, dialect)
            verdicts[given.name] = list(known.spelling(name))
        elif holds_numbers and known.spelling(name).unit == "%":
            _check_shares(name, read_numbers(column)[0], known.ranges.get(name))
        if column is not given:
            respelt[given.name] = column
    respelt.attrs["dialect"] = dialect | {"columns": verdicts}
    return respelt


def _text_as_trained(name: str, column: pd.Series, known: Known, dialect: Dialect) -> pd.Series:
    """Respells the text of the model's column `name`, which comes from a table of this `dialect`."""
    states = known.states[name]
    trained = known.spelling(name)
    verdict = dialect.get("columns", {}).get(column.name)  # A column with a verdict is already spelt plainly.
    codes, cells = distinct(column)
    numerals = {} if trained.unit == LISTS or any(map(is_label, states)) else _numerals(_unusual(cells))
    mark = "." if verdict else (dialect.get("decimal") or _usual_mark(trained, known, dialect))
    if not states:
        if not dialect.get("decimal"):
            _check_mark(name, numerals, mark)
        removed_unit = Spelling(*verdict).unit if verdict else ""
        _check_units(name, cells, numerals, mark, removed_unit, known)
    plain = {}
    for text, reading in numerals.items():
        cell_mark = mark
        if not mark and not states and _in_doubt(text, reading, dialect["delimiter"]):
            cell_mark = _mark_by_range(name, text, reading, known.ranges.get(name))
        plain[text] = unmistakable(reading.plain(cell_mark), trained.mark)
    return _respelt(column, codes, cells, plain, GAPS.difference(states))


def without_markers(column: pd.Series, markers: Collection[str]) -> pd.Series:
    """Makes missing the cells that hold one of the user's own markers. The marker -999 also covers -999.0."""
    if not markers:
        return column
    # "NA" and "None" both read as NaN, but one of them being a marker does not make the other a marker.
    marked_numbers = {number for number in map(to_number, markers) if number is not None and not math.isnan(number)}

    def is_marked(cell: Any) -> bool:
        reading = numeral(cell) if isinstance(cell, str) else None
        number = to_number(cell if reading is None or reading.ambiguous else reading.plain(mark=None))
        return str(cell).strip() in markers or number in marked_numbers

    marked = [cell for cell in column.dropna().unique() if is_marked(cell)]
    return column.cat.remove_categories(marked) if column.dtype == "category" else column.mask(column.isin(marked))


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OU" and column.dtype != "category"


def _unusual(cells: Sequence[Any]) -> list[str]:
    """Returns the texts that may need respelling, and one plain decimal to show that the column uses a point.

    A cell that its format typed as a number is not among them, and so keeps its value.
    """
    texts = [cell for cell in cells if isinstance(cell, str)]
    decimals = (text for text in texts if "." in text and SIMPLE.fullmatch(text))
    return [*itertools.filterfalse(SIMPLE.fullmatch, texts), *itertools.islice(decimals, 1)]


def _numerals(texts: Sequence[str]) -> dict[str, Numeral]:
    """Reads those of the texts that are numbers."""
    return {text: reading for text in texts if (reading := numeral(text))}


def _bare_numbers(cells: Sequence[Any], numerals: Mapping[str, Numeral], mark: str | None) -> Float[np.ndarray, "bare"]:
    """Returns the numbers in the cells that have no unit, with NaN for a word."""
    bare = [cell for cell in cells if cell not in numerals or not numerals[cell].unit]
    plain = [numerals[cell].plain(mark) if cell in numerals else cell for cell in bare]
    return read_numbers(pd.Series(plain, dtype=object))[0]


def _respelt(
    column: pd.Series, codes: Int[np.ndarray, "rows"], cells: list[Any], plain: dict[str, str], gaps: Collection[str]
) -> pd.Series:
    """Replaces cells by their `plain` spellings, and `gaps` by None. Returns the column itself if no cell changes."""
    changes = dict.fromkeys(gaps) | {text: new for text, new in plain.items() if new != text}
    if changes.keys().isdisjoint(cells):
        return column
    new_cells = [changes.get(cell, cell) for cell in cells]
    values = np.fromiter([*new_cells, None], object)[codes]  # The code -1 picks the last entry.
    return pd.Series(values, column.index, dtype=object, name=column.name, copy=False)


def _in_doubt(text: str, reading: Numeral, delimiter: str | None) -> bool:
    """Says whether a number such as 1,250 or 1.250 could have either decimal mark, in a file with this delimiter.

    Between semicolons, both marks are common. Between tabs or bars, a point is taken as the decimal mark, but a comma
    is in doubt. In any other table the mark is taken to be a point.
    """
    return reading.ambiguous and delimiter not in (None, ",") and (delimiter == ";" or "," in text)


def _ambiguous(name: str, text: str) -> TableError:
    fault = f"{text!r} in column {name!r} could have a decimal mark or a thousands separator"
    return TableError(f"{fault}; {GIVE_THE_MARK}.")


def _decimal_mark(name: str, numerals: Mapping[str, Numeral], delimiter: str | None, earlier: str | None) -> str | None:
    """Returns the mark that the column's numbers or an `earlier` batch show, or a point where that is safe."""
    shown = {reading.evident_mark: text for text, reading in numerals.items() if reading.evident_mark}
    if len(shown) == len(MARKS):
        examples = f"{shown['.']!r} and {shown[',']!r}"
        raise TableError(f"Column {name!r} mixes decimal points and commas, as in {examples}; use one.")
    if earlier and shown.keys() - {earlier}:
        raise TableError(f"Column {name!r} changes its decimal mark part-way; {GIVE_THE_MARK}.")
    if shown or earlier:
        return next(iter(shown), earlier)
    if doubtful := [text for text, reading in numerals.items() if _in_doubt(text, reading, delimiter)]:
        raise _ambiguous(name, doubtful[0])
    return "." if any(reading.ambiguous for reading in numerals.values()) else None


def _unit(name: str, cells: Sequence[Any], numerals: Mapping[str, Numeral], mark: str | None) -> str:
    """Checks that the column's units go together, and returns the commonest."""
    units = [reading.unit for reading in numerals.values() if reading.unit]
    if "%" in units:
        shares = [float(reading.plain(mark)) for reading in numerals.values() if reading.unit == "%"]
        _check_shares(name, _bare_numbers(cells, numerals, mark), (min(shares), max(shares)))
    currencies = sorted(set(units) - {"%"})
    if len(currencies) > 1:
        notify(f"Column {name!r} has amounts in {listing(currencies)}, which are read as they are, without converting.")
    return max(sorted(set(units)), key=units.count, default="")


def _usual_mark(trained: Spelling, known: Known, dialect: Dialect) -> str | None:
    """Returns training's mark, unless the file has another delimiter and so comes from elsewhere.

    None leaves the mark in doubt.
    """
    delimiter = dialect.get("delimiter")
    trained_delimiter = known.dialect.get("delimiter")
    same_source = delimiter in (None, trained_delimiter)
    if known.dialect.get("files_only"):
        same_source = "delimiter" in dialect and (delimiter or ",") == trained_delimiter
    if trained.mark and same_source:
        return trained.mark
    return "." if delimiter in (None, ",") else None


def _mark_by_range(name: str, text: str, reading: Numeral, seen: Range | None) -> str:
    """Chooses between two readings that differ a thousandfold, if only one is near training's range."""
    low, high = seen or (-math.inf, math.inf)
    # For positive numbers, near means from a tenth of the lowest to ten times the highest.
    near = [mark for mark in MARKS if low - abs(low) * 0.9 <= float(reading.plain(mark)) <= high + abs(high) * 9]
    if len(near) != 1:
        raise _ambiguous(name, text)
    return near[0]


def _check_mark(name: str, numerals: Mapping[str, Numeral], mark: str | None) -> None:
    """Refuses to read an ambiguous cell with `mark`, when another cell of its column shows the other mark."""
    contrary = [text for text, reading in numerals.items() if reading.evident_mark not in (None, mark)]
    unclear = [text for text, reading in numerals.items() if reading.ambiguous]
    if mark and contrary and unclear:
        raise TableError(
            f"In column {name!r}, {contrary[0]!r} has another decimal mark than expected, which leaves {unclear[0]!r} "
            f"ambiguous; {GIVE_THE_MARK}."
        )


def _check_units(
    name: str, cells: list[Any], numerals: Mapping[str, Numeral], mark: str | None, removed_unit: str, known: Known
) -> None:
    """Compares the cells' units with training's. `removed_unit` is the unit of a column that is already respelt."""
    trained = known.spelling(name)
    seen = known.ranges.get(name)
    units = {reading.unit for reading in numerals.values()} | {removed_unit}
    if trained.unit == "%" and removed_unit != "%":
        _check_shares(name, _bare_numbers(cells, numerals, mark), seen)
    if trained.unit != "%" and "%" in units and seen:
        shares = [float(reading.plain(mark)) for reading in numerals.values() if reading.unit == "%"]
        if removed_unit == "%":
            shares = read_numbers(pd.Series(cells, dtype=object))[0].tolist()
        if any(_could_be_plain(100 * share, seen) for share in shares):
            raise TableError(
                f"Column {name!r} has percentages, but training had plain numbers from {seen[0]:g} to {seen[1]:g}; "
                "remove the percent signs."
            )
    others = sorted(units - {"", "%", trained.unit})
    if others and trained.unit not in ("", "%"):
        notify(
            f"Column {name!r} has amounts in {listing(others)}, and training's were in {trained.unit!r}.",
            kind="other_currency",
            column=name,
        )


def _could_be_plain(percentage: float, seen: Range) -> bool:
    """Says whether training, which had no percent signs, may have written 75% as 75 and not as 0.75."""
    largest = max(map(abs, seen))
    # Numbers a little above 1 could be either, so then the percentage must lie within a factor of two of their range.
    return largest > LARGEST_SHARE or (largest > 1 and seen[0] / 2 <= percentage <= 2 * seen[1])


def share_limit(seen: Range | None) -> float:
    """Returns the largest bare number that a column of percentages may hold."""
    largest = max(map(abs, seen or [0])) or 1
    # The limit is 1, moved if need be to between 2 and 20 times the largest share that was seen.
    return float(np.clip(1, 2 * largest, 20 * largest))


def _check_shares(name: str, bare: Float[np.ndarray, "bare"], seen: Range | None) -> None:
    """Refuses a large bare number in a column of percentages. There 0.75 is 75%, but 75 has likely lost its sign."""
    large = bare[np.isfinite(bare) & (np.abs(bare) > share_limit(seen))]
    if len(large):
        raise TableError(
            f"Column {name!r} holds percentages, but has {large[0]:g} without a percent sign; "
            f"write it as {large[0]:g}% or as {large[0] / 100:g}."
        )
