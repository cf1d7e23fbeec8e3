"""Results on standard output; notices, errors and progress on standard error."""

import json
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


def say_costs(model: Any) -> None:
    """Costs are easily given the wrong way round, so say how they were read."""
    from jaxbn.model.costs import cost_matrix, in_words

    if model.costs is not None:
        classes = model.classes_.tolist()
        say(in_words(cost_matrix(model.costs, classes), classes))


def show(title: str, results: dict[str, Any], as_json: bool) -> None:
    """Print named numbers and frames, as aligned text or as JSON, where NaN is null."""
    if as_json:
        text = json.dumps(results, default=lambda v: v.to_dict("records") if hasattr(v, "columns") else v.tolist())
        print(json.dumps(json.loads(text, parse_constant=lambda _: None)))
        return
    print(title)
    frames = {name: value for name, value in results.items() if hasattr(value, "columns")}
    for name, value in results.items():
        if name not in frames:
            parts = (
                [value]
                if isinstance(value, str | int)
                else [f"{x:.6g}" for x in (value.ravel() if hasattr(value, "ravel") else [value])]
            )
            print(f"  {name.replace('_', ' '):16}{' to '.join(map(str, parts))}")
    for name, frame in frames.items():
        print(f"\n{name.replace('_', ' ').capitalize()}\n{frame.to_string(index=False, float_format='{:.4g}'.format)}")


@contextmanager
def reporting() -> Iterator[None]:
    """Show notices as plain lines, and a user's mistake as one sentence with exit status 2."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def display(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
            if issubclass(category, Notice):
                say(f"Notice: {message}")
            else:
                usual(message, category, *where, **more)

        warnings.showwarning = display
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
def progress(
    description: str, total: int | None = None, shown: bool = True, unit: str = "steps"
) -> Iterator[Callable[[int], None]]:
    """A progress bar, if standard error is a terminal. Yields the function that advances it."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns: tuple[Any, ...] = Progress.get_default_columns()
    with Progress(
        *(columns if total else (*columns[:2], "{task.fields[steps]}", TimeElapsedColumn())),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (shown and console.is_terminal),
    ) as bar:
        task = bar.add_task(description, total=total, steps="")
        yield lambda done: bar.update(task, advance=done, steps=f"{bar.tasks[0].completed + done:,.0f} {unit}")
