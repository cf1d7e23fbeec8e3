"""Splits a model's scores into a baseline, a main effect for each column, and pure interactions.

A complete row's score for a class is the sum of the logs of the tables that hold the class. This is the functional
ANOVA of that sum, with the columns taken as independent and each at its training shares: every term but the baseline
averages zero over any one of its columns. It is unique, so it depends only on what the model predicts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxbn.classifier.explanation.error_bars import ROUNDING
from jaxbn.classifier.fitted.counted import whole_counts
from jaxbn.classifier.fitted.model import Model
from jaxbn.classifier.fitted.tuned import TunedModel
from jaxbn.core.model.layout import table_of
from jaxbn.core.model.network import Network
from jaxbn.core.model.structure import MAX_N
from jaxbn.errors import TooLargeError
from jaxbn.methods.loglinear.functions import for_all_classes
from jaxbn.methods.loglinear.laplace import Laplace

Term = tuple[int, ...]
"""Some variables, by their positions in encoded data, in rising order. The baseline has none."""
TermScores = Float[np.ndarray, "*states classes networks"]
"""An axis for each variable of a term, and then the classes in the order of `Model.classes`."""
Zeros = Bool[np.ndarray, "*states classes"]
StateShares = dict[int, Float[np.ndarray, "states"]]

MOST_NUMBERS = 2**28
"""The most cells of all terms, times the classes and the draws. In float32 they take 1 GB."""
MOST_TERMS = 2**15
"""The most terms, which take some seconds to find. A table of the class and 15 other variables can reach it."""


@dataclass(frozen=True, eq=False)
class Anova:
    """The terms of a model's scores. It has a main effect for each column that shares a table with the class."""

    cases: StateShares
    """For each feature, the training rows with each state."""
    shares: StateShares
    fitted: dict[Term, TermScores]
    drawn: dict[Term, TermScores]
    """The same terms in each of the model's draws, of which there may be none."""
    ruled_out: dict[Term, Zeros]
    """Where a table has an exact zero. The `fitted` and `drawn` terms treat such a cell as no evidence."""

    @property
    def draws(self) -> int:
        return self.drawn[()].shape[-1]


_KEPT: WeakKeyDictionary[Model, Anova] = WeakKeyDictionary()
"""A file is explained a batch at a time, so each model's terms are kept for as long as it lives."""


def anova_of(model: Model) -> Anova:
    if model not in _KEPT:
        _KEPT[model] = _anova(model)
    return _KEPT[model]


def _laplace_of(model: Model) -> Laplace | None:
    """The draws of the regression's weights, if the model's intervals come from those."""
    return model.errors if isinstance(model, TunedModel) and isinstance(model.errors, Laplace) else None


def _anova(model: Model) -> Anova:
    cases = {feature: _by_last_axis(model.support[feature]) for feature in model.features}
    shares = _shares(model, cases)
    children_first = [model.structure.index(name) for name in reversed(model.structure.order)]

    def terms_of(tables: Iterable[tuple[Term, TermScores]]) -> dict[Term, TermScores]:
        terms = _pure_terms(list(tables), centred=(), variables=children_first, shares=shares)
        return _within_limit(terms, model.draws)

    tables = list(_class_tables(model, model.weighted(model.probs)[None].astype(float)))
    zeros = [table == 0 for _, table in tables]
    fitted = terms_of((term, _logs(table, zero)) for (term, table), zero in zip(tables, zeros, strict=True))
    laplace = _laplace_of(model)
    drawn = {}
    if laplace:
        drawn = terms_of(_deviations(model, laplace))
        fitted = {term: scores for term, scores in fitted.items() if term in drawn or len(term) < 2}
    elif model.draws:
        plausible = zip(_class_tables(model, model.plausible), zeros, strict=True)
        drawn = terms_of((term, _logs(table, zero)) for (term, table), zero in plausible)

    ruled_out: dict[Term, np.ndarray] = {}
    for (family, _), zero in zip(tables, zeros, strict=True):
        for term, is_zero in _causes(family, zero[..., 0]):
            ruled_out[term] = ruled_out.get(term, False) | is_zero
    main_effects = {(variable,) for term, _ in tables for variable in term}
    draws = drawn[()].shape[-1] if drawn else 0
    for term in {*fitted, *drawn, *main_effects, *ruled_out}:
        shape = (*(len(shares[variable]) for variable in term), len(model.classes))
        fitted.setdefault(term, np.zeros((*shape, 1)))
        drawn.setdefault(term, np.zeros((*shape, draws), np.float32))
        if laplace:
            drawn[term] = drawn[term] + fitted[term].astype(np.float32)
    return Anova(cases, shares, dict(sorted(fitted.items())), drawn, ruled_out)


def _by_last_axis(table: np.ndarray) -> Float[np.ndarray, "states"]:
    return table.reshape(-1, table.shape[-1]).sum(0, dtype=float)


def _shares(model: Model, cases: StateShares) -> StateShares:
    """The shares of the training rows. Where there were none, as in a given network, they are its marginals."""
    counts = dict(cases)
    if unseen := [feature for feature, rows in cases.items() if not rows.any()]:
        structure = model.structure
        with jax.enable_x64(True):
            expected = whole_counts(Network(structure, jnp.asarray(model.probs)), MAX_N, model.seed)
        for feature in unseen:
            counts[feature] = _by_last_axis(table_of(structure, expected, structure.variables[feature]))
    return {feature: rows / rows.sum() for feature, rows in counts.items()}


