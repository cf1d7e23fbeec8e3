"""Commands that say how good a model is."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

import jaxbn
from jaxbn.cli import options as o
from jaxbn.cli.console import progress, say, say_costs
from jaxbn.cli.model_options import ModelOptions
from jaxbn.cli.outputs import check_output
from jaxbn.errors import JaxbnError, recorded

Folds = Annotated[int, Option(help="The number of folds.")]
Groups = Annotated[
    str | None, Option("--groups", "--group", help="A column whose rows stay in one fold, such as a customer.")
]


def evaluate(
    data: o.Data,
    target: o.Target,
    options: ModelOptions,
    reading: o.FileOptions,
    folds: Folds = 5,
    groups: Groups = None,
    as_json: o.Json = False,
) -> None:
    """Cross-validate: accuracy, log loss, Brier score, AUC and cost, and the intervals against outcomes."""
    found = _cross_validated(data, target, options, reading, folds, groups)
    print(json.dumps(found.to_dict()) if as_json else found)


def report(
    data: o.Data,
    target: o.Target,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.", show_default=False)],
    options: ModelOptions,
    reading: o.FileOptions,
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
    found = _cross_validated(data, target, options, reading, folds, groups)
    with progress("Drawing"):
        jaxbn.write_report(found, output, source=None if str(data) == "-" else data.name, show_rows=show_rows)
    say(f"Wrote {output}.")


def _cross_validated(
    data: Path, target: str, options: ModelOptions, reading: o.FileOptions, folds: int, groups: str | None
) -> "jaxbn.Evaluation":
    from jaxbn.classifier.files import about, check_weights_column

    check_weights_column(options.weights, target)
    with progress("Cross-validating", folds) as advance:
        with recorded() as notices:
            X, y = reading.training_table(
                data, target, [name for name in options.ignore or () if name not in (groups, options.weights)]
            )
        with about(data, 0, set()):
            found = jaxbn.evaluate(
                options.classifier(), X, y, folds, options.seed, advance, groups=groups, sample_weight=options.weights
            )
    say_costs(found.model)
    return replace(found, notices=(*notices, *found.notices))
