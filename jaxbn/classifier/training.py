"""Fitting a model to a training set, for each objective.

Each way of tuning is imported when it is used, so that counting does not wait for Optax.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jaxbn.classifier.fitted.counted import CountedModel
from jaxbn.classifier.fitted.later import Later
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.tuned import TunedModel, tuned_support
from jaxbn.classifier.settings import Recipe
from jaxbn.classifier.training_set import TrainingSet
from jaxbn.core.learning.counts import DEFAULT_PRIOR, count_quietly, estimate
from jaxbn.core.learning.gaps import Dependence, biasing_gaps
from jaxbn.core.model.layout import normalised
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import Structure
from jaxbn.core.numerics.chunks import Progress
from jaxbn.errors import JaxbnError, listing
from jaxbn.methods.intervals.refit_starts import counted_starts
from jaxbn.methods.intervals.stored_draws import Refits, private_key
from jaxbn.methods.loglinear import settings
from jaxbn.methods.loglinear.entries import decomposable
from jaxbn.methods.loglinear.hidden import without_hidden
from jaxbn.methods.tuning.objectives import Objective, mccl

if TYPE_CHECKING:
    from jaxbn.methods.loglinear.mccl import Fitted


class Trained(NamedTuple):
    """A fitted model, with what `ScoreRows` needs to score the training rows as if each had been left out."""

    model: Model
    start: Model | None = None
    left_out: Float[np.ndarray, "rows states"] | None = None


def trained(
    table: TrainingSet, recipe: Recipe, costs: Any, draws: int, seed: int, progress: Progress | None, streamed: bool
) -> Trained:
    """Fits the model that the recipe asks for.

    MCCL is fitted in log-linear form if the graph allows. Any other objective is tuned from that fit, or from counts.
    If the rows are `streamed`, more will follow, so a counted model counts them table by table.
    """
    if recipe.objective is None:
        empty = _empty(table, recipe.prior, draws, seed, bias=biasing_gaps(table.structure, table.data, table.weights))
        if streamed:
            return Trained(empty.with_rows(table.data, table.weights))
        return Trained(empty.fitted(table.data, table.weights))
    objective = recipe.goal(costs, table.classes, table.structure.states[table.target])
    progress = progress or (lambda _: None)
    with jax.enable_x64(False):
        if decomposable(table.structure, table.target):
            final = objective is mccl  # Under any other objective, this fit is only where tuning starts.
            fitted = _log_linear_fit(table, final, recipe.parents, progress)
            model = _log_linear_model(table, fitted, draws, seed, final)
            left_out = _left_out_scores(table, fitted, final)
            if final:
                return Trained(model, left_out=left_out)
            key = private_key(fitted.table.data, fitted.table.weights, seed)
            tuned = _tuned_from(key, table, model, fitted, objective, draws, progress)
            return Trained(tuned, start=model, left_out=left_out)
        if table.interacting is not None:
            raise JaxbnError("In this graph the edges decide what interacts; leave out interactions, or the graph.")
        if table.monotone:
            raise JaxbnError(
                "Monotone constraints need the class as a parent of every feature, and each one's parents joined to "
                "one another, as in naive Bayes and TAN."
            )
        parents = [name for name, children in table.structure.children.items() if children]
        if unseen := [name for name in parents if table.values_of(name).max() < 0]:
            raise JaxbnError(
                f"No row has a value of {listing(unseen)}, and tuning cannot learn how others depend on a variable "
                "that it never sees; fit by EM, with objective='likelihood'."
            )
        start = _empty(table, DEFAULT_PRIOR, draws=0, seed=seed).with_rows(table.data, table.weights)
        key = private_key(table.data, table.weights, seed)
        tuned = _tuned_from(key, table, start, fitted=None, objective=objective, draws=draws, progress=progress)
        return Trained(tuned, start)


def _empty(table: TrainingSet, prior: float, draws: int, seed: int, bias: Dependence | None = None) -> CountedModel:
    return CountedModel.empty(
        table.structure, table.target, prior, draws, classes=table.classes, columns=table.columns, seed=seed, bias=bias
    )


def _log_linear_fit(table: TrainingSet, final: bool, grow: int, progress: Progress) -> Fitted:
    """Fits MCCL in log-linear form. `grow` is the most features that the fit may make parents of a feature.

    The network may have a hidden variable only if its graph may grow and the fit is `final`: not tuned further.
    """
    from jaxbn.methods.loglinear.mccl import fitted_to
    from jaxbn.methods.loglinear.terms import Options

    weights = _fitting_weights(table, final)
    hidden = final and grow > 0
    options = Options(table.positions, table.monotone, grow, hidden, progress, groups=table.interacting)
    return fitted_to(table.structure, table.target, table.data, weights, options)


def _fitting_weights(table: TrainingSet, final: bool) -> Float[np.ndarray, "rows"] | None:
    return table.balanced_weights if final and table.balanced_weights is not None else table.weights


def _left_out_scores(table: TrainingSet, fitted: Fitted, final: bool) -> Float[np.ndarray, "rows states"]:
    """Each row's scores had it been left out, or NaN if it had no weight and so was never in the fit."""
    weights = _fitting_weights(table, final)
    of_fitted_rows = fitted.left_out_scores()
    scores = np.full((len(table.data), of_fitted_rows.shape[1]), np.nan, of_fitted_rows.dtype)
    scores[slice(None) if weights is None else weights > 0] = of_fitted_rows
    return scores


