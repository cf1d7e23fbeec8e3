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
import sys, time, numpy as np, jaxbn
from common import table
X, y = table("adult")
rng = np.random.default_rng(0)
rows = rng.integers(len(X), size=int(sys.argv[1]))
X, y = X.iloc[rows], y.iloc[rows]
for name in X.columns[: int(sys.argv[2])]:
    X[name] = X[name].array[np.where(rng.random(len(X)) < 0.5, rng.permutation(len(X)), np.arange(len(X)))]
start = time.perf_counter()
jaxbn.BNClassifier(weighting="frequency").fit(X, y)
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - start, peak)
"""
"""A program that fits to resampled rows and prints its seconds and its peak memory in kB. It works only on Linux.

The fit merges equal rows. To keep them distinct, the program can shuffle half of the values in some columns.
"""

if __name__ == "__main__":
    compile_afresh()
    header("Fold of adult", "Seconds for a warm fit", "Seconds to compile", "Boosting's seconds", "Warm fit / boosting")
    for number, (fold, _) in enumerate(folds("adult"), 1):
        X = fold.X[: len(fold.y)]
        y = pd.Series(fold.y)
        _, compiling, seconds = timed(lambda X=X, y=y: jaxbn.BNClassifier().fit(X, y).losses_, 2)
        peer = min(boosting(fold)[1] for _ in range(2))
        row(number, f"{seconds:.2f}", f"{compiling:.1f}", f"{peer:.2f}", f"{seconds / peer:.1f}x")
    header("Rows resampled from adult", "Made distinct", "Seconds, with compiling", "Peak memory, GB")
    for rows, shuffled in (500_000, 0), (5_000_000, 0), (500_000, 8), (1_000_000, 8):
        command = [sys.executable, "-c", MEMORY, str(rows), str(shuffled)]
        output = subprocess.run(command, capture_output=True, check=True, cwd=Path(__file__).parent).stdout
        seconds, peak = map(float, output.split())
        row(f"{rows:,}", "Yes" if shuffled else "No", f"{seconds:.0f}", f"{peak / 2**20:.2f}")
