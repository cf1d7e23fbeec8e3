"""Puts a training table in an order that depends on its content alone.

The fit breaks ties, samples rows and starts a mixture from some of them. Run on this order, it gives the same model
however the rows, columns and categories were ordered or named. The order comes from colour refinement: a state is
coloured by the rows that have it, and a row by its states, a few times over.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt64
from pandas.util import hash_array

from jaxbn.core.model.layout import span
from jaxbn.core.model.shapes import Data
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.distinct import distinct_rows
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.shapes import RowWeights


class Canonical(NamedTuple):
    """A training table in its canonical order."""

    structure: Structure
    """The same graph, with its variables and their states reordered."""
    data: Data
    """The distinct rows, sorted."""
    weights: RowWeights
    """The total weight of each distinct row."""
    row: Int[np.ndarray, "original_rows"]
    """For each original row, its position in `data`."""


def canonical(
    structure: Structure, target: str, data: Data, weights: RowWeights, ordered: Collection[str]
) -> Canonical:
    """Sorts the table. The states of the `ordered` variables keep their order, and the target comes last."""
    distinct, distinct_row = _sorted_rows(data)
    totals = np.bincount(distinct_row, weights)
    colours = _state_colours(structure, target, distinct, totals, ordered)
    features = [name for name in structure.variables if name != target]
    features.sort(key=lambda name: sorted(colours[name].tolist()))
    states = {}
    columns = []
    for name in *features, target:
        order = np.arange(len(colours[name])) if name in ordered else np.argsort(colours[name], kind="stable")
        states[name] = [structure.states[name][position] for position in order]
        new_code = np.append(np.argsort(order), -1)  # A gap's -1 picks the last item, and so stays -1.
        columns.append(new_code[distinct[:, structure.index(name)]])
    rows, sorted_row = _sorted_rows(np.stack(columns, 1))
    reordered = Structure(states, structure.parents)
    return Canonical(reordered, data=rows, weights=np.bincount(sorted_row, totals), row=sorted_row[distinct_row])


def state_positions(source: Structure, wanted: Structure, name: str) -> Int[np.ndarray, "states"]:
    """Where each of the variable's `wanted` states is among those of `source`."""
    position = {state: k for k, state in enumerate(source.states[name])}
    return np.array([position[state] for state in wanted.states[name]])


def cell_positions(source: Structure, wanted: Structure) -> Int[np.ndarray, "cells"]:
    """Where each cell of `wanted` is in `source`, which has the same graph in another order."""
    tables = []
    for name in wanted.variables:
        cells = span(source, name).start + np.arange(source.size(name)).reshape(source.shape(name))
        axes = [state_positions(source, wanted, member) for member in wanted.family(name)]
        tables.append(cells[np.ix_(*axes)].ravel())
    return np.concatenate(tables)


def _sorted_rows(data: Data) -> tuple[Data, Int[np.ndarray, "rows"]]:
    """The distinct rows, sorted by their bytes, and each row's position among them."""
    codes = np.ascontiguousarray(data, "<i2")
    first, position = distinct_rows(codes)
    return codes[first].astype(np.int32), position


def _state_colours(
    structure: Structure, target: str, data: Data, weights: RowWeights, ordered: Collection[str]
) -> dict[str, UInt64[np.ndarray, "states"]]:
    """A hash for each state. Hashes are added in integers, so the order of the terms changes nothing."""
    colours = {}
    for name, states in structure.states.items():
        # At first, categories are all 0 and classes all 1. Ordered states are told apart by counting from 2.
        seeds = np.arange(2, len(states) + 2) if name in ordered else np.full(len(states), name == target)
        colours[name] = hash_array(seeds.astype(np.uint64))
    # Weights are rounded to float32, so that the order in which equal rows' weights were added does not show.
    row_colours = hash_array(weights.astype(np.float32).astype(float))
    columns = dict(zip(structure.variables, np.ascontiguousarray(data.T), strict=True))
    for _ in range(settings.current.colour_refinements):
        # A row takes the colours of its states. The appended 0 is that of a gap.
        for name, values in columns.items():
            row_colours += np.append(colours[name], np.uint64(0))[values]
        row_colours = hash_array(row_colours)
        # A state takes the colours of its rows, and a colour that all states of its variable make together.
        for name, values in columns.items():
            sums = np.append(colours[name], np.uint64(0))
            np.add.at(sums, values, row_colours)
            colours[name] = hash_array(sums[:-1] + hash_array(sums[:-1]).sum())
    return colours
