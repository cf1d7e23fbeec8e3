"""What the benchmarks share: reading the corpus, timing, and printing results as Markdown tables."""

import os
import platform
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import jax
from joblib import Memory
from sklearn.datasets import load_breast_cancer

import jaxbn

sys.path.append(str(Path(__file__).parent.parent / "tests"))  # for the oracles
warnings.simplefilter("ignore", jaxbn.Notice)

FOLDERS = ("tables", "everyday", "practice")
"""Defaults are chosen on the first two folders of the corpus, and reported on the last."""

remembered = Memory(Path(__file__).parent / ".peers_cache", verbose=0).cache
"""Keeps a peer's predictions between runs, since they take far longer than ours. Never used for timings."""


def corpus() -> Path:
    if "JAXBN_CORPUS" not in os.environ:
        sys.exit("Set JAXBN_CORPUS to the folder of public networks and tables; see docs/performance.md.")
    return Path(os.environ["JAXBN_CORPUS"])


def network(name: str) -> jaxbn.Network:
    return jaxbn.read_network(next(corpus().glob(f"networks/bnlearn/{name}.bif*")))


def table_names(folder: str) -> list[str]:
    """The names in a folder of the corpus: "tables" for the development tables, or "practice" for the held-out ones."""
    return sorted(path.name.split(".")[0] for path in corpus().glob(f"{folder}/*.csv*"))


def table(name: str):
    """X and y of a corpus table, or of scikit-learn's "breast_cancer"."""
    if name == "breast_cancer":
        return load_breast_cancer(return_X_y=True, as_frame=True)
    path = next(path for folder in FOLDERS for path in corpus().glob(f"{folder}/{name}.csv*"))
    frame = jaxbn.read_table(path)
    target = "Rating" if name == "corporate_rating" else frame.columns[-1]
    not_features = ["weight"] if name == "nass_crashes" else []
    return frame.drop(columns=[target, *not_features]), frame[target]


def processor_seconds(work):
    """The processor time of one call, with all that it leaves running on the device."""
    start = time.process_time()
    jax.block_until_ready(work())
    return time.process_time() - start


def timed(work, repeats: int = 5):
    """Calls `work` once, and then `repeats` more times.

    Returns its result, the extra seconds that the first call took, and the seconds of the fastest later call. With no
    repeats, the last is the time of the only call.
    """
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    best = min(seconds[1:] or seconds)
    return result, max(0, seconds[0] - best), best


def in_r(script: str, *arguments) -> dict[str, float]:
    """The "name seconds" lines that an R script beside this file prints; nothing without R and bnlearn."""
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "library(bnlearn)"]).returncode:
        print("bnlearn is absent, so its figures are left out.", file=sys.stderr)
        return {}
    command = ["Rscript", Path(__file__).parent / script, *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return {name: float(seconds) for name, seconds in map(str.split, lines)}


def cores() -> int:
    """The number of cores that this process may use, which `taskset` can make fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def compile_afresh() -> None:
    """Ignores any compilation cache on disk, which would hide the time that compiling takes."""
    jax.config.update("jax_enable_compilation_cache", False)


def kind_of_table(name: str) -> str:
    """Whether jaxbn's defaults were chosen on this table."""
    return "Held-out" if name in table_names("practice") else "Development"


def header(*columns: str) -> None:
    """Prints the machine, and then the headings of a table."""
    print(f"\n{jax.devices()[0].device_kind}, {cores()} cores, {platform.machine()}, jax {jax.__version__}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
