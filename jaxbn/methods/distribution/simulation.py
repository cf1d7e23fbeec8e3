"""The sampling distribution by simulating whole training sets, with no approximation but Monte Carlo.

An estimate uses only the tables that bear on its case, as in eq. 14. The others are made uniform, so that a
zero count in a table that cancels does not make it 0/0.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbn.core.inference.blanket import Blanket, blanket
from jaxbn.core.inference.routing import Route, route_for
from jaxbn.core.inference.sampling import sample
from jaxbn.core.inference.scoring import score
from jaxbn.core.learning.counts import Counts, count, estimate
from jaxbn.core.model.layout import layout
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics import hardware, safe
from jaxbn.core.numerics.chunks import chunk_size, join
from jaxbn.core.numerics.compiling import kept_jit
from jaxbn.core.numerics.small_jobs import job_jit
from jaxbn.methods.distribution.cases import relevance_masks
from jaxbn.methods.distribution.needed_counts import needed_counts
from jaxbn.methods.distribution.training_sets import CountSampler, check_rows, count_sampler, over_training_sets


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CaseEstimator:
    """The estimates of some classes' probabilities for some cases, as a function of a structure's counts."""

    structure: Structure = field(metadata={"static": True})
    classes: Int[np.ndarray, "classes"]
    groups: tuple[Bool[np.ndarray, "groups variables"], Int[np.ndarray, "groups cases variables"]]
    """For each group of cases, which tables bear on them, and their rows."""
    prior: Any
    direct: Blanket
    route: Route | None

    @classmethod
    def build(
        cls, structure: Structure, target: str, classes: np.ndarray, data: np.ndarray, masks: np.ndarray, prior: Any
    ) -> "CaseEstimator":
        # If the same tables bear on all the cases, they are scored together. Otherwise each is scored alone.
        groups = (masks[:1], data[None]) if (masks == masks[0]).all() else (masks, data[:, None])
        direct = blanket(structure, target)
        return cls(structure, classes, groups, prior, direct, route=route_for(structure, target, data, None))

    @property
    def work(self) -> int:
        """The work of estimating from one training set."""
        _, cases = self.groups
        summing_gaps = cases.shape[1] * self.route.circuit.slots if self.route else 0
        return cases.size + len(cases) * (self.structure.cells + summing_gaps)

    def __call__(self, counts: Int[Array, "draws cells"]) -> Float[Array, "draws cases classes"]:
        probs = estimate(Counts(self.structure, counts), self.prior).probs.T  # The draws stay along the last axis.
        _, rows, table_of_cell = layout(self.structure)
        uniform = 1 / rows.widths[rows.of_cell]

        def of_group(group: tuple[Array, Array]) -> Float[Array, "cases classes draws"]:
            relevant, cases = group
            tables = jnp.where(relevant[table_of_cell][:, None], probs, jnp.asarray(uniform, probs.dtype)[:, None])
            return score(Partial(proba_of_classes, self.classes), tables.T, cases, self.direct, self.route)

        return jnp.moveaxis(lax.map(of_group, self.groups).reshape(-1, len(self.classes), len(counts)), 2, 0)


def proba_of_classes(classes: Int[Array, "chosen"], scores: Float[Array, "cases classes ..."]) -> Array:
    """Turns the log scores of all classes into the probabilities of some."""
    return safe.softmax(scores, 1)[:, classes]


def prepare(
    network: Network, target: str, classes: np.ndarray, data: np.ndarray, n: Any, draws: int, prior: Any
) -> tuple[CountSampler, CaseEstimator]:
    """Returns a sampler of only the counts that the cases need, and the estimator that takes those counts."""
    structure = network.structure
    masks = relevance_masks(structure, target, data)
    tables = {structure.variables[column] for column in np.flatnonzero(masks.any(0))}
    # A variable that some case lacks is summed out, so it keeps all its states.
    columns = zip(structure.variables, data.T, strict=True)
    mentioned_states = {name: set(column.tolist()) for name, column in columns if column.min() >= 0}
    needed = needed_counts(structure, tables, mentioned_states)
    masks = masks[:, [structure.index(name) for name in needed.structure.variables]]
    merged_prior = prior * needed.states_per_cell().astype(np.float32)
    estimator = CaseEstimator.build(
        needed.structure, target, classes, needed.recode(structure, data), masks, merged_prior
    )
    sampler = count_sampler(network, needed, n, draws)
    # An accelerator's batches are large, and the estimates of many cases must fit in its memory too.
    batches = -(-draws // chunk_size(sampler.batch, len(data) * len(classes)))
    batch = hardware.choose(cpu=sampler.batch, accelerator=-(-draws // batches))
    return replace(sampler, batch=batch), estimator


@partial(job_jit, static_argnames=("draws", "mesh"))
def simulate(
    key: PRNGKeyArray, sampler: CountSampler, estimator: CaseEstimator, draws: int, mesh: Mesh | None
) -> Array:
    """Returns the estimates `[draws, cases, classes]`, where each draw is one training set."""
    return over_training_sets(key, sampler, draws, estimator, mesh)


def simulate_plainly(
    key: Array, network: Network, target: str, classes: np.ndarray, data: np.ndarray, n: int, draws: int, prior: Any
) -> Float[Array, "draws cases classes"]:
    """Samples whole rows, refits the whole network and queries it. This is the reference for `simulate`."""
    structure = network.structure
    check_rows(draws, n, len(structure.variables))
    estimator = CaseEstimator.build(structure, target, classes, data, relevance_masks(structure, target, data), prior)
    return _simulate_plainly(key, network, estimator, n, draws)


@partial(kept_jit, static_argnames=("n", "draws"))
def _simulate_plainly(key: PRNGKeyArray, network: Network, estimator: CaseEstimator, n: int, draws: int) -> Array:
    size = chunk_size(draws, network.structure.cells)

    def draw_counts(number: Int[Array, ""]) -> Int[Array, "cells"]:
        return count(network.structure, sample(jax.random.fold_in(key, number), network, n)).cells

    batches = jnp.arange(-(-draws // size) * size).reshape(-1, size)
    return join(lax.map(lambda numbers: estimator(lax.map(draw_counts, numbers)), batches), draws)