def _class_tables(model: Model, probs: Float[np.ndarray, "networks cells"]) -> Iterator[tuple[Term, TermScores]]:
    """The tables that hold the class. Every state of the hidden variable predicts alike, so the first is taken."""
    structure = model.structure
    for name in (model.target, *structure.children[model.target]):
        family = list(structure.family(name))
        table = np.moveaxis(table_of(structure, probs, name), 0, -1)
        if model.hidden in family:
            table = table.take(0, family.index(model.hidden))
            family.remove(model.hidden)
        members = sorted(set(family) - {model.target}, key=structure.index)
        table = table.transpose(*map(family.index, [*members, model.target]), -1)
        yield tuple(map(structure.index, members)), table.take(model.order, -2)


def _logs(table: TermScores, is_zero: Bool[np.ndarray, "*states classes 1"]) -> TermScores:
    """A table's logs, less their mean over the classes. A class that is ruled out gets that mean, and so 0."""
    logs = np.where(is_zero, 0, np.log(np.maximum(table, np.finfo(table.dtype).tiny)))
    possible_classes = np.maximum((~is_zero).sum(-2, keepdims=True), 1).astype(table.dtype)
    return np.where(is_zero, 0, logs - logs.sum(-2, keepdims=True) / possible_classes)


def _causes(family: Term, is_zero: Zeros) -> Iterator[tuple[Term, Zeros]]:
    """Gives each of a table's zeros to the fewest variables whose values are enough to rule that class out."""
    pending = {family: is_zero} if is_zero.any() else {}
    while pending:
        term = next(iter(pending))  # Terms were added largest first.
        is_zero = pending.pop(term)
        needs_all = is_zero
        for axis in range(len(term)):
            without = np.asarray(is_zero.all(axis))
            if without.any():
                pending[term[:axis] + term[axis + 1 :]] = without
                needs_all = needs_all & ~np.expand_dims(without, axis)
        if needs_all.any():
            yield term, needs_all


def _deviations(model: Model, laplace: Laplace) -> Iterator[tuple[Term, TermScores]]:
    """How far each draw of the regression's weights moves the scores, for each term of the regression."""
    functions = laplace.functions
    weights = for_all_classes(laplace.unpack())[:, model.order]
    columns_of: dict[Term, list[int]] = {(): []}
    for column, variables in enumerate(functions.variable[laplace.columns].tolist()):
        columns_of.setdefault(tuple(sorted(set(variables) - {-1})), []).append(column)
    sizes = [len(states) for states in model.structure.states.values()]
    for term, columns in columns_of.items():
        shape = [sizes[variable] for variable in term]
        yield term, functions.on_grid(term, shape, laplace.columns[columns], weights[columns])


def _pure_terms(
    tables: list[tuple[Term, TermScores]], centred: Term, variables: list[int], shares: StateShares
) -> Iterator[tuple[Term, TermScores]]:
    """The terms of a sum of tables, which all average zero over each of the `centred` variables already.

    Each of the other `variables` in turn splits the tables that hold it into their means over it, and the rest. The
    rest has the terms with that variable, and the means have those without it. If children come before their parents,
    then what cancels between tables does so at once, and the search need not visit every subset of a large table.
    """
    for turn, variable in enumerate(variables):
        holding = _merged([table for table in tables if variable in table[0]])
        tables = [table for table in tables if variable not in table[0]]
        rests = []
        for term, scores in holding:
            axis = term.index(variable)
            mean = np.tensordot(shares[variable].astype(scores.dtype), scores, (0, axis))
            tables.append((term[:axis] + term[axis + 1 :], mean))
            rests.append((term, scores - np.expand_dims(mean, axis)))
        if any(np.abs(rest).max() > (ROUNDING if centred else 0) for _, rest in rests):
            members = {member for term, _ in rests for member in term}
            later = [other for other in variables[turn + 1 :] if other in members]
            yield from _pure_terms(rests, (*centred, variable), later, shares)
    [(term, scores)] = _merged(tables)
    if len(term) < 2 or np.abs(scores).max() > ROUNDING:
        yield term, scores


def _merged(tables: list[tuple[Term, TermScores]]) -> list[tuple[Term, TermScores]]:
    """The same sum in fewer tables: each is added to one that has all of its variables, if there is such a one."""
    merged: dict[Term, TermScores] = {}
    for term, scores in sorted(tables, key=lambda table: -len(table[0])):
        home = next((other for other in merged if set(term) <= set(other)), term)
        new_axes = [axis for axis, variable in enumerate(home) if variable not in term]
        merged[home] = merged.get(home, 0) + np.expand_dims(scores, new_axes)
    return list(merged.items())


def _within_limit(terms: Iterable[tuple[Term, TermScores]], draws: int) -> dict[Term, TermScores]:
    kept = {}
    numbers = 0
    for term, scores in terms:
        kept[term] = scores
        numbers += scores[..., 0].size * max(1, draws)
        if numbers > MOST_NUMBERS or len(kept) > MOST_TERMS:
            raise TooLargeError(
                f"Reasons and effects take at most {MOST_TERMS:,} interactions, with {MOST_NUMBERS:,} numbers over all "
                "classes and draws, and this model has more; give it fewer parents to a variable, or fewer draws."
            )
    return kept
