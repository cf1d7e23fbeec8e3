"""Measures time and memory."""

import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks.processes import cores


def clock() -> float:
    """Processor time for a process that has one core, since other work hardly changes that. Otherwise, real time."""
    return time.process_time() if cores() == 1 and jax.default_backend() == "cpu" else time.perf_counter()


def timed(work):
    """The result and the seconds of one call, with all that it leaves running on the device."""
    start = clock()
    result = jax.block_until_ready(work())
    return result, clock() - start


def seconds_of(work) -> float:
    return timed(work)[1]


def warm_seconds(work, repeats: int = 2) -> float:
    """The seconds of the fastest call after the first."""
    jax.block_until_ready(work())
    return min(seconds_of(work) for _ in range(repeats))


def python_seconds(arguments, cache) -> float:
    """The processor time of a Python process, in which jaxbn's commands keep their kernels in the folder `cache`."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    for setting in "JAX_COMPILATION_CACHE_DIR", "JAX_ENABLE_COMPILATION_CACHE":
        environment.pop(setting, None)
    start = sum(os.times()[:4])
    subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)
    return sum(os.times()[:4]) - start


def peak_gigabytes() -> float:
    """The most memory that this process has held. It needs Linux."""
    status = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 2**20


def rounded(number: float) -> str:
    """Two significant digits, which is all that a timing supports."""
    number = float(f"{number:.2g}")
    return f"{number:,.0f}" if number >= 10 else np.format_float_positional(number, trim="-")


COMPARISON_HEADINGS = "Task", "Seconds", "Compared with", "Its seconds"


def comparison(task: str, seconds: float, other: str, other_seconds: float) -> tuple[str, ...]:
    return task, rounded(seconds), other, rounded(other_seconds)
