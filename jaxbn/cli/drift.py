"""The command that compares new rows with a model's training rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import jaxbn
from jaxbn.cli.console import progress, say, show
from jaxbn.cli.network_options import is_network_file
from jaxbn.cli.options import (
    FileOptions,
    Json,
    Plot,
    SamplingWeights,
    Shares,
    TableFile,
    column_option,
    parse_shares,
    weighting_of,
)
from jaxbn.cli.outputs import check_distinct, check_plot_output, check_table_output, save_plot
from jaxbn.errors import JaxbnError, notify, plural, quietly

if TYPE_CHECKING:
    import pandas as pd

ALARM_STATUS = 3
"""A mistake exits with 2 and a crash with 1, so a scheduled job can tell an alarm from both."""


def drift(
    model: Annotated[Path, Argument(help="A model file from `jaxbn fit`.", show_default=False)],
    data: TableFile,
    reading: FileOptions,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the whole result to this table.")] = None,
    weights: Annotated[
        str | None, column_option("A column of weights. By default, they are read by the model's weighting.")
    ] = None,
    sampling_weights: SamplingWeights = None,
    class_shares: Shares = None,
    alpha: Annotated[float, Option(help="The chance of any false alarm that is allowed.")] = 0.02,
    min_psi: Annotated[
        float, Option(help="How far a PSI must exceed what chance gives for an alarm, such as 0.1.")
    ] = 0.0,
    fail_on_alarm: Annotated[
        bool, Option("--fail-on-alarm", help="Exit with status 3 if there is an alarm, after writing every result.")
    ] = False,
    plot: Plot = None,
    plot_column: Annotated[
        str | None, Option(help="The column whose shares to plot, or '(score)'; by default the one that moved most.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare new rows with the training rows, column by column and for the score.

    --json gives the numbers of rows, training_rows and alarms, the reference, and the result's lines as drift.
    """
    from jaxbn.tables.io.tables import read_cells, read_options
    from jaxbn.tables.io.writing import table_writer

    check_distinct(output, plot)
    check_table_output(output, model, data)
    check_plot_output(plot, model, data)
    if plot_column is not None and not plot:
        raise JaxbnError("--plot-column chooses what --plot draws; give --plot a file too.")
    if is_network_file(model):
        raise JaxbnError(f"{model} is a network, which has no training rows to compare with; use `jaxbn fit`.")
    classifier = jaxbn.BNClassifier.load(model)
    if class_shares:
        classifier.set_params(class_shares=parse_shares(class_shares))

    with progress("Counting", unit="rows") as advance, quietly() as notices:

        def batches() -> Iterator["pd.DataFrame"]:
            # The cells are not respelt here, so that a column in other units gets a line, and not an error.
            options = read_options(known=classifier.fitted_.known, **reading.arguments())
            for batch in read_cells(data, options, whole=False):
                yield batch
                advance(len(batch))

        table = classifier.drift(
            batches(), weights, weighting=weighting_of(sampling_weights), alpha=alpha, min_psi=min_psi
        )
    for message in dict.fromkeys(notice.message for notice in notices):  # Each batch may repeat a notice.
        notify(message)

    save_plot(plot, "Training and new rows", lambda ax: jaxbn.plot_drift(table, plot_column, ax))
    if output:
        with table_writer(output) as write:
            write(table)
        say(f"Wrote {output}.")
    alarms = int(table["alarm"].sum())
    if as_json:
        summary = {"rows": table.attrs["rows"], "training_rows": classifier.n_rows_, "alarms": alarms}
        show("", summary | {"reference": table.attrs["reference"], "drift": table}, as_json=True)
    else:
        rows = f"{plural(table.attrs['rows'], 'new row')} against {plural(classifier.n_rows_, 'training row')}"
        weighted = ", weighted to the class shares" if table.attrs["reference"] == "population" else ""
        found = plural(alarms, "alarm") if alarms else "No alarm"
        print(f"{found} in {rows}{weighted}.\n\n{_as_text(table)}")
    if fail_on_alarm and alarms:
        raise Exit(ALARM_STATUS)


def _as_text(table: "pd.DataFrame") -> str:
    """The result in aligned lines, with the alarms first and the words last."""
    table = table.sort_values(["alarm", "psi"], ascending=False, na_position="first")

    def spelt(values: "pd.Series", form: str) -> list[str]:
        return ["" if is_gap else format(value, form) for value, is_gap in zip(values, values.isna(), strict=True)]

    columns = {
        "Column": [name if name.isprintable() else repr(name) for name in table["column"]],
        "Alarm": ["ALARM" if alarm else "" for alarm in table["alarm"]],
        "Magnitude": table["magnitude"].tolist(),
        "PSI": spelt(table["psi"], ".3f"),
        "By chance": spelt(table["psi_by_chance"], ".3f"),
        "p": spelt(table["p_value"], ".2g"),
        "Gaps then": spelt(table["gaps_training"], ".1%"),
        "Gaps now": spelt(table["gaps_new"], ".1%"),
        "Unseen": spelt(table["unseen"], ".1%"),
        "Off range": spelt(table["below_range"] + table["above_range"], ".1%"),
        "Change": table["change"].tolist(),
    }
    padded = []
    for heading, cells in columns.items():
        width = max(map(len, [heading, *cells]))
        side = "<" if heading in ("Column", "Alarm", "Magnitude", "Change") else ">"
        padded.append([f"{cell:{side}{width}}" for cell in (heading, *cells)])
    return "\n".join("  ".join(cells).rstrip() for cells in zip(*padded, strict=True))
