"""Measures tables of the manual, and writes each into its page with the commit and the hardware.

With no names, it measures those that are stale: jaxbn/ has changed since, or they were never measured.
Several of these commands may run at once, even for one page.
"""

import argparse
import os
import sys
import time
import traceback

from benchmarks import pages, stamps
from benchmarks.processes import current_core, in_own_process
from benchmarks.registry import all_tables, measure


def is_stale(table):
    commit = pages.commit_of(table.page, table.name)
    return commit is None or (table.measures_jaxbn and stamps.jaxbn_has_changed(commit))


def list_tables(tables):
    print(f"{'Table':24}{'Minutes':>8}  {'Commit':10}State")
    for table in tables:
        commit = pages.commit_of(table.page, table.name)
        state = "jaxbn/ has changed" if is_stale(table) else "current"
        if commit is None:
            state = "not measured"
        if absent := table.absent():
            state += f"; lacks {', '.join(absent)}"
        print(f"{table.name:24}{table.minutes:8g}  {commit or '':10}{state}")
    print(f"{'All':24}{sum(table.minutes for table in tables):8g}")


def run(table, quick):
    """Measures one table in a process of its own, and says whether that succeeded."""
    if absent := table.absent():
        print(f"{table.name} cannot be measured without {', '.join(absent)}. Its page is unchanged.", file=sys.stderr)
        return False

    # The commit is read first, since the checkout may move on while the table is measured.
    commit = stamps.current_commit()
    start = time.monotonic()
    core = current_core() if table.is_timing and table.on_one_core else None
    try:
        rows, machine = in_own_process(measure, table, quick, core=core, compile_afresh=table.is_timing)
    except Exception:
        traceback.print_exc()
        print(f"{table.name} failed. Its page is unchanged.", file=sys.stderr)
        return False

    block = f"{pages.markdown(rows)}\n\n{stamps.stamp(commit, machine)}"
    print(f"\n{table.name}, in {time.monotonic() - start:.0f} s\n\n{block}", flush=True)
    if not quick:
        pages.write_block(table.page, table.name, block)
    return True


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the tables to measure")
    parser.add_argument("--list", action="store_true", help="show each table's cost in processor-minutes, and state")
    parser.add_argument("--quick", action="store_true", help="use tiny sizes, and only print")
    options = parser.parse_args()

    # Finding the tables imports JAX, which would otherwise take most of an accelerator's memory for this process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    tables = all_tables()
    if unknown := [name for name in options.names if name not in tables]:
        parser.error(f"there is no table called {', '.join(unknown)}; see --list")
    named = [tables[name] for name in options.names]
    if options.list:
        list_tables(named or tables.values())
        return
    succeeded = [run(table, options.quick) for table in named or filter(is_stale, tables.values())]
    sys.exit(not all(succeeded))


if __name__ == "__main__":
    main()
