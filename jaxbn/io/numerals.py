"""Numbers as spreadsheets write them: decimal commas, thousands separators, currency and percent signs."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from jaxbn.errors import JaxbnError
from jaxbn.model.values import is_marker


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    separator = f"[{group}'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
    return re.compile(
        r"(?P<open>\()?(?P<sign>[-+\N{MINUS SIGN}]?)(?:[$€£¥]\s?(?P<late>-?))?"
        rf"(?P<whole>[1-9]\d{{0,2}}(?:(?:{separator}\d\d)*{separator}\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}](?P<part>\d*))?(?P<power>[eE][-+]?\d{{1,3}})?\s?(?P<unit>[%$€£¥]?)(?(open)\))"
    )


_NUMERAL = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = re.compile(r"-?\d+(\.\d+)?")


def _is_numeral(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _NUMERAL.values())


def _plain(text: str, mark: str) -> str:
    if (mark == "." and _PLAIN.fullmatch(text)) or not (found := _NUMERAL[mark].fullmatch(text)):
        return text
    if text.lstrip("+-").isdigit():  # it may be a label, such as "+1"
        return text
    negative = found["open"] or found["late"] or found["sign"] not in ("", "+")
    whole = re.sub(r"\D", "", found["whole"]) or "0"
    number = f"{'-' if negative else ''}{whole}{'.' + found['part'] if found['part'] else ''}{found['power'] or ''}"
    return str(Decimal(number).scaleb(-2)) if found["unit"] == "%" else number


def holds_numbers(texts: Sequence[str]) -> bool:
    """Whether most of a column's distinct texts are numerals."""
    return 2 * sum(map(_is_numeral, texts[:200])) > sum(not is_marker(text) for text in texts[:200])


def is_label(state: object) -> bool:
    """Whether a category is spelt like a number that would be respelt, as "10%" is."""
    return isinstance(state, str) and _is_numeral(state) and not _PLAIN.fullmatch(state)


def plain_numbers(
    columns: Mapping[str, Sequence[str]], mark: str | None, delimiter: str, usual: str | None
) -> tuple[dict[str, list[str]], str | None]:
    """The columns' distinct texts with numbers spelt plainly, and the file's decimal mark if it shows one.

    Without `mark`, the decimal mark is what the column's unambiguous numbers show, or else the file's, or else
    `usual`. Failing all, it is the point in a comma-separated file, and otherwise an error.
    """
    shown = {name: _marks_shown(texts) for name, texts in columns.items()}
    overall = {mark} if mark else {found for marks in shown.values() for found in marks} or set(usual or ())
    result = {}
    for name, texts in columns.items():
        marks = {mark} if mark else set(shown[name]) or overall
        if not mark and len(shown[name]) == 2:
            raise JaxbnError(
                f"column {name!r} mixes decimal points and commas, as in {shown[name]['.']!r} and "
                f"{shown[name][',']!r}; use one."
            )
        if len(marks) != 1 and delimiter != ",":
            doubt = r"\d[.,]\d" if delimiter == ";" else r"\d,\d"
            if text := next((t for t in texts if re.search(doubt, t) and _is_numeral(t)), None):
                raise JaxbnError(
                    f"{text!r} in column {name!r} could have a decimal mark or a thousands separator; "
                    "give the decimal mark, with --decimal or decimal=."
                )
        chosen = next(iter(marks)) if len(marks) == 1 else "."
        result[name] = [_plain(text, chosen) for text in texts]
    return result, next(iter(overall)) if len(overall) == 1 else None


def _marks_shown(texts: Sequence[str]) -> dict[str, str]:
    """For each decimal mark, a text that can be read only with it."""
    shown = {}
    for mark, other in (".,", ",."):
        fitting = (t for t in texts if ("." in t or "," in t) and _NUMERAL[mark].fullmatch(t))
        if text := next((t for t in fitting if not _NUMERAL[other].fullmatch(t)), None):
            shown[mark] = text
    return shown
