"""Counted models that take their rows a batch at a time."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxbn.columns.classes import Labels
from jaxbn.columns.column import Column
from jaxbn.columns.identifiers import are_contact_details
from jaxbn.columns.learning import categories
from jaxbn.errors import TableError, listing
from jaxbn.fitted.counted import CountedModel
from jaxbn.model.encoding import encode_states
from jaxbn.model.layout import span
from jaxbn.model.structure import Structure
from jaxbn.model.values import find_columns, match, recode, respellings, storable

SAMPLE_CELLS = 2**21
"""Bins and graph are learned from a sample of this many values, but at least 20,000 rows."""


def sample_of(batches: Iterable[pd.DataFrame], target: str) -> tuple[pd.DataFrame, int]:
    """Rows drawn evenly from all batches, indexed by number, with every class among them; and how many there were."""
    rng = np.random.default_rng(0)
    rows = 0
    seen = set[object]()
    kept = pd.DataFrame()
    ranks = np.zeros(0)
    limit = 1.0
    for part in batches:
        batch = part.set_axis(pd.RangeIndex(rows, rows + len(part)))
        rank = rng.random(len(batch))
        firsts = batch[target].reset_index(drop=True).dropna().drop_duplicates()
        rank[firsts.index[~firsts.isin(seen)]] = -1
        seen.update(firsts)
        kept = pd.concat([kept, batch[rank < limit]]) if rows else batch
        ranks = np.append(ranks, rank[rank < limit])
        rows = rows + len(batch)
        kept.attrs = batch.attrs
        if len(ranks) > (size := max(20_000, SAMPLE_CELLS // batch.shape[1])):
            limit = np.partition(ranks, size)[size]
            kept = kept[ranks < limit]
            ranks = ranks[ranks < limit]
    return kept, rows


def encoded(model: CountedModel, frame: pd.DataFrame, labels: Labels, fixed: bool) -> tuple[CountedModel, np.ndarray]:
    """The model made ready for a batch, unless its states are `fixed`; and the batch's rows that have a class."""
    model = model if fixed else _widened(model, frame, labels)
    data = model.encode(frame, "error" if fixed else "missing").astype(np.int16)
    structure = model.structure
    classes = encode_states(model.target, pd.Series(labels.classes), structure.states[model.target], "error")
    data[:, structure.index(model.target)] = recode(labels.codes, classes)
    return model, data[labels.codes >= 0]


def _widened(model: CountedModel, frame: pd.DataFrame, labels: Labels) -> CountedModel:
    """With a place for each category and class that the batch brings, and the batch's numbers in each range."""
    old = model.structure
    found = find_columns(frame, [column.name for column in model.columns])
    columns = tuple(_wider(column, found[column.name]) if column.name in found else column for column in model.columns)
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
    moved = []
    for name in old.variables:
        grid = np.arange(structure.cells)[span(structure, name)].reshape(structure.shape(name))
        moved.append(grid[np.ix_(*(match(old.states[v], states[v]) for v in old.family(name)))].ravel())
    places = np.concatenate(moved)
    counts = np.zeros(structure.cells, model.counts.dtype)
    counts[places] = model.counts
    shared = model.shared.moved(counts, places)
    return model.recounted(counts, shared, structure=structure, classes=classes, columns=columns)


def _wider(column: Column, values: pd.Series) -> Column:
    if column.cuts is not None:
        numbers = column.numbers(values)
        numbers = np.append(numbers[np.isfinite(numbers)], column.seen or [])
        keep = column.has_a_state_for_each_value() or not len(numbers)
        return column if keep else replace(column, seen=(float(numbers.min()), float(numbers.max())))
    brought = categories(column.name, values).states
    new = [state for state, position in zip(brought, match(brought, column.states), strict=True) if position < 0]
    new = [state for state in new if not are_contact_details(column.name, [state])]
    if are_contact_details(column.name, new):  # street addresses show only where there are several
        return column
    twins = {other for _, *others in respellings(new) for other in others}
    return replace(column, states=(*column.states, *(state for state in new if state not in twins)))
