"""The command that compares interval methods."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import jaxbn
from jaxbn.cli.console import progress, show
from jaxbn.cli.network_options import Case, Variable, is_network_file, load_network, load_query, parse_case, random_key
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
    structure: Annotated[
        str | None, Option(help="The graph to fit: naive, tan or a network file; for a table also kdb or search.")
    ] = None,
    relearn: Annotated[bool, Option("--relearn", help="For a table: learn TAN from each training set.")] = False,
    estimator: Annotated[
        str | None, Option(help="counted, em, default, or an objective to tune: mccl, weighted_error, blend, margin.")
    ] = None,
    truth: Annotated[
        str | None, Option(help="network, the real probability; or limit, each estimator's own, as for a table.")
    ] = None,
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
    from jaxbn.report.comparison import TRUTHS
    from jaxbn.studies.entrants import default_methods

    check_plot_output(plot, source)
    check_table_output(output, source)
    check_distinct(output, plot, checkpoint)
    is_network = is_network_file(source) or extension(source) == ".json"
    if relearn and structure != "tan":
        raise JaxbnError("--relearn is for --structure tan.")
    learns_tree = structure == "tan" and (relearn or is_network)
    given_methods = methods or default_methods(estimator, learns_tree)
    method_names = [name.strip() for text in given_methods for name in text.split(",")]
    distinct_sizes = list(dict.fromkeys(parse_numbers(sizes, "--sizes")))
    with progress("Comparing", len(method_names) * len(distinct_sizes) * replicates) as advance:
        # The population holds the arguments of `coverage_study` that say where training sets and cases come from.
        population: dict[str, Any]
        if is_network:
            if ignore:
                raise JaxbnError("--ignore is for a table; to fit some of a network's variables, use --structure.")
            query = load_query(source, target, None, case, counted=not (methods or estimator or structure))
            population = {"network": query.network, "cases": query.case if case else cases}
            population["structure"] = _graph(structure) or structure
        else:
            X, y = reading.read_training(source, target, ignore or ())
            first_graph = "naive" if relearn else _graph(structure) or structure or "naive"
            model = jaxbn.BNClassifier(first_graph, objective="likelihood", draws=0).fit(X, y)
            target = model.target_
            graph = model.network_.structure
            population = {"network": graph, "table": model.encode(X, y)[y.notna()]}
            population["structure"] = "tan" if relearn else None
            population["cases"] = model.encode(parse_case(graph, target, case)) if case else cases
        study = jaxbn.coverage_study(
            random_key(seed), target=target, n=distinct_sizes, methods=method_names, replicates=replicates,
            estimator=estimator, truth=truth, level=level, draws=draws,
            checkpoint=checkpoint, progress=advance, **population,
        )  # fmt: skip
    if output:
        with table_writer(output) as write:
            write(study)
    title = f"{100 * level:g}% intervals for {target}"
    if plot:
        save_plot(plot, title, *(partial(jaxbn.plot_coverage, study, by=by) for by in ("n", "probability")))
    against = TRUTHS[study.truth.iloc[0]]
    show(f"{title}, against {against}, {replicates:,} training sets", _summary(study), as_json)


def _graph(structure: str | None) -> "jaxbn.Structure | None":
    """The graph of the file that --structure names, or None if it names no file."""
    if structure is None or not (is_network_file(Path(structure)) or structure.endswith(".json")):
        return None
    return load_network(Path(structure))[0].structure


def _summary(study: "pd.DataFrame") -> dict[str, Any]:
    """Each method's mean scores at each N, with the best interval score first, and the class that they are about."""
    states = study.state.unique()
    if len(states) == 2:  # One class's misses below are the other's misses above, and would average out.
        study = study[study.state == states[0]]
    scores = study.drop(columns=["case", "state", "probability", "expected_cases", "level", "structure", "truth"])
    means = scores.groupby(["n", "method", "estimator", "truth_from"], sort=False).mean().reset_index()
    return {
        "state": str(states[0]) if len(states) == 2 else "all",
        "truth": study.truth.iloc[0],
        "means": means.sort_values(["n", "interval_score"]),
    }
