"""From a design to a fitted model, for each objective."""

import hashlib
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbn.classifier.settings import Recipe
from jaxbn.classifier.spreads import Refits, SharedWeights, key_of
from jaxbn.classifier.streaming import emptied
from jaxbn.classifier.training_set import TrainingSet
from jaxbn.columns.classes import class_array
from jaxbn.columns.column import Column
from jaxbn.errors import JaxbnError, TooLargeError
from jaxbn.fitted.model import Model, integers_if_possible, support_of, support_shape
from jaxbn.inference.marginals import family_marginals, joined
from jaxbn.inference.sampling import sample
from jaxbn.intervals.weighted_rows import UNSHARED, shared_weights
from jaxbn.io.networks import whole_tables
from jaxbn.learning.counts import DEFAULT_PRIOR, Counts, check_draws, count, estimate
from jaxbn.loglinear.entries import decomposable
from jaxbn.loglinear.mccl import FEWEST_DRAWS, Fitted
from jaxbn.model.layout import normalised, span
from jaxbn.model.network import Network
from jaxbn.numerics.chunks import Progress, bucket
from jaxbn.tuning import guarded
from jaxbn.tuning.objectives import Objective, mccl
from jaxbn.tuning.problem import Problem


def trained(design: TrainingSet, recipe: Recipe, costs: Any, draws: int, seed: int, progress: Progress | None) -> Model:
    if recipe.objective is None:
        return counted(design, recipe.prior, draws, seed)
    goal = recipe.goal(costs, design.classes, design.structure.states[design.target])
    return tuned(design, goal, recipe.parents, draws, seed, progress or (lambda _: None))


def _without_tables(design: TrainingSet, prior: float, draws: int, seed: int) -> Model:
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


def counted(design: TrainingSet, prior: float, draws: int, seed: int) -> Model:
    return with_rows(emptied(_without_tables(design, prior, draws, seed)), design.data, design.weights)


def with_rows(model: Model, data: np.ndarray, weights: np.ndarray | None = None) -> Model:
    """A counted model after these further rows, each of which counts as so many cases as its weight."""
    structure = model.structure
    before = np.asarray(model.counts)
    spread = model.spread
    spare = bucket(len(data), 256, 8) - len(data)
    rows = np.pad(data, ((0, spare), (0, 0)), constant_values=-1)
    cases = None if weights is None else np.pad(weights, (0, spare))
    with jax.enable_x64(True):
        added = count(structure, rows, cases)
        counts = Counts(structure, jnp.asarray(before)) + added
        probs = np.asarray(estimate(counts, model.prior).probs)
    cells = integers_if_possible(np.asarray(counts.cells))
    if isinstance(spread, SharedWeights):
        key = _private_key(data, weights, model.seed + int(before.sum()))
        unshared = np.maximum(UNSHARED - before, 0)
        with jax.enable_x64(False):
            added = Counts(structure, jnp.asarray(np.asarray(added.cells)))
            shared = shared_weights(key, added, rows, model.draws, len(data), unshared, cases)
        spread = SharedWeights.of(spread.weights(before) + np.asarray(shared), cells)
    return replace(model, probs=probs, counts=cells, support=support_of(structure, model.target, cells), spread=spread)


def given(network: Network, target: str, n: int | None, draws: int, seed: int) -> Model:
    """A user's own tables. Their intervals are those of the counts that `n` rows would be expected to give."""
    structure = network.structure
    states = network.structure.states
    structure.index(target)
    probs = joined(list(whole_tables(network).values()))
    counts = np.zeros(structure.cells)
    spread = None
    with jax.enable_x64(False):
        if n is not None:
            check_draws(structure, draws)
            try:
                counts = n * joined(list(family_marginals(network, structure.variables).values()))
            except TooLargeError:
                counts = n / 2**18 * np.asarray(count(structure, sample(key_of(seed), network, 2**18)).cells)
        counts = np.concatenate([_rounded(counts[span(structure, name)], n or 0) for name in structure.variables])
        if n is not None:
            shapes = np.maximum(counts - UNSHARED, 0)
            spread = SharedWeights.of(np.random.default_rng(seed).gamma(shapes, size=(draws, len(shapes))), counts)
    classes = class_array(sorted(states[target]))
    columns = tuple(Column(name, values) for name, values in states.items() if name != target)
    rows = support_of(structure, target, counts)
    return Model(
        structure, target, classes, columns, probs, counts, rows, DEFAULT_PRIOR, spread, draws * bool(n), seed, None
    )


def _rounded(counts: np.ndarray, total: int) -> np.ndarray:
    """Whole counts that still sum to the `total`. Those with the largest remainders are rounded up."""
    exact = counts.astype(float) * total / max(counts.sum(dtype=float), 1e-300)
    whole = np.floor(exact).astype(np.int32)
    whole[np.argsort(whole - exact, kind="stable")[: total - whole.sum()]] += 1
    return whole


