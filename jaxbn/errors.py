"""The errors and notices that users see, and the wording and checks that many of them share."""

import contextlib
import difflib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from numbers import Integral, Real


class JaxbnError(ValueError):
    """A mistake in the input. The message names the cause and, where there is one, the remedy.

    Examples:
        >>> import jaxbn
        >>> try:
        ...     jaxbn.example_network("fig1").table("Paymnet")
        ... except jaxbn.JaxbnError as error:
        ...     print(error)
        Unknown variable 'Paymnet'; did you mean 'Payment'?
    """


class TableError(JaxbnError):
    """A mistake in a table's columns or cells. It is a `JaxbnError`.

    Code that knows which file the table came from adds the file's name to the message.

    Examples:
        >>> import jaxbn
        >>> try:
        ...     jaxbn.BNClassifier().fit([["a"], ["b"]], [None, None])
        ... except jaxbn.TableError as error:
        ...     print(error)
        No row has a class: every value of the target y is empty or NaN.
    """


class TooLargeError(JaxbnError):
    """The work is past a documented limit, and was refused before it began. It is a `JaxbnError`.

    Examples:
        A variable with five parents, all of 100 states, would need a table of a trillion cells.

        >>> import jaxbn
        >>> try:
        ...     jaxbn.Structure(dict.fromkeys("abcdef", range(100)), {"f": ["a", "b", "c", "d", "e"]})
        ... except jaxbn.TooLargeError as error:
        ...     print(error)
        The tables would hold 1,000,000,000,500 cells and the limit is ...
    """


class Notice(UserWarning):
    """A warning that something was done to the data that the user should know of.

    A file that is read in batches may give the same notice for every batch, each time with other numbers or values in
    its text. Such a notice has a `kind`, and only the first of each `kind` and `column` is shown.

    Attributes:
        message: The text, which `str(notice)` also gives.
        kind: A short name for what happened, such as "unknown_value", which does not change with the wording; or None.
        column: The name of the column that the notice is about, or None.

    Examples:
        >>> import warnings
        >>> import jaxbn
        >>> coin = jaxbn.Structure({"toss": ["heads", "tails"]}, {})
        >>> with warnings.catch_warnings(record=True, action="always", category=jaxbn.Notice) as caught:
        ...     data = jaxbn.encode(coin, {"toss": ["heads", "edge"]})
        >>> notice = caught[0].message
        >>> print(notice)
        Column 'toss' has the unknown 'edge' (1 row), treated as missing.
        >>> notice.kind, notice.column
        ('unknown_value', 'toss')
    """

    def __init__(self, message: str, kind: str | None = None, column: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.kind = kind
        self.column = column


def _warn(notice: Notice) -> None:
    """Issues the notice as a warning, attributed to the first caller outside the package."""
    # A notice that `recorded` repeats has contextlib between it and the package's function.
    own_files = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_code.co_filename.startswith(own_files):
        frame = frame.f_back
        level += 1
    warnings.warn(notice, stacklevel=level)


Handler = Callable[[Notice], object]
_HANDLER: ContextVar[Handler] = ContextVar("handler", default=_warn)
"""What becomes of a notice. Each thread has its own handler, whereas the filters of `warnings` are the process's."""


def notify(message: str, *, kind: str | None = None, column: str | None = None) -> None:
    """Issues a `Notice`. Give it a `kind` if it can recur for each batch of a file with another text."""
    _pass_on(Notice(message, kind, column))


def _pass_on(notice: Notice) -> None:
    _HANDLER.get()(notice)


@contextlib.contextmanager
def handled_by(handler: Handler) -> Iterator[None]:
    """Gives each of a block's notices to the `handler`, in place of issuing it."""
    token = _HANDLER.set(handler)
    try:
        yield
    finally:
        _HANDLER.reset(token)


@contextlib.contextmanager
def recorded(repeat: Handler = _pass_on) -> Iterator[list[Notice]]:
    """Collects a block's notices in a list. At the end each goes to `repeat`, which by default issues it."""
    notices: list[Notice] = []
    try:
        with handled_by(notices.append):
            yield notices
    finally:
        for notice in notices:
            repeat(notice)


def silenced(*kinds: str) -> contextlib.AbstractContextManager[list[Notice]]:
    """Drops a block's notices of these kinds, and passes the others on."""
    return recorded(lambda notice: None if notice.kind in kinds else _pass_on(notice))


def quietly() -> contextlib.AbstractContextManager[list[Notice]]:
    """Collects a block's notices, and issues none of them."""
    return recorded(lambda _: None)


_FILTERS_LOCK = threading.RLock()


@contextlib.contextmanager
def ignoring_warnings(module: str = "", message: str = "") -> Iterator[None]:
    """Hides another library's warnings, by the start of their module's name or of their text.

    The filters belong to the process, so threads take turns. Otherwise one thread could restore another's temporary
    filters, and they would never be removed.
    """
    with _FILTERS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message, module=module)
        yield


def listing(values: Iterable[object], most: int = 8) -> str:
    """The values quoted for a message, cut short after the first `most`."""
    items = list(values)
    text = ", ".join(repr(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def plural(n: int, noun: str) -> str:
    """A number with its noun, as in "1 row" and "2,000 rows"."""
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s"


def probability_of(event: str, given: Iterable[str]) -> str:
    """The notation for a conditional probability, as in "P(y=1 | a=0, b=1)"."""
    conditions = ", ".join(given)
    return f"P({event} | {conditions})" if conditions else f"P({event})"


def not_found(kind: str, name: object, known: Iterable[object]) -> JaxbnError:
    """The error for a name that is not among `known`. It suggests the nearest match, or else lists the choices."""
    known = list(known)
    by_folded_name = {str(item).casefold(): item for item in known}
    nearest = difflib.get_close_matches(str(name).casefold(), by_folded_name, n=1)
    hint = f"did you mean {by_folded_name[nearest[0]]!r}?" if nearest else f"choose from {listing(known)}."
    return JaxbnError(f"Unknown {kind} {name!r}; {hint}")


def check_share(value: float, what: str, example: float) -> None:
    """Refuses anything but a number strictly between 0 and 1. The message calls it `what`, and offers the `example`."""
    if not isinstance(value, Real) or not 0 < value < 1:
        raise JaxbnError(f"The {what} must lie strictly between 0 and 1, such as {example}, not {value!r}.")


def check_level(level: float) -> None:
    check_share(level, "level", 0.95)


def check_count(value: object, what: str, least: int = 1) -> int:
    """The value as an int, if it is a whole number of at least `least`. `what` names the things that it counts."""
    if not isinstance(value, Integral) or value < least:
        raise JaxbnError(f"The number of {what} must be a whole number, {least} or more, not {value!r}.")
    return int(value)
