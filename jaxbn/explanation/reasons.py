"""Splits a case's log-odds into reasons.

Variables are taken parents first, one at each step, and each one's contribution is how far it moves the log-odds given
those before it. If its parents are all known, that is the log ratio of two cells of its table. Otherwise it takes
inference. All is worked out under the fitted network and under each plausible one, whose spread gives the intervals.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxbn.errors import JaxbnError
from jaxbn.explanation.hidden_reasons import running_log_odds
from jaxbn.explanation.information import information
from jaxbn.fitted.model import ByClass, Data, Model
from jaxbn.model.layout import span, strides_of

PRIOR = "(prior)"
"""What the target's own line has in place of a column's name."""
NUMBERS = ["contribution", "lower", "upper"]
"""The columns that hold a line's contribution and its interval."""
LEAST_INFORMATION = 1e-9
"""A missing value that tells fewer bits than this tells nothing but rounding error, and gets no line."""
BATCH_SCORES = 2**22
"""The most scores of rows, classes and networks that inference holds at once, which is 32 MB."""
BATCH_LOG_ODDS = 2**23
"""The most running log-odds, or joint probabilities with a hidden variable, that are held at once, which is 64 MB."""

Tables = Float[np.ndarray, "networks cells"]
"""The fitted network's tables, and then those of the plausible networks."""
Pairs = Int[np.ndarray, "rows 2"]
"""For each row, the two classes that it compares: as states of the target, unless said otherwise."""
Contributions = Iterator[tuple[int, Int[np.ndarray, "rows"], Float[np.ndarray, "rows 3"]]]
"""Each item has a variable's step, the positions of some rows, and their `NUMBERS` for that variable."""


def explain(model: Model, data: Data, compared: list[int | None], level: float) -> pd.DataFrame:
    """The frame of `BNClassifier.explain`. `compared` has two positions in `model.classes`, or None to choose one."""
    proba = model.proba(data)
    class_pairs = _class_pairs(np.nan_to_num(proba), compared)
    pairs = np.array(model.order)[class_pairs]
    order = _order(model)
    plausible = [model.plausible] if model.draws else []
    tables = np.concatenate([model.weighted(model.probs)[None], *plausible], dtype=float)
    contributions = _contributions_with_hidden if model.hidden else _contributions
    frames = [
        _lines_of_variable(model, order[step], data, rows, numbers).assign(step=step)
        for step, rows, numbers in contributions(model, tables, order, data, pairs, level)
    ]
    lines = pd.concat([*frames, _lines_of_gaps(model, data).assign(step=len(order))], ignore_index=True)
    lines = lines.take(np.lexsort((lines.step, lines.row))).drop(columns="step").reset_index(drop=True)
    lines.insert(1, "state", model.classes[class_pairs[lines.row, 0]])
    lines.insert(2, "against", model.classes[class_pairs[lines.row, 1]])
    lines.loc[np.isnan(proba[lines.row, 0]), NUMBERS] = np.nan
    return lines.astype({"cases": "Int64"})


def _class_pairs(proba: ByClass, compared: list[int | None]) -> Pairs:
    """As positions in `model.classes`. A side left open gets the most probable class that remains.

    Of two classes, the second is preferred instead, so that all rows are explained in the same direction.
    """
    if compared[0] is not None and compared[0] == compared[1]:
        raise JaxbnError("Explain one class against another, not against itself.")
    preference = np.tile([0.0, 1.0], (len(proba), 1)) if proba.shape[1] == 2 else proba.copy()
    preference[:, [position for position in compared if position is not None]] = -1
    pairs = np.zeros((len(proba), 2), int)
    for side, position in enumerate(compared):
        pairs[:, side] = preference.argmax(1) if position is None else position
        preference[np.arange(len(proba)), pairs[:, side]] = -1
    return pairs


def _order(model: Model) -> list[str]:
    """The target, and then the variables that can move its odds, parents first."""
    structure = model.visible
    descendants = {model.target}
    for name in structure.order:
        if descendants.intersection(structure.parents[name]):
            descendants.add(name)
    order = sorted(structure.order, key=lambda name: name in descendants)
    if model.hidden:  # Features that are joined only to the target come first, where look-ups always serve them.
        order.sort(key=lambda name: name != model.target and len(structure.family(name) + structure.children[name]) > 2)
    return order[order.index(model.target) :]


