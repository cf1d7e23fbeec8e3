"""The `jaxbn` command."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer
from platformdirs import user_cache_path
from typer import Option

import jaxbn
from jaxbn.cli import assess, compare, models, networks
from jaxbn.cli.console import reporting

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _add(panel: str, command: Callable[..., None]) -> None:
    """Each field of a parameter that is a dataclass becomes an option, so that commands can share a group of them."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        with reporting():
            command(**given)

    spelt = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in (inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]])
    ]
    run.__signature__ = inspect.Signature(spelt)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in spelt}
    app.command(rich_help_panel=panel)(run)


for _command in (models.fit, models.predict, assess.evaluate, assess.report):
    _add("From a table", _command)
for _question in (
    networks.distribution,
    networks.plan,
    networks.error_rate,
    compare.compare,
    networks.sample,
    networks.convert,
):
    _add("From a network", _question)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxbn {jaxbn.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Bayesian-network classifiers that say how sure they are."""


def keep_compiled_kernels() -> None:
    """Turn on JAX's compilation cache, unless the user has set it. It runs what it finds, so the folder is private."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = user_cache_path("jaxbn")
    with suppress(OSError):  # without a home to write in, commands compile each time
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def main() -> None:
    keep_compiled_kernels()
    app(prog_name="jaxbn")
