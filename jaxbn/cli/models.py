"""The commands that fit a model and predict with it."""

from collections.abc import Hashable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import jaxbn
from jaxbn.cli.console import progress, say, say_costs
from jaxbn.cli.model_options import ModelOptions
from jaxbn.cli.network_options import is_network_file, load_network, n_option
from jaxbn.cli.options import (
    CostsOption,
    FileOptions,
    Level,
    Output,
    Shares,
    TableFile,
    Target,
    parse_costs,
    parse_shares,
    without_none,
)
from jaxbn.cli.outputs import check_distinct, check_output, check_plot_output, check_table_output, save_plot
from jaxbn.errors import JaxbnError, listing, not_found, notify, plural

if TYPE_CHECKING:
    import pandas as pd


def fit(
    data: TableFile,
    target: Target,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.", show_default=False)],
    options: ModelOptions,
    reading: FileOptions,
    # With fewer than 40 draws, less than one would lie in each tail of a 95% interval.
    draws: Annotated[
        int | None,
        Option(
            min=40,
            help="Draws behind the intervals; 400 by default. More give steadier intervals and allow higher levels.",
        ),
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw the loss at each step of tuning: a .png, .svg or .pdf.")] = None,
) -> None:
    """Learn a model from a table and save it."""
    check_output(output, data, options.network)
    check_distinct(output, plot)
    check_plot_output(plot, data)
    ignore = options.ignore or ()
    with progress("Fitting") as advance:
        model = options.classifier(draws)
        if plot and hasattr(model, "partial_fit"):  # Only a counted model has that method.
            raise JaxbnError("Counted tables have no loss to plot; leave out --plot, or choose a tuned --objective.")
        jaxbn.fit_file(
            model,
            data,
            target,
            ignore=ignore,
            weights=options.weights,
            groups=options.groups,
            progress=advance,
            **reading.arguments(),
        )
    model.save(output)
    save_plot(plot, f"Tuning for {model.target_}", lambda ax: jaxbn.plot_losses(model.losses_, ax))
    features = f"{plural(len(model.fitted_.model.columns), 'feature')} ({len(model.cuts_)} numeric)"
    size = plural(model.n_rows_, "row" if model.fitted_.counts_cases else "independent case")
    say(f"Wrote {output}: {size}, {features}, classes {listing(model.classes_.tolist())}.")
    say_costs(model)


def predict(
    model: Annotated[Path, Argument(help="A model file from `jaxbn fit`, or a network file.", show_default=False)],
    data: TableFile,
    reading: FileOptions,
    output: Output = None,
    keep: Annotated[
        list[str] | None, Option(help="A column to carry through, such as an identifier. Repeat it.")
    ] = None,
    decide: Annotated[bool, Option("--decide", help="Add the columns expected_cost and settled.")] = False,
    explain: Annotated[
        bool,
        Option(
            "--explain", help="Add three reasons for the decision, in log-odds, and the best missing value to find_out."
        ),
    ] = False,
    reasons: Annotated[
        Path | None, Option(help="Write every reason, with its interval, to this table. Its rows count from 1.")
    ] = None,
    costs: CostsOption = None,
    class_shares: Shares = None,
    level: Level = 0.95,
    method: Annotated[str, Option(help="The interval method; auto is the model's own.")] = "auto",
    target: Annotated[str | None, Option("--target", "-t", help="For a network file, the class variable.")] = None,
    n: Annotated[int | None, n_option("For a network file, the rows behind it.")] = None,
    unknown: Annotated[
        str | None, Option(help="How to treat a category that training never saw: missing (the default) or error.")
    ] = None,
) -> None:
    """Give each row a class, and each class a probability with its interval."""
    from jaxbn.classifier.files import in_file
    from jaxbn.tables.columns.inputs import RESPELT
    from jaxbn.tables.io.cells import EMPTY_ROWS
    from jaxbn.tables.io.writing import table_writer

    check_distinct(output, reasons)
    check_table_output(output, model, data)
    check_table_output(reasons, model, data)
    classifier = load_classifier(model, target, n)
    settings = {"unknown": unknown, "costs": parse_costs(costs), "class_shares": parse_shares(class_shares)}
    classifier.set_params(**without_none(settings))
    if costs:
        say_costs(classifier)
    no_intervals = method == "auto" and not (classifier.n_rows_ and classifier.draws)
    if no_intervals:
        why = " without -n, the rows behind the network" if target else ": draws=0"
        notify(f"There are no intervals{why}.")
    # --decide cannot do without intervals, so it asks for them anyway, and gets the classifier's error.
    table_level = None if no_intervals and not decide else level

    rows_before = 0
    shown_notices = set[Hashable]()
    with (
        progress("Scoring", shown=output is not None, unit="rows") as advance,
        table_writer(output) as write,
        table_writer(reasons) if reasons else nullcontext() as write_reasons,
    ):
        for batch in classifier.read_batches(data, verbatim=keep or (), **reading.arguments()):
            empty_rows = batch.attrs.pop(EMPTY_ROWS, [])
            batch.attrs[RESPELT] = True
            with in_file(data, shown_notices, rows_before):
                if empty_rows:
                    notify("A row of empty cells gets an empty result. For a case with no values, write ? in a cell.")
                table = classifier.predict_table(
                    batch, level=table_level, method=method, progress=advance, decide=decide
                )
                if explain:
                    from jaxbn.classifier.explanation.reason_words import strongest

                    for_decisions = classifier.explain(batch, table.prediction, level=level)
                    words = strongest(for_decisions, len(table), has_costs=classifier.costs is not None)
                    table = table.join(words.set_axis(table.index))
                if write_reasons:
                    explanation = classifier.explain(batch, level=level)
            if empty_rows:
                table = _blank_rows(table, empty_rows)
            if write_reasons:
                explanation = explanation[~explanation.row.isin(empty_rows)]
                numbered = explanation.assign(row=explanation.row + rows_before + 1)  # A file's rows count from 1.
                write_reasons(_prepend_columns(numbered, batch.iloc[explanation.row], keep or []))
            write(_prepend_columns(table, batch, keep or []))
            rows_before += len(batch)


def load_classifier(path: Path, target: str | None, n: int | None) -> "jaxbn.BNClassifier":
    """The classifier in a model file, or one with the tables of a network file."""
    import jax

    if not is_network_file(path):
        if target or n:
            raise JaxbnError("--target and -n are for a network file; a model file has its own.")
        return jaxbn.BNClassifier.load(path)
    if not target:
        raise JaxbnError(f"{path} is a network, so name its class variable with --target.")
    with jax.enable_x64(True):  # In float32, the probabilities would lose digits.
        return jaxbn.BNClassifier.from_network(load_network(path)[0], target, n)


def _blank_rows(table: "pd.DataFrame", rows: list[int]) -> "pd.DataFrame":
    """The table with nothing in these rows."""
    # Beside a gap, pandas would turn whole numbers and booleans into floats, unless they are objects.
    exact_columns = table.select_dtypes(["integer", "bool"]).columns
    return table.astype(dict.fromkeys(exact_columns, object)).drop(index=rows).reindex(table.index)


def _prepend_columns(table: "pd.DataFrame", source: "pd.DataFrame", names: list[str]) -> "pd.DataFrame":
    """Puts the named columns of `source`, which has a row for each of the table's, at the front of the table."""
    from jaxbn.core.model.values import find_columns

    columns = find_columns(source, names)
    for name in reversed(dict.fromkeys(names)):
        if name not in columns:
            raise not_found("column", name, source.columns)
        if columns[name].name in table:
            raise JaxbnError(f"The output has its own column {name!r}; rename the one to keep.")
        table.insert(0, columns[name].name, columns[name].array)
    return table
