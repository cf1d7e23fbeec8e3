"""The errors and notices that users see."""

import difflib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real


class JaxbnError(ValueError):
    """A mistake in the input. The message names the cause and, where there is one, the remedy."""


class TableError(JaxbnError):
    """A mistake in a table's columns or cells. Whoever knows the table's file adds its name."""


class TooLargeError(JaxbnError):
    """The work is past a documented limit, and was refused before it began."""


class Notice(UserWarning):
    """Something was done to the data that the user should know of."""


def notify(message: str) -> None:
    """Issue a `Notice`, attributed to the first caller outside the package."""
    package = os.path.dirname(__file__) + os.sep
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, Notice, stacklevel=level)


@contextmanager
def recorded(repeat: Callable[[str], object] = notify) -> Iterator[list[str]]:
    """Collect the notices of a block. When it ends, they are in the list, and each is passed to `repeat`."""
    notices: list[str] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", Notice)
            yield notices
    finally:
        for warning in caught:
            if issubclass(warning.category, Notice):
                notices.append(str(warning.message))
                repeat(notices[-1])
            else:
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


def listing(values: Iterable[object], most: int = 8) -> str:
    """Values quoted for a message, cut short after `most`."""
    items = list(values)
    text = ", ".join(repr(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def plural(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def probability_of(event: str, given: Iterable[str]) -> str:
    conditions = ", ".join(given)
    return f"P({event} | {conditions})" if conditions else f"P({event})"


def not_found(kind: str, name: object, known: Iterable[object]) -> JaxbnError:
    """The error for a name that is not among `known`, with the nearest match."""
    known = list(known)
    folded = {str(item).casefold(): item for item in known}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f"did you mean {folded[near[0]]!r}?" if near else f"choose from {listing(known)}."
    return JaxbnError(f"Unknown {kind} {name!r}; {hint}")


def check_share(value: float, what: str, example: float) -> None:
    if not isinstance(value, Real) or not 0 < value < 1:
        raise JaxbnError(f"The {what} must lie strictly between 0 and 1, such as {example}, not {value!r}.")


def check_level(level: float) -> None:
    check_share(level, "level", 0.95)


def check_count(value: object, what: str, least: int = 1) -> int:
    if not isinstance(value, Integral) or value < least:
        raise JaxbnError(f"The number of {what} must be a whole number, {least} or more, not {value!r}.")
    return int(value)
