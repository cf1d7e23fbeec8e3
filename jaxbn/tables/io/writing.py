"""This module writes tables as delimited text or Parquet."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np
import pandas as pd

from jaxbn.core.model.values import to_number
from jaxbn.errors import JaxbnError
from jaxbn.tables.io.files import PathLike, check_writable, extension, replacing
from jaxbn.tables.io.tables import OTHER_FORMATS, PARQUET, WORKBOOKS


def check_table_name(path: PathLike) -> None:
    """Refuses a path that cannot be written, or whose extension names a format that is not written."""
    check_writable(path)
    if extension(path) in (*OTHER_FORMATS, *WORKBOOKS, ".arff"):
        raise JaxbnError(f"Cannot write {path}; end the name in .csv, .tsv or .parquet.")


@contextmanager
def table_writer(path: PathLike | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Gives a function that writes frames one after another, as one table.

    They go to the file, which appears once it is complete, or without a `path` to standard output.
    """
    kind = extension(path or "")
    # This is None until the first frame. Then it is Parquet's writer, or for text just True.
    writer: Any = None
    with ExitStack() as stack:
        file: Any = stack.enter_context(replacing(path)) if path else sys.stdout

        def write(frame: pd.DataFrame) -> None:
            nonlocal writer
            if kind not in PARQUET:
                write_table(frame, file, "\t" if kind == ".tsv" else ",", header=writer is None)
                writer = True
                return
            import pyarrow as pa
            from pyarrow import parquet

            table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
            if writer is None:  # The first frame sets the types, and a column that is empty in it is taken as text.
                schema = pa.schema(
                    field.with_type(pa.string()) if field.type == pa.null() else field for field in table.schema
                )
                writer = stack.enter_context(parquet.ParquetWriter(file.buffer, schema, use_dictionary=False))
            writer.write_table(table.cast(writer.schema))

        yield write


def write_table(frame: pd.DataFrame, file: IO[str], delimiter: str = ",", header: bool = True) -> None:
    """Writes delimited text, with an apostrophe before any text that a spreadsheet would run as a formula."""
    safe = frame.rename(columns=_escape_formula)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        codes, values = pd.factorize(safe[name])
        safe[name] = np.array([*map(_escape_formula, values), None], object)[codes]  # The code -1 picks None.
    safe.to_csv(file, sep=delimiter, header=header, index=False, lineterminator="\n")


def _escape_formula(value: Any) -> Any:
    is_formula = isinstance(value, str) and len(value) > 1 and value[0] in "=+-@\t\r" and to_number(value) is None
    return f"'{value}" if is_formula else value
