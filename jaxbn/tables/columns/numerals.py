"""This module reads one number as people write it: with a decimal comma, separators, a currency or a percent sign."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from jaxbn.core.model.values import is_marker, to_number

MARKS = (".", ",")
"""These are the two decimal marks. A number that uses one may use the other to separate thousands."""

_ISO_4217 = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF
    CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK
    HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL
    MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON
    RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH
    UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG
"""
"""These are the three-letter codes of currencies. They are listed so that other words do not pass as one."""
_CURRENCY_WORDS = "kr|Kr|zł|Kč|Ft|Rs|Rp|RM|RMB|Fr|lei|TL|KSh|Ksh|S/|лв|руб|грн|円|元|원"  # noqa: RUF001
"""Matches the local abbreviation of a currency, such as kr."""
_CURRENCY_SIGNS = r"[A-Z]{0,3}[$¢-¥\u058f\u060b\u09f3\u0e3f\u17db\u20a0-\u20c0\ufdfc\uff04\uffe0\uffe1\uffe5\uffe6]"
"""Matches a currency symbol with up to three capitals before it, such as € or US$."""
_CURRENCY = rf"{_CURRENCY_SIGNS}|{'|'.join(_ISO_4217.split())}|(?:{_CURRENCY_WORDS})\.?|R(?=\s)"
"""Matches any currency. The rand's R needs a space after it, since R0 and R1 are common names of categories."""
_MINUS = r"\-\N{MINUS SIGN}"
"""Within a character class, this matches a hyphen or a true minus sign."""


def _numeral_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    """Returns the pattern of a number with this decimal mark, such as "-1,234.5", "($12.50)" or "7.5 %"."""
    separator = f"[{thousands}'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
    return re.compile(
        # Accountants put a negative amount in brackets.
        rf"(?P<open>\()?(?P<sign>[+{_MINUS}]?)"
        # The minus or the bracket may also follow a currency.
        rf"(?:(?P<before>{_CURRENCY})\s*(?P<late_minus>[{_MINUS}]?)(?P<late_open>\()?)?"
        # Digits come in threes (or in twos before the last three, as in India), ungrouped, or not at all as in ".5".
        rf"(?P<integer>[1-9]\d{{0,2}}(?:(?:{separator}\d\d)*{separator}\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d{{1,3}})?"
        # A unit may follow, and any bracket must close.
        rf"\s?(?P<after>%|{_CURRENCY})?(?(late_open)\))(?(open)\))"
    )


_NUMERAL = {".": _numeral_pattern(".", ","), ",": _numeral_pattern(",", ".")}
"""This holds the pattern of a number for each decimal mark."""
_DASH = re.compile(rf"(?P<before>{_CURRENCY})\s*[-\N{{EN DASH}}]|[-\N{{EN DASH}}]\s*(?P<after>{_CURRENCY})")
"""Matches a dash beside a currency, such as "$ -", which is how an accounting format shows zero."""
_PLAIN = re.compile(r"-?\d+(\.\d+)?")
"""Matches a number that is spelt plainly, such as -1234.5."""
_CODE = re.compile(r"[A-Za-z]+-?\d+|\d+[A-Za-z]+")
"""Matches categories such as CAD2 or TOP10, whose letters may happen to name a currency."""
_COULD_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
"""Matches a number such as 1.234, whose point could also separate thousands."""
SIMPLE = re.compile(rf"(?!{_COULD_BE_THOUSANDS.pattern}$){_PLAIN.pattern}")
"""Matches a number that is already spelt plainly, and can be read in only one way."""
_LIST = re.compile(r"(0|[1-9]\d?)(, ?[1-9]\d?)+")
"""Matches the numbers of two or more of a question's options, between commas."""


