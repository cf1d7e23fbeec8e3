"""The command that compares a class's probability between cases."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jaxbn.cli.models import load_classifier
from jaxbn.cli.network_options import n_option, parse_case
from jaxbn.cli.options import FileOptions, Level, Output, Shares, parse_shares
from jaxbn.cli.outputs import check_table_output
from jaxbn.errors import JaxbnError, not_found

if TYPE_CHECKING:
    import pandas as pd

    import jaxbn


def contrast(
    model: Annotated[Path, Argument(help="A model file from `jaxbn fit`, or a network file.", show_default=False)],
    reading: FileOptions,
    data: Annotated[Path | None, Argument(help="A table of cases.", show_default=False)] = None,
    references: Annotated[
        Path | None, Argument(help="A table to compare them with; by default the same cases.", show_default=False)
    ] = None,
    case: Annotated[
        list[str] | None,
        Option(help="Values to give every case, as 'arm=drug,age=60'. Without a table, they are the one case."),
    ] = None,
    reference: Annotated[
        list[str] | None, Option(help="Values that the cases compared with have instead, as 'arm=placebo'.")
    ] = None,
    scale: Annotated[str, Option(help="difference, ratio or odds_ratio.")] = "difference",
    state: Annotated[
        str | None, Option(help="The class whose probability is meant; by default the second of two.")
    ] = None,
    average: Annotated[bool, Option("--average", help="Compare the mean probabilities, in one line.")] = False,
    weights: Annotated[str | None, Option(help="With --average, the first table's column of weights.")] = None,
    simultaneous: Annotated[bool, Option("--simultaneous", help="Make all the intervals hold together.")] = False,
    level: Level = 0.95,
    class_shares: Shares = None,
    output: Output = None,
    target: Annotated[str | None, Option("--target", "-t", help="For a network file, the class variable.")] = None,
    n: Annotated[int | None, n_option("For a network file, the rows behind it.")] = None,
) -> None:
    """Compare a class's probability between cases, with an interval and a p-value.

    Its tables are read whole.
    """
    import pandas as pd

    from jaxbn.core.model.values import WEIGHTS, find_columns
    from jaxbn.tables.io.writing import table_writer

    if not (data or case) or not (references or reference):
        raise JaxbnError(
            "Say what to compare, as in: jaxbn contrast model.json --case arm=drug --reference arm=placebo"
        )
    check_table_output(output, model, data, references)
    classifier = load_classifier(model, target, n)
    if class_shares:
        classifier.set_params(class_shares=parse_shares(class_shares))
    rows = classifier.read_table(data, **reading.arguments()) if data else pd.DataFrame(index=[0])
    cases = _with_values(rows, classifier, case, "--case")
    others = classifier.read_table(references, **reading.arguments()) if references else cases
    weights_name = weights or WEIGHTS
    weights_column = find_columns(rows, [weights_name]).get(weights_name)
    if weights and weights_column is None:
        raise not_found("column", weights, rows.columns)
    table = classifier.contrast(
        cases,
        _with_values(others, classifier, reference, "--reference"),
        scale=scale,
        state=state,
        level=level,
        average=average,
        simultaneous=simultaneous,
        sample_weight=weights_column if average or weights else None,
    )
    with table_writer(output) as write:
        write(table)


def _with_values(
    rows: "pd.DataFrame", classifier: "jaxbn.BNClassifier", texts: list[str] | None, option: str
) -> "pd.DataFrame":
    """The rows with each "arm=drug" put in place of their own values."""
    from jaxbn.core.model.values import find_columns

    for written, value in parse_case(
        classifier.fitted_.model.structure, classifier.target_, texts or [], option
    ).items():
        column, state = classifier.predictor_.state_of(written, value)  # This refuses a misspelt name or value.
        is_label = value == str(column.states[state])  # A label, such as a bin's, becomes a value that has that state.
        replaced = [found.name for found in find_columns(rows, [column.name]).values()]
        rows = rows.drop(columns=replaced).assign(**{column.name: column.example(state) if is_label else value})
    return rows
