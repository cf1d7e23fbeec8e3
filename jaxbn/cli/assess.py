"""The commands that say how good a model is: evaluate and report."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

import jaxbn
from jaxbn.cli.console import progress, say, say_costs
from jaxbn.cli.model_options import ModelOptions
from jaxbn.cli.options import Data, FileOptions, Json, Target
from jaxbn.cli.outputs import check_output
from jaxbn.errors import JaxbnError, recorded

Folds = Annotated[int, Option(help="The number of folds.")]
Groups = Annotated[
    str | None, Option("--groups", "--group", help="A column whose rows stay in one fold, such as a customer.")
]


def evaluate(
    data: Data,
    target: Target,
    options: ModelOptions,
    reading: FileOptions,
    folds: Folds = 5,
    groups: Groups = None,
    as_json: Json = False,
) -> None:
    """Cross-validate: accuracy, log loss, Brier score, AUC and cost, and the intervals against outcomes."""
    evaluation = _cross_validate(data, target, options, reading, folds, groups)
    print(json.dumps(evaluation.to_dict()) if as_json else evaluation)


def report(
    data: Data,
    target: Target,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.", show_default=False)],
    options: ModelOptions,
    reading: FileOptions,
    folds: Folds = 5,
    groups: Groups = None,
    show_rows: Annotated[
        bool, Option("--show-rows", help="Use training rows as the examples, in place of made-up cases.")
    ] = False,
) -> None:
    """Write a report on the model, as one HTML file that works offline."""
    check_output(output, data, options.network or data)
    if output.suffix.lower() not in (".html", ".htm"):
        raise JaxbnError(f"The report is a web page, so end {output} in .html; a browser can print it as PDF.")
    evaluation = _cross_validate(data, target, options, reading, folds, groups)
    with progress("Drawing"):
        jaxbn.write_report(evaluation, output, source=None if str(data) == "-" else data.name, show_rows=show_rows)
    say(f"Wrote {output}.")


def _cross_validate(
    data: Path, target: str, options: ModelOptions, reading: FileOptions, folds: int, groups: str | None
) -> "jaxbn.Evaluation":
    """Evaluates the model on a file. The result's notices begin with those from reading the file."""
    from jaxbn.classifier.files import check_weights_column, in_file

    check_weights_column(options.weights, target)
    # `jaxbn.evaluate` needs the columns of groups and weights, and itself keeps them from being features.
    ignore = [name for name in options.ignore or () if name not in (groups, options.weights)]
    with progress("Cross-validating", folds) as advance:
        with recorded() as reading_notices:
            X, y = reading.read_training(data, target, ignore)
        with in_file(data, shown=set()):
            evaluation = jaxbn.evaluate(
                options.classifier(), X, y, folds, options.seed, advance, groups=groups, sample_weight=options.weights
            )
    say_costs(evaluation.model)
    return replace(evaluation, notices=(*map(str, reading_notices), *evaluation.notices))
