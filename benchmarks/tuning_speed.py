"""The default classifier's time to fit adult, a development table, beside boosting's, and its memory as rows grow.

Both may use every core. jaxbn's time includes its intervals. A later fold compiles only what earlier folds did not.
"""

import subprocess
import sys
from pathlib import Path

import pandas as pd
from common import compile_afresh, header, row, timed
from folds import folds
from peers import boosting

import jaxbn

MEMORY = """
import sys, numpy as np, jaxbn
from common import table
X, y = table("adult")
rows = np.random.default_rng(0).integers(len(X), size=int(sys.argv[1]))
jaxbn.BNClassifier().fit(X.iloc[rows], y.iloc[rows])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
"""A program that fits to resampled rows and prints its own peak memory in kB. It works only on Linux."""

if __name__ == "__main__":
    compile_afresh()
    header("Fold of adult", "Seconds for a warm fit", "Seconds to compile", "Boosting's seconds", "Warm fit / boosting")
    for number, (fold, _) in enumerate(folds("adult"), 1):
        X = fold.X[: len(fold.y)]
        y = pd.Series(fold.y)
        _, compiling, seconds = timed(lambda X=X, y=y: jaxbn.BNClassifier().fit(X, y).losses_, 2)
        peer = min(boosting(fold)[1] for _ in range(2))
        row(number, f"{seconds:.2f}", f"{compiling:.1f}", f"{peer:.2f}", f"{seconds / peer:.1f}x")
    header("Rows resampled from adult", "Peak memory, GB")
    for rows in (50_000, 150_000, 500_000):
        command = [sys.executable, "-c", MEMORY, str(rows)]
        peak = subprocess.run(command, capture_output=True, check=True, cwd=Path(__file__).parent).stdout
        row(f"{rows:,}", f"{int(peak) / 2**20:.2f}")
