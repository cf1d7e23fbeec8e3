"""Runs work in other processes. It does not import JAX, so a new process can still choose its core and its cache."""

import multiprocessing
import os
import subprocess
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def cores() -> int:
    """The number of cores that this process may use, which `taskset` can make fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def current_core() -> int:
    """The core that Linux has given this process. It is one that `taskset` allows, and idle if any of those is."""
    fields_after_name = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    return int(fields_after_name[36])


def _set_up(core, compile_afresh):
    if core is not None:
        os.sched_setaffinity(0, [core])
    if compile_afresh:
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)

    from jaxbn.errors import Notice

    warnings.simplefilter("ignore", Notice)


def in_own_process(function, *arguments, core=None, compile_afresh=False):
    """Returns the function's result. Any process that it starts inherits the core, and the lack of a cache on disk."""
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, fresh, _set_up, (core, compile_afresh)) as pool:
        return pool.submit(function, *arguments).result()


def in_r(script: Path, *arguments) -> str:
    """What an R script prints."""
    command = ["Rscript", script, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def figures_in_r(script: Path, *arguments) -> dict[str, float]:
    """The figures of an R script that prints a name and a number on each line."""
    return {name: float(number) for name, number in map(str.split, in_r(script, *arguments).splitlines())}
