"""The published tables: each one's function, page and cost, and what it needs beside jaxbn."""

import pkgutil
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from benchmarks import pages, stamps
from benchmarks.processes import ROOT

PAGES = {"accuracy": "accuracy.md", "coverage": "coverage.md", "speed": "performance.md"}
"""The page that each subpackage fills."""
PYTHON_PEERS = {
    "CatBoost": "catboost",
    "DuckDB": "duckdb",
    "EBM": "interpret",
    "LightGBM": "lightgbm",
    "pgmpy": "pgmpy",
    "pyAgrum": "pyagrum",
    "scikit-bayes": "skbn",
}
R_PEERS = ("bnlearn", "dbarts", "mgcv")
ACCELERATOR = "an accelerator"


class Table(NamedTuple):
    name: str
    function: Callable[[bool], Iterable[Sequence]]
    """It is told whether the run is quick, and gives the headings and then each row."""
    minutes: float
    """The rough cost in processor-minutes."""
    needs: Sequence[str] = ()
    measures_jaxbn: bool = True
    """This is false for a table of peers alone, which does not go stale when jaxbn changes."""
    on_one_core: bool = True
    """Whether a timing is confined to one core."""

    @property
    def subject(self) -> str:
        return self.function.__module__.split(".")[1]

    @property
    def page(self) -> Path:
        return ROOT / "docs" / PAGES[self.subject]

    @property
    def is_timing(self) -> bool:
        return self.subject == "speed"

    def absent(self) -> list[str]:
        return [need for need in self.needs if not is_present(need)]


_TABLES: dict[str, Table] = {}


def published(name: str, minutes: float, **options):
    """Registers a function as the source of the block `name` in its subpackage's page."""

    def register(function):
        _TABLES[name] = Table(name, function, minutes, **options)
        return function

    return register


def all_tables() -> dict[str, Table]:
    """The tables of peers come first, since others divide by their figures."""
    for subject in PAGES:
        for module in pkgutil.iter_modules([str(ROOT / "benchmarks" / subject)]):
            import_module(f"benchmarks.{subject}.{module.name}")
    return dict(sorted(_TABLES.items(), key=lambda item: item[1].measures_jaxbn))


def figures_of(name: str):
    """The published numbers of a table of peers, as a frame whose index is the first column."""
    import pandas as pd

    headings, *rows = pages.read_rows(_TABLES[name].page, name)
    cells = pd.DataFrame(rows, columns=headings).set_index(headings[0])
    return cells.replace(",", "", regex=True).astype(float)


def is_present(need: str) -> bool:
    if need == ACCELERATOR:
        import jax

        return jax.default_backend() != "cpu"
    if need in R_PEERS:
        command = ["Rscript", "-e", f"library({need})"]
        return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0
    return find_spec(PYTHON_PEERS[need]) is not None


def measure(table: Table, quick: bool) -> tuple[list[list[str]], str]:
    """Returns the table's rows, and the machine in words. It changes jaxbn's settings, so give it its own process."""
    from jaxbn.core.numerics import compiling

    if not table.is_timing and not quick:
        # Many fits share each kernel, so it pays to optimise even the small ones. That changes only rounding.
        compiling.SMALL_JOB = 0
    rows = [[str(cell) for cell in row] for row in table.function(quick)]
    return rows, stamps.machine()
