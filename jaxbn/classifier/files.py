"""Fits a classifier to a file of any size, and says where in the file each error and notice arose."""

import itertools
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, cast

import pandas as pd

from jaxbn.classifier.estimator import BNClassifier, adopt, params_for_fitting
from jaxbn.classifier.fitted.counted import CountedModel
from jaxbn.classifier.fitted.profile import Profile, ScoreRows
from jaxbn.core.model.values import distinct, find_columns
from jaxbn.core.numerics.chunks import Progress
from jaxbn.errors import JaxbnError, Notice, TableError, TooLargeError, not_found, notify, plural, quietly, recorded
from jaxbn.tables.columns.inputs import FROM_FILE, training_table
from jaxbn.tables.io.files import MAX_BYTES, PathLike, name_of
from jaxbn.tables.io.tables import read_cells, read_options


def split_target(frame: pd.DataFrame, target: str, ignore: Collection[str] = ()) -> tuple[pd.DataFrame, pd.Series]:
    """A file's table as X and y. X has neither the target nor the columns to `ignore`, all of which must exist."""
    columns = find_columns(frame, [target, *ignore])
    for name in (target, *ignore):
        if name not in columns:
            raise not_found("column", name, frame.columns)
    y = columns[target].copy(deep=False)
    y.attrs[FROM_FILE] = True
    return frame.drop(columns=[column.name for column in columns.values()]), y


def check_not_target(target: str, weights: str | None, groups: str | None) -> None:
    for what, name in [("weights", weights), ("groups", groups)]:
        if name == target:
            raise JaxbnError(f"{target!r} is the target, so it cannot also hold the {what}; name another column.")


