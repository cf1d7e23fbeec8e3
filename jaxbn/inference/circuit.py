"""An elimination plan written out as arrays of instructions.

One small compiled loop then runs any plan, so compile time does not grow with the network. Values live in
numbered slots, in logs. The first slots are loaded from the tables; each later one is

    logsumexp over terms of (slot[left] + slot[right]) - slot[shift]
"""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxbn.inference.planning import Plan
from jaxbn.model.layout import Lookup, span, strides_of
from jaxbn.model.structure import Structure

ONE = 0
ZERO = 1
"""The slots that hold log 1 and log 0."""


class Loads(NamedTuple):
    """Where the slots after ONE and ZERO come from: first those that differ by row, then the rest."""

    fixed: Lookup
    """For each table, the part of the index that a row's observed variables give."""
    table: np.ndarray
    """For each slot that differs by row, its table."""
    cell: np.ndarray
    """For each slot, the rest of the index."""
    column: np.ndarray
    state: np.ndarray
    """A slot is log 0 if its `column` is observed and is not its `state`; never, if `state` is -1."""


class Circuit(NamedTuple):
    loads: Loads
    operands: np.ndarray
    """`[blocks, 2 * terms + 1, width]`: left slots, right slots and the shift. A block fills `width` slots."""
    result: np.ndarray
    """`[classes]`: the slots of the answer."""

    @property
    def slots(self) -> int:
        return 2 + len(self.loads.cell) + self.operands.shape[0] * self.operands.shape[2]


class _Factor(NamedTuple):
    scope: tuple[str, ...]
    slots: np.ndarray
    level: int
    """Instructions of one level depend only on lower levels."""

    def over(self, scope: tuple[str, ...]) -> np.ndarray:
        slots = self.slots.transpose([self.scope.index(name) for name in scope if name in self.scope])
        return np.expand_dims(slots, [axis for axis, name in enumerate(scope) if name not in self.scope])


class _Builder:
    def __init__(self, first: int, terms: int) -> None:
        self.first = first
        self.used = first
        self.terms = terms
        self.levels: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}

    def combine(self, a: _Factor, b: _Factor, summed: str | None = None) -> _Factor:
        """The product of two factors, with one variable summed out."""
        scope = tuple(name for name in dict.fromkeys(a.scope + b.scope) if name != summed)
        axes = ("" if summed is None else summed, *scope)
        left, right = np.broadcast_arrays(a.over(axes), b.over(axes))
        # A shift shared by a whole factor cancels in the end, and keeps float32 logs near zero.
        shift = (a if a.level > b.level else b).slots.flat[0]
        level = max(a.level, b.level) + 1
        while len(left := self._emit(left, right, shift, level)) > 1:
            right = np.full_like(left, ONE)
            shift = ONE
            level = level + 1
        return _Factor(scope, left[0, ...], level)

    def _emit(self, left: np.ndarray, right: np.ndarray, shift: int, level: int) -> np.ndarray:
        """Instructions that sum the first axis in runs of `terms`. Returns their slots."""
        runs = -(-len(left) // self.terms)
        shape = left.shape[1:]
        operands = np.full((2 * self.terms + 1, runs, *shape), ZERO, np.int32)
        for k in range(self.terms):
            taken = len(left[k :: self.terms])
            operands[k, :taken], operands[self.terms + k, :taken] = (
                left[k :: self.terms],
                right[k :: self.terms],
            )
        operands[-1] = shift
        slots = np.arange(self.used, self.used + operands[0].size, dtype=np.int32)
        self.used += len(slots)
        self.levels.setdefault(level, []).append((slots, operands.reshape(len(operands), -1)))
        return slots.reshape(runs, *shape)

    def pack(self, result: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The instructions in blocks of one width, with slots renumbered in the order they are filled."""
        typical = max(1, (self.used - self.first) // (2 * max(1, len(self.levels))))
        width = min(4096, 1 << (typical.bit_length() - 1))
        renumber = np.arange(self.used, dtype=np.int32)
        position = self.first
        packed = []
        for _, group in sorted(self.levels.items()):
            slots, operands = (np.concatenate(parts, -1) for parts in zip(*group, strict=True))
            renumber[slots] = position + np.arange(len(slots))
            packed.append(np.pad(renumber[operands], ((0, 0), (0, -len(slots) % width))))
            position += packed[-1].shape[1]
        blocks = np.concatenate(packed, 1).reshape(2 * self.terms + 1, -1, width)
        return np.ascontiguousarray(blocks.transpose(1, 0, 2)), renumber[result]


def _load(structure: Structure, target: str, plan: Plan) -> tuple[Loads, list[_Factor]]:
    free = {target, *plan.order}
    members: list[list[tuple[int, int]]] = []
    tables = [np.zeros(0, np.int32)]
    parts = []
    factors = []
    used = 2
    for name in sorted(plan.tables, key=lambda name: free.issuperset(structure.family(name))):
        steps = dict(zip(structure.family(name), strides_of(structure.shape(name)), strict=True))
        scope = tuple(member for member in steps if member in free)
        shape = [len(structure.states[member]) for member in scope]
        states = np.indices(shape).reshape(len(scope), -1)
        cell = np.array([steps[member] for member in scope]) @ states + span(structure, name).start
        if len(scope) < len(steps):
            tables.append(np.full(len(cell), len(members), np.int32))
            members.append([(structure.index(member), steps[member]) for member in steps if member not in free])
        own = states[-1] if name in free and name != target else -1
        parts.append(np.broadcast_arrays(cell, structure.index(name), own))
        factors.append(_Factor(scope, np.arange(used, used + len(cell), dtype=np.int32).reshape(shape), 0))
        used += len(cell)
    cells, columns, own_states = np.concatenate(parts, 1, dtype=np.int32)
    return Loads(Lookup.build([0] * len(members), members), np.concatenate(tables), cells, columns, own_states), factors


@lru_cache(maxsize=8)
def circuit(structure: Structure, target: str, plan: Plan) -> Circuit:
    loads, factors = _load(structure, target, plan)
    states = [len(structure.states[name]) for name in plan.order]
    builder = _Builder(2 + len(loads.cell), terms=min(4, max(2, round(np.mean(states)))))
    turn = {name: position for position, name in enumerate((*plan.order, target))}
    buckets: list[list[_Factor]] = [[] for _ in turn]
    unit = _Factor((), np.array(ONE, np.int32), 0)

    def file(factor: _Factor) -> None:
        buckets[min((turn[name] for name in factor.scope), default=-1)].append(factor)

    def down_to_two(bucket: list[_Factor]) -> list[_Factor]:
        while len(bucket) > 2:
            a, b, *rest = sorted(bucket, key=lambda factor: (factor.slots.size, factor.level))
            bucket = [*rest, builder.combine(a, b)]
        return list(itertools.islice(itertools.chain(bucket, itertools.repeat(unit)), 2))

    for factor in factors:
        file(factor)
    for name, bucket in zip(plan.order, buckets, strict=False):
        a, b = down_to_two(bucket)
        file(builder.combine(a, b, name))
    a, b = down_to_two(buckets[-1])
    result = np.broadcast_to(builder.combine(a, b).slots, len(structure.states[target]))
    return Circuit(loads, *builder.pack(result))
