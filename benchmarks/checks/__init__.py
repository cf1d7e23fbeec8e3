"""Programs that publish nothing. Each has its own options, and runs as `python -m benchmarks.checks.NAME`."""
