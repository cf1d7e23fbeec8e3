"""Lets a counted model take its rows a batch at a time."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxbn.classifier.fitted.counted import CountedModel, RowsToCount, apart
from jaxbn.classifier.fitted.heaps import are_measured
from jaxbn.core.learning.gaps import Dependence, biasing_gaps, notice_bias
from jaxbn.core.model.encoding import encode_states
from jaxbn.core.model.layout import table_of
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.model.values import distinct, find_columns, match, recode, respellings, storable
from jaxbn.core.model.weights import row_weights
from jaxbn.errors import TableError, listing, silenced
from jaxbn.tables.columns.account import Account
from jaxbn.tables.columns.column import Column
from jaxbn.tables.columns.identifiers import are_contact_details
from jaxbn.tables.columns.inputs import TrainingRows
from jaxbn.tables.columns.learning import all_categories, are_shared

SAMPLE_CELLS = 2**21
"""Bins and graph are learned from a sample of this many values. More would find them better, and take more memory."""
FEWEST_SAMPLE_ROWS = 20_000
"""The sample keeps this many rows however wide the table is, since bins and graph are only as good as their rows."""
MOST_HELD_VALUES = 2**26
"""The most values that are held in memory for a file's rows that need EM. They take about 1 GB while EM runs."""
RELATIVE_WEIGHTS = (
    "Sampling weights are scaled over all rows at once, so use fit, and not partial_fit. If the weights count cases, "
    "say so with weighting='frequency'."
)
"""The error for a batch whose weights are relative."""


