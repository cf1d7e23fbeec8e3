"""The command that compares interval methods."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import jaxbn
from jaxbn.cli.console import progress, show
from jaxbn.cli.network_options import Case, Variable, is_network_file, load_query, parse_case, random_key
from jaxbn.cli.options import FileOptions, Ignore, Json, Level, Plot, Seed, parse_numbers
from jaxbn.cli.outputs import check_distinct, check_plot_output, check_table_output, save_plot
from jaxbn.errors import JaxbnError

if TYPE_CHECKING:
    import pandas as pd


def compare(
    source: Annotated[
        Path, Argument(help="A network file, a model file, fig1, or a table to resample.", show_default=False)
    ],
    target: Variable,
    reading: FileOptions,
    case: Case = None,
    cases: Annotated[int, Option(min=1, help="Without --case, how many cases to draw.")] = 100,
    sizes: Annotated[str, Option("--sizes", "-n", help="The training sets' sizes.")] = "100,1000",
    methods: Annotated[
        list[str] | None, Option("--methods", "--method", help="Interval methods, as 'weighted_rows,delta'.")
    ] = None,
    replicates: Annotated[int, Option(help="Training sets of each size.")] = 200,
    level: Level = 0.95,
    draws: Annotated[int, Option(help="Draws behind each interval.")] = 400,
    structure: Annotated[str | None, Option(help="For a table: naive (the default), tan or kdb.")] = None,
    ignore: Ignore = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write a row for each method, N, case and class.")
    ] = None,
    plot: Plot = None,
    checkpoint: Annotated[Path | None, Option(help="Keep the work in this file, and resume from it.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Which interval to trust: coverage and width of each method, over many training sets."""
    from jaxbn.io.files import extension
    from jaxbn.io.writing import table_writer
    from jaxbn.studies.coverage import DEFAULT_METHODS

    check_plot_output(plot, source)
    check_table_output(output, source)
    check_distinct(output, plot, checkpoint)
    method_names = [name.strip() for text in methods or DEFAULT_METHODS for name in text.split(",")]
    distinct_sizes = list(dict.fromkeys(parse_numbers(sizes, "--sizes")))
    with progress("Comparing", len(method_names) * len(distinct_sizes) * replicates) as advance:
        # The population holds the arguments of `coverage_study` that say where training sets and cases come from.
        population: dict[str, Any]
        if is_network_file(source) or extension(source) == ".json":
            if structure or ignore:
                raise JaxbnError("--structure and --ignore are for a table; a network has its own graph.")
            query = load_query(source, target, None, case)
            population = {"network": query.network, "cases": query.case if case else cases}
        else:
            X, y = reading.read_training(source, target, ignore or ())
            model = jaxbn.BNClassifier(structure or "naive", objective="likelihood", draws=0).fit(X, y)
            target = model.target_
            graph = model.network_.structure
            population = {"network": graph, "table": model.encode(X, y)[y.notna()]}
            population["cases"] = model.encode(parse_case(graph, target, case)) if case else cases
        study = jaxbn.coverage_study(
            random_key(seed), target=target, n=distinct_sizes, methods=method_names, replicates=replicates,
            level=level, draws=draws, checkpoint=checkpoint, progress=advance, **population,
        )  # fmt: skip
    if output:
        with table_writer(output) as write:
            write(study)
    title = f"{100 * level:g}% intervals for {target}"
    if plot:
        save_plot(plot, title, *(partial(jaxbn.plot_coverage, study, by=by) for by in ("n", "probability")))
    show(f"{title}, {replicates:,} training sets", _summary(study), as_json)


def _summary(study: "pd.DataFrame") -> dict[str, Any]:
    """Each method's mean scores at each N, with the best interval score first, and the class that they are about."""
    states = study.state.unique()
    if len(states) == 2:  # One class's misses below are the other's misses above, and would average out.
        study = study[study.state == states[0]]
    scores = study.drop(columns=["case", "state", "probability", "expected_cases", "level"])
    means = scores.groupby(["n", "method"], sort=False).mean().reset_index()
    return {"state": str(states[0]) if len(states) == 2 else "all", "means": means.sort_values(["n", "interval_score"])}