def _gaps(model: Model, data: Data, name: str) -> tuple[Bool[np.ndarray, "rows"], Bool[np.ndarray, "rows"]]:
    """For each row, whether it lacks the variable, and whether it lacks one of its parents. The target is no gap."""
    structure = model.visible
    parents = [structure.index(parent) for parent in structure.parents[name] if parent != model.target]
    lacks = (data[:, structure.index(name)] < 0) & (name != model.target)
    return lacks, np.asarray((data[:, parents] < 0).any(1))


def _contributions(
    model: Model, tables: Tables, order: list[str], data: Data, pairs: Pairs, level: float
) -> Contributions:
    """The contributions in a network without a hidden variable."""
    structure = model.structure
    target = model.target
    parents = [structure.index(name) for name in structure.variables if structure.children[name] and name != target]
    # Only a row that lacks a parent may need inference, so only those keep their running log-odds under every network.
    is_tracked = np.asarray((data[:, parents] < 0).any(1))
    place = np.cumsum(is_tracked) - 1  # A tracked row's place in `running`.
    running = np.zeros((is_tracked.sum(), len(tables)))
    for step, name in enumerate(order):
        lacks, lacks_parent = _gaps(model, data, name)
        looked_up = np.flatnonzero(~lacks & ~lacks_parent)
        if len(looked_up) and target in structure.family(name):
            cells, pair_of_row = _cell_pairs(model, name, data[looked_up], pairs[looked_up])
            with np.errstate(all="ignore"):
                log_ratios = (np.log(tables[:, cells[0]]) - np.log(tables[:, cells[1]])).T
            tracked = is_tracked[looked_up]
            running[place[looked_up[tracked]]] += log_ratios[pair_of_row[tracked]]
            yield step, looked_up, _with_ends(model, log_ratios, level)[pair_of_row]
        inferred = np.flatnonzero(~lacks & lacks_parent)
        if len(inferred):
            log_odds = _inferred_log_odds(model, tables, data[inferred], order[step + 1 :], pairs[inferred])
            with np.errstate(invalid="ignore"):
                numbers = _with_ends(model, log_odds - running[place[inferred]], level)
            running[place[inferred]] = log_odds
            yield step, inferred, numbers


