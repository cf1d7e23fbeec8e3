"""Notices, errors and progress, all on standard error."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from jaxbn.errors import JaxbnError, Notice


def say(message: str) -> None:
    """Print one line. Users' text is never taken as markup."""
    print(message, file=sys.stderr)


@contextmanager
def reporting() -> Iterator[None]:
    """Show notices as plain lines, and a user's mistake as one sentence with exit status 2."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
            if issubclass(category, Notice):
                say(f"Notice: {message}")
            else:
                usual(message, category, *where, **more)

        warnings.showwarning = show
        warnings.simplefilter("always", Notice)
        try:
            yield
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (JaxbnError, OSError) as error:
            about_file = isinstance(error, OSError) and error.filename
            say(f"Error: {error.filename}: {error.strerror}." if about_file else f"Error: {error}")  # type: ignore[union-attr]
            raise typer.Exit(2) from None


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """A progress bar, if standard error is a terminal. Yields the function that advances it."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)
