"""Options that several commands share, and the reading of their text."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from jaxbn.errors import JaxbnError

if TYPE_CHECKING:
    import pandas as pd

MODEL = "Model"
COLUMNS = "Columns"

Data = Annotated[
    Path,
    Argument(
        help="A CSV, TSV, XLSX, Parquet or ARFF table, or a folder of Parquet; - for standard input.",
        show_default=False,
    ),
]
Target = Annotated[str, Option("--target", "-t", help="The column to predict.", show_default=False)]
Costs = Annotated[
    str | None,
    Option(
        help="Costs such as '0,5;1,0': a row for each true class, a column for each decision, classes sorted.",
        rich_help_panel=MODEL,
    ),
]
Shares = Annotated[
    str | None,
    Option(
        "--class-shares",
        help="The population's, as 'bad=0.05,good=0.95', if the sample's differ.",
        rich_help_panel=MODEL,
    ),
]
Output = Annotated[Path | None, Option("--output", "-o", help="Write here, not to standard output.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds everything random.")]
Ignore = Annotated[list[str] | None, Option(help="A column to leave out. Repeat it.", rich_help_panel=COLUMNS)]


@dataclass(frozen=True)
class FileOptions:
    """How to read a table."""

    decimal: Annotated[
        str | None, Option(help="'.' or ',', if the file's numbers leave it open.", rich_help_panel=COLUMNS)
    ] = None
    missing: Annotated[
        list[str] | None,
        Option(help="A further marker of a missing value, such as -999. Repeat it.", rich_help_panel=COLUMNS),
    ] = None
    sheet: Annotated[str | None, Option(help="A workbook's sheet; by default the first.", rich_help_panel=COLUMNS)] = (
        None
    )
    encoding: Annotated[
        str | None,
        Option(help="The code page of text that is not UTF-8, such as windows-1251.", rich_help_panel=COLUMNS),
    ] = None

    def arguments(self) -> dict[str, Any]:
        return {"decimal": self.decimal, "missing": self.missing or (), "sheet": self.sheet, "encoding": self.encoding}

    def training_table(
        self, path: Path, target: str, ignore: Collection[str] | None
    ) -> tuple["pd.DataFrame", "pd.Series"]:
        from jaxbn.classifier.files import split_target
        from jaxbn.io.tables import read_cells, read_options

        return split_target(next(read_cells(path, read_options(**self.arguments()), whole=True)), target, ignore or ())


def shares(text: str | None) -> dict[str, float] | None:
    pairs = [pair(part, "=", "--class-shares 'bad=0.05,good=0.95'") for part in text.split(",")] if text else []
    return {name: numbers(share, "--class-shares")[0] for name, share in pairs} or None


def cost_rows(costs: str | None) -> list[list[float]] | None:
    return [numbers(row, "--costs") for row in costs.split(";")] if costs else None


def pair(text: str, sign: str, example: str) -> tuple[str, str]:
    left, _, right = (part.strip() for part in text.rpartition(sign))
    if not left or not right:
        raise JaxbnError(f"Cannot read {text!r}; write it like {example}.")
    return left, right


def cut_points(text: str) -> list[float] | list[str]:
    """Dates stay text, for the estimator to read."""
    words = [word.strip() for word in text.split(",")]
    return words if all(re.match(r"\d{4}-\d", word) for word in words) else numbers(text, "--cuts")


def numbers(text: str, option: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise JaxbnError(f"Cannot read {text!r} in {option}; give numbers with commas between them.") from None