class Numeral(NamedTuple):
    """The two readings of a text as a number, each spelt plainly. One is None if the text does not allow it."""

    with_point: str | None
    """The reading with a decimal point."""
    with_comma: str | None
    """The reading with a decimal comma."""
    unit: str = ""
    """The unit is "%", a currency, or empty."""

    @property
    def evident_mark(self) -> str | None:
        """The decimal mark, if the text can be read with only that one."""
        if self.with_comma is None:
            return "."
        return "," if self.with_point is None else None

    @property
    def ambiguous(self) -> bool:
        """Whether the two marks give different numbers, as they do for "1,250"."""
        return self.evident_mark is None and self.with_point != self.with_comma

    def plain(self, mark: str | None) -> str:
        """Returns the plain spelling, by the text's evident mark if it has one, and otherwise by `mark`."""
        return str(self.with_comma if (self.evident_mark or mark) == "," else self.with_point)


def numeral(text: str) -> Numeral | None:
    """Reads a text with both decimal marks. Returns None if it is not a number.

    >>> from jaxbn.tables.columns.numerals import numeral
    >>> numeral("$1,250")
    Numeral(with_point='1250', with_comma='1.250', unit='$')
    """
    text = text.strip()
    if SIMPLE.fullmatch(text):
        return Numeral(text, None if "." in text else text)
    if text.startswith("+") and text[1:].isdecimal():  # The plus is kept, since "+1" may be a label.
        return Numeral(text, text)
    if _CODE.fullmatch(text):
        return None
    if dash := _DASH.fullmatch(text):
        return Numeral("0", "0", dash["before"] or dash["after"])
    point, comma = (_NUMERAL[mark].fullmatch(text) for mark in MARKS)
    either = point or comma
    if either is None:
        return None
    return Numeral(_plain(point), _plain(comma), unit=either["after"] or either["before"] or "")


def _plain(parts: re.Match[str] | None) -> str | None:
    """Spells a matched number plainly. A percentage becomes a share."""
    if parts is None:
        return None
    negative = parts["open"] or parts["late_open"] or parts["late_minus"] or parts["sign"] not in ("", "+")
    integer = re.sub(r"\D", "", parts["integer"]) or "0"  # This drops the separators.
    fraction = f".{parts['fraction']}" if parts["fraction"] else ""
    number = f"{'-' if negative else ''}{integer}{fraction}{parts['exponent'] or ''}"
    return str(Decimal(number).scaleb(-2)) if parts["after"] == "%" else number


def unmistakable(plain: str, mark: str | None) -> str:
    """Turns 1.234 into 1.2340 in a column of decimal commas, where it would later be read as thousands."""
    return f"{plain}0" if mark == "," and _COULD_BE_THOUSANDS.fullmatch(plain) else plain


def is_number(cell: Any) -> bool:
    """Says whether the cell is a number, or is text that spells one."""
    return numeral(cell) is not None if isinstance(cell, str) else to_number(cell) is not None


def holds_numbers(cells: Sequence[Any]) -> bool:
    """Says whether most of a column's distinct cells are numbers. For speed, only the first 200 are read."""
    return 2 * sum(map(is_number, cells[:200])) > sum(not is_marker(cell) for cell in cells[:200])


def listed_options(cells: Sequence[Any]) -> list[list[int]]:
    """The options in each of a column's distinct cells, if the cells could be ticks in a survey, such as "2" and "1,4".

    They could if some have a comma, all numbers are whole, and no cell repeats an option. Otherwise the list is empty.
    """
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and "," in cell]
    lists = [[*map(int, text.split(","))] for text in texts if _LIST.fullmatch(text)]
    if not lists or any(is_number(text) and not _LIST.fullmatch(text) for text in texts):
        return []
    alone = [number for number in map(to_number, cells) if number is not None and not math.isnan(number)]
    if not all(number.is_integer() for number in alone) or any(len(set(options)) < len(options) for options in lists):
        return []
    return [*lists, *([int(number)] for number in alone)]


def is_label(state: object) -> bool:
    """Says whether a category is spelt like a number that would be respelt, as "10%" is."""
    return isinstance(state, str) and is_number(state) and not _PLAIN.fullmatch(state)
