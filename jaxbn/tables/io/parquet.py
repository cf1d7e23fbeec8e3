"""This module reads Parquet files, and folders of them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pandas as pd

from jaxbn.core.model.frames import with_usual_types
from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.tables.io.files import MAX_BYTES, PathLike

LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
"""A folder of one of these names holds the log of a table in that format."""


def batches(source: IO[bytes] | PathLike, cells: int | None) -> Iterator[pd.DataFrame]:
    """Yields frames of about this many `cells`, or with None the whole table. `source` is an open file or a folder."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        if isinstance(source, str | os.PathLike):
            folder = _dataset(source)
            yield from _frames(folder.schema, folder.count_rows(), folder.to_table, folder.to_batches, cells)
        else:
            # Reading through a small buffer keeps a large file out of memory.
            file = parquet.ParquetFile(source, pre_buffer=False, buffer_size=2**20)
            yield from _frames(file.schema_arrow, file.metadata.num_rows, file.read, file.iter_batches, cells)
    except (pa.ArrowException, OSError) as error:
        raise JaxbnError(f"the Parquet data cannot be read ({str(error).strip()[:160]}).") from None


def _frames(schema: Any, rows: int, read_all: Any, read_batches: Any, cells: int | None) -> Iterator[pd.DataFrame]:
    """Checks the table's size and types, then reads it with one of Arrow's two functions."""
    import pyarrow as pa

    width = max(1, len(schema))
    if cells is None and 8 * rows * width > MAX_BYTES:  # A cell takes 8 bytes in a frame.
        raise TooLargeError(f"the table unpacks to more than the limit of {MAX_BYTES:,} bytes; read it in batches.")
    if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
        raise JaxbnError(f"column {nested[0]!r} holds lists or records; flatten it or leave it out.")
    if cells is None or not rows:
        yield _frame(read_all(), schema)
        return
    for batch in read_batches(batch_size=max(1, cells // width)):
        yield _frame(batch, schema)


def _dataset(folder: PathLike) -> Any:
    """Opens a folder of Parquet files as one table. A subfolder such as `year=2020` gives a column."""
    import pyarrow as pa
    from pyarrow import dataset

    files = dataset.dataset(folder, format="parquet").files
    if not files:
        raise JaxbnError("there is no Parquet file; name a file, or a folder of Parquet parts.")
    # Files are read in the order of their names. Padding each run of digits puts part 2 before part 10.
    files = sorted(files, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    _refuse_logged_tables(files)
    # The files' schemas are merged, or the first file's columns would stand for all.
    parts = dataset.dataset(files, format="parquet").get_fragments()
    stored = pa.unify_schemas([part.physical_schema for part in parts], promote_options="permissive")
    # Polars stores the subfolders' columns in the files too, where they have their true types.
    subfolders = Path(os.path.relpath(files[0], folder)).parts[:-1]
    are_stored = all(unquote(name.partition("=")[0]) in stored.names for name in subfolders)
    partitioning = None if are_stored else "hive"
    table = dataset.dataset(files, format="parquet", partitioning=partitioning, partition_base_dir=os.fspath(folder))
    return table.replace_schema(pa.unify_schemas([table.schema, stored], promote_options="permissive"))


def _refuse_logged_tables(files: list[str]) -> None:
    """Some formats keep the files of deleted rows, and only their log says which files are the table."""
    for folder in {folder for file in files for folder in Path(file).absolute().parents}:
        for log, name in LOGS.items():
            if (folder / log).is_dir():
                raise JaxbnError(
                    f"the files belong to a {name} table, which keeps deleted rows among them; read it with that "
                    "format's own library, and pass the frame or save it as Parquet."
                )


def _frame(batch: Any, schema: Any) -> pd.DataFrame:
    """Converts Arrow's rows to a frame, in which a named index becomes ordinary columns."""
    frame = batch.to_pandas(integer_object_nulls=True)
    # Parquet keeps only text as a dictionary, but pandas notes which other columns were categories.
    for noted in (schema.pandas_metadata or {}).get("columns", ()):
        name = noted["name"]
        if noted["pandas_type"] == "categorical" and name in frame and frame[name].dtype != "category":
            frame[name] = frame[name].astype(pd.CategoricalDtype(ordered=noted["metadata"]["ordered"]))
    index_names = [level for level in frame.index.names if level is not None]
    if index_names:
        frame = frame.reset_index(index_names)
    return with_usual_types(frame.reset_index(drop=True))