def tuned(design: TrainingSet, objective: Objective, grow: int, draws: int, seed: int, progress: Progress) -> Model:
    """MCCL in log-linear form if the graph allows. Any other objective or graph is tuned from there, or from counts."""
    with jax.enable_x64(False):
        if decomposable(design.structure, design.target):
            fitted, key, start = _log_linear(design, objective is mccl, grow, draws, seed, progress)
        elif design.monotone:
            raise JaxbnError(
                "Monotone constraints need the class as a parent of every feature, and each one's parents joined to "
                "one another, as in naive Bayes and TAN."
            )
        else:
            fitted = None
            key = _private_key(design.data, design.weights, seed)
            start = counted(design, DEFAULT_PRIOR, min(draws, FEWEST_DRAWS), seed)
        if fitted is None or objective is not mccl:
            start = _further(jax.random.fold_in(key, 1), start, fitted, design, objective, progress)
    return replace(start, counts=None, support=_rows_by_state(start, design), draws=draws)


def _log_linear(
    design: TrainingSet, final: bool, grow: int, draws: int, seed: int, progress: Progress
) -> tuple[Fitted, Array, Model]:
    """The network has a hidden variable only if its graph is ours to grow, and it is `final`: not tuned further."""
    weights = design.balanced_weights if final and design.balanced_weights is not None else design.weights
    hidden = final and grow > 0
    fitted = Fitted.to(
        design.structure,
        design.target,
        design.data,
        weights,
        design.positions,
        design.monotone,
        grow,
        hidden,
        progress,
    )
    key = _private_key(fitted.table.data, fitted.table.weights, seed)
    binned = [
        column.name
        for column in design.columns
        if column.cuts and not all(type(state) is int for state in column.ordinary)
    ]
    model = replace(
        _without_tables(design, DEFAULT_PRIOR, draws, seed),
        structure=fitted.structure,
        probs=fitted.tables(),
        spread=fitted.laplace(key, draws) if draws else None,
        remainder=fitted.remainder(binned) if draws else None,
        losses=fitted.losses,
    )
    return fitted, key, replace(model, support=_rows_by_state(model, design))


def _rows_by_state(model: Model, design: TrainingSet) -> list[np.ndarray]:
    structure = model.structure
    rows = [
        np.bincount(values + 1, design.weights, len(states) + 1)[1:]
        for values, states in zip(design.data.T, structure.states.values(), strict=False)
    ]
    shapes = (support_shape(structure, design.target, name, True) for name in model.visible.variables)
    support = [integers_if_possible(own).reshape(shape) for own, shape in zip(rows, shapes, strict=True)]
    # Only the total is known of a hidden variable's rows.
    return support + [support[structure.index(model.target)].sum().reshape(1, 1)] * bool(model.hidden)


def _further(
    key: Array, start: Model, fitted: Fitted | None, design: TrainingSet, objective: Any, progress: Progress
) -> Model:
    structure, frozen = start.structure, [start.target] if fitted else []  # so that an empty row gets the class shares
    weights = np.ones(len(design.data)) if design.weights is None else design.weights

    def start_without(left_out: np.ndarray) -> np.ndarray:
        if fitted:
            return fitted.tables(left_out, weights)
        kept = np.delete(design.data, left_out, 0), np.delete(weights, left_out)
        return np.asarray(estimate(count(structure, *kept)).probs)

    problem = Problem.build(
        Network(structure, jnp.asarray(start.probs)), start.target, design.data, objective, weights, frozen, 0.0
    )
    penalty = guarded.choose_penalty(problem, start_without, progress)
    probs, losses = guarded.tuned(problem, penalty)
    spread = None
    if start.spread is not None:
        spread = Refits.of(guarded.refits(key, problem, penalty, start.drawn_tables(FEWEST_DRAWS), progress))
    return replace(
        start, probs=normalised(structure, np.log(probs, dtype=float)), spread=spread, losses=losses.astype(float)
    )


def _private_key(data: np.ndarray, weights: np.ndarray | None, seed: int) -> Array:
    """The noise behind the draws must not be recoverable from a model file, or the rows could be solved for."""
    digest = hashlib.sha256(np.ascontiguousarray(data).data)
    if weights is not None:  # in float32, so that the order in which they were added up does not show
        digest.update(np.ascontiguousarray(weights, np.float32).data)
    secret = digest.digest()
    key = jax.random.wrap_key_data(jnp.asarray(np.frombuffer(secret[:8], "<u4")), impl="threefry2x32")
    return jax.random.fold_in(key, seed % 2**32)
