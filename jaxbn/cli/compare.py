"""The command that compares interval methods."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import jaxbn
from jaxbn.cli.console import progress, show
from jaxbn.cli.network_options import Case, Variable, is_network_file, load_network, load_query, parse_case, random_key
from jaxbn.cli.options import FileOptions, Ignore, Json, Level, Plot, Seed, parse_numbers
from jaxbn.cli.outputs import check_distinct, check_plot_output, check_table_output, save_figure, save_plot
from jaxbn.errors import JaxbnError

if TYPE_CHECKING:
    import pandas as pd

SHOWN = (
    "coverage", "coverage_error", "truth_below", "truth_above", "undefined", "width", "interval_score", "bias", "rmse",
    "seconds", "coverage_difference", "coverage_difference_error", "width_difference", "width_difference_error",
)  # fmt: skip
"""The columns whose means are printed, if the study has them. The file of -o has every column."""


def compare(
    sources: Annotated[
        list[Path],
        Argument(help="Network files, model files or fig1; or one table to resample.", show_default=False),
    ],
    target: Variable,
    reading: FileOptions,
    case: Case = None,
    cases: Annotated[int, Option(min=1, help="Without --case, how many cases to draw.")] = 100,
    sizes: Annotated[str, Option("--sizes", "-n", help="The training sets' sizes.")] = "100,1000",
    methods: Annotated[
        list[str] | None, Option("--methods", "--method", help="Interval methods, as 'weighted_rows,delta'.")
    ] = None,
    priors: Annotated[str, Option("--priors", "--prior", help="What is added to every count, as '0.5,1'.")] = "0.5",
    replicates: Annotated[int, Option(help="Training sets of each size.")] = 200,
    baseline: Annotated[str | None, Option(help="Give each method's paired differences from this one.")] = None,
    level: Level = 0.95,
    draws: Annotated[int, Option(help="Draws behind each interval.")] = 400,
    structure: Annotated[
        str | None,
        Option(
            help="The graph to fit: naive, tan or a network file. From a network, tan is learned from each training "
            "set. A table has naive by default, and its tan, kdb or search is learned once."
        ),
    ] = None,
    relearn: Annotated[bool, Option("--relearn", help="For a table: learn TAN from each training set.")] = False,
    estimator: Annotated[
        str | None, Option(help="counted, em, default, or an objective to tune: mccl, weighted_error, blend, margin.")
    ] = None,
    truth: Annotated[
        str | None,
        Option(
            help="What the intervals should cover: network, the real probability; or limit, each estimator's own "
            "with unlimited rows, as for a table."
        ),
    ] = None,
    ignore: Ignore = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A table to write, with the results for every method, case and class."),
    ] = None,
    per_replicate: Annotated[
        bool, Option("--per-replicate", help="With -o, write every replicate's interval.")
    ] = False,
    plot: Plot = None,
    checkpoint: Annotated[Path | None, Option(help="Keep the work in this file, to resume or extend it.")] = None,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Which interval to trust: coverage and width of each method, over many training sets.

    With several networks or priors, --plot has a panel for each pair of them.
    """
    from jaxbn.evaluation.report.comparison import TRUTHS
    from jaxbn.methods.studies.entrants import default_methods
    from jaxbn.tables.io.files import extension
    from jaxbn.tables.io.writing import table_writer

    check_plot_output(plot, *sources)
    check_table_output(output, *sources)
    check_distinct(output, plot, checkpoint)
    is_network = all(is_network_file(source) or extension(source) == ".json" for source in sources)
    if len(sources) > 1 and not is_network:
        raise JaxbnError("Several sources must all be networks; give one table at a time.")
    if per_replicate and (not output or plot or baseline):
        raise JaxbnError("--per-replicate writes to the file of -o, and takes no --plot or --baseline.")
    if relearn and structure != "tan":
        raise JaxbnError("--relearn is for --structure tan.")
    learns_tree = structure == "tan" and (relearn or is_network)
    given_methods = methods or default_methods(estimator, learns_tree)
    method_names = [name.strip() for text in given_methods for name in text.split(",")]
    distinct_sizes = list(dict.fromkeys(parse_numbers(sizes, "--sizes")))
    distinct_priors = list(dict.fromkeys(parse_numbers(priors, "--priors")))
    cells = len(set(sources)) * len(distinct_priors) * len(distinct_sizes)
    with progress("Comparing", cells * len(method_names) * replicates) as advance:
        if is_network:
            if ignore:
                raise JaxbnError("--ignore is for a table; to fit some of a network's variables, use --structure.")
            counted = not (methods or estimator or structure)
            population = _from_networks(sources, target, case, structure, counted=counted)
        else:
            X, y = reading.read_training(sources[0], target, ignore or ())
            population = _from_table(X, y, case, structure, relearn=relearn)
        if not case:
            population["cases"] = cases
        study = jaxbn.coverage_study(
            random_key(seed),
            n=distinct_sizes,
            methods=method_names,
            replicates=replicates,
            estimator=estimator,
            truth=truth,
            level=level,
            draws=draws,
            prior=distinct_priors,
            baseline=baseline,
            per_replicate=per_replicate,
            checkpoint=checkpoint,
            progress=advance,
            **population,
        )
    if output:
        with table_writer(output) as write:
            write(study)
    title = f"{100 * level:g}% intervals for {population['target']}"
    if plot and cells > len(distinct_sizes):
        from jaxbn.evaluation.report.designs import inches_for

        save_figure(plot, title, partial(jaxbn.plot_design, study, "coverage"), inches_for(study))
    elif plot:
        save_plot(plot, title, *(partial(jaxbn.plot_coverage, study, by=by) for by in ("n", "probability")))
    against = TRUTHS[study.truth.iloc[0]]
    show(f"{title}, against {against}, {replicates:,} training sets", _summary(study), as_json)