def fit_file(
    model: BNClassifier,
    path: PathLike,
    target: str,
    *,
    ignore: Collection[str] = (),
    weights: str | None = None,
    groups: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> BNClassifier:
    """Fits a classifier to the table in a file.

    A counted model reads a large file twice, in batches: first for a sample that decides the bins and the graph, and
    then to count every row. It keeps only the rows whose gaps need EM. A tuned model needs all rows in memory, and so
    does one whose rows have relative weights, copies or groups.

    As in pandas, the classes become whole numbers or booleans if all of them are spelt that way.

    Once the rows that need EM hold over $2^{26}$ values, later batches are counted table by table. `plausible_networks`
    lists the other short cuts on large tables.

    Args:
        model: The classifier, which is fitted in place.
        path: Any table that `read_table` reads.
        target: The name of the column to predict.
        ignore: The names of columns to leave out.
        weights: The name of a column of sample weights, which is then not a feature.
        groups: The name of a column of groups, as for `BNClassifier.fit`.
        progress: A function that is called with the number of batches or tuning steps just finished.
        **options: Those of `read_table`, such as `decimal` and `missing`.

    Returns:
        `model`, fitted.

    Raises:
        JaxbnError: If the file lacks a named column, or its cells cannot be used.
        TooLargeError: If all rows are needed in memory, and there are too many.

    Examples:
        >>> import jaxbn
        >>> from sklearn.datasets import load_iris
        >>> load_iris(as_frame=True).frame.to_csv("iris.csv", index=False)
        >>> model = jaxbn.fit_file(jaxbn.BNClassifier(objective="likelihood"), "iris.csv", "target")
        >>> model.n_rows_, model.classes_.tolist()
        (150, [0, 1, 2])
    """
    check_not_target(target, weights, groups)
    reading = read_options(**options)
    batches = read_cells(path, reading, whole=False)
    first = next(batches)
    target_header = split_target(first, target, ignore)[1].name  # The file may spell it another way than the user.

    def fit_arguments(frame: pd.DataFrame) -> dict[str, Any]:
        X, y = split_target(frame, target, [name for name in ignore if name not in (weights, groups)])
        X, sample_weight = split_target(X, weights) if weights else (X, None)
        return {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}

    def fit_whole(batches: Iterable[pd.DataFrame]) -> BNClassifier:
        table = _with_categories(_joined(batches, path), column_types)
        with in_file(path, shown=set()):
            return model.fit(**fit_arguments(table), progress=progress)

    column_types = first.iloc[:0].copy()  # A table with no rows, which keeps each column's type.
    second = next(batches, None)
    batches = itertools.chain([first] if second is None else [first, second], batches)
    if second is None or not _can_stream(model, fit_arguments(first)):
        return fit_whole(batches)

    from jaxbn.classifier import fitting, streaming

    params = params_for_fitting(model)
    # The first pass learns the bins and the graph from a sample, whose counts are then discarded.
    sample, n_rows = streaming.sample_of(batches, target_header)
    sample = _with_categories(sample, column_types)
    del first, second
    if not _can_stream(model, fit_arguments(sample)):  # Repeats that lie far apart show only now.
        return fit_whole(read_cells(path, reading, whole=False))
    shown = set[Hashable]()
    with in_file(path, shown, prefix=f"a sample of {plural(n_rows, 'row')} of "):
        sampled_table = training_table(**fit_arguments(sample[sample[target_header].notna()]))
        rows = fitting.training_rows(params, sampled_table, by_class=False)
        fitted = fitting.fit_rows(params, rows, streamed=True)
    sampled = cast(Profile, fitted.profile)
    fitted = replace(fitted, model=cast(CountedModel, fitted.model).emptied(), profile=sampled.emptied())

    # The second pass counts every row. Those without a class get one notice at the end, with their total.
    shown.add(("unlabelled_rows", None))
    rows_before = 0
    unlabelled = 0
    held = streaming.HeldRows()
    for batch in read_cells(path, reading, whole=False):
        arguments = fit_arguments(batch)
        class_codes, _ = distinct(arguments["y"])
        unlabelled += int((class_codes < 0).sum())
        with in_file(path, shown, rows_before):
            table = training_table(**arguments, batch=True)
            fitted, encoded = fitting.next_batch(params, fitted, table, independent=True)
            fitted.model = held.counted(cast(CountedModel, fitted.model), encoded)
        rows_before += len(batch)
        if progress:
            progress(1)
    if unlabelled:
        notify(f"Left out {plural(unlabelled, 'row')} without a class.", kind="unlabelled_rows")
    # The sample stands for all rows in the histogram of the score, and in the heaps.
    scores = cast(ScoreRows, sampled.scores)._replace(sampling=True)
    profile = replace(cast(Profile, fitted.profile), scores=scores, heaps=sampled.heaps)
    with_held_rows = held.fitted(cast(CountedModel, fitted.model))
    return adopt(model, replace(fitted, model=with_held_rows, profile=profile))


def _can_stream(model: BNClassifier, some_rows: dict[str, Any]) -> bool:
    """Says whether the fit can take batches, which needs counted tables and independent rows."""
    from jaxbn.classifier import fitting

    if not hasattr(model, "partial_fit") or some_rows["groups"] is not None:
        return False
    with quietly(), suppress(JaxbnError):  # The fit itself gives each notice and error.
        table = training_table(**some_rows, batch=True)
        return fitting.training_rows(params_for_fitting(model), table, batch=True).account.counts_cases
    return True


def _joined(batches: Iterable[pd.DataFrame], path: PathLike) -> pd.DataFrame:
    """All of a file's batches as one table. Reading stops as soon as that would be too large."""
    kept = []
    n_bytes = 0
    for batch in batches:
        kept.append(batch)
        n_bytes += 8 * batch.size  # A cell is a float64 or a pointer.
        if n_bytes > MAX_BYTES and len(kept) > 2:  # The first two are in memory already.
            raise TooLargeError(
                f"{path} is too large to tune on, or to weigh by groups or relative weights. Independent rows can be "
                "counted with --objective likelihood; otherwise sample it."
            )
    table = pd.concat(kept, ignore_index=True)
    table.attrs = kept[-1].attrs
    return table


def _with_categories(joined: pd.DataFrame, batch: pd.DataFrame) -> pd.DataFrame:
    """The `joined` table, in which each column that is categorical in the `batch` is categorical again.

    When pandas joins batches whose categories differ, it turns that column into plain values.
    """
    lost = [name for name in batch if batch[name].dtype == "category" and joined[name].dtype != "category"]
    return joined.astype({name: pd.CategoricalDtype(ordered=batch[name].cat.ordered) for name in lost})


@contextmanager
def in_file(path: PathLike, shown: set[Hashable], rows_before: int = 0, prefix: str = "") -> Iterator[None]:
    """For work on one batch of a file: names the file in an error about its cells, and drops repeated notices.

    Args:
        path: The file.
        shown: The notices given so far for this file, to which new ones are added. A notice is known by its
            `(kind, column)`, or by its text if it has no kind.
        rows_before: The rows in earlier batches. Messages count rows within the batch, so they say where it starts.
        prefix: Words before the file's name, if the rows are not simply the file's.
    """
    place = prefix + name_of(path)
    if rows_before:
        place += f", counting rows after the first {rows_before:,}"

    def show_once(notice: Notice) -> None:
        identity = (notice.kind, notice.column) if notice.kind else notice.message
        if identity not in shown:
            shown.add(identity)
            message = f"In {place}: {notice}" if rows_before else notice.message
            notify(message, kind=notice.kind, column=notice.column)

    try:
        with recorded(show_once):
            yield
    except TableError as error:
        raise TableError(f"In {place}: {error}") from None
