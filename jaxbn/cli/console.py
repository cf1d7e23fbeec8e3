"""Prints results on standard output, and notices, errors and progress on standard error."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

from jaxbn.errors import JaxbnError, handled_by


def say(message: str) -> None:
    """Prints one line on standard error. It does not go through Rich, which would take users' text as markup."""
    print(message, file=sys.stderr)


def say_costs(model: Any) -> None:
    """Says how a classifier's costs were read, since they are easily given the wrong way round."""
    from jaxbn.core.model.costs import cost_matrix, in_words

    if model.costs is not None:
        classes = model.classes_.tolist()
        say(in_words(cost_matrix(model.costs, classes), classes))


def show(title: str, results: dict[str, Any], as_json: bool) -> None:
    """Prints named words, numbers, arrays and frames, as aligned text or as JSON."""
    import numpy as np

    frames = {name: value for name, value in results.items() if hasattr(value, "columns")}
    if as_json:
        records = {name: frame.to_dict("records") for name, frame in frames.items()}
        text = json.dumps(results | records, default=lambda array: array.tolist())
        # Python writes NaN and Infinity, which are not JSON. Reading the text back turns them into null.
        print(json.dumps(json.loads(text, parse_constant=lambda _: None)))
        return
    print(title)
    for name, value in results.items():
        if name not in frames:
            # The only arrays among the results are the two ends of a range.
            text = str(value) if isinstance(value, str | int) else " to ".join(f"{x:.6g}" for x in np.ravel(value))
            print(f"  {name.replace('_', ' '):16}{text}")
    for name, frame in frames.items():
        print(f"\n{name.replace('_', ' ').capitalize()}")
        print(frame.to_string(index=False, float_format="{:.4g}".format))


@contextmanager
def plain_messages() -> Iterator[None]:
    """Shows each notice as a plain line, and a user's mistake as one sentence with exit status 2."""
    with handled_by(lambda notice: say(f"Notice: {notice}")):
        try:
            yield
        except BrokenPipeError:
            # The reader has seen enough, as `head` does. Python's flush at exit must not meet the closed pipe again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (JaxbnError, OSError) as error:
            if isinstance(error, OSError) and error.filename:
                say(f"Error: {error.filename}: {error.strerror}.")
            else:
                say(f"Error: {error}")
            raise typer.Exit(2) from None


@contextmanager
def progress(
    description: str, total: int | None = None, shown: bool = True, unit: str = "steps"
) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar, if standard error is a terminal, and yields the function that advances it.

    Without a `total`, the bar gives the count so far in its `unit`, and the time taken in place of the time left.
    """
    if not (shown and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns: tuple[Any, ...] = Progress.get_default_columns()  # The first two are the description and the bar.
    if not total:
        columns = (*columns[:2], "{task.fields[steps]}", TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, steps="")
        yield lambda done: bar.update(task, advance=done, steps=f"{bar.tasks[0].completed + done:,.0f} {unit}")