def _from_networks(
    paths: list[Path], target: str, case: list[str] | None, structure: str | None, *, counted: bool
) -> dict[str, Any]:
    """The arguments of `coverage_study` that draw training sets from networks, with the one case if it is given."""
    queries = {str(path): load_query(path, target, state=None, case=case, counted=counted) for path in paths}
    first, *others = queries.values()
    if case and any(other.case != first.case for other in others):
        raise JaxbnError("These networks read --case differently; compare them one at a time.")
    networks = {name: query.network for name, query in queries.items()}
    population: dict[str, Any] = {
        "network": networks if others else first.network,
        "target": target,
        "structure": _graph(structure) or structure,
    }
    if case:
        population["cases"] = first.case
    return population


def _from_table(
    X: "pd.DataFrame", y: "pd.Series", case: list[str] | None, structure: str | None, *, relearn: bool
) -> dict[str, Any]:
    """The arguments of `coverage_study` that resample a table's rows, with the one case if it is given."""
    # A counted model bins the columns and gives the graph. With --relearn, only its variables and states matter.
    first_graph = "naive" if relearn or not structure else _graph(structure) or structure
    model = jaxbn.BNClassifier(first_graph, objective="likelihood", draws=0).fit(X, y)
    graph = model.fitted_.model.structure
    population: dict[str, Any] = {
        "network": graph,
        "target": model.target_,
        "table": model.encode(X, y)[y.notna()],
        "structure": "tan" if relearn else None,
    }
    if case:
        population["cases"] = model.encode(parse_case(graph, model.target_, case))
    return population


def _graph(structure: str | None) -> "jaxbn.Structure | None":
    """The graph of the file that --structure names, or None if it names no file."""
    if structure is None or not (is_network_file(Path(structure)) or structure.endswith(".json")):
        return None
    return load_network(Path(structure))[0].structure


def _summary(study: "pd.DataFrame") -> dict[str, Any]:
    """Each method's mean scores in each cell, with the best interval score first, and the class that they are about."""
    from jaxbn.evaluation.report.designs import without_mirrored_class

    study = without_mirrored_class(study)  # One class's misses below are the other's misses above.
    varying = [name for name in ("network", "prior") if study[name].nunique() > 1]
    cell = [*varying, "n"]
    shown = [name for name in SHOWN if name in study]
    means = study.groupby([*cell, "method", "estimator", "truth_from"], sort=False)[shown].mean().reset_index()
    return {
        "state": str(study.state.iloc[0]) if study.state.nunique() == 1 else "all",
        "truth": study.truth.iloc[0],
        "means": means.sort_values([*cell, "interval_score"]),
    }
