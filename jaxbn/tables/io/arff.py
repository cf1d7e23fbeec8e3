"""This module reads ARFF tables, by the rules of Weka's own loader.

Commas and white space both separate tokens, and % starts a comment. `integer` and `real` are other names for
`numeric`, and whatever follows them on the line is ignored.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxbn.core.model.values import WEIGHTS
from jaxbn.errors import JaxbnError, TooLargeError, listing, notify, plural
from jaxbn.tables.io import java_dates
from jaxbn.tables.io.files import MAX_BYTES

_TOKEN = re.compile(r"""(%.*)|'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([{}'"]|[^\x00-\x20,{}%'"]+)""")
"""Matches a comment, a text in single quotes, a text in double quotes, or else a brace, lone quote or bare word."""
_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
"""These letters stand for control characters after a backslash."""
_ESCAPE = re.compile(r"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|(.))")
"""Matches a backslash, and captures either a character's code in octal or the one character after it."""
_ISO_DATE = "yyyy-MM-dd'T'HH:mm:ss"
"""Weka uses this format for a date attribute that declares none."""


class Token(NamedTuple):
    """A word of a line. A brace or question mark has its special meaning only if it is not quoted."""

    text: str
    quoted: bool = False


OPEN = Token("{")
"""This starts a list of categories, a sparse row or a row's weight."""
CLOSE = Token("}")
"""This ends what `OPEN` starts."""
GAP = Token("?")
"""This stands for a missing value."""


class Attribute(NamedTuple):
    """A column, as the header declares it."""

    name: str
    kind: str
    """The kind is "numeric", "nominal", "string" or "date"."""
    categories: tuple[str, ...] = ()
    date_format: str = ""

    def value(self, token: Token) -> Any:
        """Reads one of this column's cells, and raises ValueError if it does not suit the column."""
        if token == GAP:
            return None
        try:
            if self.kind == "numeric":
                return float(token.text)
            if self.kind == "date":
                return java_dates.parse(token.text, self.date_format)
        except (ValueError, OverflowError):
            raise ValueError(f"{token.text[:40]!r} does not suit the {self.kind} attribute {self.name!r}") from None
        if self.kind == "nominal" and token.text not in self.categories:
            raise ValueError(f"{token.text[:40]!r} is not a value of {self.name!r}, {listing(self.categories)}")
        return token.text

    @property
    def zero(self) -> Any:
        """The value of a cell that a sparse row leaves out."""
        first_category = next(iter(self.categories), None)
        return {"numeric": 0.0, "date": datetime(1970, 1, 1)}.get(self.kind, first_category)


def parse(text: str) -> pd.DataFrame:
    """Reads a table. Nominal attributes keep their declared categories, and row weights go last, in `WEIGHTS`."""
    attributes: dict[str, Attribute] = {}
    rows = []
    weights = []
    in_data = False
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            tokens = list(_tokens(line))
            if tokens and not in_data:
                in_data = _declare(tokens, attributes)
                tokens = tokens[1:] if in_data else []  # The first row may stand on the line of @data.
            if tokens:
                row, weight = _row(tokens, list(attributes.values()))
                rows.append(row)
                weights.append(weight)
        except ValueError as error:
            raise JaxbnError(f"line {number} is not valid ARFF: {error}; correct it.") from None
        if 8 * len(rows) * len(attributes) > MAX_BYTES:  # A cell takes 8 bytes, even if a sparse row omits it.
            raise TooLargeError(f"the table unpacks to more than the limit of {MAX_BYTES:,} bytes.")
    if not in_data:
        raise JaxbnError("there is no @data line.")

    frame = pd.DataFrame(rows, columns=list(attributes))
    for name, attribute in attributes.items():
        if attribute.kind == "nominal":
            frame[name] = pd.Categorical(frame[name], attribute.categories)
        elif attribute.kind == "numeric":
            frame[name] = frame[name].astype(float)
    if (np.array(weights) != 1).any():
        frame[WEIGHTS] = weights
        notify(f"The rows have weights, which are in the column {WEIGHTS!r} and are used in fitting.")
    return frame


def _tokens(line: str) -> Iterator[Token]:
    for comment, single_quoted, double_quoted, bare in _TOKEN.findall(line):
        if bare in ("'", '"'):
            raise ValueError("a quote is not closed")
        if bare:
            yield Token(bare)
        elif not comment:
            yield Token(_ESCAPE.sub(_unescaped, single_quoted or double_quoted), quoted=True)


def _unescaped(escape: re.Match[str]) -> str:
    octal, character = escape.groups()
    return chr(int(octal, 8)) if octal else _ESCAPES.get(character, character)


def _declare(tokens: list[Token], attributes: dict[str, Attribute]) -> bool:
    """Adds any attribute that this line of the header declares, and says whether the data follows."""
    keyword = tokens[0].text.lower()
    if keyword == "@attribute" and len(tokens) > 2:
        name = tokens[1].text
        if name in attributes:
            raise ValueError(f"the attribute {name!r} is declared twice")
        attributes[name] = _attribute(name, tokens[2], tokens[3:])
    elif keyword != "@relation" and not (keyword == "@data" and attributes):
        raise ValueError("expected @relation, an @attribute with its name and type, or after those @data")
    return keyword == "@data"


def _attribute(name: str, kind: Token, rest: list[Token]) -> Attribute:
    """Reads a declaration from its type and the tokens that follow the type."""
    if kind == OPEN:
        if CLOSE not in rest:
            raise ValueError(f"the values of {name!r} have no closing brace")
        values = (token.text for token in rest[: rest.index(CLOSE)] if token != GAP)
        return Attribute(name, "nominal", tuple(dict.fromkeys(values)))
    word = kind.text.lower()
    if word == "date":
        date_format = rest[0].text if rest else _ISO_DATE
        java_dates.compiled(date_format)  # A format that cannot be read is refused on its own line.
        return Attribute(name, word, date_format=date_format)
    if word not in ("numeric", "real", "integer", "string"):
        raise ValueError(f"{name!r} has the type {word[:40]!r}, and not numeric, nominal, string or date")
    return Attribute(name, "string" if word == "string" else "numeric")


def _row(tokens: list[Token], attributes: list[Attribute]) -> tuple[list[Any], float]:
    """Reads a row's values and its weight. A row is `a, b, c`, or sparse as `{0 a, 2 c}`, and may end in `{weight}`."""
    weight = 1.0
    if len(tokens) > 3 and tokens[-3] == OPEN and tokens[-1] == CLOSE:
        weight = Attribute("weight", "numeric").value(tokens[-2])
        tokens = tokens[:-3]
    if tokens[0] != OPEN:
        if len(tokens) != len(attributes):
            raise ValueError(f"it has {plural(len(tokens), 'value')} for {plural(len(attributes), 'attribute')}")
        return [attribute.value(token) for attribute, token in zip(attributes, tokens, strict=True)], weight

    if tokens[-1] != CLOSE or len(tokens) % 2:
        raise ValueError("a sparse row must hold pairs of a position and a value, between braces")
    row = [attribute.zero for attribute in attributes]
    for position, token in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
        if not position.text.isdecimal() or int(position.text) >= len(attributes):
            raise ValueError(f"{position.text[:40]!r} is not the position of an attribute")
        row[int(position.text)] = attributes[int(position.text)].value(token)
    return row, weight