def _contributions_with_hidden(
    model: Model, tables: Tables, order: list[str], data: Data, pairs: Pairs, level: float
) -> Contributions:
    """The hidden variable is always missing, so even a row with every feature needs its running log-odds."""
    # These three are [steps, rows]. Once a row has had a value without its parent, look-ups no longer serve it.
    lacks, lacks_parent = np.stack([_gaps(model, data, name) for name in order], 1)
    needs_inference = np.logical_or.accumulate(~lacks & lacks_parent)
    numbers = np.empty((len(order), len(data), len(NUMBERS)))
    log_proba = model.proba(data, log=True)[:, np.argsort(model.order)]
    log_prior = np.log(tables[:, span(model.structure, model.target)]).T
    with jax.enable_x64(True):
        by_cell = jnp.asarray(tables.T)
    hidden_states = len(model.structure.states[str(model.hidden)])
    size = max(1, BATCH_LOG_ODDS // (len(tables) * max(len(order), 2 * hidden_states)))
    for start in range(0, len(data), size):
        batch = slice(start, start + size)
        rows = data[batch]
        row_pairs = pairs[batch]
        prior_log_odds = log_prior[row_pairs[:, 0]] - log_prior[row_pairs[:, 1]]
        running = np.concatenate([prior_log_odds[None], running_log_odds(model, by_cell, order[1:], rows, row_pairs)])
        for step in np.flatnonzero(needs_inference[:, batch].any(1)).tolist():
            unchanged = needs_inference[step, batch] & lacks[step, batch]
            running[step, unchanged] = running[step - 1, unchanged]
            inferred = needs_inference[step, batch] & ~lacks[step, batch]
            if inferred.any():
                later = order[step + 1 :]
                running[step, inferred] = _inferred_log_odds(model, tables, rows[inferred], later, row_pairs[inferred])
        # The hidden states agree on a complete row only to float32's rounding. The sum must be the prediction's.
        complete = model.complete(rows)
        predicted = np.take_along_axis(log_proba[batch], row_pairs, 1)[complete]
        running[-1, complete, 0] = predicted[:, 0] - predicted[:, 1]
        changes = np.diff(running, axis=0, prepend=0).reshape(-1, len(tables))
        numbers[:, batch] = _with_ends(model, changes, level).reshape(len(order), -1, len(NUMBERS))
    for step in np.flatnonzero(~lacks.all(1)).tolist():
        yield step, np.flatnonzero(~lacks[step]), numbers[step, ~lacks[step]]


def _cell_pairs(model: Model, name: str, data: Data, pairs: Pairs) -> tuple[Int[np.ndarray, "2 distinct"], np.ndarray]:
    """The distinct pairs of cells that the rows compare in a variable's table, and which of them is each row's."""
    structure = model.structure
    strides = dict(zip(structure.family(name), strides_of(structure.shape(name)), strict=True))
    cells = span(structure, name).start + pairs.T * strides.pop(model.target)
    for member, stride in strides.items():
        cells += data[:, structure.index(member)].astype(int) * stride
    pair_of_row, distinct = pd.factorize(cells[0] * structure.cells + cells[1])
    return np.array(np.divmod(distinct, structure.cells)), pair_of_row


def _inferred_log_odds(
    model: Model, tables: Tables, data: Data, later: list[str], pairs: Pairs
) -> Float[np.ndarray, "rows networks"]:
    """The log-odds before the `later` variables are known. Only the fitted network's are worked out in float64."""
    known = data.copy()
    known[:, [model.structure.index(name) for name in later]] = -1

    def under(score: Callable[[Data], Any], networks: int) -> np.ndarray:
        size = max(1, BATCH_SCORES // (networks * len(model.classes)))
        log_odds = np.empty((len(known), networks))
        for start in range(0, len(known), size):
            [scores] = model.in_batches(lambda rows: [score(rows)], known[start : start + size], networks, None)
            compared = np.take_along_axis(scores, pairs[start : start + size, :, None], 1)
            log_odds[start : start + size] = compared[:, 0] - compared[:, 1]
        return log_odds

    with jax.enable_x64(True), np.errstate(invalid="ignore"):
        fitted = under(model.fitted_scores, 1)
        return np.hstack([fitted, under(model.drawn_scores, len(tables))[:, 1:]]) if model.draws else fitted


def _with_ends(model: Model, values: Float[np.ndarray, "items networks"], level: float) -> Float[np.ndarray, "items 3"]:
    """The fitted network's value, and the ends of its interval if there are plausible networks."""
    fitted, drawn = np.hsplit(values, [1])
    ends = model.ends_of_draws(fitted, drawn, level) if drawn.shape[1] else np.full((len(values), 2), np.nan)
    return np.hstack([fitted, ends])


def _lines_of_variable(model: Model, name: str, data: Data, rows: np.ndarray, numbers: np.ndarray) -> pd.DataFrame:
    """One variable's lines for these `rows`. Words and counts are made once for each combination of values."""
    structure = model.structure
    family = structure.family(name)
    members = [member for member in family if member not in (model.target, model.hidden)]
    # Here a code is 0 for a gap, and otherwise one more than the state's position.
    row_codes = data[np.ix_(rows, np.array([structure.index(member) for member in members], int))].astype(int) + 1
    widths = [len(structure.states[member]) + 1 for member in members]
    combination_of_row, combinations = pd.factorize(row_codes @ np.array(strides_of(widths), int))
    codes = {member: np.zeros(len(combinations), int) for member in family}
    codes.update(zip(members, np.unravel_index(combinations, widths) if members else (), strict=True))

    support = model.support[structure.index(name)]
    for axis in range(support.ndim):  # Code 0 then stands for the total over all states.
        support = np.concatenate([support.sum(axis, keepdims=True), support], axis)
    # Where the support does not tell a member's states apart, they all share its last place.
    cells = tuple(np.minimum(codes[member], length - 1) for member, length in zip(family, support.shape, strict=True))
    cases = np.round(support[cells]).astype(int)

    values = np.array([None, *map(str, structure.states[name])], object)[codes[name]]
    given = np.full(len(combinations), "", object)
    for parent in structure.parents[name]:
        given += np.array(["", *(f"; {parent}: {state}" for state in structure.states[parent])], object)[codes[parent]]
    given = np.array([words.removeprefix("; ") or None for words in given], object)

    lines = pd.DataFrame({"value": values[combination_of_row], "given": given[combination_of_row]}, dtype=object)
    lines.insert(0, "row", rows)
    lines.insert(1, "column", pd.Series(PRIOR if name == model.target else name, lines.index, object))
    lines[NUMBERS] = numbers
    return lines.assign(cases=cases[combination_of_row], information=np.nan, find_out=False)


def _lines_of_gaps(model: Model, data: Data) -> pd.DataFrame:
    """A line for each missing value that would tell something about the class."""
    bits = information(model, data)
    rows, columns = np.nonzero(bits > LEAST_INFORMATION)
    lines = pd.DataFrame({"row": rows, "column": np.array(model.structure.variables, object)[columns]})
    return lines.assign(contribution=0.0, information=bits[rows, columns], find_out=bits.argmax(1)[rows] == columns)
