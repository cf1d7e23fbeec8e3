"""Declares the options that several commands share, and parses their text."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from jaxbn.errors import JaxbnError

if TYPE_CHECKING:
    import pandas as pd


def model_option(help_text: str, *flags: str) -> Any:
    """An option that the help lists under "Model"."""
    return Option(*flags, help=help_text, rich_help_panel="Model")


def column_option(help_text: str, *flags: str) -> Any:
    """An option that the help lists under "Columns"."""
    return Option(*flags, help=help_text, rich_help_panel="Columns")


TableFile = Annotated[
    Path,
    Argument(
        help="A CSV, TSV, XLSX, Parquet or ARFF table, or a folder of Parquet; - for standard input.",
        show_default=False,
    ),
]
Target = Annotated[str, Option("--target", "-t", help="The column to predict.", show_default=False)]
CostsOption = Annotated[
    str | None,
    model_option("Costs such as '0,5;1,0': a row for each true class, a column for each decision, classes sorted."),
]
Shares = Annotated[
    str | None, model_option("The population's class shares, as 'bad=0.05,good=0.95', if the sample's differ.")
]
Ignore = Annotated[list[str] | None, column_option("A column to leave out. Repeat it.")]
SamplingWeights = Annotated[
    bool | None,
    column_option(
        "The weights are relative, as in a survey, or count cases. By default the rows show which.",
        "--sampling-weights/--frequency-weights",
    ),
]
Level = Annotated[float, Option(help="The interval's level.")]
Output = Annotated[Path | None, Option("--output", "-o", help="Write here, not to standard output.")]
Plot = Annotated[Path | None, Option(help="Draw a plot to this .png, .svg or .pdf file.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds everything random.")]  # NumPy's RandomState has 32 bits.


@dataclass(frozen=True)
class FileOptions:
    """The options that say how to read a table."""

    decimal: Annotated[str | None, column_option("'.' or ',', if the file's numbers leave it open.")] = None
    missing: Annotated[
        list[str] | None, column_option("A further marker of a missing value, such as -999. Repeat it.")
    ] = None
    sheet: Annotated[str | None, column_option("A workbook's sheet; by default the first.")] = None
    encoding: Annotated[
        str | None, column_option("The code page of text that is not Unicode, such as windows-1251.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """The options as keyword arguments of `read_table`."""
        return {"decimal": self.decimal, "missing": self.missing or (), "sheet": self.sheet, "encoding": self.encoding}

    def read(self, path: Path) -> "pd.DataFrame":
        """Reads a whole file's cells. Their numbers are not yet respelt."""
        from jaxbn.tables.io.tables import read_cells, read_options

        return next(read_cells(path, read_options(**self.arguments()), whole=True))

    def read_training(self, path: Path, target: str, ignore: Collection[str]) -> tuple["pd.DataFrame", "pd.Series"]:
        """Reads a whole file as X and y."""
        from jaxbn.classifier.files import split_target

        return split_target(self.read(path), target, ignore)


def weighting_of(sampling_weights: bool | None) -> Any:
    """The classifier's `weighting`, or None if neither --sampling-weights nor --frequency-weights was given."""
    return {True: "sampling", False: "frequency", None: None}[sampling_weights]


def without_none(values: dict[str, Any]) -> dict[str, Any]:
    """The entries that are not None. As keyword arguments, they leave the library's defaults to what was not given."""
    return {name: value for name, value in values.items() if value is not None}


def parse_shares(text: str | None) -> dict[str, float] | None:
    """Reads "bad=0.05,good=0.95" as each class's share."""
    if not text:
        return None
    pairs = [parse_pair(item, "=", "--class-shares 'bad=0.05,good=0.95'") for item in text.split(",")]
    return {name: parse_numbers(share, "--class-shares")[0] for name, share in pairs}


def parse_costs(text: str | None) -> list[list[float]] | None:
    """Reads "0,5;1,0" as the rows of a matrix."""
    return [parse_numbers(row, "--costs") for row in text.split(";")] if text else None


def parse_pair(text: str, separator: str, example: str) -> tuple[str, str]:
    """Splits at the last `separator`, since a column's name may hold one. An error offers the `example`."""
    left, _, right = (piece.strip() for piece in text.rpartition(separator))
    if not left or not right:
        raise JaxbnError(f"Cannot read {text!r}; write it like {example}.")
    return left, right


def parse_numbers(text: str, option: str) -> list[float]:
    """Reads "25,40,60". An error names the `option`."""
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise JaxbnError(f"Cannot read {text!r} in {option}; give numbers with commas between them.") from None
