"""Drawing count tables without drawing rows: N is split by binomials, down a junction tree.

The splits are written out as arrays of instructions for one small loop. Each reads a count from a slot,
splits it in two, and adds each part to the slots of the later splits and table cells that it belongs to.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbn.distribution.needed_counts import NeededCounts
from jaxbn.inference.marginals import Tree, joined, junction_tree, sum_out
from jaxbn.inference.plan import cells_of
from jaxbn.model.layout import span, strides_of
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import binomial, random
from jaxbn.numerics.chunks import chunk_size

MAX_SPLITS = 2**21
NOWHERE = 2**31 - 1


class Program(NamedTuple):
    """The first slots are the tally's cells. Then come N, a zero, and working slots."""

    splits: np.ndarray
    """`[blocks, width]`: each instruction's position among the chances; the last is padding."""
    sources: np.ndarray
    """`[blocks, width]`"""
    targets: np.ndarray
    """`[blocks, 2, width, destinations]`: where the successes and the failures go."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Splitter:
    cells: int = field(metadata={"static": True})
    slots: int = field(metadata={"static": True})
    batch: int = field(metadata={"static": True})
    program: Program
    chances: Array
    """`[2, splits + 1]`: of success and of failure."""
    n: Array

    def draw(self, key: Array) -> Array:
        """`[batch, cells]`: the counts of so many training sets."""
        raw_key = random.raw_key_of(key)

        def block(slots: Array, step: tuple[Array, Any]) -> tuple[Array, None]:
            number, (splits, sources, targets) = step
            n = slots[sources]
            p, q = jnp.broadcast_to(self.chances[:, splits, None], (2, *n.shape))
            k = binomial.sample(random.derive(raw_key, number), n, p, q)
            parts = jnp.broadcast_to(jnp.stack([k, n - k])[:, :, None], (*targets.shape, self.batch))
            return slots.at[targets].add(parts, mode="drop"), None

        slots = jnp.zeros((self.slots, self.batch), jnp.int32).at[self.cells].set(self.n.astype(jnp.int32))
        return lax.scan(block, slots, (jnp.arange(len(self.program.splits)), self.program))[0][: self.cells].T


def _groups(source: Structure, tree: Tree, needed: NeededCounts) -> dict[int, np.ndarray]:
    """For each used step, the part that each state goes to. States merge unless a later split tells them apart."""
    given = {name for k in tree.used for name in tree.steps[k].given}
    names = {k: tree.steps[k].name for k in tree.used}
    return {k: np.arange(len(source.states[name])) if name in given else needed.code(name) for k, name in names.items()}


def _parts(groups: np.ndarray) -> int:
    return max(2, int(groups.max()) + 1)  # a variable with one state gets an empty second part


@lru_cache(maxsize=32)
def splits_needed(source: Structure, needed: NeededCounts) -> int:
    """The binomial draws for one training set. Raises if the junction tree is too large."""
    tree = junction_tree(source, needed.tables)
    groups = _groups(source, tree, needed)
    return sum(cells_of(source, tree.steps[k].given) * (_parts(groups[k]) - 1) for k in tree.used)


def splitter(network: Network, needed: NeededCounts, n: Any, draws: int) -> Splitter:
    tree = junction_tree(network.structure, needed.tables)
    conditionals, _ = sum_out(network, tree.plan)
    groups = _groups(network.structure, tree, needed)
    successes = []
    failures = []
    for k in tree.used:
        belongs = groups[k][None] == np.arange(_parts(groups[k]))[:, None]
        parts = (conditionals[k].reshape(1, -1, len(groups[k])) * belongs[:, None]).sum(2)
        left = parts[::-1].cumsum(0)[::-1]
        total = left[:-1] + (left[:-1] == 0)
        successes.append(parts[:-1] / total)
        failures.append(left[1:] / total)
    chances = jnp.asarray(joined([*successes, np.zeros(1), *failures, np.ones(1)])).reshape(2, -1)
    program, slots = _program(network.structure, needed)
    batch = chunk_size(draws, max(64 * program.splits.shape[1], slots // 16))
    return Splitter(needed.structure.cells, slots, batch, program, chances, jnp.asarray(n))


@lru_cache(maxsize=8)
def _program(source: Structure, needed: NeededCounts) -> tuple[Program, int]:
    tree = junction_tree(source, needed.tables)
    groups = _groups(source, tree, needed)
    total = needed.structure.cells
    zero = needed.structure.cells + 1
    used = zero + 1

    def allocate(size: int) -> np.ndarray:
        nonlocal used
        used += size
        return np.arange(used - size, used)

    # The counts that each step starts from: one set of slots for each distinct margin of each clique.
    margins: dict[int | None, dict[tuple[str, ...], np.ndarray]] = {None: {(): np.array([total])}}
    for k in tree.used:
        given = tree.steps[k].given
        known = margins.setdefault(tree.above[k], {})
        if given not in known:
            known[given] = allocate(cells_of(source, given))
    homed: dict[int, list[str]] = {}
    for name, home in tree.homes.items():
        homed.setdefault(home, []).append(name)

    def destinations(k: int, shape: Sequence[int]) -> Iterator[np.ndarray]:
        step = tree.steps[k]
        part, *others = np.indices(shape).reshape(len(shape), shape[0], -1)
        first_state = np.unique(groups[k], return_index=True)[1]
        states = dict(zip(step.given, others, strict=True)) | {step.name: first_state.take(part, mode="clip")}
        for given, slots in margins.get(k, {}).items():
            yield slots[np.ravel_multi_index([states[v] for v in given], [len(source.states[v]) for v in given])]
        for name in homed.get(k, ()):
            steps = zip(source.family(name), strides_of(needed.structure.shape(name)), strict=True)
            yield span(needed.structure, name).start + sum(needed.code(v)[states[v]] * stride for v, stride in steps)

    ready: dict[int | None, int] = {None: 0}
    levels = []
    sources = []
    targets = []
    for k in tree.used:
        step = tree.steps[k]
        parts = _parts(groups[k])
        goals = np.stack(list(destinations(k, [parts, *(len(source.states[v]) for v in step.given)])), -1)
        rows = goals.shape[1]
        start = ready[tree.above[k]]
        rests = allocate((parts - 2) * rows)
        onward = np.full((len(rests), goals.shape[2]), NOWHERE)
        onward[:, 0] = rests
        levels.append(start + np.repeat(np.arange(parts - 1), rows))
        sources.append(np.concatenate([margins[tree.above[k]][step.given], rests]))
        targets.append(np.stack([goals[:-1].reshape(-1, goals.shape[2]), np.concatenate([onward, goals[-1]])]))
        ready[k] = start + parts - 1
    return _pack(np.concatenate(levels), np.concatenate([*sources, [zero]]), targets), used


def _pack(levels: np.ndarray, sources: np.ndarray, targets: list[np.ndarray]) -> Program:
    """Blocks of one width, in which no split depends on another."""
    most = max(part.shape[2] for part in targets)
    padded = [np.pad(part, ((0, 0), (0, 0), (0, most - part.shape[2])), constant_values=NOWHERE) for part in targets]
    goals = np.concatenate([*padded, np.full((2, 1, most), NOWHERE)], 1)
    sizes = np.bincount(levels)
    width = min(64, 1 << int(math.log2(max(1, sizes.mean() / 2))))
    runs = np.split(np.argsort(levels, kind="stable"), np.cumsum(sizes)[:-1])
    order = np.concatenate([np.pad(run, (0, -len(run) % width), constant_values=len(levels)) for run in runs])
    order = order.reshape(-1, width)
    return Program(*(part.astype(np.int32) for part in (order, sources[order], goals[:, order].swapaxes(0, 1))))
