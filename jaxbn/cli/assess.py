"""The commands that say how good a model is: evaluate and report."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import jaxbn
from jaxbn.cli.console import progress, say, say_costs
from jaxbn.cli.model_options import ModelOptions
from jaxbn.cli.options import FileOptions, Json, TableFile, parse_costs, parse_shares, without_none
from jaxbn.cli.outputs import check_output
from jaxbn.errors import JaxbnError, listing, quietly, recorded

if TYPE_CHECKING:
    import pandas as pd

WITH_A_MODEL = ("groups", "weights", "sampling_weights", "costs", "class_shares", "seed")
"""These of the `ModelOptions` also apply to a model that is already fitted."""


@dataclass(frozen=True)
class AssessOptions:
    """The options that `evaluate` and `report` add to those of fitting."""

    target: Annotated[
        str | None, Option("--target", "-t", help="The column to predict. With --model, by default the model's.")
    ] = None
    model: Annotated[
        Path | None, Option(help="A model file from `jaxbn fit`, to score on DATA in place of cross-validating.")
    ] = None
    training: Annotated[
        Path | None,
        Option(
            help="With --model, its training table, to fit the models that it is compared with. "
            "--weights and --groups apply to it too, if it has those columns."
        ),
    ] = None
    folds: Annotated[int, Option(help="The number of folds. With --model, they are for the other models.")] = 5
    by: Annotated[str | None, Option(help="A column to give results for each value of, such as a site.")] = None
    positive: Annotated[str | None, Option(help="The class that the results speak of; by default the rarer.")] = None
    peers: Annotated[
        bool, Option(help="Compare with logistic regression and boosting. Leaving them out saves time.")
    ] = True
    against: Annotated[
        list[Path] | None,
        Option(
            metavar="MODEL_FILE",
            help="A model file, to compare with as it is. Its line has the file's name. Repeat it.",
        ),
    ] = None


def evaluate(
    data: TableFile, assess: AssessOptions, options: ModelOptions, reading: FileOptions, as_json: Json = False
) -> None:
    """Cross-validate, or score a fitted --model on other rows: scores, calibration, net benefit and wrong slices."""
    evaluation = _evaluation(data, assess, options, reading)
    print(json.dumps(evaluation.to_dict()) if as_json else evaluation)


def report(
    data: TableFile,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.", show_default=False)],
    assess: AssessOptions,
    options: ModelOptions,
    reading: FileOptions,
    show_rows: Annotated[
        bool, Option("--show-rows", help="Use rows of DATA as the examples, in place of made-up cases.")
    ] = False,
) -> None:
    """Write a report on the model, as one HTML file that works offline."""
    check_output(output, data, options.network, assess.model, assess.training, *(assess.against or ()))
    if output.suffix.lower() not in (".html", ".htm"):
        raise JaxbnError(f"The report is a web page, so end {output} in .html; a browser can print it as PDF.")
    evaluation = _evaluation(data, assess, options, reading)
    with progress("Drawing"):
        jaxbn.write_report(evaluation, output, source=None if str(data) == "-" else data.name, show_rows=show_rows)
    say(f"Wrote {output}.")


def _evaluation(data: Path, assess: AssessOptions, options: ModelOptions, reading: FileOptions) -> "jaxbn.Evaluation":
    """Evaluates the model on a file. The result's notices include those from reading the file."""
    from jaxbn.evaluation.cases import notice_texts

    with recorded() as notices:
        if assess.model:
            evaluation = _validate(assess.model, data, assess, options, reading)
        else:
            evaluation = _cross_validate(data, assess, options, reading)
    say_costs(evaluation.model)
    return replace(evaluation, notices=notice_texts(notices))


