"""Drawing count tables without drawing rows: N is split by binomials, down a junction tree.

A step of the tree takes the counts of each configuration of its `given` variables, and splits them among its own
variable's states. That multinomial draw is a chain of binomial ones: the first state or the rest, then the second
state or the rest, and so on. The cost does not depend on N.

The splits are written out as arrays of instructions for one small loop. Each reads a count from a slot,
splits it in two, and adds each part to the slots of the later splits and table cells that it belongs to.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbn.core.inference.marginals import Tree, clique_joints, joined, junction_tree, sum_out
from jaxbn.core.inference.plan import cells_of
from jaxbn.core.model.layout import span, strides_of
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import binomial, hardware, random, tracing
from jaxbn.core.numerics.chunks import chunk_size, is_wide, padded_to_multiple
from jaxbn.methods.distribution.needed_counts import NeededCounts

MAX_SPLITS = 2**21
"""Each split is an instruction that is built on the host and kept. Past this many, rows are drawn instead."""
VALUES_PER_SPLIT = 20
"""One binomial draw costs about as much as drawing and counting this many values."""
NOWHERE = 2**31 - 1
"""This pads a list of destinations. It lies past every slot, so what is added to it is dropped."""


class Program(NamedTuple):
    """The splits, in blocks that run one after another. The splits within a block run side by side.

    The first slots are the cells of the needed counts. Then come N, a zero, and working slots.
    """

    splits: Int[np.ndarray, "blocks width"]
    """Each split's position among the chances. The last position is for padding."""
    sources: Int[np.ndarray, "blocks width"]
    """The slot whose count is split."""
    targets: Int[np.ndarray, "blocks 2 width destinations"]
    """The slots to which the successes and the failures are added."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Splitter:
    """Draws the counts of `batch` training sets of `n` rows at a time, by running a program of splits."""

    cells: int = field(metadata={"static": True})
    slots: int = field(metadata={"static": True})
    batch: int = field(metadata={"static": True})
    program: Program
    chances: Float[Array, "2 splits+1"]
    """Each split's chances of success and of failure. Both are kept, since 1 - p would round a small one away."""
    n: Int[Array, ""]

    @property
    def work(self) -> int:
        """The work of drawing one training set."""
        return VALUES_PER_SPLIT * self.program.splits.size

    def draw(self, key: PRNGKeyArray) -> Int[Array, "batch cells"]:
        raw_key = random.raw_key_of(key)

        def run_block(slots: Int[Array, "slots batch"], numbered: tuple[Array, Program]) -> tuple[Array, None]:
            number, block = numbered
            n = slots[block.sources]
            p, q = jnp.broadcast_to(self.chances[:, block.splits, None], (2, *n.shape))
            k = binomial.sample(random.derive(raw_key, number), n, p, q)

            def deliver(slots: Array, targets: Int[Array, "2 width"]) -> tuple[Array, None]:
                return slots.at[targets[0]].add(k, mode="drop").at[targets[1]].add(n - k, mode="drop"), None

            # This is a loop over the destinations, since XLA would compute k again for each if it were broadcast.
            return jax.lax.scan(deliver, slots, jnp.moveaxis(block.targets, -1, 0))

        slots = jnp.zeros((self.slots, self.batch), jnp.int32).at[self.cells].set(self.n.astype(jnp.int32))
        slots, _ = jax.lax.scan(run_block, slots, (jnp.arange(len(self.program.splits)), self.program))
        return slots[: self.cells].T


def _part_of_state(source: Structure, tree: Tree, needed: NeededCounts) -> dict[int, Int[np.ndarray, "states"]]:
    """For each used step, returns the part that each state goes to.

    States merge as in the needed counts, unless a later split has to tell them apart.
    """
    given = {name for k in tree.used for name in tree.steps[k].given}
    names = {k: tree.steps[k].name for k in tree.used}
    return {k: np.arange(len(source.states[name])) if name in given else needed.code(name) for k, name in names.items()}


def _count_parts(part_of_state: Int[np.ndarray, "states"]) -> int:
    return max(2, int(part_of_state.max()) + 1)  # A variable with one state gets an empty second part.


