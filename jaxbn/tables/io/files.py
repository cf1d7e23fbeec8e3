"""This module reads text in any encoding and writes files atomically, whether they are gzipped or not."""

import codecs
import gzip
import io
import os
import secrets
import shutil
import signal
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from jaxbn.errors import JaxbnError, TooLargeError, notify

PathLike = str | os.PathLike[str]

MAX_BYTES = 2**30
"""A file that is read whole may unpack to at most this size, so that a small archive cannot exhaust memory."""
DEFAULT_CODE_PAGE = "windows-1252"
"""Text that is not Unicode is taken to be in Western Windows' code page, unless another is known."""


def is_gzip(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def extension(path: PathLike) -> str:
    """Returns the extension that names the format, such as ".bif" for "alarm.bif.gz"."""
    return Path(Path(path).stem if is_gzip(path) else path).suffix.lower()


def name_of(path: PathLike) -> str:
    """Returns what a message calls the file."""
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def _opened(path: PathLike) -> Iterator[Any]:
    """Opens a file, a gzipped file or standard input for reading bytes."""
    try:
        opener: Any = gzip.open if is_gzip(path) else open
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else opener(path, "rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise JaxbnError(f"{path} is not a whole gzip file ({error}); get a fresh copy.") from None


def read_bytes(path: PathLike) -> bytes:
    """Returns the file's content, unpacked if its name ends in .gz. The name "-" means standard input."""
    too_large = TooLargeError(f"{name_of(path)} holds more than the limit of {MAX_BYTES:,} bytes to read whole.")
    with _opened(path) as file:
        # A regular file is first measured by seeking, which holds none of it in memory.
        if os.path.isfile(path):
            size = file.seek(MAX_BYTES + 1) if is_gzip(path) else file.seek(0, os.SEEK_END)
            if size > MAX_BYTES:
                raise too_large
            file.seek(0)
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise too_large
    if not content or content.isspace():
        raise JaxbnError(f"{name_of(path)} is empty.")
    return bytes(content)


def _decoded(content: bytes, path: PathLike, given: str | None, usual: str | None) -> tuple[str, str]:
    """Returns the text and its encoding: the `given` one, or else UTF-8 or UTF-16, or else the `usual` code page."""
    from bs4.dammit import UnicodeDammit

    if given:
        try:
            return content.decode(given).removeprefix("\ufeff"), given
        except LookupError:
            raise JaxbnError(f"Unknown encoding {given!r}; give a name such as 'windows-1251'.") from None
        except UnicodeError:
            raise JaxbnError(f"{name_of(path)} is not {given} text; give its own encoding.") from None
    # The encodings are tried in this order. Guessing by letter frequencies misreads short UTF-8 files.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", usual or DEFAULT_CODE_PAGE])
    if decoded.unicode_markup is None or decoded.contains_replacement_characters:
        raise JaxbnError(f"{name_of(path)} is not text in a known encoding; save it as UTF-8, or give its encoding.")
    encoding = str(decoded.original_encoding)
    if not codecs.lookup(encoding).name.startswith("utf") and "\0" not in decoded.unicode_markup:
        notify(
            f"{name_of(path)} is not UTF-8, so it is read as {encoding}. If its letters come out wrong, give its "
            "code page with --encoding or encoding=."
        )
    return decoded.unicode_markup, encoding


def read_text(path: PathLike, encoding: str | None = None, usual: str | None = None) -> str:
    """Returns the file's text. Without an `encoding`, text that is not Unicode is in `usual`, or in Windows-1252."""
    return _decoded(read_bytes(path), path, encoding, usual)[0]


def read_xml(path: PathLike, encoding: str | None = None) -> str:
    """Returns an XML file's text. Any code page that the file declares is used, unless an `encoding` is given."""
    from bs4.dammit import EncodingDetector

    content = read_bytes(path)
    declared = EncodingDetector.find_declared_encoding(content) or "utf-8"
    code_page = None if declared.startswith("utf") or "ascii" in declared else declared
    return _decoded(content, path, encoding or code_page, usual=None)[0]


@contextmanager
def text_stream(path: PathLike, encoding: str | None = None, usual: str | None = None) -> Iterator[IO[str]]:
    """Opens a text that is too large to read whole. Its encoding is judged by the lines in its first 4 MiB."""
    with _opened(path) as file:
        head = file.read(2**22) + file.readline(2**20)
        if b"\0" in head and len(head) % 2:  # This is UTF-16, and the line was cut inside its last character.
            head += b"\0"
        encoding = _decoded(head, path, encoding, usual)[1]
        file.seek(0)
        try:
            yield io.TextIOWrapper(file, encoding, newline="")
        except UnicodeDecodeError:
            raise JaxbnError(
                f"{path} starts as {encoding} text but does not go on so; give its encoding, or save it as UTF-8."
            ) from None


def check_writable(path: PathLike) -> None:
    """Refuses a path that cannot be written. Callers use it before long work whose result would be lost."""
    folder = Path(path).resolve().parent
    if Path(path).is_dir():
        raise JaxbnError(f"Cannot write {path}: it is a folder; give a file's name.")
    if not folder.is_dir():
        raise JaxbnError(f"Cannot write {path}: its folder does not exist.")
    if not os.access(path if Path(path).exists() else folder, os.W_OK):
        raise JaxbnError(f"Cannot write {path}: permission denied.")


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[Any]]:
    """Opens a draft that takes the place of `path` only once it is complete.

    No draft stays behind after an error or a signal.
    """
    check_writable(path)
    if Path(path).exists() and not Path(path).is_file():  # A pipe or a device must not be replaced.
        with _naming_in_errors(path, path), open(path, "w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    final = Path(path).resolve()
    draft = final.with_name(f".jaxbn-{secrets.token_hex(8)}.tmp")
    with _unwinding_on_signals(), _naming_in_errors(path, draft):
        try:
            draft.touch(exist_ok=False)
            if final.exists():
                shutil.copymode(final, draft)
            opener: Any = gzip.open if is_gzip(path) else open
            with opener(draft, "wt", encoding="utf-8", newline="") as file:
                yield file
            with open(draft, "rb+") as written:
                os.fsync(written.fileno())
            os.replace(draft, final)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _naming_in_errors(path: PathLike, draft: PathLike) -> Iterator[None]:
    """Gives errors the file name that the user knows. A full disk's error names no file; others name the draft."""
    try:
        yield
    except OSError as error:
        if isinstance(error, BrokenPipeError) or str(error.filename) not in ("None", str(draft)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Lets `finally` blocks run before a signal ends the process. The program's own handlers stay."""

    def leave(number: int, _: Any) -> None:
        raise SystemExit(128 + number)  # Shells report this status for a process that a signal ended.

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    in_main_thread = threading.current_thread() is threading.main_thread()  # No other thread may set a handler.
    unhandled = [number for number in numbers if in_main_thread and signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
