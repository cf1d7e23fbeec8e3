"""Fitting to a file of any size."""

import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from jaxbn.classifier import streaming
from jaxbn.classifier.estimator import BNClassifier
from jaxbn.columns.inputs import FROM_FILE
from jaxbn.errors import JaxbnError, TableError, TooLargeError, not_found, notify, plural, recorded
from jaxbn.io.files import MAX_BYTES, PathLike, name_of
from jaxbn.io.tables import read_cells, read_options
from jaxbn.model.values import distinct, find_columns
from jaxbn.numerics.chunks import Progress


def split_target(frame: pd.DataFrame, target: str, ignore: Collection[str] = ()) -> tuple[pd.DataFrame, pd.Series]:
    found = find_columns(frame, [target, *ignore])
    for name in (target, *ignore):
        if name not in found:
            raise not_found("column", name, frame.columns)
    y = found[target].copy(deep=False)
    y.attrs[FROM_FILE] = True
    return frame.drop(columns=[column.name for column in found.values()]), y


def check_weights_column(weights: str | None, target: str) -> None:
    if weights == target:
        raise JaxbnError(f"{target!r} is the target, so it cannot also hold the weights; name another column.")


def fit_file(
    model: BNClassifier,
    path: PathLike,
    target: str,
    *,
    ignore: Collection[str] = (),
    weights: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> BNClassifier:
    """Fit `model` to a file. `weights` names a column of sample weights, and `options` are those of `read_table`.

    A counted model reads a large file twice, in batches: for a sample that decides the bins and graph, and to count
    every row. A tuned one needs all rows in memory. `progress` is called after each batch or tuning step.
    """
    check_weights_column(weights, target)
    reading = read_options(**options)
    batches = read_cells(path, reading, whole=False)
    said = set[str]()
    first = next(batches)
    y = split_target(first, target, ignore)[1]

    def arguments(frame: pd.DataFrame) -> dict[str, Any]:
        X, y = split_target(frame, target, [name for name in ignore if name != weights])
        X, each = split_target(X, weights) if weights else (X, None)
        return {"X": X, "y": y, "sample_weight": each}

    second = next(batches, None)
    if second is None or not hasattr(model, "partial_fit") or (weights and model.weighting == "sampling"):
        parts = [first] if second is None else [first, second]
        cells = sum(part.size for part in parts)
        for batch in batches:
            parts.append(batch)
            if 8 * (cells := cells + batch.size) > MAX_BYTES:
                raise TooLargeError(
                    f"{path} is too large to tune on; count it with --objective likelihood, or sample it."
                )
        whole = pd.concat(parts, ignore_index=True)
        whole.attrs = parts[-1].attrs
        whole = _with_categories(whole, first)
        with about(path, 0, said):
            return model.fit(**arguments(whole), progress=progress)

    sample, rows = streaming.sample_of(itertools.chain([first, second], batches), y.name)
    sample = _with_categories(sample, first)
    del first, second
    with about(path, 0, said, f"a sample of {plural(rows, 'row')} of "):
        model.fit(**arguments(sample[sample[y.name].notna()]))
    model._model = model._model.emptied()  # type: ignore[attr-defined]
    start = 0
    unlabelled = 0
    said.add(_kind("Left out 1 row without a class."))
    for batch in read_cells(path, reading, whole=False):
        given = arguments(batch)
        unlabelled += int((distinct(given["y"])[0] < 0).sum())
        with about(path, start, said):
            model.partial_fit(**given)
        start += len(batch)
        if progress:
            progress(1)
    if unlabelled:
        notify(f"Left out {plural(unlabelled, 'row')} without a class.")
    return model


def _with_categories(joined: pd.DataFrame, batch: pd.DataFrame) -> pd.DataFrame:
    """pandas makes plain values of a column whose batches have different categories."""
    lost = [name for name in batch if batch[name].dtype == "category" and joined[name].dtype != "category"]
    return joined.astype({name: pd.CategoricalDtype(ordered=batch[name].cat.ordered) for name in lost})


@contextmanager
def about(path: PathLike, start: int, said: set[str], part: str = "") -> Iterator[None]:
    """Name the file in an error about its cells, and give each kind of notice once over all its batches."""
    place = f"{part}{name_of(path)}" + f", counting rows after the first {start:,}" * bool(start)

    def once(message: str) -> None:
        if _kind(message) not in said:
            said.add(_kind(message))
            notify(f"In {place}: {message}" if start else message)

    try:
        with recorded(once):
            yield
    except TableError as error:
        raise TableError(f"In {place}: {error}") from None


def _kind(message: str) -> str:
    """A message without its numbers, other than those in quoted names."""
    return re.sub(r"('[^']*')|[\d.,e+-]*\d( rows?| values?)?", lambda found: found[1] or "", message)
