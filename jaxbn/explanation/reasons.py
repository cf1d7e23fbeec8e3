"""Splitting a case's log-odds into reasons.

Variables are taken parents first, and each one's contribution is how far it moves the log-odds given those before it.
If its parents are all known, that is the log ratio of two cells of its table. Otherwise it takes inference.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial

from jaxbn.errors import JaxbnError
from jaxbn.explanation.hidden_reasons import running_log_odds
from jaxbn.explanation.information import information
from jaxbn.fitted.model import Model
from jaxbn.inference.scoring import map_scores
from jaxbn.model.layout import span, strides_of

PRIOR = "(prior)"
NUMBERS = ["contribution", "lower", "upper"]

Lines = Iterator[tuple[int, np.ndarray, np.ndarray]]
"""A variable's turn, some rows, and their `NUMBERS`."""


def explain(model: Model, data: np.ndarray, asked: list[int | None], level: float) -> pd.DataFrame:
    """`asked` has the two classes to compare, as positions in `model.classes`, or None to choose one."""
    structure = model.structure
    proba = model.proba(data)
    pair = _pairs(np.nan_to_num(proba), asked)
    order = _order(model)
    tables = np.concatenate(
        [model.weighted(model.probs)[None], *([model.plausible] if model.draws else [])], dtype=float
    )
    states = np.array(model.order)[pair]
    worth = information(model, data)
    lines = (_lines_with_hidden if model.hidden else _lines)(model, tables, order, data, states, level)
    parts = [_part(model, order[turn], turn, rows, data, numbers) for turn, rows, numbers in lines]
    rows, columns = np.nonzero(worth > 1e-9)
    lacking = {
        "row": rows,
        "turn": len(order),
        "column": np.array(structure.variables, object)[columns],
        "contribution": 0.0,
    }
    best = worth.argmax(1)[rows] == columns
    parts.append(pd.DataFrame(lacking | {"information": worth[rows, columns], "find_out": best}))
    found = pd.concat(parts, ignore_index=True)
    found = found.take(np.lexsort((found.turn, found.row))).drop(columns="turn").reset_index(drop=True)
    for side, name in enumerate(("state", "against")):
        found.insert(1 + side, name, model.classes[pair[found.row, side]])
    found.loc[np.isnan(proba[found.row, 0]), NUMBERS] = np.nan
    return found.astype({"cases": "Int64"})


def _order(model: Model) -> list[str]:
    """The target, and then the variables that can move its odds, parents first."""
    structure = model.visible
    below = {model.target}
    for name in structure.order:
        below |= {name} if below.intersection(structure.parents[name]) else set()
    order = sorted(structure.order, key=lambda name: name in below)
    if model.hidden:  # features with neither parents nor children come first, where look-ups always serve them
        order.sort(key=lambda name: name != model.target and len(structure.family(name) + structure.children[name]) > 2)
    return order[order.index(model.target) :]


