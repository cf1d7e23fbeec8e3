"""Assembles the `jaxbn` command from the functions in the other modules."""

import atexit
import gc
import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer
from platformdirs import user_cache_path
from typer.core import TyperCommand, TyperGroup

import jaxbn
from jaxbn.cli.assess import evaluate, report
from jaxbn.cli.compare import compare
from jaxbn.cli.console import plain_messages
from jaxbn.cli.contrast import contrast
from jaxbn.cli.drift import drift
from jaxbn.cli.effects import effects
from jaxbn.cli.export import export
from jaxbn.cli.learn import learn
from jaxbn.cli.models import fit, predict
from jaxbn.cli.networks import convert, distribution, error_rate, plan, sample
from jaxbn.cli.query import query

OBJECTS_PER_COLLECTION = 100_000
"""The number of new objects between garbage collections. At Python's default, importing JAX, pandas and scikit-learn
sets off hundreds of collections, which find next to nothing."""


def _without_flag_types(parameters: list[Any]) -> list[Any]:
    """Keeps the help from showing `<bool>` beside a flag, as if the flag took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters


# Typer adds the flag --help itself, so the only place to reach every flag is a command's `get_params`.
class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_flag_types(super().get_params(ctx))


app = typer.Typer(cls=_Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _add_command(command: Callable[..., None], panel: str) -> None:
    """Registers a function as a command, under the heading `panel` of the help.

    Commands share a group of options by taking a dataclass as a parameter. Typer has no such groups, so it is shown a
    signature with the dataclass's fields in that parameter's place, and their values are gathered again for the call.
    """
    option_groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            option_groups[name] = parameter.annotation
            parameters += inspect.signature(option_groups[name]).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def run(**arguments: Any) -> None:
        for name, group in option_groups.items():
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in fields(group)})
        with plain_messages():
            command(**arguments)

    # Only among keyword parameters may one without a default follow one that has a default.
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    summary = (command.__doc__ or "").partition("\n")[0]  # Left to itself, Typer cuts this short in the manual.
    app.command(cls=_Command, rich_help_panel=panel, short_help=summary)(run)


for _table_command in (fit, predict, evaluate, report, effects, contrast, export, drift, learn):
    _add_command(_table_command, "From a table")
for _network_command in (query, distribution, plan, error_rate, compare, sample, convert):
    _add_command(_network_command, "From a network")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxbn {jaxbn.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Bayesian-network classifiers that say how sure they are."""


def keep_compiled_kernels() -> None:
    """Turns on JAX's compilation cache, unless the user has set it. JAX runs what it finds there, so it is private."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = user_cache_path("jaxbn")
    with suppress(OSError):  # Without a home to write in, commands compile each time.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            # By default, JAX does not keep a kernel that took under a second to compile.
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def main() -> None:
    keep_compiled_kernels()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # Python's last collection then need not visit every object of every module.
    app(prog_name="jaxbn")
