"""Commands that fit a model and predict with it."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import jaxbn
from jaxbn.cli import network_options as q
from jaxbn.cli import options as o
from jaxbn.cli.console import progress, say, say_costs
from jaxbn.cli.model_options import ModelOptions
from jaxbn.cli.outputs import check_apart, check_output, check_plot, check_table_output, save_plot
from jaxbn.errors import JaxbnError, listing, not_found, notify, plural

if TYPE_CHECKING:
    import pandas as pd


def fit(
    data: o.Data,
    target: o.Target,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.", show_default=False)],
    options: ModelOptions,
    reading: o.FileOptions,
    draws: Annotated[int | None, Option(min=40, help="Draws behind the intervals; 400 by default.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the loss at each step of tuning: a .png, .svg or .pdf.")] = None,
) -> None:
    """Learn a model from a table and save it."""
    check_output(output, data, options.network or data)
    check_apart(output, plot)
    check_plot(plot, data)
    with progress("Fitting") as advance:
        model = options.classifier(draws)
        if plot and hasattr(model, "partial_fit"):
            raise JaxbnError("Counted tables have no loss to plot; leave out --plot, or choose a tuned --objective.")
        jaxbn.fit_file(
            model,
            data,
            target,
            ignore=options.ignore or (),
            weights=options.weights,
            progress=advance,
            **reading.arguments(),
        )
    model.save(output)
    save_plot(plot, f"Tuning for {model.target_}", lambda ax: jaxbn.plot_losses(model.losses_, ax))
    features = len(model._model.columns)
    say(
        f"Wrote {output}: {plural(model.n_rows_, 'row')}, {plural(features, 'feature')} "
        f"({len(model.cuts_)} numeric), classes {listing(model.classes_.tolist())}."
    )
    say_costs(model)


def predict(
    model: Annotated[Path, Argument(help="A model file from `jaxbn fit`, or a network file.", show_default=False)],
    data: o.Data,
    reading: o.FileOptions,
    output: o.Output = None,
    keep: Annotated[
        list[str] | None, Option(help="A column to carry through, such as an identifier. Repeat it.")
    ] = None,
    decide: Annotated[
        bool, Option("--decide", help="Add the expected cost, and whether the decision is settled.")
    ] = False,
    explain: Annotated[
        bool, Option("--explain", help="Add the three strongest reasons, and what to find out.")
    ] = False,
    reasons: Annotated[Path | None, Option(help="Write every reason, with its interval, to this table.")] = None,
    costs: o.Costs = None,
    class_shares: o.Shares = None,
    level: q.Level = 0.95,
    method: Annotated[str, Option(help="The interval method; auto is the model's own.")] = "auto",
    target: Annotated[str | None, Option("--target", "-t", help="For a network file, the class variable.")] = None,
    n: Annotated[
        int | None, Option("-n", "--n", parser=q.whole, metavar="N", help="For a network file, the rows behind it.")
    ] = None,
    unknown: Annotated[
        str | None, Option(help="What a category that training never saw is: missing (the default) or error.")
    ] = None,
) -> None:
    """Give each row a class, and each class a probability with its interval."""
    with ExitStack() as stack:
        from jaxbn.classifier.files import about
        from jaxbn.explanation.reason_words import strongest
        from jaxbn.io.cells import EMPTY_ROWS
        from jaxbn.io.writing import table_writer

        check_apart(output, reasons)
        for path in filter(None, (output, reasons)):
            check_table_output(path, model, data)
        fitted = _load(model, target, n)
        changes = {"unknown": unknown, "costs": o.cost_rows(costs), "class_shares": o.shares(class_shares)}
        fitted.set_params(**{name: value for name, value in changes.items() if value is not None})
        if costs:
            say_costs(fitted)
        bare = not (fitted.n_rows_ and fitted.draws) and method == "auto"
        if bare:
            notify("There are no intervals" + (" without -n, the rows behind the network." if target else ": draws=0."))
        advance = stack.enter_context(progress("Scoring", shown=output is not None, unit="rows"))
        write = stack.enter_context(table_writer(output))
        start = 0
        said = set[str]()
        write_reasons = stack.enter_context(table_writer(reasons)) if reasons else None
        for frame in fitted.read_batches(data, verbatim=keep or (), **reading.arguments()):
            empty = frame.attrs.pop(EMPTY_ROWS, [])
            with about(data, start, said):
                if empty:
                    notify("A row of empty cells gets an empty result. For a case with no values, write ? in a cell.")
                table = fitted.predict_table(
                    frame, None if bare and not decide else level, method, advance, decide=decide
                )
                if explain or write_reasons:
                    found = fitted.explain(frame, level=level)
            if explain:
                table = table.join(strongest(found, len(table)).set_axis(table.index))
            if empty:
                table = _emptied(table, empty)
            if write_reasons:
                found = found[~found.row.isin(empty)]
                write_reasons(_with(frame.iloc[found.row], keep, found.assign(row=found.row + start + 1)))
            write(_with(frame, keep, table))
            start += len(frame)


def _load(path: Path, target: str | None, n: int | None) -> "jaxbn.BNClassifier":
    import jax

    if not q.names_network(path):
        if target or n:
            raise JaxbnError("--target and -n are for a network file; a model file has its own.")
        return jaxbn.BNClassifier.load(path)
    if not target:
        raise JaxbnError(f"{path} is a network, so name its class variable with --target.")
    with jax.enable_x64(True):
        return jaxbn.BNClassifier.from_network(q.load(path), target, n)


def _emptied(table: "pd.DataFrame", rows: list[int]) -> "pd.DataFrame":
    """The table with nothing in these rows. Whole numbers and booleans in the others do not become floats."""
    exact = table.select_dtypes(["integer", "bool"]).columns
    return table.astype(dict.fromkeys(exact, object)).drop(index=rows).reindex(table.index)


def _with(frame: "pd.DataFrame", names: list[str] | None, table: "pd.DataFrame") -> "pd.DataFrame":
    """The table, after the named columns of the frame."""
    from jaxbn.model.values import find_columns

    found = find_columns(frame, names or ())
    for name in reversed(dict.fromkeys(names or ())):
        if name not in found:
            raise not_found("column", name, frame.columns)
        if found[name].name in table:
            raise JaxbnError(f"The output has its own column {name!r}; rename the one to keep.")
        table.insert(0, found[name].name, found[name].array)
    return table