def sample_of(batches: Iterable[pd.DataFrame], target: str) -> tuple[pd.DataFrame, int]:
    """A sample of the rows of all batches, and the total number of rows.

    The sample is indexed by row number, and holds every class. This is reservoir sampling: every row gets a random
    rank, and the rows with the lowest ranks so far are kept.
    """
    rng = np.random.default_rng(0)
    rows = 0
    seen_classes = set[object]()
    sample = pd.DataFrame()
    sample_ranks = np.zeros(0)
    rank_limit = 1.0
    for batch in batches:
        batch = batch.set_axis(pd.RangeIndex(rows, rows + len(batch)))
        ranks = rng.random(len(batch))
        first_of_each_class = batch[target].reset_index(drop=True).dropna().drop_duplicates()
        is_new_class = ~first_of_each_class.isin(seen_classes)
        ranks[first_of_each_class.index[is_new_class]] = -1  # The first row of each class is always kept.
        seen_classes.update(first_of_each_class)
        sample = pd.concat([sample, batch[ranks < rank_limit]]) if rows else batch
        sample.attrs = batch.attrs
        sample_ranks = np.append(sample_ranks, ranks[ranks < rank_limit])
        rows += len(batch)
        size = max(FEWEST_SAMPLE_ROWS, SAMPLE_CELLS // batch.shape[1])
        if len(sample) > size:
            rank_limit = np.partition(sample_ranks, size)[size]
            sample = sample[sample_ranks < rank_limit]
            sample_ranks = sample_ranks[sample_ranks < rank_limit]
    return sample, rows


def counted(model: CountedModel, batch: RowsToCount) -> CountedModel:
    """The model after a batch that is counted table by table, with a notice if the batch shows that this is biased."""
    bias = biasing_gaps(model.structure, *batch)
    notice_biased_batch(bias)
    return replace(model, bias=model.bias or bias).with_rows(*batch)


def notice_biased_batch(bias: Dependence | None) -> None:
    notice_bias(bias, "fitting in batches", "use `fit` on rows that are all in memory, which fits by EM")


class HeldRows:
    """Keeps a file's rows whose gaps need summing out, until the others are counted and EM can fit them."""

    def __init__(self) -> None:
        self.batches: list[RowsToCount] = []

    def counted(self, model: CountedModel, batch: RowsToCount) -> CountedModel:
        """The model after those rows of the batch that are not held back."""
        if sum(held.data.size for held in self.batches) > MOST_HELD_VALUES:
            return counted(model, batch)
        plain, summed = apart(model.structure, *batch)
        self.batches.append(summed)
        return model.with_rows(*plain)

    def fitted(self, model: CountedModel) -> CountedModel:
        """The model after the rows that were held back."""
        data = np.concatenate([held.data for held in self.batches])
        weights = np.concatenate([row_weights(cases, len(rows)) for rows, cases in self.batches])
        return model.with_summed_rows(data, None if (weights == 1).all() else weights)


class RareCategories:
    """Counts the people who have each category that is still pooled, until they are enough for it to be named.

    It holds those categories' text, so it is never saved or pickled.
    """

    def __init__(self, declared: Collection[str]) -> None:
        self.declared = declared
        self.people: defaultdict[str, Counter[Any]] = defaultdict(Counter)

    def widened(self, column: Column, values: pd.Series, account: Account, earlier_people: float) -> Column:
        """The column with the batch's categories that may now be named, and with a pool if any may not."""
        brought = all_categories(values)
        new = [state for state, position in zip(brought, match(brought, column.states), strict=True) if position < 0]
        new = [state for state in new if not are_contact_details(column.name, [state])]
        if not new or are_contact_details(column.name, new):  # Street addresses are known only where there are several.
            return column
        other_spellings = {other for _, *others in respellings(new) for other in others}
        new = [state for state in new if state not in other_spellings]
        if column.name in self.declared:
            return column.with_categories([*column.ordinary, *new], column.pooled)
        codes, cells = distinct(values)
        in_batch = account.people_by_value(recode(codes, match(cells, new)), len(new))
        people = self.people[column.name]
        people.update(dict(zip(new, in_batch.tolist(), strict=True)))
        is_named = are_shared(new, np.array([people[state] for state in new]), earlier_people + account.n_people)
        named = [state for state, keep in zip(new, is_named, strict=True) if keep]
        return column.with_categories([*column.ordinary, *named], column.pooled or bool(in_batch[~is_named].any()))


def encode_batch(model: CountedModel, rows: TrainingRows, rare: RareCategories | None) -> tuple[CountedModel, Data]:
    """The model with any new states of the batch, and the rows that have a class. Without `rare`, states are fixed."""
    labels = rows.labels
    model = model if rare is None else _widened(model, rows, rare)
    with silenced("pooled_value"):
        data = model.encode(rows.frame, "error" if rare is None else "missing").astype(np.int16)
    structure = model.structure
    state_of_class = encode_states(model.target, pd.Series(labels.classes), structure.states[model.target], "error")
    data[:, structure.index(model.target)] = recode(labels.codes, state_of_class)
    return model, data[labels.codes >= 0]


def _widened(model: CountedModel, rows: TrainingRows, rare: RareCategories) -> CountedModel:
    """The model with a state for each category and class that the batch brings, and its counts moved to match."""
    old = model.structure
    labels = rows.labels
    present = find_columns(rows.frame, [column.name for column in model.columns])

    def widened(column: Column) -> Column:
        if column.name not in present:
            return column
        if column.cuts is None:
            return rare.widened(column, present[column.name], rows.account, model.n_rows)
        return _with_wider_range(column, present[column.name])

    columns = tuple(map(widened, model.columns))
    new = labels.classes[np.array(match(labels.classes.tolist(), model.classes.tolist())) < 0]
    if len(new) and isinstance(new[0], str) != isinstance(model.classes[0], str):
        raise TableError(
            f"The classes mix text and numbers ({listing([*model.classes, *new.tolist()])}); make them one type."
        )
    classes = np.union1d(model.classes, new) if len(new) else model.classes
    states = {**old.states, **{column.name: column.states for column in columns}}
    if len(new):
        states[model.target] = tuple(map(storable, classes))
    if states == dict(old.states):
        return replace(model, columns=columns)

    structure = Structure(states, old.parents)
    # Where each of the old cells lies among the new ones.
    places_by_table = []
    for name in old.variables:
        cells = table_of(structure, np.arange(structure.cells), name)
        old_states = [match(old.states[member], states[member]) for member in old.family(name)]
        places_by_table.append(cells[np.ix_(*old_states)].ravel())
    places = np.concatenate(places_by_table)
    counts = np.zeros(structure.cells, model.counts.dtype)
    counts[places] = model.counts
    shared = model.shared.moved(counts, places)
    return model.recounted(counts, shared, structure=structure, classes=classes, columns=columns)


def _with_wider_range(column: Column, values: pd.Series) -> Column:
    """The column with its range of numbers seen stretched over the batch's."""
    numbers = column.numbers(values)
    numbers = np.append(numbers[are_measured(column, numbers)], column.seen or [])
    unchanged = column.has_a_state_for_each_value() or not len(numbers)
    return column if unchanged else replace(column, seen=(float(numbers.min()), float(numbers.max())))
