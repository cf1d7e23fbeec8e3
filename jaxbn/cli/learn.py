"""The command that learns a network from a table."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import jaxbn
from jaxbn.cli.console import progress, say
from jaxbn.cli.model_options import ColumnOptions
from jaxbn.cli.options import FileOptions, Seed, TableFile, model_option, parse_pair
from jaxbn.cli.outputs import check_distinct, check_output, check_plot_output, check_table_output, save_plot
from jaxbn.errors import JaxbnError, listing, notify, plural

if TYPE_CHECKING:
    import pandas as pd

REPLICATES = 200
"""The default number of resamples. With it, the standard error of a strength is at most 0.035."""


def learn(
    data: TableFile,
    output: Annotated[
        Path, Option("--output", "-o", help="A .bif, .xmlbif, .net, .xdsl or .dot file to write.", show_default=False)
    ],
    columns: ColumnOptions,
    reading: FileOptions,
    score: Annotated[str, model_option("bic or bdeu.")] = "bic",
    equivalent_sample_size: Annotated[
        float | None, model_option("For bdeu, the weight of its prior in rows; 1 by default.")
    ] = None,
    require: Annotated[list[str] | None, model_option("An edge to keep, as 'parent->child'. Repeat it.")] = None,
    forbid: Annotated[list[str] | None, model_option("An edge to rule out, as 'parent->child'. Repeat it.")] = None,
    max_parents: Annotated[int | None, model_option("The most parents that the search gives a variable.")] = None,
    prior: Annotated[float, model_option("What is added to every count of the tables.")] = 0.5,
    strengths: Annotated[
        Path | None, Option(help="Write how often each edge is learned from resampled rows to this table.")
    ] = None,
    replicates: Annotated[int | None, Option(min=1, help=f"The number of resamples; {REPLICATES} by default.")] = None,
    average: Annotated[
        bool,
        Option("--average", help="Write the graph of the edges that most resamples have. It may exceed --max-parents."),
    ] = False,
    plot: Annotated[
        Path | None,
        Option(
            help="Draw the graph to this .png, .svg or .pdf file. "
            "With --strengths, --average or --replicates, it shows the strengths."
        ),
    ] = None,
    seed: Seed = 0,
) -> None:
    """Learn a network's graph and tables from a table.

    There is no target: every column becomes a variable, binned as for a counted classifier.

    The network file has a numeric column's bins as labels only.
    """
    import jax

    from jaxbn.classifier.whole_table import encode_whole_table
    from jaxbn.cli.network_options import random_key
    from jaxbn.core.learning.counts import check_prior
    from jaxbn.methods.intervals.plausible import fitted_network
    from jaxbn.tables.io.networks import check_network_name
    from jaxbn.tables.io.writing import table_writer

    check_output(output, data)
    check_network_name(output)
    check_table_output(strengths, data)
    check_plot_output(plot, data)
    check_distinct(output, strengths, plot)
    check_prior(prior)
    if equivalent_sample_size is not None and score == "bic":
        raise JaxbnError("--equivalent-sample-size is for --score bdeu; BIC has no prior.")
    if replicates and not (strengths or average or plot):
        raise JaxbnError("--replicates is for --strengths, --average or --plot; give one of those too.")

    table = encode_whole_table(reading.read(data), columns.ignore or (), columns.weights, columns.settings())
    states = table.states
    search: dict[str, Any] = {
        "score": score,
        "required": _edges(require, "--require", states),
        "forbidden": _edges(forbid, "--forbid", states),
        "max_parents": max_parents,
        "weights": table.weights,
        "equivalent_sample_size": 1.0 if equivalent_sample_size is None else equivalent_sample_size,
    }
    with jax.enable_x64(True):  # In float32, the probabilities and the scores of large tables would lose digits.
        strength_table = None
        if strengths or average or replicates:
            replicates = replicates or REPLICATES
            with progress("Resampling", replicates) as advance:
                strength_table = jaxbn.edge_strengths(
                    random_key(seed), states, table.data, replicates=replicates, progress=advance, **search
                )
        if average:
            structure = jaxbn.average_structure(states, strength_table)
        else:
            with progress("Searching"):
                structure = jaxbn.learn_structure(states, table.data, **search)
        jaxbn.write_network(fitted_network(structure, table.data, table.weights, prior), output)
    if strengths:
        with table_writer(strengths) as write:
            write(strength_table)
    if plot:
        _plot(plot, f"Learned from {data.name}", structure, strength_table)
    if binned := [column.name for column in table.columns if column.cuts and not column.has_a_state_for_each_value()]:
        notify(f"Numbers in {listing(binned, most=3)} were put in bins, which the network file has as labels only.")
    size = f"{plural(len(states), 'variable')} and {plural(len(structure.edges), 'edge')}"
    say(f"Wrote {output}: {size}, from {plural(round(table.weights.sum()), 'row')}.")


def _edges(texts: list[str] | None, option: str, states: dict[str, Any]) -> list[list[str]]:
    """Reads edges whose names are matched as those of columns are. An unknown name is kept, for the search's error."""
    from jaxbn.core.model.values import match

    names = list(states)
    edges = []
    for text in texts or ():
        ends = parse_pair(text, "->", f"{option} 'parent->child'")
        positions = match(ends, names)  # An unknown name has a negative position.
        edges.append([end if position < 0 else names[position] for end, position in zip(ends, positions, strict=True)])
    return edges


def _plot(path: Path, title: str, structure: "jaxbn.Structure", strengths: "pd.DataFrame | None") -> None:
    scale = min(2.0, max(1.0, len(structure.variables) / 18))  # More variables need more room for their names.
    if strengths is None:
        save_plot(path, title, partial(jaxbn.plot_graph, structure), scale=scale)
    else:
        panels = [partial(draw, strengths) for draw in (jaxbn.plot_strength_graph, jaxbn.plot_edge_strengths)]
        save_plot(path, title, *panels, scale=scale)
