"""The order in which a row's variables are drawn: one by one, or in groups that share one random number.

A group's code holds the state of each of its members in a few bits. Its distribution depends on the members' parents
outside the group, which earlier groups have drawn.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbn.core.inference.plan import cells_of
from jaxbn.core.model.layout import Lookup, strides_of
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import alias

MOST_CONFIGURATIONS = 48
"""The most configurations of a group's outside parents. More would make fewer groups, but with larger tables."""
CANDIDATES = 64
"""The number of waiting variables from which a group picks its next member. This limit keeps the search linear."""


class BitFields(NamedTuple):
    """Where variables' states are kept: each is `(codes[group] >> shift) & mask`."""

    groups: Int[np.ndarray, "..."]
    shifts: Int[np.ndarray, "..."]
    masks: Int[np.ndarray, "..."]


class GroupLookups(NamedTuple):
    """How each group finds its distribution, which is at `offset + sum(stride * state)` over its outside parents."""

    offsets: Int[np.ndarray, "groups"]
    parents: BitFields
    strides: Int[np.ndarray, "groups parents"]
    widths: Int[np.ndarray, "groups"]
    """The number of outcomes."""


class Order(NamedTuple):
    """The groups, with parents before their children."""

    draws: GroupLookups
    variables: BitFields
    stages: Int[np.ndarray, "stages width"]
    """Groups of one depth, which an accelerator draws together."""


class GroupFactors(NamedTuple):
    """The cells whose product is the probability of a group's code, for each configuration of its outside parents.

    A member's cell is the sum of a part that the configuration gives and a part that the code gives. The first cell
    past the tables stands for 1, and pads the members. Any later cell stands for 0, and marks a code that is not used.
    """

    by_configuration: Int[np.ndarray, "members configurations"]
    by_code: Int[np.ndarray, "members groups codes"]
    group_of_configuration: Int[np.ndarray, "configurations"]


@lru_cache(maxsize=64)
def one_by_one(structure: Structure) -> Order:
    """Makes each variable a group. Its distribution is a row of its own table, read from the flat array of cells."""
    offsets = [structure.offsets[structure.index(name)] for name in structure.order]
    widths = [len(structure.states[name]) for name in structure.order]
    strides = [strides_of(structure.shape(name))[:-1] for name in structure.order]
    return _order(structure, [[name] for name in structure.order], offsets, strides, widths)


@lru_cache(maxsize=64)
def in_groups(structure: Structure, most_cells: int) -> tuple[Order, GroupFactors] | None:
    """Joins variables into groups, unless a variable has too many states or the groups' tables too many cells."""
    bits = [_bits(structure, name) for name in structure.variables]
    if max(bits) > alias.BITS or sum(bits) // alias.BITS * alias.OUTCOMES > most_cells:
        return None
    groups = _groups(structure)
    shapes = [[len(structure.states[name]) for name in _outside_parents(structure, group)] for group in groups]
    sizes = [cells_of(structure, _outside_parents(structure, group)) for group in groups]
    if sum(sizes) * alias.OUTCOMES > most_cells:
        return None
    offsets = np.cumsum([0, *sizes[:-1]]).tolist()
    order = _order(structure, groups, offsets, list(map(strides_of, shapes)), [alias.OUTCOMES] * len(groups))

    members = max(map(len, groups))
    by_configuration = np.full((members, sum(sizes)), structure.cells, np.int32)
    by_code = np.zeros((members, len(groups), alias.OUTCOMES), np.int32)
    codes = np.arange(alias.OUTCOMES)
    for number, (group, shape, offset, size) in enumerate(zip(groups, shapes, offsets, sizes, strict=True)):
        outside = dict(zip(_outside_parents(structure, group), np.indices(shape).reshape(-1, size), strict=True))
        inside = {}
        is_used = codes < 2 ** sum(_bits(structure, name) for name in group)
        for name in group:
            column = structure.index(name)
            inside[name] = (codes >> order.variables.shifts[column]) & order.variables.masks[column]
            is_used &= inside[name] < len(structure.states[name])
        for member, name in enumerate(group):
            axes = list(zip(structure.family(name), strides_of(structure.shape(name)), strict=True))
            row_start = sum(stride * outside[axis] for axis, stride in axes if axis in outside)
            by_configuration[member, offset : offset + size] = structure.offsets[structure.index(name)] + row_start
            by_code[member, number] = sum(stride * inside[axis] for axis, stride in axes if axis in inside)
        by_code[0, number, ~is_used] = structure.cells + 1
    return order, GroupFactors(by_configuration, by_code, np.repeat(np.arange(len(groups), dtype=np.int32), sizes))


def _bits(structure: Structure, name: str) -> int:
    return max(1, (len(structure.states[name]) - 1).bit_length())


def _outside_parents(structure: Structure, group: list[str]) -> list[str]:
    return list(dict.fromkeys(parent for name in group for parent in structure.parents[name] if parent not in group))


def _groups(structure: Structure) -> list[list[str]]:
    """Fills one group after another, each time with the variable that adds the fewest outside configurations."""
    waiting = list(structure.order)
    placed: set[str] = set()
    groups: list[list[str]] = [[]]
    while waiting:
        group = groups[-1]
        free_bits = alias.BITS - sum(_bits(structure, name) for name in group)
        configurations = {
            name: cells_of(structure, _outside_parents(structure, [*group, name]))
            for name in waiting[:CANDIDATES]
            if _bits(structure, name) <= free_bits and placed.issuperset(structure.parents[name])
        }
        best = min(configurations, key=configurations.__getitem__, default=None)
        if not group:
            # A group starts with the next variable in order, or variables with many parents would all be left to the
            # end.
            best = waiting[0]
        if best is None or (group and configurations[best] > MOST_CONFIGURATIONS):
            groups.append([])
            continue
        group.append(best)
        placed.add(best)
        waiting.remove(best)
    return groups


def _order(
    structure: Structure, groups: list[list[str]], offsets: list[int], strides: list[list[int]], widths: list[int]
) -> Order:
    fields = np.zeros((3, len(structure.variables)), np.int32)
    depths = np.zeros(len(groups), int)
    members = []
    for number, group in enumerate(groups):
        shift = 0
        for name in group:
            fields[:, structure.index(name)] = number, shift, 2 ** _bits(structure, name) - 1
            shift += _bits(structure, name)
        parents = [structure.index(name) for name in _outside_parents(structure, group)]
        members.append(list(zip(parents, strides[number], strict=True)))
        depths[number] = 1 + depths[fields[0, parents]].max(initial=-1)
    lookup = Lookup.build(offsets, members)
    draws = GroupLookups(
        lookup.offsets, BitFields(*fields[:, lookup.columns]), lookup.strides, np.array(widths, np.int32)
    )
    return Order(draws, BitFields(*fields), _stages(depths))


def _stages(depths: Int[np.ndarray, "groups"]) -> Int[np.ndarray, "stages width"]:
    """Lists the groups by depth. A stage is filled up with its own groups, which draw the same codes again."""
    levels = [np.flatnonzero(depths == depth) for depth in range(depths.max() + 1)]
    # A level of more than twice the mean size takes several stages, or the padding could be most of the work.
    width = min(max(map(len, levels)), 2 * -(-len(depths) // len(levels)))
    stages = [
        np.resize(level[start : start + width], width) for level in levels for start in range(0, len(level), width)
    ]
    return np.array(stages, np.int32)