def _peers(assess: AssessOptions, table: "pd.DataFrame", data: Path, reading: FileOptions) -> dict[str, Any]:
    """The built-in peers, and the predictions of each --against model, which is named by its file."""
    from jaxbn.evaluation.challengers import about_peer
    from jaxbn.evaluation.peers import PEERS

    paths = dict.fromkeys(assess.against or ())
    names_differ = len({path.name for path in paths}) == len(paths)
    peers: dict[str, Any] = {}
    for path in paths:
        name = path.name if names_differ else str(path)
        model = jaxbn.BNClassifier.load(path)
        with about_peer(name):
            # Each model reads the file as it read its own training file, with any column that this model ignores.
            with quietly():
                rows = model.read_table(data, **reading.arguments()) if data.is_file() else table
            peers[name] = model.predict_table(rows, level=None)
    if assess.peers:
        peers |= {name: True for name in PEERS}  # True asks for the built-in peer of that name.
    return peers


def _cross_validate(
    data: Path, assess: AssessOptions, options: ModelOptions, reading: FileOptions
) -> "jaxbn.Evaluation":
    from jaxbn.classifier.files import check_not_target, in_file, split_target

    if not assess.target:
        raise JaxbnError("Name the column to predict with --target, or give a fitted model with --model.")
    if assess.training:
        raise JaxbnError("--training is the table that a --model was fitted to, so give that model too.")
    check_not_target(assess.target, options.weights, options.groups)
    # `jaxbn.evaluate` needs the columns of groups and weights, and itself keeps them from being features.
    ignore = [name for name in options.ignore or () if name not in (options.groups, options.weights)]
    with progress("Cross-validating", assess.folds) as advance:
        table = reading.read(data)
        X, y = split_target(table, assess.target, ignore)
        with in_file(data, shown=set()):
            return jaxbn.evaluate(
                options.classifier(),
                X,
                y,
                folds=assess.folds,
                seed=options.seed,
                progress=advance,
                groups=options.groups,
                sample_weight=options.weights,
                positive=assess.positive,
                by=split_target(table, assess.by)[1] if assess.by else None,
                peers=_peers(assess, table, data, reading),
            )


def _validate(
    path: Path, data: Path, assess: AssessOptions, options: ModelOptions, reading: FileOptions
) -> "jaxbn.Evaluation":
    _refuse_fitting_options(options)
    weighting = options.settings()["weighting"]

    from jaxbn.classifier.files import check_not_target, in_file
    from jaxbn.core.model.values import find_columns

    model = jaxbn.BNClassifier.load(path)
    settings = {"costs": parse_costs(options.costs), "class_shares": parse_shares(options.class_shares)}
    model.set_params(**without_none(settings))
    target = assess.target or model.target_
    check_not_target(target, options.weights, options.groups)

    def read(source: Path) -> "pd.DataFrame":
        table = model.read_table(source, **reading.arguments())
        if not find_columns(table, [target]):
            raise JaxbnError(
                f"{source} has no column {target!r} with the true classes, among {listing(table.columns)}; "
                "if it has another name, give that with --target."
            )
        return table

    with progress("Validating"):
        table = read(data)
        training = None
        if assess.training:
            training_table = read(assess.training)
            has_weights = options.weights and find_columns(training_table, [options.weights])
            training = (training_table, target, options.weights if has_weights else None)
        with in_file(data, shown=set()):
            return jaxbn.validate(
                model,
                table,
                target,
                sample_weight=options.weights,
                weighting=None if options.sampling_weights is None else weighting,
                groups=options.groups,
                positive=assess.positive,
                by=assess.by,
                peers=_peers(assess, table, data, reading),
                training=training,
                folds=assess.folds,
                seed=options.seed,
            )


def _refuse_fitting_options(options: ModelOptions) -> None:
    """Refuses the options that were given with --model, and could only affect fitting."""
    given = [field.name for field in fields(options) if getattr(options, field.name) != field.default]
    refused = [name for name in given if name not in WITH_A_MODEL]
    if refused:
        flags = ["-k" if name == "k" else f"--{name.replace('_', '-')}" for name in refused]
        raise JaxbnError(f"The --model is already fitted, so leave out {', '.join(flags)}.")