def _gaps(model: Model, data: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether it lacks the variable, and whether it lacks one of its parents. The target is no gap."""
    structure = model.visible
    parents = [structure.index(parent) for parent in structure.parents[name] if parent != model.target]
    return (data[:, structure.index(name)] < 0) & (name != model.target), np.asarray((data[:, parents] < 0).any(1))


def _so_far(model: Model, order: list[str], turn: int, data: np.ndarray) -> np.ndarray:
    """The rows without the values that come after this turn."""
    known = data.copy()
    known[:, [model.structure.index(later) for later in order[turn + 1 :]]] = -1
    return known


def _lines(
    model: Model, tables: np.ndarray, order: list[str], data: np.ndarray, states: np.ndarray, level: float
) -> Lines:
    structure = model.structure
    target = model.target
    inner = [structure.index(name) for name in structure.variables if structure.children[name] and name != target]
    # Rows that need inference somewhere carry their running log-odds under every network.
    tangled = np.flatnonzero((data[:, inner] < 0).any(1))
    running = np.zeros((len(tangled), len(tables)))
    place = np.full(len(data), -1)
    place[tangled] = np.arange(len(tangled))
    for turn, name in enumerate(order):
        lacks, lacks_parent = _gaps(model, data, name)
        if len(rows := np.flatnonzero(~lacks & ~lacks_parent & (target in structure.family(name)))):
            cells, which = _cells(model, name, data[rows], states[rows])
            with np.errstate(all="ignore"):
                ratios = (np.log(tables[:, cells[0]]) - np.log(tables[:, cells[1]])).T
            running[place[rows][place[rows] >= 0]] += ratios[which[place[rows] >= 0]]
            yield turn, rows, _summary(model, ratios, level)[which]
        if len(rows := np.flatnonzero(~lacks & lacks_parent)):
            odds = _log_odds(model, tables, _so_far(model, order, turn, data[rows]), states[rows])
            with np.errstate(invalid="ignore"):
                numbers = _summary(model, odds - running[place[rows]], level)
            running[place[rows]] = odds
            yield turn, rows, numbers


def _lines_with_hidden(
    model: Model, tables: np.ndarray, order: list[str], data: np.ndarray, states: np.ndarray, level: float
) -> Lines:
    """The hidden variable is always missing, so even a row with every feature needs its running log-odds."""
    lacks, lacks_parent = map(np.array, zip(*(_gaps(model, data, name) for name in order), strict=True))
    tangled = np.logical_or.accumulate(~lacks & lacks_parent)
    numbers = np.empty((len(order), len(data), len(NUMBERS)))
    predicted = model.proba(data, log=True)[:, np.argsort(model.order)]
    prior = np.log(tables[:, span(model.structure, model.target)]).T
    with jax.enable_x64(True):
        by_cell = jnp.asarray(tables.T)
    size = max(1, 2**23 // (len(tables) * max(len(order), 2 * len(model.structure.states[str(model.hidden)]))))
    for start in range(0, len(data), size):
        part = slice(start, start + size)
        rows = data[part]
        pairs = states[part]
        later = running_log_odds(model, by_cell, order[1:], rows, pairs)
        running = np.concatenate([(prior[pairs[:, 0]] - prior[pairs[:, 1]])[None], later])
        for turn in np.flatnonzero(tangled[:, part].any(1)).tolist():
            skipped = tangled[turn, part] & lacks[turn, part]
            asked = tangled[turn, part] & ~lacks[turn, part]
            running[turn, skipped] = running[turn - 1, skipped]
            if asked.any():
                running[turn, asked] = _log_odds(model, tables, _so_far(model, order, turn, rows[asked]), pairs[asked])
        # The hidden states agree on a complete row only to float32's rounding. The sum must be the prediction's.
        complete = model.complete(rows)
        logs = np.take_along_axis(predicted[part], pairs, 1)[complete]
        running[-1, complete, 0] = logs[:, 0] - logs[:, 1]
        steps = np.diff(running, axis=0, prepend=0).reshape(-1, len(tables))
        numbers[:, part] = _summary(model, steps, level).reshape(len(order), -1, len(NUMBERS))
    for turn in np.flatnonzero(~lacks.all(1)).tolist():
        yield turn, np.flatnonzero(~lacks[turn]), numbers[turn, ~lacks[turn]]


def _pairs(proba: np.ndarray, asked: list[int | None]) -> np.ndarray:
    """`[rows, 2]`. A side left open gets the most probable class that remains; of two classes, the second."""
    if asked[0] is not None and asked[0] == asked[1]:
        raise JaxbnError("Explain one class against another, not against itself.")
    ranks = np.tile([0.0, 1.0], (len(proba), 1)) if proba.shape[1] == 2 else proba.copy()
    ranks[:, [position for position in asked if position is not None]] = -1
    pair = np.zeros((len(proba), 2), int)
    for side, position in enumerate(asked):
        pair[:, side] = ranks.argmax(1) if position is None else position
        ranks[np.arange(len(proba)), pair[:, side]] = -1
    return pair


def _cells(model: Model, name: str, data: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs of cells `[2, pairs]` that the rows compare, and each row's pair."""
    structure = model.structure
    strides = dict(zip(structure.family(name), strides_of(structure.shape(name)), strict=True))
    cells = span(structure, name).start + states.T * strides.pop(model.target)
    for member, stride in strides.items():
        cells += data[:, structure.index(member)].astype(int) * stride
    which, pairs = pd.factorize(cells[0] * structure.cells + cells[1])
    return np.array(np.divmod(pairs, structure.cells)), which


def _log_odds(model: Model, tables: np.ndarray, data: np.ndarray, states: np.ndarray) -> np.ndarray:
    """`[rows, networks]`. The fitted network's, which comes first, is in float64."""

    def under(probs: np.ndarray) -> np.ndarray:
        def scores(rows: np.ndarray) -> Any:
            return [map_scores(Partial(jnp.asarray), model.structure, jnp.asarray(probs), model.target, rows)]

        size = max(1, 2**22 // (len(probs) * len(model.classes)))
        parts = []
        for start in range(0, len(data), size):
            found = model.in_batches(scores, data[start : start + size], len(probs), None)[0]
            both = np.take_along_axis(found, states[start : start + size, :, None], 1)
            parts.append(both[:, 0] - both[:, 1])
        return np.concatenate(parts)

    with jax.enable_x64(True), np.errstate(invalid="ignore"):
        return np.hstack([under(tables[:1]), *([under(tables[1:].astype(np.float32))] if len(tables) > 1 else [])])


def _summary(model: Model, values: np.ndarray, level: float) -> np.ndarray:
    """The `NUMBERS`, from `values[items, networks]`."""
    own = values[:, :1]
    drawn = values[:, 1:]
    if not drawn.shape[1]:
        return np.hstack([own, np.full((len(own), 2), np.nan)])
    return np.hstack([own, model.ends_of_draws(own, drawn, level)])


def _part(model: Model, name: str, turn: int, rows: np.ndarray, data: np.ndarray, numbers: np.ndarray) -> pd.DataFrame:
    """The lines for one variable. Words and counts are made once for each combination of values."""
    structure = model.structure
    members = [member for member in structure.family(name) if member not in (model.target, model.hidden)]
    codes = data[np.ix_(rows, np.array(list(map(structure.index, members)), int))].astype(int) + 1
    widths = [len(structure.states[member]) + 1 for member in members]
    which, distinct = pd.factorize(codes @ np.array(strides_of(widths), int))
    each = dict(zip(members, np.unravel_index(distinct, widths) if members else (), strict=True))

    support = model.support[structure.index(name)]
    for axis in range(support.ndim):  # position 0 of each axis then stands for any state
        support = np.concatenate([support.sum(axis, keepdims=True), support], axis)
    index = (
        np.minimum(each.get(member, 0), size - 1)
        for member, size in zip(structure.family(name), support.shape, strict=True)
    )
    cases = np.broadcast_to(np.round(support[tuple(index)]).astype(int), len(distinct))
    words = {v: np.array(["", *(f"{v}: {state}" for state in structure.states[v])], object)[each[v]] for v in members}
    words.pop(name, None)
    given = np.array(
        ["; ".join(filter(None, texts)) or None for texts in zip([""] * len(distinct), *words.values(), strict=True)],
        object,
    )
    value = np.array([None, *map(str, structure.states[name])], object)[
        np.broadcast_to(each.get(name, 0), len(distinct))
    ]
    text = {"value": pd.Series(value[which], dtype=object), "given": pd.Series(given[which], dtype=object)}
    label = pd.Series(np.full(len(rows), PRIOR if name == model.target else name, object), dtype=object)
    return pd.DataFrame(
        {"row": rows, "turn": turn, "column": label, **text, **dict(zip(NUMBERS, numbers.T, strict=True))}
        | {"cases": cases[which], "information": np.nan, "find_out": False}
    )
