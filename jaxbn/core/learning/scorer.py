"""Prepares rows for scoring graphs, and sends families to the device in batches of a few shapes."""

from numbers import Real
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxbn.core.learning.families import Candidates, FamilyScores, ReplicateRows, Requests, pack, score_families
from jaxbn.core.learning.graphs import MAX_TABLE
from jaxbn.core.model.encoding import checked
from jaxbn.core.model.structure import MAX_N, Structure
from jaxbn.core.model.weights import row_weights
from jaxbn.core.numerics import hardware
from jaxbn.core.numerics.chunks import bucket, chunk_size, padded, slices
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.distinct import distinct_rows
from jaxbn.core.numerics.linear import dot
from jaxbn.errors import JaxbnError, TooLargeError, not_found

SCORES = ("bic", "bdeu")
BATCH = 64
"""The most families that one call scores. That hides the cost of a call, and leaves little padding to copy back."""
PADDED_CELLS = 2 ** np.array([9, 11, 14, 17, 21])
"""Tables are padded to one of these sizes. Each size that is met compiles a kernel, and most searches meet just one."""
MOST_MEMBERS = int(PADDED_CELLS[-1]).bit_length()
"""The most variables in a family. No more fit in a table of the largest padded size."""
MOST_COUNTS = 2**26
"""The most counts in an array while one family is scored. They take 256 MiB."""
GAP_NOISE = 0.25
"""A typical standard deviation of one row's part in a gain. A smaller value lets gaps cause false edges."""


class Scorer(NamedTuple):
    """Rows on the device, ready to be scored."""

    names: tuple[str, ...]
    widths: Int[np.ndarray, "variables"]
    rows: ReplicateRows
    total: float
    """The sum of the weights."""
    sample_size: Float[Array, ""] | None
    """BDeu's equivalent sample size, or None for BIC."""
    gap_charges: Float[np.ndarray, "variables variables"]
    """What an edge between two variables costs, for the rows that lack either."""
    complete: bool
    """Whether the rows have no gaps."""
    candidates: Candidates
    joint_states: int = 0

    @classmethod
    def of(
        cls, structure: Structure, data: ArrayLike, weights: ArrayLike | None, score: str, sample_size: float
    ) -> "Scorer":
        """Checks a user's arguments, and merges rows that are alike. It ignores the graph's edges."""
        if score not in SCORES:
            raise not_found("score", score, SCORES)
        if not (isinstance(sample_size, Real) and 0 < sample_size < np.inf):
            raise JaxbnError(f"The equivalent sample size must be a finite number above 0, not {sample_size!r}.")
        names = structure.variables
        widths = np.array([len(structure.states[name]) for name in names], np.int32)
        codes = np.asarray(checked(structure, data))
        # The narrowest type makes rows quick to compare. It must hold -1, and one more than the largest code.
        codes = np.ascontiguousarray(codes, np.min_scalar_type(-1 - int(widths.max())))
        codes, cases = _merged(codes, row_weights(weights, len(codes)))
        total = float(cases.sum())
        if not total:
            raise JaxbnError("There are no rows to score a graph on; each needs a value and a weight above 0.")
        if total > MAX_N:
            raise TooLargeError(f"The weights stand for {total:,.0f} rows and the limit is {MAX_N:,}; scale them down.")
        # A power of two keeps whole weights exact, and this one keeps every sum within 32 bits.
        unit = 2.0 ** (np.ceil(np.log2(total)) - 30)
        room = bucket(len(codes), least=256, steps=8)  # Tables of near sizes then share their kernels.
        rows = ReplicateRows(
            columns=jnp.asarray(padded(codes, room).T[None]),
            widths=jnp.asarray(widths),
            weights=jnp.asarray(padded(np.round(cases / unit).astype(np.int32), room)[None]),
            unit=jnp.asarray(unit, float),
        )
        complete = bool(codes.min() >= 0)
        charges = np.zeros((len(names), len(names))) if complete else np.asarray(_gap_charges(rows), float)
        return cls(
            names=names,
            widths=widths,
            rows=rows,
            total=total,
            sample_size=jnp.asarray(sample_size, float) if score == "bdeu" else None,
            gap_charges=charges,
            complete=complete,
            candidates=Candidates.none(room),
        )

    def with_candidates(self) -> "Scorer":
        """Returns a scorer that also scores each family with every further parent."""
        candidates, joint_states = pack(np.asarray(self.rows.columns)[0], self.widths)
        return self._replace(candidates=candidates, joint_states=joint_states)

    def resampled(self, weights: Int[np.ndarray, "replicates rows"], room: int) -> "Scorer":
        """Returns a scorer whose replicates have these numbers of cases. Each keeps `room` rows, the drawn ones first.

        A resample misses about a third of the rows, which then need not be counted.
        """
        kept = np.argsort(weights == 0, axis=1, stable=True)[:, :room]
        rows = self.rows._replace(
            columns=jnp.asarray(np.asarray(self.rows.columns)[0].take(kept, 1).swapaxes(0, 1)),
            weights=jnp.asarray(np.take_along_axis(weights, kept, 1)),
            unit=jnp.ones_like(self.rows.unit),
        )
        joint_states = jnp.asarray(np.asarray(self.candidates.joint_states)[0].take(kept, 1).swapaxes(0, 1))
        return self._replace(rows=rows, candidates=self.candidates._replace(joint_states=joint_states))

    @property
    def most_cells(self) -> int:
        """The size of the largest table that can be scored."""
        if not self.joint_states:
            return int(PADDED_CELLS[-1])
        room = MOST_COUNTS // self.joint_states
        return max(min(MAX_TABLE, room), int(self.widths.max()))

    @property
    def rounding(self) -> float:
        """About the most that rounding changes a family's score, to which a row adds about the log of its states."""
        largest_score = self.total * max(1.0, float(np.log(self.widths.max())))
        return max(2 * float(np.finfo(self.rows.unit.dtype).eps) * largest_score, 1e-6)

    def neighbours(
        self,
        replicates: Int[np.ndarray, "families"],
        children: Int[np.ndarray, "families"],
        is_parent: Bool[np.ndarray, "families variables"],
    ) -> Float[np.ndarray, "families variables"]:
        """Returns each family's gain over no parents, once each variable is added to its parents or taken from them.

        The child's own place holds the gain of the family as it is.
        """
        members, sizes = self._members(children, is_parent)
        paddings = np.minimum(_padded_sizes(sizes), self.most_cells)
        gains = np.empty(is_parent.shape)
        for chosen, scores in self._in_batches(replicates, members, paddings):
            gains[chosen] = scores.added
            family, slot = np.nonzero(members[chosen] >= 0)
            gains[chosen[family], members[chosen[family], slot]] = scores.removed[family, slot]
        return gains

    def score_graph(self, edges: Bool[np.ndarray, "variables variables"]) -> float:
        """Returns the score of the graph whose edges are marked as `[parent, child]`."""
        variables = np.arange(len(edges))
        members, sizes = self._members(np.tile(variables, 2), np.concatenate([edges.T, np.zeros_like(edges)]))
        # Without candidates, padding costs far less than another kernel.
        paddings = np.full(len(sizes), _padded_sizes(sizes).max())
        total = -self.gap_charges[edges].sum()
        for chosen, scores in self._in_batches(np.zeros(len(sizes), int), members, paddings):
            total += np.where(chosen < len(edges), scores.removed[:, 0], scores.alone).sum(dtype=float)
        return float(total)

    def _members(
        self, children: Int[np.ndarray, "families"], is_parent: Bool[np.ndarray, "families variables"]
    ) -> tuple[Int[np.ndarray, "families members"], Float[np.ndarray, "families"]]:
        """Returns the families as `Requests` holds them, and the cells of their tables."""
        is_parent = is_parent & (self.widths > 1)  # A constant parent changes no table.
        sizes = self.widths[children] * np.where(is_parent, self.widths, 1).prod(1, dtype=float)
        if sizes.max() > self.most_cells:
            raise TooLargeError(
                f"The table of {self.names[children[sizes.argmax()]]!r} would have {sizes.max():,.0f} cells and the "
                f"limit is {self.most_cells:,}; give it fewer parents or states."
            )
        members = np.full((len(children), MOST_MEMBERS), -1, np.int32)
        members[:, 0] = children
        family, parent = np.nonzero(is_parent)
        members[family, is_parent.cumsum(1)[family, parent]] = parent
        return members, sizes

    def _in_batches(
        self,
        replicates: Int[np.ndarray, "families"],
        members: Int[np.ndarray, "families members"],
        paddings: Int[np.ndarray, "families"],
    ) -> list[tuple[Int[np.ndarray, "chosen"], FamilyScores]]:
        """Returns each batch's positions among the families, and its scores. All are sent before any is awaited."""
        batches = []
        for cells in set(paddings.tolist()):
            alike = np.flatnonzero(paddings == cells)
            slots = cells.bit_length()  # Each parent at least doubles the table.
            numbers = self.rows.weights.shape[1] * len(self.names) + cells * (self.joint_states + slots)
            for batch in slices(len(alike), BATCH):
                chosen = alike[batch]
                filled = np.resize(chosen, BATCH)
                scores = score_families(
                    self.rows,
                    self.candidates,
                    Requests(replicates[filled].astype(np.int32), members[filled, :slots], np.int32(len(chosen))),
                    self.sample_size,
                    cells=cells,
                    widest=int(self.widths.max()),
                    joint_states=self.joint_states,
                    complete=self.complete,
                    lanes=hardware.choose(cpu=1, accelerator=chunk_size(BATCH, numbers)),
                )
                batches.append((chosen, scores))
        return [
            (chosen, FamilyScores(*(np.asarray(part)[: len(chosen)] for part in scores))) for chosen, scores in batches
        ]


