"""Putting a training table in an order that depends on its content alone.

The fit breaks ties, samples rows and starts a mixture from some of them. Run on this order, it gives the same model
however the rows, columns and categories were ordered or named. The order comes from colour refinement: a state is
coloured by the rows that have it, and a row by its states, a few times over.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from jaxbn.model.layout import span
from jaxbn.model.structure import Structure

REFINEMENTS = 3
"""States that are still alike after so many passes are, in practice, interchangeable."""


class Canonical(NamedTuple):
    structure: Structure
    """The same graph, with its variables and their states reordered."""
    data: np.ndarray
    """The distinct rows, sorted."""
    weights: np.ndarray
    """The total weight of each distinct row."""
    row: np.ndarray
    """For each original row, its position in `data`."""


def canonical(
    structure: Structure, target: str, data: np.ndarray, weights: np.ndarray, ordered: Collection[str]
) -> Canonical:
    """The states of the `ordered` variables keep their order, and the target comes last."""
    distinct, row = _distinct_rows(data)
    totals = np.bincount(row, weights)
    colours = _state_colours(structure, target, distinct, totals, ordered)
    features = [name for name in structure.variables if name != target]
    names = [*sorted(features, key=lambda name: sorted(colours[name].tolist())), target]
    states = {}
    columns = []
    for name in names:
        order = np.arange(len(colours[name])) if name in ordered else np.argsort(colours[name], kind="stable")
        states[name] = [structure.states[name][position] for position in order]
        columns.append(np.append(np.argsort(order), -1)[distinct[:, structure.index(name)]])
    rows, place = _distinct_rows(np.stack(columns, 1))
    return Canonical(Structure(states, structure.parents), rows, np.bincount(place, totals), place[row])


def state_positions(source: Structure, wanted: Structure, name: str) -> np.ndarray:
    """Where each of the variable's `wanted` states is among those of `source`."""
    position = {state: k for k, state in enumerate(source.states[name])}
    return np.array([position[state] for state in wanted.states[name]])


def cell_positions(source: Structure, wanted: Structure) -> np.ndarray:
    """Where each cell of `wanted` is in `source`, which has the same graph in another order."""
    parts = []
    for name in wanted.variables:
        place = span(source, name)
        cells = np.arange(place.start, place.stop).reshape(source.shape(name))
        parts.append(cells[np.ix_(*(state_positions(source, wanted, v) for v in wanted.family(name)))].ravel())
    return np.concatenate(parts)


def _distinct_rows(data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes = np.ascontiguousarray(data, "<i2")
    _, first, row = np.unique(codes.view(f"V{2 * codes.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return codes[first].astype(np.int32), row


def _state_colours(
    structure: Structure, target: str, data: np.ndarray, weights: np.ndarray, ordered: Collection[str]
) -> dict[str, np.ndarray]:
    """A hash for each state. Hashes are added in integers, so the order of the terms changes nothing."""
    colours = {}
    for name, states in structure.states.items():
        places = np.arange(2, len(states) + 2) if name in ordered else np.full(len(states), name == target)
        colours[name] = hash_array(places.astype(np.uint64))
    # In float32, so that the order in which the weights of equal rows were added does not show.
    row_colours = hash_array(weights.astype(np.float32).astype(float))
    columns = dict(zip(structure.variables, np.ascontiguousarray(data.T), strict=True))
    for _ in range(REFINEMENTS):
        for name, values in columns.items():
            row_colours += np.append(colours[name], np.uint64(0))[values]
        row_colours = hash_array(row_colours)
        for name, values in columns.items():
            sums = np.append(colours[name], np.uint64(0))
            np.add.at(sums, values, row_colours)
            colours[name] = hash_array(sums[:-1] + hash_array(sums[:-1]).sum())
    return colours
