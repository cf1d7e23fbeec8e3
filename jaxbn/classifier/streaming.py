"""Lets a counted model take its rows a batch at a time."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxbn.columns.classes import Labels
from jaxbn.columns.column import Column
from jaxbn.columns.identifiers import are_contact_details
from jaxbn.columns.learning import categories
from jaxbn.errors import TableError, listing
from jaxbn.fitted.counted import Batch, CountedModel, apart
from jaxbn.fitted.model import Data
from jaxbn.learning.gaps import Dependence, biasing_gaps, notice_bias
from jaxbn.model.encoding import encode_states
from jaxbn.model.layout import table_of
from jaxbn.model.structure import Structure
from jaxbn.model.values import find_columns, match, recode, respellings, storable

SAMPLE_CELLS = 2**21
"""Bins and graph are learned from a sample of this many values. More would find them better, and take more memory."""
FEWEST_SAMPLE_ROWS = 20_000
"""The sample keeps this many rows however wide the table is, since bins and graph are only as good as their rows."""
MOST_HELD_VALUES = 2**26
"""A file's rows that need EM are held in memory up to so many values, which take about 1 GB while EM runs."""


def sample_of(batches: Iterable[pd.DataFrame], target: str) -> tuple[pd.DataFrame, int]:
    """Rows drawn evenly from all batches, indexed by number, with every class among them; and how many there were.

    This is reservoir sampling: every row gets a random rank, and those of the lowest ranks so far are kept.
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
        ranks[first_of_each_class.index[~first_of_each_class.isin(seen_classes)]] = -1  # These are always kept.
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


def counted(model: CountedModel, batch: Batch) -> CountedModel:
    """The model after a batch that is counted table by table, with a notice if the batch shows that this is biased."""
    bias = biasing_gaps(model.structure, *batch)
    notice_biased_batch(bias)
    return replace(model, bias=model.bias or bias).with_rows(*batch)


def notice_biased_batch(bias: Dependence | None) -> None:
    notice_bias(bias, "fitting in batches", "use `fit` on rows that are all in memory, which fits by EM")


class HeldRows:
    """Keeps a file's rows whose gaps need summing out, until the others are counted and EM can fit them."""

    def __init__(self) -> None:
        self.batches: list[Batch] = []

    def counted(self, model: CountedModel, batch: Batch) -> CountedModel:
        """The model after those rows of the batch that are not held back."""
        if sum(held.data.size for held in self.batches) > MOST_HELD_VALUES:
            return counted(model, batch)
        plain, summed = apart(model.structure, *batch)
        self.batches.append(summed)
        return model.with_rows(*plain)

    def fitted(self, model: CountedModel) -> CountedModel:
        """The model after the rows that were held back."""
        data = np.concatenate([held.data for held in self.batches])
        weights = np.concatenate([np.ones(len(rows)) if cases is None else cases for rows, cases in self.batches])
        return model.with_summed_rows(data, None if (weights == 1).all() else weights)


def encode_batch(model: CountedModel, frame: pd.DataFrame, labels: Labels, fixed: bool) -> tuple[CountedModel, Data]:
    """The model with any new states of the batch, unless its states are `fixed`; and the rows that have a class."""
    model = model if fixed else _widened(model, frame, labels)
    data = model.encode(frame, "error" if fixed else "missing").astype(np.int16)
    structure = model.structure
    state_of_class = encode_states(model.target, pd.Series(labels.classes), structure.states[model.target], "error")
    data[:, structure.index(model.target)] = recode(labels.codes, state_of_class)
    return model, data[labels.codes >= 0]


def _widened(model: CountedModel, frame: pd.DataFrame, labels: Labels) -> CountedModel:
    """The model with a state for each category and class that the batch brings, and its counts moved to suit."""
    old = model.structure
    present = find_columns(frame, [column.name for column in model.columns])
    columns = tuple(_widened_column(column, present.get(column.name)) for column in model.columns)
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


def _widened_column(column: Column, values: pd.Series | None) -> Column:
    """The column with the batch's new categories, or with its range of numbers seen stretched over the batch's."""
    if values is None:
        return column
    if column.cuts is not None:
        numbers = column.numbers(values)
        numbers = np.append(numbers[np.isfinite(numbers)], column.seen or [])
        unchanged = column.has_a_state_for_each_value() or not len(numbers)
        return column if unchanged else replace(column, seen=(float(numbers.min()), float(numbers.max())))
    brought = categories(column.name, values).states
    new = [state for state, position in zip(brought, match(brought, column.states), strict=True) if position < 0]
    new = [state for state in new if not are_contact_details(column.name, [state])]
    if are_contact_details(column.name, new):  # Street addresses are recognised only where there are several.
        return column
    other_spellings = {other for _, *others in respellings(new) for other in others}
    return replace(column, states=(*column.states, *(state for state in new if state not in other_spellings)))