def _padded_sizes(sizes: Float[np.ndarray, "families"]) -> Int[np.ndarray, "families"]:
    return PADDED_CELLS[np.searchsorted(PADDED_CELLS, sizes)]


def _merged(
    codes: Int[np.ndarray, "rows variables"], weights: Float[np.ndarray, "rows"]
) -> tuple[Int[np.ndarray, "distinct variables"], Float[np.ndarray, "distinct"]]:
    """Returns the distinct rows that have a value and a weight, and the total weight of each."""
    kept = (weights > 0) & (codes >= 0).any(1)
    codes = codes[kept]
    first, position = distinct_rows(codes)
    return codes[first], np.bincount(position, weights[kept])


@kept_jit
def _gap_charges(rows: ReplicateRows) -> Float[Array, "variables variables"]:
    """Returns the charge for each edge: √(log n) standard errors of a gain that is counted on m rows and scaled to n.

    Two families that are counted on different rows differ by chance in proportion to √n, which BIC's log n cannot hold
    back.
    """
    weights = rows.weights.astype(rows.unit.dtype) * rows.unit
    known = (rows.columns[0] >= 0).astype(weights.dtype)
    total = weights.sum()
    shared = dot(known * weights, known.T)
    # The rows that lack either variable are counted by themselves, so that a complete pair is charged exactly 0.
    lacking = ((1 - known) * weights).sum(1, keepdims=True) + dot(known * weights, 1 - known.T)
    return GAP_NOISE * jnp.sqrt(jnp.log(jnp.maximum(total, 1)) * total * lacking / jnp.maximum(shared, rows.unit))
