"""The command that writes a model as SQL."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxbn
from jaxbn.cli.console import say_costs
from jaxbn.cli.options import CostsOption, Level, Output, Shares, parse_costs, parse_pair, parse_shares, without_none
from jaxbn.cli.outputs import check_output
from jaxbn.errors import notify


def export(
    model: Annotated[Path, Argument(help="A model file from `jaxbn fit`.", show_default=False)],
    table: Annotated[str, Option(help="The table or view to score, as 'loans' or 'schema.loans'.")] = "cases",
    output: Output = None,
    keep: Annotated[list[str] | None, Option(help="A column to carry through, such as a key. Repeat it.")] = None,
    column: Annotated[
        list[str] | None, Option(help="A column's name in training and in the table, as 'Age=age_years'. Repeat it.")
    ] = None,
    dialect: Annotated[
        str | None, Option(help="An SQL dialect, such as postgres. The default runs in SQLite and DuckDB.")
    ] = None,
    level: Level = 0.95,
    no_interval: Annotated[
        bool, Option("--no-interval", help="Leave out the interval, for a smaller and quicker statement.")
    ] = False,
    costs: CostsOption = None,
    class_shares: Shares = None,
) -> None:
    """Write one SQL SELECT that scores a table in a database, without Python."""
    from jaxbn.classifier.sql.interval import has_interval
    from jaxbn.classifier.sql.statement import unscored_in_words
    from jaxbn.tables.io.files import replacing

    if output:
        check_output(output, model)
    classifier = jaxbn.BNClassifier.load(model)
    classifier.set_params(**without_none({"costs": parse_costs(costs), "class_shares": parse_shares(class_shares)}))
    renamed = dict(parse_pair(pair, "=", "--column 'Age=age_years'") for pair in column or ())
    sql = classifier.to_sql(
        table, level=None if no_interval else level, keep=keep or (), columns=renamed, dialect=dialect
    )
    if costs:
        say_costs(classifier)
    fitted = classifier.fitted_
    if not no_interval and not has_interval(fitted.model):
        notify("The statement has no interval, which needs two classes and a model with draws.")
    if warning := unscored_in_words(fitted.model, fitted.profile, with_interval=not no_interval):
        notify(warning)
    if output is None:
        print(sql)
        return
    with replacing(output) as file:
        print(sql, file=file)
