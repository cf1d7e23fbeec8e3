"""One number as people write it: with a decimal comma, thousands separators, a currency or a percent sign."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from jaxbn.model.values import is_marker, to_number

MARKS = (".", ",")

_ISO_4217 = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF
    CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK
    HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL
    MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON
    RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH
    UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG
"""
_WORDS = "kr|Kr|zł|Kč|Ft|Rs|Rp|RM|RMB|Fr|lei|TL|KSh|Ksh|S/|лв|руб|грн|円|元|원"  # noqa: RUF001
_SIGNS = r"[A-Z]{0,3}[$¢-¥\u058f\u060b\u09f3\u0e3f\u17db\u20a0-\u20c0\ufdfc\uff04\uffe0\uffe1\uffe5\uffe6]"
# The rand's R needs its space, since R0 and R1 are common names of categories.
_CURRENCY = rf"{_SIGNS}|{'|'.join(_ISO_4217.split())}|(?:{_WORDS})\.?|R(?=\s)"
_MINUS = r"\-\N{MINUS SIGN}"


def _pattern(mark: str, group: str) -> re.Pattern[str]:
    separator = f"[{group}'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[+{_MINUS}]?)"
        rf"(?:(?P<before>{_CURRENCY})\s*(?P<late>[{_MINUS}]?)(?P<late_open>\()?)?"
        rf"(?P<whole>[1-9]\d{{0,2}}(?:(?:{separator}\d\d)*{separator}\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}](?P<part>\d*))?(?P<power>[eE][-+]?\d{{1,3}})?"
        rf"\s?(?P<after>%|{_CURRENCY})?(?(late_open)\))(?(open)\))"
    )


_NUMERAL = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_DASH = re.compile(rf"(?P<before>{_CURRENCY})\s*[-\N{{EN DASH}}]|[-\N{{EN DASH}}]\s*(?P<after>{_CURRENCY})")
_PLAIN = re.compile(r"-?\d+(\.\d+)?")
_CODE = re.compile(r"[A-Za-z]+-?\d+|\d+[A-Za-z]+")
"""Categories such as CAD2 or TOP10, whose letters happen to name a currency."""
_COULD_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
SIMPLE = re.compile(rf"(?!{_COULD_BE_THOUSANDS.pattern}$){_PLAIN.pattern}")
"""A number that is already spelt plainly, and can be read in only one way."""


class Numeral(NamedTuple):
    """A text's plain spelling if its decimal mark is a point, and if it is a comma. One of them may be None."""

    with_point: str | None
    with_comma: str | None
    unit: str = ""
    """"%", a currency, or nothing."""

    @property
    def shows(self) -> str | None:
        """The decimal mark, if the text can be read with only that one."""
        return "." if self.with_comma is None else "," if self.with_point is None else None

    @property
    def ambiguous(self) -> bool:
        return self.shows is None and self.with_point != self.with_comma

    def plain(self, mark: str | None) -> str:
        """With the mark that the text shows, or else with this one."""
        return str(self.with_comma if (self.shows or mark) == "," else self.with_point)


def numeral(text: str) -> Numeral | None:
    """None if the text is not a number.

    >>> numeral("$1,250")
    Numeral(with_point='1250', with_comma='1.250', unit='$')
    """
    text = text.strip()
    if SIMPLE.fullmatch(text):
        return Numeral(text, None if "." in text else text)
    if text.startswith("+") and text[1:].isdecimal():  # it may be a label, such as "+1"
        return Numeral(text, text)
    if _CODE.fullmatch(text):
        return None
    if dash := _DASH.fullmatch(text):  # how an accounting format shows zero
        return Numeral("0", "0", dash["before"] or dash["after"])
    point, comma = (_NUMERAL[mark].fullmatch(text) for mark in MARKS)
    if (found := point or comma) is None:
        return None
    return Numeral(_plain(point), _plain(comma), found["after"] or found["before"] or "")


def _plain(found: re.Match[str] | None) -> str | None:
    if found is None:
        return None
    negative = found["open"] or found["late_open"] or found["late"] or found["sign"] not in ("", "+")
    whole = re.sub(r"\D", "", found["whole"]) or "0"
    number = f"{'-' if negative else ''}{whole}{'.' + found['part'] if found['part'] else ''}{found['power'] or ''}"
    return str(Decimal(number).scaleb(-2)) if found["after"] == "%" else number


def unmistakable(plain: str, mark: str | None) -> str:
    """In a column of decimal commas, 1.234 would be read again as thousands. So there it becomes 1.2340."""
    return f"{plain}0" if mark == "," and _COULD_BE_THOUSANDS.fullmatch(plain) else plain


def is_number(cell: Any) -> bool:
    """Whether the cell is a number, or is text that spells one."""
    return numeral(cell) is not None if isinstance(cell, str) else to_number(cell) is not None


def holds_numbers(cells: Sequence[Any]) -> bool:
    """Whether most of a column's first distinct cells are numbers."""
    return 2 * sum(map(is_number, cells[:200])) > sum(not is_marker(cell) for cell in cells[:200])


def is_label(state: object) -> bool:
    """Whether a category is spelt like a number that would be respelt, as "10%" is."""
    return isinstance(state, str) and is_number(state) and not _PLAIN.fullmatch(state)
