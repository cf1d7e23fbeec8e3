"""The command that writes a model out as a table of effects."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxbn
from jaxbn.cli.models import load_classifier
from jaxbn.cli.network_options import n_option, parse_case
from jaxbn.cli.options import Level, Output, Plot, Shares, parse_shares
from jaxbn.cli.outputs import check_distinct, check_plot_output, check_table_output, save_plot
from jaxbn.errors import JaxbnError


def effects(
    model: Annotated[Path, Argument(help="A model file from `jaxbn fit`, or a network file.", show_default=False)],
    output: Output = None,
    scale: Annotated[str, Option(help="log_odds, odds_ratio or points.")] = "log_odds",
    state: Annotated[str | None, Option(help="The class whose odds are given; by default the second of two.")] = None,
    against: Annotated[str | None, Option(help="The class it is compared with; by default the commonest.")] = None,
    reference: Annotated[
        list[str] | None, Option(help="The value that a column's effects are against, as 'arm=placebo'.")
    ] = None,
    level: Level = 0.95,
    points_to_double: Annotated[float, Option(help="The points that double the odds.")] = 20,
    base_score: Annotated[float, Option(help="The score of a case with the base odds.")] = 600,
    base_odds: Annotated[float, Option(help="The odds at the base score.")] = 50,
    class_shares: Shares = None,
    plot: Plot = None,
    plot_column: Annotated[
        list[str] | None,
        Option(help="The column to plot; by default the most important. Give two for their interaction."),
    ] = None,
    target: Annotated[str | None, Option("--target", "-t", help="For a network file, the class variable.")] = None,
    n: Annotated[int | None, n_option("For a network file, the rows behind it.")] = None,
) -> None:
    """Write the model as a table: each column's adjusted effect and each interaction, with intervals."""
    from jaxbn.tables.io.writing import table_writer

    check_distinct(output, plot)
    check_table_output(output, model)
    check_plot_output(plot, model)
    if plot_column and not plot:
        raise JaxbnError("--plot-column needs --plot, the file to draw to.")
    classifier = load_classifier(model, target, n)
    if class_shares:
        classifier.set_params(class_shares=parse_shares(class_shares))
    scorecard = {"points_to_double": points_to_double, "base_score": base_score, "base_odds": base_odds}
    references = parse_case(classifier.fitted_.model.structure, classifier.target_, reference or [], "--reference")
    table = classifier.effects(state, against, reference=references, level=level, scale=scale, **scorecard)
    if plot:
        main_effects = table.term[table.order == 1].tolist()  # The most important comes first.
        names = plot_column or main_effects[:1]
        if not names:
            raise JaxbnError("No column of this model bears on the class, so there is no effect to plot.")
        column = names[0] if len(names) == 1 else names
        save_plot(plot, "Adjusted effect", lambda ax: jaxbn.plot_effects(table, column, ax))
    with table_writer(output) as write:
        write(table)
