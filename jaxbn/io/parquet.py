"""Parquet files, and folders of them."""

import os
import re
from collections.abc import Iterator
from typing import IO, Any

import pandas as pd

from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.io.files import MAX_BYTES, PathLike


def batches(source: IO[bytes] | PathLike, cells: int | None) -> Iterator[pd.DataFrame]:
    """Frames of about so many `cells`; or with None, the whole table. `source` is an open file, or a folder."""
    import pyarrow as pa

    try:
        schema, rows, whole, parts = _file(source) if hasattr(source, "read") else _folder(source)
        width = max(1, len(schema))
        if cells is None and 8 * rows * width > MAX_BYTES:
            raise TooLargeError(f"the table unpacks to more than the limit of {MAX_BYTES:,} bytes; read it in batches.")
        if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
            raise JaxbnError(f"column {nested[0]!r} holds lists or records; flatten it or leave it out.")
        for part in [whole()] if cells is None or not rows else parts(batch_size=max(1, cells // width)):
            yield _frame(part, schema)
    except (pa.ArrowException, OSError) as error:
        raise JaxbnError(f"the Parquet data cannot be read ({str(error).strip()[:160]}).") from None


def _file(source: Any) -> tuple[Any, int, Any, Any]:
    """The schema, the number of rows, and the functions that read it whole and in parts."""
    from pyarrow import parquet

    file = parquet.ParquetFile(source, pre_buffer=False, buffer_size=2**20)
    return file.schema_arrow, file.metadata.num_rows, file.read, file.iter_batches


def _folder(source: Any) -> tuple[Any, int, Any, Any]:
    """As `_file`. Parts come in the order of their names, with 2 before 10. A folder `year=2020` gives a column."""
    import pyarrow as pa
    from pyarrow import dataset

    found = dataset.dataset(source, format="parquet", partitioning="hive")
    if not found.files:
        raise JaxbnError("there is no Parquet file; name a file, or a folder of Parquet parts.")
    files = sorted(found.files, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))
    found = dataset.dataset(files, format="parquet", partitioning="hive", partition_base_dir=os.fspath(source))
    # Otherwise the first part's columns would stand for all.
    schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
    found = found.replace_schema(pa.unify_schemas(schemas, promote_options="permissive"))
    return found.schema, found.count_rows(), found.to_table, found.to_batches


def _frame(part: Any, schema: Any) -> pd.DataFrame:
    frame = part.to_pandas(integer_object_nulls=True)
    # Parquet keeps only text as a dictionary, but pandas notes which other columns were categories.
    for noted in (schema.pandas_metadata or {}).get("columns", ()):
        name = noted["name"]
        if noted["pandas_type"] == "categorical" and name in frame and frame[name].dtype != "category":
            frame[name] = frame[name].astype(pd.CategoricalDtype(ordered=noted["metadata"]["ordered"]))
    named = [level for level in frame.index.names if level is not None]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)
