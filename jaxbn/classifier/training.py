"""From a design to a fitted model, for each objective."""

import hashlib
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbn.classifier.design import Design
from jaxbn.classifier.inputs import class_array
from jaxbn.classifier.model import Model, Progress, support_of, support_shape
from jaxbn.classifier.settings import Recipe
from jaxbn.classifier.spreads import Refits, SharedWeights, key_of
from jaxbn.classifier.streaming import emptied
from jaxbn.errors import TooLargeError
from jaxbn.inference.junction import family_marginals, joined
from jaxbn.inference.sampling import sample
from jaxbn.intervals.weighted_rows import UNSHARED, shared_weights
from jaxbn.io.networks import whole_tables
from jaxbn.learning import binning
from jaxbn.learning.columns import Column
from jaxbn.learning.counts import DEFAULT_PRIOR, check_draws, count, estimate
from jaxbn.loglinear.chain import decomposable
from jaxbn.loglinear.mccl import FEWEST_DRAWS, Fitted
from jaxbn.model.layout import normalised
from jaxbn.model.network import Network
from jaxbn.model.structure import Structure
from jaxbn.numerics.chunks import bucket
from jaxbn.tuning import guarded
from jaxbn.tuning.objectives import Objective, mccl
from jaxbn.tuning.problem import Problem


def trained(design: Design, recipe: Recipe, costs: Any, draws: int, seed: int, progress: Progress | None) -> Model:
    if recipe.objective is None:
        return counted(design, recipe.prior, draws, seed)
    goal = recipe.goal(costs, design.classes, design.structure.states[design.target])
    return tuned(design, goal, recipe.parents, draws, seed, progress or (lambda _: None))


def _without_tables(design: Design, prior: float, draws: int, seed: int) -> Model:
    return Model(
        design.structure,
        design.target,
        design.classes,
        design.columns,
        np.zeros(0),
        None,
        [],
        prior,
        None,
        draws,
        seed,
        None,
    )


def counted(design: Design, prior: float, draws: int, seed: int) -> Model:
    return with_rows(emptied(_without_tables(design, prior, draws, seed)), design.data)


def with_rows(model: Model, data: np.ndarray) -> Model:
    """A counted model after these further rows."""
    structure, before, spread = model.structure, model.tallies(), model.spread
    rows = np.pad(data, ((0, bucket(len(data), 256, 8) - len(data)), (0, 0)), constant_values=-1)
    added = count(structure, rows)
    counts = before + added
    with jax.enable_x64(True):
        probs = np.asarray(estimate(counts, model.prior).probs)
    support = support_of(structure, model.target, np.asarray(counts.cells))
    if isinstance(spread, SharedWeights):
        old, key = np.asarray(before.cells), _secret_key(data, model.seed + int(np.asarray(before.cells).sum()))
        with jax.enable_x64(False):
            shared = shared_weights(key, added, rows, model.draws, len(data), np.maximum(UNSHARED - old, 0))
        spread = SharedWeights.of(spread.weights(old) + np.asarray(shared), np.asarray(counts.cells))
    return replace(model, probs=probs, counts=np.asarray(counts.cells), support=support, spread=spread)


def given(network: Network, target: str, n: int | None, draws: int, seed: int) -> Model:
    """A user's own tables. Their intervals are those of the counts that `n` rows would be expected to give."""
    structure, states = network.structure, network.structure.states
    structure.index(target)
    probs, counts, spread = joined(list(whole_tables(network).values())), np.zeros(structure.cells), None
    with jax.enable_x64(False):
        if n is not None:
            check_draws(structure, draws)
            try:
                counts = n * joined(list(family_marginals(network, structure.variables).values()))
            except TooLargeError:
                counts = n / 2**18 * np.asarray(count(structure, sample(key_of(seed), network, 2**18)).cells)
        counts = np.round(counts).astype(np.int32)
        if n is not None:
            shapes = np.maximum(counts - UNSHARED, 0)
            spread = SharedWeights.of(np.random.default_rng(seed).gamma(shapes, size=(draws, len(shapes))), counts)
    classes = class_array(sorted(states[target]))
    columns = tuple(Column(name, values) for name, values in states.items() if name != target)
    rows = support_of(structure, target, counts)
    return Model(
        structure, target, classes, columns, probs, counts, rows, DEFAULT_PRIOR, spread, draws * bool(n), seed, None
    )


def tuned(design: Design, objective: Objective, grow: int, draws: int, seed: int, progress: Progress) -> Model:
    """MCCL in log-linear form if the graph allows. Any other objective or graph is tuned from there, or from counts."""
    with jax.enable_x64(False):
        key, fitted = _secret_key(design.data, seed), None
        if not decomposable(design.structure, design.target):
            start = counted(design, DEFAULT_PRIOR, min(draws, FEWEST_DRAWS), seed)
        else:
            fitted = Fitted.to(design.structure, design.target, design.data, _positions(design), grow, progress)
            start = replace(
                _without_tables(design, DEFAULT_PRIOR, draws, seed),
                structure=fitted.structure,
                support=_rows_by_state(fitted.structure, design),
                probs=fitted.tables(),
                spread=fitted.laplace(key, draws) if draws else None,
                losses=np.array(fitted.state.losses),
            )
        if fitted is None or objective is not mccl:
            start = _further(jax.random.fold_in(key, 1), start, fitted, design.data, objective, progress)
    return replace(start, counts=None, support=_rows_by_state(start.structure, design), draws=draws)


def _rows_by_state(structure: Structure, design: Design) -> list[np.ndarray]:
    shapes = (support_shape(structure, design.target, name, True) for name in structure.variables)
    return [
        np.bincount(values + 1, minlength=shape[-1] + 1)[1:].reshape(shape)
        for values, shape in zip(design.data.T, shapes, strict=True)
    ]


def _further(
    key: Array, start: Model, fitted: Fitted | None, data: np.ndarray, objective: Any, progress: Progress
) -> Model:
    structure, frozen = start.structure, [start.target] if fitted else []  # so that an empty row gets the class shares

    def recounted(left_out: np.ndarray) -> np.ndarray:
        return np.asarray(estimate(count(structure, np.delete(data, left_out, 0))).probs)

    problem = Problem.build(
        Network(structure, jnp.asarray(start.probs)), start.target, data, objective, None, frozen, 0.0
    )
    penalty = guarded.choose_penalty(problem, fitted.tables if fitted else recounted, progress)
    probs, losses = guarded.tuned(problem, penalty)
    spread = None
    if start.spread is not None:
        spread = Refits.of(guarded.refits(key, problem, penalty, start.drawn_tables(FEWEST_DRAWS), progress))
    return replace(
        start, probs=normalised(structure, np.log(probs, dtype=float)), spread=spread, losses=losses.astype(float)
    )


def _positions(design: Design) -> dict[str, np.ndarray]:
    binned = (column for column in design.columns if column.cuts is not None and len(column.cuts) > 1)
    return {column.name: binning.middles(column.cuts, column.seen) for column in binned if column.cuts and column.seen}


def _secret_key(data: np.ndarray, seed: int) -> Array:
    """The noise behind the draws must not be recoverable from a model file, or the rows could be solved for."""
    secret = hashlib.sha256(np.ascontiguousarray(data).data).digest()
    key = jax.random.wrap_key_data(jnp.asarray(np.frombuffer(secret[:8], "<u4")), impl="threefry2x32")
    return jax.random.fold_in(key, seed % 2**32)
