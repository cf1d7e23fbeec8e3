"""Measures jaxbn, and writes the manual's tables. Start with `python -m benchmarks --list` in the repository's root.

`accuracy`, `coverage` and `speed` each fill one page of the manual. `checks` has the programs that publish nothing.
"""
