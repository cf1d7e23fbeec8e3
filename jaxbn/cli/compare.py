"""The command that compares interval methods."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

import jaxbn
from jaxbn.cli import network_options as q
from jaxbn.cli import options as o
from jaxbn.cli.console import progress, show
from jaxbn.cli.outputs import check_apart, check_plot, check_table_output, save_plot
from jaxbn.errors import JaxbnError

if TYPE_CHECKING:
    import pandas as pd


def compare(
    source: Annotated[Path, Argument(help="A network file, fig1, or a table to resample.", show_default=False)],
    target: q.Variable,
    reading: o.FileOptions,
    case: q.Case = None,
    cases: Annotated[int, Option(min=1, help="Without --case, how many cases to draw.")] = 100,
    sizes: Annotated[str, Option("--sizes", "-n", help="The training sets' sizes.")] = "100,1000",
    methods: Annotated[
        list[str] | None, Option("--methods", "--method", help="Interval methods, as 'weighted_rows,delta'.")
    ] = None,
    replicates: Annotated[int, Option(help="Training sets of each size.")] = 200,
    level: q.Level = 0.95,
    draws: Annotated[int, Option(help="Draws behind each interval.")] = 400,
    structure: Annotated[str | None, Option(help="For a table: naive (the default), tan or kdb.")] = None,
    ignore: o.Ignore = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write a row for each method, N, case and class.")
    ] = None,
    plot: q.Plot = None,
    checkpoint: Annotated[Path | None, Option(help="Keep the work in this file, and resume from it.")] = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Which interval to trust: coverage and width of each method, over many training sets."""
    from jaxbn.io.writing import table_writer
    from jaxbn.studies.coverage import DEFAULT_METHODS

    check_plot(plot, source)
    if output:
        check_table_output(output, source)
    check_apart(output, plot, checkpoint)
    names = [name.strip() for part in methods or DEFAULT_METHODS for name in part.split(",")]
    ns = list(dict.fromkeys(o.numbers(sizes, "--sizes")))
    with progress("Comparing", len(names) * len(ns) * replicates) as advance:
        table = None
        chosen = cast(Any, None)
        if q.names_network(source):
            if structure or ignore:
                raise JaxbnError("--structure and --ignore are for a table; a network has its own graph.")
            network = q.load(source, recounted=True)
            chosen = q.question(network, target, None, case)[1] if case else None
        else:
            X, y = reading.training_table(source, target, ignore)
            model = jaxbn.BNClassifier(structure or "naive", objective="likelihood", draws=0).fit(X, y)
            network = model.network_
            target = model.target_
            table = model.encode(X, y)[y.notna()]
            chosen = model.encode(q.question(network, target, None, case)[1]) if case else None
        study = jaxbn.coverage_study(
            q.key(seed), network if table is None else network.structure, target,
            cases if chosen is None else chosen, ns, names, replicates,
            table=table, level=level, draws=draws, checkpoint=checkpoint, progress=advance,
        )  # fmt: skip
    if output:
        with table_writer(output) as write:
            write(study)
    panels = [lambda ax, by=by: jaxbn.plot_coverage(study, ax, by=by) for by in ("n", "probability")]
    save_plot(plot, f"{100 * level:g}% intervals for {target}", *panels)
    show(f"{100 * level:g}% intervals for {target}, {replicates:,} training sets", _summary(study), as_json)


def _summary(study: "pd.DataFrame") -> dict[str, Any]:
    states = study.state.unique()
    if len(states) == 2:  # one class's misses below are the other's above, and would average out
        study = study[study.state == states[0]]
    scores = study.drop(columns=["case", "state", "probability", "expected_cases", "level"])
    means = scores.groupby(["n", "method"], sort=False).mean().reset_index()
    return {"state": str(states[0]) if len(states) == 2 else "all", "means": means.sort_values(["n", "interval_score"])}
