"""This module reads dates by the patterns of Java's `SimpleDateFormat`, which ARFF uses.

Python's `strptime` differs from it on years of two digits, fractions of a second, zones and text after a date.
"""

import re
from datetime import datetime, timedelta
from functools import lru_cache

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_ZONES = {
    "Z": 0, "GMT": 0, "UTC": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9,
    "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip
"""The zones that are known by name, each with the number of hours by which it is ahead of UTC."""
_ZONE = rf"(?:GMT)?[-+]\d\d?:?(?:\d\d)?|{'|'.join(_ZONES)}"
_NUMERIC = set("yMdHkhKmsS")
"""These letters stand for numbers, except that three or more of M stand for a month's name."""
_WORDS = {"M": "[a-z]+", "E": "[a-z]+", "a": "am|pm", "z": _ZONE, "Z": _ZONE, "X": _ZONE}
"""Each other letter that can be read, with what it matches."""
YEARS_BACK = 80
"""A year of two digits lies in the century that starts this many years before today."""


@lru_cache(maxsize=64)
def compiled(pattern: str) -> tuple[re.Pattern[str], list[str]]:
    """Returns an expression with a group for each field, and the fields, such as "yyyy". Raises ValueError."""
    # A piece is literal text in quotes, a run of one letter, or any other character.
    pieces = [piece[0] for piece in re.finditer(r"'[^']*'|([A-Za-z])\1*|.", pattern)]
    parts = []
    fields = []
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=False):
        if not (piece.isascii() and piece.isalpha()):
            parts.append(re.escape(piece.strip("'") or "'"))
            continue
        if _is_numeric(piece):  # Its length counts only where another number follows at once.
            matched = rf"\d{{{len(piece)}}}" if _is_numeric(following) else r"\d+"
        elif piece[0] in _WORDS:
            matched = _WORDS[piece[0]]
        else:
            raise ValueError(f"the date format has {piece[:10]!r}, which cannot be read")
        parts.append(rf"[ \t]*({matched})")
        fields.append(piece)
    return re.compile("".join(parts), re.IGNORECASE), fields


def _is_numeric(piece: str) -> bool:
    return piece[:1] in _NUMERIC and not piece.startswith("MMM")


def parse(text: str, pattern: str) -> datetime:
    """Reads the date with which the text starts. One that has a zone is given in UTC. Raises ValueError."""
    expression, fields = compiled(pattern)
    if not (found := expression.match(text)):
        raise ValueError
    numbers = {"y": 1970, "M": 1, "d": 1, "H": 0, "m": 0, "s": 0, "S": 0}
    ahead = timedelta()
    is_afternoon = False
    has_short_year = False
    for field, cell in zip(fields, found.groups(), strict=True):
        if _is_numeric(field):
            numbers[field[0]] = int(cell)
            has_short_year |= field in ("y", "yy") and len(cell) == 2
        elif field[0] == "M":
            numbers["M"] = 1 + [cell.lower() in (month, month[:3]) for month in _MONTHS].index(True)
        elif field[0] == "a":
            is_afternoon = cell.lower() == "pm"
        elif field[0] != "E":
            ahead = _offset(cell.upper())

    hour = numbers["H"] or numbers.get("k", 0) % 24
    if twelve_hour_fields := {"h", "K"} & numbers.keys():
        clock_hour = numbers[min(twelve_hour_fields)]
        if clock_hour > 12:
            raise ValueError
        hour = clock_hour % 12 + 12 * is_afternoon
    within_year = (numbers["M"], numbers["d"], hour, numbers["m"], numbers["s"])
    year = numbers["y"]
    if has_short_year:
        today = datetime.now()
        is_earlier_in_year = within_year < today.timetuple()[1:6]
        first_year = today.year - YEARS_BACK + is_earlier_in_year
        year = first_year + (year - first_year) % 100
    return datetime(year, *within_year, microsecond=1000 * numbers["S"]) - ahead


def _offset(zone: str) -> timedelta:
    """How far a zone, such as "CET", "+0100" or "GMT+1:00", is ahead of UTC."""
    if zone in _ZONES:
        return timedelta(hours=_ZONES[zone])
    [(sign, hours, minutes)] = re.findall(r"([-+])(\d\d?):?(\d\d)?", zone)
    return timedelta(hours=int(sign + hours), minutes=int(sign + (minutes or "0")))
