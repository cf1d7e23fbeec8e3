"""Lists the spellings of a category that SQL can match, and the characters of those that only Python can."""

import string
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Any

from jaxbn.classifier.sql.syntax import is_writable
from jaxbn.core.model.values import fold, loose_key

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def ascii_lower(text: str) -> str:
    """The text as SQLite's LOWER gives it. SQLite and DuckDB also compare names in this form."""
    return text.translate(_ASCII_LOWER)


def keys_of(category: Any) -> list[str]:
    """The keys that SQL makes of a category's usual spellings. SQLite lowers only the letters of ASCII."""
    text = " ".join(str(category).split())
    cased = [text, fold(text), text.lower(), text.upper(), text.title(), text.capitalize()]
    cased += [unicodedata.normalize("NFD", spelling) for spelling in cased]
    stems = {ascii_lower(spelling).removesuffix(".").removesuffix(" 00:00:00") for spelling in cased}
    keys = {ascii_lower(text), "true", "false", *stems, *(f"{stem}." for stem in stems)}
    keys |= {f"{stem} 00:00:00" for stem in stems if stem[:4].isdigit()}
    return sorted(key for key in keys if is_writable(key) and loose_key(key) == loose_key(category))


def alphabets(categories: Iterable[Any]) -> tuple[str, str]:
    """The characters of these categories after `fold`, and the other characters that any spelling of them can have.

    The others include capitals, full-width letters, tabs, and an accent that is written apart from its letter.
    """
    plain = {" ", "0"}.union(*(fold(key) for category in categories for key in keys_of(category)))
    parts = set(unicodedata.normalize("NFD", "".join(plain))) | plain
    others = {character for character, folded in _folded_characters().items() if parts.issuperset(folded)} | parts
    # In this order no "$" comes just before a "{", which Spark would take for a variable.
    return "".join(sorted(plain, reverse=True)), "".join(sorted(others - plain, reverse=True))


@cache
def _folded_characters() -> dict[str, str]:
    """What `fold` makes of each character that it changes. Unicode has none past its third plane."""
    characters = filter(is_writable, map(chr, range(0x30000)))
    return {character: folded for character in characters if (folded := fold(character)) != character}