def _log_linear_model(table: TrainingSet, fitted: Fitted, draws: int, seed: int, final: bool) -> TunedModel:
    """The model of a log-linear fit. It has its scores at once, and computes each other part when that is needed."""

    def key() -> PRNGKeyArray:
        return private_key(fitted.table.data, fitted.table.weights, seed)

    def for_intervals(work: Callable[[], Any]) -> Later | None:
        return Later.of(work) if draws else None

    # A column of a few whole numbers has a state for each, so its effect cannot vary within a state.
    binned = [
        column.name for column in table.columns if column.cuts and any(type(s) is not int for s in column.ordinary)
    ]
    has_hidden = len(fitted.structure.variables) > len(table.structure.variables)
    return _tuned_model(
        table,
        fitted.structure,
        hidden=fitted.structure.variables[-1] if has_hidden else None,
        losses=fitted.losses,
        scores=fitted.scores(without_hidden(fitted.structure) if has_hidden else fitted.structure),
        probs=Later.of(fitted.tables),
        sums_out_gaps=Later.of(fitted.sums_out_gaps),
        errors=for_intervals(lambda: fitted.laplace(key(), draws)),
        remainder=for_intervals(lambda: fitted.remainder(binned)),
        complete_remainder=for_intervals(lambda: fitted.remainder(binned, for_gaps=False)),
        unshrunk=for_intervals(lambda: fitted.unshrunk_laplace(key(), draws)) if final else None,
        draws=draws,
        seed=seed,
    )


def _tuned_from(
    key: PRNGKeyArray,
    table: TrainingSet,
    start: Model,
    fitted: Fitted | None,
    objective: Objective,
    draws: int,
    progress: Progress,
) -> TunedModel:
    """Tunes the tables of `start` by gradient. `fitted` is the log-linear fit behind it, unless it was counted."""
    from jaxbn.methods.tuning import guarded
    from jaxbn.methods.tuning.problem import Problem

    structure = start.structure
    weights = table.weights_or_ones

    def start_without(left_out: Int[np.ndarray, "some_rows"]) -> Float[np.ndarray, "cells"]:
        if fitted:
            return fitted.tables(left_out, weights)
        counts = count_quietly(structure, np.delete(table.data, left_out, 0), np.delete(weights, left_out))
        return np.asarray(estimate(counts).probs)

    frozen = [start.target] if fitted else []  # An empty row then keeps getting the class shares.
    network = Network(structure, jnp.asarray(start.probs))
    problem = Problem.build(network, start.target, table.data, objective, weights, frozen, np.float32(0))
    problem = replace(problem, penalty=guarded.choose_penalty(problem, table.people, start_without, progress))
    probs, losses = guarded.tuned(problem)
    refits = None
    if draws:
        refits_key = jax.random.fold_in(key, 1)
        row_weights = np.asarray(guarded.refit_weights(refits_key, problem, min(draws, settings.current.fewest_draws)))
        if fitted and isinstance(start, TunedModel):
            with_errors = replace(start, errors=fitted.laplace(key, row_weights))
            starts = with_errors.drawn_tables(len(row_weights))
        else:
            starts = np.asarray(
                counted_starts(key, structure, start.target, table.data, problem.batch.weights, row_weights)
            )
        refits = Refits.of(np.asarray(guarded.refits(refits_key, problem, starts.astype(np.float32))))
        progress(len(starts) * guarded.STEPS)
    return _tuned_model(
        table,
        structure,
        probs=normalised(structure, np.log(probs, dtype=float)),
        losses=losses.astype(float),
        errors=refits,
        remainder=start.remainder if isinstance(start, TunedModel) else None,
        sums_out_gaps=start.sums_out_gaps,
        draws=draws,
        seed=start.seed,
    )


def _tuned_model(table: TrainingSet, structure: Structure, **fields: Any) -> TunedModel:
    rows_by_state = [
        np.bincount(values + 1, table.weights, len(states) + 1)[1:]
        for values, states in zip(table.data.T, table.structure.states.values(), strict=True)
    ]
    if fields.get("hidden"):  # Only the total is known of a hidden variable's rows.
        rows_by_state.append(rows_by_state[structure.index(table.target)].sum(keepdims=True))
    return TunedModel(
        structure=structure,
        target=table.target,
        classes=table.classes,
        columns=table.columns,
        support=tuned_support(structure, rows_by_state),
        prior=DEFAULT_PRIOR,
        **fields,
    )
