"""The sampling distribution by simulating whole training sets, with no approximation but Monte Carlo.

An estimate uses only the tables that bear on its case, as in eq. 14. The others are made uniform, so that a
zero count in a table that cancels does not make it 0/0.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.tree_util import Partial

from jaxbn.distribution.cases import bearing_masks
from jaxbn.distribution.needed_counts import needed_counts
from jaxbn.distribution.training_sets import Drawer, check_rows, drawer, over_training_sets
from jaxbn.inference.blanket import Blanket, blanket
from jaxbn.inference.routing import Route, route_for
from jaxbn.inference.sampling import sample
from jaxbn.inference.scoring import score
from jaxbn.learning.counts import Counts, count, estimate
from jaxbn.model.layout import layout
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics import safe
from jaxbn.numerics.chunks import chunk_size, join


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Question:
    """Some classes' probabilities for some cases, as a function of a structure's counts."""

    structure: Structure = field(metadata={"static": True})
    classes: np.ndarray
    groups: tuple[Any, Any]
    """For each group of cases, which tables bear on them, and their rows."""
    prior: Any
    direct: Blanket
    route: Route | None

    @classmethod
    def build(
        cls, structure: Structure, target: str, classes: np.ndarray, data: np.ndarray, masks: np.ndarray, prior: Any
    ) -> "Question":
        # Cases on which the same tables bear are scored together; otherwise each is scored alone.
        groups = (masks[:1], data[None]) if (masks == masks[0]).all() else (masks, data[:, None])
        return cls(
            structure, classes, groups, prior, blanket(structure, target), route_for(structure, target, data, None)
        )

    def answer(self, cells: Array) -> Array:
        """`[draws, cases, classes]` from counts `[draws, cells]`."""
        probs = estimate(Counts(self.structure, cells), self.prior).probs
        _, rows, table_of_cell = layout(self.structure)
        uniform = 1 / rows.widths[rows.of_cell]

        def of_group(group: tuple[Array, Array]) -> Array:
            tables = jnp.where(group[0][table_of_cell][None], probs, jnp.asarray(uniform, probs.dtype)[None])
            return score(Partial(_chosen, self.classes), tables, group[1], self.direct, self.route)

        return jnp.moveaxis(lax.map(of_group, self.groups).reshape(-1, len(self.classes), len(cells)), 2, 0)


def _chosen(classes: Array, scores: Array) -> Array:
    return safe.softmax(scores, 1)[:, classes]


def prepare(
    network: Network, target: str, classes: np.ndarray, data: np.ndarray, n: Any, draws: int, prior: Any
) -> tuple[Drawer, Partial]:
    """What draws only the counts that the cases need, and what turns those into estimates."""
    structure = network.structure
    masks = bearing_masks(structure, target, data)
    tables = {structure.variables[column] for column in np.flatnonzero(masks.any(0))}
    kept = {
        name: set(column.tolist())
        for name, column in zip(structure.variables, data.T, strict=True)
        if column.min() >= 0
    }
    wanted = needed_counts(structure, tables, kept)
    masks = masks[:, [structure.index(name) for name in wanted.structure.variables]]
    cases = wanted.recode(structure, data)
    question = Question.build(
        wanted.structure, target, classes, cases, masks, prior * wanted.merged().astype(np.float32)
    )
    return drawer(network, wanted, n, draws), Partial(Question.answer, question)


@partial(jax.jit, static_argnames=("draws", "mesh"))
def simulate(key: Array, source: Drawer, answer: Partial, draws: int, mesh: Mesh | None) -> Array:
    """Estimates `[draws, cases, classes]`."""
    return over_training_sets(key, source, draws, answer, mesh)


def simulate_plainly(
    key: Array, network: Network, target: str, classes: np.ndarray, data: np.ndarray, n: int, draws: int, prior: Any
) -> Array:
    """The reference for `simulate`: sample whole rows, refit the whole network, query it."""
    structure = network.structure
    check_rows(draws, n, len(structure.variables))
    question = Question.build(structure, target, classes, data, bearing_masks(structure, target, data), prior)
    return _plainly(key, network, question, n, draws)


@partial(jax.jit, static_argnames=("n", "draws"))
def _plainly(key: Array, network: Network, question: Question, n: int, draws: int) -> Array:
    size = chunk_size(draws, question.structure.cells)

    def refit(number: Array) -> Array:
        return count(network.structure, sample(jax.random.fold_in(key, number), network, n)).cells

    numbers = jnp.arange(-(-draws // size) * size).reshape(-1, size)
    return join(lax.map(lambda batch: question.answer(lax.map(refit, batch)), numbers), draws)
