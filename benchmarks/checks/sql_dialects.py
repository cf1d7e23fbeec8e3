"""Runs the tests of `to_sql` on the engine of each dialect, one engine at a time.

    python -m benchmarks.checks.sql_dialects [engine ...]

It needs the extra `engines`, PostgreSQL, Java, and conda-forge's `mysql-server` and `trino-server` on the path.
An engine that is not installed is a failure. For `bigquery`, the engine is ZetaSQL, Google's analyser and evaluator.
"""

import os
import subprocess
import sys

from benchmarks.processes import ROOT
from tests.support.sql_engines import NAMES


def main() -> None:
    engines = " ".join(sys.argv[1:] or NAMES)
    command = [sys.executable, "-m", "pytest", ROOT / "tests/classifier/test_sql.py"]
    sys.exit(subprocess.run(command, env=os.environ | {"JAXBN_SQL_ENGINES": engines}).returncode)


if __name__ == "__main__":
    main()