@lru_cache(maxsize=32)
def splits_needed(source: Structure, needed: NeededCounts) -> int:
    """Counts the binomial draws for one training set. Raises if the junction tree is too large."""
    tree = junction_tree(source, needed.tables)
    part_of_state = _part_of_state(source, tree, needed)
    return sum(cells_of(source, tree.steps[k].given) * (_count_parts(part_of_state[k]) - 1) for k in tree.used)


def splitter(network: Network, needed: NeededCounts, n: Any, draws: int) -> Splitter:
    """Works out each split's chances under the network, and the order in which to run the splits."""
    tree = junction_tree(network.structure, needed.tables)
    part_of_state = _part_of_state(network.structure, tree, needed)
    conditionals, _ = sum_out(network, tree.plan)
    sides = _sides(part_of_state, conditionals)
    total = sides.sum(0, keepdims=True)
    chances = jnp.asarray(sides / (total + (total == 0).astype(total.dtype)))  # Where nothing is left, this avoids 0/0.
    program, levels, slots = _program(network.structure, needed, is_wide())
    width = program.splits.shape[1]
    if width > 1 and not is_wide():
        joints = {k: joint.values for k, joint in clique_joints(tree, conditionals).items()}
        program = _sorted(program, levels, _sides(part_of_state, joints).min(0))
    # A block's draws are worked on many times, so they weigh far more in a chunk than the slots, which mostly rest.
    # That matters most on a CPU, where all of their working arrays should stay in the cache.
    batch = chunk_size(draws, max(hardware.choose(cpu=64, accelerator=2) * width, slots // 16))
    return Splitter(needed.structure.cells, slots, batch, program=program, chances=chances, n=jnp.asarray(n))


def _sides(part_of_state: dict[int, np.ndarray], probs: Any) -> Float[Any, "2 splits+1"]:
    """Sums each step's `probs` over the successes and the failures of its splits, numbered as `_program` does."""
    successes = []
    failures = []
    for k, parts in part_of_state.items():
        in_part = parts[None] == np.arange(_count_parts(parts))[:, None]
        # These have an axis for the parts, and one for the configurations of the step's `given`.
        part_probs = (probs[k].reshape(1, -1, len(parts)) * in_part[:, None]).sum(2)
        successes.append(part_probs[:-1])
        failures.append(part_probs[:0:-1].cumsum(0)[::-1])
    return joined([*successes, np.zeros(1), *failures, np.zeros(1)]).reshape(2, -1)


def _sorted(program: Program, levels: Int[np.ndarray, "blocks"], shares: Float[Any, "splits+1"]) -> Program:
    """Orders the splits of each level by the share of all rows that their smaller part expects.

    Small and large means need different samplers. In this order, most blocks need only one of them, whatever N is.
    """
    xp = tracing.array_module(shares)
    # Near shares tie, so that the order is the same in float32 as in float64. The odd factor avoids round shares.
    _, magnitudes = xp.frexp(shares * math.e + 1e-30)
    blocks, width = program.splits.shape
    order = xp.lexsort((magnitudes[program.splits.ravel()], np.repeat(levels, width)))
    targets = xp.asarray(program.targets.swapaxes(1, 2).reshape(blocks * width, 2, -1))[order]
    return Program(
        splits=xp.asarray(program.splits.ravel())[order].reshape(blocks, width),
        sources=xp.asarray(program.sources.ravel())[order].reshape(blocks, width),
        targets=targets.reshape(blocks, width, 2, -1).swapaxes(1, 2),
    )


@lru_cache(maxsize=8)
def _program(source: Structure, needed: NeededCounts, wide: bool) -> tuple[Program, Int[np.ndarray, "blocks"], int]:
    """Writes out the splits, and returns them with each block's level and the number of slots that they use."""
    tree = junction_tree(source, needed.tables)
    part_of_state = _part_of_state(source, tree, needed)
    n_slot = needed.structure.cells
    zero_slot = n_slot + 1
    slots_used = zero_slot + 1

    def allocate(size: int) -> Int[np.ndarray, "size"]:
        nonlocal slots_used
        slots_used += size
        return np.arange(slots_used - size, slots_used)

    # A step starts from a margin of the clique above it. Each distinct margin of each clique gets one set of slots.
    margins: dict[int | None, dict[tuple[str, ...], np.ndarray]] = {None: {(): np.array([n_slot])}}
    for k in tree.used:
        given = tree.steps[k].given
        margins_above = margins.setdefault(tree.above[k], {})
        if given not in margins_above:
            margins_above[given] = allocate(cells_of(source, given))
    tables_at: dict[int, list[str]] = {}
    for name, home in tree.homes.items():
        tables_at.setdefault(home, []).append(name)

    def destinations(k: int, parts: int) -> Iterator[Int[np.ndarray, "parts configurations"]]:
        """For each margin and table that step k feeds, yields the slot that each of the step's counts adds to."""
        step = tree.steps[k]
        shape = [parts, *(len(source.states[name]) for name in step.given)]
        part, *given_states = np.indices(shape).reshape(len(shape), parts, -1)
        _, first_state = np.unique(part_of_state[k], return_index=True)
        states = dict(zip(step.given, given_states, strict=True)) | {step.name: first_state.take(part, mode="clip")}
        for given, slots in margins.get(k, {}).items():
            yield slots[np.ravel_multi_index([states[v] for v in given], [len(source.states[v]) for v in given])]
        for name in tables_at.get(k, ()):
            axes = zip(source.family(name), strides_of(needed.structure.shape(name)), strict=True)
            yield span(needed.structure, name).start + sum(needed.code(v)[states[v]] * stride for v, stride in axes)

    # A split's level is the number of splits that must run, one after another, before its count is known.
    level_after: dict[int | None, int] = {None: 0}
    levels = []
    sources = []
    targets = []
    for k in tree.used:
        parts = _count_parts(part_of_state[k])
        part_slots = np.stack(list(destinations(k, parts)), -1)
        _, configurations, n_destinations = part_slots.shape
        # A split's successes are one part. Its failures wait in a slot for the next split, or are the last part.
        remainders = allocate((parts - 2) * configurations)
        to_next_split = np.full((len(remainders), n_destinations), NOWHERE)
        to_next_split[:, 0] = remainders
        success_slots = part_slots[:-1].reshape(-1, n_destinations)
        targets.append(np.stack([success_slots, np.concatenate([to_next_split, part_slots[-1]])]))
        sources.append(np.concatenate([margins[tree.above[k]][tree.steps[k].given], remainders]))
        levels.append(level_after[tree.above[k]] + np.repeat(np.arange(parts - 1), configurations))
        level_after[k] = level_after[tree.above[k]] + parts - 1
    program, block_levels = _pack(np.concatenate(levels), np.concatenate([*sources, [zero_slot]]), targets, wide)
    return program, block_levels, slots_used


def _pack(
    levels: Int[np.ndarray, "splits"], sources: np.ndarray, targets: list[np.ndarray], wide: bool
) -> tuple[Program, Int[np.ndarray, "blocks"]]:
    """Cuts each level into blocks of one width, so that no split depends on another in its block.

    Blocks are filled out with one extra split, which reads the zero slot and writes nowhere.
    """
    most = max(slots.shape[2] for slots in targets)
    padded = [np.pad(slots, ((0, 0), (0, 0), (0, most - slots.shape[2])), constant_values=NOWHERE) for slots in targets]
    all_targets = np.concatenate([*padded, np.full((2, 1, most), NOWHERE)], 1)
    level_sizes = np.bincount(levels)
    # An accelerator needs few turns of the loop. A CPU needs little padding, and blocks whose splits are alike.
    blocks_per_level = 1 if wide else 8
    wanted_width = max(1, level_sizes.mean() / blocks_per_level)
    width = min(64, 2 ** int(math.log2(wanted_width)))
    by_level = np.split(np.argsort(levels, kind="stable"), np.cumsum(level_sizes)[:-1])
    filled = [padded_to_multiple(splits, width, fill=len(levels)) for splits in by_level]
    splits = np.concatenate(filled).reshape(-1, width).astype(np.int32)
    program = Program(splits, sources[splits].astype(np.int32), all_targets[:, splits].swapaxes(0, 1).astype(np.int32))
    return program, levels[splits[:, 0]]
